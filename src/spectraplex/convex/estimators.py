"""The estimator for convex regression."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from spectraplex.backends.cuda import to_host
from spectraplex.backends.scoring import PairedRegressorMixin
from spectraplex.backends.sources import map_rows
from spectraplex.convex.fit import LinearCoefficients
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.model.validation import Curvature, Log
from spectraplex.convex.pipeline import fit_model
from spectraplex.convex.preprocessing.dataset import RawSample
from spectraplex.convex.report import ConvexReport
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.conversion import find_init_incompatibility
from spectraplex.core import arrays
from spectraplex.core.estimator import set_feature_attributes
from spectraplex.core.exceptions import (
    InputError,
    Message,
    OutlierWarning,
    Parameter,
    ShapeWarning,
    emit_warning,
    warn_not_converged,
)
from spectraplex.core.formatting import format_count
from spectraplex.core.labels import get_column_names
from spectraplex.core.typing import Array, DataLike
from spectraplex.core.validation import RandomState, check_boolean, check_number

_SETTINGS = [field.name for field in dataclasses.fields(FitSettings) if field.name != "basis_size"]
MAX_LISTED_OUTLIERS = 10


class SpectrahedralRegressor(PairedRegressorMixin, BaseEstimator):
    """Fits a convex or concave function that an optimization model can use.

    The function is f(x) = λmax(A₁x₁ + … + A_d x_d + B), or a sum of such terms, with an optional
    quadratic term. The fit minimizes the weighted mean loss plus `alpha` times a penalty on
    curvature. With a numeric size and the other defaults, this is problem (3) of *Spectrahedral
    Regression*, with m = `size` and k = `block_size`.

    Args:
        size: The order of each term's matrix, >= 1. "auto" searches over it, and over whichever of
            the next four settings are None.
        block_size: The order of the diagonal blocks, which divides `size`; 1 gives a maximum of
            affine pieces. With a numeric size, None means the largest that `cone` allows, and 1
            with `smooth`.
        n_terms: The number of terms, >= 1. With a numeric size, None means 1.
        smooth: Whether to take a soft maximum over the blocks, with a fitted temperature.
        quadratic: Whether to add xᵀQx/2, with Q semidefinite and zero along the features that
            `monotone` or `lipschitz` limits. With a numeric size, None means False.
        cone: The most general problem class that the export may require: "lp", "qp", "socp" or
            "sdp", which exclude `smooth`, or "gp", which allows it with blocks of size 1.
        alpha: The weight, >= 0, of the curvature penalty, for standardized X and y. "auto" takes it
            from the estimated noise and averages the candidates. It means 0 with a numeric size.
        curvature: "convex" or "concave".
        fit_intercept: False sets B = 0, so that f(tx) = t·f(x) for t >= 0.
        monotone: "increasing" or "decreasing"; or 1, 0 or -1 for each feature, in a sequence or
            a mapping by name. It holds everywhere.
        lipschitz: A bound on the absolute value of each partial derivative, or one for each
            feature. It holds everywhere.
        linear_features: The names or indices of features that enter linearly, or enter log y under
            the multiplicative loss. A categorical or text column gets one offset for each level.
        parameter_features: The names or indices of up to ten features in which f is any smooth
            function. It is convex in the remaining features for every value of these.
        loss: "auto" is the squared loss with weights for noise that grows with y, and
            without gross outliers. It means "squared" with a numeric size. The others are "huber",
            which sets its own scale; "quantile"; "expectile"; "multiplicative", which squares
            log y - log f; and "minimax", the largest absolute error.
        quantile: The level of the quantile or expectile loss, in (0, 1).
        max_error: Fit the smallest function whose largest training error is at most this number
            > 0, which is a relative error if `log` applies to y.
        bound: "upper" keeps the fit on or above every training row, and "lower" on or below.
        log: Fit log y to log x (True), or take only the logarithm of "x" or of "y". Predictions
            are in raw units; the curvature, the loss and `lipschitz` apply to the logarithms.
        solver: "damped" for Levenberg–Marquardt, or "alternating" for the paper's Algorithm 1.
        n_init: The number of starts for each structure.
        init: A function to start from. A smaller one is grown to the requested structure.
        tol: The solver stops when several steps together reduce the loss by less than this
            fraction.
        max_iter: The iteration limit of one run of the solver.
        n_jobs: The number of threads; None for all cores. It does not change the result.
        device: "cpu" or "cuda".
        warm_start: Whether to start from the last fit, where the settings and the data allow.
        verbose: None shows progress on a terminal after a second, True prints it, False does not.
        random_state: The seed of the starts.

    Attributes:
        function_: The result, a `SpectrahedralFunction`.
        report_: A `ConvexReport`, with the errors, the structures tried and the outliers.
        sample_: Up to 5,000 training rows as (X, y), for plots. With a numeric size and the
            squared loss, rows with equal x appear once, with their mean y.
        linear_coef_: With `linear_features`, their coefficients as a pandas Series. The offsets are
            labelled "column[level]", and are relative to the first level.
        linear_coef_std_: Their standard errors.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if X had any.
        n_iter_: The number of iterations from the best start.

    Example:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
        >>> model = SpectrahedralRegressor().fit(X, np.linalg.norm(X, axis=1))
        >>> round(model.function_([0.3, 0.4]), 6)
        0.5
    """

    function_: SpectrahedralFunction
    report_: ConvexReport
    sample_: RawSample

    def __init__(
        self,
        *,
        size: int | Literal["auto"] = "auto",
        block_size: int | None = None,
        n_terms: int | None = None,
        smooth: bool | None = None,
        quadratic: bool | None = None,
        cone: Literal["lp", "qp", "socp", "sdp", "gp"] | None = None,
        alpha: float | Literal["auto"] = "auto",
        curvature: Curvature = "convex",
        fit_intercept: bool = True,
        monotone: str | Sequence[int] | Mapping[str | int, int | str] | None = None,
        lipschitz: float | Sequence[float] | Mapping[str | int, float] | None = None,
        linear_features: Sequence[str | int] | None = None,
        parameter_features: Sequence[str | int] | None = None,
        loss: Literal[
            "auto", "squared", "huber", "quantile", "expectile", "multiplicative", "minimax"
        ] = "auto",
        quantile: float = 0.5,
        max_error: float | None = None,
        bound: Literal["upper", "lower"] | None = None,
        log: Log = False,
        solver: Literal["damped", "alternating"] = "damped",
        n_init: int | Literal["auto"] = "auto",
        init: SpectrahedralFunction | None = None,
        tol: float = 1e-4,
        max_iter: int = 2000,
        n_jobs: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        warm_start: bool = False,
        verbose: bool | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.size = size
        self.block_size = block_size
        self.n_terms = n_terms
        self.smooth = smooth
        self.quadratic = quadratic
        self.cone = cone
        self.alpha = alpha
        self.curvature = curvature
        self.fit_intercept = fit_intercept
        self.monotone = monotone
        self.lipschitz = lipschitz
        self.linear_features = linear_features
        self.parameter_features = parameter_features
        self.loss = loss
        self.quantile = quantile
        self.max_error = max_error
        self.bound = bound
        self.log = log
        self.solver = solver
        self.n_init = n_init
        self.init = init
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.device = device
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike | None = None) -> Self:
        """Fit the function.

        Args:
            X: The features, shape (n, d): an array, a frame, a memory map or a Dask collection.
            y: The targets, shape (n,).
            sample_weight: Non-negative, shape (n,): the number of times that each row counts.

        Returns:
            This estimator.

        Raises:
            ValueError: If a setting or an input is invalid, or a size limit is exceeded.

        Warns:
            OutlierWarning: If `loss="auto"` has excluded rows.
            ShapeWarning: If the data do not have the requested curvature.
            ConvergenceWarning: If the solver has reached `max_iter`.
        """
        settings = FitSettings(**{name: getattr(self, name) for name in _SETTINGS})
        check_boolean("warm_start", self.warm_start)
        check_boolean("verbose", self.verbose, allow=[None])
        init = self.init
        names = get_column_names(X)
        is_warm = self.warm_start and hasattr(self, "function_")
        if is_warm and len(shape := np.shape(cast(Array, X))) == 2:
            reason = find_init_incompatibility(self.function_, settings, shape[-1], names)
            init = init if reason else self.function_
        fit = fit_model(X, y, sample_weight, settings, init, self.verbose)
        self.function_ = fit.function.replace(calibration=fit.calibration)
        self.report_ = _restore_outlier_indices(fit.report, sample_weight)
        self.sample_ = fit.sample
        self.n_iter_ = fit.report.n_iter
        set_feature_attributes(self, fit.function.n_features, names)
        self._set_linear_coefficients(fit.linear)
        if self.report_.outlier_indices:
            _warn_of_outliers(self.report_.outlier_indices)
        if fit.shape_warning:
            self._warn_of_shape(fit.shape_warning)
        if not fit.report.converged:
            warn_not_converged(
                f"the solver did not converge in {format_count(self.n_iter_, 'iteration')}",
                "; increase ",
                Parameter("max_iter"),
                " or ",
                Parameter("tol"),
            )
        return self

    def predict(self, X: DataLike) -> Array:
        """Evaluate the function at the rows of X, shape (n, d).

        Returns:
            Shape (n,), in raw units. It is lazy for a Dask collection, and on the GPU for CuPy.
        """
        check_is_fitted(self)
        arguments = self.function_, type(self).__name__
        return map_rows(_predict_rows, X, *arguments, n_jobs=self.n_jobs, device=self.device)

    def predict_interval(self, X: DataLike, level: float = 0.9) -> Array:
        """Return intervals for new targets, their noise included.

        The coverage is an average over rows that are distributed as the training rows are. It does
        not hold outside their domain.

        Args:
            X: The features, shape (n, d).
            level: The probability, in (0, 1), that a target lies in its interval.

        Returns:
            The lower and upper bounds, shape (n, 2), in raw units.

        Raises:
            ValueError: If the training rows were too few to estimate the error.

        Example:
            >>> import numpy as np
            >>> rng = np.random.default_rng(0)
            >>> X = rng.uniform(-1, 1, (400, 1))
            >>> model = SpectrahedralRegressor().fit(X, X[:, 0] ** 2 + rng.normal(0, 0.06, 400))
            >>> model.predict_interval([[1.0]]).round(1)
            array([[0.9, 1.1]])
        """
        check_is_fitted(self)
        check_number("level", level, upper=1, strict=True)
        if (calibration := self.function_.calibration) is None:
            raise InputError(
                f"the fit had too few rows to estimate its error in "
                f"{format_count(self.n_features_in_, 'feature')}; add rows or remove features"
            )
        return calibration.compute_bounds(self.predict(X), float(level))

    def _set_linear_coefficients(self, linear: LinearCoefficients | None) -> None:
        for name in ("linear_coef_", "linear_coef_std_"):
            self.__dict__.pop(name, None)
        if linear:
            import pandas as pd

            self.linear_coef_ = pd.Series(linear.values, linear.labels)
            self.linear_coef_std_ = pd.Series(linear.std, linear.labels)

    def _warn_of_shape(self, message: Message) -> None:
        emit_warning(ShapeWarning, message)


def _restore_outlier_indices(report: ConvexReport, sample_weight: DataLike | None) -> ConvexReport:
    """Convert indices among the rows with positive weights to indices among all the rows."""
    if sample_weight is None or not report.outlier_indices or np.isscalar(sample_weight):
        return report
    indices = np.flatnonzero(np.asarray(to_host(sample_weight)))[list(report.outlier_indices)]
    return dataclasses.replace(report, outlier_indices=tuple(indices.tolist()))


def _warn_of_outliers(indices: tuple[int, ...]) -> None:
    listed = ", ".join(map(str, indices[:MAX_LISTED_OUTLIERS]))
    listed += ", …" * (len(indices) > MAX_LISTED_OUTLIERS)
    emit_warning(
        OutlierWarning,
        f"the fit excludes {format_count(len(indices), 'gross outlier')}, in "
        f"row{'s' * (len(indices) > 1)} {listed} (counted from 0); correct the data, or include "
        "every row with ",
        Parameter("loss", "squared"),
    )


def _predict_rows(
    X: DataLike,
    function: SpectrahedralFunction,
    estimator_name: str,
    transfer: Callable[[Array], Array],
    n_jobs: int,
) -> Array:
    if function.categorical:
        rows = function.encode(X)
    else:
        rows = arrays.as_features(X, function.n_features, function.feature_names, estimator_name)
    return function.evaluate_encoded(transfer(rows), n_jobs)
