"""A fit with `linear_features`, by alternating between them and the other features."""

import dataclasses

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.convex.definition import CategoricalFeature, LinearFeature
from spectraplex.convex.features.assembly import assemble_fit, compute_error_inflation
from spectraplex.convex.features.partial_regression import (
    MAX_BASIS_COLUMNS,
    LinearDesign,
    NuisanceBasis,
    PartialEstimate,
    estimate_coefficients,
)
from spectraplex.convex.features.subproblem import (
    FitProcedure,
    parse_variable_limits,
    replace_limits,
)
from spectraplex.convex.fit import ConvexFit, LinearCoefficients
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.objective.losses import (
    HuberRegressionLoss,
    RegressionLoss,
    SquaredErrorLoss,
    create_loss,
)
from spectraplex.convex.preprocessing.dataset import Dataset, ValidatedRows
from spectraplex.convex.preprocessing.roles import FeatureRoles
from spectraplex.convex.preprocessing.subsample import draw_subsample
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.statistics import ColumnStatistics, compute_column_statistics
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import quote_name

MAX_ALTERNATIONS = 12
# The alternation ends when no coefficient moves by more than this many standard errors. A search
# repeats its discrete choices in each round, so it cannot settle as closely as a fixed structure.
SEARCH_TOLERANCE = 0.3
FIXED_TOLERANCE = 0.01

type LinearTerms = list[LinearFeature | CategoricalFeature]


def fit_with_linear_features(
    roles: FeatureRoles, fit_others: FitProcedure, rows: ValidatedRows, settings: FitSettings
) -> ConvexFit:
    """Fit y = f(other features) + linear terms, or f·exp(linear terms) under a relative loss."""
    model = _PartiallyLinearModel(rows, roles, settings, fit_others)
    # The coefficients describe the bulk of the rows. A bound or a largest error applies after them.
    is_minimax = settings.max_error is not None or settings.loss == "minimax"
    loss_name = "squared" if is_minimax else settings.loss
    central = dataclasses.replace(model.settings, bound=None, max_error=None, loss=loss_name)
    tolerance = SEARCH_TOLERANCE if settings.searching else FIXED_TOLERANCE
    coefficients = model.estimate_linear(None, np.zeros(model.design.column_count)).coefficients
    previous_change = np.inf
    for remaining in reversed(range(MAX_ALTERNATIONS)):
        fit = model.fit_others(coefficients, central)
        estimate = model.estimate_linear(fit.function, coefficients)
        steps = abs(estimate.coefficients - coefficients)
        change = steps.max(initial=0)
        is_settled = not (steps > tolerance * estimate.std + 1e-9 * model.target_scale).any()
        if is_settled or change > 0.8 * previous_change or not remaining:
            break
        coefficients = estimate.coefficients
        previous_change = change
    if central != model.settings:
        fit = model.fit_others(coefficients, model.settings)
    return model.combine(fit, estimate._replace(coefficients=coefficients))


