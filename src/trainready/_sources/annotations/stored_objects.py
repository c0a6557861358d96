"""Keeps a large column of objects in the cache folder, so that a dataset and its parts hold only pointers to it.

The launcher and the jobs that need no boxes then never load them.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._errors import DataError
from trainready._sources.annotations.sheet import BLOCK_PHOTOS, objects_type
from trainready._sources.cache import ensure_file
from trainready._sources.file_table import POINTER
from trainready._system.files import CACHE_VARIABLE, cache_folder

_STORED = b"stored"
"""The key in the column's metadata under which JSON says which file holds it."""


def folder() -> Path:
    return cache_folder() / "annotations"


def store(
    field: pa.Field, blocks: Iterable[pa.StructArray], subject: str, state: str
) -> tuple[pa.Field, pa.ChunkedArray]:
    """The column of pointers. It names the file by its content, so it outlives a mere touch of the source's files."""
    pointers = []
    with tempfile.TemporaryFile() as scratch:
        schema = pa.schema([field.remove_metadata()])
        with pq.ParquetWriter(scratch, schema, compression="zstd", write_page_checksum=True) as writer:
            for number, block in enumerate(blocks):
                writer.write_table(pa.table([block], schema=schema))
                counts = pc.list_value_length(block.field("bbox")).fill_null(0).to_numpy()
                sizes = counts.astype(np.int64) * block.nbytes // max(counts.sum(), 1)
                rows = np.arange(len(block), dtype=np.int32) + number * BLOCK_PHOTOS
                pointers.append(pa.StructArray.from_arrays([rows, sizes], fields=list(POINTER), mask=block.is_null()))
        size = scratch.tell()
        scratch.seek(0)
        content = hashlib.file_digest(scratch, "sha256").hexdigest()[:32]
        scratch.seek(0)
        path = folder() / f"{subject}.{state}.{content}"
        ensure_file(path, size, lambda _: False, lambda stream: shutil.copyfileobj(scratch, stream), "")
    where = {"file": f"{subject}.*.{content}", "size": size, "fields": field.type.names}
    metadata = field.metadata | {_STORED: json.dumps(where)}
    return pa.field(field.name, POINTER, metadata=metadata), pa.chunked_array(pointers)


def as_read(field: pa.Field) -> pa.Field:
    """The field that a column has once its pointers are followed."""
    if field.type != POINTER:
        return field
    metadata = dict(field.metadata)
    return pa.field(field.name, objects_type(json.loads(metadata.pop(_STORED))["fields"]), metadata=metadata)


def path_of(field: pa.Field) -> Path | None:
    where = json.loads(field.metadata[_STORED])
    return next((path for path in folder().glob(where["file"]) if path.stat().st_size == where["size"]), None)


class StoredObjects:
    """Follows one column's pointers. Runs of rows in source order read each block once."""

    def __init__(self, field: pa.Field) -> None:
        self.field = as_read(field)
        if (path := path_of(field)) is None:
            raise DataError(
                f"The annotations that were parsed at the launch are not in {folder()}: it was cleared, or their files "
                f"have changed. Run the command again. On a cluster, set {CACHE_VARIABLE} to a folder that nodes share."
            )
        self._path, self._source = path, pa.OSFile(str(path))
        self._file: pq.ParquetFile | None = None
        self._block = lru_cache(maxsize=2)(self._read_block)

    def take(self, pointers: pa.ChunkedArray) -> pa.Array:
        rows = pc.struct_field(pointers, "stored_row").fill_null(-1).to_numpy()
        runs = np.split(rows, np.flatnonzero(np.diff(rows // BLOCK_PHOTOS)) + 1)
        return pa.concat_arrays(
            self._block(int(run[0]) // BLOCK_PHOTOS).take(run % BLOCK_PHOTOS)
            if len(run) and run[0] >= 0
            else pa.nulls(len(run), self.field.type)
            for run in runs
        )

    def _read_block(self, number: int) -> pa.Array:
        try:
            self._file = self._file or pq.ParquetFile(self._source, page_checksum_verification=True)
            return self._file.read_row_group(number, use_threads=False)[0].combine_chunks().cast(self.field.type)
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"{self._path} in the cache is damaged ({error}). Delete it, and run the command again."
            ) from error
