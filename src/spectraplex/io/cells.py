"""The cells of a table, before any of them is parsed as a number."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectraplex.core.exceptions import InputError, Message, MessagePart, Parameter
from spectraplex.core.formatting import find_column, quote_name

MAX_COLUMNS = 16_384  # Excel's limit
_MAX_QUOTED_CELL_LENGTH = 40


class UncachedFormula(str):
    """A workbook formula that was saved without its value."""


@dataclass(frozen=True, eq=False)
class CellColumn:
    """The cells of one column.

    Attributes:
        cells: The text of each cell, "" if it is empty; or typed values, from Parquet.
        objects: The Python value of each cell, from a workbook.
    """

    cells: pa.ChunkedArray
    objects: np.ndarray | None = None

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type)

    @property
    def has_numeric_type(self) -> bool:
        predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return any(predicate(self.cells.type) for predicate in predicates)

    def to_text(self) -> pa.ChunkedArray:
        if self.is_text:
            return self.cells
        if self.has_numeric_type:
            return self.cells.cast(pa.string()).fill_null("")
        return create_text_array(["" if value is None else str(value) for value in self.to_list()])

    def to_list(self) -> list[object]:
        try:
            return self.cells.to_pylist()
        except OverflowError:  # Arrow's dates extend past the year 9999, and Python's do not.
            return self.cells.cast(pa.string()).to_pylist()

    def find_uncached_formula(self) -> int | None:
        """Return the index of the first formula that has no cached value, if any."""
        objects = () if self.objects is None else self.objects
        return next((i for i, value in enumerate(objects) if type(value) is UncachedFormula), None)


@dataclass(frozen=True, eq=False)
class CellTable:
    """The header and data rows of a file. Rows and columns are addressed by zero-based index.

    Attributes:
        source: The name of the file in messages.
        names: The name of each column, "" if it has none.
        header: The header's cells as written, or None if there is no header.
        row_numbers: The one-based number of each row in the file, as a spreadsheet shows it.
        separator: The cell separator of a text file; a space stands for any whitespace.
        cell_counts: The number of cells in each row of a text file, unless all are equal.
        sheet: The name of a workbook's sheet.
        needs_bom: Whether Excel needs a byte-order mark to read the table back as UTF-8.
    """

    source: str
    names: list[str]
    header: list[str] | None
    columns: list[CellColumn] = field(repr=False)
    row_numbers: np.ndarray
    separator: str | None = None
    cell_counts: np.ndarray | None = None
    sheet: str | None = None
    needs_bom: bool = False

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find_column(self, name: str) -> int:
        """Return the index of the named column, ignoring letter case."""
        try:
            return find_column(name.strip(), self.names)
        except ValueError as error:
            hint: Sequence[MessagePart] = ()
            if self.separator and not "".join(self.names).isascii():
                hint = [" (if the names are garbled, set ", Parameter("encoding"), ")"]
            raise InputError(f"{self.source}: {error}", *hint) from None

    def get_text(self, column: int) -> list[str]:
        """Return the cells of a column without surrounding whitespace."""
        return pc.utf8_trim_whitespace(self.columns[column].to_text()).to_pylist()

    def get_cell(self, row: int, column: int) -> str:
        return CellColumn(self.columns[column].cells[row : row + 1]).to_text()[0].as_py().strip()

    def filter_rows(self, mask: np.ndarray) -> CellTable:
        if mask.all():
            return self
        row_count = np.count_nonzero(mask)
        is_prefix = mask[:row_count].all()  # Dropping only trailing rows requires no copy.
        columns = [
            CellColumn(
                column.cells[:row_count] if is_prefix else column.cells.filter(mask),
                None if column.objects is None else column.objects[mask],
            )
            for column in self.columns
        ]
        counts = None if self.cell_counts is None else self.cell_counts[mask]
        return replace(
            self, columns=columns, row_numbers=self.row_numbers[mask], cell_counts=counts
        )

    def describe_cell(self, row: int, column: int) -> str:
        """Return the file, row, column and content of a cell, as the subject of a message."""
        cell = self.get_cell(row, column)
        if len(cell) > _MAX_QUOTED_CELL_LENGTH:
            cell = cell[:_MAX_QUOTED_CELL_LENGTH] + "…"
        name = quote_name(self.names[column]) if self.names[column] else column + 1
        content = quote_name(cell) if cell else "empty"
        return f"{self.source}: row {self.row_numbers[row]}, column {name} is {content}"

    def create_error(self, row: int, column: int, *reason: MessagePart) -> InputError:
        return InputError(self.describe_cell(row, column), ", ", *reason)


def create_text_array(cells: Sequence[str]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(cells, pa.string())])


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"it has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}; remove some"
        )


@contextlib.contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Start the message of a ValueError with the name of the file."""
    try:
        yield
    except ValueError as error:
        message: Message | str = error.message if isinstance(error, InputError) else str(error)
        raise InputError(source, ": ", message) from error
