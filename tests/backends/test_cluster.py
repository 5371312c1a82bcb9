import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from spectraplex import SpectrahedralRegressor
from spectraplex.backends import dask as dask_backend
from spectraplex.backends.dask import DaskBackend
from spectraplex.convex.preprocessing import subsample
from spectraplex.convex.solver import levenberg_marquardt

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.uniform(-1, 1, (4000, 4)), columns=list("abcd")).sort_values("a")
FRAME["y"] = np.hypot(FRAME.a, FRAME.b) + 0.1 * rng.standard_normal(len(FRAME))
FEATURES = list("abcd")


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SAMPLE_ROWS", 500)


def fit_frame(frame):
    return SpectrahedralRegressor(size=2).fit(frame[FEATURES], frame.y)


@pytest.mark.parametrize("persisted_fraction", [0.25, 0])
def test_sorted_filtered_parquet_files_match_memory(
    client, small_sample, tmp_path, monkeypatch, persisted_fraction
):
    monkeypatch.setattr(dask_backend, "MAX_PERSISTED_FRACTION", persisted_fraction)
    monkeypatch.setattr(dask_backend, "FAN_IN", 2)
    dd.from_pandas(FRAME.reset_index(drop=True), npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    frame = frame[(frame.a + 0.5).abs() > 0.4]  # empties a partition, and hides all their lengths
    model, expected = fit_frame(frame), fit_frame(frame.compute())
    assert model.report_.objective == pytest.approx(expected.report_.objective, rel=1e-6)
    assert len(model.sample_.y) < 600
    assert model.sample_.X[:, 0].mean() == pytest.approx(frame.a.mean().compute(), abs=0.07)
    predicted = model.predict(frame)
    assert isinstance(predicted, dd.Series)
    assert predicted.compute().to_numpy() == pytest.approx(model.predict(frame.compute()))


def test_result_survives_worker_loss(client, small_sample, monkeypatch):
    frame = dd.from_pandas(FRAME, npartitions=4, sort=False)
    expected = fit_frame(frame)
    original_sum = DaskBackend.sum
    killed_ids = []

    def kill_then_sum(backend, function, *arguments):
        if function.__module__ == levenberg_marquardt.__name__ and not killed_ids:
            worker = next(iter(client.who_has(backend.partitions[0]).values()))[0]
            killed_ids.append(client.run(os.getpid, workers=[worker])[worker])
            os.kill(killed_ids[0], signal.SIGKILL)
        return original_sum(backend, function, *arguments)

    monkeypatch.setattr(DaskBackend, "sum", kill_then_sum)
    assert np.array_equal(fit_frame(frame).function_.blocks, expected.function_.blocks)
    assert killed_ids
    client.wait_for_workers(2)
