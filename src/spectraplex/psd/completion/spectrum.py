"""Dense factorizations in single or double precision."""

import numpy as np
from scipy.linalg import LinAlgError, cholesky, eigh

from spectraplex.psd.algebra import conjugate_transpose
from spectraplex.psd.completion.problem import ROUNDING_ERROR

# Eigenvalues below this fraction of the largest are computed again in their own subspace.
_DEFLATION_RATIO = 1e-4


def compute_eigenpairs(matrix: np.ndarray, grading: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of a Hermitian matrix.

    `grading` is the ratio of the largest to the smallest eigenvalue that must be accurate. LAPACK's
    error is relative to the largest, so a graded matrix is sorted by magnitude, and its small
    eigenpairs are refined by the Rayleigh–Ritz method.
    """
    if grading * _DEFLATION_RATIO <= 1:
        return eigh(conjugate_transpose(matrix), driver="evd", check_finite=False)
    order = np.argsort(-abs(matrix).max(axis=1))
    values, vectors = compute_eigenpairs(matrix[np.ix_(order, order)])
    vectors = vectors[np.argsort(order)]
    small = abs(values) < _DEFLATION_RATIO * abs(values).max()
    if small.any():
        basis = vectors[:, small]
        projected = conjugate_transpose(basis) @ matrix @ basis
        values[small], rotation = compute_eigenpairs(projected, grading * _DEFLATION_RATIO)
        vectors[:, small] = basis @ rotation
    return values, vectors


def compute_divided_differences(values: np.ndarray, part: np.ndarray | slice) -> np.ndarray:
    """Return the derivative of the projection onto the eigenvalues of one sign, in the eigenbasis.

    It multiplies entrywise. Only the rows in `part` are returned, so the columns outside it are
    doubled to stand for their mirrored entries.
    """
    magnitudes = abs(values[part][:, None])
    differences = 2 * magnitudes / (magnitudes + (abs(values) + 1e-37))
    differences[:, part] = 1
    return differences


def compute_gram(factor: np.ndarray) -> np.ndarray:
    return factor @ conjugate_transpose(factor)


def count_rank(factor: np.ndarray) -> int:
    """Return the number of columns of a standardized factor that exceed rounding error."""
    return int((np.linalg.norm(factor, axis=0) ** 2 > ROUNDING_ERROR * len(factor)).sum())


def try_cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """Return the lower Cholesky factor, or None if the matrix is not positive definite."""
    try:
        return cholesky(conjugate_transpose(matrix), lower=True, check_finite=False)
    except LinAlgError:
        return None
