import os
import signal
import sys
import types

import numpy as np
import pytest
from hypothesis import settings

from benchmarks import harness
from spectraplex.backends.cuda import require_gpu
from tests.backends import simulated_gpu

CLUSTER_TIMEOUT_SECONDS = 180

try:
    HAS_GPU = bool(require_gpu())
except ModuleNotFoundError, ValueError:
    HAS_GPU = False
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def data_file():
    """A function that returns the path of a real data set, or skips the test if it is absent."""

    def find_data_file(name):
        try:
            return harness.get_data_path(name)
        except FileNotFoundError as missing:
            pytest.skip(str(missing))

    return find_data_file


@pytest.fixture
def cupy(monkeypatch):
    """CuPy if there is a GPU, and otherwise a mock, with kernels in Numba's simulator."""
    require_gpu.cache_clear()
    if not HAS_GPU:
        from numba.cuda.simulator.kernel import FakeCUDAKernel

        launch = FakeCUDAKernel.__call__

        def launch_on_device_arrays(kernel, *values):
            return launch(kernel, *(values if kernel._device else simulated_gpu.unwrap(values)))

        monkeypatch.setattr(FakeCUDAKernel, "__call__", launch_on_device_arrays)
        monkeypatch.setitem(sys.modules, "cupy", simulated_gpu.make_cupy())
        # The simulator starts a Python thread per GPU thread.
        monkeypatch.setattr("spectraplex.convex.kernels.cuda.THREADS_PER_BLOCK", 1)
        monkeypatch.setattr("spectraplex.convex.kernels.cuda.MAX_BLOCKS", 2)
    yield require_gpu()
    require_gpu.cache_clear()


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes. Their client is active only in the tests that request `client`."""
    from distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as local, Client(local, set_as_default=False) as own:
        yield own


@pytest.fixture
def client(cluster):
    """The cluster's client, with a timeout: Dask waits forever once its workers have died."""
    import dask

    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the cluster timed out"))
    signal.alarm(CLUSTER_TIMEOUT_SECONDS)
    with dask.config.set(scheduler=cluster), cluster.as_current():
        yield cluster
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture(params=["threads", "stream", "dask", "cluster", "cuda simulator", "cuda"])
def backend(request, tmp_path, monkeypatch):
    """Each back end: `backend.convert(array)` gives its input, to fit on `backend.device`."""
    name, device = request.param, "cpu"
    if name == "threads":
        convert = np.asarray
    elif name == "stream":
        monkeypatch.setattr("spectraplex.backends.sources.STREAMED_BYTES", 0)

        def convert(array):
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
            np.save(path, array)
            return np.load(path, mmap_mode="r")
    elif name in ("dask", "cluster"):
        import dask.array

        if name == "cluster":
            request.getfixturevalue("client")

        def convert(array):
            third = len(array) // 3
            return dask.array.from_array(array, {0: (third, 0, len(array) - third)})
    elif (name == "cuda") != HAS_GPU:
        pytest.skip("a GPU replaces the simulator" if HAS_GPU else "needs a GPU")
    else:
        convert, device = request.getfixturevalue("cupy").asarray, "cuda"
    return types.SimpleNamespace(name=name, convert=convert, device=device)
