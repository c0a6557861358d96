"""The whole workflow on the grocery photos and on the demo: whole_workflow.py [TURNS]

Each run starts from empty results, and is then repeated with nothing to do.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from datasets_for_benchmarks import grocery
from harness import show, time_command

SNAKEFILE = Path(__file__).resolve().parents[1] / "Snakefile"


def run(*options):
    command = [sys.executable, "-m", "snakemake", "-s", SNAKEFILE, "--cores", 8, *options]
    with tempfile.TemporaryDirectory() as scratch:
        return [time_command(command, cwd=scratch).seconds for _ in range(2)]


def main(turns=2):
    datasets = {"Grocery": ["--config", f"data={grocery()}"], "The demo": []}
    rounds = [[run(*options) for options in datasets.values()] for _ in range(int(turns))]
    rows = [["Data", "Seconds", "Nothing to do, s"]]
    for name, *runs in zip(datasets, *rounds, strict=True):
        first, second = zip(*runs, strict=True)
        rows.append([name, ", ".join(f"{each:.0f}" for each in first), statistics.median(second)])
    show("The whole workflow", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
