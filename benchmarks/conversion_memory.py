"""The peak memory of each job up to the report, at 100,000 and 1,000,000 rows: conversion_memory.py [ROWS ...]

The images are tiny, so that one job gets all the rows. The scan's tables are made up, since decoding a million images
would measure nothing here. Every setting that costs memory for each row is on.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duplicate_search import noise_pictures, scan_table
from harness import show
from PIL import Image
from stage_runner import plan_launch, run_stages
from xxhash import xxh3_128_digest

from trainready._engine.records import Artifact
from trainready._engine.run import Run

SIDE = 8
FILE_ROWS = 50_000
SETTINGS = {
    "formats": ["parquet", "tfdata", "webdataset"],
    "drop": ["exact_duplicate"],
    "holdout": {"validation": 0.1},
    "shuffle_seed": 0,
}
REPORT = """
import sys, pathlib
from trainready._report.finish import write_summary
write_summary(pathlib.Path(sys.argv[1]))
print(int(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024)
"""


def images_of(file):
    """One PNG, with a number after its end."""
    png = io.BytesIO()
    Image.new("RGB", (SIDE, SIDE)).save(png, "PNG")
    return [png.getvalue() + b"%b %d" % (file.encode(), row) for row in range(FILE_ROWS)]


def write_source(folder, rows):
    folder.mkdir()
    for index in range(rows // FILE_ROWS):
        name = f"train-{index:05d}-of-{rows // FILE_ROWS:05d}.parquet"
        captions = [f"The picture in row {row} of {name}" for row in range(FILE_ROWS)]
        table = pa.table({"image": images_of(name), "label": np.arange(FILE_ROWS) % 1000, "caption": captions})
        pq.write_table(table, folder / name, row_group_size=5000)
    return folder


def scanned(file):
    """A tenth of the images are in pairs of exact copies, each pair with one label."""
    images, rows = images_of(file), np.arange(FILE_ROWS)
    rng = np.random.default_rng(list(file.encode()))
    originals = np.where((rows % 1000 < 100) & (rows // 1000 % 2 == 1), rows - 1000, rows)
    sketches = noise_pictures(rng, FILE_ROWS).astype(np.uint8)
    columns = {
        "file": pa.repeat(file, FILE_ROWS),
        "path": pa.nulls(FILE_ROWS, pa.string()),
        "row": rows,
        "bytes": list(map(len, images)),
        "byte_hash": list(map(xxh3_128_digest, images)),
        "pixel_hash": np.frombuffer(rng.bytes(16 * FILE_ROWS), "V16")[originals].tolist(),
        "sketch": [sketch.tobytes() for sketch in sketches[originals]],
        **dict.fromkeys(("width", "height"), pa.repeat(SIDE, FILE_ROWS)),
    }
    return scan_table(columns, FILE_ROWS)


def make_up_scans(data, results):
    launch = plan_launch(data, results, **SETTINGS)
    launch.begin()
    run = Run(results)
    for part in run.plan.parts:
        path = run.layout.artifact("scan", part.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        table = pa.concat_tables(scanned(file.name) for file in run.load_part(part.name).files)
        pq.write_table(table, path.with_suffix(".parquet"), row_group_size=4000)
        totals = {"images": part.rows, "sound": part.rows, "bytes": part.bytes, "needs_repair": 0}
        record = Artifact(stage="scan", key=run.plan.keys["scan"], seconds=0, peak_memory_mb=0, result=totals)
        path.write_text(record.model_dump_json())
    launch.end()


def measure(rows):
    with tempfile.TemporaryDirectory() as scratch:
        data, results = write_source(Path(scratch, "data"), rows), Path(scratch, "results")
        make_up_scans(data, results)
        last = ("inspect", "verify", "recheck")
        run = run_stages(data, results, *last, **SETTINGS)
        stages = [stage for stage in run.plan.with_needs(last) if stage != "scan"]
        artifacts = {stage: [run.artifact(stage, job) for job in run.plan.job_names(stage)] for stage in stages}
        peaks = {stage: max(each.peak_memory_mb for each in found) for stage, found in artifacts.items() if found}
        return peaks | {"the report": float(subprocess.check_output([sys.executable, "-c", REPORT, results]))}


if __name__ == "__main__":
    peaks = {int(rows): measure(int(rows)) for rows in sys.argv[1:] or (100_000, 1_000_000)}
    table = [
        {"stage": stage} | {f"{rows:,} rows": round(found.get(stage, 0)) for rows, found in peaks.items()}
        for stage in peaks[max(peaks)]
    ]
    show("Peak resident memory of a stage's largest job, MiB", table)
