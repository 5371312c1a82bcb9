"""`loss="auto"`: gross outliers, and noise that grows with the target."""

import warnings

import numpy as np
import pytest

import spectraplex as sx
from spectraplex import SpectrahedralRegressor as Regressor


def draw_paraboloid(row_count):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count, 2))
    return X, (X**2).sum(axis=1) + rng.normal(0, 0.05, row_count)


@pytest.mark.parametrize("fault", ["boundary", "interior", "target", "feature", "row"])
def test_gross_outliers_are_named_and_have_no_influence(fault):
    X, y = draw_paraboloid(150)
    radii = np.linalg.norm(X, axis=1)
    indices = {"boundary": [radii.argmax()], "interior": [radii.argmin()]}.get(fault, [3, 20, 77])
    expected = Regressor().fit(np.delete(X, indices, axis=0), np.delete(y, indices)).predict(X)
    points = X.copy()
    if fault in ("feature", "row"):
        X[indices, 1] = -999
    if fault != "feature":
        y[indices] = {"boundary": 30, "interior": 3}.get(fault, -999)
    with pytest.warns(sx.OutlierWarning, match=f"rows? {indices[0]}"):
        model = Regressor().fit(X, y)
    assert model.report_.outlier_indices == tuple(indices)
    assert model.predict(points) == pytest.approx(expected, abs=1e-6)


def test_outlier_indices_count_the_rows_of_zero_weight():
    X, y = draw_paraboloid(100)
    y[50] = 9999
    with pytest.warns(sx.OutlierWarning, match="row 50 "):
        Regressor().fit(X, y, sample_weight=np.arange(100) >= 10)


def test_outliers_are_found_on_every_back_end(backend):
    X, y = draw_paraboloid(200)
    y[170] = -999
    X[5, 0] = 9999
    model = Regressor(n_terms=1, block_size=1, smooth=False, device=backend.device)
    with pytest.warns(sx.OutlierWarning):
        model.fit(backend.convert(X), backend.convert(y))
    assert model.report_.outlier_indices == (5, 170)
    assert model.report_.rms_error < 0.06


@pytest.mark.parametrize("settings", [{"loss": "squared"}, {"size": 2}, {"bound": "upper"}])
@pytest.mark.filterwarnings("ignore::spectraplex.ShapeWarning")
def test_other_settings_keep_every_row(settings):
    X, y = draw_paraboloid(60)
    y[0] = 100
    assert Regressor(**settings).fit(X, y).report_.outlier_indices == ()


@pytest.mark.parametrize("function", [np.reciprocal, lambda x: np.exp(8 * x)])
def test_a_steep_function_has_no_outliers(function):
    with warnings.catch_warnings(action="error", category=sx.OutlierWarning):
        for seed in range(3):
            x = np.random.default_rng(seed).uniform(0.005, 1, 40)
            assert Regressor().fit(x[:, None], function(x)).score(x[:, None], function(x)) > 0.99


def test_skewed_noise_does_not_bias_the_mean():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, (3000, 1))
    mean = 1 + x[:, 0] ** 2
    model = Regressor().fit(x, mean * rng.lognormal(-0.32, 0.8, len(x)))
    assert model.report_.outlier_indices == ()
    # The median is 0.73 of the mean.
    assert np.mean(model.predict(x) / mean) == pytest.approx(1, abs=0.04)


def test_weights_improve_the_fit_where_the_noise_is_small():
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 1, (150, 1))
        y = x[:, 0] * (1 + 0.3 * rng.standard_normal(150))
        models = [Regressor(loss=loss).fit(x, y) for loss in ("auto", "squared")]
        errors.append([np.median(abs(model.predict(x) / x[:, 0] - 1)) for model in models])
        residuals = models[0].predict(x) - y
        assert models[0].report_.rms_error == pytest.approx(np.sqrt(np.mean(residuals**2)))
    weighted, unweighted = np.mean(errors, axis=0)
    assert weighted < 0.7 * unweighted


def test_a_cost_frontier_of_positive_costs_is_positive():
    rng = np.random.default_rng(0)
    X = rng.lognormal(5, 1.5, (90, 1)) * rng.lognormal(0, 0.4, (90, 2))
    cost = (X @ [3.0, 1.0]) ** 1.05 * np.exp(abs(rng.normal(0, 0.3, 90)))
    frontier = Regressor(monotone="increasing", bound="lower").fit(X, cost).predict(X)
    assert (frontier > 0).all()
    assert (frontier <= cost).all()
