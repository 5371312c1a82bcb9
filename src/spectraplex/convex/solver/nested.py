"""Fitting a requested structure, so that it is no worse than the structures nested in it."""

from collections.abc import Callable

import numpy as np

from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.solver.continuation import RefinedFit, refine_fit
from spectraplex.convex.solver.levenberg_marquardt import estimate_pass_cost
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.multistart import choose_row_counts, fit_affine, fit_structure
from spectraplex.convex.solver.options import MIN_PARALLEL_COST, FitContext
from spectraplex.convex.structure import ModelStructure, increase_count, pack_blocks, unpack_blocks
from spectraplex.core.exceptions import InputError


def fit_fixed_structure(
    data: TrainingData,
    context: FitContext,
    structure: ModelStructure,
    given: list[PackedModel],
    start_count: int | None,
    create_generator: Callable[[], np.random.Generator],
) -> RefinedFit:
    """Run multistart and continuation, and fall back to a nested structure that fits better.

    Levenberg–Marquardt stalls at kinks where the optimum has coincident pieces: under constraints,
    under a surrogate loss, and on data without the requested curvature. In those cases the next
    smaller structure is fitted too, recursively and from the same seed. On a large table, where
    the loss is nearly smooth, only the affine function is.
    """
    sample = data.sample
    objective = context.objective
    parameter_count = structure.n_entries * context.column_count
    row_counts = choose_row_counts(context, len(sample.y), parameter_count)
    affine = fit_affine(context, sample.take_rows(4 * row_counts[0]))
    rows = sample.take_rows(row_counts[0])
    run = fit_structure(context, structure, rows, affine, given, start_count, create_generator())
    result = refine_fit(data, run, row_counts)
    if structure.size == 1 or given or context.options.alternating or objective.penalty:
        return result
    is_nearly_affine = (
        context.estimate_scale(result.model.predict(rows.X), rows) > 0.8 * affine.scale
    )
    is_smooth_problem = objective.is_least_squares and objective.slope_limits is None
    is_small = estimate_pass_cost(context, structure, data.row_count)[1] < MIN_PARALLEL_COST
    if is_small and (is_nearly_affine or not is_smooth_problem):
        nested = get_previous_structure(structure)
    elif is_nearly_affine:
        nested = ModelStructure(1, 1, 1, quadratic_rank=structure.quadratic_rank)
    else:
        return result
    try:
        rival = fit_fixed_structure(data, context, nested, [], start_count, create_generator)
    except InputError:  # the nested structure cannot satisfy the bound
        return result
    if rival.metrics.objective < result.metrics.objective:
        return rival._replace(model=embed_model(rival.model, structure))
    return result


def get_previous_structure(structure: ModelStructure) -> ModelStructure:
    """Reduce the terms, or else the blocks, or else their order, by one `increase_count` step."""
    counts = list(structure[:3])
    axis = next(axis for axis in range(3) if counts[axis] > 1)
    previous = 1
    while increase_count(previous) < counts[axis]:
        previous = increase_count(previous)
    counts[axis] = previous
    smooth = structure.smooth and counts[1] > 1
    return ModelStructure._make([*counts, smooth, structure.quadratic_rank])


def embed_model(model: PackedModel, structure: ModelStructure) -> PackedModel:
    """Return the same function with a structure that is at least as large along every axis."""
    old = model.structure
    blocks = unpack_blocks(model.coefficients, old)
    # A copy of a diagonal entry never exceeds the top eigenvalue.
    padded = blocks[..., :1, :1] * np.eye(structure.block_size)
    padded[..., : old.block_size, : old.block_size] = blocks
    # Each of c copies of a block is lowered by τ log c, which preserves a soft maximum.
    source = np.arange(structure.n_blocks) % old.n_blocks
    padded = padded[:, :, source]
    shifts = np.outer(model.temperatures, np.log(np.bincount(source)[source]))
    padded[:, -1] -= shifts[..., None, None] * np.eye(structure.block_size)
    added_terms = (0, structure.n_terms - old.n_terms)
    added_rank = (0, structure.quadratic_rank - old.quadratic_rank)
    coefficients = [
        pack_blocks(np.pad(padded, [added_terms] + [(0, 0)] * 4)),
        np.pad(model.quadratic_factor, [added_rank, (0, 0)]),
    ]
    return PackedModel(structure, np.vstack(coefficients), np.pad(model.temperatures, added_terms))
