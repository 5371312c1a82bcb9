"""`complete_psd` and its result."""

import functools
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.progress import PROGRESS_DELAY_SECONDS, Progress
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import (
    check_boolean,
    check_integer,
    check_number,
    check_stopping_rule,
    raise_invalid_parameter,
)
from spectraplex.psd.completion.convex import solve_convex
from spectraplex.psd.completion.factor_model import solve_factor_model
from spectraplex.psd.completion.labels import LabeledMatrix
from spectraplex.psd.completion.problem import RepairMonitor, RepairSolution
from spectraplex.psd.completion.specification import RepairSpecification, create_specification
from spectraplex.psd.completion.standardization import standardize_problem
from spectraplex.psd.result import TraceReport
from spectraplex.psd.solver import DEFAULT_MAX_ITER

if TYPE_CHECKING:
    import pandas as pd

# From this size on, a repair takes seconds, so its progress is shown without a delay.
_MIN_SLOW_SIZE = 1500


@dataclass(frozen=True, eq=False)
class Completion:
    """A completed or repaired matrix.

    `matrix`, `original` and `change` are arrays, or frames with the type and labels of the input.

    Attributes:
        report: The outcome of the solver. Its objective is half the weighted mean of the squared
            changes to the known entries.
    """

    report: TraceReport
    _entries: np.ndarray = field(repr=False)
    _input: LabeledMatrix = field(repr=False)

    @functools.cached_property
    def matrix(self) -> Any:
        """The positive semidefinite result, of shape (m, m)."""
        return self._input.restore(self._entries.copy())

    @functools.cached_property
    def original(self) -> Any:
        """The input, made symmetric, with NaN at the missing entries."""
        return self._input.restore(self._input.entries.copy())

    @functools.cached_property
    def change(self) -> Any:
        """`matrix` minus `original`."""
        return self._input.restore(self._entries - self._input.entries)

    @functools.cached_property
    def distance(self) -> float:
        """The unweighted Frobenius norm of `change`, without the missing entries."""
        return float(np.linalg.norm(self._compute_magnitudes()))

    def get_largest_changes(self, count: int = 10) -> pd.DataFrame:
        """Return the `count` known entries that changed most, each pair once, largest first.

        Returns:
            A frame with the columns row, column, original, repaired and change.
        """
        import pandas as pd

        check_integer("count", count)
        magnitudes = np.triu(self._compute_magnitudes()).ravel()
        count = min(count, magnitudes.size)
        indices = np.sort(np.argpartition(-magnitudes, count - 1)[:count])
        indices = indices[np.argsort(-magnitudes[indices], kind="stable")]
        rows, columns = np.divmod(indices[magnitudes[indices] > 0], len(self._entries))
        original = self._input.entries[rows, columns]
        repaired = self._entries[rows, columns]
        return pd.DataFrame(
            {
                "row": [self._input.labels[index] for index in rows],
                "column": [self._input.labels[index] for index in columns],
                "original": original,
                "repaired": repaired,
                "change": repaired - original,
            }
        )

    def __str__(self) -> str:
        lines = [*self.report.lines(), ("distance", f"{self.distance:.6g}")]
        if self.distance:
            index = divmod(int(self._compute_magnitudes().argmax()), len(self._entries))
            values = f"from {self._input.entries[index]:.4g} to {self._entries[index]:.4g}"
            lines.append(("largest change", f"{self._input.describe_entry(*index)}, {values}"))
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {value}" for label, value in lines)

    def _compute_magnitudes(self) -> np.ndarray:
        return np.fmax(abs(self._entries - self._input.entries), 0)


