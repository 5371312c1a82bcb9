"""The loops of the interior-point method that NumPy cannot run in one pass.

Constraints are sorted by the row whose plane they limit. Those of row i have the indices starts[i]
to starts[i + 1], and `others` holds the row whose value each keeps above that plane.
"""

import numpy as np

from spectraplex.backends.jit import kernel, subroutine


@kernel
def find_violations(
    columns: np.ndarray,
    values: np.ndarray,
    slopes: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    threshold: float,
    candidates: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Compare every plane with every value. `columns` is the transposed rows, shape (d, n).

    Row i of `candidates` receives the unconstrained rows with the least margins above plane i,
    among margins below `threshold`, padded with -1. `excess`, zero on entry, receives the height of
    the highest plane above each value.
    """
    row_count, count = candidates.shape
    margins = np.empty(row_count)
    least = np.empty(count)
    for row in range(row_count):
        _compute_margins(columns, values, slopes[row], row, margins)
        for other in range(row_count):
            excess[other] = max(excess[other], -margins[other])
        margins[row] = np.inf
        for constraint in range(starts[row], starts[row + 1]):
            margins[others[constraint]] = np.inf
        for index in range(count):
            least[index] = threshold
            candidates[row, index] = -1
        # Most planes have no candidate, which a vectorized count detects faster than the scan.
        candidate_count = 0
        for other in range(row_count):
            candidate_count += margins[other] < threshold
        cutoff = threshold
        for other in range(row_count if candidate_count else 0):
            if margins[other] < cutoff:
                index = count - 1
                while index > 0 and margins[other] < least[index - 1]:
                    least[index] = least[index - 1]
                    candidates[row, index] = candidates[row, index - 1]
                    index -= 1
                least[index] = margins[other]
                candidates[row, index] = other
                cutoff = least[count - 1]


@subroutine
def _compute_margins(
    columns: np.ndarray, values: np.ndarray, slope: np.ndarray, row: int, margins: np.ndarray
) -> None:
    """Write the height of each value above the plane with this slope through values[row]."""
    intercept = values[row]
    for feature in range(len(slope)):
        intercept -= slope[feature] * columns[feature, row]
    for other in range(len(margins)):
        margins[other] = values[other] - intercept
    for feature in range(len(slope)):
        coefficient = slope[feature]
        column = columns[feature]
        for other in range(len(margins)):
            margins[other] -= coefficient * column[other]


@kernel
def eliminate_slopes(
    starts: np.ndarray,
    others: np.ndarray,
    scales: np.ndarray,
    directions: np.ndarray,
    roots: np.ndarray,
    ridge_roots: np.ndarray,
    matrix: np.ndarray,
    inverses: np.ndarray,
) -> None:
    """Add each plane's Schur complement Aᵀ√D(I − QQᵀ)√D·A to `matrix`, shape (n, n).

    A constraint's row of A is e[other] − scale·e[row], and √D is `roots`. With the plane's
    directions V, QR = (√D·V; √ridge·I), which stays accurate as D diverges, unlike VᵀDV.
    `inverses`, shape (n, d, d), receives each R⁻ᵀ.
    """
    feature_count = directions.shape[1]
    for row in range(len(matrix)):
        first = starts[row]
        count = starts[row + 1] - first
        basis = np.empty((feature_count, count + feature_count))
        for axis in range(feature_count):
            for index in range(count):
                basis[axis, index] = roots[first + index] * directions[first + index, axis]
            for index in range(feature_count):
                basis[axis, count + index] = ridge_roots[row] if index == axis else 0.0
            _orthonormalize(basis, axis)
            for index in range(feature_count):
                inverses[row, axis, index] = basis[axis, count + index] / ridge_roots[row]
        # The entries of √D·A at θ[other] and at θ[row]. A slope limit has only the second.
        other_entries = np.empty(count)
        own_entries = np.empty(count)
        for index in range(count):
            is_pair = others[first + index] != row
            other_entries[index] = roots[first + index] * is_pair
            own_entries[index] = roots[first + index] * (1.0 - is_pair - scales[first + index])
        projection = np.empty(count)
        for left in range(count):
            if other_entries[left] == 0 and own_entries[left] == 0:
                continue
            for right in range(count):
                projection[right] = 1.0 if right == left else 0.0
            for axis in range(feature_count):
                coefficient = basis[axis, left]
                for right in range(count):
                    projection[right] -= coefficient * basis[axis, right]
            own_sum = 0.0
            for right in range(count):
                own_sum += projection[right] * own_entries[right]
            other = others[first + left]
            coefficient = other_entries[left]
            matrix_row = matrix[other]
            for right in range(count):
                column = np.uint64(others[first + right])
                matrix_row[column] += coefficient * projection[right] * other_entries[right]
            matrix_row[row] += coefficient * own_sum
            matrix[row, other] += coefficient * own_sum
            matrix[row, row] += own_entries[left] * own_sum


@kernel
def compress_lower_triangle(
    matrix: np.ndarray, starts: np.ndarray, columns: np.ndarray, entries: np.ndarray
) -> None:
    """Write the nonzero entries below the diagonal in CSR format, to arrays of enough capacity."""
    count = 0
    for row in range(len(matrix)):
        starts[row] = count
        for column in range(row):
            if matrix[row, column] != 0:
                columns[count] = column
                entries[count] = matrix[row, column]
                count += 1
    starts[len(matrix)] = count


@subroutine
def _orthonormalize(basis: np.ndarray, axis: int) -> None:
    """Apply Gram–Schmidt to one row of `basis`, twice, to remove the rounding error."""
    vector = basis[axis]
    for _ in range(2):
        for previous in range(axis):
            product = 0.0
            for index in range(len(vector)):
                product += vector[index] * basis[previous, index]
            for index in range(len(vector)):
                vector[index] -= product * basis[previous, index]
    squared_norm = 0.0
    for index in range(len(vector)):
        squared_norm += vector[index] ** 2
    for index in range(len(vector)):
        vector[index] /= np.sqrt(squared_norm)
