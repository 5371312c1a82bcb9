"""From fitted values to a function: the supporting planes whose slopes have the least norm."""

import numpy as np
from scipy.optimize import nnls

from spectraplex.convex.nonparametric.program import RegressionProgram
from spectraplex.core.progress import Progress

# Most rows admit a single slope, which rounding would exclude, so a plane may exceed the other
# values by this much, in standard deviations of the target.
_FEASIBILITY_ATOL = 1e-10
# A row reuses an earlier plane that reaches its value and its least norm within these tolerances.
_VALUE_ATOL = 1e-8
_NORM_RTOL = 1e-4


def find_minimum_norm_planes(
    program: RegressionProgram, values: np.ndarray, slopes: np.ndarray, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return planes that support, at each row, the maximum of the planes `values` and `slopes`.

    The result is their slopes, their intercepts, and the values of that maximum.
    """
    X = program.X
    row_count, feature_count = X.shape
    columns = X.T.copy()
    intercepts = (values - np.vecdot(slopes, X)) * program.fit_intercept
    slope_columns = slopes.T.copy()
    highest = np.array([(x @ slope_columns + intercepts).argmax() for x in X])
    slopes = slopes[highest]
    values = np.vecdot(slopes, X) + intercepts[highest]

    # A column (a, b) of a constraint matrix stands for a·g <= b.
    identity = np.eye(feature_count)
    limits = np.r_[np.c_[identity, program.upper], np.c_[-identity, -program.lower]].T
    limits = limits[:, np.isfinite(limits[-1])]
    points = np.vstack([columns, values])
    if not program.fit_intercept:  # a plane that supports f at 0, x and 2x passes through 0
        points = np.c_[points, np.zeros((feature_count + 1, 2))]
    planes = np.empty((feature_count + 1, row_count))
    norms = np.empty(row_count)
    count = 0
    for row, (x, value) in enumerate(zip(X, values, strict=True)):
        if row % 1000 == 0:
            progress.update(f"minimizing the slopes, row {row} of {row_count}")
        if not program.fit_intercept:
            points[:, -1] = 2 * points[:, row]
        pairs = points - points[:, row, None]
        pairs[-1] += _FEASIBILITY_ATOL
        slope = _solve_least_distance(np.hstack([pairs, limits]), slopes[row])
        slope = slope.clip(program.lower, program.upper)
        norm = np.linalg.norm(slope)
        is_active = x @ planes[:-1, :count] + planes[-1, :count] >= value - _VALUE_ATOL
        if not (norms[:count][is_active] <= norm * (1 + _NORM_RTOL) + _VALUE_ATOL).any():
            planes[:-1, count] = slope
            planes[-1, count] = (value - slope @ x) * program.fit_intercept
            norms[count] = norm
            count += 1
    return planes[:-1, :count].T, planes[-1, :count], values


def _solve_least_distance(constraints: np.ndarray, feasible: np.ndarray) -> np.ndarray:
    """Return the g of least norm with a·g <= b for each column (a, b), given a `feasible` g.

    The working set starts as the tightest constraints at `feasible`, and grows by violated ones.
    """
    scale = np.linalg.norm(feasible) + _VALUE_ATOL
    slacks = constraints[-1] - feasible @ constraints[:-1]
    count = min(8 * len(feasible), len(slacks))
    working_set = np.zeros(len(slacks), dtype=bool)
    target = np.append(np.zeros_like(feasible), -1.0)
    while True:
        working_set[np.argpartition(slacks, count - 1)[:count]] = True
        # The reduction to non-negative least squares of Lawson and Hanson (1974), with |g| <= 1.
        system = constraints[:, np.flatnonzero(working_set)]
        system[-1] /= scale
        residual = system @ nnls(system, target, maxiter=10 * system.size)[0] - target
        # The last entry is 1 / (1 + |g|²), unless rounding has made the problem infeasible.
        if residual[-1] < 0.25:
            return feasible
        slope = -scale * residual[:-1] / residual[-1]
        slacks = constraints[-1] - slope @ constraints[:-1]
        if slacks[working_set].min() < -_VALUE_ATOL:
            return feasible
        slacks[working_set] = np.inf
        if slacks.min() >= 0:
            return slope
