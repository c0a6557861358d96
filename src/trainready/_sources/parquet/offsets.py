"""Finds where each value of an uncompressed, PLAIN-encoded parquet column lies in its file.

Arrow reads nothing smaller than a page, which for images is often the whole row group, and gives no offsets.
"""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trainready._sources.model import ImageColumn, SourceFile
from trainready._sources.parquet.cells import unpack
from trainready._sources.parquet.footers import leaf_index, open_parquet
from trainready._sources.parquet.page_format import PLAIN, Cursor, Page, UnknownPage, read_levels, read_pages

_NULL = (0, -1)


def locate_images(path: str, file: SourceFile) -> NDArray[Any] | None:
    """The offset and size of each row's image, with size -1 for a null; None unless all are plain bytes in the file."""
    image = file.image
    if image is None or image.is_list or image.storage != "bytes":
        return None
    try:
        with open_parquet(path) as parquet, open(path, "rb", buffering=0) as stream:
            if hasattr(os, "posix_fadvise"):
                # Read-ahead would pull in the images between the sizes that are wanted.
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            leaf = leaf_index(parquet.metadata, image.name, image.data_field)
            places: NDArray[Any] = np.fromiter(
                _locate(stream.fileno(), parquet.metadata, leaf), np.dtype((np.int64, 2))
            )
            if len(places) != file.first_rows[-1]:
                return None
            return None if file.has_paths and _points_elsewhere(parquet, image, places[:, 1] < 0) else places
    except (UnknownPage, OSError, pa.ArrowException):
        # If the file is damaged, the reader says how when it is asked for a copy.
        return None


def may_have_nulls(path: str | os.PathLike[str], metadata: pq.FileMetaData, leaf: int) -> bool:
    """By the column's statistics or, where it has none, as in results/clean, by the start of each uncompressed page."""
    column = metadata.schema.column(leaf)
    full = column.max_definition_level

    def has_nulls(descriptor: int, chunk: pq.ColumnChunkMetaData) -> bool:
        if chunk.statistics and chunk.statistics.has_null_count:
            return bool(chunk.statistics.null_count)
        if chunk.compression != "UNCOMPRESSED" or column.max_repetition_level:
            return True
        pages = (page for page in read_pages(descriptor, chunk, full > 0) if not page.is_dictionary)
        return any(set(_levels(Cursor(descriptor, page.start), page, full)) - {full} for page in pages)

    try:
        with open(path, "rb", buffering=0) as stream:
            chunks = (metadata.row_group(group).column(leaf) for group in range(metadata.num_row_groups))
            return any(has_nulls(stream.fileno(), chunk) for chunk in chunks)
    except (UnknownPage, OSError):
        return True


def _points_elsewhere(parquet: pq.ParquetFile, image: ImageColumn, is_null: np.ndarray) -> bool:
    """Whether a row that has no bytes has a path."""
    if not is_null.any():
        return False
    names = parquet.reader.read_all([leaf_index(parquet.metadata, image.name, image.path_field)], use_threads=False)
    return any(unpack(cell, image)[1] for cell in names.column(0).filter(is_null).to_pylist())


def _locate(descriptor: int, metadata: pq.FileMetaData, leaf: int) -> Iterator[tuple[int, int]]:
    """The offset and size of the value in each row; a null has size -1. UnknownPage if they are not plain bytes."""
    column = metadata.schema.column(leaf)
    groups = (metadata.row_group(index) for index in range(metadata.num_row_groups))
    chunks = [group.column(leaf) for group in groups if group.num_rows]
    if column.physical_type != "BYTE_ARRAY" or column.max_repetition_level:
        raise UnknownPage
    if any(chunk.compression != "UNCOMPRESSED" or chunk.has_dictionary_page for chunk in chunks):
        raise UnknownPage
    for chunk in chunks:
        for page in read_pages(descriptor, chunk, column.max_definition_level > 0):
            yield from _values(Cursor(descriptor, page.start), page, column.max_definition_level)


def _levels(cursor: Cursor, page: Page, max_level: int) -> list[int]:
    """The definition level of each row of an uncompressed page. It leaves the cursor at the first value."""
    if page.level_bytes:
        cursor.position += page.level_bytes[0]
        level_bytes = page.level_bytes[1]
    else:
        level_bytes = int.from_bytes(cursor.take(4), "little") if max_level else 0
    first_value = cursor.position + level_bytes
    levels = read_levels(cursor, page.count, max_level.bit_length()) if max_level else [0] * page.count
    cursor.position = first_value
    return levels


def _values(cursor: Cursor, page: Page, max_level: int) -> Iterator[tuple[int, int]]:
    if page.is_dictionary or page.encoding != PLAIN:
        raise UnknownPage
    for level in _levels(cursor, page, max_level):
        if level == max_level:
            size = int.from_bytes(cursor.take(4), "little")
            yield cursor.position, size
            cursor.position += size
        else:
            yield _NULL
    # The sizes must add up to the page exactly, which catches both damage and a misreading.
    if cursor.position != page.start + page.stored_bytes:
        raise UnknownPage
