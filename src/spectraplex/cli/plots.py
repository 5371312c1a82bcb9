"""The `--plot` option."""

from pathlib import Path

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import format_names, quote_name
from spectraplex.core.optional import import_optional
from spectraplex.io.atomic import write_atomically

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")
_DPI = 130


def check_plot_output(path: Path | None) -> None:
    """Raise before the fit if the plot could not be written after it."""
    if path is None:
        return
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"cannot write a plot as {quote_name(path)}; use one of {format_names(_SUFFIXES)}"
        )
    import_optional("matplotlib", "plot")


def save_plot(path: Path | None, fitted: object) -> None:
    if path is None:
        return
    from matplotlib.figure import Figure

    from spectraplex.plotting import get_figure_size, plot

    figure = Figure(layout="constrained")  # Without pyplot, no display is required.
    axes = plot(fitted, figure=figure)
    figure.set_size_inches(get_figure_size(len(axes)))
    with write_atomically(path) as temporary:
        figure.savefig(temporary, dpi=_DPI)
