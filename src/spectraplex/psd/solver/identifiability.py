"""Whether the measurements determine the matrix, or clearly different ones fit equally well.

Three failures are checked, from the cheapest to the most expensive. The propositions are those of
Slawski, Li and Hein.

1. A positive semidefinite matrix measures zero, so the solution set is unbounded (Proposition 1).
2. The fit can move in the tangent space T of its significant part without changing the
   measurements: φ²(T) = 0 in Proposition 3.
3. It can move out of T: τ²(T) = 0.

The last two may cost 1% or 50%, so the error is measured: by refitting the fit's own measurements
from other starts, and by recovering a random matrix with its eigenvalues from the same design.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from spectraplex.core.exceptions import Message, Parameter
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import (
    conjugate_transpose,
    count_degrees_of_freedom,
    draw_gaussian,
    hermitian_part,
    real_inner_product,
    squared_norm,
)
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.objective import Factorization, Objective
from spectraplex.psd.solver.stopping import StoppingRule

# Fractions of the Frobenius norm. Eigenvalues that sum to less than the first cannot hide a clear
# error, and those that sum to more than the second matter in any case.
_FINE_TAIL = 0.005
_COARSE_TAIL = 0.03
# "Clearly different": between the 2% that users accept and the 5% that they do not.
_CLEAR_ERROR = 0.032
# Conjugate gradients shrink the squared error by about dim(T)/n per step. Below this rate the
# measurements are redundant, with a margin for the heavy tails of rank-one rows.
_REDUNDANT_RATE = 0.7
# A direction with the first fraction of the mean curvature is not measured. Up to the second, that
# depends on the noise.
_MIN_NULL_THRESHOLD = 1e-14
_MAX_NULL_THRESHOLD = 1e-4
# The design's conditioning is the cause when it magnifies the relative error this many times.
_MAGNIFICATION = 10.0
_MAX_PROBE_STEPS = 300
_MAX_TRIAL_ITERATIONS = 600
# A trial fits its measurements once its residual is this fraction of its error. A refit is held to
# a smaller one, since it passes through weakly measured directions on its way to the fit.
_TRIAL_RTOL = 1e-2
_REFIT_RTOL = 4e-3
# A refit also fits once its residual is within this many standard deviations of the noise.
_REFIT_NOISE_MULTIPLE = 3.0
# The number of refits from each kind of start. Each finds an ambiguity about two times in three.
_REFIT_COUNT = 3
# A fit is coherent if a row's leverage exceeds this multiple of the largest in a random subspace.
_COHERENCE_RATIO = 1.3
_COMPONENT_RTOL = 0.015
_HINT = Message(
    "add different measurements, or set ", Parameter("max_rank"), " if the rank is known"
)


class _TangentProbe(NamedTuple):
    """Whether the design has a null direction in T, and how fast the others are recovered."""

    has_null_direction: bool
    rate: float


class _Trial(NamedTuple):
    """The relative error of a trial recovery, and whether it fits the measurements nonetheless."""

    error: float
    is_fitted: bool


def check_identifiability(solver: BurerMonteiro) -> Message | None:
    """Return why the result is not determined, with a remedy; None if it is determined."""
    data = solver.data
    whitening = solver.whitening
    if whitening.size < data.dimension:
        return Message(
            f"the rows span only {whitening.size} of {data.dimension} dimensions, and the matrix "
            "is arbitrary in the others; add rows that measure them, or drop redundant columns"
        )
    if solver.setup.correction is None and solver.max_rank == whitening.size:
        return Message(
            "a positive semidefinite matrix measures zero, so the solution set is unbounded; "
            "measure the trace or every diagonal entry, or set ",
            Parameter("trace"),
            " or ",
            Parameter("alpha"),
        )
    vectors, roots, _ = np.linalg.svd(solver.solution.factor, full_matrices=False)
    fine_rank = _count_significant(roots**2, _FINE_TAIL)
    coarse_rank = _count_significant(roots**2, _COARSE_TAIL)
    if not fine_rank:
        return None
    noise = _estimate_relative_noise(solver)
    if (error := _estimate_magnified_error(solver, roots**2, noise)) > _CLEAR_ERROR:
        return Message(
            f"the design is ill-conditioned, and the estimated relative error is {error:.2g}; add "
            "rows along its weak directions, drop nearly collinear columns, or set ",
            Parameter("alpha"),
        )
    probe = _probe_tangent(solver, vectors[:, :fine_rank], noise, is_quick=True)
    if not probe.has_null_direction and probe.rate <= _REDUNDANT_RATE:
        return None
    dimension = count_degrees_of_freedom(data.dimension, coarse_rank, data.dtype)
    dimension -= solver.objective.trace is not None
    deficiency = (
        f"the fit has {coarse_rank} significant eigenvalues and so {dimension} degrees of freedom"
    )
    if data.row_count < dimension:
        return Message(f"{deficiency}, but there are {data.row_count} measurements; ", _HINT)
    is_deficient = _probe_tangent(solver, vectors[:, :coarse_rank], noise).has_null_direction
    # At a coherent matrix, the PSD constraint often rules out a null direction to second order.
    # Components that only fit noise are often coherent, and each too small to matter.
    is_large = roots**2 > _COMPONENT_RTOL * np.linalg.norm(roots**2)
    needs_refits = not solver.objective.is_signed and _is_coherent(solver, vectors[:, is_large])
    distance = _measure_refit_distance(solver, fine_rank, noise) if needs_refits else 0.0
    if is_deficient and (not needs_refits or distance > _CLEAR_ERROR):
        return Message(
            f"{deficiency}, but the design is rank-deficient on that tangent space; ", _HINT
        )
    if distance > _CLEAR_ERROR:
        return Message(
            f"another matrix, at a relative distance of {distance:.0%}, has the same "
            f"{data.row_count} measurements as the fit; ",
            _HINT,
        )
    # An exact fit with so few degrees of freedom does not happen by chance.
    is_redundant = data.row_count >= 2 * count_degrees_of_freedom(
        data.dimension, len(roots), data.dtype
    )
    is_exact = solver.value <= solver.get_exact_threshold(1.0)
    if is_redundant and is_exact and fine_rank == coarse_rank == len(roots):
        return None
    error = _run_trial(solver, _rotate_fit_randomly(solver), _TRIAL_RTOL).error
    if error > _CLEAR_ERROR:
        return Message(
            f"noise-free recovery of a test matrix with the fitted eigenvalues from these "
            f"{data.row_count} measurements has a relative error of {error:.0%}; ",
            _HINT,
        )
    return None


def _is_coherent(solver: BurerMonteiro, vectors: np.ndarray) -> bool:
    """Return whether the span of `vectors` is concentrated in a few whitened coordinates."""
    basis = np.linalg.qr(solver.whitening.whiten(vectors))[0]
    size, rank = basis.shape
    # A leverage in a random subspace has a beta distribution, with twice the degrees if complex.
    half = 1.0 if basis.dtype.kind == "c" else 0.5
    typical = betaincinv(half * rank, half * max(size - rank, 1), 0.5 ** (1 / size))
    return bool(np.vecdot(basis, basis).real.max() > _COHERENCE_RATIO * typical)


def _rotate_fit_randomly(solver: BurerMonteiro) -> np.ndarray:
    """Return a whitened factor with the fit's singular values and a uniformly random range."""
    factor = solver.whitening.whiten(solver.solution.factor)
    basis = np.linalg.qr(draw_gaussian(solver.context.rng, factor.shape, factor.dtype))[0]
    return basis * np.linalg.svd(factor, compute_uv=False)


