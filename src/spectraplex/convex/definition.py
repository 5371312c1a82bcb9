"""The data that define a spectrahedral function, and the formula that combines them.

Exported Python modules embed this file, so it uses only NumPy and the syntax of Python 3.10.
Values are computed with the array API standard, so that JAX and PyTorch can differentiate them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectraplex.convex.array_api import (
    AnyArray,
    append_ones,
    convert_like,
    expand_rows,
    get_namespace,
    take_columns,
)
from spectraplex.core.exceptions import InputError, Location
from spectraplex.core.formatting import format_names, quote_name

# A number, an array or an expression of a modelling language: whatever supports + and *.
Operand = Any
# Maps rows z, or (z, 1) ⊗ φ(θ), to the values or the gradients of the sum of the terms.
BlockFunction = Callable[[AnyArray], AnyArray]


class Polytope(NamedTuple):
    """The points z with lower ≤ z ≤ upper and slab_lower ≤ normals @ z ≤ slab_upper.

    Attributes:
        lower: The lower corner of the box, shape (v,).
        upper: The upper corner of the box, shape (v,).
        normals: One row for each slab, shape (s, v).
        slab_lower: Shape (s,).
        slab_upper: Shape (s,).
    """

    lower: np.ndarray
    upper: np.ndarray
    normals: np.ndarray
    slab_lower: np.ndarray
    slab_upper: np.ndarray


class QuadraticTerm(NamedTuple):
    """The term uᵀQu/2, with u = (z, 1) @ transform and Q = Σₖ φₖ(θ)·matrices[k].

    Eigenvalues of Q whose sign contradicts the function's curvature count as zero.

    Attributes:
        matrices: Symmetric, shape (K, r, r). K is 1 without parameter features.
        transform: Shape (v + 1, r). It centres and scales z, which avoids cancellation.
    """

    matrices: np.ndarray
    transform: np.ndarray


class ParameterBasis(NamedTuple):
    """The K functions φₖ(θ) = Πᵢ T[exponents[k, i]](tᵢ) of the p parameter features θ.

    T[n] is the Chebyshev polynomial of degree n, and t is θ scaled from [lower, upper] to [−1, 1].

    Attributes:
        indices: The index of each parameter among the features.
        lower: Shape (p,).
        upper: Shape (p,). Where it equals `lower`, t is 0.
        exponents: Non-negative integers, shape (K, p).
    """

    indices: tuple[int, ...]
    lower: np.ndarray
    upper: np.ndarray
    exponents: np.ndarray

    @property
    def scales(self) -> np.ndarray:
        """dt/dθ, shape (p,)."""
        widths = self.upper - self.lower
        return np.divide(2, widths, out=np.zeros_like(widths), where=widths > 0)

    def evaluate(self, parameters: AnyArray, differentiate: Sequence[int] = ()) -> AnyArray:
        """Return φ, shape (n, K), at `parameters`, shape (n, p).

        It is differentiated once in the parameter at each index in `differentiate`.
        """
        columns = [parameters[:, index] for index in range(len(self.indices))]
        return get_namespace(parameters).stack(self.expand(columns, differentiate), axis=1)

    def expand(
        self, columns: Sequence[Operand], differentiate: Sequence[int] = ()
    ) -> list[Operand]:
        """Return the K functions of p operands, using only addition and multiplication."""
        polynomials = [
            self._compute_polynomials(index, column, differentiate.count(index))
            for index, column in enumerate(columns)
        ]
        products = []
        for degrees in self.exponents.tolist():
            factors = [
                polynomials[index][degree]
                for index, degree in enumerate(degrees)
                if degree or index in differentiate
            ] or [polynomials[0][0]]
            products.append(math.prod(factors[1:], start=factors[0]))
        return products

    def _compute_polynomials(self, index: int, column: Operand, order: int) -> list[Operand]:
        """Return the derivatives of this order of T[0], T[1], … by the three-term recurrence."""
        scale = float(self.scales[index])
        scaled = (column - float(self.lower[index] / 2 + self.upper[index] / 2)) * scale
        zero = 0 * scaled
        previous: list[Operand] = []
        for current in range(order + 1):
            values = [
                zero + float(current == 0),
                zero + scale * (current == 1) if current else scaled,
            ]
            for degree in range(1, self.exponents[:, index].max()):
                value = 2 * scaled * values[degree] - values[degree - 1]
                values.append(value + 2 * current * scale * previous[degree] if current else value)
            previous = values
        return previous


class LinearFeature(NamedTuple):
    """A feature w that contributes coefficient·w, and whose training range is [lower, upper]."""

    index: int  # type: ignore[assignment]
    coefficient: float
    lower: float
    upper: float

    def compute_offsets(self, column: Operand) -> Operand:
        return column * float(self.coefficient)


class CategoricalFeature(NamedTuple):
    """A feature that contributes offsets[i] where it equals levels[i] under `format_level`."""

    index: int  # type: ignore[assignment]
    levels: tuple[str, ...]
    offsets: np.ndarray

    @property
    def lower(self) -> float:
        return 0.0

    @property
    def upper(self) -> float:
        return len(self.levels) - 1.0

    def compute_offsets(self, codes: AnyArray) -> AnyArray:
        """Return the offsets for level indices of shape (n,), stored as floats."""
        namespace = get_namespace(codes)
        offsets = convert_like(self.offsets, codes)
        if namespace is np:
            return offsets[codes.astype(int)]
        # A cast to integers differs between libraries. A comparison does not.
        levels = convert_like(np.arange(len(self.levels), dtype=float), codes)
        zero = namespace.zeros_like(offsets)
        return namespace.sum(namespace.where(codes[:, None] == levels, offsets, zero), axis=1)


def format_level(value: object) -> str:
    """Return the text of a categorical value. 2020, 2020.0 and "2020" give the same text."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def factorize_levels(column: Iterable[object]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted distinct levels of `column`, and the index of each row's level."""
    texts = [format_level(value) for value in np.asarray(column, dtype=object).tolist()]
    codes = {level: code for code, level in enumerate(sorted(set(texts)))}
    return tuple(codes), np.array([codes[text] for text in texts], dtype=int)


