"""Indexes a run of records: the types of its columns, its short values, and where its images lie."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._sources.arrow_types import is_countable, is_text
from trainready._sources.containers.index_cache import Index
from trainready._sources.containers.loose_values import as_array, common_type, schema_text, type_of
from trainready._sources.containers.shard_reader import GROUP_BYTES, GROUP_ROWS
from trainready._sources.containers.streams import Stream, Unusable

MOST_COLUMNS = 1000
# Each part of a compressed file has to decompress all that lies before it.
_MOST_COMPRESSED_GROUPS = 8
_LONGEST_KEPT_TEXT = 256
_TYPED_AT_ONCE = 512


class Blob(NamedTuple):
    """A value that is bytes."""

    offset: int
    size: int
    data: bytes | None
    """None where it was not asked for."""
    is_image: bool


class Record(NamedTuple):
    start: int
    """Where a walk can begin with this record."""
    values: dict[str, Any]
    damage: str | None = None
    """Set on the record that stands for whatever some damage has taken with it."""


def index_records(stream: Stream, records: Iterator[Record]) -> Index:
    """The table has the short values as `value:NAME`, and the places of bytes as `offset:NAME` and `size:NAME`.

    The facts add `image_sets`: which columns hold images together, and in how many records.
    """
    builder = _IndexBuilder(stream.window.name)
    while batch := [_without_bytes(record) for record in islice(records, _TYPED_AT_ONCE)]:
        builder.add(batch)
    return builder.finish(stream)


class _IndexBuilder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.types: dict[str, pa.DataType] = {}
        self.starts: list[NDArray[np.int64]] = []
        self.batches: list[dict[str, pa.Array]] = []
        self.image_sets: Counter[tuple[str, ...]] = Counter()
        self.bytes: Counter[str] = Counter()
        self.long: set[str] = set()
        self.damage: list[tuple[int, str]] = []

    def add(self, records: list[Record]) -> None:
        first = len(self.starts) * _TYPED_AT_ONCE
        self.damage += [(first + row, record.damage) for row, record in enumerate(records) if record.damage]
        self.starts.append(np.array([record.start for record in records], np.int64))
        self.image_sets.update(
            tuple(name for name, value in record.values.items() if isinstance(value, Blob) and value.is_image)
            for record in records
        )
        names = dict.fromkeys(name for record in records for name in record.values)
        if len(self.types.keys() | names) > MOST_COLUMNS:
            raise Unusable(f"{self.name} has records of over {MOST_COLUMNS:,} different columns, which is too many.")
        kept = {}
        for name in names:
            values = [record.values.get(name) for record in records]
            if any(isinstance(value, Blob) for value in values):
                kind, blobs = pa.binary(), [value if isinstance(value, Blob) else None for value in values]
                kind = common_type(kind, type_of([None if isinstance(v, Blob) else v for v in values])[0])
                kept[f"offset:{name}"] = pa.array([blob and blob.offset for blob in blobs], pa.int64())
                kept[f"size:{name}"] = pa.array([blob and blob.size for blob in blobs], pa.int64())
                self.bytes[name] += sum(blob.size for blob in blobs if blob)
            else:
                kind, array = type_of(values)
                self.bytes[name] += array.nbytes
                if is_text(kind) and array.nbytes > _LONGEST_KEPT_TEXT * len(array):
                    self.long.add(name)
                if is_countable(kind) and name not in self.long:
                    kept[f"value:{name}"] = array
            self.types[name] = common_type(self.types.get(name, kind), kind)
        self.batches.append(kept)

    def finish(self, stream: Stream) -> Index:
        kinds = {key: pa.int64() for batch in self.batches for key in batch if not key.startswith("value:")}
        kinds |= {f"value:{n}": kind for n, kind in self.types.items() if is_countable(kind) and n not in self.long}
        columns = {
            key: pa.chunked_array(
                [
                    _brought_to(batch[key], kind) if key in batch else pa.nulls(len(starts), kind)
                    for batch, starts in zip(self.batches, self.starts, strict=True)
                ],
                kind,
            )
            for key, kind in kinds.items()
        }
        starts = np.concatenate([*self.starts, [stream.position]])
        firsts = _group_edges(starts, bool(stream.codec))
        facts = {
            "codec": stream.codec,
            "schema": schema_text(pa.schema(self.types)),
            "starts": starts[firsts[:-1]].tolist(),
            "groups": np.stack([np.diff(firsts), np.diff(starts[firsts])], axis=1).tolist(),
            "image_sets": [[list(names), count] for names, count in self.image_sets.items()],
            "bytes": self.bytes,
            "damage": self.damage[:10],
            "damaged": len(self.damage),
        }
        return Index(pa.table(columns), facts)


def _group_edges(starts: NDArray[Any], is_compressed: bool) -> list[int]:
    """The first row of each row group, and then the number of rows."""
    count, edges = len(starts) - 1, [0]
    size = max(GROUP_BYTES, starts[-1] // _MOST_COMPRESSED_GROUPS) if is_compressed else GROUP_BYTES
    rows = max(GROUP_ROWS, count // _MOST_COMPRESSED_GROUPS) if is_compressed else GROUP_ROWS
    while edges[-1] < count:
        edges.append(min(int(starts.searchsorted(starts[edges[-1]] + size)), edges[-1] + rows, count))
    return edges


def _brought_to(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else as_array(array.to_pylist(), kind)


def _without_bytes(record: Record) -> Record:
    for name, value in record.values.items():
        if isinstance(value, Blob) and value.data:
            record.values[name] = Blob(value.offset, value.size, None, value.is_image)
    return record
