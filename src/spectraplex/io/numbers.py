"""Parsing text as numbers, with a point or a comma as the decimal mark."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

OTHER_MARK = {".": ",", ",": "."}

# The first cells decide almost every column, which saves a scan of the rest.
_SNIFF_ROW_COUNT = 256
_GROUP_SEPARATORS = " '’\u00a0\u202f\u2009"
_EXPONENT = r"([eEdD][+-]?\d+)?"  # Fortran writes D.
_NUMBER = re.compile(
    rf"[+\-−]?(\d+([.,{_GROUP_SEPARATORS}]\d{{3}})*([.,]\d*)?|[.,]\d+){_EXPONENT}", re.ASCII
)
NUMBER_PATTERN = rf"^\s*{_NUMBER.pattern}\s*$"
# The missing-value markers of statistics packages and spreadsheets.
MISSING_PATTERN = r"(?i)^\s*(|na|n/a|nan|null|none|[-–—.?]|[+-]?inf|#[a-z/0]+[!?]?)\s*$"
_AMBIGUOUS_PATTERN = r"^\s*[+\-−]?[1-9]\d{{0,2}}[{}]\d{{3}}\s*$"


def is_number(cell: str) -> bool:
    """Return whether the cell is a number under either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def parse_numbers(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Return the cells as float64 under the decimal mark `mark`, with null for a non-number."""
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
    grouping = f"[,{_GROUP_SEPARATORS}]"
    integer = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    valid = pc.match_substring_regex(cells, rf"^[+-]?({integer}(\.\d*)?|\.\d+){_EXPONENT}$")
    ungrouped = pc.replace_substring_regex(pc.if_else(valid, cells, None), grouping, "")
    return pc.replace_substring_regex(ungrouped, "[dD]", "e").cast(pa.float64())


def infer_decimal_mark(cells: pa.ChunkedArray) -> str | None:
    """Return the decimal mark of the unambiguous cells, if there are any."""
    for sample in (cells[:_SNIFF_ROW_COUNT], cells):
        counts = {mark: _count_decimals(sample, mark) for mark in OTHER_MARK}
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
    return next((mark for mark, other in OTHER_MARK.items() if has_grouping(cells, other)), None)


def has_grouping(cells: pa.ChunkedArray, mark: str) -> bool:
    """Return whether some cell is a number only if `mark` is its thousands separator."""
    group = rf"[{mark}]\d{{3}}"
    pattern = rf"^\s*[+\-−]?[1-9]\d{{0,2}}({group})+({group}|[{OTHER_MARK[mark]}]\d+)\s*$"
    return may_contain(cells, mark) and bool(match_cells(cells, pattern).any())


def find_ambiguous_cell(cells: pa.ChunkedArray, mark: str) -> int | None:
    """Return the index of the first cell in which `mark` may be decimal or separate thousands."""
    if not may_contain(cells, mark):
        return None
    ambiguous = match_cells(cells, _AMBIGUOUS_PATTERN.format(mark))
    return int(ambiguous.argmax()) if ambiguous.any() else None


def count_cells(cells: pa.ChunkedArray) -> tuple[int, int]:
    """Return the counts of non-missing and of numeric cells.

    Negative numbers in accounting formats, (1.5) and 1.5-, count as numeric so that their column
    is reported as invalid instead of being excluded. If the first cells are all numeric, only
    those are counted.
    """
    for sample in (cells[:_SNIFF_ROW_COUNT], cells):
        numeric_count = int(match_cells(sample, rf"^\s*\(?{_NUMBER.pattern}[)-]?\s*$").sum())
        if numeric_count == len(sample):
            return numeric_count, numeric_count
    return len(cells) - int(match_cells(cells, MISSING_PATTERN).sum()), numeric_count


def match_cells(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy()


def may_contain(cells: pa.ChunkedArray, characters: str) -> bool:
    """Search the raw buffers for any of `characters`. That is fast, but ignores slicing."""
    buffers = filter(None, (chunk.buffers()[2] for chunk in cells.chunks))
    return any(code in data for data in map(bytes, buffers) for code in characters.encode())


def _count_decimals(cells: pa.ChunkedArray, mark: str) -> int:
    if not may_contain(cells, mark):
        return 0
    decimal = match_cells(cells, rf"^\s*[+\-−]?[\d{_GROUP_SEPARATORS}]*[{mark}]\d+{_EXPONENT}\s*$")
    return int((decimal & ~match_cells(cells, _AMBIGUOUS_PATTERN.format(mark))).sum())
