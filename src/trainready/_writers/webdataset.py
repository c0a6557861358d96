"""WebDataset: tar shards of even size, in which a sample is an image, its label and a JSON of the rest."""

import base64
import json
import math
import tarfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from trainready._annotations.leaves import Leaf, leaves_of, values_at
from trainready._sources.arrow_types import is_list
from trainready._writers.card import write_card
from trainready._writers.writer import Contents, ShardsManifest, Writer

_SHARD_BYTES = 256 * 2**20
_BATCH_BYTES = 4 * 2**20
_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("label", pa.int64()),
        ("image", pa.binary()),
        ("json", pa.string()),
        ("masks", pa.list_(pa.binary())),
    ]
)
_MEMBERS = 3
_ABOUT = """\
A sample has an image that Pillow and TensorFlow both decode to upright RGB, its class id in `cls` (-1 for
none), and its id and the source's other columns in `json`."""


class TarManifest(ShardsManifest):
    kind = "trainready.webdataset"


class TarWriter(Writer):
    title = "WebDataset"
    suffix = ".tar"
    manifest = TarManifest

    @cached_property
    def _masks(self) -> list[Leaf]:
        """Those that are a column's one picture, and so get a member of their own."""
        single = {each.leaf for each in leaves_of(self.schema) if not each.lists and each.leaf[1:] in ((), ("bytes",))}
        return [leaf for leaf in self.annotations.masks if leaf in single]

    @property
    def _mask_names(self) -> list[str]:
        return [f"mask{number or ''}" for number in range(len(self._masks))]

    @property
    def _image_name(self) -> str:
        """One for the dataset, since `datasets` makes a column of each name. Decoders go by the bytes."""
        return self.image_formats[0].lower().replace("jpeg", "jpg") if len(self.image_formats) == 1 else "jpg"

    @cached_property
    def _json_schema(self) -> pa.Schema:
        members = {"image", *(leaf[0] for leaf in self._masks)}
        return pa.schema([(field.name, _in_json(field.type)) for field in self.schema if field.name not in members])

    def variant(self) -> object:
        return self.settings, self._image_name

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

    def stored(self, rows: pa.Table, sizes: np.ndarray) -> pa.Table:
        images, paths = rows["image"].flatten()
        masks = [values_at(rows, leaf).values.to_pylist() for leaf in self._masks]
        values = rows.select(self._json_schema.names).cast(self._json_schema).to_pylist()
        texts = [
            json.dumps({"id": row["id"], "image": {"path": path}} | row, default=_base64)
            for row, path in zip(values, paths.to_pylist(), strict=True)
        ]
        return pa.table(
            [rows["id"], rows["label"], images, texts, [[each[row] for each in masks] for row in range(len(rows))]],
            schema=_SCHEMA,
        )

    def write(self, path: Path, tables: Iterable[pa.Table]) -> None:
        with open(path, "wb", buffering=2**20) as file:
            for row in (row for table in tables for row in table.to_pylist()):
                # A key ends at its first dot, so it can't be the id.
                key = xxh3_64_hexdigest(row["id"].encode())
                members = {"cls": b"%d" % row["label"], self._image_name: row["image"]}
                masks = zip(self._mask_names, row["masks"], strict=True)
                members |= {f"{name}.png": mask for name, mask in masks if mask is not None}
                members["json"] = row["json"].encode()
                for suffix, data in members.items():
                    header = tarfile.TarInfo(f"{key}.{suffix}")
                    header.size = len(data)
                    file.writelines((header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)))
            file.write(bytes(2 * tarfile.BLOCKSIZE))

    def read(self, path: Path, rows: int) -> Iterator[pa.Table]:
        batch, size = [], 0
        for _, members in groupby(_members(path), lambda member: member[0].partition(".")[0]):
            (_, label), (_, image), *rest, (_, text) = members
            masks = {name.split(".")[1]: data for name, data in rest}
            row = {"id": json.loads(text).get("id"), "label": int(label), "image": image, "json": text.decode()}
            batch.append(row | {"masks": [masks.get(name) for name in self._mask_names]})
            size += len(image) + len(text) + sum(map(len, masks.values())) + _MEMBERS * tarfile.BLOCKSIZE
            if size >= _BATCH_BYTES:
                yield pa.Table.from_pylist(batch, _SCHEMA)
                batch, size = [], 0
        yield pa.Table.from_pylist(batch, _SCHEMA)

    def note(self) -> str:
        return "Each shard is a run of consecutive samples: an image, its label in `cls`, and the rest in `json`."

    def describe(self, folder: Path, contents: Contents) -> None:
        super().describe(folder, contents)
        # Without these, `datasets` takes the members and their types from five samples, which may lack a mask or a box.
        fields = pa.struct([("image", pa.struct([("path", pa.string())])), *self._json_schema])
        images = [self._image_name, *(f"{name}.png" for name in self._mask_names)]
        features = [
            *({"name": name, "dtype": "image"} for name in images),
            {"name": "cls", "dtype": "int64"},
            {"name": "json", **_feature(fields)},
            *({"name": name, "dtype": "string"} for name in ("__key__", "__url__")),
        ]
        write_card(folder, TarManifest.read(folder), self.suffix, _ABOUT, contents.earlier_card, features)


def _feature(kind: pa.DataType) -> dict[str, Any]:
    """What JSON gives back for a type, as a dataset card spells it."""
    if pa.types.is_struct(kind):
        return {"struct": [{"name": field.name, **_feature(field.type)} for field in kind]}
    if is_list(kind):
        return {"list": _feature(kind.value_type)}
    if pa.types.is_floating(kind):
        return {"dtype": "float64"}
    return {"dtype": str(kind) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else "string"}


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
