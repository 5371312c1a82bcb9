"""The optimum of a function over its domain, by conic programming in standardised variables."""

from dataclasses import dataclass

import numpy as np

from spectraplex.convex.definition import FunctionDefinition, Polytope
from spectraplex.convex.export.cvxpy_form import create_expression
from spectraplex.convex.model.evaluation import NumericFunction
from spectraplex.convex.model.transforms import scale_output, substitute_variables
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.optional import import_optional

# A smooth optimum is located only to the square root of the solver's tolerance.
_SOLVER_TOLERANCE = 1e-11
# The largest accepted duality gap and constraint violation, in standardised units.
_ACCEPTED_ERROR = 1e-6
# Narrower slabs, relative to the box, hold collinear columns and are not stretched further.
_MIN_RELATIVE_WIDTH = 1e-9


@dataclass(frozen=True, eq=False)
class Optimum:
    """The minimum of a convex function, or the maximum of a concave one, over its domain.

    Attributes:
        x: All d features, fixed ones included, in raw units. Its dtype is object if it holds the
            level of a categorical feature.
        value: f(x).
    """

    x: np.ndarray
    value: float


def check_parameters_fixed(function: FunctionDefinition, values: dict[int, float]) -> None:
    for index in function.parameter_indices:
        if index not in values:
            raise InputError(
                f"{function.describe_feature(index)} is a parameter, in which the function need "
                f"not be {function.curvature}; give it a value in ",
                Parameter("fixed"),
            )


def optimize_coordinates(function: NumericFunction) -> np.ndarray:
    """Return the optimal point of a function that has only variables, and no logarithms."""
    matrix, inequalities = standardize_domain(function)
    w = _minimize_standardized(standardize_terms(function, matrix), *inequalities)
    return np.clip(np.append(w, 1) @ matrix[:, :-1], *function.get_coordinate_bounds())


def select_linear_features(function: NumericFunction, row: np.ndarray) -> Optimum:
    """Give the linear features that are NaN in `row`, shape (1, d), their optimal values."""
    candidates = np.repeat(row, 2, axis=0)
    for feature in function.linear:
        if np.isnan(row[0, feature.index]):
            is_categorical = feature.index in function.categorical
            choices = np.arange(feature.upper + 1) if is_categorical else np.array(feature[2:])
            offsets = feature.compute_offsets(choices)
            candidates[:, feature.index] = choices[[offsets.argmin(), offsets.argmax()]]
    values = function.evaluate_encoded(candidates)
    best = (function.sign * values).argmin()
    x = candidates[best].astype(object if function.categorical else float)
    for index, categorical in function.categorical.items():
        x[index] = categorical.levels[int(x[index])]
    return Optimum(x, float(values[best]))


