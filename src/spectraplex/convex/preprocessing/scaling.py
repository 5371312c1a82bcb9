"""The standardized units that the solver works in, and the conversion back to raw units.

Features are centered and whitened, the target has unit scale, and a concave fit becomes a convex
fit of the negated target.
"""

from typing import NamedTuple

import numpy as np

from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.objective.losses import RegressionLoss
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.statistics import ColumnStatistics, compute_weighted_quantile
from spectraplex.convex.structure import ModelStructure, pack_blocks, unpack_blocks

EPSILON = float(np.finfo(float).eps)
# A smaller eigenvalue of a correlation matrix is not resolved in double precision.
COLLINEARITY_RTOL = 1e-10


class Scaler(NamedTuple):
    """Standardized features are (x - center) @ whitening; y = offset + scale · standardized y."""

    center: np.ndarray
    whitening: np.ndarray
    inverse_whitening: np.ndarray
    offset: float
    scale: float  # negative for a concave fit
    intercept: bool

    @property
    def column_count(self) -> int:
        """The length of a lifted row."""
        return len(self.center) + self.intercept

    @property
    def feature_axes(self) -> np.ndarray:
        """The matrix that maps standardized rows to the raw features, each of unit variance."""
        largest = abs(self.inverse_whitening).max(axis=0)
        axes = self.inverse_whitening / (largest + (largest == 0))
        return axes / (np.linalg.norm(axes, axis=0) + (largest == 0))

    def standardize(self, rows: Dataset, total_weight: float) -> Dataset:
        center = np.asarray(self.center, like=rows.X)
        X = (rows.X - center) @ np.asarray(self.whitening, like=rows.X)
        y = (rows.y - self.offset) / self.scale
        return Dataset(*map(as_read_only, (X, y, rows.weights / total_weight)))

    def to_blocks(self, coefficients: np.ndarray, structure: ModelStructure) -> np.ndarray:
        """Convert standardized coefficients to raw blocks (terms, d + 1, blocks, k, k)."""
        d = len(self.center)
        raw = np.zeros((len(coefficients), d + 1))
        raw[:, :d] = self.scale * coefficients[:, :d] @ self.whitening.T
        if self.intercept:
            raw[:, d] = self.scale * coefficients[:, d] - raw[:, :d] @ self.center
        blocks = unpack_blocks(raw, structure)
        blocks[0, d] += self.offset * np.eye(structure.block_size)
        return blocks

    def from_blocks(self, blocks: np.ndarray) -> np.ndarray:
        """Invert `to_blocks`."""
        blocks = blocks.copy()
        blocks[0, -1] -= self.offset * np.eye(blocks.shape[-1])
        raw = pack_blocks(blocks) / self.scale
        intercepts = raw[:, -1] + raw[:, :-1] @ self.center
        standardized = np.column_stack([raw[:, :-1] @ self.inverse_whitening.T, intercepts])
        return standardized[:, : self.column_count].copy()

    def bound_rounding_error(self, coefficients: np.ndarray) -> float:
        """Bound the standardized difference in value between these and their raw blocks."""
        magnitudes = np.append(abs(self.center) @ abs(self.whitening) + 10, 1)[: self.column_count]
        offset = (abs(self.offset) + (self.offset != 0)) / abs(self.scale)
        return 16 * EPSILON * float((abs(coefficients) @ magnitudes).sum() + offset)


