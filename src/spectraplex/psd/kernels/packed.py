"""Dense measurement matrices as packed triangles, whose products are memory-bound."""

import numpy as np

from spectraplex.backends.jit import kernel


@kernel
def pack_triangles(matrices: np.ndarray, packed: np.ndarray) -> None:
    """Fill each row of `packed` with the upper triangle of X + Xᴴ, its diagonal halved."""
    for index, matrix in enumerate(matrices):
        offset = 0
        for row in range(len(matrix)):
            packed[index, offset] = matrix[row, row].real
            offset += 1
            for column in range(row + 1, len(matrix)):
                packed[index, offset] = matrix[row, column] + np.conj(matrix[column, row])
                offset += 1


@kernel
def multiply_two_vectors(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return rows · first and rows · second as (2, n), from one pass; BLAS takes two."""
    products = np.empty((2, len(rows)))
    for row in range(len(rows)):
        first_sum = second_sum = rows.dtype.type(0)
        for column in range(rows.shape[1]):
            first_sum += rows[row, column] * first[column]
            second_sum += rows[row, column] * second[column]
        products[0, row] = first_sum
        products[1, row] = second_sum
    return products
