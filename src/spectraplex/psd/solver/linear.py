"""Equation (9) of Slawski, Li and Hein: least squares over all Hermitian matrices."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq

from spectraplex.core.exceptions import Message, Parameter
from spectraplex.core.memory import check_memory
from spectraplex.core.report import TerminationReason
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import (
    conjugate_transpose,
    count_degrees_of_freedom,
    draw_gaussian,
    hermitian_part,
    squared_norm,
)
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.measurements import Measurements
from spectraplex.psd.result import Recovery, TraceReport
from spectraplex.psd.solver.context import SolverContext
from spectraplex.psd.solver.coordinates import HermitianCoordinates, can_factorize, compress_rows
from spectraplex.psd.solver.reductions import multiply_adjoint
from spectraplex.psd.solver.whitening import Whitening, compute_whitening

# Up to this many unknowns, factorizing is as fast as iterating.
_DIRECT_UNKNOWNS = 500
# Singular values, or a gradient's norm, below this fraction of the largest are rounding error.
_RTOL = 1e-13
_MATRIX_COUNT = 10


class _LinearSolution(NamedTuple):
    """A minimizer in whitened coordinates. `is_unique` is None if the method cannot tell."""

    matrix: np.ndarray
    reason: TerminationReason
    is_unique: bool | None


def solve_unconstrained(data: Measurements, context: SolverContext) -> Recovery:
    """Return the least-squares fit; with fewer rows than unknowns, the one of least norm."""
    size = data.size
    hint = "set ", Parameter("alpha"), " or ", Parameter("psd", True)
    description = f"an unconstrained fit of a {size} × {size} matrix"
    check_memory(_MATRIX_COUNT * data.dtype.itemsize * size**2, description, *hint)
    unknown_count = count_degrees_of_freedom(size, size, data.dtype)
    whitening = compute_whitening(data, 0.0, context.rng)
    if data.row_count < unknown_count and not whitening.is_ill_conditioned:
        whitening = Whitening(np.ones(size), np.ones(size), None)
    max_iter = context.options.max_iter
    has_fallback = can_factorize(data, unknown_count)
    solution = None
    if unknown_count > _DIRECT_UNKNOWNS:
        limit = min(max_iter, unknown_count) if has_fallback else max_iter
        solution = _run_conjugate_gradients(data, whitening, None, limit, context)
    if solution is None or (solution.reason == "max_iter" and has_fallback):
        solution = _solve_directly(data, whitening)
    is_checked = context.options.check_identifiability
    is_unique = data.row_count >= unknown_count and whitening.size == size
    is_unique &= solution.is_unique is not False
    if is_unique and solution.is_unique is None and is_checked:
        probe = hermitian_part(draw_gaussian(context.rng, (size, size), data.dtype))
        subtask = context.create_subtask("checking identifiability", max_iter)
        recovered = _run_conjugate_gradients(data, whitening, probe, max_iter, subtask)
        is_unique = squared_norm(recovered.matrix - probe) < 1e-6
    matrix = _unwhiten_matrix(whitening, solution.matrix)
    objective = data.sum(_sum_matrix_gradient, matrix, 1.0)[0] / data.total_weight
    values, vectors = np.linalg.eigh(matrix)
    indices = np.flatnonzero(values)[::-1]
    converged = solution.reason != "max_iter"
    # Rounding error in the residuals adds this much to the objective of an exact solve.
    rounding = _RTOL * whitening.condition_estimate * math.sqrt(data.mean_square)
    gap = rounding * (math.sqrt(2 * objective) + rounding) if converged else objective
    doubt = Message(
        f"without the PSD constraint the matrix has {unknown_count} degrees of freedom, and the "
        f"{data.row_count} measurements do not determine them all; add different ones, or ",
        *hint,
    )
    report = TraceReport(
        converged=converged,
        termination_reason=solution.reason,
        objective=objective,
        history=tuple(context.history),
        n_iter=len(context.history),
        seconds=context.progress.seconds,
        gap=min(objective, gap),
        proven=solution.reason != "tolerance",
        identified=is_unique if is_checked else None,
        doubt=doubt if is_checked and not is_unique else None,
        rank=len(indices),
        rms=math.sqrt(2 * objective),
    )
    return Recovery(vectors[:, indices], values[indices], 0.0, report)


def _unwhiten_matrix(whitening: Whitening, matrix: np.ndarray) -> np.ndarray:
    return hermitian_part(whitening.unwhiten(conjugate_transpose(whitening.unwhiten(matrix))))


def _solve_directly(data: Measurements, whitening: Whitening) -> _LinearSolution:
    if not whitening.size:
        return _LinearSolution(np.zeros((0, 0), data.dtype), "closed_form", False)
    coordinates = HermitianCoordinates(whitening.size, data.dtype)
    columns, targets = compress_rows(data, whitening.to_matrix(data.dtype))
    vector, _, rank, _ = lstsq(columns, targets, cond=_RTOL, lapack_driver="gelsy")
    return _LinearSolution(coordinates.unpack(vector), "closed_form", rank == coordinates.dimension)


def _run_conjugate_gradients(
    data: Measurements,
    whitening: Whitening,
    truth: np.ndarray | None,
    max_iter: int,
    context: SolverContext,
) -> _LinearSolution:
    """Solve the normal equations, for y or for the exact measurements of `truth`."""

    def evaluate(matrix: np.ndarray, y_weight: float) -> tuple[float, np.ndarray]:
        value, adjoint = data.sum(
            _sum_matrix_gradient, _unwhiten_matrix(whitening, matrix), y_weight
        )
        adjoint = whitening.whiten_gradient(conjugate_transpose(whitening.whiten_gradient(adjoint)))
        return value / data.total_weight, adjoint / data.total_weight

    matrix = np.zeros((whitening.size, whitening.size), data.dtype)
    value, gradient = evaluate(matrix, 1.0) if truth is None else evaluate(-truth, 0.0)
    direction = -gradient
    square = squared_norm(gradient)
    target = _RTOL**2 * square
    while square > target and len(context.history) < max_iter:
        half_curvature, change = evaluate(direction, 0.0)
        step = square / (2 * half_curvature)
        matrix += step * direction
        gradient += step * change
        value = max(0.0, value - step * square / 2)
        context.record_iteration(value, whitening.size)
        previous_square = square
        square = squared_norm(gradient)
        direction = square / previous_square * direction - gradient
    return _LinearSolution(matrix, "tolerance" if square <= target else "max_iter", None)


def _sum_matrix_gradient(chunk: Chunk, matrix: np.ndarray, y_weight: float) -> tuple[float, Array]:
    """Return ½‖r‖² and X*(r) for r = X(matrix) − y_weight · (y − offsets)."""
    targets = chunk.y if chunk.offsets is None else chunk.y - chunk.offsets
    residuals = chunk.design._apply(chunk.to_device(matrix)) - y_weight * targets
    derivatives = chunk.weights * residuals
    return float(derivatives @ residuals) / 2, multiply_adjoint(chunk, derivatives, None)
