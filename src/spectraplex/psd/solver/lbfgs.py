"""Preconditioned L-BFGS on the packed variables."""

from collections.abc import Iterator

import numpy as np

from spectraplex.psd.kernels.lbfgs import compute_lbfgs_direction, store_correction_pair
from spectraplex.psd.solver.objective import Evaluation, Objective
from spectraplex.psd.solver.options import SolverTuning
from spectraplex.psd.solver.preconditioning import Preconditioner


def iterate_lbfgs(
    objective: Objective, current: Evaluation, precondition: Preconditioner, tuning: SolverTuning
) -> Iterator[tuple[Evaluation, float]]:
    """Yield the start and then each iterate, until no step decreases the objective.

    Each comes with its decrement: the decrease that the preconditioner's model predicts from it.
    """
    memory = np.empty((tuning.memory, 3, len(current.gradient)))
    pair_count = 0
    gradients = current.gradient, precondition(current.gradient)
    while True:
        yield current, float(gradients[0] @ gradients[1]) / 2
        direction = compute_lbfgs_direction(memory, pair_count, *gradients)
        iterate = objective.search_line(current, direction, tuning)
        if not iterate.step:
            return
        current = objective.evaluate(iterate)
        previous = gradients
        gradients = current.gradient, precondition(current.gradient)
        pair = memory[pair_count % tuning.memory]
        is_convex = store_correction_pair(pair, iterate.step, direction, gradients, previous)
        pair_count = pair_count + 1 if is_convex else 0
