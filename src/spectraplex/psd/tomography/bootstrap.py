"""A parametric bootstrap interval for any function of a state or process.

The fit is biased: noise cannot push an eigenvalue below zero, so it takes weight from the large
ones. The bias depends on eigenvalues that are too small for the data to resolve. So the errors are
simulated from the fit, from the fit without those eigenvalues, and from the fit with their weight
spread evenly. The interval is the hull of the three bias-corrected (basic) intervals.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from spectraplex.psd.algebra import conjugate_transpose, real_inner_product
from spectraplex.psd.tomography.experiment import Experiment
from spectraplex.psd.tomography.fitting import TomographySettings, solve_experiment
from spectraplex.psd.tomography.trace_preservation import normalize_matrix


@dataclass(frozen=True)
class BootstrapOptions:
    """The cost of an interval.

    Attributes:
        resample_count: Refits for each simulated matrix. Student's t allows for their number.
        tol: The tolerance of a refit, well below the statistical error.
        min_contraction: The least regression slope of a refit on the simulated matrix that is
            trusted. It limits the width where the data carry almost no information.
    """

    resample_count: int = 20
    tol: float = 0.02
    min_contraction: float = 0.1


def compute_bootstrap_interval(
    experiment: Experiment,
    settings: TomographySettings,
    matrix: np.ndarray,
    function: Callable[[np.ndarray], float],
    level: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the interval for `function` of the true matrix, whose fit is `matrix`."""
    options = BootstrapOptions()
    solver_options = replace(
        settings.options, tol=options.tol, check_identifiability=False, verbose=False
    )
    settings = replace(settings, options=solver_options)
    draw_count = options.resample_count
    quantile = stdtrit(draw_count - 1, (1 + level) / 2) * math.sqrt(1 + 1 / draw_count)
    mixed = np.eye(len(matrix)) * experiment.input_size / len(matrix)
    estimate = function(matrix)
    endpoints = []

    def simulate_errors(truth: np.ndarray) -> float:
        """Append the interval under this truth, and return the mean spectral norm of the error."""
        rate = 1.0 if experiment.exposure is None else experiment.compute_rate(truth)
        means = experiment.predict_counts(rate * truth)
        samples = []
        for _ in range(draw_count):
            fit = solve_experiment(experiment.resample(means, rng), settings)
            # The fit is zero if the background explains all the simulated counts.
            refit = normalize_matrix(
                fit.matrix if fit.matrix.any() else mixed, experiment.input_size
            )
            error_norm = abs(np.linalg.eigvalsh(refit - truth)).max()
            samples.append((function(refit), real_inner_product(refit, truth - mixed), error_norm))
        values, projections, error_norms = np.array(samples).T
        errors = values - function(truth)
        # With few shots each fit contracts towards the maximally mixed state. The simulated truth
        # has already been contracted once, so its errors can be too small by the same factor.
        slope = projections.mean() / max(real_inner_product(truth, truth - mixed), 1e-300)
        for scale in (1, 1 / np.clip(slope, options.min_contraction, 1)):
            bounds = errors.mean() + quantile * errors.std(ddof=1) * np.array([-1, 1])
            endpoints.extend(estimate - scale * bounds)
        return float(error_norms.mean())

    for truth in _list_neighbors(matrix, simulate_errors(matrix)):
        # Dropping eigenvalues of a Choi matrix can leave an input with no output.
        simulate_errors(normalize_matrix(truth + 1e-9 * mixed, experiment.input_size))
    return float(min(endpoints)), float(max(endpoints))


def _list_neighbors(matrix: np.ndarray, resolution: float) -> Iterator[np.ndarray]:
    """Yield the matrix without its eigenvalues below `resolution`, then with them equalized."""
    values, vectors = np.linalg.eigh(matrix)
    is_unresolved = values <= resolution
    is_unresolved[-1] = False
    if is_unresolved.any():
        for total in (0, max(values[is_unresolved].sum(), resolution)):
            values[is_unresolved] = total / is_unresolved.sum()
            yield (vectors * values) @ conjugate_transpose(vectors)
