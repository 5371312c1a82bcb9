"""A primal–dual interior-point method with constraint generation.

Each row i has a value θᵢ and a slope gᵢ, and convexity is θⱼ ≥ θᵢ + gᵢ·(xⱼ − xᵢ) for every pair:
equation (1) of *Spectrahedral Regression*. The method starts with each row's nearest neighbours,
and in every iteration adds the most violated pairs. Steps use the predictor–corrector method of
Mehrotra (1992), with the multiple centrality correctors of Gondzio (1996).

Without an intercept gᵢ·xᵢ = θᵢ, so the iterate holds only the part of gᵢ orthogonal to xᵢ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from spectraplex.convex.nonparametric.kernels import find_violations
from spectraplex.convex.nonparametric.losses import LogRatioLoss
from spectraplex.convex.nonparametric.newton import (
    NewtonOptions,
    NewtonSystem,
    PairConstraints,
    PrimalDualPoint,
)
from spectraplex.convex.nonparametric.planes import find_minimum_norm_planes
from spectraplex.convex.nonparametric.program import PlaneSolution, RegressionProgram
from spectraplex.convex.preprocessing.scaling import COLLINEARITY_RTOL
from spectraplex.core.progress import Progress
from spectraplex.core.report import TerminationReason


@dataclass(frozen=True)
class ConstraintGenerationOptions(NewtonOptions):
    """The parameters of the method, for standardised data."""

    # The product of slack and multiplier at the start.
    initial_barrier: float = 1e-2
    # The start is strictly convex even if the data are not.
    min_initial_curvature: float = 0.1
    # The barrier decreases by at most this factor, so that violated pairs are found in time.
    min_centering: float = 0.05
    # Slopes at the boundary of the data are unbounded, so they get a ridge of this times the
    # barrier. It decays beyond `steep_slope`, or steep planes would grow only as the barrier fell.
    ridge: float = 1e-2
    steep_slope: float = 300.0
    # The fraction of the distance to the boundary that a step covers.
    step_fraction: float = 0.9
    # Gondzio's correctors reuse the factorization, and save a fifth of the iterations. Each aims
    # for a step longer by `step_increment`, with products within `centrality_ratio` of the target.
    corrector_count: int = 3
    step_increment: float = 0.3
    centrality_ratio: float = 10.0
    # An exact fit has a loss of zero, so `tol` is relative to the loss plus this.
    negligible_loss: float = 1e-8
    # Rounding prevents a smaller relative gap.
    min_tol: float = 1e-9


OPTIONS = ConstraintGenerationOptions()


def solve_interior_point(
    program: RegressionProgram, tol: float, max_iter: int, progress: Progress
) -> PlaneSolution:
    """Iterate until a convex function has a loss within the relative `tol` of the minimum."""
    state = _InteriorPointState(program)
    loss = program.loss
    negligible_loss = OPTIONS.negligible_loss ** (0.5 if loss.degree == 1 else 1)
    history: list[float] = []
    reason: TerminationReason = "max_iter"
    while len(history) < max_iter:
        history.append(loss.evaluate(state.generate_constraints()))
        progress.update(f"{len(state.constraints.rows)} constraints, loss {history[-1]:.6g}")
        relaxed_loss = loss.evaluate(state.point.values)
        max_gap = max(tol, OPTIONS.min_tol) * (relaxed_loss + negligible_loss)
        # A barrier far below what the tolerance requires would only worsen the conditioning.
        min_barrier = max_gap * len(program.X) / len(state.point.slacks) / OPTIONS.centrality_ratio
        system = state.linearize(min_barrier)
        # Zero is a lower bound on the loss too.
        if min(history[-1], abs(history[-1] - relaxed_loss) + system.compute_gap()) <= max_gap:
            reason = "tolerance" if tol >= OPTIONS.min_tol else "stalled"
            break
        state.take_step(system, min_barrier)
    slopes = (state.compute_slopes() @ state.whitening.T).clip(program.lower, program.upper)
    planes = find_minimum_norm_planes(program, state.point.values, slopes, progress)
    return PlaneSolution(*planes, history, reason)


class _InteriorPointState:
    """The iterate and its constraints, with the rows and the slopes in whitened coordinates."""

    def __init__(self, program: RegressionProgram) -> None:
        self.loss = program.loss
        variances, axes = np.linalg.eigh(program.X.T @ program.X / len(program.X))
        self.whitening = axes / np.sqrt(np.where(variances > COLLINEARITY_RTOL, variances, 1.0))
        self.X = program.X @ self.whitening
        row_count, feature_count = self.X.shape
        self.workspace = np.empty((row_count, row_count))
        squared_norms = (self.X**2).sum(axis=1)
        # The slope that each unit of θᵢ contributes to gᵢ.
        self.radial = None if program.fit_intercept else self.X / squared_norms[:, None]

        values, slopes = self._compute_start(squared_norms)
        barrier = OPTIONS.initial_barrier
        self.point = PrimalDualPoint(values, slopes, *self.loss.create_pairs(values, barrier))

        normals = np.r_[self.whitening, -self.whitening]
        limits = np.r_[program.upper, -program.lower]
        if row_count == 1:  # 0 <= 1 keeps the barrier defined without any pair
            normals = np.r_[normals, 0 * normals[:1]]
            limits = np.r_[limits, 1.0]
        rows, indices = np.nonzero(np.tile(np.isfinite(limits), (row_count, 1)))
        constraints = self._create_constraints(rows, rows, normals[indices], limits[indices])
        self.constraints = PairConstraints(*(array[:0] for array in constraints))
        self._add_constraints(constraints, barrier)
        if count := min(2 * feature_count + 2, row_count - 1):
            neighbors = KDTree(self.X).query(self.X, range(2, count + 2))[1]
            self._add_pairs(np.repeat(np.arange(row_count), count), neighbors.ravel(), barrier)

    @property
    def barrier(self) -> float:
        return self.point.slacks @ self.point.multipliers / len(self.point.slacks)

    def compute_slopes(self) -> np.ndarray:
        """Return the gᵢ, shape (n, d)."""
        values, slopes, *_ = self.point
        if self.radial is None:
            return slopes
        return slopes + self.radial * (values - np.vecdot(slopes, self.X))[:, None]

    def generate_constraints(self) -> np.ndarray:
        """Add the most violated pairs, and return the maximum of the planes at each row."""
        row_count, feature_count = self.X.shape
        barrier = self.barrier
        # Adding more pairs at once saves few iterations, and makes the Newton system denser.
        candidates = np.empty((row_count, (feature_count + 1) // 2), dtype=np.int64)
        excess = np.zeros(row_count)
        find_violations(
            self.X.T.copy(),
            self.point.values,
            self.compute_slopes(),
            self.constraints.compute_starts(row_count),
            self.constraints.others,
            barrier,
            candidates,
            excess,
        )
        rows, indices = np.nonzero(candidates >= 0)
        if len(rows):
            self._add_pairs(rows, candidates[rows, indices], barrier)
        return self.point.values + excess

    def linearize(self, min_barrier: float) -> NewtonSystem:
        steepness = np.vecdot(self.point.slopes, self.point.slopes) / OPTIONS.steep_slope**2
        ridges = OPTIONS.ridge * (self.barrier / (1 + steepness) + min_barrier)
        return NewtonSystem(self.loss, self.constraints, self.point, ridges, OPTIONS)

    def take_step(self, system: NewtonSystem, min_barrier: float) -> None:
        """Take one predictor–corrector step."""
        values, slopes, slacks, multipliers = self.point
        barrier = self.barrier
        ratio = OPTIONS.centrality_ratio

        def compute_products(step: PrimalDualPoint, primal: float, dual: float) -> np.ndarray:
            return (slacks + primal * step.slacks) * (multipliers + dual * step.multipliers)

        system.factorize(self.workspace)
        step = system.solve(-slacks * multipliers)
        lengths = self._compute_step_lengths(step, 1.0)
        centering = (compute_products(step, *lengths).mean() / barrier) ** 3
        target = max(np.clip(centering, OPTIONS.min_centering, 1.0) * barrier, min_barrier)
        change = target - slacks * multipliers - lengths.prod() * step.slacks * step.multipliers
        step = system.solve(change)
        lengths = self._compute_step_lengths(step, OPTIONS.step_fraction)
        for _ in range(OPTIONS.corrector_count):
            products = compute_products(step, *np.minimum(lengths + OPTIONS.step_increment, 1.0))
            correction = products.clip(target / ratio, target * ratio) - products
            change = change + correction.clip(min=-target * ratio)
            corrected = system.solve(change)
            corrected_lengths = self._compute_step_lengths(corrected, OPTIONS.step_fraction)
            if corrected_lengths.sum() <= lengths.sum():
                break
            step = corrected
            lengths = corrected_lengths
        primal, dual = lengths
        self.point = PrimalDualPoint(
            values + primal * step.values,
            slopes + primal * step.slopes,
            slacks + primal * step.slacks,
            multipliers + dual * step.multipliers,
        )

    def _compute_start(self, squared_norms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a fitted paraboloid, or cone, which satisfies every pair's constraint strictly."""
        means = self.loss.row_means
        if self.radial is None:
            basis = np.c_[self.X, np.ones(len(means)), squared_norms / self.X.shape[1]]
        else:
            basis = np.c_[self.X, np.sqrt(squared_norms)]
        roots = np.sqrt(self.loss.row_weights)
        coefficients = np.linalg.lstsq(basis * roots[:, None], means * roots)[0]
        coefficients[-1] = max(coefficients[-1], OPTIONS.min_initial_curvature)
        slopes = np.tile(coefficients[: self.X.shape[1]], (len(means), 1))
        if self.radial is None:
            slopes += 2 * coefficients[-1] / self.X.shape[1] * self.X
        else:
            slopes -= self.radial * np.vecdot(slopes, self.X)[:, None]
        # The logarithmic loss is defined only for values with the sign of y.
        return means.copy() if isinstance(self.loss, LogRatioLoss) else basis @ coefficients, slopes

    def _compute_step_lengths(self, step: PrimalDualPoint, fraction: float) -> np.ndarray:
        """Return the primal and the dual step length, by the fraction-to-the-boundary rule."""
        primal = (-step.slacks / self.point.slacks).max()
        if isinstance(self.loss, LogRatioLoss):  # no value may change its sign
            primal = max(primal, (-step.values / self.point.values).max())
        dual = (-step.multipliers / self.point.multipliers).max()
        return fraction / np.maximum([primal, dual], fraction)

    def _add_pairs(self, rows: np.ndarray, others: np.ndarray, barrier: float) -> None:
        directions = self.X[others] - self.X[rows]
        constraints = self._create_constraints(rows, others, directions, np.zeros(len(rows)))
        self._add_constraints(constraints, barrier)

    def _create_constraints(
        self, rows: np.ndarray, others: np.ndarray, directions: np.ndarray, offsets: np.ndarray
    ) -> PairConstraints:
        """Return θ[other] − θ[row] − direction·g[row] + offset >= 0 in the iterate's variables."""
        if self.radial is None:
            return PairConstraints(rows, others, np.ones(len(rows)), directions, offsets)
        components = np.vecdot(directions, self.radial[rows])
        orthogonal = directions - components[:, None] * self.X[rows]
        return PairConstraints(rows, others, 1 + components, orthogonal, offsets)

    def _add_constraints(self, added: PairConstraints, barrier: float) -> None:
        """Insert constraints on the central path, with enough slack to allow a long step."""
        values, slopes, slacks, multipliers = self.point
        margins = values[added.others] - added.scales * values[added.rows] + added.offsets
        margins -= np.vecdot(added.directions, slopes[added.rows])
        added_slacks = np.maximum(np.abs(margins), np.sqrt(barrier))
        indices = np.searchsorted(self.constraints.rows, added.rows, "right")
        self.constraints = PairConstraints._make(
            np.insert(old, indices, new, axis=0)
            for old, new in zip(self.constraints, added, strict=True)
        )
        self.point = self.point._replace(
            slacks=np.insert(slacks, indices, added_slacks),
            multipliers=np.insert(multipliers, indices, barrier / added_slacks),
        )
