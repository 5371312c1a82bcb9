"""Whitening: the coordinates in which the design has about the same curvature in every direction.

The rows are never transformed. The whitening shapes the preconditioner and the certificate. Its
m × m matrices may be on a GPU, and a product with them is returned on the other operand's device.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from spectraplex.backends.cuda import is_on_device
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import (
    conjugate_transpose,
    draw_gaussian,
    hermitian_part,
    multiply_across_devices,
    real_inner_product,
    squared_norm,
)
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.measurements import Measurements
from spectraplex.psd.solver.reductions import multiply_adjoint, multiply_slater_matrix
from spectraplex.psd.solver.spectrum import run_lanczos

# `multiply(block)` is M · block, and `multiply(None)` is M.
type MatrixProduct = Callable[[Array | None], Array]

# Beyond this condition number, a sum in the user's coordinates loses too many digits in the weak
# directions, so it is formed from whitened products.
_MAX_CONDITION = 1e5
# Eigenvalues of a Gram matrix below this fraction of the largest are rounding error.
_GRAM_RTOL = 1e-14
# After a second pass, a direction this weak (1e-12 of the rows' scale) counts as not measured.
_NULL_EIGENVALUE = 1e-10
# Eight random sums of isotropic matrices give a condition number near 4, so 20 is significant.
_SCALING_PROBE_COUNT = 8
_SCALING_CONDITION = 20.0
_MAX_SCALING_ROUNDS = 12


@dataclass(frozen=True)
class Whitening:
    """Σ = P Σ̃ Pᴴ, where Σ̃ is in whitened coordinates.

    Attributes:
        basis: P, of shape (m, m′), or its diagonal. It omits directions that no row measures.
        inverse: A left inverse of P, in the same form.
        ridge: If Pᴴ(X*(a) + ridge · I)P = I for the design's Slater vector a, that ridge.
        is_ill_conditioned: Whether sums must be formed from whitened products.
        is_sampled: Whether that identity holds only on average over directions.
        null_space: Directions to project out, which a diagonal `basis` cannot omit.
    """

    basis: Array
    inverse: Array
    ridge: float | None
    is_ill_conditioned: bool = False
    is_sampled: bool = False
    null_space: np.ndarray | None = None

    @property
    def size(self) -> int:
        return self.basis.shape[-1]

    @functools.cached_property
    def condition_estimate(self) -> float:
        """About the condition number of P; 1 for a multiple of a rotation."""
        product = float(np.linalg.norm(self.basis) * np.linalg.norm(self.inverse))
        return min(max(product / (self.size or 1), 1.0), 1e50)

    @functools.cached_property
    def gram(self) -> Array:
        """PᴴP, which is the identity of the user's coordinates."""
        return np.diag(self.basis**2) if self.basis.ndim == 1 else self.whiten_gradient(self.basis)

    @functools.cached_property
    def _basis_adjoint(self) -> Array:
        return conjugate_transpose(self.basis)

    def unwhiten(self, factor: Array) -> Array:
        """Return P · factor."""
        return self.project(_multiply(self.basis, factor))

    def whiten(self, factor: Array) -> Array:
        """Return P⁻¹ · factor."""
        return _multiply(self.inverse, factor)

    def whiten_gradient(self, gradient: Array) -> Array:
        """Return Pᴴ · gradient."""
        return _multiply(self._basis_adjoint, gradient)

    def unwhiten_gradient(self, gradient: Array) -> Array:
        """Return P⁻ᴴ · gradient."""
        return _multiply(conjugate_transpose(self.inverse), gradient)

    def project(self, block: Array) -> Array:
        """Remove the components in `null_space`."""
        null_space = self.null_space
        return block if null_space is None else block - null_space @ (null_space.T @ block)

    def whiten_matrix(self, multiply: MatrixProduct) -> Array:
        """Return PᴴMP."""
        if self.is_ill_conditioned:
            return self.whiten_gradient(multiply(self.basis))
        return self.whiten_gradient(conjugate_transpose(self.whiten_gradient(multiply(None))))

    def to_matrix(self, dtype: np.dtype) -> np.ndarray:
        """Return P as a matrix."""
        return self.unwhiten(np.eye(self.size, dtype=dtype))


