"""The estimated error and prediction intervals, against true refits and new rows."""

import dask.array as da
import numpy as np
import pytest

from spectraplex import SpectrahedralRegressor as Regressor
from spectraplex.convex.intervals import calibrate_intervals


def compute_target(X):
    return np.logaddexp(2 * X[:, 0], -X[:, 1]) + 1 / (1.5 + X[:, 1])


@pytest.mark.parametrize("noise", [0.002, 0.05])
def test_the_estimated_error_matches_refits_without_each_row(noise):
    rng = np.random.default_rng(0)
    ratios = []
    for function in (lambda x: 1 / (1.5 + x), lambda x: np.hypot(x, 0.5) ** 3):
        X = np.linspace(-1, 1, 9)[:, None]
        y = function(X[:, 0]) + rng.normal(0, noise, len(X))
        models = [Regressor().fit(np.delete(X, i, axis=0), np.delete(y, i)) for i in range(len(y))]
        residuals = np.diag([model.predict(X) for model in models]) - y
        estimate = Regressor().fit(X, y).report_.estimated_error
        ratios.append(estimate / np.sqrt(np.mean(residuals**2)))
    assert 0.5 < np.sqrt(np.prod(ratios)) < 2


@pytest.mark.parametrize("shape", [(3, 1), (10, 9), (20, 50)])
def test_too_few_rows_give_no_estimate(shape):
    X = np.random.default_rng(0).uniform(-1, 1, shape)
    model = Regressor().fit(X, (X**2).sum(axis=1))
    assert np.isnan(model.report_.estimated_error)
    assert "too few rows" in str(model.report_)
    with pytest.raises(ValueError, match="too few rows"):
        model.predict_interval(X)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": 3},
        {"log": "y"},
        {"size": 3, "loss": "multiplicative"},
        {"size": 3, "loss": "quantile", "quantile": 0.8},
        {"size": 3, "bound": "upper"},
    ],
    ids=str,
)
def test_intervals_cover_new_rows_where_the_noise_is_small_and_large(settings):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4400, 2))
    mean = compute_target(X) + 0.5
    y = mean * rng.lognormal(0, 0.05, len(X))
    model = Regressor(**settings).fit(X[:400], y[:400])
    lower, upper = model.predict_interval(X[400:]).T
    is_covered = (lower <= y[400:]) & (y[400:] <= upper)
    is_large = mean[400:] > np.median(mean)
    assert 0.85 < is_covered.mean() < 0.97
    assert min(is_covered[is_large].mean(), is_covered[~is_large].mean()) > 0.78


def test_intervals_include_the_scatter_of_replicated_rows():
    x = np.repeat([[-1.0], [0.0], [1.0]], 200, axis=0)
    y = x[:, 0] ** 2 + np.random.default_rng(0).normal(0, 0.1, len(x))
    bounds = Regressor(size=2).fit(x, y).predict_interval([[0.0]])
    assert bounds[0] == pytest.approx([-0.1645, 0.1645], abs=0.03)


def test_intervals_of_a_dask_array_equal_those_in_memory():
    X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    model = Regressor(size=2).fit(X, compute_target(X))
    lazy = model.predict_interval(da.from_array(X, (20, 2)), 0.5)
    assert lazy.compute(scheduler="synchronous") == pytest.approx(model.predict_interval(X, 0.5))
    with pytest.raises(ValueError, match="level=90 is invalid"):
        model.predict_interval(X, 90)


def test_bounds_are_conformal_quantiles_and_keep_growing_beyond_them():
    residuals = np.random.default_rng(0).standard_normal(19)
    calibration = calibrate_intervals(np.zeros(19), residuals, False, True)
    widths = [calibration.compute_bounds(np.zeros(1), level)[0, 1] for level in (0.9, 0.95, 0.99)]
    assert widths[:2] == pytest.approx(np.sort(abs(residuals))[-2:])
    assert widths[2] > widths[1]
