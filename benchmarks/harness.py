"""Registering, timing and printing benchmarks."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA_VARIABLE = "SPECTRAPLEX_DATA"
BENCHMARKS: dict[str, Callable[[], Iterator[Measurement]]] = {}


@dataclass(frozen=True)
class Measurement:
    """One measured number, and its target as `at_least` or `at_most`."""

    label: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        target = ""
        verdict = ""
        if self.at_least is not None:
            target = f"≥ {self.at_least:g}"
            verdict = "met" if self.value >= self.at_least else "MISSED"
        elif self.at_most is not None:
            target = f"≤ {self.at_most:g}"
            verdict = "met" if self.value <= self.at_most else "MISSED"
        measured = f"{self.value:.4g}{self.unit}"
        return f"  {self.label:<58} {measured:>12}  {target:<10} {verdict:<6}  {self.detail}"


def benchmark(function):
    """Register a generator of Measurements under its function name."""
    BENCHMARKS[function.__name__] = function
    return function


def get_data_path(name: str) -> Path:
    """Return the path of a data file. On FileNotFoundError the runner skips the benchmark."""
    path = Path(os.environ.get(DATA_VARIABLE, ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        raise FileNotFoundError(f"the data file {name} is missing")
    return path


def time_call(function: Callable, repeats: int = 1):
    """Return the median seconds of `function()` and its last result. Includes no warm-up."""
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds), result


def time_interleaved(*functions: Callable, repeats: int = 7) -> list[float]:
    """Return the median seconds of each function. Interleaving spreads system load evenly."""
    rounds = [[time_call(function)[0] for function in functions] for _ in range(repeats)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def measure_peak_memory(setup: str, statement: str) -> tuple[int, int]:
    """Run `setup`, then `statement`, in a new process; return (resident, peak) bytes.

    Resident memory is read after `setup`. The peak covers `statement` only. Requires Linux, which
    lets a process reset its high-water mark.
    """
    program = f"""{setup}
def _read_status(key):
    return 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if key in line)
open("/proc/self/clear_refs", "w").write("5")
_before = _read_status("VmRSS")
{statement}
print(_before, _read_status("VmHWM"))"""
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    before, peak = run.stdout.split()[-2:]
    return int(before), int(peak)
