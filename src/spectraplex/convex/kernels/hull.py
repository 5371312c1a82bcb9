"""The lower convex hull of points in the plane."""

import numpy as np

from spectraplex.backends.jit import kernel


def compute_lower_hull(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vertices' x and y, and the slopes of the edges between them. x must be sorted."""
    vertices = np.empty(len(x), dtype=np.int64)
    vertices = vertices[: _find_vertices(x, y, vertices)]
    return x[vertices], y[vertices], np.diff(y[vertices]) / np.diff(x[vertices])


@kernel
def _find_vertices(x: np.ndarray, y: np.ndarray, vertices: np.ndarray) -> int:
    """Store the vertices' indices and return their count (Andrew's monotone chain)."""
    count = 0
    for i in range(len(x)):
        if count and x[i] == x[vertices[count - 1]]:
            if y[i] >= y[vertices[count - 1]]:
                continue
            count -= 1
        while count > 1:
            a, b = vertices[count - 2], vertices[count - 1]
            if (y[b] - y[a]) * (x[i] - x[a]) < (y[i] - y[a]) * (x[b] - x[a]):
                break
            count -= 1
        vertices[count] = i
        count += 1
    return count
