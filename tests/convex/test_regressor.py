"""Fits of a given shape, and the estimator's contract."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import spectraplex as sx
from benchmarks.baselines.convex import (
    evaluate_mixed_function,
    fit_paper_algorithm,
    make_regression_problem,
)
from spectraplex import SpectrahedralRegressor as Regressor
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.nested import embed_model
from spectraplex.convex.structure import ModelStructure

NORM = make_regression_problem("norm")
X, y = NORM.X, NORM.y


def make_random_function(size, n_features, seed=0):
    matrices = np.random.default_rng(seed).standard_normal((n_features + 1, size, size))
    matrices += matrices.transpose(0, 2, 1)
    return sx.SpectrahedralFunction.from_matrices(matrices[:-1], matrices[-1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, {"size": 2, "loss": "huber"}], ids=str)
def test_scikit_learn_estimator_checks(settings):
    check_estimator(Regressor(**settings))


def test_parallel_grid_search():
    pipeline = make_pipeline(StandardScaler(), Regressor())
    grid = GridSearchCV(pipeline, {"spectrahedralregressor__size": [1, 2]}, n_jobs=2, cv=2)
    assert grid.fit(X, y).best_params_ == {"spectrahedralregressor__size": 2}


@pytest.mark.parametrize("solver", ["damped", "alternating"])
@pytest.mark.parametrize("size", [2, 3])
def test_recovers_a_noise_free_function(size, solver):
    truth = make_random_function(size, 2)
    model = Regressor(size=size, solver=solver).fit(X, truth(X))
    assert model.predict(NORM.X_test) == pytest.approx(truth(NORM.X_test), abs=1e-6)


def test_size_one_is_weighted_least_squares():
    weights = np.arange(len(y)) % 5
    lifted, roots = np.c_[X, np.ones(len(X))], np.sqrt(weights)
    expected = np.linalg.lstsq(lifted * roots[:, None], y * roots)[0]
    model = Regressor(size=1).fit(X, y, weights)
    assert model.function_.blocks.ravel() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("size", "block_size"), [(3, 3), (4, 2), (4, 1)])
def test_objective_matches_algorithm_1(size, block_size):
    baseline = fit_paper_algorithm(X, y, size, block_size, start_count=5, max_iter=40)
    model = Regressor(size=size, block_size=block_size).fit(X, y)
    assert model.function_.blocks.shape == (1, 3, size // block_size, block_size, block_size)
    assert model.report_.objective <= 1.02 * np.mean((baseline(X) - y) ** 2)


def test_result_is_a_local_minimum():
    model = Regressor(size=2).fit(X, y)

    def loss(entries):
        blocks = entries.reshape(3, 2, 2)
        return np.mean(
            (np.linalg.eigvalsh(np.tensordot(X, blocks[:2], 1) + blocks[2])[:, 1] - y) ** 2
        )

    assert minimize(loss, model.function_.blocks.ravel()).fun > (1 - 1e-4) * model.report_.objective


def test_one_alternating_step_is_the_papers_least_squares_problem():
    start, rows = make_random_function(2, 2, seed=3), np.c_[X, np.ones(len(X))]
    vectors = np.linalg.eigh(np.tensordot(rows, start.blocks[0, :, 0], 1))[1][..., -1]
    design = np.einsum("nw,ni,nj->nwij", rows, vectors, vectors).reshape(len(X), -1)
    with pytest.warns(ConvergenceWarning, match="in 1 iteration;"):
        model = Regressor(size=2, solver="alternating", init=start, max_iter=1).fit(X, y)
    expected = design @ np.linalg.lstsq(design, y, rcond=1e-9)[0]
    assert design @ model.function_.blocks.ravel() == pytest.approx(
        expected, abs=0.03
    )  # the proximal term


@pytest.mark.parametrize("block_size", [1, 5, 30])
def test_large_blocks_fit_a_parabola(block_size):
    x = np.linspace(-1, 1, 80)[:, None]
    model = Regressor(size=30, block_size=block_size, n_init=1, tol=0.1).fit(x, x[:, 0] ** 2)
    assert model.function_.size == 30
    assert model.report_.rms_error < 2e-3


def test_large_fit_converges_independently_of_thread_count():
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (160_000, 5))
    target = evaluate_mixed_function(rows) + 0.1 * rng.standard_normal(len(rows))
    one, two = (Regressor(size=3, n_jobs=n_jobs).fit(rows, target) for n_jobs in (1, 2))
    assert np.array_equal(one.function_.blocks, two.function_.blocks)
    further = Regressor(size=3, init=one.function_, tol=1e-6).fit(rows, target)
    assert one.report_.objective < 1.001 * further.report_.objective


def test_the_report_describes_the_result():
    raw = np.exp(y)
    model = Regressor(size=3, log="y").fit(X, raw)
    report, errors = model.report_, model.predict(X) - raw
    assert report.objective == pytest.approx(np.mean(np.log1p(errors / raw) ** 2))
    assert report.history[-1] == pytest.approx(report.objective, rel=1e-5)
    assert (np.diff(report.history) <= 0).all()
    assert report.rms_error == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert report.max_error == pytest.approx(abs(errors).max())
    assert report.relative_rms_error == pytest.approx(np.sqrt(np.mean((errors / raw) ** 2)))
    assert report.relative_max_error == pytest.approx(abs(errors / raw).max())
    assert "3 × 3 matrix" in str(report)


def test_a_concave_fit_mirrors_a_convex_one():
    convex, concave = Regressor(size=3).fit(X, y), Regressor(size=3, curvature="concave").fit(X, -y)
    assert concave.report_.objective == pytest.approx(convex.report_.objective, rel=0.01)


@pytest.mark.parametrize("log", [True, "x", "y"])
def test_logarithms_are_taken_as_asked(log):
    raw = np.exp(X)
    inner = X if log != "y" else raw
    target = 1.5 * inner[:, 0] - inner[:, 1]
    target = target if log == "x" else np.exp(target)
    assert Regressor(size=1, log=log).fit(raw, target).predict(raw) == pytest.approx(target)


@pytest.mark.parametrize("size", ["auto", 3])
def test_without_an_intercept_the_function_is_homogeneous(size):
    function = Regressor(size=size, fit_intercept=False).fit(X, y).function_
    assert not function.blocks[:, -1].any()
    assert NORM.compute_rmse(function) < 0.03


@pytest.mark.parametrize("scale", [1e-140, 1e-9, 1e140])
def test_fit_is_invariant_to_extreme_units(scale):
    expected = Regressor(size=3).fit(X, y).predict(X)
    moved = (X + np.array([1e3, 0])) * [scale, 1]
    assert Regressor(size=3).fit(moved, (y - 7) * scale).predict(moved) / scale + 7 == (
        pytest.approx(expected, abs=1e-6)
    )


@pytest.mark.parametrize("size", ["auto", 2])
@pytest.mark.parametrize("settings", [{}, {"lipschitz": 5}, {"loss": "quantile"}], ids=str)
def test_constant_and_collinear_columns_keep_the_accuracy(size, settings):
    def add_degenerate_columns(rows):
        return np.c_[rows, np.full(len(rows), 0.1), rows[:, 0] - 2 * rows[:, 1]]

    model = Regressor(size=size, **settings).fit(add_degenerate_columns(X), y)
    assert NORM.compute_rmse(lambda rows: model.predict(add_degenerate_columns(rows))) < 0.035
    assert not model.function_.blocks[:, 2].any()


@pytest.mark.parametrize("size", ["auto", 4])
@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "multiplicative"])
@pytest.mark.parametrize("n_rows", [1, 2, 200])
def test_a_constant_target_gives_a_constant(size, loss, n_rows):
    model = Regressor(size=size, loss=loss).fit(X[:n_rows], np.full(n_rows, 0.3))
    assert model.predict(NORM.X_test) == pytest.approx(0.3, abs=1e-5)


@pytest.mark.parametrize(
    ("monotone", "max_duration"), [(None, 300), (None, 1), ([0, 0, 1], 1), ([-1, 1, 0], 300)]
)
def test_nearly_collinear_columns_keep_their_difference(monotone, max_duration):
    rng = np.random.default_rng(0)
    start, duration, load = 1.7e9 + rng.uniform(0, 3e7, 300), *rng.uniform(0, 1, (2, 300))
    rows = np.c_[start, start + max_duration * duration, load]
    target = duration + load + rng.normal(0, 0.01, 300)
    assert Regressor(size=1, monotone=monotone).fit(rows, target).report_.rms_error < 0.011


def test_rounding_of_a_total_column_gets_no_slope():
    rows = np.c_[X, X.sum(axis=1).round(7)]
    assert abs(Regressor(size=2).fit(rows, y).function_.gradient(rows)).max() < 2


@pytest.mark.filterwarnings("ignore::spectraplex.ShapeWarning")
@pytest.mark.parametrize("bound", [None, "upper"])
@pytest.mark.parametrize("settings", [{"block_size": 1}, {}], ids=str)
def test_larger_structure_fits_no_worse(bound, settings):
    rng = np.random.default_rng(1)
    rows = rng.lognormal(0, 1.3, (90, 1)) * rng.lognormal(0, 0.15, (90, 2))
    target = rows.sum(axis=1) ** 1.1 * rng.lognormal(0, 0.35, 90)
    model = Regressor(curvature="concave", loss="multiplicative", bound=bound, **settings)
    reports = [model.set_params(size=size).fit(rows, target).report_ for size in (1, 2, 4, 6)]
    assert (np.diff([report.objective for report in reports]) <= 0).all()
    assert np.mean(np.log(model.predict(rows) / target) ** 2) == pytest.approx(
        reports[-1].objective
    )
    assert model.function_.size == 6


@pytest.mark.parametrize("smooth", [False, True])
def test_embedding_preserves_the_function(smooth):
    structure = ModelStructure(2, 2, 2, smooth, 1)
    coefficients = np.random.default_rng(0).standard_normal((structure.n_entries, 3))
    model = PackedModel(structure, coefficients, smooth * np.array([0.3, 2.0]))
    embedded = embed_model(model, ModelStructure(3, 5, 4, smooth, 2))
    assert embedded.predict(X) == pytest.approx(model.predict(X))


def test_underdetermined_fit_is_a_bounded_interpolant():
    truth = np.linalg.norm(X[:12], axis=1)
    model = Regressor(size=4).fit(X[:12], truth)
    assert model.predict(X[:12]) == pytest.approx(truth, abs=1e-6)
    assert NORM.compute_rmse(model.predict) < 0.5


def test_rows_with_equal_features_fit_as_their_weighted_means():
    rng = np.random.default_rng(0)
    cell = rng.integers(40, size=2000)
    target = y[cell] + rng.standard_normal(len(cell))
    counts = np.bincount(cell)
    pooled = Regressor(size=2).fit(X[:40], np.bincount(cell, target) / counts, counts)
    model = Regressor(size=2).fit(X[cell], target)
    assert model.predict(X[:40]) == pytest.approx(pooled.predict(X[:40]), abs=5e-3)
    assert model.report_.history[-1] == pytest.approx(model.report_.objective, rel=1e-5)


def test_init_is_kept_or_grown():
    small = Regressor(size=2, block_size=1).fit(X, y)
    for settings in [{"size": 2}, {"size": 6, "block_size": 2, "n_terms": 2}, {}]:
        grown = Regressor(init=small.function_, **settings).fit(X, y)
        assert grown.report_.objective < small.report_.objective


def test_warm_start_resumes_a_compatible_fit():
    model = Regressor(size=4, warm_start=True).fit(X, y)
    first = model.report_
    assert model.fit(X, y).report_.history[0] == pytest.approx(first.objective, rel=1e-5)
    assert model.set_params(size=2).fit(X[:, :1], y).function_.size == 2


def test_names_come_from_the_frame():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = Regressor(size=2).fit(frame, pd.Series(y, name="cost"))
    assert (model.function_.feature_names, model.function_.target_name) == (("a", "b"), "cost")
    assert model.predict(frame[["b", "a"]]) == pytest.approx(model.predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 0}, "size=0 is invalid; it must be an integer >= 1, or .auto."),
        ({"n_init": 10**9}, "n_init=1000000000 is invalid"),
        ({"size": 2.5}, "size=2.5 is invalid"),
        ({"size": 4, "block_size": 3}, "does not divide"),
        ({"size": 100}, "has 15,150 parameters, and the limit is 12,000.*size 88 would fit"),
        ({"cone": "socp", "block_size": 3}, "does not allow blocks of size 3"),
        ({"cone": "lp", "smooth": True}, "cannot express a soft maximum"),
        ({"smooth": True, "fit_intercept": False}, "not positively homogeneous"),
        ({"smooth": True, "size": 2, "block_size": 2}, "leaves only one"),
        ({"loss": "absolute"}, "loss=.absolute. is invalid; it must be one of"),
        ({"loss": "quantile", "quantile": 90}, "> 0 and < 1"),
        ({"quantile": 0.9}, 'add loss="quantile"'),
        ({"loss": "multiplicative", "log": True}, "twice"),
        ({"log": "x"}, r"column \d of X is -0.\d+ in row 0, and log=.x. requires positive"),
        ({"monotone": [1]}, "has 1 values, but there are 2"),
        ({"lipschitz": -1}, ">= 0"),
        ({"n_jobs": 0}, "n_jobs=0 is invalid"),
        ({"random_state": "seed"}, "random_state=.seed. is invalid"),
        ({"size": 2, "init": make_random_function(3, 2)}, "larger than the settings allow"),
        ({"init": make_random_function(2, 5)}, "it has 5 features and X has 2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_impossible_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**settings).fit(X, y)


def test_overflowing_column_range_is_refused():
    with pytest.raises(ValueError, match="divide the column by a power of ten"):
        Regressor().fit([[1e308], [-1e308], [3]], [1, 2, 3])
