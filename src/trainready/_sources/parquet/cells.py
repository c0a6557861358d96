"""Streams the cells of an image column in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainready._sources.interface import BATCH_BYTES, MOST_ROWS
from trainready._sources.model import ImageColumn, Location, Sample, SourceFile
from trainready._sources.parquet.footers import leaf_index, open_parquet
from trainready._sources.parquet.large_pages import Damaged, LevelAndValue, can_stream, has_large_pages, stream_rows
from trainready._sources.paths import is_transient, read_loose, too_large
from trainready._sources.signatures import from_base64


def stream_cells(
    file: pq.ParquetFile, path: str, group: int, image: ImageColumn, others: Sequence[str] = ()
) -> Iterator[tuple[list[Any], pa.RecordBatch]]:
    """A row group's image cells, a few MiB at a time, each time with the same rows of the `others` columns."""
    metadata = file.metadata
    if not metadata.row_group(group).num_rows:
        return
    if image.storage != "path" and has_large_pages(
        path, metadata, group, leaf_index(metadata, image.name, image.data_field)
    ):
        yield from _stream_large(file, path, group, image, others)
        return
    for batch in _stream_batches(file, group, [image.name, *others]):
        yield batch.column(image.name).to_pylist(), batch


def salvage_cells(
    file: pq.ParquetFile, path: str, group: int, image: ImageColumn, others: Sequence[str] = ()
) -> Iterator[tuple[list[Any], pa.RecordBatch]]:
    """As `stream_cells`, with `Damaged` for each cell that damage takes with it. Which those are is always the same."""
    leaf = leaf_index(file.metadata, image.name, image.data_field or image.path_field)
    if not file.metadata.row_group(group).num_rows:
        return
    if image.storage != "path" and not image.is_list and can_stream(file.metadata, group, leaf):
        yield from _stream_large(file, path, group, image, others, skip_damaged=True)
        return
    with open_parquet(path) as second:
        cells = _until_damage(second, group, image)
        for batch in _stream_batches(file, group, others):
            yield list(islice(cells, batch.num_rows)), batch


def first_cells(file: pq.ParquetFile, path: str, group: int, image: ImageColumn, count: int) -> list[Any]:
    """Up to `count` cells from the start of a row group, fewer when they are large. Damaged ones are passed over."""
    try:
        batches = islice(stream_cells(file, path, group, image), 8)
        return list(islice((cell for cells, _ in batches for cell in cells), count))
    except (OSError, pa.ArrowException) as error:
        if is_transient(error):
            raise
    cells = (cell for cells, _ in salvage_cells(file, path, group, image) for cell in cells)
    return list(islice((cell for cell in cells if not isinstance(cell, Damaged)), min(count, 16)))


def stream_paths(file: pq.ParquetFile, groups: Sequence[int], image: ImageColumn) -> Iterator[Any]:
    """Each row's cell without its bytes, which are not read."""
    leaf = leaf_index(file.metadata, image.name, image.path_field)
    for batch in file.reader.iter_batches(8192, list(groups), column_indices=[leaf], use_threads=False):
        yield from batch.column(0).to_pylist()


def unpack(cell: Any, column: ImageColumn) -> tuple[Any, str | None]:
    """One image's stored value and its path, either of which may be None."""
    if isinstance(cell, dict):
        return cell.get(column.data_field), cell.get(column.path_field) or None
    return (None, cell or None) if column.storage == "path" else (cell, None)


def samples_in(location: Location, file: SourceFile, row: int, cell: Any) -> Iterable[Sample]:
    """The images in one cell of a file's image column."""
    assert file.image is not None
    if isinstance(cell, Damaged):
        return (Sample(file.name, row, -1, None, None, "corrupt", f"its page of the file is damaged: {cell.cause}"),)
    if file.image.is_list and cell:
        return (_sample(location, file, row, item, image) for item, image in enumerate(cell))
    return (_sample(location, file, row, -1, cell or None),)


