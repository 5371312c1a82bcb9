"""Every back end gives the same fit."""

import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import spectraplex as sx
from benchmarks.baselines.trace import make_wishart_problem
from spectraplex import designs
from spectraplex.backends.cuda import to_host
from spectraplex.psd.solver.context import SolverContext
from tests.psd.problems import compute_relative_error, draw_gaussian

Z, Y, _ = make_wishart_problem(4, 1, 60)


def gather_to_host(values):
    return to_host(dask.compute(values)[0])


@pytest.mark.parametrize(
    ("kind", "shape", "field", "settings"),
    [
        (designs.RankOne, (3,), float, {"floor": "fit", "alpha": 0.1}),
        (designs.RankOne.from_sensing, (3,), complex, {"trace": 4.0}),
        (designs.LowRank, (2, 3), complex, {"psd": False, "alpha": 0.1}),
        (designs.Dense, (3, 3), float, {"floor": 0.1}),
        (designs.Dense, (3, 3), complex, {"psd": False}),
        (designs.LowRank, (2, 3), float, {"loss": "huber", "floor": "diagonal", "alpha": 0.1}),
        (designs.LowRank, (2, 3), float, {"loss": "poisson", "max_rank": "auto"}),
    ],
)
def test_every_back_end_gives_the_same_fit(backend, kind, shape, field, settings):
    if backend.name == "cluster" and "loss" in settings:
        pytest.skip(
            "a line search's rounds are slow on a cluster, which runs the same code as dask"
        )
    rng = np.random.default_rng(0)
    rows, weights = draw_gaussian(rng, (60, *shape), field), rng.integers(0, 3, 60)
    y = kind(rows).apply(np.ones((3, 3))) + 0.3 * draw_gaussian(rng, 60)
    y = abs(y) if "loss" in settings else y
    expected = sx.TraceRegressor(**settings).fit(kind(rows), y, weights)
    design = kind(backend.convert(rows))
    fit = sx.TraceRegressor(device=backend.device, **settings)
    fit.fit(design, backend.convert(y), backend.convert(weights))
    assert fit.report_.converged
    assert fit.report_.identified
    assert fit.report_.objective == pytest.approx(expected.report_.objective, rel=1e-5)
    assert compute_relative_error(fit.matrix_, expected.matrix_) < 1e-2
    predictions = fit.predict(design)
    assert_allclose(gather_to_host(predictions), kind(rows).apply(fit.matrix_), atol=1e-10)
    if backend.name != "stream":
        assert type(predictions) is type(backend.convert(y))


def test_minimum_trace_and_equalities_on_every_back_end(backend):
    if backend.name == "cluster":
        pytest.skip("hundreds of rounds are slow on a cluster, which runs the same code as dask")
    rows = backend.convert(Z)
    y = backend.convert(Y)
    model = sx.MinimumTraceRegressor(budget=12, tol=0.01, check_identifiability=False)
    expected = model.fit(Z, Y).report_.objective
    model.set_params(device=backend.device).fit(rows, y)
    assert model.report_.objective == pytest.approx(expected, rel=0.01)
    assert abs(Y - designs.RankOne(Z).apply(model.matrix_)).sum() <= 12
    equalities = designs.Entries([0], [1], 4), [0.5]
    expected = sx.TraceRegressor().fit(Z, Y, equalities=equalities).report_.objective
    fit = sx.TraceRegressor(device=backend.device).fit(rows, y, equalities=equalities)
    assert fit.matrix_[0, 1] == pytest.approx(0.5, rel=1e-8)
    assert fit.report_.objective == pytest.approx(expected, rel=1e-5)


def test_invalid_value_is_reported_with_its_global_row(backend):
    rows = Z.copy()
    rows[41, 2] = np.nan
    with pytest.raises(ValueError, match=r"column 2 of X is NaN \(missing\) in row 41"):
        sx.TraceRegressor(device=backend.device).fit(backend.convert(rows), backend.convert(Y))


def test_numpy_input_on_the_gpu_returns_numpy_arrays(cupy):
    fit = sx.TraceRegressor(device="cuda").fit(Z, Y)
    assert_allclose(fit.residuals_, Y - fit.predict(Z), atol=1e-10)
    assert_allclose(fit.matrix_, sx.TraceRegressor().fit(Z, Y).matrix_, atol=1e-5)
    with pytest.raises(ValueError, match="CuPy array"):
        sx.TraceRegressor().fit(cupy.asarray(Z), Y)


