"""Conversion between a user's labelled square matrices and Hermitian arrays."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import quote_name
from spectraplex.core.labels import find_label_indices, get_column_names, get_row_labels
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import DataLike
from spectraplex.psd.algebra import conjugate_transpose

# An eigendecomposition of this size takes minutes.
MAX_SIZE = 10_000
# The peak memory of a plain repair, in copies of the matrix.
_PEAK_MATRIX_COUNT = 10
# The relative difference between mirrored entries that rounding to single precision explains.
_MAX_ASYMMETRY = 1e-5


class LabeledMatrix:
    """The user's matrix, with its rows in the order of its columns.

    Attributes:
        entries: Hermitian, with NaN at the missing entries.
        labels: The column labels, or the indices.
    """

    def __init__(self, matrix: DataLike) -> None:
        if hasattr(matrix, "shape"):
            _check_shape(matrix.shape)
        values = as_array(matrix, "matrix", allow_complex=True, allow_nan=True)
        _check_shape(values.shape)
        self._names = get_column_names(matrix)
        self._row_order = _find_row_order(matrix)
        # Only the type and the labels are kept, since the user may change the frame later.
        self._frame_type: Any = type(matrix)
        self._axes = getattr(matrix, "axes", None) if hasattr(matrix, "iloc") else None
        self.labels: Sequence[Hashable] = (
            list(self._axes[1]) if self._axes else self._names or range(len(values))
        )
        self.entries = self._symmetrize(values[self._row_order])

    def describe_entry(self, row: int | np.integer, column: int | np.integer) -> str:
        labels = (self.labels[int(row)], self.labels[int(column)])
        return (
            f"entry [{', '.join(quote_name(x) if isinstance(x, str) else str(x) for x in labels)}]"
        )

    def align(self, name: str, matrix: DataLike) -> np.ndarray:
        """Return a real matrix of the same layout in this order. NaN takes its mirrored entry."""
        values = _convert_extended_reals(matrix, name)
        if values.shape != self.entries.shape:
            raise InputError(
                Parameter(name),
                f" has shape {values.shape}, but the matrix has shape {self.entries.shape}; give "
                "one value per entry",
            )
        names = get_column_names(matrix)
        try:
            order = None if names is None else find_label_indices(names, self._names)
        except ValueError as error:
            message = f" does not have the labels of the matrix: {error}"
            raise InputError(Parameter(name), message) from None
        # An unlabelled array has the row order of the user's matrix.
        values = values[self._row_order if names is None else _find_row_order(matrix)]
        if order is not None:
            values = values[np.ix_(order, order)]
        return np.where(np.isnan(values), values.T, values)

    def restore(self, matrix: np.ndarray) -> Any:
        """Return `matrix` with the type, the labels and the row order of the user's."""
        if isinstance(self._row_order, np.ndarray):
            matrix = matrix[np.argsort(self._row_order)]
        if self._axes:
            return self._frame_type(matrix, *self._axes)
        if self._names is None:
            return matrix
        constructor = getattr(self._frame_type, "from_pydict", self._frame_type)
        return constructor(dict(zip(self._names, matrix.T, strict=True)))

    def _symmetrize(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of each entry and its mirrored entry, or the one that is known."""
        mirrored = np.array(conjugate_transpose(values), order="C")
        if np.array_equal(values, mirrored):
            return mirrored
        if np.isnan(values).all():
            raise InputError("every entry of the matrix is NaN (missing); give at least one")
        roots = np.sqrt(np.nan_to_num(abs(values.diagonal()), nan=np.nanmax(abs(values))))
        scales = np.maximum(np.outer(roots, roots), abs(values))
        if (differs := abs(values - mirrored) > _MAX_ASYMMETRY * scales).any():
            row, column = np.argwhere(differs)[0]
            raise InputError(
                f"{self.describe_entry(row, column)} is {values[row, column]:g}, but "
                f"{self.describe_entry(column, row)} is {values[column, row]:g}; average the two, "
                "or set one of them to NaN"
            )
        mean = values / 2 + mirrored / 2
        return np.where(np.isnan(values), mirrored, np.where(np.isnan(mirrored), values, mean))


def _convert_extended_reals(matrix: DataLike, name: str) -> np.ndarray:
    """Convert like `as_array`, and also accept infinities."""
    try:
        return as_array(matrix, name, allow_nan=True)
    except InputError as error:
        if error.value != "infinite":
            raise
    if hasattr(matrix, "iloc"):
        return matrix.to_numpy(float, na_value=np.nan)  # type: ignore[union-attr]
    return np.ma.filled(np.ma.asarray(matrix, float), np.nan)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(
            f"the matrix has shape {shape}; it must be square, with any row labels as its index"
        )
    hint = "fit a factor to the known entries with TraceRegressor and designs.Entries"
    if shape[0] > MAX_SIZE:
        raise InputError(f"the matrix has {shape[0]:,} rows, and the limit is {MAX_SIZE:,}; {hint}")
    check_memory(8 * _PEAK_MATRIX_COUNT * shape[0] ** 2, f"completing {shape[0]:,} rows", hint)


def _find_row_order(frame: DataLike) -> np.ndarray | slice:
    """Match the rows by label if they have the labels of the columns, and otherwise by position."""
    names = get_column_names(frame)
    row_labels = get_row_labels(frame)
    if names is None or row_labels is None:
        return slice(None)
    indices = {str(label): index for index, label in enumerate(row_labels)}
    if len(indices) < len(names) or indices.keys() != set(names):
        return slice(None)
    return np.array([indices[name] for name in names])
