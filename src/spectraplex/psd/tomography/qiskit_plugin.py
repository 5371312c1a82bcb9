"""The fitter for Qiskit Experiments, which is not imported here."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.psd.solver import DEFAULT_MAX_ITER, SolverOptions
from spectraplex.psd.tomography.design import PAULIS
from spectraplex.psd.tomography.experiment import check_problem_size
from spectraplex.psd.tomography.fitting import TomographySettings, fit_experiment
from spectraplex.psd.tomography.reading import create_pauli_experiment
from spectraplex.psd.tomography.readout import ReadoutModel

if TYPE_CHECKING:
    from qiskit_experiments.library.tomography.basis import MeasurementBasis, PreparationBasis

# Qiskit numbers its bases Z, X, Y. These are their digits among I, X, Y, Z.
_DIGITS = np.array([3, 1, 2])
_REPORTED_FIELDS = ("converged", "identified", "gap", "reduced_chi_squared")


def qiskit_fitter(
    outcome_data: np.ndarray,
    shot_data: np.ndarray,
    measurement_data: np.ndarray,
    preparation_data: np.ndarray,
    measurement_basis: MeasurementBasis | None = None,
    measurement_qubits: Sequence[int] | None = None,
    *,
    preparation_basis: PreparationBasis | None = None,
    preparation_qubits: Sequence[int] | None = None,
    weighted: bool = True,
    max_rank: int | Literal["auto"] | None = None,
    tol: float = 1e-3,
    max_iter: int = DEFAULT_MAX_ITER,
    verbose: bool | None = None,
    **qiskit_options: object,
) -> tuple[np.ndarray, dict[str, object]]:
    """Fit for `StateTomography`, `ProcessTomography` and their `Mitigated` forms.

    Set it with `experiment.analysis.set_options(fitter=qiskit_fitter)`, and Qiskit supplies the
    data. `fitter_options` may hold `weighted`, `max_rank`, `tol`, `max_iter` and
    `verbose`, as in `fit_state`. Qiskit's `psd`, `trace` and `trace_preserving` are accepted where
    they describe a physical state or process.

    Returns:
        The density matrix or Choi matrix, and metadata with `converged`, `identified`, `gap` and
        `reduced_chi_squared`.

    Raises:
        ValueError: For any other option of Qiskit's fitters, and for conditional tomography.
    """
    start_time = time.perf_counter()
    qubit_count = measurement_data.shape[1]
    input_count = preparation_data.shape[1]
    _check_qiskit_options(qiskit_options, 2**input_count)
    if len(outcome_data) != 1 or not qubit_count or (input_count and preparation_basis is None):
        raise InputError(
            "qiskit_fitter fits one state or process with measured qubits and known preparations; "
            "use one of Qiskit's own fitters for conditional tomography"
        )
    options = SolverOptions(tol=tol, max_iter=max_iter, verbose=verbose)
    settings = TomographySettings(options=options, weighted=weighted, max_rank=max_rank)
    check_problem_size(input_count + qubit_count, len(measurement_data) << qubit_count)
    # Qiskit's first qubit is the last tensor factor.
    observables = None
    if measurement_basis is not None:
        qubits = list(measurement_qubits or range(qubit_count))[::-1]
        observables = [_read_observables(measurement_basis, qubit) for qubit in qubits]
    input_qubits = list(preparation_qubits or range(input_count))[::-1]
    digits = np.hstack([preparation_data[:, ::-1], _DIGITS[measurement_data[:, ::-1]]]).astype(int)
    digits, indices = np.unique(digits, axis=0, return_inverse=True)
    counts = np.zeros((len(digits), 2**qubit_count))
    np.add.at(counts, indices.ravel(), outcome_data[0])
    experiment = create_pauli_experiment(
        digits[:, input_count:],
        counts.T,
        ReadoutModel(observables),
        digits[:, :input_count] if input_count else None,
        [_read_states(preparation_basis, qubit) for qubit in input_qubits],
    )
    estimate = fit_experiment(experiment, settings, start_time)
    estimate.report.warn()
    return estimate.matrix, {
        "fitter": "spectraplex",
        "fitter_time": estimate.report.seconds,
        "input_dims": (2,) * input_count or (1,),
        "output_dims": (2,) * qubit_count,
        **{name: getattr(estimate.report, name) for name in _REPORTED_FIELDS},
    }


def _check_qiskit_options(options: Mapping[str, object], input_size: int) -> None:
    """Refuse each option of Qiskit's fitters that asks for something else than this one does."""
    supported_values: dict[str, tuple[object, ...]] = {
        "psd": (True,),
        "trace": ("auto", None, input_size),
        "trace_preserving": ("auto", True) if input_size > 1 else ("auto", True, False, None),
        "partial_trace": (None,),
        "weights": (None,),
        "conditional_measurement_indices": (None,),
        "conditional_preparation_indices": (None,),
    }
    for name, value in options.items():
        is_array = isinstance(value, np.ndarray | list | tuple)
        if is_array or value not in supported_values.get(name, ()):
            raise InputError(
                Parameter(name) if is_array else Parameter(name, value),
                " is not supported by qiskit_fitter, which fits one physical "
                f"state or trace-preserving process (trace {input_size}) with its own solver; omit "
                "it, or use one of Qiskit's own fitters. The options are weighted, max_rank, tol, "
                "max_iter and verbose",
            )


def _read_observables(basis: MeasurementBasis, qubit: int) -> np.ndarray:
    """Return what the qubit's three settings measure. Their effects include readout errors."""
    observables = np.eye(4)
    if tuple(basis.index_shape([qubit])) == (3,) and tuple(basis.outcome_shape([qubit])) == (2,):
        for index, digit in enumerate(_DIGITS):
            plus, minus = (basis.matrix([index], outcome, [qubit]) for outcome in (0, 1))
            observables[digit] = _compute_coefficients(plus - minus) / 2
        if np.linalg.matrix_rank(observables, tol=1e-3) == 4:
            return observables
    raise InputError(
        f"qubit {qubit} is not measured in three independent settings of two outcomes each; use "
        "PauliMeasurementBasis, or pass the effects to fit_state"
    )


def _read_states(basis: PreparationBasis, qubit: int) -> np.ndarray:
    """Return the Pauli coefficients of the qubit's prepared states, as rows."""
    (state_count,) = basis.index_shape([qubit])
    return np.array([_compute_coefficients(basis.matrix([i], [qubit])) for i in range(state_count)])


def _compute_coefficients(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("pij,ji->p", PAULIS, matrix).real
