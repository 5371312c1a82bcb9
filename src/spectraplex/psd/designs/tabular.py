"""Designs stored as one array with an item per row, which can be on disk, a cluster or a GPU."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from spectraplex.backends.sources import count_rows_per_chunk, is_lazy
from spectraplex.backends.threads import split_rows
from spectraplex.core.exceptions import InputError
from spectraplex.core.labels import (
    find_label_indices,
    get_column_names,
    get_row_labels,
    select_columns,
)
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import Array, DataLike
from spectraplex.psd.designs.base import Design

type RowIndex = int | slice | np.ndarray | list[int]
type TableReader = Callable[[DataLike], Array]

# Large enough to amortize a thread's wake-up, and small enough for products to stay in cache.
_CHUNK_CELLS = 1 << 19


class Tabular(Design):
    """A design stored in `table`.

    Attributes:
        source: The user's Dask collection or memory map if it is read lazily, else None.
        read: Converts the user's array, or a range of its rows, to a validated table.
        column_names: The labels of the user's table, if it has any.
        min_chunk_rows: The minimum number of rows in a chunk.
    """

    source: Any = None
    column_names: tuple[str, ...] | None = None
    read: TableReader
    min_chunk_rows: int

    def _open(self, rows: Any, read: TableReader) -> None:
        """Read the user's rows now, or record only their shape if they are lazy."""
        self.row_labels = get_row_labels(rows)
        self.column_names = get_column_names(rows)
        if not is_lazy(rows):
            self._set_table(read(rows))
            return
        dtype = complex if getattr(rows, "dtype", np.dtype(float)).kind == "c" else float
        if not all(map(math.isfinite, rows.shape[1:])):
            raise InputError("the array's shape is unknown; call its compute_chunk_sizes()")
        self._set_table(read(np.zeros((1, *rows.shape[1:]), dtype)))
        self.source = rows
        self.read = read
        self.template_row = vars(self).pop("table")
        del self.n_rows

    @abstractmethod
    def _set_table(self, table: Array) -> None:
        """Set `table`, and the attributes that follow from it."""

    @classmethod
    def from_table(cls, table: Array) -> Self:
        """Return the design of a validated table, in memory or on a GPU."""
        design = cls.__new__(cls)
        design._set_table(table)
        return design

    @functools.cached_property
    def table(self) -> Array:
        """Lazy rows are read only for work that requires all of them in memory."""
        byte_count = self.n_rows * self.template_row.nbytes
        check_memory(byte_count, "reading all the rows", "use TraceRegressor, which streams them")
        return self.read(np.asarray(self.source))

    @functools.cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        """Counting a Dask collection's rows may take a pass over it."""
        unknown = hasattr(self.source, "compute_chunk_sizes") and math.isnan(self.source.shape[0])
        return len(self.source.copy().compute_chunk_sizes() if unknown else self.source)

    @property
    def chunk_cells(self) -> int:
        """The number of table elements in a chunk."""
        row_shape = (self.table if self.source is None else self.template_row).shape[1:]
        return max(_CHUNK_CELLS, self.min_chunk_rows * math.prod(row_shape))

    def match_columns(self, names: Sequence[str] | None) -> Self:
        """Return the design with its labelled columns in the order of `names`."""
        if (
            self.column_names is None
            or (indices := find_label_indices(self.column_names, names)) is None
        ):
            return self
        if self.source is None:
            design = self.from_table(self.table.take(indices, axis=-1))
            design.row_labels = self.row_labels
            return design
        design = type(self).__new__(type(self))
        design._open(select_columns(self.source, names), self.read)
        return design

    def get_source(self) -> tuple[Any, TableReader | None]:
        """Return the rows for a back end, and their reader if they are not yet validated."""
        return (self.table, None) if self.source is None else (self.source, self.read)

    def split_chunks(self) -> list[tuple[slice, Self]]:
        count = -(-self.n_rows // count_rows_per_chunk(self.table, self.chunk_cells))
        if count == 1:
            return super().split_chunks()
        # A multiple of four divides evenly among two or four threads.
        count = count if count == 2 else 4 * ((count + 1) // 4)
        return [(rows, self[rows]) for rows in split_rows(self.n_rows, -(-self.n_rows // count))]

    def __getitem__(self, rows: RowIndex) -> Self:
        """Return the design of the selected measurements."""
        selected = self.table[rows]
        selected = np.ascontiguousarray(selected, like=selected)
        return self.from_table(selected.reshape(-1, *self.table.shape[1:]))
