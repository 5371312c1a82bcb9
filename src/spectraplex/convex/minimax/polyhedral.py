"""Maxima of affine pieces with a guaranteed largest error."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linprog

from spectraplex.convex.minimax.band import ResidualBand
from spectraplex.convex.objective.constraints import SlopeLimits
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.structure import ModelStructure, lift_features


def create_max_affine(coefficients: np.ndarray) -> PackedModel:
    return PackedModel(ModelStructure(1, len(coefficients), 1), coefficients, np.zeros(1))


def generate_supporting_planes(
    X: np.ndarray, y: np.ndarray, band: ResidualBand, limits: SlopeLimits | None
) -> Iterator[tuple[np.ndarray, float]]:
    """Add one plane at a time, at the row that is furthest below the band, until none is.

    Each plane solves a linear programme: the least error with which any admissible plane reaches
    its row. So the largest such error is a lower bound for every convex function. Yields the planes
    so far and the error that they aim at, which is 1 or that bound if it is larger.
    """
    rows = lift_features(X, X.shape[1] + band.can_shift)
    constraints = np.zeros((len(y) + 1, rows.shape[1] + 1))
    constraints[:-1] = np.c_[rows, np.full(len(y), -band.upper)]
    bounds = [*get_coefficient_bounds(limits, rows.shape[1]), (0, np.inf)]
    costs = np.eye(rows.shape[1] + 1)[-1]
    planes = np.empty((0, rows.shape[1]))
    fitted = np.full(len(y), y.min() - 1e9)
    error = 1.0
    is_pending = np.ones(len(y), dtype=bool)
    while (deficits := (y + error * band.lower - fitted) * is_pending).max() > 0:
        index = deficits.argmax()
        is_pending[index] = False
        constraints[-1] = np.append(-rows[index], band.lower)
        solution = linprog(costs, constraints, np.append(y, -y[index]), bounds=bounds)
        if not solution.success:
            yield planes, np.inf
            return
        error = max(error, solution.x[-1])
        # HiGHS meets the bounds only to its tolerance.
        plane = solution.x[:-1].clip(*np.transpose(bounds[:-1]))
        if band.can_shift:
            plane[-1] += (y + error * band.upper - rows @ plane).min()
        planes = np.vstack([planes, plane])
        fitted = np.maximum(fitted, rows @ plane)
        yield planes, error


def get_coefficient_bounds(limits: SlopeLimits | None, column_count: int) -> np.ndarray:
    """Return the interval of each coefficient of an affine piece, shape (columns, 2)."""
    bounds = np.tile([-np.inf, np.inf], (column_count, 1))
    for column, sign, limit in limits.rows if limits else ():
        bounds[int(column), int(sign > 0)] = sign * limit
    return bounds
