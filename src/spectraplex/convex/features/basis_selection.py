"""Choosing the basis functions of the parameter features, by forward selection.

The target is regressed on quadratic polynomials in the variables, times Chebyshev products of the
parameters. Each step adds the product that most decreases the Bayesian information criterion.
"""

import itertools
from typing import NamedTuple

import numpy as np

from spectraplex.convex.definition import ParameterBasis, QuadraticTerm, expand_rows
from spectraplex.convex.structure import get_triangle_indices

# A Levenberg–Marquardt iteration costs the square of the expanded row's length.
MAX_EXPANDED_COLUMNS = 64
MIN_ROWS_PER_COLUMN = 6
SELECTION_ROWS = 3000
# With more variables than this, the polynomials have no cross terms.
MAX_INTERACTING_VARIABLES = 8


class ParametricSample(NamedTuple):
    variables: np.ndarray  # standardized
    parameters: np.ndarray
    y: np.ndarray
    root_weights: np.ndarray


def select_basis(sample: ParametricSample, basis: ParameterBasis) -> ParameterBasis:
    """Return `basis` with the selected exponents. The first function is the constant."""
    variables, parameters, y, roots = (array[:SELECTION_ROWS] for array in sample)
    row_count, variable_count = variables.shape
    polynomials = (
        roots[:, None] * np.c_[variables, np.ones(row_count), _multiply_pairs(variables)[0]]
    )
    if 4 * MIN_ROWS_PER_COLUMN * polynomials.shape[1] > row_count:
        polynomials = polynomials[:, : variable_count + 1]
    column_limit = min(MAX_EXPANDED_COLUMNS, len(sample.y) // MIN_ROWS_PER_COLUMN)
    # Every parameter can enter at least linearly, where the rows allow it.
    max_count = max(column_limit // (variable_count + 1), len(basis.indices) + 1)
    max_degrees = [len(np.unique(column)) - 1 for column in parameters.T]
    residuals = roots * _clip_outliers(y)
    negligible = 1e-20 * (residuals @ residuals)
    span = np.empty((row_count, 0))
    selected: list[tuple[int, ...]] = []
    # Each candidate's columns, orthogonalized against the span.
    candidates = {(0,) * len(basis.indices): polynomials}
    while len(selected) < max_count and candidates:
        gains = {key: _compute_gain(columns, residuals) for key, columns in candidates.items()}
        exponents = max(gains, key=gains.__getitem__)
        remaining = max(residuals @ residuals - gains[exponents], 0.0) + negligible
        free_rows = row_count - span.shape[1] - polynomials.shape[1]
        threshold = np.exp(
            polynomials.shape[1] * np.log(row_count) / max(free_rows, 1e-3 * row_count)
        )
        if selected and (free_rows < 1 or residuals @ residuals <= threshold * remaining):
            break
        selected.append(exponents)
        vectors, values, _ = np.linalg.svd(candidates.pop(exponents), full_matrices=False)
        added = vectors[:, values > 1e-8 * np.linalg.norm(polynomials)]
        span = np.c_[span, added]
        residuals = residuals - added @ (added.T @ residuals)
        candidates = {key: old - added @ (added.T @ old) for key, old in candidates.items()}
        for key in _list_successors(exponents, max_degrees):
            if key not in candidates and key not in selected:
                columns = polynomials * basis._replace(exponents=np.array([key])).evaluate(
                    parameters
                )
                candidates[key] = columns - span @ (span.T @ columns)
    return basis._replace(exponents=np.array(selected))


def fit_quadratic_term(
    sample: ParametricSample, basis: ParameterBasis, free: np.ndarray, transform: np.ndarray
) -> QuadraticTerm:
    """Return the least-squares Q(θ) in the variables `free`.

    `transform` maps (raw variables, 1) to the standardized ones.
    """
    products, rows, columns = _multiply_pairs(sample.variables[:, free])
    polynomials = np.c_[products, sample.variables, np.ones(len(products))]
    design = expand_rows(
        sample.root_weights[:, None] * polynomials, basis.evaluate(sample.parameters)
    )
    target = sample.root_weights * _clip_outliers(sample.y)
    solution = np.linalg.lstsq(design.T @ design, design.T @ target, rcond=1e-13)[0]
    coefficients = solution.reshape(polynomials.shape[1], -1)[: len(rows)].T
    matrices = np.zeros((len(coefficients), len(free), len(free)))
    matrices[:, rows, columns] = coefficients
    return QuadraticTerm(matrices + matrices.mT, transform[:, free])


def _multiply_pairs(variables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the quadratic monomials, and the two indices of each."""
    count = variables.shape[1]
    has_cross_terms = count <= MAX_INTERACTING_VARIABLES
    rows, columns = get_triangle_indices(count) if has_cross_terms else np.diag_indices(count)
    return variables[:, rows] * variables[:, columns], rows, columns


def _clip_outliers(y: np.ndarray) -> np.ndarray:
    """Clip values that lie beyond the central 99% by more than three times its range."""
    count = min(len(y) // 200 + 1, (len(y) - 1) // 2)
    low, high = np.sort(y)[[count, -1 - count]]
    return y.clip(low - 3 * (high - low), high + 3 * (high - low))


def _compute_gain(columns: np.ndarray, residuals: np.ndarray) -> float:
    """Return the decrease in the sum of squares from regressing on `columns`."""
    gram = columns.T @ columns
    products = residuals @ columns
    gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace() + 1e-16
    return float(products @ np.linalg.solve(gram, products))


def _list_successors(exponents: tuple[int, ...], max_degrees: list[int]) -> list[tuple[int, ...]]:
    """Raise one degree by one or two, which passes a gap left by symmetry.

    From the constant, two degrees are raised together too, for a pure interaction.
    """
    units = np.eye(len(exponents), dtype=int)
    steps = [*units, *(2 * units)]
    if not any(exponents):
        steps += [first + second for first, second in itertools.combinations(units, 2)]
    successors = [exponents + step for step in steps]
    return [tuple(key.tolist()) for key in successors if (key <= max_degrees).all()]
