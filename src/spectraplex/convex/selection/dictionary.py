"""Non-negative ridge regression on a dictionary of hyperbolas √((a·x - b)² + w²).

Each hyperbola is the largest eigenvalue of a 2 × 2 block. The problem is convex, so it finds
separable functions that a local search over many terms would miss.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import nnls

from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.criteria import LeaveOneOut
from spectraplex.convex.selection.smoother import compute_affine_basis
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.structure import ModelStructure

# w, in standard deviations of a·x.
HYPERBOLA_WIDTH = 0.5
# Relative to the squared norm of a row of the design.
RIDGE_PATH = 10.0 ** np.array([2, 1.3, 0.6, 0, -1, -2, -3.5, -5, -7])
# Non-negative least squares takes time as the cube of this number.
MAX_ATOM_COUNT = 300


def create_dictionary(X: np.ndarray, directions: np.ndarray, offset_count: int) -> np.ndarray:
    """Return the functions a·x - b, shape (atoms, columns), with b at quantiles of a·x."""
    std = (X @ directions.T).std(axis=0)
    directions = (directions[std > 0] / std[std > 0, None])[:MAX_ATOM_COUNT]
    offset_count = min(offset_count, MAX_ATOM_COUNT // max(len(directions), 1))
    levels = (np.arange(offset_count) + 0.5) / offset_count
    offsets = np.quantile(X @ directions.T, levels, axis=0)
    return np.column_stack([np.tile(directions, (offset_count, 1)), -offsets.ravel()])


def fit_ridge_path(
    dictionary: np.ndarray, sample: Subsample, ridges: Iterable[float] = RIDGE_PATH
) -> list[tuple[PackedModel, LeaveOneOut]]:
    """Fit for each of `ridges`, until the leave-one-out error has passed its minimum."""
    basis = compute_affine_basis(sample)
    atoms = np.hypot(sample.X @ dictionary[:, :-1].T + dictionary[:, -1], HYPERBOLA_WIDTH)
    design = basis.remove_trend(atoms)
    target = basis.remove_trend(sample.y)
    gram = design.T @ design
    fits = []
    errors = []
    for ridge in ridges if len(dictionary) else ():
        system = gram + ridge * (gram.trace() / len(target) + 1e-6) * np.eye(len(gram))
        factor = np.linalg.cholesky(system)
        projected = solve_triangular(factor, target @ design, lower=True)
        scales = nnls(factor.T, projected, maxiter=50 * len(gram))[0]
        active = np.flatnonzero(scales)
        if not len(active):
            continue
        solved = cho_solve(cho_factor(system[np.ix_(active, active)]), design[:, active].T)
        leverages = basis.leverages + np.vecdot(design[:, active], solved.T)
        fitted = sample.y + (design @ scales - target) / basis.root_weights
        validation = LeaveOneOut.from_linear_fit(fitted, sample.y, leverages)
        trend = basis.fit_trend(sample.y - atoms @ scales)
        fits.append((_create_model(dictionary[active], scales[active], trend), validation))
        errors.append(sample.weights @ (validation.held_out - sample.y) ** 2)
        if min(errors[-2:]) > min(errors):
            break
    return fits


def _create_model(atoms: np.ndarray, scales: np.ndarray, trend: np.ndarray) -> PackedModel:
    """Write the scaled hyperbolas as blocks [[t, w], [w, -t]], and add `trend` to the first."""
    blocks = np.zeros((len(atoms), 3, len(trend)))
    blocks[:, 0] = scales[:, None] * atoms
    blocks[:, 1, -1] = scales * HYPERBOLA_WIDTH
    blocks[:, 2] = -blocks[:, 0]
    blocks[0, ::2] += trend
    structure = ModelStructure(len(atoms), 1, 2)
    return PackedModel(structure, blocks.reshape(-1, len(trend)), np.zeros(len(atoms)))
