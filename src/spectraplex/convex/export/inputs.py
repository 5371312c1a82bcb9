"""Splitting an input into one entry for each feature. Exported modules embed this file."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from spectraplex.convex.definition import FunctionDefinition
from spectraplex.core.exceptions import InputError
from spectraplex.core.labels import find_label_indices

# An object of a modelling language, or a container of such objects, numbers and levels.
Symbolic = Any


def detect_language(x: Symbolic) -> str | None:
    """Return the modelling language of x, or of the first symbol within it."""
    package = type(x).__module__.partition(".")[0]
    if package in ("cvxpy", "pyomo", "casadi", "gpkit"):
        return package
    if isinstance(x, np.ndarray) and x.dtype == object:
        x = x.tolist()
    if isinstance(x, Mapping | list | tuple):
        entries = x.values() if isinstance(x, Mapping) else x
        return next(filter(None, map(detect_language, entries)), None)
    return None


def split_features(function: FunctionDefinition, x: Symbolic) -> list[Symbolic]:
    """Return d entries, each a scalar or a sequence with one item for each row.

    Labelled inputs are matched by label. A list of lists, arrays or mappings is a list of rows.
    """
    row_types = list | tuple | np.ndarray | Mapping
    if hasattr(x, "is_vector") and hasattr(x, "numel"):  # a CasADi matrix
        matrix = x.T if x.shape[1] == 1 < function.n_features else x
        entries = [matrix[:, index] for index in range(matrix.shape[1])]
    elif hasattr(x, "keys") or hasattr(x, "columns"):
        entries = _select_by_label(function, x)
    elif not isinstance(x, list | tuple):
        is_array = hasattr(x, "__array__") and not type(x).__module__.startswith("pyomo")
        entries = list(np.atleast_1d(np.asarray(x)).T) if is_array else [x]
    elif len(x) and all(isinstance(row, row_types) for row in x):
        rows = [split_features(function, row) for row in x]
        entries = [list(column) for column in zip(*rows, strict=True)]
    else:
        entries = list(x)
    if len(entries) != function.n_features:
        raise InputError(
            f"the function has {function.n_features} features, and {len(entries)} values were "
            "given; pass one for each feature"
        )
    _check_row_order(entries)
    return entries


def convert_entry(function: FunctionDefinition, index: int, entry: Symbolic) -> Symbolic:
    """Return numbers and levels as an encoded array of shape () or (n,), and symbols unchanged."""
    name = function.describe_feature(index)
    if detect_language(entry):
        if index in function.categorical:
            raise InputError(f"{name} is categorical; pass its level, not a symbol")
        return entry
    if index in function.categorical:
        return function.encode_levels(index, entry)
    values = np.asarray(entry, dtype=float)
    is_logarithmic = function.log_x and index in function.variable_indices
    if values.ndim > 1 or not np.isfinite(values).all() or (is_logarithmic and (values <= 0).any()):
        kind = "finite, positive" if is_logarithmic else "finite"
        raise InputError(f"{name} must be a {kind} number, or a vector of such numbers")
    return values


def get_row_count(lengths: list[int]) -> int:
    """Return the common length of the entries. Length 1 is broadcast."""
    if len(set(lengths) - {1}) > 1:
        raise InputError(f"the features have {lengths} values; give each 1, or one for each row")
    return max(lengths, key=lambda length: length != 1)


def _check_row_order(entries: list[Symbolic]) -> None:
    """Refuse Series, mappings or Pyomo components that order the same row labels differently."""
    labelled = [entry for entry in entries if hasattr(entry, "keys")]
    for first, second in itertools.pairwise(labelled):
        if hasattr(first, "iloc") and first.index.equals(second.keys()):
            continue
        labels = [list(first.keys()), list(second.keys())]
        if labels[0] != labels[1] and set(labels[0]) == set(labels[1]):
            raise InputError(
                "two features have the same row labels in different orders, and rows are paired by "
                "position; give them one index"
            )


def _select_by_label(function: FunctionDefinition, x: Symbolic) -> list[Symbolic]:
    is_component = type(x).__module__.startswith("pyomo")
    if is_component and x.dim() > 1:
        rows: dict[object, dict[object, Symbolic]] = {}
        for (*row, label), entry in x.items():
            rows.setdefault(tuple(row), {})[label] = entry
        columns = {label: [row[label] for row in rows.values()] for label in rows[tuple(row)]}
    else:
        columns = x
    # PyArrow's `columns` holds the data.
    attribute = next((name for name in ("column_names", "columns") if hasattr(type(x), name)), None)
    labels = list(getattr(x, attribute) if attribute else columns.keys())
    names = function.feature_names
    if names is None and attribute is None and set(labels) == set(range(function.n_features)):
        names = tuple(map(str, range(function.n_features)))
    # Pyomo's index sets, such as RangeSet(d), count from 1 and are not labels.
    is_counted = is_component and not any(isinstance(label, str) for label in labels)
    if is_counted and not set(names or ()) <= set(map(str, labels)):
        names = None
    indices = find_label_indices(labels, names) or range(len(labels))
    if hasattr(x, "iloc"):
        return [x.iloc[:, index] if attribute else x.iloc[index] for index in indices]
    return [columns[labels[index]] for index in indices]
