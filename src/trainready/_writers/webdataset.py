"""WebDataset: tar shards of even size, in which a sample is an image, its label and a JSON of the rest."""

import base64
import json
import math
import tarfile
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from trainready._sources.arrow_types import is_list
from trainready._sources.signatures import image_format
from trainready._writers.writer import ShardsManifest, Writer

_SHARD_BYTES = 256 * 2**20
_BATCH_BYTES = 4 * 2**20
_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.int64()), ("image", pa.binary()), ("json", pa.string())])
_MEMBERS = 3


class TarManifest(ShardsManifest):
    kind = "trainready.webdataset"


class TarWriter(Writer):
    title = "WebDataset"
    suffix = ".tar"
    manifest = TarManifest

    def row_bytes(self, images: np.ndarray, other: int) -> np.ndarray:
        # Each member has a header of one block, and is padded to whole blocks. The label and the JSON take one each.
        return images + -images % tarfile.BLOCKSIZE + (_MEMBERS + 2) * tarfile.BLOCKSIZE + other

    def divide(self, sizes: np.ndarray, blocks: np.ndarray) -> list[slice]:
        ends, total = np.cumsum(sizes), int(sizes.sum())
        # A power of two, which the usual numbers of workers divide.
        wanted = self.settings["num_shards"] or 2 ** math.ceil(math.log2(max(total / _SHARD_BYTES, 1)))
        count = max(min(wanted, len(sizes)), 1)
        steps = np.arange(1, count)
        nearest = np.searchsorted(ends - sizes / 2, steps * total / count)
        # `webdataset` stops at a worker that gets no samples, so even beside a huge image no shard is empty.
        edges = np.maximum.accumulate(np.clip(nearest - steps, 0, max(len(sizes) - count, 0))) + steps
        return [slice(start, end) for start, end in pairwise([0, *edges.tolist(), len(sizes)])]

    def stored(self, rows: pa.Table) -> pa.Table:
        images, paths = rows["image"].flatten()
        other = rows.drop_columns("image")
        values = other.cast(pa.schema([(field.name, _in_json(field.type)) for field in other.schema])).to_pylist()
        texts = [
            json.dumps({"id": row["id"], "image": {"path": path}} | row, default=_base64)
            for row, path in zip(values, paths.to_pylist(), strict=True)
        ]
        return pa.table([rows["id"], rows["label"], images, texts], schema=_SCHEMA)

    def write(self, path: Path, tables: Iterable[pa.Table]) -> None:
        with open(path, "wb", buffering=2**20) as file:
            for row in (row for table in tables for row in table.to_pylist()):
                # A key ends at its first dot, so it can't be the id.
                key = xxh3_64_hexdigest(row["id"].encode())
                extension = (image_format(row["image"]) or "image").lower().replace("jpeg", "jpg")
                members = {"cls": b"%d" % row["label"], extension: row["image"], "json": row["json"].encode()}
                for suffix, data in members.items():
                    header = tarfile.TarInfo(f"{key}.{suffix}")
                    header.size = len(data)
                    file.writelines((header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)))
            file.write(bytes(2 * tarfile.BLOCKSIZE))

    def read(self, path: Path, rows: int) -> Iterator[pa.Table]:
        batch, size = [], 0
        for _, members in groupby(_members(path), lambda member: member[0].partition(".")[0]):
            label, image, text = (data for _, data in members)
            batch.append({"id": json.loads(text).get("id"), "label": int(label), "image": image, "json": text.decode()})
            size += len(image) + len(text) + _MEMBERS * tarfile.BLOCKSIZE
            if size >= _BATCH_BYTES:
                yield pa.Table.from_pylist(batch, _SCHEMA)
                batch, size = [], 0
        yield pa.Table.from_pylist(batch, _SCHEMA)

    def note(self) -> str:
        return "Each shard is a run of consecutive samples: an image, its label in `cls`, and the rest in `json`."


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path, "r:") as archive:
            while member := archive.next():
                content = archive.extractfile(member)
                yield member.name, content.read() if content else b""
                # It would remember every header.
                archive.members.clear()  # type: ignore[attr-defined]
    except tarfile.TarError as error:
        raise ValueError(str(error)) from error


def _in_json(kind: pa.DataType) -> pa.DataType:
    """Dates, times and decimals become text."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _in_json(field.type)) for field in kind])
    if is_list(kind):
        return pa.large_list(_in_json(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else kind


def _base64(value: Any) -> str:
    return base64.b64encode(value).decode()
