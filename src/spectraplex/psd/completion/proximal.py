"""The Douglas–Rachford operator of the repair problem, for one penalty and one precision.

One proximal step projects onto the PSD cone. The other is entrywise, and handles any weights, fixed
entries and bounds in closed form. The state is Z = X − S/ρ, where S is the multiplier of X ⪰ 0. The
penalty ρ = ppᵀ has rank one, so that the projection is an eigendecomposition after a congruence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spectraplex.psd.algebra import conjugate_transpose
from spectraplex.psd.completion.problem import RepairProblem
from spectraplex.psd.completion.spectrum import (
    compute_eigenpairs,
    compute_gram,
)


@dataclass(frozen=True)
class SplittingOptions:
    """The tuning of the Douglas–Rachford solver."""

    # The fraction of the Jacobi step. The whole is Peaceman–Rachford's, which may cycle.
    relaxation: float = 0.9
    # The Jacobi step rests on a mean derivative, so it is trusted only up to this length.
    max_step_length: float = 8.0
    # The step on a fixed block neglects the coupling of its entries. So it is shorter, is bounded,
    # and is given up if it has not converged quickly.
    block_relaxation: float = 0.6
    min_block_derivative: float = 0.01
    max_block_iterations: int = 30
    # Anderson acceleration stores about this many numbers, within the limits on its depth.
    anderson_elements: int = 1_000_000
    min_anderson_depth: int = 6
    max_anderson_depth: int = 30
    # A change of penalty discards the Anderson history, so it must be rare and large.
    adaptation_interval: int = 5
    min_penalty_change: float = 2.0
    max_penalty_change: float = 100.0
    # The multipliers of constraints may be large, so the penalty may exceed the weights this much.
    max_constraint_penalty: float = 1e6
    # One row's estimate of the penalty is noisy, so only deviations above this factor count.
    min_row_deviation: float = 3.0
    # Single precision resolves neither a larger ratio of row penalties nor slow convergence.
    max_single_grading: float = 100.0
    max_single_iterations: int = 100
    # Degenerate problems converge sublinearly. They stall once the objective changes by less than
    # stall_ratio · tol between checkpoints. A penalty that follows graded weights is slow for
    # constrained low-weight rows, so from the first checkpoint on it follows the multiplier.
    checkpoint_interval: int = 200
    stall_ratio: float = 100.0


OPTIONS = SplittingOptions()


class SplittingIterate(NamedTuple):
    """Z, its eigenpairs after the congruence, its projection X, and the residual Y − X."""

    state: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    primal: np.ndarray
    residual: np.ndarray
    residual_norm: float

    def compute_diagonal_multipliers(self) -> np.ndarray:
        """Return the diagonal of S/ρ."""
        return (self.primal.diagonal() - self.state.diagonal()).real


class SplittingOperator:
    """Evaluates Y = prox(2X − Z) at the projection X of Z. A solution has Y = X.

    Attributes:
        penalty: p.
        roots: The congruence, √p up to a factor, as a column.
        weight_ratios: weights/ρ.
        slopes: The derivative of the entrywise step, where no bound is active.
    """

    def __init__(self, problem: RepairProblem, penalty: np.ndarray, dtype: np.dtype) -> None:
        self.penalty = penalty
        self.grading = penalty.max() / penalty.min()
        self.dtype = dtype if self.grading <= OPTIONS.max_single_grading else problem.target.dtype
        real_dtype = np.finfo(self.dtype).dtype
        self.roots = np.sqrt(penalty / penalty.max()).astype(real_dtype)[:, None]
        self.weight_ratios = problem.weights / penalty / penalty[:, None]
        slopes = np.where(problem.fixed, 0, 1 / (1 + self.weight_ratios))
        self.slopes = slopes.astype(real_dtype)
        intercepts = np.where(problem.fixed, 1, slopes * self.weight_ratios) * problem.target
        self._intercepts = intercepts.astype(self.dtype)
        self.bounds = [bound.astype(real_dtype) for bound in problem.bounds or ()]
        self._null_basis = None
        if problem.null_vectors is not None:
            self._null_basis = np.linalg.qr(problem.null_vectors / self.roots)[0]

    def evaluate(self, state: np.ndarray) -> SplittingIterate:
        state = state.astype(self.dtype, copy=False)
        scaled = state if self.grading == 1 else state * self.roots * self.roots.T
        values, vectors = compute_eigenpairs(self._restrict_to_face(scaled), self.grading)
        # X = Z + the negative part is cheaper and more accurate if that part is the smaller one.
        is_ungraded = self.grading <= OPTIONS.max_single_grading
        from_negative = self._null_basis is None and is_ungraded and values.sum() > 0
        part = (values < 0) == from_negative
        primal = compute_gram(vectors[:, part] * np.sqrt(abs(values[part])) / self.roots)
        if from_negative:
            primal += state
        residual = 2 * primal - state
        residual *= self.slopes
        residual += self._intercepts
        if self.bounds:
            residual.clip(*self.bounds, out=residual)
        residual -= primal
        norm = float(np.linalg.norm(residual))
        return SplittingIterate(state, values, vectors, primal, residual, norm)

    def compute_factors(self, iterate: SplittingIterate) -> tuple[np.ndarray, np.ndarray]:
        """Return U and N in double precision, with X = UUᴴ and S/ρ = NNᴴ on the face."""
        factor = iterate.vectors * (np.sqrt(abs(iterate.values), dtype=float) / self.roots)
        return factor[:, iterate.values > 0], factor[:, iterate.values < 0]

    def compute_multiplier(self, iterate: SplittingIterate) -> np.ndarray:
        """Return S in double precision. It is positive semidefinite on the face."""
        scaled_multiplier = compute_gram(self.compute_factors(iterate)[1])
        if self._null_basis is not None:
            metric = np.outer(self.roots.astype(float), self.roots)
            scaled = iterate.state * metric
            scaled_multiplier += (self._restrict_to_face(scaled) - scaled) / metric
        return scaled_multiplier * self.penalty * self.penalty[:, None]

    def _restrict_to_face(self, scaled: np.ndarray) -> np.ndarray:
        if self._null_basis is None:
            return scaled
        basis = self._null_basis.astype(scaled.dtype)
        scaled = scaled - basis @ (conjugate_transpose(basis) @ scaled)
        return scaled - (scaled @ basis) @ conjugate_transpose(basis)
