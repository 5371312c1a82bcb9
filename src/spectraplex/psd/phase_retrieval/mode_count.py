"""An F-test of whether the intensities require one more coherent mode than was fitted."""

from dataclasses import dataclass, replace

from scipy.special import fdtri

from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import Recovery
from spectraplex.psd.solver import SolverOptions, SolverSetup, solve


@dataclass(frozen=True)
class ModeTestOptions:
    """The constants of the test."""

    # These few iterations attain most of the decrease that another mode allows.
    max_iter: int = 8
    significance_level: float = 1e-4
    # Noise of unequal variance raises the statistic to about 2 where one mode is correct.
    min_statistic: float = 2.5
    # A mode with a smaller fraction of the power hardly changes the others.
    min_power_fraction: float = 0.03


def estimate_missing_power(
    problem: TraceProblem,
    fit: Recovery,
    setup: SolverSetup,
    solver_options: SolverOptions,
    options: ModeTestOptions = ModeTestOptions(),
) -> float:
    """Return the fraction of the power that one more mode takes, or 0 if it is not significant."""
    data = problem.data
    rank = len(fit.values)
    if rank != problem.max_rank or rank == data.size:
        return 0.0
    parameter_count = count_degrees_of_freedom(data.size, rank + 1, data.dtype)
    added_count = parameter_count - count_degrees_of_freedom(data.size, rank, data.dtype)
    residual_count = data.row_count - parameter_count
    if residual_count <= 0:
        return 0.0
    solver_options = replace(
        solver_options, max_iter=options.max_iter, check_identifiability=False, compute_gap=False
    )
    extended = solve(replace(problem, max_rank=rank + 1), fit, solver_options, setup=setup)
    quantile = fdtri(added_count, residual_count, 1 - options.significance_level)
    threshold = max(quantile, options.min_statistic) * added_count / residual_count
    fraction = float(extended.values[rank:].sum() / extended.values.sum())
    is_significant = fit.report.objective > (1 + threshold) * extended.report.objective
    return fraction if is_significant and fraction >= options.min_power_fraction else 0.0
