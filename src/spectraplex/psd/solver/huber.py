"""The threshold of Huber's loss, from a robust estimate of the residuals' scale.

Beyond the threshold, moving a target further out changes the objective by a constant. The solver
therefore fits winsorized targets, so that the size of an outlier cannot affect its tolerances.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from spectraplex.core.typing import Array
from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.chunk import Chunk, Iterate
from spectraplex.psd.losses import HuberLoss
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.objective import Objective
from spectraplex.psd.solver.reductions import sum_squared_derivatives
from spectraplex.psd.solver.stopping import StoppingRule

# In standard deviations, the threshold with 95% efficiency for Gaussian noise (Huber, 1981).
_THRESHOLD_IN_STD = 1.345
# Targets are clipped this many thresholds away from the predictions.
_CLIPPING_RATIO = 50.0
# A smaller threshold, relative to the median target, is rounding error.
_MIN_THRESHOLD_RTOL = 1e-9
# The histogram covers every magnitude whose square is in floating-point range.
_BINS_PER_OCTAVE = 4
_MIN_OCTAVE = -512
_BIN_COUNT = -2 * _MIN_OCTAVE * _BINS_PER_OCTAVE
# The threshold is final once a round changes it by less than this factor.
_THRESHOLD_RATIO = 1.2
_MAX_ROUNDS = 40


class HuberScale:
    """Estimates the threshold for `objective`, which holds the original targets."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        histogram = objective.data.backend.sum(_compute_histogram, None)[1:]
        self.target_scale = _find_quantile(np.r_[0, histogram], 0.5) if histogram.any() else 1.0

    def settle(
        self, solver: BurerMonteiro, should_stop: Callable[[BurerMonteiro], object] | None = None
    ) -> BurerMonteiro:
        """Alternate estimates of the threshold with short runs, until the threshold settles."""
        rule = StoppingRule(0.1, solver.tuning.min_run_length, compute_gap=False)
        if solver.objective.loss == HuberLoss():
            minimum = 0.0 if solver.objective.trace is None and solver.rank else self.target_scale
            solver = self._winsorize(solver, max(self._estimate_threshold(solver), minimum))
        for _ in range(_MAX_ROUNDS):
            previous = solver.objective.loss.derivative_bound
            solver.run(rule)
            if should_stop and should_stop(solver):
                break
            threshold = self._estimate_threshold(solver)
            solver = self._winsorize(solver, threshold)
            if threshold * _THRESHOLD_RATIO > previous or solver.context.remaining_iterations <= 0:
                break
        return solver

    def is_stale(self, solver: BurerMonteiro) -> bool:
        """Whether the fit has approached a clipped target, or the threshold is far too large."""
        threshold = solver.objective.loss.derivative_bound
        if threshold > 2 * self._estimate_threshold(solver):
            return True
        # A row on the linear part of the loss has the same derivative for both targets.
        backends = solver.data.backend, self.objective.data.backend
        iterate = solver.current.iterate
        clipped, original = (backend.sum(sum_squared_derivatives, iterate) for backend in backends)
        return not math.isclose(clipped, original, rel_tol=1e-6)

    def restore_targets(self, solver: BurerMonteiro) -> BurerMonteiro:
        """Return a solver at the same solution with the original targets."""
        backend = self.objective.data.backend
        if solver.data.backend is backend:
            return solver
        data = replace(solver.data, backend=backend)
        return solver.restart(solver.solution, replace(solver.objective, data=data))

    def _estimate_threshold(self, solver: BurerMonteiro) -> float:
        """A fit with p degrees of freedom can make p residuals zero, so omit p from the median."""
        data = self.objective.data
        histogram = data.backend.sum(_compute_histogram, solver.current.iterate)
        fitted = count_degrees_of_freedom(data.size, solver.rank, data.dtype) / data.row_count
        std = _find_quantile(histogram, (1 + min(fitted, 0.5)) / 2) / float(ndtri(0.75))
        return max(_THRESHOLD_IN_STD * std, _MIN_THRESHOLD_RTOL * self.target_scale)

    def _winsorize(self, solver: BurerMonteiro, threshold: float) -> BurerMonteiro:
        objective = replace(self.objective, loss=HuberLoss(threshold))
        data = objective.data
        arguments = solver.current.iterate, _CLIPPING_RATIO * threshold
        excess, squares = data.backend.sum(_sum_clipped_targets, *arguments)
        if excess:
            backend = data.backend.derive(_replace_clipped_targets, *arguments)
            data = replace(data, backend=backend, mean_square=squares / data.total_weight)
            constant = objective.constant + threshold * excess / data.total_weight
            objective = replace(objective, data=data, constant=constant)
        return solver.restart(solver.solution, objective)


def _find_quantile(histogram: np.ndarray, quantile: float) -> float:
    cumulative = np.cumsum(histogram)
    index = int(cumulative.searchsorted(quantile * cumulative[-1]))
    position = index + 1 - (cumulative[index] - quantile * cumulative[-1]) / histogram[index]
    return math.pow(2, position / _BINS_PER_OCTAVE + _MIN_OCTAVE)


def _compute_histogram(chunk: Chunk, iterate: Iterate | None) -> Array:
    """Return the weight in each bin of log |residual|, or of log |y| for None."""
    residuals = chunk.y if iterate is None else chunk.get_state(iterate).predictions - chunk.y
    octaves = np.log2(np.maximum(abs(residuals), 2.0**_MIN_OCTAVE)) - _MIN_OCTAVE
    bins = np.minimum(octaves * _BINS_PER_OCTAVE, _BIN_COUNT - 1).astype(np.intp)
    return np.bincount(bins, chunk.weights, _BIN_COUNT)


def _clip_targets(chunk: Chunk, iterate: Iterate, radius: float) -> Array:
    predictions = chunk.get_state(iterate).predictions
    return np.minimum(np.maximum(chunk.y, predictions - radius), predictions + radius)


def _sum_clipped_targets(chunk: Chunk, iterate: Iterate, radius: float) -> tuple[float, float]:
    """Return the ℓ₁ norm of what clipping removes, and the squared norm of what it leaves."""
    clipped = _clip_targets(chunk, iterate, radius)
    return float(chunk.weights @ abs(chunk.y - clipped)), float(chunk.weights @ clipped**2)


def _replace_clipped_targets(chunk: Chunk, iterate: Iterate, radius: float) -> Chunk:
    return chunk.replace(_clip_targets(chunk, iterate, radius), chunk.offsets)
