"""From a table and the options that name its columns to an estimator's inputs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from spectraplex.cli.messages import print_note
from spectraplex.core.exceptions import (
    InputError,
    Location,
    MessagePart,
    OutlierWarning,
    Parameter,
    StructuredError,
    emit_warning,
)
from spectraplex.core.formatting import format_count, format_names, quote_name
from spectraplex.io.cells import CellTable
from spectraplex.io.features import choose_features, find_scale_factor, is_numeric_column
from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.values import read_numbers

_MAX_LISTED_OUTLIERS = 10

# Maps the index of an estimator's row to a table and a row index in it.
type RowLocator = Callable[[int], tuple[CellTable, int]]


@dataclass(frozen=True)
class ColumnRoles:
    """The names of the columns that a fit uses.

    Attributes:
        features: If empty, `resolve_roles` chooses them.
        required: Features in addition to those, whether they are named or chosen.
        linear: The required features that are categorical if their column is text.
        categorical: The features whose cells are levels.
        excluded: The reason for each column that was not chosen.
    """

    target: str
    features: list[str]
    weights: str | None = None
    required: Sequence[str] = ()
    linear: Sequence[str] = ()
    categorical: Sequence[str] = ()
    excluded: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.features, self.target, *([self.weights] if self.weights else [])]


@dataclass(frozen=True)
class FitInput:
    """The columns in use, as a pandas or Dask frame."""

    frame: pd.DataFrame
    roles: ColumnRoles
    row_count: int
    dropped_count: int
    locate_row: RowLocator

    def fit_estimator(self, fit: Callable[..., object]) -> None:
        """Call `fit(X, y, sample_weight)`. An invalid value is reported as a cell of the file."""
        roles = self.roles
        weights = self.frame[roles.weights] if roles.weights else None
        names = {"X": roles.features, "y": [roles.target], "sample_weight": roles.names[-1:]}
        with locate_errors(self.locate_row, names):
            fit(self.frame[roles.features], self.frame[roles.target], weights)

    def warn_outliers(self, indices: Sequence[int]) -> list[int]:
        """Return the row numbers of excluded outliers, and warn with those instead of indices."""
        rows = [
            (table.source, int(table.row_numbers[i])) for table, i in map(self.locate_row, indices)
        ]
        if rows:
            by_file = itertools.groupby(rows[:_MAX_LISTED_OUTLIERS], key=lambda row: row[0])
            listed = " and ".join(
                f"{source}, row {', '.join(str(number) for _, number in group)}"
                for source, group in by_file
            )
            emit_warning(
                OutlierWarning,
                f"the fit excludes {format_count(len(rows), 'gross outlier')} ({listed}"
                f"{', …' * (len(rows) > _MAX_LISTED_OUTLIERS)}); correct the data, or include "
                "every row with ",
                Parameter("loss", "squared"),
            )
        return [number for _, number in rows]

    def get_summary(self) -> dict[str, object]:
        """Return the fields of `--json` that describe the data."""
        return {
            "rows": self.row_count,
            "dropped": self.dropped_count,
            "target": self.roles.target,
            "features": self.roles.features,
            "left_out": self.roles.excluded,
        }

    def format_summary(self) -> tuple[str, str]:
        columns = f"{quote_name(self.roles.target)} against {format_names(self.roles.features)}"
        return "data", f"{columns}, in {format_count(self.row_count, 'row')}"


def read_fit_input(path: str, roles: ColumnRoles, options: ReadOptions) -> FitInput:
    """Read the columns of a fit from one file."""
    table = read_table(path, roles.names, options)
    roles = resolve_roles(table, roles)
    frame, rows = read_frame(table, roles, options, allow_empty=False)
    warn_target_multiples(frame, roles)
    dropped_count = report_dropped_rows(len(table) - len(rows))
    return FitInput(frame, roles, len(rows), dropped_count, lambda row: (rows, row))


def resolve_roles(table: CellTable, roles: ColumnRoles) -> ColumnRoles:
    """Return the names as the table spells them. Choose and report the features if required."""
    columns = [table.find_column(name) for name in roles.names]
    if repeated := [column for column in columns if columns.count(column) > 1]:
        raise InputError(
            f"column {quote_name(table.names[repeated[0]])} appears more than once in ",
            Parameter("features"),
            ", ",
            Parameter("target"),
            " and ",
            Parameter("weights"),
        )
    target = columns[len(roles.features)]
    features = columns[: len(roles.features)]
    excluded: dict[str, str] = {}
    required = [table.find_column(name) for name in roles.required]
    if reserved := set(required) & set(columns[len(features) :]):
        name = quote_name(table.names[min(reserved)])
        raise InputError(f"column {name} is the target or the weights, so it cannot be a feature")
    if features:
        features = list(dict.fromkeys([*features, *required]))
    else:
        features, excluded = choose_features(table, [*columns, *required])
        features = sorted({*features, *required})
        reasons = ", ".join(f"{quote_name(name)} ({reason})" for name, reason in excluded.items())
        reasons = reasons and f"; left out {reasons}"
        if not features:
            raise InputError(f"{table.source}: no numeric column remains as a feature{reasons}")
        print_note(f"the features are {format_names([table.names[c] for c in features])}{reasons}")
    categorical = set(map(table.find_column, roles.categorical))
    linear = map(table.find_column, roles.linear)
    categorical |= {column for column in linear if not is_numeric_column(table.columns[column])}
    return replace(
        roles,
        categorical=[table.names[column] for column in sorted(categorical)],
        target=table.names[target],
        features=[table.names[column] for column in features],
        weights=table.names[columns[-1]] if roles.weights else None,
        excluded=excluded,
    )


def read_frame(
    table: CellTable, roles: ColumnRoles, options: ReadOptions, allow_empty: bool = True
) -> tuple[pd.DataFrame, CellTable]:
    """Return the columns in use, indexed by the file's row numbers, and the rows that remain."""
    names = [name for name in roles.names if name not in roles.categorical]
    columns = list(map(table.find_column, names))
    labels = list(map(table.find_column, roles.categorical))
    values, rows = read_numbers(table, columns, options, labels, allow_empty)
    frame = pd.DataFrame(values, rows.row_numbers, names, copy=False)
    for name, column in zip(roles.categorical, labels, strict=True):
        frame[name] = pd.array(rows.get_text(column), dtype="str")
    return frame, rows


