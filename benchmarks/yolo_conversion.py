"""COCO to YOLO, in turns with supervision: yolo_conversion.py [IMAGES] [TURNS]

Ours is the whole `convert` target with `formats=yolo encoder=none`, on all cores: it also audits every image and box,
looks for copies, and reads the result back.

supervision loads each split and writes it. An image has 320 x 240 pixels, and seven
patches of the grocery photos as its objects. The peak is the most that all of a side's processes held at one time,
sampled twice a second. Each side writes under TMPDIR. Our cache is new in each turn, so the annotations are parsed each
time. It holds only the digests of our code, which the first run after an install works out.
"""

import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from datasets_for_benchmarks import _built_once, grocery
from harness import show
from peer_environment import python_with
from PIL import Image

SIZE, OBJECTS, CLASSES = (320, 240), 7, 20
SPLITS = ("train", "validation")
TRAINREADY = Path(sys.executable).with_name("trainready")
SUPERVISION = """
import sys, supervision
data, out, *splits = sys.argv[1:]
for split in splits:
    dataset = supervision.DetectionDataset.from_coco(f"{data}/{split}", f"{data}/annotations/instances_{split}.json")
    dataset.as_yolo(f"{out}/images/{split}", f"{out}/labels/{split}", data_yaml_path=f"{out}/data.yaml")
"""


@cache
def photos():
    cells = pq.read_table(sorted(grocery().rglob("*.parquet"))[0], columns=["image"])["image"].to_pylist()[:200]
    return [Image.open(io.BytesIO(cell["bytes"])).convert("RGB") for cell in cells]


def draw(path):
    """Write one image, and give its objects."""
    random = np.random.default_rng(int(path.stem))
    image = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8)).resize(SIZE, Image.Resampling.BILINEAR)
    objects = []
    for photo in random.integers(len(photos()), size=OBJECTS).tolist():
        width, height = random.integers(24, 120, 2).tolist()
        x, y, left, top = random.integers([SIZE[0] - width, SIZE[1] - height, 200, 200]).tolist()
        image.paste(photos()[photo].crop((left, top, left + width, top + height)), (x, y))
        box = {"bbox": [x, y, width, height], "area": width * height}
        objects.append({"image_id": int(path.stem), "category_id": photo % CLASSES + 1, "iscrowd": 0, **box})
    image.save(path, quality=85)
    return objects


def dataset(count):
    def build(folder):
        (folder / "annotations").mkdir(parents=True)
        for split, ids in zip(SPLITS, (range(count * 9 // 10), range(count * 9 // 10, count)), strict=True):
            (folder / split).mkdir()
            with ProcessPoolExecutor() as pool:
                drawn = pool.map(draw, [folder / split / f"{id:07d}.jpg" for id in ids], chunksize=200)
                objects = [each for listed in drawn for each in listed]
            document = {
                "images": [{"id": id, "file_name": f"{id:07d}.jpg", "width": SIZE[0], "height": SIZE[1]} for id in ids],
                "annotations": [{"id": id, **each} for id, each in enumerate(objects, 1)],
                "categories": [{"id": id, "name": f"kind {id}"} for id in range(1, CLASSES + 1)],
            }
            (folder / f"annotations/instances_{split}.json").write_text(json.dumps(document))

    return _built_once(f"coco-{count}", build)


def measure(command):
    """Seconds, CPU seconds, the peak of the summed proportional set sizes in MiB, and the boxes that were written."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        options = {"cwd": scratch, "stdout": output, "stderr": output}
        options["env"] = os.environ | {"TRAINREADY_CACHE": f"{scratch}/cache"}
        subprocess.run([TRAINREADY, "run", "--target", "inspect", "--results", "demo"], check=True, **options)
        before, started, peak = os.times(), time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.5)
        seconds, after = time.perf_counter() - started, os.times()
        if process.returncode:
            output.seek(0)
            raise subprocess.SubprocessError(output.read().decode()[-4000:])
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        boxes = sum(len(path.read_text().splitlines()) for path in Path(scratch).glob("results/yolo/labels/*/*.txt"))
    return seconds, cpu, peak / 2**20, boxes


def main(count=50_000, turns=2):
    data, python = dataset(int(count)), python_with("supervision", "defusedxml", "pydeprecate", "av")
    ours = [TRAINREADY, "run", data, "--target", "convert", "--set", "formats=yolo", "encoder=none"]
    sides = {"trainready": ours, "supervision": [python, "-c", SUPERVISION, data, "results/yolo", *SPLITS]}
    rounds = [[measure(command) for command in sides.values()] for _ in range(int(turns))]
    rows = [["Tool", "Seconds", "CPU seconds", "Peak, MiB", "Boxes written"]]
    for name, *runs in zip(sides, *rounds, strict=True):
        seconds, cpu, peaks, boxes = zip(*runs, strict=True)
        rows.append([name, ", ".join(f"{s:.0f}" for s in seconds), statistics.median(cpu), round(max(peaks)), boxes[0]])
    show(f"{int(count):,} images from COCO to YOLO", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
