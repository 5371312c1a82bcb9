"""The covariance that a sketch recovers."""

import functools
from dataclasses import dataclass, field

import numpy as np

from spectraplex.core.memory import check_memory
from spectraplex.psd.result import TraceReport

_MEMORY_HINT = "use loadings and specific_variances, which are smaller"


@dataclass(frozen=True, eq=False)
class Covariance:
    """A recovered sample covariance, L Lᵀ + diag(specific_variances), whose diagonal is exact.

    Attributes:
        loadings: L, of shape (m, rank), with the strongest factor first.
        specific_variances: The variances that L leaves unexplained, of shape (m,). They are zero
            for an exact recovery, with `max_rank`, and with method="quadratic".
        report: The outcome of the recovery, in the units of the correlation matrix.
        estimated_error: The relative Frobenius error of the correlation matrix, before any
            truncation to `max_rank`. It is None with method="quadratic".
    """

    loadings: np.ndarray = field(repr=False)
    specific_variances: np.ndarray = field(repr=False)
    report: TraceReport
    estimated_error: float | None = None

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        """The m × m covariance, formed on demand."""
        size = len(self.loadings)
        check_memory(8 * size**2, f"a {size} × {size} matrix", _MEMORY_HINT)
        matrix = self.loadings @ self.loadings.T
        matrix.flat[:: size + 1] += self.specific_variances
        return matrix

    @functools.cached_property
    def factor(self) -> np.ndarray:
        """U with matrix = U Uᵀ: the loadings, and a column for each nonzero specific variance."""
        size, rank = self.loadings.shape
        indices = np.flatnonzero(self.specific_variances)
        width = rank + len(indices)
        check_memory(8 * size * width, f"a {size} × {width} factor", _MEMORY_HINT)
        factor = np.zeros((size, width))
        factor[:, :rank] = self.loadings
        factor[indices, np.arange(rank, width)] = np.sqrt(self.specific_variances[indices])
        return factor
