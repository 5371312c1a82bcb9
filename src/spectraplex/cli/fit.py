"""`spectraplex fit`."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines
from spectraplex.cli.models import describe_function, load_function
from spectraplex.cli.options import (
    DEFAULT_READ_OPTIONS,
    MODEL_GROUP,
    IntOrAuto,
    NameList,
    OptionalFlag,
    OptionalInt,
    SolverArguments,
    TableOptions,
    get_explicit_options,
    split_list,
)
from spectraplex.cli.plots import check_plot_output, save_plot
from spectraplex.core.exceptions import InputError, Message, Parameter
from spectraplex.core.formatting import (
    escape_control_characters,
    find_column,
    format_names,
    quote_name,
)
from spectraplex.io.atomic import check_outputs

PerFeature = Annotated[str | None, cyclopts.Parameter(allow_leading_hyphen=True, metavar="VALUES")]
FloatOrAuto = Annotated[float | Literal["auto"] | None, cyclopts.Parameter(metavar="FLOAT|auto")]
_MAX_PRINTED_COEFFICIENTS = 20
_QUANTILE_LOSSES = ("quantile", "expectile")
_DIRECTIONS = {"increasing": 1, "decreasing": -1, "free": 0}
# The value for a feature that NAME=VALUE pairs do not name.
_UNCONSTRAINED_VALUES = {"monotone": 0.0, "lipschitz": math.inf}
# These suffixes suggest that the user expects an export or a table.
_NON_MODEL_SUFFIXES = (".py", ".cbf", ".lp", ".csv", ".xlsx", ".parquet")


@cyclopts.Parameter(name="*", group=MODEL_GROUP)
@dataclass(frozen=True, kw_only=True)
class FitArguments:
    curvature: Literal["convex", "concave"] | None = None
    "The curvature of the function; convex by default."
    log: Annotated[Literal["x", "y"] | bool | None, cyclopts.Parameter(metavar="[x|y]")] = None
    "Fit in the logarithms of the features (x), of the target (y) or, without a value, of both."
    size: IntOrAuto = None
    "The matrix size m. By default, a search chooses every part of the structure that is not set."
    block_size: OptionalInt = None
    "The block size k, which divides m. 1 gives a maximum of affine pieces."
    n_terms: OptionalInt = None
    "Fit a sum of this many terms."
    smooth: OptionalFlag = None
    "Take a soft maximum over the blocks."
    quadratic: OptionalFlag = None
    "Add a quadratic term. By default, the search decides."
    alpha: FloatOrAuto = None
    "The weight of the curvature penalty. By default, it is chosen from the data."
    cone: Literal["lp", "qp", "socp", "sdp", "gp"] | None = None
    "The most general problem class that an export may require."
    fit_intercept: OptionalFlag = None
    "Without an intercept, the function is positively homogeneous."
    monotone: PerFeature = None
    "increasing or decreasing; or 1, 0 or -1 per feature, in order (1,0,-1) or by name (age=-1)."
    lipschitz: PerFeature = None
    "A bound on every slope; or one per feature, in order (2,inf) or by name (labour=2)."
    linear_features: NameList = None
    "Features that enter linearly. A text column gets one offset per level."
    categorical: NameList = None
    "Linear features whose numbers are levels, such as a year or a firm's identifier."
    parameter_features: NameList = None
    "Features in which the function need only be smooth."
    loss: (
        Literal["auto", "squared", "huber", "quantile", "expectile", "multiplicative", "minimax"]
        | None
    ) = None
    "The loss function. auto, the default, weights for non-constant noise and excludes outliers."
    quantile: float | None = None
    "The level of --loss quantile or --loss expectile; 0.5 by default."
    max_error: float | None = None
    "Fit the smallest function whose largest error is at most this; relative under --log."
    bound: Literal["upper", "lower"] | None = None
    "Make the function an upper or a lower bound on every row."
    solver: Literal["damped", "alternating"] | None = None
    "Levenberg–Marquardt (damped, the default), or O'Reilly and Chandrasekaran's Algorithm 1."
    n_init: IntOrAuto = None
    "The number of starting points."
    init: Path | None = None
    "A model file to start from."


def run_fit(
    table: str,
    /,
    *,
    target: str,
    features: NameList = None,
    weights: str | None = None,
    output: Path | None = None,
    plot: Path | None = None,
    cluster: Annotated[str | None, cyclopts.Parameter(metavar="local|ADDRESS")] = None,
    json: bool = False,
    model: FitArguments | None = None,
    solving: SolverArguments | None = None,
    reading: TableOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Fit a convex or concave function to a table.

    Args:
        table: CSV, TSV, text, Excel or Parquet; - is standard input. Dask reads a directory, or a
            pattern such as 'runs/*.parquet', in partitions.
        target: The column to fit.
        features: The feature columns. By default, all other numeric columns but identifiers.
        weights: The column of sample weights.
        output: The model file to write (.json).
        plot: The plot of the fit to write (.png, .svg, .pdf).
        cluster: Fit on a Dask cluster: a new one on this machine, or a scheduler's address.
        json: Print the result as JSON.
    """
    from spectraplex.cli.cluster import connect_cluster
    from spectraplex.cli.partitions import list_files, read_partitioned_input
    from spectraplex.cli.tables import ColumnRoles, read_fit_input
    from spectraplex.convex.model.serialization import check_model_output

    settings = get_explicit_options(model, solving)
    paths = list_files(table)
    check_outputs([output, plot], [*paths, settings.get("init")])
    check_plot_output(plot)
    if output is not None:
        if output.suffix.lower() in _NON_MODEL_SUFFIXES:
            raise InputError(
                f"fit writes a model file, not {quote_name(output)}; use the suffix .json, and "
                "pass that file to export or predict"
            )
        check_model_output(output)
    if "init" in settings:
        settings["init"] = load_function(settings["init"])
    if "quantile" in settings and settings.setdefault("loss", "quantile") not in _QUANTILE_LOSSES:
        choices = Message(Parameter("loss", "quantile"), " or ", Parameter("loss", "expectile"))
        raise InputError(Parameter("quantile"), " requires ", choices)
    categorical = split_list(settings.pop("categorical", None))
    linear = split_list(settings.pop("linear_features", None)) + categorical
    parameters = split_list(settings.pop("parameter_features", None))
    roles = ColumnRoles(
        target, split_list(features), weights, linear + parameters, linear, categorical
    )

    with connect_cluster(cluster, settings.get("n_jobs")):
        read_input = read_partitioned_input if paths != [table] or cluster else read_fit_input
        data = read_input(table, roles, reading)
        names = data.roles.features
        for name, items in (("linear_features", linear), ("parameter_features", parameters)):
            if items:
                settings[name] = [names[i] for i in sorted({find_column(s, names) for s in items})]
        for name in _UNCONSTRAINED_VALUES.keys() & settings.keys():
            settings[name] = _parse_per_feature(name, settings[name], names)
        estimator = sx.SpectrahedralRegressor(**settings)
        with warnings.catch_warnings(action="ignore", category=sx.OutlierWarning):
            data.fit_estimator(estimator.fit)
        outlier_rows = data.warn_outliers(estimator.report_.outlier_indices)

    if output is not None:
        estimator.function_.save(output)
    save_plot(plot, estimator)
    coefficients = _get_linear_coefficients(estimator)
    if json:
        result = {"outlier_rows": outlier_rows, "function": describe_function(estimator.function_)}
        print_json(data.get_summary() | result | coefficients | {"report": estimator.report_})
    else:
        lines = [data.format_summary(), *estimator.report_.lines()]
        print_lines([*lines, _format_coefficients(**coefficients)] if coefficients else lines)


