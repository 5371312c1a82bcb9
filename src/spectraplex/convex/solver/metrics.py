"""A fit's errors on all the training rows, in raw units."""

from typing import NamedTuple

import numpy as np

from spectraplex.convex.objective.objective import ConvexObjective
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.preprocessing.scaling import Scaler
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.solver.model import PackedModel


class TrainingMetrics(NamedTuple):
    objective: float
    rms_error: float
    relative_rms_error: float
    max_error: float
    relative_max_error: float
    violation: float  # of the bound, in standardized units
    residual_violation: float  # the same in the loss's residuals, which may be logarithms


def get_objective_scale(objective: ConvexObjective, scaler: Scaler) -> float:
    """Return the raw value of a standardized loss of 1."""
    return (
        1.0 if objective.loss.is_relative else float(np.abs(scaler.scale) ** objective.loss.degree)
    )


def compute_metrics(
    data: TrainingData, model: PackedModel, objective: ConvexObjective, smoothing: float
) -> TrainingMetrics:
    arguments = model, data.scaler, data.log_y, objective, smoothing
    parts = np.array(list(data.backend.map(_compute_chunk_metrics, *arguments)))
    loss = parts[:, 0].max() if objective.loss.is_maximum else parts[:, 0].sum()
    loss *= get_objective_scale(objective, data.scaler)
    # Root mean squares are combined by hypot, since their squares may overflow.
    norms = np.hypot.reduce(parts[:, 1:3])
    return TrainingMetrics(float(loss), *norms.tolist(), *parts[:, 3:].max(axis=0).tolist())


def _compute_chunk_metrics(
    rows: Dataset,
    model: PackedModel,
    scaler: Scaler,
    log_y: bool,
    objective: ConvexObjective,
    smoothing: float,
) -> list[float]:
    fitted = model.predict(rows.X)
    residuals = objective.loss.compute_residuals(fitted, rows.y)
    errors = scaler.scale * (fitted - rows.y)
    y = scaler.offset + scaler.scale * rows.y
    with np.errstate(all="ignore"):  # a relative error is reported only for positive targets
        relative = np.expm1(errors) if log_y else errors / y
        errors = relative * np.exp(y) if log_y else errors
        max_error = abs(errors).max()
        rms = max_error * np.sqrt(rows.weights @ (errors / (max_error + (max_error == 0))) ** 2)
        relative_rms = np.sqrt(rows.weights @ relative**2)
    sign = objective.bound.sign if objective.bound else 0.0
    violations = sign * (rows.y - fitted)
    if sign and not scaler.intercept:  # at the origin, f equals a zero target without rounding
        violations = np.where(rows.X.any(axis=1) | (rows.y != 0), violations, -np.inf)
    losses = objective.loss.compute_values(residuals, smoothing)
    metrics = (
        losses.max() if objective.loss.is_maximum else rows.weights @ losses,
        rms,
        relative_rms,
        max_error,
        abs(relative).max(),
        violations.max(),
        (-sign * residuals).max(),
    )
    return [float(value) for value in metrics]
