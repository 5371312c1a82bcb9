"""The interface between a design and the solver."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import conjugate_transpose, hermitian_part


class Design(ABC):
    """A linear map X from Hermitian m × m matrices to n real measurements, X(Σ)ᵢ = tr(XᵢΣ).

    A subclass sets `n_rows`, `size` and `dtype`, and defines `_apply` and `_adjoint`. If it can
    work on a factor U of Σ = UUᴴ more cheaply than on Σ, it also overrides `lift`, `along` and
    `pull`, the only methods that an iteration calls.

    Attributes:
        n_rows: The number of measurements, n.
        size: The order of the matrix, m.
        dtype: float64 for symmetric matrices, complex128 for Hermitian ones.
        psd_rows: Whether every Xᵢ is known to be positive semidefinite.
        rows_per_measurement: 2 for the real and imaginary parts of complex entries, else 1.
        max_dense_size: The largest m at which the solver forms m × m matrices. Above it, the
            solver uses only products with factors.
        null_space: Orthonormal real columns that no row measures by construction, or None. A fit is
            orthogonal to them.

    Examples:
        >>> import numpy as np, spectraplex as sx
        >>> class Diagonal(sx.designs.Design):
        ...     n_rows = size = 2
        ...     dtype = np.dtype(float)
        ...     def _apply(self, matrix): return matrix.diagonal()
        ...     def _adjoint(self, vector): return np.diag(vector)
        >>> Diagonal().apply([[1, 2], [2, 5]])
        array([1., 5.])
    """

    n_rows: int
    size: int
    dtype: np.dtype
    psd_rows = False
    rows_per_measurement = 1
    max_dense_size = 1 << 30

    @property
    def null_space(self) -> np.ndarray | None:
        return None

    def apply(self, matrix: ArrayLike) -> np.ndarray:
        """Measure the Hermitian part of a matrix of shape (m, m).

        Returns:
            X(matrix), of shape (n,).

        Raises:
            InputError: The matrix has another shape, or is not finite.
        """
        matrix = as_array(matrix, "matrix", allow_complex=True)
        if matrix.shape != (self.size, self.size):
            raise InputError(
                Parameter("matrix"),
                f" has shape {matrix.shape}; this design requires {self.size} × {self.size}",
            )
        return self._apply(self._convert_matrix(hermitian_part(matrix)))

    def adjoint(self, vector: ArrayLike) -> np.ndarray:
        """Apply the adjoint to a vector of shape (n,).

        Returns:
            X*(vector) = Σᵢ vectorᵢ Xᵢ, a Hermitian matrix of shape (m, m).

        Raises:
            InputError: The vector has another shape, or is not finite.
        """
        return self._adjoint(self._check_length(as_array(vector, "vector")))

    @abstractmethod
    def _apply(self, matrix: Array) -> Array:
        """Return X(matrix) for a Hermitian matrix of the design's dtype."""

    @abstractmethod
    def _adjoint(self, vector: Array) -> Array:
        """Return X*(vector) for a validated vector."""

    def lift(self, factor: Array) -> Array:
        """Return the image of an (m, k) factor, which `along`, `pull` and `measure` take.

        The image is a new C-contiguous array, linear in the factor, with a last axis of length k.
        """
        return factor.copy()

    def along(self, image: Array, change: Array) -> Array:
        """Return X(UDᴴ + DUᴴ) and X(DDᴴ), with shape (2, n), from the images of U and D."""
        cross = 2 * hermitian_part(image @ conjugate_transpose(change))
        return np.stack([self._apply(cross), self._apply(change @ conjugate_transpose(change))])

    def pull(self, vector: Array, image: Array) -> Array:
        """Return X*(vector) · U, with shape (m, k), from the image of U."""
        return self._adjoint(vector) @ image

    def measure(self, image: Array) -> Array:
        """Return X(UUᴴ) from the image of U."""
        if type(self).lift is Design.lift:
            return self._apply(image @ conjugate_transpose(image))
        return self.along(image, image)[1]

    def apply_diagonal(self, diagonal: Array) -> Array:
        """Return X(diag(diagonal))."""
        return self._apply(np.diag(diagonal).astype(self.dtype))

    def adjoint_diagonal(self, vector: Array) -> Array:
        """Return the diagonal of X*(vector)."""
        return self._adjoint(vector).diagonal().real

    def compute_traces(self) -> Array:
        """Return X(I), the trace of each Xᵢ."""
        return self.apply_diagonal(np.ones(self.size))

    def sum_squared_matrices(self) -> np.ndarray:
        """Return Σᵢ Xᵢ², which sets the noise level in Theorem 1 of Slawski, Li and Hein."""
        matrices = (self._adjoint(np.eye(1, self.n_rows, row)[0]) for row in range(self.n_rows))
        return sum((matrix @ matrix for matrix in matrices), np.zeros((self.size, self.size)))

    def compute_slater_vector(self, weights: Array) -> Array:
        """Return a vector a for which X*(weights · a) is expected to be positive definite.

        The solver verifies it where it can, and searches for another if it fails.
        """
        return np.ones_like(weights)

    def compute_slater_diagonal(self, weights: Array) -> Array | None:
        """Return the diagonal of X*(weights · a), if that matrix is known to be diagonal."""
        return None

    def to_single_precision(self) -> Design:
        """Return a faster single-precision copy for the early iterations, if there is one."""
        return self

    def split_chunks(self) -> list[tuple[slice, Self]]:
        """Return the rows in chunks that threads can process in parallel."""
        return [(slice(None), self)]

    def __len__(self) -> int:
        return self.n_rows

    def __repr__(self) -> str:
        field = "complex" if self.dtype.kind == "c" else "real"
        return f"<{type(self).__name__}: {self.n_rows} rows, {self.size} × {self.size}, {field}>"

    def _convert_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Drop the imaginary part for a real design, which does not measure it."""
        return np.ascontiguousarray(matrix if self.dtype.kind == "c" else matrix.real, self.dtype)

    def _check_length(self, vector: np.ndarray) -> np.ndarray:
        if vector.shape != (self.n_rows,):
            raise InputError(
                Parameter("vector"),
                f" has shape {vector.shape}, but the design has {self.n_rows} rows; pass one "
                "value per row",
            )
        return vector
