"""Eigendecompositions of many small Hermitian matrices."""

import numpy as np

from spectraplex.backends.jit import kernel, subroutine

# Above this order, and for complex matrices, LAPACK is faster despite its overhead per call.
_MAX_JACOBI_SIZE = 8
# The number of matrices in one work array, which must fit the L1 cache.
_LANE_COUNT = 64


def decompose_hermitian(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the descending eigenvalues (b, m) and the eigenvectors (b, m, m) of (b, m, m)."""
    if matrices.shape[1] <= _MAX_JACOBI_SIZE and matrices.dtype.kind != "c":
        return _decompose_by_jacobi(np.ascontiguousarray(matrices))
    values, vectors = np.linalg.eigh(matrices)
    return values[:, ::-1], vectors[:, :, ::-1]


@kernel
def _decompose_by_jacobi(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cyclic Jacobi method (Golub and Van Loan, *Matrix Computations*, section 8.5).

    `work` has shape (2m, m, lanes): each matrix, scaled to entries of at most 1, above the product
    of its rotations. The batch index comes last, so that the inner loops vectorize.
    """
    count, size, _ = matrices.shape
    values = np.empty((count, size))
    vectors = np.empty_like(matrices)
    work = np.empty((2 * size, size, _LANE_COUNT))
    scales = np.empty(_LANE_COUNT)
    rotations = np.empty((2, _LANE_COUNT))
    for first in range(0, count, _LANE_COUNT):
        _load_lanes(matrices[first : first + _LANE_COUNT], work, scales)
        for _ in range(30):  # convergence is quadratic, and takes about 5 sweeps
            off_diagonal = 0.0
            for p in range(size):
                for q in range(p + 1, size):
                    off_diagonal += _rotate_lanes(work, p, q, rotations[0], rotations[1])
            if off_diagonal < 1e-26:
                break
        last = first + _LANE_COUNT
        _store_sorted_lanes(work, scales, values[first:last], vectors[first:last])
    return values, vectors


@subroutine
def _load_lanes(matrices: np.ndarray, work: np.ndarray, scales: np.ndarray) -> None:
    """Fill `work` and `scales` from matrices (<= lanes, m, m). Unused lanes are zero."""
    count, size, _ = matrices.shape
    work.fill(0.0)
    for lane in range(count):
        scales[lane] = 1e-300
        for entry in matrices[lane].flat:
            scales[lane] = max(scales[lane], abs(entry))
        for p in range(size):
            work[size + p, p, lane] = 1
            for q in range(size):
                work[p, q, lane] = matrices[lane, p, q] / scales[lane]


@subroutine
def _rotate_lanes(
    work: np.ndarray, p: int, q: int, cosines: np.ndarray, sines: np.ndarray
) -> float:
    """Zero entry (p, q) in every lane of `work`, and return its previous sum of squares."""
    row_count, size, lane_count = work.shape
    total = 0.0
    for lane in range(lane_count):
        entry = work[p, q, lane]
        total += entry * entry
        half_gap = (work[q, q, lane] - work[p, p, lane]) / 2
        root = np.sqrt(half_gap * half_gap + entry * entry + 1e-200)
        tangent = entry / (half_gap + np.copysign(root, half_gap))
        cosines[lane] = 1 / np.sqrt(1 + tangent * tangent)
        sines[lane] = tangent * cosines[lane]
    for k in range(row_count):
        for lane in range(lane_count):
            left, right = work[k, p, lane], work[k, q, lane]
            work[k, p, lane] = cosines[lane] * left - sines[lane] * right
            work[k, q, lane] = sines[lane] * left + cosines[lane] * right
    for k in range(size):
        for lane in range(lane_count):
            upper, lower = work[p, k, lane], work[q, k, lane]
            work[p, k, lane] = cosines[lane] * upper - sines[lane] * lower
            work[q, k, lane] = sines[lane] * upper + cosines[lane] * lower
    return total


@subroutine
def _store_sorted_lanes(
    work: np.ndarray, scales: np.ndarray, values: np.ndarray, vectors: np.ndarray
) -> None:
    """Write the descending values (<= lanes, m) and their vectors (<= lanes, m, m)."""
    count, size = values.shape
    for lane in range(count):
        for p in range(size):
            value = work[p, p, lane]
            index = 0
            for q in range(size):
                index += work[q, q, lane] > value or (work[q, q, lane] == value and q < p)
            values[lane, index] = value * scales[lane]
            for k in range(size):
                vectors[lane, k, index] = work[size + k, p, lane]
