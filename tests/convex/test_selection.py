"""The default fit: the search over structures, averaging, and the test of convexity."""

import warnings

import numpy as np
import pandas as pd
import pytest

import spectraplex as sx
from benchmarks.baselines.convex import make_regression_problem, make_synthetic_problem
from spectraplex import SpectrahedralRegressor as Regressor
from spectraplex.convex.structure import ModelStructure


def draw_problem(function, row_count, feature_count, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    return make_synthetic_problem(
        function, lambda n: rng.uniform(-1, 1, (n, feature_count)), row_count, rng, noise, 2000
    )


def compute_bowl(X):
    return (X**2).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "shape", "error"),
    [
        ("norm", ModelStructure(1, 1, 2), 0.03),
        ("exp", ModelStructure(1, 2, 1, True), 0.05),
        ("separable", ModelStructure(5, 2, 1), 0.016),
    ],
)
def test_the_generating_structure_is_selected(name, shape, error):
    problem = make_regression_problem(name, seed=7)
    model = Regressor().fit(problem.X, problem.y)
    assert model.report_.shape == shape
    assert problem.compute_rmse(model.predict) < error


def test_the_smallest_exact_structure_is_selected():
    problem = draw_problem(lambda X: abs(X[:, 0]) + X[:, 1], 200, 2, seed=0, noise=0)
    assert Regressor().fit(problem.X, problem.y).report_.shape == ModelStructure(1, 2, 1)
    assert Regressor().fit(problem.X, problem.X[:, 0]).report_.shape == ModelStructure(1, 1, 1)


