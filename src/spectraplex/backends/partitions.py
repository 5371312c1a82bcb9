"""Pairing the rows of X, y and the weights when some of them are Dask collections.

Dask optimises each collection on its own, so columns of one frame get a shuffle each, and the row
order after a shuffle differs between computations. Frames are therefore zipped into one expression
before it is optimised.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from spectraplex.backends.base import check_row_count
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.labels import get_row_labels

# Arrays, frames, Dask collections, scalars or None, by parameter name.
type Columns = dict[str, Any]

# Key prefixes of the shuffles whose row order is not deterministic, and of their shared state.
_SHUFFLE_PREFIXES = ("diskshuffle-", "p2pshuffle-", "hashjoinp2p-")
_SHUFFLE_STATE_PREFIXES = ("zpartd-", "shuffle-barrier-")


def pair_partitions(columns: Columns) -> list[Delayed]:
    """Return, for each partition of the first column, a lazy dict of the same rows of each."""
    constants = {name: column for name, column in columns.items() if _is_scalar(column)}
    per_row = {name: column for name, column in columns.items() if name not in constants}
    partition_counts = {
        column.npartitions if _is_dask_frame(column) else None for column in per_row.values()
    }
    graphs: Sequence[object] = list(per_row.values())
    if len(partition_counts) == 1 and None not in partition_counts:
        groups = _zip_frames(list(per_row.values()))
    else:
        partitions = _repartition_columns(per_row)
        groups = list(zip(*partitions, strict=True))
        graphs = [column[0] for column in partitions]
    is_reordered = len(set(map(_find_shuffles, graphs))) > 1
    build = functools.partial(_build_partition, list(per_row), constants, is_reordered)
    return list(map(dask.delayed(build), groups))


def compute_columns(columns: Columns) -> Columns:
    """Return the columns with the Dask collections among them computed together."""
    lazy = {name: column for name, column in columns.items() if dask.is_dask_collection(column)}
    partitions = dask.compute(*pair_partitions(lazy))
    computed = columns | {name: _concatenate([part[name] for part in partitions]) for name in lazy}
    per_row = {name: column for name, column in computed.items() if not _is_scalar(column)}
    if len(per_row) > len(lazy) and any(map(_find_shuffles, lazy.values())):
        _check_unique_labels(per_row)
    return computed


def merge_column_chunks(array: da.Array) -> da.Array:
    """Return the array with each row in one chunk."""
    if max(array.numblocks[1:], default=1) == 1:
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def _is_scalar(column: object) -> bool:
    return column is None or np.isscalar(column) or getattr(column, "ndim", None) == 0


def _is_dask_frame(column: object) -> bool:
    return dask.is_dask_collection(column) and not isinstance(column, da.Array)


def _find_shuffles(column: Any) -> frozenset[str]:
    """Return the names of the non-deterministic shuffles that computing `column` runs."""
    if not dask.is_dask_collection(column):
        return frozenset()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in column.__dask_graph__()}
    if not any(name.startswith(_SHUFFLE_STATE_PREFIXES) for name in names):
        return frozenset()  # a persisted result keeps the name of its shuffle
    return frozenset(name for name in names if name.startswith(_SHUFFLE_PREFIXES))


def _zip_frames(frames: list[Any]) -> list[Any]:
    """Return a lazy tuple for each partition of frames that have equally many."""
    import dask.dataframe as dd

    zipped = dd.map_partitions(
        _pack_arguments,
        *frames,
        meta=(None, object),
        align_dataframes=False,
        enforce_metadata=False,
    )
    # Simplification drops unused columns, but may give one of the frames a shuffle of its own.
    simplified = zipped.simplify()
    if len(_find_shuffles(simplified)) == len(_find_shuffles(zipped)):
        zipped = simplified
    # Full optimisation would also merge small files, and so change the order of summation.
    fused = type(zipped)(zipped.expr.lower_completely().fuse())
    return fused.to_delayed(optimize_graph=False)


def _pack_arguments(*partitions: object) -> tuple[object, ...]:
    return partitions


def _repartition_columns(columns: Columns) -> list[list[Delayed]]:
    """Return each column's partitions, with the lengths of the first column's."""
    names = list(columns)
    reference, lengths = _split_column(columns[names[0]])
    result = [reference]
    for name in names[1:]:
        partitions, own_lengths = _split_column(columns[name])
        # If both lengths are unknown, validation refuses a pair of partitions that differ.
        if len(partitions) != len(reference) or own_lengths != lengths:
            lengths = lengths or _compute_lengths(reference)
            own_lengths = own_lengths or _compute_lengths(partitions)
            check_row_count(sum(lengths), name, sum(own_lengths))
            partitions = _repartition(partitions, own_lengths, lengths)
        result.append(partitions)
    return result


def _split_column(column: Any) -> tuple[list[Delayed], tuple[int, ...] | None]:
    """Return a column's partitions, and their lengths if those are known."""
    if _is_dask_frame(column):
        return column.simplify().to_delayed(optimize_graph=False), None
    if get_row_labels(column) is not None:
        return [dask.delayed(column, traverse=False)], (len(column),)
    array = column if isinstance(column, da.Array) else da.from_array(np.asarray(column))
    lengths = None if np.isnan(array.shape[0]) else array.chunks[0]
    # Task fusion would give each slice of a shuffled array its own copy of the shuffle's output.
    blocks = merge_column_chunks(array).to_delayed(optimize_graph=not _find_shuffles(array))
    return blocks.ravel().tolist(), lengths


def _compute_lengths(partitions: list[Delayed]) -> tuple[int, ...]:
    return dask.compute(*map(dask.delayed(len), partitions))


def _repartition(
    partitions: list[Delayed], lengths: Sequence[int], new_lengths: Sequence[int]
) -> list[Delayed]:
    offsets = np.cumsum([0, *lengths])
    result = []
    for start, stop in itertools.pairwise(np.cumsum([0, *new_lengths])):
        first = min(offsets.searchsorted(start, "right"), len(partitions)) - 1
        sources = partitions[first : max(offsets.searchsorted(stop), first + 1)]
        bounds = int(start - offsets[first]), int(stop - offsets[first])
        result.append(dask.delayed(_slice_rows)(sources, *bounds))
    return result


def _slice_rows(partitions: list[Any], start: int, stop: int) -> Any:
    rows = _concatenate(partitions)
    return getattr(rows, "iloc", rows)[start:stop].copy()


def _concatenate(partitions: list[Any]) -> Any:
    if len(partitions) == 1:
        return partitions[0]
    return pd.concat(partitions) if hasattr(partitions[0], "iloc") else np.concatenate(partitions)


def _build_partition(
    names: list[str], constants: Columns, is_reordered: bool, values: Sequence[object]
) -> Columns:
    columns = dict(zip(names, values, strict=True))
    if is_reordered:
        _check_unique_labels(columns)
    return columns | constants


def _check_unique_labels(columns: Columns) -> None:
    """Require equal, unique labels, the only evidence that separately shuffled rows are paired."""
    first, *others = columns
    index = get_row_labels(columns[first])
    for name in others:
        if (
            index is None
            or (isinstance(index, pd.RangeIndex) and len(index) > 1)  # reset after the shuffle
            or not index.is_unique
            or not index.equals(get_row_labels(columns[name]))
        ):
            raise InputError(
                Parameter(first),
                " and ",
                Parameter(name),
                " do not come from the same Dask shuffle (set_index, sort_values, shuffle or "
                "merge), whose row order differs between computations, and no unique index pairs "
                "them; pass columns of one Dask DataFrame, or call its persist() first",
            )
