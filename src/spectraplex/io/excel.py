"""Reading workbooks (.xlsx, .xlsb, .xls, .ods) with calamine."""

import io
import re
import warnings
import zipfile
from collections.abc import Sequence

import numpy as np
import python_calamine as calamine

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import format_names, normalize_name, quote_name, suggest_name
from spectraplex.core.memory import check_memory
from spectraplex.io.cells import (
    CellColumn,
    CellTable,
    UncachedFormula,
    check_column_count,
    create_text_array,
)
from spectraplex.io.header import MAX_PREAMBLE_ROWS, find_header, parse_header
from spectraplex.io.options import ReadOptions

# The signatures of a ZIP archive (.xlsx, .xlsb, .ods) and of an OLE file (.xls).
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# The parsed XML, the Python objects and their text, per byte of XML.
_BYTES_PER_XML_BYTE = 4
# Even an empty cell is stored in two lists, an array and a text column.
_BYTES_PER_CELL = 32
# A formula cell with an absent or empty value, unless the cached value is the empty string.
_UNCACHED_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(
    content: bytes, source: str, expected_names: Sequence[str], options: ReadOptions
) -> CellTable:
    """Return the rows below the header of the named sheet, or of the one with `expected_names`."""
    skipped_count = options.skip_rows or 0
    sheets = _load_sheets(content, options.sheet)
    candidates = {}
    for name, rows in sheets.items():
        head = [list(map(_format_cell, row)) for row in rows[skipped_count:][:MAX_PREAMBLE_ROWS]]
        if candidate := find_header(head, expected_names, options):
            candidates[name] = candidate
    if not candidates:
        subject = "it" if options.sheet is None else "that sheet"
        raise InputError(f"{subject} is empty; expected a header and rows of numbers")
    sheet = max(candidates, key=candidates.__getitem__)
    best = candidates[sheet]
    tied = [name for name, candidate in candidates.items() if candidate[:2] == best[:2]]
    if len(tied) > 1 and (best.name_count or options.no_header):
        raise InputError(
            f"the sheets {format_names(tied)} all match; choose one with ", Parameter("sheet")
        )

    rows = sheets[sheet]
    start = skipped_count + best.row + (not options.no_header)
    check_column_count(len(rows[0]))
    body = np.array(rows, dtype=object)[start:]
    columns = [
        CellColumn(create_text_array(list(map(_format_cell, objects))), objects)
        for objects in body.T
    ]
    header = None if options.no_header else list(map(_format_cell, rows[start - 1]))
    return CellTable(
        f"{source}, sheet {quote_name(sheet)}",
        [] if header is None else parse_header(header, expected_names, start),
        header,
        columns,
        start + 1 + np.arange(len(body)),
        sheet=sheet,
        needs_bom=True,
    )


def _load_sheets(content: bytes, sheet: str | None) -> dict[str, list[list[object]]]:
    """Return the rows of the named sheet, or of every visible worksheet."""
    try:
        has_uncached_formulas = False
        if content.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(content))
            xml_bytes = sum(member.file_size for member in archive.filelist)
            check_memory(_BYTES_PER_XML_BYTE * xml_bytes, "unpacking it", "save the sheet as CSV")
            documents = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
            has_uncached_formulas = any(
                b"</f>" in xml and _UNCACHED_FORMULA.search(xml) for xml in documents
            )
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is None:
            names = [
                metadata.name
                for metadata in book.sheets_metadata
                if metadata.visible == calamine.SheetVisibleEnum.Visible
                and metadata.typ == calamine.SheetTypeEnum.WorkSheet
            ]
        else:
            names = [_find_sheet(sheet, book.sheet_names)]
        sheets = {
            name: _get_rows(book.get_sheet_by_name(name, load_merged_cells=False)) for name in names
        }
        if has_uncached_formulas:
            _insert_uncached_formulas(content, sheets)
    except calamine.PasswordError:
        raise InputError("it has a password; save a copy without one") from None
    except InputError:
        raise
    except Exception as error:  # The three libraries raise unrelated types for a damaged file.
        raise InputError(f"it is damaged or not a workbook ({error}); save it again") from None
    return sheets


def _get_rows(sheet: calamine.CalamineSheet) -> list[list[object]]:
    """Return every cell from A1 to the last non-empty one."""
    height, width = (index + 1 for index in sheet.end or (0, 0))
    check_memory(
        _BYTES_PER_CELL * height * width,
        f"sheet {quote_name(sheet.name)}, with cells up to row {height:,} and column {width:,},",
        "clear the cells outside the table",
    )
    return list(map(list, sheet.to_python(False, preserve_errors=True)))


def _insert_uncached_formulas(content: bytes, sheets: dict[str, list[list[object]]]) -> None:
    """Replace the empty cells that calamine returns for formulas without a cached value."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        for name, rows in sheets.items():
            for row, cells in zip(rows, book[name].iter_rows(min_row=1, min_col=1), strict=False):
                for index, cell in enumerate(cells[: len(row)]):
                    if cell.data_type == "f" and row[index] == "":
                        row[index] = UncachedFormula(getattr(cell.value, "text", cell.value))


def _find_sheet(sheet: str, names: list[str]) -> str:
    """Return the sheet with this name, or else with this one-based number."""
    choices = {str(number): name for number, name in enumerate(names, 1)}
    choices |= {normalize_name(name): name for name in names}
    if normalize_name(sheet) not in choices:
        raise InputError(f"there is no sheet {quote_name(sheet)}; {suggest_name(sheet, names)}")
    return choices[normalize_name(sheet)]


def _format_cell(value: object) -> str:
    match value:
        case float():
            return repr(value).removesuffix(".0")
        case bool():
            return str(value).upper()
        case calamine.CellError():
            return value.value
    return str(value)
