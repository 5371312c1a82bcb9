"""One pass over some rows: the loss, its gradient JᵀWr, and the Gauss–Newton matrix JᵀWJ.

A row of J is the Kronecker product of the derivatives in the entries with the lifted row. So JᵀWJ
is summed in packed form, by pairs of entries and pairs of columns, which is half the
work of the upper triangle, and J is never formed.

A record holds, for LANES rows: the lifted row, the derivatives, the lifted row times the
Hessian weight, the loss's derivative, and 1.
"""

import functools
from typing import NamedTuple

import numpy as np

from spectraplex.backends.jit import kernel, subroutine
from spectraplex.convex.kernels.losses import LossParameters, evaluate_loss
from spectraplex.convex.kernels.simd import (
    LANES,
    LaneArray,
    add_product,
    as_lanes,
    create_sum,
    offset_array,
    sum_lanes,
)
from spectraplex.convex.kernels.terms import count_scratch_items, evaluate_terms
from spectraplex.convex.kernels.values import lift_rows
from spectraplex.convex.structure import ModelStructure, get_triangle_indices

# Records per tile: enough to pay for the sums across lanes, few enough to stay in the cache.
TILE = 8
# Products on the right side that are formed at a time, a multiple of 3.
PANEL = 24
# The sums are one array: the loss, the total Hessian weight, the gradient, the packed Hessian.
LOSS, HESSIAN_WEIGHT, GRADIENT = range(3)
GOLDEN_RATIO = 0.6180339887498949


class ParameterLayout(NamedTuple):
    """The indices of the parameters and sums, for one structure and one length of lifted row.

    The parameters are the coefficients (entries, columns), then a soft maximum's temperatures.
    """

    structure: ModelStructure
    column_count: int
    coefficient_count: int
    parameter_count: int
    # Pairs of indices in a record. Each left product is summed against each right product.
    gradient_left: np.ndarray
    gradient_right: np.ndarray
    hessian_left: np.ndarray
    hessian_right: np.ndarray
    # A temperature multiplies no column, so its rows of JᵀWJ need only these fewer products.
    temperature_left: np.ndarray
    temperature_right: np.ndarray
    # The row of `hessian_left` for two derivatives, or -1, and of `hessian_right` for two columns.
    left_index: np.ndarray
    right_index: np.ndarray
    # How often each parameter occurs in its matrix. Weighting by it measures Frobenius norms.
    multiplicity: np.ndarray


@functools.lru_cache(maxsize=256)
def build_layout(structure: ModelStructure, column_count: int) -> ParameterLayout:
    rows, columns = get_triangle_indices(structure.block_size)
    count = structure.n_entries + structure.n_temperatures
    loss_derivative = 2 * column_count + structure.n_entries + structure.n_terms
    first, second = np.tril_indices(structure.n_entries)
    if not structure.smooth:  # only one block of a hard maximum is active at a row
        block, other = first // len(rows), second // len(rows)
        can_overlap = (block == other) | (
            block // structure.n_blocks != other // structure.n_blocks
        )
        can_overlap |= first >= structure.n_block_entries
        first, second = first[can_overlap], second[can_overlap]
    left_index = np.full((structure.n_entries,) * 2, -1)
    left_index[first, second] = left_index[second, first] = np.arange(len(first))
    i, j = get_triangle_indices(column_count)
    right_index = np.empty((column_count, column_count), dtype=int)
    right_index[i, j] = right_index[j, i] = np.arange(len(i))
    multiplicity = np.ones(structure.n_entries * column_count + structure.n_temperatures)
    block_count = structure.n_terms * structure.n_blocks
    block_multiplicity = np.tile(np.repeat(2.0 - (rows == columns), column_count), block_count)
    multiplicity[: len(block_multiplicity)] = block_multiplicity
    temperatures = structure.n_entries + np.arange(structure.n_temperatures)
    temperature_pairs = np.column_stack(
        [temperatures.repeat(count), np.tile(np.arange(count), len(temperatures))]
    )
    temperature_columns = np.arange(column_count * structure.smooth)
    return ParameterLayout(
        structure,
        column_count,
        structure.n_entries * column_count,
        len(multiplicity),
        np.column_stack([column_count + np.arange(count), np.full(count, loss_derivative)]),
        np.column_stack([np.arange(column_count), np.full(column_count, loss_derivative + 1)]),
        np.column_stack([column_count + first, column_count + second]),
        np.column_stack([i, loss_derivative - column_count + j]),
        column_count + temperature_pairs,
        np.column_stack(
            [temperature_columns, np.full_like(temperature_columns, loss_derivative - 1)]
        ),
        left_index,
        right_index,
        multiplicity,
    )


