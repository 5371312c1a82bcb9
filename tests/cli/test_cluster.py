import socket
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import spectraplex as sx
from spectraplex.cli.cluster import connect_cluster

FIT = "--target drag --log --size 2 --json"


@pytest.fixture
def runs(run):
    """drag.csv in uneven parts, as Parquet with an empty one and as text in two styles."""
    table = pd.read_csv("drag.csv").assign(wing="NACA")
    Path("runs").mkdir()
    for number, part in enumerate([table[:0], table[:150], table[150:]]):
        part.to_parquet(f"runs/{number}.parquet")
    table[:150].to_csv("part1.csv")
    table[150:].iloc[:, ::-1].to_csv("part2.csv", sep=";", decimal=",")
    return run(f"fit drag.csv {FIT}").json


def get_listening_addresses():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = (connection for process in processes for connection in process.net_connections())
    return {connection.laddr for connection in sockets if connection.status == psutil.CONN_LISTEN}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_local_cluster_is_on_loopback_and_gives_the_fit_of_one_file(run, runs):
    before = get_listening_addresses()
    with connect_cluster("local", 2) as client:
        assert {address.ip for address in get_listening_addresses() - before} == {"127.0.0.1"}
        line = f"fit 'runs/*.parquet' {FIT} --output m.json --cluster {client.scheduler.address}"
        result = run(line).json
    assert get_listening_addresses() == before
    assert result["report"]["objective"] == pytest.approx(runs["report"]["objective"], rel=1e-4)
    assert (result["rows"], result["left_out"]) == (400, {"wing": "text"})
    assert sx.load("m.json").feature_names == ("reynolds", "thickness", "lift")


@pytest.mark.parametrize("pattern", ["runs", "part*.csv"])
def test_many_files_need_no_cluster(run, runs, pattern):
    result = run(f"fit {pattern} {FIT}").json
    assert result["report"]["objective"] == pytest.approx(runs["report"]["objective"], rel=1e-4)


def test_wide_parquet_files(run):
    """Dask merges their partitions, and the more so the fewer columns are asked for."""
    X = np.random.default_rng(0).random((400, 8))
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(y=X.sum(axis=1))
    for part in range(4):
        frame[part::4].to_parquet(f"wide{part}.parquet")
    result = run("fit wide*.parquet --target y --size 1 --json").json
    assert result["rows"] == 400
    assert result["report"]["max_error"] < 1e-4


def test_invalid_cell_in_a_later_file(run, runs):
    pd.read_csv("drag.csv")[:5].assign(lift=[1, 1, np.nan, 1, 1]).to_csv("part3.csv")
    assert 'part3.csv: row 4, column "lift" is empty' in run(f"fit part*.csv {FIT}").error_message
    result = run(f"fit part*.csv {FIT} --drop-missing").json
    assert (result["rows"], result["dropped"]) == (404, 1)
    pd.read_csv("drag.csv")[:5].assign(lift=[1, np.nan, 1, 0, 1]).to_csv("part3.csv")
    message = run(f"fit part*.csv {FIT} --drop-missing").error_message
    assert 'part3.csv: row 5, column "lift" is "0.0"' in message
    assert "also an input" in run(f"fit runs {FIT} --output runs/1.parquet").error_message
    assert "no file matches" in run(f"fit none*.csv {FIT}").error_message


@pytest.mark.parametrize("index", ["a", "step"])
def test_parquet_directory_matches_a_single_file(run, monkeypatch, index):
    monkeypatch.setattr("spectraplex.io.parquet._PARTITION_BYTES", 1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(60), "step": range(0, 120, 2), "day": [2, 5] * 30})
    frame = frame.assign(y=frame.a + frame.step - frame.day)
    frame.set_index(index).to_parquet("single.parquet")
    for day, part in frame.groupby("day"):
        Path(f"runs/day={day}").mkdir(parents=True)
        part = part.drop(columns="day").set_index(index)
        part.to_parquet(f"runs/day={day}/0", row_group_size=16)
    for ignored in ("_temporary/0", ".old/0", "day=2/_1"):
        Path("runs", ignored).parent.mkdir(exist_ok=True)
        frame.assign(y=0).to_parquet(Path("runs", ignored))
    for path in ("single.parquet", "runs", "runs/*/*"):
        result = run(f"fit {path} --target y --size 1 --json").json
        assert (result["rows"], set(result["features"])) == (60, {"a", "step", "day"})
        assert result["report"]["max_error"] < 1e-4
    assert run("fit single.parquet --target y --size 1 --output f.json").status == 0
    predictions = run("predict f.json runs --json").json["prediction"]
    assert sorted(predictions) == pytest.approx(sorted(frame.y), abs=1e-4)


def test_parquet_partitions_follow_the_table_rules(run, runs):
    table = pd.read_csv("drag.csv")[:9].assign(wing="NACA")
    table.loc[9] = [*table.iloc[:, :4].sum(), "Total"]
    table.to_parquet("runs/3.parquet")
    assert '3.parquet: row 10, column "wing" is "Total"' in run(f"fit runs {FIT}").error_message
    table.assign(lift=np.nan).to_parquet("runs/3.parquet")
    assert '3.parquet: row 1, column "lift" is empty' in run(f"fit runs {FIT}").error_message
    assert run(f"fit runs {FIT} --drop-missing").json["dropped"] == 10


def test_an_unreachable_scheduler(run, monkeypatch):
    monkeypatch.setattr("spectraplex.cli.cluster._CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        error_message = run(f"fit drag.csv {FIT} --cluster {address}").error_message
    assert f'no Dask scheduler answers at "{address}"' in error_message