def _measure_refit_distance(solver: BurerMonteiro, rank: int, noise: float) -> float:
    """Return the distance to a clearly different matrix with the fit's measurements, or else 0.

    A refit from a random start ends inside the solution set, far from a fit on its boundary. A fit
    inside the set is far from the extreme points, which refits of a lower rank find. Unlike a
    random test matrix, these refits keep the fit's coherence.
    """
    whitening = solver.whitening
    fit = solver.solution.factor
    vectors, roots, _ = np.linalg.svd(fit, full_matrices=False)
    for max_rank in [None, *[rank - 1] * (rank > 1)] * _REFIT_COUNT:
        if max_rank is None:
            start = whitening.unwhiten(_rotate_fit_randomly(solver))
        else:
            mixing = draw_gaussian(solver.context.rng, (rank, max_rank), fit.dtype)
            start = (vectors * roots)[:, :rank] @ np.linalg.qr(mixing)[0]
        atol = _REFIT_NOISE_MULTIPLE * noise
        trial = _run_trial(solver, whitening.whiten(fit), _REFIT_RTOL, atol, start, max_rank)
        if trial.is_fitted and trial.error > _CLEAR_ERROR:
            return trial.error
    return 0.0


def _estimate_relative_noise(solver: BurerMonteiro) -> float:
    """Return the error that noise causes in one whitened coordinate, over the fit's norm."""
    data = solver.data
    squares = (
        data.backend.sum(reductions.sum_squared_derivatives, solver.current.iterate)
        / data.total_weight
    )
    variance = squares / (solver.curvature * solver.loss_curvature * data.row_count)
    return math.sqrt(variance) / _compute_norm(solver.whitening.whiten(solver.solution.factor))


