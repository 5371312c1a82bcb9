"""The top eigenpair of a small symmetric matrix, without branches that depend on its entries.

A matrix is its lower triangle, row by row: entry (i, j) with j ≤ i is at i(i + 1)/2 + j.
"""

import math

from spectraplex.backends.jit import subroutine
from spectraplex.convex.kernels.simd import LaneArray, Lanes, is_any_lane_true, offset_array, where

# The tolerances apply to a matrix that `normalize_block` has brought to entries of at most 1.
ROOT_TOLERANCE = 2e-14
# Puts the shift of the inverse iteration safely above a root that is known to that tolerance.
SHIFT_MARGIN = 2e-13
# Replaces zero in a divisor; its square is still a normal number.
TINY = 1e-150
# A root of high multiplicity gains only about a third of a bit per iteration.
MAX_ITERATIONS = 500
SCRATCH_PER_ROW = 4


@subroutine
def compute_top_eigenpair(
    matrix: LaneArray, size: int, vector: LaneArray, scratch: LaneArray, compute_vector: bool
) -> Lanes:
    """Return λmax of `matrix`, which is overwritten. `compute_vector` also fills `vector`.

    `scratch` holds SCRATCH_PER_ROW * size items.
    """
    if size == 1:
        vector[0] = 1.0
        return matrix[0]
    center, scale = normalize_block(matrix, size)
    if size == 2:
        return center + scale * solve_traceless_2x2(matrix, vector, compute_vector)
    diagonal, subdiagonal = scratch, offset_array(scratch, size)
    squares, workspace = offset_array(scratch, 2 * size), offset_array(scratch, 3 * size)
    tridiagonalize_block(matrix, size, diagonal, subdiagonal, workspace)
    root = find_largest_root(diagonal, subdiagonal, size, squares)
    if compute_vector:
        run_inverse_iteration(diagonal, subdiagonal, size, root + SHIFT_MARGIN, vector, workspace)
        apply_reflections(matrix, size, vector)
    return center + scale * root


