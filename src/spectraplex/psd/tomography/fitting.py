"""Maximum likelihood and least squares on the PSD solver.

Multinomial counts use the Poisson loss with a free trace. The effects of each setting sum to the
identity, so the two likelihoods have the same maximizer, and its trace is 1.
"""

import math
import time
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.validation import check_boolean, check_integer
from spectraplex.psd.losses import PoissonLoss, SquaredLoss
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import Equalities, TraceProblem
from spectraplex.psd.result import Recovery
from spectraplex.psd.solver import SolverOptions, solve
from spectraplex.psd.solver.options import SolverTuning
from spectraplex.psd.tomography.certificate import refine_gap
from spectraplex.psd.tomography.experiment import Experiment
from spectraplex.psd.tomography.rank_selection import select_rank
from spectraplex.psd.tomography.report import (
    TomographyReport,
    compute_half_deviance,
    compute_reduced_chi_squared,
    is_consistent,
)
from spectraplex.psd.tomography.start import compute_start
from spectraplex.psd.tomography.trace_preservation import PartialTrace, normalize_matrix


@dataclass(frozen=True)
class PrecisionOptions:
    """The translation of `tol` into the solver's options.

    Attributes:
        nominal_event_count: Frequencies and intensities are fitted at most as precisely as this
            many events would require.
        full_tolerance_size: Below this order the tolerance shrinks with the number of parameters,
            because a nat is then a large distance and more iterations cost little.
        tuning: A trial step costs as much as the products, and a Choi matrix has few equalities.
    """

    nominal_event_count: float = 1e12
    full_tolerance_size: int = 16
    tuning: SolverTuning = SolverTuning(inexact_slope_rtol=0.5, equality_stiffness=50.0)  # noqa: RUF009


@dataclass(frozen=True, kw_only=True)
class TomographySettings:
    """The estimator and its stopping rule. `fit_state` documents the fields."""

    options: SolverOptions
    weighted: bool = True
    max_rank: int | Literal["auto"] | None = None

    def __post_init__(self) -> None:
        check_boolean("weighted", self.weighted)
        check_integer("max_rank", self.max_rank, allow=[None, "auto"])


class Estimate(NamedTuple):
    """A density matrix or Choi matrix, its fraction of white noise, and its fitted rate."""

    matrix: np.ndarray
    white_noise: float
    rate: float
    report: TomographyReport


def fit_experiment(
    experiment: Experiment, settings: TomographySettings, start_time: float
) -> Estimate:
    """Return the estimate, whose report counts the seconds from `start_time`."""
    with limit_blas_threads():
        fit = solve_experiment(experiment, settings)
        trace = float(fit.matrix.trace().real)
        if not _has_signal(experiment, fit):
            raise InputError(
                Parameter("background"),
                " explains all the counts, so they determine no state; check that it is the "
                "expected count of each outcome, or measure for longer",
            )
        matrix = normalize_matrix(fit.matrix, experiment.input_size)
        rate = 1.0 if experiment.exposure is None else trace
        means = experiment.predict_counts(rate * matrix)
        half_deviance = compute_half_deviance(experiment.counts, means)
        report = {field.name: getattr(fit.report, field.name) for field in fields(fit.report)}
        if _uses_likelihood(experiment, settings):
            # The solver's objective is a mean, and precedes the normalization.
            total_weight = float(experiment.weights.sum())
            gap = max(0.0, half_deviance - total_weight * (fit.report.objective - fit.report.gap))
            report["objective"] = half_deviance
            report["gap"] = refine_gap(experiment, matrix, gap)
            report["history"] = tuple(total_weight * value for value in fit.report.history)
        chi_squared, consistent = _assess_fit(experiment, settings, fit, means, half_deviance)
    if experiment.description is None:
        report["identified"] = True
    elif fit.report.identified is False:
        noun = "states" if experiment.input_size == 1 else "processes"
        report["doubt"] = (
            f"clearly different {noun} fit {experiment.description} equally well; add measurements"
        )
    report["seconds"] = time.perf_counter() - start_time
    return Estimate(
        matrix,
        float(fit.floor * len(matrix) / trace),
        rate,
        TomographyReport(**report, reduced_chi_squared=chi_squared, consistent=consistent),
    )


