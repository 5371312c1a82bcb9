"""Preconditioned steps on the Douglas–Rachford residual, and the choice of its penalty."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from spectraplex.psd.algebra import conjugate_transpose, hermitian_part
from spectraplex.psd.completion.problem import EXACT_FIT_ERROR, ROUNDING_ERROR, RepairProblem
from spectraplex.psd.completion.proximal import OPTIONS, SplittingIterate, SplittingOperator
from spectraplex.psd.completion.spectrum import compute_divided_differences


def find_fixed_blocks(operator: SplittingOperator) -> list[np.ndarray]:
    """Return the indices of each separate principal block that is fixed, or weighted as if."""
    is_fixed = operator.slopes < OPTIONS.min_block_derivative
    if operator.grading > OPTIONS.max_single_grading or np.count_nonzero(is_fixed) <= len(is_fixed):
        return []
    labels = connected_components(is_fixed)[1]
    blocks = (np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1))
    return [block for block in blocks if is_fixed[np.ix_(block, block)].all()]


def compute_step(
    operator: SplittingOperator, iterate: SplittingIterate, fixed_blocks: list[np.ndarray]
) -> tuple[np.ndarray, bool]:
    """Return a Jacobi step on the residual, and whether it is too long for a linear model.

    The mean derivative of the projection suffices unless rows differ in scale, or have large
    multipliers. A constrained entry of such rows has a far smaller derivative.
    """
    positive = iterate.values > 0
    differences = compute_divided_differences(iterate.values, positive)
    max_derivative = 1 - 1 / OPTIONS.max_step_length

    def compute_derivatives(rows: np.ndarray) -> np.ndarray:
        squares = abs(rows) ** 2
        return hermitian_part(squares[:, positive] @ (differences @ squares.T))

    is_limited = False
    if (
        operator.grading <= OPTIONS.max_single_grading
        and iterate.compute_diagonal_multipliers().max() <= 2
    ):
        mean = min(max(float(differences.sum()) / len(positive) ** 2, 0.5), max_derivative)
        step = iterate.residual * (OPTIONS.relaxation / (mean + (1 - 2 * mean) * operator.slopes))
    else:
        derivatives = compute_derivatives(iterate.vectors).clip(1e-30, max_derivative)
        step, is_limited = _limit_step(operator, iterate, derivatives)
    # A fixed block stays fixed in any basis, and its derivative is nearly diagonal in that of Z.
    for indices in fixed_blocks:
        block = np.ix_(indices, indices)
        metric = operator.roots[indices] * operator.roots[indices].T
        basis = np.linalg.eigh(iterate.state[block] * metric)[1]
        adjoint = conjugate_transpose(basis)
        derivatives = compute_derivatives(adjoint @ iterate.vectors[indices])
        rotated = adjoint @ (iterate.residual[block] * metric) @ basis
        rotated *= OPTIONS.block_relaxation / derivatives.clip(OPTIONS.min_block_derivative)
        step[block] = hermitian_part(basis @ rotated @ adjoint) / metric
    return step, is_limited


def _limit_step(
    operator: SplittingOperator, iterate: SplittingIterate, derivatives: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return the entrywise step, and whether its diagonal is limited.

    It changes a multiplier by at most half, but may triple one on the diagonal.
    """
    slopes = operator.slopes
    for bound in operator.bounds:
        slopes = slopes * (abs(iterate.primal + iterate.residual - bound) > EXACT_FIT_ERROR)
    lengths = 0.5 / (derivatives + (1 - 2 * derivatives) * slopes)
    roots = np.sqrt(iterate.compute_diagonal_multipliers().clip(1))
    limits = np.outer(roots, roots / 2) / (abs(iterate.residual) + 1e-30)
    is_limited = bool((lengths.diagonal().clip(2 * OPTIONS.relaxation) > limits.diagonal()).any())
    limits.flat[:: len(limits) + 1] *= np.where(iterate.residual.diagonal().real < 0, 4, 1)
    return iterate.residual * np.minimum(lengths, limits).clip(2 * OPTIONS.relaxation), is_limited


def equilibrate_penalty(
    operator: SplittingOperator, iterate: SplittingIterate
) -> np.ndarray | None:
    """Return the factor on p that makes the diagonal of S/ρ one, if it is large."""
    diagonal = iterate.compute_diagonal_multipliers() * operator.penalty**2
    if not diagonal.max() > 0:
        return None
    factors = (
        np.sqrt(diagonal.clip(diagonal.max() / OPTIONS.max_single_grading**2)) / operator.penalty
    )
    return factors if max(factors.max(), 1 / factors.min()) >= OPTIONS.min_row_deviation else None


def balance_penalty(
    problem: RepairProblem,
    operator: SplittingOperator,
    iterate: SplittingIterate,
    origin: np.ndarray,
) -> np.ndarray | None:
    """Return the factor on p that makes ρ = ‖S‖/‖X − origin‖ in each row, if it is large.

    That ratio is the effective weight of the entries that change.
    """
    metric = np.outer(operator.roots.astype(float), operator.roots)
    np.fill_diagonal(metric, 0)
    change_norms = np.linalg.norm(metric * (iterate.primal - origin), axis=1)
    multiplier_norms = np.linalg.norm(metric * (iterate.primal - iterate.state), axis=1)
    ratios = operator.weight_ratios
    if change_norms.max() <= ROUNDING_ERROR * metric.max() or not ratios.any():
        return None
    lowest = np.where(ratios > 0, ratios, np.inf).min(axis=1)
    if problem.missing.any():
        lowest = np.minimum(
            lowest, problem.weights[problem.weights > 0].min() / operator.penalty**2
        )
    highest = np.where(ratios.any(axis=1), ratios.max(axis=1), lowest.min())
    if problem.has_entry_constraints:
        highest *= OPTIONS.max_constraint_penalty
    common = np.linalg.norm(multiplier_norms) / np.linalg.norm(change_norms)
    common = np.clip(common, lowest.min(), highest.max())
    deviations = np.clip(multiplier_norms / (change_norms + 1e-300), lowest, highest) / common
    deviations /= deviations.clip(1 / OPTIONS.min_row_deviation, OPTIONS.min_row_deviation)
    factors = (common * deviations).clip(1 / OPTIONS.max_penalty_change, OPTIONS.max_penalty_change)
    is_large = max(factors.max(), 1 / factors.min()) >= OPTIONS.min_penalty_change
    return np.sqrt(factors) if is_large else None
