"""The report of a tomographic fit, with its test of goodness of fit."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from spectraplex.core.exceptions import Parameter, emit_warning
from spectraplex.psd.losses import PoissonLoss, Targets
from spectraplex.psd.result import TraceReport
from spectraplex.psd.tomography.experiment import Experiment

_FALSE_ALARM_PROBABILITY = 1e-4
# The expected deviance of a Poisson count is below this at every mean. It tends to 1.
_MAX_DEVIANCE_PER_COUNT = 1.2
_MIN_RELATIVE_MEAN = 0.05


class GoodnessOfFitWarning(UserWarning):
    """Shot noise cannot explain the difference between the counts and the best fit."""


@dataclass(frozen=True, kw_only=True)
class TomographyReport(TraceReport):
    """The outcome of a tomographic fit.

    Under maximum likelihood, `objective` is half the deviance. It, `history` and `gap` are in nats.

    Attributes:
        reduced_chi_squared: Pearson's χ² over the independent counts less the parameters at the
            fitted rank. It is near 1 if shot noise explains the residuals, and NaN if no degree of
            freedom remains or the numbers of events are unknown.
        consistent: False if the counts contradict every physical matrix of the allowed rank; None
            if the numbers of events are unknown.
    """

    reduced_chi_squared: float
    consistent: bool | None

    def lines(self) -> list[tuple[str, str]]:
        if math.isnan(self.reduced_chi_squared):
            return super().lines()
        verdict = "" if self.consistent is not False else " (the counts contradict the model)"
        return [*super().lines(), ("reduced χ²", f"{self.reduced_chi_squared:.3g}{verdict}")]

    def warn(self) -> None:
        super().warn()
        if self.consistent is False:
            value = self.reduced_chi_squared
            emit_warning(
                GoodnessOfFitWarning,
                "shot noise cannot explain the residuals of the best fit",
                "" if math.isnan(value) else f" (reduced χ² = {value:.3g})",
                ", so the fit and its intervals are unreliable; check the order of the outcome "
                "bits, the labels, drift, ",
                Parameter("exposure"),
                ", ",
                Parameter("readout"),
                " and ",
                Parameter("max_rank"),
            )


def compute_reduced_chi_squared(
    experiment: Experiment, means: np.ndarray, parameter_count: int, min_variance: float
) -> float:
    """Return Pearson's statistic per degree of freedom, or NaN if there is none."""
    # An outcome that the fit nearly rules out has an erratic residual, so it is omitted.
    is_included = means >= _MIN_RELATIVE_MEAN * min(1.0, means.mean())
    squares = (experiment.counts - means) ** 2 / np.maximum(means, min_variance)
    statistic = squares.sum(where=is_included)
    degrees_of_freedom = np.count_nonzero(is_included) - _count_totals(experiment) - parameter_count
    return float(statistic / degrees_of_freedom) if degrees_of_freedom > 0 else math.nan


def compute_half_deviance(counts: np.ndarray, means: np.ndarray) -> float:
    """Return the log-likelihood of the saturated model less that of these means, in nats."""
    return PoissonLoss().evaluate(means.ravel(), Targets(counts.ravel(), np.ones(counts.size)))[0]


def is_consistent(experiment: Experiment, half_deviance: float) -> bool:
    """Return whether the deviance of a fit is within shot noise.

    The minimum deviance is at most that of the true matrix. Its distribution is used here, with no
    credit for fitted parameters, so the test stays valid at few shots and at low rank.
    """
    max_mean = _MAX_DEVIANCE_PER_COUNT * experiment.counts.size - _count_totals(experiment)
    return bool(2 * half_deviance <= chdtri(max_mean, _FALSE_ALARM_PROBABILITY))


def _count_totals(experiment: Experiment) -> int:
    """Return the number of sums of counts that the means reproduce by construction."""
    return 1 if experiment.has_rate else len(experiment.shots)
