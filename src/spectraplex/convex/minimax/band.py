"""The interval in which the residuals of a minimax fit must lie."""

from typing import NamedTuple, Self

import numpy as np

from spectraplex.convex.preprocessing.scaling import Scaler
from spectraplex.convex.settings import FitSettings


class ResidualBand(NamedTuple):
    """The interval [lower, upper] around 0, in standardized units. A bound makes one end 0.

    A fit's error is the least factor by which the band must be scaled to contain its residuals,
    after the best shift if there is an intercept. So `max_error` is met when the error is <= 1.
    """

    lower: float
    upper: float
    can_shift: bool

    @classmethod
    def from_settings(cls, settings: FitSettings, scaler: Scaler, tolerance: float | None) -> Self:
        """Return the band for `tolerance`, which is relative under log y. None gives unit width."""
        ends = np.array([-1.0, 1.0]) * abs(scaler.scale)
        if tolerance is not None:
            ends = np.array([-tolerance, tolerance])
            ends = np.log1p(ends.clip(min=-1 + 1e-15)) if settings.log_y else ends
        ends *= [settings.bound != "upper", settings.bound != "lower"]
        lower, upper = sorted((ends / scaler.scale).tolist())
        return cls(lower, upper, scaler.intercept)

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def scale(self, factor: float) -> ResidualBand:
        return ResidualBand(factor * self.lower, factor * self.upper, self.can_shift)

    def measure_error(self, residuals: np.ndarray) -> float:
        if self.can_shift:
            return float(np.ptp(residuals)) / self.width
        return float(self.measure_rows(residuals).max())

    def measure_rows(self, residuals: np.ndarray) -> np.ndarray:
        """Return the factor that each residual requires, without a shift."""
        ends = np.where(residuals > 0, self.upper, -self.lower)
        return abs(residuals) / np.maximum(ends, 1e-100)

    def get_center(self, error: float) -> float:
        return 0.5 * error * (self.lower + self.upper)
