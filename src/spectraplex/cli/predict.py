"""`spectraplex predict`."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_note
from spectraplex.cli.models import load_function
from spectraplex.cli.options import (
    DEFAULT_READ_OPTIONS,
    NameList,
    OptionalInt,
    TableOptions,
    split_list,
)
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import (
    escape_control_characters,
    format_count,
    format_names,
    normalize_name,
    quote_name,
)
from spectraplex.io.atomic import check_outputs

if TYPE_CHECKING:
    import numpy as np

    from spectraplex.io.cells import CellTable

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@cyclopts.Parameter(name="*", group=cyclopts.Group("Further columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class ColumnArguments:
    gradient: bool = False
    "Append the derivative along each numeric feature."
    interval: bool = False
    "Append the bounds of a prediction interval."
    level: float = 0.9
    "The coverage probability of that interval."
    efficiency: Literal["production", "cost"] | None = None
    "Append each row's efficiency score against this kind of frontier."
    target: str | None = None
    "The observed output or cost, for --efficiency. By default, the model's target."
    method: Literal["auto", "deterministic", "corrected", "stochastic"] | None = None
    "How --efficiency separates inefficiency from noise. Required if rows lie beyond the model."
    residuals: Literal["auto", "additive", "multiplicative"] | None = None
    "The form of the residuals, for --efficiency. By default, it is inferred."


def run_predict(
    model: Path,
    table: str,
    /,
    *,
    output: Path | None = None,
    column: str = "prediction",
    features: NameList = None,
    n_jobs: OptionalInt = None,
    json: bool = False,
    further: ColumnArguments | None = None,
    reading: TableOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Append a model's predictions to a table.

    Args:
        model: A model file that fit or body wrote.
        table: CSV, TSV, text, Excel or Parquet; - is standard input.
        output: The table to write (.csv, .tsv, .xlsx, .parquet). By default, standard output.
        column: The name of the new column, and the prefix of gradients and intervals.
        features: The columns to use, in the model's order, if their names are not the model's.
        n_jobs: The number of threads. By default, one per core.
        json: Print the new columns and their row numbers as JSON, instead of the table.
    """
    import numpy as np

    from spectraplex.cli.tables import locate_errors, report_dropped_rows
    from spectraplex.io.table import read_table
    from spectraplex.io.table_output import OutputTable, check_table_suffix
    from spectraplex.io.values import read_numbers

    further = further or ColumnArguments()
    check_outputs([output], [model, table])
    if output is not None:
        check_table_suffix(output)
    function = load_function(model)
    targets = _get_target_names(function, further)
    names = split_list(features) or list(function.feature_names or ())
    source = read_table(table, names + targets, reading)
    target_columns = list(map(source.find_column, targets))
    columns = _find_features(source, names, function.n_features, bool(features), target_columns)
    labels = [columns[index] for index in function.categorical]
    numeric = [index for index in columns if index not in labels]
    values, rows = read_numbers(source, numeric + target_columns, reading, labels)
    dropped_count = report_dropped_rows(len(source) - len(rows))
    parsed = dict(zip(numeric + target_columns, values.T, strict=True))
    X = values[:, : len(numeric)]
    if labels:
        X = np.array([rows.get_text(i) if i in labels else parsed[i] for i in columns], object).T

    names = [rows.names[index] for index in columns]
    record: dict[str, object] = {}
    appended: dict[str, np.ndarray] = {}
    with locate_errors(lambda row: (rows, row), {"X": names, "y": targets}):
        record["prediction"] = appended[column] = function(X, n_jobs)
        if further.interval:
            record["lower"], record["upper"] = function.predict_interval(X, further.level).T
            appended |= {f"{column}_{key}": np.asarray(record[key]) for key in ("lower", "upper")}
        if further.gradient:
            derivatives = enumerate(function.gradient(X, n_jobs).T)
            gradients = {names[i]: each for i, each in derivatives if i not in function.categorical}
            record["gradient"] = gradients
            appended |= {f"{column}_gradient_{name}": gradients[name] for name in gradients}
        if further.efficiency:
            scores = _estimate_efficiency(function, X, values[:, -1], further)
            record |= scores
            appended |= scores
    outside_count = _report_extrapolation(function, function.encode(X), rows, columns)

    if output or not json:
        _check_new_names(rows, appended)
    result = OutputTable(rows, parsed, appended, reading.decimal)
    if output is not None:
        result.write(output)
    if json:
        counts = {"dropped": dropped_count, "outside": outside_count}
        print_json(record | {"rows": rows.row_numbers} | counts)
    elif output is None:
        for block in result.format_blocks():
            if sys.stdout.isatty():
                block = _CONTROL_CHARACTER.sub(
                    lambda match: escape_control_characters(match[0]), block.decode()
                ).encode()
            sys.stdout.buffer.write(block)


