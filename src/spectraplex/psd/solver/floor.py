"""The fitted floor, whose values are the squares of variables, as the factor's eigenvalues are."""

import numpy as np

from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.context import SolverSetup
from spectraplex.psd.solver.objective import Evaluation, Objective


def compute_floor_slopes(objective: Objective, current: Evaluation) -> np.ndarray:
    """Return the objective's derivative with respect to each value of the floor."""
    slopes = objective.data.average(reductions.sum_floor_gradient, current.iterate)
    return slopes + current.shift - objective.alpha


def raise_floor(
    objective: Objective, current: Evaluation, setup: SolverSetup, loss_curvature: float
) -> Evaluation:
    """Take a Newton step in the floor values near zero, whose roots have no gradient."""
    solution = current.solution
    values = solution.floor_roots**2
    curvature = setup.floor_curvature + setup.floor_means * setup.floor_means.sum()
    increments = -compute_floor_slopes(objective, current) / (loss_curvature * curvature)
    increments[increments <= values] = 0
    for fraction in (1, 0.25, 0.05) if increments.any() else ():
        start = solution._replace(floor_roots=np.sqrt(values + fraction * increments))
        candidate = objective.evaluate_start(start, current.iterate.use_float32)
        if candidate.value < current.value:
            return candidate
    return current
