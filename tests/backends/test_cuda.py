import sys

import dask.array as da
import numpy as np
import pytest

from spectraplex import SpectrahedralRegressor
from spectraplex.backends.cuda import require_gpu
from tests.backends.simulated_gpu import CUDARuntimeError, make_cupy

X, y = np.arange(2000.0)[:, None], np.arange(2000.0)


@pytest.fixture
def install_cupy(monkeypatch):
    require_gpu.cache_clear()
    yield lambda module: monkeypatch.setitem(sys.modules, "cupy", module)
    require_gpu.cache_clear()


def test_a_missing_extra_is_named(install_cupy):
    install_cupy(None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[cuda\]"'):
        SpectrahedralRegressor(device="cuda").fit(X, y)


@pytest.mark.parametrize(("status", "cause"), [(100, "sees no GPU"), (35, "no NVIDIA driver")])
def test_a_missing_gpu_or_driver_is_named(install_cupy, status, cause):
    def count_devices():
        raise CUDARuntimeError(status)

    cupy = make_cupy()
    cupy.cuda.runtime.getDeviceCount = count_devices
    install_cupy(cupy)
    with pytest.raises(ValueError, match=cause):
        SpectrahedralRegressor(device="cuda").fit(X, y)


def test_data_that_does_not_fit_is_refused(install_cupy):
    install_cupy(make_cupy(free_bytes=60_000))
    with pytest.raises(ValueError, match=r"on the GPU, and .* is free; use 1,000 rows at most"):
        SpectrahedralRegressor(device="cuda").fit(X, y)


def test_rows_never_change_backend_implicitly(cupy):
    with pytest.raises(ValueError, match='CuPy array; use device="cuda"'):
        SpectrahedralRegressor().fit(cupy.asarray(X), y)
    with pytest.raises(ValueError, match="Dask workers run on CPUs"):
        SpectrahedralRegressor(device="cuda").fit(da.from_array(X), y)
