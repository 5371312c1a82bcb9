"""The Poisson loss in one vectorized pass. The C library's logarithm would be most of a fit."""

import math

import numpy as np

from spectraplex.backends.jit import kernel, subroutine

_MANTISSA_BITS = 52
_LOG_TWO = math.log(2)


@subroutine
def _compute_half_deviance(mean: float, y: float) -> float:
    """Return mean − y − y·log(mean/y) for positive arguments, with full relative accuracy.

    With s = y·2ᵉ nearest to the mean, log(mean/s) = 2 artanh z for z = (mean − s)/(mean + s), and
    |z| < 0.2 bounds the series.
    """
    y_bits = np.float64(y).view(np.int64)
    difference = np.float64(mean).view(np.int64) - y_bits
    exponent = (difference + (1 << _MANTISSA_BITS - 1)) >> _MANTISSA_BITS
    scaled = np.int64(y_bits + (exponent << _MANTISSA_BITS)).view(np.float64)
    z = (mean - scaled) / (mean + scaled)
    u = z * z
    v = u * u
    # Separate even and odd terms halve the chain of dependent operations.
    series = 1 / 3 + v * (1 / 7 + v * (1 / 11 + v * (1 / 15 + v * (1 / 19))))
    series += u * (1 / 5 + v * (1 / 9 + v * (1 / 13 + v * (1 / 17 + v * (1 / 21)))))
    far = mean - y - y * (np.int32(exponent) * _LOG_TWO + 2 * z)
    return (z * (mean - y) if exponent == 0 else far) - 2 * y * z * u * series


@kernel
def evaluate_poisson(
    means: np.ndarray, y: np.ndarray, weights: np.ndarray, derivatives: np.ndarray
) -> float:
    """Return Σ w·ℓ and write w·∂ℓ/∂μ. The mean must be positive wherever y and the weight are."""
    value = 0.0
    for row in range(len(means)):
        weight = weights[row]
        is_observed = (y[row] > 0) & (weight > 0)
        # Selecting the arguments, in place of a branch, lets the loop vectorize.
        mean = means[row] if is_observed else 1.0
        target = y[row] if is_observed else 1.0
        deviance = _compute_half_deviance(mean, target)
        value += weight * (deviance if is_observed else means[row])
        derivatives[row] = weight * ((mean - target) / mean if is_observed else 1.0)
    return max(value, 0.0)
