"""Weights on widely separated levels, solved one level at a time.

If the entries of high weight conflict, the others hardly affect the objective, so no stopping rule
on it resolves them. They are fitted on the face of the cone that the first level's multiplier
exposes.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from spectraplex.psd.algebra import conjugate_transpose
from spectraplex.psd.completion.problem import RepairMonitor, RepairProblem, RepairSolution
from spectraplex.psd.completion.spectrum import compute_eigenpairs
from spectraplex.psd.completion.splitting import SplittingSolver
from spectraplex.psd.completion.uniqueness import has_free_direction

# A gap of this ratio in the sorted weights separates two levels.
_LEVEL_RATIO = 1e5


def find_levels(problem: RepairProblem) -> list[np.ndarray]:
    """Return the mask of the entries above each gap in the weights, from the highest gap."""
    ratios = _compute_relative_weights(problem)
    positive = ratios[ratios > 0]
    if not positive.size or positive.max() < _LEVEL_RATIO * positive.min():
        return []
    positive.sort()
    thresholds = positive[:-1][positive[1:] >= _LEVEL_RATIO * positive[:-1]]
    return [ratios > threshold for threshold in thresholds[::-1]]


def solve_by_levels(
    problem: RepairProblem, monitor: RepairMonitor, start: np.ndarray, levels: list[np.ndarray]
) -> RepairSolution:
    """Solve the problem, whose weights have the gaps in `levels`."""
    if not levels:
        return SplittingSolver(problem, monitor, start).solve()
    is_high, *lower_levels = levels
    high_problem = _center_penalty(replace(problem, weights=problem.weights * is_high), is_high)
    high = SplittingSolver(high_problem, replace(monitor, tol=monitor.tol / 100), start).solve()
    if monitor.is_exhausted:
        return high._replace(termination_reason="max_iter")
    is_low = ~is_high & (lower_levels[0] if lower_levels else problem.weights > 0)
    low_problem = _center_penalty(problem, is_low)
    if high.dual_factor is None or not high.dual_factor.size:
        return solve_by_levels(low_problem, monitor, start, lower_levels)
    # The face must contain that solution exactly, so that the two levels do not conflict.
    null_space = compute_eigenpairs(high.matrix)[1][:, : problem.size - high.rank]
    exposed = high.dual_factor / np.linalg.norm(high.dual_factor, axis=0)
    if problem.null_vectors is not None:
        exposed = np.hstack([exposed, problem.null_vectors])
    null_vectors = orth(null_space @ (conjugate_transpose(null_space) @ exposed), rcond=1e-3)
    if not has_free_direction(~is_high & ~problem.fixed, null_vectors, may_rotate=False):
        return high
    stiff_weights = _LEVEL_RATIO * np.outer(low_problem.row_weights, low_problem.row_weights)
    face_problem = replace(
        low_problem,
        target=np.where(is_high, high.matrix, problem.target),
        weights=np.where(is_high, stiff_weights, problem.weights),
        null_vectors=null_vectors,
    )
    low = solve_by_levels(face_problem, monitor, high.matrix, lower_levels)
    # The error of the decomposition is of second order in the ratio of the two objectives.
    if face_problem.compute_objective(low.matrix) > 1e-3 * high_problem.compute_objective(
        high.matrix
    ):
        return SplittingSolver(low_problem, monitor, low.matrix).solve()
    duals = [null_vectors] if low.dual_factor is None else [null_vectors, low.dual_factor]
    return low._replace(bound=high.bound, dual_factor=np.hstack(duals))


def _compute_relative_weights(problem: RepairProblem) -> np.ndarray:
    return problem.weights / problem.row_weights / problem.row_weights[:, None]


def _center_penalty(problem: RepairProblem, mask: np.ndarray) -> RepairProblem:
    """Scale the row weights to the median weight of the entries in `mask`."""
    median = np.median(_compute_relative_weights(problem)[mask])
    return replace(problem, row_weights=problem.row_weights * np.sqrt(median))
