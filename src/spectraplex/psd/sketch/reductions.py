"""The two passes over a batch of rows, on any CPU back end: moments, then measurements."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.sources import create_backend
from spectraplex.core.arrays import as_features, as_matrix
from spectraplex.core.exceptions import InputError
from spectraplex.core.typing import DataLike
from spectraplex.psd.sketch.scales import get_divisors
from spectraplex.psd.sketch.sums import Moments, SketchProjections

_CHUNK_ELEMENTS = 1 << 21


class _RowChunk(NamedTuple):
    rows: np.ndarray


def open_rows(
    rows: DataLike, column_count: int | None, names: Sequence[str] | None, n_jobs: int | None
) -> Backend:
    """Validate the rows. If `column_count` is given, match their columns to `names`."""
    return create_backend(
        (rows, None, None),
        _validate_rows,
        column_count,
        names,
        chunk_cells=_CHUNK_ELEMENTS,
        n_jobs=n_jobs,
    )


def collect_rows(backend: Backend) -> np.ndarray:
    return np.vstack([chunk.rows for chunk in backend.map(_RowChunk._make)])


def compute_moments(backend: Backend) -> Moments:
    moments = functools.reduce(Moments.merge, backend.map(_compute_chunk_moments))
    if not np.isfinite(moments.sum_of_squares).all():
        raise InputError("the sum of squares of a column overflows; rescale the rows")
    return moments


def compute_measurements(
    backend: Backend, moments: Moments, scale: np.ndarray, projections: SketchProjections
) -> np.ndarray:
    """Return the measurements of the rows, centered at their own mean and divided by `scale`."""
    size = projections.column_count
    with limit_blas_threads():
        if size <= min(moments.row_count, projections.max_scatter_size, _CHUNK_ELEMENTS // size):
            return projections.measure_scatter(backend.sum(_compute_scatter, moments, scale))
        return backend.sum(_measure_chunk, moments, scale, projections)


def _validate_rows(
    rows: DataLike, _y: None, _weights: None, column_count: int | None, names: Sequence[str] | None
) -> _RowChunk:
    if column_count is None:
        return _RowChunk(as_matrix(rows))
    return _RowChunk(as_features(rows, column_count, names, "CovarianceSketch"))


def _compute_chunk_moments(chunk: _RowChunk) -> Moments:
    return Moments.from_rows(chunk.rows)


def _standardize_chunk(chunk: _RowChunk, moments: Moments, scale: np.ndarray) -> np.ndarray:
    rows = chunk.rows - moments.origin
    rows -= moments.offset
    rows /= get_divisors(scale)
    return rows


def _compute_scatter(chunk: _RowChunk, moments: Moments, scale: np.ndarray) -> np.ndarray:
    rows = _standardize_chunk(chunk, moments, scale)
    return rows.T @ rows


def _measure_chunk(
    chunk: _RowChunk, moments: Moments, scale: np.ndarray, projections: SketchProjections
) -> np.ndarray:
    return projections.measure_rows(_standardize_chunk(chunk, moments, scale))
