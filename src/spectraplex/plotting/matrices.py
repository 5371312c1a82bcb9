"""Plots of recovered matrices, quantum states and signals."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

import spectraplex as sx
from spectraplex.plotting.panels import (
    DATA_COLOR,
    FIT_COLOR,
    GUIDE_COLOR,
    Panel,
    draw_residuals,
    needs_log_scale,
    set_category_ticks,
    set_labels,
    set_log_scale,
)

_MAX_MODE_COUNT = 3
_MAX_HISTOGRAM_COUNT = 5
_MAX_IMAGE_SIZE = 1000  # A panel has fewer pixels along a side.
_EIGENVALUE_RTOL = 1e-10  # Smaller eigenvalues are rounding errors.


def create_result_panels(result: object) -> list[Panel]:
    """Return the panels of a PSD estimator or result, or none for any other object."""
    match result:
        case sx.tomography.State():
            return _create_tomography_panels(result, result.matrix)
        case sx.tomography.Process():
            return _create_tomography_panels(result, result.choi)
        case sx.Completion():
            return _create_completion_panels(result)
        case sx.Covariance():
            return _create_matrix_panels(result.matrix)
        case sx.Retrieval():
            return _create_retrieval_panels(result)
        case sx.TraceRegressor() | sx.MinimumTraceRegressor():
            return _create_regression_panels(result)
        case sx.CovarianceSketch():
            return _create_matrix_panels(result.recover().matrix)
    return []


def _create_regression_panels(model: sx.TraceRegressor | sx.MinimumTraceRegressor) -> list[Panel]:
    residual_panels = []
    if hasattr(model, "fitted_"):  # Out-of-core fits store no residuals.
        fitted, residuals = map(np.ravel, (model.fitted_, model.residuals_))
        residual_panels = [Panel(partial(draw_residuals, fitted=fitted, residuals=residuals))]
    if model.eigenvalues_.ndim == 2:
        histograms = Panel(partial(_draw_eigenvalue_histograms, eigenvalues=model.eigenvalues_))
        labels = getattr(model, "feature_names_in_", None)
        mean = _create_heatmap_panels(model.matrix_.mean(axis=0), labels, name="Mean matrix")
        return [histograms, *mean, *residual_panels]
    panels = [Panel(partial(_draw_spectrum, eigenvalues=model.eigenvalues_))]
    factor = getattr(model, "factor_", None)
    if factor is not None and (step := len(factor) // _MAX_IMAGE_SIZE) > 1:
        floor = np.broadcast_to(model.floor_, len(factor))[::step]
        factor = factor[::step]  # The whole matrix may not fit in memory.
        panels += _create_heatmap_panels(factor @ factor.conj().T + np.diag(floor), None, step)
    else:
        panels += _create_heatmap_panels(model.matrix_, getattr(model, "feature_names_in_", None))
    return panels + residual_panels


def _create_tomography_panels(
    result: sx.tomography.State | sx.tomography.Process, matrix: np.ndarray
) -> list[Panel]:
    draw = partial(
        draw_residuals,
        fitted=result.fitted,
        residuals=result.residuals,
        label="deviance residual",
    )
    return [*_create_heatmap_panels(matrix.astype(complex), result.labels), Panel(draw)]


def _create_completion_panels(completion: sx.Completion) -> list[Panel]:
    """Return the spectrum, the matrix, its changes and their relation to the original entries."""
    labels = getattr(completion.matrix, "columns", None)
    rows = np.arange(len(completion.matrix))
    index = getattr(completion.matrix, "index", None)
    if labels is not None and index is not None and index.is_unique and set(index) == set(labels):
        rows = index.get_indexer(labels)  # The rows of a frame may be in another order.
    matrix, change = (np.asarray(frame)[rows] for frame in (completion.matrix, completion.change))
    is_known = np.triu(~np.isnan(change))
    draw = partial(
        draw_residuals,
        fitted=matrix[is_known].real,
        residuals=-change[is_known].real,
        label="original − repaired",
    )
    title = "Change (grey: filled in)" if np.isnan(change).any() else "Change"
    change = np.abs(change) if np.iscomplexobj(change) else change
    change_panels = _create_heatmap_panels(change, labels, name=title)
    return [*_create_matrix_panels(matrix, labels), *change_panels, Panel(draw)]


def _create_matrix_panels(
    matrix: np.ndarray, labels: Iterable[object] | None = None
) -> list[Panel]:
    spectrum = Panel(partial(_draw_spectrum, eigenvalues=np.linalg.eigvalsh(matrix)[::-1]))
    return [spectrum, *_create_heatmap_panels(matrix, labels)]


def _create_retrieval_panels(retrieval: sx.Retrieval) -> list[Panel]:
    modes = {"": retrieval.signal}
    if retrieval.n_modes > 1:
        modes = {f" (mode {k})": x for k, x in enumerate(retrieval.signal[:_MAX_MODE_COUNT], 1)}
    panels = [panel for name, mode in modes.items() for panel in _create_signal_panels(mode, name)]
    draw = partial(draw_residuals, fitted=retrieval.fitted, residuals=retrieval.residuals)
    return [*panels, Panel(draw)]


def _create_signal_panels(signal: np.ndarray, title_suffix: str) -> list[Panel]:
    parts = {"Signal": signal}
    if np.iscomplexobj(signal):
        parts = {"Magnitude": np.abs(signal), "Phase, up to a constant": np.angle(signal)}

    def draw(axes: Axes, title: str) -> None:
        if signal.ndim == 2:
            colormap = "twilight" if title.startswith("Phase") else "gray"
            axes.figure.colorbar(axes.imshow(parts[title], cmap=colormap), ax=axes)
            set_labels(axes, title + title_suffix)
        else:
            axes.plot(parts[title].ravel(), color=DATA_COLOR, marker=".", markersize=4, lw=0.7)
            set_labels(axes, title + title_suffix, "entry")

    return [Panel(partial(draw, title=title)) for title in parts]


def _create_heatmap_panels(
    matrix: np.ndarray, labels: Iterable[object] | None, step: int = 1, name: str = "Matrix"
) -> list[Panel]:
    """Return one heat map per real part, on one scale. `matrix` has every `step`-th row."""
    parts = {name: matrix}
    if np.iscomplexobj(matrix):
        parts = {"Real part": matrix.real, "Imaginary part": matrix.imag}
    max_abs = max(np.nanmax(np.abs(part), initial=0) for part in parts.values()) or 1.0
    end = len(matrix) * step - 0.5

    def draw(axes: Axes, title: str) -> None:
        extent = (-0.5, end, end, -0.5)
        image = axes.imshow(parts[title], "RdBu_r", vmin=-max_abs, vmax=max_abs, extent=extent)
        axes.set_facecolor(GUIDE_COLOR)  # NaN is transparent.
        axes.figure.colorbar(image, ax=axes, shrink=0.8)
        if labels is None:
            axes.locator_params(integer=True)
        else:
            set_category_ticks(axes.xaxis, list(labels))
            set_category_ticks(axes.yaxis, list(labels))
        set_labels(axes, title)

    return [Panel(partial(draw, title=title)) for title in parts]


def _draw_spectrum(axes: Axes, eigenvalues: np.ndarray) -> None:
    magnitudes = np.abs(eigenvalues)
    nonzero = eigenvalues[magnitudes > _EIGENVALUE_RTOL * magnitudes.max(initial=0)]
    axes.plot(np.arange(1, len(nonzero) + 1), nonzero, color=FIT_COLOR, marker="o", markersize=4)
    set_log_scale(axes, "y", nonzero)
    if not needs_log_scale(nonzero):
        axes.axhline(0, color=GUIDE_COLOR, linewidth=1)
    axes.locator_params(axis="x", integer=True)
    set_labels(axes, "Spectrum", "index", "eigenvalue")


def _draw_eigenvalue_histograms(axes: Axes, eigenvalues: np.ndarray) -> None:
    """Draw the distribution of each leading eigenvalue over a batch of matrices."""
    leading = eigenvalues[:, :_MAX_HISTOGRAM_COUNT]
    bins = np.histogram_bin_edges(leading, 50).tolist()
    for number, values in enumerate(leading.T, 1):
        axes.hist(values, bins, histtype="step", label=f"eigenvalue {number}")
    axes.legend(fontsize="small")
    set_labels(axes, "Spectra", "eigenvalue", "matrices")
