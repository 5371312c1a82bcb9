"""Validation of scalar parameters. Every estimator and public function uses these checks.

Each check takes `allow`, the special values that are also valid, such as None or "auto".
"""

import contextlib
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import NoReturn

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import quote_name

type RandomState = int | np.random.Generator | np.random.RandomState | None
type SpecialValues = Sequence[str | bool | None]


def check_integer(
    name: str, value: object, *, lower: int = 1, upper: int | None = None, allow: SpecialValues = ()
) -> None:
    """Require an integer, not a bool, in [lower, upper]."""
    if _is_among(value, allow):
        return
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not lower <= value <= (math.inf if upper is None else upper):  # type: ignore[operator]
        bounds = f">= {lower}" if upper is None else f"from {lower} to {upper:,}"
        raise_invalid_parameter(name, value, f"an integer {bounds}", allow)


def check_number(
    name: str,
    value: object,
    *,
    lower: float = 0.0,
    upper: float = math.inf,
    strict: bool = False,
    allow: SpecialValues = (),
) -> None:
    """Require a finite real number in [lower, upper], or in (lower, upper) if `strict`."""
    if _is_among(value, allow):
        return
    number = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            number = float(value)
    if math.isfinite(number) and (lower < number < upper if strict else lower <= number <= upper):
        return
    equal = "" if strict else "="
    bounds = f">{equal} {lower:g}" + (f" and <{equal} {upper:g}" if upper < math.inf else "")
    raise_invalid_parameter(name, value, f"a finite number {bounds}", allow)


def check_boolean(name: str, value: object, *, allow: SpecialValues = ()) -> None:
    """Require True or False. NumPy's booleans count, and so do 1 and 0."""
    is_boolean = isinstance(value, Integral | np.bool_) and value in (0, 1)
    if not is_boolean and not _is_among(value, allow):
        raise_invalid_parameter(name, value, "True or False", allow)


def check_choice(name: str, value: object, choices: SpecialValues) -> None:
    """Require one of `choices`."""
    if not _is_among(value, choices):
        raise_invalid_parameter(name, value, f"one of {', '.join(map(_format_value, choices))}")


def check_stopping_rule(tol: object, max_iter: object) -> None:
    """Require `tol` >= 0 and `max_iter` >= 1. With tol=0 a solver runs until it stalls."""
    check_number("tol", tol)
    check_integer("max_iter", max_iter)


def create_generator(random_state: RandomState) -> np.random.Generator:
    """Return the generator for a `random_state` parameter."""
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        expected = "an integer >= 0, a NumPy Generator or RandomState"
        raise_invalid_parameter("random_state", random_state, expected, [None])


def raise_invalid_parameter(
    name: str, value: object, expected: str, allow: SpecialValues = ()
) -> NoReturn:
    """Raise InputError for `name=value`, which must be `expected` or one of `allow`."""
    alternatives = "".join(f", or {_format_value(special)}" for special in allow)
    raise InputError(Parameter(name, value), f" is invalid; it must be {expected}{alternatives}")


def _is_among(value: object, choices: SpecialValues) -> bool:
    return isinstance(value, str | bool | np.bool_ | None) and value in choices


def _format_value(value: object) -> str:
    return quote_name(value) if isinstance(value, str) else str(value)
