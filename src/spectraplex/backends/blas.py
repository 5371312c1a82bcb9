"""Limits BLAS to one thread during a fit, so that only the back end's threads run in parallel."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_POLL_INTERVAL_SECONDS = 0.005


@functools.cache
def _find_libraries() -> tuple[ThreadpoolController, list[LibController]]:
    """Return the libraries with a limit per thread, and those with one per process."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS)

    libraries = ThreadpoolController().select(user_api="blas")
    per_thread = libraries.select(threading_layer="openmp", internal_api="mkl")  # either matches
    return per_thread, [
        library
        for library in libraries.lib_controllers
        if library not in per_thread.lib_controllers
    ]


def limit_blas_in_thread() -> contextlib.AbstractContextManager[object]:
    """Set the per-thread limits. Leaving the returned context restores them."""
    return _find_libraries()[0].limit(limits=1)


def _set_thread_counts(counts: dict[LibController, int]) -> None:
    """Set process-wide limits. threadpoolctl ignores all threads but the controlling one."""
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in counts.items():
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


def _is_user_limit_active() -> bool:
    """Whether a `threadpool_limits` block that began during a fit is still open."""
    thread = OpenBLASController._SHARED_STATE.controlling_thread
    return thread is not None and thread.is_alive()


class _SharedBlasLimit:
    """A reference-counted process-wide limit, shared by overlapping fits.

    A user's `threadpool_limits` block restores the count that it saw on entry. If it ends during
    a fit, its count is left in force. If it began during a fit, it will restore 1, so the original
    count is restored after it ends.
    """

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_counts: dict[LibController, int] = {}

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._reference_count == 0:
                counts = {library: library.num_threads for library in _find_libraries()[1]}
                self._original_counts = {key: count for key, count in counts.items() if count != 1}
                if self._original_counts:
                    _set_thread_counts(dict.fromkeys(self._original_counts, 1))
            self._reference_count += 1
        try:
            with limit_blas_in_thread():
                yield
        finally:
            if not self._try_release():
                threading.Thread(target=self._wait_and_release, daemon=True).start()

    def _try_release(self) -> bool:
        with self._lock:
            if self._reference_count == 1 and self._original_counts:
                if _is_user_limit_active():
                    return False
                counts = self._original_counts.items()
                _set_thread_counts({key: count for key, count in counts if key.num_threads == 1})
            self._reference_count -= 1
            return True

    def _wait_and_release(self) -> None:
        while not self._try_release():
            time.sleep(_POLL_INTERVAL_SECONDS)


limit_blas_threads = _SharedBlasLimit()
