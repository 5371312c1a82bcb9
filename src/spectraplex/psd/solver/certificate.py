"""The duality gap: a bound on the objective's excess over its minimum.

For any u with X*(u)/n + alpha · I ⪰ 0, the minimum is at least −Σ ℓ*(uᵢ)/n, where ℓ* is the loss's
conjugate. The loss's derivative g is such a u at the optimum, and nearly one close to it. Adding a
multiple of a Slater vector a with X*(a) ≻ 0 (Proposition 2 of Slawski, Li and Hein), or shrinking
it when there is a penalty, makes it one exactly.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from spectraplex.backends.cuda import to_host
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import conjugate_transpose
from spectraplex.psd.chunk import Chunk, Iterate
from spectraplex.psd.measurements import Measurements
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.objective import Evaluation, Objective
from spectraplex.psd.solver.spectrum import GradientSpectrum
from spectraplex.psd.solver.whitening import Whitening


@dataclass(frozen=True)
class DualCorrection:
    """A positive definite matrix R = weight · X*(a)/n + ridge · I to add to the gradient.

    Attributes:
        weight: 1 if a Slater vector a takes part, else 0.
        slater_factor: A factor F with a = X(FFᴴ), or None for the design's own Slater vector.
        matrix: R in whitened coordinates, or a number that its eigenvalues are at least.
    """

    weight: float
    ridge: float
    slater_factor: np.ndarray | None = None
    matrix: Array | float = 1.0


def create_identity_correction(data: Measurements, whitening: Whitening) -> DualCorrection:
    """Return R = I, which a penalty or a fixed trace can absorb."""
    is_scalar = whitening.basis.ndim == 1 and not np.ptp(whitening.basis)
    if data.is_dense and not is_scalar:
        return DualCorrection(0.0, 1.0, matrix=whitening.gram)
    return DualCorrection(0.0, 1.0, matrix=float(whitening.basis.min() ** 2))


def compute_dual_infeasibility(
    spectra: list[GradientSpectrum], correction: DualCorrection
) -> float:
    """Return the least s ≥ 0 with G + s·R ⪰ 0."""
    if isinstance(correction.matrix, float):
        lowest = [spectrum.compute_min_eigenvalue() / correction.matrix for spectrum in spectra]
    else:
        pencils = (to_host((spectrum.matrix, correction.matrix)) for spectrum in spectra)
        lowest = [eigh(*pencil, eigvals_only=True)[0] for pencil in pencils]
    return max(0.0, -min(lowest))


def is_bound_trivial(spectrum: GradientSpectrum, value: float) -> bool:
    """Whether an eigenvalue of G is so negative that the bound would be about zero.

    The gap is about that eigenvalue times the trace of Σ.
    """
    infeasibility = -spectrum.complement_eigenvalues.min(initial=0)
    trace = spectrum.eigenvalues.sum() or math.inf
    return infeasibility > 0 and infeasibility * trace > 2 * value


def compute_lower_bound(
    objective: Objective,
    current: Evaluation,
    spectra: list[GradientSpectrum],
    correction: DualCorrection,
    whitening: Whitening,
) -> float:
    """Return the dual objective at u = θ(g + s·a), for a feasible s and θ."""
    data = objective.data
    iterate = current.iterate
    if whitening.is_sampled and correction.weight:
        correction = _localize_correction(correction, data, whitening, spectra[0])
    amount = compute_dual_infeasibility(spectra, correction)
    if objective.floor_count and data.is_dense and objective.alpha:
        amount = max(amount, _compute_floor_infeasibility(objective, current, correction))
    if amount == math.inf:
        return 0.0
    # X*(g + s·a)/n + shift · I ⪰ 0.
    shift = current.shift + amount * correction.ridge
    slater_weight = amount * correction.weight
    max_scale = objective.alpha / shift if objective.trace is None and shift > 0 else math.inf
    scale = 1.0
    if not iterate.loss.is_quadratic:
        scale = min(1.0, max_scale)
        if slater_weight and (limit := iterate.loss.derivative_bound) < math.inf:
            largest = max(data.backend.map(_find_max_slater_entry, correction.slater_factor))
            scale = min(scale, limit / (limit + slater_weight * largest))
    arguments = iterate, correction.slater_factor, slater_weight, scale
    linear, convex = data.average(_sum_dual_terms, *arguments).tolist()
    gain = -linear
    if objective.trace is not None:
        gain -= scale * (shift - objective.alpha) * objective.trace
    if iterate.loss.is_quadratic and not (objective.alpha and objective.trace):
        if convex <= 0 or gain <= 0:
            return 0.0
        scale = min(gain / (2 * convex), max_scale)
        return scale * gain - scale**2 * convex
    return max(0.0, gain - convex) if iterate.loss.is_convex else gain - convex


def _localize_correction(
    correction: DualCorrection, data: Measurements, whitening: Whitening, spectrum: GradientSpectrum
) -> DualCorrection:
    """Under a sampled whitening, estimate λmin(R) on the subspace where G is lowest."""
    basis = whitening.unwhiten(np.hstack([spectrum.range_basis, spectrum.complement_basis]))
    product = data.average(reductions.multiply_slater_matrix, None, basis)
    matrix = conjugate_transpose(basis) @ (product + correction.ridge * basis)
    lowest = float(np.linalg.eigvalsh(matrix).min(initial=1.0))
    return replace(correction, matrix=max(lowest, float(np.finfo(float).eps)))


def _compute_floor_infeasibility(
    objective: Objective, current: Evaluation, correction: DualCorrection
) -> float:
    """Return the least s for which g + s·a is dual feasible for the unpenalized floor."""
    data = objective.data
    slopes = data.average(reductions.sum_floor_gradient, current.iterate)
    slopes += current.shift - objective.alpha
    rates = data.average(reductions.sum_slater_floor, correction.slater_factor, len(slopes))
    rates = correction.weight * rates + correction.ridge * (objective.trace is not None)
    amount = float((-slopes[rates > 0] / rates[rates > 0]).max(initial=0))
    return amount if ((rates > 0) | (slopes >= 0) & (rates == 0)).all() else math.inf


def _find_max_slater_entry(chunk: Chunk, slater_factor: np.ndarray | None) -> float:
    return float(abs(chunk.get_slater_vector(slater_factor)).max())


def _sum_dual_terms(
    chunk: Chunk,
    iterate: Iterate,
    slater_factor: np.ndarray | None,
    slater_weight: float,
    scale: float,
) -> np.ndarray:
    """Return the conjugate's linear term, net of the offsets and fixed floor, and its remainder."""
    derivatives = chunk.evaluate(iterate)[1]
    dual = derivatives / np.where(chunk.weights > 0, chunk.weights, 1)
    if slater_weight:
        dual += slater_weight * chunk.get_slater_vector(slater_factor)
    dual *= scale
    targets = chunk.y if chunk.offsets is None else chunk.y - chunk.offsets
    if iterate.floor:
        targets = targets - iterate.floor * chunk.cache.traces
    predictions = chunk.get_state(iterate).predictions
    convex = chunk.get_loss(iterate).compute_conjugate(dual, predictions, chunk.targets)
    return np.array([float((chunk.weights * dual) @ targets), convex])
