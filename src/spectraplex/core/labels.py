"""Row and column labels of users' tables.

Columns are matched by label. Rows are paired by position, and objects whose indexes show that
this pairing is wrong are refused.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import find_column

if TYPE_CHECKING:
    import pandas as pd


def get_column_names(frame: object) -> tuple[str, ...] | None:
    """Return the column labels of a pandas, Polars, PyArrow or Dask table, as strings.

    The result is None for arrays, and for repeated labels that are not strings, which
    concatenating unlabelled frames produces.
    """
    labels = _get_column_labels(frame)
    if labels is None:
        return None
    names = tuple(map(str, labels))
    is_labelled = len(set(names)) == len(names) or all(isinstance(label, str) for label in labels)
    return names if is_labelled else None


def find_label_indices(labels: Iterable[Hashable], names: Sequence[str] | None) -> list[int] | None:
    """Return the index in `labels` of each of `names`, or None to match by position.

    pandas' default labels 0, 1, … are matched by position, unless the other side has them too.
    """
    present = tuple(map(str, labels))
    if names is None or present == tuple(names):
        return None
    if _is_default(present) and not set(names) <= set(present):
        return None
    if _is_default(names) and not any(label.isdecimal() for label in present):
        return None
    return [find_column(name, present) for name in names]


def select_columns(frame: Any, names: Sequence[str] | None) -> Any:
    """Return the columns of `frame` with these names, in order. Unlabelled data is unchanged."""
    present = get_column_names(frame)
    if present is None or (indices := find_label_indices(present, names)) is None:
        return frame
    if hasattr(frame, "iloc"):
        return frame.iloc[:, indices]
    return frame.select([present[index] for index in indices])


def get_row_labels(values: object) -> pd.Index | None:
    """Return the index of a pandas object in memory, or the `row_labels` of a design."""
    if hasattr(values, "iloc") and not hasattr(values, "__dask_graph__"):
        return getattr(values, "index", None)
    return getattr(values, "row_labels", None)


def check_row_order(**columns: object) -> None:
    """Refuse objects whose indexes hold the same labels in different orders.

    The keywords are the user's parameter names. Objects without an index are ignored.
    """
    indexes = _get_indexes(columns)
    if _find_unequal_pairs(indexes):
        check_label_summaries([summarize_row_labels(columns)])


class LabelSummary(NamedTuple):
    """The indexes of one partition.

    Attributes:
        checksums: For each parameter, a sum of hashes, which does not depend on the order.
        unequal_pairs: The pairs of parameters whose indexes are not equal.
    """

    checksums: dict[str, int]
    unequal_pairs: set[tuple[str, str]]


def summarize_row_labels(columns: dict[str, object]) -> LabelSummary:
    indexes = _get_indexes(columns)
    if len(indexes) < 2:
        return LabelSummary({}, set())
    checksums = {name: _compute_checksum(index) for name, index in indexes.items()}
    return LabelSummary(checksums, _find_unequal_pairs(indexes))


def check_label_summaries(summaries: Sequence[LabelSummary]) -> None:
    """Apply `check_row_order` to the concatenation of the summarised partitions."""
    for first, second in sorted({pair for summary in summaries for pair in summary.unequal_pairs}):
        difference = sum(checksums[first] - checksums[second] for checksums, _ in summaries)
        if difference % 2**64 == 0:
            raise InputError(
                Parameter(first),
                " and ",
                Parameter(second),
                " have the same index labels in different orders, and rows are paired by "
                f"position; take both from one frame, reorder with {second}.loc[{first}.index], or "
                f"pass {second}.values to ignore the index",
            )


def _get_column_labels(frame: object) -> tuple[Hashable, ...] | None:
    # PyArrow's `columns` holds the data, and pandas would return a column named "column_names".
    attribute = "column_names" if hasattr(type(frame), "column_names") else "columns"
    return tuple(getattr(frame, attribute)) if hasattr(type(frame), attribute) else None


def _is_default(names: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(names))


def _get_indexes(columns: dict[str, object]) -> dict[str, pd.Index]:
    indexes = {name: get_row_labels(values) for name, values in columns.items()}
    return {name: index for name, index in indexes.items() if index is not None}


def _find_unequal_pairs(indexes: dict[str, pd.Index]) -> set[tuple[str, str]]:
    return {
        (first, second)
        for (first, left), (second, right) in itertools.combinations(indexes.items(), 2)
        if not left.equals(right) and not left.astype(object).equals(right.astype(object))
    }


def _compute_checksum(index: pd.Index) -> int:
    """Sum the labels' hashes modulo 2**64. Equal labels of different dtypes hash equally."""
    import pandas as pd

    levels = {}
    for number in range(index.nlevels):
        level = index.get_level_values(number)
        if level.dtype == "category":
            level = pd.Index(np.asarray(level))
        level = level.infer_objects()
        if level.dtype.kind in "iuf":
            level = level.astype(float)
        levels[number] = level.as_unit("ns") if hasattr(level, "as_unit") else level
    return int(pd.util.hash_pandas_object(pd.DataFrame(levels), index=False).to_numpy().sum())
