"""A fit with `parameter_features`: convex in the variables for every value of the parameters."""

from dataclasses import replace

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.convex.definition import ParameterBasis, QuadraticTerm
from spectraplex.convex.features.assembly import assemble_fit, compute_error_inflation
from spectraplex.convex.features.basis_selection import (
    ParametricSample,
    fit_quadratic_term,
    select_basis,
)
from spectraplex.convex.features.feature_map import ParameterFeatureMap, create_feature_map
from spectraplex.convex.features.subproblem import (
    FitProcedure,
    parse_variable_limits,
    replace_limits,
    take_features,
)
from spectraplex.convex.fit import ConvexFit
from spectraplex.convex.model.domain import Domain
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.preprocessing.dataset import Dataset, ValidatedRows
from spectraplex.convex.preprocessing.roles import FeatureRoles
from spectraplex.convex.preprocessing.subsample import draw_subsample
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.statistics import compute_column_statistics
from spectraplex.core.exceptions import InputError, Message, Parameter


def fit_with_parameters(
    roles: FeatureRoles, fit_expanded: FitProcedure, rows: ValidatedRows, settings: FitSettings
) -> ConvexFit:
    """Choose a basis φ(θ), and fit an ordinary function of the rows (z, 1) ⊗ φ(θ).

    A quadratic term Q(θ) = Σ φₖ(θ)Qₖ comes from a linear regression, and the blocks then fit the
    remainder. A search keeps it if that predicts better than blocks alone.
    """
    model = _ParametricModel(rows, roles, settings, fit_expanded)
    if not settings.allows_quadratic or not len(model.free) or model.is_relative:
        if settings.quadratic and model.is_relative:
            raise InputError(
                Parameter("quadratic", True), " with ", Parameter("parameter_features"),
                " requires an additive loss; omit it, or use ", Parameter("log", "y"),
            )  # fmt: skip
        return model.combine(model.fit_remainder(None), None)
    quadratic, quadratic_error = model.estimate_quadratic()
    inflation = model.quadratic_inflation
    if settings.quadratic or quadratic_error < 1e-6 * model.statistics.std[-1]:
        return model.combine(model.fit_remainder(quadratic), quadratic)
    fit = model.fit_remainder(None)
    if inflation * quadratic_error < (error := _get_error(fit, settings)):
        rival = model.fit_remainder(quadratic)
        if settings.max_error is not None or inflation * _get_error(rival, settings) < error:
            return model.combine(rival, quadratic)
    return model.combine(fit, None)


