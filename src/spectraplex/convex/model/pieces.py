"""The affine pieces of a piecewise-linear function that are active in its domain."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from spectraplex.convex.definition import FunctionDefinition
from spectraplex.convex.model import optimization
from spectraplex.convex.model.evaluation import NumericFunction
from spectraplex.core.exceptions import InputError, Parameter

if TYPE_CHECKING:
    import pandas as pd

# In standardised units. A piece that exceeds the others by less than this is redundant.
_MIN_MARGIN = 1e-9
# A piece that is the largest at a sampled point needs no linear programme.
_POINTS_PER_PIECE = 50
_CELLS_PER_CHUNK = 1 << 18
# Each combination of several terms' pieces costs a linear programme of a few milliseconds.
_MAX_COMBINATIONS = 20_000


def check_piecewise_linear(
    function: FunctionDefinition, description: str, allow_quadratic: bool = False
) -> None:
    """Refuse a function that is not a sum of hard maxima of affine pieces."""
    _, _, block_count, k, _ = function.blocks.shape
    if k > 1:
        cause = f"{k} × {k} blocks"
    elif block_count > 1 and function.temperatures.any():
        cause = "a soft maximum"
    elif function.quadratic_term and not allow_quadratic:
        cause = "a quadratic term"
    else:
        return
    raise InputError(
        f"{description} cannot hold this function, which has {cause}; fit with ",
        Parameter("cone", "lp"),
        *((" or ", Parameter("cone", "qp")) if allow_quadratic else ()),
    )


def tabulate_pieces(function: FunctionDefinition, core: NumericFunction) -> pd.DataFrame:
    """Return the active pieces, sorted by slope, of a function that has only named variables.

    `core` is the same function without its linear features, which shift all pieces equally.
    """
    import pandas as pd

    matrix, inequalities = optimization.standardize_domain(core)
    standardized = optimization.standardize_terms(core, matrix).convex_blocks[:, :, 0, :, 0, 0].mT
    active = [_find_active_pieces(pieces, *inequalities) for pieces in standardized]
    combinations = _combine_terms(standardized, active, *inequalities)
    pieces = function.blocks[..., 0, 0].mT[np.arange(len(active)), combinations].sum(axis=1)
    pieces = pieces[np.lexsort(function.sign * pieces.T[::-1])]
    names = [f"slope_{name}" for name in function.feature_names or ()]
    table = pd.DataFrame(pieces, columns=[*names, "intercept"])
    if function.n_features == 1:
        lower, upper = function.get_coordinate_bounds()
        breakpoints = np.clip(0 - np.diff(pieces[:, 1]) / np.diff(pieces[:, 0]), lower, upper)
        table["lower"] = np.append(lower, breakpoints)
        table["upper"] = np.append(breakpoints, upper)
    return table


def _find_active_pieces(pieces: np.ndarray, normals: np.ndarray, limits: np.ndarray) -> list[int]:
    """Return the indices that remain after removing redundant pieces one by one."""
    points = _sample_points(pieces, normals, limits)
    is_proven = np.zeros(len(pieces), dtype=bool)
    for chunk in np.array_split(points, 1 + len(points) * len(pieces) // _CELLS_PER_CHUNK):
        values = chunk @ pieces[:, :-1].T + pieces[:, -1]
        is_near_top = values >= values.max(axis=1, keepdims=True) - _MIN_MARGIN
        is_proven |= is_near_top[is_near_top.sum(axis=1) == 1].any(axis=0)
    is_active = np.ones(len(pieces), dtype=bool)
    for index in np.flatnonzero(~is_proven):
        is_active[index] = False
        is_active[index] = _has_interior(pieces[is_active] - pieces[index], normals, limits)
    return np.flatnonzero(is_active).tolist()


def _sample_points(pieces: np.ndarray, normals: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return points of the polytope at which most of the active pieces are the largest."""
    dimension = normals.shape[1]
    if dimension == 1:
        slopes, intercepts = pieces[np.unique(pieces[:, 0], return_index=True)[1]].T
        breakpoints = -np.diff(intercepts) / np.diff(slopes)
        points = (breakpoints[1:, None] + breakpoints[:-1, None]) / 2
    else:
        rng = np.random.default_rng(0)
        points = rng.standard_normal((_POINTS_PER_PIECE * len(pieces), dimension))
        # Each ray from the origin ends on the boundary, and its point is uniform in volume.
        gauges = points @ normals.T / np.maximum(limits, _MIN_MARGIN)
        points /= gauges.max(axis=1, keepdims=True) if len(limits) else 1
        points *= rng.uniform(size=(len(points), 1)) ** (1 / dimension)
    return points[(points @ normals.T <= limits).all(axis=1)]


def _combine_terms(
    terms: np.ndarray, active: list[list[int]], normals: np.ndarray, limits: np.ndarray
) -> list[list[int]]:
    """Return each choice of one piece from every term whose regions intersect."""

    def get_differences(combination: list[int]) -> np.ndarray:
        return np.vstack(
            [
                terms[term, [other for other in active[term] if other != index]]
                - terms[term, index]
                for term, index in enumerate(combination)
            ]
        )

    combinations = [[index] for index in active[0]]
    for indices in active[1:]:
        if len(combinations) * len(indices) > _MAX_COMBINATIONS:
            raise InputError(
                f"the terms' pieces have more than {_MAX_COMBINATIONS:,} combinations; export to "
                ".lp, which keeps the terms apart, or fit with ",
                Parameter("n_terms", 1),
            )
        candidates = ([*head, index] for head, index in itertools.product(combinations, indices))
        combinations = [
            item for item in candidates if _has_interior(get_differences(item), normals, limits)
        ]
    return combinations


def _has_interior(differences: np.ndarray, normals: np.ndarray, limits: np.ndarray) -> bool:
    """Return whether all of `differences` @ (w, 1) are negative at some w in the polytope."""
    from scipy.optimize import linprog

    # The last variable is the margin, which is maximised.
    matrix = np.vstack(
        [np.c_[differences[:, :-1], np.ones(len(differences))], np.c_[normals, 0 * limits]]
    )
    result = linprog(
        -np.eye(matrix.shape[1])[-1],
        matrix,
        np.append(-differences[:, -1], limits),
        bounds=[(None, None)] * normals.shape[1] + [(None, 1)],
        options={"presolve": False, "primal_feasibility_tolerance": _MIN_MARGIN / 10},
    )
    if not result.success:
        raise InputError(
            f"the active pieces cannot be found, as the domain may be empty: {result.message}"
        )
    return bool(result.x[-1] > _MIN_MARGIN)
