"""A lack-of-fit test of convexity, against a smoother without shape constraints."""

from typing import NamedTuple

import numpy as np

from spectraplex.convex.objective.objective import estimate_scale
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.selection.options import SelectionOptions
from spectraplex.convex.selection.outliers import fit_pilot
from spectraplex.convex.selection.smoother import compute_affine_basis
from spectraplex.convex.solver.model import PackedModel

# The smoother must gain this many nats on the fit, for each column.
MIN_GAIN_PER_COLUMN = 3.0
# In standard deviations of the target. A smaller misfit is not reported.
MIN_MISFIT = 0.1


class ShapeViolation(NamedTuple):
    is_opposite: bool  # whether the opposite curvature would fit
    feature_indices: tuple[int, ...]  # along which the data have the wrong curvature
    fit_error: float  # standardized root mean squares
    smoother_error: float


def detect_shape_violation(
    data: TrainingData, model: PackedModel, is_searched: bool, options: SelectionOptions
) -> ShapeViolation | None:
    """Test for negative curvature that the fit cannot follow.

    The misfit of a requested structure may be due to its size, so unless the structure
    `is_searched`, only the opposite curvature is reported.
    """
    sample = data.sample.take_rows(1000)
    row_count, feature_count = sample.X.shape
    fitted = model.predict(sample.X)
    residuals = sample.y - fitted
    if row_count < 4 * (feature_count + 1) or residuals.std() < MIN_MISFIT * sample.y.std():
        return None
    # Winsorizing keeps outliers from looking like curvature.
    weights = sample.capped_weights
    residuals -= np.median(residuals)
    limit = 4 * estimate_scale(residuals, weights)
    residuals = residuals.clip(-limit, limit)
    sample = sample._replace(y=fitted + residuals, weights=weights)
    variance = weights @ (residuals - weights @ residuals) ** 2
    reports_saddles = is_searched and data.scaler.intercept and data.objective.is_least_squares
    if not reports_saddles and variance < 0.64 * np.mean(
        compute_affine_basis(sample).remove_trend(sample.y) ** 2
    ):
        return None
    smoother = fit_pilot(data, sample, options)
    reference = weights @ (smoother.validation.held_out - sample.y) ** 2
    if row_count / 2 * np.log((variance + 1e-20) / (reference + 1e-20)) < MIN_GAIN_PER_COLUMN * (
        feature_count + 1
    ):
        return None
    # Central differences of the gradients give Hessians in the standardized raw features.
    inverse_axes = np.linalg.pinv(data.scaler.feature_axes)
    X = sample.X[:32]
    hessians = np.stack(
        [
            smoother.compute_gradients(X + 0.1 * step) - smoother.compute_gradients(X - 0.1 * step)
            for step in np.eye(feature_count)
        ],
        axis=1,
    )
    values, vectors = np.linalg.eigh(hessians + hessians.mT)
    negative = (-values).clip(0)
    fraction = negative.sum() / abs(values).sum()
    is_opposite = bool(fraction > 0.75)
    is_large = variance > max(2 * reference, reference + MIN_MISFIT**2 * sample.y.var())
    if not (is_opposite or (reports_saddles and is_large and fraction > 0.1)):
        return None
    shares = np.einsum("nik,nk->i", (inverse_axes @ vectors) ** 2, negative)
    indices = np.flatnonzero(shares > 0.25 * shares.max())
    return ShapeViolation(is_opposite, tuple(indices.tolist()), variance**0.5, reference**0.5)
