"""The constraint that a Choi matrix preserves the trace. A state is the case of input size 1."""

import numpy as np

from spectraplex.psd.algebra import conjugate_transpose, hermitian_part
from spectraplex.psd.designs.base import Design
from spectraplex.psd.tomography.design import multiply_factors, multiply_rowwise


class PartialTrace(Design):
    """The entries of Re T + Im T, where T is the trace of a Choi matrix over its output."""

    def __init__(self, size: int, input_size: int) -> None:
        self.size = size
        self.dtype = np.dtype(complex)
        self.n_rows = input_size**2
        self._shape = (input_size, size // input_size) * 2

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        reduced = matrix.reshape(self._shape).trace(axis1=1, axis2=3)
        return (reduced.real + reduced.imag).ravel()

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        half = vector.reshape(self._shape[0], -1) * (0.5 + 0.5j)
        return multiply_rowwise((half + half.conj().T)[None], np.eye(self._shape[1])[None])[0]

    # With the factor reshaped to one row for each input index, T is the Gram matrix of the rows.
    def along(self, image: np.ndarray, change: np.ndarray) -> np.ndarray:
        image = image.reshape(self._shape[0], -1)
        change = change.reshape(image.shape)
        cross = multiply_factors(image, change) + multiply_factors(change, image)
        return np.array([cross.ravel(), multiply_factors(change, change).ravel()])

    def pull(self, vector: np.ndarray, image: np.ndarray) -> np.ndarray:
        half = vector.reshape(self._shape[0], -1) * (0.5 + 0.5j)
        return ((half + half.conj().T) @ image.reshape(len(half), -1)).reshape(image.shape)


def normalize_matrix(matrix: np.ndarray, input_size: int) -> np.ndarray:
    """Return the congruent matrix whose trace over the output is the identity of the input.

    For a state this is the matrix of trace 1, and for a process a trace-preserving Choi matrix.
    """
    if input_size == 1:
        return matrix / matrix.trace().real
    blocks = matrix.reshape((input_size, len(matrix) // input_size) * 2)
    reduced = blocks.trace(axis1=1, axis2=3)
    half = conjugate_transpose(_divide_by_root(matrix, reduced))
    return hermitian_part(_divide_by_root(half, reduced))


def normalize_factor(factor: np.ndarray, input_size: int) -> np.ndarray:
    """Return a factor of `normalize_matrix(UUᴴ)` for the factor U."""
    rows = factor.reshape(input_size, -1)
    return _divide_by_root(factor, rows @ conjugate_transpose(rows))


def _divide_by_root(matrix: np.ndarray, reduced: np.ndarray) -> np.ndarray:
    """Return (reduced^(−1/2) ⊗ I) · matrix."""
    values, vectors = np.linalg.eigh(reduced)
    inverse_root = (vectors / np.sqrt(values)) @ conjugate_transpose(vectors)
    return (inverse_root @ matrix.reshape(len(reduced), -1)).reshape(matrix.shape)
