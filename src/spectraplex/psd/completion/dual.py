"""The dual of the nearest matrix to A with the diagonal of A.

It maximizes (‖negative part of A + diag(y)‖² − ‖y‖²)/2 over y. At the optimum, the positive part is
the nearest matrix.
"""

from typing import NamedTuple

import numpy as np

from spectraplex.psd.algebra import conjugate_transpose
from spectraplex.psd.completion.spectrum import compute_divided_differences, compute_eigenpairs


class DualPoint(NamedTuple):
    """y, the ascending eigenpairs of A + diag(y), and the dual objective.

    Attributes:
        residual: The diagonal of the positive part minus that of A, which is minus the gradient.
        part: The positive or the negative eigenvalues, whichever are fewer. The derivatives of the
            two parts sum to the identity, so either gives the Hessian.
    """

    shifts: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    squared_vectors: np.ndarray
    residual: np.ndarray
    objective: float
    part: slice

    def compute_jacobi_diagonal(self) -> np.ndarray:
        """Return the diagonal of the derivative of `residual`."""
        differences = compute_divided_differences(self.values, self.part)
        diagonal = np.vecdot(
            self.squared_vectors[:, self.part], self.squared_vectors @ differences.T
        )
        return (diagonal if self.part.stop is None else 1 - diagonal).clip(1e-6)

    def multiply_derivative(self, differences: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the change in `residual` for a step in y, from the part's divided differences."""
        basis = self.vectors[:, self.part]
        rotated = (conjugate_transpose(basis) * step.astype(self.values.dtype)) @ self.vectors
        rotated *= differences
        change = np.vecdot(
            basis, conjugate_transpose(rotated @ conjugate_transpose(self.vectors))
        ).real
        return change if self.part.stop is None else step - change

    def compute_factor(self, step: np.ndarray | None = None) -> np.ndarray:
        """Return Q·√|Λ| in double precision. With a step in y, update it to first order."""
        magnitudes = abs(self.values)
        factor = self.vectors * np.sqrt(magnitudes, dtype=float)
        if step is not None:
            rotated = (
                conjugate_transpose(self.vectors) * step.astype(magnitudes.dtype)
            ) @ self.vectors
            magnitudes = np.maximum(magnitudes, abs(rotated.diagonal()) + 1e-30)
            rotated *= np.copysign(np.sqrt(magnitudes), self.values)
            rotated /= magnitudes + magnitudes[:, None]
            factor += self.vectors @ rotated
        return factor


def evaluate_dual(matrix: np.ndarray, shifts: np.ndarray, dtype: np.dtype) -> DualPoint:
    """Evaluate at y + c·1 for the optimal c, which only shifts the eigenvalues."""
    diagonal = matrix.diagonal().real
    shifted = matrix.astype(dtype)
    np.fill_diagonal(shifted, diagonal + shifts)
    values, vectors = compute_eigenpairs(shifted)
    sums = values[::-1].cumsum(dtype=float)
    offset = ((diagonal.sum() - sums) / np.arange(1, len(values) + 1)).min()
    values += offset
    shifts = shifts + offset
    squared_vectors = (vectors * vectors.conj()).real
    negative = values.clip(None, 0)
    # The part with the smaller norm has the smaller rounding error.
    if -negative.sum() < diagonal.sum():
        residual = shifts - squared_vectors @ negative
    else:
        residual = squared_vectors @ values.clip(0) - diagonal
    objective = (np.square(negative, dtype=float).sum() - shifts @ shifts) / 2
    count = np.count_nonzero(negative)
    part = slice(count) if 2 * count < len(values) else slice(count, None)
    return DualPoint(shifts, values, vectors, squared_vectors, residual, objective, part)
