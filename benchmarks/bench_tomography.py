"""Tomography against SciPy's L-BFGS and Qiskit Experiments. Each time is that of the whole call."""

import itertools
import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import xlogy

import spectraplex as sx
from benchmarks.baselines.process import (
    compute_process_fidelity,
    fit_qiskit_process,
    make_noisy_process,
    sample_process_counts,
)
from benchmarks.baselines.tomography import (
    choose_bases,
    compute_probabilities,
    compute_trace_distance,
    draw_counts,
    draw_unit_vector,
    fit_maximum_likelihood,
    fit_qiskit,
    format_counts,
    make_noisy_state,
    sample_counts,
    simulate_pauli_counts,
)
from benchmarks.harness import Measurement, benchmark, get_data_path, measure_peak_memory, time_call
from spectraplex.tomography import fit_process, fit_state

KINDS = [f"{state}_{noise}" for state in ("random", "ghz") for noise in ("pure", "white", "local")]
# None stands for two shots per basis on average, each in a random basis.
SHOTS = [1, 100, 10_000, None]


def simulate_regime(kind, qubit_count, shots, rng):
    """Return the counts as an array, the state and its ideal vector."""
    state, vector = make_noisy_state(kind, qubit_count, rng)
    basis_count = 3**qubit_count
    if shots is None:
        shots = rng.multinomial(2 * basis_count, np.full(basis_count, 1 / basis_count))
    return sample_counts(state, shots, rng), state, vector


def compute_log_likelihood(counts, state):
    return xlogy(counts, compute_probabilities(state).clip(0)).sum()


def fit_in_new_process(function_name, counts, warm_up_counts):
    """Return the peak bytes of a process that fits these counts, and its result."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "counts.pickle"
        path.write_bytes(pickle.dumps(counts))
        setup = f"""import pathlib, pickle
