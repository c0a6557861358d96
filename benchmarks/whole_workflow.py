"""The whole workflow on the grocery photos, in turns with another checkout: whole_workflow.py OTHER_CHECKOUT [TURNS]

Each run starts from empty results, and is then repeated with nothing to do. `encoder=none` leaves out `semantic`.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from datasets_for_benchmarks import grocery
from harness import show, time_command

ROOT = Path(__file__).resolve().parents[1]


def run(checkout, *settings):
    command = [sys.executable, "-m", "snakemake", "-s", checkout / "Snakefile", "--cores", 8]
    command += ["--config", f"data={grocery()}", *settings]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"cwd": scratch, "env": os.environ | {"PYTHONPATH": str(checkout / "src")}}
        first, second = time_command(command, **options), time_command(command, **options)
        splits = json.loads(Path(scratch, "results/summary.json").read_text())["splits"]
    return first.seconds, second.seconds, ", ".join(f"{name} {each['images']}" for name, each in splits.items())


def main(other, turns=2):
    contenders = {other: [Path(other).resolve()], "This": [ROOT], "This, encoder=none": [ROOT, "encoder=none"]}
    rounds = [[run(*each) for each in contenders.values()] for _ in range(int(turns))]
    rows = []
    for name, *runs in zip(contenders, *rounds, strict=True):
        first, second, counts = zip(*runs, strict=True)
        seconds = ", ".join(f"{each:.0f}" for each in first)
        rows.append([name, seconds, statistics.median(second), counts[0]])
    show("The whole workflow", [["Checkout", "Seconds", "Nothing to do, s", "Images"], *rows])


if __name__ == "__main__":
    main(*sys.argv[1:])
