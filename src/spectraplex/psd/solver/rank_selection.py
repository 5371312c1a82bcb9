"""The choice of a rank from the data, and the escape from poor local minima under a rank cap."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spectraplex.psd.algebra import count_degrees_of_freedom, squared_norm
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.coordinates import can_factorize
from spectraplex.psd.solver.score_test import ScoreTest, compute_residual_fraction, run_score_test
from spectraplex.psd.solver.stages import run_with_fallback, truncate_solution
from spectraplex.psd.solver.stopping import StoppingRule

type Stage = Callable[[BurerMonteiro], BurerMonteiro]


def select_rank(solver: BurerMonteiro, refine: Stage | None = None) -> BurerMonteiro:
    """Return a solver capped at the rank that the data supports, or an uncapped one.

    The uncapped solver runs until its eigenvalues show a gap above the noise. The fit is repeated
    at that rank, and accepted if its residuals pass the score test. If none does, the spectrum
    decays into the noise, where the uncapped estimate predicts better than any truncation.

    Args:
        solver: A solver whose rank cap, if any, limits the search.
        refine: Estimates the loss's parameters for a fit.
    """
    rejected: dict[int, float] = {}

    def find_candidate() -> int | None:
        # A rank is tried again once the uncapped fit, its start, has become much better.
        ranks = list_gap_ranks(solver)
        return next((r for r in ranks if solver.value < rejected.get(r, math.inf) / 10), None)

    def should_pause(_: object) -> bool:
        return solver.is_capped or find_candidate() is not None

    rule = StoppingRule(solver.tuning.pilot_tol, callback=should_pause)
    while solver.context.remaining_iterations > 0:
        is_finished = find_candidate() is None and solver.run(rule).reason != "callback"
        if (rank := find_candidate()) is not None:
            if accepted := _fit_at_rank(solver, rank, refine):
                return accepted
            if refine and not rejected:
                solver = refine(solver)
            rejected[rank] = solver.value
        elif is_finished or solver.is_capped:
            break
    return refine(solver) if refine else solver


def escape_local_minimum(solver: BurerMonteiro) -> BurerMonteiro:
    """Return a solver with a better fit under the same rank cap, or this one.

    With more columns the objective has fewer spurious local minima (Boumal, Voroninski and
    Bandeira, 2016). The lifted fit is continued for longer and longer, and truncated each time.
    """
    if not (solver.spectra and solver.is_capped and _may_be_poor(solver)):
        return solver
    tuning = solver.tuning
    rule = StoppingRule(solver.context.options.tol)
    lifted = _lift_solver(solver)
    for length in tuning.escape_lengths:
        if not _can_improve(solver, length):
            return solver
        termination = lifted.run(rule._replace(max_iter=length))
        solver = _refit_truncation(solver, lifted, length)
        if termination.converged:
            break
    # The reward distorts a nearly exact fit. If the plain relaxation is far better, solve it.
    length = tuning.escape_lengths[0]
    if not _can_improve(solver, length):
        return solver
    size = solver.whitening.size
    is_small = can_factorize(solver.data, count_degrees_of_freedom(size, size, solver.data.dtype))
    relaxed = solver.restart(solver.solution, max_rank=size if is_small else lifted.max_rank)
    relaxed.run(rule._replace(max_iter=length))
    if relaxed.value > tuning.relaxation_ratio * solver.value:
        return solver
    length = sum(tuning.escape_lengths)
    relaxed, _ = run_with_fallback(relaxed, rule._replace(max_iter=length))
    return _refit_truncation(solver, relaxed, 2 * length)


def _may_be_poor(solver: BurerMonteiro) -> bool:
    """Whether one more column would grow large enough to change the fit."""
    tuning = solver.tuning
    (spectrum,) = solver.spectra
    lowest = spectrum.complement_eigenvalues.min(initial=0)
    rms = spectrum.rms_eigenvalue or math.sqrt(np.mean(spectrum.complement_eigenvalues**2))
    is_outlier = -lowest > tuning.escape_outlier_ratio * rms
    ratio = tuning.escape_growth_ratio * (0.01 if is_outlier else 1)
    return bool(-lowest > ratio * solver.curvature * spectrum.eigenvalues[-1])


def _can_improve(solver: BurerMonteiro, length: int) -> bool:
    has_iterations = solver.context.remaining_iterations >= 2 * length
    return has_iterations and solver.value > solver.get_exact_threshold(1.0)


def _refit_truncation(solver: BurerMonteiro, lifted: BurerMonteiro, max_iter: int) -> BurerMonteiro:
    """Return the fit from the truncation of `lifted` if it is clearly better, or else `solver`."""
    tol = solver.tuning.pilot_tol
    candidate = solver.restart(truncate_solution(lifted, solver.max_rank))
    if candidate.value < math.inf:
        candidate.run(StoppingRule(tol, max_iter, compute_gap=False))
    return candidate if candidate.value < (1 - tol) * solver.value else solver


def _lift_solver(solver: BurerMonteiro) -> BurerMonteiro:
    """Return a solver with more columns, and a small reward for the trace where that is bounded.

    The reward opens folds, as in maximum variance unfolding (Weinberger and Saul, 2006).
    """
    objective = solver.objective
    whitening = solver.whitening
    max_rank = solver.max_rank + solver.tuning.min_rank_growth
    if whitening.ridge != 0 or whitening.is_sampled or objective.floor_count:
        return solver.restart(solver.solution, max_rank=max_rank)
    smallest_eigenvalue = 1 / float(np.linalg.eigvalsh(whitening.gram)[-1])
    reward = solver.tuning.unfolding_reward * smallest_eigenvalue
    reward *= solver.loss_curvature * math.sqrt(solver.data.mean_square)
    # The offset keeps the value positive, which the relative tolerances require.
    offset = 10 * reward * squared_norm(solver.solution.factor)
    objective = replace(objective, alpha=-reward, offset=offset, constant=-offset)
    setup = replace(solver.setup, correction=None)
    return BurerMonteiro(objective, setup, solver.context, solver.solution, max_rank)


def _compute_eigenvalues(solver: BurerMonteiro) -> np.ndarray:
    return np.linalg.svd(solver.whitening.whiten(solver.solution.factor), compute_uv=False) ** 2


def list_gap_ranks(solver: BurerMonteiro) -> list[int]:
    """Return the ranks after which the whitened eigenvalues drop, from the largest drop."""
    data = solver.data
    values = _compute_eigenvalues(solver)
    if not (values.any() and solver.spectra):
        return []
    # Noise alone gives eigenvalues up to the edge of Wigner's semicircle.
    squares = data.backend.sum(reductions.sum_squared_derivatives, solver.current.iterate)
    variance = squares / (data.total_weight * compute_residual_fraction(solver))
    variance /= solver.curvature * solver.loss_curvature * data.row_count
    edge = max(math.sqrt(2 * data.size * variance), np.finfo(float).eps * values[0])
    growth = -solver.spectra[0].complement_eigenvalues.min(initial=0) / solver.curvature
    ratios = values / np.maximum(np.append(values[1:], growth), edge)
    max_dimension = solver.tuning.max_fitted_fraction * data.row_count
    return [
        rank
        for rank in (np.argsort(-ratios) + 1).tolist()
        if ratios[rank - 1] >= solver.tuning.min_gap_ratio
        and rank < solver.max_rank
        and count_degrees_of_freedom(data.dimension, rank, data.dtype) <= max_dimension
    ]


def _fit_at_rank(solver: BurerMonteiro, rank: int, refine: Stage | None) -> BurerMonteiro | None:
    """Return the fit at this rank or a nearby one, if its residuals pass the score test."""
    rule = StoppingRule(solver.tuning.pilot_tol, solver.tuning.stage_iterations, compute_gap=False)
    solver = solver.restart(truncate_solution(solver, rank), max_rank=rank)
    has_grown = False
    while True:
        solver = refine(solver) if refine else solver
        if solver.run(rule).reason == "exact_fit":
            return solver
        test = run_score_test(solver)
        if test.has_signal:
            return None
        rank = max(1, int((_compute_eigenvalues(solver) > test.eigenvalue_threshold).sum()))
        if rank < solver.rank and not has_grown:
            solver = solver.restart(truncate_solution(solver, rank), max_rank=rank)
        elif larger := _try_extra_column(solver, test):
            solver = larger
            has_grown = True
        else:
            return solver


def _try_extra_column(solver: BurerMonteiro, test: ScoreTest) -> BurerMonteiro | None:
    """Return the fit with one more column, if a likelihood-ratio test prefers it.

    With few rows, one component can be most of the residual, and inflate the score test's noise.
    """
    tuning = solver.tuning
    data = solver.data
    hidden = solver.curvature * test.eigenvalue_threshold**2 / 2
    rank = solver.rank + 1
    dimensions = [count_degrees_of_freedom(data.dimension, k, data.dtype) for k in (rank - 1, rank)]
    if (
        hidden < tuning.max_hidden_fraction * solver.value
        or dimensions[1] > tuning.max_fitted_fraction * data.row_count
    ):
        return None
    larger = solver.restart(solver.solution, max_rank=rank)
    larger.run(StoppingRule(tuning.pilot_tol, tuning.min_run_length // 3, compute_gap=False))
    fraction = (dimensions[1] - dimensions[0]) / (data.row_count - dimensions[1])
    return (
        larger
        if larger.value < solver.value * math.exp(-tuning.column_penalty * fraction)
        else None
    )
