"""The design that measures single entries: matrix completion."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, InputTypeError, Location, Parameter
from spectraplex.core.labels import check_row_order, get_row_labels
from spectraplex.core.memory import check_memory
from spectraplex.core.validation import check_integer
from spectraplex.psd.algebra import get_single_dtype, hermitian_part
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.tabular import RowIndex
from spectraplex.psd.kernels.entries import compute_entry_products, multiply_sparse_hermitian

# The working memory of a fit of rank one, for each row of the matrix.
_MIN_BYTES_PER_INDEX = 240


class Entries(Design):
    """yᵢ = Σ[rowsᵢ, columnsᵢ]. Entries may repeat, on either side of the diagonal.

    Σ is complex if y is.

    Args:
        rows: The zero-based row index of each entry, of shape (n,).
        columns: The zero-based column index of each entry, of shape (n,).
        size: The order of the matrix, m.

    Raises:
        InputError: An index is out of range, or no fit of this size fits in memory.

    Examples:
        >>> import spectraplex as sx
        >>> sx.designs.Entries([0, 1], [1, 1], 2).apply([[1, 2], [2, 5]])
        array([2., 5.])
    """

    # Above this size, an eigendecomposition costs more than hundreds of iterations.
    max_dense_size = 1200

    def __init__(self, rows: ArrayLike, columns: ArrayLike, size: int) -> None:
        self.rows, self.columns = as_index_pairs(rows, columns, size)
        self.row_labels = get_row_labels(rows)
        self.n_rows = len(self.rows)
        self.size = int(size)
        self.dtype = np.dtype(float)
        # 1 for a row that measures a real part and 1j for an imaginary part; None if Σ is real.
        self.phases: np.ndarray | None = None

    def split_complex_parts(self) -> Self:
        """Return the design of a complex Σ with 2n rows: real parts, then imaginary parts."""
        design = copy.copy(self)
        design.rows = np.tile(self.rows, 2)
        design.columns = np.tile(self.columns, 2)
        design.phases = np.repeat([1, 1j], self.n_rows)
        design.n_rows = 2 * self.n_rows
        design.dtype = np.dtype(complex)
        design.rows_per_measurement = 2
        return design

    def adjoint(self, vector: ArrayLike) -> np.ndarray:
        return self._adjoint(self._check_length(as_array(vector, "vector", allow_complex=True)))

    def _convert_matrix(self, matrix: np.ndarray) -> np.ndarray:
        return matrix

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        return self._select_parts(matrix[self.rows, self.columns])

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        values = self._apply_phases(vector)
        check_memory(
            3 * values.itemsize * self.size**2,
            f"a {self.size} × {self.size} matrix",
            "work with its factor",
        )
        matrix = np.zeros(self.size**2, values.dtype)
        np.add.at(matrix, self.rows.astype(np.intp) * self.size + self.columns, values)
        return hermitian_part(matrix.reshape(self.size, self.size))

    def along(self, image: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self._select_parts(compute_entry_products(self.rows, self.columns, image, change))

    def measure(self, image: np.ndarray) -> np.ndarray:
        return self.along(image, image)[1]

    def pull(self, vector: np.ndarray, image: np.ndarray) -> np.ndarray:
        return multiply_sparse_hermitian(self.rows, self.columns, self._apply_phases(vector), image)

    def apply_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        return self.compute_traces() * diagonal[self.rows]

    def adjoint_diagonal(self, vector: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, vector * self.compute_traces(), self.size)

    def compute_traces(self) -> np.ndarray:
        return self._select_parts((self.rows == self.columns).astype(float))

    def sum_squared_matrices(self) -> np.ndarray:
        halves = np.where(self.rows == self.columns, self.compute_traces() / 2, 1 / 4)
        return np.diag(self._sum_by_index(halves))

    def compute_slater_vector(self, weights: np.ndarray) -> np.ndarray:
        diagonal_weights = self.adjoint_diagonal(weights)
        diagonal_weights[diagonal_weights == 0] = 1
        return self.apply_diagonal(self.compute_slater_diagonal(weights) / diagonal_weights)

    def compute_slater_diagonal(self, weights: np.ndarray) -> np.ndarray:
        # Any positive diagonal is valid. The total weight of each index also evens the curvature.
        return self._sum_by_index(weights) * (self.adjoint_diagonal(weights) > 0)

    def to_single_precision(self) -> Self:
        design = copy.copy(self)
        design.dtype = get_single_dtype(self.dtype)
        return design

    def __getitem__(self, rows: RowIndex) -> Self:
        """Return the design of the selected measurements."""
        design = copy.copy(self)
        design.rows = np.array(self.rows[rows], ndmin=1)
        design.columns = np.array(self.columns[rows], ndmin=1)
        design.phases = None if self.phases is None else np.array(self.phases[rows], ndmin=1)
        design.n_rows = design.rows.size
        design.row_labels = None
        return design

    def _sum_by_index(self, values: np.ndarray) -> np.ndarray:
        """Add each entry's value to its row index and to its column index."""
        return np.bincount(np.r_[self.rows, self.columns], np.tile(values, 2), self.size)

    def _select_parts(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.phases is None else (entries * self.phases.conj()).real.copy()

    def _apply_phases(self, vector: np.ndarray) -> np.ndarray:
        return vector if self.phases is None else vector * self.phases


def as_index_pairs(rows: ArrayLike, columns: ArrayLike, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Validate the row and column indices of entries of a matrix of order `size`."""
    check_integer("size", size, upper=2**32)
    check_memory(
        _MIN_BYTES_PER_INDEX * int(size),
        f"a fit of a {size:,} × {size:,} matrix",
        "number the indices in use consecutively, and reduce ",
        Parameter("size"),
    )
    check_row_order(rows=rows, columns=columns)
    rows = _as_indices(rows, "rows", size)
    columns = _as_indices(columns, "columns", size)
    if len(rows) != len(columns):
        raise InputError(
            f"there are {len(rows)} rows and {len(columns)} columns; pass one of each per entry"
        )
    return rows, columns


def _as_indices(values: ArrayLike, name: str, size: int) -> np.ndarray:
    if np.asarray(values).dtype == bool:
        raise InputTypeError(Parameter(name), " is a mask; pass indices, as in *np.nonzero(mask)")
    array = as_array(values, name)
    if array.ndim != 1 or not array.size:
        raise InputError(Parameter(name), f" has shape {array.shape}; pass one index per entry")
    invalid = (array < 0) | (array >= size) | (array != np.floor(array))
    if invalid.any():
        index = int(invalid.argmax())
        raise InputError(
            Location(name, (index,), f"{array[index]:g}"),
            f"; an index must be an integer from 0 to {size - 1}",
        )
    # Unsigned indices spare the compiled loops their test for negative values.
    return array.astype(np.uint32)
