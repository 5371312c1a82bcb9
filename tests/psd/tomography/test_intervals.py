import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import (
    DensityMatrix,
    Pauli,
    Statevector,
    concurrence,
    random_density_matrix,
    state_fidelity,
)

import spectraplex as sx
from benchmarks.baselines.tomography import (
    add_white_noise,
    choose_bases,
    draw_counts,
    draw_unit_vector,
    format_counts,
    make_noisy_state,
    sample_counts,
    simulate_pauli_counts,
)
from spectraplex.tomography import compute_concurrence, compute_purity, fit_state

BELL = np.array([1, 0, 0, 1]) / 2**0.5


def contains(interval, truth):
    return interval[0] <= truth <= interval[1]


def test_fidelity_is_qiskits():
    counts, truth = simulate_pauli_counts(2, mixing=0.3)
    fit, vector = fit_state(counts), draw_unit_vector(np.random.default_rng(1), 4)
    for target in (truth, vector, Statevector(vector), DensityMatrix(vector)):
        assert fit.fidelity(target) == pytest.approx(state_fidelity(fit.matrix, target), abs=1e-7)


@pytest.mark.parametrize(
    ("bell", "mixing", "shots"), [(False, 0.2, 300), (False, 0.004, 1000), (True, 0.002, 300)]
)
def test_the_interval_covers_the_truth_without_being_wide(bell, mixing, shots):
    rng = np.random.default_rng(0)
    vector = BELL if bell else draw_unit_vector(rng, 4)
    runs = (draw_counts(rng, vector, mixing, choose_bases(rng, 2), shots) for _ in range(200))
    intervals = np.array([fit_state(counts).fidelity_interval(vector) for counts in runs])
    assert sum(contains(interval, 1 - 0.75 * mixing) for interval in intervals) >= 180
    assert np.diff(intervals).mean() < 1.6 / shots**0.5


def test_the_interval_allows_for_readout_errors_and_unequal_shots():
    rng, readout = np.random.default_rng(0), np.array([[0.95, 0.15], [0.05, 0.85]])
    bloch, shots = {"X": 0.54, "Y": -0.72, "Z": 0.0}, {"X": 300, "Y": 2000, "Z": 50}
    target, covered_count = np.array([1, 0.6 - 0.8j]) / 2**0.5, 0
    for _ in range(100):
        drawn = {
            b: rng.multinomial(shots[b], readout @ [1 + r, 1 - r] / 2) for b, r in bloch.items()
        }
        fit = fit_state(
            {b: dict(zip("01", n, strict=True)) for b, n in drawn.items()}, True, [readout]
        )
        covered_count += contains(fit.fidelity_interval(target, 0.8), 0.95)
    assert 70 <= covered_count <= 95


def test_stabilizers_alone_bound_the_fidelity():
    frame = pd.DataFrame({"pauli": ["XX", "YY", "ZZ"], "expectation": [0.8, -0.8, 0.8]})
    with pytest.warns(sx.IdentifiabilityWarning):
        with_shots, without_shots = fit_state(frame.assign(shots=10_000)), fit_state(frame)
    half_width = 1.96 * (3 * 0.36 / 10_000) ** 0.5 / 4
    assert with_shots.fidelity_interval(BELL) == pytest.approx(
        (0.85 - half_width, 0.85 + half_width), abs=2e-4
    )
    assert with_shots.fidelity_interval([1, 0, 0, 0]) == (0, 1)
    with pytest.raises(ValueError, match='column "shots"'):
        without_shots.fidelity_interval(BELL)


def test_simulated_intervals_cover_a_mixed_target():
    rng, truth = np.random.default_rng(0), add_white_noise(BELL, 0.02)
    target = add_white_noise(BELL, 0.2)
    strings = [a + b for a in "IXYZ" for b in "IXYZ"][1:]
    means = np.array([np.trace(Pauli(string).to_matrix() @ truth).real for string in strings])
    drawn = rng.binomial(2000, (1 + means) / 2) / 1000 - 1
    for counts in (
        draw_counts(rng, BELL, 0.02, choose_bases(rng, 2), 2000),
        pd.DataFrame({"pauli": strings, "expectation": drawn, "shots": 2000}),
    ):
        lower, upper = fit_state(counts).fidelity_interval(target)
        assert lower <= state_fidelity(truth, target) <= upper < lower + 0.15


