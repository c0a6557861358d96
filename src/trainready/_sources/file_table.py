"""A dataset's files as columns, so that a million loose images are not a million Python objects."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray
from pydantic import TypeAdapter

from trainready._sources.model import SourceFile

STATE_COLUMNS = ("name", "size", "mtime_ns", "readable")
"""What a table of images has to say whether a file is still the one that was scanned."""
LABEL = "label"
CARRIED = "carried"
"""A struct of the columns that tables and annotations give to each image."""
MASK_FILE = pa.struct([("name", pa.string()), ("size", pa.int64()), ("mtime_ns", pa.int64()), ("readable", pa.bool_())])
"""A carried column of this type names a mask's file, which is read with its image."""
POINTER = pa.struct([("stored_row", pa.int32()), ("stored_bytes", pa.int64())])
"""A carried column of this type points to objects in the cache. A cell is null where they are unknown."""

_OWN_FIELDS = ("name", "split", "size", "mtime_ns")
_BATCH_ROWS = 8192
_adapter = cache(TypeAdapter)


class FileTable:
    """A row for each `SourceFile`, in source order.

    Every table has `name`, `split`, `size` and `mtime_ns`. Files of many rows have their other fields in `details`,
    as JSON. Files that are one image each have `readable`, and may have `label`, `carried` and columns of their
    reader's own.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def of_files(cls, files: Iterable[SourceFile]) -> Self:
        """A table of files that hold many rows each."""
        rows = [asdict(file) for file in files]
        types = (pa.string(), pa.string(), pa.int64(), pa.int64())
        columns = {n: pa.array([row.pop(n) for row in rows], kind) for n, kind in zip(_OWN_FIELDS, types, strict=True)}
        return cls(pa.table(columns | {"details": pa.array(map(json.dumps, rows), pa.large_string())}))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        file = pq.ParquetFile(pa.BufferReader(stored))
        return cls(pa.Table.from_batches(file.iter_batches(_BATCH_ROWS, use_threads=False), file.schema_arrow))

    def to_bytes(self) -> bytes:
        """Parquet, whose bytes depend on the values alone."""
        # Arrow's own allocator would keep tens of MB for the rest of the launch.
        pool = pa.system_memory_pool()
        sink = pa.BufferOutputStream(pool)
        options: dict[str, Any] = {"compression": "zstd", "use_dictionary": ["split", LABEL], "write_statistics": False}
        with pq.ParquetWriter(sink, self.table.schema, memory_pool=pool, **options) as writer:
            for start in range(0, len(self), _BATCH_ROWS):
                writer.write_table(self.table.slice(start, _BATCH_ROWS).combine_chunks(pool))
        return bytes(sink.getvalue().to_pybytes())

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FileTable) and self.table.equals(other.table)

    def __iter__(self) -> Iterator[SourceFile]:
        if self.are_images:
            return (SourceFile(*row) for row in self.values(*_OWN_FIELDS))
        return (
            _adapter(SourceFile).validate_python(dict(zip(_OWN_FIELDS, own, strict=True)) | json.loads(details))
            for *own, details in self.values(*_OWN_FIELDS, "details")
        )

    def __getitem__(self, position: int) -> SourceFile:
        position = range(len(self))[position]
        return next(iter(self.slice(position, position + 1)))

    @property
    def are_images(self) -> bool:
        """Whether each file is one image."""
        return "details" not in self.table.column_names

    @property
    def splits(self) -> list[str]:
        return list(self._spans)

    @property
    def rows(self) -> int:
        return len(self) if self.are_images else sum(file.rows for file in self)

    @property
    def total_bytes(self) -> int:
        return int(self.numbers("size").clip(0).sum())

    def stored_bytes(self) -> NDArray[np.int64]:
        """For each file, about what its objects take in memory where the table only points to them."""
        sizes = np.zeros(len(self), np.int64)
        for field in self.table[CARRIED].type if CARRIED in self.table.column_names else ():
            if field.type == POINTER:
                sizes += pc.struct_field(self.table[CARRIED], [field.name, "stored_bytes"]).fill_null(0).to_numpy()
        return sizes

    def name(self, position: int) -> str:
        return str(self.table["name"][position].as_py())

    def numbers(self, column: str) -> NDArray[Any]:
        return np.asarray(self.table[column].to_numpy())

    def values(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        """Each row's values in these columns. Only a batch of them is held as Python objects."""
        for batch in self.table.select(list(columns)).to_batches(_BATCH_ROWS):
            plain = (c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch.columns)
            yield from zip(*(column.to_pylist() for column in plain), strict=True)

    def slice(self, start: int, end: int) -> Self:
        return type(self)(self.table.slice(start, end - start))

    def take(self, positions: Sequence[int] | NDArray[Any]) -> Self:
        return type(self)(self.table.take(np.asarray(positions, np.int64)))

    def of_split(self, split: str) -> Self:
        return self.slice(*self.span(split))

    def first_of_each_split(self) -> Self:
        # `take` would join the whole table's chunks.
        return type(self)(pa.concat_tables(self.table.slice(start, 1) for start, _ in self._spans.values()))

    def span(self, split: str) -> tuple[int, int]:
        """The positions of a split's first file, and of the one after its last."""
        return self._spans.get(split, (0, 0))

    def named(self, names: Iterable[str]) -> Self:
        """The files with these names, in source order."""
        return type(self)(self.table.filter(pc.is_in(self.table["name"], pa.array(list(names), pa.string()))))

    def positions(self, names: Sequence[str]) -> NDArray[np.int64]:
        """Where each of these files first stands. After the first call, the cost is in step with `names` alone."""
        hashes, order = self._name_index
        found = order[hashes.searchsorted(_hashes(names)).clip(max=len(order) - 1)]
        for index, (name, stored) in enumerate(zip(names, self.table["name"].take(found).to_pylist(), strict=True)):
            if name != stored:  # Two names with one hash, or a name that is not here.
                found[index] = self.table["name"].to_pylist().index(name)
        return np.asarray(found)

    @cached_property
    def _name_index(self) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
        # Taking from a column of many chunks would join them on every call.
        self.table = self.table.set_column(
            self.table.column_names.index("name"), "name", self.table["name"].combine_chunks()
        )
        hashes = _hashes(name for (name,) in self.values("name"))
        order = hashes.argsort(kind="stable")
        return hashes[order], order

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        counted = pc.value_counts(self.table["split"])
        ends = np.cumsum(counted.field(1).to_pylist()).tolist()
        return dict(zip(counted.field(0).to_pylist(), zip([0, *ends], ends, strict=False), strict=True))


def _hashes(names: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter((xxhash.xxh3_64_intdigest(name.encode()) for name in names), np.uint64)
