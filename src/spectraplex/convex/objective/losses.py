"""The losses of a convex fit, one class for each.

A loss owns its exact value, the smooth surrogate that the kernels minimize, the continuation
schedule from one to the other, and the scaling of the target. A residual is fitted value minus
target, `scale` is the residuals' standard deviation, and `sharpness` starts at 1 and grows with
each stage of the continuation.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from spectraplex.convex.kernels import losses as kinds
from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.statistics import compute_weighted_quantile
from spectraplex.core.typing import Array


@dataclass(frozen=True)
class RegressionLoss:
    """The interface of a loss, with the defaults of a smooth one of degree 2."""

    # Outliers have bounded influence, so scales are taken from medians.
    is_robust: ClassVar[bool] = False
    # Residuals are logarithms of ratios, which requires positive targets.
    is_relative: ClassVar[bool] = False
    # Rows with equal features can be replaced by their mean target.
    pools_targets: ClassVar[bool] = False
    # The objective is the largest of the rows' losses instead of their weighted mean.
    is_maximum: ClassVar[bool] = False
    # The loss is homogeneous of this degree in the residual.
    degree: ClassVar[int] = 2

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        """Return the smooth loss that the kernels minimize."""
        raise NotImplementedError

    def compute_residuals(self, fitted: Array, y: Array) -> Array:
        return fitted - y

    def compute_values(self, residuals: Array, smoothing: float = np.inf) -> Array:
        """Return each row's exact loss. `smoothing` is that of the final surrogate."""
        return residuals * residuals

    def get_next_sharpness(
        self, surrogate: LossParameters, sharpness: float, scale: float, fitted: Array, y: Array
    ) -> float | None:
        """Return the sharpness of the next stage, or None if `surrogate` is final."""
        return None

    def choose_target_scaling(
        self, y: np.ndarray, weights: np.ndarray, mean: float, std: float, fit_intercept: bool
    ) -> tuple[float, float]:
        """Return the offset and the scale that standardize the target."""
        if not self.is_robust:
            return mean, std
        median = compute_weighted_quantile(y, weights) if fit_intercept else 0.0
        return median, compute_weighted_quantile(abs(y - median), weights) or std

    def negate(self) -> Self:
        """Return the equivalent loss for the negated function and target."""
        return self


# The factor by which a stage of the continuation increases the sharpness.
SHARPNESS_FACTOR = 5.0


@dataclass(frozen=True)
class SquaredErrorLoss(RegressionLoss):
    """r²."""

    pools_targets = True

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        return LossParameters(kinds.SQUARED)


@dataclass(frozen=True)
class HuberRegressionLoss(RegressionLoss):
    """r², continued linearly beyond `threshold` standard deviations (Huber, 1964)."""

    is_robust = True
    # The loss is then 95% as efficient as least squares on normal noise.
    threshold: float = 1.345

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        return LossParameters(kinds.HUBER, float(self.threshold * scale))

    def compute_values(self, residuals: Array, smoothing: float = np.inf) -> Array:
        clipped = residuals.clip(-smoothing, smoothing)
        return clipped * (2 * residuals - clipped)

    def get_next_sharpness(
        self, surrogate: LossParameters, sharpness: float, scale: float, fitted: Array, y: Array
    ) -> float | None:
        scale_changed = abs(self.threshold * scale / surrogate.smoothing - 1) > 0.03
        return sharpness if scale_changed else None


@dataclass(frozen=True)
class QuantileLoss(RegressionLoss):
    """The pinball loss, whose minimizer has the fraction `level` of the rows below it."""

    is_robust = True
    degree = 1
    level: float = 0.5

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        smoothing = 0.5 * scale * np.sqrt(self.level * (1 - self.level)) / sharpness
        return LossParameters(kinds.QUANTILE, float(smoothing), self.level)

    def compute_values(self, residuals: Array, smoothing: float = np.inf) -> Array:
        return np.maximum((1 - self.level) * residuals, -self.level * residuals)

    def get_next_sharpness(
        self, surrogate: LossParameters, sharpness: float, scale: float, fitted: Array, y: Array
    ) -> float | None:
        # Two stages narrow the rounded corner to a hundredth of the scale.
        return sharpness * SHARPNESS_FACTOR if sharpness < SHARPNESS_FACTOR**2 else None

    def negate(self) -> Self:
        return replace(self, level=1 - self.level)


@dataclass(frozen=True)
class ExpectileLoss(RegressionLoss):
    """r², weighted by 2·level where y is above the fit and by 2(1 - level) where it is below.

    Newey and Powell, "Asymmetric least squares estimation and testing", Econometrica 55, 1987.
    """

    level: float = 0.5

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        return LossParameters(kinds.EXPECTILE, level=self.level)

    def compute_values(self, residuals: Array, smoothing: float = np.inf) -> Array:
        return 2 * abs((residuals > 0) - self.level) * residuals * residuals

    def negate(self) -> Self:
        return replace(self, level=1 - self.level)


@dataclass(frozen=True)
class MinimaxLoss(RegressionLoss):
    """The largest |r|. Its surrogate is |r / scale|ᵖ, with the sharpness as the exponent p."""

    is_maximum = True
    degree = 1

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        return LossParameters(kinds.POWER, scale, sharpness)

    def compute_values(self, residuals: Array, smoothing: float = np.inf) -> Array:
        return abs(residuals)


@dataclass(frozen=True)
class MultiplicativeLoss(RegressionLoss):
    """(log f - log y)². The surrogate continues the logarithm linearly for small f / y."""

    is_relative = True

    def create_surrogate(self, scale: float, sharpness: float) -> LossParameters:
        return LossParameters(kinds.MULTIPLICATIVE, 0.3 / sharpness**2)

    def compute_residuals(self, fitted: Array, y: Array) -> Array:
        return np.sign(y) * np.log(np.maximum(fitted / y, 1e-300))

    def get_next_sharpness(
        self, surrogate: LossParameters, sharpness: float, scale: float, fitted: Array, y: Array
    ) -> float | None:
        return sharpness * SHARPNESS_FACTOR if (fitted / y).min() < surrogate.smoothing else None

    def choose_target_scaling(
        self, y: np.ndarray, weights: np.ndarray, mean: float, std: float, fit_intercept: bool
    ) -> tuple[float, float]:
        return 0.0, float(np.exp(np.average(np.log(y), weights=weights)))


LOSSES: dict[str, type[RegressionLoss]] = {
    "squared": SquaredErrorLoss,
    "huber": HuberRegressionLoss,
    "quantile": QuantileLoss,
    "expectile": ExpectileLoss,
    "minimax": MinimaxLoss,
    "multiplicative": MultiplicativeLoss,
}


def has_level(name: str) -> bool:
    """Return whether the `quantile` setting applies to this loss."""
    return hasattr(LOSSES[name], "level")


def create_loss(name: str, level: float) -> RegressionLoss:
    return LOSSES[name](**({"level": float(level)} if has_level(name) else {}))
