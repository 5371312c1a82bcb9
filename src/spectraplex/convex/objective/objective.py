"""What a convex fit minimizes: a loss, a penalty and constraints."""

from dataclasses import dataclass

import numpy as np

from spectraplex.convex.kernels.losses import LossParameters, differentiate_loss
from spectraplex.convex.kernels.simd import LANES
from spectraplex.convex.objective.constraints import BoundConstraint, SlopeLimits
from spectraplex.convex.objective.losses import SHARPNESS_FACTOR, RegressionLoss, SquaredErrorLoss
from spectraplex.convex.objective.penalties import ParameterPenalty
from spectraplex.convex.statistics import compute_weighted_quantile

# The median absolute value of a standard normal variable.
NORMAL_MAD = 0.6745
# A smaller residual scale is an exact fit, and cannot set a smoothing parameter.
MIN_SCALE = 1e-9


@dataclass(frozen=True)
class ConvexObjective:
    """The problem in standardized units, in which the fitted function is always convex."""

    loss: RegressionLoss = SquaredErrorLoss()  # noqa: RUF009
    bound: BoundConstraint | None = None
    slope_limits: SlopeLimits | None = None
    penalty: ParameterPenalty | None = None

    @property
    def is_least_squares(self) -> bool:
        """Whether the first surrogate is exact, so that no continuation is required."""
        return self.loss.pools_targets and self.bound is None

    def create_surrogate(self, scale: float, sharpness: float = 1.0) -> LossParameters:
        """Return the smooth loss for residuals of this scale, with the bound's penalty."""
        surrogate = self.loss.create_surrogate(scale, sharpness)
        if self.bound is None:
            return surrogate
        return self.bound.add_penalty(surrogate, sharpness / scale ** (2 - self.loss.degree))

    def get_next_sharpness(
        self,
        surrogate: LossParameters,
        sharpness: float,
        scale: float,
        fitted: np.ndarray,
        y: np.ndarray,
    ) -> float | None:
        """Return the sharpness of the continuation's next stage, or None after the last."""
        if self.bound and self.bound.is_violated(self.loss.compute_residuals(fitted, y), scale):
            return sharpness * SHARPNESS_FACTOR
        return self.loss.get_next_sharpness(surrogate, sharpness, scale, fitted, y)


def estimate_scale(residuals: np.ndarray, weights: np.ndarray, mean_fraction: float = 0.5) -> float:
    """Return a robust standard deviation of standardized residuals, from their median.

    An affine function may fit half of the rows exactly and miss the others. So the estimate is at
    least `mean_fraction` of the mean absolute residual, each clipped at the target's scale.
    """
    magnitudes = abs(residuals)
    median = compute_weighted_quantile(magnitudes, weights) / NORMAL_MAD
    return max(median, mean_fraction * float(weights @ np.minimum(magnitudes, 1.0)), MIN_SCALE)


def compute_loss_derivatives(
    surrogate: LossParameters, fitted: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's derivative and Hessian weight in its fitted value."""
    padded = np.ones((2, -(-len(y) // LANES) * LANES))
    padded[:, : len(y)] = fitted, y
    differentiate_loss(surrogate, padded[0], padded[1])
    return padded[0, : len(y)], padded[1, : len(y)]
