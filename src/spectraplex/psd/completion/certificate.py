"""What an iterate of the splitting proves, in double precision: a gap, or infeasibility."""

import math
from typing import NamedTuple

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.psd.algebra import real_inner_product, squared_norm
from spectraplex.psd.completion.problem import EXACT_FIT_ERROR, RepairProblem, RepairSolution
from spectraplex.psd.completion.proximal import SplittingIterate, SplittingOperator
from spectraplex.psd.completion.restoration import restore_entries, scale_rows
from spectraplex.psd.completion.spectrum import compute_gram, count_rank

# An entry whose weight exceeds the effective one by such a factor is restored like a fixed one. The
# smallest factor is used for which that succeeds.
_STIFFNESS_RATIOS = (1e3, 1e6, 1e9)


class RepairCertificate(NamedTuple):
    """A solution, its objective, and its gap, whose part from the missing entries is estimated.

    The gap is infinite if the constraints could not be restored.
    """

    solution: RepairSolution
    objective: float
    gap: float


def certify_iterate(
    problem: RepairProblem, operator: SplittingOperator, iterate: SplittingIterate
) -> RepairCertificate:
    primal_factor, negative_factor = operator.compute_factors(iterate)
    multiplier = operator.compute_multiplier(iterate)
    proximal = problem.clip(iterate.primal + iterate.residual)
    # The dual bound is over the matrices whose objective is below this cutoff.
    cutoff = 2 * problem.compute_objective(iterate.primal)
    minimizer = problem.minimize_lagrangian(multiplier, problem.bound_diagonal(cutoff))
    estimate = np.where(problem.missing, proximal, minimizer)
    masks, values = _find_active_entries(problem, proximal, estimate)
    matrix = restore_entries(problem, primal_factor, masks, values)
    gap = math.inf
    if matrix is None:
        matrix = compute_gram(scale_rows(problem, primal_factor))
        np.fill_diagonal(matrix, np.where(problem.fixed, problem.target, matrix).diagonal())
        objective = problem.compute_objective(matrix)
    else:
        objective = problem.compute_objective(matrix)
        gap = objective - problem.compute_lagrangian(multiplier, estimate)
        # At the optimum, the multiplier is zero at the free entries.
        free_part = squared_norm(multiplier[problem.find_free_entries(values)])
        gap += objective * free_part / (4 * squared_norm(multiplier) + 1e-300)
    threshold = max(10 * iterate.residual_norm, EXACT_FIT_ERROR)
    is_significant = np.linalg.norm(negative_factor, axis=0) ** 2 > threshold
    dual_factor = negative_factor[:, is_significant] * operator.penalty[:, None]
    bound = problem.compute_lagrangian(multiplier, minimizer) if np.isfinite(minimizer).all() else 0
    if not problem.fixed.diagonal().all():
        bound = min(bound, cutoff)
    solution = RepairSolution(
        matrix, count_rank(primal_factor), "tolerance", max(0.0, bound), dual_factor
    )
    return RepairCertificate(solution, objective, gap)


def check_feasibility(
    problem: RepairProblem, operator: SplittingOperator, iterate: SplittingIterate
) -> None:
    """Raise InputError for a Farkas certificate: an S ⪰ 0 with ⟨S, X⟩ < 0 within the constraints.

    If the constraints conflict, the multiplier and the residual both tend to the direction of one.
    """
    max_diagonal = problem.bound_diagonal(math.inf)
    for candidate in (iterate, operator.evaluate(iterate.residual)):
        direction = operator.compute_multiplier(candidate)
        if problem.null_vectors is None:
            direction *= np.outer(np.isfinite(max_diagonal), np.isfinite(max_diagonal))
        maximizer = problem.maximize_linear(direction, max_diagonal)
        if real_inner_product(direction, maximizer) < -EXACT_FIT_ERROR * np.linalg.norm(direction):
            raise InputError(
                "no positive semidefinite matrix meets the constraints; relax ",
                Parameter("fixed"),
                ", ",
                Parameter("lower"),
                ", ",
                Parameter("upper"),
                " or ",
                Parameter("min_eigenvalue"),
                ", or use large finite ",
                Parameter("weights"),
            )


def _find_active_entries(
    problem: RepairProblem, proximal: np.ndarray, estimate: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return ever smaller masks of the entries to restore, and their values."""
    active = problem.fixed
    values = estimate
    for bound in problem.bounds or ():
        # Single precision rounds the bounds.
        is_at_bound = (abs(proximal - bound) <= EXACT_FIT_ERROR) & ~active
        values = np.where(is_at_bound, bound, values)
        active = active | is_at_bound
    squared_change = squared_norm((proximal - problem.target) * ~problem.missing)
    effective_weight = 2 * problem.compute_objective(estimate) / (squared_change + 1e-300)
    stiff = [problem.weights > ratio * effective_weight for ratio in _STIFFNESS_RATIOS]
    return [*(active | mask for mask in stiff), active, problem.fixed], values
