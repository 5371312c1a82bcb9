"""The Burer–Monteiro method: runs of L-BFGS on a factor, between optimality checks that adapt its
rank (Burer and Monteiro, 2003; Journée, Bach, Absil and Sepulchre, 2010).
"""

import math
from dataclasses import replace

import numpy as np

from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.certificate import compute_lower_bound, is_bound_trivial
from spectraplex.psd.solver.context import SolverContext, SolverSetup, SolverState
from spectraplex.psd.solver.floor import raise_floor
from spectraplex.psd.solver.lbfgs import iterate_lbfgs
from spectraplex.psd.solver.objective import Evaluation, Factorization, Objective, pack
from spectraplex.psd.solver.optimality import MatrixGradient
from spectraplex.psd.solver.preconditioning import create_preconditioner
from spectraplex.psd.solver.rank_adaptation import (
    adapt_rank,
    choose_block_width,
    count_descent_directions,
    is_rank_settled,
    predict_growth_decrease,
)
from spectraplex.psd.solver.spectrum import (
    GradientSpectrum,
)
from spectraplex.psd.solver.stopping import (
    GAP_ROUNDING_RTOL,
    MAX_ITER_REACHED,
    StallCounter,
    StoppingRule,
    Termination,
)

# A fit is exact once its objective is below tol times this fraction of the loss's scale: at the
# default tol, residuals of 4e-9 of the targets. No tol asks for less than the minimum.
_EXACT_RTOL = 1e-14
_MIN_EXACT_RTOL = 1e-26
# A run may start in single precision while the decrement is above the first fraction of the
# objective, and continue to the second, where the gradient's rounding error begins to show.
_FLOAT32_START_RTOL = 1e-11
_FLOAT32_STOP_RTOL = 1e-13
# Its rounded increments show in the objective once that has fallen by this ratio.
_FLOAT32_VALUE_RATIO = 1e-8
# Within this factor of an exact fit, convergence to an unbounded solution set is sublinear.
_SUBLINEAR_RATIO = 1e7