def standardize_domain(
    function: FunctionDefinition,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the matrix of (z, 1) = (w, 1) @ matrix, and the domain as G @ w ≤ h."""
    if function.polytope is None:
        return np.eye(function.n_features + 1), (np.empty((0, function.n_features)), np.empty(0))
    matrix = _compute_standardization(function.polytope)
    return matrix, _standardize_inequalities(function.polytope, matrix)


def _compute_standardization(polytope: Polytope) -> np.ndarray:
    """Return the substitution under which the polytope is about a unit ball."""
    center = polytope.lower / 2 + polytope.upper / 2
    radii = polytope.upper / 2 - polytope.lower / 2
    normals = polytope.normals * radii
    widths = (polytope.slab_upper - polytope.slab_lower) / 2
    widths = np.maximum(widths, _MIN_RELATIVE_WIDTH * np.abs(normals).sum(axis=1))
    widths[widths == 0] = 1
    midpoints = (polytope.slab_upper + polytope.slab_lower) / 2 - polytope.normals @ center
    # The least-squares problem that puts w = 0 in the middle of the box and of every slab.
    orthogonal, triangular = np.linalg.qr(
        np.vstack([normals / widths[:, None], np.eye(len(radii))])
    )
    axes = np.linalg.inv(triangular).T * radii
    matrix = np.eye(len(radii) + 1)
    matrix[:-1, :-1] = axes
    matrix[-1, :-1] = center + (midpoints / widths) @ orthogonal[: len(widths)] @ axes
    return matrix


def _standardize_inequalities(
    polytope: Polytope, matrix: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the polytope as G @ w ≤ h, where the rows of G have unit norm."""
    normals = np.vstack([np.eye(len(polytope.lower)), polytope.normals])
    shifts = normals @ matrix[-1, :-1]
    rounding = 4 * np.finfo(float).eps * np.abs(normals) @ np.abs(matrix[-1, :-1])
    normals = normals @ matrix[:-1, :-1].T
    upper = np.append(polytope.upper, polytope.slab_upper) - shifts + rounding
    lower = np.append(polytope.lower, polytope.slab_lower) - shifts - rounding
    norms = np.tile(np.linalg.norm(normals, axis=1), 2)
    # Rows that involve only constant columns, or that lie far outside the ball, are redundant.
    limits = np.append(upper, -lower)
    kept = limits < norms * 2 * np.sqrt(len(normals))
    kept &= norms > 0
    return np.vstack([normals, -normals])[kept] / norms[kept, None], limits[kept] / norms[kept]


def standardize_terms(function: NumericFunction, matrix: np.ndarray) -> NumericFunction:
    """Return the function of w, less a constant, and scaled so that it varies by about 1."""
    arguments = substitute_variables(function, matrix) | {"temperatures": function.temperatures}
    blocks = arguments["blocks"]
    maxima = np.linalg.eigvalsh(function.sign * blocks[:, -1]).max(axis=(1, 2))
    blocks[:, -1] -= function.sign * maxima[:, None, None, None] * np.eye(blocks.shape[-1])
    # The median ignores the steep pieces at the boundary of a nonparametric fit.
    variation = np.median(np.abs(blocks[:, :-1]).max(axis=(1, 3, 4)), axis=1).max()
    variation = variation or np.abs(blocks[:, :-1]).max()
    if function.quadratic_term:
        factor = matrix @ function.quadratic_factor
        variation = max(variation, np.abs(factor[:-1] @ factor.T).max())
    return function.replace(domain=None, **scale_output(arguments, 1 / (variation or 1.0)))


def _minimize_standardized(
    function: FunctionDefinition, normals: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return the w that minimises sign·f subject to normals @ w ≤ limits."""
    cp = import_optional("cvxpy", "cvxpy")
    w = cp.Variable(function.n_features)
    objective = function.sign * create_expression(function, w)
    problem = cp.Problem(cp.Minimize(objective), [normals @ w <= limits] if len(limits) else [])
    tolerances = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], _SOLVER_TOLERANCE)
    data, chain, inverse = problem.get_problem_data(
        "CLARABEL", canon_backend="SCIPY", solver_opts=tolerances
    )
    result = chain.solve_via_data(problem, data, solver_opts=tolerances)
    status = str(result.status)
    if "PrimalInfeasible" in status:
        raise InputError(
            "no point of the domain has the values in ",
            Parameter("fixed"),
            "; the training rows do not cover that combination",
        )
    if "DualInfeasible" in status:
        raise InputError("the function has no domain and is unbounded, so it has no optimum")
    solution = chain.invert(result, inverse)
    w.value = solution.primal_vars[w.id]
    # The dual objective bounds the optimum, whatever the solver's status says about its tolerance.
    lower_bound = solution.opt_val + result.obj_val_dual - result.obj_val
    gap = abs(objective.value - lower_bound) / max(1, abs(lower_bound))
    violation = (normals @ w.value - limits).max(initial=0)
    if not max(gap, violation, result.r_dual) <= _ACCEPTED_ERROR:
        raise RuntimeError(
            f"Clarabel ended with status {status}, a relative duality gap of {gap:.1e} and a "
            f"constraint violation of {violation:.1e}; solve to_cvxpy with another solver"
        )
    return w.value
