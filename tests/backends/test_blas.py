import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import scipy.linalg  # noqa: F401  (loads both BLAS libraries before they are counted)
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.threads import ThreadBackend


def get_thread_counts(_=None):
    """The counts of NumPy's and SciPy's BLAS. Solvers in other tests load serial builds too."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {
        pool["num_threads"]
        for pool in pools
        if Path(pool["filepath"]).parent.name in ("numpy.libs", "scipy.libs")
    }


pytestmark = pytest.mark.skipif(not get_thread_counts(), reason="requires the wheels' OpenBLAS")


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.fixture
def three_threads():
    """Three BLAS threads, with no open `threadpool_limits` block."""
    limiter = threadpool_limits(3)
    OpenBLASController.clear_controlling_thread()
    yield
    limiter.restore_original_limits()
    OpenBLASController.clear_controlling_thread()


def test_overlapping_fits_in_other_threads_are_limited_until_the_last_ends():
    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        before = [pool.submit(get_thread_counts).result() for pool in (one, other)]
        one.submit(first.__enter__).result()
        assert one.submit(get_thread_counts).result() == {1}
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(get_thread_counts).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert [pool.submit(get_thread_counts).result() for pool in (one, other)] == before


@pytest.mark.parametrize("user_limit", [1, 2])
@pytest.mark.parametrize("fit_starts_first", [True, False])
@pytest.mark.usefixtures("three_threads")
def test_overlapping_user_limit_is_undone(user_limit, fit_starts_first):
    fit = limit_blas_threads()
    with ThreadPoolExecutor(1) as pool:
        expected = get_thread_counts()
        if fit_starts_first:
            pool.submit(fit.__enter__).result()
        with threadpool_limits(user_limit):
            if fit_starts_first:
                pool.submit(fit.__exit__, None, None, None).result()
                assert get_thread_counts() == {user_limit}
            else:
                pool.submit(fit.__enter__).result()
        if not fit_starts_first:
            pool.submit(fit.__exit__, None, None, None).result()
        assert wait_until(lambda: get_thread_counts() == expected)


def test_pool_threads_are_limited():
    with limit_blas_threads():
        assert set().union(*ThreadBackend(range(4), 2).map(get_thread_counts)) == {1}


def test_users_can_set_limits_from_any_thread_afterwards():
    def get_limited_counts():
        with threadpool_limits(1):
            return get_thread_counts()

    with limit_blas_threads():
        pass
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_limited_counts).result() == {1}
