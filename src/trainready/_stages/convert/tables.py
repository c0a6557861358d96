"""The tables that the conversion's stages hand to each other."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from trainready._engine.run import Run

_VERSION = {"trainready_format_version": "1"}

REPAIRS_SCHEMA = pa.schema(
    [
        ("position", pa.int64()),  # Among the part's samples.
        ("format", pa.string()),
        ("bytes", pa.int64()),
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("resized", pa.bool_()),
    ],
    metadata=_VERSION,
)
"""One row for each image of a part that was re-encoded. The images lie end to end in a file of their own."""

SELECTION_SCHEMA = pa.schema(
    [
        ("id", pa.large_string()),
        ("label", pa.int64()),
        ("label_was_out_of_range", pa.bool_()),
        ("reason", pa.string()),  # Null for an image that is kept.
        ("detail", pa.large_string()),
        ("repaired", pa.bool_()),
        ("resized", pa.bool_()),
        # As converted.
        ("bytes", pa.int64()),
        ("width", pa.int64()),
        ("height", pa.int64()),
    ],
    metadata=_VERSION,
)
"""What becomes of each of the source's images: one batch for each part."""


def repairs_path(run: Run, part: str) -> Path:
    return run.side_file("repair", ".arrow", part)


def repaired_images_path(run: Run, part: str) -> Path:
    return run.side_file("repair", ".images", part)


def selection_path(run: Run) -> Path:
    return run.side_file("assemble", ".arrow")


def read_repairs(run: Run, part: str) -> pa.Table:
    with pa.OSFile(str(repairs_path(run, part))) as file:
        return pa.ipc.open_file(file).read_all()


def repaired_images(run: Run, part: str) -> Iterator[tuple[int, str, bytes]]:
    """The position, format and bytes of each."""
    repairs = read_repairs(run, part)
    with open(repaired_images_path(run, part), "rb") as file:
        columns = (repairs[name].to_pylist() for name in ("position", "format", "bytes"))
        for position, format, size in zip(*columns, strict=True):
            yield position, format, file.read(size)


def selection_by_part(run: Run, split: str) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Each part's name and rows. They are mapped, so that the columns that nobody reads cost nothing."""
    reader = pa.ipc.open_file(pa.memory_map(str(selection_path(run))))
    for index, part in enumerate(run.plan.parts):
        if part.split == split:
            yield part.name, reader.get_batch(index)


def read_selection(run: Run, split: str) -> pa.Table:
    return pa.Table.from_batches([rows for _, rows in selection_by_part(run, split)], SELECTION_SCHEMA)


def read_kept(run: Run, split: str, columns: list[str]) -> pa.Table:
    """Some columns for the kept images of a split, in source order."""
    selection = read_selection(run, split)
    return selection.select(columns).filter(selection["reason"].is_null())