def decompose_2x2(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the c, a and b for which a 2 × 2 block's largest eigenvalue is c + √(a² + b²)."""
    first = blocks[..., 0, 0]
    second = blocks[..., 1, 1]
    return (first + second) / 2, (first - second) / 2, blocks[..., 0, 1]


class FunctionDefinition:
    """The formula of docs/model-file.md. Subclasses evaluate the blocks.

    Of the d features, the v *variables* are those in neither `basis` nor `linear`, and z is the
    variables or their logarithms. An *encoded* row holds level indices for categorical features.
    """

    blocks: np.ndarray
    temperatures: np.ndarray
    curvature: str
    log_x: bool
    log_y: bool
    feature_names: tuple[str, ...] | None
    target_name: str | None
    polytope: Polytope | None
    quadratic_term: QuadraticTerm | None
    basis: ParameterBasis | None
    linear: tuple[LinearFeature | CategoricalFeature, ...]
    multiplicative: bool

    @property
    def sign(self) -> float:
        """1 for a convex function, and −1 for a concave one."""
        return 1.0 if self.curvature == "convex" else -1.0

    @cached_property
    def n_features(self) -> int:
        """The number of inputs, d."""
        variable_count = self.blocks.shape[1] // self.basis_size - 1
        return variable_count + len(self.parameter_indices) + len(self.linear)

    @property
    def basis_size(self) -> int:
        """The number of basis functions of the parameter features, K."""
        return len(self.basis.exponents) if self.basis else 1

    @property
    def parameter_indices(self) -> list[int]:
        return list(self.basis.indices) if self.basis else []

    @cached_property
    def variable_indices(self) -> list[int]:
        """The indices of the features in which the function is convex or concave."""
        others = {*self.parameter_indices, *(feature.index for feature in self.linear)}
        return [index for index in range(self.n_features) if index not in others]

    @property
    def nonconvex_indices(self) -> list[int]:
        """The indices of the parameter, categorical and multiplicative features."""
        linear = [feature.index for feature in self.linear] if self.multiplicative else []
        return sorted({*self.parameter_indices, *self.categorical, *linear})

    @cached_property
    def categorical(self) -> dict[int, CategoricalFeature]:
        return {item.index: item for item in self.linear if isinstance(item, CategoricalFeature)}

    @property
    def convex_blocks(self) -> np.ndarray:
        """The blocks of sign·f, shape (T, v + 1, K, m/k, k, k)."""
        term_count, _, *shape = self.blocks.shape
        return self.sign * self.blocks.reshape(term_count, -1, self.basis_size, *shape)

    def get_coordinate_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the box of the training rows, each corner of shape (d,), with z for variables."""
        box = np.full((2, self.n_features), [[-np.inf], [np.inf]])
        if self.polytope:
            box[:, self.variable_indices] = self.polytope.lower, self.polytope.upper
        if self.basis:
            box[:, self.parameter_indices] = self.basis.lower, self.basis.upper
        for feature in self.linear:
            box[:, feature.index] = feature.lower, feature.upper
        return box[0], box[1]

    def get_raw_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the same box in raw units."""
        lower, upper = self.get_coordinate_bounds()
        if self.log_x:
            # exp(log x) misses x by a rounding error, which must not put a training row outside.
            rounding = 2 * np.finfo(float).eps * (1 + np.maximum(-lower, upper))
            indices = self.variable_indices
            lower[indices] = np.exp((lower - rounding)[indices])
            upper[indices] = np.exp((upper + rounding)[indices])
        return lower, upper

    def describe_feature(self, index: int) -> str:
        return f"feature {quote_name(self.feature_names[index]) if self.feature_names else index}"

    def encode_levels(self, index: int, column: object) -> np.ndarray:
        """Return the level indices, shaped like `column`, of the categorical feature `index`."""
        values = np.asarray(column, dtype=object)
        levels, codes = factorize_levels(values.ravel())
        known = {level: code for code, level in enumerate(self.categorical[index].levels)}
        encoded = np.array([known.get(level, -1.0) for level in levels], dtype=float)[codes]
        if (encoded < 0).any():
            row = int(encoded.argmin())
            name = self.feature_names[index] if self.feature_names else None
            raise InputError(
                Location("X", (row, index), quote_name(levels[codes[row]]), name),
                f", which is not a level of the training data; use {format_names(list(known))}",
            )
        return encoded.reshape(values.shape)

    def compute_coordinates(self, rows: AnyArray) -> AnyArray:
        """Return z, shape (n, v), for encoded rows."""
        variables = take_columns(rows, self.variable_indices) if self.basis or self.linear else rows
        return get_namespace(rows).log(variables) if self.log_x else variables

    def compute_basis(self, rows: AnyArray, differentiate: Sequence[int] = ()) -> AnyArray:
        """Return φ, shape (n, K), for encoded rows."""
        if self.basis is None:
            return get_namespace(rows).ones_like(rows[:, :1])
        return self.basis.evaluate(take_columns(rows, self.parameter_indices), differentiate)

    def compute_quadratic_matrices(self, basis_values: AnyArray) -> AnyArray:
        """Return sign·Q before clipping, shape (n, r, r), for φ of shape (n, K)."""
        assert self.quadratic_term is not None
        matrices = convert_like(self.sign * self.quadratic_term.matrices, basis_values)
        namespace = get_namespace(basis_values)
        flat = basis_values @ namespace.reshape(matrices, (self.basis_size, -1))
        return namespace.reshape(flat, (flat.shape[0], *matrices.shape[1:]))

    def compute_quadratic_factors(self, basis_values: np.ndarray) -> np.ndarray:
        """Return F, shape (n, v + 1, r), for which sign times the term is ‖(z, 1) @ F‖²/2."""
        assert self.quadratic_term is not None
        eigenvalues, eigenvectors = np.linalg.eigh(self.compute_quadratic_matrices(basis_values))
        roots = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]
        return convert_like(self.quadratic_term.transform, roots) @ roots

    @cached_property
    def quadratic_factor(self) -> np.ndarray:
        """The same for a function without parameter features, shape (v + 1, rank)."""
        factor = self.compute_quadratic_factors(np.ones((1, 1)))[0]
        return factor[:, factor.any(axis=0)] if factor.any() else factor[:, :1]

    def compute_offsets(self, rows: AnyArray) -> AnyArray:
        """Return the sum of the linear features' contributions, shape (n,)."""
        return sum(feature.compute_offsets(rows[:, feature.index]) for feature in self.linear)

    def compute_core(self, rows: AnyArray, evaluate_blocks: BlockFunction) -> AnyArray:
        """Return the sum of the terms and the quadratic, shape (n,), for encoded rows."""
        namespace = get_namespace(rows)
        coordinates = self.compute_coordinates(rows)
        if self.basis is None:
            values = evaluate_blocks(coordinates)
        else:
            basis_values = self.compute_basis(rows)
            values = evaluate_blocks(expand_rows(append_ones(coordinates), basis_values))
        if self.quadratic_term is None:
            return values
        lifted = append_ones(coordinates)
        if self.basis is None:
            squares = (lifted @ convert_like(self.quadratic_factor, rows)) ** 2
        else:
            matrices = self.compute_quadratic_matrices(basis_values)
            # Automatic derivatives of eigenvectors are finite only for distinct eigenvalues.
            limits = namespace.finfo(rows.dtype)
            norms = (
                namespace.sum(abs(matrices), axis=(1, 2), keepdims=True) + float(limits.eps) ** 2
            )
            ramp = convert_like(np.diag(np.arange(matrices.shape[1]) * float(limits.eps)), rows)
            eigenvalues, vectors = namespace.linalg.eigh(matrices + norms * ramp)
            scaled = (lifted @ convert_like(self.quadratic_term.transform, rows))[:, None, :]
            negative = (eigenvalues - abs(eigenvalues)) / 2 * (scaled @ vectors)[:, 0, :] ** 2
            squares = (scaled @ matrices * scaled)[:, 0, :] - negative
        return values + self.sign / 2 * namespace.sum(squares, axis=1)

    def compute_values(self, rows: AnyArray, evaluate_blocks: BlockFunction) -> AnyArray:
        """Return f, shape (n,), for encoded rows."""
        exp = get_namespace(rows).exp
        values = self.compute_core(rows, evaluate_blocks)
        if self.multiplicative:
            return values * exp(self.compute_offsets(rows))
        values = values + self.compute_offsets(rows) if self.linear else values
        return exp(values) if self.log_y else values
