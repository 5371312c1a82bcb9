"""Approximate leave-one-out cross-validation of a fitted function.

Leaving a row out divides its residual by about 1 - h, where h is its leverage in the linearized,
penalized problem (Rad and Maleki, Journal of the Royal Statistical Society B 82, 2020).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpotrf, dtrtrs

from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.kernels.normal_equations import build_layout
from spectraplex.convex.objective.objective import (
    ConvexObjective,
    compute_loss_derivatives,
    estimate_scale,
)
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.candidates import count_parameters
from spectraplex.convex.selection.options import EXACT_ERROR
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.structure import lift_features

MAX_LEVERAGE = 1 - 1e-9


class LeaveOneOut(NamedTuple):
    """Values on a subsample's rows, in standardized units."""

    fitted: np.ndarray
    held_out: np.ndarray  # the prediction of each row from the other rows
    leverages: np.ndarray

    @property
    def degrees_of_freedom(self) -> float:
        return float(self.leverages.sum())

    def correct_optimism(self, y: np.ndarray, optimism: float) -> LeaveOneOut:
        """Scale the held-out residuals of the targets `y` to the size that true refits give.

        Selection and nonlinearity make them too small, the more so as the `optimism` in nats and
        the leverages grow. The exponent's factor is fitted to simulations.
        """
        count = len(self.fitted)
        factor = np.exp(0.4 * min(optimism / count + self.leverages.mean() ** 2, 3.0))
        return self._replace(held_out=y[:count] + factor * (self.held_out - y[:count]))

    @classmethod
    def from_linear_fit(
        cls, fitted: np.ndarray, y: np.ndarray, leverages: np.ndarray
    ) -> LeaveOneOut:
        leverages = np.minimum(leverages, MAX_LEVERAGE)
        return cls(fitted, y + (fitted - y) / (1 - leverages), leverages)


def compute_leave_one_out(
    model: PackedModel,
    sample: Subsample,
    objective: ConvexObjective,
    surrogate: LossParameters,
    probes: np.ndarray,
) -> tuple[LeaveOneOut, np.ndarray]:
    """Take one Newton step for each row, on the objective without that row.

    Also return the variance of the fitted value at `probes`, relative to the noise variance.
    """
    row_count = len(sample.y)
    column_count = model.coefficients.shape[1]
    parameter_count = count_parameters(model.structure, column_count)
    if row_count > max(20 * parameter_count, 1000):  # every leverage is then small
        fitted = model.predict(sample.X)
        slopes, curvatures = compute_loss_derivatives(surrogate, fitted, sample.y)
        mean_curvature = curvatures if objective.loss.is_relative else sample.weights @ curvatures
        shifts = slopes * parameter_count / (row_count - parameter_count) / mean_curvature
        leverages = np.full(row_count, parameter_count / row_count)
        return LeaveOneOut(fitted, fitted + shifts, leverages), np.zeros(len(probes))
    values, jacobian = _compute_jacobian(model, np.vstack([sample.X, probes]))
    fitted = values[:row_count]
    slopes, curvatures = compute_loss_derivatives(surrogate, fitted, sample.y)
    weighted = jacobian[:row_count] * np.sqrt(sample.weights * curvatures)[:, None]
    hessian = dsyrk(1.0, weighted.T, lower=1)
    if objective.penalty:
        hessian += objective.penalty.create_matrix(build_layout(model.structure, column_count))
    hessian.flat[:: len(hessian) + 1] += 1e-13 * hessian.trace() + 1e-300
    whitened = dtrtrs(dpotrf(hessian, lower=1, clean=0)[0], jacobian.T, lower=1)[0]
    variances, probe_variances = np.split(np.vecdot(whitened.T, whitened.T), [row_count])
    if objective.loss.is_relative:
        probe_variances /= row_count * np.maximum(values[row_count:] ** 2, (sample.y**2).min())
    else:
        probe_variances *= sample.weights @ curvatures / row_count
    influences = variances * sample.weights
    leverages = np.minimum(influences * curvatures, MAX_LEVERAGE)
    held_out = fitted + slopes * influences / (1 - leverages)
    # A row that determines a piece has no residual, but the noise would make its prediction this
    # uncertain. Without this floor, a spike at the boundary would look free.
    noise = compute_rms(objective.loss.compute_residuals(fitted, sample.y), sample.capped_weights)
    noise /= np.sqrt(1 - np.mean(leverages))
    floors = noise * np.sqrt(leverages / (1 - leverages)) * (leverages > 0.5)
    floors = np.minimum(floors, 0.5) * abs(sample.y) if objective.loss.is_relative else floors
    residuals = held_out - sample.y
    held_out = sample.y + np.copysign(np.maximum(abs(residuals), floors), residuals)
    return LeaveOneOut(fitted, held_out, leverages), probe_variances


def jitter_rows(
    X: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` rows of X, and random steps of about the distance to their neighbors."""
    row_count, feature_count = X.shape
    first, second = rng.integers(row_count, size=(2, count))
    bandwidth = min(1.5 * row_count ** (-1 / feature_count), 0.4)
    return np.resize(X, (count, feature_count)), bandwidth * (X[first] - X[second])


def compute_rms(residuals: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sqrt(weights @ residuals**2))


def _compress_tails(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Let squares beyond three standard deviations count only by their logarithm.

    The linearization overstates the residual of a row with high leverage, and heavy-tailed noise
    must not decide the comparison.
    """
    squares = residuals**2 + 1e-300
    compressed = squares
    while squares.max() > (cap := 9 * (weights @ compressed)):
        compressed = np.minimum(squares, cap) + cap * np.log(np.maximum(squares / cap, 1.0))
        if 9 * (weights @ compressed) > 0.99 * cap:
            break
    return np.copysign(np.sqrt(compressed), residuals)


def compute_log_loss(residuals: np.ndarray, sample: Subsample, objective: ConvexObjective) -> float:
    """Return the negative log-likelihood per row, up to a constant, with the scale profiled out."""
    weights = sample.capped_weights
    if objective.loss.is_robust:
        limit = 3 * estimate_scale(residuals, weights)
        residuals = residuals.clip(-limit, limit)
    else:
        residuals = _compress_tails(residuals, weights)
    losses = objective.loss.compute_values(residuals)
    if bound := objective.bound:
        losses = losses * (1 + bound.penalty_weight * (bound.sign * residuals < 0))
    degree = objective.loss.degree
    return float(np.log(weights @ losses + EXACT_ERROR**degree) / degree)


def _compute_jacobian(model: PackedModel, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and their derivatives (rows, parameters) in the packed parameters."""
    values, derivatives = model.linearize(X)
    structure = model.structure
    entry_count, column_count = model.coefficients.shape
    products = derivatives[:, :entry_count, None] * lift_features(X, column_count)[:, None]
    products[:, structure.n_block_entries :] *= model.quadratic_factor.any(axis=0)  # fixed columns
    temperatures = derivatives[:, entry_count : entry_count + structure.n_temperatures]
    return values, np.hstack([products.reshape(len(X), -1), temperatures])
