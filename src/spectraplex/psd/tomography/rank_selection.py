"""Cross-validation among the unrestricted state and states of low rank plus white noise.

Information criteria fail here. They overcount the parameters of the unrestricted fit, which
positivity shrinks, and so they truncate a spectrum that decays smoothly.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import kl_div

from spectraplex.core.exceptions import Parameter
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.solver import SolverOptions, solve
from spectraplex.psd.tomography.experiment import Experiment


@dataclass(frozen=True)
class RankSelectionOptions:
    """The cross-validation of `max_rank="auto"`.

    Attributes:
        fold_count: The number of folds, among which the events are split at random.
        min_gain: The held-out log-likelihood, in nats, by which a restricted model must win.
        pseudocount: Added to each mean count, so that one unexpected event has a finite cost.
    """

    fold_count: int = 4
    min_gain: float = 2.0
    pseudocount: float = 0.01


def select_rank(
    experiment: Experiment,
    problem: TraceProblem,
    start: np.ndarray | None,
    solver_options: SolverOptions,
) -> TraceProblem:
    """Return `problem`, or its restriction if that predicts held-out events better."""
    options = RankSelectionOptions()
    experiment.check_noise_model(Parameter("max_rank", "auto"))
    solver_options = replace(solver_options, check_identifiability=False)
    fold_count = options.fold_count
    counts = experiment.counts.ravel().round().clip(0).astype(np.int64)
    probabilities = np.full(fold_count, 1 / fold_count)
    splits = np.random.default_rng(0).multinomial(counts, probabilities).T
    folds = [fold for fold in splits if (fold < counts).any()]

    def cross_validate(candidate: TraceProblem) -> tuple[float, int]:
        """Return the held-out half deviance, and the largest fitted rank."""
        score = 0.0
        fitted_rank = 0
        for held_out in folds:
            y = (counts - held_out) / (experiment.weights * (1 - 1 / fold_count))
            training = replace(candidate, data=problem.data.with_targets(y))
            fit = solve(training, start, solver_options)
            means = experiment.predict_counts(fit.matrix).ravel() + options.pseudocount
            score += kl_div(held_out, means / fold_count).sum()
            fitted_rank = max(fitted_rank, fit.report.rank)
        return score, fitted_rank

    best_score, full_rank = cross_validate(problem)
    best_score -= options.min_gain
    best = problem
    previous_score = math.inf
    rank = 1
    while rank < min(full_rank, experiment.design.size - 1):
        candidate = replace(problem, max_rank=rank, floor="fit")
        score, _ = cross_validate(candidate)
        if score > previous_score:
            break
        if score < best_score:
            best = candidate
            best_score = score - options.min_gain
        previous_score = score
        rank += max(1, rank // 2)
    return best
