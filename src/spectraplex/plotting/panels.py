"""Panels, and the style that they share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.formatting import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

FIT_COLOR = "#d1495b"
DATA_COLOR = "#00629b"
GUIDE_COLOR = "#8d8d8d"
MAX_POINT_COUNT = 20_000  # More markers only saturate a panel.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_LABEL_LENGTH = 36
_MAX_TICK_COUNT = 16
# The ratios of largest to smallest value above which an axis is logarithmic, and above which it
# has one tick per decade.
_LOG_SCALE_RATIO = 10
_DECADE_TICKS_RATIO = 1000


class Panel(NamedTuple):
    """A function that draws on one `Axes`, or on an `Axes3D` if `is_3d`."""

    draw: Callable[..., None]
    is_3d: bool = False


def format_label(name: object) -> str:
    text = escape_control_characters(str(name))
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def set_labels(axes: Axes, title: str, *names: str) -> None:
    """Set the title, and the labels of x, y and z in that order."""
    axes.set_title(title, **LITERAL_TEXT)
    for axis, name in zip("xyz", names, strict=False):
        getattr(axes, f"set_{axis}label")(format_label(name), **LITERAL_TEXT)


def set_category_ticks(axis: Axis, labels: Sequence[object]) -> None:
    """Label the positions 0, 1, …, or evenly spaced ones among many."""
    ticks = range(0, len(labels), -(-len(labels) // _MAX_TICK_COUNT))
    texts = [format_label(labels[tick]) for tick in ticks]
    rotation = 90 if axis is axis.axes.xaxis else 0
    axis.set_ticks(ticks, texts, rotation=rotation, fontsize="small", **LITERAL_TEXT)


def draw_points(axes: Axes, *coordinates: np.ndarray, **style: Any) -> None:
    """Draw markers that shrink and fade with their number, and are rasterised if numerous."""
    density = max(len(coordinates[0]) / 200, 1)
    defaults: dict[str, Any] = {
        "s": max(14 / density**0.5, 3),
        "alpha": max(0.7 / density**0.25, 0.25),
        "color": DATA_COLOR,
        "linewidths": 0,
        "rasterized": density > 10,
    }
    axes.scatter(*coordinates, **defaults | style)


def draw_residuals(
    axes: Axes, fitted: np.ndarray, residuals: np.ndarray, label: str = "observed − fitted"
) -> None:
    rows = slice(None, None, len(residuals) // MAX_POINT_COUNT + 1)
    axes.axhline(0, color=GUIDE_COLOR, linewidth=1)
    draw_points(axes, fitted[rows], residuals[rows])
    set_labels(axes, "Residuals", "fitted", label)


def needs_log_scale(values: ArrayLike) -> bool:
    """Return whether the values are positive and span more than a decade."""
    values = np.asarray(values)
    return values.size > 0 and 0 < _LOG_SCALE_RATIO * values.min() < values.max()


def set_log_scale(axes: Axes, axis_name: str, values: ArrayLike) -> None:
    """Make the "x" or "y" axis logarithmic if its values need that."""
    if needs_log_scale(values):
        axes.set(**{f"{axis_name}scale": "log"})
        set_log_ticks(getattr(axes, f"{axis_name}axis"), values)


def set_log_ticks(axis: Axis, values: ArrayLike) -> None:
    """Replace Matplotlib's minor tick labels, which overlap."""
    from matplotlib import ticker

    values = np.asarray(values)
    if values.max() < _DECADE_TICKS_RATIO * values.min():
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axis.set_major_formatter(lambda value, _: f"{value:.4g}".replace("e+0", "e"))
    axis.set_minor_formatter(ticker.NullFormatter())
