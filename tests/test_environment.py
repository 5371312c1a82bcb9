"""Results do not depend on the container of the data, or on the process that runs the fit."""

import multiprocessing
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from sklearn.base import clone

import spectraplex as sx
from spectraplex.io.table import read_table

# Integers, which every dtype represents exactly.
X = np.random.default_rng(0).integers(-9, 10, (60, 3)).astype(float)
Y = (X[:, 0] + X[:, 1]) ** 2 + X[:, 2] ** 2 + np.random.default_rng(1).integers(0, 3, 60)
WEIGHTS = np.random.default_rng(2).integers(1, 4, 60).astype(float)
ESTIMATORS = {
    "SpectrahedralRegressor": {"size": 3},
    "SpectratopeRegressor": {"size": 3},
    "ConvexLeastSquares": {},
    "TraceRegressor": {},
}


def create_estimator(name):
    return getattr(sx, name)(**ESTIMATORS[name])


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONVERSIONS = {
    "float32": np.float32,
    "integer": np.int16,
    "big-endian": lambda array: array.astype(">f8"),
    "read-only": make_read_only,
    "strided": lambda array: np.repeat(array[::-1], 2, axis=0)[::-2],
    "fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "pandas": lambda array: (pd.DataFrame if array.ndim == 2 else pd.Series)(array),
    "nullable": lambda array: (pd.DataFrame if array.ndim == 2 else pd.Series)(
        array, dtype="Int64"
    ),
    "polars": lambda array: (pl.DataFrame if array.ndim == 2 else pl.Series)(array),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_array_type_gives_the_same_result_and_is_not_modified(name):
    expected = create_estimator(name).fit(X.copy(), Y.copy(), WEIGHTS.copy()).predict(X.copy())
    for label, convert in {"plain": np.copy, **CONVERSIONS}.items():
        inputs = [convert(array) for array in (X, Y, WEIGHTS)]
        np.testing.assert_array_equal(
            create_estimator(name).fit(*inputs).predict(inputs[0]), expected, label
        )
        for after, before in zip(inputs, (X, Y, WEIGHTS), strict=True):
            np.testing.assert_array_equal(np.asarray(after, float), before, label)


@pytest.fixture(scope="module")
def fits():
    """Estimators, enough rows for them to use threads, and the expected predictions."""
    rows = np.random.default_rng(0).standard_normal((40_000, 3))
    y = rows[:, 0] ** 2 + (rows[:, 1] - rows[:, 2]) ** 2
    models = [sx.SpectrahedralRegressor(size=2, n_init=1, n_jobs=2), sx.TraceRegressor(n_jobs=2)]
    return models, (rows, y), [clone(model).fit(rows, y).predict(X) for model in models]


def fit_in_threads(models, data):
    with ThreadPoolExecutor(len(models)) as pool:
        return list(pool.map(lambda model: model.fit(*data), models))


def fit_after_fork(models, data):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return [job.get(60) for job in [pool.apply_async(model.fit, data) for model in models]]


def fit_under_joblib(models, data):
    # Its workers are spawned, and get the rows as read-only memory maps.
    return joblib.Parallel(2, max_nbytes=1000)(joblib.delayed(model.fit)(*data) for model in models)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("run", [fit_in_threads, fit_after_fork, fit_under_joblib])
def test_concurrent_fits_match_serial_ones(fits, run):
    models, data, expected = fits
    fitted = run([clone(model) for model in 2 * models], data)
    np.testing.assert_array_equal([model.predict(X) for model in fitted], 2 * expected)


def prepare_large_table(directory):
    with open(directory / "table.csv", "wb") as file:
        file.truncate(10**9)
    return lambda: read_table(directory / "table.csv")


def prepare_large_convex_fit(_):
    rows = np.random.default_rng(0).random((2000, 20))
    return lambda: sx.SpectrahedralRegressor(size=30).fit(rows, rows[:, 0] ** 2)


def prepare_large_matrix(_):
    rows = np.random.default_rng(0).random((10, 20_000))
    return lambda: sx.TraceRegressor().fit(rows, np.ones(10)).matrix_


def prepare_large_state(_):
    return lambda: sx.tomography.fit_state({"X" * 12: {"0" * 12: 1}})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "prepare",
    [prepare_large_table, prepare_large_convex_fit, prepare_large_matrix, prepare_large_state],
)
def test_work_beyond_the_address_space_limit_is_refused(prepare, tmp_path):
    work, limits = prepare(tmp_path), resource.getrlimit(resource.RLIMIT_AS)
    for name in sx.__all__:
        getattr(sx, name)  # libraries reserve address space as they load
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, limits[1]))
    try:
        with pytest.raises(ValueError, match=r"needs about [\d.]+ GB of memory, .* available; \w"):
            work()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
