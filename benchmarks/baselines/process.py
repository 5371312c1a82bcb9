"""Simulated process tomography and Qiskit's fit of it, built without the library."""

import functools
import itertools

import numpy as np
from scipy.stats import unitary_group

from benchmarks.baselines.tomography import format_counts, sample_counts

# The first four are in the order of Qiskit's PauliPreparationBasis.
PREPARATIONS = {"0": [1, 0], "1": [0, 1], "+": [1, 1], "r": [1, 1j], "-": [1, -1], "l": [1, -1j]}


def make_noisy_process(qubit_count, rng, depolarizing=0.02, damping=0.02):
    """Return the Choi matrix of a random unitary followed by noise, and the unitary."""
    size = 2**qubit_count
    unitary = unitary_group.rvs(size, random_state=rng)
    damping_kraus = [np.diag([1, (1 - damping) ** 0.5]), np.array([[0, damping**0.5], [0, 0]])]
    products = itertools.product(damping_kraus, repeat=qubit_count)
    rows = np.array([(functools.reduce(np.kron, kraus) @ unitary).T.ravel() for kraus in products])
    choi = (1 - depolarizing) * rows.T @ rows.conj() + depolarizing * np.eye(size**2) / size
    return choi, unitary


def prepare_state(letters):
    vector = functools.reduce(np.kron, (np.array(PREPARATIONS[letter]) for letter in letters))
    return np.outer(vector, vector.conj()) / np.vdot(vector, vector).real


def apply_process(choi, state):
    return np.einsum("ij,iajb->ab", state, choi.reshape((len(state), len(choi) // len(state)) * 2))


def sample_process_counts(choi, shots, rng, alphabet="01+r"):
    """Return the counts of every preparation and basis, as `fit_process` takes them."""
    counts = {}
    for letters in itertools.product(alphabet, repeat=len(choi).bit_length() // 2):
        table = sample_counts(apply_process(choi, prepare_state(letters)), shots, rng)
        counts |= {("".join(letters), basis): row for basis, row in format_counts(table).items()}
    return counts


def compute_process_fidelity(choi, unitary):
    vector = unitary.T.ravel()
    return np.vdot(vector, choi @ vector).real / len(unitary) ** 2


def fit_qiskit_process(counts):
    """Return the Choi matrix from Qiskit Experiments' `cvxpy_gaussian_lstsq`."""
    from qiskit_experiments.library.tomography import basis, fitters

    size = 2 ** len(next(iter(counts))[1])
    outcomes = np.zeros((1, len(counts), size), dtype=int)
    for row, setting_counts in enumerate(counts.values()):
        outcomes[0, row, [int(bits, 2) for bits in setting_counts]] = list(setting_counts.values())
    matrices, _ = fitters.cvxpy_gaussian_lstsq(
        outcomes,
        outcomes[0].sum(axis=1),
        np.array([["ZXY".index(letter) for letter in name[::-1]] for _, name in counts]),
        np.array([["01+r".index(letter) for letter in name[::-1]] for name, _ in counts]),
        measurement_basis=basis.PauliMeasurementBasis(),
        preparation_basis=basis.PauliPreparationBasis(),
    )
    return np.reshape(matrices, (size**2, size**2))
