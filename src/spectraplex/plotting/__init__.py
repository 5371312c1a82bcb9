"""Plots of fitted estimators and results."""

from typing import TYPE_CHECKING

import numpy as np

import spectraplex as sx
from spectraplex.backends.sources import load_paired_rows
from spectraplex.core import arrays
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.optional import import_optional
from spectraplex.core.typing import DataLike
from spectraplex.plotting.panels import MAX_POINT_COUNT, Panel

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_PANEL_WIDTH_INCHES = 4.6
_PANEL_HEIGHT_INCHES = 3.9


def plot(
    fitted: object,
    X: DataLike | None = None,
    y: DataLike | None = None,
    *,
    axes: Axes | Sequence[Axes] | np.ndarray | None = None,
    figure: FigureBase | None = None,
) -> np.ndarray:
    """Plot a fitted estimator, a function, a body, a state, a signal or a completed matrix.

    Args:
        fitted: The estimator or result.
        X: Features of shape (n, d) to show with a function or a body. By default, an estimator
            shows a sample of its training rows.
        y: The observed values of shape (n,) for `X`.
        axes: One or several Matplotlib axes. Each gets the next panel with its projection; a
            surface requires `projection="3d"`.
        figure: An empty figure or subfigure for all panels. By default, a new figure.

    Returns:
        A one-dimensional array with the axes of each panel.

    Raises:
        ValueError: If the estimator is not fitted, or there are more axes than panels.
        TypeError: If `fitted` is not an estimator or a result of this package.

    Example:
        >>> import spectraplex as sx
        >>> from matplotlib.figure import Figure
        >>> absolute_value = sx.SpectrahedralFunction.from_matrices([[[1, 0], [0, -1]]])
        >>> (axes,) = sx.plot(absolute_value, figure=Figure())
        >>> axes.get_title()
        'Convex fit'
    """
    import_optional("matplotlib", "plot")
    panels = _create_panels(fitted, X, y)
    if axes is None:
        pairs = list(zip(panels, _create_axes(panels, figure), strict=True))
    else:
        given_axes = np.array(axes, dtype=object).ravel()
        pairs = [(_pop_panel(panels, each.name == "3d"), each) for each in given_axes]
    for panel, panel_axes in pairs:
        panel.draw(panel_axes)
    return np.array([panel_axes for _, panel_axes in pairs], dtype=object)


def get_figure_size(panel_count: int) -> tuple[float, float]:
    """Return the width and height in inches of a figure with this many panels."""
    row_count, column_count = _get_grid_shape(panel_count)
    return _PANEL_WIDTH_INCHES * column_count, _PANEL_HEIGHT_INCHES * row_count


def _create_panels(fitted: object, X: DataLike | None, y: DataLike | None) -> list[Panel]:
    is_estimator = hasattr(fitted, "fit") and type(fitted).__module__.startswith("spectraplex.")
    if is_estimator and not any(name.endswith("_") for name in vars(fitted)):
        raise InputError(f"this {type(fitted).__name__} is not fitted; call its fit method first")
    model = getattr(fitted, "body_", None) or getattr(fitted, "function_", fitted)
    if not isinstance(model, sx.Spectratope | sx.SpectrahedralFunction):
        from spectraplex.plotting.matrices import create_result_panels

        if X is not None or y is not None:
            raise InputError(
                Parameter("X"), " and ", Parameter("y"), " apply only to a function or a body"
            )
        if panels := create_result_panels(fitted):
            return panels
        raise InputTypeError(
            f"cannot plot a {type(fitted).__name__}; pass an estimator or a result of spectraplex"
        )

    from spectraplex.plotting.bodies import create_body_panels
    from spectraplex.plotting.functions import FunctionPlot, create_search_panels

    function = model.function if isinstance(model, sx.Spectratope) else model
    if X is None and y is None:
        X, y = getattr(fitted, "sample_", (None, None))
    rows = None if X is None and y is None else _sample_rows(function, X, y)
    function_plot = FunctionPlot(function, rows)
    if isinstance(model, sx.Spectratope):
        panels = create_body_panels(model, function_plot)
    else:
        panels = function_plot.create_panels()
    return panels + create_search_panels(getattr(fitted, "report_", None))


def _sample_rows(
    function: sx.SpectrahedralFunction, X: DataLike | None, y: DataLike | None
) -> tuple[np.ndarray, np.ndarray]:
    if X is None or y is None:
        raise InputError("pass both ", Parameter("X"), " and ", Parameter("y"), ", or neither")
    paired_X, paired_y = load_paired_rows(X=X, y=y)
    features = arrays.as_array(function.encode(paired_X), "X")
    target = arrays.as_target(paired_y, len(features))
    if function.log_y:
        arrays.check_positive(target, "y", "the plot takes its logarithm; drop the row")
    rows = np.sort(np.random.default_rng(0).permutation(len(target))[:MAX_POINT_COUNT])
    return features[rows], target[rows]


def _get_grid_shape(panel_count: int) -> tuple[int, int]:
    """Use rows of at most three panels, or of two or four where that fills the grid."""
    column_count = {4: 2, 7: 4, 8: 4}.get(panel_count, min(panel_count, 3))
    return -(-panel_count // column_count), column_count


def _create_axes(panels: list[Panel], figure: FigureBase | None) -> list[Axes]:
    if figure is None:
        pyplot = import_optional("matplotlib.pyplot", "plot")
        figure = pyplot.figure(figsize=get_figure_size(len(panels)), layout="constrained")
    shape = _get_grid_shape(len(panels))
    return [
        figure.add_subplot(*shape, number, projection="3d" if panel.is_3d else None)
        for number, panel in enumerate(panels, 1)
    ]


def _pop_panel(panels: list[Panel], is_3d: bool) -> Panel:
    for index, panel in enumerate(panels):
        if panel.is_3d == is_3d:
            return panels.pop(index)
    hint = "use two-dimensional axes" if is_3d else 'use projection="3d"'
    raise InputError("no panel is left for ", Parameter("axes"), f"; pass fewer, or {hint}")
