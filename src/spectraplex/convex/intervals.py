"""Prediction intervals from held-out residuals, whose scale may depend on the prediction.

This is the locally weighted jackknife of Lei, G'Sell, Rinaldo, Tibshirani and Wasserman, Journal of
the American Statistical Association 113, 2018.
"""

from typing import NamedTuple

import numpy as np

from spectraplex.core.typing import Array

# The candidates for `NoiseScale.ratio`.
RATIO_GRID = 2.0 ** np.arange(-6, 7)
# In nats. The likelihood-ratio test of constant noise then has a level of about 1%.
MIN_LIKELIHOOD_GAIN = 3.3
MAX_QUANTILE_COUNT = 128


class NoiseScale(NamedTuple):
    """The relative noise, which is affine in the fitted value: 1 at `lower`, `ratio` at `upper`."""

    lower: float = 0.0
    upper: float = 1.0
    ratio: float = 1.0

    def evaluate(self, fitted: Array) -> Array:
        """Extrapolate where the noise increases, and hold its minimum on the other side."""
        position = (fitted - self.lower) / (self.upper - self.lower)
        return np.maximum(1 + (self.ratio - 1) * position, min(self.ratio, 1.0))


class IntervalCalibration(NamedTuple):
    """The distribution of (y - prediction) / noise, in logarithms if `is_relative`.

    Attributes:
        levels: Increasing coverage probabilities in (0, 1), shape (K,).
        magnitudes: The distance from `median` that has each coverage, shape (K,).
        median: The center of the distribution.
        noise: The scale of the residuals, as a function of the prediction.
        is_relative: Whether the residuals and predictions are logarithms.
    """

    levels: np.ndarray
    magnitudes: np.ndarray
    median: float
    noise: NoiseScale
    is_relative: bool

    def compute_bounds(self, predictions: Array, level: float) -> Array:
        """Return the lower and upper bounds, shape (n, 2), for raw `predictions`, shape (n,)."""
        magnitude = np.interp(level, np.append(0, self.levels), np.append(0, self.magnitudes))
        # An exponential tail continues the distribution beyond the largest residual.
        magnitude *= max(np.log1p(-level) / np.log1p(-self.levels[-1]), 1.0)
        center = np.log(np.maximum(predictions, 1e-300)) if self.is_relative else predictions
        scale = self.noise.evaluate(center)
        offsets = [float(self.median - magnitude), float(self.median + magnitude)]
        bounds = np.stack([center + offset * scale for offset in offsets], axis=1)
        return np.exp(bounds) if self.is_relative else bounds


def fit_noise_scale(fitted: np.ndarray, residuals: np.ndarray) -> NoiseScale:
    """Maximize a Laplace likelihood, which tolerates heavy tails."""
    lower = float(fitted.min())
    upper = float(fitted.max())
    if not upper - lower > 1e-9 * abs(upper):
        return NoiseScale()
    scales = 1 + np.outer(RATIO_GRID - 1, (fitted - lower) / (upper - lower))
    losses = len(fitted) * np.log((abs(residuals) / scales).mean(axis=1) + 1e-300)
    losses += np.log(scales).sum(axis=1) + MIN_LIKELIHOOD_GAIN * (RATIO_GRID != 1)
    return NoiseScale(lower, upper, float(RATIO_GRID[losses.argmin()]))


def calibrate_intervals(
    fitted: np.ndarray, residuals: np.ndarray, is_relative: bool, is_centered: bool
) -> IntervalCalibration:
    """Summarize the held-out `residuals`, y - prediction. `is_centered` fixes their center at 0."""
    noise = fit_noise_scale(fitted, residuals)
    scaled = residuals / noise.evaluate(fitted)
    median = 0.0 if is_centered else float(np.median(scaled))
    count = len(scaled)
    # The ranks are densest in the upper tail.
    ranks = np.unique(count - np.geomspace(1, count, MAX_QUANTILE_COUNT).round().astype(int))
    magnitudes = np.sort(abs(scaled - median))[ranks]
    return IntervalCalibration((ranks + 1) / (count + 1), magnitudes, median, noise, is_relative)
