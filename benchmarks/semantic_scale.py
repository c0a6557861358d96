"""The time and memory that judging embeddings takes on a large dataset with many classes.

    python benchmarks/semantic_scale.py [IMAGES [CLASSES]]

The embeddings are made up: a cluster for each class, 5% of wrong labels and 1% of near copies. The last 5% of the
images are the validation split. The tables take about 1 GB of disk, and the job's scratch as much again.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import show, time_command

from trainready._stages.audit.sketches import SKETCH_COLUMNS
from trainready._stages.audit.tables import SCAN_SCHEMA

PART, WIDTH = 50_000, 384


def write_inputs(folder, count, classes):
    random = np.random.default_rng(0)
    families = random.standard_normal((classes // 20 + 1, WIDTH), np.float32)
    centres = families[np.arange(classes) // 20] + 0.7 * random.standard_normal((classes, WIDTH), np.float32)
    truth, wrong = random.integers(0, classes, count), random.random(count) < 0.05
    for number, start in enumerate(range(0, count, PART)):
        rows = np.arange(start, min(start + PART, count))
        vectors = centres[truth[rows]] + 0.9 * random.standard_normal((len(rows), WIDTH), np.float32)
        copies = np.arange(1, len(rows), 100)
        vectors[copies], truth[rows[copies]] = vectors[copies - 1] + 0.05 * vectors[copies], truth[rows[copies - 1]]
        np.save(folder / f"{number:03d}.npy", (vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float16))
        schema = pa.schema([SCAN_SCHEMA.field(name) for name in (*SKETCH_COLUMNS, "status", "mean")])
        known = {"width": [320], "height": [240], "status": ["ok"], "mean": [[0.5] * 3]}
        columns = [
            pa.array(known.get(field.name) or [random.bytes(field.type.byte_width) for _ in range(999)], field.type)
            for field in schema
        ]
        scan = pa.table([column.take(random.integers(0, len(column), len(rows))) for column in columns], schema)
        pq.write_table(scan, folder / f"{number:03d}.parquet", row_group_size=4096, compression="zstd")
    labels = np.where(wrong, random.integers(0, classes, count), truth)
    np.save(folder / "wrong", labels != truth)
    same = {"width": 320, "height": 240, "format": "JPEG", "mode": "RGB"}
    table = {
        "id": [f"train/n{label:08d}/n{label:08d}_{row}.JPEG#0" for row, label in enumerate(labels.tolist())],
        "split": pa.array(["train", "validation"]).take((np.arange(count) >= 0.95 * count).astype(int)),
        "label": labels,
        "group": pa.nulls(count, pa.int64()),
        "duplicate_group": pa.nulls(count, pa.int64()),
        "flags": pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), pa.array([], pa.string())),
        **{name: pa.repeat(value, count) for name, value in same.items()},
    }
    pq.write_table(pa.table(table), folder / "audit", row_group_size=1 << 16, compression="zstd")


def judge(folder, classes):
    """All that the `semantic` job does, but for the thumbnails."""
    from trainready._stages.semantic.semantic import Embedded, find_suspicions, make_cases, write_table

    parts = [(path, path.with_suffix(".npy")) for path in sorted(folder.glob("*.parquet"))]
    images = Embedded(folder / "audit", ["train", "validation"], list(map(str, range(classes))), parts, folder)
    with ThreadPoolExecutor(2) as pool:
        found = find_suspicions(images, pool)
    write_table(found, folder / "semantic")
    make_cases(found, "none")
    flags, wrong = found.flags(), np.load(folder / "wrong.npy")
    f1 = 2 * (flags["suspect_label"] & wrong).sum() / (flags["suspect_label"].sum() + wrong.sum())
    figures = {"F1 of suspect_label": f1, "Copies found": len(found.pairs.first) / len(range(1, images.count, 100))}
    (folder / "figures").write_text(json.dumps(figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", nargs="?", type=int, default=1_000_000)
    parser.add_argument("classes", nargs="?", type=int, default=21_000)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.step:
        step, folder = given.step[0], Path(given.step[1])
        return write_inputs(folder, given.images, given.classes) if step == "write" else judge(folder, given.classes)
    with tempfile.TemporaryDirectory() as folder:
        # Both are children, since a process inherits its parent's peak.
        for step in ("write", "judge"):
            took = time_command([sys.executable, __file__, given.images, given.classes, "--step", step, folder])
        figures = json.loads(Path(folder, "figures").read_text())
    cost = {"Seconds": took.seconds, "CPU seconds": took.cpu_seconds, "Peak MiB": round(took.peak_mb)}
    return show(f"Judging {given.images:,} images of {given.classes:,} classes", [cost | figures])


if __name__ == "__main__":
    main()
