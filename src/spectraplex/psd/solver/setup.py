"""The set-up of a problem: its objective, whitening, curvatures and Slater vector."""

import math
from dataclasses import replace

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.psd.algebra import real_view, squared_norm
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.designs.base import Design
from spectraplex.psd.measurements import Measurements
from spectraplex.psd.problem import Equalities, TraceProblem
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.certificate import DualCorrection, create_identity_correction
from spectraplex.psd.solver.context import SolverContext, SolverSetup
from spectraplex.psd.solver.objective import Factorization, Objective
from spectraplex.psd.solver.stopping import StoppingRule
from spectraplex.psd.solver.whitening import (
    Whitening,
    compute_whitening,
    draw_tangent_probe,
    estimate_curvature,
)

# Single precision requires a design that loses few digits, and scales whose products stay in range.
_FLOAT32_MAX_CONDITION = 10.0
_FLOAT32_MAX_SCALE = 1e8
# With a fixed trace, directions that would explain less than this fraction of y are not magnified.
_WEAK_DIRECTION_FRACTION = 0.1
# Any a with X*(a) ≻ 0 is valid, and a fifth of the best λmin keeps the correction small.
_SLATER_FRACTION = 0.2
_MAX_SLATER_ITERATIONS = 1000
# τ₀² this far below the curvature is zero for every purpose.
_NULL_RTOL = 1e-9
# The norm of each equality's row is estimated to about 30%.
_EQUALITY_PROBE_COUNT = 24


def create_objective(
    problem: TraceProblem, equality_weights: np.ndarray | None = None
) -> Objective:
    """Return the problem's objective, with a penalty on its equalities if it has weights."""
    data = problem.data
    if problem.equalities is not None and equality_weights is not None:
        design = _match_field(problem.equalities.design, data.dtype)
        chunk = Chunk(design, problem.equalities.values, equality_weights, is_constraint=True)
        data = replace(data, constraint=chunk, row_count=data.row_count + design.n_rows)
    floor = problem.fixed_floor
    objective = Objective(
        data, problem.loss, problem.alpha, floor, problem.floor_count, not problem.psd
    )
    if problem.trace is None:
        return objective
    trace = problem.trace - data.size * floor
    if problem.floor_count:
        return replace(objective, trace=trace)
    return replace(objective, trace=trace, alpha=0.0, constant=problem.alpha * trace)


def create_setup(problem: TraceProblem, context: SolverContext) -> SolverSetup:
    data = problem.data
    objective = create_objective(problem)
    whitening = compute_whitening(data, compute_ridge(objective), context.rng)
    if problem.equalities is not None and whitening.size < data.dimension:
        # The equalities may involve the directions that no row measures.
        scales = np.full(data.size, math.sqrt(squared_norm(whitening.inverse) / data.size) or 1.0)
        whitening = Whitening(1 / scales, scales, None, null_space=data.null_space)
    setup = create_uncertified_setup(objective, whitening, context.rng)
    if problem.equalities is not None:
        loss_curvature = (data.mean_square or 1.0) ** (problem.loss.degree / 2 - 1)
        curvature = context.options.tuning.equality_stiffness * setup.curvature * loss_curvature
        weights = curvature * _normalize_equalities(problem.equalities, data, setup, context)
        setup = replace(setup, equality_weights=weights, equality_curvature=curvature)
        objective = create_objective(problem, weights)
    return replace(setup, correction=_find_correction(objective, setup, context))


def create_uncertified_setup(
    objective: Objective, whitening: Whitening, rng: np.random.Generator
) -> SolverSetup:
    data = objective.data
    scales = data.mean_square**0.5, data.total_weight, squared_norm(whitening.basis)
    allows_float32 = (
        data.allows_float32
        and whitening.condition_estimate < _FLOAT32_MAX_CONDITION
        and all(1 / _FLOAT32_MAX_SCALE < scale < _FLOAT32_MAX_SCALE for scale in scales)
    )
    curvature = estimate_curvature(data, whitening, rng)
    floor = _estimate_floor_curvature(objective, whitening, curvature, rng)
    return SolverSetup(whitening, curvature, None, allows_float32, *floor)


def compute_ridge(objective: Objective) -> float:
    """Return the size of X*(a) below which the penalty or the trace outweighs the rows."""
    scale = math.sqrt(objective.data.mean_square) or 1.0
    if objective.trace is None:
        return objective.alpha / scale ** (objective.loss.degree - 1)
    return _WEAK_DIRECTION_FRACTION * scale / objective.trace


