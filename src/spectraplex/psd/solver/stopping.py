"""When a run of the solver stops, and why."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from spectraplex.core.report import TerminationReason
from spectraplex.psd.solver.context import Callback

# The gap is first order in rounding error, so it may stall at this fraction of the loss's scale.
GAP_ROUNDING_RTOL = 1e-11
# Without convexity, a larger relative decrement may be that of a saddle point.
_MAX_LOCAL_RTOL = 1e-6


class Termination(NamedTuple):
    reason: TerminationReason
    converged: bool = True


MAX_ITER_REACHED = Termination("max_iter", False)


class StoppingRule(NamedTuple):
    """The fields of `SolverOptions`, for one stage. `max_iter` counts that stage's iterations."""

    tol: float
    max_iter: float = math.inf
    atol: float = 0.0
    decrement_atol: float = 0.0
    callback: Callback | None = None
    compute_gap: bool = True

    def get_decrement_rtol(self, is_convex: bool) -> float:
        """Return the fraction of the objective below which a decrement means stationarity."""
        return max(self.tol**3, 0.0 if is_convex else min(self.tol**2, _MAX_LOCAL_RTOL), 1e-20)


@dataclass
class StallCounter:
    """Counts the consecutive optimality checks at which neither the objective nor the gap fell."""

    count: int = 0
    best_value: float = math.inf
    best_gap: float = math.inf

    def update(self, value: float, gap: float, is_sublinear: bool) -> None:
        """Where convergence `is_sublinear`, only a tenfold decrease is progress."""
        has_progressed = value < self.best_value * (1 - 1e-12) or gap < 0.9 * self.best_gap
        if is_sublinear:
            has_progressed = value < self.best_value / 10
        self.count = 0 if has_progressed else self.count + 1
        self.best_value = min(self.best_value, value)
        self.best_gap = min(self.best_gap, gap)
