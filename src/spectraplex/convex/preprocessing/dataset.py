"""Training rows, and their validation."""

from typing import NamedTuple

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.sources import create_backend
from spectraplex.convex.objective.losses import LOSSES
from spectraplex.convex.preprocessing.roles import FeatureRoles
from spectraplex.convex.settings import FitSettings
from spectraplex.core import arrays
from spectraplex.core.exceptions import Message, Parameter
from spectraplex.core.labels import get_column_names
from spectraplex.core.typing import Array, DataLike

# A chunk stays in the second-level cache while NumPy works on it.
CHUNK_CELLS = 200_000


class Dataset(NamedTuple):
    """Features (n, d), targets (n,) and positive weights (n,)."""

    X: Array
    y: Array
    weights: Array


class RawSample(NamedTuple):
    """Features (n, d) and targets (n,), in raw units."""

    X: np.ndarray
    y: np.ndarray


class ValidatedRows(NamedTuple):
    """Chunks of `Dataset`, after the logarithms that `log` requests, and the columns' names."""

    backend: Backend
    feature_names: tuple[str, ...] | None
    target_name: str | None


def load_rows(
    X: DataLike,
    y: DataLike,
    weights: DataLike | None,
    settings: FitSettings,
    roles: FeatureRoles | None = None,
) -> ValidatedRows:
    backend = create_backend(
        (X, y, weights),
        check_rows,
        settings,
        roles,
        chunk_cells=CHUNK_CELLS,
        n_jobs=settings.n_jobs,
        device=settings.device,
    )
    return ValidatedRows(backend, get_column_names(X), get_target_name(y))


def check_rows(
    X: DataLike,
    y: DataLike,
    weights: DataLike | None,
    settings: FitSettings,
    roles: FeatureRoles | None,
) -> Dataset:
    """Validate the rows, take the logarithms that `log` requests, and drop zero weights."""
    names = get_column_names(X)
    target_name = get_target_name(y)
    features = arrays.as_matrix(roles.encode(X) if roles else X)
    settings.check_limits(features.shape[1])
    target = np.asarray(arrays.as_target(y, len(features)), like=features)
    frequencies = arrays.as_weights(weights, len(features))
    frequencies = np.ones_like(target) if frequencies is None else frequencies
    frequencies = np.asarray(frequencies, like=features)
    log = Parameter("log", settings.log)
    if settings.log_x:
        is_variable = np.isin(range(features.shape[1]), roles.variables) if roles else True
        is_variable = np.asarray(is_variable, like=features)
        variables = np.where(is_variable, features, 1.0)
        arrays.check_positive(
            variables, "X", _explain_positivity(log, Parameter("log", "y")), names
        )
        features = np.where(is_variable, np.log(variables), features)
    target_names = [target_name] if target_name else None
    if settings.log_y:
        reason = _explain_positivity(log, Parameter("log", "x"))
        arrays.check_positive(target, "y", reason, target_names)
        target = np.log(target)
    elif LOSSES[settings.loss_name].is_relative:
        reason = _explain_positivity(Parameter("loss", settings.loss), "another loss")
        arrays.check_positive(target, "y", reason, target_names)
    mask = slice(None) if frequencies.all() else frequencies > 0
    return Dataset(features[mask], target[mask], frequencies[mask])


def get_target_name(y: object) -> str | None:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name and hasattr(y, "to_frame") else None


def _explain_positivity(setting: Parameter, alternative: Parameter | str) -> Message:
    return Message(setting, " requires positive values; drop the row or use ", alternative)
