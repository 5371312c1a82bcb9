"""Equation (16) of Slawski, Li and Hein: the least trace with ‖y − X(Σ)‖₁ within a budget.

The augmented Lagrangian's subproblem is alpha · tr Σ + dist²(r + λ, the ℓ₁ ball)/2n. The residual
of that projection is r + λ clipped at a threshold θ, so each subproblem is a Huber regression. With
alpha = 0 and a fixed θ, the same method finds the least ℓ₁ norm.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import squared_norm
from spectraplex.psd.chunk import Chunk, Iterate, Line
from spectraplex.psd.kernels.rowwise import sum_large_residuals
from spectraplex.psd.losses import HuberLoss
from spectraplex.psd.measurements import Measurements
from spectraplex.psd.result import Recovery
from spectraplex.psd.solver.augmented_lagrangian import AugmentedLagrangian
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.certificate import (
    DualCorrection,
    compute_dual_infeasibility,
    create_identity_correction,
)
from spectraplex.psd.solver.driver import Start, convert_start, create_recovery, open_context
from spectraplex.psd.solver.objective import Evaluation, Objective
from spectraplex.psd.solver.options import SolverOptions
from spectraplex.psd.solver.setup import compute_ridge, create_uncertified_setup
from spectraplex.psd.solver.stopping import StoppingRule, Termination
from spectraplex.psd.solver.whitening import compute_whitening

# Residuals this small relative to the targets are rounding error, and meet a budget of zero.
_RESIDUAL_RTOL = 1e-10
# The gap is first order in the subproblems' error, and rounding keeps it above about this.
_MIN_TOL = 1e-9
# θ as a fraction of the mean residual. A smaller one takes fewer subproblems, each of them harder.
_INITIAL_THRESHOLD = 0.3
_THRESHOLD_DECAY = 0.7
_MIN_THRESHOLD = 0.05
# A Newton step this short crosses almost no residual, so it is exact.
_THRESHOLD_RTOL = 1e-3
# The subproblems tighten the budget by up to this fraction, so that the result meets it exactly.
_MAX_MARGIN = 1e-3
# A design with this condition estimate is whitened again when the penalty has changed tenfold.
_REWHITENING_CONDITION = 3.0
# The least ℓ₁ norm is final once it changes by less than this, and is reported with a margin.
_NORM_RTOL = 1e-6
_REPORTED_MARGIN = 2e-4


class _ResidualSums(NamedTuple):
    """‖r‖₁, and ‖c − λ‖² and ⟨c, y⟩ for the next multipliers c."""

    norm: float
    squared_change: float
    target_product: float


@dataclass(frozen=True)
class _BudgetObjective(Objective):
    """The subproblem, whose θ is that of the projection on the ball of radius `budget`."""

    budget: float = 0.0

    def get_reported_value(self, evaluation: Evaluation) -> float:
        return squared_norm(evaluation.iterate.factor)

    def _update_loss(self, iterate: Iterate, line: Line | None) -> Iterate:
        """Solve Σ w·(|r + λ| − θ)₊ = budget by Newton's method. It is piecewise linear."""
        threshold = iterate.loss.derivative_bound
        for _ in range(self.data.row_count + 3):
            weight, total = self.data.sum(_sum_outliers, iterate, line, threshold).tolist()
            previous = threshold
            threshold = max(0.0, (total - self.budget) / weight) if weight else 0.0
            if abs(threshold - previous) <= _THRESHOLD_RTOL * threshold:
                break
        return iterate._replace(loss=HuberLoss(threshold))

    def _normalize_loss(self, loss: float, iterate: Iterate) -> float:
        return (loss - iterate.loss.derivative_bound * self.budget) / self.data.total_weight


@dataclass
class _ClippingLagrangian(AugmentedLagrangian):
    """What the two sequences of Huber regressions share."""

    solver: BurerMonteiro
    max_norm: float
    threshold_fraction: float = field(default=_INITIAL_THRESHOLD, init=False)

    @property
    def threshold(self) -> float:
        return self.solver.current.iterate.loss.derivative_bound

    def compute_multiplier_change(self) -> float:
        self.sums = _compute_residual_sums(self.solver)
        return self.sums.squared_change / (2 * self.solver.data.total_weight)

    def _shift_residuals(self, ratio: float) -> Objective:
        """Return the objective with the next multipliers, and θ, scaled by `ratio`."""
        self.threshold_fraction = max(_MIN_THRESHOLD, self.threshold_fraction * _THRESHOLD_DECAY)
        data = self.solver.data.derive(_update_multipliers, self.solver.current.iterate, ratio)
        return replace(self.solver.objective, data=data, loss=HuberLoss(ratio * self.threshold))


