"""Using a fitted function: values, gradients, exports and model files."""

import tempfile
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import spectraplex as sx
from benchmarks.harness import (
    Measurement,
    benchmark,
    measure_peak_memory,
    time_call,
    time_interleaved,
)
from spectraplex.convex.model.domain import Domain

SIZES = (3, 4, 6, 10)
FEATURE_COUNT = 5
# Terms, blocks, block size and temperature.
EXPORTED_STRUCTURES = {
    "30 affine pieces": (1, 30, 1, 0.0),
    "4 terms of 3 cones": (4, 3, 2, 0.0),
    "one 6 × 6 matrix": (1, 1, 6, 0.0),
    "4 soft terms of 2 matrices": (4, 2, 3, 0.3),
}


def make_function(n_terms, count, k, temperature=0.0, **settings):
    rng = np.random.default_rng(0)
    blocks = rng.standard_normal((n_terms, FEATURE_COUNT + 1, count, k, k))
    return sx.SpectrahedralFunction(
        blocks + blocks.swapaxes(3, 4),
        temperatures=temperature,
        domain=Domain.from_rows(draw_rows(100)),
        **settings,
    )


def draw_rows(n):
    return np.random.default_rng(1).uniform(-1, 1, (n, FEATURE_COUNT))


def compute_matrices(f, X):
    return np.tensordot(X, f.blocks[0, :-1, 0], 1) + f.blocks[0, -1, 0]


def compute_lapack_values(f, X):
    return np.linalg.eigvalsh(compute_matrices(f, X))[:, -1]


def compute_lapack_gradients(f, X):
    vectors = np.linalg.eigh(compute_matrices(f, X))[1][:, :, -1]
    return np.tensordot(
        vectors[:, :, None] * vectors[:, None], f.blocks[0, :-1, 0], ([1, 2], [1, 2])
    )


def compare_with_lapack(method, baseline, n):
    """Yield a measurement for each size, and return their geometric mean."""
    X = draw_rows(n)
    ratios = []
    for size in SIZES:
        f = make_function(1, 1, size)
        getattr(f, method)(X[:10])
        seconds, result = time_call(lambda f=f: getattr(f, method)(X, n_jobs=1), repeats=3)
        baseline_seconds, expected = time_call(lambda f=f: baseline(f, X))
        np.testing.assert_allclose(result, expected, atol=1e-7)
        ratios.append(baseline_seconds / seconds)
        detail = f"{1e9 * seconds / n:.0f} ns a row against {1e9 * baseline_seconds / n:.0f}"
        yield Measurement(
            f"size {size}, {n:,} rows, against LAPACK", ratios[-1], "×", detail=detail
        )
    return geometric_mean(ratios)


@benchmark
def function_values():
    mean = yield from compare_with_lapack("evaluate", compute_lapack_values, 1_000_000)
    yield Measurement("geometric mean", mean, "×", at_least=25)


@benchmark
def function_gradients():
    mean = yield from compare_with_lapack("gradient", compute_lapack_gradients, 200_000)
    yield Measurement("geometric mean", mean, "×")


@benchmark
def function_one_point():
    points = list(draw_rows(2000))
    for size in SIZES:
        f = make_function(1, 1, size)
        f(points[0])
        value, _ = time_call(lambda f=f: [f(point) for point in points], repeats=5)
        gradient, _ = time_call(lambda f=f: [f.gradient(point) for point in points], repeats=5)
        detail = f"the gradient takes {1e6 * gradient / len(points):.1f} µs"
        yield Measurement(
            f"size {size}", 1e6 * value / len(points), " µs", at_most=20, detail=detail
        )