def _sample(location: Location, file: SourceFile, row: int, item: int, cell: Any) -> Sample:
    """One stored image, decoded from base64 or read from its path as need be."""
    assert file.image is not None
    data, path = unpack(cell, file.image)
    if not data:
        if path and (data is None or file.image.storage == "path"):
            return read_loose(location, file.name, row, item, path)
        reason = "the cell is " + ("null" if data is None else "empty")
        return Sample(file.name, row, item, None, path, "missing", reason)
    if file.image.storage == "base64" and not (data := from_base64(data)):
        return Sample(file.name, row, item, None, path, "corrupt", "the text is not base64")
    sample = Sample(file.name, row, item, data, path)
    return too_large(sample, len(data)) if len(data) > location.max_image_bytes else sample


def _stream_batches(file: pq.ParquetFile, group: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    metadata = file.metadata.row_group(group)
    rows = _rows_for(metadata.total_byte_size / metadata.num_rows)
    # Dictionary encoding hides how large repeated images are, so the batches also follow what was really read.
    size = min(rows, 16)
    for batch in file.iter_batches(size, row_groups=[group], columns=list(columns), use_threads=False):
        size = min(rows, size * 4, _rows_for(batch.get_total_buffer_size() / max(batch.num_rows, 1)))
        file.reader.set_batch_size(size)
        yield batch


def _stream_large(
    file: pq.ParquetFile, path: str, group: int, image: ImageColumn, others: Sequence[str], skip_damaged: bool = False
) -> Iterator[tuple[list[Any], pa.RecordBatch]]:
    rows = stream_rows(
        path, file.metadata, group, leaf_index(file.metadata, image.name, image.data_field), skip_damaged
    )
    # A list's items are defined from the level after the list's own, which it has only if it may be null.
    first_item_level = file.schema_arrow.field(image.name).nullable + 1
    # The paths get a reader of their own, because a reader has one batch size.
    with pq.ParquetFile(path, metadata=file.metadata, pre_buffer=False, page_checksum_verification=True) as second:
        paths = stream_paths(second, [group], image) if image.path_field else None
        paths = _until_unreadable(paths) if paths and skip_damaged else paths
        cells = (_cell(entries, next(paths) if paths else None, image, first_item_level) for entries in rows)
        for batch in _stream_batches(file, group, others):
            yield list(islice(cells, batch.num_rows)), batch


def _until_damage(file: pq.ParquetFile, group: int, image: ImageColumn) -> Iterator[Any]:
    """The cells that Arrow reads, one at a time so that none is lost with a later one, and then `Damaged` for ever."""
    try:
        for batch in file.iter_batches(1, row_groups=[group], columns=[image.name], use_threads=False):
            yield from batch.column(0).to_pylist()
    except (OSError, pa.ArrowException) as error:
        if is_transient(error):
            raise
        yield from repeat(Damaged(str(error).strip().splitlines()[0]))


def _until_unreadable(paths: Iterator[Any]) -> Iterator[Any]:
    """Images whose names are damaged do without."""
    try:
        yield from paths
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        if is_transient(error):
            raise
        yield from repeat(None)


def _cell(entries: list[LevelAndValue], paths: Any, image: ImageColumn, first_item_level: int) -> Any:
    """The cell as Arrow would have given it."""
    if isinstance(entries[0][1], Damaged):
        return entries[0][1]
    values: list[Any] = [value for level, value in entries if level >= first_item_level or not image.is_list]
    if image.data_field:
        named = (paths if image.is_list else [paths]) or [None] * len(values)
        values = [{**(path or {}), image.data_field: value} for value, path in zip(values, named, strict=True)]
    return values if image.is_list else values[0]


def _rows_for(row_bytes: float) -> int:
    return max(1, min(MOST_ROWS, int(BATCH_BYTES / max(row_bytes, 1))))
