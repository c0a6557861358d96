"""The whole `audit` target beside CleanVision's `find_issues`, and where our time goes.

    python benchmarks/audit_speed.py [--quick] [--only jpeg png fashion] [--photos FOLDER ...] [--parquet FOLDER ...]

--photos adds a contest on all the JPEGs in those folders and the grocery photos, as they are. --parquet adds one for
each folder of parquet files with the columns `image` and `label`, such as CIFAR-10.

The contenders take turns on the same files and cores, and ours starts from an empty results folder. CleanVision is
timed around `find_issues` alone, without its imports or the loading of the dataset. On tiny images it is faster with
--peer-jobs 1 than by default. --loose gives both tools the same images as files in class folders.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datasets_for_benchmarks as data
import pyarrow.parquet as pq
from harness import show, time_command
from peer_environment import python_with

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", nargs="+", type=Path, default=[])
    parser.add_argument("--parquet", nargs="+", type=Path, default=[])
    parser.add_argument("--only", nargs="*", choices=["jpeg", "png", "fashion"], default=["jpeg", "png", "fashion"])
    parser.add_argument("--loose", action="store_true")
    parser.add_argument("--quick", action="store_true", help="a smoke run on 400 photos, whose ratios mean nothing")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-jobs", type=int, default=CORES, help="CleanVision's n_jobs; by default one a core")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return {"cleanvision": find_issues, "decode": decode_only}[arguments.child[0]](arguments, *arguments.child[1:])
    sources = {
        "jpeg": lambda: data.photos(400 if arguments.quick else 16_000),
        "png": lambda: data.photos(8_000, "PNG"),
        "fashion": data.fashion_mnist,
    }
    if arguments.quick:
        arguments.only, arguments.repeats = ["jpeg"], 1
    folders = [*(sources[name]() for name in arguments.only), *(folder.resolve() for folder in arguments.parquet)]
    folders += [data.varied_photos(arguments.photos)] if arguments.photos else []
    rows = [contest(folder, arguments) for folder in folders]
    show(f"Wall seconds on {CORES} cores: median (least to most)", [whole for whole, _ in rows])
    return show("Our wall seconds. A stage's do not count its start", [steps for _, steps in rows])


def contest(parquet, arguments):
    from trainready._engine.run import Run

    folder = data.as_class_folders(parquet) if arguments.loose else parquet
    ours, peer, steps = [], [], {"scan": [], "audit": [], "The rest": [], "A process that only decodes": []}
    with tempfile.TemporaryDirectory() as scratch:
        results, answer = Path(scratch) / "results", Path(scratch) / "seconds"
        audit = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", CORES, "audit"]
        audit += ["--config", f"data={folder}", f"results={results}"]
        time_command(audit, cwd=scratch)  # Warms the page cache for everyone.
        for _ in range(arguments.repeats):
            shutil.rmtree(results)
            ours.append(time_command(audit, cwd=scratch))
            run = Run(results)
            scan, judging = (
                sum(run.artifact("scan", part.name).seconds for part in run.plan.parts),
                run.artifact("audit"),
            )
            decoding = time_command([sys.executable, __file__, "--child", "decode", parquet]).seconds
            measured = (scan, judging.seconds, ours[-1].seconds - scan - judging.seconds, decoding)
            for column, seconds in zip(steps.values(), measured, strict=True):
                column.append(seconds)
            options = ["--peer-jobs", arguments.peer_jobs, "--child", "cleanvision", folder, answer]
            time_command([python_with("cleanvision", "imagehash", "PyWavelets"), __file__, *options], cwd=scratch)
            peer.append(float(answer.read_text()))
        images = sum(part.rows for part in run.plan.parts)
    seconds = [measured.seconds for measured in ours]
    whole = {
        "Dataset": folder.name,
        "Images": images,
        "CleanVision": spread(peer),
        "trainready": spread(seconds),
        "Times faster": statistics.median(peer) / statistics.median(seconds),
        "Our CPU seconds": statistics.median(measured.cpu_seconds for measured in ours),
    }
    return whole, {"Dataset": folder.name} | {name: statistics.median(column) for name, column in steps.items()}


def spread(seconds):
    if len(seconds) < 2:
        return f"{seconds[0]:.1f}"
    return f"{statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"


def find_issues(arguments, folder, answer):
    import datasets
    from cleanvision import Imagelab

    if files := sorted(map(str, Path(folder).glob("*.parquet"))):
        lab = Imagelab(hf_dataset=datasets.Dataset.from_parquet(files, cache_dir="cache"), image_key="image")
    else:
        lab = Imagelab(data_path=folder)
    started = time.perf_counter()
    lab.find_issues(n_jobs=arguments.peer_jobs, verbose=False)
    Path(answer).write_text(str(time.perf_counter() - started))


def decode_only(arguments, folder):
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(decode_share, [folder] * CORES, range(CORES)))


def decode_share(folder, share):
    """Each process reads its own row groups, so nothing is sent between processes."""
    from trainready._pixels.decode import decode_rgb

    for file in map(pq.ParquetFile, sorted(Path(folder).glob("*.parquet"))):
        for group in range(share, file.num_row_groups, CORES):
            for cell in file.read_row_group(group, ["image"], use_threads=False)["image"].to_pylist():
                decode_rgb(cell["bytes"])


if __name__ == "__main__":
    main()
