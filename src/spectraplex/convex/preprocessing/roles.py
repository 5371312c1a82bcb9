"""The role of each feature: a variable, a parameter, or a linear or categorical feature."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spectraplex.backends.cuda import is_on_device
from spectraplex.backends.sources import is_dask
from spectraplex.convex.definition import factorize_levels, format_level
from spectraplex.convex.preprocessing.slope_limits import find_feature
from spectraplex.convex.settings import FitSettings
from spectraplex.core import arrays
from spectraplex.core.exceptions import InputError, MessagePart, Parameter
from spectraplex.core.labels import get_column_names
from spectraplex.core.typing import DataLike

if TYPE_CHECKING:
    import pandas as pd

MAX_PARAMETER_FEATURES = 10
# Their normal equations are dense: 200 MB at this limit.
MAX_LEVELS = 5_000


class FeatureRoles(NamedTuple):
    """Column indices in increasing order, and the levels of each categorical linear feature."""

    variables: list[int]
    parameters: list[int]
    linear: list[int]
    levels: dict[int, tuple[str, ...]]

    def encode(self, X: DataLike) -> DataLike:
        """Replace each categorical value by its level's index, or by NaN if it is missing."""
        if not self.levels:
            return X
        frame = _to_frame(X).copy(deep=False)
        for index, levels in self.levels.items():
            codes, values = frame.iloc[:, index].factorize()
            known = {level: code for code, level in enumerate(levels)}
            indices = np.array([*(known[format_level(value)] for value in values), np.nan])
            frame.isetitem(index, indices[codes])
        return frame if get_column_names(X) else frame.to_numpy()


def assign_roles(X: Any, settings: FitSettings) -> FeatureRoles | None:
    """Return None if every feature is a variable."""
    if settings.linear_features is None and settings.parameter_features is None:
        return None
    X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
    if len(X.shape) != 2:
        arrays.as_matrix(X)  # raises
    count = X.shape[1]
    names = get_column_names(X)
    linear = _find_features(settings.linear_features, "linear_features", count, names)
    parameters = _find_features(settings.parameter_features, "parameter_features", count, names)
    both: list[MessagePart] = [
        Parameter("linear_features"),
        " and ",
        Parameter("parameter_features"),
    ]
    variables = [index for index in range(count) if index not in linear + parameters]
    if shared := set(linear) & set(parameters):
        raise InputError(*both, f" both name feature {min(shared)}; remove it from one of them")
    if not variables:
        raise InputError(*both, " leave no feature to be convex in; remove at least one")
    if len(parameters) > MAX_PARAMETER_FEATURES:
        raise InputError(
            Parameter("parameter_features"),
            f" has {len(parameters)} features, and the limit is {MAX_PARAMETER_FEATURES}; move "
            "some to ",
            Parameter("linear_features"),
        )
    levels = {index: found for index in linear if (found := _find_levels(X, index))}
    if (level_count := sum(map(len, levels.values()))) > MAX_LEVELS:
        raise InputError(
            Parameter("linear_features"),
            f" has {level_count:,} levels, and the limit is {MAX_LEVELS:,}; merge rare levels, or "
            "convert a column of numbers from text",
        )
    return FeatureRoles(variables, parameters, linear, levels) if linear or parameters else None


def _find_features(keys: Any, parameter: str, count: int, names: Sequence[str] | None) -> list[int]:
    keys = [] if keys is None else [keys] if np.ndim(keys) == 0 else keys
    return sorted({find_feature(key, parameter, count, names) for key in keys})


def _find_levels(X: Any, index: int) -> tuple[str, ...]:
    """Return the ordered levels of a text or categorical column, and () for a numeric one."""
    import pandas as pd

    if is_on_device(X) or getattr(getattr(X, "dtype", None), "kind", "O") in "fiub":
        return ()
    column = (X if is_dask(X) else _to_frame(X)).iloc[:, [index]]
    if pd.api.types.is_numeric_dtype(dtype := column.dtypes.iloc[0]):
        return ()
    values = column.drop_duplicates()
    values = (values.compute() if is_dask(X) else values).iloc[:, 0].dropna()
    if dtype == "category":
        return tuple(dict.fromkeys(map(format_level, values.sort_values())))
    return factorize_levels(values)[0] if any(isinstance(value, str) for value in values) else ()


def _to_frame(X: Any) -> pd.DataFrame:
    import pandas as pd

    if hasattr(type(X), "to_pandas"):
        return X.to_pandas()
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X, dtype=object))
