"""An interior-point method, for small least-squares problems on which L-BFGS is too slow.

Whitening corrects badly scaled columns. It cannot correct badly scaled rows or weights, or a trace
that conflicts with weak directions. Newton's method is invariant to all such scaling, at a cost of
δ³ per iteration. This is Mehrotra's predictor–corrector method with Nesterov–Todd scaling: each
block is Σ = RΛRᴴ, and its dual is R⁻ᴴΛR⁻¹.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from spectraplex.backends.cuda import to_host
from spectraplex.psd.algebra import conjugate_transpose, hermitian_part, squared_norm
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.coordinates import HermitianCoordinates, compress_rows
from spectraplex.psd.solver.objective import Factorization

# Steps stop at this fraction of the distance to the boundary of the cone.
_STEP_FRACTION = 0.98
_MAX_ITERATIONS = 100
# The width of LAPACK's panels in the QR factorization.
_PANEL_WIDTH = 32


@dataclass
class _ConeBlock:
    """One PSD variable: its columns in the residual, and its linear terms as matrices."""

    coordinates: HermitianCoordinates
    columns: np.ndarray
    cost: np.ndarray
    trace: np.ndarray

    def initialize(self, primal: float, dual: float) -> None:
        size = self.coordinates.size
        self.scaling = np.eye(size, dtype=self.coordinates.dtype) * (primal / dual) ** 0.25
        self.values = np.full(size, (primal * dual) ** 0.5)
        self.matrices = self.coordinates.unpack(self.columns)

    @property
    def factor(self) -> np.ndarray:
        return self.scaling * np.sqrt(self.values)

    def scale(self, matrices: np.ndarray) -> np.ndarray:
        return self.coordinates.pack(conjugate_transpose(self.scaling) @ matrices @ self.scaling)

    def compute_max_step(self, change: np.ndarray) -> float:
        """Return the longest step, up to 1/_STEP_FRACTION, with Λ + step · change in the cone."""
        roots = np.sqrt(self.values)
        return 1 / max(_STEP_FRACTION, -np.linalg.eigvalsh(change / roots / roots[:, None])[0])

    def compute_corrector_rhs(
        self, center: float, primal: np.ndarray, dual: np.ndarray
    ) -> np.ndarray:
        """Return the sum of the changes that makes their product center · I, to second order."""
        product = np.diag(center - self.values**2) - hermitian_part(primal @ dual)
        return self.coordinates.pack(2 * product / (self.values + self.values[:, None]))

    def take_step(self, primal: np.ndarray, dual: np.ndarray) -> None:
        left, right = (np.linalg.cholesky(np.diag(self.values) + part) for part in (primal, dual))
        _, self.values, rotation = np.linalg.svd(conjugate_transpose(right) @ left)
        self.scaling = self.scaling @ left @ conjugate_transpose(rotation) / np.sqrt(self.values)


class _PathStatus(NamedTuple):
    """The objective, the complementarity gap, and the infeasibility relative to the start's."""

    value: float
    gap: float
    infeasibility: float


