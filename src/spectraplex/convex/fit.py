"""One convex fit: preprocess, select, refine, report."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.convex.intervals import IntervalCalibration, calibrate_intervals
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.objective.objective import ConvexObjective
from spectraplex.convex.objective.penalties import CurvaturePenalty
from spectraplex.convex.preprocessing.dataset import Dataset, RawSample, ValidatedRows
from spectraplex.convex.preprocessing.scaling import Scaler
from spectraplex.convex.preprocessing.training_data import TrainingData, preprocess_data
from spectraplex.convex.report import ConvexReport, Trial
from spectraplex.convex.selection.candidates import count_parameters, get_quadratic_columns
from spectraplex.convex.selection.criteria import LeaveOneOut, compute_leave_one_out, compute_rms
from spectraplex.convex.selection.curvature_test import detect_shape_violation
from spectraplex.convex.selection.driver import SelectionResult, select_model
from spectraplex.convex.selection.options import SelectionOptions
from spectraplex.convex.selection.outliers import fit_pilot, remove_outliers
from spectraplex.convex.selection.weighting import apply_noise_weights, estimate_noise_scale
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.continuation import RefinedFit
from spectraplex.convex.solver.conversion import create_function, create_initial_model
from spectraplex.convex.solver.metrics import compute_metrics
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.nested import fit_fixed_structure
from spectraplex.convex.solver.options import FitContext, create_context
from spectraplex.core.exceptions import Message, Parameter
from spectraplex.core.formatting import quote_name
from spectraplex.core.progress import Progress

OPTIONS = SelectionOptions()
# Enough residuals for the quantiles of a prediction interval.
MAX_CALIBRATION_ROWS = 5000


class LinearCoefficients(NamedTuple):
    """The coefficients of the linear features and their levels, and their standard errors."""

    labels: list[str]
    values: np.ndarray
    std: np.ndarray


class ConvexFit(NamedTuple):
    function: SpectrahedralFunction
    report: ConvexReport
    sample: RawSample
    calibration: IntervalCalibration | None  # None where the rows cannot tell the error
    shape_warning: Message | None = None
    linear: LinearCoefficients | None = None


def fit_function(
    rows: ValidatedRows,
    settings: FitSettings,
    init: SpectrahedralFunction | None,
    verbose: bool | None,
) -> ConvexFit:
    """Fit the requested structure, or select one. Outliers are indices into `rows`."""
    with Progress(verbose) as progress, limit_blas_threads():
        data = weighted = preprocess_data(rows, settings)
        outlier_indices = np.empty(0, int)
        if settings.searching and settings.loss == "auto":
            if settings.bound:  # which holds on every row
                pilot = fit_pilot(data, data.sample, OPTIONS)
            else:
                data, outlier_indices, pilot = remove_outliers(rows, data, settings, OPTIONS)
            noise = estimate_noise_scale(data, pilot)
            weighted = data if noise.ratio == 1 else apply_noise_weights(data, pilot, noise)
        context = _create_penalized_context(weighted, settings, progress)
        given = (
            []
            if init is None
            else [create_initial_model(init, settings, data.scaler, rows.feature_names)]
        )
        selection = None
        if settings.searching:
            selection = select_model(
                weighted, context, settings, given, OPTIONS, settings.create_generator()
            )
            refined = selection.fit
        else:
            rank = len(get_quadratic_columns(context, settings))
            structure = settings.smallest_structure._replace(quadratic_rank=rank)
            start_count = None if isinstance(settings.n_init, str) else int(settings.n_init)
            refined = fit_fixed_structure(
                data, context, structure, given, start_count, settings.create_generator
            )
        if _is_negative_frontier(data, settings, refined.model):
            return fit_function(rows, replace(settings, loss="multiplicative"), init, verbose)
        if weighted is not data:
            metrics = compute_metrics(data, refined.model, data.objective, 1.0)
            refined = refined._replace(
                metrics=metrics._replace(objective=refined.metrics.objective)
            )
        shape_warning = _describe_shape_violation(rows, data, settings, refined.model)
        fit = create_fit(rows, data, settings, refined, progress.seconds, selection)
    report = replace(fit.report, outlier_indices=tuple(outlier_indices.tolist()))
    return fit._replace(report=report, shape_warning=shape_warning)


def create_fit(
    rows: ValidatedRows,
    data: TrainingData,
    settings: FitSettings,
    refined: RefinedFit,
    seconds: float,
    selection: SelectionResult | None = None,
) -> ConvexFit:
    """Convert a solver's result to raw units, and estimate its error on new rows."""
    metrics = refined.metrics
    is_relative = settings.log_y or data.objective.loss.is_relative
    validation = selection.validation if selection else _validate_model(data, refined.model)
    calibration = _calibrate_intervals(data, validation)
    report = ConvexReport(
        converged=refined.termination_reason != "max_iter",
        termination_reason=refined.termination_reason,
        objective=metrics.objective,
        history=tuple(refined.history.tolist()),
        n_iter=refined.n_iter,
        seconds=seconds,
        shape=refined.model.structure,
        curvature=settings.curvature,
        rms_error=metrics.rms_error,
        max_error=metrics.max_error,
        relative_rms_error=metrics.relative_rms_error if is_relative else None,
        relative_max_error=metrics.relative_max_error if is_relative else None,
        search=_list_trials(data, selection, calibration is not None) if selection else (),
    )
    function = create_function(refined.model, data, settings, rows.feature_names, rows.target_name)
    return ConvexFit(function, report, data.plot_sample, calibration)


