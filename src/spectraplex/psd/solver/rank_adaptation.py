"""Rank adaptation: pruning columns that tend to zero, and adding descent directions of G."""

import numpy as np

from spectraplex.psd.solver.options import SolverTuning
from spectraplex.psd.solver.spectrum import GradientSpectrum

# An eigenvalue this far below the largest is the square of rounding error in the factor.
_EIGENVALUE_RTOL = 1e-28


def count_descent_directions(spectrum: GradientSpectrum, tuning: SolverTuning) -> int:
    """Count the clearly negative eigenvalues of G outside the range of Σ."""
    threshold = -tuning.eigenvalue_threshold * spectrum.residual
    return int((spectrum.complement_eigenvalues < threshold).sum())


def choose_block_width(previous: GradientSpectrum, max_rank: int, tuning: SolverTuning) -> int:
    """Return how many eigenvectors Lanczos should seek: as many as may become columns."""
    rank = len(previous.eigenvalues)
    width = max(
        tuning.min_rank_growth, min(2 * count_descent_directions(previous, tuning), rank // 2)
    )
    return max(1, min(width, max_rank - rank))


def is_rank_settled(spectrum: GradientSpectrum, curvature: float, tuning: SolverTuning) -> bool:
    """Whether G is too small to change any column much, so that the preconditioner stays valid."""
    size = max(spectrum.residual, spectrum.rms_eigenvalue)
    return size < tuning.settled_ratio * curvature * spectrum.eigenvalues[-1]


def predict_growth_decrease(spectrum: GradientSpectrum, curvature: float) -> float:
    """Return the decrease of the objective from a Newton step that raises Σ's eigenvalues."""
    negative = np.minimum(np.concatenate([spectrum.slopes, spectrum.complement_eigenvalues]), 0)
    return float(negative @ negative) / (2 * curvature)


def adapt_rank(
    spectrum: GradientSpectrum, curvature: float, max_rank: int, tuning: SolverTuning, prune: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a whitened factor whose new columns are zero, and the direction in which they grow.

    The factor's columns are orthogonal, and at most `max_rank`.
    """
    eigenvalues = spectrum.eigenvalues
    mask = eigenvalues > _EIGENVALUE_RTOL * eigenvalues.max(initial=0)
    if prune:
        mask &= tuning.pruning_overshoot * curvature * eigenvalues > spectrum.slopes
    rank = int(mask.sum())
    limit = min(max_rank - rank, max(tuning.min_rank_growth, rank))
    count = max(0, min(count_descent_directions(spectrum, tuning), limit))
    factor = np.zeros((len(spectrum.range_basis), rank + count), spectrum.range_basis.dtype)
    factor[:, :rank] = spectrum.range_basis[:, mask] * np.sqrt(eigenvalues[mask])
    growth = np.zeros_like(factor)
    if count:
        lengths = np.sqrt(-spectrum.complement_eigenvalues[:count] / curvature)
        growth[:, rank:] = spectrum.get_descent_directions(count) * lengths
    return factor, growth
