"""A kernel smoother without shape constraints, as a reference for the convex fit.

It is Gaussian-process regression with an affine trend, and with a multiquadric plus a quadratic
kernel in Nyström form. The marginal likelihood chooses the ridge and the length scale. The metric
comes from the covariance of the fitted gradients, as in recursive feature machines (Radhakrishnan,
Beaglehole, Pandit and Belkin, Science 383, 2024), so it ignores directions without curvature.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.criteria import LeaveOneOut
from spectraplex.convex.structure import lift_features
from spectraplex.core.typing import Array

# Relative to the mean eigenvalue of the kernel matrix.
RIDGE_GRID = 10.0 ** np.arange(4.0, -9.5, -0.5)


class KernelSmoother(NamedTuple):
    """s(x) = ξ·affine + Σ_c coefficient_c · (q·(z·c)² - √(1 + ‖z - c‖²)), with z = x @ metric."""

    metric: np.ndarray
    centers: np.ndarray
    coefficients: np.ndarray
    quadratic_weight: float
    affine: np.ndarray
    validation: LeaveOneOut
    log_evidence: float

    def predict(self, X: Array) -> Array:
        arrays = self.metric, self.centers, self.coefficients, self.affine
        metric, centers, coefficients, affine = (np.asarray(array, like=X) for array in arrays)
        products, distances = _compute_kernel_parts(X @ metric, centers)
        kernel = self.quadratic_weight * products**2 - distances
        return kernel @ coefficients + X @ affine[:-1] + affine[-1]

    def compute_gradients(self, X: np.ndarray) -> np.ndarray:
        Z = X @ self.metric
        products, distances = _compute_kernel_parts(Z, self.centers)
        radial = self.coefficients / distances
        along_centers = 2 * self.quadratic_weight * products * self.coefficients + radial
        gradients = along_centers @ self.centers - radial.sum(axis=1)[:, None] * Z
        return gradients @ self.metric.T + self.affine[:-1]


def fit_smoother(
    sample: Subsample, axes: np.ndarray, center_count: int, metric_updates: int, length: float = 1.0
) -> KernelSmoother:
    """Alternate between the length scale and the metric.

    The first metric is isotropic along the columns of `axes`, the standardized raw features. In
    whitened ones, it would expect as much curvature across correlated features as along them.
    """
    basis = compute_affine_basis(sample)

    def fit_lengths(metric: np.ndarray, lengths: list[float]) -> tuple[KernelSmoother, float]:
        metric = metric / (np.linalg.norm(metric) or 1.0)
        fits = [
            (_fit_kernel(sample, basis, metric / length, center_count), length)
            for length in lengths
        ]
        return max(fits, key=lambda fit: fit[0].log_evidence)

    smoother, length = fit_lengths(axes, [length / 2, length * 2])
    for _ in range(metric_updates):
        gradients = smoother.compute_gradients(sample.X[:center_count]) @ axes
        gradients -= gradients.mean(axis=0)
        variances, vectors = np.linalg.eigh(gradients.T @ gradients)
        scales = (variances.clip(0) / (variances[-1] + 1e-300) + 1e-6) ** 0.25
        smoother, length = fit_lengths(axes @ vectors * scales, [length / 1.5, length * 1.5])
    return smoother


class HomogeneousSmoother(NamedTuple):
    """‖x‖·s(x / ‖x‖), for a smoother s on the unit sphere."""

    smoother: KernelSmoother
    validation: LeaveOneOut

    def predict(self, X: np.ndarray) -> np.ndarray:
        norms = np.linalg.norm(X, axis=1) + 1e-100
        return norms * self.smoother.predict(X / norms[:, None])


def fit_homogeneous_smoother(sample: Subsample, center_count: int) -> HomogeneousSmoother:
    norms = np.maximum(np.linalg.norm(sample.X, axis=1), 1e-6)
    weights = sample.weights * norms**2
    rows = sample._replace(
        X=sample.X / norms[:, None], y=sample.y / norms, weights=weights / weights.sum()
    )
    # Directions are as far apart as the rows of a table would be at a quarter of the length.
    smoother = fit_smoother(rows, np.eye(sample.X.shape[1]), center_count, 2, 0.25)
    fitted, held_out, leverages = smoother.validation
    return HomogeneousSmoother(smoother, LeaveOneOut(norms * fitted, norms * held_out, leverages))


class AffineBasis(NamedTuple):
    """An orthonormal basis of the affine functions on a subsample's weighted rows."""

    root_weights: np.ndarray  # of mean square 1
    vectors: np.ndarray  # (rows, rank)
    inverse: np.ndarray  # from coordinates in `vectors` to the coefficients of (x, 1)

    def remove_trend(self, values: np.ndarray) -> np.ndarray:
        """Weight `values` (rows,) or (rows, k), and subtract their affine least-squares fit."""
        weighted = (values.T * self.root_weights).T
        return weighted - self.vectors @ (self.vectors.T @ weighted)

    def fit_trend(self, values: np.ndarray) -> np.ndarray:
        return self.inverse @ ((values * self.root_weights) @ self.vectors)

    @property
    def leverages(self) -> np.ndarray:
        return np.vecdot(self.vectors, self.vectors)


