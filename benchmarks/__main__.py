"""Run the benchmarks whose names contain any of the given words, or all of them."""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.harness import BENCHMARKS, DATA_VARIABLE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="*")
parser.add_argument("--data", type=Path, help="directory of the real data files")
options = parser.parse_args()
if options.data:
    os.environ[DATA_VARIABLE] = str(options.data.resolve())
# Set before NumPy loads, so that baselines and child processes run on one thread too.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

for path in sorted(Path(__file__).parent.glob("bench_*.py")):
    importlib.import_module(f"benchmarks.{path.stem}")
for name, run in BENCHMARKS.items():
    if options.words and not any(word in name for word in options.words):
        continue
    print(name, flush=True)
    try:
        for measurement in run():
            print(measurement, flush=True)
    except (FileNotFoundError, ModuleNotFoundError) as error:
        print(f"  skipped: {error}", flush=True)
