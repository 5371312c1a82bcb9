"""The record of a convex fit."""

import math
from dataclasses import dataclass, field

from spectraplex.convex.model.validation import Curvature
from spectraplex.convex.structure import ModelStructure
from spectraplex.core.formatting import format_count
from spectraplex.core.report import Report

MAX_PRINTED_TRIALS = 8


@dataclass(frozen=True)
class Trial:
    """One structure that the search fitted.

    Errors are root mean squares in the units of y. They are in those of log y if `log` applies to
    y, or if the loss is multiplicative.

    Attributes:
        shape: The structure.
        n_parameters: Its number of identifiable parameters.
        n_rows: The number of distinct rows that it was compared on.
        training_error: The error on those rows.
        estimated_error: The expected error on new rows, their noise included. It is NaN if the
            rows are too few to estimate it.
        chosen: Whether this is the result.
    """

    shape: ModelStructure
    n_parameters: int
    n_rows: int
    training_error: float
    estimated_error: float
    chosen: bool


@dataclass(frozen=True, kw_only=True)
class ConvexReport(Report):
    """The outcome of a convex fit.

    The objective is the weighted mean of the loss, without the curvature penalty. `history` covers
    the last run on all rows, and follows the smooth surrogate of a quantile or a bound. An averaged
    fit has no such run, so its history is the objective alone.

    Attributes:
        shape: The result's structure.
        curvature: "convex" or "concave".
        rms_error: The root mean square of f(x) - y in raw units, over the training rows that are
            not outliers.
        max_error: Its largest absolute value.
        relative_rms_error: The root mean square of (f(x) - y) / y if `log` applies to y or the loss
            is multiplicative, and otherwise None.
        relative_max_error: Its largest absolute value.
        search: The structures that `size="auto"` tried, the smallest first.
        outlier_indices: The zero-based indices of the rows that `loss="auto"` excluded.
    """

    shape: ModelStructure
    curvature: Curvature
    rms_error: float
    max_error: float
    relative_rms_error: float | None
    relative_max_error: float | None
    search: tuple[Trial, ...] = field(repr=False)
    outlier_indices: tuple[int, ...] = ()

    @property
    def estimated_error(self) -> float | None:
        """The chosen trial's expected RMS error on new rows, or None without a search."""
        return next((trial.estimated_error for trial in self.search if trial.chosen), None)

    def lines(self) -> list[tuple[str, str]]:
        extremum = "minimum" if self.curvature == "concave" else "maximum"
        lines = [("shape", self.shape.describe(extremum)), *super().lines()]
        errors = f"RMS {self.rms_error:.4g}, largest {self.max_error:.4g}, in raw units"
        lines.append(("error", errors))
        units = "raw units"
        if self.relative_rms_error is not None:
            units = "logarithmic units"
            relative = f"RMS {self.relative_rms_error:.2%}, largest {self.relative_max_error:.2%}"
            lines.append(("relative error", relative))
        if self.outlier_indices:
            lines.append(("outliers", f"{format_count(len(self.outlier_indices), 'row')} excluded"))
        if self.estimated_error is None:
            return lines
        tried = format_count(len(self.search), "shape")
        if math.isnan(self.estimated_error):
            return [*lines, ("search", f"{tried}; too few rows to estimate the error on new data")]
        lines.append(("search", f"{tried}; estimated RMS error on new data, in {units}:"))
        best = sorted(self.search, key=lambda t: (not t.chosen, -t.n_rows, t.estimated_error))
        for trial in sorted(best[:MAX_PRINTED_TRIALS], key=lambda trial: trial.n_parameters):
            size = format_count(trial.n_parameters, "parameter")
            text = f"{trial.estimated_error:<10.4g} {trial.shape.describe(extremum)}, {size}"
            lines.append(("  chosen" if trial.chosen else "", text))
        return lines
