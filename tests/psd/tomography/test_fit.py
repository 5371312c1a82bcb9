import functools
import itertools
import pickle
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning

import spectraplex as sx
from benchmarks.baselines.tomography import (
    EIGENBASES,
    add_white_noise,
    choose_bases,
    compute_probabilities,
    compute_trace_distance,
    draw_counts,
    draw_unit_vector,
    fit_maximum_likelihood,
    format_counts,
    make_noisy_state,
    sample_counts,
    simulate_pauli_counts,
)
from spectraplex.tomography import GoodnessOfFitWarning, fit_state

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PAULIS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": np.diag([1, -1])}
JONES = {"H": [1, 0], "V": [0, 1], "D": [1, 1], "A": [1, -1], "R": [1, -1j], "L": [1, 1j]}
READOUT = np.array([[[0.98, 0.1], [0.02, 0.9]], [[0.85, 0.03], [0.15, 0.97]], np.eye(2)])


def build_kron(factors):
    return functools.reduce(np.kron, map(np.array, factors))


def build_effects(basis, readout):
    rows = build_kron(EIGENBASES[letter] for letter in basis)
    return np.einsum("ot,ti,tj->oij", build_kron(readout), rows.conj(), rows)


def compute_exact_counts(state, readout, shots=1e9):
    qubit_count = len(readout)
    probabilities = {
        basis: np.einsum("oij,ji->o", build_effects(basis, readout), state).real
        for basis in choose_bases(None, qubit_count)
    }
    return {
        b: {f"{o:0{qubit_count}b}": shots * p for o, p in enumerate(c)}
        for b, c in probabilities.items()
    }


@pytest.fixture
def state():
    return add_white_noise(draw_unit_vector(np.random.default_rng(0), 8), 0.1)


@pytest.mark.parametrize(("basis_count", "noisy"), [(9, False), (9, True), (6, True)])
def test_unweighted_is_least_squares_over_states(basis_count, noisy):
    rng = np.random.default_rng(basis_count)
    readout, vector, counts = (
        READOUT[:2] if noisy else [np.eye(2)] * 2,
        draw_unit_vector(rng, 4),
        {},
    )
    for basis in choose_bases(rng, 2, basis_count):
        counts |= draw_counts(rng, vector, 0, [basis], rng.integers(20, 200))
    rho = cp.Variable((4, 4), hermitian=True)
    total = sum(
        cp.square(
            cp.real(cp.trace(effect @ rho)) - observed.get(f"{o:02b}", 0) / sum(observed.values())
        )
        for basis, observed in counts.items()
        for o, effect in enumerate(build_effects(basis, readout))
    )
    minimum = cp.Problem(cp.Minimize(total), [rho >> 0, cp.real(cp.trace(rho)) == 1]).solve(
        "CLARABEL"
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = fit_state(counts, False, readout if noisy else None)
    rho.value = fit.matrix
    assert total.value == pytest.approx(minimum, rel=1e-4)
    assert fit.report.objective == pytest.approx(minimum / (8 * basis_count), rel=1e-4)
    assert np.linalg.eigvalsh(fit.matrix)[0] > -1e-14
    assert np.trace(fit.matrix) == pytest.approx(1, abs=1e-14)
    assert fit.purity == pytest.approx(np.trace(fit.matrix @ fit.matrix).real)


def test_readout_matrices_follow_the_qubit_order(state):
    counts = compute_exact_counts(state, READOUT)
    assert compute_trace_distance(fit_state(counts, readout=READOUT).matrix, state) < 1e-6
    assert compute_trace_distance(fit_state(counts, readout=READOUT[::-1]).matrix, state) > 0.02


@pytest.mark.parametrize("noisy", [False, True])
def test_expectation_values(state, noisy):
    def build_observable(letter, assignment):
        if letter == "I" or not noisy:
            return PAULIS[letter]
        plus, minus = build_effects(letter, [assignment])
        return plus - minus

    strings = ["".join(letters) for letters in itertools.product("IXYZ", repeat=3)][1:]
    means = {
        s: np.trace(build_kron(map(build_observable, s, READOUT, strict=True)) @ state)
        for s in strings
    }
    readout = READOUT if noisy else None
    assert compute_trace_distance(fit_state(means, readout=readout).matrix, state) < 1e-6
    frame = pd.DataFrame({"pauli": strings, "expectation": list(means.values()), "shots": 500})
    assert compute_trace_distance(fit_state(frame, readout=readout).matrix, state) < 1e-6


@pytest.mark.parametrize("letters", ["HVDARL", "HVDR"])
def test_projectors_with_an_unknown_rate(state, letters):
    vectors = {
        "".join(w): build_kron(JONES[c] for c in w) for w in itertools.product(letters, repeat=3)
    }
    counts = {w: 7e4 * (v.conj() @ state @ v / np.vdot(v, v)).real for w, v in vectors.items()}
    fit = fit_state(counts)
    assert compute_trace_distance(fit.matrix, state) < 1e-5
    assert fit.rate == pytest.approx(7e4)


def test_subset_of_bases_identifies_a_pure_state():
    rng = np.random.default_rng(0)
    vector = draw_unit_vector(rng, 32)
    fit = fit_state(draw_counts(rng, vector, 0.0, choose_bases(rng, 5, 30), 2000))
    assert fit.report.identified
    assert fit.fidelity(vector) > 0.97


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"ZZ": {"00": 500, "11": 500}}, "1 of the 9 bases"),
        ({"X": {"0": 600, "1": 400}, "Z": {"0": 700, "1": 300}}, "2 of the 3 bases"),
        ({"ZZ": 0.5, "XX": 0.2}, "2 of the 15 Pauli strings"),
        ({"H": 500, "V": 400, "D": 600}, "3 projectors"),
        ({"H": 500}, "1 projector"),
    ],
)
def test_too_few_measurements_are_reported(counts, message):
    with pytest.warns(sx.IdentifiabilityWarning, match=message):
        fit = fit_state(counts)
    assert fit.report.identified is False
    assert np.trace(fit.matrix) == pytest.approx(1)


