"""Time and peak memory of the `audit` stage as the dataset grows, on made-up scan tables.

    python benchmarks/duplicate_search.py [--quick] [--rows N...]

The pictures are seeded noise with a photo's spectrum, at the size that the scan keeps of each image. One in a hundred
is a copy of another: noisier, and mirrored or cropped. Each is named as a loose file in one of 1,000 class folders.
Each size runs in a process of its own, from reading the scan's tables to writing the audit's. That leaves out the
job's list of source files, and the report's thumbnails.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import show, time_command

from trainready._settings.audit import Thresholds
from trainready._stages.audit.audit import audit_images
from trainready._stages.audit.images import Images
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.tables import SCAN_SCHEMA
from trainready._stages.audit.workers import reuse_freed_memory

CORES = len(os.sched_getaffinity(0))
PART_ROWS = 4000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--quick", action="store_true", help="a hundredth of the sizes")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return audit(arguments.child)
    counts = [count // 100 if arguments.quick else count for count in arguments.rows]
    rows = [*(measure("photos", count) for count in counts), measure("placeholder", counts[0])]
    show(f"The audit on {CORES} cores. The placeholder's copies all differ in their pixels.", rows)
    if len(counts) > 1:
        growth = (rows[-2]["Peak MiB"] - rows[0]["Peak MiB"]) / (counts[-1] - counts[0])
        estimate = rows[0]["Peak MiB"] + growth * (14e6 - counts[0])
        print(f"\n{growth * 1e6:,.0f} MiB more for a million rows: an estimated {estimate:,.0f} MiB at 14 million.")
    return None


def measure(kind, count):
    copies = np.arange(1, count) if kind == "placeholder" else np.arange(99, count, 100)
    sources = np.zeros_like(copies) if kind == "placeholder" else copies - 50
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, count, PART_ROWS):
            write_scan(Path(folder) / f"scan-{start:09}.parquet", kind, start, min(PART_ROWS, count - start))
        measured = time_command([sys.executable, __file__, "--child", folder])
        peak_kb = int(Path(folder, "peak").read_text())
        group = pq.read_table(f"{folder}/images.parquet", columns=["duplicate_group"])[0].fill_null(-1).to_numpy()
    return {
        "Pictures": f"{count:,} {kind}",
        "Seconds": measured.seconds,
        "CPU seconds": measured.cpu_seconds,
        "Peak MiB": peak_kb / 1024,
        "Recall": f"{((group[copies] == group[sources]) & (group[copies] >= 0)).mean():.3f}",
        "Wrongly grouped": int((np.delete(group, np.concatenate([copies, sources])) >= 0).sum()),
    }


def write_scan(path, kind, start, count):
    rng = np.random.default_rng(start)
    if kind == "placeholder":
        sketches = noise_pictures(np.random.default_rng(0), 1) + rng.integers(-2, 3, (count, 32, 32))
    else:
        sketches = noise_pictures(rng, count)
        for number, copy in enumerate(range(99, count, 100)):
            source = sketches[copy - 50]
            picture = source[:, ::-1] if number % 2 else cv2.resize(source[3:, 3:], (32, 32))
            sketches[copy] = picture + rng.integers(-2, 3, (32, 32))
    names = [f"train/{row // 100 % 1000:04}/image_{row:09}.jpg" for row in range(start, start + count)]
    columns = {
        "file": names,
        "path": names,
        "sketch": [sketch.tobytes() for sketch in sketches.clip(0, 255).astype(np.uint8)],
        **{name: rng.integers(300, 500, count) for name in ("width", "height", "bytes")},
        **{name: np.frombuffer(rng.bytes(16 * count), "V16").tolist() for name in ("byte_hash", "pixel_hash")},
    }
    pq.write_table(scan_table(columns, count), path, compression="none", use_dictionary=False)


def scan_table(columns, count):
    """These columns, and for the others the values of a valid photo."""
    constants = {"row": 0, "item": -1, "status": "ok", "reason": None, "format": "JPEG", "mode": "RGB", "entropy": 7}
    constants |= {"mean": [0.5] * 3, "mean_square": [0.3] * 3, "tint": bytes(32)}
    for field in SCAN_SCHEMA:
        if field.name not in columns:
            value = constants.get(field.name, False if field.type == pa.bool_() else 0.5)
            columns[field.name] = pa.repeat(pa.scalar(value, field.type), count)
    return pa.table(columns, schema=SCAN_SCHEMA)


class FolderLabels:
    classes = tuple(f"{number:04}" for number in range(1000))

    def lookup(self, files, rows):
        return np.array([int(name[6:10]) for name in files.to_pylist()])


def audit(folder):
    reuse_freed_memory()
    images = Images([("train", path) for path in sorted(folder.glob("scan-*"))], ["train"], FolderLabels(), folder)
    with WorkerPool(CORES, with_processes=True) as pool:
        audit_images(images, dict(Thresholds()), 224, folder, pool)
    # A child's ru_maxrss starts at its parent's.
    (folder / "peak").write_text(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def noise_pictures(rng, count):
    """Amplitude falls as one over frequency."""
    frequencies = np.arange(32)
    waves = np.cos(np.pi * frequencies[:, None] * (frequencies + 0.5) / 32).astype(np.float32)
    amplitudes = (1 / np.maximum(np.hypot(*np.meshgrid(frequencies, frequencies)), 1)).astype(np.float32)
    pictures = waves.T @ (rng.standard_normal((count, 32, 32), np.float32) * amplitudes) @ waves
    return (128 + 20 * pictures).clip(0, 255)


if __name__ == "__main__":
    main()
