"""From the user's X and y to measurements on a back end, which the solver sees as reductions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from spectraplex.backends.base import Backend, sum_results
from spectraplex.backends.cuda import is_on_device, to_host
from spectraplex.backends.sources import create_backend, load_paired_rows
from spectraplex.backends.threads import ThreadBackend
from spectraplex.core.arrays import as_array, as_target, as_weights
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.formatting import format_count
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import Array, DataLike
from spectraplex.core.validation import check_choice
from spectraplex.psd.algebra import draw_gaussian
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.dense import Dense
from spectraplex.psd.designs.entries import Entries
from spectraplex.psd.designs.quadratic import RankOne
from spectraplex.psd.designs.tabular import TableReader, Tabular
from spectraplex.psd.losses import Loss

# About how many arrays a fit holds: of m × m, of the factor's shape, and of its image's.
_MATRIX_COUNT = 12
_FACTOR_COUNT = 30
_IMAGE_COUNT = 3
# Rows with more elements than this (8 GB) are not copied into single precision.
_MAX_COPIED_CELLS = 1e9
# Each probe exposes an off-diagonal entry or a Pauli string with probability 1/2.
_PSD_PROBE_COUNT = 24
# The objective of an exact fit is 1e-32 of the mean square, and must be a normal number.
_MIN_MEAN_SQUARE = 1e-250


@dataclass(frozen=True)
class Measurements:
    """A back end that holds `Chunk`s, and what is known of them without a reduction.

    Attributes:
        size: The order of the matrix, m.
        is_dense: Whether m × m matrices may be formed.
        is_resident: Whether the chunks are in this process's main memory.
        allows_float32: Whether chunks may store a copy of their rows in single precision.
        image_row_count: The rows of a resident factor's image.
        chunk_lengths: The number of rows in each chunk.
        row_count: The number of rows of positive weight.
        total_weight: Their total weight, by which every mean is divided.
        mean_square: The weighted mean of y².
        constraint: Equality constraints as one more chunk, which `sum` includes.
    """

    backend: Backend
    size: int
    dtype: np.dtype
    psd_rows: bool
    null_space: np.ndarray | None
    is_dense: bool
    is_resident: bool
    allows_float32: bool
    image_row_count: int
    chunk_lengths: tuple[int, ...]
    row_count: int
    total_weight: float
    mean_square: float
    constraint: Chunk | None = None

    @property
    def dimension(self) -> int:
        """The order of the matrix, without the design's known null space."""
        return self.size - (0 if self.null_space is None else self.null_space.shape[1])

    @functools.cached_property
    def _only_chunk(self) -> Chunk | None:
        """A small problem's chunk, for which the back end's dispatch would be a tenth of a step."""
        is_single = isinstance(self.backend, ThreadBackend) and len(self.chunk_lengths) == 1
        return self.backend.chunks[0] if is_single else None  # type: ignore[attr-defined]

    def sum[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._only_chunk is not None:
            total = function(self._only_chunk, *arguments)
        else:
            total = self.backend.sum(function, *arguments)
        if self.constraint is None:
            return total
        return sum_results([total, function(self.constraint, *to_host(arguments))])

    def average(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self.sum(function, *arguments) / self.total_weight

    def average_product(
        self, function: Callable[..., Array], argument: object, block: Array | None
    ) -> Array:
        """Return the mean of a matrix times a block, on the block's device.

        For the block None it is the matrix itself, which stays on a GPU if the rows are there.
        """
        total = self.backend.sum_in_place(function, argument, block)
        if self.constraint is not None:
            term = function(self.constraint, argument, to_host(block))
            total = total + np.asarray(term, like=total)
        total = total / self.total_weight
        return total if block is None or is_on_device(block) else to_host(total)

    def derive(self, function: Callable[..., Chunk], *arguments: object) -> Self:
        """Return the measurements whose chunks are `function(chunk, *arguments)`."""
        constraint = self.constraint and function(self.constraint, *arguments)
        backend = self.backend.derive(function, *arguments)
        return replace(self, backend=backend, constraint=constraint)

    def with_targets(self, y: np.ndarray) -> Self:
        """Return resident measurements with other targets, sharing the design's caches."""
        assert isinstance(self.backend, ThreadBackend)
        parts = np.split(y, np.cumsum(self.chunk_lengths)[:-1])
        pairs = zip(self.backend.chunks, parts, strict=True)
        chunks = [chunk.replace(part, chunk.offsets) for chunk, part in pairs]
        backend = ThreadBackend(chunks, self.backend.n_threads)
        mean_square = float(backend.sum(_sum_totals)[3]) / self.total_weight
        return replace(self, backend=backend, mean_square=mean_square)

    def check_memory(self, rank: int) -> None:
        """Refuse a fit whose working arrays would not fit in memory at this rank."""
        cell_count = rank * (_FACTOR_COUNT * self.size + _IMAGE_COUNT * self.image_row_count)
        cell_count += self.is_dense * _MATRIX_COUNT * self.size**2
        description = f"fitting a {self.size} × {self.size} matrix"
        hint = "set ", Parameter("max_rank"), " or ", Parameter("alpha"), " to limit the rank"
        check_memory(
            cell_count * self.dtype.itemsize,
            f"{description} of rank {rank}" if rank else description,
            *(hint if rank else ["fit a smaller one"]),
        )


class _Table(NamedTuple):
    """Validated rows, in the form that the back ends split and transfer."""

    rows: Array
    y: Array
    weights: Array


def as_design(X: Design | DataLike) -> Design:
    """Return a design unchanged, real rows as `RankOne`, and a stack of matrices as `Dense`."""
    if isinstance(X, Design):
        return X
    if isinstance(X, LinearOperator):
        raise InputTypeError(
            Parameter("X"), " is a LinearOperator; pass designs.Operator(X), meaning y = |Xx|²"
        )
    if getattr(X, "ndim", 0) == 3 or (isinstance(X, list | tuple) and X and np.ndim(X[0]) == 2):
        return Dense(X)
    design = RankOne.from_sensing(X)
    if design.dtype.kind == "c":
        raise InputError(
            "Complex data not supported as bare rows, because the wrong convention fits as well "
            "and returns the conjugate; pass designs.RankOne(Z) for y = zᴴΣz, or "
            "designs.RankOne.from_sensing(A) for y = |Ax|²"
        )
    return design


def validate_targets(
    design: Design, y: DataLike, weights: DataLike | None = None, name: str = "y"
) -> tuple[Design, np.ndarray, np.ndarray | None]:
    """Return a design with real targets and weights. Complex entries are split into their parts."""
    _, y, weights = load_paired_rows(**{"X": design, name: y, "sample_weight": weights})
    checked_weights = as_weights(weights, design.n_rows)
    if not (isinstance(design, Entries) and np.iscomplexobj(y)):
        return design, as_target(y, design.n_rows, name), checked_weights
    y = as_array(y, name, allow_complex=True)
    parts = np.concatenate([as_target(part, design.n_rows, name) for part in (y.real, y.imag)])
    tiled_weights = None if checked_weights is None else np.tile(checked_weights, 2)
    return design.split_complex_parts(), parts, tiled_weights


def create_measurements(
    design: Design,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    offsets: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> Measurements:
    """Put validated float64 arrays on the thread back end. The predictions are X(Σ) + offsets."""
    chunks = [
        Chunk(part, *(None if array is None else array[rows] for array in (y, weights, offsets)))  # type: ignore[arg-type]
        for rows, part in design.split_chunks()
    ]
    return _summarize(ThreadBackend(chunks, n_jobs), design, is_resident=True)


def open_measurements(
    design: Design,
    y: DataLike,
    weights: DataLike | None,
    loss: Loss,
    n_jobs: int | None,
    device: str,
) -> Measurements:
    """Validate the user's measurements, on threads, a stream from disk, Dask or a GPU."""
    data = _open_backend(design, y, weights, loss, n_jobs, device)
    if loss.is_likelihood and not data.psd_rows:
        probes = draw_gaussian(
            np.random.default_rng(0), (_PSD_PROBE_COUNT, data.size, 1), data.dtype
        )
        if count := data.sum(_count_indefinite_rows, probes):
            raise InputError(
                Parameter("loss", loss.name),
                " requires positive semidefinite measurement matrices, so that no mean is "
                f"negative, but those of {format_count(count, 'row')} are not; use ",
                Parameter("loss", "squared"),
                " or ",
                Parameter("loss", "huber"),
            )
    return data


def _count_indefinite_rows(chunk: Chunk, probes: np.ndarray) -> int:
    """Count the rows that give a negative measurement of some random matrix of rank one."""
    lowest = largest = np.zeros_like(chunk.y)
    for probe in probes:
        measured = chunk.measure(probe)
        lowest = np.minimum(lowest, measured)
        largest = np.maximum(largest, abs(measured))
    return int(np.count_nonzero((lowest < -1e-9 * largest) & (chunk.weights > 0)))


def _open_backend(
    design: Design,
    y: DataLike,
    weights: DataLike | None,
    loss: Loss,
    n_jobs: int | None,
    device: str,
) -> Measurements:
    if is_in_memory(design, device):
        design, y, checked_weights = validate_targets(design, y, weights)
        loss.check_targets(y, checked_weights)
        return create_measurements(design, y, checked_weights, n_jobs=n_jobs)
    assert isinstance(design, Tabular)
    rows, read = design.get_source()
    if not is_out_of_core(design):
        _, y, weights = load_paired_rows(X=design, y=y, sample_weight=weights)
    backend = create_backend(
        (rows, y, weights),
        _validate_table,
        read,
        loss,
        chunk_cells=design.chunk_cells,
        n_jobs=n_jobs,
        device=device,
    )
    return _summarize(backend.derive(_create_chunk, design.from_table), design, is_resident=False)


def is_out_of_core(design: Design) -> bool:
    """Whether the rows are on disk or on a cluster, so that nothing is stored for each of them."""
    return isinstance(design, Tabular) and design.source is not None


def is_in_memory(design: Design, device: str) -> bool:
    """Whether the rows are in main memory and are to be processed there."""
    check_choice("device", device, ["cpu", "cuda"])
    if is_out_of_core(design):
        return False
    if isinstance(design, Tabular) and not sparse.issparse(design.table):
        return device == "cpu" and not is_on_device(design.table)
    if device != "cpu":
        raise InputError(
            Parameter("device", device),
            f" requires a RankOne, LowRank or non-sparse Dense design; got {type(design).__name__}",
        )
    return True


def _summarize(backend: Backend, design: Design, is_resident: bool) -> Measurements:
    totals = np.array(list(backend.map(_sum_totals)))
    _, row_count, weight, squares = totals.sum(axis=0).tolist()
    total_weight = weight / design.rows_per_measurement
    mean_square = squares / total_weight
    if not math.isfinite(mean_square) or 0 < mean_square < _MIN_MEAN_SQUARE:
        raise InputError(
            "the squares of ", Parameter("y"), " are out of floating-point range; change its units"
        )
    image_row_count = 0
    if is_resident:
        image_row_count = len(design.lift(np.zeros((design.size, 0), design.dtype)))
    is_stored = is_resident or getattr(backend, "keep", False)
    data = Measurements(
        backend=backend,
        size=design.size,
        dtype=design.dtype,
        psd_rows=design.psd_rows,
        null_space=design.null_space,
        is_dense=design.size <= design.max_dense_size,
        is_resident=is_resident,
        allows_float32=is_stored and image_row_count * design.size <= _MAX_COPIED_CELLS,
        image_row_count=image_row_count,
        chunk_lengths=tuple(totals[:, 0].astype(int).tolist()),
        row_count=int(row_count),
        total_weight=total_weight,
        mean_square=mean_square,
    )
    data.check_memory(0)
    return data


def _sum_totals(chunk: Chunk) -> np.ndarray:
    """Return the number of rows, of those with positive weight, Σ w and Σ w·y²."""
    terms = np.count_nonzero(chunk.weights), chunk.weights.sum(), chunk.weights @ chunk.y**2
    return np.array([len(chunk.y), *map(float, terms)])


def _validate_table(
    rows: Any, y: object, weights: object, read: TableReader | None, loss: Loss
) -> _Table:
    table = read(rows) if read else rows
    targets = as_target(y, len(table))
    checked_weights = as_weights(weights, len(table))
    loss.check_targets(targets, checked_weights)
    return _Table(
        table, targets, np.ones_like(targets) if checked_weights is None else checked_weights
    )


def _create_chunk(table: _Table, create_design: Callable[[Array], Design]) -> Chunk:
    return Chunk(create_design(table.rows), table.y, table.weights)
