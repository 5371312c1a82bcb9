"""The spectrum of the gradient G with respect to Σ, in whitened coordinates.

At the optimum G ⪰ 0 and GΣ = 0. The eigenvectors of G outside the range of Σ are the directions in
which the factor must grow, and its eigenvalues contribute to the curvature of the factor's columns.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import conjugate_transpose, draw_gaussian, squared_norm

type BlockProduct = Callable[[np.ndarray], np.ndarray]

# A new Lanczos vector this short, relative to its block, is rounding error.
_DEPENDENCE_RTOL = 1e-7


@dataclass(frozen=True)
class GradientSpectrum:
    """Σ = range_basis · diag(eigenvalues) · range_basisᴴ, and G in and outside that range.

    Attributes:
        range_basis: The eigenvectors of Σ, of shape (m, k).
        eigenvalues: Its eigenvalues, in descending order.
        slopes: The diagonal of G in those directions.
        residual: The largest norm of G times one of them, which is zero at a stationary point.
        complement_basis: Eigenvectors of G on the rest of the space: all, or the lowest few.
        complement_eigenvalues: Their eigenvalues, in ascending order.
        matrix: G itself, if it was formed. It and `complement_basis` are on the rows' device.
        rms_eigenvalue: If G was not formed, the size of its omitted eigenvalues.
        min_estimate: If G was not formed, the Lanczos estimate of λmin(G).
    """

    range_basis: np.ndarray
    eigenvalues: np.ndarray
    slopes: np.ndarray
    residual: float
    complement_basis: Array
    complement_eigenvalues: np.ndarray
    matrix: Array | None = None
    rms_eigenvalue: float = 0.0
    min_estimate: float = np.nan

    def compute_min_eigenvalue(self) -> float:
        """Return λmin(G), or its estimate."""
        if self.matrix is None:
            return self.min_estimate
        return float(to_host(np.linalg.eigvalsh(self.matrix)).min(initial=np.inf))

    def get_descent_directions(self, count: int) -> np.ndarray:
        return to_host(self.complement_basis[:, :count])


def decompose_gradient(factor: np.ndarray, matrix: Array) -> GradientSpectrum:
    """Return the spectrum of G, given as a matrix."""
    rank = factor.shape[1]
    basis, roots, _ = np.linalg.svd(np.asarray(factor, like=matrix))
    rotated = conjugate_transpose(basis) @ matrix @ basis
    values, vectors = np.linalg.eigh(rotated[rank:, rank:])
    return GradientSpectrum(
        range_basis=to_host(basis[:, :rank]),
        eigenvalues=to_host(roots**2),
        slopes=to_host(rotated.diagonal()[:rank].real),
        residual=float(to_host(np.linalg.norm(rotated[:rank], axis=1)).max(initial=0)),
        complement_basis=basis[:, rank:] @ vectors,
        complement_eigenvalues=to_host(values),
        matrix=matrix,
    )


def estimate_gradient_spectrum(
    factor: np.ndarray,
    multiply: BlockProduct,
    guesses: np.ndarray,
    step_count: int,
    rng: np.random.Generator,
) -> GradientSpectrum:
    """Return the spectrum of G from its products, and guesses at its lowest eigenvectors."""
    basis, roots, _ = np.linalg.svd(factor, full_matrices=False)
    probe = draw_gaussian(rng, (len(factor), 1), factor.dtype)
    products = multiply(np.hstack([basis, probe]))
    image = products[:, :-1]
    block = conjugate_transpose(basis) @ image
    values, vectors = find_lowest_eigenpairs(multiply, guesses, basis, step_count)
    lowest = np.nan
    if guesses.size:
        lowest = min(np.linalg.eigvalsh(block).min(initial=np.inf), values.min(initial=np.inf))
        # The off-diagonal block can lower an eigenvalue by at most its norm.
        off_diagonal = image - basis @ block
        squares = np.linalg.eigvalsh(conjugate_transpose(off_diagonal) @ off_diagonal)
        lowest -= np.sqrt(squares.max(initial=0))
    return GradientSpectrum(
        range_basis=basis,
        eigenvalues=roots**2,
        slopes=block.diagonal().real,
        residual=float(np.linalg.norm(image, axis=0).max(initial=0)),
        complement_basis=vectors,
        complement_eigenvalues=values,
        rms_eigenvalue=np.sqrt(squared_norm(products[:, -1]) / squared_norm(probe)),
        min_estimate=float(lowest),
    )


def find_lowest_eigenpairs(
    multiply: BlockProduct,
    guesses: np.ndarray,
    excluded: np.ndarray | None = None,
    step_count: int = 12,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate one lowest eigenpair of a Hermitian matrix for each guess, as in `run_lanczos`."""
    width = guesses.shape[1]
    if not width:
        return np.zeros(0), guesses
    basis, projected = run_lanczos(multiply, guesses, excluded, step_count)
    values, vectors = np.linalg.eigh(projected, UPLO="L")
    return values[:width], basis @ vectors[:, :width]


def run_lanczos(
    multiply: BlockProduct, block: np.ndarray, excluded: np.ndarray | None, step_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a block Krylov basis Q of a Hermitian matrix M, and the lower triangle of QᴴMQ.

    Q is orthonormal, and orthogonal to the orthonormal columns of `excluded`.
    """
    size, width = block.shape
    start = stop = 0 if excluded is None else excluded.shape[1]
    basis = np.empty((size, start + step_count * width), block.dtype, order="F")
    basis[:, :start] = excluded
    projected = np.zeros((basis.shape[1],) * 2, block.dtype)
    for _ in range(step_count):
        block = _orthonormalize(_orthonormalize(block, basis[:, :stop]), basis[:, :stop])
        if not block.shape[1]:
            break
        added = slice(stop, stop + block.shape[1])
        basis[:, added] = block
        stop = added.stop
        block = multiply(block)
        projected[added, :stop] = conjugate_transpose(block) @ basis[:, :stop]
    return basis[:, start:stop], projected[start:stop, start:stop]


def _orthonormalize(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of what the block adds to an orthonormal basis."""
    threshold = _DEPENDENCE_RTOL**2 * squared_norm(block)
    block = block - basis @ conjugate_transpose(conjugate_transpose(block) @ basis)
    if block.shape[1] == 1:
        square = squared_norm(block)
        return block / square**0.5 if square > threshold else block[:, :0]
    squares, vectors = np.linalg.eigh(conjugate_transpose(block) @ block)
    return block @ (vectors[:, squares > threshold] / np.sqrt(squares[squares > threshold]))
