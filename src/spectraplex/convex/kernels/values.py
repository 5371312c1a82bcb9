"""A spectrahedral function's values and derivatives at many rows."""

import numpy as np

from spectraplex.backends.jit import kernel, subroutine
from spectraplex.convex.kernels.simd import LANES, as_lanes, offset_array
from spectraplex.convex.kernels.terms import count_scratch_items, evaluate_terms
from spectraplex.convex.structure import ModelStructure


def count_workspace_items(structure: ModelStructure, column_count: int) -> int:
    """Return the Lanes of memory that `evaluate_rows` needs."""
    return (
        column_count + structure.n_entries + structure.n_terms + 1 + count_scratch_items(structure)
    )


@subroutine
def lift_rows(X: np.ndarray, first: int, column_count: int, memory: np.ndarray, item: int) -> None:
    """Transpose LANES rows into memory from Lanes number `item` on, and append the 1 if it fits.

    Past the end of X, the last row repeats.
    """
    # Unsigned indices spare Numba's test for negative ones.
    start, stride = np.uint64(item * LANES), np.uint64(LANES)
    for lane in range(stride):
        row = np.uint64(min(first + int(np.int64(lane)), len(X) - 1))
        for column in range(np.uint64(X.shape[1])):
            memory[start + column * stride + lane] = X[row, column]
    if column_count > X.shape[1]:
        as_lanes(memory)[item + column_count - 1] = 1.0


@kernel
def evaluate_rows(
    X: np.ndarray,
    coefficients: np.ndarray,
    temperatures: np.ndarray,
    structure: ModelStructure,
    memory: np.ndarray,
    values: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Fill `values` (n,), and `derivatives` (n, entries + terms) unless that is empty."""
    column_count = coefficients.shape[1]
    count = coefficients.shape[0] + structure.n_terms
    lifted = as_lanes(memory)
    results = offset_array(lifted, column_count)
    for first in range(0, len(X), LANES):
        lift_rows(X, first, column_count, memory, np.int64(0))
        value = evaluate_terms(
            lifted,
            coefficients,
            temperatures,
            structure,
            results,
            offset_array(results, count + 1),
            len(derivatives) > 0,
        )
        for column in range(X.shape[1]):
            value += 0.0 * lifted[column]  # a maximum would hide NaN and infinity
        results[count] = value
        for lane in range(min(LANES, len(X) - first)):
            values[first + lane] = memory[(column_count + count) * LANES + lane]
            for item in range(derivatives.shape[1]):
                derivatives[first + lane, item] = memory[(column_count + item) * LANES + lane]
