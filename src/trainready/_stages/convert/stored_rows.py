"""The id, image and label of each converted row."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from trainready._errors import DataError
from trainready._sources.parquet.footers import open_parquet
from trainready._stages.convert.manifest import CleanManifest

Row = tuple[bytes, bytes, int]

REBUILD = "Delete it and run the workflow again."


def clean_rows(clean: Path, split: str) -> Iterator[Row]:
    return rows_of(_row_groups(clean, split))


def rows_of(tables: Iterable[pa.Table]) -> Iterator[Row]:
    for table in tables:
        # These conversions need no pyarrow.compute, which is slow to import.
        for batch in table.to_batches():
            names, images = batch["id"].view(pa.binary()), batch["image"].field("bytes")
            yield from zip(names.to_pylist(), images.to_pylist(), batch["label"].to_pylist(), strict=True)


def _row_groups(clean: Path, split: str) -> Iterator[pa.Table]:
    for shard in CleanManifest.read(clean).splits[split].shards:
        try:
            with open_parquet(clean / shard.path) as file:
                for index in range(file.num_row_groups):
                    yield file.read_row_group(index, ["id", "image.bytes", "label"], use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{clean / shard.path} can't be read: {error}. {REBUILD}") from error
