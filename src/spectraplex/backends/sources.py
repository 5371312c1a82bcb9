"""Selection of the back end for a user's rows: threads, a memory map, Dask or a GPU."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from spectraplex.backends.base import Backend, check_row_count
from spectraplex.backends.cuda import (
    DEVICE_CHUNKS,
    CudaBackend,
    is_on_device,
    require_device_memory,
    require_gpu,
    to_device,
    to_host,
)
from spectraplex.backends.memmap import StreamingBackend
from spectraplex.backends.threads import ThreadBackend, count_threads, split_rows
from spectraplex.core.exceptions import InputError, Parameter, StructuredError
from spectraplex.core.labels import (
    LabelSummary,
    check_label_summaries,
    check_row_order,
    summarize_row_labels,
)
from spectraplex.core.typing import Array
from spectraplex.core.validation import check_choice

# A smaller memory map, such as joblib passes to its workers, is treated as an array.
STREAMED_BYTES = 64e6
# The elements of a memory map that `map_rows` reads at a time.
_BLOCK_CELLS = 2_000_000
_COLUMN_NAMES = ("X", "y", "sample_weight")

type _Columns = dict[str, Any]
type _Validator = Callable[[_Columns], Any]


class _PartitionSummary(NamedTuple):
    row_count: int
    byte_count: int  # after validation; 0 if no row has a positive weight
    labels: LabelSummary
    error: Exception | None = None


def is_dask(X: object) -> bool:
    """Whether X is a Dask collection. This does not import Dask."""
    return hasattr(X, "__dask_graph__")


def is_lazy(X: object) -> bool:
    """Whether the rows must not be read all at once."""
    return is_dask(X) or (isinstance(X, np.memmap) and X.nbytes > STREAMED_BYTES)


def load_paired_rows(**columns: object) -> tuple[Any, ...]:
    """Return the arguments, in order, for work in memory that pairs their rows by position.

    Dask collections are computed together, and other objects are returned unchanged. The keywords
    are the user's parameter names.

    Raises:
        InputError: If the indexes or a Dask shuffle show that the rows are not paired.
    """
    if any(map(is_dask, columns.values())):
        from spectraplex.backends.partitions import compute_columns

        columns = compute_columns(columns)
    check_row_order(**columns)
    return tuple(columns.values())


def create_backend(
    columns: tuple[object, object, object],
    check: Callable[..., Any],
    *arguments: object,
    chunk_cells: int,
    n_jobs: int | None,
    device: str = "cpu",
) -> Backend:
    """Return a back end with no empty chunk. Rows are paired as in `load_paired_rows`.

    Args:
        columns: The user's X, y, and weights or None.
        check: `check(X, y, weights, *arguments)` validates the values, and returns a named tuple
            of arrays with one item per row. It receives lazy rows one partition at a time.
        chunk_cells: The number of elements of the first array per chunk.
        n_jobs: The number of threads, for rows in this process.
        device: "cpu" or "cuda".
    """
    named = dict(zip(_COLUMN_NAMES, columns, strict=True))
    validate = functools.partial(_validate_columns, check, arguments)
    _check_execution(named["X"], n_jobs, device)
    if is_dask(named["X"]):
        return _create_dask_backend(named, validate, chunk_cells)
    named = dict(zip(named, load_paired_rows(**named), strict=True))
    if is_lazy(named["X"]) and device == "cpu":
        return _create_streaming_backend(named, validate, chunk_cells, n_jobs)
    arrays = validate(named)
    if device == "cpu":
        return ThreadBackend(_split_arrays(arrays, chunk_cells), n_jobs)
    require_device_memory(arrays)
    return CudaBackend(
        _split_arrays(arrays._make(map(to_device, arrays)), chunk_cells, DEVICE_CHUNKS)
    )


def map_rows(
    function: Callable[..., Array], X: Any, *arguments: object, n_jobs: int | None, device: str
) -> Any:
    """Return one number per row, in the same kind of array as X.

    `function(rows, *arguments, transfer, n_jobs)` validates a block of rows, and computes on
    `transfer(rows)`, which is on the requested device.
    """
    _check_execution(X, n_jobs, "cuda" if is_on_device(X) else device)
    if is_dask(X):
        from spectraplex.backends.dask import map_lazily

        return map_lazily(functools.partial(_call_on_worker, function, arguments), X)
    transfer = _transfer_to_device if device == "cuda" else _keep_rows
    if not is_lazy(X):
        values = function(X, *arguments, transfer, n_jobs)
        return values if is_on_device(X) else to_host(values)
    values = np.empty(len(X))
    for rows in split_rows(len(X), count_rows_per_chunk(X, _BLOCK_CELLS)):
        try:
            values[rows] = to_host(function(X[rows], *arguments, transfer, n_jobs))
        except StructuredError as error:
            raise error.offset_rows(rows.start) from None
    return values


def get_chunk_length(like: Array, n_rows: int, chunk_cells: int) -> int:
    """Return the row count of a CPU chunk. A GPU chunk is a multiple of it."""
    return split_rows(n_rows, count_rows_per_chunk(like, chunk_cells))[0].stop


def count_rows_per_chunk(array: Array, cells: int) -> int:
    """Return the number of rows of `array` that hold `cells` elements."""
    return max(cells // max(math.prod(array.shape[1:]), 1), 1)


def _check_execution(X: object, n_jobs: int | None, device: str) -> None:
    check_choice("device", device, ["cpu", "cuda"])
    if n_jobs is not None:
        count_threads(n_jobs)
    if device == "cpu" and is_on_device(X):
        raise InputError("X is a CuPy array; use ", Parameter("device", "cuda"), " or X.get()")
    if device == "cuda":
        if is_dask(X):
            raise InputError(
                "Dask workers run on CPUs; use ", Parameter("device", "cpu"), " or X.compute()"
            )
        require_gpu()


def _create_dask_backend(columns: _Columns, validate: _Validator, chunk_cells: int) -> Backend:
    import dask

    from spectraplex.backends.dask import DaskBackend, can_persist
    from spectraplex.backends.partitions import pair_partitions

    partitions = pair_partitions(columns)
    summarize = dask.delayed(functools.partial(_summarize_partition, validate))
    sizes = _check_partitions(dask.compute(*map(summarize, partitions)))
    load = dask.delayed(functools.partial(_load_partition, validate, chunk_cells))
    chunks = [load(partition) for partition, size in zip(partitions, sizes, strict=True) if size]
    return DaskBackend(chunks, can_persist(sum(sizes)))


def _create_streaming_backend(
    columns: _Columns, validate: _Validator, chunk_cells: int, n_jobs: int | None
) -> Backend:
    X = columns["X"]
    arrays = {name: np.asanyarray(column) for name, column in columns.items() if np.ndim(column)}
    for name, array in arrays.items():
        check_row_count(len(X), name, len(array))
    blocks = [
        columns | {name: array[rows] for name, array in arrays.items()}
        for rows in split_rows(len(X), count_rows_per_chunk(X, chunk_cells))
    ]
    summarize = functools.partial(_summarize_partition, validate)
    sizes = _check_partitions(ThreadBackend(blocks, n_jobs).map(summarize))
    nonempty = [block for block, size in zip(blocks, sizes, strict=True) if size]
    return StreamingBackend(ThreadBackend(nonempty, n_jobs), validate)


def _summarize_partition(validate: _Validator, columns: _Columns) -> _PartitionSummary:
    summary = _PartitionSummary(len(columns["X"]), 0, summarize_row_labels(columns))
    weights = columns["sample_weight"]
    if not summary.row_count or (weights is not None and (np.asarray(weights) == 0).all()):
        return summary
    try:
        return summary._replace(byte_count=sum(array.nbytes for array in validate(columns)))
    except (TypeError, ValueError) as error:
        return summary._replace(error=error)


def _check_partitions(results: Iterable[_PartitionSummary]) -> list[int]:
    """Return the partitions' byte counts, or raise the first error with its global row index."""
    summaries = []
    first_row = 0
    for summary in results:
        if error := summary.error:
            raise error.offset_rows(first_row) if isinstance(error, StructuredError) else error
        summaries.append(summary)
        first_row += summary.row_count
    check_label_summaries([summary.labels for summary in summaries])
    sizes = [summary.byte_count for summary in summaries]
    if not any(sizes):
        raise InputError(Parameter("X"), " has no row with a positive weight; give at least one")
    return sizes


def _validate_columns(check: Callable[..., Any], arguments: tuple, columns: _Columns) -> Any:
    return check(*(columns[name] for name in _COLUMN_NAMES), *arguments)


def _call_on_worker(function: Callable[..., Array], arguments: tuple, rows: object) -> Array:
    return function(rows, *arguments, _keep_rows, 1)


def _load_partition(validate: _Validator, chunk_cells: int, columns: _Columns) -> list[tuple]:
    return _split_arrays(validate(columns), chunk_cells)


def _split_arrays(arrays: Any, chunk_cells: int, length_factor: int = 1) -> list[tuple]:
    """Split a named tuple of arrays into chunks of the same type."""
    row_count = len(arrays[0])
    length = length_factor * get_chunk_length(arrays[0], row_count, chunk_cells)
    starts = range(0, row_count, length)
    return [arrays._make(array[start : start + length] for array in arrays) for start in starts]


def _keep_rows(rows: Array) -> Array:
    return rows


def _transfer_to_device(rows: Array) -> Array:
    require_device_memory([rows])
    return to_device(rows)