class _PartiallyLinearModel:
    """The data of the two alternating steps."""

    def __init__(
        self, rows: ValidatedRows, roles: FeatureRoles, settings: FitSettings, fit: FitProcedure
    ) -> None:
        self.rows = rows
        self.roles = roles
        self.fit = fit
        self.others = sorted(roles.variables + roles.parameters)
        lower, upper = parse_variable_limits(settings, roles, rows.feature_names)
        self.settings = replace_limits(settings, lower[self.others], upper[self.others])
        self.is_relative = settings.create_objective().loss.is_relative
        self.statistics = compute_column_statistics(rows.backend)
        self.keyed, _ = draw_subsample(rows.backend, self.statistics, pool_targets=False)
        self.target_scale = 1.0 if self.is_relative else self.statistics.std[-1]
        self.counts = dict(zip(roles.levels, rows.backend.sum(_count_levels, roles), strict=True))
        has_constant = bool(settings.fit_intercept) or self.is_relative
        self.design = _create_design(roles, self.statistics, self.counts, has_constant)
        self.residual_rows = self.statistics.row_count - self.design.column_count
        self.quantiles = np.quantile(self.keyed.X[:, self.others], np.linspace(0, 1, 33), axis=0).T

    def estimate_linear(
        self, function: SpectrahedralFunction | None, start: np.ndarray
    ) -> PartialEstimate:
        settings = self.settings
        structure = settings.smallest_structure
        is_plain = not (settings.searching or self.roles.parameters or structure.quadratic_rank)
        parameter_count = structure.n_entries * (len(self.others) + 1)
        basis = NuisanceBasis(
            list(self.others),
            self.quantiles,
            self.is_relative,
            bool(settings.fit_intercept),
            min(self.residual_rows // 5, MAX_BASIS_COLUMNS),
            function.in_logs() if function else None,
            is_plain
            and not (function and function.quadratic_term)
            and (structure.size == 1 or 2 * parameter_count < self.residual_rows),
        )
        estimate = estimate_coefficients(
            self.rows.backend,
            self.statistics.row_count,
            self.design,
            basis,
            self._get_loss(),
            start,
        )
        if not np.isinf(estimate.std).any():
            return estimate
        label = self._list_labels()[np.isinf(self._expand(estimate.std)).argmax()]
        raise InputError(
            f"the coefficient of {quote_name(label)} is not determined, because its column is "
            "constant or a combination of other features; remove it from X and from ",
            Parameter("linear_features"),
        )

    def fit_others(self, coefficients: np.ndarray, settings: FitSettings) -> ConvexFit:
        terms = self._create_terms(coefficients)
        backend = self.rows.backend.derive(_remove_terms, terms, self.others, self.is_relative)
        names = self.rows.feature_names
        names = names and tuple(names[index] for index in self.others)
        return self.fit(ValidatedRows(backend, names, self.rows.target_name), settings)

    def combine(self, fit: ConvexFit, estimate: PartialEstimate) -> ConvexFit:
        basis = fit.function.basis
        terms = self._create_terms(estimate.coefficients)
        function = fit.function.replace(
            feature_names=self.rows.feature_names,
            basis=basis and basis._replace(indices=tuple(self.roles.parameters)),
            linear=terms,
            multiplicative=self.is_relative,
        )
        inflation = compute_error_inflation(self.design.column_count, self.statistics.row_count)
        fit = assemble_fit(fit, function, self.rows.backend, self.keyed, inflation)
        observed = [self._drop_empty_levels(term) for term in terms]
        return fit._replace(
            function=function.replace(linear=observed),
            linear=LinearCoefficients(self._list_labels(), *map(self._expand, estimate)),
        )

    def _get_loss(self) -> RegressionLoss:
        settings = self.settings
        if settings.loss == "auto" and settings.searching:
            return HuberRegressionLoss(threshold=5.0)  # least squares, but for gross outliers
        loss = create_loss(settings.loss_name, settings.quantile)
        return SquaredErrorLoss() if loss.is_relative or loss.is_maximum else loss

    def _create_terms(self, coefficients: np.ndarray) -> LinearTerms:
        design = self.design
        lower, upper = self.statistics.lower, self.statistics.upper
        padded = np.append(coefficients, 0.0)
        terms: LinearTerms = [
            LinearFeature(index, coefficient / scale, lower[index], upper[index])
            for index, coefficient, scale in zip(design.numeric, padded, design.scale, strict=False)
        ]
        terms += [
            CategoricalFeature(index, self.roles.levels[index], padded[columns])
            for index, columns in design.level_columns.items()
        ]
        return sorted(terms, key=lambda term: term.index)

    def _drop_empty_levels[Term](self, term: Term) -> Term | CategoricalFeature:
        """Drop the levels that occur only in rows of zero weight."""
        if not isinstance(term, CategoricalFeature):
            return term
        indices = np.flatnonzero(self.counts[term.index])
        levels = tuple(term.levels[index] for index in indices)
        return CategoricalFeature(term.index, levels, term.offsets[indices])

    def _expand(self, values: np.ndarray) -> np.ndarray:
        """Return one raw value for each label, from one for each column of the design."""
        terms = map(self._drop_empty_levels, self._create_terms(values))
        return np.hstack(
            [t.coefficient if isinstance(t, LinearFeature) else t.offsets for t in terms]
        )

    def _list_labels(self) -> list[str]:
        names = self.rows.feature_names
        labels = []
        for index in self.roles.linear:
            name = names[index] if names else f"x{index}"
            if index in self.counts:
                levels = np.array(self.roles.levels[index], dtype=object)[self.counts[index] > 0]
                labels += [f"{name}[{level}]" for level in levels]
            else:
                labels.append(name)
        return labels


def _create_design(
    roles: FeatureRoles,
    statistics: ColumnStatistics,
    counts: dict[int, np.ndarray],
    has_constant: bool,
) -> LinearDesign:
    """Each categorical feature's first level is its reference, once the model has a constant."""
    numeric = [index for index in roles.linear if index not in counts]
    center = statistics.mean[numeric] * has_constant
    scale = np.hypot(statistics.std[numeric], statistics.mean[numeric] - center)
    column_count = len(numeric)
    level_columns = {}
    for index, level_counts in counts.items():
        levels = np.flatnonzero(level_counts)[int(has_constant) :]
        level_columns[index] = np.full(len(level_counts), -1)
        level_columns[index][levels] = column_count + np.arange(len(levels))
        column_count += len(levels)
        has_constant = True
    return LinearDesign(numeric, center, scale + (scale == 0), level_columns, column_count)


def _count_levels(rows: Dataset, roles: FeatureRoles) -> tuple[np.ndarray, ...]:
    return tuple(
        np.bincount(to_host(rows.X[:, index]).astype(int), minlength=len(levels))
        for index, levels in roles.levels.items()
    )


def _remove_terms(
    rows: Dataset, terms: LinearTerms, others: list[int], is_relative: bool
) -> Dataset:
    offsets = sum(term.compute_offsets(rows.X[:, term.index]) for term in terms)
    y = rows.y * np.exp(-offsets) if is_relative else rows.y - offsets
    return Dataset(rows.X[:, others].copy(), y, rows.weights)
