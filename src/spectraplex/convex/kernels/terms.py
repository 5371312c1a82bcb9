"""The value of a spectrahedral function at a row, and its derivative in each entry.

`coefficients` has one row for each entry: term by term, block by block, lower triangles, and then
the factor of the quadratic term. It has one column for each component of the lifted row ξ, which is
(x, 1), or x alone without an intercept.
"""

import numpy as np

from spectraplex.backends.jit import subroutine
from spectraplex.convex.kernels.eigenpair import SCRATCH_PER_ROW, compute_top_eigenpair
from spectraplex.convex.kernels.simd import LaneArray, Lanes, exp, log, offset_array, where
from spectraplex.convex.structure import ModelStructure


def count_scratch_items(structure: ModelStructure) -> int:
    """Return the length of the `scratch` that `evaluate_terms` needs."""
    return structure.n_blocks + (SCRATCH_PER_ROW + 1) * structure.block_size


@subroutine
def evaluate_terms(
    lifted: LaneArray,
    coefficients: np.ndarray,
    temperatures: np.ndarray,
    structure: ModelStructure,
    derivatives: LaneArray,
    scratch: LaneArray,
    differentiate: bool,
) -> Lanes:
    """Return f(x). `derivatives` holds one item per entry, then one per term for its temperature.

    A temperature of 0 is a hard maximum. Without `differentiate`, `derivatives` is only scratch.
    """
    size = structure.block_size
    per_block = size * (size + 1) // 2
    per_term = structure.n_blocks * per_block
    max_eigenvalues = scratch
    vector = offset_array(scratch, structure.n_blocks)
    for entry in range(coefficients.shape[0]):
        value = coefficients[entry, 0] * lifted[0]
        for column in range(1, coefficients.shape[1]):
            value += coefficients[entry, column] * lifted[column]
        derivatives[entry] = value
    total = 0.0
    for entry in range(structure.n_terms * per_term, coefficients.shape[0]):
        total += 0.5 * derivatives[entry] * derivatives[entry]
    for term in range(structure.n_terms):
        start = term * per_term
        for block in range(structure.n_blocks):
            matrix = offset_array(derivatives, start + block * per_block)
            max_eigenvalues[block] = compute_top_eigenpair(
                matrix, size, vector, offset_array(vector, size), differentiate
            )
            if differentiate:
                store_outer_product(vector, size, matrix)
        value, entropy = compute_maximum(max_eigenvalues, structure.n_blocks, temperatures[term])
        total += value
        if differentiate:
            derivatives[coefficients.shape[0] + term] = entropy
            for block in range(structure.n_blocks):
                for entry in range(start + block * per_block, start + (block + 1) * per_block):
                    derivatives[entry] *= max_eigenvalues[block]
    return total


@subroutine
def store_outer_product(vector: LaneArray, size: int, triangle: LaneArray) -> None:
    """Store uuᵀ, doubled off the diagonal because each such entry occurs twice in the matrix."""
    for i in range(size):
        row = offset_array(triangle, i * (i + 1) // 2)
        doubled = 2.0 * vector[i]
        for j in range(i):
            row[j] = doubled * vector[j]
        row[i] = vector[i] * vector[i]


@subroutine
def compute_maximum(values: LaneArray, count: int, temperature: float) -> tuple[Lanes, Lanes]:
    """Return the hard or soft maximum of `values`, and its derivative in the temperature.

    Each of `values` is overwritten with the derivative in it.
    """
    largest = values[0]
    for block in range(1, count):
        largest = max(largest, values[block])
    total = 0.0
    mean = 0.0
    if temperature == 0.0:
        for block in range(count):
            values[block] = where(values[block] >= largest, 1.0 - total, 0.0)
            total += values[block]
        return largest, mean
    for block in range(count):
        exponent = (values[block] - largest) * (1.0 / temperature)
        values[block] = exp(exponent)
        total += values[block]
        mean += values[block] * max(exponent, -100.0)
    inverse = 1.0 / total
    log_total = log(total)
    for block in range(count):
        values[block] *= inverse
    return largest + temperature * log_total, log_total - mean * inverse
