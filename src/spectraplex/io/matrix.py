"""Square matrices in tables, with labels in the header and optionally in the first column."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import format_count, normalize_name
from spectraplex.io.atomic import StrPath
from spectraplex.io.cells import CellTable
from spectraplex.io.header import unescape_formula
from spectraplex.io.numbers import MISSING_PATTERN, match_cells
from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.table_output import OutputTable
from spectraplex.io.values import check_cell_counts, infer_table_mark, parse_columns

_KEYWORD_PATTERNS = {
    r"(?i)^\s*true\s*$": 1.0,
    r"(?i)^\s*false\s*$": 0.0,
    r"(?i)^\s*\+?(inf|infinity|∞)\s*$": np.inf,
    r"(?i)^\s*[-−](inf|infinity|∞)\s*$": -np.inf,
}


@dataclass(frozen=True)
class MatrixTable:
    """A matrix, with NaN for its missing entries, and the table that it was read from."""

    matrix: pd.DataFrame | np.ndarray
    table: CellTable
    decimal: str | None

    def write(self, path: Path, values: np.ndarray) -> None:
        """Write `values` with the labels, the separator and the decimal mark of the table."""
        table = self.table
        label_count = len(table.columns) - len(table)
        labels = replace(
            table,
            names=table.names[:label_count],
            header=table.header and table.header[:label_count],
            columns=table.columns[:label_count],
        )
        columns = dict(zip(table.names[label_count:], values.T, strict=True))
        OutputTable(labels, {}, columns, self.decimal).write(path)


def read_matrix(path: StrPath, options: ReadOptions) -> MatrixTable:
    """Read m rows of m entries, each of which may be preceded by its label.

    Raises:
        InputError: If the table is not square, the labels differ or an entry is not a number.
    """
    table = read_table(path, (), options)
    size = len(table)
    label_count = len(table.columns) - size
    if label_count not in (0, 1):
        raise InputError(
            f"{table.source}: it has {format_count(size, 'row')} and {len(table.columns):,} "
            "columns; a matrix has m rows and m columns, after an optional column of labels"
        )
    triangular_counts = label_count + 1 + np.arange(size)
    if table.cell_counts is not None and (table.cell_counts != triangular_counts).any():
        check_cell_counts(table)
    columns = range(label_count, len(table.columns))
    values = parse_columns(table, columns, options)
    _resolve_keywords(table, values, label_count)
    decimal = options.decimal or infer_table_mark(table, columns[:2])
    if table.header is None and not label_count:
        return MatrixTable(values, table, decimal)

    row_labels = list(map(unescape_formula, table.get_text(0))) if label_count else table.names
    labels = row_labels if table.header is None else table.names[label_count:]
    remaining = {normalize_name(label): label for label in labels}
    index = [remaining.pop(normalize_name(label), None) for label in row_labels]
    if None in index and not label_count:
        raise InputError(f"{table.source}: two columns have the same label; rename one")
    if None in index:
        reason = "but the rows must have the labels of the columns, each once"
        raise table.create_error(index.index(None), 0, reason)
    return MatrixTable(pd.DataFrame(values, index, labels), table, decimal)


def _resolve_keywords(table: CellTable, values: np.ndarray, label_count: int) -> None:
    """Set the booleans and infinities in `values`. Any other NaN must be a missing value."""
    columns, rows = np.nonzero(np.isnan(values.T))
    if not len(rows):
        return
    texts = [column.to_text() for column in table.columns[label_count:]]
    cells = pa.chunked_array([chunk for text in texts for chunk in text.chunks])
    cells = cells.take(columns * len(values) + rows)
    is_valid = match_cells(cells, MISSING_PATTERN)
    for pattern, value in _KEYWORD_PATTERNS.items():
        matches = match_cells(cells, pattern)
        values[rows[matches], columns[matches]] = value
        is_valid |= matches
    if not is_valid.all():
        index = is_valid.argmin()
        reason = "but must be a number; leave the cell empty if the entry is unknown"
        raise table.create_error(rows[index], label_count + columns[index], reason)