def _estimate_floor_curvature(
    objective: Objective, whitening: Whitening, curvature: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `floor_curvature`, net of the mean of PSD rows, and `floor_means`."""
    data = objective.data
    count = objective.floor_count
    if not count:
        return np.zeros(0), np.zeros(0)
    inverse = to_host(whitening.inverse)
    norms = inverse**2 if inverse.ndim == 1 else np.linalg.norm(inverse, axis=0) ** 2
    norms = np.maximum(norms, norms.max(initial=0) * np.finfo(float).eps or 1.0)
    model = norms**2 if count > 1 else np.array([norms @ norms / data.size**2])
    probe = rng.permutation(np.resize([1.0, -1.0], count)) / np.sqrt(model)
    response = data.average(_sum_squared_floor, probe)
    means = np.zeros(count)
    if data.psd_rows and whitening.ridge is not None:
        means = data.average(reductions.sum_slater_floor, None, count)
    # Rows of equal trace have no variance, and the floor still competes with the factor.
    return model * max((response - (means @ probe) ** 2) / count, curvature / data.size), means


def _sum_squared_floor(chunk: Chunk, values: np.ndarray) -> float:
    return float(chunk.weights @ chunk.measure_floor(values) ** 2)


def _normalize_equalities(
    equalities: Equalities, data: Measurements, setup: SolverSetup, context: SolverContext
) -> np.ndarray:
    """Return the weights that give each equality's row unit curvature in whitened coordinates."""
    chunk = Chunk(_match_field(equalities.design, data.dtype), equalities.values)
    squared_norms = np.zeros(len(chunk.y))
    for _ in range(_EQUALITY_PROBE_COUNT):
        factor, direction = draw_tangent_probe(setup.whitening, data.dtype, context.rng)
        squared_norms += chunk.design.along(chunk.lift(factor), chunk.lift(direction))[0] ** 2
    dimension = data.size**2 if data.dtype.kind == "c" else data.size * (data.size + 1) / 2
    squared_norms *= max(dimension, len(chunk.y)) / _EQUALITY_PROBE_COUNT
    # The probes are traceless, so they miss a row's multiple of the identity.
    identity = setup.whitening.to_matrix(data.dtype) if data.is_dense else None
    traces = (
        chunk.cache.traces * setup.whitening.basis[0] ** 2
        if identity is None
        else chunk.measure(identity)
    )
    squared_norms += traces**2 / data.size
    return data.total_weight / np.where(
        squared_norms > 0, squared_norms, squared_norms.max() or 1.0
    )


def _find_correction(
    objective: Objective, setup: SolverSetup, context: SolverContext
) -> DualCorrection | None:
    """Return the correction for the certificate, or None if a PSD matrix measures zero."""
    data = objective.data
    whitening = setup.whitening
    prefers_identity = objective.trace is not None and not objective.loss.is_quadratic
    if whitening.ridge is not None and not objective.is_signed and not prefers_identity:
        return DualCorrection(1.0, whitening.ridge)
    if objective.floor_count and objective.trace is None and objective.alpha and data.is_dense:
        return _create_floor_correction(data, whitening)
    if objective.alpha or objective.trace is not None:
        return create_identity_correction(data, whitening)
    # A design with a diagonal X*(a) lacks a Slater vector only if a PSD matrix measures zero.
    if not data.is_dense or (whitening.basis.ndim == 1 and data.constraint is None):
        return None
    factor = _minimize_measurement_norm(data, setup, context)
    matrix = _compute_slater_matrix(data, whitening, factor)
    values = np.linalg.eigvalsh(matrix)
    return DualCorrection(1.0, 0.0, factor, matrix) if values[0] > _NULL_RTOL * values[-1] else None


def _create_floor_correction(data: Measurements, whitening: Whitening) -> DualCorrection:
    """Use a = X(I), which raises the unpenalized floor's slope, and a ridge that makes R ≻ 0."""
    identity = np.eye(data.size, dtype=data.dtype)
    matrix = to_host(data.average_product(reductions.multiply_slater_matrix, identity, None))
    ridge = 2 * float(abs(np.linalg.eigvalsh(matrix)).max()) or 1.0
    whitened = to_host(_compute_slater_matrix(data, whitening, identity))
    return DualCorrection(1.0, ridge, identity, whitened + ridge * to_host(whitening.gram))


def _compute_slater_matrix(
    data: Measurements, whitening: Whitening, factor: np.ndarray
) -> np.ndarray:
    return whitening.whiten_matrix(
        lambda block: data.average_product(reductions.multiply_slater_matrix, factor, block)
    )


def _minimize_measurement_norm(
    data: Measurements, setup: SolverSetup, context: SolverContext
) -> np.ndarray:
    """Return the factor of Δ in equation (13) of Slawski, Li and Hein, in whitened coordinates.

    At that minimum, X*(X(Δ))/n ⪰ τ₀² · I.
    """
    whitening = setup.whitening
    data = data.derive(reductions.replace_targets, np.zeros((data.size, 0), data.dtype))
    solver = BurerMonteiro(
        Objective(data, trace=1.0, trace_whitening=whitening),
        replace(setup, correction=DualCorrection(0.0, 1.0)),
        context.create_subtask("bounding the fit", _MAX_SLATER_ITERATIONS),
        # The minimizer has a high rank, so pruning the identity is faster than growing from zero.
        Factorization(whitening.to_matrix(data.dtype)),
    )

    def is_decided(_: object) -> bool:
        # The gradient is X*(a)/n − 2 · value · I.
        lowest = solver.spectra[0].compute_min_eigenvalue() + 2 * solver.value
        is_null = solver.value <= _NULL_RTOL * setup.curvature / data.size
        return is_null or lowest >= _SLATER_FRACTION * 2 * solver.value

    solver.run(StoppingRule(1e-3, callback=is_decided))
    return solver.solution.factor


def _match_field(design: Design, dtype: np.dtype) -> Design:
    return design if design.dtype.kind == dtype.kind else _RealPartDesign(design)


class _RealPartDesign(Design):
    """A real design applied to a complex matrix. Re(UUᴴ) has the real view of U as a factor."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.n_rows = design.n_rows
        self.size = design.size
        self.dtype = np.dtype(complex)

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        return self.design._apply(np.ascontiguousarray(matrix.real))

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        return self.design._adjoint(vector).astype(complex)

    def lift(self, factor: np.ndarray) -> np.ndarray:
        return self.design.lift(real_view(factor)).view(complex)

    def along(self, image: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self.design.along(real_view(image), real_view(change))

    def pull(self, vector: np.ndarray, image: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.design.pull(vector, real_view(image))).view(complex)
