"""Restricting rows and settings to some of the features."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from spectraplex.convex.fit import ConvexFit
from spectraplex.convex.preprocessing.dataset import Dataset, ValidatedRows
from spectraplex.convex.preprocessing.roles import FeatureRoles
from spectraplex.convex.preprocessing.slope_limits import parse_slope_limits
from spectraplex.convex.settings import FitSettings
from spectraplex.core.exceptions import InputError, Parameter

type FitProcedure = Callable[[ValidatedRows, FitSettings], ConvexFit]


def parse_variable_limits(
    settings: FitSettings, roles: FeatureRoles, names: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's slope limits. A scalar setting applies to the variables only."""
    others = roles.parameters + roles.linear
    count = len(roles.variables) + len(others)
    lower, upper = parse_slope_limits(settings.monotone, settings.lipschitz, count, names)
    for name in ("monotone", "lipschitz"):
        setting = getattr(settings, name)
        if np.ndim(setting) == 0 and not hasattr(setting, "items"):
            continue
        monotone, lipschitz = (setting, None) if name == "monotone" else (None, setting)
        if np.isfinite(parse_slope_limits(monotone, lipschitz, count, names))[:, others].any():
            raise InputError(
                Parameter(name), " limits a linear or parameter feature; remove that entry"
            )
    lower[others] = -np.inf
    upper[others] = np.inf
    return lower, upper


def replace_limits(settings: FitSettings, lower: np.ndarray, upper: np.ndarray) -> FitSettings:
    """Return the settings for features with these slope limits."""
    monotone = ((lower == 0).astype(int) - (upper == 0)).tolist()
    lipschitz = [limit if limit < np.inf else None for limit in np.maximum(-lower, upper).tolist()]
    return dataclasses.replace(settings, monotone=monotone, lipschitz=lipschitz)


def take_features(rows: Dataset, indices: list[int]) -> Dataset:
    return rows._replace(X=rows.X[:, indices].copy())
