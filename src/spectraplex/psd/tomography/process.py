"""`fit_process` and its result."""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError
from spectraplex.psd.solver import DEFAULT_MAX_ITER, SolverOptions
from spectraplex.psd.tomography.fitting import TomographySettings, fit_experiment
from spectraplex.psd.tomography.functionals import TARGET_TOLERANCE, factorize_target
from spectraplex.psd.tomography.reading import Counts, read_process_experiment
from spectraplex.psd.tomography.result import TomographyResult
from spectraplex.psd.tomography.trace_preservation import PartialTrace


@dataclass(frozen=True, eq=False)
class Process(TomographyResult):
    """A fitted completely positive, trace-preserving map E.

    Attributes:
        white_noise: The weight of full depolarization under `max_rank="auto"`; otherwise 0.
        report: The convergence, the identifiability and the goodness of fit.
    """

    @property
    def choi(self) -> np.ndarray:
        """The Choi matrix Σᵢⱼ |i⟩⟨j| ⊗ E(|i⟩⟨j|), as in Qiskit, with the input first."""
        return self._matrix

    def _factorize_target(self, target: ArrayLike) -> np.ndarray:
        if type(target).__module__.startswith("qiskit."):
            from qiskit.quantum_info import Choi

            target = Choi(target).data
        size = len(self._matrix)
        input_size = self._experiment.input_size
        array = as_array(target, "target", allow_complex=True)
        if array.shape == (size // input_size, input_size):
            array = array.T.ravel() / input_size**0.5
            choi = np.outer(array, array.conj())
        elif array.shape == (size, size):
            array = choi = array / input_size
        else:
            raise InputError(
                f"the target has shape {array.shape}; expected a {size // input_size} × "
                f"{input_size} unitary or a {size} × {size} Choi matrix"
            )
        reduced = PartialTrace(size, input_size).apply(choi * input_size)
        if abs(reduced - np.eye(input_size).ravel()).max() > TARGET_TOLERANCE:
            raise InputError(
                "the target does not preserve the trace; pass a unitary, or a Choi matrix of trace "
                f"{input_size} whose first tensor factor is the input"
            )
        return factorize_target(array, size)


def fit_process(
    counts: Counts,
    weighted: bool = True,
    readout: ArrayLike | None = None,
    *,
    max_rank: int | Literal["auto"] | None = None,
    tol: float = 1e-3,
    max_iter: int = DEFAULT_MAX_ITER,
    verbose: bool | None = None,
) -> Process:
    """Estimate a completely positive, trace-preserving map by maximum likelihood.

    The counts of each setting are multinomial with probabilities tr((ρᵀ ⊗ Eᵢ) J), where ρ is the
    prepared state and J the Choi matrix.

    Args:
        counts: `{("0+", "XZ"): {"01": 480, …}, …}`, or a frame with the columns preparation, basis,
            outcome and count. A preparation has one of Qiskit's letters 0, 1, +, -, r and l for
            each qubit, where r = (1, i)/√2. The leftmost character is the first tensor factor.
        weighted: True maximizes the likelihood. False minimizes the plain sum of squares.
        readout: One assignment matrix per measured qubit, or one of shape (2^q, 2^q).
        max_rank: An upper bound on the number of Kraus operators, >= 1. "auto" selects among the
            unrestricted fit and processes of low rank plus depolarization.
        tol: As for `fit_state`.
        max_iter: The iteration limit, >= 1.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.

    Returns:
        The fitted process, with the same warnings as `fit_state`.

    Raises:
        ValueError: If a count is missing or negative, an argument is invalid, or the fit would
            exceed 6 qubits or the available memory.

    Examples:
        >>> outputs = {"0": ("Z", "1"), "1": ("Z", "0"), "+": ("X", "0"), "r": ("Y", "1")}
        >>> counts = {(state, basis): {"0": 50, "1": 50} for state in outputs for basis in "XYZ"}
        >>> counts |= {(state, basis): {bit: 100} for state, (basis, bit) in outputs.items()}
        >>> round(fit_process(counts).fidelity([[0, 1], [1, 0]]), 3)
        1.0
    """
    start_time = time.perf_counter()
    options = SolverOptions(tol=tol, max_iter=max_iter, verbose=verbose)
    settings = TomographySettings(options=options, weighted=weighted, max_rank=max_rank)
    experiment = read_process_experiment(counts, readout)
    estimate = fit_experiment(experiment, settings, start_time)
    estimate.report.warn()
    return Process(
        estimate.report, estimate.matrix, experiment, settings, estimate.rate, estimate.white_noise
    )
