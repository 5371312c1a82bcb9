import functools
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import spectraplex as sx

pytestmark = pytest.mark.filterwarnings("error::spectraplex.IdentifiabilityWarning")
COLUMN_SCALES = np.geomspace(1, 1000, 20)


@pytest.fixture(params=["nystrom", "quadratic"])
def create_sketch(request):
    return functools.partial(sx.CovarianceSketch, method=request.param)


def draw_rows(row_count=300, rank=2, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.standard_normal((row_count, rank)) @ rng.standard_normal((rank, 20)) * COLUMN_SCALES
        + 50
    )


def compute_correlation_error(matrix, rows):
    std = rows.std(axis=0, ddof=1)
    return abs((matrix - np.cov(rows.T)) / np.outer(std, std)).max()


def test_columns_in_different_units_are_all_recovered(create_sketch):
    rows = draw_rows() + 0.02 * COLUMN_SCALES * np.random.default_rng(1).standard_normal((300, 20))
    sketch = create_sketch(140).fit(rows)
    matrix = sketch.recover().matrix
    assert compute_correlation_error(matrix, rows) < 0.05
    np.testing.assert_allclose(matrix.diagonal(), rows.var(axis=0, ddof=1), rtol=1e-12)
    np.testing.assert_allclose(sketch.mean_, rows.mean(axis=0))


def test_pickle_size_is_n_plus_4m_numbers(create_sketch):
    rows = draw_rows(5000)
    saved = pickle.dumps(create_sketch(140).fit(rows[:4000]))
    assert len(saved) < 8 * (140 + 4 * 20) + 1000
    assert (
        compute_correlation_error(
            pickle.loads(saved).partial_fit(rows[4000:]).recover().matrix, rows
        )
        < 1e-6
    )


def test_directions_are_the_raw_bytesof_pcg64():
    raw_bytes = np.random.PCG64(0).random_raw(3) & 255
    sketch = sx.CovarianceSketch(3, scale=1, method="quadratic").fit([[0.0], [2.0]])
    np.testing.assert_allclose(
        sketch.measurements_, 2 * (raw_bytes - 127.5) ** 2 / np.var(range(256))
    )


@pytest.mark.parametrize("mean", [0, 1e10])
@pytest.mark.parametrize("seed", range(3))
def test_result_is_independent_of_batching_and_merge_order(create_sketch, seed, mean):
    rng, rows = np.random.default_rng(seed), draw_rows(rank=5) + mean
    whole = create_sketch(100, COLUMN_SCALES).fit(rows - mean)
    batches = np.split(rng.permutation(rows), np.sort([1, 1, *rng.integers(300, size=6)]))
    batched, merged = clone(whole), clone(whole)
    for batch, index in zip(batches, rng.permutation(len(batches)), strict=True):
        batched.partial_fit(batch)
        merged.merge(clone(whole).partial_fit(batches[index]))
    for sketch in (batched, merged):
        np.testing.assert_allclose(sketch.measurements_, whole.measurements_, rtol=1e-11)
        np.testing.assert_allclose(sketch.var_, whole.var_, rtol=1e-11)
        assert sketch.n_samples_seen_ == 300


def test_single_rows_are_buffered_until_the_scales_are_set(create_sketch):
    rows, sketch = draw_rows(60), create_sketch(140)
    for row in rows:
        sketch.partial_fit(row[None])
    np.testing.assert_allclose(sketch.scale_, rows[:16].std(axis=0, ddof=1))
    assert compute_correlation_error(sketch.recover().matrix, rows) < 1e-6


def test_constant_and_initially_constant_columns(create_sketch):
    rows = draw_rows()
    rows[:100, 3], rows[:, 7] = 0.1, 0.3
    sketch = create_sketch(200).fit(rows[:100]).partial_fit(rows[100:])
    assert sketch.scale_[3] == pytest.approx(rows[:, 3].std(ddof=1))
    np.testing.assert_allclose(sketch.recover().matrix, np.cov(rows.T), rtol=1e-5, atol=1e-5)