def generate_edge_cases():
    rng = np.random.default_rng(0)
    rows, y, truth = make_wishart_problem(12, 2, 200)
    mixing = np.linalg.qr(draw_gaussian(rng, (12, 12)))[0] * np.geomspace(1, 1e-4, 12)
    matrices = draw_gaussian(rng, (200, 12, 12))
    traceless = matrices - np.einsum("nii,jk->njk", matrices, np.eye(12)) / 12
    yield "correlated rows", rows @ mixing.T, y, {}
    yield "a repeated column", rows[:, [*range(12), 0]], y, {}
    scales = np.geomspace(1, 1e-3, 200)
    yield "uneven rows", rows * scales[:, None], y * scales**2, {}
    yield "too few rows", rows[:15], y[:15], {}
    yield "no noise", rows, designs.RankOne(rows).apply(truth), {}
    yield "a rank cap", rows, y, {"max_rank": 1}
    yield "a fitted floor", rows, y, {"floor": "fit"}
    yield "no constraint", rows, y, {"psd": False}
    yield "the gamma loss", rows, abs(y), {"loss": "gamma", "floor": "fit", "max_rank": "auto"}
    yield "zero targets", rows, 0 * y, {}
    yield "traceless matrices", traceless, y, {}
    yield "traceless matrices with a trace", traceless, y, {"trace": 3.0}
    yield "too wide to whiten", *make_wishart_problem(520, 1, 100)[:2], {"alpha": 30.0}


@pytest.mark.filterwarnings(
    "ignore::spectraplex.IdentifiabilityWarning", "ignore::spectraplex.OutlierWarning"
)
@pytest.mark.parametrize(
    ("X", "y", "settings"), [pytest.param(*case, id=name) for name, *case in generate_edge_cases()]
)
def test_edge_cases_match_on_the_gpu(cupy, X, y, settings):
    expected = sx.TraceRegressor(**settings).fit(X, y).report_
    actual = sx.TraceRegressor(device="cuda", **settings).fit(cupy.asarray(X), y).report_
    assert actual.objective == pytest.approx(expected.objective, rel=1e-5, abs=1e-15 * y @ y)
    assert (actual.converged, actual.identified) == (expected.converged, expected.identified)


@pytest.mark.parametrize(
    ("X", "device", "message"),
    [
        (Z, "gpu", 'device="gpu" is invalid'),
        (designs.Entries([0] * 60, [0] * 60, 1), "cuda", "requires a RankOne"),
    ],
)
def test_device_is_never_ignored(X, device, message):
    with pytest.raises(ValueError, match=message):
        sx.TraceRegressor(device=device).fit(X, Y)


def test_dask_frame_with_partitions_of_unknown_length():
    frame = pd.DataFrame(Z, columns=list("abcd")).assign(y=Y)
    lazy = dd.from_pandas(frame, npartitions=4).query("a > -1")
    fit = sx.TraceRegressor().fit(lazy[list("abcd")], lazy.y)
    kept = Z[:, 0] > -1
    assert_allclose(fit.matrix_, sx.TraceRegressor().fit(Z[kept], Y[kept]).matrix_, atol=1e-5)
    assert_allclose(fit.predict(lazy[list("dcba")]).compute(), fit.predict(Z[kept]))
    wrapped = designs.RankOne(lazy[list("dcba")])
    assert_allclose(fit.predict(wrapped).compute(), fit.predict(Z[kept]))
    assert not hasattr(fit, "residuals_")


def test_diagnose_loads_lazy_rows():
    lazy = da.from_array(Z, (25, 2))
    assert sx.diagnose(lazy).r_star == pytest.approx(sx.diagnose(Z).r_star)


def test_worker_restart_does_not_change_the_result(client, monkeypatch):
    record, lost = SolverContext.record_iteration, threading.Event()

    def restart_one(context, *arguments):
        if len(context.history) == 5:
            client.restart_workers([next(iter(client.scheduler_info()["workers"]))])
            lost.set()
        record(context, *arguments)

    expected = sx.TraceRegressor().fit(Z, Y).report_.objective
    monkeypatch.setattr(SolverContext, "record_iteration", restart_one)
    fit = sx.TraceRegressor().fit(da.from_array(Z, (15, 4)), Y)
    assert lost.is_set()
    assert fit.report_.objective == pytest.approx(expected, rel=1e-6)