def test_simulated_intervals_of_projector_counts_shrink_with_the_counts():
    probabilities = {"H": 0.9, "V": 0.1, "D": 0.5, "A": 0.5, "R": 0.5, "L": 0.5}
    fit = fit_state(
        {letter: round(10_000 * probability) for letter, probability in probabilities.items()}
    )
    lower, upper = fit.fidelity_interval([1, 0])
    assert lower < 0.9 < upper
    assert upper - lower == pytest.approx(2 * 1.96 * (0.09 / 10_000) ** 0.5, rel=0.5)


@pytest.mark.parametrize(
    ("target", "level", "message"),
    [
        ([1, 0], 0.95, "length 4"),
        ([1, 0, 0, 1], 0.95, "sum to 2"),
        (np.diag([2, -1, 0, 0]), 0.95, "positive semidefinite"),
        (BELL, 95, "> 0 and < 1"),
    ],
)
def test_invalid_targets(target, level, message):
    with pytest.raises(ValueError, match=message):
        fit_state(simulate_pauli_counts(2)[0]).fidelity_interval(target, level)


def test_frequencies_have_no_interval():
    fit = fit_state({basis: {"0": 0.6, "1": 0.4} for basis in "XYZ"})
    with pytest.raises(ValueError, match="not integers"):
        fit.fidelity_interval([1, 0])


@pytest.mark.filterwarnings("ignore::spectraplex.IdentifiabilityWarning")
@pytest.mark.parametrize(("shots", "basis_count", "max_width"), [(1, 70, 0.9), (1000, 25, 0.2)])
def test_interval_covers_with_a_subset_of_the_bases(shots, basis_count, max_width):
    rng = np.random.default_rng(0)
    intervals = []
    for _ in range(10):
        truth, vector = make_noisy_state("random_white", 4, rng)
        counts = sample_counts(truth, shots * (rng.permutation(81) < basis_count), rng)
        intervals.append(fit_state(format_counts(counts)).fidelity_interval(vector))
    assert sum(contains(interval, 0.95 + 0.05 / 16) for interval in intervals) >= 9
    assert np.diff(intervals).mean() < max_width


def test_witness_bounds_the_fidelity_of_any_state_without_noise():
    rng = np.random.default_rng(0)
    vector = draw_unit_vector(rng, 8)
    shots = 10**12 * (rng.permutation(27) < 18)
    for weight in (0.0, 0.5, 0.99):
        other = draw_unit_vector(rng, 8)
        truth = weight * add_white_noise(vector, 0) + (1 - weight) * add_white_noise(other, 0.01)
        fit = fit_state(format_counts(sample_counts(truth, shots, rng)), weighted=False)
        lower, upper = fit.fidelity_interval(vector)
        assert lower <= np.vdot(vector, truth @ vector).real <= upper < lower + 1.1 - weight


def test_bootstrap_matches_the_binomial_interval_of_a_population():
    fit = fit_state(
        {"X": {"0": 500, "1": 500}, "Y": {"0": 600, "1": 400}, "Z": {"0": 700, "1": 300}}
    )
    half_width = 1.96 * (0.21 / 1000) ** 0.5
    interval = fit.compute_interval(lambda matrix: matrix[0, 0])
    assert interval == pytest.approx((0.7 - half_width, 0.7 + half_width), abs=0.4 * half_width)
    with pytest.raises(ValueError, match="one finite real number"):
        fit.compute_interval(lambda matrix: matrix[0, 1])


def test_bootstrap_corrects_the_bias_of_the_purity():
    counts, truth = simulate_pauli_counts(4, shots=100, mixing=0.0)
    fit = fit_state(counts)
    lower, upper = fit.compute_interval(compute_purity)
    assert 0.9 < lower <= fit.purity < 0.995 < compute_purity(truth) <= upper < 1.05


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_concurrence_is_qiskits(rank):
    matrix = random_density_matrix(4, rank, seed=rank)
    assert compute_concurrence(matrix.data) == pytest.approx(concurrence(matrix), abs=1e-7)


def test_concurrence_requires_two_qubits():
    assert fit_state(simulate_pauli_counts(2, mixing=1.0)[0]).concurrence == 0
    with pytest.raises(ValueError, match="two qubits"):
        _ = fit_state(simulate_pauli_counts(1)[0]).concurrence