def create_scaler(
    statistics: ColumnStatistics,
    sample: Dataset,
    settings: FitSettings,
    loss: RegressionLoss,
    slope_bounds: tuple[np.ndarray, np.ndarray],
) -> Scaler:
    """Choose the scaling, for features whose slopes must lie within `slope_bounds`."""
    fit_intercept = bool(settings.fit_intercept)
    mean = statistics.mean
    products = statistics.products
    deviation = statistics.max_deviation
    if not fit_intercept:  # second moments about the origin
        deviation = np.maximum(deviation, abs(mean))
        ratio, shift = np.stack([statistics.max_deviation, mean]) / (deviation + (deviation == 0))
        products = ratio[:, None] * products * ratio + shift[:, None] * shift
        mean = 0 * mean
    norms = np.sqrt(products.diagonal())
    std = norms * deviation
    lower, upper = slope_bounds
    # A column that varies only in its last digits is constant.
    varying = std > 4 * EPSILON * abs(mean)
    varying[:-1] &= lower < upper
    inverse_norms = varying / np.where(varying, norms, 1.0)
    correlation = (inverse_norms[:, None] * products * inverse_norms)[:-1, :-1]
    inverse_std = (inverse_norms / np.where(varying, deviation, 1.0))[:-1]
    # A slope limit holds along a raw axis, so only the other features are decorrelated.
    free = np.flatnonzero(varying[:-1] & ~np.isfinite(lower) & ~np.isfinite(upper))
    roots, axes = _find_principal_axes(
        correlation[np.ix_(free, free)], sample, free, mean, inverse_std
    )
    whitening = np.diag(inverse_std)
    whitening[np.ix_(free, free)] = inverse_std[free, None] * (axes / roots @ axes.T)
    inverse_whitening = np.diag(std[:-1] * varying[:-1])
    inverse_whitening[np.ix_(free, free)] = axes * roots @ axes.T * std[free]
    target_std = float(std[-1] if varying[-1] else abs(mean[-1]) or 1)
    offset, scale = loss.choose_target_scaling(
        sample.y, sample.weights, float(mean[-1]), target_std, fit_intercept
    )
    center, radius = mean[:-1], 1.0
    if loss.is_relative:
        center, radius = _compute_weighted_center_and_radius(
            sample, center, whitening, fit_intercept
        )
    return Scaler(
        center,
        whitening / radius,
        inverse_whitening * radius,
        offset,
        settings.sign * scale,
        fit_intercept,
    )


def _find_principal_axes(
    correlation: np.ndarray,
    sample: Dataset,
    features: np.ndarray,
    mean: np.ndarray,
    inverse_std: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standard deviations along the principal axes of `features`, and those axes.

    The correlation matrix cannot resolve the difference of nearly collinear columns, so such axes
    are measured on the rows. They are kept if the target depends on them, as it may on the
    difference of two timestamps and does not on the rounding of a column of totals.
    """
    variances, axes = np.linalg.eigh(correlation)
    is_resolved = variances > COLLINEARITY_RTOL
    roots = np.sqrt(variances[is_resolved])
    if is_resolved.all() or len(sample.y) <= 2 * len(inverse_std) + 3:
        return roots, axes[:, is_resolved]
    root_weights = np.sqrt(sample.weights / sample.weights.sum())[:, None]
    X = (sample.X - mean[:-1]) * inverse_std
    thin = X[:, features] @ axes[:, ~is_resolved]
    _, thin_roots, rotation = np.linalg.svd(root_weights * thin, full_matrices=False)
    rounding = 16 * EPSILON * np.linalg.norm(abs(sample.X).max(axis=0) * inverse_std)
    is_kept = thin_roots > rounding
    resolved = np.c_[np.delete(X, features, axis=1), X[:, features] @ axes[:, is_resolved] / roots]
    for index in np.flatnonzero(is_kept):
        column = thin @ rotation[index] / thin_roots[index]
        is_kept[index] = _is_significant(column, resolved, sample.y - mean[-1], root_weights)
    thin_axes = axes[:, ~is_resolved] @ rotation[is_kept].T
    return np.append(roots, thin_roots[is_kept]), np.hstack([axes[:, is_resolved], thin_axes])


def _is_significant(
    column: np.ndarray, others: np.ndarray, y: np.ndarray, root_weights: np.ndarray
) -> bool:
    """F-test, at the level 1e-4, of adding `column` to an additive quadratic model of y."""
    base = np.c_[np.ones(len(y)), others, others**2]
    target = root_weights[:, 0] * y / (abs(y).max() or 1.0)
    designs = root_weights * base, root_weights * np.c_[base, column, column**2]
    before, after = (np.sum((A @ np.linalg.lstsq(A, target)[0] - target) ** 2) for A in designs)
    return bool(after < before * 1e-4 ** (2 / (len(y) - base.shape[1] - 2)))


def _compute_weighted_center_and_radius(
    sample: Dataset, center: np.ndarray, whitening: np.ndarray, fit_intercept: bool
) -> tuple[np.ndarray, float]:
    """Recenter and rescale the features with the weights 1 / y² that a relative loss implies.

    The weights are capped at the lowest decile of y. The scaling changes only if those rows lie
    within a fifth of a standard deviation, where the unweighted one is ill-conditioned.
    """
    decile = compute_weighted_quantile(sample.y, sample.weights, 0.1)
    weights = sample.weights * np.minimum(decile / sample.y, 1.0) ** 2
    weights /= weights.sum()
    weighted_center = center + fit_intercept * (weights @ (sample.X - center))
    radius = float(np.sqrt(np.mean(weights @ ((sample.X - weighted_center) @ whitening) ** 2)))
    return (weighted_center, max(radius, 1e-5)) if radius < 0.2 else (center, 1.0)
