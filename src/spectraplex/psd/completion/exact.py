"""Completions that change no known entry: the only one, that of largest determinant, or any."""

import numpy as np

from spectraplex.psd.completion import low_rank
from spectraplex.psd.completion.determinant import can_factorize, maximize_determinant
from spectraplex.psd.completion.problem import RepairMonitor, RepairProblem, RepairSolution
from spectraplex.psd.completion.restoration import restore_exact_fit
from spectraplex.psd.completion.spectrum import compute_eigenpairs, try_cholesky
from spectraplex.psd.completion.uniqueness import (
    UNDETERMINED,
    has_dual_certificate,
    has_free_direction,
)

_MAX_DETERMINANT = (
    "many values fit at the missing entries, so this is the completion of largest determinant, "
    "which assumes no dependence that the known entries do not show"
)
# The iterations that find a low rank or prove that none fits. Fewer are spent if Newton's method on
# the determinant can factorize its systems, since it then settles the question.
_MAX_LOW_RANK_ITERATIONS = 1000
_MAX_PRELIMINARY_ITERATIONS = 150
# The relative distance from the analytic center within which a completion counts as the only one.
_MAX_CENTER_DISTANCE = 0.01


def fit_exactly(
    problem: RepairProblem, monitor: RepairMonitor, shift: np.ndarray, estimate: np.ndarray
) -> tuple[RepairSolution | None, np.ndarray]:
    """Return an exact completion if one is found, and `estimate` with better missing entries.

    The diagonal must be known. The user's matrix, standardized, is the solution plus diag(shift).
    """
    singular = None
    if try_cholesky(estimate - 1e-6 * np.eye(problem.size)) is None:
        is_small = can_factorize(problem)
        max_iter = _MAX_PRELIMINARY_ITERATIONS if is_small else _MAX_LOW_RANK_ITERATIONS
        fit = low_rank.fit_entries(problem, monitor, max_iter)
        estimate = problem.clip(np.where(problem.missing, fit.matrix, estimate))
        if low_rank.is_exact(fit):
            singular = restore_exact_fit(problem, fit.factor)
        elif fit.report.objective > fit.report.gap:
            return None, estimate
        if singular and fit.report.identified:
            basis = fit.vectors[:, : singular.rank]
            if not is_small or has_dual_certificate(~problem.missing, basis):
                return singular, estimate
    return _find_center(problem, monitor, shift, singular), estimate


def _find_center(
    problem: RepairProblem,
    monitor: RepairMonitor,
    shift: np.ndarray,
    singular: RepairSolution | None,
) -> RepairSolution | None:
    """Return the analytic center of the completions, or else `singular`, which is one of them."""
    target = problem.clip(problem.target)
    center = None
    if (target.diagonal().real > 0).all():
        # The user's matrix has the largest determinant, unless min_eigenvalue rules that out.
        for variant in [problem.subtract(-np.diag(shift)), problem] if shift.any() else [problem]:
            if (center := maximize_determinant(variant, monitor)) is None:
                break
            matrix = np.where(problem.missing, center.matrix, target)
            if center.termination_reason != "stalled" and try_cholesky(matrix) is not None:
                bound = problem.compute_objective(matrix)
                return center._replace(matrix=matrix, bound=bound, doubt=_MAX_DETERMINANT)
    if center is not None:
        return _round_center(problem, center.matrix, singular)
    return singular and singular._replace(doubt=UNDETERMINED)


def _round_center(
    problem: RepairProblem, center: np.ndarray, known_solution: RepairSolution | None
) -> RepairSolution | None:
    """Return a solution, given a matrix near the analytic center of a set of singular solutions.

    The center has the largest rank in the set, so the set is a point if the center's face is.
    """
    values, vectors = compute_eigenpairs(center)
    solution = restore_exact_fit(problem, vectors * np.sqrt(values.clip(0))) or known_solution
    if solution is None:
        return None
    null_vectors = compute_eigenpairs(solution.matrix)[1][:, : problem.size - solution.rank]
    is_off_center = np.linalg.norm(
        solution.matrix - center
    ) > _MAX_CENTER_DISTANCE * np.linalg.norm(center)
    is_free = is_off_center or has_free_direction(
        problem.find_free_entries(solution.matrix), null_vectors, may_rotate=False
    )
    return solution._replace(doubt=UNDETERMINED if is_free else None)