def test_missing_basis_of_a_mixed_qubit_is_not_identified():
    state = np.kron(np.diag([1, 0]), np.eye(2) / 2)
    counts = {
        b: c for b, c in compute_exact_counts(state, [np.eye(2)] * 2, 1e4).items() if b[1] != "Y"
    }
    with pytest.warns(sx.IdentifiabilityWarning):
        fit_state({b: {o: round(n) for o, n in c.items()} for b, c in counts.items()})


def test_fit_at_max_iter_warns_and_is_physical():
    with pytest.warns(ConvergenceWarning):
        fit = fit_state(simulate_pauli_counts(3)[0], max_iter=1, tol=1e-9)
    assert np.linalg.eigvalsh(pickle.loads(pickle.dumps(fit)).matrix)[0] > -1e-14


@pytest.mark.parametrize("shots", [1, 30, 10_000])
@pytest.mark.parametrize("kind", ["random_pure", "random_local", "ghz_pure", "ghz_white"])
def test_default_maximizes_the_likelihood_with_a_valid_gap(kind, shots):
    rng = np.random.default_rng(shots)
    counts = sample_counts(make_noisy_state(kind, 3, rng)[0], shots, rng)
    fit = fit_state(format_counts(counts))
    actual, expected = (
        kl_div(counts, shots * compute_probabilities(matrix).clip(0)).sum()
        for matrix in (fit.matrix, fit_maximum_likelihood(counts))
    )
    assert actual < expected + 0.02
    assert fit.report.objective == pytest.approx(actual, abs=0.01)
    assert fit.report.objective - fit.report.gap <= expected + 1e-6
    assert fit.report.gap < 2
    assert fit.report.consistent


@pytest.mark.parametrize("max_iter", [1, 4, 8])
def test_gap_bounds_an_unconverged_fit(max_iter):
    rng = np.random.default_rng(0)
    counts = format_counts(sample_counts(make_noisy_state("ghz_local", 3, rng)[0], 10**5, rng))
    with pytest.warns(ConvergenceWarning):
        report = fit_state(counts, max_iter=max_iter).report
    excess = report.objective - fit_state(counts, tol=1e-8).report.objective
    assert 0 < excess <= report.gap


def test_full_assignment_matrix_models_crosstalk(state):
    assignment = 0.9 * build_kron(READOUT) + 0.1 * np.roll(np.eye(8), 3, axis=0)
    counts = format_counts(compute_probabilities(state) @ assignment.T * 1e12)
    assert compute_trace_distance(fit_state(counts, readout=assignment).matrix, state) < 1e-5


