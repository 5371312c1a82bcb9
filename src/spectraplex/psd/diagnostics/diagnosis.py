"""`diagnose`: the design's constants, and the error bounds of Theorems 1 and 2."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.sources import load_paired_rows
from spectraplex.core.arrays import as_array, as_target
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import check_number
from spectraplex.psd.algebra import hermitian_part
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.entries import Entries
from spectraplex.psd.diagnostics.separation import (
    compute_condition_constants,
    compute_distance_from_origin,
    compute_separation,
)
from spectraplex.psd.diagnostics.tangent import TangentConstants, compute_tangent_constants
from spectraplex.psd.measurements import as_design

# The μ of Theorem 1: its bound on λ₀ fails with probability (2m)^−μ at most.
_TAIL_EXPONENT = 1.0
# Eigenvalues below this fraction of the largest do not count towards the matrix's rank.
_RANK_RTOL = 1e-8

# Each quantity's symbol, whether it is proven, and its description.
_QUANTITIES = {
    "tau0_squared": ("τ₀²", True, "minimum of ‖X(Δ)‖²/n over PSD matrices of trace 1"),
    "r_star": ("R*", True, "ratio of traces that the design separates; smaller is better"),
    "tau_star_squared": ("τ*²", True, "squared separation at that ratio"),
    "lambda0": ("λ₀", True, "spectral norm of X*(noise)/n"),
    "prediction_bound": ("Theorem 1", True, "upper bound on the mean squared prediction error"),
    "separability": ("τ²(T)", True, "separation of added rank from the tangent space T"),
    "restricted_eigenvalue": ("φ²(T)", True, "lower bound on the restricted eigenvalue on T"),
    "correlation": ("μ(T)", False, "lower bound on the correlation of added rank with T"),
    "estimation_bound": ("Theorem 2", False, "upper bound on the error in nuclear norm"),
}


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The constants of a design, numbered as in Slawski, Li and Hein (2015).

    Those that require `noise` or `matrix` are None if it was not given.

    Attributes:
        tau0_squared: τ₀² of equation (13).
        r_star: R* of Proposition 2, with ζ = 2; infinite if its vector a does not exist.
        tau_star_squared: τ*² of Proposition 2.
        lambda0: λ₀ of equation (12), or Theorem 1's bound on it.
        probability: A lower bound on the probability that `lambda0` and both bounds hold.
        prediction_bound: Theorem 1's bound on ‖X(Σ* − Σ̂)‖²/n.
        separability: τ²(T), which separates added rank from the tangent space T at `matrix`.
        restricted_eigenvalue: A lower bound on φ²(T), within a factor of 2r.
        correlation: μ(T) as found by ascent, so possibly too low.
        estimation_bound: Theorem 2's bound on ‖Σ̂ − Σ*‖₁, which depends on `correlation`.
    """

    design: Design = field(repr=False)
    tau0_squared: float
    r_star: float
    tau_star_squared: float
    lambda0: float | None = None
    probability: float | None = None
    prediction_bound: float | None = None
    separability: float | None = None
    restricted_eigenvalue: float | None = None
    correlation: float | None = None
    estimation_bound: float | None = None

    def tau_squared(self, R: float) -> float:
        """Return a proven lower bound on τ²(X, R) of Condition 1, for a trace ratio R >= 0."""
        check_number("R", R)
        with limit_blas_threads():
            return compute_separation(self.design, R)

    @property
    def proven(self) -> dict[str, bool]:
        """For each quantity that was computed, True if it is proven and False if estimated."""
        return {
            name: row[1] for name, row in _QUANTITIES.items() if getattr(self, name) is not None
        }

    def __str__(self) -> str:
        lines = [
            f"{_QUANTITIES[name][0]:<10}{getattr(self, name):>10.4g}  "
            f"{'proven' if proven else 'estimated':<10} {_QUANTITIES[name][2]}"
            for name, proven in self.proven.items()
        ]
        return "\n".join([*lines, "", *self._list_conclusions()])

    def _list_conclusions(self) -> list[str]:
        conclusions = [
            "The PSD constraint regularizes this design: no penalty is needed."
            if self.tau0_squared > 0
            else "The null space contains a PSD matrix, so the constraint does not regularize."
        ]
        if self.separability is not None:
            conclusions.append(
                "Without noise, every PSD matrix with this range is recovered exactly."
                if self.separability and self.restricted_eigenvalue
                else "Even without noise, some PSD matrices with this range are not determined."
            )
        if self.probability is not None and self.probability < 1:
            conclusions.append(
                f"For Gaussian noise, the bounds hold with probability {self.probability:.3g}."
            )
        return conclusions


