"""Distances between images of the spectraplex: τ₀², τ²(X, R) and the constants of Proposition 2.

Each distance is a lower bound from a separating hyperplane with normal u. It is therefore valid
at any iterate, and within the solver's tolerance of the true value at convergence.
"""

import math

import numpy as np
from scipy.linalg import block_diag

from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.dense import Dense
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import Equalities, TraceProblem
from spectraplex.psd.solver import SolverOptions, solve

_SOLVER_OPTIONS = SolverOptions(tol=1e-7, check_identifiability=False)
# Proposition 2 holds for every ζ > 1, and Corollary 1 uses this value.
_ZETA = 2.0
# A smaller ratio of the extreme eigenvalues may be rounding error.
_DEFINITENESS_RTOL = 1e-12


class _BlockDifference(Design):
    """X(A) − X(B) for the diagonal blocks A and B of a 2m × 2m matrix."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.n_rows = design.n_rows
        self.size = 2 * design.size
        self.dtype = design.dtype

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        half = self.design.size
        return self.design._apply(matrix[:half, :half] - matrix[half:, half:])

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        block = self.design._adjoint(vector)
        return block_diag(block, -block)


def compute_distance_from_origin(design: Design) -> tuple[float, np.ndarray]:
    """Return τ₀² of equation (13), and the point X(Δ) that attains it."""
    u = _find_minimum_norm_point(design, 1.0)
    return _compute_squared_distance(float(np.linalg.eigvalsh(design._adjoint(u))[0]), u), u


def compute_separation(design: Design, ratio: float) -> float:
    """Return τ²(X, R) of Condition 1: the minimum of ‖X(A − B)‖²/n for tr A = R and tr B = 1."""
    if ratio == 1:
        return 0.0
    signs = np.diag(np.repeat([1, -1], design.size)).astype(design.dtype)
    trace_difference = Equalities(Dense(signs[None]), np.array([ratio - 1.0]))
    u = _find_minimum_norm_point(_BlockDifference(design), ratio + 1, trace_difference)
    lowest, highest = np.linalg.eigvalsh(design._adjoint(u))[[0, -1]]
    return _compute_squared_distance(float(ratio * lowest - highest), u)


def compute_condition_constants(design: Design, nearest_point: np.ndarray) -> tuple[float, float]:
    """Return R* and τ*² of Proposition 2, or (inf, 0) if no vector a makes X*(a) definite.

    For PSD rows a is constant, as in Corollary 1. Otherwise it is the better of the rows' traces
    and `nearest_point`, which comes from `compute_distance_from_origin`.
    """
    constants = [(math.inf, 0.0)]
    vectors = (
        [np.ones(design.n_rows)] if design.psd_rows else [design.compute_traces(), nearest_point]
    )
    for a in vectors:
        lowest, highest = np.linalg.eigvalsh(design._adjoint(a))[[0, -1]].tolist()
        if lowest > _DEFINITENESS_RTOL * highest:
            tau_star_squared = (_ZETA - 1) ** 2 * _compute_squared_distance(highest, a)
            constants.append((_ZETA * highest / lowest, tau_star_squared))
    return min(constants)


def _find_minimum_norm_point(
    design: Design, trace: float, equalities: Equalities | None = None
) -> np.ndarray:
    """Return the X(Δ) of least norm over the PSD matrices Δ that meet the constraints."""
    data = create_measurements(design, np.zeros(design.n_rows))
    problem = TraceProblem(data, trace=trace, equalities=equalities)
    return solve(problem, None, _SOLVER_OPTIONS).measure(design)


def _compute_squared_distance(margin: float, u: np.ndarray) -> float:
    """Return distance²/n between two sets whose inner products with u differ by `margin`."""
    return margin**2 / float(u @ u) / len(u) if margin > 0 else 0.0
