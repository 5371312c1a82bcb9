"""The loss at a row, its derivative in the fitted value, and its Gauss–Newton weight.

Each `kind` has one branch here and one class in `objective/losses.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from spectraplex.backends.jit import kernel, subroutine
from spectraplex.convex.kernels.simd import LANES, Lanes, as_lanes, exp, log, where

SQUARED, HUBER, QUANTILE, MULTIPLICATIVE, EXPECTILE, POWER = range(6)


class LossParameters(NamedTuple):
    """A smooth loss plus a quadratic penalty for a bound, as numbers for the kernels.

    Attributes:
        kind: One of the constants above.
        smoothing: Huber's threshold; the half-width of the quantile loss's rounded corner; the
            ratio f / y below which the multiplicative loss continues its logarithm linearly; or
            the residual at which the power loss has the weight 1.
        level: The quantile or expectile, or the exponent of the power loss.
        bound_sign: 1 if the fit must lie above the rows, -1 if below, and otherwise 0.
        penalty_weight: The weight of the squared violation of that bound.
        margin: The distance beyond the rows from which a violation is measured.
    """

    kind: int = SQUARED
    smoothing: float = 1.0
    level: float = 0.5
    bound_sign: float = 0.0
    penalty_weight: float = 0.0
    margin: float = 0.0


@subroutine
def evaluate_loss(loss: LossParameters, fitted: Lanes, target: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the loss, its first derivative, and a positive approximation of its second."""
    residual = fitted - target
    if loss.kind == HUBER:
        derivative = max(min(residual, loss.smoothing), -loss.smoothing)
        value = derivative * (residual - 0.5 * derivative)
        ratio = loss.smoothing / max(abs(residual), loss.smoothing)
        hessian_weight = ratio * ratio
    elif loss.kind == QUANTILE:
        norm = math.sqrt(residual * residual + loss.smoothing * loss.smoothing)
        inverse = 1.0 / norm
        value = 0.5 * norm + (0.5 - loss.level) * residual
        derivative = 0.5 * residual * inverse + (0.5 - loss.level)
        # The geometric mean of the true second derivative, which vanishes on most rows, and the
        # majorizer's, which converges slowly.
        hessian_weight = 0.5 * loss.smoothing * inverse * inverse
    elif loss.kind == MULTIPLICATIVE:
        ratio = fitted / target
        clipped = max(ratio, loss.smoothing)
        residual = log(clipped) + (ratio - clipped) / clipped
        inverse = 1.0 / (clipped * target)
        value = 0.5 * residual * residual
        derivative = residual * inverse
        hessian_weight = inverse * inverse
    elif loss.kind == EXPECTILE:
        hessian_weight = where(residual > 0.0, 2.0 * (1.0 - loss.level), 2.0 * loss.level)
        derivative = hessian_weight * residual
        value = 0.5 * derivative * residual
    elif loss.kind == POWER:
        ratio = max(abs(residual) * (1.0 / loss.smoothing), 1e-100)
        weight = exp(min((loss.level - 2.0) * log(ratio), 300.0))
        derivative = weight * residual
        value = derivative * residual * (1.0 / loss.level)
        hessian_weight = (loss.level - 1.0) * weight
    else:
        value = 0.5 * residual * residual
        derivative = residual
        hessian_weight = 1.0
    if loss.penalty_weight > 0.0:
        violation = max(loss.bound_sign * (target - fitted) + loss.margin, 0.0)
        weight = loss.penalty_weight * (
            1.0 / (target * target) if loss.kind == MULTIPLICATIVE else 1.0
        )
        value += 0.5 * weight * violation * violation
        derivative -= loss.bound_sign * weight * violation
        hessian_weight += where(violation > 0.0, weight, 0.0)
    return value, derivative, hessian_weight


@kernel
def differentiate_loss(loss: LossParameters, fitted: np.ndarray, target: np.ndarray) -> None:
    """Overwrite `fitted` with the derivatives, and `target` with the Hessian weights.

    LANES divides their length.
    """
    derivatives = as_lanes(fitted)
    weights = as_lanes(target)
    for i in range(len(fitted) // LANES):
        _, derivatives[i], weights[i] = evaluate_loss(loss, derivatives[i], weights[i])
