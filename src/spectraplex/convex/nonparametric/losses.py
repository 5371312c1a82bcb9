"""Losses as functions of the fitted values θ at the n distinct rows.

Each loss is a weighted mean over observations, and `groups` maps an observation to its row. The
solvers minimise n/2 times that mean, so that the squared loss has a Hessian near the identity.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import optimize


class Complementarity(NamedTuple):
    """Non-negative variables and their multipliers, whose products vanish at the optimum."""

    slacks: np.ndarray
    multipliers: np.ndarray


_NO_PAIRS = Complementarity(np.empty(0), np.empty(0))


class LossModel(NamedTuple):
    """The Newton model of a smooth loss: its gradient and diagonal Hessian, shape (n,) each."""

    gradient: np.ndarray
    hessian: np.ndarray

    def compute_gradient(self, target_change: np.ndarray) -> np.ndarray:
        """Return the gradient, given the required change in the loss's complementary products."""
        return self.gradient

    def compute_step(self, value_step: np.ndarray, target_change: np.ndarray) -> Complementarity:
        """Return the step of the loss's own variables."""
        return _NO_PAIRS

    def compute_infeasibility(self) -> float:
        """Return what the residuals of the loss's own equations add to the duality gap."""
        return 0.0


@dataclass(frozen=True)
class SeparableLoss(ABC):
    """A weighted mean of one term per observation. The weights sum to the number of rows."""

    # Scaling y and f by c scales the loss by |c| to this power.
    degree: ClassVar[int] = 2

    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    quantile: float

    @abstractmethod
    def compute_terms(self, fitted: np.ndarray) -> np.ndarray:
        """Return the loss of each observation."""

    @abstractmethod
    def fit_constant(self) -> float:
        """Return the best constant function."""

    def compute_derivatives(self, values: np.ndarray) -> LossModel:
        """Return the gradient and a positive Hessian, which only a smooth loss has."""
        raise NotImplementedError

    def linearize(self, values: np.ndarray, pairs: Complementarity) -> LossModel | SplitLossModel:
        """Return the interior-point method's Newton model at an iterate."""
        return self.compute_derivatives(values)

    def evaluate(self, values: np.ndarray) -> float:
        return float(self.weights @ self.compute_terms(values[self.groups])) / len(values)

    def create_pairs(self, values: np.ndarray, barrier: float) -> Complementarity:
        """Return the starting point of the loss's own variables."""
        return _NO_PAIRS

    def sum_by_row(self, terms: np.ndarray | float) -> np.ndarray:
        return np.bincount(self.groups, self.weights * terms)

    @cached_property
    def row_weights(self) -> np.ndarray:
        return self.sum_by_row(1.0)

    @cached_property
    def row_means(self) -> np.ndarray:
        return self.sum_by_row(self.y) / self.row_weights


