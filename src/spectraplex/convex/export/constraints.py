"""The domain as linear inequalities. Exported modules embed this file."""

import numpy as np

from spectraplex.convex.definition import FunctionDefinition
from spectraplex.core.exceptions import InputError

# A side of the box counts as at least this fraction of its distance from the origin.
MIN_RELATIVE_RADIUS = 1e-4
# A fixed input may exceed a limit by this fraction of the width, as a solver's result does.
DOMAIN_RTOL = 1e-6


def get_inequalities(function: FunctionDefinition) -> tuple[np.ndarray, np.ndarray]:
    """Return G, with d columns, and h of the form G @ z ≤ h. Categorical features are free.

    Each row is scaled to the polytope's width, since a solver's tolerance is relative to the
    largest entry of h. The scales are powers of two, which do not round.
    """
    lower, upper = function.get_coordinate_bounds()
    bounded = np.isfinite(lower)
    bounded[list(function.categorical)] = False
    lower = lower[bounded]
    upper = upper[bounded]
    radius = np.maximum(upper / 2 - lower / 2, MIN_RELATIVE_RADIUS * np.maximum(-lower, upper))
    scale = np.ldexp(1.0, -np.frexp(radius)[1].clip(-1000, 1000))
    slab_normals, slab_lower, slab_upper = get_slabs(function)
    normals = np.vstack([np.eye(len(bounded))[bounded] * scale[:, None], slab_normals])
    limits = np.concatenate([scale * upper, slab_upper, -scale * lower, -slab_lower])
    return np.vstack([normals, -normals]), limits


def get_slabs(function: FunctionDefinition) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slabs' normals, shape (s, d), and their lower and upper limits."""
    polytope = function.polytope
    if polytope is None:
        return np.empty((0, function.n_features)), np.empty(0), np.empty(0)
    normals = np.zeros((len(polytope.slab_lower), function.n_features))
    normals[:, function.variable_indices] = polytope.normals
    return normals, polytope.slab_lower, polytope.slab_upper


def check_fixed_inputs(function: FunctionDefinition, rows: np.ndarray) -> None:
    """Name a fixed input outside the domain. `rows`, shape (n, d), is encoded and NaN if free."""
    if np.isnan(rows).all():
        return
    lower, upper = function.get_raw_bounds()
    tolerance = DOMAIN_RTOL * (upper - lower)
    for row, index in np.argwhere((rows < lower - tolerance) | (rows > upper + tolerance))[:1]:
        raise InputError(
            f"{function.describe_feature(index)} is fixed at {rows[row, index]:.10g}"
            f"{f' in row {row}' if len(rows) > 1 else ''}, outside the domain; use a value from "
            f"{lower[index]:.10g} to {upper[index]:.10g}"
        )
    normals, slab_lower, slab_upper = get_slabs(function)
    coordinates = np.full_like(rows, np.nan)
    coordinates[:, function.variable_indices] = function.compute_coordinates(rows)
    is_free = np.isnan(coordinates)
    if not len(normals):
        return
    # The range of each slab's projection while the free features range over the box.
    lower, upper = function.get_coordinate_bounds()
    centers = np.where(is_free, lower / 2 + upper / 2, coordinates) @ normals.T
    radii = (is_free * (upper / 2 - lower / 2)) @ np.abs(normals).T
    radii += DOMAIN_RTOL * (slab_upper - slab_lower) + 1e-14 * np.abs(normals) @ np.abs(upper)
    is_outside = (centers + radii < slab_lower) | (centers - radii > slab_upper)
    for row, slab in np.argwhere(is_outside)[:1]:
        inputs = " and ".join(
            f"{function.describe_feature(index)} is fixed at {rows[row, index]:.10g}"
            for index in np.flatnonzero((normals[slab] != 0) & ~is_free[row]).tolist()
        )
        raise InputError(
            f"{inputs}{f' in row {row}' if len(rows) > 1 else ''}, outside the domain; use a "
            "combination of values that the training rows cover"
        )
