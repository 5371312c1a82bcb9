"""Walsh–Hadamard transforms, fused with the indexing around them."""

import numpy as np

from spectraplex.backends.jit import kernel, subroutine

# A block of columns is transformed at a time. This many entries stay in the L2 cache.
_BLOCK_ENTRIES = 1 << 15


@subroutine
def _transform_columns(block: np.ndarray, row_count: int) -> None:
    """Multiply the row-major block by the Hadamard matrix of order `row_count`, in place."""
    stride = len(block) // row_count
    # Radix 4 halves the passes over the block. An odd power of two ends with one of radix 2.
    while 4 * stride <= len(block):
        for start in range(0, len(block), 4 * stride):
            first = block[start : start + stride]
            second = block[start + stride : start + 2 * stride]
            third = block[start + 2 * stride : start + 3 * stride]
            fourth = block[start + 3 * stride : start + 4 * stride]
            for index in range(stride):
                upper_sum = first[index] + second[index]
                upper_difference = first[index] - second[index]
                lower_sum = third[index] + fourth[index]
                lower_difference = third[index] - fourth[index]
                first[index] = upper_sum + lower_sum
                second[index] = upper_difference + lower_difference
                third[index] = upper_sum - lower_sum
                fourth[index] = upper_difference - lower_difference
        stride *= 4
    if stride < len(block):
        second = block[stride:]
        for index in range(stride):
            total = block[index] + second[index]
            second[index] = block[index] - second[index]
            block[index] = total


@kernel
def gather_transform(values: np.ndarray, indices: np.ndarray, result: np.ndarray) -> None:
    """Write H · values[indices] / k into `result`, where it and `indices` have shape (k, n)."""
    row_count, column_count = indices.shape
    block_width = max(16, _BLOCK_ENTRIES // row_count)
    scale = 1 / row_count
    for start in range(0, column_count, block_width):
        width = min(block_width, column_count - start)
        block = np.empty((row_count, width))
        for row in range(row_count):
            source = indices[row, start : start + width]
            for column in range(width):
                block[row, column] = values[source[column]]
        _transform_columns(block.reshape(-1), row_count)
        for row in range(row_count):
            target = result[row, start : start + width]
            for column in range(width):
                target[column] = scale * block[row, column]


@kernel
def transform_scatter(rows: np.ndarray, indices: np.ndarray, length: int) -> np.ndarray:
    """Return the adjoint of `gather_transform` at `rows`, as a vector of this length."""
    row_count, column_count = indices.shape
    block_width = max(16, _BLOCK_ENTRIES // row_count)
    scale = 1 / row_count
    values = np.zeros(length)
    for start in range(0, column_count, block_width):
        width = min(block_width, column_count - start)
        block = np.empty((row_count, width))
        for row in range(row_count):
            source = rows[row, start : start + width]
            for column in range(width):
                block[row, column] = scale * source[column]
        _transform_columns(block.reshape(-1), row_count)
        for row in range(row_count):
            target = indices[row, start : start + width]
            for column in range(width):
                values[target[column]] += block[row, column]
    return values


@kernel
def compute_coefficients(
    real_sum: np.ndarray, strings: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Return tr(PΣ) for each Pauli string P, from Re Σ + Im Σ.

    The string that flips the bits x and takes signs from the bits z measures entries (j, j ^ x)
    with the signs of row z of H. `strings` and `signs` hold its index and its sign at [z, x].
    """
    size = len(real_sum)
    bands = np.empty((size, size))
    for row in range(size):
        for flips in range(size):
            bands[row, flips] = real_sum[row, row ^ flips]
    _transform_columns(bands.reshape(-1), size)
    coefficients = np.empty(size * size)
    for row in range(size):
        for flips in range(size):
            coefficients[strings[row, flips]] = signs[row, flips] * bands[row, flips]
    return coefficients


@kernel
def sum_strings(weights: np.ndarray, strings: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Return the sum of weights[P] · P, which is the adjoint of `compute_coefficients`."""
    size = len(strings)
    bands = np.empty((size, size))
    for row in range(size):
        for flips in range(size):
            bands[row, flips] = signs[row, flips] * weights[strings[row, flips]] / 2
    _transform_columns(bands.reshape(-1), size)
    matrix = np.empty((size, size), np.complex128)
    for row in range(size):
        for column in range(size):
            entry = bands[row, row ^ column]
            transposed = bands[column, row ^ column]
            matrix[row, column] = complex(entry + transposed, entry - transposed)
    return matrix
