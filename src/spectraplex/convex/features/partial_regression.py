"""Estimating the linear features' coefficients, given a fit of the other features.

The residuals are regressed on the linear features together with a flexible basis in the other
features. The basis absorbs the fit's own error, so that the coefficients and their standard errors
are those of the partially linear model (P. M. Robinson, Econometrica 56, 1988).
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from spectraplex.backends.base import Backend
from spectraplex.backends.cuda import to_host
from spectraplex.convex.kernels.evaluation import evaluate_packed
from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.objective.losses import RegressionLoss
from spectraplex.convex.objective.objective import NORMAL_MAD, compute_loss_derivatives
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.solver.conversion import get_structure
from spectraplex.convex.structure import lift_features, pack_blocks

MAX_BASIS_COLUMNS = 200
MAX_REWEIGHTING_PASSES = 50


@dataclass(frozen=True)
class LinearDesign:
    """The columns of the linear features: numeric ones, centered and scaled, then indicators."""

    numeric: list[int]
    center: np.ndarray
    scale: np.ndarray
    # For each categorical feature, each level's column, or -1 for the reference level.
    level_columns: dict[int, np.ndarray]
    column_count: int

    def create_matrix(self, X: np.ndarray) -> sparse.csr_array:
        columns = [np.full(len(X), index) for index in range(len(self.numeric))]
        columns += [table[X[:, i].astype(int)] for i, table in self.level_columns.items()]
        indices = np.column_stack(columns)
        values = (indices >= 0).astype(float)
        values[:, : len(self.numeric)] = (X[:, self.numeric] - self.center) / self.scale
        pointers = np.arange(len(X) + 1) * indices.shape[1]
        shape = (len(X), max(self.column_count, 1))
        matrix = sparse.csr_array((values.ravel(), indices.ravel().clip(0), pointers), shape=shape)
        return matrix[:, : self.column_count]


@dataclass(frozen=True)
class NuisanceBasis:
    """Functions of the other features that span the errors that their fit can make."""

    indices: list[int]
    quantiles: np.ndarray  # of each feature, shape (features, knots)
    is_relative: bool
    has_intercept: bool
    max_columns: int
    # The current fit, between the logarithms that `log` takes.
    function: SpectrahedralFunction | None = None
    # Whether that is an unpenalized fit, whose Jacobian is the exact basis.
    uses_jacobian: bool = False

    def evaluate(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the basis (n, columns), and the fit on the scale of the residuals."""
        X = np.ascontiguousarray(X[:, self.indices])
        values = self.function.evaluate_encoded(X, 1) if self.function else np.ones(len(X))
        fitted = np.log(np.maximum(values, 1e-300)) if self.is_relative else values
        center = self.has_intercept * self.quantiles.mean(axis=1)
        lifted = lift_features(X - center, X.shape[1] + self.has_intercept)
        if self.function and self.uses_jacobian:
            structure = get_structure(self.function)
            coefficients = pack_blocks(self.function.sign * self.function.blocks)
            temperatures = np.array(self.function.temperatures)
            derivatives = evaluate_packed(X, coefficients, temperatures, structure, True)[1]
            products = derivatives[:, : structure.n_entries, None] * lifted[:, None]
            basis = np.c_[products.reshape(len(X), -1), derivatives[:, structure.n_entries :]]
            return (basis / values[:, None] if self.is_relative else basis), fitted
        # Polynomials in the ranks are bounded, however skewed the features are.
        grid = np.linspace(-1, 1, self.quantiles.shape[1])
        ranks = [np.interp(x, knots, grid) for x, knots in zip(X.T, self.quantiles, strict=True)]
        columns = [np.ones(len(X)) * (self.has_intercept or self.is_relative), fitted]
        if not self.has_intercept and not self.is_relative:  # only homogeneous functions
            return np.column_stack([fitted * bool(self.function), lifted]), fitted
        columns += ranks if self.is_relative else list(lifted.T[:-1])
        monomials = itertools.chain(
            (rank * rank for rank in ranks),
            (first * second for first, second in itertools.combinations(ranks, 2)),
            (rank**power for power in (3, 4, 1, 5, 6) for rank in ranks),
        )
        columns += itertools.islice(monomials, max(self.max_columns - len(columns), 0))
        return np.column_stack(columns), fitted


class PartialEstimate(NamedTuple):
    """The coefficients of a `LinearDesign`'s columns. An undetermined one has infinite `std`."""

    coefficients: np.ndarray
    std: np.ndarray


class _RegressionRows(NamedTuple):
    basis: np.ndarray
    design: sparse.csr_array
    residuals: np.ndarray  # the target minus the fit of the other features
    weights: np.ndarray

    def compute_errors(self, solution: np.ndarray) -> np.ndarray:
        count = self.basis.shape[1]
        return self.basis @ solution[:count] + self.design @ solution[count:] - self.residuals

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        weighted = self.basis * weights[:, None]
        cross = self.design.T @ weighted
        linear = (self.design.T @ (self.design * weights[:, None])).toarray()
        return np.block([[self.basis.T @ weighted, cross.T], [cross, linear]])


