"""A mock of CuPy on machines without a GPU, for use with Numba's CUDA simulator.

Its arrays compute with NumPy, and like CuPy's they reject operations with NumPy arrays, and
conversion to one without `get()`. Code that passes here therefore separates host and device data.
"""

import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# The only CuPy functions that accept NumPy arrays.
TRANSFER_FUNCTIONS = {"asarray", "array", "ascontiguousarray", "__getitem__"}


def unwrap(value, strict=True):
    if isinstance(value, ndarray):
        return value.data
    if isinstance(value, np.ndarray) and strict:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(unwrap(item, strict) for item in value)
    if isinstance(value, dict):
        return {key: unwrap(item, strict) for key, item in value.items()}
    return value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return tuple(map(wrap, value)) if isinstance(value, tuple) else value


def wrap_function(function):
    strict = function.__name__ not in TRANSFER_FUNCTIONS
    return lambda *values, **keywords: wrap(
        function(*unwrap(values, strict), **unwrap(keywords, strict))
    )


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"

    def __init__(self, data):
        self.data = data

    def get(self):
        return self.data.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *values, **keywords):
        return wrap_function(getattr(ufunc, method))(*values, **keywords)

    def __array_function__(self, function, array_types, values, keywords):
        return wrap_function(function)(*values, **keywords)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        attribute = getattr(self.data, name)
        return wrap_function(attribute) if callable(attribute) else wrap(attribute)

    def __getitem__(self, index):
        return wrap_function(self.data.__getitem__)(index)

    def __setitem__(self, index, value):
        self.data[unwrap(index, strict=False)] = unwrap(value)

    def __len__(self):
        return len(self.data)

    def __bool__(self):
        return bool(self.data)

    def __int__(self):
        return int(self.data)

    def __float__(self):
        return float(self.data)

    def __complex__(self):
        return complex(self.data)

    def __format__(self, format_spec):
        return format(self.data, format_spec)


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


def make_cupy(free_bytes=80e9):
    cupy = types.ModuleType("cupy")
    cupy.ndarray = ndarray
    cupy.asarray = lambda array, dtype=None: (
        array
        if isinstance(array, ndarray) and not dtype
        else wrap(np.array(unwrap(array, 0), dtype))
    )
    cupy.get_default_memory_pool = lambda: types.SimpleNamespace(free_bytes=lambda: 0)
    runtime = types.SimpleNamespace(
        getDeviceCount=lambda: 1,
        memGetInfo=lambda: (free_bytes, free_bytes),
        CUDARuntimeError=CUDARuntimeError,
    )
    cupy.cuda = types.SimpleNamespace(runtime=runtime)
    return cupy
