"""Tests of whether the known entries determine the missing ones."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from spectraplex.psd.algebra import (
    conjugate_transpose,
    draw_gaussian,
    hermitian_part,
    real_view,
    squared_norm,
)
from spectraplex.psd.completion.spectrum import compute_gram, try_cholesky

UNDETERMINED = "the known entries are too few to determine the missing ones; give more of them"
# A row with more missing entries is left to conjugate gradients.
_MAX_DIRECT_ENTRIES = 300
_MAX_CG_ITERATIONS = 300


def has_free_direction(free: np.ndarray, null_vectors: np.ndarray, *, may_rotate: bool) -> bool:
    """Whether a nonzero Hermitian D, supported on the mask `free`, has DN = 0.

    Such a D keeps the solution in the face whose null vectors are N. With `may_rotate`, the
    condition is NᴴDN = 0, which keeps only its rank.
    """
    if not null_vectors.size:
        return bool(free.any())
    projector = compute_gram(np.linalg.qr(null_vectors)[0])
    if not may_rotate:
        undetermined = np.array([not _has_full_rank(projector, row) for row in free])
        free = free & undetermined & undetermined[:, None]
    if not free.any():
        return False

    def multiply(vector: np.ndarray) -> np.ndarray:
        product = vector.reshape(free.shape) @ projector
        return (free * hermitian_part(projector @ product if may_rotate else product)).ravel()

    # Conjugate gradients recover a random D from its image, except for its part in the null space.
    random = draw_gaussian(np.random.default_rng(0), free.shape, projector.dtype)
    expected = (free * hermitian_part(random)).ravel()
    system = LinearOperator((free.size, free.size), multiply, dtype=projector.dtype)
    recovered = cg(system, multiply(expected), rtol=0, atol=1e-6, maxiter=_MAX_CG_ITERATIONS)[0]
    return squared_norm(recovered - expected) > 1e-5


def has_dual_certificate(known: np.ndarray, basis: np.ndarray) -> bool:
    """Whether every completion provably has its range in that of the orthonormal `basis`, Q.

    The proof is an S ⪰ 0 that is supported on `known` and has the null space Q. The candidate is
    the nearest such matrix to the identity, which suffices when there are entries to spare.
    """
    identity = np.eye(len(known))

    def expand(vector: np.ndarray) -> np.ndarray:
        return known * hermitian_part(
            vector.view(basis.dtype).reshape(basis.shape) @ conjugate_transpose(basis)
        )

    right_side = real_view(np.ascontiguousarray(basis)).ravel()
    system = LinearOperator(
        (right_side.size,) * 2,
        lambda vector: real_view(expand(vector) @ basis).ravel(),
        dtype=float,
    )
    solution, status = cg(system, right_side, rtol=1e-8, maxiter=_MAX_CG_ITERATIONS)
    certificate = identity - expand(solution)
    return (
        status == 0
        and try_cholesky(certificate + compute_gram(basis) - 1e-3 * identity) is not None
    )


def _has_full_rank(projector: np.ndarray, mask: np.ndarray) -> bool:
    """Whether the rows of N in `mask` are independent, so that DN = 0 determines this row of D."""
    indices = np.flatnonzero(mask)
    if not 0 < len(indices) <= _MAX_DIRECT_ENTRIES:
        return not len(indices)
    return (
        try_cholesky(projector[np.ix_(indices, indices)] - 1e-6 * np.eye(len(indices))) is not None
    )
