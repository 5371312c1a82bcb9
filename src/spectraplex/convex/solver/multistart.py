"""Fitting one structure from several starts, selected by successive halving on a subsample.

Successive halving is from Karnin, Koren and Somekh, "Almost optimal exploration in multi-armed
bandits", ICML 2013.
"""

import functools
from typing import NamedTuple

import numpy as np

from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.kernels.step import INITIAL_DAMPING
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.solver.initialization import (
    WarmStartGenerator,
    draw_random_start,
    solve_affine_least_squares,
)
from spectraplex.convex.solver.levenberg_marquardt import LevenbergMarquardt, estimate_pass_cost
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure, increase_count

# A random piece is often nowhere the largest and gets no gradient, so this many starts are grown.
GROWN_START_COUNT = 2


class AffineFit(NamedTuple):
    model: PackedModel
    scale: float  # of its residuals


def choose_row_counts(context: FitContext, row_count: int, parameter_count: int) -> list[int]:
    """Return the geometrically increasing lengths of the subsamples. The last is `row_count`."""
    options = context.options
    first = max(options.min_start_rows, options.start_rows_per_parameter * parameter_count)
    if row_count < 2.5 * first:
        return [row_count]
    count = max(round(np.log(row_count / first) / np.log(options.row_growth_factor)), 1)
    return [round(first * (row_count / first) ** (index / count)) for index in range(count + 1)]


def fit_affine(context: FitContext, sample: Subsample) -> AffineFit:
    """Fit an affine function under the objective's first surrogate."""
    objective = context.objective
    model = solve_affine_least_squares(sample, context.column_count)
    if not objective.loss.pools_targets:  # outliers may have moved least squares anywhere
        model = model._replace(coefficients=0 * model.coefficients)
        if context.intercept:
            model.coefficients[0, -1] = np.median(sample.y)
    scale = context.estimate_scale(model.predict(sample.X), sample)
    for _ in range(0 if objective.is_least_squares and objective.slope_limits is None else 2):
        run = LevenbergMarquardt(context, model, objective.create_surrogate(scale), len(sample.y))
        model = run.run_serial(sample, 30, 1e-3, 1).model
        scale = context.estimate_scale(model.predict(sample.X), sample)
    return AffineFit(model, scale)


def run_successive_halving(
    context: FitContext,
    starts: list[PackedModel],
    sample: Subsample,
    loss: LossParameters,
    iterations: int | None = None,
    damping: float = INITIAL_DAMPING,
) -> LevenbergMarquardt:
    """Keep the better half of the runs after each round. The last one has not converged yet."""
    runs = [LevenbergMarquardt(context, start, loss, len(sample.y), damping) for start in starts]
    iterations = iterations or context.options.initial_round_iterations
    while len(runs) > 1:
        run_round = functools.partial(
            LevenbergMarquardt.run_serial,
            sample=sample,
            iteration_limit=iterations,
            tol=context.options.tol,
        )
        context.map_parallel(run_round, runs, runs[0].pass_cost)
        runs.sort(key=lambda run: run.value)
        del runs[(len(runs) + 1) // 2 :]
        iterations *= 2
    return runs[0]


def get_growth_damping(scale: float) -> float:
    """Return the damping that lets a first step move the parameters by about 1."""
    return min(INITIAL_DAMPING, scale**2)


def grow_model(
    context: FitContext,
    model: PackedModel,
    structure: ModelStructure,
    sample: Subsample,
    scale: float,
    rng: np.random.Generator,
) -> PackedModel:
    """Add pieces a few at a time, with some iterations after each, so that none is inactive."""
    loss = context.objective.create_surrogate(scale)
    if model.structure.size == structure.size and model.structure.n_blocks > structure.n_blocks:
        return WarmStartGenerator(model, sample, loss, scale).create_start(structure, rng)
    while model.structure != structure:
        current = model.structure
        # Terms of size 1 would sum to one affine function.
        axes = [i for i in range(3) if current[i] < structure[i] and (i or current.size > 1)]
        counts = list(current[:3] if axes else structure[:3])
        if axes:
            axis = rng.choice(axes)
            counts[axis] = min(increase_count(counts[axis]), structure[axis])
        smooth = structure.smooth and counts[1] > 1
        following = ModelStructure._make([*counts, smooth, structure.quadratic_rank])
        loss = context.objective.create_surrogate(scale)
        model = WarmStartGenerator(model, sample, loss, scale).create_start(following, rng)
        if following != structure:
            damping = get_growth_damping(scale)
            run = LevenbergMarquardt(context, model, loss, len(sample.y), damping)
            model = run.run_serial(sample, 12, 1e-2, 2).model
            scale = context.estimate_scale(model.predict(sample.X), sample)
    return model


def fit_structure(
    context: FitContext,
    structure: ModelStructure,
    sample: Subsample,
    affine: AffineFit,
    given: list[PackedModel],
    start_count: int | None,
    rng: np.random.Generator,
) -> LevenbergMarquardt:
    """Return the best of `start_count` runs, which include the `given` starts.

    None chooses the count from the cost of an iteration. The run has not converged yet.
    """
    options = context.options
    objective = context.objective
    pass_cost = estimate_pass_cost(context, structure, len(sample.y))[1]
    has_many_pieces = structure.n_terms * structure.n_blocks > 2
    if start_count is None:
        # The first round takes about 2 ms. Many pieces have more local minima.
        affordable = 2e6 / (options.initial_round_iterations * pass_cost)
        start_count = int(np.clip(affordable, 4, 16 if has_many_pieces else 8))
        start_count = len(given) or (1 if structure.size == 1 else start_count)

    def create_start(job: tuple[int, np.random.Generator]) -> PackedModel:
        index, generator = job
        if index < len(given):
            return grow_model(context, given[index], structure, sample, affine.scale, generator)
        should_grow = (has_many_pieces or objective.loss.is_robust) and not options.alternating
        if should_grow and index < GROWN_START_COUNT:
            return grow_model(context, affine.model, structure, sample, affine.scale, generator)
        amplitude = affine.scale * 10 ** generator.uniform()
        start = draw_random_start(affine.model, structure, amplitude, generator)
        if objective.loss.is_robust and index == GROWN_START_COUNT and not options.alternating:
            # A robust loss treats curvature in a few rows as outliers. A wider smoothing does not.
            loss = objective.create_surrogate(30.0 * affine.scale)
            run = LevenbergMarquardt(context, start, loss, len(sample.y))
            return run.run_serial(sample, 25, 1e-2, 3).model
        return start

    if pass_cost > 1e5:
        jobs = list(enumerate(rng.spawn(start_count)))
        starts = context.map_parallel(create_start, jobs, pass_cost)
    else:  # spawning a generator takes as long as several passes
        starts = [create_start((index, rng)) for index in range(start_count)]
    loss = objective.create_surrogate(affine.scale)
    if not options.alternating:
        return run_successive_halving(context, starts, sample, loss)
    # Algorithm 1 runs every start to convergence.
    runs = [LevenbergMarquardt(context, start, loss, len(sample.y)) for start in starts]
    context.map_parallel(
        lambda run: run.run_serial(sample, options.max_iter, options.tol), runs, pass_cost
    )
    return min(runs, key=lambda run: run.value)
