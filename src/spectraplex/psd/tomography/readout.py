"""Assignment matrices, whose entry [observed, true] is a probability."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Parameter

# Assignment matrices are often copied with three decimals.
_ROUNDING_PER_ENTRY = 1e-3
_MIN_SINGULAR_VALUE = 5e-4


class ReadoutModel(NamedTuple):
    """Independent or correlated readout errors, in the forms that `PauliSettings` takes."""

    observables: list[np.ndarray] | None = None
    assignment: np.ndarray | None = None


def read_readout(readout: ArrayLike | None, qubit_count: int) -> ReadoutModel:
    """Validate one assignment matrix per qubit, or one for all the qubits."""
    if readout is None:
        return ReadoutModel()
    matrices = as_array(readout, "readout")
    size = 2**qubit_count
    if matrices.shape not in ((qubit_count, 2, 2), (size, size)):
        raise InputError(
            Parameter("readout"),
            f" has shape {matrices.shape}; expected one 2 × 2 assignment matrix per qubit, in the "
            f"order of the basis's letters, or one {size} × {size} matrix",
        )
    if matrices.ndim == 2 and qubit_count > 1:
        return ReadoutModel(assignment=_normalize_assignment(matrices, ""))
    observables = []
    for qubit, matrix in enumerate(matrices.reshape(-1, 2, 2)):
        matrix = _normalize_assignment(matrix, f" of qubit {qubit}, {matrix.tolist()},")
        mean_given_zero, mean_given_one = matrix[0] - matrix[1]
        observable = np.eye(4) * (mean_given_zero - mean_given_one) / 2
        observable[0, 0] = 1
        observable[1:, 0] = (mean_given_zero + mean_given_one) / 2
        observables.append(observable)
    return ReadoutModel(observables)


def _normalize_assignment(matrix: np.ndarray, description: str) -> np.ndarray:
    sums = matrix.sum(axis=0)
    if matrix.min() < 0 or abs(sums - 1).max() > _ROUNDING_PER_ENTRY * (2 * len(matrix)) ** 0.5:
        raise InputError(
            Parameter("readout"),
            f"{description} is not an assignment matrix: entry [observed, true] is a probability, "
            "so each column sums to 1; transpose it if its rows do",
        )
    if np.linalg.svdvals(matrix)[-1] < _MIN_SINGULAR_VALUE:
        raise InputError(
            Parameter("readout"),
            f"{description} is singular, so it does not distinguish the outcomes; omit the qubit "
            "that is not read",
        )
    return matrix / sums
