"""The estimator of Cai and Zhang (2015) for symmetric rank-one projections, through CVXPY."""

import numpy as np


def fit_cai_zhang(Z, y, noise, spectral_bound, tol=1e-5):
    """Minimize the nuclear norm of a symmetric Σ, which need not be PSD, under two constraints.

    For the residuals r, they are ‖r‖₁ <= n · noise and ‖X̃*(r̃)‖ <= spectral_bound. X̃ and r̃ are the
    differences of consecutive pairs of rows, which have mean zero.
    """
    import cvxpy as cp

    n, size = Z.shape
    rows, columns = np.triu_indices(size)
    products = Z[:, rows] * Z[:, columns]
    differences = (products[: n - 1 : 2] - products[1::2]) / spectral_bound
    matrix, correlation = (cp.Variable((size, size), symmetric=True) for _ in range(2))
    negative_part = cp.Variable((size, size), PSD=True)
    residuals = cp.Variable(n)
    constraints = [
        matrix + negative_part >> 0,
        (products * np.where(rows == columns, 1, 2)) @ matrix[rows, columns] + residuals == y,
        cp.norm1(residuals) <= n * noise,
        correlation[rows, columns] == differences.T @ (residuals[: n - 1 : 2] - residuals[1::2]),
        correlation << np.eye(size),
        correlation >> -np.eye(size),
    ]
    problem = cp.Problem(cp.Minimize(cp.trace(matrix) + 2 * cp.trace(negative_part)), constraints)
    problem.solve(solver="SCS", eps_abs=tol, eps_rel=tol, max_iters=5000)
    return matrix.value if problem.status == cp.OPTIMAL else np.full((size, size), np.nan)
