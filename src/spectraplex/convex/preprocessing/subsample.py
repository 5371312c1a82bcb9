"""A bounded, uniform subsample of the rows, for the starts and for model selection.

This is bottom-k sampling: each row's key is a hash of its rounded standardized values, and the
subsample is the rows with the lowest keys, in that order. So it does not depend on the order of the
rows, on their chunks or on the units of the columns, and every prefix is a uniform subsample too.
"""

import functools
from typing import NamedTuple

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.cuda import to_host
from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.preprocessing.scaling import Scaler
from spectraplex.convex.statistics import ColumnStatistics
from spectraplex.core.typing import Array

MAX_SAMPLE_ROWS = 131_072
MAX_SAMPLE_CELLS = 8_000_000
# Rounding to this grid removes the last digits, which a change of units perturbs and the solver's
# discrete choices would amplify.
GRID = 2.0**-22
# For a feature whose interquartile range is below 0.01 standard deviations.
FINE_GRID = 2.0**-40


class Subsample(NamedTuple):
    """Distinct rows in standardized units, with weights that sum to 1.

    Under least squares, one row represents all `counts` distinct rows with its x: y is their mean
    and `variances` their variance.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    variances: np.ndarray

    @property
    def capped_weights(self) -> np.ndarray:
        """The weights, capped at five times their mean so that no row decides a median."""
        capped = np.minimum(self.weights, 5.0 * self.counts / self.counts.sum()) + 1e-300
        return capped / capped.sum()

    def take_rows(self, row_count: int) -> Subsample:
        """Return the first `row_count` rows."""
        if row_count >= len(self.y):
            return self
        X, y, weights, counts, variances = (array[:row_count] for array in self)
        return Subsample(X, y, as_read_only(weights / weights.sum()), counts, variances)


class KeyedRows(NamedTuple):
    """The subsample before standardization, sorted by key."""

    keys: np.ndarray
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    variances: np.ndarray  # relative to the square of the target's largest deviation

    @property
    def rows(self) -> Dataset:
        return Dataset(self.X, self.y, self.weights)

    def standardize(self, scaler: Scaler, statistics: ColumnStatistics) -> Subsample:
        X, y, weights = scaler.standardize(self.rows, self.weights.sum())
        ranked = np.sort(X[:: len(X) // 256 + 1], axis=0)
        quartile_range = ranked[len(ranked) * 3 // 4] - ranked[len(ranked) // 4]
        grid = np.where((quartile_range > GRID**2) & (quartile_range < 0.01), FINE_GRID, GRID)
        # A target that is not centered keeps its relative precision, for a relative loss.
        y = np.rint(y / GRID) * GRID if scaler.offset else y.astype(np.float32).astype(float)
        weights = weights.astype(np.float32).astype(float)
        X, y, weights = map(as_read_only, (np.rint(X / grid) * grid, y, weights / weights.sum()))
        variances = self.variances * (statistics.max_deviation[-1] / scaler.scale) ** 2
        return Subsample(X, y, weights, self.counts, variances)


def draw_subsample(
    backend: Backend, statistics: ColumnStatistics, pool_targets: bool
) -> tuple[KeyedRows, bool]:
    """Return the subsample, and whether it has every row. `pool_targets` merges equal x."""
    requested = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(statistics.mean))
    fraction = requested / statistics.row_count
    while True:
        parts = list(backend.map(_draw_chunk, statistics, fraction, pool_targets))
        rows = parts[0]
        if len(parts) > 1:
            joined = KeyedRows(*map(np.concatenate, zip(*parts, strict=True)))
            rows = _merge_duplicates(joined, pool_targets, statistics.max_deviation[-1])
        if fraction >= 1 or len(rows.y) > requested / 2:
            return rows, fraction >= 1
        fraction *= requested / max(len(rows.y), 1)  # most rows were duplicates


def _draw_chunk(
    rows: Dataset, statistics: ColumnStatistics, fraction: float, pool_targets: bool
) -> KeyedRows:
    std = statistics.std
    scale = np.divide(1 / GRID, std, out=np.zeros_like(std), where=std > 0)
    arrays = statistics.mean, scale, _create_multipliers(len(scale))
    mean, scale, multipliers = (np.asarray(array, like=rows.X) for array in arrays)
    cells = rows.X - mean[:-1]
    cells *= scale[:-1]
    keys = np.rint(cells, out=cells).astype(np.int64) @ multipliers[:-1]
    if not pool_targets:
        keys += np.rint((rows.y - mean[-1]) * scale[-1]).astype(np.int64) * multipliers[-1]
    keys = _mix_bits(keys + multipliers[0])
    selected = np.flatnonzero(keys < int(fraction * 2.0**63)) if fraction < 1 else slice(None)
    keys, X, y, weights = (to_host(array[selected]) for array in (keys, *rows))
    keyed = KeyedRows(keys, X, y, weights, np.ones(len(y)), np.zeros(len(y)))
    return _merge_duplicates(keyed, pool_targets, statistics.max_deviation[-1])


@functools.cache
def _create_multipliers(count: int) -> np.ndarray:
    return _mix_bits(np.arange(1, count + 1) * 0x1E3779B97F4A7C15) | 1


def _mix_bits(keys: Array) -> Array:
    """Hash 64-bit integers to [0, 2⁶³) by xorshift-multiply rounds."""
    for multiplier in (0x3F58476D1CE4E5B9, 0x14D049BB133111EB):
        keys = (keys ^ (keys >> 29) & (2**35 - 1)) * multiplier
    return (keys ^ (keys >> 32) & (2**32 - 1)) & (2**63 - 1)


def _merge_duplicates(rows: KeyedRows, pool_targets: bool, max_deviation: float) -> KeyedRows:
    """Sort by key, and merge the rows that are equal: in x, or in x and y."""
    order = rows.keys.argsort()
    keys = rows.keys[order]
    if (keys[1:] != keys[:-1]).all():
        return KeyedRows(*(array.take(order, axis=0) for array in rows))
    order = np.lexsort((rows.y, rows.keys))
    keys, X, y, weights, counts, variances = (array.take(order, axis=0) for array in rows)
    is_new_x = np.append(True, (X[1:] != X[:-1]).any(axis=1))
    is_new_row = is_new_x | np.append(True, y[1:] != y[:-1])
    is_start = is_new_x if pool_targets else is_new_row
    starts = np.flatnonzero(is_start)
    group = is_start.cumsum() - 1
    total = np.add.reduceat(weights, starts)
    mean = y[starts] + np.add.reduceat(weights * (y - y[starts][group]), starts) / total
    variances = variances + ((y - mean[group]) / (max_deviation or 1.0)) ** 2
    counts = np.add.reduceat(counts - ~is_new_row, starts)
    variances = np.add.reduceat(weights * variances, starts) / total
    return KeyedRows(keys[starts], X[starts], mean, total, counts, variances)
