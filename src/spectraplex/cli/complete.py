"""`spectraplex complete`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines
from spectraplex.cli.options import (
    DEFAULT_READ_OPTIONS,
    MODEL_GROUP,
    OptionalFlag,
    OptionalInt,
    StoppingArguments,
    TableOptions,
    get_explicit_options,
)
from spectraplex.cli.plots import check_plot_output, save_plot
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import escape_control_characters, format_count
from spectraplex.io.atomic import check_outputs
from spectraplex.io.options import ReadOptions

if TYPE_CHECKING:
    from spectraplex.core.typing import DataLike

Bound = Annotated[float | Path | None, cyclopts.Parameter(metavar="FLOAT|PATH")]
_LISTED_CHANGE_COUNT = 5


@cyclopts.Parameter(name="*", group=MODEL_GROUP)
@dataclass(frozen=True, kw_only=True)
class CompleteArguments:
    weights: Path | None = None
    "A matrix of weights for the squared changes. 0 makes an entry missing, and inf fixes it."
    fixed: Path | None = None
    "A matrix with 1 or TRUE at the entries that must not change."
    lower: Bound = None
    "A lower bound on the off-diagonal entries, or a matrix of bounds."
    upper: Bound = None
    "An upper bound on the off-diagonal entries, or a matrix of bounds."
    keep_diagonal: OptionalFlag = None
    "Whether the known diagonal entries are fixed, as they are by default."
    min_eigenvalue: float | None = None
    "A lower bound on the eigenvalues; 0 by default."
    max_rank: OptionalInt = None
    "The maximum rank."
    floor: Literal["diagonal"] | None = None
    "Fit a factor model: a matrix of rank --max-rank plus a diagonal."


def run_complete(
    matrix: str,
    /,
    *,
    output: Path | None = None,
    plot: Path | None = None,
    json: bool = False,
    model: CompleteArguments | None = None,
    stopping: StoppingArguments | None = None,
    reading: TableOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Repair a correlation or covariance matrix, and fill in its missing entries.

    Args:
        matrix: A square table with labels in its header and optionally in its first column, or an
            .npy. Empty cells are missing entries. - is standard input.
        output: The matrix to write (.csv, .tsv, .xlsx, .parquet, .npy), in the input's layout.
        plot: The plot of the spectrum, the matrix and the changes to write (.png, .svg, .pdf).
        json: Print the result as JSON.
    """
    import numpy as np

    from spectraplex.cli.matrices import check_matrix_suffix, write_matrix
    from spectraplex.io.matrix import read_matrix
    from spectraplex.io.npy import read_npy
    from spectraplex.io.table_output import check_table_suffix

    settings = get_explicit_options(model, stopping)
    paths = {name: value for name, value in settings.items() if isinstance(value, Path)}
    check_outputs([output, plot], [matrix, *paths.values()])
    check_plot_output(plot)
    if reading.drop_missing:
        raise InputError(
            Parameter("drop_missing"), " does not apply; missing entries are filled in"
        )
    source = None if _is_npy(Path(matrix)) else read_matrix(matrix, reading)
    if source is None:
        check_matrix_suffix(output)
    elif output is not None and not _is_npy(output):
        check_table_suffix(output)
    given = read_npy(Path(matrix)) if source is None else source.matrix
    settings |= {name: _read_setting(path, reading) for name, path in paths.items()}
    completion = sx.complete_psd(given, **settings)

    repaired = completion.matrix
    if output is not None and source is not None and not _is_npy(output):
        source.write(output, np.asarray(repaired))
    elif output is not None:  # An array has no labels, so its rows are in the order of its columns.
        is_labeled = hasattr(repaired, "columns")
        write_matrix(
            output, np.asarray(repaired.loc[repaired.columns] if is_labeled else repaired), None
        )
    save_plot(plot, completion)
    _print_result(completion, json)


def _print_result(completion: sx.Completion, json: bool) -> None:
    import numpy as np

    is_missing = np.isnan(np.asarray(completion.original))
    size = len(is_missing)
    missing_count = int(is_missing.sum())
    changes = completion.get_largest_changes(_LISTED_CHANGE_COUNT).to_dict("records")
    if json:
        result = {"size": size, "missing": missing_count, "distance": completion.distance}
        print_json(result | {"largest_changes": changes, "report": completion.report})
        return
    lines = [
        ("data", f"a {size} × {size} matrix with {format_count(missing_count, 'unknown cell')}")
    ]
    lines += [*completion.report.lines(), ("distance", f"{completion.distance:.6g}")]
    # Much smaller changes than the largest are within the solver's tolerance.
    changes = [each for each in changes if abs(each["change"]) > 1e-3 * abs(changes[0]["change"])]
    if changes:
        format_change = "{row}, {column}: from {original:.4g} to {repaired:.4g}".format_map
        texts = (escape_control_characters(format_change(change)) for change in changes)
        lines.append(("largest changes", "\n".join(texts)))
    print_lines(lines)


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _read_setting(path: Path, options: ReadOptions) -> DataLike:
    """Read the matrix of an option. The position of the main matrix does not apply to it."""
    from spectraplex.io.matrix import read_matrix
    from spectraplex.io.npy import read_npy

    if _is_npy(path):
        return read_npy(path)
    return read_matrix(path, replace(options, sheet=None, skip_rows=None)).matrix
