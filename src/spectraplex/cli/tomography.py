"""`spectraplex tomography`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines
from spectraplex.cli.options import (
    DEFAULT_READ_OPTIONS,
    MODEL_GROUP,
    IntOrAuto,
    OptionalFlag,
    StoppingArguments,
    TableOptions,
    get_explicit_options,
)
from spectraplex.cli.plots import check_plot_output, save_plot
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import normalize_name
from spectraplex.io.atomic import check_outputs
from spectraplex.io.options import ReadOptions

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

NumberOrColumn = Annotated[float | str | None, cyclopts.Parameter(metavar="FLOAT|COLUMN")]
_NUMERIC_COLUMNS = ("count", "expectation", "shots", "exposure", "background")
_STATE_ONLY_OPTIONS = ("operators", "exposure", "background", "right_circular")
# The column names of a table without a header, by its number of columns.
_DEFAULT_NAMES = {1: ["count"], 2: ["projector", "count"], 3: ["basis", "outcome", "count"]}


@cyclopts.Parameter(name="*", group=MODEL_GROUP)
@dataclass(frozen=True, kw_only=True)
class TomographyArguments:
    weighted: OptionalFlag = None
    "Maximise the likelihood, as is done by default, or minimise the plain sum of squares."
    readout: Path | None = None
    "Assignment matrices (.npy) with entries [observed, true]: one per qubit, or one for all."
    operators: Path | None = None
    "The ket or effect of each row (.npy), with shape (n, d) or (n, d, d)."
    exposure: NumberOrColumn = None
    "The integration time or efficiency of each count. By default, the column exposure, if any."
    background: NumberOrColumn = None
    "The expected accidental events in each count. By default, the column background, if any."
    max_rank: IntOrAuto = None
    "The maximum rank. auto also considers a low rank plus white noise."
    right_circular: Literal["H-iV", "H+iV"] | None = None
    "The convention for the polarisation R; H-iV by default."


def run_tomography(
    counts: str,
    /,
    *,
    reference: Path | None = None,
    interval: bool = False,
    level: float = 0.95,
    output: Path | None = None,
    plot: Path | None = None,
    json: bool = False,
    model: TomographyArguments | None = None,
    stopping: StoppingArguments | None = None,
    reading: TableOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Estimate a quantum state or process from measured counts.

    Args:
        counts: A table with the columns basis, outcome and count; or projector and count; or pauli
            and expectation; or, for a process, preparation, basis, outcome and count. The leftmost
            letter is the first tensor factor. - is standard input.
        reference: What to compute the fidelity to (.npy): a state vector or density matrix; for a
            process, a unitary or a Choi matrix.
        interval: Add a confidence interval for that fidelity or, without a reference, for the
            purity and the concurrence.
        level: The coverage probability of the intervals.
        output: The density matrix or Choi matrix to write (.npy, .csv).
        plot: The plot of its real and imaginary parts and the residuals (.png, .svg, .pdf).
        json: Print the result as JSON.
    """
    import numpy as np

    from spectraplex.cli.matrices import check_matrix_suffix, format_spectrum, write_matrix
    from spectraplex.core.validation import check_number
    from spectraplex.io.cells import prefix_errors
    from spectraplex.io.npy import read_npy

    settings = get_explicit_options(model, stopping)
    paths = {name: value for name, value in settings.items() if isinstance(value, Path)}
    check_outputs([output, plot], [counts, reference, *paths.values()])
    check_matrix_suffix(output)
    check_plot_output(plot)
    check_number("level", level, upper=1, strict=True)
    target = None if reference is None else read_npy(reference)
    settings |= {name: read_npy(path) for name, path in paths.items()}
    source, frame = _read_counts(counts, settings, reading)

    fitted: sx.tomography.State | sx.tomography.Process
    with prefix_errors(source):
        if "preparation" in map(normalize_name, frame.columns):
            for name in filter(settings.__contains__, _STATE_ONLY_OPTIONS):
                raise InputError(Parameter(name), " applies to a state, not to a process")
            if interval and target is None:
                raise InputError(Parameter("interval"), " requires ", Parameter("reference"))
            fitted = sx.tomography.fit_process(frame, **settings)
            matrix = fitted.choi
            dimension = round(len(matrix) ** 0.5)
        else:
            fitted = sx.tomography.fit_state(frame, **settings)
            matrix = fitted.matrix
            dimension = len(matrix)
    metrics = _compute_metrics(fitted, target, level if interval else None)

    if output is not None:
        write_matrix(output, matrix, None)
    save_plot(plot, fitted)
    qubit_count = dimension.bit_length() - 1 if dimension.bit_count() == 1 else None
    spectrum = np.linalg.eigvalsh(matrix)[::-1].clip(0)
    if json:
        size = {"qubits": qubit_count, "dimension": dimension}
        print_json(size | metrics | {"eigenvalues": spectrum, "report": fitted.report})
        return
    lines = [("qubits", str(qubit_count)) if qubit_count else ("dimension", str(dimension))]
    lines += [*fitted.report.lines(), format_spectrum(spectrum.round(10))]
    for name, value in metrics.items():
        if isinstance(value, tuple):
            lines.append((f"{100 * level:g}% interval", "{:.5f} to {:.5f}".format(*value)))
        elif name == "rate":
            lines.append(("total rate", f"{value:.6g}"))
        else:
            lines.append((name.replace("_", " "), f"{value:.5f}"))
    print_lines(lines)


