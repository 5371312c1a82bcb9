"""Plots of a fitted function and its data."""

import itertools
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from mpl_toolkits.mplot3d import Axes3D

from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.core.report import Report
from spectraplex.plotting.panels import (
    DATA_COLOR,
    FIT_COLOR,
    GUIDE_COLOR,
    LITERAL_TEXT,
    Panel,
    draw_points,
    draw_residuals,
    format_label,
    needs_log_scale,
    set_category_ticks,
    set_labels,
    set_log_scale,
    set_log_ticks,
)

_CURVE_POINT_COUNT = 400
_GRID_POINT_COUNT = 80
_MAX_SLICE_COUNT = 6
_CONTOUR_LEVEL_COUNT = 14


class FunctionPlot:
    """The panels of a function over its training range. `X` is encoded, and may have no rows."""

    def __init__(
        self, function: SpectrahedralFunction, rows: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        d = function.n_features
        self.function = function
        self.has_rows = rows is not None
        self.X: np.ndarray = np.empty((0, d)) if rows is None else rows[0]
        self.y: np.ndarray = np.empty(0) if rows is None else rows[1]
        self.fitted = self._evaluate(self.X) if self.has_rows else self.y
        self.names = function.feature_names or [f"x{j + 1}" for j in range(d)]
        self.target = function.target_name or "y"
        self.is_log = [function.log_x and j in function.variable_indices for j in range(d)]
        self.lower, self.upper = self._get_range()
        self.center = np.array([self._get_center(j) for j in range(d)])

    def create_panels(self) -> list[Panel]:
        d = self.function.n_features
        if d == 2 and len(self.function.variable_indices) == 2:
            panels = [Panel(self.draw_surface, is_3d=True), Panel(self.draw_contours)]
        else:
            ranges = [np.ptp(self._evaluate_slice(j, self._get_grid(j, 20))) for j in range(d)]
            features = np.sort(np.argsort(ranges)[-_MAX_SLICE_COUNT:])
            panels = [Panel(partial(self.draw_slice, feature=j)) for j in features]
        if d == 2 and self.function.basis:
            panels.append(Panel(self.draw_contours))
        if d > 2 and self.has_rows:
            panels.append(Panel(self.draw_predictions))
        return [*panels, Panel(self.draw_residuals)] if self.has_rows else panels

    def draw_slice(self, axes: Axes, feature: int) -> None:
        """Draw the function along one feature, with the rows as partial residuals."""
        function = self.function
        grid = self._get_grid(feature, _CURVE_POINT_COUNT)
        curve = self._evaluate_slice(feature, grid)
        if self.has_rows:
            on_slice = self._evaluate_slice(feature, self.X[:, feature])
            if function.log_y or function.multiplicative:
                shifted = self.y * (on_slice / self.fitted)
            else:
                shifted = self.y + on_slice - self.fitted
            draw_points(axes, self.X[:, feature], shifted)
        if feature in function.categorical:
            axes.plot(grid, curve, "_", color=FIT_COLOR, markersize=min(20, 200 / len(grid)), mew=2)
            set_category_ticks(axes.xaxis, function.categorical[feature].levels)
            axes.set_xlim(-0.5, len(grid) - 0.5)
        else:
            axes.plot(grid, curve, color=FIT_COLOR, linewidth=2)
        if function.basis and feature in function.variable_indices:
            self._draw_parameter_extremes(axes, feature, grid)
        if self.is_log[feature]:
            set_log_scale(axes, "x", grid)
        if function.log_y:
            set_log_scale(axes, "y", curve)
        if self.has_rows:
            self._clip_y_limits(axes)
        title = f"Others at {'their medians' if self.has_rows else 'mid-range'}"
        if function.n_features == 1:
            title = f"{function.curvature.capitalize()} fit"
        elif feature not in function.variable_indices:
            role = "Parameter" if feature in function.parameter_indices else "Linear feature"
            title = f"{role}; {title.lower()}"
        set_labels(axes, title, self.names[feature], self.target)

    def _draw_parameter_extremes(self, axes: Axes, feature: int, grid: np.ndarray) -> None:
        """Draw the slice again at both ends of the parameter that changes it most."""
        curves = {
            parameter: [
                self._evaluate_slice(feature, grid, {parameter: end[parameter]})
                for end in (self.lower, self.upper)
            ]
            for parameter in self.function.parameter_indices
        }
        parameter = max(curves, key=lambda index: np.ptp(curves[index], axis=0).mean())
        for curve, end, style in zip(
            curves[parameter], (self.lower, self.upper), ("--", ":"), strict=True
        ):
            label = f"at {format_label(self.names[parameter])} = {end[parameter]:.3g}"
            axes.plot(grid, curve, style, color=FIT_COLOR, linewidth=1.2, label=label)
        for text in axes.legend(fontsize="small").get_texts():
            text.set(**LITERAL_TEXT)

    def draw_contours(self, axes: Axes) -> None:
        first, second, values = self._evaluate_mesh()
        is_log = self.function.log_y and needs_log_scale(values)
        levels = _CONTOUR_LEVEL_COUNT
        contours = axes.contourf(
            first,
            second,
            values,
            np.geomspace(values.min(), values.max(), levels) if is_log else levels,
            norm="log" if is_log else None,
        )
        colorbar = axes.figure.colorbar(contours, ax=axes)
        if is_log:
            set_log_scale(colorbar.ax, "y", values)
        set_labels(colorbar.ax, "", "", self.target)
        draw_points(axes, *self.X.T, color="white")
        axes.locator_params(nbins=5)
        for axis_name, grid in itertools.compress({"x": first, "y": second}.items(), self.is_log):
            set_log_scale(axes, axis_name, grid)
        set_labels(axes, "Contours and rows" if self.has_rows else "Contours", *self.names)

    def draw_surface(self, axes: Axes3D) -> None:
        """Draw in the coordinates of the fit, in which the function is convex or concave."""
        is_log = (*self.is_log, self.function.log_y)

        def transform(*coordinates: np.ndarray) -> list[np.ndarray]:
            return [np.log10(c) if log else c for c, log in zip(coordinates, is_log, strict=True)]

        axes.computed_zorder = False  # Otherwise the surface hides every row.
        axes.plot_surface(
            *transform(*self._evaluate_mesh()), cmap="viridis", alpha=0.75, linewidth=0
        )
        if self.has_rows:
            draw_points(axes, *transform(*self.X.T, self.y), color=FIT_COLOR, depthshade=False)
        names = zip([*self.names, self.target], is_log, strict=True)
        set_labels(axes, "Surface", *(f"log₁₀ {name}" if log else name for name, log in names))
        axes.set_box_aspect(None, zoom=0.9)  # The labels need the margin.
        axes.locator_params(nbins=4)

    def draw_predictions(self, axes: Axes) -> None:
        values = np.concatenate([self.y, self.fitted])
        limits = [values.min(), values.max()]
        axes.plot(limits, limits, color=GUIDE_COLOR, linewidth=1)
        draw_points(axes, self.y, self.fitted)
        for axis_name in "xy" if self.function.log_y else "":
            set_log_scale(axes, axis_name, values)
        names = (f"observed {self.target}", f"predicted {self.target}")
        set_labels(axes, "Predicted against observed", *names)

    def draw_residuals(self, axes: Axes) -> None:
        """Draw the residuals against the fitted values, in the coordinates of the fit."""
        fitted = self.fitted
        is_relative = self.function.multiplicative and min(fitted.min(), self.y.min()) > 0
        if self.function.log_y or is_relative:
            draw_residuals(axes, fitted, np.log(self.y / fitted), "log(observed / fitted)")
            set_log_scale(axes, "x", fitted)
        else:
            draw_residuals(axes, fitted, self.y - fitted)

    def _clip_y_limits(self, axes: Axes) -> None:
        """Stay near the range of y, since a slice may extrapolate to a corner without rows."""
        lower, upper = axes.get_ylim()
        margin = np.ptp(self.y) / 2
        if lower < self.y.max() + margin < upper:
            upper = self.y.max() + margin
            lower = max(lower, axes.dataLim.y0 - abs(axes.dataLim.y0) / 10)
        if lower < self.y.min() - margin < upper:
            lower = self.y.min() - margin
        axes.set_ylim(lower, upper)
        if axes.get_yscale() == "log":
            set_log_ticks(axes.yaxis, axes.get_ylim())

    def _get_range(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.function.bounds
        is_unbounded = np.isinf(upper)
        if self.has_rows:
            lower = np.where(is_unbounded, self.X.min(axis=0), lower)
            upper = np.where(is_unbounded, self.X.max(axis=0), upper)
        else:
            lower = np.where(is_unbounded, np.where(self.is_log, 0.1, -1), lower)
            upper = np.where(is_unbounded, np.where(self.is_log, 10, 1), upper)
        margin = np.where(np.isclose(lower, upper, 1e-12, 0), np.abs(lower) / 10 + (lower == 0), 0)
        return lower - margin, upper + margin

    def _get_center(self, feature: int) -> float:
        """Return the median or the middle of the range; of levels, the most frequent or first."""
        if feature in self.function.categorical:
            return float(np.bincount(self.X[:, feature].astype(int), minlength=1).argmax())
        return np.median(self.X[:, feature]) if self.has_rows else self._get_grid(feature, 3)[1]

    def _get_grid(self, feature: int, point_count: int) -> np.ndarray:
        if feature in self.function.categorical:
            return np.arange(len(self.function.categorical[feature].levels), dtype=float)
        create_grid = np.geomspace if self.is_log[feature] else np.linspace
        return create_grid(self.lower[feature], self.upper[feature], point_count)

    def _evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.function.evaluate_encoded(np.ascontiguousarray(points))

    def _evaluate_slice(
        self, feature: int, values: np.ndarray, fixed: dict[int, float] | None = None
    ) -> np.ndarray:
        points = np.tile(self.center, (len(values), 1))
        for index, value in {feature: values, **(fixed or {})}.items():
            points[:, index] = value
        return self._evaluate(points)

    def _evaluate_mesh(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = np.meshgrid(*(self._get_grid(j, _GRID_POINT_COUNT) for j in range(2)))
        values = self._evaluate(np.column_stack([first.ravel(), second.ravel()]))
        return first, second, values.reshape(first.shape)


def create_search_panels(report: Report | None) -> list[Panel]:
    """Return a panel of the candidates that model selection compared, if there are several."""
    trials = getattr(report, "search", ())

    def draw(axes: Axes) -> None:
        sizes = [trial.n_parameters for trial in trials]
        training = [trial.training_error for trial in trials]
        estimated = [trial.estimated_error for trial in trials]
        axes.scatter(sizes, training, s=14, color=GUIDE_COLOR, marker="x", label="training")
        axes.scatter(sizes, estimated, s=18, color=DATA_COLOR, label="estimated on new rows")
        for trial in filter(lambda trial: trial.chosen, trials):
            label = f"chosen: {trial.shape}".replace(", ", ",\n")
            point = (trial.n_parameters, trial.estimated_error)
            axes.scatter(*point, s=130, facecolors="none", edgecolors=FIT_COLOR, lw=2, label=label)
        set_log_scale(axes, "x", sizes)
        # The estimate for an overfitted candidate may be orders of magnitude above the rest.
        limit = 3 * np.nanmax([*training, *(t.estimated_error for t in trials if t.chosen)])
        visible = [error for error in training + estimated if error <= limit]
        set_log_scale(axes, "y", visible)
        if len(visible) < 2 * len(trials) and 0 < min(visible) < max(visible):
            axes.set_ylim(0.8 * min(visible), 1.25 * max(visible))
        axes.legend(fontsize="small")
        set_labels(axes, "Model selection", "parameters", "error")

    return [Panel(draw)] if len(trials) > 1 else []