def _multiply(matrix: Array, block: Array) -> Array:
    return matrix[:, None] * block if matrix.ndim == 1 else multiply_across_devices(matrix, block)


def compute_whitening(data: Measurements, ridge: float, rng: np.random.Generator) -> Whitening:
    """Whiten by X*(a) + ridge · I if the Slater vector a makes it definite, else by scaling.

    Args:
        data: The measurements.
        ridge: Prevents the magnification of directions that a penalty or a constraint controls.
        rng: For the probe of a design that is too large for m × m matrices.
    """
    diagonals = [part for part in data.backend.map(_compute_slater_diagonal) if part is not None]
    if diagonals:
        return _whiten_diagonal(np.sum(diagonals, axis=0) / data.total_weight, ridge)
    if not data.is_dense:
        return _whiten_by_sampling(data, ridge, rng)

    def multiply(block: Array | None) -> Array:
        mean = data.average_product(multiply_slater_matrix, None, block)
        return mean + ridge * (np.identity(data.size, like=mean) if block is None else block)

    matrix = _check_finite(multiply(None))
    if data.null_space is not None:
        span = np.linalg.qr(data.null_space, mode="complete")[0][:, data.size - data.dimension :]
        inner = _whiten_definite(
            span.T @ matrix @ span, lambda block: span.T @ multiply(span @ block), ridge
        )
        return replace(inner, basis=span @ inner.basis, inverse=inner.inverse @ span.T)
    if not data.psd_rows:
        values = np.linalg.eigvalsh(matrix)
        if values[0] - ridge <= _GRAM_RTOL * values[-1]:
            return _whiten_by_operator_scaling(data)
    return _whiten_definite(matrix, multiply, ridge)


def estimate_row_condition(data: Measurements, step_count: int, rng: np.random.Generator) -> float:
    """Return a lower estimate of the condition number of X*(a), from a few Lanczos steps."""

    def multiply(block: np.ndarray) -> np.ndarray:
        product = data.average(_multiply_slater_roughly, block, data.allows_float32)
        return product if np.isfinite(product).all() else 0 * block

    probes = draw_gaussian(rng, (data.size, 4), data.dtype)
    _, projected = run_lanczos(multiply, probes, data.null_space, step_count)
    values = np.linalg.eigvalsh(projected, UPLO="L")
    return values[-1] / values[0] if values[0] > 0 else np.inf


def estimate_curvature(data: Measurements, whitening: Whitening, rng: np.random.Generator) -> float:
    """Return ‖X(Δ)‖²/n over ‖Δ‖², for a random traceless Δ in whitened coordinates."""
    factor, direction = draw_tangent_probe(whitening, data.dtype, rng)
    response = data.average(_sum_squared_response, factor, direction)
    return response if response > 0 else 1.0


