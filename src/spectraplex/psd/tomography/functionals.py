"""Functions of a density matrix, and the validation of targets."""

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError
from spectraplex.psd.algebra import conjugate_transpose, hermitian_part

# Targets are often copied with three decimals.
TARGET_TOLERANCE = 1e-2
# A smaller eigenvalue is rounding, and its square root would show in the result.
_MIN_EIGENVALUE = 1e-14


def compute_purity(matrix: ArrayLike) -> float:
    """Return tr ρ² of a density matrix ρ, between 1/d and 1.

    Examples:
        >>> compute_purity([[0.5, 0], [0, 0.5]])
        0.5
    """
    matrix = np.asarray(matrix)
    return min(float(np.vdot(matrix, matrix).real), 1.0)


def compute_concurrence(matrix: ArrayLike) -> float:
    """Return Wootters's concurrence of a two-qubit density matrix, between 0 and 1.

    Raises:
        ValueError: If the matrix is not 4 × 4.

    Examples:
        >>> import numpy as np
        >>> round(compute_concurrence(np.outer([1, 0, 0, 1], [1, 0, 0, 1]) / 2), 6)
        1.0
    """
    matrix = np.asarray(matrix)
    if matrix.shape != (4, 4):
        raise InputError(
            f"concurrence is defined for two qubits, and the matrix has shape {matrix.shape}; "
            "take the partial trace over the other qubits first"
        )
    factor = factorize_matrix(matrix)
    # Y ⊗ Y reverses the rows and negates the outer two.
    values = np.linalg.svdvals(factor.T @ (factor[::-1] * [[-1], [1], [1], [-1]]))
    return float(np.clip(2 * values[0] - values.sum(), 0, 1))


def compute_fidelity(matrix: np.ndarray, target_factor: np.ndarray) -> float:
    """Return (tr √(√σ ρ √σ))² for ρ = matrix / tr(matrix), from a factor of σ."""
    overlap = conjugate_transpose(target_factor) @ matrix @ target_factor / matrix.trace().real
    values = np.linalg.eigvalsh(overlap)
    return min(float(np.sqrt(values[values > _MIN_EIGENVALUE]).sum()) ** 2, 1.0)


def factorize_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return U, with one column for each positive eigenvalue, such that UUᴴ is the matrix."""
    values, vectors = np.linalg.eigh(matrix)
    is_positive = values > _MIN_EIGENVALUE
    return vectors[:, is_positive] * np.sqrt(values[is_positive])


def factorize_target(target: ArrayLike, size: int) -> np.ndarray:
    """Return a factor of norm 1 of a state vector or a density matrix."""
    array = as_array(target, "target", allow_complex=True).astype(complex)
    if array.shape in ((size,), (size, 1)):
        factor = array.reshape(size, 1)
    elif array.shape == (size, size):
        factor = factorize_matrix(hermitian_part(array))
        if abs(factor @ conjugate_transpose(factor) - array).max() > TARGET_TOLERANCE:
            raise InputError("the target is not Hermitian and positive semidefinite; correct it")
    else:
        raise InputError(
            f"the target has shape {array.shape}; expected a state vector of length {size} or a "
            f"{size} × {size} density matrix"
        )
    norm = np.linalg.norm(factor)
    if abs(norm**2 - 1) > TARGET_TOLERANCE:
        raise InputError(f"the target's probabilities sum to {norm**2:.4g}; normalize it")
    return factor / norm
