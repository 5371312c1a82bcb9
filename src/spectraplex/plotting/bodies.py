"""Plots of a convex body."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from spectraplex.convex.model.spectratope import Spectratope
from spectraplex.plotting.functions import FunctionPlot
from spectraplex.plotting.panels import DATA_COLOR, FIT_COLOR, Panel, set_labels

_MESH_RTOL = 2e-3  # about one pixel
_OUTLINE_POINT_COUNT = 720
_MAX_LINE_COUNT = 150  # More supporting lines hide the outline.
_MAX_PROJECTION_COUNT = 3


def create_body_panels(body: Spectratope, support: FunctionPlot) -> list[Panel]:
    """Return the body or its projections on pairs of axes, then the fit of its support function."""
    d = body.dimension
    if d == 1:
        return support.create_panels()
    if d == 2:
        panels = [Panel(partial(_draw_outline, body=body, support=support))]
    elif d == 3 and body.volume() > 0:
        panels = [Panel(partial(_draw_surface, body=body, names=support.names), is_3d=True)]
    else:
        pairs = itertools.islice(itertools.combinations(range(d), 2), _MAX_PROJECTION_COUNT)
        panels = [
            Panel(partial(_draw_projection, body=body, pair=list(pair), names=support.names))
            for pair in pairs
        ]
    if support.has_rows:
        panels += [Panel(support.draw_predictions), Panel(support.draw_residuals)]
    return panels


def _draw_projection(axes: Axes, body: Spectratope, pair: list[int], names: Sequence[str]) -> None:
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINT_COUNT)
    directions = np.zeros((len(angles), body.dimension))
    directions[:, pair] = np.column_stack([np.cos(angles), np.sin(angles)])
    vertices = body.extreme_points(directions)[:, pair]
    axes.fill(*vertices.T, facecolor=(FIT_COLOR, 0.25), edgecolor=FIT_COLOR, linewidth=2, zorder=3)
    axes.set_aspect("equal", adjustable="datalim")
    set_labels(axes, "Projection of the body", *(names[axis] for axis in pair))


def _draw_outline(axes: Axes, body: Spectratope, support: FunctionPlot) -> None:
    """Draw a planar body and its measured supporting lines."""
    _draw_projection(axes, body, [0, 1], support.names)
    axes.set_title("Body and measured lines" if support.has_rows else "Body")
    if not support.has_rows:
        return
    rows = np.flatnonzero(support.X.any(axis=1))
    rows = rows[:: len(rows) // _MAX_LINE_COUNT + 1]
    U = support.X[rows]
    norms = np.linalg.norm(U, axis=1, keepdims=True)
    residuals = (support.y[rows] - body.support(U))[:, None]
    centers = body.extreme_points(U) + U * residuals / norms**2
    tangents = np.ptp(centers, axis=0).max() / 4 * (U / norms) @ [[0, 1], [-1, 0]]
    segments = list(np.stack([centers - tangents, centers + tangents], axis=1))
    axes.add_collection(LineCollection(segments, colors=DATA_COLOR, linewidths=0.5, alpha=0.4))
    axes.autoscale_view()


def _draw_surface(axes: Axes3D, body: Spectratope, names: Sequence[str]) -> None:
    vertices, triangles = body.mesh(_MESH_RTOL)
    axes.add_collection3d(
        Poly3DCollection(vertices[triangles], facecolors=FIT_COLOR, shade=True, antialiased=False)
    )
    axes.auto_scale_xyz(*vertices.T)
    axes.set_box_aspect(np.ptp(vertices, axis=0), zoom=0.85)
    axes.locator_params(nbins=4)
    set_labels(axes, "Body", *names)
    axes.zaxis.labelpad = 10
