"""Feasibility restoration: a small change to a factor U that gives UUᴴ prescribed entries.

The result is positive semidefinite by construction and keeps its rank. Near the solution, such a
change raises the objective only to second order.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from spectraplex.psd.algebra import conjugate_transpose, get_single_dtype, real_view
from spectraplex.psd.completion.problem import (
    EXACT_FIT_ERROR,
    ROUNDING_ERROR,
    RepairProblem,
    RepairSolution,
)
from spectraplex.psd.completion.spectrum import compute_gram, count_rank

_MAX_STEPS = 10
_MAX_CG_ITERATIONS = 200


def scale_rows(problem: RepairProblem, factor: np.ndarray) -> np.ndarray:
    """Return the factor with its rows scaled to the fixed diagonal entries."""
    is_fixed = problem.fixed.diagonal()
    zero_rows = is_fixed & ~factor.any(axis=1)
    if zero_rows.any():
        factor = np.hstack([factor, np.eye(problem.size)[:, zero_rows]])
    squares = np.where(is_fixed, np.vecdot(factor, factor).real, 1)
    return (
        factor
        * np.sqrt(np.where(is_fixed, problem.target.diagonal().real.clip(0), 1) / squares)[:, None]
    )


def restore_entries(
    problem: RepairProblem, factor: np.ndarray, masks: list[np.ndarray], values: np.ndarray
) -> np.ndarray | None:
    """Return a feasible UUᴴ that equals `values` on the first mask that allows it, or None."""
    factor = scale_rows(problem, factor)
    for index, mask in enumerate(masks):
        is_repeated = index > 0 and (mask == masks[index - 1]).all()
        matrix = None if is_repeated else _run_gauss_newton(problem, factor, mask, values)
        if matrix is not None:
            return matrix
    return None


def restore_exact_fit(problem: RepairProblem, factor: np.ndarray) -> RepairSolution | None:
    """Return a solution near UUᴴ that changes the entries only as far as their bounds require.

    Spurious columns would slow Gauss–Newton down, so the small ones are first left out.
    """
    feasible = problem.clip(problem.target)
    known = ~problem.missing
    eigenvalues = np.linalg.norm(factor, axis=0) ** 2
    for ratio, masks in [(1e-4, [known]), (0, [known, problem.fixed])]:
        kept = factor[:, eigenvalues > ratio * eigenvalues.max(initial=0)]
        matrix = restore_entries(problem, kept, masks, feasible)
        if matrix is not None and abs((matrix - feasible) * known).max() <= 10 * EXACT_FIT_ERROR:
            return RepairSolution(
                matrix, count_rank(kept), "exact_fit", problem.compute_objective(feasible)
            )
    return None


def _run_gauss_newton(
    problem: RepairProblem, factor: np.ndarray, active: np.ndarray, values: np.ndarray
) -> np.ndarray | None:
    """A violated bound becomes active. The result is None if the steps do not converge."""
    previous_error = np.inf
    for _ in range(_MAX_STEPS):
        matrix = compute_gram(factor)
        values = problem.clip(np.where(active, values, matrix))
        residual = values - matrix
        error = abs(residual).max()
        tolerance = ROUNDING_ERROR * max(1, matrix.diagonal().real.max())
        violated = (residual != 0) & ~active
        if error <= tolerance / 20 or (error > previous_error / 2 and not violated.any()):
            return values if error <= tolerance else None
        previous_error = error
        active = active | violated
        factor = _take_step(factor, active, residual / error, error)
    return None


def _take_step(
    factor: np.ndarray, active: np.ndarray, residual: np.ndarray, scale: float
) -> np.ndarray:
    """Return U + scale·D, for the least-squares D with UDᴴ + DUᴴ = `residual` on `active`."""
    # A row with no active entry off the diagonal is independent of the others.
    coupled = active.sum(axis=1) > active.diagonal()
    squares = np.vecdot(factor, factor).real.clip(1e-300)
    result = factor * (1 + scale * ~coupled * residual.diagonal().real / (2 * squares))[:, None]
    block = np.ix_(coupled, coupled)
    rows = factor[coupled].astype(get_single_dtype(factor.dtype))
    if not rows.size:
        return result
    mask = active[block]

    def multiply(vector: np.ndarray) -> np.ndarray:
        product = vector.reshape(rows.shape) @ conjugate_transpose(rows)
        return real_view((mask * (product + conjugate_transpose(product))) @ rows).ravel()

    right_side = real_view(residual[block].astype(rows.dtype) @ rows).ravel()
    system = LinearOperator(
        (right_side.size,) * 2,
        lambda vector: multiply(vector.view(rows.dtype)),
        dtype=right_side.dtype,
    )
    step = cg(system, right_side, rtol=1e-3, atol=1e-10, maxiter=_MAX_CG_ITERATIONS)[0]
    result[coupled] += scale * step.view(rows.dtype).reshape(rows.shape)
    return result
