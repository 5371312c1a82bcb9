"""Finding gross outliers: rows that are separated by a gap from all the others.

A long tail has no such gap, so skewed features and skewed noise keep all their rows.
"""

from typing import NamedTuple

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.convex.intervals import NoiseScale, fit_noise_scale
from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.objective.objective import NORMAL_MAD
from spectraplex.convex.preprocessing.dataset import Dataset, ValidatedRows
from spectraplex.convex.preprocessing.scaling import Scaler
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.preprocessing.training_data import TrainingData, preprocess_data
from spectraplex.convex.selection.options import SelectionOptions
from spectraplex.convex.selection.smoother import KernelSmoother, fit_smoother
from spectraplex.convex.settings import FitSettings
from spectraplex.core.typing import Array

# Outliers are at most this fraction of the rows. More would be a second population.
MAX_OUTLIER_FRACTION = 0.2
# An outlying residual is this many times the largest ordinary one. An outlying feature is twice
# as many ranges away from the ordinary values.
GAP_RATIO = 3.0
PILOT_ROW_COUNT = 2048


class FeatureRule(NamedTuple):
    """Flags a row with a raw feature outside [lower, upper], unless its target is extreme too."""

    lower: np.ndarray
    upper: np.ndarray
    target_range: tuple[float, float]

    def find_rows(self, rows: Dataset) -> Array:
        X, y, _ = rows
        is_far = (np.asarray(self.lower, like=X) > X) | (np.asarray(self.upper, like=X) < X)
        is_ordinary = (y >= self.target_range[0]) & (y <= self.target_range[1])
        # A sentinel may fill the whole row.
        return (is_far & (is_ordinary[:, None] | (y[:, None] == X))).any(axis=1)


class ResidualRule(NamedTuple):
    """Flags a row whose residual from `pilot` is extreme, relative to the noise and to y."""

    scaler: Scaler
    pilot: KernelSmoother
    noise: NoiseScale
    max_ratio: float  # of the residual to the noise scale
    max_squared_norm: float  # of a row at which `pilot` is reliable
    upper_quartile: float
    max_residual: float
    max_upper_residual: float  # above `upper_quartile`, where a convex function may be steep

    def find_rows(self, rows: Dataset) -> Array:
        return self.find_standardized_rows(self.scaler.standardize(rows, 1.0))

    def find_standardized_rows(self, rows: Dataset) -> Array:
        fitted = self.pilot.predict(rows.X)
        residuals = rows.y - fitted
        is_upper = (residuals > 0) & (fitted > self.upper_quartile)
        limits = np.where(is_upper, self.max_upper_residual, self.max_residual)
        limits = np.maximum(limits, self.max_ratio * self.noise.evaluate(fitted))
        return (abs(residuals) > limits) & ((rows.X**2).sum(axis=1) <= self.max_squared_norm)


type OutlierRule = FeatureRule | ResidualRule


class ScreenedData(NamedTuple):
    data: TrainingData  # without the outliers
    outlier_indices: np.ndarray  # among the rows with positive weights
    pilot: KernelSmoother  # in the standardized units of `data`


def remove_outliers(
    rows: ValidatedRows, data: TrainingData, settings: FitSettings, options: SelectionOptions
) -> ScreenedData:
    """Apply the rule for features, then the one for residuals until it finds nothing."""
    rules: list[OutlierRule] = []
    indices = np.empty(0, int)

    def apply_rule(rule: OutlierRule | None) -> bool:
        nonlocal data, indices
        if rule is None:
            return False
        remaining, found = _apply_rules(rows, data, [*rules, rule])
        if len(found) <= len(indices):
            return False
        rules.append(rule)
        indices = found
        data = preprocess_data(remaining, settings)
        return True

    apply_rule(_create_feature_rule(data))
    pilot = fit_pilot(data, data.sample, options)
    while apply_rule(_create_residual_rule(data, pilot, options)):
        pilot = fit_pilot(data, data.sample, options)
    return ScreenedData(data, indices, pilot)


def remove_feature_outliers(
    rows: ValidatedRows, data: TrainingData
) -> tuple[ValidatedRows, np.ndarray]:
    """Apply only the rule for features. Return the other rows, and the outliers' indices."""
    return _apply_rules(rows, data, [_create_feature_rule(data)])


def _apply_rules(
    rows: ValidatedRows, data: TrainingData, rules: list[OutlierRule]
) -> tuple[ValidatedRows, np.ndarray]:
    found = []
    row_count = 0
    for chunk_indices, chunk_length in rows.backend.map(_find_outliers_on_host, rules):
        found.append(chunk_indices + row_count)
        row_count += chunk_length
    indices = np.concatenate(found)
    if not 0 < len(indices) <= MAX_OUTLIER_FRACTION * row_count:
        return rows, indices[:0]
    backend = rows.backend.derive(_drop_outliers, rules, _get_central_row(data))
    return rows._replace(backend=backend), indices


