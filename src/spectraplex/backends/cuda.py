"""The back end for a GPU: chunks are CuPy arrays, and only kernels' results reach the host."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from numpy.typing import ArrayLike

from spectraplex.backends.base import Backend, sum_results
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.optional import import_optional
from spectraplex.core.typing import Array

# CPU chunks per GPU chunk, which makes the launch overhead negligible.
DEVICE_CHUNKS = 128
# Device memory per byte of input: the rows, a derived copy, and workspace.
_MEMORY_FACTOR = 2.5
_CUDA_ERROR_NO_DEVICE = 100


class CudaBackend(Backend):
    """Runs kernels on chunks that stay on the GPU."""

    def __init__(self, chunks: Sequence[Any]) -> None:
        self.chunks = chunks

    def map[Result](self, function: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        return (to_host(function(chunk, *arguments)) for chunk in self.chunks)

    def sum[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        return to_host(self.sum_in_place(function, *arguments))

    def sum_in_place[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        return sum_results(function(chunk, *arguments) for chunk in self.chunks)

    def derive(self, function: Callable[..., object], *arguments: object) -> Backend:
        return CudaBackend([function(chunk, *arguments) for chunk in self.chunks])


def is_on_device(array: object) -> bool:
    """Whether `array` is a CuPy array. This does not import CuPy."""
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def to_device(array: ArrayLike) -> Array:
    return require_gpu().asarray(array)


def to_host(value: Any) -> Any:
    """Return `value` with each CuPy array, at any depth of tuples, copied to NumPy."""
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(to_host, value))
    return value.get()[()] if is_on_device(value) else value


@functools.cache
def require_gpu() -> ModuleType:
    """Return CuPy, or raise an error if no GPU is usable."""
    cupy = import_optional("cupy", "cuda")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        cause = (
            "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES and nvidia-smi"
            if error.status == _CUDA_ERROR_NO_DEVICE
            else f"no NVIDIA driver works ({error}); install one that supports CUDA 12"
        )
        raise InputError(
            Parameter("device", "cuda"),
            f" requires a GPU, but {cause}, or use ",
            Parameter("device", "cpu"),
        ) from error
    return cupy


def require_device_memory(arrays: Sequence[Array]) -> None:
    """Refuse rows whose working set exceeds the free memory of the GPU."""
    cupy = require_gpu()
    required = sum(array.nbytes * (_MEMORY_FACTOR - is_on_device(array)) for array in arrays)
    free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    if required > free:
        raise InputError(
            f"the data needs about {required / 1e9:.3g} GB on the GPU, and {free / 1e9:.3g} GB is "
            f"free; use {int(len(arrays[0]) * free / required):,} rows at most, or ",
            Parameter("device", "cpu"),
        )
