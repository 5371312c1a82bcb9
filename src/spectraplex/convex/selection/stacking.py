"""Stacked regression (Breiman, Machine Learning 24, 1996) on leave-one-out predictions."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.criteria import LeaveOneOut, compute_rms
from spectraplex.convex.selection.options import EXACT_ERROR, SelectionOptions
from spectraplex.convex.selection.smoother import HomogeneousSmoother, KernelSmoother
from spectraplex.convex.solver.model import PackedModel


class EnsembleMember(NamedTuple):
    model: PackedModel | KernelSmoother | HomogeneousSmoother
    validation: LeaveOneOut
    optimism: float  # in nats: what its leave-one-out error omits


class Ensemble(NamedTuple):
    """A convex combination of members, in decreasing order of weight."""

    members: list[EnsembleMember]
    weights: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.weights @ [member.model.predict(X) for member in self.members]

    @property
    def optimism(self) -> float:
        return float(self.weights @ [member.optimism for member in self.members])

    @property
    def validation(self) -> LeaveOneOut:
        arrays = np.array([member.validation for member in self.members])
        return LeaveOneOut(*np.tensordot(self.weights, arrays, 1))


def stack_members(
    members: list[EnsembleMember], sample: Subsample, options: SelectionOptions
) -> Ensemble:
    """Minimize the leave-one-out error over the simplex, and shrink toward the first member.

    The first member is the best structure. If it is the true one, the other weights only fit noise,
    so they count by the posterior probability that they improve on it.
    """
    row_count = len(sample.y)
    residuals = np.array([member.validation.held_out - sample.y for member in members])
    residuals *= np.exp([[member.optimism / row_count] for member in members])
    errors = np.sqrt(residuals**2 @ sample.capped_weights) + EXACT_ERROR
    # With the weights' sum as one more equation, the solution is proportional to the minimizer.
    design = (residuals * np.sqrt(sample.capped_weights)).T / errors
    ridge = np.sqrt(options.stacking_ridge) * np.eye(len(members))
    system = np.vstack([design, ridge, errors.min() / errors])
    target = np.arange(len(system)) == len(system) - 1
    weights = nnls(system, target, maxiter=100 * len(members))[0] / errors
    weights /= weights.sum()
    stacked_error = compute_rms(weights @ residuals, sample.capped_weights) + EXACT_ERROR
    gain = row_count * np.log(errors[0] / stacked_error)
    probability = expit(gain / options.averaging_penalty - 1)
    first = members[0].model
    is_affine = isinstance(first, PackedModel) and first.structure.n_entries == 1
    if is_affine and gain < options.affine_margin / row_count:
        probability = 0.0
    weights *= probability
    weights[0] += 1 - probability
    order = np.argsort(-weights, kind="stable")
    order = order[weights[order] > 0.01 * weights.max()]
    return Ensemble([members[index] for index in order], weights[order] / weights[order].sum())