def compute_affine_basis(sample: Subsample) -> AffineBasis:
    root_weights = np.sqrt(sample.weights * len(sample.y))
    lifted = lift_features(sample.X, sample.X.shape[1] + 1) * root_weights[:, None]
    left, values, right = np.linalg.svd(lifted, full_matrices=False)
    rank = np.count_nonzero(values > 1e-5 * values[0])
    return AffineBasis(root_weights, left[:, :rank], right[:rank].T / values[:rank])


def _compute_kernel_parts(Z: Array, centers: Array) -> tuple[Array, Array]:
    """Return z·c and √(1 + ‖z - c‖²), each of shape (rows, centers)."""
    products = Z @ centers.T
    squares = (1 + (Z * Z).sum(axis=1))[:, None] + (centers * centers).sum(axis=1) - 2 * products
    return products, np.sqrt(abs(squares))


def _fit_kernel(
    sample: Subsample, basis: AffineBasis, metric: np.ndarray, center_count: int
) -> KernelSmoother:
    Z = sample.X @ metric
    count = min(center_count, len(Z))
    centers = np.vstack([Z[:count], np.zeros(Z.shape[1])])
    products, distances = _compute_kernel_parts(Z, centers)
    # The multiquadric is positive definite on differences from the last center, the origin.
    radial = distances[:, -1:] + distances[:count, -1] - 1 - distances[:, :-1]
    squares = products[:, :-1] ** 2
    norms = [np.linalg.norm(basis.remove_trend(part)) for part in (radial, squares)]
    quadratic_weight = norms[0] / (norms[1] + 1e-12)
    kernel = radial + quadratic_weight * squares
    jitter = 1e-11 * (abs(kernel[:count].trace()) + count * 1e-3)
    factor = np.linalg.cholesky(kernel[:count] + jitter * np.eye(count))
    features = solve_triangular(
        factor, basis.remove_trend(kernel).T, lower=True, check_finite=False
    ).T
    values, vectors = np.linalg.eigh(features.T @ features)
    values = values.clip(0)
    features = features @ vectors
    target = basis.remove_trend(sample.y)
    ridges = (values.mean() + 1e-12) * RIDGE_GRID[:, None]
    solutions = (target @ features) / (values + ridges)
    residuals = target - solutions @ features.T
    penalized = np.vecdot(residuals, residuals) + ridges[:, 0] * np.vecdot(solutions, solutions)
    freedom = len(target) - basis.vectors.shape[1]
    evidence = -(freedom * np.log(penalized + 1e-20) + np.log1p(values / ridges).sum(axis=1)) / 2
    best = evidence.argmax()
    coefficients = solve_triangular(factor, vectors @ solutions[best], lower=True, trans=1)
    fitted = sample.y - residuals[best] / basis.root_weights
    coefficients = np.append(coefficients, -coefficients.sum())
    curved = (quadratic_weight * products**2 - distances) @ coefficients
    leverages = basis.leverages + features**2 @ (1 / (values + ridges[best]))
    return KernelSmoother(
        metric,
        centers,
        coefficients,
        quadratic_weight,
        basis.fit_trend(sample.y - curved),
        LeaveOneOut.from_linear_fit(fitted, sample.y, leverages),
        float(evidence[best]),
    )
