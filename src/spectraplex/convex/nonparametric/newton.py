"""The Newton system of the interior-point method, reduced to one equation per fitted value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.blas import dtrsv
from scipy.sparse.linalg import LinearOperator, cg, splu

from spectraplex.convex.nonparametric.kernels import compress_lower_triangle, eliminate_slopes
from spectraplex.convex.nonparametric.losses import Complementarity, SeparableLoss

type LinearSolver = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class NewtonOptions:
    """The regularization and the sparsification of the Newton system."""

    # A proximal term on the multipliers, which keeps the system definite and moves no solution.
    dual_regularization: float = 1e-12
    # One on the values, relative to the diagonal, which exceeds the rounding at tiny weights.
    primal_regularization: float = 2e-15
    # One on the slopes, or rounding would move them freely where no constraint limits them.
    slope_regularization: float = 1e-12
    # Up to this many rows, a dense Cholesky factorization is the fastest solver.
    max_dense_rows: int = 1000
    # The preconditioner moves entries below this multiple of the loss's Hessian to the diagonal.
    # Few constraints are nearly active, so its factors have little fill-in.
    drop_tolerance: float = 6.0
    # If its density still exceeds this, a dense factorization is faster than SuperLU's.
    max_sparse_density: float = 0.02
    # Conjugate gradients reduce the preconditioner's error by this factor. What remains enters the
    # dual residual, which the next iteration corrects.
    cg_rtol: float = 0.1
    max_cg_iterations: int = 100


class PairConstraints(NamedTuple):
    """θ[other] − scale·θ[row] − direction·g[row] + offset = slack >= 0, sorted by row.

    A slope limit has other = row.
    """

    rows: np.ndarray
    others: np.ndarray
    scales: np.ndarray
    directions: np.ndarray
    offsets: np.ndarray

    def compute_starts(self, row_count: int) -> np.ndarray:
        return np.searchsorted(self.rows, np.arange(row_count + 1))


class PrimalDualPoint(NamedTuple):
    """An iterate or a step. The constraints' slacks and multipliers precede those of the loss."""

    values: np.ndarray
    slopes: np.ndarray
    slacks: np.ndarray
    multipliers: np.ndarray


