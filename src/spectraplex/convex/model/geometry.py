"""The geometry of a convex body that is known only through its extreme points.

Each function takes an `oracle`, which maps directions of shape (n, d) to the body's support points
in those directions. The body lies within the unit ball, with the origin well inside it.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from spectraplex.backends.threads import split_rows

if TYPE_CHECKING:
    from scipy.spatial import ConvexHull

type SupportOracle = Callable[[np.ndarray], np.ndarray]

# A ray usually converges in tens of iterations. This limit ends the rare slow one.
_MAX_ITERATIONS_PER_DIMENSION = 60
# Rays are cast together, as many as keep their linear systems within this many entries.
_ENTRIES_PER_CHUNK = 1 << 19
# Keeps the systems solvable when vertices coincide, and is just above their rounding error.
_RIDGE = 1e-15
# These take a few seconds in ten dimensions.
_VOLUME_RAY_COUNT = 4096
_VOLUME_TOLERANCE = 1e-4


def compute_inscribed_hull(oracle: SupportOracle, dimension: int, tolerance: float) -> ConvexHull:
    """Return a hull of extreme points whose facets are within `tolerance` of the surface."""
    from scipy.spatial import ConvexHull

    points = oracle(np.vstack([np.eye(dimension), -np.eye(dimension)]))
    # Extreme points along the axes may all lie in one plane.
    for _ in range(dimension):
        normal = np.linalg.svd(points - points[0])[2][-1]
        points = np.vstack([points, oracle(np.array([normal, -normal]))])
    while True:
        hull = ConvexHull(points)
        normals = hull.equations[:, :-1]
        offsets = hull.equations[:, -1]
        support_points = oracle(normals)
        is_distant = (
            np.einsum("ij,ij->i", support_points, normals) + offsets
            > tolerance * np.abs(offsets).max()
        )
        if not is_distant.any():
            return hull
        points = np.vstack([points[hull.vertices], support_points[is_distant]])


def estimate_volume(oracle: SupportOracle, dimension: int) -> float:
    """Return the unit ball's volume times the mean of radiusᵈ over quasi-random rays."""
    from scipy.stats import qmc

    rays = qmc.MultivariateNormalQMC(np.zeros(dimension), rng=0).random(_VOLUME_RAY_COUNT)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    radii = compute_inside_fractions(oracle, rays, _VOLUME_TOLERANCE, min_fraction=0.0)
    ball = math.exp(dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2 + 1))
    return ball * float(np.mean(radii**dimension))


def compute_inside_fractions(
    oracle: SupportOracle, endpoints: np.ndarray, tolerance: float, min_fraction: float
) -> np.ndarray:
    """Return the fraction, shape (n,), of each segment from the origin that is in the body.

    Each result is an upper bound that a supporting plane proves. It is final once that fraction of
    the segment ends within `tolerance` of the body, or once it is below `min_fraction`.
    """
    chunks = split_rows(len(endpoints), _ENTRIES_PER_CHUNK // (endpoints.shape[1] + 2) ** 2 + 1)
    return np.concatenate(
        [_cast_rays(oracle, endpoints[rows], tolerance, min_fraction) for rows in chunks]
    )


def _cast_rays(
    oracle: SupportOracle, endpoints: np.ndarray, tolerance: float, min_fraction: float
) -> np.ndarray:
    """Run the minimum-norm-point algorithm (Wolfe, 1976) for all endpoints at once.

    Each ray keeps up to d + 2 vertices, whose weights give a point of the body. A separating plane
    shortens its segment.
    """
    n, d = endpoints.shape
    fractions = np.ones(n)
    rays = np.arange(n)
    vertices = np.zeros((n, d + 2, d))
    weights = np.zeros((n, d + 2))
    weights[:, 0] = 1
    is_optimal = np.ones(n, dtype=bool)
    for _ in range(_MAX_ITERATIONS_PER_DIMENSION * d):
        residuals = fractions[rays, None] * endpoints[rays] - np.einsum(
            "nc,ncd->nd", weights, vertices
        )
        is_active = (np.linalg.norm(residuals, axis=1) > tolerance) & (
            fractions[rays] >= min_fraction
        )
        if not is_active.any():
            break
        rays, vertices, weights, is_optimal, residuals = (
            array[is_active] for array in (rays, vertices, weights, is_optimal, residuals)
        )
        in_support = weights > 0

        # Where the weights are optimal for their vertices, add the residual's support point.
        (expanding,) = np.nonzero(is_optimal)
        normals = residuals[expanding]
        slots = weights[expanding].argmin(axis=1)
        new_vertices = oracle(normals)
        vertices[expanding, slots] = new_vertices
        in_support[expanding, slots] = True
        support_values = np.einsum("nd,nd->n", normals, new_vertices)
        projections = np.einsum("nd,nd->n", normals, endpoints[rays[expanding]])
        crossing = np.divide(
            support_values,
            projections,
            out=np.ones_like(projections),
            where=projections > support_values,
        )
        fractions[rays[expanding]] = np.minimum(fractions[rays[expanding]], crossing)

        relative = vertices - (fractions[rays, None] * endpoints[rays])[:, None]
        weights, is_optimal = _move_weights(weights, _minimize_affine_norm(relative, in_support))
    return fractions


def _minimize_affine_norm(vertices: np.ndarray, in_support: np.ndarray) -> np.ndarray:
    """Return the weights of the minimum-norm point in the supporting vertices' affine hull."""
    vertices = vertices * in_support[..., None]
    gram = vertices @ vertices.swapaxes(1, 2)
    scale = np.trace(gram, axis1=1, axis2=2)[:, None] + np.finfo(float).tiny ** 0.5
    system = gram / scale[..., None] + (in_support[:, :, None] & in_support[:, None])
    diagonal = np.arange(in_support.shape[1])
    system[:, diagonal, diagonal] += np.where(in_support, _RIDGE, 1.0)
    weights = np.linalg.solve(system, in_support[..., None].astype(float))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)


def _move_weights(weights: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, moved to `target` or until one is zero, and whether they reached it."""
    max_steps = np.divide(weights, weights - target, out=np.ones_like(target), where=target < 0)
    step = max_steps.min(axis=1, keepdims=True)
    moved = np.where((target < 0) & (max_steps == step), 0.0, weights + step * (target - weights))
    return moved, target.min(axis=1) >= 0
