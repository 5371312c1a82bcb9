"""Refining the selected run by continuation: in the number of rows, and in the loss's smoothing."""

import itertools
from typing import NamedTuple

import numpy as np

from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.solver.levenberg_marquardt import LevenbergMarquardt
from spectraplex.convex.solver.metrics import TrainingMetrics, compute_metrics, get_objective_scale
from spectraplex.convex.solver.model import PackedModel
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.report import TerminationReason

# The iteration limit of a run on all rows that only corrects rounding, or a bound's margin.
POLISH_ITERATIONS = 21
# Below this loss, the rounding of the subsample would be visible in the result.
NEARLY_EXACT_LOSS = 1e-8


class RefinedFit(NamedTuple):
    model: PackedModel
    metrics: TrainingMetrics
    history: np.ndarray  # of the last run, in the units of `metrics.objective`
    n_iter: int
    termination_reason: TerminationReason


def refine_fit(data: TrainingData, run: LevenbergMarquardt, row_counts: list[int]) -> RefinedFit:
    """Continue a run on the first `row_counts[0]` rows of the subsample to the final result."""
    objective = run.context.objective
    options = run.context.options
    sample = data.sample
    runs = [run]
    for row_count, next_count in itertools.pairwise(row_counts):
        rows = sample.take_rows(row_count)
        runs[-1].run_parallel(rows, options.subsample_iterations, 3 * options.tol)
        runs.append(runs[-1].restart(run.loss, next_count))
    if not objective.is_least_squares:
        runs += _reduce_smoothing(runs[-1], sample)
    window = options.window if len(sample.y) < 5000 else options.short_window
    run = runs[-1].run_parallel(sample, options.max_iter, options.tol, window)
    history = run.history + 0.5 * (sample.weights @ sample.variances)
    reason = run.termination_reason
    if not data.is_complete or (run.converged and run.value < NEARLY_EXACT_LOSS):
        iteration_limit = POLISH_ITERATIONS if data.is_complete else options.max_iter
        run = _run_on_all_rows(data, run, run.loss, iteration_limit, 1)
        runs.append(run)
        history = run.history
        reason = run.termination_reason if run.converged or not data.is_complete else reason
    model = _zero_small_temperatures(run.model, run.value)
    metrics = compute_metrics(data, model, objective, run.loss.smoothing)
    if objective.bound:
        model = _enforce_bound(data, run, model, metrics)
        metrics = compute_metrics(data, model, objective, run.loss.smoothing)
    history_scale = objective.loss.degree * get_objective_scale(objective, data.scaler)
    n_iter = sum(run.pass_count - 1 for run in runs)
    return RefinedFit(model, metrics, history_scale * history, n_iter, reason)


def _run_on_all_rows(
    data: TrainingData, run: LevenbergMarquardt, loss: LossParameters, limit: int, window: int
) -> LevenbergMarquardt:
    return run.restart(loss, data.row_count).run_on_backend(
        data.backend, data.row_count, data.chunk_rows, limit, run.context.options.tol, window
    )


def _zero_small_temperatures(model: PackedModel, loss: float) -> PackedModel:
    """Make a maximum hard if its temperature is negligible: conic solvers fail on a large 1/τ."""
    threshold = np.clip(0.01 * np.sqrt(2 * loss), 1e-5, 1e-4)
    return model._replace(temperatures=model.temperatures * (model.temperatures > threshold))


def _reduce_smoothing(run: LevenbergMarquardt, sample: Subsample) -> list[LevenbergMarquardt]:
    """Return runs on ever sharper surrogates. The last has the final one, and has not converged."""
    context = run.context
    options = context.options
    runs = []
    sharpness = 1.0
    for _ in range(options.max_stages):
        run.run_parallel(sample, options.stage_iterations, 10 * options.tol, options.short_window)
        fitted = run.model.predict(sample.X)
        scale = context.estimate_scale(fitted, sample, mean_fraction=0)
        following = context.objective.get_next_sharpness(
            run.loss, sharpness, scale, fitted, sample.y
        )
        if following is None:
            break
        sharpness = following
        run = run.restart(context.objective.create_surrogate(scale, sharpness), len(sample.y))
        runs.append(run)
    return runs


def _enforce_bound(
    data: TrainingData, run: LevenbergMarquardt, model: PackedModel, metrics: TrainingMetrics
) -> PackedModel:
    """Remove the violation that the penalty leaves, rounding error included."""
    objective = run.context.objective
    scaler = data.scaler
    sign = run.loss.bound_sign
    violation = metrics.violation
    if objective.loss.is_relative and 0 < metrics.residual_violation < np.inf:
        # A shift that suits the largest targets would dominate the smallest, so f is scaled.
        factor = np.exp(sign * np.sign(scaler.scale) * metrics.residual_violation)
        can_grow = objective.slope_limits is None or objective.slope_limits.is_scale_invariant
        if factor < 1 or (factor < 2 and can_grow):
            scaled = PackedModel(
                model.structure, factor * model.coefficients, factor * model.temperatures
            )
            model = scaled.with_quadratic_factor(np.sqrt(factor) * model.quadratic_factor)
            violation = max(compute_metrics(data, model, objective, 1.0).violation, 0)
    if scaler.intercept:
        return model.shift(sign * (violation + scaler.bound_rounding_error(model.coefficients)))
    # A homogeneous function cannot be shifted, so the penalty's margin is increased instead.
    for _ in range(run.context.options.max_stages):
        excess = violation + scaler.bound_rounding_error(model.coefficients)
        if excess <= 0:
            return model
        loss = run.loss._replace(margin=1.5 * run.loss.margin + 2 * excess)
        run = _run_on_all_rows(data, run, loss, POLISH_ITERATIONS, 2)
        model = run.model
        violation = compute_metrics(data, model, objective, 1.0).violation
    raise InputError(
        Parameter("bound", "upper" if sign * scaler.scale > 0 else "lower"),
        " is infeasible for a positively homogeneous function of this shape and curvature: the "
        f"largest violation is {violation * abs(scaler.scale):.3g}; omit ",
        Parameter("bound"),
        ", or fit a function with an intercept",
    )
