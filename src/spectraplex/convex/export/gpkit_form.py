"""A log-log function and its domain as GPkit constraints."""

import math

import numpy as np

from spectraplex.convex.definition import FunctionDefinition
from spectraplex.convex.export.constraints import check_fixed_inputs, get_inequalities
from spectraplex.convex.export.cvxpy_form import check_geometric
from spectraplex.convex.export.inputs import Symbolic, convert_entry, split_features
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.optional import import_optional

# GPkit stores coefficients, not their logarithms. e to this power is far from overflowing.
_MAX_LOGARITHM = 100.0


def create_constraints(
    function: FunctionDefinition, output: Symbolic, x: Symbolic
) -> list[Symbolic]:
    """Return constraints for output ≥ f(x), or ≤ for a concave function."""
    check_geometric(function)
    gpkit = import_optional("gpkit")
    variables, constants = _convert_inputs(function, x)
    pencils = np.tensordot(
        function.convex_blocks[..., 0, 0], function.compute_basis(constants)[0], (2, 0)
    )
    pencils[0, -1] += function.sign * function.compute_offsets(constants)
    terms = [gpkit.Variable() for _ in pencils[1:]]
    terms.append(_remove_units(output) ** function.sign / math.prod(terms))
    constraints = []
    for pieces, temperature, term in zip(
        pencils.mT, function.temperatures.tolist(), terms, strict=True
    ):
        if temperature == 0 or len(pieces) == 1:
            constraints += [_bound_monomial(piece, variables, term) for piece in pieces]
        else:
            weights = [gpkit.Variable() for _ in pieces]
            for piece, weight in zip(pieces, weights, strict=True):
                constraints.append(_bound_monomial(piece, variables, term * weight))
            constraints.append(sum(weight ** (1 / temperature) for weight in weights) <= 1)
    return constraints


def create_domain(function: FunctionDefinition, x: Symbolic) -> list[Symbolic]:
    if not function.log_x:
        raise InputError(
            "GPkit cannot hold a domain in raw units; fit with ", Parameter("log", True)
        )
    variables, constants = _convert_inputs(function, x)
    check_fixed_inputs(function, constants)
    normals, limits = get_inequalities(function)
    rows = normals[:, np.isnan(constants[0])].any(axis=1)
    pieces = np.c_[normals[:, function.variable_indices], -limits][rows]
    return [_bound_monomial(piece, variables, 1) for piece in pieces]


def _convert_inputs(function: FunctionDefinition, x: Symbolic) -> tuple[list[Symbolic], np.ndarray]:
    """Return the variables without units, and the encoded row, shape (1, d), NaN for symbols."""
    entries = [convert_entry(function, *item) for item in enumerate(split_features(function, x))]
    entries = [entry.item() if isinstance(entry, np.ndarray) else entry for entry in entries]
    for index, entry in enumerate(entries):
        if index not in function.variable_indices and not isinstance(entry, float):
            raise InputError(
                f"the function is not a monomial in {function.describe_feature(index)}; pass a "
                "number for it"
            )
    constants = np.array([[entry if isinstance(entry, float) else np.nan for entry in entries]])
    return [_remove_units(entries[index]) for index in function.variable_indices], constants


def _bound_monomial(piece: np.ndarray, variables: list[Symbolic], bound: Symbolic) -> Symbolic:
    """Return exp(piece @ (log x, 1)) ≤ bound, to a power that keeps its coefficient finite."""
    power = _MAX_LOGARITHM / max(_MAX_LOGARITHM, abs(float(piece[-1])))
    *exponents, logarithm = (power * piece).tolist()
    monomial = math.prod(map(pow, variables, exponents, strict=True))
    return math.exp(logarithm) * monomial <= bound**power


def _remove_units(entry: Symbolic) -> Symbolic:
    """Return a variable's magnitude in its own units, since powers of units have no meaning."""
    return entry / entry.units if getattr(entry, "units", None) else entry
