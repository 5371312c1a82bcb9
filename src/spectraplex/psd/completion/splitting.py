"""The general repair problem, by Douglas–Rachford splitting with Anderson acceleration."""

import math

import numpy as np

from spectraplex.psd.algebra import get_single_dtype, real_inner_product, squared_norm
from spectraplex.psd.completion import steps
from spectraplex.psd.completion.anderson import AndersonAccelerator
from spectraplex.psd.completion.certificate import certify_iterate, check_feasibility
from spectraplex.psd.completion.problem import (
    EXACT_FIT_ERROR,
    RepairMonitor,
    RepairProblem,
    RepairSolution,
)
from spectraplex.psd.completion.proximal import OPTIONS, SplittingOperator
from spectraplex.psd.completion.restoration import restore_exact_fit


class SplittingSolver:
    """A resumable solver. It starts in single precision where that is safe.

    Attributes:
        iterate: The current point.
    """

    def __init__(self, problem: RepairProblem, monitor: RepairMonitor, start: np.ndarray) -> None:
        self._problem = problem
        self._monitor = monitor
        self._origin = np.where(problem.missing, start, problem.target)
        self._max_weight = problem.weights.max() or 1.0
        self._iteration_count = 0
        self._adaptation_count = 0
        self._next_adaptation = OPTIONS.adaptation_interval
        self._certification_residual = math.inf
        self._checkpoint_objective = math.inf
        self._restart(problem.row_weights, get_single_dtype(problem.target.dtype), start)

    def solve(self) -> RepairSolution:
        while (solution := self.advance()) is None:
            pass
        return solution

    def compute_change_norm(self) -> float:
        """Return the unweighted norm of X − target on the known entries."""
        change = self.iterate.primal - self._target
        change[self._problem.missing] = 0
        return math.sqrt(squared_norm(change))

    def advance(self) -> RepairSolution | None:
        """Run one iteration. Return the solution if the stopping rule holds."""
        iterate = self.iterate
        self._iteration_count += 1
        change = iterate.primal + iterate.residual - self._target
        objective = real_inner_product(self._weights * change, change) * self._max_weight / 2
        self._monitor.record_iteration(objective, "Douglas–Rachford", iterate.residual_norm)
        double = self._problem.target.dtype
        is_single = self._operator.dtype != double
        magnitude = np.linalg.norm(iterate.state if is_single else iterate.primal)
        is_noise = iterate.residual_norm <= 20 * np.finfo(self._operator.dtype).eps * magnitude
        is_final = is_noise and not is_single
        # A penalty far above the weights also makes the residual tiny.
        if is_final and not self._monitor.is_exhausted and self._adapt_penalty():
            return None
        if solution := self._check_termination(is_final):
            return solution
        if is_single and (is_noise or self._iteration_count >= OPTIONS.max_single_iterations):
            self._restart(self._operator.penalty, double, iterate.state)
        elif self._iteration_count < self._next_adaptation or not self._adapt_penalty():
            self._take_step()
        return None

    def _check_termination(self, is_rounding_error: bool) -> RepairSolution | None:
        problem = self._problem
        tol = self._monitor.tol
        residual_norm = self.iterate.residual_norm
        change_norm = self.compute_change_norm()
        is_due = residual_norm < self._certification_residual
        if is_due and change_norm <= EXACT_FIT_ERROR and problem.missing.any():
            self._certification_residual = residual_norm / 10
            factor = self._operator.compute_factors(self.iterate)[0]
            if solution := restore_exact_fit(problem, factor):
                return solution
        # The gap does not test the low-weight rows, and the residual does.
        is_stationary = residual_norm <= math.sqrt(tol) * change_norm
        is_checkpoint = self._iteration_count % OPTIONS.checkpoint_interval == 0
        if not (
            (is_due and is_stationary)
            or is_checkpoint
            or is_rounding_error
            or self._monitor.is_exhausted
        ):
            return None
        solution, objective, gap = certify_iterate(problem, self._operator, self.iterate)
        if is_stationary and gap <= tol * objective:
            return solution
        is_stalled = is_rounding_error
        if is_checkpoint:
            is_constant = (
                abs(objective - self._checkpoint_objective) <= OPTIONS.stall_ratio * tol * objective
            )
            is_stalled |= is_constant and gap <= math.sqrt(tol) * objective
            is_stalled |= residual_norm <= EXACT_FIT_ERROR / 100 and gap < math.inf
            self._checkpoint_objective = objective
        if is_stalled or self._monitor.is_exhausted:
            return solution._replace(termination_reason="stalled" if is_stalled else "max_iter")
        # The gap is quadratic in the residual.
        ratio = 0.7 * math.sqrt(tol * objective / gap) if gap > 0 else 1
        self._certification_residual = max(0.1, ratio) * residual_norm
        return None

    def _restart(self, penalty: np.ndarray, dtype: np.dtype, state: np.ndarray) -> None:
        self._operator = SplittingOperator(self._problem, penalty, dtype)
        self._fixed_blocks = (
            steps.find_fixed_blocks(self._operator) if self._problem.null_vectors is None else []
        )
        self.iterate = self._operator.evaluate(state)
        self._target = self._problem.target.astype(self._operator.dtype, copy=False)
        self._weights = (self._problem.weights / self._max_weight).astype(self._target.real.dtype)
        depth = OPTIONS.anderson_elements // state.size
        depth = min(max(depth, OPTIONS.min_anderson_depth), OPTIONS.max_anderson_depth)
        self._accelerator = AndersonAccelerator(depth, self._target)
        self._adaptation_residual = math.inf

    def _take_step(self) -> None:
        """Take the accelerated step, or the plain one if that doubles the residual."""
        iterate = self.iterate
        blocks = self._fixed_blocks if self._iteration_count <= OPTIONS.max_block_iterations else []
        step, is_nonlinear = steps.compute_step(self._operator, iterate, blocks)
        if is_nonlinear:
            self._accelerator.reset()
        state = self._accelerator.extrapolate(iterate.state + step, iterate.residual)
        self.iterate = self._operator.evaluate(state)
        if not self.iterate.residual_norm <= 2 * iterate.residual_norm:
            self._accelerator.reset()
            self.iterate = self._operator.evaluate(iterate.state + iterate.residual)

    def _adapt_penalty(self) -> bool:
        """Return whether the penalty changed. The intervals grow, so that it settles."""
        problem = self._problem
        iterate = self.iterate
        interval = OPTIONS.adaptation_interval + self._adaptation_count
        self._next_adaptation = self._iteration_count + interval
        if problem.has_entry_constraints and iterate.residual_norm > self._adaptation_residual / 2:
            check_feasibility(problem, self._operator, iterate)
        self._adaptation_residual = iterate.residual_norm
        is_graded = problem.grading > OPTIONS.max_single_grading**2
        if is_graded and self._iteration_count > OPTIONS.checkpoint_interval:
            factors = steps.equilibrate_penalty(self._operator, iterate)
        else:
            factors = steps.balance_penalty(problem, self._operator, iterate, self._origin)
        if factors is None:
            return False
        self._adaptation_count += 1
        state = iterate.primal + (iterate.state - iterate.primal) / np.outer(factors, factors)
        self._restart(self._operator.penalty * factors, self._operator.dtype, state)
        return True
