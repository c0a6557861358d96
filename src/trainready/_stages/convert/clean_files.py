"""Writes a split's clean parquet files, whose bytes depend on the rows alone and not on how they arrive."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._formats.manifests import Shard, stored_file
from trainready._sources.arrow_types import is_list

GROUP_ROWS, GROUP_BYTES = 256, 4 * 2**20
FILE_ROWS, FILE_BYTES = 256_000, 256 * 2**20


def write_split(root: Path, split: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> list[Shard]:
    """A split with no rows gets one file with none, so that it is still there."""
    (root / split).mkdir(parents=True)
    groups = _row_groups(table.rename_columns(schema.names) for table in tables)
    rows: list[int] = []
    while (first := next(groups, None)) is not None or not rows:
        rows.append(_write_file(root / split / str(len(rows)), schema, chain([first] if first else [], groups)))
    shards = []
    for index, count in enumerate(rows):
        name = f"{split}/{split}-{index:05d}-of-{len(rows):05d}.parquet"
        (root / split / str(index)).rename(root / name)
        shards.append(Shard(rows=count, **stored_file(root, name).model_dump()))
    return shards


def _write_file(path: Path, schema: pa.Schema, groups: Iterator[pa.Table]) -> int:
    """Take groups until the file is full, and return its rows."""
    rows = 0
    # Plain, uncompressed pages let a loader read one image by its offset, and images don't compress.
    options = {
        "compression": "none",
        "use_dictionary": False,
        "write_statistics": ["label"],
        "write_page_checksum": True,
    }
    with pa.OSFile(str(path), "wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        for group in groups:
            writer.write_table(group.combine_chunks())
            rows += len(group)
            if rows >= FILE_ROWS or file.tell() >= FILE_BYTES:
                break
    return rows


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each ends with the row that takes it to GROUP_ROWS or GROUP_BYTES."""
    held: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        for batch in table.to_batches():
            ends = np.concatenate([[0], np.cumsum(sum(map(_bytes_by_row, batch.columns)))])
            start = 0
            while start < len(batch):
                full_at = int(np.searchsorted(ends, ends[start] + GROUP_BYTES - size))
                end = min(full_at, start + GROUP_ROWS - rows, len(batch))
                held.append(pa.Table.from_batches([batch.slice(start, end - start)]))
                rows, size, start = rows + end - start, size + ends[end] - ends[start], end
                if rows == GROUP_ROWS or size >= GROUP_BYTES:
                    yield pa.concat_tables(held)
                    held, rows, size = [], 0, 0
    if held:
        yield pa.concat_tables(held)


def _bytes_by_row(array: pa.Array) -> np.ndarray:
    """From the values alone: `nbytes` also counts buffers' slack."""
    kind = array.type
    if kind in (pa.binary(), pa.large_binary(), pa.string(), pa.large_string()):
        return pc.binary_length(array).fill_null(0).to_numpy().astype(np.int64)
    if pa.types.is_struct(kind):
        return sum(map(_bytes_by_row, array.flatten()), np.zeros(len(array), np.int64))
    if is_list(kind):
        ends = np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy())
        return np.diff(np.concatenate([[0], np.cumsum(_bytes_by_row(array.flatten()))])[ends], prepend=0)
    return np.full(len(array), kind.byte_width if pa.types.is_fixed_size_binary(kind) else 8, np.int64)