def complete_psd(
    matrix: DataLike,
    weights: DataLike | None = None,
    keep_diagonal: bool = True,
    min_eigenvalue: float = 0.0,
    *,
    fixed: DataLike | None = None,
    lower: DataLike | None = None,
    upper: DataLike | None = None,
    max_rank: int | None = None,
    floor: Literal[0, "diagonal"] = 0,
    tol: float = 1e-8,
    max_iter: int = DEFAULT_MAX_ITER,
    verbose: bool | None = None,
) -> Completion:
    """Return the nearest positive semidefinite matrix, with the missing entries filled.

    It minimizes Σ weights·|Σ − matrix|² over the known entries, subject to Σ ⪰ min_eigenvalue·I and
    the constraints. If the known entries allow a positive definite matrix, the result is the one of
    largest determinant.

    In `matrix`, `weights`, `fixed`, `lower` and `upper`, NaN takes the value of the mirrored entry,
    so one triangle suffices. Frames are matched by label.

    Args:
        matrix: Symmetric or Hermitian, of shape (m, m) with m <= 10,000. NaN marks a missing entry.
        weights: Shape (m, m), >= 0. Zero makes the entry missing, and infinity fixes it.
        keep_diagonal: Whether the known diagonal entries are fixed.
        min_eigenvalue: A lower bound >= 0 on the eigenvalues of the result.
        fixed: The boolean mask, of shape (m, m), of the entries that must not change.
        lower: A lower bound for every entry off the diagonal, or shape (m, m) with NaN for none.
        upper: The upper bounds, likewise.
        max_rank: The maximum rank of Σ − min_eigenvalue·I. The result is then a local minimum.
        floor: With "diagonal", Σ is a matrix of rank `max_rank` plus a diagonal >= 0.
        tol: Stop when the duality gap is at most this fraction of the objective.
        max_iter: The iteration limit.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.

    Returns:
        The result, with the `matrix`, its `distance` from the input, and what changed.

    Raises:
        ValueError: An argument is invalid, or no matrix meets the constraints.

    Examples:
        >>> result = complete_psd([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
        >>> result.matrix.round(2)[0], round(result.distance, 4)
        (array([1.  , 0.76, 0.16]), 0.5278)
    """
    check_stopping_rule(tol, max_iter)
    check_number("min_eigenvalue", min_eigenvalue)
    check_boolean("keep_diagonal", keep_diagonal)
    check_integer("max_rank", max_rank, allow=[None])
    if np.ndim(floor) or floor not in (0, "diagonal"):
        raise_invalid_parameter("floor", floor, '0 or "diagonal"')
    if floor and max_rank is None:
        raise InputError(Parameter("floor", floor), " requires ", Parameter("max_rank"))
    is_large = np.prod(getattr(matrix, "shape", 0)) >= _MIN_SLOW_SIZE**2
    with Progress(verbose, 0 if is_large else PROGRESS_DELAY_SECONDS) as progress:
        labeled = LabeledMatrix(matrix)
        progress.update(f"repairing a matrix of {len(labeled.entries):,} rows")
        specification = create_specification(labeled, weights, keep_diagonal, fixed, lower, upper)
        monitor = RepairMonitor(tol, max_iter, progress)
        solution = _solve_specification(
            specification, min_eigenvalue, max_rank, bool(floor), monitor
        )
        objective = specification.compute_objective(solution.matrix)
        converged = solution.termination_reason != "max_iter"
        is_checked = converged or bool((specification.fixed | (specification.weights > 0)).all())
        report = TraceReport(
            converged=converged,
            termination_reason=solution.termination_reason,
            objective=objective,
            history=tuple(monitor.history),
            n_iter=len(monitor.history),
            seconds=progress.seconds,
            gap=max(0.0, float(objective - solution.bound)),
            proven=True,
            identified=solution.doubt is None if is_checked else None,
            doubt=solution.doubt if is_checked else None,
            rank=int(solution.rank),
            rms=math.sqrt(2 * objective),
        )
    report.warn()
    return Completion(report, solution.matrix, labeled)


def _solve_specification(
    specification: RepairSpecification,
    min_eigenvalue: float,
    max_rank: int | None,
    has_diagonal: bool,
    monitor: RepairMonitor,
) -> RepairSolution:
    """Return the solution, with its matrix, its bound and the monitor's history in user units."""
    standardized = standardize_problem(specification, min_eigenvalue)
    if standardized is None:
        matrix = min_eigenvalue * np.eye(
            len(specification.target), dtype=specification.target.dtype
        )
        return RepairSolution(matrix, 0, "closed_form", specification.compute_objective(matrix))
    shift = min_eigenvalue / standardized.scales.diagonal()
    if max_rank is None:
        solution = solve_convex(standardized.problem, monitor, shift)
    else:
        solution = solve_factor_model(standardized.problem, monitor, shift, max_rank, has_diagonal)
    monitor.history[:] = [float(standardized.objective_scale * value) for value in monitor.history]
    return solution._replace(
        matrix=standardized.restore_matrix(specification, solution.matrix, min_eigenvalue),
        bound=standardized.restore_bound(specification, solution.bound),
    )
