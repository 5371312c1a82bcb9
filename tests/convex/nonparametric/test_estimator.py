from dataclasses import replace
from unittest import mock

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import spectraplex as sx
from spectraplex.convex.nonparametric import active_set, interior_point

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def make_bowl(n, d, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, (X**2).sum(axis=1) + X[:, 0] + noise * rng.standard_normal(n)


def solve_full_program(X, y, weights, sign, lower, upper):
    """Equation (1) of Spectrahedral Regression, with all its constraints."""
    (n, d), (i, j) = X.shape, np.nonzero(~np.eye(len(X), dtype=bool))
    values, slopes = cp.Variable(n), cp.Variable((n, d), bounds=[lower, upper])
    rises = cp.sum(cp.multiply(slopes[i], X[j] - X[i]), axis=1)
    loss = weights @ cp.square(values - y) / weights.sum()
    return cp.Problem(cp.Minimize(loss), [sign * (values[j] - values[i] - rises) >= 0]).solve(
        solver="CLARABEL"
    )


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(
    ("settings", "lower", "upper"),
    [
        ({}, None, None),
        ({"curvature": "concave"}, None, None),
        ({"monotone": "increasing"}, 0, None),
        ({"monotone": "decreasing"}, None, 0),
        ({"lipschitz": 1.5}, -1.5, 1.5),
        ({"curvature": "concave", "monotone": 1, "lipschitz": 0.5}, 0, 0.5),
    ],
)
def test_the_loss_is_that_of_the_full_program(d, settings, lower, upper):
    X, y = make_bowl(30, d, seed=d)
    X[:3] = X[3]
    weights, sign = np.arange(30.0) % 4, -1 if "curvature" in settings else 1
    y = sign * y + (1 - sign) * X[:, 0]
    fit = sx.ConvexLeastSquares(**settings).fit(X, y, weights)
    loss = np.average((fit.predict(X) - y) ** 2, weights=weights)
    assert loss == pytest.approx(solve_full_program(X, y, weights, sign, lower, upper), rel=1e-6)
    assert fit.report_.objective == pytest.approx(loss)
    assert fit.report_.history[-1] == pytest.approx(loss)
    slopes = fit.function_.blocks[0, :-1]
    assert lower is None or slopes.min() >= lower
    assert upper is None or slopes.max() <= upper


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_planes_have_the_smallest_slopes_that_fit(d):
    X, y = make_bowl(40, d)
    X = X / X.std(axis=0)
    fit = sx.ConvexLeastSquares().fit(X, y)
    values, slopes = fit.predict(X), cp.Variable(X.shape)
    rises = slopes @ X.T - cp.sum(cp.multiply(slopes, X), axis=1, keepdims=True)
    below = rises <= values - values[:, None] + 1e-7
    cp.Problem(cp.Minimize(cp.sum_squares(slopes)), [below]).solve(solver="CLARABEL")
    far = 3 * make_bowl(200, d, seed=1)[0]
    planes = values + np.einsum("pnd,nd->pn", far[:, None] - X, slopes.value)
    assert_allclose(fit.predict(far), planes.max(axis=1), atol=0.02)


@given(st.integers(0, 1000), st.integers(1, 3), st.sampled_from([2, 3, 7, 60]))
def test_units_and_row_order_do_not_matter(seed, d, n):
    X, y = make_bowl(n, d, seed)
    scale, offset = 10.0 ** np.linspace(-6, 6, d), 10.0 ** np.linspace(-4, 7, d)
    original = sx.ConvexLeastSquares().fit(X, y)
    transformed = sx.ConvexLeastSquares().fit((X * scale + offset)[::-1], (1e5 * y - 7)[::-1])
    between = (X + np.roll(X, 1, axis=0)) / 2
    for points in (X, between):
        expected = original.predict(points)
        assert_allclose(
            (transformed.predict(points * scale + offset) + 7) / 1e5, expected, atol=1e-3
        )


@pytest.mark.parametrize("d", [1, 2, 8])
def test_convex_data_are_interpolated(d):
    X, _ = make_bowl(120, d)
    for y in (X[:, 0], np.abs(X).sum(axis=1), np.exp(X).sum(axis=1)):
        assert_allclose(sx.ConvexLeastSquares().fit(X, y).predict(X), y, atol=1e-6 * y.std())


def test_redundant_columns_do_not_change_the_fit():
    X, y = make_bowl(80, 1)
    expected = sx.ConvexLeastSquares().fit(X, y).predict(X)
    for extra, limit in [(0 * X + 3, None), (2 * X + 1, None), (X[::-1], {1: 0})]:
        wider = np.c_[X, extra]
        fit = sx.ConvexLeastSquares(lipschitz=limit).fit(wider, y)
        assert_allclose(fit.predict(wider), expected, atol=1e-3)
    assert sx.ConvexLeastSquares().fit(X, 0 * y + 2).predict([[9]]) == [2]
    assert sx.ConvexLeastSquares().fit([[1], [1]], [1, 2]).predict([[9]]) == [1.5]


def test_extreme_weights_and_nearly_duplicate_rows():
    X, y = make_bowl(100, 5)
    X[50:] = X[:50] + 1e-13
    weights = 10 ** np.random.default_rng(0).uniform(-4, 4, 100)
    near, equal = (
        sx.ConvexLeastSquares(lipschitz=0.5).fit(rows, y, weights)
        for rows in (X, X[np.r_[:50, :50]])
    )
    assert near.report_.objective == pytest.approx(equal.report_.objective, rel=1e-5)


def test_nearly_collinear_columns_give_the_loss_of_their_difference():
    X, y = make_bowl(150, 2)
    collinear = X @ [[1, 1], [0, 1e-4]]
    original, degenerate = (sx.ConvexLeastSquares().fit(rows, y).report_ for rows in (X, collinear))
    assert degenerate.objective == pytest.approx(original.objective, rel=1e-6)


def test_rows_that_differ_by_rounding_are_merged():
    fit = sx.ConvexLeastSquares().fit([[0], [0.15], [0.3], [0.1 + 0.2]], [0, 0, 1, 3])
    assert_allclose(fit.predict([[0.3], [0.45]]), [2, 4])


def test_large_univariate_fit_meets_the_optimality_conditions():
    X, y = make_bowl(20_000, 1)
    x, values = X[:, 0], sx.ConvexLeastSquares().fit(X, y).predict(X)
    residuals = y - values
    assert_allclose([residuals.mean(), residuals @ x, residuals @ values], 0, atol=1e-7)
    assert (np.maximum(x - x[:300, None], 0) @ residuals).max() < 1e-7


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-4])
def test_nearly_exact_univariate_fit_takes_few_linear_solves(monkeypatch, noise):
    solve = mock.Mock(wraps=active_set.solve_banded)
    monkeypatch.setattr(active_set, "solve_banded", solve)
    X, y = make_bowl(10_000, 1, noise=noise)
    model = sx.ConvexLeastSquares().fit(X, y)
    assert solve.call_count < 150
    residuals = y - model.predict(X)
    assert residuals.std() <= noise + 1e-12
    assert np.abs(X[:, 0] - X[:300]).dot(residuals).max() < 1e-7


