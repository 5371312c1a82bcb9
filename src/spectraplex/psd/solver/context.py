"""What the stages of one solve share: the set-up, and the record of the iterations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spectraplex.core.progress import Progress
from spectraplex.psd.solver.certificate import DualCorrection
from spectraplex.psd.solver.options import SolverOptions
from spectraplex.psd.solver.whitening import Whitening


@dataclass(frozen=True)
class SolverSetup:
    """What the solver derives from the design and the weights, and refits can share.

    Attributes:
        curvature: The mean curvature of the squared loss in whitened coordinates.
        correction: Makes the loss's derivative dual feasible; None if there is no certificate.
        allows_float32: Whether the problem is scaled well enough for single precision.
        floor_curvature: The squared loss's curvature for each value of a fitted floor.
        floor_means: The mean measurement of each, for PSD rows.
        equality_weights: The initial penalty weight of each equality.
        equality_curvature: The curvature that these weights give, in whitened coordinates.
    """

    whitening: Whitening
    curvature: float
    correction: DualCorrection | None
    allows_float32: bool
    floor_curvature: np.ndarray
    floor_means: np.ndarray
    equality_weights: np.ndarray | None = None
    equality_curvature: float = 0.0


class SolverState(NamedTuple):
    """What a callback receives at each optimality check. `factor` is U in Σ = UUᴴ + floor."""

    iteration_count: int
    objective: float
    gap: float
    factor: np.ndarray

    @property
    def rank(self) -> int:
        return self.factor.shape[1]


# Returning True stops the solve.
type Callback = Callable[[SolverState], bool]


@dataclass(frozen=True)
class SolverContext:
    """The options of a solve, with its progress display, its random numbers and its history."""

    options: SolverOptions
    progress: Progress
    rng: np.random.Generator
    task: str = "fitting"
    history: list[float] = field(default_factory=list)

    @property
    def remaining_iterations(self) -> int:
        return self.options.max_iter - len(self.history)

    def record_iteration(self, value: float, rank: int) -> None:
        self.history.append(value)
        if self.progress.enabled:
            self.progress.update(
                f"{self.task}: iteration {len(self.history)}, rank {rank}, objective {value:.6g}"
            )

    def create_subtask(self, task: str, max_iter: int) -> SolverContext:
        """Return the context of an auxiliary problem, whose iterations are counted apart."""
        options = SolverOptions(max_iter=max_iter, tuning=self.options.tuning)
        return SolverContext(options, self.progress, self.rng, task)
