"""What the readers of tar shards, TFRecord and Arrow share: each file is indexed once, and then read by rows."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._sources.arrow_types import distinct_values
from trainready._sources.containers.index_cache import Index, kept_index
from trainready._sources.containers.loose_values import read_schema
from trainready._sources.containers.streams import Unusable, Window, open_window
from trainready._sources.interface import Batch, Carried, Reader, Rows, StoredLabels, rows_among
from trainready._sources.model import Dataset, Location, Part, Sample, SourceFile
from trainready._sources.parquet.footers import features_in
from trainready._sources.paths import refuse_if_changed

GROUP_BYTES, GROUP_ROWS = 32 << 20, 4096


class ShardReader(Reader):
    """An index's facts hold the file's `schema`, `codec`, row `groups`, their `starts`, each column's `bytes`, and the
    row and cause of its first `damage`. One row stands for whatever a damage has taken with it.

    A file's `extra` is JSON of its `codec`, `starts` and `other_bytes`, and of the dataset's carried `schema`.
    """

    @abstractmethod
    def build_index(self, window: Window) -> Index:
        """Raises Unusable for a file of another format."""

    @abstractmethod
    def column(self, location: Location, file: SourceFile, name: str) -> pa.ChunkedArray | None:
        """None unless the file has such a column, of short values."""

    @abstractmethod
    def read_rows(
        self, location: Location, file: SourceFile, wanted: NDArray[Any], other: pa.Schema
    ) -> Iterator[Batch]:
        """The rows that are true in `wanted`, with the `other` columns."""

    def index(self, path: str, window: Window, columns: list[str] | None = None) -> Index:
        return kept_index(path, window, self.noun, lambda: self.build_index(window), columns)

    def index_of(self, location: Location, file: SourceFile, columns: list[str] | None = None) -> Index:
        path = refuse_if_changed(location, file)
        with open_window(path, file.name) as window:
            return self.index(path, window, columns)

    def read(self, part: Part, other_columns: bool, rows: Rows | None) -> Iterator[Batch]:
        for piece in part.pieces:
            file, edges = piece.file, piece.file.first_rows
            if rows is not None and file.name not in rows:
                continue
            wanted = np.zeros(edges[-1], bool)
            wanted[edges[piece.groups[0]] : edges[piece.groups[-1] + 1]] = True
            if rows is not None:
                wanted &= np.isin(np.arange(len(wanted)), np.fromiter(rows[file.name], np.int64))
            if (in_split := self.in_split(part.location, file)) is not None:
                wanted &= in_split
            if wanted.any():
                other = carried_schema(file).remove_metadata() if other_columns else pa.schema([])
                yield from self.read_rows(part.location, file, wanted, other)

    def labels(self, dataset: Dataset) -> Iterator[StoredLabels]:
        for file in dataset.files:
            values, codes = self.distinct(dataset.location, file, file.label_column)
            yield StoredLabels(file.name, values, codes, file.label_column, file.class_list)

    def distinct(self, location: Location, file: SourceFile, name: str | None) -> tuple[list[Any], NDArray[Any]]:
        column = self.column(location, file, name) if name else None
        return distinct_values(pa.nulls(file.first_rows[-1]) if column is None else column)

    def carried(self, dataset: Dataset) -> Carried:
        schema = carried_schema(dataset.files[0])
        return Carried(schema.remove_metadata(), features_in(schema))

    def carried_bytes(self, part: Part) -> int:
        return sum(json.loads(file.extra)["other_bytes"] * file.rows // file.first_rows[-1] for file in part.files)

    def small_columns(self, part: Part) -> Iterator[tuple[str, pa.Array | None, Any]]:
        for file in part.files:
            own = read_schema(self.index_of(part.location, file, []).facts["schema"]).names
            schema, in_split = carried_schema(file), self.in_split(part.location, file)
            for name in (name for name in schema.names if name in own):
                column = self.column(part.location, file, name)
                column = column if column is None or in_split is None else column.filter(in_split)
                yield name, column, features_in(schema).get(name)

    def in_split(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        if file.split_rows is None:
            return None
        return rows_among(file.split_rows, *self.distinct(location, file, file.split_rows.column))


def carried_schema(file: SourceFile) -> pa.Schema:
    return read_schema(json.loads(file.extra)["schema"])


@contextmanager
def open_shard(location: Location, file: SourceFile) -> Iterator[Window]:
    with open_window(refuse_if_changed(location, file), file.name) as window:
        yield window


def damaged_shard(file: str, row: int, cause: str) -> Unusable:
    return Unusable(
        f"{file} is damaged at row {row:,}: {cause}. Download it again, or set skip_damaged=true to read the rest."
    )


def lost_sample(location: Location, file: SourceFile, row: int, cause: str) -> Sample:
    """The row that stands for some damage. Raises DataError unless damage is to be skipped."""
    if not location.skip_damaged:
        raise damaged_shard(file.name, row, cause)
    return Sample(file.name, row, -1, None, None, "corrupt", f"the file is damaged here: {cause}")
