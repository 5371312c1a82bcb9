"""Delimited text, decoded by charset-normalizer and parsed by PyArrow."""

import codecs
import mmap
import re
from collections.abc import Sequence

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from spectraplex.core.exceptions import InputError, Message, Parameter
from spectraplex.core.memory import check_memory
from spectraplex.core.validation import raise_invalid_parameter
from spectraplex.io.cells import CellColumn, CellTable, check_column_count
from spectraplex.io.header import MAX_PREAMBLE_ROWS, find_header, parse_header
from spectraplex.io.options import ReadOptions

type FileContent = bytes | mmap.mmap

# In order of preference. A space stands for any run of whitespace.
_SEPARATORS = (",", ";", "\t", "|", " ")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "whitespace": " "}
# The encodings that spreadsheets export. With more candidates, short files are misidentified.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_HEAD_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 21  # PyArrow's unit of parallel work, and the limit on the length of a row
_BYTES_PER_EMPTY_CELL = 5
_LINES = rb"(?:[^\r\n]*+(?:\r\n|\r|\n|\Z)){0,%d}+"
_QUOTED_CELL = rb'("[^"]*+(?:""[^"]*+)*+")'


def read_delimited(
    content: FileContent, source: str, expected_names: Sequence[str], options: ReadOptions
) -> CellTable:
    """Return the rows below the header, including empty rows and comments.

    Columns to the right of the header have no entry in `names`.
    """
    text = _decode_to_utf8(content, options.encoding)
    needs_bom = text is not content and text != content[:]
    skipped_count = options.skip_rows or 0
    if skipped_count:
        text = text[_measure_lines(text, skipped_count) :]
    separator, first_row, records = _detect_layout(text, expected_names, options)
    header = records[0]
    start = first_row + (not options.no_header)
    width = max(len(record) for record in records if any(record))
    columns = [cells[start:] for cells in _parse_checked(text, separator, width, skipped_count)]

    names = []
    if not options.no_header:
        if separator == " " and header[0] == "#" and len(header) > 1:
            header = [" ".join(header[:2]), *header[2:]]
        if separator in " \t" and _has_unnamed_row_numbers(header, records[1:]):
            header = ["", *header]
        names = parse_header(header, expected_names, skipped_count + start)
    # Absent cells are null. Columns that only the preamble fills are absent in every row.
    while len(columns) > max(len(names), 1) and columns[-1].null_count == len(columns[-1]):
        columns.pop()
    cell_counts = None
    if any(cells.null_count for cells in columns):
        cell_counts = np.sum([cells.is_valid().to_numpy() for cells in columns], axis=0)
    return CellTable(
        source,
        names,
        None if options.no_header else header,
        [CellColumn(cells.fill_null("") if cells.null_count else cells) for cells in columns],
        skipped_count + start + 1 + np.arange(len(columns[0])),
        separator,
        cell_counts,
        needs_bom=needs_bom,
    )


def _decode_to_utf8(content: FileContent, encoding: str | None) -> FileContent:
    """Return UTF-8 without a byte-order mark. ASCII is UTF-8 already, and is not copied."""
    hint = Message("save it as UTF-8, or set ", Parameter("encoding"))
    text = content
    try:
        if encoding is not None:
            text = content[:].decode(encoding).encode()
        elif np.frombuffer(content, np.uint8).max(initial=0) > 127:
            # Tables have too little prose for the language statistics, so the sample is one byte,
            # and the result is the first encoding in which the whole content is valid.
            match = charset_normalizer.from_bytes(
                content[:],
                steps=1,
                chunk_size=1,
                threshold=np.inf,
                cp_isolation=_ENCODINGS,
                preemptive_behaviour=False,
            ).best()
            text = b"\0" if match is None else str(match).encode()
    except LookupError:
        raise_invalid_parameter("encoding", encoding, "a text encoding such as cp1251")
    except UnicodeError as error:
        raise InputError(f"it is not {encoding} text ({error}); ", hint) from None
    if text.find(b"\0") >= 0:
        raise InputError("it is not readable text, a workbook or Parquet; if it is text, ", hint)
    return text[3:] if text[:3] == codecs.BOM_UTF8 else text


