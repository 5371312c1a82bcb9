import threading
from unittest import mock

import joblib
import pytest

from spectraplex.backends import threads
from spectraplex.backends.threads import ThreadBackend, count_threads, split_rows


def test_results_come_in_chunk_order_whichever_finishes_first():
    second_done = threading.Event()

    def run_task(chunk):
        second_done.wait(10) if chunk == "a" else second_done.set()
        return chunk, 1

    assert ThreadBackend(["a", "b"], 2).sum(run_task) == ("ab", 2)


def test_nested_backends_do_not_deadlock():
    assert ThreadBackend([1, 2, 3], 2).sum(lambda i: ThreadBackend([i, i], 2).sum(abs)) == 12


def test_slices_cover_the_rows_evenly():
    assert split_rows(10, 4) == [slice(0, 4), slice(4, 8), slice(8, 10)]


@pytest.mark.parametrize(
    ("n_jobs", "expected"), [(None, 8), (3, 3), (20, 20), (-1, 8), (-2, 7), (-999, 1)]
)
def test_thread_count_on_eight_cores(monkeypatch, n_jobs, expected):
    monkeypatch.setattr(threads, "_count_cores", lambda: 8)
    assert count_threads(n_jobs) == expected


@pytest.mark.parametrize("backend_name", ["threading", "loky"])
def test_joblib_workers_share_the_cores(monkeypatch, backend_name):
    def count_in_worker():
        with mock.patch.object(threads, "_count_cores", return_value=64):
            return count_threads(None), count_threads(5)

    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    expected = max(joblib.cpu_count() // 2, 1) if backend_name == "loky" else 1
    assert joblib.Parallel(2, backend_name)([joblib.delayed(count_in_worker)()]) == [(expected, 5)]
    assert joblib.Parallel(1)([joblib.delayed(count_in_worker)()]) == [(64, 5)]
