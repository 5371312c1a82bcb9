"""The design that measures expectation values of Pauli strings."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy.linalg import hadamard

from spectraplex.core.exceptions import InputError, InputTypeError, Location, Parameter
from spectraplex.core.formatting import quote_name
from spectraplex.core.memory import check_memory
from spectraplex.psd.algebra import real_view
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.tabular import RowIndex

# A fit holds about twelve complex m × m matrices.
_BYTES_PER_ENTRY = 12 * 16


class Pauli(Design):
    """yᵢ = tr(Pᵢ Σ), where Pᵢ is a tensor product of the matrices I, X, Y and Z.

    A string whose X and Y form the bit mask x has one entry in each column j, in row j XOR x, and
    its Y and Z give that entry's sign. All strings with the same mask therefore come from one
    Walsh–Hadamard transform, and no Pᵢ is formed.

    Args:
        strings: Such as `["XIZ", "YYI"]`. The leftmost letter is the first tensor factor.

    Raises:
        InputError: A string has other letters, or another length than the first.

    Examples:
        >>> import spectraplex as sx
        >>> sx.designs.Pauli(["X", "Z"]).apply([[1, 2], [2, 5]])
        array([ 4., -4.])
    """

    def __init__(self, strings: Iterable[str]) -> None:
        self.strings = _validate_strings(strings)
        qubit_count = len(self.strings[0])
        self.n_rows = len(self.strings)
        self.size = 2**qubit_count
        self.dtype = np.dtype(complex)
        check_memory(
            _BYTES_PER_ENTRY * 4.0 ** min(qubit_count, 100),
            f"a fit to {qubit_count} qubits",
            "fit fewer qubits at a time",
        )
        letters = np.array(self.strings).view("U1").reshape(self.n_rows, qubit_count)
        bits = 1 << np.arange(qubit_count)[::-1]
        x_masks = ((letters == "X") | (letters == "Y")) @ bits
        z_masks = ((letters == "Z") | (letters == "Y")) @ bits
        unique_masks, group = np.unique(x_masks, return_inverse=True)
        index = np.arange(self.size)[:, None]
        # Column g of `_bands` holds the flat indices of the entries (j, j XOR mask of group g).
        self._bands = index * self.size + (index ^ unique_masks)
        self._cells = z_masks * len(unique_masks) + group
        self._phases = np.array([1, 1j, -1, -1j])[(letters == "Y").sum(axis=1) % 4]
        self._high_transform = hadamard(2 ** (qubit_count // 2), float)
        self._low_transform = hadamard(self.size // len(self._high_transform), float)

    def _transform(self, bands: np.ndarray) -> np.ndarray:
        """Return the Walsh–Hadamard transform of each column, from two small matrix products."""
        high = self._high_transform
        low = self._low_transform
        values = low @ real_view(bands).reshape(len(high), len(low), -1)
        return (high @ values.reshape(len(high), -1)).view(complex).reshape(bands.shape)

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        return (self._transform(matrix.take(self._bands)).take(self._cells) * self._phases).real

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        bands = np.zeros(self._bands.size, complex)
        np.add.at(bands, self._cells, vector * self._phases.conj())
        matrix = np.zeros(self.size**2, complex)
        matrix[self._bands] = self._transform(bands.reshape(self._bands.shape))
        return matrix.reshape(self.size, self.size)

    def sum_squared_matrices(self) -> np.ndarray:
        return self.n_rows * np.eye(self.size)

    def compute_slater_vector(self, weights: np.ndarray) -> np.ndarray:
        return self.compute_traces() / self.size

    def compute_slater_diagonal(self, weights: np.ndarray) -> np.ndarray:
        return np.full(self.size, weights @ self.compute_slater_vector(weights))

    def __getitem__(self, rows: RowIndex) -> Self:
        """Return the design of the selected measurements."""
        return type(self)(np.atleast_1d(np.array(self.strings)[rows]).tolist())


def _validate_strings(strings: Iterable[str]) -> tuple[str, ...]:
    if isinstance(strings, str):
        raise InputTypeError(Parameter("strings", strings), " is one string; pass a list of them")
    strings = tuple(strings)
    if not strings:
        raise InputError('there are no Pauli strings; pass one per measurement, such as "XIZ"')
    for row, string in enumerate(strings):
        is_valid = isinstance(string, str) and string and not string.strip("IXYZ")
        if not is_valid or len(string) != len(strings[0]):
            raise InputError(
                Location("strings", (row,), quote_name(string)),
                f"; it must have {len(strings[0])} letters, as the first has"
                if is_valid
                else "; use the letters I, X, Y and Z",
            )
    return strings