def draw_tangent_probe(
    whitening: Whitening, dtype: np.dtype, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw U and D so that UDᴴ + DUᴴ is traceless and of norm one in whitened coordinates."""
    factor, direction = (draw_gaussian(rng, (whitening.size, 4), dtype) for _ in range(2))
    if whitening.size > 1:
        direction -= factor * real_inner_product(factor, direction) / squared_norm(factor)
    adjoint = conjugate_transpose(factor)
    cross = adjoint @ direction
    square = real_inner_product(adjoint @ factor, conjugate_transpose(direction) @ direction)
    square += real_inner_product(conjugate_transpose(cross), cross)
    return whitening.unwhiten(factor), whitening.unwhiten(direction / np.sqrt(2 * square or 1.0))


def _check_finite(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        raise InputError("the squares of ", Parameter("X"), " overflow; change their units")
    return matrix


def _whiten_diagonal(diagonal: np.ndarray, ridge: float) -> Whitening:
    positive = diagonal > 0
    default = diagonal[positive].mean() if positive.any() else 1
    roots = np.sqrt(np.where(positive, diagonal + ridge, default))
    return Whitening(1 / roots, roots, ridge if positive.all() else None)


def _whiten_by_sampling(data: Measurements, ridge: float, rng: np.random.Generator) -> Whitening:
    """Return a multiple of the identity."""
    probe = draw_gaussian(rng, (data.size, 1), data.dtype)
    product = data.average(multiply_slater_matrix, None, probe)
    mean_eigenvalue = real_inner_product(probe, product) / squared_norm(probe)
    roots = np.full(data.size, np.sqrt(abs(mean_eigenvalue) + ridge) or 1.0)
    slater_ridge = ridge if data.psd_rows else None
    return Whitening(1 / roots, roots, slater_ridge, is_sampled=True, null_space=data.null_space)


def _whiten_definite(matrix: Array, multiply: MatrixProduct, ridge: float) -> Whitening:
    diagonal = matrix.diagonal().real
    scales = np.sqrt(np.where(diagonal > 0, diagonal, float(diagonal.max()) or 1.0))
    matrix = matrix / scales / scales[:, None]
    # On a CPU, the Cholesky factor is many times faster than the eigenvectors.
    if not is_on_device(matrix):
        factorize, invert = lapack.get_lapack_funcs(("potrf", "trtri"), (matrix,))
        upper, failed = factorize(matrix)
        basis, _ = invert(upper)
        if not failed and squared_norm(basis) < _MAX_CONDITION:
            return Whitening(basis / scales[:, None], upper * scales, ridge)
    values, vectors = np.linalg.eigh(matrix)
    roots = np.sqrt(values.clip(_GRAM_RTOL * max(float(values[-1]), 1)))
    basis = vectors / roots / scales[:, None]
    inverse = conjugate_transpose(vectors * roots) * scales
    if (1 / roots**2).sum() < _MAX_CONDITION:
        return Whitening(basis, inverse, ridge)
    values, vectors = np.linalg.eigh(hermitian_part(conjugate_transpose(basis) @ multiply(basis)))
    roots = np.sqrt(values[values > _NULL_EIGENVALUE])
    vectors = vectors[:, values > _NULL_EIGENVALUE]
    inverse = conjugate_transpose(vectors * roots) @ inverse
    return Whitening(basis @ vectors / roots, inverse, ridge, is_ill_conditioned=True)


def _whiten_by_operator_scaling(data: Measurements) -> Whitening:
    """Rescale until the squares of the Xᵢ sum to about a multiple of I."""
    basis = inverse = np.eye(data.size, dtype=data.dtype)
    for _ in range(_MAX_SCALING_ROUNDS):
        values, vectors = np.linalg.eigh(_check_finite(data.average(_sum_squared_matrices, basis)))
        # A direction that no row measures is not rescaled.
        values = np.where(values > _GRAM_RTOL * values[-1], values, values[-1])
        if values.max() <= _SCALING_CONDITION * values.min():
            break
        roots = (values / values.max()) ** 0.5
        basis = basis @ vectors / roots
        inverse = conjugate_transpose(vectors * roots) @ inverse
    return Whitening(basis, inverse, None)


def _multiply_slater_roughly(chunk: Chunk, block: np.ndarray, use_float32: bool) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        vector = chunk.weights * chunk.get_slater_vector(None)
        return multiply_adjoint(chunk, vector, block, chunk.get_design(use_float32))


def _compute_slater_diagonal(chunk: Chunk) -> Array | None:
    return chunk.design.compute_slater_diagonal(chunk.weights)


def _sum_squared_matrices(chunk: Chunk, basis: np.ndarray) -> Array:
    """Estimate Σᵢ (Pᴴ Xᵢ P)² for the basis P, from random sums of the Xᵢ."""
    basis = chunk.to_device(basis)
    total = np.zeros_like(basis)
    for probe in np.random.default_rng(0).standard_normal((_SCALING_PROBE_COUNT, len(chunk.y))):
        matrix = multiply_adjoint(chunk, np.sqrt(chunk.weights) * chunk.to_device(probe), None)
        matrix = conjugate_transpose(basis) @ matrix @ basis
        total += matrix @ matrix
    return total / _SCALING_PROBE_COUNT


def _sum_squared_response(chunk: Chunk, factor: np.ndarray, direction: np.ndarray) -> float:
    """Return ‖X(UDᴴ + DUᴴ)‖²."""
    return float(
        chunk.weights @ chunk.design.along(chunk.lift(factor), chunk.lift(direction))[0] ** 2
    )
