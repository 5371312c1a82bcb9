"""The constants of section 2.3, which depend on the tangent space T at a low-rank matrix."""

import math
from typing import NamedTuple

import numpy as np

from spectraplex.core.exceptions import Message, Parameter
from spectraplex.core.memory import check_memory
from spectraplex.psd.algebra import (
    conjugate_transpose,
    count_degrees_of_freedom,
    draw_gaussian,
    hermitian_part,
)
from spectraplex.psd.designs.base import Design
from spectraplex.psd.diagnostics.separation import compute_distance_from_origin
from spectraplex.psd.solver.coordinates import measure_basis

# Singular values below this fraction of the largest are rounding error.
_SINGULAR_VALUE_RTOL = 1e-12


class TangentConstants(NamedTuple):
    """Lower bounds on τ²(T), φ²(T) and μ(T)."""

    separability: float
    restricted_eigenvalue: float
    correlation: float


class _ComplementDesign(Design):
    """The design on T⊥, with its output projected onto the orthogonal complement of X(T)."""

    def __init__(self, design: Design, complement: np.ndarray, tangent_image: np.ndarray) -> None:
        self.design = design
        self.complement = complement
        self.tangent_image = tangent_image
        self.n_rows = design.n_rows
        self.size = complement.shape[1]
        self.dtype = design.dtype

    def _project_vector(self, vector: np.ndarray) -> np.ndarray:
        return vector - self.tangent_image @ (vector @ self.tangent_image)

    def _apply(self, matrix: np.ndarray) -> np.ndarray:
        embedded = self.complement @ matrix @ conjugate_transpose(self.complement)
        return self._project_vector(self.design._apply(embedded))

    def _adjoint(self, vector: np.ndarray) -> np.ndarray:
        matrix = self.design._adjoint(self._project_vector(vector))
        return conjugate_transpose(self.complement) @ matrix @ self.complement


def compute_tangent_constants(design: Design, basis: np.ndarray, rank: int) -> TangentConstants:
    """Return the constants at a matrix whose range is the first `rank` columns of `basis`."""
    n, size = design.n_rows, design.size
    if not rank:
        return TangentConstants(compute_distance_from_origin(design)[0], math.inf, 0.0)
    dimension = count_degrees_of_freedom(size, rank, design.dtype)
    check_memory(
        8 * dimension * (3 * n + 4 * min(n, dimension)),
        f"the tangent space of a matrix of rank {rank}",
        Message("reduce the rank of ", Parameter("matrix"), ", or use fewer rows"),
    )
    vectors, values, _ = np.linalg.svd(measure_basis(design, basis, rank).T, full_matrices=False)
    image_rank = int((values > _SINGULAR_VALUE_RTOL * values[0]).sum())
    # A matrix in T has rank 2r at most, so ‖Δ‖₁² ≤ 2r‖Δ‖_F².
    phi_squared = float(values[-1] ** 2 / n / min(2 * rank, size)) * (image_rank == dimension)
    if rank == size:
        return TangentConstants(math.inf, phi_squared, 0.0)
    range_basis, complement = np.hsplit(basis, [rank])
    tau_squared = 0.0
    if image_rank < n:
        projected = _ComplementDesign(design, complement, vectors[:, :image_rank])
        tau_squared, _ = compute_distance_from_origin(projected)
    mu = _estimate_correlation(design, range_basis, complement)
    return TangentConstants(tau_squared, phi_squared, mu)


def _estimate_correlation(
    design: Design,
    range_basis: np.ndarray,
    complement: np.ndarray,
    start_count: int = 20,
    max_iter: int = 100,
    rtol: float = 1e-6,
) -> float:
    """Return the largest μ(T) that block coordinate ascent reaches from random starts.

    For Δ′ = vvᴴ, the best Δ in T attains the largest singular value of X*(X(Δ′)) · range_basis, by
    Parrott's theorem. For a fixed Δ, the best v is an eigenvector.
    """

    def apply_normal_operator(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        matrix = hermitian_part(left @ conjugate_transpose(right))
        return design._adjoint(design._apply(matrix)) / design.n_rows

    rng = np.random.default_rng(0)
    maxima = np.zeros(start_count)
    for index in range(start_count):
        v = complement @ draw_gaussian(rng, (complement.shape[1], 1), design.dtype)
        v /= np.linalg.norm(v)
        for _ in range(max_iter):
            left, values, right = np.linalg.svd(apply_normal_operator(v, v) @ range_basis, False)
            if values[0] <= maxima[index] * (1 + rtol):
                break
            maxima[index] = values[0]
            gradient = apply_normal_operator(left[:, :1] @ right[:1], range_basis)
            _, vectors = np.linalg.eigh(conjugate_transpose(complement) @ gradient @ complement)
            v = complement @ vectors[:, -1:]
    return float(maxima.max())
