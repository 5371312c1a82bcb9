"""The positive definite completion of maximum determinant.

Its inverse K is zero at the missing entries, and minimizes tr(KC) − log det K among such matrices,
where C holds the known entries (Dempster, 1972, "Covariance selection"). Newton's method on K needs
no feasible start. If no positive definite completion exists, K diverges.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, inv
from scipy.sparse.linalg import LinearOperator, cg

from spectraplex.psd.algebra import (
    conjugate_transpose,
    get_single_dtype,
    hermitian_part,
    real_inner_product,
)
from spectraplex.psd.completion.problem import RepairMonitor, RepairProblem, RepairSolution
from spectraplex.psd.completion.spectrum import try_cholesky


@dataclass(frozen=True)
class _DeterminantOptions:
    # A step may double K, so this many reach `max_inverse_entry`.
    max_steps: int = 80
    # With a unit diagonal, a completion whose inverse has a larger entry counts as singular.
    max_inverse_entry: float = 1e9
    # The error in the known entries within which an iterate stands for a singular completion.
    max_singular_error: float = 1e-5
    # The squared Newton decrement below which a full step is safe, and below which that step
    # gives about eight digits. Rounding error may stall it at the third level.
    full_step_decrement: float = 0.05
    converged_decrement: float = 1e-11
    stalled_decrement: float = 1e-7
    # The error of conjugate gradients, relative to the Newton step. It is multiplied by Σ twice, so
    # it must be small, and after a short step the system is solved to `min_cg_rtol`.
    forcing_term: float = 0.005
    min_cg_rtol: float = 1e-7
    min_single_rtol: float = 1e-4
    max_cg_iterations: int = 500
    # A Newton system is factorized up to this many unknowns.
    max_direct_unknowns: int = 1200
    # Conjugate gradients are slow after many steps or with few known entries; then this applies.
    max_ill_conditioned_unknowns: int = 4000
    ill_conditioned_step: int = 25
    ill_conditioned_density: float = 0.12


_OPTIONS = _DeterminantOptions()


def can_factorize(problem: RepairProblem) -> bool:
    """Whether the Newton systems are small enough to be solved when they are ill-conditioned."""
    missing_count = np.count_nonzero(problem.missing)
    count = min(missing_count, problem.missing.size - missing_count)
    return bool(count <= _count_mirrored(problem.target, _OPTIONS.max_ill_conditioned_unknowns))


def maximize_determinant(problem: RepairProblem, monitor: RepairMonitor) -> RepairSolution | None:
    """Return the completion, or None if there is none. The diagonal must be positive.

    If all completions are singular, the result has stalled near their analytic center. Bounds on
    the missing entries are met by an active-set method.
    """
    target = problem.clip(problem.target)
    known = ~problem.missing
    bounds = problem.bounds
    roots = np.sqrt(target.diagonal().real)
    scales = np.outer(roots, roots)
    sides = np.zeros(target.shape, int)
    values = target
    for _ in range(_OPTIONS.max_steps):
        solution = _complete_unit_diagonal(values / scales, known | (sides != 0), monitor)
        if solution is None:
            return None
        matrix = np.where(known | (sides != 0), values, solution.matrix * scales)
        if solution.termination_reason == "stalled":
            return solution._replace(matrix=solution.matrix * scales)
        if bounds is None:
            return solution._replace(matrix=matrix)
        # The inverse is the gradient of log det.
        updated = sides * (sides * hermitian_part(inv(solution.matrix)) >= 0)
        updated += (matrix > bounds.upper).astype(int) - (matrix < bounds.lower)
        if (updated == sides).all():
            return solution._replace(matrix=matrix)
        sides = updated
        values = np.select([sides > 0, sides < 0], [bounds.upper, bounds.lower], target)
    return None


def _complete_unit_diagonal(
    entries: np.ndarray, known: np.ndarray, monitor: RepairMonitor
) -> RepairSolution | None:
    entries = entries * known
    identity = np.eye(len(entries), dtype=entries.dtype)
    inverse = matrix = identity
    objective = float(len(entries))
    decrement = math.inf
    step = 1.0
    nearest = matrix
    nearest_error = math.inf
    for step_index in range(_OPTIONS.max_steps):
        if monitor.is_exhausted:
            break
        residual = known * matrix - entries
        error = abs(residual).max()
        monitor.record_iteration(0.0, "maximum determinant", error)
        if error < nearest_error:
            nearest = matrix
            nearest_error = error
        elif (
            nearest_error <= _OPTIONS.max_singular_error
            and decrement > _OPTIONS.full_step_decrement
        ):
            break
        direction = _compute_direction(
            matrix, inverse, known, residual, step_index, abs(decrement) if step >= 0.1 else 0
        )
        previous_decrement = abs(decrement)
        decrement = real_inner_product(residual, direction)
        for step in 0.5 ** np.arange(40):
            trial = inverse + step * direction
            if (root := try_cholesky(trial)) is not None:
                value = real_inner_product(trial, entries) - 2 * np.log(root.diagonal().real).sum()
                if (
                    decrement < _OPTIONS.full_step_decrement
                    or value <= objective - 0.1 * step * decrement
                ):
                    break
        else:
            break
        inverse = trial
        objective = value
        # tr(KC) > 0 for every positive semidefinite completion, and it is m at the optimum.
        if (
            real_inner_product(inverse, entries) <= 0
            or abs(inverse).max() > _OPTIONS.max_inverse_entry
        ):
            decrement = math.inf
            break
        matrix = hermitian_part(cho_solve((root, True), identity, check_finite=False))
        is_stalled = previous_decrement <= abs(decrement) < _OPTIONS.stalled_decrement
        if is_stalled or abs(decrement) < _OPTIONS.converged_decrement:
            break
    completed = np.where(known, entries, matrix)
    is_converged = abs(decrement) < _OPTIONS.stalled_decrement
    if (
        is_converged or nearest_error > _OPTIONS.max_singular_error or monitor.is_exhausted
    ) and try_cholesky(completed) is not None:
        return RepairSolution(completed, len(entries), "exact_fit" if is_converged else "max_iter")
    if nearest_error <= _OPTIONS.max_singular_error:
        return RepairSolution(nearest, len(entries), "stalled")
    return None


def _compute_direction(
    matrix: np.ndarray,
    inverse: np.ndarray,
    known: np.ndarray,
    residual: np.ndarray,
    step_index: int,
    previous_decrement: float,
) -> np.ndarray:
    """Return Δ, zero at the missing entries, with known ∘ (Σ Δ Σ) = residual."""
    limit = _OPTIONS.max_direct_unknowns
    if (
        step_index >= _OPTIONS.ill_conditioned_step
        or known.mean() < _OPTIONS.ill_conditioned_density
    ):
        limit = _OPTIONS.max_ill_conditioned_unknowns
    limit = _count_mirrored(matrix, limit)
    if known.sum() <= min(limit, known.size // 2):
        direction = _solve_directly(known, matrix, residual)
        if direction is not None:
            return direction
    # Δ = K (residual + Z) K, where Z is supported on the missing entries and makes Δ zero there.
    # A few common factors make Σ ill-conditioned, but hardly affect this system for Z.
    right_side = -inverse @ residual @ inverse
    fill = _solve_directly(~known, inverse, right_side) if (~known).sum() <= limit else None
    if fill is None:
        norm = math.sqrt(min(previous_decrement, abs(real_inner_product(residual, right_side))))
        fill = _solve_iteratively(
            ~known, inverse, right_side, _OPTIONS.forcing_term * norm * min(1, norm) ** 2
        )
    return known * hermitian_part(inverse @ (residual + fill) @ inverse)


def _count_mirrored(matrix: np.ndarray, unknown_count: int) -> int:
    """Return the entries that this many unknowns cover. A real one stands for a mirrored pair."""
    return unknown_count * (1 if matrix.dtype.kind == "c" else 2)


def _solve_directly(
    mask: np.ndarray, matrix: np.ndarray, right_side: np.ndarray
) -> np.ndarray | None:
    """Return X, supported on `mask`, with matrix·X·matrix = right_side there; None if singular."""
    is_real = matrix.dtype.kind != "c"
    rows, columns = np.nonzero(np.triu(mask) if is_real else mask)
    by_row = matrix[rows]
    by_column = matrix[columns].conj()
    system = by_row[:, rows] * by_column[:, columns]
    if is_real:
        system += by_row[:, columns] * by_column[:, rows]
    if (root := try_cholesky(system)) is None:
        return None
    half = np.zeros_like(matrix)
    half[rows, columns] = cho_solve((root, True), right_side[rows, columns], check_finite=False)
    return (half + conjugate_transpose(half)) / (1 if is_real else 2)


def _solve_iteratively(
    mask: np.ndarray, matrix: np.ndarray, right_side: np.ndarray, atol: float
) -> np.ndarray:
    """Solve the system of `_solve_directly` by Jacobi-preconditioned conjugate gradients."""
    roots = np.sqrt(matrix.diagonal().real)
    scales = np.outer(roots, roots)
    targets = (mask * right_side / scales).ravel()
    norm = float(np.linalg.norm(targets)) or 1.0
    rtol = min(max(atol / (norm * scales.max()), _OPTIONS.min_cg_rtol), _OPTIONS.forcing_term)
    dtype = get_single_dtype(matrix.dtype) if rtol >= _OPTIONS.min_single_rtol else matrix.dtype
    scaled = (matrix / scales).astype(dtype)

    def multiply(vector: np.ndarray) -> np.ndarray:
        return (mask * (scaled @ vector.reshape(matrix.shape) @ scaled)).ravel()

    system = LinearOperator((matrix.size, matrix.size), multiply, dtype=dtype)
    solution = cg(
        system, (targets / norm).astype(dtype), rtol=rtol, maxiter=_OPTIONS.max_cg_iterations
    )[0]
    return solution.reshape(matrix.shape) * (norm / scales)
