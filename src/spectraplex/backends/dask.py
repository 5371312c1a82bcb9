"""The back end for Dask: the active client, or the local scheduler if there is none."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from spectraplex.backends.base import Backend, sum_results
from spectraplex.backends.partitions import merge_column_chunks
from spectraplex.core.memory import get_available_memory
from spectraplex.core.typing import Array

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

# The fan-in of the tree reduction on the workers, which bounds what the client receives.
FAN_IN = 16
# Rows are persisted if they take at most this fraction of the workers' memory. A derived copy
# doubles that, and workers start to spill at 60%.
MAX_PERSISTED_FRACTION = 0.25


class DaskBackend(Backend):
    """Each partition is a lazy list of chunks, which Dask recomputes if its worker is lost.

    Attributes:
        keep: Whether the partitions are persisted. Otherwise each pass recomputes them.
    """

    def __init__(self, partitions: Sequence[Delayed], keep: bool) -> None:
        self.partitions = dask.persist(*partitions) if keep else partitions
        self.keep = keep

    def map[Result](self, function: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        return itertools.chain(*dask.compute(*self._create_tasks(list, function, arguments)))

    def derive(self, function: Callable[..., object], *arguments: object) -> Backend:
        return DaskBackend(self._create_tasks(list, function, arguments), self.keep)

    def sum[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        sums = self._create_tasks(sum_results, function, arguments)
        while len(sums) > FAN_IN:
            sums = list(
                map(dask.delayed(sum_results), itertools.batched(sums, FAN_IN, strict=False))
            )
        return sum_results(dask.compute(*sums))

    def _create_tasks(
        self, combine: Callable[..., object], function: Callable[..., object], arguments: tuple
    ) -> list[Delayed]:
        # Dask does not search the arguments of a partial for collections.
        task = dask.delayed(functools.partial(_combine_chunks, combine, function, arguments))
        return [task(partition) for partition in self.partitions]


def can_persist(byte_count: float) -> bool:
    """Whether rows of this size may stay in memory where the tasks run."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if hasattr(client, "scheduler_info"):
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        capacity = sum(worker["memory_limit"] or np.inf for worker in workers)
    else:
        capacity = get_available_memory()
    return byte_count <= MAX_PERSISTED_FRACTION * capacity


def map_lazily(function: Callable[..., Array], X: da.Array | dd.DataFrame) -> da.Array | dd.Series:
    """Return one number per row: a Dask array for an array, and a series for a frame."""
    if isinstance(X, da.Array):
        return merge_column_chunks(X).map_blocks(
            functools.partial(_evaluate_block, function),
            drop_axis=list(range(1, X.ndim)),
            meta=np.empty(0),
        )
    return X.map_partitions(functools.partial(_evaluate_frame, function), meta=(None, float))


def _combine_chunks(
    combine: Callable[..., object], function: Callable[..., object], arguments: tuple, chunks: list
) -> object:
    return combine(function(chunk, *arguments) for chunk in chunks)


def _evaluate_block(function: Callable[..., Array], rows: Array | pd.DataFrame) -> Array:
    return function(rows) if len(rows) else np.empty(0)


def _evaluate_frame(function: Callable[..., Array], frame: pd.DataFrame) -> pd.Series:
    import pandas as pd

    return pd.Series(_evaluate_block(function, frame), frame.index)
