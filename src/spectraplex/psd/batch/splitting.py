"""Least squares over PSD matrices for many targets at once, by Peaceman–Rachford splitting.

With the matrix as a vector x, every problem is min ½‖x − x̂‖²_H over a convex set C. The Hessian H
is shared, and only the unconstrained minimizer x̂ depends on the targets. An iteration reflects a
point v in C, by one eigendecomposition, and then in the quadratic. It contracts by
(√κ − 1)/(√κ + 1), for the condition number κ of H (Giselsson and Boyd, 2017).

The projection z of v comes with the vector s = ρ(z − v), for which ⟨s, x − z⟩ >= 0 on C. By weak
duality, ½‖H(z − x̂) − s‖² in the norm of H⁻¹ bounds the excess objective at z.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.batch.jacobi import decompose_hermitian
from spectraplex.psd.designs.base import Design
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.solver.coordinates import HermitianCoordinates, measure_basis

# With more unknowns (m > 34), or a larger κ, the general solver is faster for each matrix.
MAX_UNKNOWNS = 600
_MAX_CONDITION_NUMBER = 1e5
# Eigenvalues below this fraction of the largest are rounding error, and so are residuals.
_ROUNDING_RTOL = 1e-12


@dataclass(frozen=True)
class SharedProblem:
    """A problem without its targets, in the coordinates x in which H is diagonal.

    Attributes:
        whitening: P, of shape (m, m), with Σ = P (Σⱼ xⱼ basisⱼ) Pᴴ.
        basis: Orthonormal Hermitian matrices, of shape (δ, m, m).
        measured_basis: The measurements of each coordinate, of shape (δ, n).
        curvatures: The diagonal of H, of shape (δ,).
        weights: The weights of the rows, which sum to 1.
        penalty: The gradient of alpha · tr Σ with respect to x.
        trace: The fixed trace above the floor, if any. P is then the identity.
    """

    whitening: np.ndarray
    basis: np.ndarray
    measured_basis: np.ndarray
    curvatures: np.ndarray
    weights: np.ndarray
    penalty: np.ndarray
    psd: bool
    trace: float | None


class SplittingResult(NamedTuple):
    """Eigenvectors (b, m, m), eigenvalues (b, m), and the total objective at each iteration."""

    vectors: np.ndarray
    values: np.ndarray
    objectives: np.ndarray
    gaps: np.ndarray
    mean_squared_residuals: np.ndarray
    history: list[float]
    converged: bool


def create_shared_problem(
    problem: TraceProblem, design: Design, weights: np.ndarray
) -> SharedProblem | None:
    """Diagonalize H. Return None if it is too large, singular or ill-conditioned."""
    size = design.size
    if count_degrees_of_freedom(size, size, design.dtype) > min(design.n_rows, MAX_UNKNOWNS):
        return None
    weights = weights / weights.sum()
    whitening = np.eye(size, dtype=design.dtype)
    if problem.trace is None:
        gram = design._adjoint(weights * np.sign(design.compute_traces()))
        if np.isfinite(gram).all() and _is_definite(gram):
            whitening = np.linalg.inv(np.linalg.cholesky(gram, upper=True))
    measured = measure_basis(design, whitening, size)
    hessian = (measured * weights) @ measured.T
    if not np.isfinite(hessian).all():
        return None
    curvatures, rotation = np.linalg.eigh(hessian)
    if not curvatures[-1] < _MAX_CONDITION_NUMBER * curvatures[0]:
        return None
    coordinates = HermitianCoordinates(size, design.dtype)
    return SharedProblem(
        whitening=whitening,
        basis=coordinates.unpack(rotation.T),
        measured_basis=rotation.T @ measured,
        curvatures=curvatures,
        weights=weights,
        penalty=problem.alpha * coordinates.pack(whitening.conj().T @ whitening) @ rotation,
        psd=problem.psd,
        trace=problem.trace and problem.trace - size * problem.fixed_floor,
    )


def solve_by_splitting(
    Y: np.ndarray, problem: SharedProblem, tol: float, max_iter: int
) -> SplittingResult:
    """Solve for each column of Y, of shape (n, b), until its gap is at most tol · objective."""
    h = problem.curvatures
    least_squares = Y.T @ (problem.measured_basis * problem.weights / h[:, None]).T
    residuals = problem.measured_basis.T @ least_squares.T - Y
    min_squares = problem.weights @ np.square(residuals, out=residuals)
    atol = _ROUNDING_RTOL**2 * (min_squares + least_squares**2 @ h)
    minimizers = least_squares - problem.penalty / h
    rho = np.sqrt(h[0] * h[-1])

    count = Y.shape[1]
    values = np.empty((count, len(problem.whitening)))
    vectors = np.empty((count, *problem.basis.shape[1:]), problem.basis.dtype)
    squares, objectives, gaps = np.empty((3, count))
    history: list[float] = []
    active = np.arange(count)
    v = minimizers
    while active.size and len(history) < max_iter:
        z, values[active], vectors[active] = _project_points(problem, v)
        squares[active] = min_squares[active] + (z - least_squares[active]) ** 2 @ h
        objectives[active] = squares[active] / 2 + z @ problem.penalty
        history.append(float(objectives.sum()))
        stationarity = h * (z - minimizers[active]) - rho * (z - v)
        gaps[active] = stationarity**2 @ (0.5 / h)
        is_open = gaps[active] > np.maximum(tol * objectives[active], atol[active])
        v = (v - stationarity * (2 / (h + rho)))[is_open]
        active = active[is_open]
    values, vectors = _unwhiten_spectra(problem, values, vectors)
    return SplittingResult(vectors, values, objectives, gaps, squares, history, not active.size)


def _is_definite(matrix: np.ndarray) -> bool:
    """Return whether the matrix is positive definite beyond rounding, whatever its units."""
    diagonal = matrix.diagonal().real
    if diagonal.min() <= 0:
        return False
    scales = np.sqrt(diagonal)
    return bool(np.linalg.eigvalsh(matrix / scales / scales[:, None])[0] > _ROUNDING_RTOL)


def _project_points(
    problem: SharedProblem, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the projections onto C, with the eigenvalues and eigenvectors of their matrices."""
    values, vectors = decompose_hermitian(np.tensordot(points, problem.basis, 1))
    if not problem.psd:
        return points, values, vectors
    if problem.trace is not None:  # project the eigenvalues onto the simplex
        shifts = (values.cumsum(axis=1) - problem.trace) / np.arange(1, values.shape[1] + 1)
        values = values - shifts.max(axis=1, keepdims=True)
    values = np.maximum(values, 0)
    matrices = (vectors * values[:, None]) @ np.ascontiguousarray(vectors.conj().mT)
    return np.tensordot(matrices, problem.basis.conj(), ((1, 2), (1, 2))).real, values, vectors


def _unwhiten_spectra(
    problem: SharedProblem, values: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the spectra of P V diag(values) Vᴴ Pᴴ, with exact zeros beyond each rank."""
    columns = problem.whitening @ vectors
    if not problem.psd:
        return decompose_hermitian((columns * values[:, None]) @ columns.conj().mT)
    is_nonzero = values > _ROUNDING_RTOL * values[:, :1]
    factors = columns * np.sqrt(values * is_nonzero)[:, None]
    # Rotating the factor, unlike decomposing its product, preserves entries of very unequal scale.
    factors = factors @ decompose_hermitian(factors.conj().mT.copy() @ factors)[1]
    values = np.einsum("bij,bij->bj", factors.conj(), factors).real * is_nonzero
    return values, factors * (is_nonzero / np.sqrt(np.where(values > 0, values, 1)))[:, None]
