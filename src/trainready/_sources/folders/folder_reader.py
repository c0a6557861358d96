"""Reads loose images, with the labels and columns that were found for them at launch."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._sources.annotations.stored_objects import StoredObjects, as_read
from trainready._sources.arrow_types import distinct_values
from trainready._sources.file_table import CARRIED, LABEL, MASK_FILE, POINTER, STATE_COLUMNS, FileTable
from trainready._sources.interface import Batch, Carried, Reader, Rows, StoredLabels, Survey, in_batches
from trainready._sources.model import Dataset, Location, Part, Sample, SourceFile
from trainready._sources.paths import read_image_file

_MASK = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


class FolderReader(Reader):
    """For images inside archives, a subclass overrides `images` and `read_mask`, and keeps offsets in columns."""

    noun = "image file"

    def read(self, part: Part, other_columns: bool, rows: Rows | None) -> Iterator[Batch]:
        files = part.files if rows is None else part.files.named(name for name in rows if 0 in rows[name])
        other = _carried(files) if other_columns else None
        stored, start = _stored_columns(other), 0
        for samples in in_batches(self.images(part.location, files)):
            cells = None if other is None else _with_objects(other.slice(start, len(samples)), stored)
            yield Batch(samples, None if cells is None else self._with_masks(part, cells))
            start += len(samples)

    def images(self, location: Location, files: FileTable) -> Iterator[Sample]:
        return (_read(location, *state) for state in files.values(*STATE_COLUMNS))

    def read_mask(self, location: Location, mask: dict[str, Any]) -> bytes | None:
        """The bytes of the file that a cell of type `MASK_FILE` names; None if there are none to read."""
        return _read(location, **mask).data

    def labels(self, dataset: Dataset) -> Iterator[StoredLabels]:
        table = dataset.files.table
        if LABEL not in table.column_names:
            yield StoredLabels(dataset.files.name(0), [None], np.zeros(len(table), np.int8))
        else:
            class_list = 0 if dataset.class_lists else None
            yield StoredLabels(dataset.files.name(0), *distinct_values(table[LABEL]), LABEL, class_list)

    def carried(self, dataset: Dataset) -> Carried:
        other = _carried(dataset.files.slice(0, 0))
        fields = [] if other is None else list(map(as_read, other.schema))
        features = {field.name: {"_type": "Image"} for field in fields if field.type == MASK_FILE}
        return Carried(pa.schema([f.with_type(_MASK) if f.name in features else f for f in fields]), features)

    def carried_bytes(self, part: Part) -> int:
        other = _carried(part.files)
        if other is None:
            return 0
        masks = (pc.struct_field(column, "size") for column in other.columns if column.type == MASK_FILE)
        return int(other.nbytes + part.files.stored_bytes().sum() + sum(pc.sum(sizes).as_py() or 0 for sizes in masks))

    def small_columns(self, part: Part) -> Iterator[tuple[str, pa.Array | None, Any]]:
        if (other := _carried(part.files)) is not None:
            yield from ((f.name, None if f.type == POINTER else other[f.name], None) for f in other.schema)

    def survey(self, location: Location, file: SourceFile) -> Survey:
        return Survey({}, "loose image files")

    def first_row(self, location: Location, files: FileTable) -> dict[str, object]:
        other = _carried(files.slice(0, 1))
        return {
            "image": files.name(0),
            **({} if other is None else _with_objects(other, _stored_columns(other)).to_pylist()[0]),
        }

    def _with_masks(self, part: Part, other: pa.Table) -> pa.Table:
        for index, field in enumerate(other.schema):
            if field.type == MASK_FILE:
                masks = [
                    mask and {"bytes": self.read_mask(part.location, mask), "path": mask["name"]}
                    for mask in other[index].to_pylist()
                ]
                other = other.set_column(index, field.with_type(_MASK), pa.array(masks, _MASK))
        return other


def _read(location: Location, name: str, size: int, mtime_ns: int, readable: bool) -> Sample:
    listed_as = (size, mtime_ns) if readable else None
    return read_image_file(location, os.path.join(location.root, name), Sample(name, 0, -1, None, name), listed_as)


def _stored_columns(other: pa.Table | None) -> dict[int, StoredObjects]:
    fields = () if other is None else other.schema
    return {index: StoredObjects(field) for index, field in enumerate(fields) if field.type == POINTER}


def _with_objects(other: pa.Table, stored: dict[int, StoredObjects]) -> pa.Table:
    for index, objects in stored.items():
        other = other.set_column(index, objects.field, objects.take(other[index]))
    return other


def _carried(files: FileTable) -> pa.Table | None:
    if CARRIED not in files.table.column_names:
        return None
    column = files.table[CARRIED]
    return pa.Table.from_arrays(column.flatten(), schema=pa.schema(column.type))
