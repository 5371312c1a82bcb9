"""The other public calls at three input sizes, on data that no constant was tuned on.

Each `make_*_case` takes a size. It returns the function to time and, optionally, the name and
function of a NumPy reference operation. Memory is the peak that `tracemalloc` reports.
"""

import io
import tracemalloc
import warnings
from functools import partial

import numpy as np

import spectraplex as sx
from benchmarks.baselines.convex import make_held_out_problem
from benchmarks.baselines.phase_retrieval import make_gaussian_problem
from benchmarks.baselines.tomography import choose_bases, draw_counts, draw_unit_vector
from benchmarks.bench_function import compute_lapack_values, draw_rows, make_function
from benchmarks.harness import Measurement, benchmark, time_call


def measure_at_sizes(label, make_case, *sizes):
    with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
        make_case(sizes[0])[0]()
        for size in sizes:
            function, *reference = make_case(size)
            seconds, result = time_call(function)
            tracemalloc.start()
            function()
            detail = f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"
            tracemalloc.stop()
            if report := getattr(result, "report_", None) or getattr(result, "report", None):
                detail += f", {report.n_iter} iterations" + " NOT CONVERGED" * (
                    not report.converged
                )
            if reference:
                detail += f", {seconds / time_call(reference[1], 3)[0]:.3g} × {reference[0]}"
            yield Measurement(label.format(size), seconds, " s", detail=detail)


def make_trace_case(kind, size, model=None):
    """Rows with a common factor or Student's tails, four for each degree of freedom."""
    rng = np.random.default_rng(size)
    rank = size // 3 if kind == "high rank" else 4
    n = 4 * size * rank
    Z = rng.standard_t(4, (n, size)) if kind == "heavy-tailed" else rng.standard_normal((n, size))
    Z += 3 * rng.standard_normal((n, 1)) * (kind == "correlated")
    factor = rng.standard_normal((size, rank)) * np.geomspace(1, 0.1, rank)
    y = ((Z @ factor) ** 2).sum(axis=1) + 0.1 * rng.standard_normal(n) * (kind != "noise-free")
    model = model or sx.TraceRegressor(n_jobs=1)
    return partial(model.fit, Z, y), "a gradient at the true rank", lambda: Z.T @ (Z @ factor)


@benchmark
def sizes_trace():
    for kind in ("correlated", "heavy-tailed", "noise-free", "high rank"):
        sizes = (12, 50, 150) if kind == "high rank" else (20, 100, 320)
        yield from measure_at_sizes(
            f"TraceRegressor, {kind}, m = {{}}", partial(make_trace_case, kind), *sizes
        )

    def make_minimum_trace_case(size):
        return make_trace_case(
            "correlated", size, sx.MinimumTraceRegressor(budget=16 * size * 0.08)
        )

    def make_diagnosis_case(size):
        fit, *_ = make_trace_case("noise-free", size)
        return (partial(sx.diagnose, fit.args[0], fit().matrix_, 0.1),)

    yield from measure_at_sizes(
        "MinimumTraceRegressor, m = {}", make_minimum_trace_case, 20, 50, 160
    )
    yield from measure_at_sizes("diagnose, m = {}", make_diagnosis_case, 10, 25, 80)


@benchmark
def sizes_applications():
    def make_phase_case(size):
        A, y, x = make_gaussian_problem(size)
        return partial(sx.retrieve_phase, A, y, n_jobs=1), "a gradient", lambda: (A @ x) @ A

    def make_state_case(qubit_count):
        rng = np.random.default_rng(qubit_count)
        vector = draw_unit_vector(rng, 2**qubit_count)
        counts = draw_counts(rng, vector, 0.3, choose_bases(rng, qubit_count), 200)
        return partial(sx.tomography.fit_state, counts), vector

    def make_interval_case(qubit_count):
        fit, vector = make_state_case(qubit_count)
        return (partial(fit().fidelity_interval, vector),)

    yield from measure_at_sizes("retrieve_phase, m = {}", make_phase_case, 32, 320, 1000)
    yield from measure_at_sizes(
        "fit_state, mixed, {} qubits", lambda q: make_state_case(q)[:1], 2, 5, 7
    )
    yield from measure_at_sizes("fidelity_interval, {} qubits", make_interval_case, 2, 5, 7)


@benchmark
def sizes_convex():
    def make_least_squares_case(n_rows):
        problem = make_held_out_problem("heavy-tailed", n_rows)
        return (partial(sx.ConvexLeastSquares().fit, problem.X, problem.y),)

    def make_body_case(n_rows):
        U = np.random.default_rng(n_rows).standard_normal((n_rows, 3))
        support = np.linalg.norm(U * [1, 2, 3], 3, axis=1) + abs(U.sum(axis=1))
        return (partial(sx.SpectratopeRegressor(n_jobs=1).fit, U, support),)

    def make_evaluation_case(method, n_rows):
        f = make_function(1, 1, 6)
        X = draw_rows(n_rows)
        return partial(getattr(f, method), X), "eigvalsh", partial(compute_lapack_values, f, X)

    def make_plot_case(n_rows):
        problem = make_held_out_problem("correlated", n_rows)
        model = sx.SpectrahedralRegressor(size=3).fit(problem.X, problem.y)
        return (lambda: np.ravel(sx.plot(model))[0].figure.savefig(io.BytesIO()),)

    yield from measure_at_sizes(
        "ConvexLeastSquares, {:,} × 6", make_least_squares_case, 30, 200, 2000
    )
    yield from measure_at_sizes(
        "SpectratopeRegressor, {:,} directions", make_body_case, 50, 500, 5000
    )
    for method in ("eigengap", "tangents"):
        yield from measure_at_sizes(
            f"{method}, {{:,}} rows", partial(make_evaluation_case, method), 100, 10**5, 10**6
        )
    yield from measure_at_sizes("plot of a fit to {:,} rows", make_plot_case, 200, 20_000, 200_000)


@benchmark
def sizes_exports():
    import casadi
    import pyomo.environ as pyomo
    from gpkit import Variable, VectorVariable

    def make_pyomo_case(count):
        f = make_function(1, count, 2)

        def build_model():
            model = pyomo.ConcreteModel()
            model.x = pyomo.Var(range(f.n_features))
            f.to_pyomo(list(model.x.values()), model)

        return (build_model,)

    def make_casadi_case(count):
        f = make_function(1, count, 2)
        return (partial(f.to_casadi, casadi.MX.sym("x", f.n_features)),)

    def make_gpkit_case(count):
        f = make_function(1, count, 1, 0.3, log=True)
        return (partial(f.to_gpkit, Variable("y"), VectorVariable(f.n_features, "x")),)

    cases = {"pyomo": make_pyomo_case, "casadi": make_casadi_case, "gpkit": make_gpkit_case}
    for name, make_case in cases.items():
        yield from measure_at_sizes(f"to_{name}, {{}} blocks", make_case, 3, 30, 300)