def _get_linear_coefficients(estimator: sx.SpectrahedralRegressor) -> dict[str, dict[str, float]]:
    names = ("linear_coef", "linear_coef_std") if estimator.function_.linear else ()
    return {name: getattr(estimator, f"{name}_").to_dict() for name in names}


def _format_coefficients(
    linear_coef: dict[str, float], linear_coef_std: dict[str, float]
) -> tuple[str, str]:
    lines = [
        f"{escape_control_characters(name)}: {value:.5g} ± {linear_coef_std[name]:.2g}"
        for name, value in list(linear_coef.items())[:_MAX_PRINTED_COEFFICIENTS]
    ]
    if omitted_count := len(linear_coef) - len(lines):
        lines.append(f"and {omitted_count:,} more, which --json prints")
    return "linear terms", "\n".join(lines)


def expand_log_flag(arguments: Sequence[str]) -> list[str]:
    """Give a bare `--log` its value, so that it does not consume the next argument."""
    return [
        "--log=true"
        if argument == "--log" and following.lower() not in ("x", "y", "true", "false")
        else argument
        for argument, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def _parse_per_feature(option: str, text: str, names: list[str]) -> str | float | list[float]:
    """Return the setting for a single value, a list or NAME=VALUE pairs."""
    pairs = [item.rpartition("=") for item in split_list([text])]
    keywords = _DIRECTIONS if option == "monotone" else {}
    try:
        values = [float(keywords.get(value.strip().lower(), value)) for _, _, value in pairs]
    except ValueError:
        values = []
    columns = [find_column(name.strip(), names) for name, _, _ in pairs if name]
    if values and len(columns) == len(values):
        by_column = dict(zip(columns, values, strict=True))
        return [by_column.get(i, _UNCONSTRAINED_VALUES[option]) for i in range(len(names))]
    if not columns and len(values) == 1:  # It applies only to the convex or concave features.
        if option == "lipschitz":
            return values[0]
        return {1.0: "increasing", -1.0: "decreasing"}.get(values[0], values * len(names))
    if not columns and len(values) == len(names):
        return values
    raise InputError(
        Parameter(option, text),
        f" is invalid; give one value, one for each of {format_names(names)} in that order, or "
        "NAME=VALUE pairs, separated by commas",
    )
