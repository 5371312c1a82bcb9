"""Ranges, weighted moments and weighted quantiles of the training columns."""

from typing import NamedTuple

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.core.exceptions import InputError
from spectraplex.core.typing import Array

MAX_COLUMN_RANGE = 1e150


class ColumnStatistics(NamedTuple):
    """The ranges and weighted moments of the columns: the d features, then the target.

    `products` holds the mean products of (column - mean) / max_deviation, which cannot overflow.
    """

    row_count: int
    total_weight: float
    lower: np.ndarray
    upper: np.ndarray
    mean: np.ndarray
    max_deviation: np.ndarray
    products: np.ndarray

    @property
    def std(self) -> np.ndarray:
        return self.max_deviation * np.sqrt(self.products.diagonal())


def compute_column_statistics(backend: Backend) -> ColumnStatistics:
    """Make one pass over chunks of features, targets and positive weights."""
    parts = list(backend.map(_compute_chunk_statistics))
    if not all(part.max_deviation.max() < MAX_COLUMN_RANGE for part in parts):
        raise InputError(
            f"a column's values differ by more than {MAX_COLUMN_RANGE:g}, so their squares "
            "overflow; divide the column by a power of ten"
        )
    if len(parts) == 1:
        return parts[0]
    counts, weights, lowers, uppers, means, deviations, products = map(
        np.array, zip(*parts, strict=True)
    )
    fractions = weights / weights.sum()
    mean = means[0] + fractions @ (means - means[0])
    max_deviation = (deviations + abs(means - mean)).max(axis=0)
    unit = np.where(max_deviation > 0, max_deviation, 1.0)
    offsets = (means - mean) / unit
    within = np.einsum("c,ci,cij,cj->ij", fractions, deviations / unit, products, deviations / unit)
    between = offsets.T * fractions @ offsets
    bounds = lowers.min(axis=0), uppers.max(axis=0)
    return ColumnStatistics(
        int(counts.sum()), weights.sum(), *bounds, mean, max_deviation, within + between
    )


def compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float = 0.5) -> float:
    order = values.argsort()
    cumulative = weights[order].cumsum()
    # The threshold is just below `level`, so that rounding cannot decide between two values.
    return float(values[order[cumulative.searchsorted(cumulative[-1] * (level - 1e-9))]])


@np.errstate(over="ignore", invalid="ignore")  # the caller refuses such values
def _compute_chunk_statistics(rows: tuple[Array, Array, Array]) -> ColumnStatistics:
    X, y, weights = rows
    # Transposed, since NumPy is slow along a short last axis.
    columns = np.empty_like(y, shape=(X.shape[1] + 1, len(y)))
    columns[:-1] = X.T
    columns[-1] = y
    lower = columns.min(axis=1)
    upper = columns.max(axis=1)
    total_weight = weights.sum()
    fractions = weights / total_weight
    origin = columns[:, 0].copy()  # leaves a constant column exactly zero
    columns -= origin[:, None]
    offset = columns @ fractions
    columns -= offset[:, None]
    deviation = np.maximum(upper - origin - offset, offset - (lower - origin))
    columns /= (deviation + (deviation == 0))[:, None]
    columns *= np.sqrt(fractions)
    return ColumnStatistics(
        len(y), total_weight, lower, upper, origin + offset, deviation, columns @ columns.T
    )