def warn_target_multiples(frame: pd.DataFrame, roles: ColumnRoles) -> None:
    y = np.asarray(frame[roles.target])
    for name in (name for name in roles.features if len(y) and name not in roles.categorical):
        if (factor := find_scale_factor(np.asarray(frame[name]), y)) is not None:
            emit_warning(
                UserWarning,
                f"the feature {quote_name(name)} is only {factor:.6g} times the target, so the fit "
                "will copy it; exclude it with ",
                Parameter("features"),
            )


def report_dropped_rows(row_count: int) -> int:
    if row_count:
        print_note(f"dropped {format_count(row_count, 'row')} with a missing value")
    return row_count


@contextlib.contextmanager
def locate_errors(locate_row: RowLocator, names: dict[str, list[str]]) -> Iterator[None]:
    """Replace each `Location` in an error with its cell. `names` are the columns of each array."""

    def convert_part(part: MessagePart) -> MessagePart:
        if not isinstance(part, Location) or part.parameter not in names or not part.index:
            return part
        table, row = locate_row(part.index[0])
        columns = names[part.parameter]
        name = part.column_name if part.column_name in columns else None
        name = name or columns[part.index[1] if part.index[1:] else 0]
        return table.describe_cell(row, table.find_column(name))

    try:
        yield
    except StructuredError as error:
        raise type(error)(*map(convert_part, error.message.parts)) from error