def test_the_report_lists_the_trials_and_estimates_the_error():
    problem = draw_problem(compute_bowl, 400, 2, seed=0)
    model = Regressor().fit(problem.X, problem.y)
    report = model.report_
    assert [trial.shape for trial in report.search if trial.chosen] == [report.shape]
    assert report.search[0].shape == ModelStructure(1, 1, 1)
    assert all(trial.estimated_error > trial.training_error for trial in report.search)
    test_error = np.hypot(problem.compute_rmse(model.predict), 0.1)
    assert report.estimated_error == pytest.approx(test_error, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "is_satisfied"),
    [
        ({"cone": "lp"}, lambda f: f.cone == "lp"),
        ({"cone": "qp"}, lambda f: f.cone == "qp"),
        ({"quadratic": False}, lambda f: f.quadratic is None),
        ({"cone": "socp", "quadratic": False}, lambda f: f.cone in ("lp", "socp")),
        ({"cone": "sdp"}, lambda f: not f.smooth),
        ({"cone": "gp"}, lambda f: f.block_size == 1 and f.quadratic is None),
        ({"smooth": True}, lambda f: f.smooth),
        ({"n_terms": 3}, lambda f: f.n_terms == 3),
        ({"block_size": 3}, lambda f: f.block_size == 3),
        ({"n_terms": 1, "block_size": 1, "smooth": False}, lambda f: f.size > 4),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_the_search_respects_fixed_settings(settings, is_satisfied):
    problem = draw_problem(compute_bowl, 300, 2, seed=1)
    model = Regressor(**settings).fit(problem.X, problem.y)
    assert is_satisfied(model.function_)
    assert problem.compute_rmse(model.predict) < 0.08


def test_threads_do_not_change_the_result():
    problem = draw_problem(compute_bowl, 6000, 2, seed=0)
    one, two = (Regressor(n_jobs=n_jobs).fit(problem.X, problem.y) for n_jobs in (1, 2))
    assert np.array_equal(one.function_.blocks, two.function_.blocks)


def test_heavy_tails_raise_no_spike_in_any_of_many_draws():
    worst = 0.0
    for seed in range(40):
        problem = draw_problem(compute_bowl, 200, 2, seed, noise=0)
        noise = 0.1 * np.random.default_rng(seed).standard_t(3, 200)
        errors = Regressor().fit(problem.X, problem.y + noise).predict(problem.X_test)
        worst = max(worst, abs(errors - problem.y_test).max())
    assert worst < 0.8  # the function's range is 2, and the largest noise about 3


@pytest.mark.filterwarnings("ignore::spectraplex.OutlierWarning")
def test_an_outlier_at_the_edge_gets_no_piece_of_its_own():
    problem = draw_problem(compute_bowl, 200, 1, seed=0)
    corrupted = problem.y + 3 * (problem.X[:, 0] == problem.X.max())
    assert Regressor().fit(problem.X, corrupted).predict([[1.02]])[0] < 1.7


@pytest.mark.parametrize(("row_count", "feature_count"), [(30, 2), (90, 3), (150, 6)])
def test_on_small_nearly_affine_data_the_default_matches_least_squares(row_count, feature_count):
    errors = []
    for seed in range(12):
        problem = draw_problem(
            lambda X: X.sum(axis=1) + 0.03 * compute_bowl(X), row_count, feature_count, seed, 0.5
        )
        fits = (Regressor(size=size).fit(problem.X, problem.y) for size in ("auto", 1))
        errors.append([problem.compute_rmse(model.predict) for model in fits])
    searched, plane = np.mean(errors, axis=0)
    assert searched <= 1.02 * plane


@pytest.mark.parametrize("size", ["auto", 3])
@pytest.mark.parametrize(("curvature", "other"), [("convex", "concave"), ("concave", "convex")])
def test_the_wrong_curvature_is_named(size, curvature, other):
    problem = draw_problem(compute_bowl, 100, 2, seed=0, noise=0.3)
    target = problem.y if other == "convex" else -problem.y
    with pytest.warns(sx.ShapeWarning, match=f'use curvature="{other}"'):
        Regressor(size=size, curvature=curvature).fit(problem.X, target)


@pytest.mark.parametrize("function", [lambda X: X[:, 0], lambda X: X[:, 0] * X[:, 1]])
def test_a_fixed_size_warns_only_of_the_opposite_curvature(function):
    with warnings.catch_warnings(action="error", category=sx.ShapeWarning):
        for seed in range(10):
            problem = draw_problem(function, 200, 2, seed)
            assert Regressor(size=2).fit(problem.X, problem.y).report_.converged


def test_a_constant_is_not_curvature_without_an_intercept():
    X = np.random.default_rng(0).uniform(1, 2, (300, 2))
    with warnings.catch_warnings(action="error", category=sx.ShapeWarning):
        assert Regressor(fit_intercept=False).fit(X, 20 + compute_bowl(X - 1.5)).report_.converged


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("kind", ["one heavy row", "log-normal"])
def test_uneven_weights_do_not_flatten_the_fit(kind, loss):
    problem, rng = draw_problem(compute_bowl, 300, 2, seed=0, noise=0.02), np.random.default_rng(0)
    weights = np.r_[1e4, np.ones(299)] if kind == "one heavy row" else rng.lognormal(0, 3, 300)
    model = Regressor(loss=loss).fit(problem.X, problem.y, sample_weight=weights)
    assert problem.compute_rmse(model.predict) < 0.05  # a plane has 0.42


@pytest.mark.parametrize("function", [abs, np.square, np.exp])
@pytest.mark.parametrize("row_count", [5, 7, 10])
def test_a_tiny_exact_table_gets_a_curve_through_its_rows(function, row_count):
    x = np.linspace(-2, 2, row_count)
    fitted = Regressor().fit(x[:, None], function(x)).predict(x[:, None])
    assert np.std(fitted - function(x)) < 0.02 * function(x).std()


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile"])
def test_three_levels_measured_many_times_determine_the_curvature(loss):
    x = np.repeat([-1.0, 0.0, 1.0], 100)
    y = x**2 + 0.1 * np.random.default_rng(0).standard_normal(len(x))
    fitted = Regressor(loss=loss).fit(x[:, None], y).predict([[-1], [0], [1]])
    assert fitted == pytest.approx([1, 0, 1], abs=0.04)


def test_a_saddle_is_reported_with_its_concave_feature():
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (200, 3)), columns=["a", "b", "c"])
    with pytest.warns(sx.ShapeWarning, match='not convex along "b":'):
        Regressor().fit(X, X.a**2 - 0.7 * X.b**2 + X.c)


