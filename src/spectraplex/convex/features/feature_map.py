"""The rows (z, 1) ⊗ φ(θ), in which a function with parameter features is an ordinary one.

A slope limit on a variable must hold for every θ in the training range. So that variable multiplies
Bernstein polynomials instead of φ. They are non-negative there and sum to 1, so limits on their
coefficients are limits on the slope.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from spectraplex.convex.definition import ParameterBasis, append_ones, expand_rows
from spectraplex.convex.preprocessing.dataset import Dataset

type Exponents = tuple[int, ...]


class ParameterFeatureMap(NamedTuple):
    """The expanded row is ((z - center, 1) ⊗ φ(θ)) @ matrix, with slope limits for each column."""

    variables: list[int]
    center: np.ndarray
    basis: ParameterBasis
    matrix: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def expand(self, rows: Dataset) -> Dataset:
        variables = rows.X[:, self.variables] - np.asarray(self.center, like=rows.X)
        values = self.basis.evaluate(rows.X[:, list(self.basis.indices)])
        expanded = expand_rows(append_ones(variables), values)
        return rows._replace(X=expanded @ np.asarray(self.matrix, like=rows.X))

    def convert_blocks(self, blocks: np.ndarray) -> np.ndarray:
        """Convert blocks on (expanded row, 1) to blocks on (z, 1) ⊗ φ(θ)."""
        converted = np.einsum("rc,tcbij->trbij", self.matrix, blocks[:, :-1])
        by_variable = converted.reshape(len(blocks), len(self.center) + 1, -1, *blocks.shape[2:])
        by_variable[:, -1] -= np.einsum("v,tv...->t...", self.center, by_variable[:, :-1])
        by_variable[:, -1, 0] += blocks[:, -1]
        return by_variable.reshape(converted.shape)


def create_feature_map(
    variables: list[int],
    center: np.ndarray,
    basis: ParameterBasis,
    limits: tuple[np.ndarray, np.ndarray],
    fit_intercept: bool,
) -> ParameterFeatureMap:
    """Extend `basis` to span the Bernstein polynomials of the variables with slope `limits`."""
    selected = list(map(tuple, basis.exponents.tolist()))
    chebyshev = [{exponents: 1.0} for exponents in selected]
    columns: list[tuple[int, dict[Exponents, float], float, float]] = []
    for index, (lower, upper) in enumerate(zip(*limits, strict=True)):
        polynomials = chebyshev
        if np.isfinite([lower, upper]).any():
            is_sign_only = not np.isfinite(upper - lower)
            boxes = _find_maximal(selected) if is_sign_only else [_find_enclosing_box(selected)]
            polynomials = [polynomial for box in boxes for polynomial in _list_bernstein(box)]
        columns += [(index, polynomial, lower, upper) for polynomial in polynomials]
    # The constant function is the fit's own intercept.
    columns += [(len(variables), p, -np.inf, np.inf) for p in chebyshev[1:] * fit_intercept]
    keys = list(dict.fromkeys(selected + [key for column in columns for key in column[1]]))
    positions = {key: position for position, key in enumerate(keys)}
    matrix = np.zeros((len(variables) + 1, len(keys), len(columns)))
    for column, (index, polynomial, _, _) in enumerate(columns):
        matrix[index, [positions[key] for key in polynomial], column] = list(polynomial.values())
    lower, upper = np.transpose([column[2:] for column in columns])
    basis = basis._replace(exponents=np.array(keys))
    return ParameterFeatureMap(
        variables, center, basis, matrix.reshape(-1, len(columns)), lower, upper
    )


def _find_maximal(exponents: list[Exponents]) -> list[Exponents]:
    """Return the exponents that no other one dominates."""
    array = np.array(exponents)
    return [key for key in exponents if (array >= key).all(axis=1).sum() == 1]


def _find_enclosing_box(exponents: list[Exponents]) -> Exponents:
    """Return degrees that dominate the first exponents, with at most twice as many polynomials."""
    box = np.array(exponents[0])
    for key in exponents:
        if np.prod(np.maximum(box, key) + 1) <= 2 * len(exponents):
            box = np.maximum(box, key)
    return tuple(box.tolist())


def _list_bernstein(degrees: Exponents) -> list[dict[Exponents, float]]:
    """Return the tensor-product Bernstein polynomials, as Chebyshev coefficients."""
    keys = list(itertools.product(*(range(degree + 1) for degree in degrees)))
    matrix = functools.reduce(np.kron, map(_convert_bernstein, degrees))
    return [dict(zip(keys, row.tolist(), strict=True)) for row in matrix]


def _convert_bernstein(degree: int) -> np.ndarray:
    rising = Chebyshev([0.5, 0.5])
    polynomials = [
        math.comb(degree, power) * rising**power * (1 - rising) ** (degree - power)
        for power in range(degree + 1)
    ]
    return np.array([polynomial.coef for polynomial in polynomials])
