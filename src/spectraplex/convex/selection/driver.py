"""Model selection: the search over structures, then averaging where it applies."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.selection.criteria import LeaveOneOut, compute_log_loss, compute_rms
from spectraplex.convex.selection.dictionary import create_dictionary, fit_ridge_path
from spectraplex.convex.selection.distillation import Distillation
from spectraplex.convex.selection.fitting import Candidate
from spectraplex.convex.selection.options import EXACT_ERROR, SelectionOptions
from spectraplex.convex.selection.search import is_tiny, search_structures
from spectraplex.convex.selection.smoother import fit_homogeneous_smoother, fit_smoother
from spectraplex.convex.selection.stacking import EnsembleMember, stack_members
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.continuation import RefinedFit, refine_fit
from spectraplex.convex.solver.levenberg_marquardt import LevenbergMarquardt
from spectraplex.convex.solver.metrics import compute_metrics
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.options import FitContext


class SelectionResult(NamedTuple):
    fit: RefinedFit
    validation: LeaveOneOut  # of the result, on a prefix of the subsample
    candidates: list[Candidate]


def select_model(
    data: TrainingData,
    context: FitContext,
    settings: FitSettings,
    given: list[PackedModel],
    options: SelectionOptions,
    rng: np.random.Generator,
) -> SelectionResult:
    """Return the distilled average of the candidates, or else the best one, refined on all rows."""
    sample = data.sample
    if context.objective.bound:  # whose penalty stalls growth where the noise is low
        free = replace(context, objective=replace(context.objective, bound=None))
        rows = sample.take_rows(context.options.min_start_rows)
        given = [*given, search_structures(free, settings, rows, [], options, rng)[0].model]
    candidates = search_structures(context, settings, sample, given, options, rng)
    best = candidates[0]
    max_error = np.inf
    if is_tiny(sample):  # a function through the rows is preferred, if there is one
        limit = 0.02 * max(one.training_error for one in candidates)
        best = next((one for one in candidates if one.training_error < limit), best)
        max_error = limit if best.training_error < limit else np.inf
        # An interpolant's leverages are near 1, which overstates its held-out residuals.
        reference = min(best, candidates[0], key=lambda one: one.estimated_error)
        validation = reference.validation._replace(fitted=best.validation.fitted)
        best = best._replace(validation=validation, optimism=reference.optimism)
    if (
        context.objective.is_least_squares
        and settings.alpha == "auto"
        and context.column_count + 1 < len(sample.y) <= options.max_averaging_rows
        and best.estimated_error > EXACT_ERROR
    ):
        model, validation, optimism = _average_candidates(
            data, context, settings, candidates, options, rng
        )
        # Distillation loses too much where the settings exclude functions like the average.
        log_loss = compute_log_loss(validation.held_out - sample.y, sample, context.objective)
        is_accurate = len(sample.y) * log_loss + optimism < best.score + options.averaging_penalty
        training_error = compute_rms(validation.fitted - sample.y, sample.weights)
        if model is not best.model and is_accurate and training_error < max_error:
            metrics = compute_metrics(data, model, context.objective, 1.0)
            history = np.array([metrics.objective])
            fit = RefinedFit(model, metrics, history, best.iteration_count, "tolerance")
            return SelectionResult(fit, validation.correct_optimism(sample.y, optimism), candidates)
    fit = _refine_candidate(data, context, best, options)
    return SelectionResult(
        fit, best.validation.correct_optimism(sample.y, best.optimism), candidates
    )


def _average_candidates(
    data: TrainingData,
    context: FitContext,
    settings: FitSettings,
    candidates: list[Candidate],
    options: SelectionOptions,
    rng: np.random.Generator,
) -> tuple[PackedModel, LeaveOneOut, float]:
    """Return the distilled ensemble, its validation and its optimism."""
    sample = data.sample
    members = [EnsembleMember(one.model, one.validation, one.optimism) for one in candidates]
    smoothers, directions = _fit_smoothers(data, options, rng)
    ensemble = stack_members(members + smoothers, sample, options)
    # Only the searched members satisfy the settings.
    searched = {id(one.model): one.model for one in candidates}
    starts = [searched[id(one.model)] for one in ensemble.members if id(one.model) in searched]
    distillation = Distillation(data, context, settings, ensemble, options, rng)
    model = distillation.find_model(starts[:3] or [candidates[0].model], directions)
    fitted, held_out, leverages = ensemble.validation
    distilled = model.predict(sample.X)
    return (
        model,
        LeaveOneOut(distilled, held_out + distilled - fitted, leverages),
        ensemble.optimism,
    )


def _fit_smoothers(
    data: TrainingData, options: SelectionOptions, rng: np.random.Generator
) -> tuple[list[EnsembleMember], list[np.ndarray]]:
    """Return the kernel smoother and the dictionary fits, and the dictionaries' directions."""
    sample = data.sample
    optimism = options.parameter_penalty * data.scaler.column_count + options.curvature_penalty
    if not data.scaler.intercept:
        homogeneous = fit_homogeneous_smoother(sample, 2 * options.center_count)
        return [EnsembleMember(homogeneous, homogeneous.validation, optimism)], []
    axes = data.scaler.feature_axes
    smoother = fit_smoother(sample, axes, options.center_count, 2)
    members = [EnsembleMember(smoother, smoother.validation, optimism)]
    directions = [axes.T]
    if len(axes) > 1:
        random = rng.standard_normal((2 * len(axes) + 4, len(axes))) @ smoother.metric.T
        directions.append(np.vstack([axes.T, random]))
    for vectors in directions:
        path = fit_ridge_path(create_dictionary(sample.X, vectors, 9), sample)
        members += [EnsembleMember(*fit, optimism) for fit in path]
    return members, directions


def _refine_candidate(
    data: TrainingData, context: FitContext, candidate: Candidate, options: SelectionOptions
) -> RefinedFit:
    """Continue on all the rows, until the gains are far below the statistical error."""
    row_count = len(data.sample.y)
    nats = options.negligible_gain * candidate.validation.degrees_of_freedom
    tol = max(context.options.tol, 2 * nats / row_count)
    context = replace(
        context, objective=candidate.objective, options=replace(context.options, tol=tol)
    )
    run = LevenbergMarquardt(
        context, candidate.model, candidate.surrogate, row_count, candidate.damping
    )
    return refine_fit(data, run, [row_count])
