import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import (
    Choi,
    Operator,
    Statevector,
    partial_trace,
    process_fidelity,
    state_fidelity,
)
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_experiments.library import (
    MitigatedProcessTomography,
    MitigatedStateTomography,
    ProcessTomography,
    StateTomography,
)

from spectraplex.tomography import qiskit_fitter


@pytest.fixture
def circuit():
    """A state that changes with the order of the qubits and with the sign of Y."""
    circuit = QuantumCircuit(3)
    circuit.rx(1.1, 0)
    circuit.ry(0.6, 1)
    circuit.cx(0, 1)
    circuit.x(2)
    vector = Statevector(circuit)
    assert state_fidelity(vector, vector.reverse_qargs()) < 0.5
    assert state_fidelity(vector, vector.conjugate()) < 0.5
    return circuit


def run_analysis(experiment, noise=None, shots=20_000, **options):
    experiment.analysis.set_options(fitter=qiskit_fitter, **options)
    backend = AerSimulator(noise_model=noise, max_parallel_threads=1)
    data = experiment.run(backend, shots=shots, seed_simulator=0).block_for_results()
    assert not data.errors()
    return data.analysis_results("state", dataframe=True)


def test_state_tomography(circuit):
    (result,) = run_analysis(StateTomography(circuit)).itertuples()
    assert state_fidelity(result.value, Statevector(circuit)) > 0.995
    assert result.value.dims() == (2, 2, 2)
    assert result.fitter_metadata["converged"]


def test_subset_of_qubits_unweighted(circuit):
    experiment = StateTomography(circuit, measurement_indices=[0, 2])
    (matrix,) = run_analysis(
        experiment, fitter_options={"weighted": False, "trace": 1, "psd": True}
    ).value
    assert state_fidelity(matrix, partial_trace(Statevector(circuit), [1])) > 0.98


def test_mitigated_state_tomography(circuit):
    noise = NoiseModel()
    for qubit, (false_one, false_zero) in enumerate([(0.02, 0.2), (0.1, 0.03), (0.0, 0.07)]):
        noise.add_readout_error(
            ReadoutError([[1 - false_one, false_one], [false_zero, 1 - false_zero]]), [qubit]
        )
    results = run_analysis(MitigatedStateTomography(circuit), noise, unmitigated_fit=True)
    fidelities = {
        r.mitigated: state_fidelity(r.value, Statevector(circuit)) for r in results.itertuples()
    }
    assert fidelities[True] > 0.98
    assert fidelities[False] < 0.85


def test_mitigated_process_tomography():
    gate = QuantumCircuit(2)
    gate.rx(1.1, 0)
    gate.cx(0, 1)
    gate.s(1)
    gate.ry(0.9, 1)
    unitary = Operator(gate)
    for other in (unitary.reverse_qargs(), unitary.transpose(), unitary.conjugate()):
        assert process_fidelity(unitary, other) < 0.5
    noise = NoiseModel()
    noise.add_readout_error(ReadoutError([[0.98, 0.02], [0.15, 0.85]]), [0])
    experiment = MitigatedProcessTomography(gate)
    results = run_analysis(experiment, noise, shots=2000, unmitigated_fit=True)
    fidelities = {r.mitigated: process_fidelity(r.value, unitary) for r in results.itertuples()}
    assert fidelities[True] > 0.97
    assert fidelities[False] < 0.9


def test_process_with_fewer_inputs_than_outputs():
    gate = QuantumCircuit(2)
    gate.s(0)
    gate.cx(0, 1)
    experiment = ProcessTomography(gate, preparation_indices=[0], target=None)
    (choi,) = run_analysis(experiment, shots=2000).value
    vector = Operator(gate).data[:, :2].T.ravel()
    assert isinstance(choi, Choi)
    assert choi.dim == (2, 4)
    assert np.vdot(vector, choi.data @ vector).real / 4 > 0.99


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "SCS"},
        {"trace": 2},
        {"psd": False},
        {"weights": np.ones((1, 3, 2))},
        {"partial_trace": np.eye(2)},
        {"outcome_prior": 0.5},
        {"conditional_measurement_indices": [0]},
    ],
)
def test_unsupported_options_are_refused_by_name(options):
    data = np.ones((1, 3, 2)), np.full(3, 2), np.arange(3)[:, None], np.zeros((3, 0))
    with pytest.raises(ValueError, match=f"^{next(iter(options))}.* is not supported"):
        qiskit_fitter(*data, **options)
