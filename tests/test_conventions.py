"""Every estimator and function validates parameters, and treats labels, in the same way."""

import inspect

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import spectraplex as sx
from spectraplex.core.exceptions import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = pd.DataFrame(np.random.default_rng(0).standard_normal((48, 2)), columns=["a", "b"])
TABLE = TABLE.assign(y=TABLE.a**2 + 3 * TABLE.b**2, weight=1 + TABLE.index % 3, day=TABLE.index % 5)
X = TABLE[["a", "b"]]
ESTIMATORS = {
    "SpectrahedralRegressor": {"size": 2},
    "SpectratopeRegressor": {"size": 2},
    "ConvexLeastSquares": {},
    "TraceRegressor": {},
    "MinimumTraceRegressor": {},
}
COUNTS = {basis: {"0": 60, "1": 40} for basis in "XYZ"}
OTHER_ENTRY_POINTS = {
    "CovarianceSketch": lambda **options: sx.CovarianceSketch(8, **options).fit(X),
    "complete_psd": lambda **options: sx.complete_psd([[1, 2], [2, 1]], **options),
    "retrieve_phase": lambda **options: sx.retrieve_phase(X, (X.a + X.b) ** 2, **options),
    "fit_state": lambda **options: sx.tomography.fit_state(COUNTS, **options),
}
# For each shared parameter: valid values, and invalid ones.
PARAMETER_VALUES = {
    "max_iter": ([np.int64(5000)], [True, 0, 2.0, None]),
    "tol": ([0, np.float32(0.5)], [-1, True, np.nan, np.inf, "small"]),
    "n_jobs": ([-1, np.int8(1)], [0, 1.5, True]),
    "random_state": ([None, np.random.default_rng(0), np.random.RandomState(0)], [-1, "seed"]),
    "verbose": ([0, None], ["yes", 2]),
    "device": (["cpu"], ["gpu", None]),
    "fit_intercept": ([1, np.True_], ["no", None]),
    "psd": ([1, np.True_], ["no", None]),
    "warm_start": ([1, np.False_], ["no", None]),
}


def create_estimator(name, **options):
    return getattr(sx, name)(**ESTIMATORS[name], **options)


def call_entry_point(name, **options):
    if name in ESTIMATORS:
        return create_estimator(name, **options).fit(X, TABLE.y)
    return OTHER_ENTRY_POINTS[name](**options)


@pytest.mark.parametrize("name", [*ESTIMATORS, *OTHER_ENTRY_POINTS])
def test_shared_parameters_accept_the_same_values(name):
    entry_point = getattr(sx.tomography if name == "fit_state" else sx, name)
    shared = PARAMETER_VALUES.keys() & inspect.signature(entry_point).parameters.keys()
    assert shared
    for parameter in sorted(shared):
        valid, invalid = PARAMETER_VALUES[parameter]
        for value in valid:
            call_entry_point(name, **{parameter: value})
        for value in invalid:
            with pytest.raises(InputError, match=f"{parameter}=.* is invalid") as caught:
                call_entry_point(name, **{parameter: value})
            assert caught.value.parameter == parameter


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_refuse_permuted_indexes(name):
    model = create_estimator(name).fit(X, TABLE.y)
    for method in (model.score, model.fit):
        for rows in (X, dd.from_pandas(X, npartitions=2)):
            with pytest.raises(InputError, match="X and y have the same index labels"):
                method(rows, TABLE.y[::-1])
        with pytest.raises(InputError, match="sample_weight have the same index labels"):
            method(X, TABLE.y, sample_weight=TABLE.weight[::-1])


@pytest.mark.parametrize(
    "call",
    [
        lambda y: sx.TraceRegressor().fit(sx.designs.RankOne(X), y),
        lambda y: sx.TraceRegressor().fit(sx.designs.RankOne.from_sensing(X), y),
        lambda y: sx.TraceRegressor().fit(sx.designs.Entries(TABLE.day, TABLE.weight, 5), y),
        lambda y: sx.designs.Entries(TABLE.day, y.astype(int), 100),
        lambda y: sx.retrieve_phase(X, y),
        lambda y: sx.retrieve_phase(X, TABLE.y, weights=y),
        lambda y: sx.diagnose(X, noise=y),
        lambda y: sx.plot(sx.SpectrahedralFunction.from_matrices([np.eye(2)] * 2), X, y),
    ],
)
def test_designs_and_functions_refuse_permuted_indexes(call):
    with pytest.raises(InputError, match="same index labels"):
        call(TABLE.y[::-1])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_shuffled_dask_frame_gives_the_same_fit_and_score(name):
    expected = create_estimator(name).fit(X, TABLE.y, TABLE.weight)
    frame = dd.from_pandas(TABLE, npartitions=4).shuffle("day", npartitions=2)
    columns = frame[["a", "b"]], frame.y, frame.weight
    model = create_estimator(name).fit(*columns)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-2)
    assert model.score(*columns) == pytest.approx(model.score(X, TABLE.y, TABLE.weight))


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("labels", "convert"),
    [(["a", "b"], pa.table), ([2020, 2021], pd.DataFrame), ([0, 1], pd.DataFrame)],
)
def test_columns_are_matched_by_label(name, labels, convert):
    frame = X.set_axis(labels, axis=1)
    model = create_estimator(name).fit(convert(frame), TABLE.y)
    predicted = model.predict(convert(frame.iloc[:, ::-1]))
    np.testing.assert_array_equal(predicted, model.predict(X.values))
