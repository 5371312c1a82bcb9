"""The losses of trace regression, as functions ℓ(μ, y) of a prediction μ and a target y.

Each is half a deviance: zero at μ = y, and positive elsewhere. The arrays may be on a GPU.
"""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from spectraplex.core.exceptions import InputError, Location, Parameter
from spectraplex.core.typing import Array
from spectraplex.psd.kernels.poisson import evaluate_poisson

# A prediction above this negative fraction of the largest is zero to single-precision rounding.
_NEGATIVE_RTOL = 1e-4


class Targets:
    """The targets and weights of a chunk."""

    def __init__(self, y: Array, weights: Array) -> None:
        self.y = y
        self.weights = weights

    @functools.cached_property
    def support(self) -> tuple[Array | slice, Array, Array]:
        """The indices at which y and the weight are positive, with y and the weights there."""
        mask = (self.y > 0) & (self.weights > 0)
        indices = slice(None) if mask.all() else np.flatnonzero(mask)
        return indices, self.y[indices], self.weights[indices]


class Loss(ABC):
    """A loss with its derivatives and its convex conjugate.

    Attributes:
        is_quadratic: Whether the objective is a quartic polynomial along a line in the factor.
        is_convex: Whether the loss is convex in μ, so that the duality gap is a bound.
        is_likelihood: Whether μ is the mean of a nonnegative variable, and so must be positive.
        degree: The power p with ℓ(cμ, cy) = cᵖ ℓ(μ, y) for small residuals.
    """

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    is_convex: ClassVar[bool] = True
    is_likelihood: ClassVar[bool] = False
    degree: ClassVar[int] = 2

    @property
    def derivative_bound(self) -> float:
        """The supremum of ∂ℓ/∂μ, which limits the domain of the conjugate."""
        return math.inf

    def check_targets(self, y: Array, weights: Array | None) -> None:
        """Raise InputError if a target of positive weight is outside a likelihood's support."""
        if not self.is_likelihood:
            return
        invalid = y < 0 if self.degree else y <= 0
        if (invalid := invalid if weights is None else invalid & (weights > 0)).any():
            row = int(invalid.argmax())
            raise InputError(
                Location("y", (row,), f"{float(y[row]):g}"),
                ", but ",
                Parameter("loss", self.name),
                f" requires y {'>=' if self.degree else '>'} 0; drop the row or use another loss",
            )

    @abstractmethod
    def evaluate(self, predictions: Array, targets: Targets) -> tuple[float, Array]:
        """Return Σ w·ℓ and the vector w·∂ℓ/∂μ. The sum is infinite outside the domain."""

    @abstractmethod
    def compute_curvature(self, predictions: Array, targets: Targets) -> Array:
        """Return a nonnegative model of w·∂²ℓ/∂μ², for preconditioning."""

    def compute_conjugate(self, dual: Array, predictions: Array, targets: Targets) -> float:
        """Return Σ w·(ℓ*(u) − u·y) for the dual vector u, within the conjugate's domain."""
        return float(targets.weights @ dual**2) / 2


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """(μ − y)²/2."""

    name = "squared"
    is_quadratic = True

    def evaluate(self, predictions: Array, targets: Targets) -> tuple[float, Array]:
        residuals = predictions - targets.y
        derivatives = targets.weights * residuals
        return float(derivatives @ residuals) / 2, derivatives

    def compute_curvature(self, predictions: Array, targets: Targets) -> Array:
        return targets.weights


@dataclass(frozen=True)
class HuberLoss(Loss):
    """r²/2 for |r| ≤ threshold and linear beyond, with r = μ − y.

    An infinite threshold, the default, tells the solver to estimate one from the residuals.
    """

    name = "huber"
    threshold: float = math.inf

    @property
    def derivative_bound(self) -> float:
        return self.threshold

    def evaluate(self, predictions: Array, targets: Targets) -> tuple[float, Array]:
        residuals = predictions - targets.y
        clipped = np.minimum(np.maximum(residuals, -self.threshold), self.threshold)
        derivatives = targets.weights * clipped
        return float(derivatives @ residuals - derivatives @ clipped / 2), derivatives

    def compute_curvature(self, predictions: Array, targets: Targets) -> Array:
        return targets.weights * (abs(predictions - targets.y) <= self.threshold)


