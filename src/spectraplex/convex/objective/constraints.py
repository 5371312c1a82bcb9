"""The constraints of a convex fit, in standardized units."""

from dataclasses import dataclass

import numpy as np

from spectraplex.convex.kernels.losses import LossParameters

# Keeps a slope within its limit through the rounding of later arithmetic.
SLOPE_MARGIN = 1e-12


@dataclass(frozen=True)
class BoundConstraint:
    """The fit lies on or above (sign 1), or on or below (sign -1), every training row.

    It is imposed by a quadratic penalty whose weight grows with the continuation's sharpness.
    """

    sign: float
    # At sharpness 1, a violating row has this much more weight.
    penalty_weight: float = 20.0
    # The continuation ends when a shift of this many residual scales satisfies the bound.
    max_shift: float = 3e-3

    def add_penalty(self, surrogate: LossParameters, factor: float) -> LossParameters:
        return surrogate._replace(bound_sign=self.sign, penalty_weight=self.penalty_weight * factor)

    def is_violated(self, residuals: np.ndarray, scale: float) -> bool:
        return bool((-self.sign * residuals).max() > self.max_shift * scale)


@dataclass(frozen=True, eq=False)
class SlopeLimits:
    """Limits on partial derivatives that hold everywhere.

    Each of `rows` is (column j, sign, limit), and requires Σ λmax(sign · Aⱼ) ≤ limit.
    """

    rows: np.ndarray

    @classmethod
    def from_bounds(
        cls, lower: np.ndarray, upper: np.ndarray, factors: np.ndarray
    ) -> SlopeLimits | None:
        """Require lower ≤ factor · slope ≤ upper for each column. Return None if all are free."""
        rows = []
        for column in np.flatnonzero((np.isfinite(lower) | np.isfinite(upper)) & (factors != 0)):
            low, high = sorted([lower[column] / factors[column], upper[column] / factors[column]])
            margin = min(SLOPE_MARGIN, (high - low) / 4)
            for sign, limit in [(1, high), (-1, -low)]:
                if limit < np.inf:
                    rows.append((column, sign, limit - margin - abs(limit) * 8 * np.spacing(1.0)))
        return cls(np.array(rows, dtype=float)) if rows else None

    @property
    def columns(self) -> np.ndarray:
        return np.unique(self.rows[:, 0]).astype(int)

    @property
    def is_scale_invariant(self) -> bool:
        """Whether the limits only fix signs, so that a positive multiple of f satisfies them."""
        return bool(abs(self.rows[:, 2]).max() <= 2 * SLOPE_MARGIN)
