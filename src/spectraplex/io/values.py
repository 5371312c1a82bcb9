"""Converting the columns in use to numbers.

In a cell such as 1,234 the mark is decimal if other cells of the columns in use show that, and a
thousands separator only if its own column shows that. Otherwise the cell is ambiguous.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectraplex.core.exceptions import InputError, MessagePart, Parameter
from spectraplex.core.formatting import format_count
from spectraplex.io import numbers
from spectraplex.io.cells import CellColumn, CellTable
from spectraplex.io.options import ReadOptions
from spectraplex.io.totals import check_no_totals


def read_numbers(
    table: CellTable,
    columns: Sequence[int],
    options: ReadOptions,
    labels: Sequence[int] = (),
    allow_empty: bool = False,
) -> tuple[np.ndarray, CellTable]:
    """Return the finite values of `columns`, with shape (n, len(columns)), and their n rows.

    Args:
        labels: Further columns in use, whose cells may be any text but empty.
        allow_empty: Whether `drop_missing` may drop every row, as it may in one of many files.

    Raises:
        InputError: For a missing or ambiguous value, a misaligned row or a row of totals.
    """
    values = parse_columns(table, columns, options)
    valid = np.isfinite(values)
    if labels:
        filled = [numbers.match_cells(table.columns[label].to_text(), r"\S") for label in labels]
        valid = np.column_stack([valid, *filled])
    complete = np.ones(len(table), bool) if valid.all() else np.asarray(valid.all(axis=1))
    check_cell_counts(table.filter_rows(complete) if options.drop_missing else table)
    if not complete.all() and not (options.drop_missing and (allow_empty or complete.any())):
        row = int(complete.argmin())
        index = int(valid[row].argmin())
        column = [*columns, *labels][index]
        hint: list[MessagePart] = ["correct it, or set ", Parameter("drop_missing", True)]
        if options.decimal and numbers.is_number(table.get_cell(row, column)):
            hint = ["check ", Parameter("decimal", options.decimal)]
        elif not valid[:, index].any():
            hint = ["the column has none, so correct it or use another column"]
        elif not complete.any():
            hint = ["every row has a missing value, so complete them or use fewer columns"]
        expected = "a label" if column in labels else "a finite number"
        raise table.create_error(row, column, f"but must be {expected}; ", *hint)
    if not options.keep_totals:
        summed = values if complete.all() else np.nan_to_num(values, posinf=0, neginf=0)
        check_no_totals(table, columns, summed, complete)
    return (values if complete.all() else values[complete]), table.filter_rows(complete)


def parse_columns(table: CellTable, columns: Sequence[int], options: ReadOptions) -> np.ndarray:
    """Return `columns` as floats of shape (len(table), len(columns)), with NaN for non-numbers."""
    values = np.empty((len(table), len(columns)), order="F")

    def parse_column(index: int) -> None:
        source = table.columns[columns[index]]
        if (row := source.find_uncached_formula()) is not None:
            raise table.create_error(
                row,
                columns[index],
                "a formula with no cached value; recalculate and save the workbook in a "
                "spreadsheet program",
            )
        if source.has_numeric_type:
            parsed = source.cells.cast(pa.float64(), safe=False)
        else:
            mark = options.decimal or _resolve_decimal_mark(table, columns[index], columns)
            parsed = numbers.parse_numbers(_get_text_cells(source), mark)
        chunks = [chunk.to_numpy(zero_copy_only=False) for chunk in parsed.chunks]
        np.concatenate(chunks or [np.empty(0)], out=values[:, index])
        if source.objects is not None:
            is_typed = _find_typed_numbers(source.objects)
            values[is_typed, index] = source.objects[is_typed]

    with ThreadPoolExecutor(pa.cpu_count()) as executor:  # Arrow releases the GIL.
        list(executor.map(parse_column, range(len(columns))))
    return values


def infer_table_mark(table: CellTable, columns: Sequence[int]) -> str | None:
    """Return the decimal mark on which `columns` agree, or that the separator implies."""
    sources = (table.columns[column] for column in columns)
    marks = {numbers.infer_decimal_mark(_get_text_cells(s)) for s in sources if s.is_text} - {None}
    if marks:
        return marks.pop() if len(marks) == 1 else None
    # Locales that separate thousands with points do not separate cells with commas or spaces.
    return "." if table.separator in (",", " ") and len(table.names) > 1 else None


def check_cell_counts(table: CellTable) -> None:
    """Raise InputError if rows have unequal cell counts, unless only trailing text is omitted."""
    counts = table.cell_counts
    if counts is None or not len(counts) or counts.min() == counts.max():
        return
    last_numeric_column = np.zeros(len(table), np.int32)
    for number, column in enumerate(table.columns, 1):
        last_numeric_column[numbers.match_cells(column.cells, numbers.NUMBER_PATTERN)] = number
    has_surplus_commas = table.separator == "," and counts.max() > len(table.names)
    if np.ptp(last_numeric_column) == 0 and not has_surplus_commas:
        return
    expected = len(table.names) if len(table.names) in counts else np.bincount(counts).argmax()
    row = (counts != expected).argmax()
    raise InputError(
        f"{table.source}: row {table.row_numbers[row]} has {format_count(counts[row], 'cell')}, "
        f"and row {table.row_numbers[(counts == expected).argmax()]} has {expected}; quote each "
        'cell that contains the separator, such as "1,250", write NA for a missing value, or '
        "delete the row if it is not data"
    )


def _resolve_decimal_mark(table: CellTable, column: int, columns_in_use: Sequence[int]) -> str:
    """Return the decimal mark of a column, or raise InputError for its first ambiguous cell."""
    cells = _get_text_cells(table.columns[column])
    decimal = numbers.infer_decimal_mark(cells)
    for mark in numbers.OTHER_MARK:
        if mark == decimal or (row := numbers.find_ambiguous_cell(cells, mark)) is None:
            continue
        # Beside 320 and 950, 1.250 suggests thousands, whatever the other columns show.
        is_doubtful = (
            table.separator not in (",", " ") and numbers.match_cells(cells, r"^\s*\d{3}\s*$").any()
        )
        if decimal is None and not is_doubtful and infer_table_mark(table, columns_in_use) == mark:
            decimal = mark
        elif not numbers.has_grouping(cells, mark):
            cell = table.get_cell(row, column)
            raise table.create_error(
                row,
                column,
                f"which may mean {cell.replace(mark, '.')} or {cell.replace(mark, '')}; set ",
                Parameter("decimal", "."),
                " or ",
                Parameter("decimal", ","),
            )
    return decimal or "."


def _get_text_cells(column: CellColumn) -> pa.ChunkedArray:
    """Return the column as text, with "" for the cells that a workbook stores as numbers."""
    if column.objects is None:
        return column.to_text()
    return pc.if_else(_find_typed_numbers(column.objects), "", column.cells)


def _find_typed_numbers(objects: np.ndarray) -> np.ndarray:
    return np.array([type(value) in (int, float) for value in objects], dtype=bool)