def test_too_few_measurements_are_reported(create_sketch):
    with pytest.warns(sx.IdentifiabilityWarning, match="sketch again with more"):
        create_sketch(40).fit(draw_rows(rank=6)).recover()


def test_large_recovery_stops_early_once_it_interpolates(monkeypatch):
    rows = draw_rows() + 0.05 * COLUMN_SCALES * np.random.default_rng(1).standard_normal((300, 20))
    sketch = sx.CovarianceSketch(140, method="quadratic").fit(rows)
    full = sketch.recover()
    monkeypatch.setattr("spectraplex.psd.sketch.quadratic._MIN_EARLY_STOPPING_WORK", 0)
    early = sketch.recover()
    assert early.report.converged
    assert early.report.n_iter < full.report.n_iter
    assert compute_correlation_error(early.matrix, rows) < 0.01


@pytest.mark.parametrize("n_measurements", [10, 100])
def test_every_backend_gives_the_same_sketch(create_sketch, backend, n_measurements, monkeypatch):
    if backend.device != "cpu":
        pytest.skip("sketches run on CPUs")
    rows = draw_rows()
    expected = create_sketch(n_measurements).fit(rows[:200]).partial_fit(rows[200:])
    monkeypatch.setattr("spectraplex.psd.sketch.reductions._CHUNK_ELEMENTS", 1000)
    sketch = (
        clone(expected).fit(backend.convert(rows[:200])).partial_fit(backend.convert(rows[200:]))
    )
    np.testing.assert_allclose(sketch.measurements_, expected.measurements_, rtol=1e-11)


def test_columns_and_scales_are_matched_by_label(create_sketch):
    frame = pd.DataFrame(draw_rows(), columns=[f"c{i}" for i in range(20)])
    expected = create_sketch(50, frame.std().to_numpy()).fit(frame.to_numpy())
    sketch = create_sketch(50, frame.std()[::-1]).fit(dd.from_pandas(frame[:90], npartitions=3))
    sketch.partial_fit(frame.iloc[90:, ::-1])
    np.testing.assert_allclose(sketch.measurements_, expected.measurements_)
    assert list(sketch.feature_names_in_) == list(frame.columns)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"scale": "auto"}, r"scale=first\.scale_"),
        ({"random_state": 1}, r"random_state=first\.seed_"),
        ({"n_measurements": 51}, "same n_measurements"),
    ],
)
def test_incompatible_sketches_do_not_merge(create_sketch, parameters, message):
    first = create_sketch(50, random_state=None).fit(draw_rows())
    shared = {"n_measurements": 50, "scale": first.scale_, "random_state": first.seed_}
    with pytest.raises(ValueError, match=message):
        first.merge(create_sketch(**shared | parameters).fit(draw_rows(seed=1)))
    assert first.merge(create_sketch(**shared).fit(draw_rows(seed=1))).n_samples_seen_ == 600


@pytest.mark.parametrize("row_count", [5, 100])
@pytest.mark.parametrize("invalid_rows", [np.full((2, 20), np.nan), np.ones((2, 19)), np.ones(20)])
def test_invalid_rows_leave_the_sketch_unchanged(create_sketch, invalid_rows, row_count):
    sketch = create_sketch(50).fit(draw_rows(row_count))
    before = pickle.dumps(sketch)
    with pytest.raises(ValueError, match="X"):
        sketch.partial_fit(invalid_rows)
    assert pickle.dumps(sketch) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sx.CovarianceSketch(0).fit(draw_rows()), "n_measurements=0"),
        (lambda: sx.CovarianceSketch(5, method="svd").fit(draw_rows()), 'method="svd"'),
        (lambda: sx.CovarianceSketch(10**13).fit(draw_rows()), "GB"),
        (lambda: sx.CovarianceSketch(5, "none").fit(draw_rows()), "1 for no scaling"),
        (lambda: sx.CovarianceSketch(5, [1, 2]).fit(draw_rows()), "20 columns"),
        (lambda: sx.CovarianceSketch(5).recover(), "no rows"),
        (lambda: sx.CovarianceSketch(5).fit(draw_rows(1)).recover(), "no two rows"),
    ],
)
def test_invalid_use_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
