"""Rebuild the papers' experiments, as one page of tables and figures for each paper."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.harness import DATA_VARIABLE, time_call
from benchmarks.reproduce import spectrahedral, trace

PAPERS = {
    "spectrahedral": (spectrahedral, "Spectrahedral Regression"),
    "trace": (trace, "Regularization-Free Estimation in Trace Regression"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("papers", nargs="*", metavar="PAPER", help=" or ".join(PAPERS))
parser.add_argument("--data", type=Path, help="directory of the real data files")
parser.add_argument("--output", type=Path, default=Path("reproduced"))
parser.add_argument("--quick", action="store_true", help="fewer draws and smaller sizes")
options = parser.parse_args()
if unknown := set(options.papers) - set(PAPERS):
    parser.error(f"there is no paper {unknown.pop()}; choose from {', '.join(PAPERS)}")
if options.data:
    os.environ[DATA_VARIABLE] = str(options.data.resolve())
options.output.mkdir(parents=True, exist_ok=True)

for name in options.papers or PAPERS:
    module, title = PAPERS[name]
    command = "make reproduce QUICK=1" if options.quick else "make reproduce"
    page = [f"# *{title}*, reproduced\n\n`{command}` writes this page."]
    for experiment in module.EXPERIMENTS:
        try:
            seconds, text = time_call(lambda: experiment(options.output, options.quick))
            print(f"{name} {experiment.__name__}: {seconds:.0f} s", file=sys.stderr)
        except FileNotFoundError as error:
            text = f"Skipped: {error}."
            print(f"{name} {experiment.__name__}: skipped, {error}", file=sys.stderr)
        page.append(f"## {experiment.__doc__.splitlines()[0].rstrip('.')}\n\n{text.strip()}")
        (options.output / f"{name}.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(options.output / f"{name}.md")
