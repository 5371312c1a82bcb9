"""`fit_state` and its result."""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.exceptions import InputTypeError, Parameter
from spectraplex.core.validation import check_choice
from spectraplex.psd.solver import DEFAULT_MAX_ITER, SolverOptions
from spectraplex.psd.tomography.fitting import TomographySettings, fit_experiment
from spectraplex.psd.tomography.functionals import (
    compute_concurrence,
    compute_purity,
    factorize_target,
)
from spectraplex.psd.tomography.operators import Operators, RightCircular
from spectraplex.psd.tomography.reading import Counts, RowValues, read_state_experiment
from spectraplex.psd.tomography.result import TomographyResult


@dataclass(frozen=True, eq=False)
class State(TomographyResult):
    """A fitted quantum state.

    Attributes:
        white_noise: The weight of the maximally mixed state under `max_rank="auto"`; otherwise 0.
        report: The convergence, the identifiability and the goodness of fit.
    """

    @property
    def matrix(self) -> np.ndarray:
        """The d × d density matrix: Hermitian, positive semidefinite and of trace 1."""
        return self._matrix

    @property
    def rate(self) -> float | None:
        """The fitted count of the identity per unit of exposure; None for multinomial counts."""
        return self._rate if self._experiment.has_rate else None

    @property
    def purity(self) -> float:
        """tr ρ²."""
        return compute_purity(self._matrix)

    @property
    def concurrence(self) -> float:
        """Wootters's concurrence. It raises ValueError unless the state is of two qubits."""
        return compute_concurrence(self._matrix)

    def _factorize_target(self, target: ArrayLike) -> np.ndarray:
        return factorize_target(target, len(self._matrix))


def fit_state(
    counts: Counts,
    weighted: bool = True,
    readout: ArrayLike | None = None,
    *,
    operators: Operators | None = None,
    exposure: RowValues = None,
    background: RowValues = None,
    max_rank: int | Literal["auto"] | None = None,
    right_circular: RightCircular = "H-iV",
    tol: float = 1e-3,
    max_iter: int = DEFAULT_MAX_ITER,
    verbose: bool | None = None,
) -> State:
    """Estimate a density matrix ρ by maximum likelihood.

    The counts of a basis are multinomial with probabilities tr(Eᵢρ). Those of single projectors or
    effects are Poisson with means exposureᵢ · rate · tr(Eᵢρ) + backgroundᵢ, and the rate is fitted.
    The leftmost character of a label is the first tensor factor, as in Qiskit. Outcome 0 is the
    eigenvalue +1.

    Args:
        counts: Counts in Pauli bases, as `{"XZ": {"01": 480, …}, …}` or a frame with the columns
            basis, outcome and count. Or counts behind polarizers, as `{"HD": 16324, …}` or the
            columns projector and count. Or expectation values, as `{"XI": -0.42, …}` or the
            columns pauli, expectation and, if known, shots. With `operators`, also an array of
            shape (n,) or (settings, outcomes).
        weighted: True maximizes the likelihood. False minimizes the plain sum of squares, as
            Slawski, Li and Hein do.
        readout: For Pauli measurements, one assignment matrix per qubit in the order of the
            letters, or one of shape (2^q, 2^q). Entry [observed, true] is a probability.
        operators: The ket (d,) or effect (d, d) of each count, as an array whose leading axes are
            those of `counts`. Or a dictionary from projector labels, or their letters, to those.
        exposure: The integration time or efficiency of each count, > 0: a number, an array, a
            dictionary with the keys of `counts`, or a column name.
        background: The expected accidental and dark events in each count, >= 0, in the same forms.
        max_rank: An upper bound on the rank, >= 1. "auto" selects among the unrestricted fit and
            states of low rank plus white noise.
        right_circular: The polarization R, times √2. L is its complex conjugate.
        tol: Stop when the log-likelihood is estimated to be within this many nats of its maximum.
            Under least squares, or if the counts are not integers, stop when the proven gap is at
            most this fraction of the objective.
        max_iter: The iteration limit, >= 1.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.

    Returns:
        The fitted state. Its `report` also issues a warning if the fit did not converge, if the
        measurements do not identify the state, or if the counts contradict every state.

    Raises:
        ValueError: If a count is missing or negative, an argument is invalid, or the fit would
            exceed 12 qubits or the available memory.

    Examples:
        >>> counts = {"X": {"0": 1000}, "Y": {"0": 500, "1": 500}, "Z": {"0": 500, "1": 500}}
        >>> round(fit_state(counts).fidelity([0.5**0.5, 0.5**0.5]), 3)
        1.0
    """
    start_time = time.perf_counter()
    if np.ndim(weighted) or isinstance(weighted, dict):
        raise InputTypeError(
            "the second argument is ", Parameter("weighted"), "; pass the operators by keyword"
        )
    check_choice("right_circular", right_circular, ["H-iV", "H+iV"])
    options = SolverOptions(tol=tol, max_iter=max_iter, verbose=verbose)
    settings = TomographySettings(options=options, weighted=weighted, max_rank=max_rank)
    experiment = read_state_experiment(
        counts, readout, operators, exposure, background, right_circular
    )
    matrix, white_noise, rate, report = fit_experiment(experiment, settings, start_time)
    report.warn()
    return State(report, matrix, experiment, settings, rate, white_noise)
