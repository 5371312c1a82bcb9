"""Linear inversion of Pauli settings, and the fidelity interval that follows from it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from spectraplex.psd.algebra import real_view
from spectraplex.psd.tomography import kernels
from spectraplex.psd.tomography.design import PauliSettings


class LinearInversion:
    """The unbiased estimate of each measured Pauli coefficient. The others are estimated as 0."""

    def __init__(self, design: PauliSettings, shots: np.ndarray) -> None:
        self.design = design
        self._shots = shots
        strings = design.strings
        string_shots = np.bincount(
            strings.ravel(), np.tile(shots, len(strings)), design.string_count
        )
        # A string's expectation value is its mean over all the shots that measure it.
        self._string_weights = len(strings) / np.where(string_shots > 0, string_shots, np.inf)
        self.coverage = np.count_nonzero(string_shots) / design.string_count
        self._dual_frame = np.eye(1)
        if design.preparations is not None:
            gram = design.preparations.T @ design.preparations
            self._dual_frame = np.linalg.pinv(gram, 1e-10, hermitian=True) @ design.preparations.T

    def estimate_matrix(self, counts: np.ndarray) -> np.ndarray:
        design = self.design
        if design.assignment is not None:
            counts = np.linalg.inv(design.assignment) @ counts
        values = kernels.transform_scatter(counts, design.strings, design.string_count)
        values *= self._string_weights
        values = (self._dual_frame @ values.reshape(self._dual_frame.shape[1], -1)).ravel()
        if design.observables:
            values = design.observables.inverse.multiply(values)
        return design.transform.adjoint(values / design.size)

    def compute_scores(self, observable: np.ndarray) -> np.ndarray:
        """Return s such that s · frequencies = tr(observable · estimate_matrix(counts))."""
        design = self.design
        values = design.transform.apply(observable.real + observable.imag) / design.size
        if design.observables:
            values = design.observables.inverse.multiply(values, transpose=True)
        values = self._dual_frame.T @ values.reshape(len(self._dual_frame), -1)
        scores = np.empty(design.strings.shape)
        kernels.gather_transform(values.ravel() * self._string_weights, design.strings, scores)
        if design.assignment is not None:
            scores = np.linalg.inv(design.assignment).T @ scores
        return (scores * self._shots).ravel()


@dataclass(frozen=True)
class WitnessOptions:
    """The stopping rule of GMRES. Its residual only widens the interval, and never biases it."""

    rtol: float = 1e-4
    max_iter: int = 30


def compute_witness_interval(
    design: PauliSettings, counts: np.ndarray, target: np.ndarray, trace: float, level: float
) -> tuple[float, float] | None:
    """Return a confidence interval for F = ψᴴΣψ / trace that is valid for every Σ.

    The witness W is a combination of the measured effects with Wψ ≈ ψ, so tr(WΣ) has an unbiased
    estimate. If all strings of ψ were measured, W = ψψᴴ. Otherwise the eigenvalues of W orthogonal
    to ψ bound tr(WΣ)/trace − F in proportion to 1 − F. W is the dual certificate of compressed
    sensing. Returns None if ψ is not its leading eigenvector, since F then has no lower bound.
    """
    shots = counts.sum(axis=0)
    scores = _find_witness_scores(LinearInversion(design, shots), target, WitnessOptions())
    witness = design.adjoint(scores)
    overlap = np.vdot(target, witness @ target).real
    residual = witness @ target - overlap * target
    # Replacing the eigenvalue of ψ by the mean of the others leaves their range unchanged.
    mean = (witness.trace().real - overlap) / (design.size - 1)
    cross = np.outer(residual + (overlap - mean) / 2 * target, target.conj())
    smallest, largest = np.linalg.eigvalsh(witness - cross - cross.conj().T)[[0, -1]]
    if largest > overlap - 1e-6:
        return None
    ideal = design.measure(np.ascontiguousarray(target[:, None])).reshape(counts.shape) * trace
    lower, upper = _compute_score_interval(
        scores.reshape(counts.shape) / trace, counts, ideal, level
    )

    # With F = (1 + cos θ)/2, the extremes of tr(WΣ)/trace are center + radius · cos(θ ∓ phase).
    def solve_fidelity(value: float, eigenvalue: float, sign: int) -> float:
        amplitude = complex((overlap - eigenvalue) / 2, float(np.linalg.norm(residual)))
        cosine = (value - (overlap + eigenvalue) / 2) / abs(amplitude)
        angle = math.acos(np.clip(cosine, -1, 1)) + sign * np.angle(amplitude)
        return (1 + math.cos(np.clip(angle, 0, math.pi))) / 2

    return solve_fidelity(lower, largest, 1), solve_fidelity(upper, smallest, -1)


def _find_witness_scores(
    inversion: LinearInversion, target: np.ndarray, options: WitnessOptions
) -> np.ndarray:
    """Solve Wψ = ψ for z, where W is the measured part of zψᴴ + ψzᴴ."""
    from scipy.sparse.linalg import LinearOperator, gmres

    def compute_scores(vector: np.ndarray) -> np.ndarray:
        product = np.outer(np.ascontiguousarray(vector).view(complex), target.conj())
        return inversion.compute_scores(product + product.conj().T)

    def apply_witness(vector: np.ndarray) -> np.ndarray:
        return real_view(inversion.design.adjoint(compute_scores(vector)) @ target)

    expected = real_view(np.ascontiguousarray(target))
    operator = LinearOperator((len(expected),) * 2, apply_witness, dtype=float)
    solution, _ = gmres(
        operator, expected, expected / 2, rtol=options.rtol, restart=options.max_iter, maxiter=1
    )
    return compute_scores(solution)


def _compute_score_interval(
    scores: np.ndarray, counts: np.ndarray, ideal: np.ndarray, level: float
) -> tuple[float, float]:
    """Return an interval for the mean of scores · frequencies, all of (outcomes, settings).

    Like the score interval of a Poisson count, it allows for outcomes too rare to be observed.
    """
    shots = counts.sum(axis=0)
    frequencies = counts / shots
    means = (scores * frequencies).sum(axis=0)
    # One shot has no sample variance. Its squared distance from the ideal mean is an upper bound.
    is_single = shots < 1.5
    centers = np.where(is_single, (scores * ideal).sum(axis=0), means)
    variances = ((scores - centers) ** 2 * frequencies).sum(axis=0).clip(0)
    variance = (variances / np.where(is_single, 1, shots - 1)).sum()
    quantile = ndtri((1 + level) / 2)
    shift = quantile * (np.ptp(scores, axis=0) / shots).max() / 2
    half_width = quantile * (shift + math.sqrt(variance + shift**2))
    return means.sum() - half_width, means.sum() + half_width
