"""PSD trace regression problems, with SCS, Pymanopt and specialist baselines."""

import numpy as np

from benchmarks.baselines import Array


def make_wishart_problem(size: int, rank: int, n: int, seed: int = 0, noise: float = 0.1):
    """The setting of the paper's Figure 1; returns the rows Z, the measurements and the truth."""
    rng = np.random.default_rng(seed)
    factor, Z = rng.standard_normal((size, rank)), rng.standard_normal((n, size))
    return Z, ((Z @ factor) ** 2).sum(axis=1) + noise * rng.standard_normal(n), factor @ factor.T


FIGURE_1_CASES = [(50, 1, 600), (50, 1, 1400), (50, 5, 600), (50, 5, 1400), (50, 10, 1400)]


def compute_trace_objective(Z: Array, y: Array, matrix: Array) -> float:
    return float(np.mean((y - ((Z @ matrix) * Z).sum(axis=1)) ** 2) / 2)


def fit_scs(Z: Array, y: Array, **settings) -> Array:
    """Equation (7) through CVXPY and SCS, in the fastest formulation found, projected to be PSD."""
    import cvxpy as cp

    n, size = Z.shape
    rows, columns = np.triu_indices(size)
    design = Z[:, rows] * Z[:, columns] * np.where(rows == columns, 1.0, 2.0)
    matrix = cp.Variable((size, size), PSD=True)
    residual = (design @ matrix[rows, columns] - y) / np.sqrt(n)
    cp.Problem(cp.Minimize(cp.sum_squares(residual) / 2)).solve(solver="SCS", **settings)
    values, vectors = np.linalg.eigh(matrix.value)
    return (vectors * values.clip(0)) @ vectors.T


def fit_pymanopt(Z: Array, y: Array, rank: int = 25) -> Array:
    """Equation (7) on a factor of the given rank, by Pymanopt's trust regions."""
    import pymanopt

    manifold = pymanopt.manifolds.Euclidean(Z.shape[1], rank)

    @pymanopt.function.numpy(manifold)
    def cost(U):
        return np.mean((((Z @ U) ** 2).sum(axis=1) - y) ** 2) / 2

    @pymanopt.function.numpy(manifold)
    def gradient(U):
        ZU = Z @ U
        return 2 * Z.T @ (((ZU**2).sum(axis=1) - y)[:, None] * ZU) / len(y)

    @pymanopt.function.numpy(manifold)
    def hessian(U, V):
        ZU, ZV = Z @ U, Z @ V
        residual, change = (ZU**2).sum(axis=1) - y, 2 * (ZU * ZV).sum(axis=1)
        return 2 * Z.T @ (change[:, None] * ZU + residual[:, None] * ZV) / len(y)

    problem = pymanopt.Problem(
        manifold, cost, euclidean_gradient=gradient, euclidean_hessian=hessian
    )
    start = np.random.default_rng(0).standard_normal((Z.shape[1], rank))
    start *= np.sqrt(np.abs(y).mean() / start.size)
    optimizer = pymanopt.optimizers.TrustRegions(verbosity=0, min_gradient_norm=1e-5)
    U = optimizer.run(problem, initial_point=start).point
    return U @ U.T


def fit_known_rank(Z: Array, y: Array, rank: int) -> Array:
    """Return U for y = |Uᵀz|²: a spectral start, then preconditioned CG with exact line search."""
    values, vectors = np.linalg.eigh((Z.T * (y - y.mean())) @ Z / (2 * len(y)))
    U = vectors[:, -rank:] * np.sqrt(np.maximum(values[-rank:], 1e-3 * values[-1]))
    U *= np.sqrt(y.mean() / (U**2).sum())
    ZU = Z @ U
    residual = np.vecdot(ZU, ZU) - y
    direction, previous_scaled, previous_product = 0.0, 0.0, np.inf
    for _ in range(2000):
        gradient = Z.T @ (residual[:, None] * ZU)
        scaled = np.linalg.solve(U.T @ U, gradient.T).T
        beta = max(0.0, np.vdot(gradient, scaled - previous_scaled) / previous_product)
        direction = beta * direction - scaled
        previous_scaled, previous_product = scaled, np.vdot(gradient, scaled)
        ZD = Z @ direction
        a, b = 2 * np.vecdot(ZU, ZD), np.vecdot(ZD, ZD)
        roots = np.roots([2 * b @ b, 3 * a @ b, a @ a + 2 * residual @ b, residual @ a]).real
        step = min(roots, key=lambda t: ((residual + t * a + t * t * b) ** 2).sum())
        previous_loss = residual @ residual
        U, ZU, residual = U + step * direction, ZU + step * ZD, residual + step * (a + step * b)
        if residual @ residual > (1 - 1e-6) * previous_loss:
            break
    return U


def make_single_sample_problem(spectrum: str, size=50, row_count=100_000, seed=0):
    """Equation (4): y = (zᵀx)², each from one new x ~ N(0, Σ). Return Z, y and Σ."""
    rng = np.random.default_rng(seed)
    values = {
        "low_rank": np.r_[30, 15, 8, np.zeros(size - 3)],
        "spiked": np.r_[30, 15, 8, np.full(size - 3, 0.3)],
        "power_law": 30 / np.arange(1, size + 1) ** 1.5,
    }[spectrum]
    factor = np.linalg.qr(rng.standard_normal((size, size)))[0] * np.sqrt(values)
    Z, samples = rng.standard_normal((2, row_count, size))
    return Z, np.vecdot(Z, samples @ factor.T) ** 2, factor @ factor.T


def sketch_by_nystrom(covariance: Array, number_count: int, seed=0) -> Array:
    """Return the Nyström approximation from `number_count` numbers, with an exact diagonal."""
    std = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(std, std)
    probes = np.random.default_rng(seed).standard_normal((len(std), number_count // len(std)))
    sketch = correlation @ probes
    estimate = sketch @ np.linalg.pinv(probes.T @ sketch, hermitian=True) @ sketch.T
    np.fill_diagonal(estimate, 1)
    return estimate * np.outer(std, std)
