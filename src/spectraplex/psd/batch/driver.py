"""The entry point for a batch: all columns at once where possible, and otherwise one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.sources import load_paired_rows
from spectraplex.backends.threads import ThreadBackend, split_rows
from spectraplex.core.arrays import as_matrix, as_weights
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.progress import Progress
from spectraplex.core.typing import DataLike
from spectraplex.psd.batch.result import BatchRecovery, BatchReport
from spectraplex.psd.batch.splitting import (
    SharedProblem,
    SplittingResult,
    create_shared_problem,
    solve_by_splitting,
)
from spectraplex.psd.designs.base import Design
from spectraplex.psd.measurements import is_in_memory
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import Recovery
from spectraplex.psd.solver import SolverOptions, solve

# The targets of one chunk and its work arrays fit the L2 cache.
_CHUNK_CELLS = 1 << 17
# Squared targets, and their rounding errors, must be normal floating-point numbers.
_MAX_MAGNITUDE = 1e125

type ProblemFactory = Callable[[DataLike], TraceProblem]


def is_batch(y: DataLike) -> bool:
    """Return whether y has several columns. One column is a single fit, as in scikit-learn."""
    if isinstance(y, list | tuple):
        return bool(y) and np.ndim(y[0]) == 1 and len(y[0]) > 1
    shape: Sequence[int] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def solve_batch(
    design: Design,
    Y: DataLike,
    weights: DataLike | None,
    create_problem: ProblemFactory,
    options: SolverOptions,
    n_jobs: int | None = None,
    start: Recovery | BatchRecovery | None = None,
) -> BatchRecovery:
    """Solve one problem for each column of Y. No warning is issued.

    Args:
        design: The shared design.
        Y: The user's targets, of shape (n, b).
        weights: The user's weights, of shape (n,).
        create_problem: Validates one column of Y, and returns its problem with these weights.
        options: When each fit stops.
        n_jobs: The number of threads.
        start: An earlier result. One with another number of matrices is ignored.
    """
    with limit_blas_threads(), Progress(options.verbose) as progress:
        options = replace(options, verbose=False)
        if is_in_memory(design, "cpu"):
            _, Y, _ = load_paired_rows(X=design, y=Y, sample_weight=weights)
            Y = as_matrix(Y, "y", allow_complex=True)
            _check_targets(Y, design.n_rows)
        problem = create_problem(_get_column(Y, 0))
        if _is_convex_least_squares(problem) and isinstance(Y, np.ndarray) and np.isrealobj(Y):
            row_weights = as_weights(1.0 if weights is None else weights, design.n_rows)
            assert row_weights is not None
            if shared := create_shared_problem(problem, design, row_weights):
                floors = problem.fixed_floor * design.compute_traces()[:, None]
                targets = Y - floors if problem.fixed_floor else Y
                result = _solve_jointly(shared, targets, options, n_jobs)
                doubt = None
                if options.check_identifiability:
                    # The minimizers are unique, so only ill-conditioning remains to be checked.
                    typical = create_problem(Y[:, _find_median_noise_column(result)])
                    doubt = solve(typical, None, options).report.doubt
                return _create_recovery(result, problem.fixed_floor, doubt, options, progress)
        return _solve_separately(Y, create_problem, options, start, progress)


def _check_targets(Y: np.ndarray, n_rows: int) -> None:
    if len(Y) != n_rows:
        raise InputError(
            Parameter("y"),
            f" has shape {Y.shape}, but there are {n_rows} rows; pass one row per measurement and "
            "one column per matrix",
        )
    magnitudes = np.maximum(Y.real.max(axis=0), -Y.real.min(axis=0))
    is_invalid = (magnitudes > _MAX_MAGNITUDE) | (
        (magnitudes > 0) & (magnitudes < 1 / _MAX_MAGNITUDE)
    )
    if is_invalid.any():
        raise InputError(
            f"the squares of column {is_invalid.argmax()} of ",
            Parameter("y"),
            " are out of floating-point range; change its units",
        )


def _is_convex_least_squares(problem: TraceProblem) -> bool:
    """Return whether the problem is a quadratic over a set with a simple projection."""
    return (
        problem.data.is_resident
        and problem.loss.is_quadratic
        and (problem.psd or not problem.alpha)
        and not (problem.floor_count or problem.equalities)
        and problem.max_rank in (None, problem.data.size)
    )


def _get_column(Y: DataLike, index: int) -> DataLike:
    """Return a column with its row labels, and without computing a Dask collection."""
    return getattr(Y, "iloc", Y)[:, index]  # type: ignore[index]


def _solve_jointly(
    shared: SharedProblem, Y: np.ndarray, options: SolverOptions, n_jobs: int | None
) -> SplittingResult:
    columns_per_chunk = max(1, _CHUNK_CELLS // max(len(Y), len(shared.basis) * 4))
    chunks = [Y[:, columns] for columns in split_rows(Y.shape[1], columns_per_chunk)]
    backend = ThreadBackend(chunks, n_jobs)
    *arrays, histories, converged = zip(
        *backend.map(solve_by_splitting, shared, options.tol, options.max_iter), strict=True
    )
    return SplittingResult(*map(np.concatenate, arrays), _sum_histories(histories), all(converged))  # type: ignore[call-arg, arg-type]


def _find_median_noise_column(result: SplittingResult) -> int:
    """Return the nonzero fit with the median ratio of residuals to matrix."""
    norms = np.vecdot(result.values, result.values)
    indices = np.flatnonzero(norms)
    if not indices.size:
        return 0
    ratios = result.mean_squared_residuals[indices] / norms[indices]
    return int(indices[np.argpartition(ratios, len(ratios) // 2)[len(ratios) // 2]])


def _create_recovery(
    result: SplittingResult,
    floor: float,
    doubt: str | None,
    options: SolverOptions,
    progress: Progress,
) -> BatchRecovery:
    count = len(result.values)
    used = result.values.any(axis=0)
    report = BatchReport(
        converged=result.converged,
        termination_reason="tolerance" if result.converged else "max_iter",
        objective=float(result.objectives.mean()),
        history=tuple(total / count for total in result.history),
        n_iter=len(result.history),
        seconds=progress.seconds,
        gap=float(result.gaps.mean()),
        proven=True,
        identified=doubt is None if options.check_identifiability else None,
        doubt=doubt,
        rank=int(np.count_nonzero(result.values, axis=1).max()),
        rms=float(np.sqrt(result.mean_squared_residuals.mean())),
        objectives=result.objectives,
        gaps=result.gaps,
    )
    return BatchRecovery(
        result.vectors[:, :, used],
        result.values[:, used],
        np.full(count, floor),
        report,
        np.full(count, np.inf),
    )


def _solve_separately(
    Y: DataLike,
    create_problem: ProblemFactory,
    options: SolverOptions,
    start: Recovery | BatchRecovery | None,
    progress: Progress,
) -> BatchRecovery:
    count = Y.shape[1]  # type: ignore[union-attr]
    fits = []
    for index in range(count):
        initial = start[index] if isinstance(start, BatchRecovery) and len(start) == count else None
        fits.append(solve(create_problem(_get_column(Y, index)), initial, options))
        progress.update(f"fitted {index + 1:,} of {count:,} matrices")
    reports = [fit.report for fit in fits]
    rank = max(report.rank for report in reports)
    doubts = [(index, report.doubt) for index, report in enumerate(reports) if report.doubt]
    doubt = None
    if doubts:
        doubt = f"in {len(doubts):,} of {count:,} fits, first in column {doubts[0][0]} of y, "
        doubt += doubts[0][1]
    slowest = max(reports, key=lambda report: (not report.converged, report.n_iter))
    objectives = np.array([report.objective for report in reports])
    gaps = np.array([report.gap for report in reports])
    history = _sum_histories([report.history or (report.objective,) for report in reports])
    n_iter = max(report.n_iter for report in reports)
    report = BatchReport(
        converged=slowest.converged,
        termination_reason=slowest.termination_reason,
        objective=float(objectives.mean()),
        history=tuple(total / count for total in history[:n_iter]),
        n_iter=n_iter,
        seconds=progress.seconds,
        gap=float(gaps.mean()),
        proven=all(report.proven for report in reports),
        identified=doubt is None if options.check_identifiability else None,
        doubt=doubt,
        rank=rank,
        rms=float(np.sqrt(np.mean([report.rms**2 for report in reports]))),
        objectives=objectives,
        gaps=gaps,
    )
    return BatchRecovery(
        np.stack([np.pad(fit.vectors, ((0, 0), (0, rank - len(fit.values)))) for fit in fits]),
        np.stack([np.pad(fit.values, (0, rank - len(fit.values))) for fit in fits]),
        np.array([fit.floor for fit in fits]),
        report,
        np.array([fit.huber_threshold for fit in fits]),
    )


def _sum_histories(histories: Sequence[Sequence[float]]) -> list[float]:
    """Return the total objective at each iteration. A fit that has stopped keeps its last value."""
    totals = np.zeros(max(map(len, histories)))
    for history in histories:
        totals[: len(history)] += history
        totals[len(history) :] += history[-1]
    return totals.tolist()
