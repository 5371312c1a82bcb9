"""The command as a process: start-up, signals, pipes and exit statuses."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spectraplex as sx
from spectraplex.cli.application import format_exception
from spectraplex.core.exceptions import InputError, Parameter

COMMAND = [sys.executable, "-m", "spectraplex"]


def get_imported_modules(*arguments):
    timing = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    report = subprocess.run(timing, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


def test_help_imports_nothing_heavy():
    assert get_imported_modules("fit", "--help") & {"cyclopts", "numpy", "pandas"} == {"cyclopts"}


def test_predict_needs_no_scikit_learn(run):
    run("fit drag.csv --target drag --size 1 --output model.json")
    modules = get_imported_modules("predict", "model.json", "drag.csv")
    assert modules & {"numba", "sklearn", "cvxpy", "matplotlib"} == {"numba"}


def test_closed_pipes_lose_no_model(run):
    reader, writer = os.pipe()
    os.close(reader)
    line = "fit drag.csv --target drag --size 2 --verbose --output model.json"
    assert subprocess.run([*COMMAND, *line.split()], stdout=writer, stderr=writer).returncode == 141
    assert sx.load("model.json").size == 2
    line = "predict model.json drag.csv"
    result = subprocess.run([*COMMAND, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_ctrl_c_ends_a_fit_and_keeps_the_old_model(run):
    pd.DataFrame(np.random.default_rng(0).random((20_000, 6))).to_parquet("t.parquet")
    sx.SpectrahedralFunction.from_matrices([[[1]]]).save("model.json")
    old_model = Path("model.json").read_text()
    line = "fit t.parquet --target 5 --size 8 --n-init 200 --verbose --output model.json"
    with subprocess.Popen(
        [*COMMAND, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    ) as process:
        next(line for line in process.stderr if not line.startswith("spectraplex:"))
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "interrupted" in rest
    assert "Traceback" not in rest
    assert Path("model.json").read_text() == old_model


INTERRUPTED_IMPORT = """
class Finder:
    def find_spec(self, name, *_):
        if name == "cyclopts":
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder())
"""
INTERRUPTED_FINALIZER = """
import time
class Resource:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
os.fsync = lambda _: Resource() and time.sleep(1)
"""
TERMINATED_WRITE = "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)"


@pytest.mark.parametrize(
    ("setup", "status"),
    [(INTERRUPTED_IMPORT, 130), (INTERRUPTED_FINALIZER, 130), (TERMINATED_WRITE, 143)],
)
def test_signal_leaves_no_traceback_and_no_temporary_file(tmp_path, setup, status):
    program = (
        f"import os, signal, sys\nsignal.signal(signal.SIGINT, signal.SIG_DFL)\n{setup}\n"
        "from spectraplex.cli import main\nmain()"
    )
    command = [sys.executable, "-c", program, "samples", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (status, "spectraplex: interrupted\n")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named_before_the_fit(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in run("fit none.csv --target y --plot fit.png").error_message


def test_parameters_are_rendered_as_the_options_of_the_command():
    settings = {"log": "x", "block_size": 2, "smooth": False, "monotone": [1, 0], "tol": ...}
    parameters = [Parameter(*item) for item in settings.items()]
    parameters += [Parameter("sample_weight"), Parameter("warm_start", True)]
    error = InputError("max_iter=2", *(part for each in parameters for part in (" ", each)))
    expected = "max_iter=2 --log x --block-size 2 --no-smooth --monotone 1,0 --tol --weights --init"
    assert format_exception(error, "fit") == expected
    assert format_exception(error, "body").endswith("--tol --weights warm_start=True")


def test_the_demo_finds_the_truth(run):
    result = run("demo --json").json
    assert result["convex"]["minimiser"] == pytest.approx([0.6, -0.4], abs=0.1)
    assert result["convex"]["minimum"] == pytest.approx(1, abs=0.1)
    assert result["psd"]["relative_error"] < 0.01


def test_samples_replace_nothing(run):
    assert run("samples").status == 0
    Path("counts.csv").write_text("mine")
    assert "exists already" in run("samples").error_message
    assert Path("counts.csv").read_text() == "mine"
