"""The table reader that every command uses."""

import mmap
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectraplex.core.exceptions import InputError, Message, Parameter, emit_warning
from spectraplex.core.formatting import escape_control_characters, format_count
from spectraplex.core.memory import check_memory
from spectraplex.core.validation import check_integer
from spectraplex.io.atomic import StrPath
from spectraplex.io.cells import CellColumn, CellTable, prefix_errors
from spectraplex.io.delimited import FileContent, read_delimited
from spectraplex.io.excel import WORKBOOK_SIGNATURES, read_workbook
from spectraplex.io.header import COMMENT_PATTERN
from spectraplex.io.numbers import NUMBER_PATTERN, match_cells, may_contain
from spectraplex.io.options import ReadOptions
from spectraplex.io.parquet import (
    PARQUET_SIGNATURE,
    concatenate_partitions,
    list_partitions,
    read_parquet,
)

STANDARD_INPUT = "-"
# The content, its decoded text, the cells and the numbers are in memory at the same time.
_BYTES_PER_FILE_BYTE = 5
# Copying a larger file takes half as long as parsing it.
_MIN_MAPPED_BYTES = 1 << 22
# The number of rows from which the typical data row is determined.
_SAMPLE_ROW_COUNT = 100


def read_table(
    path: StrPath, expected_names: Sequence[str] = (), options: ReadOptions | None = None
) -> CellTable:
    """Read delimited text, a workbook or Parquet, without its empty rows and comments.

    Args:
        path: A file, whose content determines the format, a Parquet directory, or "-" for
            standard input.
        expected_names: Column names that identify the header and the sheet.
        options: Overrides for what is otherwise detected.

    Raises:
        InputError: If the file is unreadable, malformed, ambiguous or too large.
    """
    options = options or ReadOptions()
    check_integer("skip_rows", options.skip_rows, lower=0, allow=[None])
    is_standard_input = str(path) == STANDARD_INPUT
    source = "standard input" if is_standard_input else escape_control_characters(str(path))
    if not is_standard_input and Path(path).is_dir():
        directory = str(Path(path).absolute())
        return concatenate_partitions(list_partitions(directory, directory), source)
    with prefix_errors(source):
        content = sys.stdin.buffer.read() if is_standard_input else _read_bytes(Path(path))
        if content[:4] in WORKBOOK_SIGNATURES:
            table = read_workbook(content[:], source, expected_names, options)
        elif options.sheet is not None:
            raise InputError("it is not a workbook, so ", Parameter("sheet"), " does not apply")
        elif content[:4] == content[-4:] == PARQUET_SIGNATURE:
            table = read_parquet(pa.BufferReader(content), source)
        else:
            table = read_delimited(content, source, expected_names, options)
    if table.separator or table.sheet:
        table = _drop_comments(table.filter_rows(~_find_empty_rows(table.columns)), options)
    if not len(table) or not table.columns:
        raise InputError(f"{table.source}: it has no rows below the header; add the data")
    return _drop_unnamed_trailing_columns(table)


def _read_bytes(path: Path) -> FileContent:
    try:
        size = path.stat().st_size
        check_memory(_BYTES_PER_FILE_BYTE * size, "reading it", "keep fewer rows or columns")
        with open(path, "rb") as file:
            if size < _MIN_MAPPED_BYTES:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}); check the path") from None


def _find_empty_rows(columns: Sequence[CellColumn]) -> np.ndarray:
    empty = np.ones(len(columns[0].cells), bool)
    for column in columns:
        if not empty.any():
            break
        cells = column.cells if empty.all() else column.cells.filter(empty)
        empty[empty] = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).to_numpy()
    return empty


def _drop_comments(table: CellTable, options: ReadOptions) -> CellTable:
    """Drop the rows that start with "# ", unless they may be data whose first cell is a name."""
    first_cells = table.columns[0].cells
    if not may_contain(first_cells, "#"):
        return table
    has_hash = match_cells(first_cells, COMMENT_PATTERN)
    if options.hash_rows == "comments" or not has_hash.any():
        return table.filter_rows(~has_hash)
    sample = _find_numbers(table, np.flatnonzero(~has_hash)[:_SAMPLE_ROW_COUNT])
    typical_count = np.median(sample.sum(axis=0)) if sample.size else 0
    may_be_data = has_hash.copy()
    may_be_data[has_hash] = (
        2 * _find_numbers(table, np.flatnonzero(has_hash)).sum(axis=0) > typical_count
    )
    if options.hash_rows == "data" or not sample.size or not may_be_data.any():
        return table.filter_rows(~has_hash | may_be_data)
    row = int(may_be_data.argmax())
    if sample[0].mean() <= 0.5:
        choices = Message(
            Parameter("hash_rows", "data"), " or ", Parameter("hash_rows", "comments")
        )
        raise table.create_error(row, 0, "so the row may be data or a comment; set ", choices)
    # In a numeric first column, "# 3" is a row that was commented out.
    emit_warning(
        UserWarning,
        f"{table.source}: skipped {format_count(int(may_be_data.sum()), 'row')} of numbers after "
        f"a #, from row {table.row_numbers[row]}; to read them, set ",
        Parameter("hash_rows", "data"),
    )
    return table.filter_rows(~has_hash)


def _find_numbers(table: CellTable, rows: np.ndarray) -> np.ndarray:
    """Return the mask of numeric cells in `rows`, with shape (column count, row count)."""
    return np.array(
        [match_cells(column.cells.take(rows), NUMBER_PATTERN) for column in table.columns], bool
    )


def _drop_unnamed_trailing_columns(table: CellTable) -> CellTable:
    """Drop the columns to the right of the header, which must be empty."""
    counts = table.cell_counts
    if table.header is None:
        width = len(table.columns) if counts is None else counts.max()
        names = [str(number) for number in range(1, width + 1)]
        return replace(table, names=names, columns=table.columns[:width])
    width = len(table.names)
    # If the header and every row end with a separator, the header's last cell is not a column.
    if table.separator == "," and not table.names[-1] and len(table.columns) > width:
        row_width = len(table.columns) if counts is None else counts.min()
        width -= bool(row_width > width)
    if table.columns[width:] and not (empty := _find_empty_rows(table.columns[width:])).all():
        raise InputError(
            f"{table.source}: row {table.row_numbers[empty.argmin()]} has more cells than the "
            "header; name every column, and quote each cell that contains the separator, such as "
            '"1,5"'
        )
    return replace(table, columns=table.columns[: len(table.names)])
