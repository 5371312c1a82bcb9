"""A function in standardized units, in the packed form that the kernels use."""

from typing import NamedTuple

import numpy as np

from spectraplex.convex.kernels.evaluation import evaluate_packed
from spectraplex.convex.structure import ModelStructure, get_triangle_indices
from spectraplex.core.typing import Array


class PackedModel(NamedTuple):
    """A sum of maxima of eigenvalues, plus ‖Lξ‖²/2. A hard maximum has the temperature 0."""

    structure: ModelStructure
    coefficients: np.ndarray  # (entries, columns): the blocks' entries, then the rows of L
    temperatures: np.ndarray  # (terms,)

    @property
    def quadratic_factor(self) -> np.ndarray:
        """L, of shape (quadratic_rank, columns). Its intercept column is zero."""
        return self.coefficients[self.structure.n_block_entries :]

    def with_quadratic_factor(self, factor: np.ndarray) -> PackedModel:
        """Return this model with `factor` in place of L."""
        return PackedModel(
            self.structure._replace(quadratic_rank=len(factor)),
            np.concatenate([self.coefficients[: self.structure.n_block_entries], factor]),
            self.temperatures,
        )

    def shift(self, offset: float) -> PackedModel:
        """Return this model plus `offset`. The last column must be the intercept."""
        rows, columns = get_triangle_indices(self.structure.block_size)
        coefficients = self.coefficients.copy()
        coefficients[np.flatnonzero(np.tile(rows == columns, self.structure.n_blocks)), -1] += (
            offset
        )
        return self._replace(coefficients=coefficients)

    def predict(self, X: Array) -> Array:
        return evaluate_packed(X, self.coefficients, self.temperatures, self.structure)[0]

    def linearize(self, X: Array) -> tuple[Array, Array]:
        """Return the values, and the derivatives in each entry and then each temperature."""
        return evaluate_packed(X, self.coefficients, self.temperatures, self.structure, True)
