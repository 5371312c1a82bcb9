"""Conversion of users' arrays and frames to validated NumPy arrays.

Results are C-contiguous, and share the user's memory where no conversion is required, so callers
must not write to them. Rows are zero-based. Some messages contain the phrases that scikit-learn's
estimator checks match.
"""

import cmath
from collections.abc import Callable, Sequence

import numpy as np

from spectraplex.core.exceptions import (
    InputError,
    InputTypeError,
    Location,
    Parameter,
    emit_warning,
)
from spectraplex.core.formatting import quote_name
from spectraplex.core.labels import get_column_names, select_columns
from spectraplex.core.typing import Array

# Searching for an invalid element in blocks bounds the memory of the masks.
_SEARCH_BLOCK_SIZE = 1 << 16


def as_array(
    values: object, name: str, *, allow_complex: bool = False, allow_nan: bool = False
) -> Array:
    """Return finite float64 values of any shape, or complex128 where allowed and given.

    Args:
        values: A list, array, series or frame.
        name: The parameter's name, for messages.
        allow_complex: Whether complex values are valid.
        allow_nan: Whether NaN may mark a missing value. Infinity is always invalid.
    """
    array = _convert_array(values, name, allow_complex)
    # A sum of squares is finite only if every term is, and takes one pass and no memory.
    if not cmath.isfinite(np.vdot(array, array)):
        index = _find_first(array, np.isinf if allow_nan else lambda block: ~np.isfinite(block))
        if index is not None:
            value = "NaN (missing)" if np.isnan(array[index]) else "infinite"
            raise InputError(
                _locate_element(name, _get_labels(values), index, value),
                "; drop the row or replace the value with a finite number",
            )
    return array


def as_matrix(X: object, name: str = "X", *, allow_complex: bool = False) -> Array:
    """Return finite values of shape (n, d), with n >= 1 and d >= 1."""
    array = as_array(X, name, allow_complex=allow_complex)
    if array.ndim != 2:
        raise InputError(
            Parameter(name),
            f" has shape {array.shape}, but requires one row per sample and one column per "
            "feature. Reshape your data: .reshape(-1, 1) for one feature, .reshape(1, -1) for one "
            "sample",
        )
    if array.size == 0:
        axis = "feature(s)" if len(array) else "sample(s)"
        raise InputError(
            Parameter(name),
            f" has 0 {axis} (shape={array.shape}) while a minimum of 1 is required.",
        )
    return array


def as_features(X: object, n_features: int, names: Sequence[str] | None, owner: str) -> Array:
    """Return rows of shape (n, n_features) to predict at. Columns are matched by label."""
    array = as_matrix(select_columns(X, names))
    if array.shape[1] != n_features:
        raise InputError(
            Parameter("X"),
            f" has {array.shape[1]} features, but {owner} is expecting {n_features} features as "
            "input; pass the columns that it was fitted on",
        )
    return array


def as_target(y: object, n_rows: int, name: str = "y") -> Array:
    """Return finite values of shape (n_rows,). A single column is flattened, with a warning."""
    if y is None:
        raise InputError(
            "the fit requires ", Parameter(name), " to be passed, but the target y is None"
        )
    array = as_array(y, name)
    if array.shape == (n_rows, 1):
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected; pass y.ravel()"
        emit_warning(DataConversionWarning, message)
        return array[:, 0]
    _check_length(array, n_rows, name)
    return array


def as_weights(weights: object, n_rows: int, name: str = "sample_weight") -> Array | None:
    """Return finite frequencies >= 0 of shape (n_rows,), not all zero, or None for None."""
    if weights is None:
        return None
    array = as_array(weights, name)
    if array.ndim == 0:
        array = np.full(n_rows, array)
    _check_length(array, n_rows, name)
    if (index := _find_first(array, lambda block: block < 0)) is not None:
        raise InputError(
            _locate_element(name, _get_labels(weights), index, f"{array[index]:g}"),
            ", but a weight is the frequency of its row; use a value >= 0",
        )
    if not array.any():
        raise InputError(
            "every weight in ", Parameter(name), " is zero; give some rows a positive weight"
        )
    return array


