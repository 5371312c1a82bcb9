"""Minimax fits on all the rows, by constraint generation on a working set."""

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.minimax.band import ResidualBand
from spectraplex.convex.minimax.continuation import is_curve, minimize_largest_error
from spectraplex.convex.minimax.polyhedral import create_max_affine, generate_supporting_planes
from spectraplex.convex.minimax.search import (
    SmallestStructureSearch,
    UnreachableErrorLimit,
    search_curve,
)
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.settings import MAX_PARAMETERS, FitSettings
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.options import FitContext
from spectraplex.core.exceptions import InputError, Parameter

# The working set starts with this many rows, and each round adds at most as many.
WORKING_ROWS = 2048
# The same for a curve, whose exact algorithm takes nanoseconds for each row.
CURVE_WORKING_ROWS = 2_000_000
# The rounds end when the error on all rows is within this fraction of that on the working set.
EXCHANGE_RTOL = 2e-3
MAX_ROUNDS = 20


def fit_minimax_model(
    data: TrainingData, context: FitContext, settings: FitSettings, start: PackedModel
) -> tuple[PackedModel, list[float]]:
    """Return the model with the least largest error from `start`, and the history of that error."""
    band = ResidualBand.from_settings(settings, data.scaler, None)
    is_exact = is_curve(start.structure, len(data.scaler.center), band)
    working_set = WorkingSet(data, band, CURVE_WORKING_ROWS if is_exact else WORKING_ROWS)
    model, history = working_set.minimize_error(context, start)
    return working_set.center_model(model), history


def fit_within_tolerance(
    data: TrainingData, context: FitContext, settings: FitSettings, rng: np.random.Generator
) -> tuple[PackedModel, list[float]]:
    """Return the smallest model found whose largest error is at most `settings.max_error`."""
    band = ResidualBand.from_settings(settings, data.scaler, settings.max_error)
    is_polyhedral = settings.max_block_size == 1 and not (
        settings.allows_smoothing or settings.allows_quadratic
    )
    is_exact = is_polyhedral and is_curve(
        settings.smallest_structure, len(data.scaler.center), band
    )
    working_set = WorkingSet(data, band, CURVE_WORKING_ROWS if is_exact else WORKING_ROWS)
    # The band is narrowed for rounding, and further each time that it fails on the other rows.
    for margin in np.geomspace(1e-9, 0.3, MAX_ROUNDS):
        narrowed = band.scale(1 - margin)
        sample = working_set.sample
        try:
            if is_exact:
                model = search_curve(context, sample, narrowed)
            else:
                model = SmallestStructureSearch(context, settings, sample, narrowed, rng).run()
        except UnreachableErrorLimit as limit:
            error = limit.error
            if error and not is_exact:
                error = working_set.find_least_error(context, error)
            raise _create_tolerance_error(settings, data, band, error) from None
        model, history = working_set.minimize_error(context, model, 1.0)
        if history[-1] + data.scaler.bound_rounding_error(model.coefficients) / band.width <= 1:
            return working_set.center_model(model), history
    raise InputError(
        Parameter("max_error", settings.max_error),
        " is too close to the rounding error of the data; increase it",
    )


