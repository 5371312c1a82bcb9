"""The options and shared context of the convex solver."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from spectraplex.backends.threads import ThreadBackend
from spectraplex.convex.objective.objective import ConvexObjective, estimate_scale
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.settings import FitSettings
from spectraplex.core.progress import Progress

# Costs are estimates in nanoseconds. They are not timed, so every machine makes the same choices.
# A shorter pass leaves threads waiting for the interpreter.
MIN_PARALLEL_COST = 2e5


@dataclass(frozen=True)
class ConvexSolverOptions:
    """The stopping rule, and the solver's tuning constants with their reasons."""

    tol: float = 1e-4
    max_iter: int = 2000
    # Whether to run Algorithm 1 of *Spectrahedral Regression* instead of Levenberg–Marquardt.
    alternating: bool = False
    # Whether the temperatures of a soft maximum keep their starting values.
    fix_temperatures: bool = False
    # Relative to the total Hessian weight. Less damping is lost in the rounding of JᵀWJ.
    min_damping: float = 1e-13
    # The solver stops when this many steps together gain less than `tol`.
    window: int = 8
    # Suffices where the loss is nearly smooth: on many rows, or within a continuation stage.
    short_window: int = 3
    # JᵀWJ from this many rows per parameter is accurate to 25%, which hardly slows convergence.
    hessian_rows_per_parameter: int = 12
    # Multistart runs on at least this many rows, in total and per parameter.
    min_start_rows: int = 2048
    start_rows_per_parameter: int = 16
    # The ratio between the row counts of successive subsamples.
    row_growth_factor: int = 6
    # The iterations of the first round of successive halving. Each later round doubles them.
    initial_round_iterations: int = 8
    # The iteration limit on each subsample but the last, and in each continuation stage.
    subsample_iterations: int = 100
    stage_iterations: int = 60
    max_stages: int = 12


@dataclass(frozen=True)
class FitContext:
    """What all the solver runs of one fit share."""

    objective: ConvexObjective
    column_count: int  # the length of a lifted row
    intercept: bool
    options: ConvexSolverOptions
    n_jobs: int | None
    device: str
    progress: Progress
    cancelled: threading.Event = field(default_factory=threading.Event)

    def map_parallel[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], pass_cost: float
    ) -> list[Result]:
        """Return `function(item)` for each item, using threads if `pass_cost` justifies them."""
        n_jobs = self.n_jobs if pass_cost > MIN_PARALLEL_COST else 1
        try:
            return list(ThreadBackend(items, n_jobs).map(function))
        except BaseException:
            self.cancelled.set()
            raise

    def estimate_scale(
        self, fitted: np.ndarray, sample: Subsample, mean_fraction: float = 0.5
    ) -> float:
        """Return the robust standard deviation of the residuals of `fitted` on `sample`."""
        residuals = self.objective.loss.compute_residuals(fitted, sample.y)
        return estimate_scale(residuals, sample.capped_weights, mean_fraction)


def create_context(data: TrainingData, settings: FitSettings, progress: Progress) -> FitContext:
    options = ConvexSolverOptions(
        float(settings.tol), int(settings.max_iter), settings.solver == "alternating"
    )
    return FitContext(
        data.objective,
        data.scaler.column_count,
        data.scaler.intercept,
        options,
        settings.n_jobs,
        settings.device,
        progress,
    )
