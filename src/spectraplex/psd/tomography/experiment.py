"""Validated counts with their design and their noise model."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spectraplex.core.exceptions import InputError, MessagePart
from spectraplex.core.memory import check_memory
from spectraplex.psd.designs.base import Design

# At 12 qubits, each eigendecomposition takes minutes. One more would make a fit take days.
MAX_QUBITS = 12
# The memory of a fit, for each entry of the matrix and for each outcome of each setting.
_BYTES_PER_ENTRY = 300
_BYTES_PER_ROW = 200


@dataclass(frozen=True)
class Experiment:
    """Counts whose means are exposure · X(Σ) + background.

    Attributes:
        design: X, whose rows are the flattened `counts`.
        counts: Of shape (outcomes, settings).
        exposure: Of the same shape, or None if the counts of each setting are multinomial. With an
            exposure they are Poisson, and the trace of Σ is an unknown rate.
        background: Of the same shape, or None.
        description: The measurements, for a warning; None if they are informationally complete.
        alphabet: The two labels of a qubit's computational basis; None if Σ is not one of qubits.
        input_size: The input dimension of a process, whose Choi matrix is Σ; 1 for a state.
        has_shots: For expectation values, whether their shots are known; otherwise None.
        has_rate: Whether the exposure is independent of the counts, so the rate is of interest.
        dual_frame: For operators, the linear inversion from X(Σ) to Re Σ + Im Σ, if it is known.
    """

    design: Design
    counts: np.ndarray
    exposure: np.ndarray | None = None
    background: np.ndarray | None = None
    description: str | None = None
    alphabet: str | None = "01"
    input_size: int = 1
    has_shots: bool | None = None
    has_rate: bool = False
    dual_frame: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not self.counts.any():
            raise InputError("every count is zero; pass the counts of at least one event")

    @functools.cached_property
    def shots(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The factor from X(Σ) to the mean count, for each row."""
        if self.exposure is None:
            return np.tile(self.shots, len(self.counts))
        return self.exposure.ravel()

    @property
    def has_likelihood(self) -> bool:
        """False for expectation values with unknown shots, or beyond ±1 after mitigation."""
        return self.has_shots is None or (self.has_shots and self.counts.min() >= 0)

    @property
    def has_noise_model(self) -> bool:
        """Whether the numbers of events are known, which frequencies and intensities lack."""
        return self.has_integer_counts if self.has_shots is None else self.has_shots

    @functools.cached_property
    def has_integer_counts(self) -> bool:
        error = abs(self.counts - self.counts.round()).max()
        largest = self.counts.max()
        # Powers in watts are all within rounding of 0, and are not counts.
        return bool(largest > 0.5 and error <= 1e-6 + 1e-12 * largest)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the rows of Σ."""
        size = self.design.size
        if self.alphabet is None:
            return tuple(map(str, range(size)))
        letters = str.maketrans("01", self.alphabet)
        words = [f"{index:0{size.bit_length() - 1}b}".translate(letters) for index in range(size)]
        split = self.input_size.bit_length() - 1
        return tuple(f"{word[:split]}→{word[split:]}" if split else word for word in words)

    def check_noise_model(self, subject: MessagePart = "an interval") -> None:
        if self.has_shots is False:
            raise InputError(subject, ' requires the numbers of events; add a column "shots"')
        if not self.has_noise_model:
            raise InputError(
                subject,
                " requires the numbers of events, and some counts are not integers; pass the raw "
                "counts, not frequencies or rates",
            )

    def compute_rate(self, matrix: np.ndarray) -> float:
        """Return the multiple of the matrix whose mean counts sum to the observed ones."""
        signal = self.counts.sum() - (0 if self.background is None else self.background.sum())
        return max(signal, math.ulp(1) * self.counts.sum()) / (
            self.weights @ self.design.apply(matrix)
        )

    def predict_counts(self, matrix: np.ndarray) -> np.ndarray:
        """Return the mean counts under Σ, in the shape of `counts`."""
        means = (self.weights * self.design.apply(matrix).clip(0)).reshape(self.counts.shape)
        return means if self.background is None else means + self.background

    def resample(self, means: np.ndarray, rng: np.random.Generator) -> Self:
        """Return this experiment with simulated counts, of which at least one is positive."""
        if self.exposure is None:
            shots = self.shots.round().astype(int)
            counts = rng.multinomial(shots, (means / means.sum(axis=0)).T).T
        else:
            while not (counts := rng.poisson(means)).any():
                continue
        return replace(self, counts=np.ascontiguousarray(counts, float))


def check_problem_size(qubit_count: int, row_count: int, extra_row_bytes: int = 0) -> None:
    """Refuse a matrix of order 2^qubit_count that exceeds the limit or the available memory."""
    hint = "fit fewer qubits"
    if qubit_count > MAX_QUBITS:
        raise InputError(
            f"the matrix has {qubit_count} qubits (a process has its inputs and its outputs), and "
            f"the limit is {MAX_QUBITS}; {hint}"
        )
    check_memory(
        _BYTES_PER_ENTRY * 4**qubit_count + (_BYTES_PER_ROW + extra_row_bytes) * row_count,
        f"fitting a matrix of {qubit_count} qubits to {row_count:,} measurements",
        f"{hint}, or use fewer settings",
    )
