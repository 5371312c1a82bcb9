"""The data of `spectraplex demo` and `spectraplex samples`."""

import functools
import itertools

import numpy as np
import pandas as pd

# Row b of each matrix is the conjugate of the eigenvector for outcome bit b.
_EIGENBASES = {
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, -1j], [1, 1j]]) / np.sqrt(2),
    "Z": np.eye(2),
}
COST_MINIMIZER = np.array([0.6, -0.4])


def compute_cost(points: np.ndarray) -> np.ndarray:
    """Return a convex function of two variables, with a kink at its minimum."""
    offset = points - COST_MINIMIZER
    return 1 + np.hypot(offset[..., 0], 2 * offset[..., 1]) + 0.3 * offset.sum(axis=-1) ** 2


def make_cost_table(rng: np.random.Generator, row_count: int, noise: float) -> pd.DataFrame:
    points = rng.uniform(-2, 2, (row_count, 2))
    observed = compute_cost(points) + noise * rng.standard_normal(row_count)
    return pd.DataFrame({"a": points[:, 0], "b": points[:, 1], "cost": observed})


def make_drag_table(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Return a wing's drag, which is convex in logarithms, with 1% noise."""
    reynolds = 10 ** rng.uniform(5.5, 7, row_count)
    thickness = rng.uniform(0.08, 0.16, row_count)
    lift = rng.uniform(0.1, 1.2, row_count)
    friction = 0.1 * reynolds**-0.2 * (1 + 2 * thickness + 60 * thickness**4)
    drag = (friction + 0.002 * lift**4 / thickness**0.5) * np.exp(rng.normal(0, 0.01, row_count))
    return pd.DataFrame({"reynolds": reynolds, "thickness": thickness, "lift": lift, "drag": drag})


def make_support_table(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Return noisy support values of the convex hull of a ball and a point."""
    directions = rng.standard_normal((row_count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    support = np.maximum(1, -3 * directions[:, 2]) + rng.normal(0, 0.02, row_count)
    return pd.DataFrame(directions, columns=["u1", "u2", "u3"]).assign(support=support)


def make_measurements(
    rng: np.random.Generator, row_count: int, size: int, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows z, measurements zᵀΣz with noise of 0.1, and Σ."""
    factor = rng.standard_normal((size, rank))
    Z = rng.standard_normal((row_count, size))
    return Z, ((Z @ factor) ** 2).sum(axis=1) + rng.normal(0, 0.1, row_count), factor @ factor.T


def make_counts_table(rng: np.random.Generator, state: np.ndarray, shots: int) -> pd.DataFrame:
    """Return counts in every Pauli basis of a state vector mixed with 5% of white noise."""
    n_qubits = len(state).bit_length() - 1
    rows = []
    for basis in itertools.product("XYZ", repeat=n_qubits):
        rotation = functools.reduce(np.kron, [_EIGENBASES[letter] for letter in basis])
        counts = rng.multinomial(shots, 0.95 * np.abs(rotation @ state) ** 2 + 0.05 / len(state))
        rows += [("".join(basis), f"{bits:0{n_qubits}b}", n) for bits, n in enumerate(counts)]
    return pd.DataFrame(rows, columns=["basis", "outcome", "count"])
