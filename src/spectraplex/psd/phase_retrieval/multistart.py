"""The search for the global minimum: spectral initialization, then random restarts."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from spectraplex.core.validation import create_generator
from spectraplex.psd.algebra import conjugate_transpose, draw_gaussian, squared_norm
from spectraplex.psd.designs.base import Design
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.phase_retrieval.mode_count import estimate_missing_power
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import Recovery
from spectraplex.psd.solver import SolverOptions, SolverState, prepare, solve
from spectraplex.psd.solver.spectrum import find_lowest_eigenpairs


@dataclass(frozen=True)
class MultistartOptions:
    """The constants of the search."""

    # Each intensity has the weight 1/(y + weight_offset · mean y). That equalizes the curvature,
    # which saves a third of the iterations and avoids most local minima.
    weight_offset: float = 0.3
    max_starts: int = 20
    # A run has only to locate its minimum, since the best is refined afterwards.
    tol: float = 0.05
    max_iter: int = 400
    # With fewer intensities per unknown, two starts often share a spurious minimum.
    min_oversampling: float = 5.0
    # An objective below this fraction of the mean of y² is an exact fit.
    exact_rtol: float = 1e-14
    # Two signals are the same minimum if their relative distance is below the relative residual,
    # clipped to this range. Distinct minima are at a distance of about 1.
    min_distance_rtol: float = 0.03
    max_distance_rtol: float = 0.2
    # Objectives within this ratio cannot be ranked under noise.
    objective_tie_ratio: float = 1.2


class MultistartResult(NamedTuple):
    """The best factor, why it may be wrong, the power that it misses, and the iterations."""

    factor: np.ndarray
    doubt: str | None
    missing_power: float
    n_iter: int


def run_multistart(
    design: Design,
    y: np.ndarray,
    mask: np.ndarray,
    n_modes: int,
    solver_options: SolverOptions,
    n_jobs: int | None,
    *,
    confirm_exact_fit: bool,
    options: MultistartOptions = MultistartOptions(),
) -> MultistartResult:
    """Run starts on the rows in `mask` until two agree on the best minimum.

    Without `confirm_exact_fit`, the search also ends at the first exact fit.
    """
    rng = create_generator(solver_options.random_state)
    relative = y.clip(0) / (y[mask].clip(0).mean() or 1.0)
    weights = mask / (relative + options.weight_offset)
    problem = TraceProblem(create_measurements(design, y, weights, n_jobs=n_jobs), max_rank=n_modes)
    exact_objective = options.exact_rtol * problem.data.mean_square
    is_oversampled = mask.sum() >= options.min_oversampling * design.size * n_modes
    solver_options = replace(
        solver_options,
        tol=options.tol,
        max_iter=min(solver_options.max_iter, options.max_iter),
        check_identifiability=False,
        compute_gap=False,
    )
    setup = prepare(problem, solver_options)
    scores = weights * (relative - 1)
    _, start = find_lowest_eigenpairs(
        lambda block: -design.pull(scores, design.lift(block)),
        draw_gaussian(rng, (design.size, n_modes), design.dtype),
    )
    fits: list[Recovery] = []
    callback = None
    n_iter = 0
    for _ in range(options.max_starts):
        total = design.measure(design.lift(np.ascontiguousarray(start))) @ mask
        start = start * math.sqrt(max(y @ mask, 0) / (total or 1.0))
        fit = solve(problem, start, solver_options, callback, setup)
        n_iter += fit.report.n_iter
        best = min([*fits, fit], key=lambda fit: fit.report.objective)
        # A run that reaches the best minimum counts for it, without converging again.
        fits.append(best if fit.report.termination_reason == "callback" else fit)
        relative_residual = best.report.rms / math.sqrt(problem.data.mean_square or 1.0)
        radius = np.clip(relative_residual, options.min_distance_rtol, options.max_distance_rtol)
        callback = partial(_has_reached, best, radius)
        threshold = max(options.objective_tie_ratio * best.report.objective, exact_objective)
        is_exact = threshold == exact_objective
        agreements = [
            _compute_distance(fit.factor, best.factor) <= radius
            for fit in fits
            if fit.report.objective <= threshold
        ]
        if is_exact and (len(agreements) > 1 or not confirm_exact_fit):
            break
        if is_oversampled and len(agreements) > 1 and all(agreements):
            break
        start = draw_gaussian(rng, (design.size, n_modes), design.dtype)
    doubt = None
    if not all(agreements):
        doubt = "different starts converged to different signals with about the same objective"
    elif len(agreements) == 1 and not is_exact:
        doubt = f"only 1 of {len(fits)} starts converged to this signal, so a better one may exist"
    missing_power = (
        0.0 if is_exact else estimate_missing_power(problem, best, setup, solver_options)
    )
    return MultistartResult(best.factor, doubt, missing_power, n_iter)


def _has_reached(best: Recovery, radius: float, state: SolverState) -> bool:
    is_better = state.objective < best.report.objective
    return not is_better and _compute_distance(state.factor, best.factor) <= radius


def _compute_distance(left: np.ndarray, right: np.ndarray) -> float:
    """Return the relative distance between two factors, minimized over unitary rotations."""
    total = squared_norm(left) + squared_norm(right)
    overlap = np.linalg.svd(conjugate_transpose(left) @ right, compute_uv=False).sum()
    return math.sqrt(max(2 - 4 * overlap / total, 0)) if total else 0.0
