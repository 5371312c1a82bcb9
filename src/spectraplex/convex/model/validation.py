"""Validation of the arguments that define a spectrahedral function. Results are read-only."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.convex.definition import (
    CategoricalFeature,
    LinearFeature,
    ParameterBasis,
    Polytope,
    QuadraticTerm,
    format_level,
)
from spectraplex.convex.intervals import IntervalCalibration, NoiseScale
from spectraplex.convex.model.domain import Domain
from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.formatting import quote_name
from spectraplex.core.validation import check_integer, raise_invalid_parameter

Curvature = Literal["convex", "concave"]
Log = bool | Literal["x", "y"]

# Relative to a matrix's largest entry. Products such as Q A Qᵀ in single precision stay below it.
_MATRIX_RTOL = 1e-6
# Far above any degree that data can determine. It bounds the work that a damaged file can cause.
_MAX_DEGREE = 1000


def validate_blocks(values: ArrayLike, basis_size: int) -> np.ndarray:
    """Return exactly symmetric blocks of shape (T, (v + 1)·K, m/k, k, k)."""
    blocks = as_array(values, "blocks")
    shape = blocks.shape
    if len(shape) != 5 or shape[3] != shape[4] or shape[1] < 2 * basis_size or blocks.size == 0:
        raise InputError(
            Parameter("blocks"),
            f" has shape {shape}, but needs (terms, features + 1, blocks, k, k) with at least one "
            "of each; from_matrices takes whole matrices",
        )
    if shape[1] % basis_size:
        raise InputError(
            Parameter("blocks"), f" has shape {shape}, but axis 1 needs a multiple of {basis_size}"
        )
    return _symmetrize("blocks", blocks)


def split_diagonal_blocks(A: ArrayLike, B: ArrayLike | None, block_size: int | None) -> np.ndarray:
    """Return the blocks, shape (d + 1, m/k, k, k), of the block-diagonal matrices A and B."""
    A = as_array(A, "A")
    B = np.zeros(A.shape[1:]) if B is None else as_array(B, "B")
    if A.ndim != 3 or A.size == 0 or A.shape[1] != A.shape[2] or B.shape != A.shape[1:]:
        raise InputError(f"A has shape {A.shape} and B {B.shape}; they need (d, m, m) and (m, m)")
    size = len(B)
    k = size if block_size is None else block_size
    if not isinstance(k, Integral) or k < 1 or size % k:
        raise_invalid_parameter("block_size", k, f"a divisor of the matrices' size, {size}")
    indices = np.arange(size // k)
    matrices = np.concatenate([A, B[None]]).reshape(-1, len(indices), k, len(indices), k)
    blocks = matrices[:, indices, :, indices].swapaxes(0, 1)
    if np.count_nonzero(blocks) < np.count_nonzero(matrices):
        raise InputError(
            f"the matrices have entries outside their diagonal blocks of size {k}; use a larger ",
            Parameter("block_size"),
        )
    return blocks


def validate_temperatures(values: ArrayLike | None, term_count: int) -> np.ndarray:
    """Return an array of shape (term_count,). A scalar applies to every term."""
    temperatures = as_array(0.0 if values is None else values, "temperatures")
    if temperatures.shape not in ((), (term_count,)):
        raise InputError(
            Parameter("temperatures"),
            f" has shape {temperatures.shape}; give one for each of the {term_count} terms",
        )
    if temperatures.min() < 0:
        raise_invalid_parameter("temperatures", temperatures.min(), "0 for a hard maximum, or more")
    return _freeze(np.full(term_count, temperatures))


def validate_feature_names(values: object, feature_count: int) -> tuple[str, ...] | None:
    if values is None:
        return None
    names = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else ()
    if len(names) != feature_count or not all(isinstance(name, str) for name in names):
        raise_invalid_parameter("feature_names", str(values), f"a list of {feature_count} strings")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"two features are named {quote_name(name)}; give each its own name")
    return tuple(map(str, names))


def validate_target_name(name: object) -> str | None:
    if name is not None and not isinstance(name, str):
        raise InputTypeError(Parameter("target_name", str(name)), " must be a string or None")
    return None if name is None else str(name)


def validate_domain(domain: Polytope | None, variable_count: int) -> Domain | None:
    if domain is None:
        return None
    if not isinstance(domain, Polytope):
        raise InputTypeError(
            Parameter("domain"),
            f" is a {type(domain).__name__}; pass a fitted function's `polytope`, or None",
        )
    if np.size(domain.lower) != variable_count:
        raise InputError(
            f"the domain has {np.size(domain.lower)} features and the blocks have {variable_count}"
        )
    lower, upper = _validate_range("domain", domain.lower, domain.upper, variable_count)
    slab_count = np.size(domain.slab_lower)
    slab_range = _validate_range("domain", domain.slab_lower, domain.slab_upper, slab_count)
    normals = domain.normals if np.size(domain.normals) else np.empty((0, variable_count))
    normals = _validate_array("domain", normals, (slab_count, variable_count))
    return Domain(lower, upper, normals, *slab_range)


def validate_quadratic(
    quadratic: ArrayLike | QuadraticTerm | None, variable_count: int, basis_size: int, sign: float
) -> QuadraticTerm | None:
    if quadratic is None:
        return None
    if isinstance(quadratic, QuadraticTerm):
        rank = np.atleast_1d(quadratic.transform).shape[-1]
        transform = _validate_array("quadratic", quadratic.transform, (variable_count + 1, rank))
        matrices = _validate_array("quadratic", quadratic.matrices, (basis_size, rank, rank))
        return QuadraticTerm(_symmetrize("quadratic", matrices), transform) if rank else None
    if basis_size > 1:
        raise InputTypeError(Parameter("quadratic"), " must be a QuadraticTerm if there is a basis")
    matrix = _validate_array("quadratic", quadratic, (variable_count, variable_count))
    # Powers of two equilibrate the matrix without rounding, so eigenvalues do not depend on units.
    scales = np.ldexp(1.0, np.frexp(matrix.diagonal())[1] // 2)
    matrices = _symmetrize("quadratic", matrix[None] / scales / scales[:, None])
    if np.linalg.eigvalsh(sign * matrices).min() < -_MATRIX_RTOL:
        expected = "positive" if sign > 0 else "negative"
        raise InputError(Parameter("quadratic"), f" must be {expected} semidefinite")
    return QuadraticTerm(matrices, _freeze(np.eye(variable_count + 1, variable_count) * scales))


def validate_basis(basis: ParameterBasis | None) -> ParameterBasis | None:
    if basis is None:
        return None
    count = len(basis.indices)
    exponents = _validate_array("basis", basis.exponents, (len(basis.exponents), count))
    if not exponents.size or not np.isin(exponents, np.arange(_MAX_DEGREE + 1)).all():
        raise InputError(Parameter("basis"), f" needs integer exponents from 0 to {_MAX_DEGREE}")
    return ParameterBasis(
        tuple(_validate_index("basis", index) for index in basis.indices),
        *_validate_range("basis", basis.lower, basis.upper, count),
        _freeze(exponents.astype(int)),
    )


def validate_linear_feature(
    feature: LinearFeature | CategoricalFeature,
) -> LinearFeature | CategoricalFeature:
    index = _validate_index("linear", feature.index)
    if isinstance(feature, LinearFeature):
        _validate_range("linear", [feature.lower], [feature.upper], 1)
        return LinearFeature(index, *_validate_array("linear", feature[1:], (3,)).tolist())
    levels = tuple(map(format_level, feature.levels))
    if not levels or len(set(levels)) < len(levels):
        raise InputError(Parameter("linear"), f" needs distinct levels for feature {index}")
    offsets = _validate_array("linear", feature.offsets, (len(levels),))
    return CategoricalFeature(index, levels, offsets)


def validate_calibration(calibration: IntervalCalibration | None) -> IntervalCalibration | None:
    if calibration is None:
        return None
    levels, magnitudes = _validate_array(
        "calibration", calibration[:2], (2, np.size(calibration.levels))
    )
    median = _validate_array("calibration", calibration.median, ())
    noise = NoiseScale(*_validate_array("calibration", calibration.noise, (3,)).tolist())
    steps = np.diff(levels, prepend=0, append=1)
    if (
        not levels.size
        or min(*steps, noise.upper - noise.lower, noise.ratio) <= 0
        or magnitudes.min() < 0
    ):
        raise InputError(Parameter("calibration"), " has a level or a scale that is out of range")
    return IntervalCalibration(
        levels, magnitudes, float(median), noise, bool(calibration.is_relative)
    )


def check_feature_indices(indices: Sequence[int], feature_count: int) -> None:
    """Require that parameter and linear features have distinct indices below `feature_count`."""
    if len(set(indices)) < len(indices) or max(indices, default=0) >= feature_count:
        raise InputError(
            f"the parameter and linear features have indices {list(indices)}, which must be "
            f"distinct and below {feature_count}"
        )


def _validate_index(name: str, index: int) -> int:
    check_integer(f"{name} index", index, lower=0)
    return int(index)


def _validate_range(
    name: str, lower: ArrayLike, upper: ArrayLike, length: int
) -> tuple[np.ndarray, np.ndarray]:
    lower = _validate_array(name, lower, (length,))
    upper = _validate_array(name, upper, (length,))
    if (lower > upper).any():
        raise InputError(Parameter(name), " has a lower limit above its upper limit")
    return lower, upper


def _validate_array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(values, name)
    if array.shape != shape:
        raise InputError(Parameter(name), f" has an array of shape {array.shape}; expected {shape}")
    return _freeze(array)


def _symmetrize(name: str, matrices: np.ndarray) -> np.ndarray:
    if np.array_equal(matrices, matrices.mT):
        return _freeze(matrices)
    tolerance = _MATRIX_RTOL * np.abs(matrices).max(axis=(-3, -2, -1), keepdims=True)
    if (is_asymmetric := np.abs(matrices / 2 - matrices.mT / 2) > tolerance / 2).any():
        index = tuple(np.argwhere(is_asymmetric)[0].tolist())
        raise InputError(
            Parameter(name),
            f"{list(index)} is {matrices[index]:g} and its transpose has {matrices.mT[index]:g}, "
            "but the matrices must be symmetric; replace each matrix M by (M + Mᵀ) / 2",
        )
    return _freeze(matrices / 2 + matrices.mT / 2)


def _freeze(array: np.ndarray) -> np.ndarray:
    array = array.copy()
    array.flags.writeable = False
    return array
