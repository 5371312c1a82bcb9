"""`linear_features`, against ordinary least squares, SciPy and simulated coverage."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.optimize import least_squares

import spectraplex as sx
from spectraplex import SpectrahedralRegressor as Regressor

OFFSETS = {"east": 0.0, "north": 0.8, "west": -0.5}
LINEAR = ["age", "region"]


def make_table(row_count=200, noise=0.05, seed=0):
    """Return a table whose linear features are correlated with the others, and its target."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, (2, row_count))
    age = 40 + 3 * a**2 + 2 * rng.standard_normal(row_count)
    region = np.array([*OFFSETS])[np.digitize(b + rng.standard_normal(row_count), [-0.5, 0.5])]
    table = pd.DataFrame({"a": a, "age": age, "b": b, "region": region})
    y = np.hypot(a, b) + 0.1 * age + table.region.map(OFFSETS).to_numpy()
    return table, y + noise * rng.standard_normal(row_count)


TABLE, Y = make_table()
INDICATORS = pd.get_dummies(TABLE.region, drop_first=True, dtype=float)


def test_affine_fit_is_ordinary_least_squares():
    design = np.c_[TABLE.age, INDICATORS, TABLE.a, TABLE.b, np.ones(len(Y))]
    solution, (squares,), *_ = np.linalg.lstsq(design, Y)
    std = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / (len(Y) - 6))
    model = Regressor(size=1, linear_features=LINEAR).fit(TABLE, Y)
    assert list(model.linear_coef_.index) == ["age", *(f"region[{level}]" for level in OFFSETS)]
    assert model.linear_coef_.to_numpy() == pytest.approx(np.insert(solution[:3], 1, 0), abs=1e-6)
    assert model.predict(TABLE) == pytest.approx(design @ solution, abs=1e-5)
    ratios = model.linear_coef_std_.drop("region[east]") / std[:3]
    assert ((ratios > 1 - 1e-6) & (ratios < 1.2)).all()


def test_fixed_structure_reaches_the_joint_minimum():
    model = Regressor(size=2, linear_features=LINEAR).fit(TABLE, Y)

    def compute_residuals(point):
        matrices = np.tensordot(
            np.c_[TABLE.a, TABLE.b, np.ones(len(Y))], point[3:].reshape(3, 2, 2), 1
        )
        return np.linalg.eigvalsh(matrices)[:, 1] + np.c_[TABLE.age, INDICATORS] @ point[:3] - Y

    start = np.append(model.linear_coef_.drop("region[east]"), model.function_.blocks)
    best = 2 * least_squares(compute_residuals, start).cost / len(Y)
    assert model.report_.objective == pytest.approx(best, rel=1e-3)


def test_noise_free_coefficients_are_recovered():
    table, y = make_table(noise=0)
    model = Regressor(linear_features=LINEAR).fit(table, y)
    assert model.linear_coef_.to_numpy() == pytest.approx([0.1, *OFFSETS.values()], abs=1e-3)


@pytest.mark.parametrize("loss", ["squared", "quantile"])
def test_confidence_intervals_cover(loss):
    scores = []
    for seed in range(30):
        model = Regressor(size=2, loss=loss, linear_features=LINEAR).fit(
            *make_table(150, 0.2, seed)
        )
        scores.append((model.linear_coef_ - [0.1, *OFFSETS.values()]) / model.linear_coef_std_)
    scores = pd.DataFrame(scores).drop(columns="region[east]").to_numpy()
    assert np.mean(abs(scores) < 1.96) >= 0.9
    assert scores.std() > 0.7


@pytest.mark.parametrize("settings", [{"loss": "multiplicative"}, {"log": True}], ids=str)
def test_linear_features_multiply_under_a_relative_loss(settings):
    table = TABLE.assign(a=TABLE.a + 2, b=TABLE.b + 2, age=TABLE.age - 40)
    noise = 0.02 * np.random.default_rng(1).standard_normal(len(Y))
    y = (table.a**2 + table.b) * np.exp(0.1 * table.age + table.region.map(OFFSETS) + noise)
    model = Regressor(linear_features=LINEAR, **settings).fit(table, y)
    assert model.linear_coef_.to_numpy() == pytest.approx([0.1, *OFFSETS.values()], abs=0.015)
    errors = model.predict(table) - y
    assert model.report_.rms_error == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert model.report_.relative_rms_error == pytest.approx(np.sqrt(np.mean((errors / y) ** 2)))


def test_constraints_hold_with_linear_features():
    model = Regressor(size=2, linear_features=LINEAR, bound="upper", lipschitz=0.5).fit(TABLE, Y)
    assert 0 <= (model.predict(TABLE) - Y).min() < 1e-9
    assert abs(model.function_.gradient(TABLE)[:, [0, 2]]).max() <= 0.5
    assert Regressor(linear_features=LINEAR, max_error=0.2).fit(TABLE, Y).report_.max_error <= 0.2


