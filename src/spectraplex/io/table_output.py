"""Writing a table with its own cells unchanged and further numeric columns."""

import codecs
import datetime
import decimal
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import quote_name
from spectraplex.io.atomic import write_atomically
from spectraplex.io.cells import MAX_COLUMNS, CellColumn, CellTable, create_text_array
from spectraplex.io.header import FORMULA_PATTERN
from spectraplex.io.numbers import NUMBER_PATTERN, may_contain, parse_numbers
from spectraplex.io.values import infer_table_mark

_ROWS_PER_BLOCK = 1 << 16
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".npy", ".npz", ".gz", ".zip")
# Excel's limits.
_MAX_SHEET_ROWS = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_DIGITS = 15
_MIN_YEAR = 1900
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A spreadsheet in another locale splits at another separator, and would find a formula there.
_EMBEDDED_FORMULA_PATTERN = r"[,;\t]\s*[=+\-@]"


@dataclass(frozen=True)
class OutputTable:
    """A table that was read, and the columns to append to it.

    Attributes:
        parsed: The values of the columns that were read as numbers, by column index.
        appended: The values of each new column, by name.
        decimal: The decimal mark, if the user has set it.
    """

    table: CellTable
    parsed: Mapping[int, np.ndarray]
    appended: Mapping[str, np.ndarray]
    decimal: str | None = None

    def write(self, path: Path) -> None:
        """Write the format that the suffix of `path` names."""
        suffix = path.suffix.lower()
        with write_atomically(path) as temporary:
            if suffix == ".xlsx":
                self._write_workbook(temporary)
            elif suffix == ".parquet":
                self._write_parquet(temporary)
            else:
                with open(temporary, "wb") as file:
                    file.write(codecs.BOM_UTF8 if self.table.needs_bom else b"")
                    file.writelines(self.format_blocks(suffix))

    def format_blocks(self, suffix: str = "") -> Iterator[bytes]:
        """Yield UTF-8 text with the table's separator and decimal mark, as the suffix permits."""
        table = self.table
        separator = table.separator or ","
        if suffix == ".tsv":
            separator = "\t"
        elif suffix == ".csv" and separator not in ",;":
            separator = ","
        if table.header is not None:
            header = [*(table.names if separator == " " else table.header), *self.appended]
            cells = _quote(_escape_formulas(create_text_array(header)), separator)
            yield f"{separator.join(cells.to_pylist())}\n".encode()

        columns = [column.to_text() for column in table.columns]
        # Only a file with the same separator has exposed the same cells to a spreadsheet.
        if separator != table.separator:
            columns = list(map(_escape_formulas, columns))
        uses_comma = (
            table.separator
            and (
                self.decimal
                or infer_table_mark(table, list(self.parsed))
                or infer_table_mark(table, range(len(columns)))
            )
            == ","
        )
        for values in self.appended.values():
            cells = pa.chunked_array([values]).cast(pa.string())
            columns.append(pc.replace_substring(cells, ".", ",") if uses_comma else cells)
        columns = [_quote(cells, separator) for cells in columns]
        for start in range(0, len(table), _ROWS_PER_BLOCK):
            block = [cells[start : start + _ROWS_PER_BLOCK] for cells in columns]
            lines = pc.binary_join_element_wise(*block, separator).to_pylist()
            yield "\n".join([*lines, ""]).encode()

    def _get_typed_cells(self, index: int) -> pa.ChunkedArray:
        """Return a text column as numbers if that loses nothing, as it would for 007."""
        column = self.table.columns[index]
        if not column.is_text:
            return column.cells
        if index in self.parsed:
            is_exact = not pc.any(
                pc.match_substring_regex(column.cells, r"^\s*-?\d{16,}\s*$")
            ).as_py()
            return pa.chunked_array([self.parsed[index]]) if is_exact else column.cells
        values = parse_numbers(column.cells, ".")
        is_exact = values.cast(pa.string()).equals(column.cells)
        return values if is_exact and np.isfinite(values.to_numpy()).all() else column.cells

    def _write_parquet(self, path: Path) -> None:
        import pyarrow.parquet

        columns = map(self._get_typed_cells, range(len(self.table.names)))
        names = [name or f"column {number}" for number, name in enumerate(self.table.names, 1)]
        table = pa.table([*columns, *self.appended.values()], [*names, *self.appended])
        pyarrow.parquet.write_table(table, path)

    def _write_workbook(self, path: Path) -> None:
        table = self.table
        columns = [
            CellColumn(self._get_typed_cells(index)).to_list()
            if column.objects is None
            else column.objects
            for index, column in enumerate(table.columns)
        ]
        columns += [values.tolist() for values in self.appended.values()]
        header = [] if table.header is None else [[*table.names, *self.appended]]
        _write_sheet(path, [*header, *zip(*columns, strict=True)], table.sheet)


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"cannot write a table as {quote_name(path.suffix)}; use .csv, .tsv, .xlsx or .parquet"
        )


