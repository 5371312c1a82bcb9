"""A score test of whether a rank-limited fit has left signal in its residuals.

If the residuals are noise, the gradient G outside the range of Σ is distributed like the gradient
of the same residuals with random signs (the wild bootstrap; Wu, 1986). That holds for any loss,
design and noise variance. A missing component shows in the lowest eigenvalue of G, and many weak
ones in its Frobenius norm.
"""

import functools
import math
import statistics
from typing import NamedTuple

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import (
    conjugate_transpose,
    count_degrees_of_freedom,
    draw_gaussian,
    real_inner_product,
    squared_norm,
)
from spectraplex.psd.chunk import Chunk, Iterate
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.spectrum import run_lanczos
from spectraplex.psd.solver.whitening import MatrixProduct

_PROBE_COUNT = 4
# A small matrix is resampled until its noise is estimated from this many eigenvalues.
_MIN_EIGENVALUE_COUNT = 32


class ScoreTest(NamedTuple):
    """Whether signal is left, and the whitened eigenvalue below which a component is noise."""

    has_signal: bool
    eigenvalue_threshold: float


class _Moments(NamedTuple):
    """The extremes, mean and variance of a matrix's eigenvalues."""

    lowest: float
    highest: float
    mean: float
    variance: float


def run_score_test(solver: BurerMonteiro) -> ScoreTest:
    """Test the residuals at the solver's iterate, which must be nearly stationary."""
    data = solver.data
    tuning = solver.tuning
    iterate = solver.current.iterate._replace(use_float32=solver.setup.allows_float32)
    order = min(solver.whitening.size, data.dimension) - solver.rank
    if order <= 0:
        return ScoreTest(False, 0.0)
    basis = np.linalg.qr(solver.whitening.whiten(iterate.factor))[0]
    gradient = functools.partial(data.average_product, reductions.multiply_gradient, iterate)
    observed = _compute_moments(solver, basis, gradient, solver.current.shift)
    edges = []
    squares = []
    for seed in range(max(1, _MIN_EIGENVALUE_COUNT // order)):
        multiply = functools.partial(
            data.average_product, _multiply_resampled_gradient, (iterate, seed)
        )
        null = _compute_moments(solver, basis, multiply, 0.0)
        edges.append(max(-null.lowest, null.highest))
        squares.append(null.variance + null.mean**2)
    threshold = tuning.noise_edge_ratio * statistics.fmean(edges)
    # A positive mean, as under a penalty, is no evidence of a missing PSD component.
    square = observed.variance + min(observed.mean, 0) ** 2
    sample_count = count_degrees_of_freedom(order, order, data.dtype)
    if not data.is_dense:
        sample_count = min(sample_count, _PROBE_COUNT * order)
    max_ratio = tuning.noise_norm_ratio + 4 * math.sqrt(4 / sample_count)
    has_signal = -observed.lowest > threshold or square > max_ratio * statistics.fmean(squares)
    return ScoreTest(has_signal, threshold / (solver.curvature * compute_residual_fraction(solver)))


def compute_residual_fraction(solver: BurerMonteiro) -> float:
    """Return the fraction of the rows that the fit's degrees of freedom leave, at least 0.1."""
    data = solver.data
    fitted = count_degrees_of_freedom(data.dimension, solver.rank, data.dtype)
    return max(0.1, 1 - (fitted + solver.objective.floor_count) / data.row_count)


def _compute_moments(
    solver: BurerMonteiro, basis: np.ndarray, multiply: MatrixProduct, shift: float
) -> _Moments:
    """Describe the whitened matrix M + shift · I on the complement of the orthonormal basis."""
    whitening = solver.whitening
    if solver.data.is_dense:
        matrix = to_host(whitening.whiten_matrix(multiply)) + (
            shift and shift * to_host(whitening.gram)
        )
        complement = np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]
        values = np.linalg.eigvalsh(conjugate_transpose(complement) @ matrix @ complement)
        return _Moments(values[0], values[-1], values.mean(), values.var())

    def multiply_whitened(block: np.ndarray) -> np.ndarray:
        block = whitening.unwhiten(block)
        return whitening.whiten_gradient(multiply(block) + shift * block)

    probes = draw_gaussian(solver.context.rng, (whitening.size, _PROBE_COUNT), solver.data.dtype)
    _, projected = run_lanczos(
        multiply_whitened, whitening.project(probes), basis, solver.tuning.test_lanczos_steps
    )
    values = np.linalg.eigvalsh(projected, UPLO="L")
    # The first block column holds the products of the orthonormalized probes.
    first = projected[:, :_PROBE_COUNT]
    mean = real_inner_product(first, np.eye(*first.shape)) / first.shape[1]
    return _Moments(values[0], values[-1], mean, squared_norm(first) / first.shape[1] - mean**2)


def _multiply_resampled_gradient(
    chunk: Chunk, sample: tuple[Iterate, int], block: Array | None
) -> Array:
    iterate, seed = sample
    signs = 2 * np.random.default_rng(seed).integers(2, size=len(chunk.y), dtype=np.int8) - 1
    derivatives = chunk.evaluate(iterate)[1] * chunk.to_device(signs)
    return reductions.multiply_adjoint(
        chunk, derivatives, block, chunk.get_design(iterate.use_float32)
    )
