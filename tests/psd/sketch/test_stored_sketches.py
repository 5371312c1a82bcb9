"""Pickled sketches are a stable format. The v1 files were written by release 0.1.0, and the v2
files by the first release with method="nystrom".

Each fitted sketch holds the leading rows of v1-rows.npy. The .npz files hold the measurements that
the writing release computed after adding the remaining rows.
"""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spectraplex as sx

pytestmark = pytest.mark.filterwarnings("error")
FIXTURES = Path(__file__).parent / "fixtures"
ROWS = np.load(FIXTURES / "v1-rows.npy")


def load_sketch(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def assert_holds_all_rows(sketch, name):
    version, _, key = name.partition("-")
    expected = np.load(FIXTURES / f"{version}-measurements.npz")[key]
    np.testing.assert_allclose(sketch.measurements_, expected, rtol=1e-11)
    np.testing.assert_allclose(sketch.mean_, ROWS.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(sketch.recover().matrix, np.cov(ROWS.T), rtol=1e-4)


@pytest.mark.parametrize("name", [path.stem for path in sorted(FIXTURES.glob("*.pickle"))])
def test_stored_sketch_takes_rows_and_recovers(name):
    sketch = pickle.loads(pickle.dumps(load_sketch(name)))
    sketch.partial_fit(ROWS[getattr(sketch, "n_samples_seen_", 0) :])
    assert_holds_all_rows(sketch, name)


@pytest.mark.parametrize("name", ["v1-array", "v1-frame", "v1-dask-scaled", "v2-frame"])
def test_stored_sketch_merges_in_both_directions(name):
    stored = load_sketch(name)
    parameters = stored.get_params() | {"scale": stored.scale_, "random_state": stored.seed_}
    remainder = sx.CovarianceSketch(**parameters).fit(ROWS[200:])
    assert_holds_all_rows(load_sketch(name).merge(remainder), name)
    assert_holds_all_rows(remainder.merge(stored), name)


def test_empty_sketch_collects_a_stored_one():
    sketch = sx.CovarianceSketch(48).merge(load_sketch("v1-array"))
    assert_holds_all_rows(sketch.partial_fit(ROWS[200:]), "v1-array")


@pytest.mark.parametrize("row_count", [1, 100])
def test_stored_sketch_merges_with_one_of_the_default_method(row_count):
    stored = load_sketch("v1-array")
    stored.partial_fit(ROWS[200:-row_count])
    other = sx.CovarianceSketch(
        stored.n_measurements, scale=stored.scale_, random_state=stored.seed_
    )
    other.fit(ROWS[-row_count:])
    assert_holds_all_rows(copy.deepcopy(other).merge(stored), "v1-array")
    assert_holds_all_rows(stored.merge(other), "v1-array")


def test_stored_sketch_matches_columns_by_label():
    frame = pd.DataFrame(ROWS[200:], columns=list("abcdefgh"))
    assert_holds_all_rows(load_sketch("v1-frame").partial_fit(frame.iloc[:, ::-1]), "v1-frame")
