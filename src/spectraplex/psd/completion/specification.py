"""Validation of the weights and constraints of `complete_psd`."""

import functools
from dataclasses import dataclass

import numpy as np

from spectraplex.core.exceptions import InputError, MessagePart, Parameter
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import check_number
from spectraplex.psd.algebra import real_inner_product
from spectraplex.psd.completion.labels import LabeledMatrix
from spectraplex.psd.completion.problem import Bounds


@dataclass(frozen=True, eq=False)
class RepairSpecification:
    """The validated arguments of `complete_psd`, in the user's units.

    Attributes:
        target: The entries, with zeros where they are missing or have weight zero.
        weights: At most one, and zero at the missing entries and for an infinite weight.
        is_unweighted: Whether every entry off the diagonal is free, with weight one.
    """

    matrix: LabeledMatrix
    target: np.ndarray
    weights: np.ndarray
    fixed: np.ndarray
    bounds: Bounds | None
    is_unweighted: bool

    @functools.cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum()) or 1.0

    def compute_objective(self, entries: np.ndarray) -> float:
        """Return half the weighted mean of the squared changes."""
        change = entries - self.target
        return real_inner_product(self.weights * change, change) / (2 * self.total_weight)


def create_specification(
    matrix: LabeledMatrix,
    weights: DataLike | None,
    keep_diagonal: bool,
    fixed: DataLike | None,
    lower: DataLike | None,
    upper: DataLike | None,
) -> RepairSpecification:
    is_known = ~np.isnan(matrix.entries)
    is_fixed = np.diag(is_known.diagonal() & bool(keep_diagonal))
    if fixed is not None:
        mask = np.nan_to_num(matrix.align("fixed", fixed), nan=0)
        _check_entries(matrix, "fixed", mask, (mask != 0) & (mask != 1), "use True or False")
        _check_entries(
            matrix, "fixed", mask, (mask == 1) & ~is_known, "a missing entry cannot be fixed"
        )
        is_fixed |= (mask + mask.T) > 0
    values = is_known
    if weights is not None:
        values = matrix.align("weights", weights)
        invalid = (np.isnan(values) & is_known) | (values < 0)
        _check_entries(matrix, "weights", values, invalid, "use a number >= 0")
        values = np.where(is_known, values / 2 + values.T / 2, 0)
        if not values.any():
            raise InputError(
                "every known entry has weight zero; make some ", Parameter("weights"), " positive"
            )
        is_fixed |= np.isinf(values)
        values[np.isinf(values)] = 0
        values /= values.max() or 1
        # A fixed diagonal entry counts in the mean that the objective takes.
        values += np.diag(is_fixed.diagonal() & (values.diagonal() == 0))
    is_unweighted = weights is None and fixed is None and bool(is_known.all())
    target = (
        matrix.entries if is_unweighted else np.where(is_fixed | (values > 0), matrix.entries, 0)
    )
    bounds = None
    if lower is not None or upper is not None:
        bounds = _validate_bounds(matrix, lower, upper, is_fixed)
    return RepairSpecification(matrix, target, values, is_fixed, bounds, is_unweighted)


def _validate_bounds(
    matrix: LabeledMatrix, lower: DataLike | None, upper: DataLike | None, is_fixed: np.ndarray
) -> Bounds:
    if matrix.entries.dtype.kind == "c":
        raise InputError(Parameter("lower"), " and ", Parameter("upper"), " require a real matrix")
    lower_bound = _align_bound(matrix, "lower", lower, -np.inf)
    upper_bound = _align_bound(matrix, "upper", upper, np.inf)
    bounds = Bounds(np.maximum(lower_bound, lower_bound.T), np.minimum(upper_bound, upper_bound.T))
    is_empty = (bounds.lower > bounds.upper) | (bounds.lower == np.inf)
    _check_entries(
        matrix, "lower", bounds.lower, is_empty, "it must be less than ", Parameter("upper")
    )
    _check_entries(matrix, "upper", bounds.upper, bounds.upper == -np.inf, "use NaN for no bound")
    for name, bound, excluded in [
        ("lower", bounds.lower, matrix.entries < bounds.lower),
        ("upper", bounds.upper, matrix.entries > bounds.upper),
    ]:
        _check_entries(
            matrix, name, bound, excluded & is_fixed, "it excludes the fixed value of that entry"
        )
    return bounds


def _align_bound(
    matrix: LabeledMatrix, name: str, bound: DataLike | None, default: float
) -> np.ndarray:
    """A number bounds the entries off the diagonal. NaN and None mean no bound."""
    if bound is None or np.isscalar(bound):
        if bound is not None and bound != default:
            check_number(name, bound, lower=-np.inf)
        values = np.full(matrix.entries.shape, default if bound is None else bound, float)
        np.fill_diagonal(values, default)
        return values
    values = matrix.align(name, bound)
    return np.where(np.isnan(values), default, values)


def _check_entries(
    matrix: LabeledMatrix, name: str, values: np.ndarray, invalid: np.ndarray, *hint: MessagePart
) -> None:
    if invalid.any():
        row, column = np.argwhere(invalid)[0]
        entry = matrix.describe_entry(row, column)
        raise InputError(Parameter(name), f" is {values[row, column]:g} at {entry}; ", *hint)
