"""The first minimum along a line, from the slope alone."""

import math
from collections.abc import Callable

type Slope = Callable[[float], float]

_MAX_TRIALS = 100


def find_first_minimum(compute_slope: Slope, initial_slope: float, rtol: float) -> float:
    """Return a step, sought near 1, at which |slope| ≤ rtol · |initial_slope|.

    An infinite slope marks a step that is too long, such as one outside the loss's domain. The
    result is 0 if the initial slope is not negative.
    """
    if not initial_slope < 0:
        return 0.0
    lower = 0.0
    lower_slope = initial_slope
    upper = upper_slope = math.inf
    step = 1.0
    moved_lower: bool | None = None
    for _ in range(_MAX_TRIALS):
        slope = compute_slope(step)
        if abs(slope) <= -rtol * initial_slope:
            return step
        if slope < 0 and upper == math.inf:
            secant = (
                slope / (lower_slope - slope) * (step - lower) if slope > lower_slope else 4 * step
            )
            lower = step
            lower_slope = slope
            step += min(secant, 10 * step)
            continue
        # False position, with the Illinois rule of halving the slope at the end that stays.
        if slope < 0:
            upper_slope /= 2 if moved_lower else 1
            lower = step
            lower_slope = slope
        else:
            lower_slope /= 2 if moved_lower is False else 1
            upper = step
            upper_slope = slope
        moved_lower = slope < 0
        fraction = lower_slope / (lower_slope - upper_slope) if upper_slope < math.inf else 0.3
        step = lower + (upper - lower) * max(fraction, 0.02)
        if step in (lower, upper):
            break
    return lower
