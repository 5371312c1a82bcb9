"""Designs that measure sums of squares: yᵢ is the mean of a Σ aᴴ over a group of rows a of A."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.sparse import sparray
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from spectraplex.backends.threads import split_rows
from spectraplex.core.arrays import as_array, as_matrix
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.typing import Array, DataLike
from spectraplex.psd.algebra import (
    conjugate_transpose,
    draw_gaussian,
    hermitian_part,
    real_view,
)
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.tabular import Tabular
from spectraplex.psd.kernels.rowwise import compute_row_products, scale_rows
from spectraplex.psd.kernels.skinny import (
    COLUMN_BLOCK,
    ROW_BLOCK,
    multiply_tall,
    multiply_tall_transposed,
)

# Enough rows for BLAS to reach its peak rate.
_CHUNK_ROWS = 2048
# The numbers of columns for which our kernels are faster than BLAS.
_SKINNY_WIDTHS = range(2, 17)
# An eigendecomposition of these orders takes about 30 ms and half a minute.
_ALWAYS_DENSE_SIZE = 512
_MAX_DENSE_SIZE = 5000
# The largest output, in elements, that one product with an operator may have.
_OPERATOR_BLOCK_CELLS = 1 << 22


class Quadratic(Design):
    """The shared arithmetic. The image of U is A·U, with `group_size` rows per measurement."""

    psd_rows = True
    group_size = 1

    @abstractmethod
    def _multiply_adjoint(self, image: Array) -> Array:
        """Return Aᴴ · image."""

    def along(self, image: Array, change: Array) -> Array:
        image = self._group_rows(image)
        change = self._group_rows(change)
        if isinstance(image, np.ndarray):
            return compute_row_products(image, change, 1 / self.group_size)
        products = [2 * (image * change).sum(axis=1), (change**2).sum(axis=1)]
        return np.stack(products) / self.group_size

    def pull(self, vector: Array, image: Array) -> Array:
        rows = self._group_rows(image)
        scales = vector if self.group_size == 1 else vector / self.group_size
        rows = scale_rows(rows, scales) if isinstance(rows, np.ndarray) else rows * scales[:, None]
        return self._multiply_adjoint(rows.view(image.dtype).reshape(image.shape))

    def _group_rows(self, image: Array) -> Array:
        return real_view(image).reshape(self.n_rows, -1)


class LowRank(Quadratic, Tabular):
    """Xᵢ is the mean of q outer products z zᴴ: the ensemble (14) of Slawski, Li and Hein.

    Args:
        Z: The vectors z, of shape (n, q, m), real or complex.

    Raises:
        InputError: Z has another shape, or is not finite.

    Examples:
        >>> import spectraplex as sx
        >>> sx.designs.LowRank([[[1, 0], [0, 1]]]).apply([[1, 2], [2, 5]])
        array([3.])
    """

    def __init__(self, Z: DataLike) -> None:
        self._open(Z, _read_groups)

    def _set_table(self, table: Array) -> None:
        """The table has shape (n, q, m), and holds the rows a = zᴴ."""
        self.table = table
        self.dtype = table.dtype
        self.n_rows, self.group_size, self.size = table.shape
        self.min_chunk_rows = _CHUNK_ROWS // self.group_size + 1

    @property
    def sensing(self) -> Array:
        """The sensing matrix A, of shape (n·q, m)."""
        return self.table.reshape(-1, self.size)

    @functools.cached_property
    def max_dense_size(self) -> int:  # type: ignore[override]
        """Rows that cannot span the space gain nothing from an m × m whitening."""
        row_count = len(self.sensing) if self.source is None else _MAX_DENSE_SIZE
        return min(max(row_count, _ALWAYS_DENSE_SIZE), _MAX_DENSE_SIZE)

    @functools.cached_property
    def _diagonals(self) -> Array:
        """The diagonal of each Xᵢ, of shape (n, m)."""
        return (abs(self.table) ** 2).mean(axis=1)

    def lift(self, factor: Array) -> Array:
        return self.sensing @ factor

    def _multiply_adjoint(self, image: Array) -> Array:
        # Conjugating the image avoids a copy of the rows.
        return conjugate_transpose(conjugate_transpose(image) @ self.sensing)

    def _apply(self, matrix: Array) -> Array:
        chunks = (chunk for _, chunk in self.split_chunks())
        return np.concatenate([c.along(c.lift(matrix), c.sensing)[0] for c in chunks]) / 2

    def _adjoint(self, vector: Array) -> Array:
        terms = (chunk._compute_gram(vector[rows]) for rows, chunk in self.split_chunks())
        return hermitian_part(functools.reduce(np.add, terms))

    def _compute_gram(self, vector: Array) -> Array:
        """Return X*(vector) from a symmetric rank-k update for each sign, at half the flops."""
        scales = np.repeat(vector / self.group_size, self.group_size)
        roots = np.sqrt(abs(scales)).astype(self.table.real.dtype)
        is_negative = scales < 0
        negative_count = int(is_negative.sum())
        if negative_count:
            order = np.argsort(is_negative, kind="stable")
            rows = self.sensing.take(order, axis=0)
            rows *= roots.take(order)[:, None]
        else:
            rows = self.sensing * roots[:, None]
        positive, negative = np.split(rows, [len(rows) - negative_count])
        return conjugate_transpose(positive) @ positive - conjugate_transpose(negative) @ negative

    def apply_diagonal(self, diagonal: Array) -> Array:
        return self._diagonals @ diagonal

    def adjoint_diagonal(self, vector: Array) -> Array:
        return vector @ self._diagonals

    def compute_traces(self) -> Array:
        return self.measure(self.sensing)

    def sum_squared_matrices(self) -> np.ndarray:
        overlaps = self.table @ self.table.conj().swapaxes(1, 2) / self.group_size**2
        return self._multiply_adjoint((overlaps @ self.table).reshape(-1, self.size))

    def to_single_precision(self) -> Design:
        if not isinstance(self.table, np.ndarray):
            return self
        if self.dtype.kind == "c":
            return self.from_table(self.table.astype(np.complex64))
        return _PaddedLowRank(self.table)


class _PaddedLowRank(LowRank):
    """Real rows in single precision, padded for the kernels of products with a few columns."""

    def __init__(self, table: np.ndarray) -> None:
        row_count, group_size, size = table.shape
        row_count *= group_size
        shape = row_count + -row_count % ROW_BLOCK, size + -size % COLUMN_BLOCK
        self.padded = np.zeros(shape, np.float32)
        self.padded[:row_count, :size] = table.reshape(row_count, size)
        self._set_table(self.padded[:row_count, :size].reshape(table.shape))

    def lift(self, factor: np.ndarray) -> np.ndarray:
        if factor.shape[1] not in _SKINNY_WIDTHS:
            return super().lift(factor)
        return multiply_tall(self.padded, self.n_rows * self.group_size, factor)

    def _multiply_adjoint(self, image: np.ndarray) -> np.ndarray:
        if image.shape[1] not in _SKINNY_WIDTHS:
            return super()._multiply_adjoint(image)
        return multiply_tall_transposed(self.padded, image)[:, : self.size].T


class RankOne(LowRank):
    """yᵢ = zᵢᴴ Σ zᵢ: equation (3) of Slawski, Li and Hein.

    Args:
        Z: The rows zᵢ, of shape (n, m), real or complex.

    Raises:
        InputError: Z has another shape, or is not finite.

    Examples:
        >>> import spectraplex as sx
        >>> sx.designs.RankOne([[1, 0], [1, 1]]).apply([[1, 2], [2, 5]])
        array([ 1., 10.])
    """

    def __init__(self, Z: DataLike) -> None:
        self._open(Z, _read_rows)

    @classmethod
    def from_sensing(cls, A: DataLike) -> Self:
        """Return the design for which Σ = x xᴴ gives y = |A x|²: that paper's equation (5)."""
        design = cls.__new__(cls)
        design._open(A, _read_sensing)
        return design


