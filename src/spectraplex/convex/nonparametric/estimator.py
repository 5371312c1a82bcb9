"""The estimator for convex nonparametric regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from spectraplex.backends.scoring import PairedRegressorMixin
from spectraplex.backends.sources import load_paired_rows
from spectraplex.convex.model.domain import Domain
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.nonparametric.fit import NonparametricSettings, fit_planes
from spectraplex.convex.nonparametric.losses import SEPARABLE_LOSSES
from spectraplex.convex.nonparametric.program import PlaneSolution
from spectraplex.convex.preprocessing.dataset import Dataset, RawSample, get_target_name
from spectraplex.convex.preprocessing.slope_limits import parse_slope_limits
from spectraplex.convex.preprocessing.training_data import MAX_PLOT_ROWS
from spectraplex.core import arrays, validation
from spectraplex.core.estimator import set_feature_attributes
from spectraplex.core.exceptions import InputError, Message, Parameter, warn_not_converged
from spectraplex.core.labels import get_column_names
from spectraplex.core.progress import Progress
from spectraplex.core.report import Report
from spectraplex.core.typing import DataLike

# In its domain, a convex fit exceeds its largest fitted value by at most this fraction of their
# range. The margin keeps every training row strictly inside the added inequalities.
MAX_OVERSHOOT = 0.25


@dataclass(frozen=True, kw_only=True)
class LeastSquaresReport(Report):
    """The outcome of a `ConvexLeastSquares` fit. The objective is the weighted mean loss.

    Attributes:
        rms_error: The weighted root mean square of the residuals.
        n_pieces: The number of planes in the function.
    """

    rms_error: float
    n_pieces: int

    def lines(self) -> list[tuple[str, str]]:
        error = f"{self.rms_error:.4g}"
        return [*super().lines(), ("RMS error", error), ("affine pieces", str(self.n_pieces))]


class ConvexLeastSquares(PairedRegressorMixin, BaseEstimator):
    """Minimises Σ wᵢ·loss(f(xᵢ), yᵢ) / Σ wᵢ over all convex, or all concave, functions f.

    With the squared loss this is equation (1) of *Spectrahedral Regression*, known in economics as
    convex nonparametric least squares. The minimum determines f only at the rows. Elsewhere f is
    the maximum of the supporting planes of least slope, per standard deviation of each feature.

    Args:
        curvature: "convex" or "concave".
        fit_intercept: False makes every plane pass through the origin, so that f(tx) = t·f(x) for
            t >= 0: constant returns to scale.
        monotone: "increasing", "decreasing", or 1, 0 or -1 for each feature, in order or by name.
        lipschitz: A bound >= 0 on the absolute slope, for all features or for each.
        loss: "squared", (y − f)²; "quantile", |τ − [y < f]|·|y − f|; "expectile",
            2|τ − [y < f]|·(y − f)²; or "multiplicative", (log y − log f)², which requires y > 0.
        quantile: τ, in (0, 1).
        tol: The relative excess of the loss over its minimum at which the solver stops, >= 0. With
            one feature, the squared and the quantile loss are minimised exactly.
        max_iter: The maximum number of iterations, >= 1.
        verbose: True prints each iteration, and None shows progress only on a terminal.

    Attributes:
        function_: The fit, a `SpectrahedralFunction` with 1 × 1 blocks. Its domain excludes the
            regions beyond the rows where steep planes leave the range of the fitted values.
        report_: A `LeastSquaresReport`.
        sample_: Up to 5,000 training rows as (X, y), for plots.

    Example:
        >>> import spectraplex as sx
        >>> model = sx.ConvexLeastSquares().fit([[0], [1], [2], [3]], [1, 0, 2, 1])
        >>> model.predict([[1], [2]]).round(2).tolist()
        [0.5, 1.0]
    """

    def __init__(
        self,
        *,
        curvature: Literal["convex", "concave"] = "convex",
        fit_intercept: bool = True,
        monotone: str | Sequence[str | int] | Mapping[str | int, str | int] | None = None,
        lipschitz: float | Sequence[float] | Mapping[str | int, float] | None = None,
        loss: Literal["squared", "quantile", "expectile", "multiplicative"] = "squared",
        quantile: float = 0.5,
        tol: float = 1e-7,
        max_iter: int = 300,
        verbose: bool | None = None,
    ) -> None:
        self.curvature = curvature
        self.fit_intercept = fit_intercept
        self.monotone = monotone
        self.lipschitz = lipschitz
        self.loss = loss
        self.quantile = quantile
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike | None = None) -> Self:
        """Fit the function.

        Args:
            X: The features, shape (n, d).
            y: The targets, shape (n,).
            sample_weight: The frequency of each row, >= 0, shape (n,).

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If a parameter or a value is invalid, or there are too many distinct rows.
        """
        self._check_parameters()
        X, y, sample_weight = load_paired_rows(X=X, y=y, sample_weight=sample_weight)
        names = get_column_names(X)
        data = self._check_rows(X, y, sample_weight)
        feature_count = data.X.shape[1]
        settings = NonparametricSettings(
            is_convex=self.curvature == "convex",
            fit_intercept=bool(self.fit_intercept),
            limits=np.array(
                parse_slope_limits(self.monotone, self.lipschitz, feature_count, names)
            ),
            loss_type=SEPARABLE_LOSSES[self.loss],
            quantile=float(self.quantile),
            tol=float(self.tol),
            max_iter=int(self.max_iter),
        )
        with Progress(self.verbose) as progress:
            solution = fit_planes(data, settings, progress)
        if self.loss == "multiplicative" and not self.fit_intercept and solution.values.min() <= 0:
            raise InputError(
                Parameter("loss", self.loss),
                " requires a function that is positive at every row, and none of this shape was "
                "found with ",
                Parameter("fit_intercept", False),
                "; drop rows of zeros, or use ",
                Parameter("fit_intercept", True),
            )
        self.function_ = SpectrahedralFunction(
            np.c_[solution.slopes, solution.intercepts].T[None, :, :, None, None],
            curvature=self.curvature,
            feature_names=names,
            target_name=get_target_name(y),
            domain=_compute_domain(data.X, solution, 1 if settings.is_convex else -1),
        )
        self.report_ = _create_report(data, settings, solution, progress.seconds)
        indices = np.random.default_rng(0).permutation(len(data.y))[:MAX_PLOT_ROWS]
        self.sample_ = RawSample(data.X[indices], data.y[indices])
        self.n_iter_ = self.report_.n_iter
        set_feature_attributes(self, feature_count, names)
        if not self.report_.converged:
            warn_not_converged(
                "the solver did not reach ",
                Parameter("tol", self.tol),
                f" in {self.n_iter_} iterations; raise ",
                Parameter("max_iter"),
                " or ",
                Parameter("tol"),
            )
        return self

    def predict(self, X: DataLike) -> np.ndarray:
        """Return f at rows of shape (n, d), as shape (n,). Columns are matched by label."""
        check_is_fitted(self)
        f = self.function_
        return f(arrays.as_features(X, f.n_features, f.feature_names, type(self).__name__))

    def _check_parameters(self) -> None:
        validation.check_choice("curvature", self.curvature, ["convex", "concave"])
        validation.check_boolean("fit_intercept", self.fit_intercept)
        validation.check_choice("loss", self.loss, list(SEPARABLE_LOSSES))
        validation.check_number("quantile", self.quantile, upper=1, strict=True)
        validation.check_stopping_rule(self.tol, self.max_iter)

    def _check_rows(self, X: DataLike, y: DataLike, sample_weight: DataLike | None) -> Dataset:
        """Validate the rows, and drop those of zero weight."""
        features = arrays.as_matrix(X)
        target = arrays.as_target(y, len(features))
        weights = arrays.as_weights(sample_weight, len(features))
        weights = np.ones(len(target)) if weights is None else weights / weights.max()
        if self.loss == "multiplicative":
            name = get_target_name(y)
            reason = Message(
                Parameter("loss", self.loss),
                " requires positive values; drop the row or use another loss",
            )
            arrays.check_positive(target, "y", reason, [name] if name else None)
        mask = weights > 0
        return Dataset(features[mask], target[mask], weights[mask])


def _compute_domain(X: np.ndarray, solution: PlaneSolution, sign: int) -> Domain:
    """Return the usual polytope around X, cut by each plane that overshoots within its box."""
    domain = Domain.from_rows(X)
    if X.shape[1] == 1:  # a convex function is largest at an end of the interval
        return domain
    slopes = sign * solution.slopes
    values = sign * solution.values
    upper = values.max() + MAX_OVERSHOOT * np.ptp(values) - sign * solution.intercepts
    corners = slopes[:, None] * [domain.lower, domain.upper]
    lowest = corners.min(axis=1).sum(axis=1)
    highest = corners.max(axis=1).sum(axis=1)
    mask = (highest > upper) & (np.ptp(values) > 0)
    scale = 2 / (highest - lowest)[mask]
    return domain._replace(
        normals=np.r_[domain.normals, slopes[mask] * scale[:, None]],
        # The lower side lies outside the box.
        slab_lower=np.r_[domain.slab_lower, lowest[mask] * scale - 1],
        slab_upper=np.r_[domain.slab_upper, upper[mask] * scale],
    )


def _create_report(
    data: Dataset, settings: NonparametricSettings, solution: PlaneSolution, seconds: float
) -> LeastSquaresReport:
    loss = settings.loss_type(data.y, data.weights, np.arange(len(data.y)), settings.quantile)
    squared_errors = (solution.values - data.y) ** 2
    return LeastSquaresReport(
        converged=solution.termination_reason != "max_iter",
        termination_reason=solution.termination_reason,
        objective=float(np.average(loss.compute_terms(solution.values), weights=data.weights)),
        history=tuple(solution.history),
        n_iter=len(solution.history),
        seconds=seconds,
        rms_error=float(np.sqrt(np.average(squared_errors, weights=data.weights))),
        n_pieces=len(solution.slopes),
    )
