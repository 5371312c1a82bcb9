"""The two-loop recursion of L-BFGS (Nocedal and Wright, Algorithm 7.4)."""

import numpy as np

from spectraplex.backends.jit import kernel, subroutine


@subroutine
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def store_correction_pair(
    pair: np.ndarray,
    step: float,
    direction: np.ndarray,
    gradients: tuple[np.ndarray, np.ndarray],
    previous_gradients: tuple[np.ndarray, np.ndarray],
) -> bool:
    """Fill `pair`, of shape (3, N), and return whether its curvature is positive.

    Its rows are the step, the change of the gradient, and that of the preconditioned gradient.
    """
    for index in range(len(direction)):
        pair[0, index] = step * direction[index]
        pair[1, index] = gradients[0][index] - previous_gradients[0][index]
        pair[2, index] = gradients[1][index] - previous_gradients[1][index]
    return _dot(pair[0], pair[1]) > 0


@kernel
def compute_lbfgs_direction(
    memory: np.ndarray, pair_count: int, gradient: np.ndarray, preconditioned: np.ndarray
) -> np.ndarray:
    """Return the descent direction. `memory` is a ring buffer of correction pairs."""
    capacity, _, length = memory.shape
    stored_count = min(pair_count, capacity)
    remainder = gradient.copy()
    direction = preconditioned.copy()
    coefficients = np.empty(stored_count)
    curvatures = np.empty(stored_count)
    for age in range(stored_count):
        pair = memory[(pair_count - 1 - age) % capacity]
        curvatures[age] = _dot(pair[0], pair[1])
        coefficient = _dot(pair[0], remainder) / curvatures[age]
        for index in range(length):
            remainder[index] -= coefficient * pair[1, index]
            direction[index] -= coefficient * pair[2, index]
        coefficients[age] = coefficient
    scale = 1.0
    if stored_count:
        pair = memory[(pair_count - 1) % capacity]
        scale = curvatures[0] / _dot(pair[1], pair[2])
    for index in range(length):
        direction[index] *= -scale
    for age in range(stored_count - 1, -1, -1):
        pair = memory[(pair_count - 1 - age) % capacity]
        coefficient = coefficients[age] + _dot(pair[1], direction) / curvatures[age]
        for index in range(length):
            direction[index] -= coefficient * pair[0, index]
    return direction
