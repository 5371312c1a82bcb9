"""Both solvers on a GPU, after a warm-up and with the data already on the device."""

import contextlib
from unittest import mock

import numpy as np

import spectraplex as sx
from benchmarks.baselines.convex import evaluate_mixed_function
from benchmarks.baselines.trace import make_wishart_problem
from benchmarks.harness import Measurement, benchmark, time_call
from spectraplex.backends.cuda import require_gpu


def import_cupy_or_skip():
    try:
        return require_gpu()
    except ValueError as error:
        raise ModuleNotFoundError(error) from None


def make_convex_problem():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (10_000_000, 10))
    return X, evaluate_mixed_function(X) + 0.1 * rng.standard_normal(len(X))


@benchmark
def gpu_default_fit():
    cupy = import_cupy_or_skip()
    X, y = make_convex_problem()
    rows, targets = cupy.asarray(X), cupy.asarray(y)
    model = sx.SpectrahedralRegressor(device="cuda").fit(rows, targets)
    cpu_model = sx.SpectrahedralRegressor().fit(X, y)
    seconds, _ = time_call(lambda: model.fit(rows, targets))
    cpu_seconds, _ = time_call(lambda: cpu_model.fit(X, y))
    yield Measurement("default fit, 1e7 rows", seconds, " s", detail=str(model.report_.shape))
    yield Measurement(
        "against all the CPU's cores", cpu_seconds / seconds, "×", 10, detail=f"{cpu_seconds:.3g} s"
    )
    difference = abs(model.report_.objective / cpu_model.report_.objective - 1)
    yield Measurement("relative difference of the objectives", difference, at_most=1e-5)


@benchmark
def gpu_convex():
    cupy = import_cupy_or_skip()
    X, y = make_convex_problem()
    rows, targets = cupy.asarray(X), cupy.asarray(y)
    model = sx.SpectrahedralRegressor(size=6, device="cuda").fit(rows, targets)
    cpu_model = sx.SpectrahedralRegressor(size=6).fit(X, y)
    seconds, _ = time_call(lambda: model.fit(rows, targets), 3)
    cpu_seconds, _ = time_call(lambda: cpu_model.fit(X, y), 3)
    yield Measurement("fit, 1e7 rows", seconds, " s", at_most=2)
    yield Measurement(
        "against all the CPU's cores", cpu_seconds / seconds, "×", 10, detail=f"{cpu_seconds:.3g} s"
    )
    difference = abs(model.report_.objective / cpu_model.report_.objective - 1)
    yield Measurement("relative difference of the objectives", difference, at_most=1e-5)
    blocks = cupy.asarray(model.function_.blocks[0, :, 0])

    def compute_max_eigenvalues():
        matrices = (
            cupy.tensordot(part, blocks[:-1], 1) + blocks[-1] for part in cupy.split(rows, 100)
        )
        values = cupy.concatenate([cupy.linalg.eigvalsh(batch)[:, -1] for batch in matrices])
        cupy.cuda.runtime.deviceSynchronize()
        return values

    # `predict` waits for its own result, to check that it is finite.
    baseline_seconds, expected = time_call(compute_max_eigenvalues, 3)
    seconds, actual = time_call(lambda: model.predict(rows), 5)
    detail = f"{1e3 * seconds:.3g} ms against {1e3 * baseline_seconds:.0f} ms"
    yield Measurement(
        "predict, against CuPy's eigvalsh", baseline_seconds / seconds, "×", 20, detail=detail
    )
    yield Measurement("largest difference", float(abs(actual - expected).max()), at_most=1e-10)


@contextlib.contextmanager
def record_product_events(cupy):
    """Yield a list that collects the start and end events of each matrix product with the rows."""
    events = []

    def patch_product(name):
        product = getattr(sx.designs.LowRank, name)

        def method(design, block):
            start = cupy.cuda.Event()
            end = cupy.cuda.Event()
            start.record()
            result = product(design, block)
            end.record()
            events.append((start, end))
            return result

        return mock.patch.object(sx.designs.LowRank, name, method)

    with patch_product("lift"), patch_product("_multiply_adjoint"):
        yield events


@benchmark
def gpu_psd():
    cupy = import_cupy_or_skip()
    model = sx.TraceRegressor(device="cuda")
    model.fit(*make_wishart_problem(600, 3, 12_000)[:2])
    Z, y, truth = make_wishart_problem(4000, 10, 400_000)
    Z, y = cupy.asarray(Z), cupy.asarray(y)
    with record_product_events(cupy) as events:
        seconds, _ = time_call(lambda: model.fit(Z, y))
    products = sum(cupy.cuda.get_elapsed_time(*pair) for pair in events) / 1e3
    report = model.report_
    error = np.linalg.norm(model.matrix_ - truth) / np.linalg.norm(truth)
    detail = f"{report.n_iter} iterations, rank {report.rank}, relative error {error:.1g}"
    yield Measurement("wishart(4000, 10, 400000)", seconds, " s", at_most=40, detail=detail)
    yield Measurement("time in products with the rows", 100 * products / seconds, "%", at_least=70)
    yield Measurement("certified", report.converged and report.proven, at_least=1)
