"""Fitting and scoring one candidate structure, under a curvature penalty set by the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.objective.objective import ConvexObjective, estimate_scale
from spectraplex.convex.objective.penalties import CurvaturePenalty
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.candidates import count_parameters, count_step_cost
from spectraplex.convex.selection.criteria import (
    LeaveOneOut,
    compute_leave_one_out,
    compute_log_loss,
    compute_rms,
    jitter_rows,
)
from spectraplex.convex.selection.options import EXACT_ERROR, SelectionOptions
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.initialization import (
    WarmStartGenerator,
)
from spectraplex.convex.solver.levenberg_marquardt import LevenbergMarquardt
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.multistart import get_growth_damping, run_successive_halving
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure


class Candidate(NamedTuple):
    """A fitted structure. Errors are root mean squares in standardized units."""

    model: PackedModel
    objective: ConvexObjective  # with this candidate's penalty
    surrogate: LossParameters
    damping: float
    validation: LeaveOneOut
    training_error: float
    estimated_error: float
    scale: float  # the robust standard deviation of the held-out residuals
    score: float  # in nats; lower is better
    optimism: float  # the part of the score that leave-one-out validation omits
    iteration_count: int
    cost: float

    @property
    def structure(self) -> ModelStructure:
        return self.model.structure


@dataclass(frozen=True)
class CandidateFitter:
    """Fits candidates to one subsample."""

    context: FitContext
    settings: FitSettings
    sample: Subsample
    options: SelectionOptions

    @cached_property
    def probes(self) -> np.ndarray:
        """Points where new rows may fall, near the rows. Half are far out, where spikes grow."""
        X = self.sample.X
        points = np.add(*jitter_rows(X, 1000, np.random.default_rng(0)))
        margin = 3 * np.ptp(X, axis=0) / len(X)
        is_inside = (points >= X.min(axis=0) - margin) & (points <= X.max(axis=0) + margin)
        points = points[is_inside.all(axis=1)]
        return np.vstack([points[:64], points[np.argsort(-np.vecdot(points, points))[:64]]])

    def count_parameters(self, structure: ModelStructure) -> int:
        return count_parameters(structure, self.context.column_count)

    def estimate_cost(self, structure: ModelStructure, iterations: int | None = None) -> float:
        step_cost = count_step_cost(structure, self.context.column_count, len(self.sample.y))
        iterations = iterations or self.options.max_iterations // 2
        return self.options.candidate_cost + iterations * step_cost

    def grow(
        self, parent: Candidate, structure: ModelStructure, rng: np.random.Generator
    ) -> Candidate:
        """Fit `structure` from starts near the parent's function."""
        generator = WarmStartGenerator(parent.model, self.sample, parent.surrogate, parent.scale)
        n_init = self.settings.n_init
        count = self.options.start_count if isinstance(n_init, str) else n_init
        starts = [generator.create_start(structure, rng) for _ in range(count)]
        return self.fit_starts(starts, parent.scale)

    def fit_starts(
        self,
        starts: list[PackedModel],
        scale: float,
        budget: float = np.inf,
    ) -> Candidate:
        """Fit the best of `starts`, for noise of about `scale` and at a cost of at most `budget`.

        The fit is repeated while it changes the estimated noise or prior by a factor of 2.
        """
        sample = self.sample
        step_cost = count_step_cost(starts[0].structure, self.context.column_count, len(sample.y))
        limit = int(min(self.options.max_iterations, budget / step_cost))
        iteration_count = 6 * (len(starts) - 1)
        damping = get_growth_damping(scale)
        nats = self.options.negligible_gain * self.count_parameters(starts[0].structure)
        tol = max(self.context.options.tol, 2 * nats / len(sample.y))
        while True:
            prior_std = self._estimate_prior_std(starts[0])
            context = self._add_penalty(scale, prior_std)
            surrogate = context.objective.create_surrogate(scale)
            run = run_successive_halving(context, starts, sample, surrogate, 5, damping)
            run.run_serial(sample, limit * (scale > EXACT_ERROR), tol, 5)
            iteration_count += run.pass_count
            candidate = self._score_run(run, iteration_count)
            is_wider = self._estimate_prior_std(candidate.model) > 2 * prior_std
            if not (candidate.scale < scale / 2 or is_wider):
                return candidate
            starts = [candidate.model]
            scale = candidate.scale
            damping = candidate.damping

    def _estimate_prior_std(self, model: PackedModel) -> float:
        """Widen the prior with the parameters, which gives it heavy tails.

        A soft maximum tends to an exponential only as its slopes grow without bound.
        """
        slopes = abs(model.coefficients[:, : self.sample.X.shape[1]])
        return self.options.prior_std * float(np.clip(slopes.max(), 1.0, 1e4))

    def _add_penalty(self, scale: float, prior_std: float) -> FitContext:
        """Return the context whose fit is the posterior mode under a Gaussian prior."""
        if not isinstance(self.settings.alpha, str):
            return self.context
        objective = self.context.objective
        if objective.loss.is_relative:  # the parameters grow with the largest target
            prior_std *= abs(self.sample.y).max()
        weight = scale**objective.loss.degree / (len(self.sample.y) * prior_std**2)
        penalty = CurvaturePenalty(weight, self.sample.X.shape[1])
        return replace(self.context, objective=replace(objective, penalty=penalty))

    def _score_run(self, run: LevenbergMarquardt, iteration_count: int) -> Candidate:
        sample = self.sample
        model = run.model
        objective = run.context.objective
        validation, variances = compute_leave_one_out(
            model, sample, objective, run.loss, self.probes
        )
        residuals = objective.loss.compute_residuals(validation.held_out, sample.y)
        training_residuals = objective.loss.compute_residuals(validation.fitted, sample.y)
        training_error = compute_rms(training_residuals, sample.weights)
        estimated_error = compute_rms(residuals, sample.weights)
        spike_variance = _estimate_spike_variance(validation, variances) * training_error**2
        optimism = self._estimate_optimism(run.structure)
        optimism += (
            len(sample.y) / 2 * np.log1p(spike_variance / (estimated_error + EXACT_ERROR) ** 2)
        )
        scale = estimate_scale(residuals, sample.capped_weights, 1.0)
        return Candidate(
            model,
            objective,
            run.loss,
            run.damping,
            validation,
            training_error,
            estimated_error,
            float(np.clip(scale, EXACT_ERROR, 1.0)),
            len(sample.y) * compute_log_loss(residuals, sample, objective) + optimism,
            optimism,
            iteration_count,
            self.estimate_cost(run.structure, iteration_count),
        )

    def _estimate_optimism(self, structure: ModelStructure) -> float:
        """Return the nats by which selection makes the leave-one-out loss too low."""
        count = self.count_parameters(structure)
        # The divisor is the small-sample correction of Akaike's criterion.
        optimism = self.options.parameter_penalty * count / max(1 - count / len(self.sample.y), 0.2)
        # A quadratic term and the other terms are two separate chances of a spurious gain.
        part_count = (structure.size > 1) + (structure.quadratic_rank > 0)
        return optimism + self.options.curvature_penalty * part_count


def _estimate_spike_variance(validation: LeaveOneOut, probe_variances: np.ndarray) -> float:
    """Return the probes' unusual variance, relative to the mean squared training residual.

    A spike has a large variance at a few probes. What the rows or most probes share is no spike.
    """
    if not len(probe_variances):
        return 0.0
    leverage = validation.leverages.mean()
    shared = np.sort(probe_variances)[len(probe_variances) * 3 // 4]
    usual = 2 * max(leverage / (1 - leverage), shared)
    return float(max(probe_variances.mean() - usual, 0.0) / (1 - leverage))
