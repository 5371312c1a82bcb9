"""The design of local qubit measurements. It works qubit by qubit, and forms no effect matrix.

A Pauli string is indexed in base 4, with the digits I, X, Y, Z and the first tensor factor as the
most significant. Its *coefficient* in a matrix Σ is tr(PΣ).
"""

import copy
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from spectraplex.psd.algebra import get_single_dtype, real_view
from spectraplex.psd.designs.base import Design
from spectraplex.psd.tomography import kernels

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# Factors are merged up to this order, where BLAS's arithmetic and the memory traffic balance.
_MAX_FACTOR_ORDER = 32
# Only the products of factors use single precision. Below this order they are a small cost.
_MIN_SINGLE_PRECISION_SIZE = 128


class KroneckerProduct:
    """The Kronecker product of real square matrices, as an operator."""

    def __init__(self, factors: Sequence[np.ndarray]) -> None:
        self.factors = [factors[0]]
        for factor in factors[1:]:
            if len(self.factors[-1]) * len(factor) <= _MAX_FACTOR_ORDER:
                self.factors[-1] = multiply_rowwise(self.factors[-1][None], factor[None])[0]
            else:
                self.factors.append(factor)

    @functools.cached_property
    def inverse(self) -> KroneckerProduct:
        return KroneckerProduct([np.linalg.inv(factor) for factor in self.factors])

    def multiply(self, values: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """Return the product with a vector or a row-major matrix, flattened."""
        batch_size = 1
        for factor in self.factors:
            factor = factor.T if transpose else factor
            if batch_size * len(factor) == values.size:
                values = values.reshape(batch_size, -1) @ factor.T
            else:
                values = factor @ values.reshape(batch_size, len(factor), -1)
            batch_size *= len(factor)
        return values.ravel()


class PauliTransform:
    """From a Hermitian matrix to its 4^q coefficients, and back, in real arithmetic.

    The real matrix Re Σ + Im Σ determines Σ. A string with an even number of Y measures its
    symmetric part, and one with an odd number its antisymmetric part, so iY can replace Y.
    """

    def __init__(self, qubit_count: int) -> None:
        self.size = 2**qubit_count
        strings = np.zeros((1, 1), np.uint32)
        for _ in range(qubit_count):
            # The digit at [z, x]: X and Y flip the bit, and Y and Z take a sign from it.
            strings = 4 * strings[:, None, :, None] + np.array([[0, 1], [3, 2]], np.uint32)[:, None]
            strings = strings.reshape(2 * len(strings), -1)
        indices = np.arange(self.size)
        y_counts = np.bitwise_count(indices[:, None] & indices)
        self._tables = strings, np.array([1, -1, -1, 1], np.int8)[y_counts % 4]

    def apply(self, real_sum: np.ndarray) -> np.ndarray:
        """Return the coefficients of Σ, from Re Σ + Im Σ."""
        return kernels.compute_coefficients(np.ascontiguousarray(real_sum, float), *self._tables)

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of weights[P] · P."""
        return kernels.sum_strings(weights, *self._tables)


# Building one costs as much as several iterations of a small fit.
_get_transform = functools.lru_cache(maxsize=2)(PauliTransform)


class PauliSettings(Design):
    """Outcome probabilities of measurement settings, as a flattened (outcomes, settings) array.

    A setting with 2^k outcomes measures a group of 2^k commuting strings, whose expectation values
    are the Walsh–Hadamard transform of its probabilities. A basis has k = q, and one string k = 1.

    Args:
        qubit_count: The number of measured qubits, q.
        strings: The string indices, of shape (2^k, settings), with the identity first. For a
            process, each includes 4^q times the index of its setting's preparation.
        observables: For each qubit, the 4 × 4 matrix whose rows expand what is actually measured
            for I, X, Y and Z in those four matrices. None if the readout is ideal.
        assignment: The 2^k × 2^k assignment matrix of a correlated readout.
        preparations: For a process, the coefficients of each transposed input state divided by its
            dimension, as rows. Σ is then the Choi matrix, with the input as first tensor factor.
    """

    psd_rows = True

    def __init__(
        self,
        qubit_count: int,
        strings: np.ndarray,
        observables: Sequence[np.ndarray] | None = None,
        assignment: np.ndarray | None = None,
        preparations: np.ndarray | None = None,
    ) -> None:
        input_qubit_count = 0 if preparations is None else preparations.shape[1].bit_length() // 2
        self.transform = _get_transform(input_qubit_count + qubit_count)
        self.size = self.transform.size
        self.dtype = np.dtype(complex)
        self.n_rows = strings.size
        self.strings = strings.astype(np.uint32)
        self.preparations = preparations
        self.string_count = 4**qubit_count * (1 if preparations is None else len(preparations))
        self.observables = None
        if observables is not None:
            self.observables = KroneckerProduct([np.eye(4)] * input_qubit_count + [*observables])
        self.assignment = assignment

    def _predict(self, real_sum: np.ndarray, result: np.ndarray | None = None) -> np.ndarray:
        values = self.transform.apply(real_sum)
        if self.observables:
            values = self.observables.multiply(values)
        if self.preparations is not None:
            values = (self.preparations @ values.reshape(self.preparations.shape[1], -1)).ravel()
        result = np.empty(self.strings.shape) if result is None else result
        kernels.gather_transform(values, self.strings, result)
        if self.assignment is not None:
            result[:] = self.assignment @ result
        return result.ravel()

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        return self._predict(matrix.real + matrix.imag)

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(vector, float).reshape(self.strings.shape)
        if self.assignment is not None:
            rows = self.assignment.T @ rows
        values = kernels.transform_scatter(rows, self.strings, self.string_count)
        if self.preparations is not None:
            values = (self.preparations.T @ values.reshape(len(self.preparations), -1)).ravel()
        if self.observables:
            values = self.observables.multiply(values, transpose=True)
        return self.transform.adjoint(values).astype(self.dtype, copy=False)

    def along(self, image: np.ndarray, change: np.ndarray) -> np.ndarray:
        terms = np.empty((2, *self.strings.shape))
        cross = multiply_factors(image, change) + multiply_factors(change, image)
        self._predict(cross, terms[0])
        self._predict(multiply_factors(change, change), terms[1])
        return terms.reshape(2, -1)

    def measure(self, image: np.ndarray) -> np.ndarray:
        return self._predict(multiply_factors(image, image))

    def compute_slater_diagonal(self, weights: np.ndarray) -> np.ndarray | None:
        # The effects of a setting sum to the identity.
        by_setting = weights.reshape(self.strings.shape)
        if self.preparations is not None or (by_setting != by_setting[0]).any():
            return None
        return np.full(self.size, by_setting[0].sum())

    def to_single_precision(self) -> Self:
        if self.size < _MIN_SINGLE_PRECISION_SIZE:
            return self
        design = copy.copy(self)
        design.dtype = get_single_dtype(self.dtype)
        return design


def list_basis_strings(digits: np.ndarray) -> np.ndarray:
    """Return the strings that bases measure, as (2^q, bases), from their digits as (bases, q)."""
    strings = np.zeros((1, len(digits)), np.intp)
    for exponent, column in enumerate(digits.T[::-1]):
        strings = np.concatenate([strings, strings + column * 4**exponent])
    return strings


def multiply_rowwise(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the Kronecker products of left[i] and right[i], which are vectors or matrices."""
    if left.ndim == 2:
        return (left[:, :, None] * right[:, None]).reshape(len(left), -1)
    product = left[:, :, None, :, None] * right[:, None, :, None, :]
    return product.reshape(len(left), left.shape[1] * right.shape[1], -1)


def multiply_factors(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return Re + Im of left · rightᴴ, at half the cost of the complex product."""
    return real_view((1 - 1j) * left) @ real_view(right).T
