"""The entry point of a convex fit: load the rows, and compose the procedure for the settings.

Linear features are removed from the target, parameter features are expanded into columns, and the
remaining ordinary problem goes to the minimax fit or to the fit of a mean loss.
"""

import dataclasses
import functools
import time

import numpy as np

from spectraplex.convex.features.linear import fit_with_linear_features
from spectraplex.convex.features.parametric import fit_with_parameters
from spectraplex.convex.features.subproblem import FitProcedure
from spectraplex.convex.fit import ConvexFit, fit_function
from spectraplex.convex.minimax.fit import fit_minimax
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.preprocessing.dataset import ValidatedRows, load_rows
from spectraplex.convex.preprocessing.roles import FeatureRoles, assign_roles
from spectraplex.convex.preprocessing.training_data import preprocess_data
from spectraplex.convex.selection.outliers import remove_feature_outliers
from spectraplex.convex.settings import FitSettings
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.typing import DataLike


def fit_model(
    X: DataLike,
    y: DataLike,
    weights: DataLike | None,
    settings: FitSettings,
    init: SpectrahedralFunction | None,
    verbose: bool | None,
) -> ConvexFit:
    start_time = time.perf_counter()
    roles = assign_roles(X, settings)
    rows = load_rows(X, y, weights, settings, roles)
    fit: FitProcedure = functools.partial(_fit_ordinary, init, verbose)
    if roles is None:
        return fit(rows, settings)
    if init is not None:
        raise InputError(
            Parameter("init"), " cannot be combined with ", Parameter("linear_features"), " or ",
            Parameter("parameter_features"), "; omit it",
        )  # fmt: skip
    if roles.parameters:
        fit = functools.partial(fit_with_parameters, _drop_linear(roles), fit)
    if roles.linear:
        fit = functools.partial(fit_with_linear_features, roles, fit)
    # A sentinel would decide a parameter's range or a linear coefficient, so it is removed first.
    removed = np.empty(0, int)
    if (
        settings.searching
        and settings.loss == "auto"
        and not (settings.bound or settings.max_error)
    ):
        free = dataclasses.replace(settings, monotone=None, lipschitz=None)
        rows, removed = remove_feature_outliers(rows, preprocess_data(rows, free))
    result = fit(rows, dataclasses.replace(settings, linear_features=None, parameter_features=None))
    later = np.array(result.report.outlier_indices, int)
    later += (removed - np.arange(len(removed))).searchsorted(later, "right")
    report = dataclasses.replace(
        result.report,
        outlier_indices=tuple(np.union1d(removed, later).tolist()),
        seconds=time.perf_counter() - start_time,
    )
    return result._replace(report=report)


def _fit_ordinary(
    init: SpectrahedralFunction | None,
    verbose: bool | None,
    rows: ValidatedRows,
    settings: FitSettings,
) -> ConvexFit:
    is_minimax = settings.max_error is not None or settings.loss == "minimax"
    return (fit_minimax if is_minimax else fit_function)(rows, settings, init, verbose)


def _drop_linear(roles: FeatureRoles) -> FeatureRoles:
    """Return the roles among the columns that remain without the linear features."""
    remaining = sorted(roles.variables + roles.parameters)
    variables, parameters = ([remaining.index(i) for i in indices] for indices in roles[:2])
    return FeatureRoles(variables, parameters, [], {})
