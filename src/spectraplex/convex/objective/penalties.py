"""Quadratic penalties on the packed parameters."""

import functools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from spectraplex.convex.kernels.normal_equations import ParameterLayout
from spectraplex.convex.structure import ModelStructure, get_triangle_indices


class ParameterPenalty(Protocol):
    """θᵀPθ/2, added to the weighted mean of the surrogate loss (r²/2 for least squares)."""

    def create_matrix(self, layout: ParameterLayout) -> np.ndarray:
        """Return P, of shape (parameters, parameters)."""
        ...


@dataclass(frozen=True)
class CurvaturePenalty:
    """`weight`/2 times Σⱼ ‖Aⱼ - mean eigenvalue · I‖² over the terms, plus tr Q.

    It vanishes exactly on affine functions. The constant matrices B are not penalized.
    """

    weight: float
    feature_count: int

    def create_matrix(self, layout: ParameterLayout) -> np.ndarray:
        entries = self.weight * _create_entry_matrix(layout.structure)
        matrix = np.zeros((layout.parameter_count, layout.parameter_count))
        for feature in range(self.feature_count):
            slopes = slice(feature, layout.coefficient_count, layout.column_count)
            matrix[slopes, slopes] = entries
        return matrix


@functools.lru_cache(maxsize=64)
def _create_entry_matrix(structure: ModelStructure) -> np.ndarray:
    """Return the unweighted penalty on the entries' slopes along one feature."""
    rows, columns = get_triangle_indices(structure.block_size)
    is_diagonal = np.tile(rows == columns, structure.n_blocks)
    term = np.diag(2.0 - is_diagonal) - np.outer(is_diagonal, is_diagonal) / structure.size
    entries = np.eye(structure.n_entries)
    block_entries = slice(structure.n_block_entries)
    entries[block_entries, block_entries] = np.kron(np.eye(structure.n_terms), term)
    return entries
