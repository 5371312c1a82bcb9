"""Convex linear splines through the sorted rows of a program with one feature."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from spectraplex.convex.nonparametric.program import RegressionProgram
from spectraplex.core.report import TerminationReason


class Spline(NamedTuple):
    """The heights at knots, which are row indices.

    The slope is the program's lower limit before the first knot, and its upper limit after the
    last. So the spline is feasible if its slope increases at every knot.
    """

    knots: np.ndarray
    heights: np.ndarray

    def evaluate(self, program: RegressionProgram) -> np.ndarray:
        x = program.X[:, 0]
        first, last = self.knots[[0, -1]]
        values = np.interp(x, x[self.knots], self.heights)
        values[:first] += program.lower * (x[:first] - x[first])
        values[last + 1 :] += program.upper * (x[last + 1 :] - x[last])
        return values

    def compute_slopes(self, program: RegressionProgram) -> np.ndarray:
        """Return the slope before each knot, and then that after the last."""
        slopes = np.diff(self.heights) / np.diff(program.X[self.knots, 0])
        return np.r_[program.lower, slopes, program.upper]

    def compute_minorant(self, program: RegressionProgram) -> Spline:
        """Return the greatest feasible spline below this one, which has a subset of its knots."""
        widths = np.diff(program.X[self.knots, 0])
        slopes = isotonic_regression(np.diff(self.heights) / widths, weights=widths).x
        limited = np.r_[program.lower, slopes.clip(program.lower, program.upper), program.upper]
        mask = np.diff(limited) > 0
        return Spline(self.knots[mask], self.heights[mask])

    def compute_planes(self, program: RegressionProgram) -> tuple[np.ndarray, ...]:
        """Return slopes, intercepts and values. Each row takes its least subgradient."""
        x = program.X[:, 0]
        values = self.evaluate(program)
        slopes = self.compute_slopes(program)
        left = slopes[np.searchsorted(self.knots, np.arange(len(x)), "left")]
        right = slopes[np.searchsorted(self.knots, np.arange(len(x)), "right")]
        slopes, rows = np.unique(np.clip(0.0, left, right), return_index=True)
        return slopes[:, None], values[rows] - slopes * x[rows], values


# A spline, the loss after each iteration, and why the solver stopped.
type SplineSolution = tuple[Spline, list[float], TerminationReason]


def locate_rows(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's preceding knot, and the weight of the next knot in its interpolation."""
    segments = (np.searchsorted(knots, np.arange(len(x)), "right") - 1).clip(min=0)
    widths = np.diff(x[knots], append=np.inf)
    return segments, ((x - x[knots[segments]]) / widths[segments]).clip(min=0)


def find_entering_knots(
    x: np.ndarray, knots: np.ndarray, gradient: np.ndarray, multipliers: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return, between each two knots, the row at which a new knot decreases the loss fastest.

    `gradient` is that of the loss in the fitted values, and `multipliers` are those of the
    constraints that the slope increases at each knot.
    """
    descent = np.r_[0.0, np.cumsum(np.cumsum(-gradient)[:-1] * np.diff(x))]
    descent -= np.interp(x, x[knots], descent[knots] + multipliers)
    starts = np.union1d([0], knots)
    maxima = np.repeat(np.maximum.reduceat(descent, starts), np.diff(starts, append=len(x)))
    return np.flatnonzero((descent == maxima) & (descent > 0))
