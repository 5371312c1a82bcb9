"""Detecting rows that aggregate other rows: totals, subtotals and means.

A label alone is no evidence, since a firm may be named Total. Neither is a sum alone, since small
integers add up by coincidence. A row is reported if its arithmetic is improbable by chance, with a
lower standard of evidence if it is labelled.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spectraplex.core.exceptions import Message, Parameter
from spectraplex.io.cells import CellTable
from spectraplex.io.numbers import match_cells

_TOTAL_PATTERN = (
    r"(?i)(^|\PL)((sub|sous)-?)?(totals?|totale|totaal|sums?|(zwischen|gesamt)?summe|(ins)?gesamt"
    r"|somme|suma|итого|всего|σ)($|\PL)|[合小总総][计計]"
)
_MEAN_PATTERN = r"(?i)^\s*(mean|average|avg|mittelwert|moyenne)\s*[:=.]?\s*$"
# These three bound the work on a large table.
_MAX_LABELED_CANDIDATES = 20
_MAX_SEARCHED_COLUMNS = 4
_MAX_GROUP_ROWS = 2000
# With fewer cells than this, the other rows may add up by chance: 1, 2, 3.
_MIN_SUMMED_CELLS = 8
# An unlabelled sum must exceed its largest term by this factor.
_MIN_DOMINANCE = 1.5
# The largest accepted probability of a coincidence, for an unlabelled and for a labelled row.
_UNLABELED_SIGNIFICANCE = 1e-4
_LABELED_SIGNIFICANCE = 1e-2


class GroupComparison(NamedTuple):
    """A comparison of one row with a group of other rows.

    Attributes:
        is_aggregate: Whether every value is the group's sum or mean.
        is_mean: Whether every value is the group's mean.
        dominance: The largest ratio of a matching sum to its largest term, less rounding errors.
        column: The index of the column with that ratio.
        p_value: An estimate of the probability that the sums match by chance.
    """

    is_aggregate: bool
    is_mean: bool
    dominance: float
    column: int
    p_value: float


@np.errstate(all="ignore")
def check_no_totals(
    table: CellTable, columns: Sequence[int], values: np.ndarray, complete: np.ndarray
) -> None:
    """Raise InputError for a complete row that is a total, a subtotal or the mean of other rows.

    Args:
        columns: The numeric columns in use.
        values: Their values, with 0 for a missing one.
        complete: The mask of rows without a missing value.
    """
    if len(table) < 3 or not len(columns):
        return
    total_labels = _find_labels(table, columns, _TOTAL_PATTERN, complete)
    mean_labels = _find_labels(table, columns, _MEAN_PATTERN, complete)
    sums = values.sum(axis=0)
    hint = Message("; delete the row, or set ", Parameter("keep_totals", True))

    # If most labelled rows are not totals, the label is a name.
    totals = [
        row
        for row, column in total_labels.items()
        if _find_sum(values, sums, row, is_labeled=True)
        or ("total" in table.get_cell(row, column).casefold() and _is_outsized(values, row))
    ]
    if totals and 2 * len(totals) >= len(total_labels):
        reason = "and the row is a total of other rows"
        raise table.create_error(totals[0], total_labels[totals[0]], reason, hint)
    if len(mean_labels) == 1:
        ((row, column),) = mean_labels.items()
        groups = (values[:row], values[row + 1 :], np.delete(values, row, axis=0))
        if any(len(group) > 1 and _compare(values[row], group).is_mean for group in groups):
            raise table.create_error(row, column, "and the row is the mean of other rows", hint)

    # An unlabelled total is at either end of the table, or is the extreme of some column.
    leading = values[:, :_MAX_SEARCHED_COLUMNS]
    extremes = [*leading.argmax(axis=0), *leading.argmin(axis=0)]
    for row in dict.fromkeys([0, len(table) - 1, *total_labels, *map(int, extremes)]):
        if complete[row] and (match := _find_sum(values, sums, row, is_labeled=False)):
            reason = "the sum of other rows, so the row is a total"
            raise table.create_error(row, columns[match.column], reason, hint)


def _find_labels(
    table: CellTable, columns_in_use: Sequence[int], pattern: str, complete: np.ndarray
) -> dict[int, int]:
    """Return the column of the label, by row, for the first rows that have a matching label."""
    labels: dict[int, int] = {}
    for index, column in enumerate(table.columns):
        if column.is_text and index not in columns_in_use:
            rows = np.flatnonzero(match_cells(column.cells, pattern) & complete)
            labels |= dict.fromkeys(rows[:_MAX_LABELED_CANDIDATES].tolist(), index)
    return dict(sorted(labels.items())[:_MAX_LABELED_CANDIDATES])


def _is_outsized(values: np.ndarray, row: int) -> bool:
    """Return whether a row has the magnitude of a sum, which may cover rows that were deleted."""
    others = np.abs(np.delete(values, row, axis=0))
    threshold = np.maximum(2 * others.max(axis=0), others.sum(axis=0) / 2)
    return bool(((np.abs(values[row]) > threshold) & (threshold > 0)).any())


def _find_sum(
    values: np.ndarray, sums: np.ndarray, row: int, is_labeled: bool
) -> GroupComparison | None:
    """Return the evidence that `row` is the sum of all other rows or of adjacent ones, if any."""
    rounding = np.array([_get_rounding_errors(value, len(values)) for value in values[row]])
    # With subtotals in the table, the other rows add up to twice the grand total.
    for multiple in (1, 2):
        if (np.abs(sums - (multiple + 1) * values[row]) <= multiple * rounding).any():
            others = np.delete(values, row, axis=0) / multiple
            match = _compare(values[row], others)
            is_credible = match.is_aggregate and others.size >= _MIN_SUMMED_CELLS
            is_credible &= (
                match.dominance > _MIN_DOMINANCE * multiple
                or match.p_value < _UNLABELED_SIGNIFICANCE
            )
            if match.dominance > multiple and (is_credible or is_labeled):
                return match
    for group in _find_adjacent_groups(values, row):
        match = _compare(values[row], group)
        is_significant = match.p_value < _UNLABELED_SIGNIFICANCE
        if not is_labeled:
            is_sum = match.is_aggregate and is_significant and match.dominance > _MIN_DOMINANCE
        elif match.is_aggregate:
            is_sum = match.dominance > 1 or match.p_value < _LABELED_SIGNIFICANCE
        else:
            is_sum = match.dominance > 1 and is_significant
        if is_sum:
            return match
    return None


def _find_adjacent_groups(values: np.ndarray, row: int) -> Iterator[np.ndarray]:
    """Yield, for each column and direction, the fewest adjacent rows that add up to `row`."""
    for neighbors in (values[:row][::-1][:_MAX_GROUP_ROWS], values[row + 1 :][:_MAX_GROUP_ROWS]):
        sizes = np.arange(2, len(neighbors) + 1)
        matching_sizes = set()
        for value, column in zip(values[row, :_MAX_SEARCHED_COLUMNS], neighbors.T, strict=False):
            is_match = np.abs(column.cumsum()[1:] - value) <= _get_rounding_errors(value, sizes)
            matching_sizes.update(sizes[is_match][:1])
        yield from (neighbors[:size] for size in sorted(matching_sizes))


def _compare(row: np.ndarray, group: np.ndarray) -> GroupComparison:
    sums = group.sum(axis=0)
    rounding = np.array([_get_rounding_errors(value, len(group)) for value in row])
    is_sum = np.abs(row - sums) <= rounding
    is_mean = np.abs(row - sums / len(group)) <= [_get_rounding_errors(value, 2) for value in row]
    magnitudes = np.abs(group)
    dominance = np.where(is_sum, np.abs(sums) / (magnitudes.max(axis=0) + 2 * rounding), 0)
    # Round numbers such as 10,000 and 20,000 coincide more often than their digits suggest.
    is_integer = (group == group.round()).all(axis=0)
    spacing = np.where(is_integer, np.gcd.reduce(magnitudes.astype(np.int64)), 0)
    probabilities = np.maximum(2 * rounding, spacing) / magnitudes.mean(axis=0)
    # Columns that are multiples of each other are one piece of evidence.
    _, distinct = np.unique((group[0] / sums)[is_sum].round(9), return_index=True)
    return GroupComparison(
        bool((is_sum | is_mean).all()),
        bool(is_mean.all()),
        dominance.max(),
        int(dominance.argmax()),
        np.minimum(probabilities[is_sum][distinct], 1).prod(),
    )


def _get_rounding_errors(value: float, term_counts: int | np.ndarray) -> np.ndarray:
    """Return how far `value`, as written, may be from a sum of so many terms as written."""
    written = np.format_float_positional(value, precision=12, fractional=False)
    decimal_count = len(written.partition(".")[2].rstrip("0"))
    return 0.5 * 10.0**-decimal_count * np.power(term_counts, 0.5 if decimal_count else 0)
