"""Simulated state tomography, with Qiskit Experiments and maximum likelihood as baselines."""

import functools
import itertools

import numpy as np
from scipy.optimize import minimize

from benchmarks.baselines import Array

# Row b of each matrix is the conjugate of the eigenvector for outcome bit b.
EIGENBASES = {
    "Z": np.eye(2),
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, -1j], [1, 1j]]) / np.sqrt(2),
}


def simulate_pauli_counts(qubit_count: int, shots: int = 1000, seed: int = 0, mixing: float = 0.05):
    """A random pure state with white noise: its counts in all 3^q bases, and the state."""
    rng = np.random.default_rng(seed)
    size = 2**qubit_count
    vector = rng.standard_normal(size) + 1j * rng.standard_normal(size)
    vector /= np.linalg.norm(vector)
    counts = draw_counts(rng, vector, mixing, choose_bases(rng, qubit_count), shots)
    return counts, add_white_noise(vector, mixing)


def fit_qiskit(counts: dict[str, dict[str, int]], fitter: str = "cvxpy_gaussian_lstsq") -> Array:
    """The state from one of Qiskit Experiments' fitters; "linear_inversion" is its default."""
    from qiskit_experiments.library.tomography import basis, fitters

    qubit_count = len(next(iter(counts)))
    outcomes = np.zeros((1, len(counts), 2**qubit_count), dtype=int)
    for row, basis_counts in enumerate(counts.values()):
        outcomes[0, row, [int(bits, 2) for bits in basis_counts]] = list(basis_counts.values())
    settings = np.array([["ZXY".index(letter) for letter in name[::-1]] for name in counts])
    matrices, _ = getattr(fitters, fitter)(
        outcomes,
        outcomes[0].sum(axis=1),
        settings,
        np.zeros((len(counts), 0), dtype=int),
        measurement_basis=basis.PauliMeasurementBasis(),
    )
    return np.reshape(matrices, (2**qubit_count, 2**qubit_count))


def draw_unit_vector(rng, size):
    vector = rng.standard_normal(2 * size).view(complex)
    return vector / np.linalg.norm(vector)


def add_white_noise(vector, mixing):
    size = len(vector)
    return (1 - mixing) * np.outer(vector, vector.conj()) + mixing * np.eye(size) / size


def choose_bases(rng, qubit_count, count=None):
    """All the Pauli bases, or a random subset of `count`."""
    bases = ["".join(letters) for letters in itertools.product("XYZ", repeat=qubit_count)]
    return bases if count is None else rng.choice(bases, count, replace=False).tolist()


def draw_counts(rng, vector, mixing, bases, shots):
    """Counts of a pure state with white noise."""
    counts = {}
    for basis in bases:
        rotated = vector
        for axis, letter in enumerate(basis):
            rotated = EIGENBASES[letter] @ rotated.reshape(2**axis, 2, -1)
        probabilities = (1 - mixing) * np.abs(rotated.ravel()) ** 2 + mixing / len(vector)
        outcome_counts = rng.multinomial(shots, probabilities / probabilities.sum())
        counts[basis] = {
            f"{i:0{len(basis)}b}": int(outcome_counts[i]) for i in np.flatnonzero(outcome_counts)
        }
    return counts


def compute_trace_distance(left, right):
    return np.abs(np.linalg.eigvalsh(left - right)).sum() / 2


PAULI_EFFECTS = np.array([np.outer(row.conj(), row) for name in "XYZ" for row in EIGENBASES[name]])


def compute_probabilities(state: Array) -> Array:
    """Return shape (3^q, 2^q), with the bases in the order of itertools.product("XYZ")."""
    q = len(state).bit_length() - 1
    tensor = state.reshape((2,) * 2 * q).transpose(np.arange(2 * q).reshape(2, q).T.ravel())
    for _ in range(q):
        tensor = np.tensordot(tensor, PAULI_EFFECTS.conj(), ((0, 1), (1, 2)))
    order = np.arange(2 * q).reshape(q, 2).T.ravel()
    return tensor.real.reshape((3, 2) * q).transpose(order).reshape(3**q, 2**q)


def sum_effects(weights: Array) -> Array:
    """The adjoint of compute_probabilities."""
    q = weights.shape[1].bit_length() - 1
    tensor = weights.reshape((3,) * q + (2,) * q)
    tensor = tensor.transpose(np.arange(2 * q).reshape(2, q).T.ravel()).reshape((6,) * q)
    for _ in range(q):
        tensor = np.tensordot(tensor, PAULI_EFFECTS, (0, 0))
    return tensor.transpose(np.arange(2 * q).reshape(q, 2).T.ravel()).reshape(2**q, 2**q)


def make_noisy_state(kind: str, qubit_count: int, rng) -> tuple[Array, Array]:
    """Return the state and its ideal vector. `kind` is "random" or "ghz", then "_pure", "_white"
    (5% white noise) or "_local" (2% damping and 2% dephasing on each qubit)."""
    size, (target, noise) = 2**qubit_count, kind.split("_")
    vector = rng.standard_normal(size) + 1j * rng.standard_normal(size)
    if target == "ghz":
        vector = np.isin(np.arange(size), [0, size - 1]).astype(complex)
    vector /= np.linalg.norm(vector)
    state = np.outer(vector, vector.conj())
    if noise == "white":
        state = 0.95 * state + 0.05 * np.eye(size) / size
    kraus = [np.diag([0.98**0.5, 0.98]), [[0, 0.14], [0, 0]], 0.02**0.5 * np.diag([1, -1])]
    for index in range(qubit_count * (noise == "local")):
        before, after = np.eye(2**index), np.eye(size >> index + 1)
        operators = [functools.reduce(np.kron, (before, K, after)) for K in kraus]
        state = sum(K @ state @ K.T for K in operators)
    return state, vector


def sample_counts(state: Array, shots: int | Array, rng) -> Array:
    """`shots` is one number, or one for each basis."""
    probabilities = compute_probabilities(state).clip(0)
    return rng.multinomial(shots, probabilities / probabilities.sum(axis=1, keepdims=True))


def format_counts(counts: Array) -> dict[str, dict[str, int]]:
    q = counts.shape[1].bit_length() - 1
    return {
        "".join(basis): {format(index, f"0{q}b"): int(row[index]) for index in np.flatnonzero(row)}
        for basis, row in zip(itertools.product("XYZ", repeat=q), counts, strict=True)
        if row.any()
    }


def fit_maximum_likelihood(counts: Array) -> Array:
    """Return the maximum-likelihood state, by SciPy's L-BFGS on a full complex factor."""
    size, frequencies = counts.shape[1], counts / counts.sum()

    def evaluate_loss(x):
        factor = x.view(complex).reshape(size, size)
        probabilities = np.maximum(compute_probabilities(factor @ factor.conj().T), 1e-300)
        gradient = 2 * (factor - sum_effects(frequencies / probabilities) @ factor)
        return x @ x - np.vdot(frequencies, np.log(probabilities)), gradient.ravel().view(float)

    start = (np.eye(size, dtype=complex) / size**0.5).ravel().view(float)
    options = {"maxiter": 2000, "ftol": 1e-12, "gtol": 0}
    x = minimize(evaluate_loss, start, jac=True, method="L-BFGS-B", options=options).x
    factor = x.view(complex).reshape(size, size) / np.linalg.norm(x)
    return factor @ factor.conj().T
