"""The structures that the search may try after a given one."""

import numpy as np

from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure, increase_count


def list_neighbors(structure: ModelStructure, max_rank: int) -> list[ModelStructure]:
    """Return the structures that differ by one step. `max_rank` limits the quadratic term."""
    n_terms, n_blocks, block_size, smooth, rank = structure
    neighbors = [
        structure._replace(block_size=block_size + 1 + block_size // 6),
        structure._replace(n_blocks=increase_count(n_blocks)),
        structure._replace(n_blocks=max(n_blocks, 2), smooth=not smooth),
        structure._replace(quadratic_rank=min(2 * rank or 1, max_rank)),
    ]
    if structure.size > 1:
        neighbors.append(structure._replace(n_terms=increase_count(n_terms)))
    if n_terms > 1:
        neighbors.append(structure._replace(n_terms=n_terms - 1))
    if n_blocks > 1:
        neighbors.append(ModelStructure(n_terms, 1, structure.size, False, rank))
    elif block_size > 1:
        neighbors.append(ModelStructure(n_terms, block_size, 1, True, rank))
    return [neighbor for neighbor in dict.fromkeys(neighbors) if neighbor != structure]


def list_families(root: ModelStructure, settings: FitSettings) -> list[tuple[ModelStructure, str]]:
    """Return the first structure of each family, and the field along which the family grows.

    The families are one matrix, a maximum of affine pieces, a maximum of two matrices, a sum of
    ridges with two pieces each, and a sum of 2 × 2 matrices.
    """
    pieces = root._replace(n_blocks=max(root.n_blocks, 2), smooth=settings.allows_smoothing)
    matrix = root._replace(block_size=max(root.block_size, 2))
    blocks = pieces._replace(block_size=matrix.block_size)
    families = [(matrix, "block_size"), (pieces, "n_blocks"), (blocks, "block_size")]
    return [*families, (pieces, "n_terms"), (matrix, "n_terms")]


def count_parameters(structure: ModelStructure, column_count: int) -> int:
    """Count the parameters, less rotations and the affine parts that the terms can exchange."""
    entries = structure.n_block_entries
    rotations = entries - structure.n_terms * structure.size
    rank = structure.quadratic_rank
    quadratic = rank * (column_count - 1) - rank * (rank - 1) // 2
    blocks = (entries - structure.n_terms + 1) * column_count - rotations
    return blocks + quadratic + structure.n_temperatures


def count_step_cost(structure: ModelStructure, column_count: int, row_count: int) -> float:
    """Count the multiplications of one iteration: the pass over the rows, JᵀWJ and its factor."""
    size = structure.n_entries * column_count
    return 20.0 * row_count * size + min(row_count, 12 * size) * size**2 / 4 + size**3 / 6


def get_quadratic_columns(context: FitContext, settings: FitSettings) -> np.ndarray:
    """Return the features along which the quadratic term may be nonzero."""
    limits = context.objective.slope_limits
    columns = np.arange((context.column_count - 1) * settings.allows_quadratic)
    return columns if limits is None else np.setdiff1d(columns, limits.columns)
