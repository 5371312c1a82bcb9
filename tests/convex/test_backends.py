"""The convex solver on every back end, against the same fit in memory."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import spectraplex as sx
from spectraplex.backends.cuda import to_host
from spectraplex.backends.threads import split_rows
from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.kernels.losses import HUBER, MULTIPLICATIVE, QUANTILE, LossParameters
from spectraplex.convex.preprocessing import subsample
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.solver.levenberg_marquardt import accumulate_chunk
from spectraplex.convex.structure import ModelStructure

rng = np.random.default_rng(0)
X = rng.uniform(1, 3, (60, 2))
y = np.linalg.norm(X - 2, axis=1) + X[:, 0] + 0.05 * rng.standard_normal(60)


def gather_values(values):
    return values.compute() if hasattr(values, "compute") else to_host(values)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": 2, "log": True, "loss": "huber"},
        {"size": 2, "block_size": 1, "bound": "upper", "monotone": [1, 0]},
        {"size": 2, "fit_intercept": False, "loss": "multiplicative"},
    ],
    ids=str,
)
def test_a_fit_matches_the_one_in_memory(backend, settings):
    weights = np.arange(len(y)) % 4.0
    expected = sx.SpectrahedralRegressor(**settings).fit(X, y, weights)
    model = sx.SpectrahedralRegressor(device=backend.device, **settings)
    model.fit(*map(backend.convert, (X, y, weights)))
    assert model.report_.objective == pytest.approx(expected.report_.objective, rel=1e-5)
    assert model.function_.bounds[0] == pytest.approx(X[weights > 0].min(axis=0))
    predicted = model.predict(backend.convert(X))
    assert backend.name == "stream" or type(predicted) is type(backend.convert(y))
    assert gather_values(predicted) == pytest.approx(model.function_(X), abs=1e-10)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 3},
        {"size": 4, "block_size": 2, "n_terms": 2, "smooth": True},
        {"size": 3, "loss": "quantile", "quantile": 0.8},
        {"size": 3, "loss": "huber", "lipschitz": 3.0},
        {"size": 3, "loss": "multiplicative", "bound": "lower"},
    ],
    ids=str,
)
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_large_fit_on_the_gpu_matches_the_one_in_memory(backend, settings):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (300_000, 3))
    targets = np.linalg.norm(rows, axis=1) + np.exp(rows[:, 0]) + rng.uniform(0, 0.3, len(rows))
    expected = sx.SpectrahedralRegressor(**settings).fit(rows, targets)
    model = sx.SpectrahedralRegressor(device="cuda", **settings).fit(backend.convert(rows), targets)
    assert model.report_.objective == pytest.approx(expected.report_.objective, rel=1e-5)
    assert abs(model.predict(rows) - model.function_(rows)).max() < 1e-10


def test_rows_beyond_the_subsample_affect_the_fit(backend, monkeypatch):
    expected = sx.SpectrahedralRegressor(size=2).fit(X, y)
    monkeypatch.setattr(subsample, "MAX_SAMPLE_ROWS", 30)
    model = sx.SpectrahedralRegressor(size=2, device=backend.device)
    model.fit(backend.convert(X), backend.convert(y))
    assert len(model.sample_.y) < 45
    assert model.report_.objective == pytest.approx(expected.report_.objective, rel=1e-4)


def test_max_iter_limits_the_iterations_beyond_the_subsample(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SAMPLE_ROWS", 30)
    with pytest.warns(ConvergenceWarning, match="increase max_iter or tol"):
        report = sx.SpectrahedralRegressor(size=2, tol=1e-14, max_iter=2).fit(X, y).report_
    assert (report.termination_reason, len(report.history)) == ("max_iter", 3)


def test_a_bad_value_is_reported_as_in_memory(backend):
    bad = X.copy()
    bad[47, 1] = -1
    with pytest.raises(ValueError, match="column 1 of X is -1 in row 47, and log=True requires"):
        sx.SpectrahedralRegressor(log=True, device=backend.device).fit(backend.convert(bad), y)
    bad[47, 1] = np.nan
    with pytest.raises(ValueError, match=r"column 1 of X is NaN \(missing\) in row 47"):
        sx.SpectrahedralRegressor(device=backend.device).fit(backend.convert(bad), y)


def test_a_body_matches_the_one_in_memory(backend):
    directions = X - 2
    support = np.linalg.norm(directions * [1, 3], axis=1) + 0.01 * np.sin(np.arange(len(X)))
    expected = sx.SpectratopeRegressor(size=2).fit(directions, support)
    model = sx.SpectratopeRegressor(size=2, device=backend.device)
    model.fit(backend.convert(directions), backend.convert(support))
    assert model.body_.volume() == pytest.approx(expected.body_.volume(), rel=1e-5)


@pytest.mark.parametrize("rate", [np.inf, 0.5])
@pytest.mark.parametrize(
    ("shape", "loss"),
    [
        (ModelStructure(1, 1, 5), LossParameters()),
        (ModelStructure(2, 2, 2, True), LossParameters(HUBER, 0.5)),
        (ModelStructure(2, 3, 1), LossParameters(QUANTILE, 0.5, 0.9, 1.0, 3.0, 0.1)),
        (ModelStructure(1, 2, 3), LossParameters(MULTIPLICATIVE, 0.3)),
    ],
    ids=str,
)
def test_gpu_sums_match_the_cpu(cupy, shape, loss, rate):
    rng = np.random.default_rng(1)
    parameters = rng.standard_normal(3 * shape.n_entries + shape.n_terms * shape.smooth)
    parameters[3 * shape.n_entries :] = 0.7
    rows = Dataset(X, y, rng.uniform(0.5, 1, len(y)))
    parts = split_rows(len(y), 25)
    chunks = [Dataset(*(as_read_only(array[part]) for array in rows)) for part in parts]
    expected = sum(accumulate_chunk(chunk, parameters, shape, 3, loss, rate) for chunk in chunks)
    whole = Dataset(*map(cupy.asarray, rows))
    actual = accumulate_chunk(whole, parameters, shape, 3, loss, rate, parts[0].stop)
    assert actual.get() == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_gpu_values_and_gradients_agree_with_lapack(cupy):
    A = np.random.default_rng(2).standard_normal((3, 6, 6))
    A += A.transpose(0, 2, 1)
    function = sx.SpectrahedralFunction.from_matrices(A[:2], A[2])
    values, vectors = np.linalg.eigh(np.tensordot(X, A[:2], 1) + A[2])
    gradients = np.einsum("ni,dij,nj->nd", vectors[..., -1], A[:2], vectors[..., -1])
    assert function(cupy.asarray(X)).get() == pytest.approx(values[:, -1], abs=1e-10)
    assert function.gradient(cupy.asarray(X)).get() == pytest.approx(gradients, abs=1e-8)


def test_numpy_rows_on_the_gpu_give_numpy_predictions(cupy):
    model = sx.SpectrahedralRegressor(size=2, device="cuda").fit(X, y)
    assert type(model.predict(X)) is np.ndarray
    assert model.predict(X) == pytest.approx(model.function_(X), abs=1e-10)
