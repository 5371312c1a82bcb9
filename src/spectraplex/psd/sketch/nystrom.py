"""Recovery of a covariance from its product with k probes, by a shifted Nyström approximation.

With C the correlation matrix and Y = CΩ, Nyström's approximation Y(ΩᵀY)⁺Yᵀ is exact up to rank k. A
noise floor shrinks it, so it is applied to C − Ψ, for a diagonal Ψ that estimates most of it.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from spectraplex.core.exceptions import Message, Parameter
from spectraplex.psd.algebra import hermitian_part, squared_norm
from spectraplex.psd.result import TraceReport
from spectraplex.psd.sketch.result import Covariance
from spectraplex.psd.sketch.sums import Moments, NystromProjections, SketchProjections

# Ψ is this fraction of the largest shift that keeps Ωᵀ(C − Ψ)Ω definite. More suits an exact factor
# model, and less a decaying spectrum; the error is flat in between.
_SHIFT_FRACTION = 0.7
# A larger relative error counts as a clearly different matrix, as it does for trace regression.
_MAX_IDENTIFIED_ERROR = 0.032
# The relative rounding error of the sums, with a margin.
_ROUNDING_ERROR = 1e-14


class _Approximation(NamedTuple):
    """C ≈ LLᵀ + diag(shift), with L = (C − diag(shift))·Ω·transform.

    Attributes:
        residuals: A bound on the diagonal of the error, which is zero where it is rounding error.
    """

    loadings: np.ndarray
    shift: np.ndarray
    transform: np.ndarray
    residuals: np.ndarray


def recover_nystrom(
    moments: Moments,
    measurements: np.ndarray,
    projections: NystromProjections,
    scale: np.ndarray,
    max_rank: int | None,
) -> Covariance:
    """Estimate the correlation matrix of the columns that vary, with an exact diagonal."""
    started = time.perf_counter()
    varies = moments.sum_of_squares > 0
    ratios = moments.std[varies] / scale[varies]
    probes = projections.generate_probes()[varies] * ratios[:, None]
    approximation = _compute_approximation(
        measurements[varies] / (moments.row_count - 1) / ratios[:, None], probes
    )
    error = _estimate_error(approximation, probes, ratios)
    rotation = np.linalg.eigh(approximation.loadings.T @ approximation.loadings)[1]
    standardized = approximation.loadings @ rotation[:, ::-1][:, :max_rank]
    squares = np.vecdot(standardized, standardized)
    # A row keeps its norm if a specific variance can make up the rest, and is rescaled otherwise.
    has_specific = (approximation.residuals > 0) & (squares < 1) & (max_rank is None) | (
        squares == 0
    )
    loadings = np.zeros((len(varies), standardized.shape[1]))
    loadings[varies] = standardized / np.sqrt(np.where(has_specific, 1, squares))[:, None]
    specific_fractions = np.zeros(len(varies))
    specific_fractions[varies] = (1 - squares) * has_specific
    doubt = None
    if error > _MAX_IDENTIFIED_ERROR:
        doubt = Message(
            f"the estimated relative error of the correlations is {error:.2g}; sketch again with "
            "more ",
            Parameter("n_measurements"),
            ", about 3 · columns · rank, and scales near the standard deviations",
        )
    report = TraceReport(
        converged=True,
        termination_reason="closed_form",
        objective=0.0,
        history=(),
        n_iter=0,
        seconds=time.perf_counter() - started,
        gap=0.0,
        proven=True,
        identified=doubt is None,
        doubt=doubt,
        rank=loadings.shape[1],
        rms=0.0,
    )
    std = moments.std
    return Covariance(loadings * std[:, None], specific_fractions * std**2, report, error)


def convert_measurements(
    moments: Moments,
    measurements: np.ndarray,
    projections: NystromProjections,
    scale: np.ndarray,
    new_projections: SketchProjections,
    new_scale: np.ndarray,
) -> np.ndarray:
    """Return the measurements that the rows would have had with another method or scale.

    The rows are gone, so their approximation stands in for them. It reproduces `measurements`.
    """
    varies = moments.sum_of_squares > 0
    is_same_scale = np.allclose(scale[varies], new_scale[varies], rtol=1e-11, atol=0)
    if is_same_scale and isinstance(new_projections, NystromProjections):
        return measurements
    if not varies.any():
        return new_projections.measure_rows(np.zeros((1, len(scale))))
    roots = np.sqrt(moments.sum_of_squares[varies])
    ratios = (roots / scale[varies])[:, None]
    probes = projections.generate_probes()[varies] * ratios
    approximation = _compute_approximation(measurements[varies] / ratios, probes)
    multiples = roots / new_scale[varies]
    rows = np.zeros((approximation.loadings.shape[1], len(scale)))
    rows[:, varies] = approximation.loadings.T * multiples
    diagonal = np.zeros(len(scale))
    diagonal[varies] = approximation.shift * multiples**2
    return new_projections.measure_rows(rows) + new_projections.measure_diagonal(diagonal)


def _compute_approximation(image: np.ndarray, probes: np.ndarray) -> _Approximation:
    """Approximate a correlation matrix C from image = C·probes."""
    # Orthonormal probes avoid squaring the condition number that uneven scales cause.
    _, singular_values, rotation = np.linalg.svd(probes, full_matrices=False)
    is_resolved = singular_values > 1e3 * _ROUNDING_ERROR * singular_values[0]
    transform = rotation[is_resolved].T / singular_values[is_resolved]
    noise = _ROUNDING_ERROR * singular_values[0] / singular_values[is_resolved][-1]
    rotated_image = image @ transform
    values, vectors = np.linalg.eigh(hermitian_part((probes @ transform).T @ rotated_image))
    is_resolved = values > noise * max(1, np.linalg.norm(rotated_image))
    transform = transform @ (vectors[:, is_resolved] / np.sqrt(values[is_resolved]))
    loadings = image @ transform
    residuals = 1 - np.vecdot(loadings, loadings)
    residuals *= residuals > math.sqrt(noise)
    whitened = probes @ transform
    values, vectors = np.linalg.eigh((whitened.T * residuals) @ whitened)
    step = _SHIFT_FRACTION / values.max(initial=1)
    rotation = vectors / np.sqrt(1 - step * values)
    loadings = (loadings - step * residuals[:, None] * whitened) @ rotation
    return _Approximation(loadings, step * residuals, transform @ rotation, residuals)


def _estimate_error(approximation: _Approximation, probes: np.ndarray, ratios: np.ndarray) -> float:
    """Return the relative Frobenius error, by leaving out each random probe in turn.

    `ratios` are the standard deviations of the probes' rows.
    """
    loadings, shift, transform, residuals = approximation
    squares = np.vecdot(loadings, loadings)
    norm = math.sqrt(squared_norm(loadings.T @ loadings) + (1 - squares**2).clip(0).sum())
    # Nyström's residual is positive semidefinite, so its trace bounds its norm.
    error = residuals.sum()
    if 1 < probes.shape[1] == transform.shape[1]:
        lengths = np.linalg.norm(transform[1:], axis=1)
        omitted = loadings @ transform[1:].T / lengths
        errors = omitted / lengths + ((shift + squares - 1)[:, None] - omitted**2) * probes[:, 1:]
        error = min(error, math.sqrt(squared_norm(errors) / len(lengths) * np.mean(ratios**-2.0)))
    return float(error / norm)
