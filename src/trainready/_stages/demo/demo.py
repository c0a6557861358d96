"""The `demo` stage: Hub-style parquet with a few planted faults."""

import io
import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import ExifTags, Image, ImageDraw, ImageFilter

from trainready._engine.job import Job
from trainready._engine.records import StageResult
from trainready._sources.file_table import FileTable
from trainready._sources.opening import open_dataset
from trainready._sources.stored import dump
from trainready._stages.demo.pictures import CLASSES, draw_picture
from trainready._stages.demo.shape import SPLITS

_SEED = 7
_SIZES = [(320, 240)] * 5 + [(256, 256), (256, 256), (240, 320), (384, 256), (288, 224)]
_FEATURES = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}


@dataclass
class _Row:
    picture: Image.Image
    data: bytes | None
    label: int


def run(job: Job) -> StageResult:
    write_demo(job.scratch / "demo")
    job.publish(job.scratch / "demo", job.layout.demo)
    # Without times, so that a copy of the results folder still reads its own demo.
    dataset = open_dataset(job.layout.demo)
    timeless = replace(dataset, files=FileTable.of_files(replace(file, mtime_ns=0) for file in dataset.files))
    job.output(".dataset").write_bytes(dump(timeless))
    return StageResult()


def write_demo(folder: Path) -> None:
    rng = random.Random(_SEED)
    splits = {split: _rows(count, rng) for split, (count, _) in SPLITS.items()}
    _plant_faults(splits["train"], splits["validation"])
    folder.mkdir(parents=True)
    for split, rows in splits.items():
        shards = SPLITS[split][1]
        table = _table(split, rows, rng)
        for shard in range(shards):
            start, end = (len(rows) * edge // shards for edge in (shard, shard + 1))
            pq.write_table(table[start:end], folder / f"{split}-{shard:05d}-of-{shards:05d}.parquet", row_group_size=32)


def _rows(count: int, rng: random.Random) -> list[_Row]:
    labels = [index % len(CLASSES) for index in range(count)]
    rng.shuffle(labels)
    pictures = [draw_picture(CLASSES[label], rng.choice(_SIZES), rng) for label in labels]
    return [_Row(picture, _encode(picture), label) for picture, label in zip(pictures, labels, strict=True)]


def _plant_faults(train: list[_Row], validation: list[_Row]) -> None:
    train[11].data = _encode(train[11].picture)[:3000]
    train[12].data = _encode(_notice())
    train[83].data = None
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    sideways.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (51.0, 28.0, 40.0), 3: "W", 4: (0.0, 0.0, 5.0)})
    train[27].data = _encode(train[27].picture.transpose(Image.Transpose.ROTATE_90), exif=sideways)
    train[45].data = _encode(train[45].picture.convert("CMYK"))
    train[58].label = (train[58].label + 1) % len(CLASSES)
    train[62].data = _encode(train[62].picture.convert("L"))
    train[101].data = _encode(train[101].picture.point(lambda value: value // 14))
    train[120].data = _encode(train[120].picture.filter(ImageFilter.GaussianBlur(9)))
    train[139].data = _encode(train[139].picture.resize((24, 18)))
    train[150] = replace(train[5])
    train[171] = replace(train[33], label=(train[33].label + 1) % len(CLASSES))
    train[190] = replace(train[70], data=_encode(train[70].picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)))
    train[198] = replace(train[77], data=_encode(train[77].picture.transpose(Image.Transpose.ROTATE_90)))
    validation[9] = replace(train[17])
    validation[30] = replace(train[96], data=_encode(train[96].picture.reduce(2)))


def _notice() -> Image.Image:
    card = Image.new("RGB", (320, 240), "#ddd")
    ImageDraw.Draw(card).text((160, 120), "Image not found", "#555", anchor="mm", font_size=28)
    return card


def _encode(picture: Image.Image, **options: Any) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=88, **options)
    return buffer.getvalue()


def _table(split: str, rows: list[_Row], rng: random.Random) -> pa.Table:
    images = [{"bytes": row.data, "path": f"{split}_{index:04d}.jpg"} for index, row in enumerate(rows)]
    columns = {
        "image": pa.array(images, pa.struct([("bytes", pa.binary()), ("path", pa.string())])),
        "label": [row.label for row in rows],
        "camera": [rng.choice(("drone", "phone", "phone", "webcam")) for _ in rows],
        "reviewed": [rng.random() < 0.8 for _ in rows],
    }
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": _FEATURES}})})
