"""Operations on rows that work in NumPy, CuPy and every library of the array API standard.

Exported modules embed this file.
"""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

# An array of any of these libraries.
AnyArray = Any


def get_namespace(array: AnyArray) -> ModuleType:
    """Return the module that computes with `array`. NumPy's functions dispatch to CuPy's."""
    if type(array) is np.ndarray:
        return np
    if type(array).__module__.startswith("torch"):
        return sys.modules["torch"]
    if hasattr(array, "__array_namespace__") and not hasattr(array, "__array_function__"):
        return array.__array_namespace__()
    return np


def convert_like(constant: np.ndarray, array: AnyArray) -> AnyArray:
    """Return `constant` in the library, and on the device, of `array`."""
    namespace = get_namespace(array)
    if namespace is np:
        return np.asarray(constant, like=array)
    device = getattr(array, "device", None)
    return namespace.asarray(constant.copy(), dtype=array.dtype, device=device)


def append_ones(rows: AnyArray) -> AnyArray:
    namespace = get_namespace(rows)
    concatenate = np.concatenate if namespace is np else namespace.concat
    return concatenate([rows, namespace.ones_like(rows[:, :1])], axis=1)


def take_columns(rows: AnyArray, indices: Sequence[int]) -> AnyArray:
    return get_namespace(rows).stack([rows[:, index] for index in indices], axis=1)


def expand_rows(lifted: AnyArray, basis_values: AnyArray) -> AnyArray:
    """Return the Kronecker product of each pair of rows, shape (n, (v + 1)·K)."""
    shape = (lifted.shape[0], lifted.shape[1] * basis_values.shape[1])
    return get_namespace(lifted).reshape(lifted[:, :, None] * basis_values[:, None, :], shape)
