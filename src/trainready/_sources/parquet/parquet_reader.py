"""Reads parquet files whose image, label and split columns were chosen at launch."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._sources.arrow_types import distinct_values, first_value, plain_type, wider_type
from trainready._sources.file_table import FileTable
from trainready._sources.interface import Batch, Carried, Reader, Rows, StoredLabels, Survey, in_batches, rows_among
from trainready._sources.model import Dataset, Location, Part, Piece, SourceFile
from trainready._sources.parquet.cells import salvage_cells, samples_in, stream_cells, stream_paths, unpack
from trainready._sources.parquet.footers import damaged, features_in, is_small, open_parquet
from trainready._sources.parquet.large_pages import Damaged
from trainready._sources.parquet.offsets import locate_images
from trainready._sources.paths import is_transient, pointed_state, refuse_if_changed


class ParquetReader(Reader):
    noun = "parquet file"

    def read(self, part: Part, other_columns: bool, rows: Rows | None) -> Iterator[Batch]:
        for piece in part.pieces:
            if rows is None or piece.file.name in rows:
                wanted = self._wanted(part.location, piece.file, None if rows is None else rows[piece.file.name])
                yield from _read_piece(part.location, piece, other_columns, wanted)

    def labels(self, dataset: Dataset) -> Iterator[StoredLabels]:
        for file in dataset.files:
            column, constants = file.label_column, dict(file.constants)
            if column is None or column in constants:
                codes = np.zeros(file.first_rows[-1], np.int8)
                yield StoredLabels(file.name, [constants.get(column or "")], codes, column, file.class_list, True)
            else:
                yield StoredLabels(file.name, *_distinct(dataset.location, file, column), column, file.class_list)

    def carried(self, dataset: Dataset) -> Carried:
        types: dict[str, pa.DataType] = {}
        features = defaultdict(set)
        metadata: dict[str, Any] = {}
        for file in dataset.files:
            with _opened(dataset.location, file) as parquet:
                schema = parquet.schema_arrow
            stored = {name: plain_type(schema.types[schema.names.index(name)]) for name in _other_names(file, schema)}
            for name, kind in (stored | dict.fromkeys(_other_constants(file), pa.string())).items():
                types[name] = wider_type(types.get(name, kind), kind)
            metadata |= {field.name: field.metadata for field in schema if field.metadata}
            for name, feature in features_in(schema).items():
                features[name].add(json.dumps(feature))
        agreed = {name: json.loads(features[name].pop()) for name in types if len(features[name]) == 1}
        return Carried(pa.schema([pa.field(n, kind, metadata=metadata.get(n)) for n, kind in types.items()]), agreed)

    def carried_bytes(self, part: Part) -> int:
        total = 0
        for piece in part.pieces:
            with _opened(part.location, piece.file) as parquet:
                footer = parquet.metadata
            image = f"{piece.file.image.name}." if piece.file.image else "."
            others = [i for i in range(footer.num_columns) if not f"{footer.schema.column(i).path}.".startswith(image)]
            total += sum(footer.row_group(g).column(i).total_uncompressed_size for g in piece.groups for i in others)
        return total

    def small_columns(self, part: Part) -> Iterator[tuple[str, pa.Array | None, Any]]:
        for file in part.files:
            in_split = self.in_split(part.location, file)
            for name, value in _other_constants(file).items():
                yield name, pa.repeat(pa.scalar(value, pa.string()), file.rows), None
            with _opened(part.location, file) as parquet:
                for name in _other_names(file, parquet.schema_arrow):
                    is_read = is_small(parquet.metadata, parquet.schema_arrow, name)
                    column = parquet.read([name], use_threads=False)[name] if is_read else None
                    if column is not None and in_split is not None:
                        column = column.cast(plain_type(column.type)).filter(in_split)
                    yield name, column, features_in(parquet.schema_arrow).get(name)

    def survey(self, location: Location, file: SourceFile) -> Survey:
        with _opened(location, file) as parquet:
            types = {field.name: str(field.type) for field in parquet.schema_arrow}
            survey = Survey(types | {name: "folder name" for name, _ in file.constants}, _storage(file))
            if parquet.metadata.num_rows:
                group = parquet.metadata.row_group(0)
                survey.codecs = {group.column(index).compression.lower() for index in range(group.num_columns)}
        return survey

    def first_row(self, location: Location, files: FileTable) -> dict[str, object]:
        if (file := next((file for file in files if file.rows), None)) is None:
            return {}
        with _opened(location, file) as parquet:
            row: dict[str, object] = dict.fromkeys(parquet.schema_arrow.names)
            if file.image:
                group = next(group for group, (rows, _) in enumerate(file.row_groups) if rows)
                others = [name for name in row if name != file.image.name]
                cells, batch = next(_group_cells(location, file, parquet, group, others))
            else:
                batch = next(parquet.iter_batches(1, use_threads=False))
        row |= {name: first_value(column) for name, column in zip(batch.schema.names, batch.columns, strict=True)}
        return row | ({file.image.name: cells[0]} if file.image else {}) | dict(file.constants)

    def in_split(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        if file.split_rows is None:
            return None
        return rows_among(file.split_rows, *_distinct(location, file, file.split_rows.column))

    def pointed_states(self, part: Part) -> Iterator[str]:
        return (pointed_state(part.location, file, path) for file, path in pointed_paths(part))

    def locate(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        return locate_images(os.path.join(location.root, file.name), file)

    def _wanted(self, location: Location, file: SourceFile, rows: Collection[int] | None) -> NDArray[Any]:
        count = file.first_rows[-1]
        wanted = np.ones(count, bool) if rows is None else np.isin(np.arange(count), np.fromiter(rows, np.int64))
        in_split = self.in_split(location, file)
        return wanted if in_split is None else wanted & in_split


def pointed_paths(part: Part) -> Iterator[tuple[str, str]]:
    """Each path in the part's rows, with the name of the file that holds it."""
    for piece in part.pieces:
        if (image := piece.file.image) and piece.file.has_paths:
            with _opened(part.location, piece.file) as parquet:
                for cell in stream_paths(parquet, piece.groups, image):
                    paths = (unpack(item, image)[1] for item in ((cell or []) if image.is_list else [cell]))
                    yield from ((piece.file.name, path) for path in paths if path)


