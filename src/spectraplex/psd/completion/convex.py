"""The choice of method for the convex problem, and of one solution where there are many."""

from dataclasses import replace

import numpy as np

from spectraplex.core.formatting import format_count
from spectraplex.core.memory import check_memory
from spectraplex.psd.completion import low_rank
from spectraplex.psd.completion.exact import fit_exactly
from spectraplex.psd.completion.hierarchy import find_levels, solve_by_levels
from spectraplex.psd.completion.newton import solve_newton, supports_newton
from spectraplex.psd.completion.problem import (
    ROUNDING_ERROR,
    RepairMonitor,
    RepairProblem,
    RepairSolution,
)
from spectraplex.psd.completion.restoration import restore_exact_fit
from spectraplex.psd.completion.spectrum import compute_gram, try_cholesky
from spectraplex.psd.completion.splitting import SplittingSolver
from spectraplex.psd.completion.uniqueness import UNDETERMINED, has_free_direction

# The peak memory of every method but Newton's, in copies of the matrix.
_PEAK_MATRIX_COUNT = 45
# With more missing entries an exact fit is likely, and is sought first.
_MAX_REPAIR_FIRST_FRACTION = 0.25
# Otherwise it is sought once the splitting has reduced the change by this factor.
_EXACT_FIT_REDUCTION = 1e-2
# Up to this ratio of row weights, that splitting has the user's weights and solves any conflict.
_MAX_WELL_SCALED_GRADING = 10.0


def solve_convex(
    problem: RepairProblem, monitor: RepairMonitor, shift: np.ndarray
) -> RepairSolution:
    """Solve the problem. The user's matrix, standardized, is the solution plus diag(shift)."""
    if not supports_newton(problem):
        check_memory(
            _PEAK_MATRIX_COUNT * problem.target.nbytes,
            f"completing {problem.size:,} rows with weights, constraints or missing entries",
            "fit a factor to the known entries with TraceRegressor and designs.Entries",
        )
    if not problem.missing.any():
        return _accept_valid(problem) or _repair_matrix(problem, monitor, problem.target)
    if problem.missing.diagonal().any():
        return _minimize_trace(problem, monitor)
    start = problem.clip(_impute_entries(problem))
    # Whether an exact fit exists does not depend on the weights, and equal ones are the fastest.
    is_well_scaled = problem.grading <= _MAX_WELL_SCALED_GRADING and not find_levels(problem)
    solution = None
    if problem.missing.mean() <= _MAX_REPAIR_FIRST_FRACTION:
        probe = SplittingSolver(
            problem if is_well_scaled else _equalize_weights(problem), monitor, start
        )
        threshold = _EXACT_FIT_REDUCTION * probe.compute_change_norm()
        while solution is None and probe.compute_change_norm() > threshold:
            solution = probe.advance()
        start = np.where(problem.missing, probe.iterate.primal, start)
    if solution is None or solution.termination_reason == "exact_fit":
        exact, start = fit_exactly(problem, monitor, shift, start)
        if exact:
            return exact
        solution = _repair_matrix(problem, monitor, start)
    elif not is_well_scaled:
        solution = _repair_matrix(problem, monitor, start)
    duals = [
        vectors for vectors in (solution.dual_factor, problem.null_vectors) if vectors is not None
    ]
    null_vectors = np.hstack([np.empty((problem.size, 0)), *duals])
    is_free = has_free_direction(
        problem.find_free_entries(solution.matrix), null_vectors, may_rotate=False
    )
    return solution._replace(doubt=UNDETERMINED if is_free else None)


def _accept_valid(problem: RepairProblem) -> RepairSolution | None:
    """Return the target, within its bounds, if that is positive semidefinite up to rounding."""
    matrix = problem.target if problem.bounds is None else problem.clip(problem.target)
    tolerance = ROUNDING_ERROR * problem.size / 10
    shifted = matrix.copy()
    shifted.flat[:: problem.size + 1] += tolerance
    if try_cholesky(shifted) is None:
        return None
    rank = int((np.linalg.eigvalsh(matrix) > tolerance).sum())
    return RepairSolution(matrix, rank, "closed_form", problem.compute_objective(matrix))


def _repair_matrix(
    problem: RepairProblem, monitor: RepairMonitor, start: np.ndarray
) -> RepairSolution:
    if supports_newton(problem) and (solution := solve_newton(problem, monitor)):
        return solution
    return solve_by_levels(problem, monitor, start, find_levels(problem))


def _equalize_weights(problem: RepairProblem) -> RepairProblem:
    return replace(problem, weights=np.sign(problem.weights), row_weights=np.ones(problem.size))


def _impute_entries(problem: RepairProblem) -> np.ndarray:
    """Fill the missing entries with the sum of their row and column effects."""
    known = ~problem.missing
    np.fill_diagonal(known, False)
    means = (problem.target.real * known).sum(axis=1) / known.sum(axis=1).clip(1)
    return np.where(problem.missing, means[:, None] + means - means.mean(), problem.target)


def _minimize_trace(problem: RepairProblem, monitor: RepairMonitor) -> RepairSolution:
    factor = low_rank.fit_entries(problem, monitor, monitor.max_iter // 10).factor
    solution = restore_exact_fit(problem, factor) or _repair_matrix(
        problem, monitor, compute_gram(factor)
    )
    count = int(problem.missing.diagonal().sum())
    return solution._replace(
        doubt=f"the diagonal has {format_count(count, 'missing value')}, where any larger value "
        "fits as well, so this is the completion of least trace; give the whole diagonal if it is "
        "known"
    )