def _compute_metrics(
    fitted: sx.tomography.State | sx.tomography.Process,
    target: np.ndarray | None,
    level: float | None,
) -> dict[str, float | tuple[float, float]]:
    """Return the figures of merit by their `--json` keys, each followed by its interval."""
    metrics: dict[str, float | tuple[float, float]] = {}
    if isinstance(fitted, sx.tomography.State):
        functions = {"purity": sx.tomography.compute_purity}
        if len(fitted.matrix) == 4:
            functions["concurrence"] = sx.tomography.compute_concurrence
        for name, function in functions.items():
            metrics[name] = function(fitted.matrix)
            if level and target is None:
                metrics[f"{name}_interval"] = fitted.compute_interval(
                    function, level, bounds=(0, 1)
                )
        if fitted.rate is not None:
            metrics["rate"] = fitted.rate
    if fitted.white_noise:
        metrics["white_noise"] = fitted.white_noise
    if target is not None:
        metrics["fidelity"] = fitted.fidelity(target)
        if level:
            metrics["fidelity_interval"] = fitted.fidelity_interval(target, level)
    return metrics


def _read_counts(
    path: str, settings: dict[str, object], options: ReadOptions
) -> tuple[str, pd.DataFrame]:
    """Return the name of the file, and its columns indexed by its row numbers.

    Columns with other names are included, so that the fit warns about numeric ones.
    """
    import numpy as np
    import pandas as pd

    from spectraplex.cli.tables import report_dropped_rows
    from spectraplex.io.features import is_numeric_column
    from spectraplex.io.numbers import infer_decimal_mark, parse_numbers
    from spectraplex.io.table import read_table
    from spectraplex.io.values import parse_columns, read_numbers
    from spectraplex.psd.tomography.columns import TEXT_COLUMNS

    table = read_table(path, TEXT_COLUMNS + _NUMERIC_COLUMNS, options)
    if table.header is None:
        defaults = _DEFAULT_NAMES[min(len(table.names), 3)]
        table = replace(table, names=defaults + table.names[len(defaults) :])
    names = list(map(normalize_name, table.names))
    numeric_names = [name for name in _NUMERIC_COLUMNS if name in names and name not in settings]
    numeric_names += [
        v for k, v in settings.items() if k in _NUMERIC_COLUMNS and isinstance(v, str)
    ]
    numeric = list(map(table.find_column, numeric_names))
    # An outcome without a row has a count of 0, and operators are paired with rows by index.
    if "outcome" in names or "operators" in settings:
        for row, index in np.argwhere(~np.isfinite(parse_columns(table, numeric, options))):
            reason = "but must be a number; correct it, or delete the whole setting"
            raise table.create_error(row, numeric[index], reason)
    values, rows = read_numbers(table, numeric, replace(options, keep_totals=True))
    report_dropped_rows(len(table) - len(rows))

    columns = {}
    for index, column in enumerate(rows.columns):
        if index in numeric:
            columns[index] = values[:, numeric.index(index)]
        elif names[index] not in TEXT_COLUMNS and is_numeric_column(column):
            cells = column.to_text()
            columns[index] = parse_numbers(cells, infer_decimal_mark(cells) or ".").to_numpy()
        else:
            columns[index] = np.array(rows.get_text(index), dtype=object)
    return table.source, pd.DataFrame(columns, rows.row_numbers).set_axis(table.names, axis=1)
