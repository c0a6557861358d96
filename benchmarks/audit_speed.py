"""The whole `audit` target beside CleanVision's `find_issues`, and `scan` beside a loop that only decodes.

    python benchmarks/audit_speed.py [--quick] [--only jpeg png fashion] [--photos FOLDER ...]

--photos adds a contest on all the JPEGs in those folders and the grocery photos, as they are.
The contenders take turns on the same parquet files and cores, and ours starts from an empty results folder.
CleanVision is timed around `find_issues` alone, without its imports or the loading of the dataset. With several
processes, its default, it pickles the dataset for every few images, so try `--peer-jobs 1` as well.
"""

import argparse
import io
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datasets_for_benchmarks as data
from harness import show, time_command
from peer_environment import python_with

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", nargs="+", type=Path, default=[])
    parser.add_argument("--only", nargs="*", choices=["jpeg", "png", "fashion"], default=["jpeg", "png", "fashion"])
    parser.add_argument("--quick", action="store_true", help="a smoke run on 400 photos, whose ratios mean nothing")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peer-jobs", type=int, default=CORES, help="CleanVision's n_jobs; by default one for each core"
    )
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
    folders = [sources[name]() for name in arguments.only]
    folders += [data.varied_photos(arguments.photos)] if arguments.photos else []
    rows = [contest(folder, arguments) for folder in folders]
    show(f"Wall seconds on {CORES} cores: median (least to most)", [whole for whole, _ in rows])
    return show("`scan` against bare decoding, as whole processes: wall seconds", [scan for _, scan in rows])


def contest(folder, arguments):
    from trainready._engine.run import Run

    ours, scans, bare, peer = [], [], {"pillow": [], "ours": []}, []
    with tempfile.TemporaryDirectory() as scratch:
        results, answer = Path(scratch) / "results", Path(scratch) / "seconds"
        audit = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", CORES, "audit"]
        audit += ["--config", f"data={folder}", f"results={results}"]
        time_command(audit, cwd=scratch)  # Warms the page cache for everyone.
        for _ in range(arguments.repeats):
            shutil.rmtree(results)
            ours.append(time_command(audit, cwd=scratch))
            run = Run(results)
            artifacts = [run.layout.artifact("scan", part.name) for part in run.plan.parts]
            jobs = ([sys.executable, ROOT / "scripts/job.py", path, CORES, os.getpid()] for path in artifacts)
            scans.append(sum(time_command(job).seconds for job in jobs))
            for decoder, seconds in bare.items():
                seconds.append(time_command([sys.executable, __file__, "--child", "decode", folder, decoder]).seconds)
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
        "Our peak MiB": max(measured.peak_mb for measured in ours),
    }
    scan = {
        "Dataset": folder.name,
        "scan": spread(scans),
        "Pillow loop": spread(bare["pillow"]),
        "scan / Pillow loop": statistics.median(scans) / statistics.median(bare["pillow"]),
        "Our decoder's loop": spread(bare["ours"]),
        "scan / our decoder's loop": statistics.median(scans) / statistics.median(bare["ours"]),
    }
    return whole, scan


def spread(seconds):
    if len(seconds) < 2:
        return f"{seconds[0]:.1f}"
    return f"{statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"


def find_issues(arguments, folder, answer):
    import datasets
    from cleanvision import Imagelab

    files = sorted(map(str, Path(folder).glob("*.parquet")))
    lab = Imagelab(hf_dataset=datasets.Dataset.from_parquet(files, cache_dir="cache"), image_key="image")
    started = time.perf_counter()
    lab.find_issues(n_jobs=arguments.peer_jobs, verbose=False)
    Path(answer).write_text(str(time.perf_counter() - started))


def decode_only(arguments, folder, decoder):
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(decode_share, [folder] * CORES, [decoder] * CORES, range(CORES)))


def decode_share(folder, decoder, share):
    """Each process reads its own row groups, so nothing is sent between processes."""
    import pyarrow.parquet as pq

    if decoder == "ours":
        from trainready._pixels.decode import decode_rgb as decode
    else:
        from PIL import Image

        def decode(encoded):
            return Image.open(io.BytesIO(encoded)).convert("RGB")

    for file in map(pq.ParquetFile, sorted(Path(folder).glob("*.parquet"))):
        for group in range(share, file.num_row_groups, CORES):
            for cell in file.read_row_group(group, ["image"], use_threads=False)["image"].to_pylist():
                decode(cell["bytes"])


if __name__ == "__main__":
    main()
