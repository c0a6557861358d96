"""The datasets that the benchmarks run on, as Hub-style parquet. Each is built once and kept.

TRAINREADY_PHOTOS names the Grocery Store Dataset in parquet, or any other photos with `image` and `label` columns.
Fashion-MNIST comes from Debian's dataset-fashion-mnist. TRAINREADY_BENCHMARK_DATA moves the built datasets.
"""

import gzip
import hashlib
import io
import json
import os
import random
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

STORE = Path(os.environ.get("TRAINREADY_BENCHMARK_DATA") or Path(tempfile.gettempdir()) / "trainready-benchmark-data")
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")  # noqa: SIM905
SHARD_ROWS = 4000


def grocery() -> Path:
    folder = Path(os.environ.get("TRAINREADY_PHOTOS") or Path(__file__).resolve().parents[2] / "shared/data/grocery")
    if not folder.is_dir():
        raise SystemExit(f"{folder} does not exist. Set TRAINREADY_PHOTOS to a folder of parquet files of photos.")
    return folder


def photos(count: int, format: str = "JPEG") -> Path:
    """A train split of random crops, of 70 to 100% of each side, at the photos' own resolution."""

    def build(folder):
        shards = -(-count // SHARD_ROWS)
        jobs = [(folder, shard, shards, min(SHARD_ROWS, count - shard * SHARD_ROWS), format) for shard in range(shards)]
        with ProcessPoolExecutor() as pool:
            list(pool.map(_write_crops, jobs))

    return _built_once(f"photos-{count}-{format.lower()}", build)


def varied_photos(folders: list[Path]) -> Path:
    """A train split of the grocery photos and the JPEGs in these folders, unchanged. Each folder is a class."""
    found = [sorted(folder.rglob("*.jp*g")) for folder in folders]

    def build(folder):
        sets = [_originals()[0], *([path.read_bytes() for path in paths] for paths in found)]
        images, labels = zip(*((data, label) for label, each in enumerate(sets) for data in each), strict=True)
        _write(folder / "train.parquet", images, list(labels), ["grocery", *(each.name for each in folders)])

    return _built_once(f"varied-{sum(map(len, found))}", build)


def fashion_mnist() -> Path:
    if not FASHION_MNIST.is_dir():
        raise SystemExit("Fashion-MNIST is absent. Install Debian's dataset-fashion-mnist.")

    def build(folder):
        for split, prefix in (("train", "train"), ("test", "t10k")):
            pixels = _read_idx(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
            images = [_encode(Image.fromarray(image), "PNG") for image in pixels]
            labels = _read_idx(f"{prefix}-labels-idx1-ubyte.gz", 8).tolist()
            _write(folder / f"{split}-00000-of-00001.parquet", images, labels, FASHION_CLASSES)

    return _built_once("fashion-mnist", build)


def as_class_folders(parquet: Path) -> Path:
    """The same JPEGs or PNGs, as a file each."""

    def build(folder):
        for path in sorted(parquet.glob("*.parquet")):
            for row, sample in enumerate(pq.read_table(path, columns=["image", "label"]).to_pylist()):
                data, place = sample["image"]["bytes"], folder / path.stem.split("-")[0] / f"class{sample['label']}"
                place.mkdir(parents=True, exist_ok=True)
                name = hashlib.sha256(f"{path.name} {row}".encode()).hexdigest()[:16]
                (place / f"{name}.{'png' if data[1:4] == b'PNG' else 'jpg'}").write_bytes(data)

    return _built_once(f"{parquet.name}-files", build)


def _built_once(name, build) -> Path:
    folder = STORE / name
    if not folder.is_dir():
        partial = STORE / f"{name}.{os.getpid()}"
        partial.mkdir(parents=True)
        try:
            build(partial)
            if not folder.is_dir():
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


@cache
def _originals():
    table = pa.concat_tables(pq.read_table(path) for path in sorted(grocery().glob("*.parquet")))
    names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    return [cell["bytes"] for cell in table["image"].to_pylist()], table["label"].to_pylist(), names


def _write_crops(job):
    folder, shard, shards, rows, format = job
    originals, labels, names = _originals()
    rng = random.Random(shard)
    picks = [rng.randrange(len(originals)) for _ in range(rows)]
    images = []
    for pick in picks:
        image = Image.open(io.BytesIO(originals[pick]))
        width, height = (round(side * rng.uniform(0.7, 1)) for side in image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        images.append(_encode(image.crop((left, top, left + width, top + height)), format))
    _write(folder / f"train-{shard:05d}-of-{shards:05d}.parquet", images, [labels[pick] for pick in picks], names)


def _read_idx(name, header_bytes):
    return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header_bytes)


def _encode(image, format):
    buffer = io.BytesIO()
    image.save(buffer, format, **({"quality": 90} if format == "JPEG" else {}))
    return buffer.getvalue()


def _write(path, images, labels, names):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    cells = pa.array([{"bytes": data, "path": None} for data in images], kind)
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = pa.table(
        {"image": cells, "label": labels}, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    pq.write_table(table, path, row_group_size=100)