def _read_sensing(A: DataLike) -> Array:
    return as_matrix(A, "X", allow_complex=True)[:, None]


def _read_rows(Z: DataLike) -> Array:
    return _conjugate(_read_sensing(Z))


def _read_groups(Z: DataLike) -> Array:
    table = as_array(Z, "X", allow_complex=True)
    if table.ndim != 3 or table.size == 0:
        raise InputError(
            Parameter("Z"),
            f" has shape {table.shape}, but LowRank requires (n, q, m): n measurements, each of "
            "q vectors of length m",
        )
    return _conjugate(table)


def _conjugate(table: Array) -> Array:
    return table.conj() if table.dtype.kind == "c" else table


class Operator(Quadratic):
    """y = diag(A Σ Aᴴ), which is |A x|² for Σ = x xᴴ, with A known only through its products.

    Args:
        linear_operator: A SciPy `LinearOperator` of shape (n, m) that has its adjoint, or a
            sparse matrix. Σ is complex if its dtype is.

    Raises:
        InputError: `rmatvec` is not the adjoint of `matvec`.

    Examples:
        >>> import scipy.sparse, spectraplex as sx
        >>> sx.designs.Operator(scipy.sparse.eye_array(2)).apply([[1, 2], [2, 5]])
        array([1., 5.])
    """

    # Forming X*(r) takes m products each way, and Lanczos about this many.
    max_dense_size = 256

    def __init__(self, linear_operator: LinearOperator | sparray | np.ndarray) -> None:
        try:
            self.operator = aslinearoperator(linear_operator)
        except TypeError as error:
            raise InputTypeError(
                Parameter("linear_operator"),
                f" is a {type(linear_operator).__name__}; it must be a SciPy LinearOperator or a "
                "sparse matrix",
            ) from error
        self.n_rows, self.size = map(int, self.operator.shape)
        self.dtype = np.dtype(complex if np.dtype(self.operator.dtype).kind == "c" else float)
        self._check_adjoint()

    def _check_adjoint(self) -> None:
        """A wrong adjoint would silently invalidate every gradient and the certificate."""
        if not self.n_rows * self.size:
            raise InputError(f"the operator has shape {self.operator.shape}; it must not be empty")
        rng = np.random.default_rng(0)
        left, right = (draw_gaussian(rng, (count, 1), self.dtype) for count in self.operator.shape)
        image = as_array(self.operator.matmat(right), "the operator's output", allow_complex=True)
        if image.dtype.kind == "c" and self.dtype.kind != "c":
            raise InputError("the operator returns complex values; construct it with dtype=complex")
        try:
            preimage = self.operator.rmatvec(left[:, 0])
        except NotImplementedError as error:
            raise InputTypeError("the operator has no adjoint; define its rmatvec") from error
        forward = np.vdot(left, image)
        backward = np.vdot(preimage, right)
        # The tolerance admits an operator that works in single precision.
        if not abs(forward - backward) <= 1e-4 * np.linalg.norm(image):
            raise InputError(
                f"the operator's rmatvec is not the adjoint of its matvec: ⟨u, Av⟩ is "
                f"{forward:.6g} but ⟨Aᴴu, v⟩ is {backward:.6g}; check its conjugates and scaling"
            )

    def lift(self, factor: np.ndarray) -> np.ndarray:
        if not factor.shape[1]:
            return np.zeros((self.n_rows, 0), self.dtype)
        # SciPy stacks the user's products in whatever shape they have, such as an image's.
        image = np.ascontiguousarray(self.operator.matmat(factor), self.dtype)
        image = image.reshape(-1, factor.shape[1])
        # An operator such as the identity returns its input.
        return image.copy() if np.may_share_memory(image, factor) else image

    def _multiply_adjoint(self, image: np.ndarray) -> np.ndarray:
        if not image.shape[1]:
            return np.zeros((self.size, 0), self.dtype)
        return np.asarray(self.operator.rmatmat(image), self.dtype).reshape(self.size, -1)

    def _iterate_columns(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the columns of A in blocks, each with its indices."""
        for block in split_rows(self.size, max(1, _OPERATOR_BLOCK_CELLS // self.n_rows)):
            unit_vectors = np.eye(self.size, block.stop - block.start, -block.start, self.dtype)
            yield block, self.lift(unit_vectors)

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        blocks = self._iterate_columns()
        terms = (self.along(self.lift(matrix[:, block]), A)[0] for block, A in blocks)
        return sum(terms, np.zeros(self.n_rows)) / 2

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        return hermitian_part(np.hstack([self.pull(vector, A) for _, A in self._iterate_columns()]))

    def apply_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        terms = (self.along(A * diagonal[block], A)[0] for block, A in self._iterate_columns())
        return sum(terms, np.zeros(self.n_rows)) / 2

    def adjoint_diagonal(self, vector: np.ndarray) -> np.ndarray:
        scales = np.repeat(vector, self.group_size) / self.group_size
        return np.concatenate([scales @ abs(A) ** 2 for _, A in self._iterate_columns()])

    def sum_squared_matrices(self) -> np.ndarray:
        return self._adjoint(self.compute_traces())
