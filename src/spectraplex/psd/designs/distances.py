"""The design that measures squared distances between points, from their Gram matrix."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.labels import check_row_order, get_row_labels
from spectraplex.core.memory import check_memory
from spectraplex.psd.designs.entries import as_index_pairs
from spectraplex.psd.designs.quadratic import Quadratic


class Distances(Quadratic):
    """yₖ = Σᵢᵢ + Σⱼⱼ − 2Σᵢⱼ = ‖uᵢ − uⱼ‖², for i = rows[k], j = columns[k] and Σ = UUᵀ.

    Distances do not determine a translation, so a fit puts the centroid at the origin. The rows of
    its `factor_` are the points, up to a rotation or reflection. Set `max_rank` to their dimension.

    Args:
        rows: The zero-based index of the first point of each pair, of shape (n,).
        columns: The zero-based index of the second point of each pair, of shape (n,).
        size: The number of points, m >= 2.

    Raises:
        InputError: An index is out of range, or no pair has two different points.

    Examples:
        >>> import numpy as np, spectraplex as sx
        >>> points = np.array([[0, 0], [3, 0], [3, 4]])
        >>> sx.designs.Distances([0, 0, 1], [1, 2, 2], 3).apply(points @ points.T)
        array([ 9., 25., 16.])
    """

    # Whitening by the graph Laplacian saves most of the iterations, but takes O(m³) time.
    max_dense_size = 2000

    def __init__(self, rows: ArrayLike, columns: ArrayLike, size: int) -> None:
        check_row_order(rows=rows, columns=columns)
        self.row_labels = get_row_labels(rows)
        self.size = size
        self.dtype = np.dtype(float)
        self._set_pairs(*as_index_pairs(rows, columns, size))
        if (self.rows == self.columns).all():
            raise InputError(
                Parameter("rows"),
                " equals ",
                Parameter("columns"),
                ", so every distance is zero; pass pairs of different points",
            )

    def _set_pairs(self, rows: np.ndarray, columns: np.ndarray) -> None:
        self.rows = rows
        self.columns = columns
        self.n_rows = len(rows)
        indices = np.tile(np.arange(self.n_rows), 2), np.r_[rows, columns]
        signs = np.repeat([1.0, -1.0], self.n_rows)
        self._incidence = csr_array((signs, indices), (self.n_rows, self.size))
        self._incidence_transpose = self._incidence.T.tocsr()

    @property
    def null_space(self) -> np.ndarray:
        """The translation, of shape (m, 1), to which a fit's factor is orthogonal."""
        return np.full((self.size, 1), self.size**-0.5)

    def lift(self, factor: np.ndarray) -> np.ndarray:
        return self._incidence @ factor

    def _multiply_adjoint(self, image: np.ndarray) -> np.ndarray:
        return self._incidence_transpose @ image

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        diagonal = matrix.diagonal()
        return diagonal[self.rows] + diagonal[self.columns] - 2 * matrix[self.rows, self.columns]

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        """Return the Laplacian of the graph whose edges have the weights `vector`."""
        description = f"a {self.size} × {self.size} matrix"
        check_memory(8 * self.size**2, description, "use its factor")
        return (self._incidence_transpose @ diags_array(vector) @ self._incidence).toarray()

    def apply_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        return abs(self._incidence) @ diagonal

    def adjoint_diagonal(self, vector: np.ndarray) -> np.ndarray:
        return abs(self._incidence_transpose) @ vector

    def sum_squared_matrices(self) -> np.ndarray:
        return self._adjoint(self.compute_traces())

    def __getitem__(self, selection: slice | np.ndarray) -> Self:
        """Return the design of the selected pairs."""
        subset = copy.copy(self)
        subset.row_labels = None
        subset._set_pairs(self.rows[selection], self.columns[selection])
        return subset
