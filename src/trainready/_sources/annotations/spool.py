"""Holds objects as they are read, in any order and in bounded memory, and gives them back by photo."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from trainready._sources.annotations.sheet import BLOCK_PHOTOS, OBJECT_FIELDS, Layer, Object

_SCHEMA = pa.schema({"photo": pa.int64(), "layer": pa.int64(), **OBJECT_FIELDS})
_MOST_PYTHON_OBJECTS = 4096
_MOST_HELD_BYTES = 64 << 20


class Spool:
    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._objects: list[Object] = []
        self._batches: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self.nbytes = 0
        """Of all the objects, after `finish`."""
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, layer: Layer, photo: int, entry: Object) -> None:
        layer.fields.update(entry)
        layer.object_count += 1
        code = layer.codes.setdefault(entry["category"], len(layer.codes))
        self._objects.append(entry | {"photo": photo, "layer": layer.number, "category": code})
        if len(self._objects) >= _MOST_PYTHON_OBJECTS:
            self._to_arrow()
            if self._held_bytes >= _MOST_HELD_BYTES:
                self._to_scratch()

    def finish(self) -> None:
        self._to_arrow()
        self._to_scratch()

    def blocks(self, photo_count: int) -> Iterator[pa.Table]:
        """The objects of each run of `BLOCK_PHOTOS` photos."""
        for block in range(-(-photo_count // BLOCK_PHOTOS)):
            batches = []
            for start, size in self._spans[block]:
                self._scratch.seek(start)
                batches.append(pa.ipc.read_record_batch(pa.py_buffer(self._scratch.read(size)), _SCHEMA))
            yield pa.Table.from_batches(batches, _SCHEMA)

    def _to_arrow(self) -> None:
        if self._objects:
            self._batches.append(pa.RecordBatch.from_struct_array(pa.array(self._objects, pa.struct(_SCHEMA))))
            self._held_bytes += self._batches[-1].nbytes
            self._objects = []

    def _to_scratch(self) -> None:
        if not self._batches:
            return
        held = pa.concat_batches(self._batches)
        self.nbytes += self._held_bytes
        self._batches, self._held_bytes = [], 0
        blocks = held["photo"].to_numpy() // BLOCK_PHOTOS
        order = blocks.argsort(kind="stable")
        numbers, starts = np.unique(blocks[order], return_index=True)
        for block, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
            start = self._scratch.seek(0, 2)
            self._spans[block].append((start, self._scratch.write(held.take(rows).serialize())))