@dataclass(frozen=True)
class PoissonLoss(Loss):
    """μ − y − y·log(μ/y), for y ≥ 0."""

    name = "poisson"
    is_likelihood = True
    degree = 1

    @property
    def derivative_bound(self) -> float:
        return 1.0

    def evaluate(self, predictions: Array, targets: Targets) -> tuple[float, Array]:
        if predictions.min() <= 0:
            weighted = targets.weights * predictions
            is_infeasible = (predictions[targets.support[0]] <= 0).any()
            if is_infeasible or weighted.min() < -_NEGATIVE_RTOL * weighted.max():
                return math.inf, targets.weights.copy()
        if isinstance(predictions, np.ndarray):
            # NumPy allocates huge pages, which Numba does not.
            derivatives = np.empty(len(predictions))
            value = evaluate_poisson(predictions, targets.y, targets.weights, derivatives)
            return value, derivatives
        indices, y, weights = targets.support
        means = predictions[indices]
        derivatives = targets.weights.copy()
        # The rows with y = 0 contribute w·μ.
        derivatives[indices] = 0
        value = derivatives @ predictions
        residuals = means - y
        value += weights @ (residuals - y * np.log1p(residuals / y))
        derivatives[indices] = weights * residuals / means
        return max(0.0, float(value)), derivatives

    def compute_curvature(self, predictions: Array, targets: Targets) -> Array:
        indices, y, weights = targets.support
        curvature = np.zeros_like(predictions)
        curvature[indices] = weights * y / predictions[indices] ** 2
        return curvature

    def compute_conjugate(self, dual: Array, predictions: Array, targets: Targets) -> float:
        indices, y, weights = targets.support
        dual = dual[indices]
        return math.inf if (dual >= 1).any() else -float(weights @ (y * (np.log1p(-dual) + dual)))


@dataclass(frozen=True)
class GammaLoss(Loss):
    """y/μ − 1 − log(y/μ), for y > 0. It is not convex for μ > 2y."""

    name = "gamma"
    is_convex = False
    is_likelihood = True
    degree = 0

    def evaluate(self, predictions: Array, targets: Targets) -> tuple[float, Array]:
        indices, y, weights = targets.support
        means = predictions[indices]
        derivatives = np.zeros_like(predictions)
        if (means <= 0).any():
            return math.inf, derivatives
        relative = (means - y) / means
        derivatives[indices] = weights * relative / means
        # log1p preserves small residuals, and log preserves small targets.
        logarithms = np.log(y / means) if relative.max() > 0.5 else np.log1p(-relative)
        return max(0.0, -float(weights @ (relative + logarithms))), derivatives

    def compute_curvature(self, predictions: Array, targets: Targets) -> Array:
        """Return the Fisher information."""
        indices, _, weights = targets.support
        curvature = np.zeros_like(predictions)
        curvature[indices] = weights / predictions[indices] ** 2
        return curvature

    def compute_conjugate(self, dual: Array, predictions: Array, targets: Targets) -> float:
        """Use the quadratic model of Fisher scoring at μ, whose gap measures stationarity."""
        indices, y, weights = targets.support
        means = predictions[indices]
        terms = (dual[indices] * means) ** 2 + (1 - y / means) ** 2
        return float(weights @ terms) / 2 - self.evaluate(predictions, targets)[0]


SQUARED_LOSS = SquaredLoss()
LOSSES = {loss.name: loss for loss in (SQUARED_LOSS, HuberLoss(), PoissonLoss(), GammaLoss())}