@subroutine
def normalize_block(matrix: LaneArray, size: int) -> tuple[Lanes, Lanes]:
    """Subtract the mean eigenvalue, divide by the largest remaining entry, and return both."""
    center = matrix[0]
    for i in range(1, size):
        center += matrix[i * (i + 3) // 2]
    center *= 1.0 / size
    for i in range(size):
        matrix[i * (i + 3) // 2] -= center
    scale = abs(matrix[0])
    for entry in range(1, size * (size + 1) // 2):
        scale = max(scale, abs(matrix[entry]))
    inverse = 1.0 / max(scale, TINY * TINY)
    for entry in range(size * (size + 1) // 2):
        matrix[entry] *= inverse
    return center, scale


@subroutine
def solve_traceless_2x2(matrix: LaneArray, vector: LaneArray, compute_vector: bool) -> Lanes:
    """The closed form for a 2 × 2 matrix of trace zero."""
    half_difference, off_diagonal = 0.5 * (matrix[0] - matrix[2]), matrix[1]
    radius = math.sqrt(half_difference * half_difference + off_diagonal * off_diagonal)
    if compute_vector:
        larger = abs(half_difference) + radius + TINY
        inverse = 1.0 / math.sqrt(larger * larger + off_diagonal * off_diagonal)
        vector[0] = where(half_difference >= 0.0, larger, off_diagonal) * inverse
        vector[1] = where(half_difference >= 0.0, off_diagonal, larger) * inverse
    return radius


@subroutine
def tridiagonalize_block(
    matrix: LaneArray, size: int, diagonal: LaneArray, subdiagonal: LaneArray, product: LaneArray
) -> None:
    """Householder's reduction from the last row up. `subdiagonal[i]` is entry (i, i - 1).

    Row i of the matrix is left holding v, left of the diagonal, for the reflection I - vvᵀ.
    """
    for i in range(size - 1, 1, -1):
        row = offset_array(matrix, i * (i + 1) // 2)
        square = row[0] * row[0]
        for j in range(1, i):
            square += row[j] * row[j]
        norm = math.copysign(math.sqrt(square), row[i - 1])
        weight = where(square > TINY, 1.0 / math.sqrt(square + norm * row[i - 1] + TINY**2), 0.0)
        diagonal[i], subdiagonal[i] = row[i], -norm
        row[i - 1] += norm
        for j in range(i):
            row[j] *= weight
        for j in range(i):
            upper_row, reflector = offset_array(matrix, j * (j + 1) // 2), row[j]
            total = upper_row[j] * reflector
            for column in range(j):
                total += upper_row[column] * row[column]
                product[column] += upper_row[column] * reflector
            product[j] = total
        inner_product = product[0] * row[0]
        for j in range(1, i):
            inner_product += product[j] * row[j]
        for j in range(i):
            upper_row, reflector = offset_array(matrix, j * (j + 1) // 2), row[j]
            update = product[j] - 0.5 * inner_product * reflector
            product[j] = update
            for column in range(j + 1):
                upper_row[column] = (
                    upper_row[column] - reflector * product[column] - update * row[column]
                )
    diagonal[0], subdiagonal[1], diagonal[1] = matrix[0], matrix[1], matrix[2]


@subroutine
def find_largest_root(
    diagonal: LaneArray, subdiagonal: LaneArray, size: int, squares: LaneArray
) -> Lanes:
    """Laguerre's iteration from above, on the pivots of xI - T, which cannot overflow."""
    trace, frobenius = diagonal[0], diagonal[0] * diagonal[0]
    gershgorin = diagonal[size - 1] + abs(subdiagonal[size - 1])
    previous_radius = 0.0
    for i in range(1, size):
        squares[i] = subdiagonal[i] * subdiagonal[i]
        trace += diagonal[i]
        frobenius += diagonal[i] * diagonal[i] + 2.0 * squares[i]
        gershgorin = max(gershgorin, diagonal[i - 1] + previous_radius + abs(subdiagonal[i]))
        previous_radius = abs(subdiagonal[i])
    # Rounding leaves some trace where all the eigenvalues nearly agree.
    point = min(gershgorin, trace * (1 / size) + math.sqrt(frobenius * ((size - 1) / size)))
    is_active = 1.0
    for _ in range(MAX_ITERATIONS):
        # first_sum and second_sum become the sums of 1/(x - λ) and of its square.
        min_pivot = point - diagonal[0]
        inverse = 1.0 / min_pivot
        pivot_slope, pivot_curvature = inverse, 0.0
        first_sum, second_sum = pivot_slope, pivot_slope * pivot_slope
        for i in range(1, size):
            coupling = squares[i] * inverse
            pivot = point - diagonal[i] - coupling
            min_pivot = min(pivot, min_pivot)
            inverse = 1.0 / pivot
            pivot_curvature = (
                coupling * (pivot_curvature + 2.0 * pivot_slope * pivot_slope) * inverse
            )
            pivot_slope = (1.0 + coupling * pivot_slope) * inverse
            first_sum += pivot_slope
            second_sum += pivot_slope * pivot_slope + pivot_curvature
        discriminant = math.sqrt(max((size - 1) * (size * second_sum - first_sum * first_sum), 0.0))
        # A pivot that is not positive means that the point has reached the root.
        step = where(
            min_pivot * is_active > 0.1 * ROOT_TOLERANCE, size / (first_sum + discriminant), 0.0
        )
        point -= step
        # The distance to the root was at most first_sum / second_sum. The square of the
        # remainder, over the step, estimates the new error, for repeated roots too.
        remainder = first_sum - step * second_sum
        is_active = where(
            remainder * remainder > ROOT_TOLERANCE * step * second_sum * second_sum, step, 0.0
        )
        is_active = where(is_active > 0.1 * ROOT_TOLERANCE, 1.0, 0.0)
        if not is_any_lane_true(is_active > 0.0):
            break
    return point


@subroutine
def run_inverse_iteration(
    diagonal: LaneArray,
    subdiagonal: LaneArray,
    size: int,
    shift: Lanes,
    vector: LaneArray,
    inverses: LaneArray,
) -> None:
    """One solve with shift·I - T, normalized.

    The right side is ±1 with the signs of the top eigenvector, so the two are never orthogonal.
    """
    inverses[0] = 1.0 / max(shift - diagonal[0], ROOT_TOLERANCE)
    vector[0] = 1.0
    for i in range(1, size):
        ratio = subdiagonal[i] * inverses[i - 1]
        inverses[i] = 1.0 / max(shift - diagonal[i] - ratio * subdiagonal[i], ROOT_TOLERANCE)
        carry = ratio * vector[i - 1]
        vector[i] = carry + math.copysign(1.0, carry)
    component = vector[size - 1] * inverses[size - 1]
    vector[size - 1] = component
    square = component * component
    for i in range(size - 2, -1, -1):
        component = (vector[i] + subdiagonal[i + 1] * component) * inverses[i]
        vector[i] = component
        square += component * component
    inverse = 1.0 / math.sqrt(square)
    for i in range(size):
        vector[i] *= inverse


@subroutine
def apply_reflections(matrix: LaneArray, size: int, vector: LaneArray) -> None:
    """Undo the reflections that `tridiagonalize_block` left in the matrix."""
    for i in range(2, size):
        row = offset_array(matrix, i * (i + 1) // 2)
        inner_product = row[0] * vector[0]
        for j in range(1, i):
            inner_product += row[j] * vector[j]
        for j in range(i):
            vector[j] -= inner_product * row[j]
