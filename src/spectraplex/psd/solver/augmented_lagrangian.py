"""The augmented Lagrangian method (Hestenes, 1969; Powell, 1969), and its use for equalities.

A constraint A(Σ) ∈ C becomes the penalty dist²(A(Σ) + λ, C)/2. Once that subproblem is solved, the
scaled multipliers become λ ← A(Σ) + λ − (its projection on C). They are stored as the offsets of
the constraint's rows.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.stopping import (
    GAP_ROUNDING_RTOL,
    MAX_ITER_REACHED,
    StoppingRule,
    Termination,
)

_MAX_RUNS_PER_SUBPROBLEM = 10
# The penalty grows by this factor when a round reduces the violation by less.
_PENALTY_GROWTH = 3.0
# Equalities that are still violated under so much more than the first penalty are inconsistent.
_MAX_PENALTY_RATIO = 1e10


class AugmentedLagrangian(ABC):
    """The outer loop. `solver` holds the current subproblem and its solution."""

    def __init__(self, solver: BurerMonteiro) -> None:
        self.solver = solver

    def run(self) -> Termination:
        # A subproblem may take no iteration, so the rounds are limited too.
        for _ in range(self.solver.context.options.max_iter):
            self._solve_subproblem()
            if termination := self.check_termination():
                return termination
            if self.solver.context.remaining_iterations <= 0:
                break
            self.solver = self.update_multipliers()
        return MAX_ITER_REACHED

    @abstractmethod
    def compute_multiplier_change(self) -> float:
        """Return the mean square, over two, of the next change of the multipliers."""

    @abstractmethod
    def check_termination(self) -> Termination | None:
        """Return why the current solution is final, or None if it is not."""

    @abstractmethod
    def update_multipliers(self) -> BurerMonteiro:
        """Return the solver of the next subproblem."""

    def _solve_subproblem(self) -> None:
        solver = self.solver
        rtol = solver.tuning.subproblem_rtol
        minimum = solver.context.options.decrement_atol
        solver.check_optimality(defer_bound=True)
        target = rtol * self.compute_multiplier_change()
        for _ in range(_MAX_RUNS_PER_SUBPROBLEM):
            if solver.context.remaining_iterations <= 0:
                break
            solver.descend(solver.context.options.max_iter, decrement=max(target / 10, minimum))
            solver.check_optimality(defer_bound=solver.context.remaining_iterations > 0)
            target = rtol * self.compute_multiplier_change()
            if solver.decrement <= max(target, minimum):
                break


class EqualityLagrangian(AugmentedLagrangian):
    """Meets the equalities of `solver.data.constraint`, whose weights are their penalty.

    Attributes:
        value: The problem's objective at the current solution.
        bound: A lower bound on its minimum subject to the equalities.
    """

    def __init__(self, solver: BurerMonteiro, rule: StoppingRule) -> None:
        super().__init__(solver)
        self.rule = rule
        self.value = solver.value
        self.bound = -math.inf
        self._constant = solver.objective.constant
        self._penalty_ratio = 1.0
        self._violations = [math.inf]
        self._gaps = [math.inf]

    @property
    def _chunk(self) -> Chunk:
        assert self.solver.data.constraint is not None
        return self.solver.data.constraint

    def compute_multiplier_change(self) -> float:
        return self._penalize(self._compute_shifted_residuals() - self._get_multipliers())

    def check_termination(self) -> Termination | None:
        solver = self.solver
        rule = self.rule
        self._violations.append(self._compute_relative_violation())
        is_feasible = self._violations[-1] <= solver.context.options.feasibility_rtol
        if is_feasible and solver.bound == -math.inf:
            solver.check_optimality()  # A deferred bound would look like a stall.
        self.value = max(0.0, solver.value - self._penalize(self._compute_shifted_residuals()))
        # At a feasible matrix, the subproblem's objective is the problem's plus a constant.
        bound = solver.bound - self._penalize(self._get_multipliers())
        is_proven = solver.data.is_dense and solver.objective.loss.is_convex
        self.bound = max(self.bound, bound) if is_proven else bound
        if not is_feasible:
            return None
        self._gaps.append(gap := self.value - self.bound)
        if self.value <= solver.get_exact_threshold(rule.tol):
            self.bound = max(self.bound, 0.0)
            return Termination("exact_fit")
        if gap <= max(rule.tol * self.value, rule.atol):
            return Termination("tolerance")
        is_local = solver.is_capped or not solver.objective.loss.is_convex
        lacks_certificate = is_local or solver.setup.correction is None
        if solver.decrement <= max(
            lacks_certificate * rule.tol**3 * self.value, rule.decrement_atol
        ):
            return Termination("stationary_point")
        if rule.callback and rule.callback(solver.get_state(gap)):
            return Termination("callback")
        stall_count = solver.tuning.max_stall_count
        if min(self._gaps[-stall_count:]) >= 0.9 * min(self._gaps[:-stall_count], default=math.inf):
            # The penalty magnifies the rounding error of the multipliers.
            is_rounding = (
                gap <= GAP_ROUNDING_RTOL * solver.tuning.equality_stiffness * solver.loss_scale
            )
            return Termination("stalled", lacks_certificate or is_rounding)
        return None

    def update_multipliers(self) -> BurerMonteiro:
        solver = self.solver
        chunk = self._chunk
        previous, violation = self._violations[-2:]
        rtol = solver.context.options.feasibility_rtol
        is_slow = violation > max(previous / _PENALTY_GROWTH, rtol)
        growth = _PENALTY_GROWTH if is_slow else 1.0
        self._penalty_ratio *= growth
        if self._penalty_ratio > _MAX_PENALTY_RATIO:
            raise InputError(
                "no matrix of the requested form satisfies ",
                Parameter("equalities"),
                f"; their relative violation stays at {violation:.2g}. Check that they are "
                "consistent with each other, with positive semidefiniteness and with ",
                Parameter("max_rank"),
            )
        multipliers = self._compute_shifted_residuals() / growth
        data = replace(
            solver.data, constraint=chunk.replace(chunk.y, multipliers, growth * chunk.weights)
        )
        constant = self._constant - growth * self._penalize(multipliers)
        return solver.restart(
            solver.solution, replace(solver.objective, data=data, constant=constant)
        )

    def _get_multipliers(self) -> np.ndarray:
        return np.zeros_like(self._chunk.y) if self._chunk.offsets is None else self._chunk.offsets

    def _compute_shifted_residuals(self) -> np.ndarray:
        return self._chunk.get_state(self.solver.current.iterate).predictions - self._chunk.y

    def _penalize(self, residuals: np.ndarray) -> float:
        return float(self._chunk.weights @ residuals**2) / (2 * self.solver.data.total_weight)

    def _compute_relative_violation(self) -> float:
        """Compare the distance to the equalities with the matrix, in whitened coordinates."""
        solver = self.solver
        stiffness = solver.setup.equality_curvature * self._penalty_ratio
        distance = math.sqrt(2 * self.compute_multiplier_change() / stiffness)
        factor, _, roots = solver.solution
        norm = np.linalg.norm(np.linalg.norm(solver.whitening.whiten(factor), axis=0) ** 2)
        floor = float(roots**4 @ solver.setup.floor_curvature) / solver.setup.curvature
        # A zero solution has no scale of its own.
        minimum = (
            1e-3 * math.sqrt(solver.data.mean_square / solver.setup.curvature) / solver.data.size
        )
        return distance / (max(float(norm) + math.sqrt(floor), minimum) or 1.0)
