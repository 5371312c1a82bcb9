"""Running the kernels that evaluate a spectrahedral function."""

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.cuda import DEVICE_CHUNKS, is_on_device
from spectraplex.backends.threads import ThreadBackend, split_rows
from spectraplex.convex.kernels.hull import compute_lower_hull
from spectraplex.convex.kernels.simd import allocate_workspace
from spectraplex.convex.kernels.values import count_workspace_items, evaluate_rows
from spectraplex.convex.structure import ModelStructure, pack_blocks

# A chunk is long enough to be worth a thread, and its derivatives still fit in the cache.
ENTRIES_PER_CHUNK = 1 << 19
# With more pieces in one feature, a binary search is faster than evaluating them all.
MAX_SCANNED_PIECES = 256
_NO_DERIVATIVES = np.empty((0, 0))


def as_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Numba compiles for each kind, so kernels only get this one."""
    if is_on_device(array):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def evaluate_packed(
    X: np.ndarray,
    coefficients: np.ndarray,
    temperatures: np.ndarray,
    structure: ModelStructure,
    differentiate: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values (n,) and, if `differentiate`, the derivatives (n, entries + terms)."""
    if is_on_device(X):
        from spectraplex.convex.kernels.cuda import evaluate_on_device

        values, derivatives = evaluate_on_device(
            X, coefficients, temperatures, structure, differentiate
        )
        return values, derivatives.T
    values = np.empty(len(X))
    count = len(coefficients) + structure.n_terms
    derivatives = np.empty((len(X), count)) if differentiate else _NO_DERIVATIVES
    memory = allocate_workspace(count_workspace_items(structure, coefficients.shape[1]))
    evaluate_rows(
        as_read_only(X), coefficients, temperatures, structure, memory, values, derivatives
    )
    return values, derivatives


class Evaluator:
    """Values and gradients of the function with the given blocks (terms, d + 1, blocks, k, k).

    Rows are C-contiguous float64 of shape (n, d). One that is not finite gives NaN.
    """

    def __init__(self, blocks: np.ndarray, temperatures: np.ndarray, concave: bool) -> None:
        self.sign = -1.0 if concave else 1.0
        self.coefficients = pack_blocks(self.sign * blocks)
        self.temperatures = np.array(temperatures, dtype=float)
        self.structure = ModelStructure(blocks.shape[0], blocks.shape[2], blocks.shape[3])
        # One row for each derivative. Temperatures have no part in a gradient.
        self.slopes = np.pad(self.sign * self.coefficients[:, :-1], [(0, len(blocks)), (0, 0)])
        self.rows_per_chunk = max(ENTRIES_PER_CHUNK // len(self.coefficients), 64)
        self.envelope = None
        is_curve = blocks.shape == (1, 2, len(self.coefficients), 1, 1) and not temperatures.any()
        if is_curve and len(self.coefficients) > MAX_SCANNED_PIECES:
            # The pieces that attain the maximum are the hull of the points (slope, -intercept).
            slopes, intercepts = self.coefficients[self.coefficients[:, 0].argsort()].T
            self.envelope = compute_lower_hull(slopes.copy(), -intercepts)

    def values(self, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        return self._evaluate_chunks(X, np.empty_like(X, shape=len(X)), n_jobs)

    def gradients(self, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        return self._evaluate_chunks(X, np.empty_like(X), n_jobs)

    def _evaluate_chunks(self, X: np.ndarray, result: np.ndarray, n_jobs: int | None) -> np.ndarray:
        if self.envelope and not is_on_device(X):
            slopes, conjugates, breakpoints = self.envelope
            x = X[:, 0]
            piece = breakpoints.searchsorted(x)
            values = slopes[piece] * x - conjugates[piece] if result.ndim == 1 else slopes[piece]
            result.flat = np.where(np.isfinite(x), self.sign * values, np.nan)
        elif len(X) <= self.rows_per_chunk or (is_on_device(X) and result.ndim == 1):
            self._evaluate_chunk(slice(None), X, result)
        else:
            chunks = split_rows(
                len(X), self.rows_per_chunk * (DEVICE_CHUNKS if is_on_device(X) else 1)
            )
            with limit_blas_threads():
                list(
                    ThreadBackend(chunks, 1 if is_on_device(X) else n_jobs).map(
                        self._evaluate_chunk, X, result
                    )
                )
        return result

    def _evaluate_chunk(self, rows: slice, X: np.ndarray, result: np.ndarray) -> None:
        gradient = result.ndim == 2
        values, derivatives = evaluate_packed(
            X[rows], self.coefficients, self.temperatures, self.structure, gradient
        )
        if gradient:
            slopes = np.asarray(self.slopes, like=X)
            np.matmul(derivatives, slopes, out=result[rows])
            result[rows][np.isnan(values)] = np.nan
        else:
            np.multiply(values, self.sign, out=result[rows])
