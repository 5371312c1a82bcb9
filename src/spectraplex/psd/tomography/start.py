"""The start of a fit: the linear-inversion estimate, projected onto the physical matrices."""

import math
from dataclasses import dataclass

import numpy as np

from spectraplex.psd.algebra import conjugate_transpose, hermitian_part
from spectraplex.psd.tomography.design import PauliSettings
from spectraplex.psd.tomography.experiment import Experiment
from spectraplex.psd.tomography.linear import LinearInversion
from spectraplex.psd.tomography.trace_preservation import normalize_factor


@dataclass(frozen=True)
class StartOptions:
    """The columns of the starting factor.

    Attributes:
        max_rank: The solver adds the columns that it needs, and each costs time in every iteration.
        padding_fraction: The weight that replaces the zero eigenvalues, over the smallest positive
            one. A zero column has no gradient, and can predict a mean of 0 for a positive count.
        max_padding: The limit of that weight, for a nearly pure estimate.
    """

    max_rank: int = 32
    padding_fraction: float = 0.3
    max_padding: float = 3e-3


def compute_start(experiment: Experiment) -> np.ndarray | None:
    """Return a factor, or None if the design has no cheap linear inversion."""
    options = StartOptions()
    design = experiment.design
    coverage = 1.0
    if isinstance(design, PauliSettings):
        inversion = LinearInversion(design, experiment.shots)
        estimate = inversion.estimate_matrix(experiment.counts)
        # Estimating the unmeasured strings as 0 shrinks the eigenvalues by about this factor.
        coverage = inversion.coverage
    elif experiment.dual_frame is not None:
        real_sum = experiment.dual_frame @ (experiment.counts.ravel() / experiment.weights)
        estimate = hermitian_part((1 + 1j) * real_sum.reshape(design.size, -1))
    else:
        return None
    values, vectors = np.linalg.eigh(estimate)
    values = values[::-1] / abs(values.sum() or 1.0) / coverage
    # The Euclidean projection onto the simplex subtracts one threshold from every eigenvalue.
    values -= ((values.cumsum() - 1) / np.arange(1, design.size + 1)).max()
    padding = min(options.padding_fraction * values[values > 0][-1], options.max_padding)
    factor = vectors[:, ::-1] * np.sqrt(values.clip(padding / design.size))
    factor = normalize_factor(factor[:, : options.max_rank], experiment.input_size)
    if experiment.exposure is not None:
        factor *= math.sqrt(experiment.compute_rate(factor @ conjugate_transpose(factor)))
    return factor
