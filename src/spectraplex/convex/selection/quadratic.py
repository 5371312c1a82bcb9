"""A start for the quadratic term, from linear least squares."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.structure import ModelStructure, get_triangle_indices, lift_features


def solve_quadratic(sample: Subsample, columns: np.ndarray) -> PackedModel:
    """Fit an affine function plus a quadratic form in `columns`, and project it on the PSD cone."""
    first, second = get_triangle_indices(len(columns))
    column_count = sample.X.shape[1] + 1
    sample = sample.take_rows(4 * (len(first) + column_count) + 1000)
    X = sample.X[:, columns]
    lifted = lift_features(sample.X, column_count)
    root_weights = np.sqrt(sample.weights)
    design = np.hstack([X[:, first] * X[:, second], lifted]) * root_weights[:, None]
    gram = design.T @ design
    gram.flat[:: len(gram) + 1] += 1e-11 * gram.diagonal().max()
    solution = cho_solve(cho_factor(gram), (sample.y * root_weights) @ design)
    hessian = np.zeros((len(columns), len(columns)))
    hessian[first, second] = solution[: len(first)]
    values, vectors = np.linalg.eigh(hessian + hessian.T)
    # A zero row of the factor would be a stationary point.
    values = np.maximum(values, -0.01 * values)
    factor = np.zeros((len(columns), column_count))
    factor[:, columns] = (vectors * np.sqrt(values)).T[::-1]
    residuals = sample.y - ((lifted @ factor.T) ** 2).sum(axis=1) / 2
    affine = np.linalg.lstsq(design[:, len(first) :], residuals * root_weights, rcond=1e-8)[0]
    model = PackedModel(ModelStructure(1, 1, 1), affine[None], np.zeros(1))
    return model.with_quadratic_factor(factor)