def create_blockwise_expression(cp, f, x):
    """Return what a user would write from the blocks: one atom for each."""
    total = 0
    for pencil, temperature in zip(f.blocks, f.temperatures, strict=True):
        eigenvalues = []
        for block in pencil.swapaxes(0, 1):
            entries = x @ block[:-1].reshape(FEATURE_COUNT, -1) + block[-1].ravel()
            matrix = cp.reshape(entries, block.shape[1:], order="C")
            eigenvalues.append(cp.lambda_max(matrix) if f.block_size > 1 else entries[0])
        eigenvalues = cp.hstack(eigenvalues)
        total += (
            temperature * cp.log_sum_exp(eigenvalues / temperature)
            if temperature
            else cp.max(eigenvalues)
        )
    return total


@benchmark
def function_in_cvxpy():
    import cvxpy as cp

    def minimize(objective, n):
        x = cp.Variable((n, FEATURE_COUNT))
        with warnings.catch_warnings(action="ignore"):
            problem = cp.Problem(cp.Minimize(objective(x)), [x >= -1, x <= 1])
            return problem.solve(solver="CLARABEL")

    for name, structure in EXPORTED_STRUCTURES.items():
        f = make_function(*structure)

        def create_exported(x, f=f):
            return cp.sum(f.to_cvxpy(x))

        def create_blockwise(x, f=f):
            return sum(create_blockwise_expression(cp, f, row) for row in x)

        minimize(create_exported, 1)
        minimize(create_blockwise, 1)
        for n in (1, 50):
            seconds, best = time_call(lambda n=n: minimize(create_exported, n), repeats=3)
            baseline_seconds, expected = time_call(
                lambda n=n: minimize(create_blockwise, n), repeats=3 if n == 1 else 1
            )
            np.testing.assert_allclose(best, expected, rtol=1e-5)
            detail = (
                f"built and solved in {1e3 * seconds:.1f} ms against {1e3 * baseline_seconds:.0f}"
            )
            label = f"{name} at {n} point{'s' * (n > 1)}, against one atom a block"
            yield Measurement(label, baseline_seconds / seconds, "×", detail=detail)


_BATCH_SETUP = """
import cvxpy as cp, numpy as np, spectraplex as sx
from spectraplex.convex.model.domain import Domain
domain = Domain.from_rows(np.random.default_rng(0).uniform(-1, 1, (300, 2)))
f = sx.SpectrahedralFunction.from_matrices([[[1, 0], [0, -1]], [[0, 1], [1, 0]]], domain=domain)

def solve(**options):
    rows = cp.vstack([cp.Variable(8760), np.linspace(-0.9, 0.9, 8760)]).T
    cp.Problem(cp.Minimize(cp.sum(f.to_cvxpy(rows))), f.domain(rows)).solve(**options)
"""


@benchmark
def function_hourly_batch():
    namespace = {}
    exec(_BATCH_SETUP, namespace)
    solve = namespace["solve"]
    default, scipy = time_interleaved(solve, lambda: solve(canon_backend="SCIPY"), repeats=3)
    label = "8,760 rows of one 2 × 2 block in CVXPY"
    detail = f"{default:.2f} s against {scipy:.2f}"
    yield Measurement(
        f"{label}, over its SciPy backend", default / scipy, "×", at_most=1.1, detail=detail
    )
    _, peak = measure_peak_memory(_BATCH_SETUP, "solve()")
    yield Measurement(f"{label}, peak memory", peak / 1e9, " GB", at_most=0.5)


@benchmark
def function_files():
    f = make_function(10, 4, 6)
    with tempfile.TemporaryDirectory() as directory:
        for suffix in (".json", ".py", ".cbf"):
            path = Path(directory, f"model{suffix}")
            seconds, _ = time_call(lambda path=path: f.export(path), repeats=3)
            detail = f"{path.stat().st_size / 1e3:.0f} kB"
            yield Measurement(
                f"writing 40 blocks of 6 × 6 as {suffix}", 1e3 * seconds, " ms", detail=detail
            )
        seconds, _ = time_call(lambda: sx.load(Path(directory, "model.json")), repeats=3)
        yield Measurement("loading the .json", 1e3 * seconds, " ms")
