"""Reads Arrow files, such as those of `save_to_disk`, through a map of the file."""

import mmap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._sources.arrow_types import conform, first_value, is_countable, plain_type
from trainready._sources.containers.index_cache import Index
from trainready._sources.containers.loose_values import read_schema, schema_text
from trainready._sources.containers.shard_reader import GROUP_BYTES, GROUP_ROWS, ShardReader, lost_sample, open_shard
from trainready._sources.containers.streams import Damage, Window, not_a
from trainready._sources.file_table import FileTable
from trainready._sources.interface import BATCH_BYTES, MOST_ROWS, Batch, Survey, in_batches
from trainready._sources.model import ImageColumn, Location, Part, SourceFile
from trainready._sources.parquet.cells import samples_in, unpack
from trainready._sources.paths import is_transient, pointed_state

_LARGEST_SMALL_CELL = 256


class ArrowReader(ShardReader):
    """An index's facts add `with_nulls`: the columns in which a struct's `bytes` may be null."""

    noun = "Arrow file"

    def build_index(self, window: Window) -> Index:
        mapped, rows, damage = _Mapped(window), 0, []
        sizes, with_nulls = Counter[str](), set()
        try:
            for batch in mapped.batches(checked_from=0):
                rows += batch.num_rows
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    sizes[name] += column.get_total_buffer_size()
                    with_nulls |= {name} if _has_null_bytes(column) else set()
        except Damage as cause:
            rows, damage = rows + 1, [(rows, str(cause))]
        row_bytes = max(sizes.total() // max(rows, 1), 1)
        step = min(GROUP_BYTES // row_bytes + 1, GROUP_ROWS)
        counts = [min(step, rows - first) for first in range(0, rows, step)]
        facts: dict[str, Any] = {"schema": schema_text(mapped.schema), "codec": None, "starts": [], "bytes": sizes}
        facts |= {"groups": [(count, count * row_bytes) for count in counts], "with_nulls": sorted(with_nulls)}
        return Index(pa.table({"": pa.nulls(0)}), facts | {"damage": damage, "damaged": len(damage)})

    def column(self, location: Location, file: SourceFile, name: str) -> pa.ChunkedArray | None:
        facts = self.index_of(location, file, []).facts
        schema = read_schema(facts["schema"])
        if schema.names.count(name) != 1 or not is_countable(kind := plain_type(schema.field(name).type)):
            return None
        if facts["bytes"].get(name, 0) > _LARGEST_SMALL_CELL * file.first_rows[-1] + BATCH_BYTES:
            return None
        # Taking copies, so that nothing keeps the map.
        chunks = [b[name].cast(kind).take(np.arange(len(b))) for _, b in _valid_batches(location, file, facts)]
        return pa.chunked_array([*chunks, pa.nulls(facts["damaged"], kind)], kind)

    def read_rows(
        self, location: Location, file: SourceFile, wanted: NDArray[Any], other: pa.Schema
    ) -> Iterator[Batch]:
        assert file.image is not None
        rows = np.flatnonzero(wanted)
        with open_shard(location, file) as window:
            mapped, first = _Mapped(window), 0
            try:
                for batch in mapped.batches(checked_from=rows[0]):
                    own = rows[rows.searchsorted(first) : rows.searchsorted(first + len(batch))]
                    step = int(np.clip(BATCH_BYTES * len(batch) // (batch.get_total_buffer_size() + 1), 1, MOST_ROWS))
                    images, others = (
                        batch[file.image.name],
                        batch.select([n for n in other.names if n in batch.schema.names]),
                    )
                    for run in (own[start : start + step].tolist() for start in range(0, len(own), step)):
                        found = (s for row in run for s in samples_in(location, file, row, images[row - first].as_py()))
                        for samples in in_batches(found):
                            yield Batch(samples, _taken(others, [sample.row - first for sample in samples], other))
                        mapped.release()
                    if (first := first + len(batch)) > rows[-1]:
                        return
                raise Damage("it has fewer rows than when it was indexed")
            except Damage as damage:
                lost = [lost_sample(location, file, row, str(damage)) for row in rows[rows >= first].tolist()]
                yield Batch(lost, conform(None, other, len(lost)) if other.names else None)

    def survey(self, location: Location, file: SourceFile) -> Survey:
        assert file.image is not None
        schema = read_schema(self.index_of(location, file, []).facts["schema"])
        what = {"bytes": "encoded bytes", "base64": "base64 text", "path": "paths to image files"}[file.image.storage]
        return Survey({field.name: str(field.type) for field in schema}, f"{what} in {file.image.name} of Arrow files")

    def first_row(self, location: Location, files: FileTable) -> dict[str, object]:
        for _, batch in _valid_batches(location, files[0], self.index_of(location, files[0], []).facts):
            if len(batch):
                return {
                    name: first_value(column) for name, column in zip(batch.schema.names, batch.columns, strict=True)
                }
        return {}

    def pointed_states(self, part: Part) -> Iterator[str]:
        for piece in part.pieces:
            if (image := piece.file.image) and piece.file.has_paths:
                edges = piece.file.first_rows
                rows = range(edges[piece.groups[0]], edges[piece.groups[-1] + 1])
                for value, path in self.cells(part.location, piece.file, image, rows):
                    if path and not value:
                        yield pointed_state(part.location, piece.file.name, path)

    def cells(
        self, location: Location, file: SourceFile, image: ImageColumn, rows: range
    ) -> Iterator[tuple[Any, str | None]]:
        """The stored value and the path of each image in these rows."""
        first = 0
        for mapped, batch in _valid_batches(location, file, self.index_of(location, file, []).facts):
            for row in range(max(rows.start, first), min(rows.stop, first + len(batch))):
                cell = batch[image.name][row - first].as_py()
                yield from (unpack(item, image) for item in ((cell or []) if image.is_list else [cell]))
                if not row % MOST_ROWS:
                    mapped.release()
            if (first := first + len(batch)) >= rows.stop:
                return

    def locate(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        if (image := file.image) is None or image.is_list or image.storage != "bytes" or file.has_paths:
            return None
        facts = self.index_of(location, file, []).facts
        places = [np.zeros((0, 2), np.int64)]
        for mapped, batch in _valid_batches(location, file, facts):
            column = batch[image.name]
            column = column.flatten()[column.type.get_field_index(image.data_field)] if image.data_field else column
            if (own := mapped.places(column)) is None:
                return None
            places.append(own)
        return np.concatenate([*places, np.full((facts["damaged"], 2), -1)])


class _Mapped:
    """An Arrow file or stream. Only the pages that are looked at are read."""

    def __init__(self, window: Window) -> None:
        self._is_file = window.at(0, 6) == b"ARROW1"
        if not self._is_file and window.at(0, 4) != b"\xff" * 4:
            raise not_a("an Arrow file", window)
        self._map = mmap.mmap(window.descriptor, 0, access=mmap.ACCESS_READ)
        self._buffer = pa.py_buffer(self._map)
        try:
            self._source = pa.BufferReader(self._buffer)
            self._reader = (pa.ipc.open_file if self._is_file else pa.ipc.open_stream)(self._source)
            _check_names(self._reader.schema)
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            if is_transient(error):
                raise
            raise not_a("a whole Arrow file", window) from error
        self.schema = self._reader.schema

    def batches(self, checked_from: float) -> Iterator[pa.RecordBatch]:
        """Raises Damage. The offsets in a batch are checked if it reaches the row `checked_from`."""
        rows, end = 0, self._source.tell()
        batches = map(self._reader.get_batch, range(self._reader.num_record_batches)) if self._is_file else self._reader
        try:
            for batch in batches:
                rows, end = rows + len(batch), self._source.tell()
                batch.validate(full=bool(rows > checked_from))
                yield batch
                self.release()
        except (OSError, pa.ArrowException) as error:
            if is_transient(error):
                raise
            is_cut = str(error).startswith("Expected to")
            raise Damage("it is cut short" if is_cut else str(error).splitlines()[0]) from error
        # Arrow takes a stream that is cut between batches, or zeroed from there on, for a whole one.
        if not self._is_file and not end < self._source.tell() == self._buffer.size:
            raise Damage("it is cut short")

    def release(self) -> None:
        """Let go of the pages that were read, which would otherwise count as this process's memory."""
        self._map.madvise(mmap.MADV_DONTNEED)

    def places(self, column: pa.Array) -> NDArray[Any] | None:
        """The offset in the file and the size of each value; None where they are not plain bytes in it."""
        if column.type not in (pa.binary(), pa.large_binary()):
            return None
        if not len(column):
            return np.zeros((0, 2), np.int64)
        _, offsets, data = column.buffers()
        start = data.address - self._buffer.address if data else 0
        if not 0 <= start < self._buffer.size:
            return None
        edges = np.frombuffer(
            offsets, np.int32 if column.type == pa.binary() else np.int64, column.offset + len(column) + 1
        )
        edges = edges[column.offset :].astype(np.int64)
        sizes = np.where(column.is_null().to_pylist(), -1, np.diff(edges))
        return np.stack([start + edges[:-1], sizes], axis=1)


def _valid_batches(
    location: Location, file: SourceFile, facts: dict[str, Any]
) -> Iterator[tuple[_Mapped, pa.RecordBatch]]:
    """The batches that indexing found valid."""
    left = sum(rows for rows, _ in facts["groups"]) - facts["damaged"]
    with open_shard(location, file) as window:
        mapped = _Mapped(window)
        batches = mapped.batches(checked_from=np.inf)
        while left > 0:
            batch = next(batches)
            left -= len(batch)
            yield mapped, batch


def _check_names(fields: Iterable[pa.Field]) -> None:
    """Raises UnicodeDecodeError for a damaged name, which Arrow decodes only when it is asked for."""
    for field in fields:
        _ = field.name
        _check_names(map(field.type.field, range(field.type.num_fields)))


def _has_null_bytes(column: pa.Array) -> bool:
    column = getattr(column, "values", column)
    return pa.types.is_struct(column.type) and any(
        field.name == "bytes" and child.null_count > column.null_count
        for field, child in zip(column.type, column.flatten(), strict=True)
    )


def _taken(others: pa.RecordBatch, rows: list[int], schema: pa.Schema) -> pa.Table | None:
    if not schema.names:
        return None
    run = others.slice(rows[0], rows[-1] + 1 - rows[0])
    plain = {
        n: c.cast(plain_type(c.type)).take([row - rows[0] for row in rows])
        for n, c in zip(run.schema.names, run.columns, strict=True)
    }
    return conform(pa.table(plain), schema, len(rows))
