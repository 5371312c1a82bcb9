"""The design whose measurement matrices are given explicitly."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spectraplex.backends.threads import split_rows
from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import conjugate_transpose, get_single_dtype, hermitian_part, real_view
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.tabular import RowIndex, Tabular
from spectraplex.psd.kernels.packed import multiply_two_vectors, pack_triangles

# Each chunk also costs a few m × m products, which this many rows amortize.
_CHUNK_ROWS = 2048
_MAX_CHUNK_CELLS = 1 << 24


class Dense(Tabular):
    """yᵢ = tr(Xᵢᴴ Σ): equation (1) of Slawski, Li and Hein. Xᵢ acts by its Hermitian part.

    Args:
        X: An array of shape (n, m, m), real or complex. Sparse matrices stay sparse: pass a list
            of them, a sparse array of shape (n, m, m), or one of shape (n, m²) whose rows are the
            matrices in row-major order.

    Raises:
        InputError: The matrices are not square, of one size and finite.

    Examples:
        >>> import spectraplex as sx
        >>> sx.designs.Dense([[[1, 0], [0, 1]], [[0, 1], [0, 0]]]).apply([[1, 2], [2, 5]])
        array([6., 2.])
    """

    def __init__(self, X: ArrayLike | sparse.sparray | Sequence[sparse.sparray]) -> None:
        self._open(X, _read_matrices)

    def _set_table(self, table: Array) -> None:
        """The table has shape (n, m²)."""
        self.table = table
        self.dtype = table.dtype
        self.n_rows = table.shape[0]
        self.size = math.isqrt(table.shape[1])
        self.min_chunk_rows = min(_CHUNK_ROWS, _MAX_CHUNK_CELLS // self.size**2 + 1)

    def _apply(self, matrix: Array) -> Array:
        if sparse.issparse(self.table):
            return (self.table @ matrix.conj().ravel()).real
        # Re tr(XᴴΣ) is the dot product of the real views.
        return real_view(self.table) @ real_view(matrix.ravel())

    def _adjoint(self, vector: Array) -> Array:
        rows = self.table if sparse.issparse(self.table) else real_view(self.table)
        return hermitian_part((vector @ rows).view(self.dtype).reshape(self.size, self.size))

    def apply_diagonal(self, diagonal: Array) -> Array:
        return (self.table[:, :: self.size + 1] @ diagonal).real

    def adjoint_diagonal(self, vector: Array) -> Array:
        return (vector @ self.table[:, :: self.size + 1]).real

    def compute_traces(self) -> Array:
        return self.table[:, :: self.size + 1].sum(axis=1).real

    def sum_squared_matrices(self) -> np.ndarray:
        total = np.zeros((self.size, self.size), self.dtype)
        for rows in split_rows(self.n_rows, self.min_chunk_rows):
            flat: Any = self.table[rows]
            flat = flat.toarray() if sparse.issparse(flat) else flat
            matrices = flat.reshape(-1, self.size, self.size)
            stacked = (matrices + matrices.conj().swapaxes(1, 2)).reshape(-1, self.size) / 2
            total += conjugate_transpose(stacked) @ stacked
        return total

    def to_single_precision(self) -> Design:
        return _PackedDense(self) if isinstance(self.table, np.ndarray) else self

    def split_chunks(self) -> list[tuple[slice, Self]]:
        return [(slice(None), self)] if sparse.issparse(self.table) else super().split_chunks()

    def __getitem__(self, rows: RowIndex) -> Self:
        if sparse.issparse(self.table):
            return self.from_table(self.table[np.atleast_1d(np.arange(self.n_rows)[rows])])
        return super().__getitem__(rows)


class _PackedDense(Design):
    """The upper triangles in single precision: a quarter of the bytes of a memory-bound product."""

    def __init__(self, dense: Dense) -> None:
        self.n_rows = dense.n_rows
        self.size = dense.size
        self.dtype = dense.dtype
        rows, columns = np.triu_indices(self.size)
        self.upper_indices = rows * self.size + columns
        packed = np.empty((self.n_rows, len(rows)), get_single_dtype(self.dtype))
        pack_triangles(dense.table.reshape(-1, self.size, self.size), packed)
        self.packed = real_view(packed)

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        return self.packed @ self._pack_matrix(matrix)

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        matrix = np.zeros(self.size**2, self.dtype)
        triangle = vector.astype(np.float32) @ self.packed
        matrix[self.upper_indices] = triangle.view(get_single_dtype(self.dtype))
        return hermitian_part(matrix.reshape(self.size, self.size))

    def along(self, image: np.ndarray, change: np.ndarray) -> np.ndarray:
        cross = image @ conjugate_transpose(change)
        matrices = cross + conjugate_transpose(cross), change @ conjugate_transpose(change)
        return multiply_two_vectors(self.packed, *map(self._pack_matrix, matrices))

    def _pack_matrix(self, matrix: np.ndarray) -> np.ndarray:
        return real_view(matrix.take(self.upper_indices)).astype(np.float32)


def _read_matrices(X: Any) -> Array:
    if isinstance(X, list | tuple) and any(map(sparse.issparse, X)):
        matrices = [sparse.coo_array(matrix) for matrix in X]
        if len(shapes := {matrix.shape for matrix in matrices}) > 1:
            raise InputError(
                Parameter("X"), f" has matrices of shapes {sorted(shapes)}; they must be equal"
            )
        _check_square((len(matrices), *matrices[0].shape))
        X = sparse.vstack([matrix.reshape((1, -1)) for matrix in matrices])
    if not sparse.issparse(X):
        X = as_array(X, "X", allow_complex=True)
        _check_square(X.shape)
        return X.reshape(len(X), -1)
    size = math.isqrt(X.shape[-1]) if X.ndim == 2 else X.shape[-1]
    _check_square((X.shape[0], size, size) if X.shape[1:] == (size**2,) else X.shape)
    flat = sparse.coo_array(X).reshape((X.shape[0], size**2))
    values = as_array(flat.data, "X.data", allow_complex=True)
    return sparse.csr_array((values, flat.coords), shape=flat.shape)


def _check_square(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or shape[1] != shape[2] or 0 in shape:
        raise InputError(
            Parameter("X"),
            f" has shape {shape}, but Dense requires (n, m, m): one square matrix per measurement",
        )
