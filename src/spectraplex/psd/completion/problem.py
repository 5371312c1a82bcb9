"""The repair problem in standardized units, its dual bound, and the record that solvers return."""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from spectraplex.core.progress import Progress
from spectraplex.core.report import TerminationReason
from spectraplex.psd.algebra import real_inner_product

# With a unit diagonal, differences between entries below this are rounding error.
ROUNDING_ERROR = 1e-13
# A change to the entries below this counts as an exact fit.
EXACT_FIT_ERROR = 1e-7


class Bounds(NamedTuple):
    """Entrywise bounds of shape (m, m), infinite where there is none."""

    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, eq=False)
class RepairProblem:
    """Minimize Σ weights·|X − target|²/2 over X ⪰ 0, with fixed entries and bounds.

    Rows and columns are scaled so that the diagonal of `target` is about one.

    Attributes:
        target: Hermitian, with zeros at the missing entries.
        weights: Symmetric and finite, with zeros at the missing and fixed entries.
        fixed: The mask of the entries that must equal `target`.
        bounds: The bounds of a real problem, or None.
        row_weights: p, for which ppᵀ approximates `weights`.
        has_rank_one_weights: Whether `weights` equals ppᵀ off the diagonal.
        null_vectors: Columns that X must map to zero, or None.
    """

    target: np.ndarray
    weights: np.ndarray
    fixed: np.ndarray
    bounds: Bounds | None
    row_weights: np.ndarray
    has_rank_one_weights: bool = False
    null_vectors: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.target)

    @property
    def grading(self) -> float:
        """The ratio of the largest row weight to the smallest."""
        return self.row_weights.max() / self.row_weights.min()

    @functools.cached_property
    def missing(self) -> np.ndarray:
        return (self.weights == 0) & ~self.fixed

    @functools.cached_property
    def has_entry_constraints(self) -> bool:
        """Whether anything but the diagonal is constrained, so that X may be infeasible."""
        off_diagonal_count = np.count_nonzero(self.fixed) - np.count_nonzero(self.fixed.diagonal())
        return self.bounds is not None or bool(off_diagonal_count)

    def clip(self, matrix: np.ndarray) -> np.ndarray:
        """Return the projection of `matrix` onto the fixed entries and the bounds."""
        if self.bounds is not None:
            matrix = matrix.clip(*self.bounds)
        return np.where(self.fixed, self.target, matrix)

    def subtract(self, offset: np.ndarray) -> RepairProblem:
        """Return the problem for X − offset."""
        bounds = self.bounds and Bounds(*(bound - offset for bound in self.bounds))
        return replace(self, target=self.target - offset, bounds=bounds)

    def find_free_entries(self, matrix: np.ndarray) -> np.ndarray:
        """Return the mask of the missing entries that are not at a bound."""
        if self.bounds is None:
            return self.missing
        return self.missing & (self.bounds.lower < matrix) & (matrix < self.bounds.upper)

    def compute_objective(self, matrix: np.ndarray) -> float:
        change = matrix - self.target
        return real_inner_product(self.weights * change, change) / 2

    def compute_lagrangian(self, multiplier: np.ndarray, matrix: np.ndarray) -> float:
        return self.compute_objective(matrix) - real_inner_product(multiplier, matrix)

    def bound_diagonal(self, objective: float) -> np.ndarray:
        """Return an upper bound on the diagonal of a feasible X with at most this objective."""
        target = self.target.diagonal().real
        weights = self.weights.diagonal()
        slack = np.divide(2 * objective, weights, out=np.full(self.size, np.inf), where=weights > 0)
        upper = np.inf if self.bounds is None else self.bounds.upper.diagonal()
        return np.where(self.fixed.diagonal(), target, np.minimum(target + np.sqrt(slack), upper))

    def minimize_lagrangian(self, multiplier: np.ndarray, max_diagonal: np.ndarray) -> np.ndarray:
        """Return the minimizer of the Lagrangian over the set of `maximize_linear`."""
        roots = np.sqrt(abs(max_diagonal))
        radii = np.outer(roots, roots)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            matrix = self.target + multiplier / self.weights
            is_outside = ~(abs(matrix) < radii)
            direction = self.weights[is_outside] * self.target[is_outside] + multiplier[is_outside]
            matrix[is_outside] = np.where(direction == 0, 0, np.sign(direction) * radii[is_outside])
        return self.clip(matrix)

    def maximize_linear(self, direction: np.ndarray, max_diagonal: np.ndarray) -> np.ndarray:
        """Return argmax ⟨direction, X⟩ under the constraints and |Xᵢⱼ|² <= Xᵢᵢ·Xⱼⱼ."""
        roots = np.sqrt(abs(max_diagonal))
        with np.errstate(invalid="ignore"):
            return self.clip(
                np.where(direction == 0, 0, np.sign(direction) * np.outer(roots, roots))
            )


class RepairSolution(NamedTuple):
    """A feasible matrix, with a lower bound on the optimal objective.

    Attributes:
        dual_factor: N, where NNᴴ is the significant part of the multiplier of X ⪰ 0, or None.
            Every solution maps its columns to zero.
        doubt: Why the solution is not unique, or None.
    """

    matrix: np.ndarray
    rank: int
    termination_reason: TerminationReason
    bound: float = 0.0
    dual_factor: np.ndarray | None = None
    doubt: str | None = None


@dataclass(frozen=True)
class RepairMonitor:
    """The stopping rule, and the iterations of all the solvers that one call runs."""

    tol: float
    max_iter: int
    progress: Progress
    history: list[float] = field(default_factory=list)

    @property
    def is_exhausted(self) -> bool:
        return len(self.history) >= self.max_iter

    def record_iteration(self, objective: float, method: str, residual: float) -> None:
        self.history.append(objective)
        self.progress.update(f"{method}: iteration {len(self.history)}, residual {residual:.1e}")
