"""The result of a trace regression, and its report."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from spectraplex.backends.cuda import is_on_device
from spectraplex.core.exceptions import (
    IdentifiabilityWarning,
    Message,
    Parameter,
    emit_warning,
    warn_not_converged,
)
from spectraplex.core.memory import check_memory
from spectraplex.core.report import Report
from spectraplex.core.typing import Array
from spectraplex.psd.algebra import conjugate_transpose, hermitian_part, real_view
from spectraplex.psd.designs.base import Design


@dataclass(frozen=True, kw_only=True)
class TraceReport(Report):
    """The outcome of a trace regression. It also has the attributes of `Report`.

    Attributes:
        gap: An upper bound on objective − optimum; infinite if none is known.
        proven: False if the gap rests on an estimated eigenvalue, or is infinite.
        identified: False if clearly different matrices fit equally well; None if not checked.
        doubt: If not identified, the cause and a remedy.
        rank: The rank of the fit, without the floor.
        rms: The weighted root mean square of the residuals.
    """

    gap: float
    proven: bool
    identified: bool | None
    doubt: str | None
    rank: int
    rms: float

    def lines(self) -> list[tuple[str, str]]:
        status = "proven" if self.proven else "estimated"
        gap = f"at most {self.gap:.2g} above the optimum ({status})"
        identified = {True: "yes", False: f"no: {self.doubt}", None: "not checked"}
        return [
            *super().lines(),
            ("gap", gap if math.isfinite(self.gap) else "no bound is known"),
            ("rank", str(self.rank)),
            ("RMS residual", f"{self.rms:.4g}"),
            ("identified", identified[self.identified]),
        ]

    def warn(self) -> None:
        """Issue a `ConvergenceWarning` or `IdentifiabilityWarning` where one applies."""
        if not self.converged:
            is_limited = self.termination_reason != "stalled"
            warn_not_converged(
                f"the solver {'stopped' if is_limited else 'stalled'} after {self.n_iter} "
                f"iterations with objective {self.objective:.6g} and gap {self.gap:.2g}; raise ",
                Message(Parameter("max_iter"), " or ") if is_limited else "",
                Parameter("tol"),
            )
        if self.identified is False:
            prefix = "the measurements do not determine the matrix: "
            emit_warning(IdentifiabilityWarning, prefix, self.doubt or "")


@dataclass(frozen=True)
class Recovery:
    """The matrix Σ = vectors · diag(values) · vectorsᴴ + floor · I.

    Attributes:
        vectors: Orthonormal columns, of shape (m, rank).
        values: Nonzero, in descending order; positive unless the fit had no PSD constraint.
        floor: A number, or the diagonal of shape (m,).
        huber_threshold: The threshold of Huber's loss; infinite for other losses.
    """

    vectors: np.ndarray
    values: np.ndarray
    floor: float | np.ndarray
    report: TraceReport
    huber_threshold: float = math.inf

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def eigenvalues(self) -> np.ndarray:
        """`values`, plus a scalar floor."""
        return self.values + (0 if np.ndim(self.floor) else self.floor)

    @property
    def factor(self) -> np.ndarray:
        """U with Σ = U · diag(sign(values)) · Uᴴ + floor · I, and orthogonal columns."""
        return self.vectors * np.sqrt(abs(self.values))

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        size = len(self.vectors)
        check_memory(
            3 * self.vectors.itemsize * size**2,
            f"a {size} × {size} matrix",
            "use factor_, which holds the same in less",
        )
        matrix = hermitian_part((self.vectors * self.values) @ conjugate_transpose(self.vectors))
        matrix.flat[:: size + 1] += self.floor
        return matrix

    def measure(self, design: Design) -> Array:
        """Return X(Σ), without forming Σ."""
        return np.concatenate([self._measure_chunk(chunk) for _, chunk in design.split_chunks()])

    def _measure_chunk(self, design: Design) -> Array:
        table = getattr(design, "table", self.values)
        template = table if is_on_device(table) else self.values
        total = np.zeros(design.n_rows, like=template)
        if isinstance(self.floor, np.ndarray):
            total += design.apply_diagonal(np.asarray(self.floor, like=template))
        elif self.floor:
            total += self.floor * design.compute_traces()
        for sign in (1, -1):
            factor = np.ascontiguousarray(self.factor[:, sign * self.values > 0])
            if factor.size:
                # A real design measures Re(UUᴴ), whose factor is the real view of U.
                factor = factor if design.dtype.kind == "c" else real_view(factor)
                image = design.lift(np.asarray(factor, design.dtype, like=template))
                total += sign * design.measure(image)
        return total


def diagonalize_factor(
    factor: np.ndarray, signs: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvectors and the descending, nonzero eigenvalues of U · diag(signs) · Uᴴ."""
    vectors, roots, rotation = np.linalg.svd(factor, full_matrices=False)
    values = roots**2
    if signs is not None:
        core = (rotation * signs) @ conjugate_transpose(rotation) * roots * roots[:, None]
        values, rotation = np.linalg.eigh(core)
        values = values[::-1]
        vectors = vectors @ rotation[:, ::-1]
    return vectors[:, values != 0], values[values != 0]