class SquaredResidualLoss(SeparableLoss):
    """(f − y)²."""

    def compute_terms(self, fitted: np.ndarray) -> np.ndarray:
        return (fitted - self.y) ** 2

    def fit_constant(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    def compute_derivatives(self, values: np.ndarray) -> LossModel:
        return LossModel(self.row_weights * (values - self.row_means), self.row_weights)


class LogRatioLoss(SeparableLoss):
    """log²(f / y), for f and y of one sign. It is convex where f < e·y."""

    degree = 0
    # The lower bound on the Hessian, relative to the Gauss–Newton one, where f / y is large.
    min_curvature: ClassVar[float] = 0.1

    def compute_terms(self, fitted: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(fitted / self.y, np.finfo(float).tiny)) ** 2

    def fit_constant(self) -> float:
        mean = np.average(np.log(np.abs(self.y)), weights=self.weights)
        return float(np.copysign(np.exp(mean), self.y[0]))

    def compute_derivatives(self, values: np.ndarray) -> LossModel:
        residuals = self.sum_by_row(np.log(values[self.groups] / self.y))
        curvature = np.maximum(self.row_weights - residuals, self.min_curvature * self.row_weights)
        return LossModel(residuals / values, curvature / values**2)


class AsymmetricLoss(SeparableLoss):
    """p·((1 − τ)·u⁺ᵖ + τ·u⁻ᵖ), where f − y = u⁺ − u⁻ with u⁺, u⁻ >= 0, and p is the degree."""

    @cached_property
    def side_weights(self) -> np.ndarray:
        """The coefficients of u⁺ᵖ and u⁻ᵖ in the solver's objective, shape (2, observations)."""
        return np.outer([1 - self.quantile, self.quantile], self.degree * self.weights / 2)

    def compute_terms(self, fitted: np.ndarray) -> np.ndarray:
        residuals = fitted - self.y
        asymmetry = np.abs((residuals > 0) - self.quantile)
        return self.degree * asymmetry * np.abs(residuals) ** self.degree

    def create_pairs(self, values: np.ndarray, barrier: float) -> Complementarity:
        residuals = values[self.groups] - self.y
        # These multipliers satisfy the dual equations from the start.
        coefficients = self.degree * self.side_weights.ravel()
        parts = np.r_[residuals, -residuals].clip(min=0)
        parts += (barrier / coefficients) ** (1 / self.degree)
        return Complementarity(parts, coefficients * parts ** (self.degree - 1))

    def linearize(self, values: np.ndarray, pairs: Complementarity) -> SplitLossModel:
        return SplitLossModel(self, values, pairs)


class PinballLoss(AsymmetricLoss):
    """The loss of quantile regression (Koenker and Bassett, 1978)."""

    degree = 1

    def fit_constant(self) -> float:
        return float(
            np.quantile(self.y, self.quantile, weights=self.weights, method="inverted_cdf")
        )


class AsymmetricSquaredLoss(AsymmetricLoss):
    """The loss of expectile regression (Newey and Powell, 1987)."""

    def compute_derivatives(self, values: np.ndarray) -> LossModel:
        residuals = values[self.groups] - self.y
        curvatures = 2 * np.abs((residuals > 0) - self.quantile)
        return LossModel(self.sum_by_row(curvatures * residuals), self.sum_by_row(curvatures))

    def fit_constant(self) -> float:
        def compute_derivative(value: float) -> float:
            residuals = value - self.y
            return self.weights @ (np.abs((residuals > 0) - self.quantile) * residuals)

        return optimize.brentq(compute_derivative, self.y.min(), self.y.max())


class SplitLossModel:
    """The Newton model of an `AsymmetricLoss`, with u⁺, u⁻ and their multipliers eliminated.

    The optimality conditions give each observation a derivative λ with `costs` = (λ, −λ). Arrays
    have shape (2, observations).
    """

    def __init__(self, loss: AsymmetricLoss, values: np.ndarray, pairs: Complementarity) -> None:
        self.groups = loss.groups
        self.parts, self.multipliers = (array.reshape(2, -1) for array in pairs)
        coefficients = loss.degree * loss.side_weights
        self.costs = coefficients * self.parts ** (loss.degree - 1) - self.multipliers
        self.inverse_curvatures = 1 / (
            (loss.degree - 1) * coefficients + self.multipliers / self.parts
        )
        self.residuals = values[self.groups] - loss.y - self.parts[0] + self.parts[1]
        self.curvatures = 1 / self.inverse_curvatures.sum(axis=0)
        self.derivatives = (self.costs[0] - self.costs[1]) / 2
        self.gradient = np.bincount(self.groups, self.derivatives)
        self.hessian = np.bincount(self.groups, self.curvatures)

    def compute_gradient(self, target_change: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, self._solve_derivatives(0.0, target_change)[0])

    def compute_step(self, value_step: np.ndarray, target_change: np.ndarray) -> Complementarity:
        derivatives, offsets = self._solve_derivatives(value_step[self.groups], target_change)
        parts = np.array([derivatives, -derivatives]) * self.inverse_curvatures - offsets
        # One step of iterative refinement, since an inverse curvature diverges with the barrier.
        error = value_step[self.groups] + self.residuals - parts[0] + parts[1]
        parts += np.array([error, -error]) * self.inverse_curvatures * self.curvatures
        multipliers = (target_change.reshape(2, -1) - self.multipliers * parts) / self.parts
        return Complementarity(parts.ravel(), multipliers.ravel())

    def compute_infeasibility(self) -> float:
        dual = np.abs(self.costs.sum(axis=0)) @ self.parts.sum(axis=0)
        return float(dual + np.abs(self.derivatives) @ np.abs(self.residuals))

    def _solve_derivatives(
        self, fitted_step: np.ndarray | float, target_change: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        offsets = (self.costs - target_change.reshape(2, -1) / self.parts) * self.inverse_curvatures
        return self.curvatures * (fitted_step + self.residuals + offsets[0] - offsets[1]), offsets


SEPARABLE_LOSSES: dict[str, type[SeparableLoss]] = {
    "squared": SquaredResidualLoss,
    "quantile": PinballLoss,
    "expectile": AsymmetricSquaredLoss,
    "multiplicative": LogRatioLoss,
}
