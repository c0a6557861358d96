"""Packing against `from_generator` and `Dataset.save`, as whole processes that start from parquet.

Ours is the job that writes the shards, and the one that publishes them. The check between those two is left out, as the
peer checks nothing; it is in the time of `convert`, which runs with no encoder.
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
from harness import Measured, show, time_command

from trainready._engine.run import Run
from trainready._stages.convert.result import PublishResult
from trainready._system.machine import usable_cores

ROOT = Path(__file__).resolve().parents[1]
STAGE_RUNNER = ROOT / "tests" / "stage_runner.py"
STAGES = ("write_tfdata", "pack")
WRITERS = ("write_tfdata", "write_parquet")


def convert(data, folder):
    command = [sys.executable, "-m", "snakemake", "convert", "-s", ROOT / "Snakefile", "--cores", usable_cores()]
    return time_command(
        [*command, "--config", f"data={data}", f"results={folder / 'results'}", "encoder=none"], cwd=folder
    )


def pack(run):
    """The processes that the workflow starts for those rules, with nothing left of an earlier conversion."""
    for folder in (run.layout.cache("write_tfdata"), run.layout.tfdata):
        shutil.rmtree(folder)
    artifacts = [run.layout.artifact(stage, job) for stage in STAGES for job in run.plan.job_names(stage)]
    jobs = [
        time_command([sys.executable, ROOT / "scripts" / "job.py", artifact, usable_cores(), os.getpid()])
        for artifact in artifacts
    ]
    seconds, cpu_seconds, peaks = zip(*jobs, strict=True)
    return Measured(sum(seconds), sum(cpu_seconds), max(peaks))


def peak_mb(run, stage):
    return max(run.artifact(stage, job).peak_memory_mb for job in run.plan.job_names(stage))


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
    return sum(split.rows for split in run.result("pack", PublishResult).splits.values())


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
    time_command([sys.executable, STAGE_RUNNER, repeated(data, times, folder / "more"), folder / "larger", *WRITERS])
    larger = Run(folder / "larger")
    memory = {"data": name, "Dataset.save": median(theirs, "peak_mb")}
    for stage in WRITERS:
        memory[stage] = peak_mb(run, stage)
        memory[f"{stage}, {times} times the data"] = peak_mb(larger, stage)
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
    show(f"Parquet to tf.data, whole process, on {usable_cores()} cores: median (range)", speeds)
    show("Peak resident memory, MiB", memories)


if __name__ == "__main__":
    main()