def diagnose(
    design: Design | DataLike, matrix: ArrayLike | None = None, noise: ArrayLike | None = None
) -> Diagnosis:
    """Compute the constants and error bounds of Slawski, Li and Hein (2015) for a design.

    Args:
        design: A `Design`, real rank-one rows of shape (n, m), or matrices of shape (n, m, m).
        matrix: The true PSD matrix Σ*, or a low-rank estimate of it, of shape (m, m).
        noise: The standard deviation σ >= 0 of Gaussian noise, or the errors, of shape (n,).

    Returns:
        A `Diagnosis`. Both error bounds require `matrix` and `noise`.

    Raises:
        ValueError: A shape does not match the design, `matrix` is not PSD, or memory is too small.

    Examples:
        >>> import numpy as np, spectraplex as sx
        >>> round(sx.diagnose(np.eye(2)).tau0_squared, 4)  # the diagonal of a 2 × 2 matrix
        0.25
    """
    design = as_design(design)
    _, noise = load_paired_rows(X=design, noise=noise)
    if isinstance(design, Entries) and matrix is not None and np.iscomplexobj(matrix):
        design = design.split_complex_parts()
    size = design.size
    check_memory(
        20 * design.dtype.itemsize * size**2,
        f"diagnosing a design for {size} × {size} matrices",
        "use the fit's report, which forms no such matrix",
    )
    with limit_blas_threads():
        lambda0, probability = (
            (None, None) if noise is None else _compute_noise_level(design, noise)
        )
        spectrum = None if matrix is None else _decompose_matrix(design, matrix)
        tau0_squared, nearest_point = compute_distance_from_origin(design)
        r_star, tau_star_squared = compute_condition_constants(design, nearest_point)
        quantities: dict[str, float] = {}
        if spectrum is not None:
            values, basis = spectrum
            rank = int((values > _RANK_RTOL * values[0]).sum())
            constants = compute_tangent_constants(design, basis, rank)
            quantities = constants._asdict()
            if lambda0 is not None:
                trace = float(values.sum())
                quantities["prediction_bound"] = compute_prediction_bound(
                    lambda0, trace, r_star, tau_star_squared
                )
                quantities["estimation_bound"] = compute_estimation_bound(lambda0, constants)
    return Diagnosis(
        design=design,
        tau0_squared=tau0_squared,
        r_star=r_star,
        tau_star_squared=tau_star_squared,
        lambda0=lambda0,
        probability=probability,
        **quantities,
    )


def _decompose_matrix(design: Design, matrix: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of a PSD matrix in descending order, and its eigenvectors."""
    matrix = as_array(matrix, "matrix", allow_complex=design.dtype.kind == "c")
    if matrix.shape != (design.size, design.size):
        raise InputError(
            Parameter("matrix"),
            f" has shape {matrix.shape}, but the design measures {design.size} × "
            f"{design.size} matrices",
        )
    values, vectors = np.linalg.eigh(hermitian_part(matrix).astype(design.dtype))
    if values[0] < -_RANK_RTOL * values[-1]:
        raise InputError(
            Parameter("matrix"),
            f" has the eigenvalue {values[0]:.3g}, but must be positive semidefinite; "
            "set its negative eigenvalues to zero",
        )
    return values[::-1], vectors[:, ::-1]


def _compute_noise_level(design: Design, noise: ArrayLike) -> tuple[float, float]:
    """Return λ₀ or Theorem 1's bound on it, and the probability that it holds."""
    n, size = design.n_rows, design.size
    if np.ndim(noise):
        return float(np.linalg.norm(design._adjoint(as_target(noise, n, "noise")), 2)) / n, 1.0
    check_number("noise", noise)
    variance = float(np.linalg.eigvalsh(design.sum_squared_matrices())[-1]) / n
    bound = float(np.asarray(noise)) * math.sqrt(
        (1 + _TAIL_EXPONENT) * 2 * math.log(2 * size) * variance / n
    )
    return bound, 1 - (2 * size) ** -_TAIL_EXPONENT


def compute_prediction_bound(
    lambda0: float, trace: float, r_star: float, tau_star_squared: float
) -> float:
    """Return the bound of Theorem 1 on ‖X(Σ* − Σ̂)‖²/n, where `trace` is ‖Σ*‖₁."""
    if not tau_star_squared:
        return math.inf
    return max(
        2 * (1 + r_star) * lambda0 * trace,
        2 * lambda0 * trace + 8 * (lambda0 * r_star) ** 2 / tau_star_squared,
    )


def compute_estimation_bound(lambda0: float, constants: TangentConstants) -> float:
    """Return the bound of Theorem 2 on ‖Σ̂ − Σ*‖₁."""
    tau, phi, mu = constants  # τ²(T), φ²(T) and μ(T)
    if not tau or not phi:
        return math.inf
    return lambda0 * max(
        8 * mu / (tau * phi) * (1.5 + mu / phi) + 4 * (1 / phi + 1 / tau),
        8 / phi * (1 + mu / phi),
        8 / tau,
    )