@dataclass
class _LeastNormLagrangian(_ClippingLagrangian):
    """Minimizes ‖r‖₁, or stops at the first matrix with ‖r‖₁ ≤ `max_norm`."""

    norms: list[float]

    def check_termination(self) -> Termination | None:
        self.norms.append(norm := self.sums.norm)
        is_final = norm <= self.max_norm or np.ptp(self.norms[-3:]) <= _NORM_RTOL * norm
        return Termination("tolerance") if is_final else None

    def update_multipliers(self) -> BurerMonteiro:
        threshold = self.threshold_fraction * self.sums.norm / self.solver.data.total_weight
        objective = self._shift_residuals(threshold / self.threshold)
        return self.solver.restart(self.solver.solution, objective)


@dataclass
class _LeastTraceLagrangian(_ClippingLagrangian):
    """Iterates until ‖r‖₁ ≤ `max_norm` and the trace is within tol of `bound`."""

    budget: float
    mean_residual: float
    bound: float = 0.0
    whitening_alpha: float = 0.0

    @property
    def tol(self) -> float:
        return max(self.solver.context.options.tol, _MIN_TOL)

    def check_termination(self) -> Termination | None:
        solver = self.solver
        trace = squared_norm(solver.solution.factor)
        # For any u with X*(u) + I ⪰ 0, the trace is at least −⟨u, y⟩ − budget · ‖u‖∞.
        gain = -(self.sums.target_product + self.threshold * self.budget) / solver.data.total_weight
        correction = create_identity_correction(solver.data, solver.whitening)
        if solver.spectra[0].matrix is not None or not solver.data.is_dense:
            infeasibility = compute_dual_infeasibility(solver.spectra, correction)
            self.bound = max(self.bound, gain / (solver.objective.alpha + infeasibility))
        is_closed = trace - self.bound <= self.tol * trace
        return Termination("tolerance") if is_closed and self.sums.norm <= self.max_norm else None

    def update_multipliers(self) -> BurerMonteiro:
        solver = self.solver
        context = solver.context
        alpha = solver.objective.alpha
        margin = 0.0
        ratio = 10.0
        if self.threshold:
            # The trace rises by θ/(alpha · n) for each unit removed from the budget.
            slack = self.tol * squared_norm(solver.solution.factor) / 2
            margin = slack * alpha * solver.data.total_weight / self.threshold
            ratio = min(max(self.threshold_fraction * self.mean_residual / self.threshold, 0.1), 10)
        budget = self.budget - min(_MAX_MARGIN * self.budget, margin)
        objective = replace(self._shift_residuals(ratio), alpha=ratio * alpha, budget=budget)  # type: ignore[call-arg]
        setup = solver.setup
        is_stale = not 0.1 < self.whitening_alpha / objective.alpha < 10
        if is_stale and solver.whitening.condition_estimate > _REWHITENING_CONDITION:
            whitening = compute_whitening(solver.data, compute_ridge(objective), context.rng)
            setup = create_uncertified_setup(objective, whitening, context.rng)
            self.whitening_alpha = objective.alpha
        return BurerMonteiro(objective, setup, context, solver.solution)


