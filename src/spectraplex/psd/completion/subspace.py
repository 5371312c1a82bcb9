"""The nearest matrix with a fixed diagonal, when few eigenvalues are negative.

The dual needs only the negative eigenpairs of A + diag(y). One full eigendecomposition is the
preconditioner of a subspace iteration for them, whose steps cost O(m²). y takes Jacobi steps.
"""

import math

import numpy as np

from spectraplex.psd.algebra import conjugate_transpose, squared_norm
from spectraplex.psd.completion.dual import DualPoint
from spectraplex.psd.completion.problem import RepairMonitor
from spectraplex.psd.completion.spectrum import try_cholesky

# Beyond this fraction of the dimension, a few full eigendecompositions are faster.
_MAX_SUBSPACE_FRACTION = 0.1
_MAX_STEPS = 25


def solve_in_subspace(
    matrix: np.ndarray, start: DualPoint, monitor: RepairMonitor, objective_scale: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return X ⪰ 0 with nearly the diagonal of `matrix`, and the factor of its multiplier.

    The result is None if the method does not apply or does not converge.
    """
    is_negative = start.values < 0
    if not 0 < is_negative.sum() <= _MAX_SUBSPACE_FRACTION * len(matrix):
        return None
    derivatives = start.compute_jacobi_diagonal()
    shifts = start.shifts - start.residual / derivatives
    # By Weyl's inequality, this step cannot make the other eigenvalues negative.
    is_tracked = start.values <= (start.shifts - shifts).max(initial=0)
    if is_tracked.sum() > _MAX_SUBSPACE_FRACTION * len(matrix):
        return None
    basis = start.vectors[:, is_tracked].astype(matrix.dtype)
    sensitivities = np.vecdot(matrix, matrix).real / matrix.diagonal().real ** 2
    previous_error = math.inf
    for _ in range(min(_MAX_STEPS, monitor.max_iter - len(monitor.history) - 1)):
        basis = np.linalg.qr(basis)[0]
        image = matrix @ basis + shifts[:, None] * basis
        values, rotation = np.linalg.eigh(conjugate_transpose(basis) @ image)
        basis = basis @ rotation
        errors = image @ rotation - basis * values
        negative = values.clip(None, 0)
        residual = shifts - abs(basis) ** 2 @ negative
        objective = (negative @ negative - shifts @ shifts) / 2
        monitor.record_iteration(
            objective * objective_scale, "subspace iteration", abs(residual).max()
        )
        error = squared_norm(errors[:, values < 0]) + sensitivities @ residual**2 / 4
        if error <= monitor.tol * objective / 4:
            return _project_out(
                matrix, shifts, basis[:, values < 0], values[values < 0], errors[:, values < 0]
            )
        if error > previous_error:
            return None
        previous_error = error
        step = -residual / derivatives
        shifts = shifts + step
        errors = (errors + step[:, None] * basis).astype(start.vectors.dtype)
        gaps = np.where(is_tracked[:, None], np.inf, start.values[:, None] - values)
        coordinates = conjugate_transpose(start.vectors) @ errors / gaps.astype(start.values.dtype)
        basis = basis - start.vectors @ coordinates
    return None


def _project_out(
    matrix: np.ndarray,
    shifts: np.ndarray,
    basis: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Restrict Z = A + diag(y) to the complement of `basis`, and verify that it is definite."""
    half = errors + basis * values / 2
    primal = matrix - np.hstack([basis, half]) @ conjugate_transpose(np.hstack([half, basis]))
    primal.flat[:: len(primal) + 1] += shifts
    if try_cholesky(primal + basis @ conjugate_transpose(basis)) is None:
        return None
    return primal, basis * np.sqrt(-values)