def solve_experiment(experiment: Experiment, settings: TomographySettings) -> Recovery:
    """Return the solver's result, whose trace is the rate if that is unknown."""
    problem = _build_problem(experiment, settings)
    options = _adapt_options(experiment, settings)
    start = compute_start(experiment)
    if settings.max_rank == "auto":
        return solve(select_rank(experiment, problem, start, options), start, options)
    return solve(replace(problem, max_rank=settings.max_rank), start, options)


def _has_signal(experiment: Experiment, fit: Recovery) -> bool:
    """Return whether the fit's share of the counts exceeds rounding error."""
    if experiment.background is None:
        return True
    signal = experiment.weights @ experiment.design.apply(fit.matrix)
    return bool(signal > 1e-12 * experiment.background.sum())


def _adapt_options(experiment: Experiment, settings: TomographySettings) -> SolverOptions:
    """Return the solver's options for the user's `tol`."""
    options = settings.options
    tol = options.tol
    precision = PrecisionOptions()
    event_count = precision.nominal_event_count
    atol = decrement_atol = 0.0
    if _uses_likelihood(experiment, settings):
        atol = tol / experiment.weights.sum()
        if experiment.has_integer_counts:
            event_count = experiment.counts.sum()
            atol *= min(1.0, (experiment.design.size / precision.full_tolerance_size) ** 2)
            decrement_atol = atol
            tol = 0.0
        else:
            atol *= experiment.counts.sum() / event_count
    return replace(
        options,
        tol=tol,
        atol=atol,
        decrement_atol=decrement_atol,
        # Normalizing a Choi matrix with this violation costs about `tol` nats.
        feasibility_rtol=max(math.sqrt(options.tol / event_count), options.feasibility_rtol),
        check_identifiability=options.check_identifiability and experiment.description is not None,
        tuning=precision.tuning,
    )


def _uses_likelihood(experiment: Experiment, settings: TomographySettings) -> bool:
    return settings.weighted and experiment.has_likelihood


def _build_problem(experiment: Experiment, settings: TomographySettings) -> TraceProblem:
    design = experiment.design
    weights = experiment.weights
    background = experiment.background
    data = create_measurements(
        design,
        experiment.counts.ravel() / weights,
        weights if settings.weighted else None,
        None if background is None else background.ravel() / weights,
    )
    equalities = None
    if (input_size := experiment.input_size) > 1:
        equalities = Equalities(PartialTrace(design.size, input_size), np.eye(input_size).ravel())
    if _uses_likelihood(experiment, settings):
        return TraceProblem(data, loss=PoissonLoss(), equalities=equalities)
    trace = None if experiment.has_rate else float(input_size)
    return TraceProblem(data, loss=SquaredLoss(), trace=trace, equalities=equalities)


def _count_parameters(experiment: Experiment, fit: Recovery) -> int:
    """Return the dimension of the normalized matrices of the fit's rank and floor."""
    size = experiment.design.size
    rank = int(np.count_nonzero(fit.values > 1e-6 * fit.values.sum()))
    return min(rank * (2 * size - rank) + bool(fit.floor), size**2) - experiment.input_size**2


def _assess_fit(
    experiment: Experiment,
    settings: TomographySettings,
    fit: Recovery,
    means: np.ndarray,
    half_deviance: float,
) -> tuple[float, bool | None]:
    """Return the reduced χ², and whether some physical matrix is consistent with the counts."""
    if not experiment.has_noise_model or not experiment.has_likelihood:
        return math.nan, None
    # Least squares can predict a mean of 0 for a positive count, and the likelihood cannot.
    min_variance = 1e-12 if settings.weighted else 0.5
    parameter_count = _count_parameters(experiment, fit)
    chi_squared = compute_reduced_chi_squared(experiment, means, parameter_count, min_variance)
    if is_consistent(experiment, half_deviance):
        return chi_squared, True
    if not fit.report.converged:
        return chi_squared, None
    if settings.weighted:
        return chi_squared, False
    options = replace(settings.options, check_identifiability=False, verbose=False)
    refit = fit_experiment(experiment, replace(settings, weighted=True, options=options), 0.0)
    return refit.report.reduced_chi_squared, refit.report.consistent
