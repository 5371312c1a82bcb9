"""Completing the fit of a subproblem with the parts that were estimated outside it."""

from dataclasses import replace

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.cuda import to_host
from spectraplex.convex.fit import ConvexFit
from spectraplex.convex.intervals import calibrate_intervals
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.preprocessing.dataset import Dataset, RawSample
from spectraplex.convex.preprocessing.subsample import KeyedRows
from spectraplex.convex.preprocessing.training_data import MAX_PLOT_ROWS
from spectraplex.convex.report import ConvexReport
from spectraplex.convex.selection.candidates import count_parameters


def compute_error_inflation(coefficient_count: int, row_count: float) -> float:
    """Return the ratio of test error to training error for this many least-squares coefficients."""
    fraction = min(coefficient_count / row_count, 0.99)
    return float(np.sqrt((1 + fraction) / (1 - fraction)))


def assemble_fit(
    fit: ConvexFit,
    function: SpectrahedralFunction,
    backend: Backend,
    keyed: KeyedRows,
    inflation: float,
) -> ConvexFit:
    """Return `fit` for the complete `function`, on the rows of `backend` and its subsample.

    The residuals are those of the subproblem, but their raw units and the predictions that scale
    them are not. `inflation` accounts for the coefficients that the subproblem took as known.
    """
    report = fit.report
    rows = Dataset(*(array[:MAX_PLOT_ROWS] for array in keyed.rows))
    calibration = None
    if fit.calibration:
        fitted, residuals, is_inlier = _compute_residuals(rows, function, report)
        scale = inflation * _estimate_own_inflation(fit, keyed.counts.sum())
        is_relative = fit.calibration.is_relative
        calibration = calibrate_intervals(
            fitted[is_inlier], scale * residuals[is_inlier], is_relative, not fit.calibration.median
        )
    if report.relative_rms_error is not None:
        parts = backend.map(_measure_raw_errors, function, report)
        squares, weights, largest = np.transpose(list(parts))
        rms_error = float(np.sqrt(squares.sum() / weights.sum()))
        report = replace(report, rms_error=rms_error, max_error=float(largest.max()))
    trials = [replace(t, estimated_error=inflation * t.estimated_error) for t in report.search]
    return fit._replace(
        function=function,
        calibration=calibration,
        report=replace(report, search=tuple(trials)),
        sample=_convert_to_raw(rows, function),
    )


def _estimate_own_inflation(fit: ConvexFit, row_count: float) -> float:
    for trial in fit.report.search:
        if trial.chosen and trial.training_error:
            return max(trial.estimated_error / trial.training_error, 1.0)
    count = count_parameters(fit.report.shape, fit.function.blocks.shape[1])
    return compute_error_inflation(count, row_count)


def _compute_residuals(
    rows: Dataset, function: SpectrahedralFunction, report: ConvexReport
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fit and y minus it, in logarithms if relative, and the mask of the inliers."""
    fitted = function.in_logs().evaluate_encoded(rows.X, 1)
    y = rows.y
    errors = fitted - y
    limit = report.max_error
    if report.relative_max_error is not None:
        if not function.log_y:
            fitted = np.log(np.maximum(fitted, 1e-300))
            y = np.log(y)
        errors = np.expm1(fitted - y)
        limit = report.relative_max_error
    return fitted, y - fitted, abs(errors) <= (2 * limit if report.outlier_indices else np.inf)


def _measure_raw_errors(
    rows: Dataset, function: SpectrahedralFunction, report: ConvexReport
) -> np.ndarray:
    fitted, residuals, is_inlier = _compute_residuals(rows, function, report)
    errors = (np.exp(fitted + residuals) - np.exp(fitted))[is_inlier]
    weights = rows.weights[is_inlier]
    largest = abs(errors).max() if len(errors) else 0.0
    return np.array(to_host((weights @ errors**2, weights.sum(), largest)))


def _convert_to_raw(rows: Dataset, function: SpectrahedralFunction) -> RawSample:
    """Undo the logarithms, and replace the indices of levels by their text."""
    X = rows.X.copy()
    if function.log_x:
        X[:, function.variable_indices] = np.exp(X[:, function.variable_indices])
    X = X.astype(object) if function.categorical else X
    for index, feature in function.categorical.items():
        X[:, index] = np.array(feature.levels, dtype=object)[X[:, index].astype(int)]
    return RawSample(X, np.exp(rows.y) if function.log_y else rows.y.copy())
