"""Small operations on real or complex matrices, for NumPy and CuPy arrays alike."""

import numpy as np

from spectraplex.backends.cuda import is_on_device, to_device, to_host
from spectraplex.core.typing import Array


def real_view(array: Array) -> Array:
    """View a contiguous array with each complex number as two reals, which preserves Re⟨a, b⟩."""
    return array.view(array.real.dtype) if array.dtype.kind == "c" else array


def get_single_dtype(dtype: np.dtype) -> np.dtype:
    """Return the single-precision type of the same field."""
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32)


def real_inner_product(left: Array, right: Array) -> float:
    """Return Re tr(leftᴴ right)."""
    return float(np.vdot(left, right).real)


def squared_norm(array: Array) -> float:
    """Return the squared Frobenius norm."""
    return float(np.vdot(array, array).real)


def conjugate_transpose(matrix: Array) -> Array:
    """Return matrixᴴ, as a view if the matrix is real."""
    return matrix.conj().T if matrix.dtype.kind == "c" else matrix.T


def multiply_across_devices(matrix: Array, block: Array) -> Array:
    """Return matrix · block on the block's device, computed on the GPU if either is there."""
    if type(matrix) is type(block):
        return matrix @ block
    if is_on_device(block):
        return to_device(matrix) @ block
    return to_host(matrix @ to_device(block)) if is_on_device(matrix) else matrix @ block


def hermitian_part(matrix: Array) -> Array:
    return (matrix + conjugate_transpose(matrix)) / 2


def draw_gaussian(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Draw independent normal entries, with real and imaginary parts of variance one."""
    if dtype.kind == "c":
        return rng.standard_normal((*shape[:-1], 2 * shape[-1])).view(np.complex128)
    return rng.standard_normal(shape)


def count_degrees_of_freedom(size: int, rank: int, dtype: np.dtype) -> int:
    """Return the dimension of the tangent space T at a matrix of this rank; δ_m at full rank."""
    if dtype.kind == "c":
        return rank * (2 * size - rank)
    return rank * size - rank * (rank - 1) // 2