class _ParametricModel:
    """The basis and the feature map of one fit."""

    def __init__(
        self, rows: ValidatedRows, roles: FeatureRoles, settings: FitSettings, fit: FitProcedure
    ) -> None:
        self.rows = rows
        self.roles = roles
        self.settings = settings
        self.fit = fit
        self.is_relative = settings.create_objective().loss.is_relative
        self.statistics = statistics = compute_column_statistics(rows.backend)
        self.keyed, _ = draw_subsample(rows.backend, statistics, pool_targets=False)
        variables, parameters = roles.variables, roles.parameters
        center = statistics.mean[variables] * settings.fit_intercept
        scale = np.hypot(statistics.std[variables], statistics.mean[variables] - center)
        scale[scale == 0] = 1.0
        self.transform = np.vstack([np.diag(1 / scale), -center / scale])
        _, X, y, weights, *_ = self.keyed
        roots = np.sqrt(weights) / (y if self.is_relative else 1.0)
        y = y if self.is_relative else y - statistics.mean[-1]
        self.sample = ParametricSample(
            (X[:, variables] - center) / scale, X[:, parameters], y, roots / np.linalg.norm(roots)
        )
        bounds = statistics.lower[parameters], statistics.upper[parameters]
        with limit_blas_threads():
            self.basis = select_basis(
                self.sample, ParameterBasis(tuple(parameters), *bounds, np.empty(0))
            )
        lower, upper = parse_variable_limits(settings, roles, rows.feature_names)
        limits = lower[variables], upper[variables]
        self.free = np.flatnonzero(~np.isfinite(limits).any(axis=0))
        self.map = create_feature_map(
            variables, center, self.basis, limits, bool(settings.fit_intercept)
        )
        count = len(self.basis.exponents) * len(self.free) * (len(self.free) + 1) // 2
        self.quadratic_inflation = compute_error_inflation(count, len(y))
        settings.check_limits(self.map.matrix.shape[1])

    def estimate_quadratic(self) -> tuple[QuadraticTerm, float]:
        """Return Q(θ), and the estimated error of its sum with an affine function."""
        with limit_blas_threads():
            term = fit_quadratic_term(self.sample, self.basis, self.free, self.transform)
            added = len(self.map.basis.exponents) - len(term.matrices)
            term = term._replace(matrices=np.pad(term.matrices, [(0, added), (0, 0), (0, 0)]))
            rows = _expand_remainder(self.keyed.rows, self.map, self._create_function(None, term))
            design = self.sample.root_weights[:, None] * np.c_[rows.X, np.ones(len(rows.y))]
            target = self.sample.root_weights * rows.y
            error = np.linalg.norm(design @ np.linalg.lstsq(design, target)[0] - target)
        return term, float(error) * compute_error_inflation(design.shape[1], len(target))

    def fit_remainder(self, quadratic: QuadraticTerm | None) -> ConvexFit:
        known = quadratic and self._create_function(None, quadratic)
        backend = self.rows.backend.derive(_expand_remainder, self.map, known)
        settings = replace_limits(self.settings, self.map.lower, self.map.upper)
        rows = ValidatedRows(backend, None, self.rows.target_name)
        basis_size = len(self.map.basis.exponents)
        return self.fit(rows, replace(settings, quadratic=False, basis_size=basis_size))

    def combine(self, fit: ConvexFit, quadratic: QuadraticTerm | None) -> ConvexFit:
        variables = self.rows.backend.derive(take_features, self.roles.variables)
        function = self._create_function(fit.function, quadratic).replace(
            log=self.settings.log,
            feature_names=self.rows.feature_names,
            domain=Domain.from_backend(variables, compute_column_statistics(variables)),
        )
        shape = fit.report.shape._replace(quadratic_rank=len(self.free) if quadratic else 0)
        inflation = self.quadratic_inflation if quadratic else 1.0
        fit = assemble_fit(fit, function, self.rows.backend, self.keyed, inflation)
        trials = [replace(t, shape=shape) if t.chosen else t for t in fit.report.search]
        return fit._replace(
            report=replace(fit.report, shape=shape, search=tuple(trials)),
            shape_warning=fit.shape_warning and self._describe_shape_violation(function),
        )

    def _describe_shape_violation(self, function: SpectrahedralFunction) -> Message:
        variables = ", ".join(map(function.describe_feature, self.roles.variables))
        return Message(
            f"for fixed parameters, the data are not {function.curvature} in {variables}; check ",
            Parameter("curvature"),
            ", or add a feature to ",
            Parameter("parameter_features"),
        )

    def _create_function(
        self, expanded: SpectrahedralFunction | None, quadratic: QuadraticTerm | None
    ) -> SpectrahedralFunction:
        """Return `expanded` plus `quadratic`, as a function of the unexpanded rows."""
        blocks = expanded.blocks if expanded else np.zeros((1, len(self.map.lower) + 1, 1, 1, 1))
        return SpectrahedralFunction(
            self.map.convert_blocks(blocks),
            curvature=self.settings.curvature,
            temperatures=expanded.temperatures if expanded else None,
            target_name=self.rows.target_name,
            quadratic=quadratic,
            basis=self.map.basis,
        )


def _expand_remainder(
    rows: Dataset, feature_map: ParameterFeatureMap, known: SpectrahedralFunction | None
) -> Dataset:
    expanded = feature_map.expand(rows)
    return expanded._replace(y=rows.y - known.evaluate_encoded(rows.X, 1)) if known else expanded


def _get_error(fit: ConvexFit, settings: FitSettings) -> float:
    """Return the estimated error on new rows, or else the training error, in units of the loss."""
    report = fit.report
    training_error = report.relative_rms_error if settings.log_y else report.rms_error
    return float(np.fmax(report.estimated_error or np.nan, training_error or 0.0))
