"""Completions of low rank, by the Burer–Monteiro solver of trace regression."""

from dataclasses import replace

import numpy as np

from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.completion.problem import EXACT_FIT_ERROR, RepairMonitor, RepairProblem
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.entries import Entries
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import Recovery
from spectraplex.psd.solver import SolverOptions, SolverState, solve

# From this fraction of known entries on, matrix products are faster than loops over the entries.
_MIN_DENSE_FRACTION = 0.1


class _DenseEntries(Entries):
    along = Design.along
    measure = Design.measure
    pull = Design.pull

    def to_single_precision(self) -> _DenseEntries:
        return self


def fit_entries(problem: RepairProblem, monitor: RepairMonitor, max_iter: int) -> Recovery:
    """Fit the known entries with equal weights, which do not affect whether an exact fit exists.

    With missing diagonal entries, the fit has about the least trace. Otherwise an exact fit is
    checked for identifiability.
    """
    known = ~problem.missing
    rows, columns = np.nonzero(np.triu(known))
    design_type = _DenseEntries if known.mean() > _MIN_DENSE_FRACTION else Entries
    design = design_type(rows, columns, problem.size)
    y = problem.clip(problem.target)[rows, columns]
    weights = np.where(rows == columns, 1.0, 2.0)
    if y.dtype.kind == "c":
        design = design.split_complex_parts()
        y = np.concatenate([y.real, y.imag])
        weights = np.tile(weights, 2)
    trace_problem = TraceProblem(create_measurements(design, y, weights))
    options = SolverOptions(
        tol=0.1,
        max_iter=max(1, min(max_iter, monitor.max_iter - len(monitor.history))),
        check_identifiability=False,
        penalty_continuation=not known.diagonal().all(),
        verbose=False,
    )

    def show_progress(state: SolverState) -> bool:
        monitor.progress.update(
            f"Burer–Monteiro: iteration {state.iteration_count}, rank {state.rank}"
        )
        return False

    fit = solve(trace_problem, None, options, show_progress)
    monitor.history.extend(value * problem.weights.sum() for value in fit.report.history)
    if is_exact(fit) and known.diagonal().all() and _is_overdetermined(problem, fit.report.rank):
        fit = solve(trace_problem, fit, replace(options, check_identifiability=True), show_progress)
    return fit


def is_exact(fit: Recovery) -> bool:
    return fit.report.rms <= EXACT_FIT_ERROR


def _is_overdetermined(problem: RepairProblem, rank: int) -> bool:
    """Whether there are more known entries than a matrix of this rank can match by chance."""
    dtype = problem.target.dtype
    count = np.count_nonzero(~problem.missing)
    if dtype.kind != "c":
        count = (count + problem.size) // 2
    return count_degrees_of_freedom(problem.size, rank, dtype) < int(count)