def estimate_coefficients(
    backend: Backend,
    row_count: int,
    design: LinearDesign,
    basis: NuisanceBasis,
    loss: RegressionLoss,
    start: np.ndarray,
) -> PartialEstimate:
    """Minimize `loss` by iteratively reweighted least squares, from the coefficients `start`."""
    rows = backend.derive(_create_regression_rows, design, basis)
    basis_count = next(iter(rows.map(_count_basis_columns)))
    solution = np.append(np.zeros(basis_count), start)
    surrogate = LossParameters()  # the first pass is least squares
    scale = 1.0
    for index in range(MAX_REWEIGHTING_PASSES):
        gram, gradient, total = rows.sum(_accumulate_step, solution, surrogate, scale)
        step = _invert_gram(gram, basis_count)[0] @ gradient
        solution = solution - step
        errors = np.concatenate(list(rows.map(_sample_errors, solution)))
        scale = max(np.median(abs(errors)) / NORMAL_MAD, 1e-3 * abs(errors).mean(), 1e-150)
        # The step is then a hundredth of a standard error.
        is_converged = index > 0 and step @ gradient < 1e-4 * scale**2 * total / row_count
        surrogate = loss.create_surrogate(1.0, 5.0)
        if loss.pools_targets or is_converged:
            break
    gram, scores, slope, square, total = rows.sum(_accumulate_scores, solution, surrogate, scale)
    inverse, is_determined = _invert_gram(gram, basis_count)
    freedom = row_count - round(float(np.vdot(inverse, gram)))
    # The sandwich estimate allows for unequal variances, but is too small for a level with few
    # rows. The classical estimate has no such bias, so the larger of the two is taken.
    sandwich = np.vecdot(inverse[basis_count:] @ scores, inverse[basis_count:])
    classical = inverse.diagonal()[basis_count:] * square / row_count
    inflation = row_count / freedom if freedom > 0 else np.nan
    std = np.sqrt(np.maximum(sandwich, classical) * inflation) * total / slope
    return PartialEstimate(solution[basis_count:], np.where(is_determined, std, np.inf))


def _create_regression_rows(
    rows: Dataset, design: LinearDesign, basis: NuisanceBasis
) -> _RegressionRows:
    X, y, weights = to_host(rows)
    columns, fitted = basis.evaluate(X)
    residuals = (np.log(y) if basis.is_relative else y) - fitted * bool(basis.function)
    return _RegressionRows(columns, design.create_matrix(X), residuals, weights)


def _count_basis_columns(rows: _RegressionRows) -> int:
    return rows.basis.shape[1]


def _sample_errors(rows: _RegressionRows, solution: np.ndarray) -> np.ndarray:
    return rows.compute_errors(solution)[:: len(rows.weights) // 4096 + 1]


def _differentiate(surrogate: LossParameters, errors: np.ndarray, scale: float) -> np.ndarray:
    return scale * compute_loss_derivatives(surrogate, errors / scale, 0 * errors)[0]


def _accumulate_step(
    rows: _RegressionRows, solution: np.ndarray, surrogate: LossParameters, scale: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the Gram matrix of the loss's quadratic majorizer, the gradient, and its weight."""
    errors = rows.compute_errors(solution)
    magnitudes = np.maximum(abs(errors), 1e-6 * scale)
    upper, lower = (_differentiate(surrogate, sign * magnitudes, scale) for sign in (1, -1))
    derivatives = rows.weights * _differentiate(surrogate, errors, scale)
    gradient = np.append(derivatives @ rows.basis, rows.design.T @ derivatives)
    weights = rows.weights * (upper - lower) / (2 * magnitudes)
    return rows.compute_gram(weights), gradient, weights.sum()


def _accumulate_scores(
    rows: _RegressionRows, solution: np.ndarray, surrogate: LossParameters, scale: float
) -> tuple[np.ndarray, np.ndarray, float, float, float]:
    """Return the Gram matrices of the weights and of the squared scores, and Σwψ', Σwψ², Σw."""
    errors = rows.compute_errors(solution)
    scores = _differentiate(surrogate, errors, scale)
    # A difference over one standard deviation averages out the spike of a quantile's corner.
    upper, lower = (_differentiate(surrogate, errors + h * scale, scale) for h in (0.5, -0.5))
    return (
        rows.compute_gram(rows.weights),
        rows.compute_gram((rows.weights * scores) ** 2),
        rows.weights @ (upper - lower) / scale,
        rows.weights @ scores**2,
        rows.weights.sum(),
    )


def _invert_gram(gram: np.ndarray, basis_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a generalized inverse, and whether each linear column is independent of the earlier.

    The basis may be rank-deficient. It is eliminated first, by its pseudo-inverse.
    """
    norms = np.sqrt(gram.diagonal())
    scaling = np.outer(*[np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)] * 2)
    gram = gram * scaling
    basis_inverse = np.linalg.pinv(gram[:basis_count, :basis_count], rtol=1e-11, hermitian=True)
    regression = basis_inverse @ gram[:basis_count, basis_count:]
    schur = gram[basis_count:, basis_count:] - gram[basis_count:, :basis_count] @ regression
    factor = linalg.cholesky(schur + 1e-12 * len(gram) * np.eye(len(schur)), lower=True)
    linear_inverse = linalg.cho_solve((factor, True), np.eye(len(schur)))
    cross = -regression @ linear_inverse
    inverse = np.block([[basis_inverse - cross @ regression.T, cross], [cross.T, linear_inverse]])
    return inverse * scaling, factor.diagonal() ** 2 > 1e-9 * len(gram)
