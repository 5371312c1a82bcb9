"""Slope limits, losses and bounds. An affine fit makes each a convex problem that CVXPY solves."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from spectraplex import SpectrahedralRegressor as Regressor

rng = np.random.default_rng(0)
X = rng.uniform(1, 3, (300, 3)) * [1, 10, 0.1]
TRUTH = 6 + np.hypot(X[:, 0] - 2, 0.1 * X[:, 1] - 2) + 0.5 * X[:, 0] - 8 * X[:, 2]
y = TRUTH + 0.1 * rng.standard_normal(300)
DISTANT_POINTS = X.mean(axis=0) + 30 * X.std(axis=0) * rng.standard_normal((2000, 3))
STRUCTURES = [
    {},
    {"size": 3},
    {"size": 4, "block_size": 1},
    {"size": 2, "n_terms": 3, "smooth": True},
    {"size": 4, "block_size": 2, "n_terms": 2},
]


@pytest.mark.parametrize("curvature", ["convex", "concave"])
@pytest.mark.parametrize("bound", [None, "upper", "lower"])
@pytest.mark.parametrize("loss", ["squared", "quantile", "expectile", "minimax"])
@pytest.mark.parametrize("has_slope_limits", [False, True])
def test_an_affine_fit_reaches_the_optimum(curvature, bound, loss, has_slope_limits):
    slopes, intercept = cp.Variable(3), cp.Variable()
    residuals = X @ slopes + intercept - y
    constraints = {None: [], "upper": [residuals >= 0], "lower": [residuals <= 0]}[bound]
    settings = {"monotone": [-1, 1, 0], "lipschitz": [9, 9, 5]} if has_slope_limits else {}
    if has_slope_limits:
        constraints += [slopes[0] <= 0, slopes[1] >= 0, cp.abs(slopes[2]) <= 5]
    losses = cp.square(residuals)
    if loss == "quantile":
        losses, settings["quantile"] = cp.maximum(0.2 * residuals, -0.8 * residuals), 0.8
    elif loss == "expectile":
        losses = 0.4 * cp.square(cp.pos(residuals)) + 1.6 * cp.square(cp.neg(residuals))
        settings["quantile"] = 0.8
    elif loss == "minimax":
        losses = cp.max(cp.abs(residuals))
    best = cp.Problem(cp.Minimize(cp.mean(losses)), constraints).solve(solver="CLARABEL")
    model = Regressor(size=1, curvature=curvature, bound=bound, loss=loss, **settings).fit(X, y)
    assert best * (1 - 1e-6) <= model.report_.objective <= best * 1.005


@pytest.mark.filterwarnings("ignore::spectraplex.ShapeWarning")
@pytest.mark.parametrize("curvature", ["convex", "concave"])
@pytest.mark.parametrize("shape", STRUCTURES, ids=str)
def test_combined_constraints_hold_everywhere(shape, curvature):
    model = Regressor(
        **shape,
        curvature=curvature,
        monotone={"a": "increasing", "c": -1},
        lipschitz={"a": 0.8, "b": 0.05},
        loss="huber",
        bound="upper",
    ).fit(pd.DataFrame(X, columns=["a", "b", "c"]), y)
    gradients, gaps = model.function_.gradient(DISTANT_POINTS), model.predict(X) - y
    assert (gradients >= [0, -0.05, -np.inf]).all()
    assert (gradients <= [0.8, 0.05, 0]).all()
    assert 0 <= gaps.min() < 1e-9


@pytest.mark.parametrize("shape", STRUCTURES, ids=str)
def test_limits_that_the_truth_meets_cost_no_accuracy(shape):
    def compute_error(**limits):
        return np.std(Regressor(**shape, **limits).fit(X, y).predict(X) - TRUTH)

    assert compute_error(monotone=[0, 0, -1], lipschitz=[1.6, 0.11, 9]) < 1.2 * compute_error()


def test_a_lipschitz_limit_of_zero_leaves_a_feature_out():
    model = Regressor(size=2, lipschitz=[None, 0, None]).fit(X, y)
    assert not model.function_.gradient(DISTANT_POINTS)[:, 1].any()


@pytest.mark.parametrize("shape", STRUCTURES, ids=str)
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantile_fit_has_the_expected_fraction_below(shape, quantile):
    model = Regressor(**shape, loss="quantile", quantile=quantile).fit(X, y)
    gaps = model.predict(X) - y
    assert np.mean(gaps > 2e-3) <= quantile <= np.mean(gaps > -2e-3)


@pytest.mark.parametrize("size", ["auto", 2])
@pytest.mark.parametrize("loss", ["huber", "quantile"])
@pytest.mark.parametrize("outlier", [5, -1e9])
def test_robust_losses_ignore_outliers(size, loss, outlier):
    corrupted = y + outlier * (np.arange(len(y)) % 20 == 0)
    model = Regressor(size=size, loss=loss).fit(X, corrupted)
    assert np.sqrt(np.mean((model.predict(X) - TRUTH) ** 2)) < 0.05


@pytest.mark.parametrize("size", ["auto", 4])
def test_the_multiplicative_loss_fits_small_values_as_well_as_large(size):
    x = np.linspace(0, 1, 300)[:, None]
    truth = np.exp(7 * x[:, 0])
    noisy = truth * np.exp(0.1 * np.random.default_rng(1).standard_normal(len(x)))
    model = Regressor(size=size, loss="multiplicative").fit(x, noisy)
    assert model.report_.objective == pytest.approx(np.mean(np.log(model.predict(x) / noisy) ** 2))
    assert np.std(np.log(model.predict(x) / truth)) < 0.04


@pytest.mark.parametrize("bound", [None, "lower", "upper"])
@pytest.mark.parametrize("seed", range(3))
def test_multiplicative_loss_on_features_over_many_decades(bound, seed):
    x = np.exp(np.random.default_rng(seed).uniform(-6, 6, 400))
    truth = x**2 + 1 / x
    model = Regressor(loss="multiplicative", bound=bound).fit(x[:, None], truth)
    assert model.predict(x[:, None]) == pytest.approx(truth, rel=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("size", ["auto", 4])
@pytest.mark.parametrize("loss", ["huber", "quantile"])
@pytest.mark.parametrize("seed", range(3))
def test_robust_losses_fit_curvature_in_a_minority_of_rows(size, loss, seed):
    points = np.random.default_rng(seed).uniform(-1, 1, (500, 2))
    truth = np.maximum((points**2).sum(axis=1) - 1, 0)
    fitted = Regressor(size=size, loss=loss).fit(points, truth).predict(points)
    assert np.std(fitted - truth) < 0.1 * truth.std()


def test_a_bound_is_tighter_than_a_shifted_fit():
    heteroscedastic = TRUTH - (X[:, 0] - 1) * np.random.default_rng(1).uniform(size=len(y))
    gaps = Regressor(size=2).fit(X, heteroscedastic).predict(X) - heteroscedastic
    bounded = Regressor(size=2, bound="upper").fit(X, heteroscedastic)
    assert bounded.report_.objective < 0.6 * np.mean((gaps - gaps.min()) ** 2)
    assert np.mean(abs(bounded.predict(X) - TRUTH)) < 0.05


@pytest.mark.parametrize("loss", ["squared", "multiplicative"])
@pytest.mark.parametrize("size", ["auto", 2])
def test_a_frontier_with_constant_returns_lies_above_every_firm(size, loss):
    frontier = np.prod(X ** (1 / 3), axis=1)
    output = frontier * np.random.default_rng(1).uniform(0.7, 1, len(X))
    settings = {"curvature": "concave", "monotone": 1, "fit_intercept": False, "bound": "upper"}
    model = Regressor(size=size, loss=loss, **settings).fit(X, output)
    assert 0.999 < (output / model.predict(X)).max() <= 1
    assert np.mean(abs(model.predict(X) / frontier - 1)) < 0.03


def test_a_bound_holds_in_raw_units_under_logarithms():
    model = Regressor(size=2, log=True, bound="lower").fit(X * 1e9, y * 1e-9)
    assert (model.predict(X * 1e9) <= y * 1e-9).all()


def test_infeasible_bound_is_refused():
    with pytest.raises(ValueError, match=r"bound=.upper. is infeasible"):
        Regressor(size=2, fit_intercept=False, bound="upper").fit([[0], [1], [2]], [1, 1, 2])