def check_positive(
    array: Array, name: str, reason: str, names: Sequence[str] | None = None
) -> None:
    """Require values > 0.

    Args:
        array: Finite values, of shape (n,) or (n, d).
        name: The parameter's name.
        reason: Why they must be positive, and the remedy: text, or a `Message` with parameters.
        names: The column labels, if any.
    """
    if array.size and array.min() <= 0:
        index = _find_first(array, lambda block: block <= 0)
        assert index is not None
        location = _locate_element(name, names, index, f"{array[index]:g}")
        raise InputError(location, ", and ", reason)


def _convert_array(values: object, name: str, allow_complex: bool) -> Array:
    array: Array
    if type(values) is np.ndarray or type(values).__module__.startswith("cupy"):
        array = values  # type: ignore[assignment]
    elif hasattr(type(values), "nnz"):
        raise InputTypeError(
            Parameter(name), f" is sparse, but a dense array is required; pass {name}.toarray()"
        )
    elif isinstance(values, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    else:
        try:
            array = np.asarray(values)
        except ValueError as error:
            message = " is ragged; give every row the same length"
            raise InputError(Parameter(name), message) from error
    if isinstance(array, np.ndarray) and not array.flags.aligned:
        array = array.copy()  # Dask produces unaligned arrays, which crash some BLAS kernels
    if array.dtype.kind in "OUST":
        array = _convert_objects(array, name, _get_labels(values))
    if array.dtype.kind == "c":
        if not allow_complex:
            raise InputError("Complex data not supported: ", Parameter(name), " must be real")
        return np.asarray(array, np.complex128, order="C", like=array)
    if array.dtype.kind not in "fiub":
        raise InputTypeError(Parameter(name), f" has dtype {array.dtype}; convert it to numbers")
    return np.asarray(array, np.float64, order="C", like=array)


def _convert_objects(array: Array, name: str, labels: Sequence[str] | None) -> Array:
    """Convert Python objects, which frames with mixed or nullable columns contain, to numbers."""
    numbers: list[complex | np.complex64] = []
    for offset, cell in enumerate(array.ravel().tolist()):
        try:
            if cell is None or type(cell).__name__ == "NAType":
                numbers.append(np.nan)
            else:
                numbers.append(cell if isinstance(cell, complex | np.complex64) else float(cell))
        except (TypeError, ValueError, OverflowError) as error:
            index = _unravel_index(offset, array.shape)
            location = _locate_element(name, labels, index, quote_name(cell))
            message = ", which is not a number; encode it as one or drop the column"
            if isinstance(error, TypeError):
                raise InputTypeError(location, f"{message} ({error})") from error
            raise InputError(location, message) from error
    return np.array(numbers).reshape(array.shape)


def _check_length(array: Array, row_count: int, name: str) -> None:
    if array.shape != (row_count,):
        raise InputError(
            Parameter(name),
            f" has shape {array.shape}, but there are {row_count} rows; give one value per row",
        )


def _find_first(array: Array, predicate: Callable[[Array], Array]) -> tuple[int, ...] | None:
    """Return the index of the first element that satisfies `predicate`."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _SEARCH_BLOCK_SIZE):
        mask = predicate(flat[start : start + _SEARCH_BLOCK_SIZE])
        if mask.any():
            return _unravel_index(start + int(mask.argmax()), array.shape)
    return None


def _unravel_index(offset: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(offset, shape)))


def _get_labels(values: object) -> Sequence[str] | None:
    """Return a series' name or a frame's column labels."""
    label = getattr(values, "name", None)
    return [label] if isinstance(label, str) and label else get_column_names(values)


def _locate_element(
    name: str, labels: Sequence[str] | None, index: tuple[int, ...], value: str
) -> Location:
    label = labels[index[1] if len(index) == 2 else 0] if labels else None
    return Location(name, index, value, label)