from spectraplex.tomography import {function_name} as fit
path = pathlib.Path({str(path)!r})
fit({warm_up_counts})
counts = pickle.loads(path.read_bytes())"""
        work = "path.write_bytes(pickle.dumps(fit(counts)))"
        return measure_peak_memory(setup, work)[1], pickle.loads(path.read_bytes())


def compare_likelihoods(qubit_count, regimes):
    rng = np.random.default_rng(qubit_count)
    fit_state(simulate_pauli_counts(qubit_count)[0])
    runs = []
    for kind, shots in regimes:
        counts = simulate_regime(kind, qubit_count, shots, rng)[0]
        mapping = format_counts(counts)
        with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
            seconds, state = time_call(lambda: fit_state(mapping), 3 if qubit_count < 6 else 1)
        baseline_seconds, baseline = time_call(lambda: fit_maximum_likelihood(counts))
        likelihoods = [compute_log_likelihood(counts, m) for m in (baseline, state.matrix)]
        runs.append([seconds, baseline_seconds, likelihoods[0] - likelihoods[1]])
    seconds, baseline_seconds, deficits = np.transpose(runs)
    label = f"{qubit_count} qubits"
    yield Measurement(f"{label}: most nats below L-BFGS", deficits.max(), at_most=0.1)
    ratios = baseline_seconds / seconds
    yield Measurement(
        f"{label}: speed against L-BFGS, geometric mean",
        np.exp(np.log(ratios).mean()),
        "×",
        at_least=3 if qubit_count >= 4 else None,
        detail=f"{ratios.min():.1f} to {ratios.max():.1f} in {len(ratios)} regimes; "
        f"median {1e3 * np.median(seconds):.1f} ms",
    )


@benchmark
def tomography_likelihood():
    for qubit_count in range(2, 7):
        yield from compare_likelihoods(qubit_count, itertools.product(KINDS, SHOTS))


@benchmark
def tomography_likelihood_7_qubits():
    yield from compare_likelihoods(7, zip(KINDS, itertools.cycle([1, 10_000, 100, None])))


@benchmark
def tomography_against_qiskit():
    fit_qiskit(simulate_pauli_counts(2)[0])
    counts, _ = simulate_pauli_counts(5)
    fit_state(counts)
    seconds, _ = time_call(lambda: fit_state(counts), 5)
    baseline_seconds, _ = time_call(lambda: fit_qiskit(counts))
    yield Measurement(
        "5 qubits: speed against Qiskit's weighted fit",
        baseline_seconds / seconds,
        "×",
        at_least=100,
        detail=f"{1e3 * seconds:.1f} ms, {baseline_seconds:.2f} s",
    )


@benchmark
def tomography_8_qubits():
    warm_up_counts = simulate_pauli_counts(2)[0]
    fit_qiskit(warm_up_counts, "linear_inversion")
    baseline_counts = simulate_pauli_counts(6)[0]
    baseline_seconds, _ = time_call(lambda: fit_qiskit(baseline_counts, "linear_inversion"))
    counts, truth = simulate_pauli_counts(8)
    peak, state = fit_in_new_process("fit_state", counts, warm_up_counts)
    distance = compute_trace_distance(state.matrix, truth)
    yield Measurement(
        "8 qubits: speed against linear inversion at 6",
        baseline_seconds / state.report.seconds,
        "×",
        at_least=2.4,
        detail=f"{state.report.seconds:.1f} s, {baseline_seconds:.1f} s; distance {distance:.3f}",
    )
    yield Measurement("8 qubits: peak memory of the process", peak / 1e9, " GB", at_most=0.86)


@benchmark
def tomography_10_qubits():
    rng = np.random.default_rng(0)
    vector = draw_unit_vector(rng, 1024)
    counts = draw_counts(rng, vector, 0.02, choose_bases(rng, 10, 500), 1000)
    peak, state = fit_in_new_process("fit_state", counts, simulate_pauli_counts(2)[0])
    yield Measurement(
        "10 qubits, 500 bases: converged",
        state.report.converged,
        at_least=1,
        detail=f"{state.report.seconds:.0f} s; fidelity {state.fidelity(vector):.3f} for 0.98",
    )
    yield Measurement("10 qubits: peak memory of the process", peak / 1e9, " GB", at_most=1.04)


@benchmark
def tomography_coverage():
    rng = np.random.default_rng(0)
    run_count = 100
    for qubit_count in (2, 3):
        coverages = []
        for kind, shots in itertools.product(KINDS, SHOTS):
            covered_count = 0
            for _ in range(run_count):
                counts, truth, vector = simulate_regime(kind, qubit_count, shots, rng)
                with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
                    lower, upper = fit_state(format_counts(counts)).fidelity_interval(vector)
                covered_count += lower <= np.vdot(vector, truth @ vector).real.round(12) <= upper
            coverages.append(100 * covered_count / run_count)
        yield Measurement(
            f"{qubit_count} qubits: lowest coverage of the 95% fidelity interval",
            min(coverages),
            "%",
            at_least=90,
            detail=f"{len(coverages)} regimes of {run_count} runs; mean {np.mean(coverages):.1f}%",
        )


@benchmark
def tomography_rank_selection():
    rng = np.random.default_rng(0)
    for state_kind, (noise, target) in itertools.product(
        ("random", "ghz"), [("white", 0.5), ("local", 1.05)]
    ):
        distances = []
        for _ in range(5):
            counts, truth, _ = simulate_regime(f"{state_kind}_{noise}", 5, 1000, rng)
            selected = fit_state(format_counts(counts), max_rank="auto").matrix
            fits = (selected, fit_maximum_likelihood(counts))
            distances.append([compute_trace_distance(matrix, truth) for matrix in fits])
        distance, baseline_distance = np.mean(distances, axis=0)
        yield Measurement(
            f'max_rank="auto", {state_kind}_{noise}: distance over L-BFGS\'s',
            distance / baseline_distance,
            at_most=target,
            detail=f"{distance:.4f}, {baseline_distance:.4f}, mean of 5",
        )


@benchmark
def tomography_real_data():
    def fit_table(name, **options):
        return fit_state(pd.read_csv(get_data_path(f"tomography_{name}.csv")), **options)

    def load_array(name):
        return np.load(get_data_path(f"tomography_{name}"))

    distance = compute_trace_distance(fit_table("ions").matrix, load_array("ions_reference.npy"))
    yield Measurement("ions: distance from the authors' state", distance, at_most=1e-3)
    with warnings.catch_warnings(action="ignore", category=sx.tomography.GoodnessOfFitWarning):
        purity = fit_table("bell_psi").purity
        quito = fit_table("quito", readout=load_array("quito_readout.npy"))
    fidelity = quito.fidelity(load_array("nairobi_target.npy"))
    plates = load_array("waveplate_states.npz")
    min_purity = min(
        fit_state(transmitted, operators=plates["kets"], exposure=transmitted + reflected).purity
        for transmitted, reflected in zip(plates["transmitted"], plates["reflected"], strict=True)
    )
    for label, value, expected in [
        ("photon pairs: error of the purity", purity, 0.7383),
        ("Quito: error of the fidelity", fidelity, 0.8836),
        ("wave plates: error of the least purity", min_purity, 0.98175),
    ]:
        yield Measurement(label, abs(value - expected), at_most=1e-3, detail=f"{value:.5f}")


@benchmark
def tomography_process():
    rng = np.random.default_rng(0)
    runs = []
    for _ in range(11):
        choi, unitary = make_noisy_process(2, rng)
        counts = sample_process_counts(choi, 1000, rng)
        seconds, process = time_call(lambda: fit_process(counts), 5)
        baseline_seconds, baseline = time_call(lambda: fit_qiskit_process(counts))
        fits = (process.choi, fit_process(counts, max_rank="auto").choi, baseline)
        errors = [compute_process_fidelity(matrix - choi, unitary) for matrix in fits]
        runs.append([seconds, baseline_seconds, *errors])
    # The first run loads both libraries.
    seconds, baseline_seconds, bias, selected_bias, baseline_bias = np.mean(runs[1:], axis=0)
    yield Measurement(
        "2-qubit process: speed against Qiskit's weighted fit",
        baseline_seconds / seconds,
        "×",
        at_least=50,
        detail=f"{1e3 * seconds:.1f} ms, {baseline_seconds:.2f} s",
    )
    for label, value in [("2-qubit process", bias), ('with max_rank="auto"', selected_bias)]:
        yield Measurement(
            f"{label}: bias of the fidelity, over Qiskit's",
            abs(value / baseline_bias),
            at_most=1,
            detail=f"{value:+.4f}, {baseline_bias:+.4f}, mean of 10",
        )


@benchmark
def tomography_process_4_qubits():
    rng = np.random.default_rng(0)
    choi, unitary = make_noisy_process(4, rng)
    warm_up_counts = sample_process_counts(make_noisy_process(1, rng)[0], 100, rng)
    counts = sample_process_counts(choi, 1000, rng)
    peak, process = fit_in_new_process("fit_process", counts, warm_up_counts)
    yield Measurement(
        "4-qubit process: peak memory",
        peak / 1e9,
        " GB",
        at_most=4,
        detail=f"{process.report.seconds:.1f} s; fidelity {process.fidelity(unitary):.4f} for "
        f"{compute_process_fidelity(choi, unitary):.4f}",
    )
