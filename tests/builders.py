"""Small images and datasets for the tests."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CLASSES = ["ant", "bee", "cat", "dog"]
IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def picture(seed, size=(64, 48)):
    """A smooth RGB picture that looks like no other seed's."""
    cells = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def encode(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def jpegs(count, start=0, size=(64, 48)):
    return [encode(picture(seed, size)) for seed in range(start, start + count)]


def write_table(path, columns, metadata=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


def write_shard(path, images, labels=None, classes=CLASSES, paths=None, other=None, **options):
    """A Hub-style parquet file. Labels cycle through the classes unless given."""
    labels = [row % len(classes) for row in range(len(images))] if labels is None else labels
    cells = [{"bytes": data, "path": name} for data, name in zip(images, paths or [None] * len(images), strict=True)]
    features = {"image": {"_type": "Image"}, "label": {"names": list(classes), "_type": "ClassLabel"}}
    columns = {"image": pa.array(cells, IMAGE_TYPE), "label": pa.array(labels, pa.int64()), **(other or {})}
    return write_table(path, columns, {"huggingface": json.dumps({"info": {"features": features}})}, **options)


def write_dataset(folder, train=24, validation=8, size=(64, 48)):
    """Two train shards and one of validation, all valid and distinct."""
    half = train // 2
    write_shard(folder / "train-00000-of-00002.parquet", jpegs(half, 0, size))
    write_shard(folder / "train-00001-of-00002.parquet", jpegs(train - half, half, size))
    write_shard(folder / "validation-00000-of-00001.parquet", jpegs(validation, train, size))
    return folder