def _create_penalized_context(
    data: TrainingData, settings: FitSettings, progress: Progress
) -> FitContext:
    context = create_context(data, settings, progress)
    if isinstance(settings.alpha, str) or not settings.alpha:
        return context
    penalty = CurvaturePenalty(float(settings.alpha), data.sample.X.shape[1])
    return replace(context, objective=replace(context.objective, penalty=penalty))


def _is_negative_frontier(data: TrainingData, settings: FitSettings, model: PackedModel) -> bool:
    """Return whether the automatic loss has put a lower bound of positive targets below zero."""
    if (
        not (settings.searching and settings.loss == "auto" and settings.bound == "lower")
        or settings.log_y
    ):
        return False
    minima = np.min(list(data.backend.map(_compute_raw_minima, model, data.scaler)), axis=0)
    return bool(minima[0] <= 0 < minima[1])


def _compute_raw_minima(rows: Dataset, model: PackedModel, scaler: Scaler) -> list[float]:
    """Return the least fitted value and the least target, each less its rounding error."""
    margin = 1e-12 * abs(scaler.offset)
    return [
        float((scaler.offset + scaler.scale * y).min()) - margin
        for y in (model.predict(rows.X), rows.y)
    ]


def _validate_model(data: TrainingData, model: PackedModel) -> LeaveOneOut:
    """Approximate the held-out values of any fit by the leverages of least squares."""
    sample = data.sample.take_rows(MAX_CALIBRATION_ROWS)
    objective = ConvexObjective()
    surrogate = objective.create_surrogate(1.0)
    validation, _ = compute_leave_one_out(model, sample, objective, surrogate, sample.X[:0])
    return validation.correct_optimism(sample.y, 0.0)


def _calibrate_intervals(data: TrainingData, validation: LeaveOneOut) -> IntervalCalibration | None:
    sample = data.sample.take_rows(len(validation.fitted))
    row_count = int(sample.counts.sum())
    if row_count <= data.scaler.column_count + 1:
        return None
    fitted = validation.fitted
    residuals = sample.y - validation.held_out
    if row_count > len(fitted):  # a pooled row stands for `counts` targets, taken to be normal
        count = min(row_count, MAX_CALIBRATION_ROWS)
        indices = sample.counts.cumsum().searchsorted((np.arange(count) + 0.5) * row_count / count)
        noise = ndtri((np.arange(1, count + 1) * 0.618034 + 1e-7) % 1) * np.sqrt(
            sample.variances[indices]
        )
        residuals = (sample.y - fitted)[indices] + noise
        fitted = fitted[indices]
    fitted = data.scaler.offset + data.scaler.scale * fitted[:MAX_CALIBRATION_ROWS]
    residuals = data.scaler.scale * residuals[:MAX_CALIBRATION_ROWS]
    if is_relative := data.objective.loss.is_relative:
        y = data.scaler.scale * sample.y[: len(fitted)]
        residuals = np.log(y / np.maximum(y - residuals, 1e-3 * y))
        fitted = np.log(np.maximum(fitted, 1e-3 * y))
    return calibrate_intervals(
        fitted, residuals, is_relative or data.log_y, data.objective.is_least_squares
    )


def _list_trials(
    data: TrainingData, selection: SelectionResult, is_estimable: bool
) -> tuple[Trial, ...]:
    """Return a trial for each structure, the result's replacing any other fit of its own."""
    loss = data.objective.loss
    scale = 1.0 if loss.is_relative else abs(data.scaler.scale)
    chosen = selection.fit.model.structure
    validations = {
        one.structure: one.validation.correct_optimism(data.sample.y, one.optimism)
        for one in selection.candidates
    }
    trials = []
    for structure, validation in (validations | {chosen: selection.validation}).items():
        rows = data.sample.take_rows(len(validation.fitted))
        training_error, estimated_error = (
            scale * compute_rms(loss.compute_residuals(values, rows.y), rows.weights)
            for values in (validation.fitted, validation.held_out)
        )
        parameter_count = count_parameters(structure, data.scaler.column_count)
        estimated_error = estimated_error if is_estimable else np.nan
        trials.append(
            Trial(
                structure,
                parameter_count,
                len(rows.y),
                training_error,
                estimated_error,
                structure == chosen,
            )
        )
    return tuple(sorted(trials, key=lambda trial: trial.n_parameters))


def _describe_shape_violation(
    rows: ValidatedRows, data: TrainingData, settings: FitSettings, model: PackedModel
) -> Message | None:
    if not settings.searching and model.structure.n_entries == 1:
        return None
    violation = detect_shape_violation(data, model, settings.searching, OPTIONS)
    if violation is None:
        return None
    opposite = "convex" if settings.curvature == "concave" else "concave"
    names = rows.feature_names
    features = ", ".join(
        quote_name(names[index]) if names else f"column {index}"
        for index in violation.feature_indices
    )
    if violation.is_opposite:
        return Message(
            f"the data look {opposite} along {features}, and the fit is {settings.curvature}; use ",
            Parameter("curvature", opposite),
        )
    scale = abs(data.scaler.scale)
    return Message(
        f"the data are not {settings.curvature} along {features}: the fit has an RMS error of "
        f"{scale * violation.fit_error:.3g}, and a smoother without that constraint has "
        f"{scale * violation.smoother_error:.3g}; restrict the range of those features, "
        "transform them, or list them in ",
        Parameter("parameter_features"),
    )