@pytest.mark.parametrize("scale", [1e-15, 1e-3])
def test_intensities_are_fitted_in_any_unit(scale):
    counts, _ = simulate_pauli_counts(2)
    fit = fit_state({b: {o: scale * n for o, n in row.items()} for b, row in counts.items()})
    assert compute_trace_distance(fit.matrix, fit_state(counts, tol=1e-8).matrix) < 1e-4
    assert fit.report.consistent is None


def test_rank_one_gives_a_pure_state():
    counts, truth = simulate_pauli_counts(3, mixing=0.0)
    fit = fit_state(counts, max_rank=1)
    assert fit.purity == pytest.approx(1)
    assert fit.fidelity(truth) > 0.999


@pytest.mark.parametrize(("kind", "max_ratio"), [("random_white", 0.5), ("ghz_local", 1.05)])
def test_automatic_rank_detects_only_white_noise(kind, max_ratio):
    rng = np.random.default_rng(0)
    truth, _ = make_noisy_state(kind, 4, rng)
    counts = format_counts(sample_counts(truth, 2000, rng))
    selected, full = (fit_state(counts, max_rank=rank) for rank in ("auto", None))
    distances = [compute_trace_distance(fit.matrix, truth) for fit in (selected, full)]
    assert distances[0] <= max_ratio * distances[1]
    assert selected.white_noise == pytest.approx(0.05 * (kind == "random_white"), abs=0.005)


@pytest.mark.parametrize("weighted", [True, False])
def test_reversed_outcome_bits_contradict_every_state(weighted):
    counts, _ = simulate_pauli_counts(3)
    assert fit_state(counts, weighted).report.reduced_chi_squared == pytest.approx(1, abs=0.3)
    reversed_counts = {b: {bits[::-1]: n for bits, n in row.items()} for b, row in counts.items()}
    with pytest.warns(GoodnessOfFitWarning, match="outcome bits"):
        report = fit_state(reversed_counts, weighted).report
    assert report.reduced_chi_squared > 10
    assert report.consistent is False


def test_reduced_chi_squared_has_its_closed_form():
    # The six counts of rate 200 have 6 − 4 degrees of freedom, and each misses its mean by 10 or 0.
    counts = {"H": 110, "V": 110, "D": 90, "A": 90, "R": 100, "L": 100}
    fit = fit_state(counts)
    assert fit.report.reduced_chi_squared == pytest.approx(2, rel=1e-3)
    np.testing.assert_allclose(fit.fitted, 100, rtol=1e-3)
    np.testing.assert_allclose(fit.residuals, [1, 1, -1, -1, 0, 0], atol=0.03)
    assert np.isnan(fit_state({b: {"0": 6, "1": 4} for b in "XYZ"}).report.reduced_chi_squared)


def test_trapped_ions(data_file):
    counts = pd.read_csv(data_file("tomography_ions.csv"))
    reference = np.load(data_file("tomography_ions_reference.npy"))
    plain = fit_state(counts, weighted=False)
    assert 2 * 216 * plain.report.objective == pytest.approx(0.07790247, abs=1e-7)
    assert compute_trace_distance(plain.matrix, reference) == pytest.approx(0.04712, abs=2e-5)
    assert compute_trace_distance(fit_state(counts).matrix, reference) < 1e-3


def test_superconducting_qubits(data_file):
    fit = fit_state(pd.read_csv(data_file("tomography_nairobi.csv")), weighted=False)
    assert 2 * 1296 * fit.report.objective == pytest.approx(0.01327811, abs=1e-7)
    target = np.load(data_file("tomography_nairobi_target.npy"))
    assert fit.fidelity(target) == pytest.approx(0.72401, abs=2e-5)


def test_photons(data_file):
    # Linear inversion of these counts has a negative eigenvalue far beyond shot noise.
    with pytest.warns(GoodnessOfFitWarning):
        fit = fit_state(pd.read_csv(data_file("tomography_photons.csv")), weighted=False)
    assert fit.fidelity(np.array([1, 0, 0, 1]) / 2**0.5) == pytest.approx(0.94807, abs=2e-5)
    assert fit.rate == pytest.approx(72_676, abs=1)