def solve_interior_point(solver: BurerMonteiro, tol: float) -> Factorization:
    """Minimize the solver's objective from a new start, and return a solution of full rank."""
    objective = solver.objective
    data = solver.data
    whitening = solver.whitening
    coordinates = HermitianCoordinates(whitening.size, data.dtype)
    columns, targets = compress_rows(data, whitening.to_matrix(data.dtype))
    gram = to_host(whitening.gram)
    signs = [1.0, -1.0] if objective.is_signed else [1.0]
    blocks = [_ConeBlock(coordinates, s * columns, objective.alpha * gram, gram) for s in signs]
    units = whitening.whiten(np.eye(data.size)).T
    floor_columns = columns @ coordinates.pack(units[:, :, None] * units[:, None].conj()).T
    targets = targets - objective.floor * floor_columns.sum(axis=1)
    if objective.floor_count == 1:
        floor_columns = floor_columns.mean(axis=1, keepdims=True)
    scalar = HermitianCoordinates(1, np.dtype(float))
    for column in floor_columns.T[: objective.floor_count]:
        blocks.append(_ConeBlock(scalar, column[:, None], np.zeros((1, 1)), np.ones((1, 1))))
    # The path requires a start that is larger than the solution, in the primal and in the dual.
    primal = squared_norm(whitening.whiten(solver.solution.factor))
    primal = 10 * max(primal, math.sqrt(data.mean_square / solver.curvature))
    for block in blocks:
        block.initialize(primal, primal * solver.curvature + float(np.linalg.norm(block.cost)))
    for value, gap, infeasibility in _follow_central_path(blocks, targets, objective.trace):
        solver.context.record_iteration(value + objective.constant, whitening.size)
        is_closed = gap <= max(1e-4 * tol * value, 1e-10 * solver.get_exact_threshold(tol))
        if (is_closed and infeasibility < 1e-15) or solver.context.remaining_iterations <= 0:
            break
    return Factorization(
        whitening.unwhiten(np.hstack([block.factor for block in blocks[: len(signs)]])),
        np.repeat(signs, whitening.size) if objective.is_signed else None,
        np.array([block.factor.item() for block in blocks[len(signs) :]]),
    )


def _follow_central_path(
    blocks: list[_ConeBlock], targets: np.ndarray, trace: float | None
) -> Iterator[_PathStatus]:
    """Minimize ½‖Σ columns · x − targets‖² + Σ ⟨cost, x⟩, with Σ ⟨trace, x⟩ fixed if it is given.

    The blocks hold the iterate, whose status is yielded before each step.
    """
    order = sum(block.coordinates.size for block in blocks)
    splits = np.cumsum([block.coordinates.dimension for block in blocks])[:-1]
    multiplier = 0.0
    infeasibility = 1.0
    for _ in range(_MAX_ITERATIONS):
        columns = np.hstack([block.scale(block.matrices) for block in blocks])
        cost = np.concatenate([block.scale(block.cost) for block in blocks])
        normal = np.concatenate([block.scale(block.trace) for block in blocks])
        point = np.concatenate([block.coordinates.pack(np.diag(block.values)) for block in blocks])
        residual = columns @ point - targets
        gap = point @ point
        yield _PathStatus(residual @ residual / 2 + cost @ point, gap, infeasibility)

        # The triangle of [I; columns] factorizes I + columnsᵀ · columns without forming it.
        triangle = lapack.dtpqrt(0, min(_PANEL_WIDTH, len(point)), np.eye(len(point)), columns)[0]
        slack = residual @ columns + cost + multiplier * normal - point
        response = cho_solve((triangle, False), normal)
        total = -point
        for is_corrector in (False, True):
            primal = cho_solve((triangle, False), total - slack)
            change = 0.0
            if trace is not None:
                change = (normal @ (point + primal) - trace) / (normal @ response)
                primal -= change * response
            parts = zip(
                blocks, np.split(primal, splits), np.split(total - primal, splits), strict=True
            )
            moves = [(b, b.coordinates.unpack(x), b.coordinates.unpack(z)) for b, x, z in parts]
            limits = (min(b.compute_max_step(x), b.compute_max_step(z)) for b, x, z in moves)
            step = _STEP_FRACTION * min(limits)
            if not is_corrector:
                predicted_gap = (point + step * primal) @ (point + step * (total - primal))
                center = (predicted_gap / gap) ** 3 * gap / order
                total = np.concatenate([b.compute_corrector_rhs(center, x, z) for b, x, z in moves])
        try:
            for block, x, z in moves:
                block.take_step(step * x, step * z)
        except np.linalg.LinAlgError:
            return  # The iterate is on the boundary to within rounding error.
        multiplier += step * change
        infeasibility *= 1 - step