class BurerMonteiro:
    """Minimizes one objective over matrices of rank at most `max_rank`, from a start or from zero.

    Attributes:
        current: The current iterate and its evaluation.
        bound: A lower bound on the minimum without the rank cap.
        decrement: The decrease that the preconditioner predicted at the end of the last run.
        spectra: The gradient's spectrum at the last optimality check, for each sign of column.
        loss_curvature: The loss's mean second derivative at that check.
    """

    def __init__(
        self,
        objective: Objective,
        setup: SolverSetup,
        context: SolverContext,
        start: Factorization | None = None,
        max_rank: int | None = None,
    ) -> None:
        self.objective = objective
        self.data = objective.data
        self.setup = setup
        self.whitening = setup.whitening
        self.context = context
        self.tuning = context.options.tuning
        self.max_rank = min(self.whitening.size, max_rank or self.whitening.size)
        self.spectra: list[GradientSpectrum] = []
        self.bound = -math.inf
        self.decrement = math.inf
        self.loss_curvature = 1.0
        self._decrement_target = 0.0
        self._decrease = math.inf
        # Iterations of other solvers that did not lead to this iterate do not lengthen its runs.
        self._age = 0 if start is None else len(context.history)
        self.current = self._evaluate_start(start)

    def restart(
        self,
        start: Factorization | None,
        objective: Objective | None = None,
        max_rank: int | None = None,
    ) -> BurerMonteiro:
        """Return a new solver with the same set-up and, by default, objective and rank cap."""
        return BurerMonteiro(
            objective or self.objective, self.setup, self.context, start, max_rank or self.max_rank
        )

    @property
    def value(self) -> float:
        return self.current.value

    @property
    def gap(self) -> float:
        return max(0.0, self.value - self.bound)

    @property
    def rank(self) -> int:
        return self.current.iterate.factor.shape[1]

    @property
    def curvature(self) -> float:
        return self.setup.curvature * self.loss_curvature

    @property
    def loss_scale(self) -> float:
        """The size of the objective at Σ = 0, against which rounding error is measured."""
        return self.data.mean_square ** (self.objective.loss.degree / 2)

    @property
    def solution(self) -> Factorization:
        return self.current.solution

    @property
    def is_capped(self) -> bool:
        return self.max_rank <= self.rank and self.max_rank < self.whitening.size

    def get_exact_threshold(self, tol: float) -> float:
        """Return the objective below which the fit counts as exact.

        An error in whitened coordinates may be magnified by the squared condition number.
        """
        rtol = tol * _EXACT_RTOL / self.whitening.condition_estimate**4
        return max(rtol, _MIN_EXACT_RTOL) * self.loss_scale

    def run(self, rule: StoppingRule) -> Termination:
        """Iterate until the rule is met. Where no gap can close, a stationary point meets it."""
        history = self.context.history
        limit = min(len(history) + rule.max_iter, self.context.options.max_iter)
        exact = self.get_exact_threshold(rule.tol)
        stalls = StallCounter()
        expects_stop = False
        while True:
            is_convex = self.objective.loss.is_convex and not self.is_capped
            lacks_certificate = not is_convex or self.setup.correction is None
            rtol = rule.get_decrement_rtol(is_convex)
            is_stationary = max(self.decrement, self._decrease / 1e3) <= rtol * self.value
            at_limit = len(history) >= limit
            if expects_stop or is_stationary or at_limit or stalls.count or self.value <= exact:
                self.switch_to_float64()
            if self.value <= exact:
                self.bound = max(self.bound, 0.0)
                return Termination("exact_fit")
            is_stationary &= lacks_certificate
            is_final = is_stationary or at_limit
            if is_final and (self.is_capped or at_limit) and not rule.compute_gap:
                return Termination("stationary_point") if is_stationary else MAX_ITER_REACHED
            explore = is_final or not self.is_capped
            gap = self.check_optimality(explore=explore, defer_bound=not (is_final or stalls.count))
            target = max(rule.tol * self.value, rule.atol)
            if gap <= target and self.switch_to_float64():
                continue
            if termination := self._check_termination(rule, gap, target, is_stationary):
                self.switch_to_float64()
                return termination
            if at_limit:
                return MAX_ITER_REACHED
            is_unbounded = self.setup.correction is None and not self.is_capped
            stalls.update(self.value, gap, is_unbounded and self.value < _SUBLINEAR_RATIO * exact)
            if stalls.count >= self.tuning.max_stall_count:
                is_rounding = gap <= GAP_ROUNDING_RTOL * self.loss_scale
                return Termination("stalled", lacks_certificate or is_rounding)

            # The decrement is second order in the error, and the gap first order.
            self.descend(
                limit,
                reduction_factor=0.0 if lacks_certificate else min(0.1, (target / gap) ** 2 / 4),
                decrement_rtol=lacks_certificate * rtol / 10,
                decrement=rule.decrement_atol,
                value=exact,
                use_float32=not stalls.count,
            )
            is_close = gap < self.value / 2 or self.decrement <= rule.decrement_atol
            expects_stop = is_close and self.decrement <= self._decrement_target

    def inherit_bound(self, other: BurerMonteiro) -> None:
        """Adopt the lower bound of another solver of the same objective."""
        self.bound = max(self.bound, other.bound)

    def get_state(self, gap: float) -> SolverState:
        value = self.objective.get_reported_value(self.current)
        return SolverState(len(self.context.history), value, gap, self.solution.factor)

    def switch_to_float64(self) -> bool:
        """Leave single precision, and return whether the iterate was in it."""
        if was_float32 := self.current.iterate.use_float32:
            self.current = self.objective.evaluate_start(self.solution)
        return was_float32

    def check_optimality(self, *, explore: bool = True, defer_bound: bool = False) -> float:
        """Compute the gradient's spectra, and return the gap; in single precision, an estimate.

        Without `explore`, only the range of Σ is examined, and the bound is not updated. Nor is
        it with `defer_bound`, while the decrement shows that `decrement_atol` is not met.
        """
        if not self.objective.loss.is_quadratic:
            sums = self.data.backend.sum(reductions.sum_curvature, self.current.iterate)
            minimum = 0.0 if self.objective.loss.is_likelihood else self.tuning.min_inlier_fraction
            self.loss_curvature = max(sums[0] / (sums[1] or 1.0), minimum) or 1.0
        if self.objective.floor_count:
            self.current = raise_floor(
                self.objective, self.current, self.setup, self.loss_curvature
            )
        is_complete = self._update_spectra(explore)
        correction = self.setup.correction
        is_deferred = defer_bound and self.decrement > self.context.options.decrement_atol > 0
        if correction is None or not explore or is_deferred:
            return self.gap
        is_float32 = self.current.iterate.use_float32
        is_trivial = self.rank and is_bound_trivial(self.spectra[0], self.value)
        if not is_complete or is_trivial or (is_float32 and self._has_descent_directions()):
            self.bound = max(self.bound, 0.0)
            return self.gap
        bound = compute_lower_bound(
            self.objective, self.current, self.spectra, correction, self.whitening
        )
        if is_float32:
            return max(0.0, self.value - bound)
        # A proven bound stays valid, but of estimates the latest is the best.
        is_proven = self.data.is_dense and self.objective.loss.is_convex
        self.bound = max(self.bound, bound) if is_proven else bound
        return self.gap

    def descend(
        self,
        limit: float,
        *,
        reduction_factor: float = 0.0,
        decrement_rtol: float = 0.0,
        decrement: float = 0.0,
        value: float = 0.0,
        use_float32: bool = False,
    ) -> None:
        """Adapt the rank as the last check says, and run L-BFGS.

        The run ends when the decrement has fallen by `reduction_factor`, to `decrement_rtol` of the
        objective or to `decrement`; at the objective `value`; when the history has the length
        `limit`; or when the preconditioner is stale.
        """
        tuning = self.tuning
        values = [self.value]
        use_float32 &= (
            self.setup.allows_float32 and self.decrement > _FLOAT32_START_RTOL * self.value
        )
        is_settled = self.is_capped and is_rank_settled(self.spectra[0], self.curvature, tuning)
        has_grown = self._adapt_rank(use_float32)
        precondition = create_preconditioner(
            self.objective, self.current, self.setup, self.spectra, self.loss_curvature
        )
        iterates = iterate_lbfgs(self.objective, self.current, precondition, tuning)
        _, self.decrement = next(iterates)
        self._decrement_target = max(decrement, self.decrement * reduction_factor * (not has_grown))
        decrement = max(
            self._decrement_target, self.decrement * tuning.stale_decrement_ratio * has_grown
        )
        decrement_rtol = max(decrement_rtol, use_float32 * _FLOAT32_STOP_RTOL)
        value = max(
            value, self.value * (_FLOAT32_VALUE_RATIO if is_settled else tuning.stale_value_ratio)
        )
        min_length = tuning.settled_run_length if is_settled else tuning.min_run_length
        length = min(
            max(min_length, tuning.run_length_fraction * self._age),
            limit - len(self.context.history),
        )
        for self.current, self.decrement in iterates:
            values.append(self.value)
            self._age += 1
            self.context.record_iteration(
                self.objective.get_reported_value(self.current), self.rank
            )
            if len(values) > length or self.value <= value:
                break
            if self.decrement <= max(decrement, decrement_rtol * self.value):
                break
        self._decrease = (values[-3:] if is_settled else values)[0] - self.value

    def _check_termination(
        self, rule: StoppingRule, gap: float, target: float, is_stationary: bool
    ) -> Termination | None:
        if gap <= target:
            return Termination("tolerance")
        if self.decrement <= rule.decrement_atol > 0:
            gains = (predict_growth_decrease(spectrum, self.curvature) for spectrum in self.spectra)
            is_stationary |= self.is_capped or sum(gains) <= rule.decrement_atol
        if is_stationary:
            return Termination("stationary_point")
        if rule.callback and rule.callback(self.get_state(gap)):
            return Termination("callback")
        return None

    def _evaluate_start(self, start: Factorization | None) -> Evaluation:
        objective = self.objective
        whitening = self.whitening
        if start is not None and start.factor.any():
            if min(whitening.size, self.data.dimension) < self.data.size:
                start = start._replace(factor=whitening.unwhiten(whitening.whiten(start.factor)))
            return objective.evaluate_start(start)
        empty = np.zeros((self.data.size, 0), self.data.dtype)
        roots = np.zeros(0) if start is None else start.floor_roots
        start = Factorization(empty, np.zeros(0) if objective.is_signed else None, roots)
        self.current = objective.evaluate_start(start, self.setup.allows_float32)
        if objective.trace is None or roots.any():
            return self.current
        # Zero is infeasible, so start along the lowest eigenvectors of the gradient there.
        self._update_spectra(explore=True)
        (spectrum,) = self.spectra
        self.spectra = []
        values = spectrum.complement_eigenvalues
        count = min(self.tuning.min_rank_growth, self.max_rank, max(1, int((values < 0).sum())))
        lengths = np.sqrt(abs(values[:count]))
        factor = spectrum.get_descent_directions(count) * (lengths if lengths.any() else 1)
        return objective.evaluate_start(Factorization(whitening.unwhiten(factor)))

    def _has_descent_directions(self) -> bool:
        return any(count_descent_directions(spectrum, self.tuning) for spectrum in self.spectra)

    def _update_spectra(self, explore: bool) -> bool:
        """Return whether the new spectra are accurate enough for a bound.

        A few Lanczos steps in single precision suffice where they show that it would be zero.
        """
        tuning = self.tuning
        rng = self.context.rng
        widths = [choose_block_width(s, self.max_rank, tuning) for s in self.spectra * 2]
        widths = widths or [max(1, min(tuning.min_rank_growth, self.max_rank - self.rank))] * 2
        widths = [1] if self.is_capped else widths
        min_size = max(
            tuning.min_lanczos_size, tuning.lanczos_size_per_column * (self.rank + widths[0])
        )
        is_trivial = all(is_bound_trivial(s, self.value) for s in self.spectra[:1])
        gradient = MatrixGradient(
            self.objective, self.current, self.whitening, self.setup.allows_float32
        )
        if not explore:
            self.spectra = gradient.estimate([0], 0, [], rng)
            return False
        # An uncapped fit of a dense design gains more from the complete preconditioner.
        is_limited = self.max_rank < self.whitening.size or not self.data.is_dense
        if (is_trivial or self.is_capped) and is_limited and self.whitening.size >= min_size:
            self.spectra = gradient.estimate(widths, tuning.short_lanczos_steps, self.spectra, rng)
            if any(is_bound_trivial(spectrum, self.value) for spectrum in self.spectra):
                return False
        gradient = replace(gradient, use_float32=self.current.iterate.use_float32)
        if self.data.is_dense:
            self.spectra = gradient.decompose()
        else:
            self.spectra = gradient.estimate(widths, tuning.lanczos_steps, self.spectra, rng)
        return True

    def _adapt_rank(self, use_float32: bool) -> bool:
        """Prune and grow the factor, and return whether it grew."""
        roots = self.solution.floor_roots
        for prune in (True, False):
            parts = [
                adapt_rank(s, self.curvature, self.max_rank, self.tuning, prune)
                for s in self.spectra
            ]
            factor, growth = (
                self.whitening.unwhiten(np.hstack(p)) for p in zip(*parts, strict=True)
            )
            widths = [part.shape[1] for part, _ in parts]
            signs = np.repeat([1.0, -1.0], widths) if self.objective.is_signed else None
            if has_grown := bool(growth.any()):
                self.data.check_memory(factor.shape[1])
            elif self.rank == factor.shape[1] == 1 and not self.setup.allows_float32:
                return False  # One column needs no rotation.
            candidate = self.objective.evaluate_start(
                Factorization(factor, signs, roots), use_float32
            )
            # The curvature is an average, so verify that the pruned columns were dispensable.
            if factor.any(axis=0).sum() >= self.rank or candidate.value <= self.value:
                break
        if has_grown:
            direction = pack(growth, np.zeros_like(roots))
            iterate = self.objective.search_line(candidate, direction, self.tuning, grows=True)
            candidate = self.objective.evaluate(iterate)
        self.current = candidate
        return has_grown
