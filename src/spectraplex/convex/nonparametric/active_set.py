"""Least squares with one feature, exactly, by an active-set method on the knots of a linear spline.

This is the support reduction algorithm (Groeneboom, Jongbloed and Wellner, 2008), with many knots
entering and leaving in each step.
"""

import numpy as np
from scipy.linalg import solve_banded

from spectraplex.convex.nonparametric.program import RegressionProgram
from spectraplex.convex.nonparametric.spline import (
    Spline,
    SplineSolution,
    find_entering_knots,
    locate_rows,
)
from spectraplex.core.progress import Progress
from spectraplex.core.report import TerminationReason

# The step lengths that the projected line search tries, before the step that is always feasible.
_STEP_LENGTHS = 0.25 ** np.arange(4)


def solve_active_set(
    program: RegressionProgram, max_iter: int, progress: Progress
) -> SplineSolution:
    """Add the knots with the steepest descent, until the loss no longer decreases."""
    x = program.X[:, 0]
    spline = _optimize_heights(program, Spline(np.array([0, len(x) - 1]), np.zeros(2)))
    values = spline.evaluate(program)
    history = [program.loss.evaluate(values)]
    reason: TerminationReason = "max_iter"
    while reason == "max_iter" and len(history) < max_iter:
        progress.update(f"{len(spline.knots)} knots, loss {history[-1]:.6g}")
        gradient = program.loss.row_weights * (values - program.loss.row_means)
        knots = np.union1d(spline.knots, find_entering_knots(x, spline.knots, gradient))
        spline = _optimize_heights(program, Spline(knots, values[knots]))
        values = spline.evaluate(program)
        history.append(program.loss.evaluate(values))
        if history[-1] >= history[-2]:
            reason = "stationary_point"
    return spline, history, reason


def _optimize_heights(program: RegressionProgram, spline: Spline) -> Spline:
    """Descend from a feasible spline, dropping knots until the least-squares one is feasible."""
    while True:
        optimum = _solve_least_squares(program, spline.knots)
        increments = np.diff(optimum.compute_slopes(program))
        (violated,) = np.nonzero(increments < 0)
        if not len(violated):
            return optimum
        current = np.diff(spline.compute_slopes(program))[violated].clip(min=0)
        ratios = current / (current - increments[violated])
        direction = optimum.heights - spline.heights
        length = ratios.min()
        if projected := _search_projected_path(program, spline, direction, length):
            spline = projected
        else:
            leaving = violated[ratios == length]
            heights = spline.heights + length * direction
            spline = Spline(np.delete(spline.knots, leaving), np.delete(heights, leaving))


def _search_projected_path(
    program: RegressionProgram, spline: Spline, direction: np.ndarray, feasible_length: float
) -> Spline | None:
    """Return the greatest convex minorant of a longer step, if one decreases the loss."""
    loss = program.loss.evaluate(spline.evaluate(program))
    for length in _STEP_LENGTHS[feasible_length < _STEP_LENGTHS]:
        trial = Spline(spline.knots, spline.heights + length * direction).compute_minorant(program)
        is_smaller = len(trial.knots) < len(spline.knots)
        if is_smaller and program.loss.evaluate(trial.evaluate(program)) < loss:
            return trial
    return None


def _solve_least_squares(program: RegressionProgram, knots: np.ndarray) -> Spline:
    """Solve the tridiagonal normal equations in the hat functions of the knots."""
    segments, right = locate_rows(program.X[:, 0], knots)
    left = 1 - right
    tails = Spline(knots, np.zeros(len(knots))).evaluate(program)
    target = program.loss.row_means - tails

    def sum_by_knot(terms: np.ndarray, shift: int = 0) -> np.ndarray:
        return np.roll(np.bincount(segments, program.loss.row_weights * terms, len(knots)), shift)

    coupling = sum_by_knot(left * right)
    bands = [np.roll(coupling, 1), sum_by_knot(left**2) + sum_by_knot(right**2, 1), coupling]
    rhs = sum_by_knot(left * target) + sum_by_knot(right * target, 1)
    return Spline(knots, solve_banded((1, 1), bands, rhs))
