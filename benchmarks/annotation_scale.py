"""What annotation files cost as they grow: annotation_scale.py names | parse [BOXES] | audit [BOXES]"""

import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import show, time_command
from PIL import Image

from trainready._settings.source import SourceSettings
from trainready._sources.annotations.registry import annotation_sets
from trainready._sources.listing import list_files

BOXES_AN_IMAGE = 50
WIDTH, HEIGHT = 128, 96
OPEN = "import sys; from trainready._sources.opening import open_dataset; open_dataset(sys.argv[1])"


def names(folder, *counts):
    """Reading YOLO labels where every clip numbers its frames alike, with nothing cached."""
    rows = []
    for frames in (10, 1000):
        for count in map(int, counts or (10_000, 100_000)):
            data = folder / f"{frames}-{count}"
            for kind, ending, content in (("images", "jpg", b""), ("labels", "txt", b"0 0.5 0.5 0.2 0.2\n")):
                for number in range(count):
                    path = data / kind / f"clip{number // frames}/{number % frames}.{ending}"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
            listing = list_files(str(data))
            started = time.process_time()
            (found,), _ = annotation_sets(listing, listing.images.names, SourceSettings())
            seconds = time.process_time() - started
            assert found.covered.all() and not found.notes
            first = next((row["CPU s"] for row in rows if row["frames a clip"] == frames), seconds)
            rows.append({"frames a clip": frames, "files": count, "CPU s": seconds, "times the first": seconds / first})
    show("Matching repeated names", rows)


def parse(folder, boxes=5_000_000):
    """Opening the dataset, and opening it again."""
    _measure(folder, int(boxes), [sys.executable, "-c", OPEN, folder / "data"])


def audit(folder, boxes=5_000_000):
    """The whole audit, and a rerun with nothing to do."""
    command = Path(sys.executable).with_name("trainready")
    _measure(folder, int(boxes), [command, "run", folder / "data", "--target", "audit"])


def _measure(folder, boxes, command):
    size = _write_coco(folder / "data", boxes)
    rows = [{"run": run, **time_command(command, cwd=folder)._asdict()} for run in ("first", "again")]
    show(f"{boxes:,} boxes in {size / 1e6:,.0f} MB of COCO JSON", rows)


def _write_coco(data, boxes):
    """The boxes are in no order, as in COCO's own files."""
    rng, count = np.random.default_rng(0), boxes // BOXES_AN_IMAGE
    (data / "images").mkdir(parents=True)
    for number in range(count):
        encoded = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((WIDTH, HEIGHT)).save(encoded, "JPEG")
        (data / f"images/{number}.jpg").write_bytes(encoded.getvalue())
    images = [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(count)]
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    with open(data / "instances_train.json", "w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for start in range(0, boxes, 10_000):
            rows = rng.uniform([0, 1, 0, 0, 8, 8], [count, 81, 88, 56, 40, 40], (min(10_000, boxes - start), 6))
            entries = [
                {"id": number, "image_id": int(image), "category_id": int(category), "iscrowd": 0}
                | {"bbox": [round(value, 2) for value in box], "area": round(box[2] * box[3], 2)}
                for number, (image, category, *box) in enumerate(rows.tolist(), start)
            ]
            file.write(("," if start else "") + json.dumps(entries)[1:-1])
        file.write(f'], "categories": {json.dumps(categories)}}}')
        return file.tell()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRAINREADY_CACHE"] = f"{scratch}/cache"
        {"names": names, "parse": parse, "audit": audit}[sys.argv[1]](Path(scratch), *sys.argv[2:])