class NewtonSystem:
    """The optimality conditions, with a ridge on each plane's slope, linearized at `point`."""

    def __init__(
        self,
        loss: SeparableLoss,
        constraints: PairConstraints,
        point: PrimalDualPoint,
        ridges: np.ndarray,
        options: NewtonOptions,
    ) -> None:
        self.constraints = constraints
        self.point = point
        self.ridges = ridges
        self.options = options
        count = len(constraints.rows)
        self.slacks = point.slacks[:count]
        self.multipliers = point.multipliers[:count]
        loss_pairs = Complementarity(point.slacks[count:], point.multipliers[count:])
        self.loss_model = loss.linearize(point.values, loss_pairs)

        entries = np.c_[np.ones(count), -constraints.scales].ravel()
        columns = np.c_[constraints.others, constraints.rows].ravel()
        self.value_jacobian = sparse.csr_array(
            (entries, columns, 2 * np.arange(count + 1)), (count, len(point.values))
        )
        width = point.slopes.shape[1]
        columns = (width * constraints.rows[:, None] + np.arange(width)).ravel()
        self.slope_jacobian = sparse.csr_array(
            (-constraints.directions.ravel(), columns, width * np.arange(count + 1)),
            (count, point.slopes.size),
        )
        self.value_adjoint = self.value_jacobian.T
        self.slope_adjoint = self.slope_jacobian.T
        margins = self.value_jacobian @ point.values + self.slope_jacobian @ point.slopes.ravel()
        self.primal_residual = margins + constraints.offsets - self.slacks
        self.constraint_gradient = self.value_adjoint @ self.multipliers
        self.slope_residual = self.slope_adjoint @ self.multipliers
        self.slope_residual -= (ridges[:, None] * point.slopes).ravel()

    def compute_gap(self) -> float:
        """Return the duality gap in units of the loss, including the effect of the residuals."""
        value_residual = self.constraint_gradient - self.loss_model.gradient
        gap = self.point.slacks @ self.point.multipliers + self.loss_model.compute_infeasibility()
        gap += self.multipliers @ np.abs(self.primal_residual)
        gap += value_residual @ (value_residual / self.loss_model.hessian) / 2
        gap += abs(self.slope_residual @ self.point.slopes.ravel())
        return 2 * gap / len(self.point.values)

    def factorize(self, matrix: np.ndarray) -> None:
        """Eliminate the slopes, and prepare to solve for the values. `matrix` is workspace."""
        row_count, feature_count = self.point.slopes.shape
        self.divisors = self.slacks + self.options.dual_regularization * self.multipliers
        self.scaling = self.multipliers / self.divisors
        self.inverses = np.empty((row_count, feature_count, feature_count))
        hessian = self.loss_model.hessian
        magnitudes = self.value_adjoint.power(2) @ self.scaling
        matrix.fill(0.0)
        np.fill_diagonal(matrix, hessian + self.options.primal_regularization * magnitudes)
        starts = self.constraints.compute_starts(row_count)
        eliminate_slopes(
            starts,
            self.constraints.others,
            self.constraints.scales,
            self.constraints.directions,
            np.sqrt(self.scaling),
            np.sqrt(self.ridges + self.options.slope_regularization),
            matrix,
            self.inverses,
        )
        solver = None
        if row_count > self.options.max_dense_rows:
            counts = np.diff(starts)
            capacity = min(counts @ (counts + 1), row_count**2) // 2
            solver = _create_iterative_solver(matrix, capacity, hessian, self.options)
        self._solve_values = solver or _create_dense_solver(matrix)

    def solve(self, target_change: np.ndarray) -> PrimalDualPoint:
        """Return the step that changes each product of slack and multiplier by the given amount."""
        change, loss_change = np.split(target_change, [len(self.slacks)])
        scaled_rhs = (change - self.multipliers * self.primal_residual) / self.divisors
        slopes = self._solve_slopes(self.slope_residual + self.slope_adjoint @ scaled_rhs)
        rhs = self.constraint_gradient - self.loss_model.compute_gradient(loss_change)
        rhs += self.value_adjoint @ (scaled_rhs - self.scaling * (self.slope_jacobian @ slopes))
        values = self._solve_values(rhs)
        margins = self.value_jacobian @ values
        slopes -= self._solve_slopes(self.slope_adjoint @ (self.scaling * margins))
        margins += self.slope_jacobian @ slopes
        multipliers = scaled_rhs - self.scaling * margins
        slacks = self.primal_residual + margins + self.options.dual_regularization * multipliers
        loss_step = self.loss_model.compute_step(values, loss_change)
        return PrimalDualPoint(
            values,
            slopes.reshape(self.point.slopes.shape),
            np.concatenate([slacks, loss_step.slacks]),
            np.concatenate([multipliers, loss_step.multipliers]),
        )

    def _solve_slopes(self, rhs: np.ndarray) -> np.ndarray:
        forward = np.einsum("nab,nb->na", self.inverses, rhs.reshape(len(self.inverses), -1))
        return np.einsum("nab,na->nb", self.inverses, forward).ravel()


def _create_dense_solver(matrix: np.ndarray) -> LinearSolver:
    factor, _ = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    # For one vector, this takes half the time of cho_solve.
    return lambda rhs: dtrsv(factor, dtrsv(factor, rhs, lower=1), lower=1, trans=1)


def _create_iterative_solver(
    matrix: np.ndarray, capacity: int, hessian: np.ndarray, options: NewtonOptions
) -> LinearSolver | None:
    """Return preconditioned conjugate gradients, or None if the preconditioner would be dense.

    The preconditioner is a diagonally compensated reduction (Axelsson and Kolotilina, 1994).
    `capacity` bounds the number of nonzero entries below the diagonal.
    """
    size = len(matrix)
    entries = np.empty(capacity)
    columns = np.empty(capacity, dtype=np.int32)
    starts = np.empty(size + 1, dtype=np.int32)
    compress_lower_triangle(matrix, starts, columns, entries)
    lower = sparse.csr_array((entries, columns, starts), matrix.shape)
    row_hessians = hessian.repeat(np.diff(starts))
    threshold = options.drop_tolerance * np.minimum(row_hessians, hessian[lower.indices])
    retained = lower.copy()
    retained.data[np.abs(lower.data) < threshold] = 0.0
    retained.eliminate_zeros()
    if 2 * retained.nnz > options.max_sparse_density * size**2:
        return None
    dropped = abs(lower - retained)
    diagonal = sparse.diags_array(matrix.diagonal())
    compensation = sparse.diags_array(dropped.sum(axis=0) + dropped.sum(axis=1))
    preconditioner = (retained + retained.T + diagonal + compensation).tocsc()
    factors = splu(
        preconditioner, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
    )
    inverse = LinearOperator(matrix.shape, factors.solve, dtype=float)
    full = lower + lower.T + diagonal

    def solve(rhs: np.ndarray) -> np.ndarray:
        start = factors.solve(rhs)
        correction, _ = cg(
            full,
            rhs - full @ start,
            rtol=options.cg_rtol,
            maxiter=options.max_cg_iterations,
            M=inverse,
        )
        return start + correction

    return solve