def minimize_trace(
    data: Measurements, budget: float, start: Start, options: SolverOptions
) -> Recovery:
    """Return the PSD matrix of least trace whose weighted residuals have an ℓ₁ norm ≤ `budget`.

    Raises:
        InputError: There is none. The message gives the smallest feasible budget.
    """
    with open_context(options) as context:
        least_squares = Objective(data)
        whitening = compute_whitening(data, 0.0, context.rng)
        setup = create_uncertified_setup(least_squares, whitening, context.rng)
        correction = create_identity_correction(data, whitening)
        solver = BurerMonteiro(least_squares, replace(setup, correction=correction), context)
        target_norm = data.backend.sum(_sum_absolute_targets)
        if target_norm <= budget * (1 + _RESIDUAL_RTOL):
            return create_recovery(solver, Termination("closed_form"), 0.0, 0.0)
        if initial := convert_start(start, least_squares, None):
            solver = BurerMonteiro(least_squares, setup, context, initial)
        else:
            slater = None if whitening.ridge is None else DualCorrection(1.0, 0.0)
            solver = BurerMonteiro(least_squares, replace(setup, correction=slater), context)
            solver.run(
                StoppingRule(0.5, min(options.max_iter // 2, options.tuning.stage_iterations))
            )
            solver = BurerMonteiro(least_squares, setup, context, solver.solution)
        max_norm = max(budget, _RESIDUAL_RTOL * target_norm)
        solver = _find_feasible_start(solver, budget, max_norm)

        # Start with the penalty that pure noise of the budget's size would balance.
        mean_residual = max(budget / data.total_weight, 1e-4 * math.sqrt(data.mean_square))
        factor = solver.solution.factor
        alpha = mean_residual * math.sqrt(setup.curvature * data.size / data.row_count)
        alpha *= _INITIAL_THRESHOLD * squared_norm(whitening.whiten(factor)) / squared_norm(factor)
        objective = _BudgetObjective(data, HuberLoss(0.0), alpha, budget=budget)
        solver = solver.restart(solver.solution, objective)
        lagrangian = _LeastTraceLagrangian(solver, max_norm, budget, mean_residual)
        termination = lagrangian.run()

        # Identifiability is that of equation (11), whose penalty also selects the least trace.
        solver = lagrangian.solver
        setup = replace(solver.setup, correction=create_identity_correction(data, solver.whitening))
        objective = Objective(data, alpha=solver.objective.alpha)  # type: ignore[assignment]
        solver = BurerMonteiro(objective, setup, context, solver.solution)
        return create_recovery(
            solver, termination, squared_norm(solver.solution.factor), lagrangian.bound
        )


def _find_feasible_start(solver: BurerMonteiro, budget: float, max_norm: float) -> BurerMonteiro:
    norm = _compute_residual_sums(solver).norm
    if norm <= max_norm:
        return solver
    objective = Objective(solver.data, HuberLoss(norm / solver.data.total_weight))
    lagrangian = _LeastNormLagrangian(solver.restart(solver.solution, objective), max_norm, [norm])
    termination = lagrangian.run()
    if min(lagrangian.norms) > max_norm:
        _raise_infeasible(budget, min(lagrangian.norms), termination.converged)
    return lagrangian.solver


def _raise_infeasible(budget: float, least_norm: float, converged: bool) -> NoReturn:
    smallest = f"{least_norm * (1 + _REPORTED_MARGIN):.5g}"
    subject = "no positive semidefinite matrix meets ", Parameter("budget", budget)
    if converged:
        raise InputError(*subject, f"; the smallest budget that can be met is {smallest}")
    raise InputError(
        *subject, " within ", Parameter("max_iter"), f"; raise that, or the budget to {smallest}"
    )


def _compute_residual_sums(solver: BurerMonteiro) -> _ResidualSums:
    return _ResidualSums(*solver.data.backend.sum(_sum_residual_terms, solver.current.iterate))


def _clip_residuals(chunk: Chunk, iterate: Iterate) -> np.ndarray:
    threshold = iterate.loss.derivative_bound
    return (chunk.get_state(iterate).predictions - chunk.y).clip(-threshold, threshold)


def _sum_residual_terms(chunk: Chunk, iterate: Iterate) -> tuple[float, float, float]:
    clipped = _clip_residuals(chunk, iterate)
    change = clipped if chunk.offsets is None else clipped - chunk.offsets
    terms = abs(chunk.get_state(iterate).unscaled - chunk.y), change**2, clipped * chunk.y
    norm, squared_change, target_product = (float(chunk.weights @ term) for term in terms)
    return norm, squared_change, target_product


def _sum_absolute_targets(chunk: Chunk) -> float:
    return float(chunk.weights @ abs(chunk.y))


def _sum_outliers(chunk: Chunk, iterate: Iterate, line: Line | None, threshold: float) -> Array:
    """Return the total weight of the rows with |r + λ| ≥ θ, and their ℓ₁ norm."""
    predictions = chunk.get_state(iterate, line).predictions
    if isinstance(predictions, np.ndarray):
        return sum_large_residuals(predictions, chunk.y, chunk.weights, threshold)
    magnitudes = abs(predictions - chunk.y)
    weights = chunk.weights * (magnitudes >= threshold)
    return np.stack([weights.sum(), weights @ magnitudes])


def _update_multipliers(chunk: Chunk, iterate: Iterate, ratio: float) -> Chunk:
    return chunk.replace(chunk.y, ratio * _clip_residuals(chunk, iterate))
