"""`spectraplex body`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines
from spectraplex.cli.models import describe_function
from spectraplex.cli.options import (
    DEFAULT_READ_OPTIONS,
    MODEL_GROUP,
    IntOrAuto,
    NameList,
    OptionalInt,
    SolverArguments,
    TableOptions,
    get_explicit_options,
    split_list,
)
from spectraplex.cli.plots import check_plot_output, save_plot
from spectraplex.core.optional import import_optional
from spectraplex.io.atomic import check_outputs


@cyclopts.Parameter(name="*", group=MODEL_GROUP)
@dataclass(frozen=True, kw_only=True)
class BodyArguments:
    size: IntOrAuto = None
    "The matrix size m. By default, a search chooses it."
    block_size: OptionalInt = None
    "The block size k, which divides m. 1 gives a polytope with m vertices."
    loss: Literal["squared", "huber"] | None = None
    "The loss function; squared by default."
    bound: Literal["upper", "lower"] | None = None
    "Make the support function an upper or a lower bound on every row."
    n_init: IntOrAuto = None
    "The number of starting points."


def run_body(
    table: str,
    /,
    *,
    target: str,
    features: NameList = None,
    weights: str | None = None,
    output: Path | None = None,
    plot: Path | None = None,
    json: bool = False,
    model: BodyArguments | None = None,
    solving: SolverArguments | None = None,
    reading: TableOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Fit a convex body to values of its support function.

    Args:
        table: One direction and its support value per row; - is standard input.
        target: The column of support values.
        features: The columns of the directions. By default, all other numeric columns.
        weights: The column of sample weights.
        output: A mesh (.stl, .obj, .ply), an outline (.csv, .svg) or a model file (.json).
        plot: The plot of the body to write (.png, .svg, .pdf).
        json: Print the result as JSON.
    """
    from spectraplex.cli.tables import ColumnRoles, read_fit_input
    from spectraplex.convex.export.files import MESH_SUFFIXES, check_suffix, get_body_suffixes
    from spectraplex.convex.model.serialization import check_model_output

    check_outputs([output, plot], [table])
    check_plot_output(plot)
    data = read_fit_input(table, ColumnRoles(target, split_list(features), weights), reading)
    if output is not None:
        dimension = len(data.roles.features)
        subject = f"a body in {dimension} dimensions"
        suffix = check_suffix(output, get_body_suffixes(dimension), subject)
        if suffix in MESH_SUFFIXES:
            import_optional("meshio", "plot")
        elif suffix == ".json":
            check_model_output(output)
    estimator = sx.SpectratopeRegressor(**get_explicit_options(model, solving))
    data.fit_estimator(estimator.fit)

    body = estimator.body_
    if output is not None:
        body.export(output)
    save_plot(plot, estimator)
    volume = body.volume()
    if json:
        result = {"function": describe_function(body.function), "volume": volume}
        print_json(data.get_summary() | result | {"report": estimator.report_})
    else:
        measure = {1: "length", 2: "area"}.get(body.dimension, "volume")
        print_lines([data.format_summary(), *estimator.report_.lines(), (measure, f"{volume:.4g}")])
