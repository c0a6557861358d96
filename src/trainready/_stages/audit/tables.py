"""The tables that `scan` and `audit` write, and how to read them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128_digest

from trainready._engine.run import Run
from trainready._errors import DataError
from trainready._sources.model import Sample

_VERSION = {"trainready_format_version": "1"}

SKETCH_SIDE = 32
TINT_SIDE = 4

SCAN_SCHEMA = pa.schema(
    [
        ("file", pa.string()),
        ("row", pa.int64()),
        ("item", pa.int32()),
        ("path", pa.string()),  # The picture's own file name, where the source gives one.
        ("status", pa.string()),
        ("reason", pa.string()),  # Null when the status is ok.
        ("short_of_memory", pa.bool_()),  # Then the status is about this run, and not the image.
        ("bytes", pa.int64()),
        ("byte_hash", pa.binary(16)),  # XXH3-128 of the encoded bytes; zeros where there are none.
        # From the header, and null where there is none. The size is upright.
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("format", pa.string()),
        ("mode", pa.string()),
        ("taken", pa.int64()),  # See `Exif.taken`.
        # The rest is false or zero unless the status is ok.
        ("needs_repair", pa.bool_()),
        ("stops_pillow", pa.bool_()),
        ("stops_tensorflow", pa.bool_()),
        ("cmyk", pa.bool_()),
        ("alpha", pa.bool_()),
        ("palette", pa.bool_()),
        ("high_bit_depth", pa.bool_()),
        ("exif_rotated", pa.bool_()),
        ("bad_exif", pa.bool_()),
        ("animated", pa.bool_()),
        ("wrong_extension", pa.bool_()),
        ("extra_bands", pa.bool_()),
        ("gps", pa.bool_()),
        ("pixel_hash", pa.binary(16)),
        ("mean", pa.list_(pa.float64(), 3)),
        ("mean_square", pa.list_(pa.float64(), 3)),
        ("colour", pa.float32()),
        ("shadows", pa.float32()),
        ("highlights", pa.float32()),
        ("entropy", pa.float32()),
        ("sharpness", pa.float32()),
        ("focus", pa.float32()),  # 1 for an image that is small or plainly sharp, and so is not measured.
        ("is_plain", pa.bool_()),  # Whether one tone covers half of it. False, like the next, for a small image.
        ("is_card", pa.bool_()),  # Whether it is lettering on a flat background.
        # What near copies are found by: the picture squashed to a small grey square, and its coarse colours.
        ("sketch", pa.binary(SKETCH_SIDE**2)),
        ("tint", pa.binary(2 * TINT_SIDE**2)),
    ],
    metadata=_VERSION,
)
"""One row for each sample of a part, in source order."""

REPETITIVE_COLUMNS = ["file", "status", "reason", "format", "mode"]

IMAGES_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("split", pa.string()),
        ("file", pa.string()),
        ("row", pa.int64()),
        ("label", pa.int64()),
        ("status", pa.string()),
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("format", pa.string()),
        ("mode", pa.string()),
        ("flags", pa.list_(pa.string())),
        ("duplicate_group", pa.int64()),
        ("exact_group", pa.int64()),  # Shared by images with the same pixels; null for an image that has no such copy.
        ("reason", pa.string()),
        ("bytes", pa.int64()),
        ("needs_repair", pa.bool_()),
        ("colour", pa.float32()),
        ("shadows", pa.float32()),
        ("highlights", pa.float32()),
        ("entropy", pa.float32()),
        ("sharpness", pa.float32()),
        ("class", pa.string()),
        ("path", pa.string()),
        ("content_hash", pa.string()),
        ("focus", pa.float32()),
        ("group", pa.int64()),  # Copies, names and columns joined; null for an image that is alone.
    ],
    metadata=_VERSION,
)
"""audit/images.parquet: the rows of every part's scan table, in the order of the parts."""

PAIRS_SCHEMA = pa.schema(
    [
        ("first", pa.string()),
        ("second", pa.string()),
        ("kind", pa.string()),  # bytes, pixels or near.
        ("similarity", pa.float32()),
        ("mirrored", pa.bool_()),
        ("cropped", pa.bool_()),
        ("duplicate_group", pa.int64()),
        ("turned", pa.bool_()),
    ],
    metadata=_VERSION,
)
"""audit/pairs.parquet: the pairs that hold each duplicate group together."""


def scan_path(run: Run, part_name: str) -> Path:
    return run.side_file("scan", ".parquet", part_name)


def read_scan(run: Run, part_name: str, columns: Sequence[str]) -> pa.Table:
    """Some columns of a part's scan table."""
    with pq.ParquetFile(scan_path(run, part_name)) as file:
        return file.read(list(columns), use_threads=False)


def as_scanned(sample: Sample, scanned_hash: bytes) -> bytes:
    """The image's bytes. Raises DataError unless they are the ones that the scan saw."""
    name = sample.id if sample.path in (None, sample.file) else f"{sample.id} ({sample.path})"
    if sample.data is None:
        raise DataError(
            f"{name} was read when it was scanned, and can't be now: {sample.reason}. Run the workflow again."
        )
    if xxh3_128_digest(sample.data) != scanned_hash:
        raise DataError(
            f"{name} changed after it was scanned. Run the workflow again once the source stops changing. "
            'If the file has kept its size and its time, "touch" it first, so that it is scanned again.'
        )
    return sample.data


def has_flag(flags: pa.ChunkedArray, name: str) -> np.ndarray:
    """Which rows of a table's column `flags` hold this one."""
    lists = flags.combine_chunks()
    rows = pc.list_parent_indices(lists).filter(pc.equal(lists.flatten(), name))
    return np.bincount(rows.to_numpy(), minlength=len(lists)) > 0


def image_ids(scanned: pa.Table) -> pa.ChunkedArray:
    """The id of each row, from the columns `file`, `row` and `item`."""
    position = scanned["row"].cast(pa.string())
    in_list = pc.binary_join_element_wise(position, scanned["item"].cast(pa.string()), ".")
    return pc.binary_join_element_wise(scanned["file"], pc.if_else(pc.less(scanned["item"], 0), position, in_list), "#")


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A null number is 0, a list is a row, and fixed bytes are one value that can be sorted and compared."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_fixed_size_binary(column.type):
        width = column.type.byte_width
        return np.frombuffer(column.buffers()[1] or b"", f"V{width}", len(column), column.offset * width)
    if pa.types.is_fixed_size_list(column.type):
        return to_numpy(column.flatten()).reshape(len(column), column.type.list_size)
    return (column.fill_null(0) if column.null_count else column).to_numpy(zero_copy_only=False)