def fit_pilot(data: TrainingData, sample: Subsample, options: SelectionOptions) -> KernelSmoother:
    """Fit a small smoother to the first rows of `sample`."""
    rows = sample.take_rows(PILOT_ROW_COUNT)
    rows = rows._replace(weights=rows.capped_weights)
    return fit_smoother(rows, data.scaler.feature_axes, options.center_count // 3, 1)


def _create_feature_rule(data: TrainingData) -> FeatureRule:
    scaler = data.scaler
    sample = data.sample.take_rows(PILOT_ROW_COUNT)
    X = sample.X @ scaler.inverse_whitening
    # Rounding merges the values that standardization has perturbed.
    unit = 1e-6 * abs(X).max(axis=0) + 1e-300
    columns = [np.unique(np.rint(column)) for column in (X / unit).T]
    lower = -np.array([_find_upper_limit(-column[::-1]) for column in columns]) * unit
    upper = np.array([_find_upper_limit(column) for column in columns]) * unit
    y = scaler.offset + scaler.scale * sample.y[((lower <= X) & (upper >= X)).all(axis=1)]
    margin = np.ptp(y) / 2 if len(y) else np.inf
    target_range = float(y.min(initial=np.inf) - margin), float(y.max(initial=-np.inf) + margin)
    return FeatureRule(lower + scaler.center, upper + scaler.center, target_range)


def _find_upper_limit(values: np.ndarray) -> float:
    """Return the least limit that is far above the sorted, distinct `values` below it."""
    if len(values) < 5:
        return np.inf
    first = max(int(MAX_OUTLIER_FRACTION * len(values)), 1)
    inner = values[-1 - first :]
    limits = inner + 2 * GAP_RATIO * (inner - values[first])
    return float(limits[np.argmax(np.append(inner[1:], np.inf) > limits)])


def _create_residual_rule(
    data: TrainingData, pilot: KernelSmoother, options: SelectionOptions
) -> ResidualRule | None:
    """Refit without the suspect rows, so that they can neither mask nor implicate other rows."""
    sample = data.sample
    _, held_out, leverages = pilot.validation
    row_count = len(held_out)
    studentized = (sample.y[:row_count] - held_out) * np.sqrt(1 - leverages)
    deviations = abs(studentized - np.median(studentized))
    threshold = 1.5 * GAP_RATIO * np.median(deviations) / NORMAL_MAD
    is_clean = deviations <= max(threshold, np.quantile(deviations, 1 - MAX_OUTLIER_FRACTION))
    if is_clean.sum() < 2 * sample.X.shape[1] + 5 or (
        is_clean.all() and row_count == data.row_count
    ):
        return None
    clean = Subsample(*(array[:row_count][is_clean] for array in sample))
    clean = clean._replace(weights=as_read_only(clean.weights / clean.weights.sum()))
    pilot = pilot if is_clean.all() else fit_pilot(data, clean, options)
    noise = fit_noise_scale(pilot.validation.fitted, pilot.validation.held_out - clean.y)
    fitted = np.concatenate(
        [pilot.predict(X) for X in np.array_split(sample.X, len(sample.y) // 4096 + 1)]
    )
    fitted[np.flatnonzero(is_clean)] = pilot.validation.held_out
    ratios = abs(sample.y - fitted) / noise.evaluate(fitted)
    tail = np.sort(ratios)[-1 - int(MAX_OUTLIER_FRACTION * len(ratios)) :]
    # Only the outermost gap counts. An inner one may be due to the pilot's extrapolation.
    gaps = np.flatnonzero(tail[1:] > GAP_RATIO * tail[:-1])
    max_ratio = GAP_RATIO * tail[gaps[-1] if len(gaps) else -1]
    low, first, third, high = np.quantile(sample.y[ratios <= max_ratio], [0, 0.25, 0.75, 1])
    # The target may be steep at the boundary if its tail is long, or if few rows lie there.
    steepness = max((high - low) / (third - first + 1e-12) / 3, 1.0) * (1 + 100 / row_count)
    norms = (sample.X[:row_count] ** 2).sum(axis=1)
    rule = ResidualRule(
        data.scaler, pilot, noise, float(max_ratio), 1.01 * float(norms.max()), float(third),
        max((high - low) / 2, 1e-6), max((high - low) * steepness, 1e-6),
    )  # fmt: skip
    return rule if max_ratio < tail[-1] or not data.is_complete else None


def _get_central_row(data: TrainingData) -> tuple[np.ndarray, float]:
    """Return the raw features and target of a row of median norm."""
    X, y = data.sample.X[:PILOT_ROW_COUNT], data.sample.y[:PILOT_ROW_COUNT]
    index = np.argsort(np.vecdot(X, X) + y**2)[len(y) // 2]
    scaler = data.scaler
    return X[index] @ scaler.inverse_whitening + scaler.center, scaler.offset + scaler.scale * y[
        index
    ]


def _find_outliers(rows: Dataset, rules: list[OutlierRule]) -> Array:
    mask = rules[0].find_rows(rows)
    for rule in rules[1:]:
        mask |= rule.find_rows(rows)
    return mask


def _find_outliers_on_host(rows: Dataset, rules: list[OutlierRule]) -> tuple[np.ndarray, int]:
    return to_host(np.flatnonzero(_find_outliers(rows, rules))), len(rows.y)


def _drop_outliers(
    rows: Dataset, rules: list[OutlierRule], filler: tuple[np.ndarray, float]
) -> Dataset:
    """A chunk cannot be empty, so one with only outliers becomes `filler` with no weight."""
    is_kept = ~_find_outliers(rows, rules)
    if is_kept.any():
        return Dataset(*(array[is_kept] for array in rows))
    X, y = (np.asarray(np.array([value]), like=rows.X) for value in filler)
    return Dataset(X, y, 1e-30 * rows.weights[:1])
