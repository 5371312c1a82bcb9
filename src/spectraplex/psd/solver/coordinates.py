"""Hermitian matrices as real vectors of length δ_m, for the methods that factorize."""

import math

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.core.exceptions import Parameter
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.designs.base import Design
from spectraplex.psd.measurements import Measurements

# A factorization in this many unknowns takes about a second and 300 MB: m = 76, or 54 if complex.
_MAX_UNKNOWNS = 3000
# The most elements that non-resident chunks may return for it.
_MAX_TRANSFERRED_CELLS = 1e8


class HermitianCoordinates:
    """An orthonormal basis: the diagonal, the real parts above it, then any imaginary parts."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self.size = size
        self.dtype = dtype
        self.rows, self.columns = np.triu_indices(size, 1)
        self.diagonal = np.arange(size)
        self.dimension = count_degrees_of_freedom(size, size, dtype)

    def pack(self, matrices: np.ndarray) -> np.ndarray:
        """Convert shape (…, m, m) to (…, δ)."""
        upper = math.sqrt(2) * matrices[..., self.rows, self.columns]
        parts = [matrices[..., self.diagonal, self.diagonal].real, upper.real]
        return np.concatenate([*parts, upper.imag] if self.dtype.kind == "c" else parts, axis=-1)

    def unpack(self, vectors: np.ndarray) -> np.ndarray:
        """Convert shape (…, δ) to (…, m, m)."""
        diagonal, real, imaginary = np.split(vectors, [self.size, self.size + len(self.rows)], -1)
        upper = (real + 1j * imaginary if self.dtype.kind == "c" else real) / math.sqrt(2)
        matrices = np.empty((*vectors.shape[:-1], self.size, self.size), self.dtype)
        matrices[..., self.diagonal, self.diagonal] = diagonal
        matrices[..., self.rows, self.columns] = upper
        matrices[..., self.columns, self.rows] = upper.conj()
        return matrices


def can_factorize(data: Measurements, unknown_count: int) -> bool:
    transferred = 0 if data.is_resident else len(data.chunk_lengths) * unknown_count**2
    return (
        data.is_dense and unknown_count <= _MAX_UNKNOWNS and transferred <= _MAX_TRANSFERRED_CELLS
    )


def compress_rows(data: Measurements, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return at most δ + 1 rows A and targets b with ‖Ax − b‖² = ‖X(P·unpack(x)·Pᴴ) − y‖²/n.

    They come from a QR factorization, which preserves twice the digits of the normal equations.
    """
    unknown_count = count_degrees_of_freedom(basis.shape[1], basis.shape[1], basis.dtype)
    check_memory(
        8 * unknown_count * (3 * max(data.chunk_lengths) + 6 * unknown_count),
        f"a direct solve for {unknown_count} unknowns",
        "rescale ",
        Parameter("X"),
        " and ",
        Parameter("sample_weight"),
        " so that L-BFGS converges",
    )
    table = np.zeros((0, unknown_count + 1))
    if data.constraint is not None:
        table = _compress_chunk(data.constraint, basis)
    for part in data.backend.map(_compress_chunk, basis):
        table = _triangularize(np.vstack([table, part]))
    table /= math.sqrt(data.total_weight)
    return table[:, :-1], table[:, -1]


def measure_basis(design: Design, basis: Array, rank: int) -> Array:
    """Return X(P B Pᴴ) as rows, for the basis matrices B that touch the first `rank` rows."""
    images = [design.lift(column[:, None].copy()) for column in basis.T]
    rows = [design.measure(image) for image in images[:rank]]
    for phase in (1, 1j) if basis.dtype.kind == "c" else (1,):
        for index in range(rank):
            scaled = phase / math.sqrt(2) * images[index]
            rows += [design.along(scaled, image)[0] for image in images[index + 1 :]]
    return np.stack(rows)


def _triangularize(table: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(table, mode="r")) if len(table) > table.shape[1] else table


def _compress_chunk(chunk: Chunk, basis: np.ndarray) -> np.ndarray:
    targets = chunk.y if chunk.offsets is None else chunk.y - chunk.offsets
    table = np.vstack(
        [measure_basis(chunk.design, chunk.to_device(basis), basis.shape[1]), targets]
    )
    table *= np.sqrt(chunk.weights)
    return _triangularize(to_host(table).T)
