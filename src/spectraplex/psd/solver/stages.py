"""The stages around the main run: continuation, a fallback and the polish of exact fits.

Each takes a solver and returns the one that holds its result.
"""

import math
from dataclasses import replace

import numpy as np

from spectraplex.psd.algebra import count_degrees_of_freedom, squared_norm
from spectraplex.psd.losses import SquaredLoss
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.coordinates import can_factorize
from spectraplex.psd.solver.interior_point import solve_interior_point
from spectraplex.psd.solver.objective import Factorization
from spectraplex.psd.solver.stopping import StoppingRule, Termination

# Eigenvalues within this factor of an exact fit's remaining error are taken to be part of it.
_RESIDUAL_MULTIPLE = 300.0
# So may be those after a spectral gap of this ratio, which is tried first.
_SPECTRAL_GAP_RATIO = 1e3


def follow_penalty_path(solver: BurerMonteiro) -> BurerMonteiro:
    """Follow a vanishing trace penalty, towards the least trace among equally good fits.

    It also moves to a fitted floor what could equally be part of the PSD matrix.
    """
    objective = replace(solver.objective, loss=SquaredLoss())
    origin = solver.restart(None, replace(objective, trace=None))
    origin.check_optimality()
    (spectrum,) = origin.spectra
    if not spectrum.complement_eigenvalues.min(initial=0) < 0:
        return solver
    direction = solver.whitening.unwhiten(spectrum.get_descent_directions(1))
    max_alpha = -spectrum.complement_eigenvalues[0] / squared_norm(direction)
    if solver.objective.loss.is_likelihood:
        solver.check_optimality()
        max_alpha *= solver.loss_curvature
    setup = replace(solver.setup, correction=None)
    solution = solver.solution
    for fraction in solver.tuning.penalty_path:
        objective = replace(solver.objective, alpha=fraction * max_alpha)
        stage = BurerMonteiro(objective, setup, solver.context, solution, solver.max_rank)
        stage.run(StoppingRule(1e-2 * fraction**0.5, solver.tuning.stage_iterations))
        solution = stage.solution
    return solver.restart(solution)


def run_with_fallback(
    solver: BurerMonteiro, rule: StoppingRule
) -> tuple[BurerMonteiro, Termination]:
    """Run the solver, with the interior-point method for small, slow least-squares problems."""
    size = solver.whitening.size
    unknown_count = count_degrees_of_freedom(size, size, solver.data.dtype)
    unknown_count *= 1 + solver.objective.is_signed
    is_convex_quadratic = solver.objective.loss.is_quadratic and solver.max_rank == size
    if not (is_convex_quadratic and can_factorize(solver.data, unknown_count)):
        return solver, solver.run(rule)
    tuning = solver.tuning
    limit = max(
        tuning.min_fallback_iterations, tuning.fallback_iterations_per_unknown * unknown_count
    )
    termination = solver.run(rule._replace(max_iter=min(limit, rule.max_iter)))
    if termination.converged or solver.context.remaining_iterations <= 0:
        return solver, termination
    candidate = solver.restart(solve_interior_point(solver, rule.tol))
    if candidate.value <= solver.value:
        solver = _prune_barrier_columns(candidate, rule.tol)
    return solver, solver.run(rule)


def polish_exact_fit(solver: BurerMonteiro, tol: float) -> BurerMonteiro:
    """Reduce a fit whose residuals are at rounding level to its true rank."""
    whitening = solver.whitening
    context = solver.context
    values = np.linalg.svd(whitening.whiten(solver.solution.factor), compute_uv=False) ** 2
    error = math.sqrt(2 * solver.value / solver.curvature)
    rank = int((values > _RESIDUAL_MULTIPLE * error).sum())
    gaps = np.flatnonzero(values[:rank][:-1] > _SPECTRAL_GAP_RATIO * values[1:rank]) + 1
    target = min(solver.value, solver.get_exact_threshold(tol))
    if not rank or (rank == len(values) and not len(gaps)):
        return solver
    for trial_rank in [*gaps[-1:], rank]:
        if (
            count_degrees_of_freedom(whitening.size, trial_rank, solver.data.dtype)
            > solver.data.row_count
        ):
            break  # The measurements do not determine a matrix of this rank.
        candidate = solver.restart(truncate_solution(solver, trial_rank), max_rank=trial_rank)
        previous_value = math.inf
        limit = len(context.history) + min(
            context.remaining_iterations, solver.tuning.stage_iterations
        )
        while target < candidate.value < previous_value / 4 and len(context.history) < limit:
            previous_value = candidate.value
            candidate.check_optimality(explore=False)
            candidate.descend(limit, value=target)
        if candidate.value <= max(solver.get_exact_threshold(tol), 4 * solver.value):
            return solver.restart(candidate.solution)
    return solver


def truncate_solution(solver: BurerMonteiro, rank: int) -> Factorization:
    """Return the best approximation of this rank in whitened coordinates."""
    solution = solver.solution
    vectors, roots, _ = np.linalg.svd(solver.whitening.whiten(solution.factor), full_matrices=False)
    return solution._replace(factor=solver.whitening.unwhiten(vectors[:, :rank] * roots[:rank]))


def _prune_barrier_columns(solver: BurerMonteiro, tol: float) -> BurerMonteiro:
    """Drop the columns that only the interior-point method's barrier keeps from zero."""
    gap = solver.check_optimality()
    parts = [
        (s.range_basis * np.sqrt(s.eigenvalues))[:, s.eigenvalues * solver.curvature > s.slopes]
        for s in solver.spectra
    ]
    signs = np.repeat([1.0, -1.0], [p.shape[1] for p in parts]) if len(parts) > 1 else None
    factor = solver.whitening.unwhiten(np.hstack(parts))
    pruned = solver.restart(Factorization(factor, signs, solver.solution.floor_roots))
    if pruned.value - solver.bound > max(gap, tol * pruned.value):
        return solver
    pruned.inherit_bound(solver)
    return pruned