@pytest.mark.parametrize("options", [{}, {"loss": "quantile", "fit_intercept": False}])
def test_conjugate_gradients_match_the_dense_solver(monkeypatch, options):
    X, y = make_bowl(150, 2)
    objectives = []
    for density in (0, 1):
        solver = replace(interior_point.OPTIONS, max_dense_rows=0, max_sparse_density=density)
        monkeypatch.setattr(interior_point, "OPTIONS", solver)
        objectives.append(sx.ConvexLeastSquares(**options).fit(X, y).report_.objective)
    assert objectives[0] == pytest.approx(objectives[1], rel=2e-7)


def test_zero_tolerance_stalls_at_rounding_level():
    report = sx.ConvexLeastSquares(tol=0).fit(*make_bowl(80, 3)).report_
    assert report.termination_reason == "stalled"


@pytest.mark.parametrize(("curvature", "sign"), [("convex", 1), ("concave", -1)])
def test_function_is_bounded_in_its_domain(tmp_path, curvature, sign):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (100, 3))
    y = (X**2).sum(axis=1) + rng.normal(0, 0.5, 100)
    X = X * [1e-3, 1, 1e3] + 5
    sx.ConvexLeastSquares(curvature=curvature).fit(X, sign * y).function_.save(tmp_path / "f.json")
    f = sx.load(tmp_path / "f.json")
    G, h = f.inequalities()
    assert (h >= X @ G.T).all()
    fitted = sign * f(X)
    planes = sign * f.blocks[0, :, :, 0, 0].T
    maxima = [plane[-1] - linprog(-plane[:-1], G, h, bounds=(None, None)).fun for plane in planes]
    assert max(maxima) == pytest.approx(fitted.max() + 0.25 * np.ptp(fitted), rel=1e-5)


def test_option_prices(data_file):
    quotes = pd.read_csv(data_file("options.csv"))
    fit = sx.ConvexLeastSquares(monotone={"strike": "decreasing"}).fit(
        quotes[["strike"]], quotes.call
    )
    assert ((fit.predict(quotes) - quotes.call) ** 2).sum() == pytest.approx(1.584254, abs=1e-6)
    assert (fit.function_.feature_names, fit.function_.target_name) == (("strike",), "call")


@pytest.mark.parametrize("d", [1, 2])
def test_stopping_early_warns_and_keeps_the_limits(d):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        fit = sx.ConvexLeastSquares(max_iter=2, lipschitz=2).fit(*make_bowl(50, d))
    assert not fit.report_.converged
    assert np.abs(fit.function_.blocks[0, :-1]).max() <= 2


@pytest.mark.parametrize(
    ("settings", "n", "message"),
    [
        ({"curvature": "up"}, 9, 'curvature="up" is invalid'),
        ({"tol": -1}, 9, "tol=-1 is invalid"),
        ({"max_iter": 0.5}, 9, "max_iter=0.5 is invalid"),
        ({"loss": "huber"}, 9, 'loss="huber" is invalid'),
        ({"quantile": 1}, 9, "quantile=1 is invalid"),
        ({"monotone": [1]}, 9, "monotone has 1 values"),
        ({}, 20_001, "limit is 20,000.*SpectrahedralRegressor"),
    ],
)
def test_invalid_parameters_and_sizes_are_refused(settings, n, message):
    with pytest.raises(ValueError, match=message):
        sx.ConvexLeastSquares(**settings).fit(*make_bowl(n, 2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    results = check_estimator(sx.ConvexLeastSquares(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