def _detect_layout(
    text: FileContent, expected_names: Sequence[str], options: ReadOptions
) -> tuple[str, int, list[list[str]]]:
    """Return the separator, the index of the table's first row, and its first records."""
    head = text[: min(_measure_lines(text, MAX_PREAMBLE_ROWS), _MAX_HEAD_BYTES)]
    head = head.decode(errors="ignore").encode() + b"\n"  # The limit may split a character.
    candidates = {}
    records = {}
    for separator in _get_separators(options.separator):
        columns = [cells.to_pylist() for cells in _parse(head, separator, 1)]
        rows = [[cell for cell in row if cell is not None] for row in zip(*columns, strict=True)]
        if candidate := find_header(rows, expected_names, options):
            candidates[separator] = candidate
            records[separator] = rows[candidate.row :]
    if not candidates:
        raise InputError("it is empty; expected a header and rows of numbers")
    separator = max(candidates, key=candidates.__getitem__)
    is_tied = options.no_header and separator == "," and candidates.get(" ") == candidates[","]
    if is_tied and 1 < len(records[" "][0]) != len(records[","][0]):
        message = "its cells may be separated by commas or by whitespace; set "
        raise InputError(message, Parameter("separator"))
    return separator, candidates[separator].row, records[separator]


def _get_separators(option: str | None) -> Sequence[str]:
    if option is None:
        return _SEPARATORS
    separator = _SEPARATOR_NAMES.get(option.lower(), option)
    if len(separator.encode()) != 1 or separator in '"\r\n\0':
        raise_invalid_parameter("separator", option, "one ASCII character, tab or whitespace")
    return [separator]


def _measure_lines(text: FileContent, line_count: int) -> int:
    """Return the length in bytes of the first `line_count` lines."""
    match = re.match(_LINES % min(line_count, len(text)), text)
    return match.end() if match else 0


def _parse_checked(
    text: FileContent, separator: str, width: int, skipped_count: int
) -> list[pa.ChunkedArray]:
    """Like `_parse`, but reject an unclosed quote, which PyArrow extends to the end of the text."""
    quoted_length = text.rfind(b'"') + 1
    # If only the head has quotes, the check need not copy the whole text.
    is_whole = quoted_length > _MAX_HEAD_BYTES
    columns = _parse(text[: None if is_whole else quoted_length] + b"\n\n", separator, width)
    if any(cells[-1].as_py() for cells in columns):  # The appended empty row is inside a quote.
        row_number = skipped_count + len(columns[0])
        raise InputError(f"a quote in row {row_number} is never closed; close or remove it")
    return columns if is_whole else _parse(text, separator, width)


def _parse(text: FileContent, separator: str, width: int) -> list[pa.ChunkedArray]:
    """Return at least `width` columns of strings, in which the cells that a row lacks are null."""
    quoted_length = text.rfind(b'"') + 1
    if separator == " ":
        text = _collapse_whitespace(text[:].replace(b"\t", b" ").strip(b" "))
    elif text.find(f'{separator} "'.encode(), 0, quoted_length) >= 0:
        text = re.sub(
            rb"(?<![^\r\n%b]) *" % re.escape(separator.encode()) + _QUOTED_CELL, rb"\1", text
        )
    check_column_count(width)
    long_row_widths = []

    def skip_long_row(row: pyarrow.csv.InvalidRow) -> str:
        long_row_widths.append(row.actual_columns)
        return "skip"

    while True:
        names = list(map(str, range(width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=quoted_length > _MAX_HEAD_BYTES,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip_long_row,
                    pad_short_rows=True,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            raise InputError(
                f"a row is longer than {_BLOCK_BYTES >> 20} MB, or a quote is never closed; "
                "close or remove the quote"
            ) from None
        if not long_row_widths:
            return table.columns
        width = max(long_row_widths)
        check_column_count(width)
        check_memory(
            _BYTES_PER_EMPTY_CELL * width * (len(table) + len(long_row_widths)),
            f"a table with a row of {width:,} cells",
            "remove that row",
        )
        long_row_widths.clear()


def _collapse_whitespace(text: bytes) -> bytes:
    """Return the text with single spaces between cells, and none at either end of a line."""
    # The pattern that skips quoted cells is ten times slower, so it ends at the last quote.
    end = text.rfind(b'"') + 1
    quoted = re.sub(rb"(?<!\S)" + _QUOTED_CELL + rb"| *([\r\n]) *|( ) +", rb"\1\2\3", text[:end])
    rest = re.sub(rb"  +", b" ", text[end:])
    for line_break in (b"\r", b"\n"):
        rest = rest.replace(b" " + line_break, line_break).replace(line_break + b" ", line_break)
    return quoted + rest


def _has_unnamed_row_numbers(header: Sequence[str], records: Sequence[Sequence[str]]) -> bool:
    """Return whether the rows start with 1, 2, 3 and the header lacks that cell, as in R."""
    rows = [record for record in records if any(record)]
    return len(rows) > 1 and all(
        len(row) == len(header) + 1 and row[-1] and row[0] == str(number)
        for number, row in enumerate(rows, 1)
    )