def _get_target_names(function: sx.SpectrahedralFunction, further: ColumnArguments) -> list[str]:
    """Return the name of the target column if the efficiency scores require it."""
    if not further.efficiency:
        for name in ("target", "method", "residuals"):
            if getattr(further, name):
                raise InputError(Parameter(name), " requires ", Parameter("efficiency"))
        return []
    if not (name := further.target or function.target_name or ""):
        raise InputError("the model has no target name; set ", Parameter("target"))
    return [name]


def _estimate_efficiency(
    function: sx.SpectrahedralFunction, X: np.ndarray, y: np.ndarray, further: ColumnArguments
) -> dict[str, np.ndarray]:
    settings = {"method": further.method or "auto", "residuals": further.residuals or "auto"}
    frame = sx.estimate_efficiency(function, X, y, further.efficiency, **settings)  # type: ignore[arg-type]
    summary = (
        f"{k}: {v:.4g}" if isinstance(v, float) else f"{k}: {v}" for k, v in frame.attrs.items()
    )
    print_note(f"efficiency {', '.join(summary)}")
    names = {"efficiency_score": "score", "inefficiency": "inefficiency", "frontier": "frontier"}
    return {name: frame[key].to_numpy() for name, key in names.items()}


def _check_new_names(table: CellTable, names: Iterable[str]) -> None:
    existing_names = set(map(normalize_name, table.names))
    for name in names:
        if normalize_name(name) in existing_names:
            raise InputError(
                f"{table.source}: it already has a column {quote_name(name)}; rename that column "
                "or, for predictions, set ",
                Parameter("column"),
            )


def _find_features(
    table: CellTable, names: list[str], feature_count: int, is_explicit: bool, reserved: list[int]
) -> list[int]:
    """Return the named columns or, if the model or the table has no names, the numeric ones."""
    from spectraplex.io.features import choose_features

    has_names = bool(names) and (table.header is not None or set(names) <= set(table.names))
    if is_explicit or has_names:
        columns = [table.find_column(name) for name in names]
    else:
        columns, _ = choose_features(table, reserved)
    chosen = format_names([table.names[column] for column in columns])
    if len(columns) != feature_count:
        raise InputError(
            f"{table.source}: the model takes {format_count(feature_count, 'feature')}, not the "
            f"{len(columns)} columns {chosen}; name its columns, in order, with ",
            Parameter("features"),
        )
    if not (is_explicit or has_names):
        print_note(f"the features are {chosen}, in that order")
    return columns


def _report_extrapolation(
    function: sx.SpectrahedralFunction, X: np.ndarray, table: CellTable, columns: list[int]
) -> int:
    """Report and return the number of rows outside the range of the training data."""
    lower, upper = function.bounds
    is_outside = (lower > X) | (upper < X)
    rows = is_outside.any(axis=1)
    if row_count := int(rows.sum()):
        row = rows.argmax()
        feature = is_outside[row].argmax()
        print_note(
            f"{row_count:,} of {format_count(len(X), 'row')} {'lies' if row_count == 1 else 'lie'} "
            f"outside the range of the training data; first row {table.row_numbers[row]}, where "
            f"{quote_name(table.names[columns[feature]])} is {X[row, feature]:g}, not between "
            f"{lower[feature]:g} and {upper[feature]:g}"
        )
    return row_count
