"""Efficiency scores against a fitted production or cost frontier."""

import math
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import special

from spectraplex.backends.sources import load_paired_rows
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.core import arrays
from spectraplex.core.exceptions import InputError, InputTypeError, Message, Parameter, emit_warning
from spectraplex.core.labels import get_row_labels
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import check_choice

type Method = Literal["auto", "deterministic", "corrected", "stochastic"]
type Residuals = Literal["auto", "additive", "multiplicative"]

# The mean, the variance and the third central moment of |z|, for a standard normal z.
_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
_HALF_NORMAL_VARIANCE = 1 - 2 / math.pi
_HALF_NORMAL_THIRD_MOMENT = _HALF_NORMAL_MEAN * (4 / math.pi - 1)
# Residuals below this fraction of the largest |y| are rounding or solver tolerance.
_RESIDUAL_RTOL = 1e-7


class FunctionEstimator(Protocol):
    """A fitted `SpectrahedralRegressor` or `ConvexLeastSquares`."""

    function_: SpectrahedralFunction


class _Decomposition(NamedTuple):
    """The residuals as noise + inefficiency − shift, oriented so that larger is less efficient."""

    shift: float
    inefficiency: np.ndarray
    statistics: dict[str, float]


def estimate_efficiency(
    model: FunctionEstimator | SpectrahedralFunction,
    X: DataLike,
    y: DataLike,
    frontier: Literal["production", "cost"] = "production",
    *,
    method: Method = "auto",
    residuals: Residuals = "auto",
) -> pd.DataFrame:
    """Score each row against a frontier. A score of 1 is efficient, and a lower one less so.

    The model is y = F(x) + v − u for production and y = F(x) + v + u for cost, with noise v and
    inefficiency u >= 0. With multiplicative residuals, log y and log F replace y and F. The score
    is the noise-free output over F, or F over the noise-free cost.

    Args:
        model: A fitted convex estimator, or its function f.
        X: The inputs of production, or the outputs and prices of a cost, shape (n, d).
        y: The observed output or cost, shape (n,).
        frontier: "production" or "cost".
        method: "deterministic" takes F = f and v = 0, so a row beyond f scores above 1.
            "corrected" takes v = 0, and shifts f to the best row. "stochastic" takes v normal and
            u half-normal, estimates their scales from the residuals' moments (StoNED; Kuosmanen and
            Kortelainen, 2012), shifts f by the mean of u, and uses E[u | residual] (Jondrow,
            Lovell, Materov and Schmidt, 1982). "auto" is "deterministic" for a fit with `bound` or
            with a quantile or expectile other than 0.5, and "stochastic" for other estimators. A
            bare function requires an explicit method, unless no row lies beyond it.
        residuals: "additive" or "multiplicative". "auto" follows the fit's `loss` and `log`, and
            where these do not decide takes the form with the greater normal likelihood.

    Returns:
        A frame with the index of X, and the columns "score", "inefficiency" (u), "frontier" (F) and
        "gradient_NAME" (∂F/∂x) for each numeric feature. The score is NaN where F <= 0. `attrs`
        holds "method", "residuals" and, if stochastic, "sigma_u" and "sigma_v".

    Raises:
        ValueError: If a value is invalid, or the fit lies on the wrong side for `frontier`.
        TypeError: If `model` is neither a fitted estimator nor a function.

    Example:
        >>> import spectraplex as sx
        >>> X, y = [[1], [2], [3], [4]], [2, 4, 2.5, 6]
        >>> model = sx.ConvexLeastSquares(curvature="concave", loss="quantile", quantile=0.9)
        >>> sx.estimate_efficiency(model.fit(X, y), X, y).score.round(2).tolist()
        [1.0, 1.0, 0.5, 1.0]
    """
    check_choice("frontier", frontier, ["production", "cost"])
    check_choice("method", method, ["auto", "deterministic", "corrected", "stochastic"])
    check_choice("residuals", residuals, ["auto", "additive", "multiplicative"])
    f = getattr(model, "function_", model)
    if not isinstance(f, SpectrahedralFunction):
        raise InputTypeError(
            Parameter("model"),
            f" is a {type(model).__name__} with no fitted function; pass a fitted "
            "SpectrahedralRegressor or ConvexLeastSquares, or a SpectrahedralFunction",
        )
    X, y = load_paired_rows(X=X, y=y)
    fitted = np.atleast_1d(f(X))
    observed = arrays.as_target(y, len(fitted))
    sign = 1 if frontier == "cost" else -1
    tolerance = _RESIDUAL_RTOL * np.abs(observed).max()
    if method == "auto":
        method = _choose_method(model, frontier, (sign * (observed - fitted)).min() >= -tolerance)
    if residuals == "auto":
        residuals = _choose_residuals(getattr(model, "loss", "auto"), f.log_y, observed, fitted)

    gradients = np.atleast_2d(f.gradient(X))
    if residuals == "multiplicative":
        reason = Message(
            Parameter("residuals", "multiplicative"),
            " requires positive values; drop the row or use ",
            Parameter("residuals", "additive"),
        )
        arrays.check_positive(observed, "y", reason)
        arrays.check_positive(fitted, "the fitted function", reason)
        parts = _decompose(sign * np.log(observed / fitted), method, _RESIDUAL_RTOL)
        factor = np.exp(-sign * parts.shift)
        values = factor * fitted
        gradients = factor * gradients
        scores = np.exp(-parts.inefficiency)
    else:
        parts = _decompose(sign * (observed - fitted), method, tolerance)
        values = fitted - sign * parts.shift
        actual = (values + sign * parts.inefficiency).clip(min=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(values > 0, (values / actual) ** sign, np.nan)

    columns = {"score": scores, "inefficiency": parts.inefficiency, "frontier": values}
    for index, name in enumerate(f.feature_names or [f"x{i}" for i in range(f.n_features)]):
        if index not in f.categorical:
            columns[f"gradient_{name}"] = gradients[:, index]
    labels = get_row_labels(X) if np.ndim(X) == 2 else None
    result = pd.DataFrame(columns, get_row_labels(y) if labels is None else labels)
    result.attrs = {"method": method, "residuals": residuals, **parts.statistics}
    return result


def _choose_method(model: object, frontier: str, is_envelope: bool) -> Method:
    if isinstance(model, SpectrahedralFunction):
        if is_envelope:
            return "deterministic"
        raise InputError(
            "some rows lie beyond the function, which does not record how it was fitted; set ",
            Parameter("method", "stochastic"),
            " for a fit of the mean, or ",
            Parameter("method", "deterministic"),
            " for a fit with a bound, a quantile or an expectile",
        )
    parameters = vars(model)
    if bound := parameters.get("bound"):
        setting = Parameter("bound", bound)
        is_above = bound == "upper"
    elif parameters.get("loss") in ("quantile", "expectile") and parameters["quantile"] != 0.5:
        setting = Parameter("quantile", parameters["quantile"])
        is_above = parameters["quantile"] > 0.5
    else:
        return "stochastic"
    if is_above != (frontier == "production"):
        raise InputError(
            Parameter("frontier", frontier),
            f" requires a fit {'below' if is_above else 'above'} the rows, but the model has ",
            setting,
            "; refit it, or use ",
            Parameter("frontier", "production" if is_above else "cost"),
        )
    return "deterministic"


def _choose_residuals(loss: str, is_log: bool, y: np.ndarray, fitted: np.ndarray) -> Residuals:
    if is_log or loss == "multiplicative":
        return "multiplicative"
    if loss != "auto" or min(y.min(), fitted.min()) <= 0:
        return "additive"
    # As in Box and Cox (1964), the geometric mean of y is the Jacobian of the logarithm.
    relative_std = np.log(y / fitted).std() * np.exp(np.log(y).mean())
    return "multiplicative" if relative_std < (y - fitted).std() else "additive"


def _decompose(residuals: np.ndarray, method: Method, tolerance: float) -> _Decomposition:
    if method == "deterministic":
        return _Decomposition(0.0, np.where(np.abs(residuals) > tolerance, residuals, 0.0), {})
    if method == "corrected":
        return _Decomposition(-residuals.min(), residuals - residuals.min(), {})
    deviations = residuals - residuals.mean()
    std = float(deviations.std())
    skewness = np.mean((deviations / std) ** 3) if std > tolerance else 0.0
    # A skewness above that of the half-normal distribution leaves no variance for the noise.
    ratio = min(np.cbrt(max(skewness, 0) / _HALF_NORMAL_THIRD_MOMENT), _HALF_NORMAL_VARIANCE**-0.5)
    sigma_u = float(std * ratio)
    sigma_v = std * math.sqrt(max(1 - _HALF_NORMAL_VARIANCE * ratio**2, 0))
    mean = _HALF_NORMAL_MEAN * sigma_u
    if sigma_u == 0:
        emit_warning(
            UserWarning,
            "the residuals are not skewed towards inefficiency, so every score is 1; check ",
            Parameter("frontier"),
            ", or use ",
            Parameter("method", "corrected"),
            " to count all residuals as inefficiency",
        )
    inefficiency = _compute_conditional_mean(deviations + mean, sigma_u, sigma_v)
    statistics = {"sigma_u": sigma_u, "sigma_v": sigma_v}
    return _Decomposition(mean - residuals.mean(), inefficiency, statistics)


def _compute_conditional_mean(errors: np.ndarray, sigma_u: float, sigma_v: float) -> np.ndarray:
    """Return E[u | u + v = errors], the mean of a normal distribution truncated at zero."""
    if sigma_u == 0 or sigma_v == 0:
        return errors.clip(min=0) * (sigma_u > 0)
    fraction = (sigma_u / math.hypot(sigma_u, sigma_v)) ** 2
    location = fraction * errors
    scale = math.sqrt(fraction) * sigma_v
    inverse_mills_ratio = _HALF_NORMAL_MEAN / special.erfcx(-location / scale / math.sqrt(2))
    return (location + scale * inverse_mills_ratio).clip(min=0)
