"""What finding groups by name and column adds to the `audit` target, at one size and at ten times that.

    python benchmarks/groups.py [--images 2000] [--repeats 3]

Every image is one of four crops of a photo, and is named as Roboflow names a clip's frames. One in five has a
`patient_id`, and another column is random. So the costliest check, pair by pair, covers all images. The audit runs in
turns with `group=none` and with the default, each from an empty results folder. That difference includes the pictures
of the leaks, and is about as large as the noise of a run, so the search is also timed by itself.
"""

import argparse
import io
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import datasets_for_benchmarks as data
import pyarrow as pa
import pyarrow.parquet as pq
from harness import show, time_command
from PIL import Image

from trainready._engine.run import Run
from trainready._sources.labels import read_labels
from trainready._stages.audit.backgrounds import NO_BOXES
from trainready._stages.audit.groups import find_groups
from trainready._stages.audit.images import Images
from trainready._stages.audit.tables import scan_path

SNAKEMAKE = [
    sys.executable,
    "-m",
    "snakemake",
    "--cores=2",
    f"--snakefile={Path(__file__).resolve().parents[1]}/Snakefile",
]
VERSIONS = 4


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=2000, help="the smaller size")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    show("CPU seconds: medians", [measure(times * arguments.images, arguments.repeats) for times in (1, 10)])


def measure(count, repeats):
    source = data._built_once(f"named-versions-{count}", lambda folder: write_versions(folder, count))
    runs, searches = {"none": [], "": []}, []
    with tempfile.TemporaryDirectory() as folder:
        # The first launch after a change of the code works out its digests.
        time_command([*SNAKEMAKE, "inspect", "--config", f"data={source}"], cwd=folder)
    for _ in range(repeats):
        for group, own in runs.items():
            with tempfile.TemporaryDirectory() as folder:
                command = [*SNAKEMAKE, "audit", "--config", f"data={source}", f"group={group}"]
                own.append(time_command(command, cwd=folder).cpu_seconds)
                if not group:
                    seconds, groups = time_search(Run(Path(folder) / "results"), Path(folder))
                    searches.append(seconds)
    without, default, search = map(statistics.median, (*runs.values(), searches))
    return {
        "images": f"{count:,}",
        "groups found": f"{groups:,}",
        "audit, group=none": without,
        "audit": default,
        "difference": f"{default / without - 1:.1%}",
        "the search alone": search,
        "its share": f"{search / without:.1%}",
    }


def time_search(run, scratch):
    scans = [(part.split, scan_path(run, part.name)) for part in run.plan.parts]
    images = Images(scans, run.dataset.splits, read_labels(run.dataset), scratch)
    started = time.process_time()
    found, _ = find_groups(run.dataset, images, NO_BOXES, None)
    return time.process_time() - started, sum(each.summary.groups for each in found)


def write_versions(folder, count):
    originals, labels, names = data._originals()
    rng, splits = random.Random(0), {"train": [], "validation": []}
    for photo in range(count // VERSIONS):
        pick = photo % len(originals)
        image = Image.open(io.BytesIO(originals[pick])).rotate(rng.uniform(0, 360))
        for _ in range(VERSIONS):
            left, top = (rng.randint(0, side // 4) for side in image.size)
            crop = image.crop((left, top, left + 3 * image.width // 4, top + 3 * image.height // 4))
            path = f"clip{pick}_mp4-{photo}_jpg.rf.{rng.getrandbits(128):032x}.jpg"
            row = {"image": {"bytes": data._encode(crop, "JPEG"), "path": path}, "label": labels[pick]}
            row |= {"patient_id": None if pick % 5 else f"P{pick}", "tray": rng.randrange(count // 10)}
            splits["validation" if rng.random() < 0.1 else "train"].append(row)
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    for split, rows in splits.items():
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(table, folder / f"{split}.parquet", row_group_size=100)


if __name__ == "__main__":
    main()