def _estimate_magnified_error(
    solver: BurerMonteiro, eigenvalues: np.ndarray, noise: float
) -> float:
    """Return the relative error in the user's coordinates if unwhitening magnifies it, else 0."""
    whitening = solver.whitening
    if whitening.condition_estimate**2 < _MAGNIFICATION or solver.objective.alpha:
        return 0.0
    growth = squared_norm(whitening.basis) * _compute_norm(whitening.whiten(solver.solution.factor))
    growth /= float(np.linalg.norm(eigenvalues))
    return growth * noise if growth > _MAGNIFICATION * whitening.size else 0.0


def _compute_norm(factor: np.ndarray) -> float:
    """Return the Frobenius norm of UUᴴ."""
    return math.sqrt(squared_norm(conjugate_transpose(factor) @ factor))


def _count_significant(eigenvalues: np.ndarray, tail: float) -> int:
    """Return the rank that omits at most this fraction of the Frobenius norm."""
    if not eigenvalues.any():
        return 0
    tails = np.cumsum((eigenvalues[::-1] / eigenvalues[0]) ** 2)
    return int((tails > tail**2 * tails[-1]).sum())


def _probe_tangent(
    solver: BurerMonteiro, vectors: np.ndarray, noise: float, *, is_quick: bool = False
) -> _TangentProbe:
    """Recover a random element of T from its measurements, by conjugate gradients.

    A null direction holds 1/dim(T) of its squared norm, and that part is never recovered. A quick
    probe may use single precision, and stops as soon as the rate is known to be slow.
    """
    data = solver.data
    whitening = solver.whitening
    dimension = count_degrees_of_freedom(data.dimension, vectors.shape[1], data.dtype)
    has_trace = solver.objective.trace is not None
    if dimension > data.row_count + has_trace:
        return _TangentProbe(True, 1.0)
    basis = np.linalg.qr(whitening.whiten(vectors))[0]
    factor = whitening.unwhiten(basis)
    use_float32 = is_quick and solver.setup.allows_float32

    def make_isometric(block: np.ndarray) -> np.ndarray:
        """Scale D so that D ↦ QDᴴ + DQᴴ multiplies every norm by √2."""
        in_range = conjugate_transpose(basis) @ block
        return whitening.project(block) + basis @ (
            hermitian_part(in_range) * math.sqrt(0.5) - in_range
        )

    # A fixed trace is one more measurement.
    trace = make_isometric(whitening.whiten_gradient(factor))
    trace /= math.sqrt(squared_norm(trace))

    def multiply(block: np.ndarray) -> np.ndarray:
        direction = whitening.unwhiten(make_isometric(block))
        product = data.average(_multiply_normal_matrix, factor, direction, use_float32)
        product = make_isometric(whitening.whiten_gradient(product)) / solver.setup.curvature
        return product + real_inner_product(trace, block) * trace if has_trace else product

    null_threshold = min(max((noise / _CLEAR_ERROR) ** 2, _MIN_NULL_THRESHOLD), _MAX_NULL_THRESHOLD)
    error = make_isometric(draw_gaussian(solver.context.rng, basis.shape, data.dtype))
    initial_square = square = squared_norm(error)
    residual = direction = multiply(error)
    residual_square = squared_norm(residual)
    for step in range(1, _MAX_PROBE_STEPS + 1):
        if real_inner_product(error, residual) <= null_threshold * square:
            return _TangentProbe(True, 1.0)
        solver.context.progress.update(f"checking identifiability: step {step}")
        product = multiply(direction)
        length = residual_square / real_inner_product(direction, product)
        error = error - length * direction
        residual = residual - length * product
        square = squared_norm(error)
        # The first step goes to the mean of the rows.
        rate = (square / initial_square) ** (1 / max(1, step - 1))
        # A null direction's component is this small in one draw of forty.
        is_recovered = square <= 1e-3 * initial_square / dimension
        if is_recovered or (is_quick and step > 10 and rate > _REDUNDANT_RATE):
            break
        previous_square = residual_square
        residual_square = squared_norm(residual)
        direction = residual + residual_square / previous_square * direction
    return _TangentProbe(False, rate)


