"""Start-up, table reading and the commands, as whole processes."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.baselines.convex import evaluate_mixed_function
from benchmarks.baselines.correlation import make_invalid_correlation
from benchmarks.baselines.tomography import simulate_pauli_counts
from benchmarks.baselines.trace import make_wishart_problem
from benchmarks.harness import Measurement, benchmark, time_call
from spectraplex.cli import simulated
from spectraplex.cli.tables import ColumnRoles, read_fit_input
from spectraplex.io.options import ReadOptions

# A child's peak memory starts from its parent's, so a small launcher is the parent.
LAUNCHER = """
import os, subprocess, sys
command = [sys.executable, "-m", "spectraplex", *sys.argv[1:]]
child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_command(line, **variables):
    """Run a command as a subprocess."""
    command = [sys.executable, "-m", "spectraplex", *line.split()]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)


def measure_command(label, line):
    started = time.perf_counter()
    launch = [sys.executable, "-c", LAUNCHER, *line.split()]
    kilobytes = int(subprocess.run(launch, capture_output=True, check=True).stdout)
    return Measurement(
        label, time.perf_counter() - started, " s", detail=f"{kilobytes / 1e3:.0f} MB"
    )


@contextlib.contextmanager
def enter_sample_directory():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        run_command("samples")
        yield


def write_table(path, row_count, n_features, decimals=None):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count, n_features))
    columns = np.vstack([X.T, evaluate_mixed_function(X) + rng.normal(0, 0.1, row_count)])
    columns = columns if decimals is None else columns.round(decimals)
    names = [*(f"x{j}" for j in range(n_features)), "y"]
    pyarrow.csv.write_csv(pa.table(list(columns), names), path)


@benchmark
def start_up():
    with enter_sample_directory():
        seconds, _ = time_call(partial(run_command, "--help"), 5)
        yield Measurement("spectraplex --help", seconds, " s", at_most=0.5)
        fit = partial(
            run_command, "fit drag.csv --target drag --log --output m.json", NUMBA_CACHE_DIR="cache"
        )
        monotone = partial(
            run_command,
            "fit drag.csv --target drag --log --monotone decreasing --output n.json",
            NUMBA_CACHE_DIR="cache",
        )
        for label, command, target in [("fit", fit, 5), ("constrained fit", monotone, 2.5)]:
            first, _ = time_call(command)
            later, _ = time_call(command, 3)
            detail = f"{first:.3g} s against {later:.3g} s"
            yield Measurement(
                f"first {label} over a later one", first / later, "×", at_most=target, detail=detail
            )
        predict = partial(run_command, "predict m.json drag.csv", NUMBA_CACHE_DIR="cache")
        yield Measurement("predict, 400 rows", time_call(predict, 3)[0], " s")
        recover = partial(run_command, "recover measurements.npz", NUMBA_CACHE_DIR="cache")
        yield Measurement(
            "first recover, with compilation", time_call(recover)[0], " s", at_most=20
        )
        yield Measurement("a later recover, 12 × 12", time_call(recover, 3)[0], " s", at_most=3)


@benchmark
def table_reading():
    """On all cores, since pandas uses them whatever OMP_NUM_THREADS says, and Arrow does not."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        stack.callback(pa.set_cpu_count, pa.cpu_count())
        pa.set_cpu_count(os.cpu_count())
        path = str(Path(directory, "table.csv"))
        for digits, decimals in (("6 decimals", 6), ("17 digits", None)):
            write_table(path, 1_000_000, 10, decimals)
            readers = (
                partial(pd.read_csv, path),
                partial(read_fit_input, path, ColumnRoles("y", []), ReadOptions()),
            )
            with contextlib.redirect_stderr(io.StringIO()):
                rounds = [[time_call(read)[0] for read in readers] for _ in range(8)]
            pandas_seconds, seconds = np.median(rounds[1:], axis=0)
            label = f"1e6 × 11, {digits}: all cores, over pandas.read_csv"
            yield Measurement(
                label,
                seconds / pandas_seconds,
                "×",
                at_most=2,
                detail=f"{seconds:.2f} s, {pandas_seconds:.2f} s",
            )


@benchmark
def commands_convex():
    """The wall-clock time and peak memory of whole processes, start-up included."""
    with enter_sample_directory():
        run_command("fit drag.csv --target drag")  # fills the cache of compiled kernels
        for n in (2000, 20_000):
            write_table("t.csv", n, 5, 6)
            for label, line in {
                "fit": "fit t.csv --target y --n-jobs 1 --output m.json",
                "predict": "predict m.json t.csv --n-jobs 1 --output p.csv",
                "predict gradients and intervals": "predict m.json t.csv --gradient --interval",
                "predict to a workbook": "predict m.json t.csv --output p.xlsx",
                "optimize": "optimize m.json",
                "export": "export m.json --output model.py",
            }.items():
                yield measure_command(f"{label}, {n:,} × 5", line)
        for n in (100, 1000):
            simulated.make_support_table(np.random.default_rng(0), n).to_csv("t.csv")
            line = "body t.csv --target support --n-jobs 1 --output body.stl"
            yield measure_command(f"body, {n:,} directions", line)
        line = "fit drag.csv --target drag --log --plot fit.png"
        yield measure_command("fit with --plot, 400 × 3", line)


@benchmark
def commands_psd():
    with enter_sample_directory():
        run_command("recover measurements.npz")
        run_command("tomography counts.csv")
        for size, n in ((50, 1400), (200, 6000)):
            Z, y, _ = make_wishart_problem(size, 5, n)
            np.savez("t.npz", X=Z, y=y)
            line = "recover t.npz --n-jobs 1 --output m.npy"
            yield measure_command(f"recover, m = {size}, n = {n:,}", line)
        for size in (100, 1000):
            labels = [f"asset {index}" for index in range(size)]
            matrix = make_invalid_correlation("uniform", size).round(6)
            pd.DataFrame(matrix, labels, labels).to_csv("t.csv")
            yield measure_command(f"complete, m = {size:,}", "complete t.csv --output m.csv")
        for qubit_count in (2, 5, 6):
            counts, _ = simulate_pauli_counts(qubit_count)
            rows = [(basis, *pair) for basis in counts for pair in counts[basis].items()]
            pd.DataFrame(rows, columns=["basis", "outcome", "count"]).to_csv("t.csv")
            line = "tomography t.csv --output rho.npy"
            yield measure_command(f"tomography, {qubit_count} qubits", line)
