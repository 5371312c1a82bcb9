"""The convex solver on a Dask cluster."""

import contextlib
import pickle
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import spectraplex as sx
from benchmarks.baselines.convex import evaluate_mixed_function, make_regression_problem
from benchmarks.bench_convex import fit_problem
from benchmarks.harness import Measurement, benchmark, measure_peak_memory, time_interleaved

ROWS_PER_FILE = 500_000
FEATURES = [f"x{column}" for column in range(10)]


def create_two_worker_client(**settings):
    from distributed import Client

    return Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **settings)


@contextlib.contextmanager
def record_passes():
    """Yield a list that receives the duration of each pass, and the bytes that it returned."""
    import dask

    passes, compute = [], dask.compute

    def compute_and_record(*tasks):
        started, results = time.perf_counter(), compute(*tasks)
        passes.append((time.perf_counter() - started, len(pickle.dumps(results))))
        return results

    with mock.patch("dask.compute", compute_and_record):
        yield passes


@benchmark
def cluster_million():
    import dask.array as da

    problem, model = make_regression_problem("million"), sx.SpectrahedralRegressor(size=6)
    fit_problem(make_regression_problem("mixed"), size=6, n_jobs=2)
    with create_two_worker_client() as client:
        parts = zip(np.split(problem.X, 4), np.split(problem.y, 4), strict=True)
        X, y = (
            da.concatenate(
                [da.from_delayed(client.scatter(part), part.shape, float) for part in ps]
            )
            for ps in zip(*parts, strict=True)
        )
        model.fit(X, y)
        seconds, in_memory = time_interleaved(
            lambda: model.fit(X, y), lambda: fit_problem(problem, size=6, n_jobs=2)
        )
        with record_passes() as passes:
            model.fit(X, y)
    detail = f"{seconds:.3g} s against {in_memory:.3g} s"
    yield Measurement("two workers over two threads", seconds / in_memory, "×", None, 1.5, detail)
    # Loading the rows and standardising them are two more passes, which return nothing.
    yield Measurement("passes over all the data", len(passes) + 2, at_most=30)
    step = passes[-2]
    detail = f"{step[1] / 4e3:.0f} kB from each of 4 partitions"
    yield Measurement("one pass of the solver", 1e3 * step[0], " ms", detail=detail)


def write_files(directory: Path, count: int) -> None:
    for index in range(count):
        rng = np.random.default_rng(index)
        X = rng.uniform(-1, 1, (ROWS_PER_FILE, len(FEATURES)))
        frame = pd.DataFrame(X, columns=FEATURES).assign(
            y=evaluate_mixed_function(X) + rng.normal(0, 0.1, len(X))
        )
        frame.to_parquet(directory / f"{index:03}.parquet", compression=None, use_dictionary=False)


def fit_files(directory: str, count: int) -> None:
    """Write the duration and the pass count to a file, since this runs in a subprocess."""
    import dask.dataframe as dd

    files = sorted(map(str, Path(directory).glob("*.parquet")))
    with create_two_worker_client(memory_limit="1GB"):
        for paths in (files[:2], files[:count]):  # the first warms up
            frame = dd.read_parquet(paths)
            with record_passes() as passes:
                model = sx.SpectrahedralRegressor(size=6).fit(frame[FEATURES], frame.y)
    np.savetxt(Path(directory) / "seconds", [model.report_.seconds, len(passes), passes[-2][0]])


@benchmark
def cluster_parquet():
    """Requires 4.4 GB of disk."""
    per_row = []
    with tempfile.TemporaryDirectory() as directory:
        write_files(Path(directory), 100)
        for count in (10, 100):
            setup = "from benchmarks.bench_cluster import fit_files"
            _, peak = measure_peak_memory(setup, f"fit_files({directory!r}, {count})")
            seconds, passes, step = np.loadtxt(Path(directory) / "seconds")
            per_row.append(seconds / count)
            detail = f"{passes:.0f} passes, {step:.2g} s for one of the solver's"
            yield Measurement(
                f"{count * ROWS_PER_FILE:,} rows from Parquet", seconds, " s", detail=detail
            )
    yield Measurement("time for each row, 5e7 over 5e6", per_row[1] / per_row[0], "×", at_most=1.5)
    yield Measurement("the client's memory", peak / 1e6, " MB", at_most=1000)
