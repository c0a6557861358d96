"""The clean copy: parquet files that `datasets` opens, with a dataset card."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._formats.manifests import CARD
from trainready._sources.arrow_types import is_list
from trainready._writers.card import write_card
from trainready._writers.writer import Contents, ListedFiles, ShardsManifest, Writer

GROUP_ROWS, GROUP_BYTES = 256, 4 * 2**20

# Plain, uncompressed pages let a loader read one image by its offset, and images don't compress.
_OPTIONS = {"compression": "none", "use_dictionary": False, "write_statistics": ["label"], "write_page_checksum": True}
_ABOUT = """\
`image` holds encoded bytes that Pillow and TensorFlow both decode to upright RGB, `label` is
a class id or -1 for none, and `id` names the source's file and row. Images with the same `group` belong on
one side of a split. With the setting `folds`, `fold` is a train image's fold. Any other columns are the source's."""


class CleanManifest(ShardsManifest):
    kind = "trainready.clean"


class ParquetWriter(Writer):
    title = "Parquet"
    suffix = ".parquet"
    manifest = CleanManifest

    def write(self, path: Path, tables: Iterable[pa.Table]) -> None:
        with pa.OSFile(str(path), "wb") as file, pq.ParquetWriter(file, self.schema, **_OPTIONS) as writer:
            for group in _row_groups(tables):
                writer.write_table(group.combine_chunks())

    def read(self, path: Path, rows: int) -> Iterator[pa.Table]:
        with pa.OSFile(str(path)) as file, pq.ParquetFile(file, page_checksum_verification=True) as parquet:
            for index in range(parquet.num_row_groups):
                # Parquet has no type for some of Arrow's, such as a time in whole seconds.
                yield parquet.read_row_group(index, use_threads=False).cast(self.schema)

    def describe(self, folder: Path, contents: Contents) -> None:
        super().describe(folder, contents)
        write_card(folder, CleanManifest.read(folder), self.suffix, _ABOUT, contents.earlier_card)

    @classmethod
    def list_files(cls, listing: ListedFiles) -> None:
        super().list_files(listing)
        if not (listing.folder / CARD).is_file():
            listing.damage.append(f"{listing.folder / CARD} is missing.")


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
