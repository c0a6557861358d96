"""Kills conversions at random moments, resumes them, and compares the bytes: kill_and_resume.py [RUNS]"""

import random
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from harness import show
from workflow_runner import command, contents, interrupt, jobs_in, snakemake

FOLDERS = ("clean", "tfdata", "webdataset")
# Shuffled, and in several jobs for each format, so that every kind of job can be the one that is killed.
SETTINGS = {"formats": ["parquet", "tfdata", "webdataset"], "shuffle_seed": 0, "part_mb": 0.1, "encoder": "none"}


def converted(folder):
    return contents(*(folder / "results" / name for name in FOLDERS))


def main(runs):
    rng, rows = random.Random(0), []
    with tempfile.TemporaryDirectory() as scratch:
        snakemake(scratch, "convert", **SETTINGS)
        expected = converted(Path(scratch))
        whole = time.time() - Path(scratch, "results/.trainready/plan.json").stat().st_mtime
    while len(rows) < runs:
        with tempfile.TemporaryDirectory() as scratch:
            moment, to_all = rng.uniform(0, 0.95) * whole, rng.random() < 0.5
            if not interrupt(
                command("convert", **SETTINGS), scratch, Path(scratch, "results").exists, moment, signal.SIGKILL, to_all
            ):
                continue  # It had already finished.
            left = sum(jobs_in(snakemake(scratch, "convert", **SETTINGS)).values())
            row = {"killed at, s": moment, "what": "every process" if to_all else "Snakemake", "jobs left": left}
            rows.append(row | {"identical": converted(Path(scratch)) == expected})
    show(
        f"The demo's conversion, whose jobs take {whole:.1f} s undisturbed",
        sorted(rows, key=lambda row: row["killed at, s"]),
    )
    return 0 if all(row["identical"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
