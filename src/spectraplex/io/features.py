"""Choosing the feature columns of a table."""

import re
from collections.abc import Sequence

import numpy as np

from spectraplex.core.formatting import normalize_name, quote_name
from spectraplex.io import numbers
from spectraplex.io.cells import CellColumn, CellTable

# The names of a saved index, whose values are any integers; of an identifier, whose values are
# distinct integers; and of a row number, whose values are consecutive. NO is also nitric oxide.
_INDEX_NAME = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_\d+__")
_IDENTIFIER_NAME = re.compile(r"#|id|idx|index|level_0|no\.|nr\.|row_?(id|nr|names)")
_ROW_NUMBER_NAME = re.compile(r"no|nr|row")
_NUMBER_WITH_UNIT = re.compile(r"[-+$€£¥(]* ?\d[\d.,]* ?\D{0,8}")
_COUNTER_REASON = "an identifier from 1 to n"
# A shorter run such as 1, 2, 3 is as likely to be a measurement.
_MIN_COUNTER_LENGTH = 4
# Values are saved with about six digits, so a multiple is rarely exact to more than four.
_MULTIPLE_RTOL = 1e-4


def choose_features(table: CellTable, reserved: Sequence[int]) -> tuple[list[int], dict[str, str]]:
    """Return the numeric columns other than `reserved`, and the reason for each exclusion."""
    reasons = {
        column: _get_exclusion_reason(table, column)
        for column in range(len(table.names))
        if column not in reserved
    }
    if None not in reasons.values():  # A counter is the only possible feature.
        reasons |= {column: None for column in reasons if reasons[column] == _COUNTER_REASON}
    features = [table.find_column(table.names[c]) for c in reasons if reasons[c] is None]
    excluded = {
        table.names[column] or f"column {column + 1}": reason
        for column, reason in reasons.items()
        if reason and (table.names[column] or reason != "empty")
    }
    return features, excluded


def is_numeric_column(column: CellColumn) -> bool:
    """Return whether at least half of the non-missing cells are numbers, and there is one."""
    if column.has_numeric_type:
        return column.cells.null_count < len(column.cells)
    filled_count, numeric_count = numbers.count_cells(column.to_text())
    return 0 < filled_count <= 2 * numeric_count


@np.errstate(all="ignore")
def find_scale_factor(x: np.ndarray, y: np.ndarray) -> float | None:
    """Return the nonzero c with x = c y, if there is one and y is not constant."""
    # The first rows rule out almost every column.
    for rows in (slice(100), slice(None)):
        peak = int(np.abs(y[rows]).argmax())
        factor = x[peak] / y[peak] if y[peak] else 0.0
        if not np.allclose(x[rows], factor * y[rows], 0, _MULTIPLE_RTOL * abs(x[peak])):
            return None
    return factor if factor and np.ptp(y) > 100 * _MULTIPLE_RTOL * abs(y[peak]) else None


def _get_exclusion_reason(table: CellTable, index: int) -> str | None:
    column = table.columns[index]
    name = normalize_name(table.names[index])
    if name and column.find_uncached_formula() is not None:
        return None  # Reading the column reports the formula.
    if not is_numeric_column(column):
        if numbers.match_cells(column.to_text(), numbers.MISSING_PATTERN).all():
            return "empty"
        first = table.get_cell(0, index)
        has_unit = _NUMBER_WITH_UNIT.fullmatch(first)
        return f"text, such as {quote_name(first)}" if has_unit else "text"
    # The first cells rule out almost every column.
    first_values = _parse_finite(CellColumn(column.cells[:_MIN_COUNTER_LENGTH]))
    has_index_name = any(
        p.fullmatch(name) for p in (_INDEX_NAME, _IDENTIFIER_NAME, _ROW_NUMBER_NAME)
    )
    if has_index_name or first_values[:1].tolist() == [1]:
        values = _parse_finite(column)
        if len(values) and (values == values.round()).all():
            return _get_identifier_reason(name, values)
    return None if name else "no name"


def _get_identifier_reason(name: str, integers: np.ndarray) -> str | None:
    is_consecutive = (np.diff(integers) == 1).all()
    # Longer integers are rounded in float64, so distinct ones may compare equal.
    is_rounded = np.abs(integers).max() >= 2**53
    steps = np.diff(np.sort(integers))
    if (
        _INDEX_NAME.fullmatch(name)
        or (_IDENTIFIER_NAME.fullmatch(name) and (is_rounded or steps.all()))
        or (_ROW_NUMBER_NAME.fullmatch(name) and (is_rounded or (steps == 1).all()))
    ):
        return "a row index"
    is_counter = is_consecutive and integers[0] == 1 and len(integers) >= _MIN_COUNTER_LENGTH
    return _COUNTER_REASON if is_counter else None


def _parse_finite(column: CellColumn) -> np.ndarray:
    cells = column.to_text()
    values = numbers.parse_numbers(cells, numbers.infer_decimal_mark(cells) or ".").to_numpy()
    return values[np.isfinite(values)]
