"""Packing against `from_generator` and `Dataset.save`, as whole processes that start from the same clean parquet.

Also packing's peak memory at ten times the data, and the time of the whole `convert` target from empty results.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from datasets_for_benchmarks import fashion_mnist, grocery
from harness import show, time_command

from trainready._engine.ledger import Ledger
from trainready._engine.run import Run
from trainready._stages.convert.result import PackResult
from trainready._system.machine import usable_cores

ROOT = Path(__file__).resolve().parents[1]
STAGE_RUNNER = ROOT / "tests" / "stage_runner.py"


def convert(data, folder):
    command = [sys.executable, "-m", "snakemake", "convert", "-s", ROOT / "Snakefile", "--cores", usable_cores()]
    return time_command([*command, "--config", f"data={data}", f"results={folder / 'results'}"], cwd=folder)


def pack(run):
    """The process that the workflow starts for the rule."""
    Ledger(run.layout, "pack").clear()
    artifact = run.layout.artifact("pack", run.plan.keys["pack"])
    return time_command([sys.executable, ROOT / "scripts" / "job.py", artifact, usable_cores(), os.getpid()])


def pack_with_tensorflow(run, out):
    shutil.rmtree(out, ignore_errors=True)
    return time_command([sys.executable, Path(__file__).with_name("pack_with_tensorflow.py"), run.layout.clean, out])


def repeated(data, times, folder):
    """The same files again under other names."""
    folder.mkdir()
    for copy in range(times):
        for index, path in enumerate(sorted(data.glob("*.parquet"))):
            shutil.copyfile(path, folder / f"{path.name.partition('-')[0]}-{copy}-{index}.parquet")
    return folder


def spread(measured):
    seconds = [each.seconds for each in measured]
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def median(measured, field):
    return statistics.median(getattr(each, field) for each in measured)


def images(run):
    return sum(split.rows for split in run.result("pack", PackResult).splits.values())


def compare(name, data, folder, repeats, times):
    whole = convert(data, folder)
    run = Run(folder / "results")
    # The first pair warms the page cache. Taking turns spreads any drift over both.
    pairs = [(pack(run), pack_with_tensorflow(run, folder / "peer")) for _ in range(repeats + 1)][1:]
    ours, theirs = zip(*pairs, strict=True)
    speed = {
        "data": name,
        "images": images(run),
        "pack, s": spread(ours),
        "Dataset.save, s": spread(theirs),
        "times faster": median(theirs, "seconds") / median(ours, "seconds"),
        "in CPU time": median(theirs, "cpu_seconds") / median(ours, "cpu_seconds"),
        "all of convert, s": whole.seconds,
    }
    time_command([sys.executable, STAGE_RUNNER, repeated(data, times, folder / "more"), folder / "larger", "pack"])
    larger = Run(folder / "larger")
    memory = {"data": name, "Dataset.save": median(theirs, "peak_mb")}
    for stage in ("pack", "assemble"):
        memory[stage] = run.artifact(stage).peak_memory_mb
        memory[f"{stage}, {times} times the data"] = larger.artifact(stage).peak_memory_mb
    return speed, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test: the photos only, once, at twice the data")
    quick = parser.parse_args().quick
    datasets = {"grocery photos": grocery()} | ({} if quick else {"Fashion-MNIST": fashion_mnist()})
    results = []
    for name, data in datasets.items():
        with tempfile.TemporaryDirectory() as folder:
            results.append(compare(name, data, Path(folder), repeats=1 if quick else 3, times=2 if quick else 10))
    speeds, memories = zip(*results, strict=True)
    show(f"Clean parquet to tf.data, whole process, on {usable_cores()} cores: median (range)", speeds)
    show("Peak resident memory, MiB", memories)


if __name__ == "__main__":
    main()
