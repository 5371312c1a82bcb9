"""Parsing the settings `monotone` and `lipschitz` into limits on each partial derivative."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import find_column, quote_name

_DIRECTIONS = {"increasing": 1, "decreasing": -1}


def parse_slope_limits(
    monotone: object, lipschitz: object, feature_count: int, names: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limit of each slope, shape (d,) each, infinite where free."""
    lower = np.full(feature_count, -np.inf)
    upper = np.full(feature_count, np.inf)
    for index, limit in _expand_setting(lipschitz, "lipschitz", feature_count, names):
        if not isinstance(limit, Real) or not float(limit) >= 0:
            raise InputError(
                Parameter("lipschitz"), f" contains {quote_name(limit)}; use a number >= 0"
            )
        lower[index] = -float(limit)
        upper[index] = float(limit)
    for index, value in _expand_setting(monotone, "monotone", feature_count, names):
        direction = _DIRECTIONS.get(value) if isinstance(value, str) else value
        if not isinstance(direction, Real) or direction not in (1, 0, -1):
            raise InputError(
                Parameter("monotone"),
                f' contains {quote_name(value)}; use "increasing" or 1, "decreasing" or -1, or 0 '
                "for a free feature",
            )
        if direction:
            (lower if direction == 1 else upper)[index] = 0.0
    return lower, upper


def find_feature(
    key: object, parameter: str, feature_count: int, names: Sequence[str] | None
) -> int:
    """Return the index of the feature that `parameter` refers to by name or index."""
    if isinstance(key, Integral) and 0 <= int(key) < feature_count:
        return int(key)
    if isinstance(key, str | Integral) and names is not None:
        try:
            return find_column(str(key), names)
        except ValueError as error:
            raise InputError("in ", Parameter(parameter), f", {error}") from None
    raise InputError(
        Parameter(parameter),
        f" names the feature {quote_name(key)}, which X does not have; use indices from 0 to "
        f"{feature_count - 1}, or fit a DataFrame and use its column names",
    )


def _expand_setting(
    setting: object, parameter: str, feature_count: int, names: Sequence[str] | None
) -> list[tuple[int, object]]:
    """Return (feature index, value) pairs from a scalar, a sequence, a mapping or a Series."""
    if hasattr(setting, "items"):
        pairs = [(find_feature(k, parameter, feature_count, names), v) for k, v in setting.items()]
    elif (values := np.asarray(setting, dtype=object)).ndim == 0:
        pairs = [(index, setting) for index in range(feature_count)]
    elif len(values) == feature_count:
        pairs = list(enumerate(values))
    else:
        raise InputError(
            Parameter(parameter),
            f" has {len(values)} values, but there are {feature_count} features; give one for "
            "each, or one for all",
        )
    return [(index, value) for index, value in pairs if value is not None]
