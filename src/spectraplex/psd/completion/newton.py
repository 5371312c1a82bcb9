"""The nearest matrix with a fixed diagonal, by the semismooth Newton method on the dual.

Qi and Sun (2006), "A quadratically convergent Newton method for computing the nearest correlation
matrix": find y such that the projection of A + diag(y) onto the PSD cone has the diagonal of A.
The duality gap is of second order in the errors of the eigenvectors, so single precision usually
suffices, and the result and its gap are computed from them in double precision.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from spectraplex.core.report import TerminationReason
from spectraplex.psd.algebra import get_single_dtype, real_inner_product, squared_norm
from spectraplex.psd.completion.dual import DualPoint, evaluate_dual
from spectraplex.psd.completion.problem import (
    ROUNDING_ERROR,
    RepairMonitor,
    RepairProblem,
    RepairSolution,
)
from spectraplex.psd.completion.spectrum import compute_divided_differences, compute_gram
from spectraplex.psd.completion.subspace import solve_in_subspace

# Above this ratio of row weights, the Newton system does not resolve the low-weight rows.
_MAX_GRADING = 1e3
_MAX_STEPS = 50
_MAX_BACKTRACKS = 10
# An eigendecomposition costs several conjugate gradient steps, so the system is solved this well.
_CG_RTOL = 1e-2


def supports_newton(problem: RepairProblem) -> bool:
    """Whether exactly the diagonal is fixed, with weights of rank one and no other constraint."""
    return bool(
        problem.has_rank_one_weights
        and problem.fixed.diagonal().all()
        and not problem.has_entry_constraints
        and problem.grading <= _MAX_GRADING
    )


def solve_newton(problem: RepairProblem, monitor: RepairMonitor) -> RepairSolution | None:
    """Return the solution, or None if the iteration fails."""
    largest = problem.row_weights.max()
    roots = np.sqrt(problem.row_weights / largest)
    matrix = problem.target if (roots == 1).all() else problem.target * np.outer(roots, roots)
    diagonal = matrix.diagonal().real
    for primal, dual_factor, is_stalled in _generate_candidates(matrix, monitor, largest**2):
        if not (primal.diagonal().real > 0).all():
            primal += np.diag(diagonal * (primal.diagonal() == 0))
        multiples = np.sqrt(diagonal / primal.diagonal().real)
        primal *= multiples
        primal *= multiples[:, None]
        np.fill_diagonal(primal, diagonal)
        objective = squared_norm(primal - matrix) / 2
        multiplier = compute_gram(dual_factor)
        bound = (squared_norm(multiplier.diagonal()) - squared_norm(multiplier)) / 2
        bound -= real_inner_product(multiplier, matrix)
        reason: TerminationReason = "stalled" if is_stalled else "max_iter"
        if objective - bound <= monitor.tol * objective:
            reason = "tolerance"
        if reason != "max_iter" or monitor.is_exhausted:
            if matrix is not problem.target:
                primal = problem.clip(primal / np.outer(roots, roots))
            rank = problem.size - dual_factor.shape[1]
            return RepairSolution(primal, rank, reason, max(0.0, bound) * largest**2)
    return None


def _generate_candidates(
    matrix: np.ndarray, monitor: RepairMonitor, objective_scale: float
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yield X, its multiplier's factor and whether it is at rounding level, by increasing cost."""
    diagonal = matrix.diagonal().real
    point = evaluate_dual(matrix, np.zeros(len(matrix)), get_single_dtype(matrix.dtype))
    if candidate := solve_in_subspace(matrix, point, monitor, objective_scale):
        yield *candidate, False
    for is_double in (False, True):
        if is_double:
            point = evaluate_dual(matrix, point.shifts, matrix.dtype)
        for _ in range(_MAX_STEPS):
            relative = point.residual / diagonal
            error = abs(relative).max()
            monitor.record_iteration(point.objective * objective_scale, "Newton", error)
            # Scaling the rows to the fixed diagonal changes X by (eᵢ + eⱼ)·Xᵢⱼ/2.
            gap = relative**2 @ (point.squared_vectors @ point.values.clip(0) ** 2) / 4
            is_solved = gap <= monitor.tol * point.objective / 2 and error**2 <= monitor.tol
            noise = np.finfo(point.values.dtype).eps * abs(point.values).max()
            if is_solved or monitor.is_exhausted or np.linalg.norm(point.residual) <= noise:
                break
            direction = _compute_direction(point, min(_CG_RTOL, error))
            # The last step needs no eigendecomposition. It reduces the residual quadratically.
            if gap * error**2 <= monitor.tol * point.objective / 4:
                yield *_split_factor(point, point.compute_factor(direction)), False
            if not (successor := _search_line(matrix, point, direction, noise)):
                break
            point = successor
        yield *_split_factor(point, point.compute_factor()), is_double and error <= ROUNDING_ERROR


def _split_factor(point: DualPoint, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = np.count_nonzero(point.values < 0)
    return compute_gram(factor[:, count:]), factor[:, :count]


def _search_line(
    matrix: np.ndarray, point: DualPoint, direction: np.ndarray, noise: float
) -> DualPoint | None:
    """Backtrack until the dual rises. Return None if `noise` in the eigenvalues would hide that."""
    norm = np.linalg.norm(point.residual)
    slope = -point.residual @ direction
    for step in 0.5 ** np.arange(_MAX_BACKTRACKS):
        trial = evaluate_dual(matrix, point.shifts + step * direction, point.vectors.dtype)
        if np.linalg.norm(trial.residual) < norm / 2:
            return trial
        if step * slope <= noise * -point.values.clip(None, 0).sum():
            return None
        if trial.objective >= point.objective + 1e-4 * step * slope:
            return trial
    return None


def _compute_direction(point: DualPoint, rtol: float) -> np.ndarray:
    """Solve the Newton system by Jacobi-preconditioned conjugate gradients."""
    differences = compute_divided_differences(point.values, point.part)
    jacobi = point.compute_jacobi_diagonal()
    shape = point.vectors.shape
    hessian = LinearOperator(
        shape, lambda step: point.multiply_derivative(differences, step) + 1e-9 * step, dtype=float
    )
    preconditioner = LinearOperator(shape, lambda vector: vector / jacobi, dtype=float)
    return cg(hessian, -point.residual, rtol=max(rtol, 1e-5), maxiter=200, M=preconditioner)[0]
