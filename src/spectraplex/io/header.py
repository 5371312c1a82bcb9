"""Locating the header among titles, comments and data."""

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import normalize_name
from spectraplex.io.numbers import is_number
from spectraplex.io.options import ReadOptions

MAX_PREAMBLE_ROWS = 300
COMMENT_PATTERN = r"^\s*#(\s|$)"  # "#N/A" and "#1" do not match.
FORMULA_PATTERN = r"^\s*[=+\-@]"
# Enough rows to distinguish a header from a preamble line, even if one of them is malformed.
_COMPARED_ROW_COUNT = 10
# A shorter first row of 1, 2, 3 is probably data.
_MIN_NUMBERED_COLUMNS = 4

type Record = Sequence[str]


class HeaderCandidate(NamedTuple):
    """A record at which the table may start. The greatest candidate is the most likely.

    Attributes:
        name_count: How many of the expected names the record has.
        precedes_data: Whether most of the next rows have its width and contain numbers.
        is_non_numeric: Whether the record itself contains no number.
        agreement: The fraction of such rows; without a header, the fraction of numeric cells.
        negative_index: Minus the record's index, so that the first of two equals is the greater.
    """

    name_count: int
    precedes_data: bool
    is_non_numeric: bool
    agreement: float
    negative_index: int

    @property
    def row(self) -> int:
        return -self.negative_index


def find_header(
    records: Sequence[Record], expected_names: Sequence[str], options: ReadOptions
) -> HeaderCandidate | None:
    """Return the record that has the expected names; without a header, the first record."""
    rows = [(index, record) for index, record in enumerate(records) if _get_used_width(record)]
    uncommented = [(i, row) for i, row in rows if not re.match(COMMENT_PATTERN, row[0])] or rows
    if options.no_header:
        sample = (row for _, row in uncommented[:_COMPARED_ROW_COUNT])
        cells = [cell for row in sample for cell in row if cell.strip()]
        fraction = sum(map(is_number, cells)) / max(len(cells), 1)
        return HeaderCandidate(0, fraction > 0, False, fraction, -rows[0][0]) if rows else None

    expected = set(map(normalize_name, expected_names))
    data = [(i, _get_used_width(row), len(row), any(map(is_number, row))) for i, row in uncommented]
    candidates = []
    for index, record in rows if options.skip_rows is None else rows[:1]:
        header_width = _get_used_width(record)
        following = data[bisect.bisect(data, index, key=lambda row: row[0]) :][:_COMPARED_ROW_COUNT]
        agreement = sum(
            has_number and used_width <= len(record) and header_width <= cell_count
            for _, used_width, cell_count, has_number in following
        ) / max(len(following), 1)
        name_count = 0
        if any(name in normalize_name(" ".join(record)) for name in expected):
            names = _get_names(record, expected_names)
            name_count = len(expected.intersection(map(normalize_name, names)))
        is_non_numeric = not any(map(is_number, record))
        candidates.append(
            HeaderCandidate(name_count, agreement >= 0.5, is_non_numeric, agreement, -index)
        )
    return max(candidates, default=None)


def parse_header(header: Record, expected_names: Sequence[str], row_number: int) -> list[str]:
    """Return the column names. Numbers are names only if they count the columns from 0 or 1."""
    names = _get_names(header, expected_names)
    filled = [name for name in names if name]
    is_matrix_header = not expected_names and not names[0]  # Its labels may be numbers.
    if filled and all(map(is_number, filled)) and not is_matrix_header:
        first = int(filled[0] == "1" and len(filled) >= _MIN_NUMBERED_COLUMNS)
        if filled != [str(first + index) for index in range(len(filled))]:
            raise InputError(
                f"row {row_number} has numbers instead of column names; add a header, or set ",
                Parameter("no_header", True),
                " and name the columns by number, from 1",
            )
    return names


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if re.match(FORMULA_PATTERN, text) and not is_number(text) else text


def unescape_formula(text: str) -> str:
    return text[1:].strip() if text and escape_formula(text[1:]) == text else text


def _get_names(header: Record, expected_names: Sequence[str]) -> list[str]:
    names = [unescape_formula(cell.strip()) for cell in header]
    expected = set(map(normalize_name, expected_names))
    # NumPy and gnuplot write the header as a comment.
    if names and names[0].startswith("#") and normalize_name(names[0]) not in expected:
        uncommented = names[0][1:].strip()
        if names[0].startswith("# ") or normalize_name(uncommented) in expected:
            names[0] = uncommented
    return names


def _get_used_width(record: Record) -> int:
    """Return the length of the record without its empty trailing cells."""
    return next((i for i in range(len(record), 0, -1) if record[i - 1].strip()), 0)
