"""Products with a matrix that is observed at a few entries. Factors are (m, k), real or complex."""

import numpy as np

from spectraplex.backends.jit import kernel


@kernel
def compute_entry_products(
    rows: np.ndarray, columns: np.ndarray, factor: np.ndarray, change: np.ndarray
) -> np.ndarray:
    """Return the entries of UDᴴ + DUᴴ and of DDᴴ, as (2, n)."""
    products = np.empty((2, len(rows)), factor.dtype)
    for entry in range(len(rows)):
        row = rows[entry]
        column = columns[entry]
        cross = square = factor.dtype.type(0)
        for k in range(factor.shape[1]):
            conjugate = np.conj(change[column, k])
            cross += factor[row, k] * conjugate + change[row, k] * np.conj(factor[column, k])
            square += change[row, k] * conjugate
        products[0, entry] = cross
        products[1, entry] = square
    return products


@kernel
def multiply_sparse_hermitian(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """Return the Hermitian part of the sparse matrix with these values, times the factor."""
    product = np.zeros(factor.shape, factor.dtype)
    for entry in range(len(rows)):
        row = rows[entry]
        column = columns[entry]
        half = factor.dtype.type(values[entry] / 2)
        for k in range(factor.shape[1]):
            product[row, k] += half * factor[column, k]
        for k in range(factor.shape[1]):
            product[column, k] += np.conj(half) * factor[row, k]
    return product
