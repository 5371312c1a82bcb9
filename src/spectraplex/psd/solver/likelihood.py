"""The start of a likelihood fit, whose loss is infinite where a prediction reaches zero."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.psd.algebra import draw_gaussian
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.objective import Objective
from spectraplex.psd.solver.stopping import StoppingRule

# This fraction of the mean prediction is added to a start that is outside a likelihood's domain.
_INTERIOR_FRACTION = 0.05
# A smaller shift of the targets is rounding error.
_MIN_SMOOTHING = 1e-14


def follow_smoothing_path(
    solver: BurerMonteiro,
    is_warm: bool,
    select_rank: Callable[[BurerMonteiro], BurerMonteiro] | None,
) -> BurerMonteiro:
    """Fit ever less smoothed losses, and return a solver of the original one inside its domain."""
    objective = solver.objective
    tuning = solver.tuning
    rule = StoppingRule(0.1, tuning.min_run_length, compute_gap=False)
    for fraction in tuning.smoothing_path[-1:] if is_warm else tuning.smoothing_path:
        solver = solver.restart(solver.solution, _smooth_likelihood(objective, fraction))
        if solver.value == math.inf:
            break
        if select_rank and fraction == tuning.smoothing_path[-1]:
            solver = select_rank(solver)
        else:
            solver.run(rule)
    original = solver.restart(solver.solution, objective)
    # Without convexity, one prediction far below its target can drive the fit to a poor minimum.
    while (
        not objective.loss.is_convex and original.value > tuning.max_smoothing_ratio * solver.value
    ):
        fraction *= tuning.smoothing_factor
        if fraction < _MIN_SMOOTHING or solver.value <= solver.get_exact_threshold(rule.tol):
            break
        solver = solver.restart(solver.solution, _smooth_likelihood(objective, fraction))
        solver.run(StoppingRule(tuning.pilot_tol, 4 * tuning.min_run_length, compute_gap=False))
        original = solver.restart(solver.solution, objective)
    return original if original.value < math.inf else _move_inside_domain(original)


def _smooth_likelihood(objective: Objective, fraction: float) -> Objective:
    """Return the objective with a fraction of the mean target added to y and to the predictions."""
    data = objective.data
    empty = np.zeros((data.size, 0), data.dtype)
    mean = data.backend.sum(_sum_measured_and_observed, empty)[1] / data.total_weight
    return replace(objective, data=data.derive(_shift_targets, fraction * mean))


def _move_inside_domain(solver: BurerMonteiro) -> BurerMonteiro:
    """Add a random PSD matrix to the start, so that every prediction is positive."""
    data = solver.data
    start = solver.solution
    factor = start.factor
    width = min(factor.shape[1] + solver.tuning.min_rank_growth, solver.max_rank)
    noise = solver.whitening.unwhiten(
        draw_gaussian(solver.context.rng, (solver.whitening.size, width), data.dtype)
    )
    is_full = width == factor.shape[1]
    noise[:, : factor.shape[1]] *= is_full
    measured, observed = data.backend.sum(_sum_measured_and_observed, noise).tolist()
    noise *= math.sqrt(_INTERIOR_FRACTION * observed / measured) if measured > 0 else 0.0
    noise[:, : factor.shape[1]] += factor
    solver = solver.restart(start._replace(factor=noise))
    if solver.value == math.inf:
        raise InputError(
            Parameter("loss", solver.objective.loss.name),
            " requires positive semidefinite measurement matrices, nonzero in every row with "
            "y > 0; drop the zero rows, or use ",
            Parameter("loss", "squared"),
        )
    return solver


def _shift_targets(chunk: Chunk, shift: float) -> Chunk:
    offsets = np.zeros_like(chunk.y) if chunk.offsets is None else chunk.offsets
    return chunk.replace(chunk.y + shift, offsets + shift)


def _sum_measured_and_observed(chunk: Chunk, factor: np.ndarray) -> np.ndarray:
    return np.array([float(chunk.weights @ chunk.measure(factor)), float(chunk.weights @ chunk.y)])
