import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import Choi, Operator, SuperOp, process_fidelity

import spectraplex as sx
from benchmarks.baselines.process import (
    apply_process,
    compute_process_fidelity,
    make_noisy_process,
    prepare_state,
    sample_process_counts,
)
from benchmarks.baselines.tomography import (
    EIGENBASES,
    compute_probabilities,
    compute_trace_distance,
    format_counts,
)
from spectraplex.psd.tomography.reading import read_process_experiment
from spectraplex.psd.tomography.trace_preservation import PartialTrace
from spectraplex.tomography import fit_process

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Solution may be inaccurate")


def simulate_process(qubit_count, shots, alphabet="01+r"):
    rng = np.random.default_rng(0)
    choi, unitary = make_noisy_process(qubit_count, rng, damping=0.1)
    return sample_process_counts(choi, shots, rng, alphabet), choi, unitary


def assert_physical(choi):
    size = round(len(choi) ** 0.5)
    assert np.linalg.eigvalsh(choi)[0] > -1e-12
    reduced = choi.reshape((size,) * 4).trace(axis1=1, axis2=3)
    np.testing.assert_allclose(reduced, np.eye(size), atol=1e-12)


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(("shots", "alphabet"), [(3, "01+r"), (200, "01+-rl")])
def test_fit_matches_cvxpy(shots, alphabet, weighted):
    counts, _, _ = simulate_process(1, shots, alphabet)
    choi = cp.Variable((4, 4), hermitian=True)
    terms = []
    for (letter, basis), row in counts.items():
        for bit, bra in zip("01", EIGENBASES[basis], strict=True):
            effect = np.kron(prepare_state(letter).T, np.outer(bra.conj(), bra))
            probability = cp.real(cp.trace(effect @ choi))
            if not weighted:
                terms.append(shots * cp.square(probability - row.get(bit, 0) / shots))
            elif bit in row:
                terms.append(-row[bit] * cp.log(probability))
    constraints = [choi >> 0, cp.partial_trace(choi, (2, 2), 1) == np.eye(2)]
    minimum = cp.Problem(cp.Minimize(sum(terms)), constraints).solve("CLARABEL")
    choi.value = fit_process(counts, weighted).choi
    assert_physical(choi.value)
    assert sum(terms).value == pytest.approx(minimum, abs=0.01)


def test_two_qubits_with_readout_errors_from_a_frame():
    counts, choi, unitary = simulate_process(2, 1)
    readout = np.array([[[0.98, 0.1], [0.02, 0.9]], [[0.85, 0.03], [0.15, 0.97]]])
    rows = []
    for letters in {letters for letters, _ in counts}:
        probabilities = compute_probabilities(apply_process(choi, prepare_state(letters)))
        for basis, row in format_counts(1e10 * probabilities @ np.kron(*readout).T).items():
            rows += [(letters, basis, *cell) for cell in row.items()]
    frame = pd.DataFrame(rows, columns=["preparation", "basis", "outcome", "count"])
    process = fit_process(frame, readout=readout)
    assert compute_trace_distance(process.choi, choi) < 1e-4
    expected = process_fidelity(Choi(choi), Operator(unitary))
    for target in (unitary, Choi(Operator(unitary)).data, SuperOp(Operator(unitary))):
        assert process.fidelity(target) == pytest.approx(expected, abs=1e-5)
    assert process.labels[6] == "01→10"


@pytest.mark.parametrize("tol", [1.0, 1e-3])
def test_gap_bounds_the_excess(tol):
    counts, _, _ = simulate_process(2, 10_000)
    report = fit_process(counts, tol=tol).report
    excess = report.objective - fit_process(counts, tol=1e-6).report.objective
    assert 0 < excess <= report.gap < 1000 * tol


def test_fidelity_interval_covers_without_being_wide():
    rng = np.random.default_rng(0)
    choi, unitary = make_noisy_process(1, rng)
    runs = (sample_process_counts(choi, 1000, rng) for _ in range(40))
    lower, upper = np.transpose([fit_process(counts).fidelity_interval(unitary) for counts in runs])
    expected = compute_process_fidelity(choi, unitary)
    assert np.mean((lower <= expected) & (expected <= upper)) >= 0.9
    assert np.mean(upper - lower) < 0.08


@pytest.mark.parametrize("shots", [5, 1000, 100_000])
def test_three_qubits_converge(shots):
    rng = np.random.default_rng(0)
    choi, _ = make_noisy_process(3, rng, depolarizing=0.0, damping=0.0)
    process = fit_process(sample_process_counts(choi, shots, rng))
    assert process.report.converged
    assert_physical(process.choi)


def test_automatic_rank_finds_a_depolarized_unitary():
    rng = np.random.default_rng(0)
    choi, _ = make_noisy_process(2, rng, depolarizing=0.05, damping=0.0)
    process = fit_process(sample_process_counts(choi, 1000, rng), max_rank="auto")
    assert_physical(process.choi)
    assert process.report.rank == 1
    assert process.white_noise == pytest.approx(0.05, abs=0.005)


def test_interval_for_a_noisy_target():
    counts, choi, _ = simulate_process(1, 2000)
    target = 0.7 * choi + 0.3 * np.eye(4) / 2
    lower, upper = fit_process(counts).fidelity_interval(target)
    assert lower <= process_fidelity(Choi(choi), Choi(target)) <= upper < lower + 0.15


def test_incomplete_preparations_are_reported_and_the_result_is_physical():
    with pytest.warns(sx.IdentifiabilityWarning, match="6 settings"):
        process = fit_process(simulate_process(1, 500, "01")[0])
    assert_physical(process.choi)


def test_transposition_contradicts_every_process():
    counts = simulate_process(1, 500, "01+-rl")[0]
    swap = str.maketrans("rl", "lr")
    with pytest.warns(sx.tomography.GoodnessOfFitWarning):
        fit_process(
            {(letter.translate(swap), basis): row for (letter, basis), row in counts.items()}
        )


def test_adjoints_and_factor_products():
    rng = np.random.default_rng(0)
    assignment = rng.dirichlet(np.ones(4), 4).T
    settings = read_process_experiment(simulate_process(2, 5)[0], assignment).design
    for design in (settings, PartialTrace(16, 2)):
        matrix = rng.standard_normal((16, 32)).view(complex)
        vector = rng.standard_normal(len(design))
        expected = np.vdot(design.adjoint(vector), matrix).real
        assert vector @ design.apply(matrix) == pytest.approx(expected)
        factor, direction = rng.standard_normal((2, 16, 6)).view(complex)
        terms = [2 * factor @ direction.conj().T, direction @ direction.conj().T]
        np.testing.assert_allclose(
            design.along(factor, direction), [*map(design.apply, terms)], atol=1e-12
        )
        np.testing.assert_allclose(design.pull(vector, factor), design.adjoint(vector) @ factor)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"X": {"0": 1}}, "a preparation and a basis"),
        ({("H", "X"): {"0": 1}}, r"0, 1, \+, -, r and l"),
        ({("0" * 7, "X" * 7): {"0": 1}}, "limit is 12"),
        ({("0", "X"): {"0": None}}, "finite"),
    ],
)
def test_invalid_counts(counts, message):
    with pytest.raises(ValueError, match=message):
        fit_process(counts)


@pytest.mark.parametrize(
    ("target", "message"),
    [(np.eye(3), "2 × 2 unitary"), (np.diag([2**0.5, 0]), "preserve"), (np.eye(4) / 4, "preserve")],
)
def test_invalid_targets(target, message):
    with pytest.raises(ValueError, match=message):
        fit_process(simulate_process(1, 100)[0]).fidelity(target)
