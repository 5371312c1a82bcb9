"""Convex least squares and spectratopes."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, sparse

import spectraplex as sx
from benchmarks.harness import Measurement, benchmark, get_data_path, time_call


def make_noisy_bowl(n, d, noise=0.1):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, d))
    return X, (X**2).sum(axis=1) + noise * rng.standard_normal(n)


def solve_full_program(X, y):
    """Return the minimum mean squared error, from all n(n − 1) constraints as sparse matrices."""
    import cvxpy as cp

    (n, d), (i, j) = X.shape, np.nonzero(~np.eye(len(X), dtype=bool))
    identity = sparse.eye_array(n, format="csr")
    entries = (
        (X[j] - X[i]).ravel(),
        (d * i[:, None] + np.arange(d)).ravel(),
        d * np.arange(len(i) + 1),
    )
    values, slopes = cp.Variable(n), cp.Variable(n * d)
    convex = (identity[j] - identity[i]) @ values >= sparse.csr_array(entries) @ slopes
    problem = cp.Problem(cp.Minimize(cp.sum_squares(values - y)), [convex])
    return problem.solve(solver="CLARABEL", max_threads=1) / n


@benchmark
def least_squares_against_clarabel():
    (
        sx.ConvexLeastSquares().fit(*make_noisy_bowl(20, 3)),
        solve_full_program(*make_noisy_bowl(20, 3)),
    )
    X, y = make_noisy_bowl(500, 3)
    seconds, fit = time_call(lambda: sx.ConvexLeastSquares().fit(X, y), repeats=3)
    baseline_seconds, minimum = time_call(lambda: solve_full_program(X, y))
    detail = f"{seconds:.2f} s against {baseline_seconds:.1f}"
    yield Measurement(
        "500 rows, 3 features", baseline_seconds / seconds, "×", at_least=20, detail=detail
    )
    difference = abs(np.mean((fit.predict(X) - y) ** 2) / minimum - 1)
    yield Measurement("relative difference of the objectives", difference, at_most=1e-5)


@benchmark
def least_squares_large():
    """The baseline is only the dense factorizations that a direct interior-point method needs."""
    sx.ConvexLeastSquares().fit(*make_noisy_bowl(1100, 2))
    seconds, model = time_call(lambda: sx.ConvexLeastSquares().fit(*make_noisy_bowl(5000, 3)))
    matrix = np.eye(5000, order="F") + 1
    factorization_seconds, _ = time_call(lambda: linalg.cho_factor(matrix, check_finite=False))
    report = model.report_
    ratio = report.n_iter * factorization_seconds / seconds
    detail = f"{seconds:.1f} s, {report.n_iter} iterations, stopped by {report.termination_reason}"
    label = "5,000 rows, 3 features, over dense Cholesky"
    yield Measurement(label, ratio, "×", at_least=5, detail=detail)


@benchmark
def least_squares_one_feature():
    sx.ConvexLeastSquares().fit(*make_noisy_bowl(20, 1))
    for noise in (0, 0.1):
        small, large = (
            time_call(partial(sx.ConvexLeastSquares().fit, *make_noisy_bowl(n, 1, noise)), 2)[0]
            for n in (20_000, 200_000)
        )
        label = f"200,000 rows over 20,000, noise {noise}"
        detail = f"{large:.2f} s against {small:.3f}"
        yield Measurement(label, large / small, "×", at_most=15, detail=detail)


@benchmark
def least_squares_options():
    quotes = pd.read_csv(get_data_path("options.csv"))
    fit = sx.ConvexLeastSquares(monotone="decreasing").fit(quotes[["strike"]], quotes.call)
    squares = ((fit.predict(quotes) - quotes.call) ** 2).sum()
    detail = f"{squares:.6f} in {1e3 * fit.report_.seconds:.0f} ms"
    yield Measurement(
        "sum of squares, minus 1.584254", abs(squares - 1.584254), at_most=1e-6, detail=detail
    )


@benchmark
def spectratope_lung():
    rows = pd.read_csv(get_data_path("lung_support.csv")).to_numpy()
    U, support = rows[:, :3], rows[:, 3]
    sx.SpectratopeRegressor(size=3).fit(U[:50], support[:50]).body_.mesh(0.1)
    seconds, fit = time_call(lambda: sx.SpectratopeRegressor().fit(U[:300], support[:300]))
    error = np.sqrt(np.mean((fit.predict(U[300:]) - support[300:]) ** 2))
    body, f = fit.body_, fit.function_
    detail = f"size {f.size}, blocks of {f.block_size}, {seconds:.2f} s"
    yield Measurement("RMSE on 700 rows, from the first 300", error, at_most=2.0, detail=detail)
    corners = body.extreme_points(np.vstack([np.eye(3), -np.eye(3)]))
    points = np.random.default_rng(0).uniform(corners.min(axis=0), corners.max(axis=0), (10_000, 3))
    yield Measurement("volume", time_call(body.volume)[0], " s")
    yield Measurement("mesh", time_call(body.mesh)[0], " s")
    yield Measurement("contains, 10,000 points", time_call(lambda: body.contains(points))[0], " s")
