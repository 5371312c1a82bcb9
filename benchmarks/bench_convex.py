"""The convex solver on a given model structure."""

import statistics

import numpy as np

import spectraplex as sx
from benchmarks.baselines.convex import (
    compute_rms,
    fit_gpfit,
    fit_paper_algorithm,
    make_regression_problem,
)
from benchmarks.harness import (
    Measurement,
    benchmark,
    measure_peak_memory,
    time_call,
    time_interleaved,
)


def fit_problem(problem, **settings):
    settings = {"curvature": problem.curvature, "n_jobs": 1} | settings
    return sx.SpectrahedralRegressor(**settings).fit(problem.X, problem.y)


def fit_paper_baseline(problem, size, **settings):
    sign = 1 if problem.curvature == "convex" else -1
    function = fit_paper_algorithm(problem.X, sign * problem.y, size, size, **settings)
    return lambda X: sign * function(X)


@benchmark
def convex_small():
    fit_problem(make_regression_problem("norm"), size=2)
    ratios = []
    is_as_accurate = []
    for name in ["norm", "exp", "circuit", "wages", "airfoil"]:
        for seed in range(2):
            problem = make_regression_problem(name, seed)
            for size in (2, 3, 4):
                baseline_seconds, baseline = time_call(lambda: fit_paper_baseline(problem, size))
                seconds, model = time_call(lambda: fit_problem(problem, size=size), 5)
                max_error = (
                    1.01 * compute_rms(baseline(problem.X) - problem.y) + 1e-4 * problem.y.std()
                )
                ratios.append(baseline_seconds / seconds)
                is_as_accurate.append(model.report_.rms_error <= max_error)
    detail = f"from {min(ratios):.0f}× to {max(ratios):.0f}×"
    mean = statistics.geometric_mean(ratios)
    yield Measurement("30 small fits, speedup over Algorithm 1", mean, "×", 300, detail=detail)
    yield Measurement(
        "fraction with training error within 1%", np.mean(is_as_accurate), at_least=0.9
    )


@benchmark
def convex_mixed():
    problem = make_regression_problem("mixed")
    fit_gpfit(make_regression_problem("norm"), "sma", 2)
    fit_problem(make_regression_problem("norm"))
    baseline_seconds, baseline = time_call(lambda: fit_gpfit(problem, "sma", 10))
    for size, target in [(6, 20), ("auto", 5)]:
        seconds, model = time_call(lambda: fit_problem(problem, size=size), 3)
        detail = f"{seconds:.3g} s against {baseline_seconds:.3g} s"
        yield Measurement(
            f"size={size}, against gpfit", baseline_seconds / seconds, "×", target, detail=detail
        )
        errors = problem.compute_rmse(model.predict), problem.compute_rmse(baseline)
        detail = f"{errors[0]:.3g} against {errors[1]:.3g}"
        yield Measurement(
            "test error over gpfit's", errors[0] / errors[1], at_most=0.5, detail=detail
        )


@benchmark
def convex_million():
    problem = make_regression_problem("million")
    fit_problem(make_regression_problem("mixed"), size=6, n_jobs=2)
    baseline_seconds, _ = time_call(
        lambda: fit_paper_baseline(problem, 6, start_count=1, max_iter=2)
    )
    model = fit_problem(problem, size=6)
    serial, parallel = time_interleaved(
        lambda: fit_problem(problem, size=6), lambda: fit_problem(problem, size=6, n_jobs=2)
    )
    detail = f"{serial:.3g} s against {baseline_seconds:.3g} s"
    yield Measurement(
        "time over two iterations of Algorithm 1",
        serial / baseline_seconds,
        at_most=0.25,
        detail=detail,
    )
    yield Measurement("two threads against one", serial / parallel, "×", at_least=1.6)
    refined = model
    for _ in range(5):
        refined = fit_problem(problem, size=6, init=refined.function_, tol=1e-7, n_jobs=2)
    excess = 100 * (model.report_.objective / refined.report_.objective - 1)
    yield Measurement("loss above the refined optimum", excess, "%", at_most=0.1)
    before, peak = measure_peak_memory(
        "import spectraplex as sx; from benchmarks.baselines import convex\n"
        "p = convex.make_regression_problem('million')\n"
        "sx.SpectrahedralRegressor(size=6).fit(p.X[:99], p.y[:99])",
        "sx.SpectrahedralRegressor(size=6).fit(p.X, p.y)",
    )
    yield Measurement("memory beyond the data", (peak - before) / 1e6, " MB", at_most=300)


@benchmark
def convex_constraints():
    """The largest slowdown over the unconstrained squared loss, on 3 structures and 3 problems."""
    structures = [
        {"size": 3},
        {"size": 6, "block_size": 1},
        {"size": 2, "n_terms": 3, "smooth": True},
    ]
    problems = [make_regression_problem(name) for name in ("norm", "separable", "mixed")]
    for problem in problems:
        problem.y[:] += 2  # for the multiplicative loss

    def time_cases(**settings):
        fit_problem(problems[0], size=2, **settings)
        cases = [(problem, structure) for problem in problems for structure in structures]
        return np.array(
            [time_call(lambda: fit_problem(p, **s, **settings), 3)[0] for p, s in cases]
        )

    unconstrained_seconds = time_cases()
    for settings in [
        {"monotone": "increasing"},
        {"lipschitz": 0.7},
        {"loss": "huber"},
        {"loss": "quantile", "quantile": 0.9},
        {"loss": "multiplicative"},
        {"bound": "upper"},
    ]:
        ratios = time_cases(**settings) / unconstrained_seconds
        label = ", ".join(f"{name}={value}" for name, value in settings.items())
        yield Measurement(
            label, ratios.max(), "×", at_most=5, detail=f"median {np.median(ratios):.2g}×"
        )
