"""Optimal convex piecewise-linear approximation in one feature, in the largest error.

Each piece can be taken as a tangent of the rows' lower convex hull. A row is within a given width
of the tangents whose slopes lie in an interval, so the fewest pieces are the fewest slopes that
meet all those intervals. One greedy sweep from left to right finds them.
"""

import numpy as np

from spectraplex.backends.jit import kernel
from spectraplex.convex.kernels.hull import compute_lower_hull
from spectraplex.convex.minimax.polyhedral import create_max_affine, get_coefficient_bounds
from spectraplex.convex.objective.constraints import SlopeLimits
from spectraplex.convex.solver.model import PackedModel


class CurveCover:
    """Covers the rows (x, y) with pieces whose residuals lie in [-width, 0]."""

    def __init__(self, x: np.ndarray, y: np.ndarray, limits: SlopeLimits | None) -> None:
        order = x.argsort()
        self.x = x[order]
        self.y = y[order]
        self.hull_x, self.hull_y, self.edge_slopes = compute_lower_hull(self.x, self.y)
        self.min_slope, max_slope = get_coefficient_bounds(limits, 1)[0]
        # No tangent needs to be steeper than the hull's last edge.
        last_slope = self.edge_slopes[-1] if len(self.edge_slopes) else 0.0
        self.max_slope = np.clip(last_slope, self.min_slope, max_slope)

    def fit_width(self, width: float, max_count: int) -> PackedModel | None:
        """Return the fewest pieces for `width`, or None if more than `max_count` are required."""
        pieces = np.empty((max_count, 2))
        count = cover_rows(
            self.x, self.y, self.hull_x, self.hull_y, self.edge_slopes, width, self.min_slope,
            self.max_slope, pieces,
        )  # fmt: skip
        return create_max_affine(pieces[:count].copy()) if count else None

    def fit_count(self, count: int) -> tuple[PackedModel, float]:
        """Return at most `count` pieces with the least width, and that width, by bisection."""
        residuals = self.y - self.max_slope * self.x
        best = create_max_affine(np.array([[self.max_slope, residuals.min()]]))
        low = 0.0
        high = float(np.ptp(residuals))
        while high - low > 1e-6 * high + 1e-13:
            middle = (low + high) / 2
            if (model := self.fit_width(middle, count)) is None:
                low = middle
            else:
                high = middle
                best = model
        return best, high


@kernel
def cover_rows(
    x: np.ndarray,
    y: np.ndarray,
    hull_x: np.ndarray,
    hull_y: np.ndarray,
    edge_slopes: np.ndarray,
    width: float,
    min_slope: float,
    max_slope: float,
    pieces: np.ndarray,
) -> int:
    """Store (slope, intercept) rows in `pieces` and return their count, or 0 if none suffice."""
    count = 0
    tangent_x = -np.inf
    for i in range(len(x)):
        target = y[i] - width
        is_covered = False
        for piece in range(max(count - 2, 0), count):
            is_covered |= pieces[piece, 0] * x[i] + pieces[piece, 1] >= target
        if is_covered:
            continue
        # The steepest tangent that reaches this row touches the first vertex that passes the test.
        low = 0
        high = len(edge_slopes)
        while low < high:
            middle = (low + high) // 2
            slope = edge_slopes[middle]
            run = hull_x[middle] - x[i]
            if slope < max_slope and (run <= 0 or slope * run < hull_y[middle] - target):
                low = middle + 1
            else:
                high = middle
        run = hull_x[low] - x[i]
        slope = min((hull_y[low] - target) / run, max_slope) if run > 0 else max_slope
        is_below_hull = hull_y[low] - slope * run < target - 1e-9 * width - 1e-14
        if slope < min_slope or is_below_hull or (low and slope < edge_slopes[low - 1] - 1e-9):
            return 0
        # A row to the left of the last piece's tangent point flattens that piece.
        if x[i] >= tangent_x:
            if count == len(pieces):
                return 0
            count += 1
        tangent_x = hull_x[low]
        pieces[count - 1, 0] = slope
        pieces[count - 1, 1] = hull_y[low] - slope * tangent_x
    return count
