"""The structure of a spectrahedral function, and the packing of its coefficients."""

import functools
from typing import NamedTuple

import numpy as np


class ModelStructure(NamedTuple):
    """A sum of `n_terms` maxima, each over `n_blocks` blocks of order `block_size`.

    With one term and a hard maximum this is (m, k) = (size, block_size) of *Spectrahedral
    Regression*.

    Attributes:
        n_terms: The number of maxima that are summed.
        n_blocks: The number of diagonal blocks in each term.
        block_size: The order of each block.
        smooth: Whether the maximum over the blocks is soft.
        quadratic_rank: The number of squared affine functions that form the quadratic term.
    """

    n_terms: int
    n_blocks: int
    block_size: int
    smooth: bool = False
    quadratic_rank: int = 0

    @property
    def size(self) -> int:
        return self.n_blocks * self.block_size

    @property
    def n_block_entries(self) -> int:
        """The number of distinct matrix entries."""
        return self.n_terms * self.size * (self.block_size + 1) // 2

    @property
    def n_entries(self) -> int:
        """The number of affine functions: the matrix entries, then the quadratic term's factor."""
        return self.n_block_entries + self.quadratic_rank

    @property
    def n_temperatures(self) -> int:
        return self.n_terms * self.smooth

    def __str__(self) -> str:
        return self.describe("maximum")

    def describe(self, extremum: str) -> str:
        """Return the structure in words. `extremum` is "minimum" for a concave function."""
        if self.size == 1:
            return "quadratic" if self.quadratic_rank else "affine"
        order = self.block_size
        pieces = "affine pieces" if order == 1 else f"blocks of {order} × {order}"
        term = f"{'soft ' * self.smooth}{extremum} of {self.n_blocks} {pieces}"
        term = f"{order} × {order} matrix" if self.n_blocks == 1 else term
        text = term if self.n_terms == 1 else f"{self.n_terms} terms, each a {term}"
        return f"quadratic + {text}" if self.quadratic_rank else text


def increase_count(count: int) -> int:
    """Return the next count in a geometric sequence: 1, 2, 3, 4, 6, 8, 11, …"""
    return count + 1 + count // 4


@functools.cache
def get_triangle_indices(block_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of each stored entry of a block."""
    return np.tril_indices(block_size)


def pack_blocks(blocks: np.ndarray) -> np.ndarray:
    """Convert blocks (terms, columns, blocks, k, k) to coefficients (entries, columns)."""
    rows, columns = get_triangle_indices(blocks.shape[-1])
    return np.moveaxis(blocks[..., rows, columns], 1, -1).reshape(-1, blocks.shape[1]).copy()


def unpack_blocks(coefficients: np.ndarray, structure: ModelStructure) -> np.ndarray:
    """Invert `pack_blocks`. The rows of the quadratic term's factor are ignored."""
    rows, columns = get_triangle_indices(structure.block_size)
    entries = coefficients[: structure.n_block_entries]
    entries = entries.reshape(structure.n_terms, structure.n_blocks, len(rows), -1)
    entries = entries.transpose(0, 3, 1, 2)
    blocks = np.empty((*entries.shape[:3], structure.block_size, structure.block_size))
    blocks[..., rows, columns] = blocks[..., columns, rows] = entries
    return blocks


def lift_features(X: np.ndarray, column_count: int) -> np.ndarray:
    """Return the rows ξ that the coefficients multiply: (x, 1), or x without an intercept."""
    rows = np.ones_like(X, shape=(len(X), column_count))
    rows[:, : X.shape[1]] = X
    return rows