def test_the_report_of_a_concave_logarithmic_fit_names_a_minimum_and_its_units():
    x = np.linspace(1, 5, 40)
    model = Regressor(curvature="concave", log="y").fit(x[:, None], np.exp(-abs(x - 2)))
    text = str(model.report_)
    assert "minimum of 2 affine pieces" in text
    assert "maximum" not in text
    assert "in raw units" in text
    assert "new data, in logarithmic units" in text


@pytest.mark.parametrize(("row_count", "feature_count"), [(40, 5), (500, 15)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_quadratic_is_recovered_in_raw_units(row_count, feature_count, sign):
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((feature_count, feature_count))
    X = rng.uniform(-1, 1, (row_count, feature_count)) * np.geomspace(1, 5, feature_count) + 3
    model = Regressor(curvature="convex" if sign > 0 else "concave")
    model.fit(X, sign * ((X @ factor) ** 2).sum(axis=1) + X[:, 0])
    assert model.function_.quadratic == pytest.approx(2 * sign * factor @ factor.T, abs=1e-3)


@pytest.mark.parametrize("size", ["auto", 2])
def test_the_quadratic_term_is_zero_along_a_limited_feature(size):
    problem = draw_problem(lambda X: np.exp(X[:, 0]) + X[:, 1] ** 2, 100, 2, seed=0, noise=0.02)
    model = Regressor(size=size, quadratic=True, monotone=[1, 0]).fit(problem.X, problem.y)
    assert not model.function_.quadratic[0].any()
    assert problem.compute_rmse(model.predict) < 0.02


@pytest.mark.parametrize("settings", [{"cone": "lp"}, {"cone": "gp"}, {"fit_intercept": False}])
def test_a_quadratic_term_is_refused_where_it_cannot_be_expressed(settings):
    with pytest.raises(ValueError, match="cannot express a quadratic term"):
        Regressor(quadratic=True, **settings).fit([[0], [1]], [0, 1])


def test_a_warm_start_keeps_the_quadratic_term():
    problem = draw_problem(lambda X: compute_bowl(X + 1) + abs(X[:, 0]), 100, 2, seed=0)
    model = Regressor(size=2, quadratic=True, warm_start=True).fit(problem.X + 4, problem.y)
    objective = model.report_.objective
    assert model.fit(problem.X + 4, problem.y).report_.history[0] == pytest.approx(objective, 1e-5)


def test_alpha_is_a_lasso_penalty_on_the_curvature_of_a_parabola():
    x = np.linspace(-1, 1, 50)
    x /= x.std()
    y = x**2 / np.std(x**2)
    model = Regressor(size=1, quadratic=True, alpha=0.1, tol=1e-10).fit(x[:, None], y)
    # The objective is var(y - q·x²/2) + alpha·q.
    expected = 2 / np.std(x**2) - 2 * 0.1 / np.var(x**2)
    assert model.function_.quadratic.item() == pytest.approx(expected, rel=1e-4)


def test_averaging_beats_the_best_structure_on_a_separable_function():
    problem = draw_problem(lambda X: (1 / (1.4 + X)).sum(axis=1), 60, 5, seed=0, noise=0)
    averaged, single = (
        problem.compute_rmse(Regressor(alpha=alpha).fit(problem.X, problem.y).predict)
        for alpha in ("auto", 0)
    )
    assert averaged < min(0.5 * single, 0.05 * problem.y.std())
