"""Functions derived from a function. Each returns the constructor arguments that change."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from spectraplex.convex.definition import (
    CategoricalFeature,
    FunctionDefinition,
    LinearFeature,
    ParameterBasis,
    Polytope,
    QuadraticTerm,
)
from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.formatting import find_column

type Arguments = dict[str, Any]


def encode_fixed_values(
    function: FunctionDefinition, fixed: Mapping[Hashable, object]
) -> dict[int, float]:
    """Return the encoded value for the index of each feature that `fixed` names or indexes."""
    if not hasattr(fixed, "items"):
        raise InputTypeError(Parameter("fixed"), " must map feature names or indices to values")
    names = function.feature_names or [str(index) for index in range(function.n_features)]
    values = {}
    for key, value in fixed.items():
        is_index = isinstance(key, Integral) and str(key) not in names
        if is_index and key in range(function.n_features):
            index = int(key)  # type: ignore[call-overload]
        else:
            index = find_column(str(key), names)
        name = function.describe_feature(index)
        if index in values or np.asarray(value).ndim:
            raise InputError(Parameter("fixed"), f" gives {name} several values; give it one")
        if index in function.categorical:
            values[index] = float(function.encode_levels(index, value))
        else:
            values[index] = float(as_array(value, name))
        if function.log_x and index in function.variable_indices and values[index] <= 0:
            raise InputError(
                f"{name} is fixed at {values[index]:g}, and the function takes its logarithm; "
                "pass a positive value"
            )
    return values


def substitute_variables(function: FunctionDefinition, matrix: np.ndarray) -> Arguments:
    """Return the blocks and the quadratic in w, where (z, 1) = (w, 1) @ matrix."""
    blocks = function.sign * np.tensordot(matrix, function.convex_blocks, (1, 1)).swapaxes(0, 1)
    quadratic = function.quadratic_term
    return {
        "blocks": blocks.reshape(len(blocks), -1, *blocks.shape[3:]),
        "quadratic": quadratic and quadratic._replace(transform=matrix @ quadratic.transform),
    }


def scale_output(arguments: Arguments, factor: float) -> Arguments:
    """Return the blocks, the temperatures and the quadratic, each times a positive factor."""
    quadratic = arguments["quadratic"]
    return {
        "blocks": factor * arguments["blocks"],
        "temperatures": factor * arguments["temperatures"],
        "quadratic": quadratic and quadratic._replace(matrices=factor * quadratic.matrices),
    }


def fix_features(function: FunctionDefinition, values: dict[int, float]) -> Arguments:
    """Return the function of the features whose indices are not in `values`."""
    if values.keys() >= set(function.variable_indices):
        raise InputError(
            Parameter("fixed"),
            f" leaves no feature in which the function is {function.curvature}; leave one free, or "
            "call the function",
        )
    free = [index for index in range(function.n_features) if index not in values]
    row = np.array([[values.get(index, 1.0) for index in range(function.n_features)]])
    is_free = np.isin(function.variable_indices, free)
    constants = np.where(is_free, 0.0, function.compute_coordinates(row)[0])
    substitution = np.eye(len(is_free) + 1)[np.append(is_free, True)]
    substitution[-1, :-1] = constants
    arguments = substitute_variables(function, substitution)
    arguments["temperatures"] = function.temperatures
    if function.polytope:
        arguments["domain"] = _slice_polytope(function.polytope, is_free, constants)
    if function.basis:
        arguments |= _fix_parameters(function.basis, arguments, values, free)
    offset = sum(
        feature.compute_offsets(row[:, feature.index])[0]
        for feature in function.linear
        if feature.index in values
    )
    if function.multiplicative:
        arguments |= scale_output(arguments, np.exp(offset))
    elif offset:
        arguments |= _add_constant(arguments, offset)
    names = function.feature_names
    return arguments | {
        "feature_names": names and [names[index] for index in free],
        "linear": [
            feature._replace(index=free.index(feature.index))
            for feature in function.linear
            if feature.index in free
        ],
    }


def absorb_linear_features(function: FunctionDefinition, description: str) -> Arguments:
    """Return the function in its coordinates, with the linear features as variables.

    A categorical feature becomes one indicator in [0, 1] for each level, and these sum to 1.

    Raises:
        InputError: If there are parameter features or multiplicative linear features, which
            `description` cannot hold.
    """
    nonlinear = function.parameter_indices
    if function.multiplicative:
        nonlinear += [feature.index for feature in function.linear]
    if nonlinear:
        raise InputError(
            f"{description} cannot hold {function.describe_feature(nonlinear[0])}, in which the "
            f"function need not be {function.curvature}; give it a value in ",
            Parameter("fixed"),
            ", the argument of fix_features",
        )
    lower, upper = function.get_coordinate_bounds()
    features = {feature.index: feature for feature in function.linear}
    columns = []
    for index, name in enumerate(get_feature_names(function)):
        match features.get(index):
            case CategoricalFeature(_, levels, offsets):
                for level, offset in zip(levels, offsets, strict=True):
                    columns.append((index, f"{name}={level}", offset, 0.0, 1.0))
            case LinearFeature(_, coefficient):
                columns.append((index, name, coefficient, lower[index], upper[index]))
            case _:
                name = f"log({name})" if function.log_x else name
                columns.append((index, name, 0.0, lower[index], upper[index]))
    sources, names, slopes, lower_limits, upper_limits = zip(*columns, strict=True)
    substitution = np.equal.outer([*sources, -1], [*function.variable_indices, -1]).astype(float)
    arguments = substitute_variables(function, substitution)
    arguments["blocks"][0, :-1] += np.multiply.outer(slopes, np.eye(function.blocks.shape[-1]))[
        :, None
    ]
    if polytope := function.polytope:
        simplices = np.equal.outer(list(function.categorical), sources)
        arguments["domain"] = Polytope(
            np.array(lower_limits),
            np.array(upper_limits),
            np.vstack([polytope.normals @ substitution[:-1, :-1].T, simplices]),
            np.append(polytope.slab_lower, np.ones(len(simplices))),
            np.append(polytope.slab_upper, np.ones(len(simplices))),
        )
    target = function.target_name or "f"
    return arguments | {
        "linear": (),
        "log": False,
        "feature_names": names,
        "target_name": f"log({target})" if function.log_y else target,
    }


def get_feature_names(function: FunctionDefinition) -> list[str]:
    """Return the feature names, or x0, x1, … if there are none."""
    return list(function.feature_names or (f"x{i}" for i in range(function.n_features)))


def _slice_polytope(polytope: Polytope, is_free: np.ndarray, constants: np.ndarray) -> Polytope:
    slabs = polytope.normals[:, is_free].any(axis=1)
    shifts = polytope.normals @ constants
    return Polytope(
        polytope.lower[is_free],
        polytope.upper[is_free],
        polytope.normals[slabs][:, is_free],
        (polytope.slab_lower - shifts)[slabs],
        (polytope.slab_upper - shifts)[slabs],
    )


def _fix_parameters(
    basis: ParameterBasis, arguments: Arguments, values: dict[int, float], free: list[int]
) -> Arguments:
    """Evaluate the fixed factors of each basis function, and merge the functions that coincide."""
    is_free = np.isin(basis.indices, free)
    parameters = np.array([[values.get(index, 0.0) for index in basis.indices]])
    factors = basis._replace(exponents=basis.exponents * ~is_free).evaluate(parameters)[0]
    exponents, groups = np.unique(basis.exponents * is_free, axis=0, return_inverse=True)
    matrix = np.equal.outer(np.arange(len(exponents)), groups) * factors
    indices = tuple(free.index(index) for index in basis.indices if index in free)
    remaining = ParameterBasis(
        indices, basis.lower[is_free], basis.upper[is_free], exponents[:, is_free]
    )
    return _change_basis(arguments, matrix) | {"basis": remaining if indices else None}


def _add_constant(arguments: Arguments, constant: float) -> Arguments:
    """Add a constant to the first term. The basis gains the constant function if it lacks it."""
    basis = arguments.get("basis")
    index = -1
    if basis:
        if basis.exponents.any(axis=1).all():
            size = len(basis.exponents)
            basis = basis._replace(exponents=np.pad(basis.exponents, [(0, 1), (0, 0)]))
            arguments = arguments | _change_basis(arguments, np.eye(size + 1, size))
        index = basis.exponents.any(axis=1).argmin() - len(basis.exponents)
    blocks = arguments["blocks"].copy()
    blocks[0, index] += constant * np.eye(blocks.shape[-1])
    return arguments | {"blocks": blocks, "basis": basis}


def _change_basis(arguments: Arguments, matrix: np.ndarray) -> Arguments:
    """Return the blocks and the quadratic for the basis ψ, where φ = ψ @ matrix."""
    blocks = arguments["blocks"]
    grouped = blocks.reshape(-1, matrix.shape[1], blocks[0, 0].size)
    quadratic = arguments["quadratic"]
    return {
        "blocks": (matrix @ grouped).reshape(len(blocks), -1, *blocks.shape[2:]),
        "quadratic": quadratic
        and QuadraticTerm(np.tensordot(matrix, quadratic.matrices, 1), quadratic.transform),
    }