def count_workspace_items(layout: ParameterLayout) -> int:
    """Return the Lanes of memory that `accumulate_rows` needs."""
    record = 2 * layout.column_count + layout.structure.n_entries + layout.structure.n_terms + 2
    return TILE * (2 * record + PANEL + 2) + 3 + count_scratch_items(layout.structure)


def count_sums(layout: ParameterLayout) -> int:
    hessian_length = len(layout.hessian_left) * len(layout.hessian_right)
    row_count = len(layout.gradient_left) + len(layout.temperature_left)
    return GRADIENT + row_count * layout.column_count + hessian_length


@subroutine
def add_products(
    sums: np.ndarray,
    offset: int,
    records: LaneArray,
    stride: int,
    count: int,
    left: np.ndarray,
    right: np.ndarray,
    scratch: LaneArray,
) -> None:
    """To sums[offset + p * len(right) + q], add left product p times right product q.

    Two left and three right products at a time keep six running sums in registers.
    """
    pair, panel = scratch, offset_array(scratch, 2 * TILE)
    for start in range(0, len(right), PANEL):
        length = min(PANEL, len(right) - start)
        multiply_pairs(records, stride, count, right, start, (length + 2) // 3 * 3, panel)
        for p in range(0, len(left), 2):
            multiply_pairs(records, stride, count, left, p, np.int64(2), pair)
            for q in range(0, length, 3):
                triple = offset_array(panel, q * TILE)
                a0 = a1 = a2 = b0 = b1 = b2 = create_sum()
                for i in range(count):
                    a, b = pair[i], pair[TILE + i]
                    x, y, z = triple[i], triple[TILE + i], triple[2 * TILE + i]
                    a0, b0 = add_product(a0, a, x), add_product(b0, b, x)
                    a1, b1 = add_product(a1, a, y), add_product(b1, b, y)
                    a2, b2 = add_product(a2, a, z), add_product(b2, b, z)
                upper = (sum_lanes(a0), sum_lanes(a1), sum_lanes(a2))
                lower = (sum_lanes(b0), sum_lanes(b1), sum_lanes(b2))
                index = offset + p * len(right) + start + q
                for column in range(3):
                    if q + column < length:
                        sums[np.uint64(index + column)] += upper[column]
                        if p + 1 < len(left):
                            sums[np.uint64(index + len(right) + column)] += lower[column]


@subroutine
def multiply_pairs(
    records: LaneArray,
    stride: int,
    count: int,
    pairs: np.ndarray,
    start: int,
    length: int,
    products: LaneArray,
) -> None:
    """products[p * TILE + i] for pair start + p in record i. The last pair fills any gap."""
    for p in range(length):
        row = np.uint64(min(start + p, len(pairs) - 1))
        first, second = offset_array(records, pairs[row, 0]), offset_array(records, pairs[row, 1])
        for i in range(count):
            products[p * TILE + i] = first[i * stride] * second[i * stride]


@subroutine
def add_hessian_products(
    sums: np.ndarray,
    records: LaneArray,
    stride: int,
    count: int,
    layout: ParameterLayout,
    scratch: LaneArray,
) -> None:
    """Add `count` records to the packed JᵀWJ: the entries' part, then the temperatures' rows."""
    offset = GRADIENT + len(layout.gradient_left) * layout.column_count
    left, right = layout.hessian_left, layout.hessian_right
    add_products(sums, offset, records, stride, count, left, right, scratch)
    offset += len(left) * len(right)
    left, right = layout.temperature_left, layout.temperature_right
    add_products(sums, offset, records, stride, count, left, right, scratch)


@subroutine
def add_row_sums(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    parameters: np.ndarray,
    layout: ParameterLayout,
    loss: LossParameters,
    sampling_rate: float,
    memory: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add these rows' contribution to `sums`.

    JᵀWJ is importance-sampled: a row enters with probability `sampling_rate` times its Hessian
    weight and its leverage ‖ξ‖² / len(ξ), and is divided by that probability. A rate of infinity
    takes every row.
    """
    structure = layout.structure
    column_count = layout.column_count
    n_entries = layout.coefficient_count // column_count
    coefficients = parameters[: n_entries * column_count].reshape(n_entries, column_count)
    temperatures = np.zeros(structure.n_terms)
    for term in range(len(parameters) - n_entries * column_count):
        temperatures[term] = parameters[n_entries * column_count + term]
    weighted = column_count + n_entries + structure.n_terms
    stride = weighted + column_count + 2
    tile = as_lanes(memory)
    sampled = offset_array(tile, TILE * stride)
    row_data = 2 * TILE * stride
    scratch = offset_array(tile, row_data + 3)
    total_loss = total_weight = 0.0
    # Not a literal 0, for which Numba would compile each subroutine once more.
    record_count = sampled_count = 0 * len(X)
    for first in range(0, len(X), LANES):
        is_last = first + LANES >= len(X)
        record = offset_array(tile, record_count * stride)
        lift_rows(X, first, column_count, memory, record_count * stride)
        for lane in range(LANES):
            row = np.uint64(min(first + lane, len(X) - 1))
            memory[np.uint64(row_data * LANES + lane)] = y[row]
            memory[np.uint64((row_data + 1) * LANES + lane)] = weights[row] * (
                first + lane < len(X)
            )
        fitted = evaluate_terms(
            record,
            coefficients,
            temperatures,
            structure,
            offset_array(record, column_count),
            scratch,
            len(X) > 0,
        )
        value, loss_derivative, hessian_weight = evaluate_loss(loss, fitted, tile[row_data])
        weight = tile[row_data + 1]
        hessian_weight *= weight
        total_loss += weight * value
        total_weight += hessian_weight
        record[stride - 2], record[stride - 1] = weight * loss_derivative, 1.0
        leverage = 1e-30
        for column in range(column_count):
            leverage += record[column] * record[column]
        rate = leverage * (sampling_rate / column_count)
        sampled_weight = max(hessian_weight, 1.0 / rate)
        for column in range(column_count):
            record[weighted + column] = record[column] * sampled_weight
        if sampling_rate < np.inf:
            tile[row_data + 2] = hessian_weight * rate
            for lane in range(LANES):
                draw = (first + lane + 1) * GOLDEN_RATIO
                if draw - np.int64(draw) < memory[np.uint64((row_data + 2) * LANES + lane)]:
                    source = record_count * stride * LANES + lane
                    target = (
                        TILE + sampled_count // LANES
                    ) * stride * LANES + sampled_count % LANES
                    for item in range(0, (stride - 2) * LANES, LANES):
                        memory[np.uint64(target + item)] = memory[np.uint64(source + item)]
                    sampled_count += 1
                if sampled_count == TILE * LANES or (is_last and lane == LANES - 1):
                    count = (sampled_count + LANES - 1) // LANES
                    add_hessian_products(sums, sampled, stride, count, layout, scratch)
                    for item in range(count * stride):
                        sampled[item] = 0.0
                    sampled_count = 0
        record_count += 1
        if record_count == TILE or is_last:
            add_products(
                sums, np.int64(GRADIENT), tile, stride, record_count,
                layout.gradient_left, layout.gradient_right, scratch,
            )  # fmt: skip
            if sampling_rate == np.inf:
                add_hessian_products(sums, tile, stride, record_count, layout, scratch)
            record_count = 0
    sums[LOSS] += sum_lanes(total_loss)
    sums[HESSIAN_WEIGHT] += sum_lanes(total_weight)


@subroutine
def get_sum_index(layout: ParameterLayout, parameter: int) -> int:
    """Index sums of shape (entries, columns), in which a temperature has only an intercept."""
    skipped_rows = max(parameter + 1 - layout.coefficient_count, 0)
    return parameter + skipped_rows * (layout.column_count - 1)


@subroutine
def unpack_gradient(sums: np.ndarray, layout: ParameterLayout, gradient: np.ndarray) -> None:
    for p in range(len(gradient)):
        gradient[p] = sums[GRADIENT + get_sum_index(layout, p)]


@subroutine
def expand_hessian(sums: np.ndarray, layout: ParameterLayout, hessian: np.ndarray) -> None:
    """Expand the packed sums into JᵀWJ."""
    column_count = layout.column_count
    entry_count = len(layout.left_index)
    offset = GRADIENT + len(layout.gradient_left) * column_count
    for entry in range(entry_count):
        for i in range(column_count):
            p = entry * column_count + i
            q = np.uint64(0)
            for other in range(entry_count):
                pair = layout.left_index[entry, other]
                start = offset + pair * len(layout.hessian_right)
                for j in range(np.uint64(column_count)):
                    index = np.uint64(start + layout.right_index[i, j])
                    hessian[p, q] = sums[index] if pair >= 0 else 0.0
                    q += np.uint64(1)
    # A temperature's row is laid out as the gradient is.
    offset += len(layout.hessian_left) * len(layout.hessian_right)
    for p in range(layout.coefficient_count, len(hessian)):
        for column in range(len(hessian)):
            hessian[p, column] = hessian[column, p] = sums[offset + get_sum_index(layout, column)]
        offset += len(layout.gradient_left) * column_count


accumulate_rows = kernel(add_row_sums)
unpack_hessian = kernel(expand_hessian)