class WorkingSet:
    """The rows that the solver sees. Rows outside a fit's band are added until there is none."""

    def __init__(self, data: TrainingData, band: ResidualBand, batch_size: int) -> None:
        self.data = data
        self.batch_size = batch_size
        self.band = band
        # The subsample is rounded, so the first rows are drawn again, stratified by the target.
        zero = create_max_affine(np.zeros((1, data.scaler.column_count)))
        self._set_rows(*self._select_rows(zero, np.inf, -np.inf)[:2])

    def minimize_error(
        self, context: FitContext, start: PackedModel, target: float = 0.0
    ) -> tuple[PackedModel, list[float]]:
        """Return the best model on all rows, `start` included, and its error after each round.

        With a `target`, `start` is a minimax fit of the working set, and the rounds end early: when
        the target is met on all rows, or missed on the working set.
        """
        best = model = start
        history = [self.add_violating_rows(start)]
        for index in range(MAX_ROUNDS):
            is_warm = index > 0 or target > 0
            model, errors = minimize_largest_error(context, model, self.sample, self.band, is_warm)
            error = self.add_violating_rows(model)
            if error < history[-1]:
                best = model
            history.append(min(error, history[-1]))
            is_converged = history[-1] <= (1 + EXCHANGE_RTOL) * errors[-1] + 1e-12 / self.band.width
            if is_converged or history[-1] < target or 0 < target < errors[-1]:
                break
        return best, history

    def find_least_error(self, context: FitContext, error: float) -> float:
        """Raise a lower bound on every convex function's error until it holds on all rows."""
        for _ in range(MAX_ROUNDS):
            if not np.isfinite(error):
                break
            band = self.band.scale(error)
            limits = context.objective.slope_limits
            *_, (planes, factor) = generate_supporting_planes(*self.sample[:2], band, limits)
            error *= factor
            if self.add_violating_rows(create_max_affine(planes)) <= (1 + EXCHANGE_RTOL) * error:
                break
        return error

    def add_violating_rows(self, model: PackedModel) -> float:
        """Add rows whose residuals exceed the working set's range. Return the error on all rows."""
        residuals = model.predict(self.sample.X) - self.sample.y
        X, y, extremes = self._select_rows(model, residuals.min(), residuals.max())
        self._set_rows(np.vstack([self.sample.X, X]), np.append(self.sample.y, y))
        return self.band.measure_error(extremes)

    def center_model(self, model: PackedModel) -> PackedModel:
        """Shift the residuals to be symmetric about 0, as far as the band allows."""
        if not self.band.can_shift:
            return model
        extremes = self._select_rows(model, -np.inf, np.inf)[2]
        low, high = extremes.min(), extremes.max()
        scale = max(self.band.measure_error(extremes), 1.0)
        rounding = self.data.scaler.bound_rounding_error(model.coefficients)
        least = scale * self.band.lower - low + rounding
        greatest = scale * self.band.upper - high - rounding
        shift = -(low + high) / 2
        # A bound's side of the band takes precedence.
        shift = min(max(shift, least), greatest) if self.band.lower else max(shift, least)
        return model.shift(shift)

    def _select_rows(
        self, model: PackedModel, lower: float, upper: float
    ) -> tuple[np.ndarray, ...]:
        """Return X and y of rows with residuals outside [lower, upper], and the extremes."""
        parts = self.data.backend.map(_select_chunk_rows, model, lower, upper, self.batch_size)
        X, y, residuals, extremes = map(np.concatenate, zip(*parts, strict=True))
        order = _thin_rows(residuals, self.batch_size)
        return X[order], y[order], extremes

    def _set_rows(self, X: np.ndarray, y: np.ndarray) -> None:
        ones = np.ones(len(y))
        X, y, weights = map(as_read_only, (X, y, ones / len(y)))
        self.sample = Subsample(X, y, weights, ones, 0 * ones)


def _select_chunk_rows(
    rows: Dataset, model: PackedModel, lower: float, upper: float, max_count: int
) -> tuple[np.ndarray, ...]:
    residuals = to_host(model.predict(rows.X) - rows.y)
    indices = np.flatnonzero((residuals < lower) | (residuals > upper))
    indices = indices[_thin_rows(residuals[indices], max_count)]
    extremes = np.array([residuals.min(), residuals.max()])
    return to_host(rows.X[indices]), to_host(rows.y[indices]), residuals[indices], extremes


def _thin_rows(residuals: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of at most `max_count` evenly spaced quantiles, the extremes included."""
    ranks = np.linspace(0, len(residuals) - 1, min(len(residuals), max_count)).astype(int)
    return residuals.argsort()[ranks]


def _create_tolerance_error(
    settings: FitSettings, data: TrainingData, band: ResidualBand, error: float | None
) -> InputError:
    setting = Parameter("max_error", settings.max_error)
    if error is None:
        return InputError(
            setting, f" requires more than {MAX_PARAMETERS:,} parameters; increase it"
        )
    subject = f" cannot be met by any {settings.curvature} function with these settings"
    if not np.isfinite(error):
        return InputError(setting, subject, "; omit ", Parameter("bound"), ", or fit an intercept")
    ends = error * np.array([band.lower, band.upper]) * data.scaler.scale
    least = abs(ends).max()
    if settings.log_y:
        is_centered = band.can_shift and not settings.bound
        least = np.tanh(np.ptp(ends) / 2) if is_centered else abs(np.expm1(ends)).max()
    return InputError(setting, subject, f"; the least that can be met is {1.001 * least:.4g}")
