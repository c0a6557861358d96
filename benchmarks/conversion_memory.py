"""The peak memory of each job of the conversion, at 100,000 and 1,000,000 rows: conversion_memory.py [ROWS ...]

The images are tiny, so that one job gets all the rows. The scan's and the audit's tables are made up, since decoding a
million images would measure nothing here. Every setting that costs memory for each row is on.
"""

import io
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import show
from PIL import Image
from stage_runner import plan_launch, run_stages
from xxhash import xxh3_128_digest

from trainready._engine.ledger import Ledger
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


def scan_table(file):
    images = images_of(file)
    same = {"file": file, "item": -1, "status": "ok", "needs_repair": False, "width": SIDE, "height": SIDE}
    return pa.table(
        {name: pa.repeat(value, FILE_ROWS) for name, value in same.items()}
        | {
            "row": np.arange(FILE_ROWS),
            "reason": pa.nulls(FILE_ROWS, pa.string()),
            "bytes": list(map(len, images)),
            "byte_hash": pa.array(map(xxh3_128_digest, images), pa.binary(16)),
        }
    )


def audit_table(rows):
    """A tenth of the images are in pairs of copies, each with one label."""
    number = np.arange(rows)
    groups = pa.array(number // 2000 * 1000 + number % 1000, mask=number % 1000 >= 100)
    flags = [["exact_duplicate"] if row % 1000 < 100 else [] for row in range(rows)]
    return pa.table({"flags": flags, "duplicate_group": groups, "exact_group": groups})


def make_up_tables(data, results, rows):
    launch = plan_launch(data, results, **SETTINGS)
    launch.begin()
    run = Run(results)
    jobs = [("scan", part.name) for part in run.plan.parts] + [("audit", None)]
    for stage, part in jobs:
        path = run.layout.artifact(stage, part)
        path.parent.mkdir(parents=True, exist_ok=True)
        if part:
            tables = [scan_table(file.name) for file in run.load_part(part).files]
            pq.write_table(pa.concat_tables(tables), path.with_suffix(".parquet"))
        record = Artifact(stage=stage, key=run.plan.keys[stage], seconds=0, peak_memory_mb=0, result={})
        path.write_text(record.model_dump_json())
    return launch


def measure(rows):
    with tempfile.TemporaryDirectory() as scratch:
        data, results = write_source(Path(scratch, "data"), rows), Path(scratch, "results")
        launch = make_up_tables(data, results, rows)
        pq.write_table(audit_table(rows), Path(scratch, "images.parquet"))
        Ledger(launch.layout, "audit").publish(Path(scratch, "images.parquet"), launch.layout.images_table)
        launch.end()
        run = run_stages(data, results, "verify", **SETTINGS)
        stages = [stage for stage in run.plan.with_needs(["verify"]) if stage not in ("scan", "audit")]
        artifacts = {stage: [run.artifact(stage, job) for job in run.plan.job_names(stage)] for stage in stages}
        return {stage: max(each.peak_memory_mb for each in found) for stage, found in artifacts.items() if found}


if __name__ == "__main__":
    peaks = {int(rows): measure(int(rows)) for rows in sys.argv[1:] or (100_000, 1_000_000)}
    table = [
        {"stage": stage} | {f"{rows:,} rows": round(found.get(stage, 0)) for rows, found in peaks.items()}
        for stage in peaks[max(peaks)]
    ]
    show("Peak resident memory of a stage's largest job, MiB", table)
