"""The solver of trace regression: `solve(problem, start, options, callback)`."""

from spectraplex.psd.solver.context import Callback, SolverSetup, SolverState
from spectraplex.psd.solver.driver import prepare, solve
from spectraplex.psd.solver.options import DEFAULT_MAX_ITER, SolverOptions

__all__ = [
    "DEFAULT_MAX_ITER",
    "Callback",
    "SolverOptions",
    "SolverSetup",
    "SolverState",
    "prepare",
    "solve",
]
