"""The sums that a sketch stores: column moments, and random projections of the scatter matrix.

Pickled sketches contain the module path, names and field order of these classes; keep them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from spectraplex.backends.threads import split_rows

# The maximum number of elements in a block of directions, or in its product with the rows.
_BLOCK_ELEMENTS = 1 << 19
# The moments of the uniform distribution on 0, ..., 255.
_BYTE_MEAN = 127.5
_BYTE_STD = math.sqrt((256**2 - 1) / 12)


class Moments(NamedTuple):
    """The row count, mean and centered sum of squares of each column.

    The mean is origin + offset, where the origin is one of the rows. This avoids cancellation when
    the mean is large, and gives a constant column a variance of exactly zero.
    """

    row_count: int
    origin: np.ndarray
    offset: np.ndarray
    sum_of_squares: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        centered = rows - rows[0]
        offset = centered.mean(axis=0)
        centered -= offset
        return cls(len(rows), rows[0].copy(), offset, np.einsum("ij,ij->j", centered, centered))

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.sum_of_squares / max(self.row_count - 1, 1))

    def compute_correction(self, other: Moments) -> np.ndarray:
        """Return c such that the merged scatter matrix is the sum of the two, plus ccᵀ.

        This is the pairwise update of Chan, Golub and LeVeque (1983).
        """
        return self._subtract_from(other) * math.sqrt(
            1 / (1 / self.row_count + 1 / other.row_count)
        )

    def merge(self, other: Moments) -> Moments:
        row_count = self.row_count + other.row_count
        offset = self.offset + self._subtract_from(other) * (other.row_count / row_count)
        squares = self.sum_of_squares + other.sum_of_squares + self.compute_correction(other) ** 2
        return Moments(row_count, self.origin, offset, squares)

    def _subtract_from(self, other: Moments) -> np.ndarray:
        return (other.origin - self.origin) + (other.offset - self.offset)


class Projections(NamedTuple):
    """The quadratic measurements zᵢᵀSzᵢ of a scatter matrix S, for random directions zᵢ."""

    seed: int
    measurement_count: int
    column_count: int

    @property
    def max_scatter_size(self) -> int:
        """The column count up to which forming S costs less than projecting each row."""
        return self.measurement_count

    def generate_blocks(self, row_count: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the directions in blocks that are small enough to multiply by `row_count` rows."""
        generator = np.random.PCG64(self.seed)
        block_length = max(1, _BLOCK_ELEMENTS // max(self.column_count, row_count))
        for indices in split_rows(self.measurement_count, block_length):
            yield (
                indices,
                _draw_directions(generator, indices.stop - indices.start, self.column_count),
            )

    def measure_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the measurements of S = rowsᵀ rows."""
        images = (block @ rows.T for _, block in self.generate_blocks(len(rows)))
        return np.concatenate([np.einsum("ij,ij->i", image, image) for image in images])

    def measure_scatter(self, scatter: np.ndarray) -> np.ndarray:
        """Return the measurements of S = scatter, which is faster for many rows."""
        blocks = (block for _, block in self.generate_blocks())
        return np.concatenate([np.einsum("ij,ij->i", block @ scatter, block) for block in blocks])

    def measure_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        """Return the measurements of S = diag(diagonal)."""
        return np.concatenate([block**2 @ diagonal for _, block in self.generate_blocks()])


class NystromProjections(NamedTuple):
    """The product SΩ of a scatter matrix S with as many probes as fit in `measurement_count`."""

    seed: int
    measurement_count: int
    column_count: int

    @property
    def probe_count(self) -> int:
        return min(max(1, self.measurement_count // self.column_count), self.column_count)

    @property
    def max_scatter_size(self) -> int:
        """The column count up to which forming S costs less than projecting each row."""
        return 4 * self.probe_count

    def generate_probes(self) -> np.ndarray:
        """Return Ω. Its first column is constant, and the others are random.

        The constant probe is near the leading eigenvector if most correlations are positive, and
        otherwise serves as well as a random one.
        """
        probes = _draw_directions(np.random.PCG64(self.seed), self.probe_count, self.column_count)
        probes[0] = 1
        return probes.T

    def measure_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the measurements of S = rowsᵀ rows."""
        return rows.T @ (rows @ self.generate_probes())

    def measure_scatter(self, scatter: np.ndarray) -> np.ndarray:
        """Return the measurements of S = scatter."""
        return scatter @ self.generate_probes()

    def measure_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        """Return the measurements of S = diag(diagonal)."""
        return diagonal[:, None] * self.generate_probes()


type SketchProjections = Projections | NystromProjections


def _draw_directions(generator: np.random.PCG64, count: int, column_count: int) -> np.ndarray:
    """Return `count` rows of independent uniform entries with variance one.

    They are the raw bytes of PCG64. NumPy guarantees that stream, so pickles survive an upgrade.
    """
    words = generator.random_raw((count, -(-column_count // 8))).astype("<u8", copy=False)
    directions = words.view(np.uint8)[:, :column_count] - _BYTE_MEAN
    directions /= _BYTE_STD
    return directions
