"""`spectraplex recover`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines
from spectraplex.cli.options import (
    DEFAULT_READ_OPTIONS,
    MODEL_GROUP,
    IntOrAuto,
    NameList,
    OptionalFlag,
    SolverArguments,
    TableOptions,
    get_explicit_options,
    split_list,
)
from spectraplex.cli.plots import check_plot_output, save_plot
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import escape_control_characters, format_count
from spectraplex.io.atomic import check_outputs

if TYPE_CHECKING:
    import numpy as np


@cyclopts.Parameter(name="*", group=MODEL_GROUP)
@dataclass(frozen=True, kw_only=True)
class RecoverArguments:
    loss: Literal["squared", "huber", "poisson", "gamma"] | None = None
    "The loss function; squared by default. huber resists outliers; poisson is for counts."
    alpha: float | None = None
    "The weight of a penalty on the trace or nuclear norm; 0 by default."
    psd: OptionalFlag = None
    "Whether the matrix must be positive semidefinite, as it is by default."
    trace: float | None = None
    "Fix the trace."
    floor: Annotated[
        float | Literal["fit", "diagonal"] | None, cyclopts.Parameter(metavar="FLOAT|fit|diagonal")
    ] = None
    "The noise variance of a spiked covariance: known, fitted, or fitted for each variable."
    max_rank: IntOrAuto = None
    "The maximum rank. auto chooses it from the data, which is best for a matrix of low rank."
    check_identifiability: OptionalFlag = None
    "Check that the measurements determine the matrix, as is done by default."
    budget: float | None = None
    "Minimise the trace subject to this bound on the residuals (MinimumTraceRegressor)."


def run_recover(
    measurements: str,
    /,
    *,
    target: str | None = None,
    features: NameList = None,
    weights: str | None = None,
    sensing: OptionalFlag = None,
    output: Path | None = None,
    plot: Path | None = None,
    json: bool = False,
    model: RecoverArguments | None = None,
    solving: SolverArguments | None = None,
    reading: TableOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Recover a positive semidefinite matrix S from measurements.

    Args:
        measurements: An .npz with y and X: rows z of shape (n, m), for y = zᵀSz, or matrices of
            shape (n, m, m), for y = tr(XS); a y of shape (n, b) gives b matrices. Or a table of
            rows z; - is standard input.
        target: The column or array of measurements. In an .npz it is y by default.
        features: A table's columns of z. By default, all other numeric columns.
        weights: The column or array of sample weights.
        sensing: Whether complex rows a mean y = |ax|², with S = xxᴴ, or y = aᴴSa.
        output: The matrix to write (.npy, .csv).
        plot: The plot of the spectrum, the matrix and the residuals to write (.png, .svg, .pdf).
        json: Print the result as JSON.
    """
    from spectraplex.cli.matrices import check_matrix_suffix, format_spectrum, write_matrix

    check_outputs([output, plot], [measurements])
    check_matrix_suffix(output)
    check_plot_output(plot)
    estimator = _create_estimator(get_explicit_options(model, solving))
    labels = None
    if Path(measurements).suffix.lower() == ".npz":
        if features or reading != DEFAULT_READ_OPTIONS:
            raise InputError("an .npz is not a table, so the table options do not apply")
        X, y, sample_weight = _read_archive(Path(measurements), target or "y", weights, sensing)
        if y.ndim == 2 and y.shape[1] > 1 and output and output.suffix.lower() == ".csv":
            raise InputError(f"y has {y.shape[1]:,} columns, so the output must be an .npy file")
        estimator.fit(X, y, sample_weight)
        row_count = len(y)
        summary: dict[str, object] = {"rows": row_count}
    elif target is None:
        raise InputError("name the column of measurements with ", Parameter("target"))
    else:
        from spectraplex.cli.tables import ColumnRoles, read_fit_input

        roles = ColumnRoles(target, split_list(features), weights)
        data = read_fit_input(measurements, roles, reading)
        data.fit_estimator(estimator.fit)
        row_count = data.row_count
        summary = data.get_summary()
        labels = data.roles.features

    if output is not None:
        write_matrix(output, estimator.matrix_, labels)
    save_plot(plot, estimator)
    size = estimator.n_features_in_
    if json:
        summary |= {"size": size, "rank": estimator.rank_, "floor": estimator.floor_}
        print_json(summary | {"eigenvalues": estimator.eigenvalues_, "report": estimator.report_})
    else:
        eigenvalues = estimator.eigenvalues_
        subject = f"a {size} × {size} matrix"
        spectrum = format_spectrum(
            eigenvalues if eigenvalues.ndim == 1 else eigenvalues.mean(axis=0)
        )
        if eigenvalues.ndim == 2:
            subject = f"each of {len(eigenvalues):,} matrices of {size} × {size}"
            spectrum = ("mean spectrum", spectrum[1])
        description = f"{format_count(row_count, 'measurement')} of {subject}"
        print_lines([("data", description), *estimator.report_.lines(), spectrum])


def _create_estimator(settings: dict[str, Any]) -> sx.TraceRegressor | sx.MinimumTraceRegressor:
    if "budget" not in settings:
        return sx.TraceRegressor(**settings)
    accepted = sx.MinimumTraceRegressor(budget=settings["budget"]).get_params()
    if unsupported := [name for name in settings if name not in accepted]:
        raise InputError(
            Parameter("budget"), " cannot be combined with ", Parameter(unsupported[0])
        )
    return sx.MinimumTraceRegressor(**settings)


def _read_archive(
    path: Path, target: str, weights: str | None, sensing: bool | None
) -> tuple[np.ndarray | sx.designs.RankOne, np.ndarray, np.ndarray | None]:
    """Return the design, the measurements and their weights."""
    from spectraplex.io.npy import read_npz

    arrays = read_npz(path, ("X", target, *([weights] if weights else [])))
    X = arrays["X"]
    design = None
    if X.ndim == 2 and X.dtype.kind == "c":
        if sensing is None:
            raise InputError(
                f"{escape_control_characters(str(path))}: X has complex rows a, and the wrong "
                "convention would give the conjugate matrix; set ",
                Parameter("sensing", True),
                " for y = |ax|², or ",
                Parameter("sensing", False),
                " for y = aᴴSa",
            )
        design = sx.designs.RankOne.from_sensing(X) if sensing else sx.designs.RankOne(X)
    return X if design is None else design, arrays[target], arrays[weights] if weights else None
