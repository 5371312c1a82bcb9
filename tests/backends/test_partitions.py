import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from spectraplex.backends import dask as dask_backend
from spectraplex.backends.partitions import pair_partitions
from spectraplex.backends.sources import create_backend, load_paired_rows
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.core import arrays
from spectraplex.core.exceptions import InputError

ROW_COUNT = 240
TABLE = pd.DataFrame({"a": np.arange(1.0, ROW_COUNT + 1), "unused": "text"})
TABLE = TABLE.assign(y=2 * TABLE.a, weight=3 * TABLE.a, day=TABLE.index % 7)
DAYS = dd.from_pandas(pd.DataFrame({"day": range(7), "load": 1.0}), npartitions=3)
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("day"),
    "sort_values": lambda frame: frame.sort_values("day").reset_index(drop=True),
    "shuffle": lambda frame: frame.shuffle("day").query("a > 0"),
    "merge": lambda frame: frame.merge(DAYS, on="day", broadcast=False),
}


def open_backend(X, y, weights=None):
    def validate_rows(X, y, weights):  # local, because workers cannot import a test module
        y = arrays.as_target(y, len(X))
        return Dataset(arrays.as_matrix(X), y, y if weights is None else np.asarray(weights))

    return create_backend((X, y, weights), validate_rows, chunk_cells=50, n_jobs=1)


def count_paired_rows(backend):
    return sum(np.sum((y == 2 * X[:, 0]) & (w == 3 * X[:, 0])) for X, y, w in backend.map(tuple))


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(TABLE, npartitions=4).to_parquet(directory)
    return dd.read_parquet(directory)


@pytest.mark.parametrize("chunks", [(10,), (3, 0, 7), (1, 1, 1, 7), (0, 5, 5, 0)])
@pytest.mark.parametrize("other_chunks", [(10,), (4, 6), (0, 2, 0, 8)])
@pytest.mark.parametrize("has_known_lengths", [True, False])
def test_differently_partitioned_columns_are_paired(chunks, other_chunks, has_known_lengths):
    X = da.arange(10, chunks=(chunks,))
    columns = {
        "X": X if has_known_lengths else X[X >= 0],
        "dask": da.arange(10, chunks=(other_chunks,)),
        "numpy": np.arange(10),
        "pandas": pd.Series(range(10), range(10, 0, -1)),
    }
    partitions = da.compute(*pair_partitions(columns | {"weights": None}))
    assert [len(partition["X"]) for partition in partitions] == list(chunks)
    for partition in partitions:
        assert partition["weights"] is None
        assert all(np.array_equal(partition["X"], partition[name]) for name in columns)


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(InputError, match="y has 9 rows, but there are 10"):
        open_backend(da.ones((10, 2), chunks=5), np.ones(9))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_rows_stay_paired_in_every_pass(request, monkeypatch, frame, shuffle, scheduler):
    if scheduler == "cluster":
        request.getfixturevalue("client")
    monkeypatch.setattr(dask_backend, "MAX_PERSISTED_FRACTION", 0)
    frame = SHUFFLES[shuffle](frame)
    backend = open_backend(frame[["a"]], frame.y + 0, frame.weight)
    assert [count_paired_rows(backend) for _ in range(2)] == [ROW_COUNT, ROW_COUNT]


def test_one_shuffle_of_the_used_columns_serves_every_column(frame):
    frame = frame.shuffle("day")
    partitions = pair_partitions({"X": frame[["a"]], "y": frame.y})
    graph = partitions[0].__dask_graph__()
    assert sum(str(key).startswith("('zpartd-") for key in graph) == 1
    shuffled = next(key for key in graph if str(key).startswith("('diskshuffle-"))
    assert "unused" not in dask.get(dict(graph), shuffled)
    X, y = load_paired_rows(X=frame[["a"]], y=frame.y)
    assert y.equals(2 * X.a)


@pytest.mark.parametrize("open_rows", [open_backend, lambda X, y: load_paired_rows(X=X, y=y)])
def test_rows_that_cannot_be_paired_after_a_shuffle_are_refused(frame, open_rows):
    shuffled = frame.set_index("day")
    X = shuffled[["a"]]
    for columns in [
        (X, shuffled.y.compute()),
        (X, TABLE.y.values),
        (X.compute(), shuffled.y),
        (X.values, shuffled.y.values),
        (X, frame[["y", "day"]].set_index("day").y),
    ]:
        with pytest.raises(InputError, match="not come from the same Dask shuffle"):
            open_rows(*columns)


def test_slices_of_one_shuffled_array_are_paired(frame):
    array = frame.set_index("day")[["a", "y", "weight"]].values
    assert count_paired_rows(open_backend(array[:, :1], array[:, 1], array[:, 2])) == ROW_COUNT


def test_unique_labels_or_persisting_pair_separate_shuffles(frame):
    X = frame[["a"]].set_index("a", drop=False)
    y = TABLE.set_index("a")
    assert count_paired_rows(open_backend(X, y.y, y.weight)) == ROW_COUNT
    persisted = frame.set_index("day").persist()
    backend = open_backend(persisted[["a"]], persisted.y.compute(), persisted.weight.values)
    assert count_paired_rows(backend) == ROW_COUNT


@pytest.mark.parametrize("partition_count", [None, 3, 4])
def test_labels_permuted_across_partitions_are_refused(frame, partition_count):
    def partition_rows(y):
        return dd.from_pandas(y, partition_count, sort=False) if partition_count else y

    with pytest.raises(InputError, match="X and y have the same index labels"):
        open_backend(frame[["a"]], partition_rows(TABLE.y[::-1]))
    relabelled = partition_rows(TABLE.y.set_axis(TABLE.index + 1))
    assert count_paired_rows(open_backend(frame[["a"]], relabelled, frame.weight)) == ROW_COUNT