@contextmanager
def _opened(location: Location, file: SourceFile) -> Iterator[pq.ParquetFile]:
    path = refuse_if_changed(location, file)
    try:
        with open_parquet(path) as parquet:
            yield parquet
    except (OSError, MemoryError, pa.ArrowException) as error:
        raise damaged(file.name, error) from error


def _distinct(location: Location, file: SourceFile, column: str) -> tuple[list[Any], NDArray[Any]]:
    with _opened(location, file) as parquet:
        return distinct_values(parquet.read([column], use_threads=False).column(column))


def _read_piece(location: Location, piece: Piece, other_columns: bool, wanted: NDArray[Any]) -> Iterator[Batch]:
    file, edges = piece.file, piece.file.first_rows
    assert file.image is not None
    with _opened(location, file) as parquet:
        names = _other_names(file, parquet.schema_arrow) if other_columns else []
        constants = _other_constants(file) if other_columns else {}
        for group in piece.groups:
            first, chosen = edges[group], np.flatnonzero(wanted[edges[group] : edges[group + 1]])
            if not len(chosen):
                continue
            for cells, batch in _group_cells(location, file, parquet, group, names):
                other = _other_table(batch, names, constants, len(cells))
                rows = (first + np.flatnonzero(wanted[first : first + len(cells)])).tolist()
                # Rows of paths are small until they are followed, so the samples are batched again.
                for samples in in_batches(
                    s for row in rows for s in samples_in(location, file, row, cells[row - first])
                ):
                    yield Batch(samples, None if other is None else other.take([s.row - first for s in samples]))
                first += len(cells)
                if first > edges[group] + chosen[-1]:
                    break


def _group_cells(
    location: Location, file: SourceFile, parquet: pq.ParquetFile, group: int, others: list[str]
) -> Iterator[tuple[list[Any], pa.RecordBatch]]:
    assert file.image is not None
    path = os.path.join(location.root, file.name)
    try:
        yield from (salvage_cells if location.skip_damaged else stream_cells)(parquet, path, group, file.image, others)
    except (OSError, pa.ArrowException) as error:
        if is_transient(error):
            raise
        cells = (cell for cells, _ in salvage_cells(parquet, path, group, file.image) for cell in cells)
        first, end = file.first_rows[group : group + 2]
        lost = [(row, cell.cause) for row, cell in enumerate(cells, first) if isinstance(cell, Damaged)]
        if others and (location.skip_damaged or not lost):
            raise damaged(file.name, error, f"the other columns of rows {first:,} to {end - 1:,}") from error
        (first, cause), (last, _) = (
            (lost[0], lost[-1]) if lost else ((first, str(error).splitlines()[0]), (end - 1, ""))
        )
        raise DataError(
            f"{file.name} is damaged inside, and rows {first:,} to {last:,} can't be read ({cause}). "
            "Download or export it again, or set skip_damaged=true to count those rows as corrupt and go on."
        ) from error


def _other_table(
    batch: pa.RecordBatch, names: list[str], constants: dict[str, str | None], rows: int
) -> pa.Table | None:
    stored = {name: batch.column(batch.schema.names.index(name)) for name in names}
    other = {name: column.cast(plain_type(column.type)) for name, column in stored.items()}
    other |= {name: pa.array([value] * rows, pa.string()) for name, value in constants.items()}
    return pa.table(other) if other else None


def _other_names(file: SourceFile, schema: pa.Schema) -> list[str]:
    taken = {file.label_column, file.image and file.image.name, file.split_rows and file.split_rows.column}
    return [name for name in dict.fromkeys(schema.names) if name not in taken]


def _other_constants(file: SourceFile) -> dict[str, str | None]:
    return {name: value for name, value in file.constants if name != file.label_column}


def _storage(file: SourceFile) -> str:
    if (image := file.image) is None:
        return ""
    what = {"bytes": "encoded bytes", "base64": "base64 text", "path": "paths to image files"}[image.storage]
    field = image.data_field or image.path_field
    where = f"{image.name}.{field}" if field else image.name
    has_fallback = file.has_paths and image.data_field
    fallback = f", or paths in {image.name}.{image.path_field} where that is null" if has_fallback else ""
    return f"{'lists of ' if image.is_list else ''}{what} in {where}{fallback}"
