"""The result of a batch of fits."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spectraplex.core.memory import check_memory
from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.batch.splitting import MAX_UNKNOWNS
from spectraplex.psd.designs.base import Design
from spectraplex.psd.result import Recovery, TraceReport
from spectraplex.psd.solver.coordinates import HermitianCoordinates, measure_basis


@dataclass(frozen=True, kw_only=True)
class BatchReport(TraceReport):
    """The outcome of b fits on one design.

    `objective`, `gap` and `history` are means over the fits, and `rms` is pooled. `rank` and
    `n_iter` are maxima. `converged`, `proven` and `identified` hold if they hold for every fit.

    Attributes:
        objectives: The objective of each fit, of shape (b,).
        gaps: An upper bound on objective − optimum for each fit, of shape (b,).
    """

    objectives: np.ndarray = field(repr=False, compare=False)
    gaps: np.ndarray = field(repr=False, compare=False)

    def lines(self) -> list[tuple[str, str]]:
        return [("matrices", f"{len(self.objectives):,}"), *super().lines()]


@dataclass(frozen=True)
class BatchRecovery:
    """The matrices of b `Recovery`s, stacked, and padded with zeros to the largest rank k.

    Attributes:
        vectors: The eigenvectors, of shape (b, m, k).
        values: Their eigenvalues above the floor, of shape (b, k).
        floor: The floors, of shape (b,), or (b, m) if they are diagonal.
        huber_threshold: The thresholds of Huber's loss, of shape (b,); infinite for other losses.
    """

    vectors: np.ndarray
    values: np.ndarray
    floor: np.ndarray
    report: BatchReport
    huber_threshold: np.ndarray

    @property
    def rank(self) -> np.ndarray:
        return np.count_nonzero(self.values, axis=1)

    @property
    def eigenvalues(self) -> np.ndarray:
        return self.values + (self.floor[:, None] if self.floor.ndim == 1 else 0)

    @property
    def factor(self) -> np.ndarray:
        return self.vectors * np.sqrt(abs(self.values))[:, None]

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        count, size, _ = self.vectors.shape
        description = f"a stack of {count:,} matrices of {size} × {size}"
        check_memory(3 * self.vectors.itemsize * count * size**2, description, "use factor_")
        halves = (self.vectors * (self.values / 2)[:, None]) @ self.vectors.conj().mT.copy()
        matrices = halves + halves.conj().mT
        matrices[:, range(size), range(size)] += self.floor.reshape(count, -1)
        return matrices

    def measure(self, design: Design) -> np.ndarray:
        """Return X(Σ) for each matrix, with shape (n, b), for a design in main memory."""
        count, size, _ = self.vectors.shape
        if count_degrees_of_freedom(size, size, design.dtype) > min(count, MAX_UNKNOWNS):
            return stack_columns([recovery.measure(design) for recovery in self])
        measured = measure_basis(design, np.eye(size, dtype=design.dtype), size)
        return measured.T @ HermitianCoordinates(size, design.dtype).pack(self.matrix).T

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Recovery]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Recovery:
        """Return one matrix, with the report of the whole batch."""
        mask = self.values[index] != 0
        vectors = self.vectors[index][:, mask]
        return Recovery(vectors, self.values[index, mask], self.floor[index], self.report)


def stack_columns(columns: list[Any]) -> Any:
    """Return an (n, b) NumPy, CuPy or Dask array from such vectors, or from Dask series."""
    if hasattr(columns[0], "to_dask_array"):
        columns = [column.to_dask_array(lengths=True) for column in columns]
    return np.stack(columns, axis=1)
