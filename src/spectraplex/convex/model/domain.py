"""A polytope around the training rows, outside which no data support a fit."""

from typing import Self

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.threads import ThreadBackend, split_rows
from spectraplex.convex.definition import Polytope
from spectraplex.convex.statistics import ColumnStatistics, compute_column_statistics
from spectraplex.core.typing import Array

# Every diagonal of up to four features. With more features, one diagonal is kept for each.
_MIN_DIAGONAL_COUNT = 12
# For each kind of slab. A slab adds two constraints to the user's model.
_MAX_SLAB_COUNT = 32
# A chunk and its projections stay in the second-level cache.
_CELLS_PER_CHUNK = 20_000


class Domain(Polytope):
    """The bounding box of the training rows, cut by slabs along principal and diagonal axes."""

    __slots__ = ()

    @classmethod
    def from_rows(cls, X: np.ndarray, n_jobs: int | None = 1) -> Self:
        """Return the domain of the finite rows X, shape (n, v)."""
        slices = split_rows(len(X), max(_CELLS_PER_CHUNK // X.shape[1], X.shape[1]))
        ones = np.ones(len(X))
        backend = ThreadBackend([(X[rows], ones[rows], ones[rows]) for rows in slices], n_jobs)
        return cls.from_backend(backend, compute_column_statistics(backend))

    @classmethod
    def from_backend(cls, backend: Backend, statistics: ColumnStatistics) -> Self:
        """Return the domain of chunks of features, targets and weights, in one pass over them."""
        lower = statistics.lower[:-1]
        upper = statistics.upper[:-1]
        std = statistics.std[:-1]
        varying = np.flatnonzero(std > np.finfo(float).tiny)
        if len(varying) < 2:
            return cls(lower, upper, np.empty((0, len(lower))), np.empty(0), np.empty(0))

        products = statistics.products[varying][:, varying]
        roots = np.sqrt(products.diagonal())
        directions = _select_directions(products / roots / roots[:, None])
        normals = np.zeros((len(directions), len(lower)))
        normals[:, varying] = directions / std[varying]

        minima, maxima = zip(*backend.map(_compute_projection_range, normals), strict=True)
        # Another order of summation must not put a training row outside.
        rounding = np.abs(normals) @ np.maximum(-lower, upper) * (len(lower) * np.finfo(float).eps)
        return cls(
            lower, upper, normals, np.min(minima, 0) - rounding, np.max(maxima, 0) + rounding
        )


def _select_directions(correlation: np.ndarray) -> np.ndarray:
    """Return the principal axes, and the diagonals eᵢ ± eⱼ of least variance."""
    d = len(correlation)
    first, second = np.nonzero(np.arange(d)[:, None] < np.arange(d))
    pairs = correlation[first, second]
    count = min(max(d, _MIN_DIAGONAL_COUNT), _MAX_SLAB_COUNT)
    # The variance along eᵢ ± eⱼ is 2 ± 2ρ.
    is_difference, pair = np.divmod(np.argsort(np.concatenate([pairs, -pairs]))[:count], len(pairs))
    identity = np.eye(d)
    diagonals = identity[first[pair]] + (1 - 2 * is_difference)[:, None] * identity[second[pair]]
    if d == 2:  # the principal axes of a 2 × 2 correlation matrix are its diagonals
        return diagonals
    return np.concatenate([np.linalg.eigh(correlation)[1].T[:_MAX_SLAB_COUNT], diagonals])


def _compute_projection_range(
    chunk: tuple[Array, Array, Array], normals: np.ndarray
) -> tuple[Array, Array]:
    # Transposed, since NumPy is slow along a short last axis.
    projections = np.asarray(normals, like=chunk[0]) @ chunk[0].T
    return projections.min(axis=1), projections.max(axis=1)
