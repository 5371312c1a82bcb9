"""The nearest matrix of bounded rank, X = UUᴴ, or with factor structure, X = UUᴴ + diag(φ²).

The second is the problem of Borsdorf, Higham and Raydan (2010), "Computing a nearest correlation
matrix with factor structure". Neither is convex. L-BFGS minimizes over (U, φ), from the leading
eigenvectors of the convex solution, with each row normalized to its fixed diagonal entry. The other
constraints and the largest weights enter through their Moreau envelope, with a multiplier.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import OptimizeResult, minimize

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.report import TerminationReason
from spectraplex.psd.algebra import (
    conjugate_transpose,
    draw_gaussian,
    real_inner_product,
    real_view,
)
from spectraplex.psd.completion.convex import solve_convex
from spectraplex.psd.completion.problem import (
    EXACT_FIT_ERROR,
    ROUNDING_ERROR,
    RepairMonitor,
    RepairProblem,
    RepairSolution,
)
from spectraplex.psd.completion.restoration import restore_entries
from spectraplex.psd.completion.spectrum import compute_eigenpairs, compute_gram
from spectraplex.psd.completion.uniqueness import UNDETERMINED, has_free_direction


@dataclass(frozen=True)
class _FactorOptions:
    # The first penalty, relative to the typical weight. Larger weights count as constraints.
    initial_penalty: float = 30.0
    # The penalty grows by this factor in each round that does not reduce the violation as much.
    penalty_growth: float = 4.0
    max_rounds: int = 30
    # The convex solution is only a start, so it needs few digits.
    start_tol: float = 1e-4
    # The decrease that is compared with `tol` is that of this many iterations.
    window: int = 10
    # A perturbation of the start, which would otherwise keep any symmetry of the matrix.
    start_noise: float = 1e-2


_OPTIONS = _FactorOptions()


class _FactorObjective:
    """The smooth objective of one round, in variables scaled by the curvature of their row."""

    def __init__(self, problem: RepairProblem, rank: int, has_diagonal: bool) -> None:
        self.problem = problem
        self.rank = rank
        self.penalty = _OPTIONS.initial_penalty * np.outer(problem.row_weights, problem.row_weights)
        self.weights = np.minimum(problem.weights, self.penalty)
        self.excess_weights = problem.weights - self.weights
        self.multiplier = np.zeros_like(problem.target)
        # A normalized row of one real number could not change its sign.
        is_scalar = rank == 1 and not has_diagonal and problem.target.dtype.kind != "c"
        self.is_normalized = problem.fixed.diagonal() & (not is_scalar)
        self.is_constrained = (
            problem.has_entry_constraints or self.excess_weights.any() or is_scalar
        )
        curvatures = self.weights.sum(axis=1) + self.penalty.diagonal()
        self.normalization = curvatures.mean()
        self.row_scales = np.sqrt(curvatures / self.normalization)[:, None]

    def compute_factor(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (U, φ) as columns, and the multiple of the variables that each row is."""
        problem = self.problem
        rows = variables.view(problem.target.dtype).reshape(problem.size, -1)
        lengths = np.sqrt(abs(problem.target.diagonal()) / np.vecdot(rows, rows).real)[:, None]
        multiples = np.where(self.is_normalized[:, None], lengths, 1 / self.row_scales)
        return rows * multiples, multiples

    def compute_matrix(self, factor: np.ndarray) -> np.ndarray:
        matrix = compute_gram(factor[:, : self.rank])
        np.fill_diagonal(matrix, np.vecdot(factor, factor).real)
        return matrix

    def compute_proximal(self, shifted: np.ndarray) -> np.ndarray:
        shrinkage = self.excess_weights / (self.excess_weights + self.penalty)
        return self.problem.clip(shifted + shrinkage * (self.problem.target - shifted))

    def __call__(self, variables: np.ndarray) -> tuple[float, np.ndarray]:
        problem = self.problem
        factor, multiples = self.compute_factor(variables)
        matrix = self.compute_matrix(factor)
        change = matrix - problem.target
        slope = self.weights * change
        value = real_inner_product(slope, change)
        if self.is_constrained:
            shifted = matrix + self.multiplier / self.penalty
            proximal = self.compute_proximal(shifted)
            envelope_gradient = self.penalty * (shifted - proximal)
            change = proximal - problem.target
            value += real_inner_product(envelope_gradient, shifted - proximal)
            value += real_inner_product(self.excess_weights * change, change)
            slope += envelope_gradient
        gradient = 2 * np.hstack(
            [slope @ factor[:, : self.rank], slope.diagonal()[:, None] * factor[:, self.rank :]]
        )
        radial = np.vecdot(factor, gradient).real / np.vecdot(factor, factor).real
        gradient -= (self.is_normalized * radial)[:, None] * factor
        return value / (2 * self.normalization), real_view(
            gradient * multiples
        ).ravel() / self.normalization


