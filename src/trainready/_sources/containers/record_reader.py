"""What WebDataset and TFRecord share: files that are a run of records, each a few named values."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._sources.containers.index_cache import Index
from trainready._sources.containers.loose_values import as_array, read_schema
from trainready._sources.containers.record_index import Blob, Record, index_records
from trainready._sources.containers.shard_reader import (
    ShardReader,
    damaged_shard,
    lost_sample,
    open_shard,
)
from trainready._sources.containers.streams import Damage, Stream, Window
from trainready._sources.file_table import FileTable
from trainready._sources.interface import BATCH_BYTES, MOST_ROWS, Batch, Survey
from trainready._sources.model import Location, Sample, SourceFile
from trainready._sources.paths import too_large


@dataclass(frozen=True)
class Walk:
    """What a reader is asked to do on its way through a file."""

    loads: Callable[[str, int], bool]
    """Whether the bytes of a column's value of this size are needed."""
    parses: bool = True
    """Whether the values that are no `Blob` are needed."""
    stray: Callable[[str], object] = lambda name: None
    """Is called with whatever belongs to no record."""


class RecordReader(ShardReader):
    """The name of a file's image column lists, between semicolons, the columns of which a record has one."""

    holder: ClassVar[str]
    """What holds one value: `member`."""

    @abstractmethod
    def codec(self, window: Window) -> str | None:
        """The file's compression. Raises Unusable if it is of another format."""

    @abstractmethod
    def walk(self, stream: Stream, walk: Walk) -> Iterator[Record]:
        """The records from the stream's position on. Damage is a record, and raises nothing."""

    @abstractmethod
    def path_of(self, values: dict[str, Any], column: str) -> str | None:
        """The file name that a record gives to its image."""

    def column(self, location: Location, file: SourceFile, name: str) -> pa.ChunkedArray | None:
        table = self.index_of(location, file, [f"value:{name}"]).table
        return table[f"value:{name}"] if f"value:{name}" in table.column_names else None

    def read_rows(
        self, location: Location, file: SourceFile, wanted: NDArray[Any], other: pa.Schema
    ) -> Iterator[Batch]:
        return _batches(self._wanted_records(location, file, wanted, set(other.names)), other)

    def survey(self, location: Location, file: SourceFile) -> Survey:
        facts = self.index_of(location, file, []).facts
        types = {field.name: str(field.type) for field in read_schema(facts["schema"])}
        images = _image_columns(file)
        types = {";".join(images): "binary"} | {name: kind for name, kind in types.items() if name not in images}
        storage = f"encoded bytes in the {self.holder} {' or '.join(images)} of {self.noun}s"
        return Survey(types, storage, {facts["codec"] or "uncompressed"})

    def first_row(self, location: Location, files: FileTable) -> dict[str, object]:
        with open_shard(location, files[0]) as window:
            walk = Walk(lambda _, size: size <= location.max_image_bytes)
            record = next(self.walk(Stream(window, self.codec(window)), walk))
        return {name: value.data if isinstance(value, Blob) else value for name, value in record.values.items()}

    def locate(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        if json.loads(file.extra)["codec"]:
            return None
        names = _image_columns(file)
        table = self.index_of(location, file, [f"{k}:{name}" for name in names for k in ("offset", "size")]).table
        places = np.full((file.first_rows[-1], 2), -1, np.int64)
        for name in (name for name in reversed(names) if f"size:{name}" in table.column_names):
            own = np.stack([table[f"{k}:{name}"].fill_null(-1).to_numpy() for k in ("offset", "size")], axis=1)
            places = np.where(own[:, 1:] < 0, places, own.clip(max=[2**62, 2**31 - 1]))
        return places

    def _wanted_records(
        self, location: Location, file: SourceFile, wanted: NDArray[Any], carried: set[str]
    ) -> Iterator[tuple[Sample, dict[str, Any]]]:
        extra, edges, images = json.loads(file.extra), file.first_rows, _image_columns(file)

        def loads(name: str, size: int) -> bool:
            if name in carried and size > location.max_image_bytes:
                raise DataError(f"A {name} in {file.name} is past max_image_mb, so it can't be carried. Raise that.")
            return (name in images or name in carried) and size <= location.max_image_bytes

        with open_shard(location, file) as window:
            row = -1
            records: Iterator[Record] = iter(())
            for group in range(len(file.row_groups)):
                if not len(chosen := edges[group] + np.flatnonzero(wanted[edges[group] : edges[group + 1]])):
                    continue
                # A walk has read a little past its last record, and a compressed stream can't go back.
                if row < 0 or (row != edges[group] and not extra["codec"]):
                    stream, row = Stream(window, extra["codec"]), edges[group]
                    try:
                        stream.skip_to(extra["starts"][group])
                    except Damage as damage:
                        raise damaged_shard(file.name, row, str(damage)) from damage
                    records = self.walk(stream, Walk(loads, parses=bool(carried)))
                for record in islice(records, int(chosen[-1]) + 1 - row):
                    if wanted[row]:
                        yield self._sample(location, file, row, record, images), record.values
                    row += 1
                if row <= chosen[-1]:
                    raise DataError(f"{file.name} has changed since it was indexed. Touch it, and run again.")

    def _sample(self, location: Location, file: SourceFile, row: int, record: Record, images: list[str]) -> Sample:
        if record.damage:
            return lost_sample(location, file, row, record.damage)
        name = next((name for name in images if record.values.get(name) is not None), images[0])
        value = record.values.get(name)
        sample = Sample(file.name, row, -1, None, self.path_of(record.values, name))
        if not value or (isinstance(value, Blob) and not value.size):
            return sample._replace(status="missing", reason=f"its {self.holder} {name} is absent or empty")
        if not isinstance(value, Blob):
            return sample._replace(status="corrupt", reason=f"{name} holds no image")
        is_too_large = value.size > location.max_image_bytes
        return too_large(sample, value.size) if is_too_large else sample._replace(data=value.data)

    def build_index(self, window: Window) -> Index:
        stream, strays = Stream(window, self.codec(window)), Counter[str]()
        index = index_records(
            stream, self.walk(stream, Walk(lambda *_: False, stray=lambda name: strays.update([name])))
        )
        index.facts.update(strays=len(strays), stray_examples=list(islice(strays, 10)))
        return index


def _batches(rows: Iterable[tuple[Sample, dict[str, Any]]], schema: pa.Schema) -> Iterator[Batch]:
    def batch() -> Batch:
        columns = ([row.get(name) for row in records] for name in schema.names)
        plain = ([value.data if isinstance(value, Blob) else value for value in column] for column in columns)
        arrays = [as_array(values, kind) for values, kind in zip(plain, schema.types, strict=True)]
        return Batch(samples, pa.Table.from_arrays(arrays, schema=schema) if arrays else None)

    samples: list[Sample] = []
    records: list[dict[str, Any]] = []
    size = 0
    for sample, values in rows:
        samples.append(sample)
        records.append(values)
        size += sum(value.size for value in values.values() if isinstance(value, Blob) and value.data)
        if size >= BATCH_BYTES or len(samples) >= MOST_ROWS:
            yield batch()
            samples, records, size = [], [], 0
    if samples:
        yield batch()


def _image_columns(file: SourceFile) -> list[str]:
    assert file.image is not None
    return file.image.name.split(";")
