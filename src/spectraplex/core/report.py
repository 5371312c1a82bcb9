"""The record that every fit returns."""

from dataclasses import dataclass, field
from typing import Literal

from spectraplex.core.formatting import format_count

type TerminationReason = Literal[
    "tolerance",
    "exact_fit",
    "closed_form",
    "stationary_point",
    "stalled",
    "callback",
    "max_iter",
]


@dataclass(frozen=True, kw_only=True)
class Report:
    """The outcome of a fit.

    Attributes:
        converged: Whether the solver met its stopping rule.
        termination_reason: Why the solver stopped. "tolerance": the stopping rule for `tol` was
            met. "exact_fit": the residual is at rounding level. "closed_form": no iteration was
            required. "stationary_point": the gradient vanished, with no bound on the optimality
            gap. "stalled": no step decreased the objective. "callback": the application's own
            stopping rule was met. "max_iter": the iteration limit was reached.
        objective: The minimised value, at the result.
        history: The objective after each recorded iteration.
        n_iter: The number of iterations.
        seconds: The wall-clock time of the fit.
    """

    converged: bool
    termination_reason: TerminationReason
    objective: float
    history: tuple[float, ...] = field(repr=False)
    n_iter: int
    seconds: float

    def lines(self) -> list[tuple[str, str]]:
        """Return the labels and values that `str()` prints."""
        outcome = "converged" if self.converged else "did not converge"
        iterations = format_count(self.n_iter, "iteration")
        return [
            ("status", f"{outcome} in {iterations}, {self.seconds:.3g} s"),
            ("objective", f"{self.objective:.6g}"),
        ]

    def __str__(self) -> str:
        lines = self.lines()
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {value}" for label, value in lines)
