"""`parameter_features`: accuracy on known functions, and the guarantees for every parameter."""

import numpy as np
import pandas as pd
import pytest

import spectraplex as sx
from spectraplex import SpectrahedralRegressor as Regressor


def draw_rows(row_count, seed):
    """Return columns x, θ₁, x', θ₂."""
    return np.random.default_rng(seed).uniform([1, -10, 0, 0], [3, 30, 1, 1], (row_count, 4))


def evaluate_cost(X):
    return np.hypot(X[:, 0] - 2 - 0.02 * X[:, 1], X[:, 2]) + np.sin(4 * X[:, 3]) + 1.1 * X[:, 0]


X, X_TEST = draw_rows(600, 0), draw_rows(1000, 1)
Y = evaluate_cost(X) + 0.01 * np.random.default_rng(2).standard_normal(len(X))


def compute_rmse(model):
    return np.sqrt(np.mean((model.predict(X_TEST) - evaluate_cost(X_TEST)) ** 2))


@pytest.mark.parametrize("size", ["auto", 2])
def test_fit_is_accurate_and_convex_in_the_variables(size):
    model = Regressor(size=size, parameter_features=[1, 3]).fit(X, Y)
    assert compute_rmse(model) < 0.02  # a jointly convex fit has 0.3
    # Convexity holds far outside the parameters' range too.
    first, second = 5 * draw_rows(2000, 3) - 5, 5 * draw_rows(2000, 4) - 5
    second[:, [1, 3]] = first[:, [1, 3]]
    chords = (model.predict(first) + model.predict(second)) / 2
    assert (model.predict((first + second) / 2) <= chords + 1e-9 * (1 + abs(chords))).all()
    assert model.report_.rms_error == pytest.approx(np.sqrt(np.mean((model.predict(X) - Y) ** 2)))


@pytest.mark.parametrize("sign", [1, -1])
def test_quadratic_term_depends_on_the_parameters(sign):
    def evaluate(rows):
        return sign * (
            (1 + rows[:, 3]) * rows[:, 0] ** 2
            + rows[:, 3] * rows[:, 0] * rows[:, 2]
            + rows[:, 2] ** 2
        )

    model = Regressor(parameter_features=[1, 3], curvature="convex" if sign > 0 else "concave")
    assert model.fit(X, evaluate(X)).predict(X_TEST) == pytest.approx(evaluate(X_TEST), abs=1e-5)
    assert model.function_.cone == "qp"


@pytest.mark.parametrize(
    ("settings", "lower", "upper"),
    [({"monotone": [-1, 0, 1, 0]}, [-np.inf, 0], [0, np.inf]), ({"lipschitz": 0.7}, -0.7, 0.7)],
    ids=str,
)
def test_slope_limits_hold_over_the_range_of_the_parameters(settings, lower, upper):
    model = Regressor(size=2, parameter_features=[1, 3], **settings).fit(X, Y)
    points = X_TEST.clip(X.min(axis=0), X.max(axis=0))
    points[:, [0, 2]] = 100 * np.random.default_rng(0).standard_normal((len(points), 2))
    slopes = model.function_.gradient(points)[:, [0, 2]]
    assert (slopes >= np.subtract(lower, 1e-9)).all()
    assert (slopes <= np.add(upper, 1e-9)).all()


def test_true_monotonicity_costs_no_accuracy():
    assert (
        compute_rmse(Regressor(size=2, parameter_features=[1, 3], monotone={0: 1}).fit(X, Y)) < 0.02
    )


def test_bound_and_max_error_hold():
    model = Regressor(size=2, parameter_features=[1, 3], bound="upper").fit(X, Y)
    assert 0 <= (model.predict(X) - Y).min() < 1e-9
    model = Regressor(parameter_features=[1, 3], max_error=0.08, cone="socp").fit(X[:300], Y[:300])
    assert abs(model.predict(X[:300]) - Y[:300]).max() <= 0.08


def test_homogeneous_fit_is_homogeneous_in_the_variables():
    y = (2 + np.sin(4 * X[:, 3])) * np.hypot(X[:, 0], X[:, 2])
    f = Regressor(size=2, parameter_features=[1, 3], fit_intercept=False).fit(X, y).function_
    assert f(X * [3, 1, 3, 1]) == pytest.approx(3 * y, rel=0.01)


def test_logarithms_skip_the_parameters():
    y = X[:, 0] ** (1 + 0.02 * X[:, 1]) * np.exp(X[:, 3] ** 2)
    model = Regressor(size=1, parameter_features=[1, 3], log=True).fit(X, y)
    assert model.predict(X) == pytest.approx(y, rel=1e-5)


def test_parameters_combine_with_linear_features_and_survive_saving(tmp_path):
    table = pd.DataFrame(X, columns=["heat", "air", "flow", "wind"])
    table.insert(0, "site", np.where(np.arange(len(X)) % 3, "a", "b"))
    model = Regressor(size=2, parameter_features=["air", "wind"], linear_features=["site"])
    model.fit(table, Y + 2 * (table.site == "b"))
    assert model.linear_coef_["site[b]"] == pytest.approx(2, abs=0.01)
    model.function_.save(tmp_path / "f.json")
    f = sx.load(tmp_path / "f.json").fix_features({"site": "a", "air": 5.0, "wind": 0.5})
    assert f([2.0, 0.5]) == pytest.approx(evaluate_cost(np.array([[2, 5, 0.5, 0.5]]))[0], abs=0.03)


def test_fit_matches_the_one_in_memory(backend):
    rows, y = X[:60, [0, 3]], Y[:60]
    expected = Regressor(size=1, parameter_features=[1]).fit(rows, y).predict(rows)
    model = Regressor(size=1, parameter_features=[1], device=backend.device)
    assert model.fit(backend.convert(rows), backend.convert(y)).function_(rows) == pytest.approx(
        expected
    )


def test_too_many_parameters_are_refused():
    with pytest.raises(sx.InputError, match="has 11 features, and the limit is 10"):
        Regressor(parameter_features=range(11)).fit(np.tile(X, 3), Y)