def _write_sheet(path: Path, rows: Sequence[Sequence[object]], sheet_name: str | None) -> None:
    """Write rows of Python values as one sheet, in which text is never a formula."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    if len(rows) > _MAX_SHEET_ROWS or len(rows[0]) > MAX_COLUMNS:
        raise InputError(
            f"the output has {len(rows):,} rows and {len(rows[0]):,} columns, and a sheet has at "
            f"most {_MAX_SHEET_ROWS:,} and {MAX_COLUMNS:,}; write .csv or .parquet"
        )
    # Every cell is checked first, because openpyxl cannot abandon a sheet that it has started.
    cell_values = [
        [_convert_to_cell_value(value, row, column) for column, value in enumerate(values, 1)]
        for row, values in enumerate(rows, 1)
    ]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(sheet_name)
    for values in cell_values:
        for index, value in enumerate(values):
            if isinstance(value, str):
                cell = WriteOnlyCell(sheet, value)
                cell.data_type = "s"  # Otherwise text that starts with = is a formula.
                values[index] = cell
        sheet.append(values)
    book.save(path)


def _convert_to_cell_value(value: object, row: int, column: int) -> object:
    """Return `value` if a workbook stores it exactly, and otherwise its text."""
    match value:
        case None | "":
            return None
        case float() if not math.isinf(value):
            return value
        case int() | decimal.Decimal() if (
            len(decimal.Decimal(value).as_tuple().digits) <= _MAX_DIGITS
        ):
            return value
        case datetime.date() | datetime.time() | datetime.timedelta():
            if (
                not getattr(value, "tzinfo", None)
                and getattr(value, "year", _MIN_YEAR) >= _MIN_YEAR
            ):
                return value
    text = str(getattr(value, "value", value))  # `value` is the text of calamine's CellError.
    if invalid := _INVALID_XML_CHARACTER.search(text):
        problem = f"the character U+{ord(invalid[0]):04X}, which a workbook cannot store"
    elif (length := len(text.encode("utf-16-le")) // 2) > _MAX_CELL_LENGTH:
        problem = f"{length:,} characters, and a workbook cell stores {_MAX_CELL_LENGTH:,}"
    else:
        return text
    raise InputError(
        f"row {row}, column {column} of the output has {problem}; write .csv or .parquet"
    )


def _quote(cells: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """Quote the cells that contain the separator, a quote, a line break or an embedded formula."""
    if separator != " " and not may_contain(cells, f'"\r\n,;\t{separator}'):
        return cells
    special = '^$|["\r\n\t ]' if separator == " " else f'["\r\n\\x{ord(separator):02x}]'
    needs_quotes = pc.match_substring_regex(cells, f"{special}|{_EMBEDDED_FORMULA_PATTERN}")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, cells)


def _escape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Apply `header.escape_formula` to every cell."""
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, FORMULA_PATTERN),
        pc.match_substring_regex(cells, NUMBER_PATTERN),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
