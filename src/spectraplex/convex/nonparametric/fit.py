"""The pipeline of a nonparametric fit: standardize, merge equal rows, solve, restore the units."""

import contextlib
from dataclasses import dataclass

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.convex.nonparametric.interior_point import solve_interior_point
from spectraplex.convex.nonparametric.losses import SeparableLoss
from spectraplex.convex.nonparametric.program import PlaneSolution, RegressionProgram
from spectraplex.convex.nonparametric.univariate import solve_univariate
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.memory import check_memory
from spectraplex.core.progress import Progress

# The interior-point method compares all pairs of rows, and may factorize a dense n × n matrix.
MAX_DISTINCT_ROWS = 20_000
# In standard deviations. Rows such as 0.3 and 0.1 + 0.2 merge, so that no slope separates them.
_DUPLICATE_ROW_ATOL = 2.0**-30
# Below this row count, BLAS threads slow the factorization down.
_MIN_ROWS_FOR_THREADS = 2000


@dataclass(frozen=True, kw_only=True)
class NonparametricSettings:
    """The validated parameters of `ConvexLeastSquares`. `limits` has shape (2, d)."""

    is_convex: bool
    fit_intercept: bool
    limits: np.ndarray
    loss_type: type[SeparableLoss]
    quantile: float
    tol: float
    max_iter: int


def fit_planes(data: Dataset, settings: NonparametricSettings, progress: Progress) -> PlaneSolution:
    """Return the solution in the user's units, with a fitted value for every row of `data`."""
    X, y, weights = data
    groups = np.zeros(len(y), dtype=int)
    raw_loss = settings.loss_type(y, weights / weights.sum(), groups, settings.quantile)
    magnitudes = np.abs(X).max(axis=0)
    # A column that varies only in its last digits is constant.
    is_varying = np.ptp(X, axis=0) > 4 * np.finfo(float).eps * magnitudes
    is_free = is_varying if settings.fit_intercept else magnitudes > 0
    is_free &= settings.limits[0] < settings.limits[1]
    slopes = np.zeros((1, X.shape[1]))
    if not is_free.any() or not (np.ptp(y) if settings.fit_intercept else y.any()):
        value = np.clip(raw_loss.fit_constant(), y.min(), y.max()) if settings.fit_intercept else 0
        intercepts = np.full(1, float(value))
        history = [raw_loss.evaluate(intercepts)]
        return PlaneSolution(slopes, intercepts, intercepts[groups], history, "closed_form")

    center = np.average(X[:, is_free], axis=0, weights=weights) * settings.fit_intercept
    scale = _compute_rms(X[:, is_free] - center, weights)
    rows = (X[:, is_free] - center) / scale
    is_relative = raw_loss.degree == 0
    offset = np.average(y, weights=weights) * (settings.fit_intercept and not is_relative)
    target_scale = raw_loss.fit_constant() if is_relative else _compute_rms(y - offset, weights)
    # A concave fit is the convex fit of -y.
    target_scale = float(target_scale) * (1 if settings.is_convex else -1)
    quantile = settings.quantile if settings.is_convex else 1 - settings.quantile

    # Without an intercept f(tx) = t·f(x), so each row is scaled to a unit ray, and 0 is dropped.
    norms = np.ones(len(y)) if settings.fit_intercept else np.sqrt(np.mean(rows**2, axis=1))
    mask = norms > 0
    rows, groups = _merge_duplicates(rows[mask] / norms[mask, None])
    ray_weights = (weights * norms**raw_loss.degree)[mask]
    loss = settings.loss_type(
        (y - offset)[mask] / target_scale / norms[mask],
        ray_weights * (len(rows) / ray_weights.sum()),
        groups,
        quantile,
    )
    lower, upper = np.sort(settings.limits[:, is_free] * scale / target_scale, axis=0)
    program = RegressionProgram(rows, loss, lower, upper, settings.fit_intercept)
    solution = _solve_program(program, settings, progress)

    slopes = np.zeros((len(solution.slopes), X.shape[1]))
    slopes[:, is_free] = target_scale * solution.slopes / scale
    slopes = slopes.clip(*settings.limits)
    intercepts = offset + target_scale * solution.intercepts - slopes[:, is_free] @ center
    values = np.zeros(len(y))
    values[mask] = offset + target_scale * norms[mask] * solution.values[groups]
    loss_scale = abs(target_scale) ** loss.degree * ray_weights.sum() / weights.sum()
    origin_loss = raw_loss.weights[~mask] @ raw_loss.compute_terms(values)[~mask]
    history = [float(loss_scale * value + origin_loss) for value in solution.history]
    return PlaneSolution(slopes, intercepts, values, history, solution.termination_reason)


def _solve_program(
    program: RegressionProgram, settings: NonparametricSettings, progress: Progress
) -> PlaneSolution:
    row_count, feature_count = program.X.shape
    if feature_count == 1 and program.fit_intercept:
        return solve_univariate(program, settings.tol, settings.max_iter, progress)
    hint = "fit a sample of them, or use SpectrahedralRegressor"
    if row_count > MAX_DISTINCT_ROWS:
        raise InputError(
            Parameter("X"),
            f" has {row_count:,} distinct rows, and with several features the "
            f"limit is {MAX_DISTINCT_ROWS:,}; {hint}",
        )
    # Per row: the dense matrix, copies of its nonzero entries, and copies of the directions of
    # about ten constraints per feature.
    entry_count = min(row_count, 10 * feature_count**2)
    required_bytes = 8 * row_count * (row_count + 8 * entry_count + 80 * feature_count**2)
    check_memory(required_bytes, f"a fit to {row_count:,} distinct rows", hint)
    with limit_blas_threads() if row_count < _MIN_ROWS_FOR_THREADS else contextlib.nullcontext():
        return solve_interior_point(program, settings.tol, settings.max_iter, progress)


def _merge_duplicates(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows in lexicographic order, and the index of each row among them."""
    keys = np.rint(rows / _DUPLICATE_ROW_ATOL)
    order = np.lexsort(keys.T[::-1])
    is_first = np.r_[True, np.diff(keys[order], axis=0).any(axis=1)]
    groups = np.empty(len(rows), dtype=int)
    groups[order] = np.cumsum(is_first) - 1
    return rows[order[is_first]], groups


def _compute_rms(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the root mean square along the first axis, without overflow."""
    largest = np.abs(deviations).max(axis=0)
    return largest * np.sqrt(np.average((deviations / largest) ** 2, axis=0, weights=weights))
