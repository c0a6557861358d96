"""The tables that `scan` and `audit` write, and how to read them."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trainready._engine.run import Run

_VERSION = {"trainready_format_version": "1"}

SKETCH_SIDE = 32
TINT_SIDE = 4

SCAN_SCHEMA = pa.schema(
    [
        ("file", pa.string()),
        ("row", pa.int64()),
        ("item", pa.int32()),
        ("status", pa.string()),
        ("reason", pa.string()),  # Null when the status is ok.
        ("bytes", pa.int64()),
        # From the header, and null where there is none. The size is upright.
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("format", pa.string()),
        ("mode", pa.string()),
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
        ("byte_hash", pa.binary(16)),
        ("pixel_hash", pa.binary(16)),
        ("mean", pa.list_(pa.float64(), 3)),
        ("mean_square", pa.list_(pa.float64(), 3)),
        ("colour", pa.float32()),
        ("shadows", pa.float32()),
        ("highlights", pa.float32()),
        ("entropy", pa.float32()),
        ("sharpness", pa.float32()),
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