def solve_factor_model(
    problem: RepairProblem,
    monitor: RepairMonitor,
    shift: np.ndarray,
    rank: int,
    has_diagonal: bool,
) -> RepairSolution:
    """Return a local minimum. The bound of `solve_convex`, which takes `shift`, holds for it."""
    convex = solve_convex(
        problem, replace(monitor, tol=max(monitor.tol, _OPTIONS.start_tol)), shift
    )
    if convex.rank <= rank and convex.termination_reason == "tolerance":
        convex = solve_convex(problem, monitor, shift)
    if convex.rank <= rank:
        return convex
    solutions = [_solve_locally(problem, monitor, convex.matrix, rank, has_diagonal)]
    # Rank continuation avoids most local minima, which are common only without the diagonal.
    if (
        not has_diagonal
        and not monitor.is_exhausted
        and (relaxed := _solve_locally(problem, monitor, convex.matrix, rank + 1, has_diagonal))
    ):
        solutions.append(_solve_locally(problem, monitor, relaxed.matrix, rank, has_diagonal))
    if not any(solutions):
        raise InputError(
            "no matrix with ",
            Parameter("max_rank", rank),
            " was found that meets the constraints; increase ",
            Parameter("max_rank"),
            ", or relax ",
            Parameter("fixed"),
            ", ",
            Parameter("lower"),
            " or ",
            Parameter("upper"),
        )
    best = min(
        filter(None, solutions),
        key=lambda solution: (
            solution.termination_reason == "max_iter",
            problem.compute_objective(solution.matrix),
        ),
    )
    return best._replace(bound=convex.bound)


def _solve_locally(
    problem: RepairProblem,
    monitor: RepairMonitor,
    estimate: np.ndarray,
    rank: int,
    has_diagonal: bool,
) -> RepairSolution | None:
    """Start from the leading eigenvectors of `estimate`. None means that the constraints failed."""
    objective = _FactorObjective(problem, rank, has_diagonal)
    start = _create_start(problem, estimate, rank, has_diagonal) * objective.row_scales
    variables = real_view(np.ascontiguousarray(start)).ravel()
    violation = np.inf
    for _ in range(_OPTIONS.max_rounds):
        variables = _minimize_objective(objective, variables, monitor)
        factor = objective.compute_factor(variables)[0]
        matrix = objective.compute_matrix(factor)
        proximal = objective.compute_proximal(matrix + objective.multiplier / objective.penalty)
        previous_violation = violation
        violation = abs(matrix - proximal).max() if objective.is_constrained else 0
        if violation <= EXACT_FIT_ERROR or monitor.is_exhausted:
            break
        objective.multiplier += objective.penalty * (matrix - proximal)
        if violation > previous_violation / _OPTIONS.penalty_growth:
            objective.penalty = objective.penalty * _OPTIONS.penalty_growth
    else:
        return None
    loadings = factor[:, :rank]
    diagonal = np.diag(np.vecdot(factor[:, rank:], factor[:, rank:]).real)
    masks = [problem.fixed | (objective.excess_weights > 0), problem.fixed]
    restored = restore_entries(problem.subtract(diagonal), loadings, masks, proximal - diagonal)
    if restored is not None:
        matrix = restored + diagonal
    if violation <= EXACT_FIT_ERROR:
        matrix = problem.clip(matrix)
    free = problem.find_free_entries(matrix)
    is_free = free.any() and has_free_direction(
        free | (diagonal > EXACT_FIT_ERROR),
        null_space(conjugate_transpose(loadings), rcond=1e-4),
        may_rotate=True,
    )
    reason: TerminationReason = "max_iter" if monitor.is_exhausted else "stationary_point"
    return RepairSolution(matrix, rank, reason, doubt=UNDETERMINED if is_free else None)


def _create_start(
    problem: RepairProblem, matrix: np.ndarray, rank: int, has_diagonal: bool
) -> np.ndarray:
    roots = np.sqrt(problem.row_weights / problem.row_weights.max())[:, None]
    values, vectors = compute_eigenpairs(matrix * roots * roots.T)
    start = vectors[:, -rank:] * np.sqrt(values[-rank:].clip(0)) / roots
    if has_diagonal:
        remainder = matrix.diagonal().real - np.vecdot(start, start).real
        start = np.column_stack([start, np.sqrt(remainder.clip(0.1))])
    noise = draw_gaussian(np.random.default_rng(0), start.shape, start.dtype)
    return start + _OPTIONS.start_noise * noise


def _minimize_objective(
    objective: _FactorObjective, variables: np.ndarray, monitor: RepairMonitor
) -> np.ndarray:
    values: list[float] = []

    def record_iteration(intermediate_result: OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        decrease = values[max(-len(values), -_OPTIONS.window)] - values[-1]
        monitor.record_iteration(values[-1] * objective.normalization, "L-BFGS", decrease)
        is_converged = len(values) > _OPTIONS.window and decrease <= monitor.tol * values[-1] / 10
        if is_converged or monitor.is_exhausted:
            raise StopIteration

    if monitor.is_exhausted:
        return variables
    options = {"maxiter": monitor.max_iter, "maxfun": np.inf, "ftol": 0, "gtol": ROUNDING_ERROR}
    return minimize(
        objective,
        variables,
        jac=True,
        method="L-BFGS-B",
        callback=record_iteration,
        options=options,
    ).x
