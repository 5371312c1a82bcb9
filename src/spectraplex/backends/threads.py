"""The back end for rows in memory: fixed chunks and a thread pool."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any

from spectraplex.backends.base import Backend
from spectraplex.backends.blas import limit_blas_in_thread
from spectraplex.core.validation import raise_invalid_parameter

_THREAD_NAME = "spectraplex"


class ThreadBackend(Backend):
    """Runs kernels on chunks in this process.

    The chunks do not depend on `n_jobs`, and results are combined in chunk order, so the thread
    count cannot change a result.
    """

    def __init__(self, chunks: Sequence[Any], n_jobs: int | None = None) -> None:
        self.chunks = chunks
        self.n_threads = count_threads(n_jobs)

    def map[Result](self, function: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        # A task that waited for its own pool could deadlock.
        is_nested = threading.current_thread().name.startswith(_THREAD_NAME)
        if self.n_threads == 1 or len(self.chunks) == 1 or is_nested:
            return (function(chunk, *arguments) for chunk in self.chunks)
        pool = _get_pool(self.n_threads, os.getpid())
        return pool.map(lambda chunk: function(chunk, *arguments), self.chunks)

    def derive(self, function: Callable[..., object], *arguments: object) -> Backend:
        return ThreadBackend(list(self.map(function, *arguments)), self.n_threads)


def count_threads(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`. -1 means all cores, -2 all but one, and so on.

    None means all cores, but in a joblib worker only that worker's allocation.
    """
    if n_jobs is None:
        return min(_count_cores(), _get_worker_thread_limit() or sys.maxsize)
    if not isinstance(n_jobs, Integral) or isinstance(n_jobs, bool) or n_jobs == 0:
        raise_invalid_parameter("n_jobs", n_jobs, "a nonzero integer", [None])
    return int(n_jobs) if n_jobs > 0 else max(1, _count_cores() + 1 + int(n_jobs))


def split_rows(n_rows: int, rows_per_chunk: int) -> list[slice]:
    """Split rows into the fewest chunks of at most `rows_per_chunk`, equal but for the last."""
    chunk_count = max(1, -(-n_rows // rows_per_chunk))
    length = -(-n_rows // chunk_count)
    return [slice(length * i, min(length * (i + 1), n_rows)) for i in range(chunk_count)]


@functools.cache
def _count_cores() -> int:
    from joblib import cpu_count  # respects affinity masks and container quotas

    return cpu_count()


def _get_worker_thread_limit() -> int | None:
    """Return the threads allowed in this joblib worker, or None outside one."""
    from joblib.parallel import get_active_backend

    if not get_active_backend()[0].nesting_level:
        return None
    # The process back end divides the cores among its workers through this variable.
    return int(os.environ.get("NUMBA_NUM_THREADS", 1))


@functools.cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return one pool per size and process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(thread_count, _THREAD_NAME, initializer=limit_blas_in_thread)