def test_minimax_loss_lowers_the_largest_error():
    squared, minimax = (
        Regressor(size=2, linear_features=LINEAR, loss=loss).fit(TABLE, Y).report_.max_error
        for loss in ("squared", "minimax")
    )
    assert minimax < 0.95 * squared


def test_gross_outlier_does_not_move_the_coefficients():
    y = np.append(9999, Y[1:])
    with pytest.warns(sx.OutlierWarning):
        model = Regressor(linear_features=LINEAR).fit(TABLE, y)
    assert model.linear_coef_.to_numpy() == pytest.approx([0.1, *OFFSETS.values()], abs=0.04)
    assert list(model.report_.outlier_indices) == [0]


def test_sentinel_in_a_linear_feature_is_excluded():
    table = TABLE.assign(age=TABLE.age.mask(TABLE.index == 3, -999))
    with pytest.warns(sx.OutlierWarning):
        model = Regressor(linear_features=LINEAR).fit(table, np.where(TABLE.index == 7, 9999, Y))
    assert model.linear_coef_["age"] == pytest.approx(0.1, abs=0.01)
    assert model.report_.outlier_indices == (3, 7)


def test_error_estimate_and_intervals_include_the_fixed_effects():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.uniform(-1, 1, 300), "firm": pd.Categorical(np.arange(300) % 100)}
    )
    y, y_new = table.x.to_numpy() ** 2 + np.arange(300) % 100 + rng.normal(0, 0.1, (2, 300))
    model = Regressor(linear_features="firm").fit(table, y)
    actual = np.std(model.predict(table) - y_new)
    assert model.report_.estimated_error == pytest.approx(actual, rel=0.15)
    lower, upper = model.predict_interval(table).T
    assert 0.85 < np.mean((lower < y_new) & (y_new < upper)) < 0.97


def test_panel_with_many_fixed_effects():
    rng = np.random.default_rng(0)
    firm = np.repeat(np.arange(300), 5)
    effects = rng.standard_normal(300)
    x = effects[firm] + rng.standard_normal(len(firm))
    y = abs(x) + effects[firm] + 0.05 * rng.standard_normal(len(firm))
    table = pd.DataFrame({"x": x, "firm": pd.Categorical(firm)})
    model = Regressor(size=2, cone="lp", linear_features="firm").fit(table, y)
    estimates = model.linear_coef_[[f"firm[{index}]" for index in range(300)]]
    assert np.std(estimates - effects) < 0.03


@pytest.mark.parametrize(
    "convert",
    [pa.table, pl.from_pandas, lambda table: dd.from_pandas(table, npartitions=3), np.asarray],
)
def test_table_types_give_the_same_fit(convert):
    expected = Regressor(size=2, linear_features=LINEAR).fit(TABLE, Y).predict(TABLE)
    model = Regressor(size=2, linear_features=[1, 3]).fit(convert(TABLE), Y)
    assert np.asarray(model.predict(convert(TABLE))) == pytest.approx(expected, abs=1e-4)
    assert set(model.sample_.X[:, 3]) == set(OFFSETS)


def test_fit_matches_the_one_in_memory(backend):
    X = TABLE[["a", "age", "b"]].to_numpy()[:40]
    expected = Regressor(size=1, linear_features=[1]).fit(X, Y[:40]).linear_coef_
    model = Regressor(size=1, linear_features=[1], device=backend.device)
    model.fit(backend.convert(X), backend.convert(Y[:40]))
    assert model.linear_coef_["x1"] == pytest.approx(expected["x1"], rel=1e-6)


def test_level_of_zero_weight_is_dropped():
    model = Regressor(size=2, linear_features=LINEAR).fit(TABLE, Y, TABLE.region != "east")
    assert model.linear_coef_.iloc[1:].to_dict() == pytest.approx(
        {"region[north]": 0, "region[west]": -1.3}, abs=0.05
    )
    with pytest.raises(sx.InputError, match="not a level of the training data"):
        model.predict(TABLE)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (TABLE.assign(age=2 * TABLE.a), {}, '"age" is not determined'),
        (TABLE.assign(age=1.0), {}, '"age" is not determined'),
        (TABLE.assign(age=TABLE.region == "west"), {}, r'"region\[west\]" is not determined'),
        (
            TABLE.assign(region=[None, *TABLE.region[1:]]),
            {},
            r'"region" is NaN \(missing\) in row 0',
        ),
        (TABLE, {"monotone": {"age": 1}}, "monotone limits a linear or parameter feature"),
        (TABLE, {"parameter_features": ["age"]}, "both name feature 1"),
        (TABLE, {"parameter_features": ["a", "b"]}, "no feature to be convex in"),
        (TABLE[["a", "age"]], {}, 'in linear_features, there is no column "region"'),
    ],
)
def test_invalid_linear_features_are_refused(table, settings, message):
    with pytest.raises(sx.InputError, match=message):
        Regressor(size=2, linear_features=LINEAR, **settings).fit(table, Y)