def _run_trial(
    solver: BurerMonteiro,
    whitened_truth: np.ndarray,
    rtol: float,
    atol: float = 0.0,
    start: np.ndarray | None = None,
    max_rank: int | None = None,
) -> _Trial:
    """Recover the matrix with this factor from its exact measurements.

    The trial stops once its error is small, or once its residual, as a relative error in the
    matrix, is below max(rtol · error, atol).
    """
    whitening = solver.whitening
    fitted = solver.objective
    truth = whitening.unwhiten(whitened_truth)
    norm = _compute_norm(whitened_truth)
    data = solver.data.derive(reductions.replace_targets, truth)
    objective = Objective(data, floor_count=fitted.floor_count, is_signed=fitted.is_signed)
    if fitted.trace is not None:
        objective = replace(objective, trace=squared_norm(truth))
    # This penalty selects among equal fits, and does not shrink them visibly.
    alpha = 1e-3 * solver.setup.curvature * norm**2 / squared_norm(truth)
    objective = replace(objective, alpha=alpha if fitted.floor_count else min(fitted.alpha, alpha))
    context = solver.context.create_subtask("checking identifiability", _MAX_TRIAL_ITERATIONS)
    initial = None if start is None else Factorization(start, None, np.zeros(fitted.floor_count))
    trial = BurerMonteiro(objective, solver.setup, context, initial, max_rank or solver.max_rank)

    def compute_error() -> float:
        factor, signs, _ = trial.solution
        factor = whitening.whiten(factor)
        signed = factor if signs is None else factor * signs
        gram = conjugate_transpose(factor) @ signed
        adjoint = conjugate_transpose(whitened_truth)
        square = norm**2 + real_inner_product(gram, conjugate_transpose(gram))
        square -= 2 * real_inner_product(adjoint @ signed, adjoint @ factor)
        return math.sqrt(max(square, 0)) / norm

    def evaluate_trial() -> _Trial:
        residual = math.sqrt(2 * trial.value / trial.curvature) / norm
        error = compute_error()
        return _Trial(error, residual < max(rtol * error, atol))

    def is_decided(_: object) -> bool:
        error, is_fitted = evaluate_trial()
        return error < _CLEAR_ERROR / 2 or is_fitted

    trial.run(StoppingRule(1e-2, callback=is_decided))
    return evaluate_trial()


def _multiply_normal_matrix(
    chunk: Chunk, factor: np.ndarray, direction: np.ndarray, use_float32: bool
) -> Array:
    """Return X*(X(UDᴴ + DUᴴ)) · U."""
    design = chunk.get_design(use_float32)
    image = chunk.lift_fixed(factor, design)
    change = design.along(image, chunk.lift(direction, design))[0]
    return reductions.to_double(design.pull(chunk.weights * change, image))
