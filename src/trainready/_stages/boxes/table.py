"""Writes semantic/boxes.parquet and semantic/masks.parquet."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._stages.boxes.annotated import NO_CLASS, Annotated, Boxes, Images
from trainready._stages.boxes.result import Kind
from trainready._stages.boxes.suspicions import Suspicions

_VERSION = {"trainready_format_version": "1"}
BOXES_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("kind", pa.string()),
        ("bbox", pa.list_(pa.float64())),  # The proposed box or, for wrong_class, the one in question.
        ("score", pa.float32()),
        ("flagged", pa.bool_()),
        ("suggested_class", pa.string()),
        ("box", pa.int64()),  # The number of the box in question, as an edit names it; null for missing_box.
    ],
    metadata=_VERSION,
)
MASKS_SCHEMA = pa.schema([("id", pa.string()), ("score", pa.float32()), ("flagged", pa.bool_())], metadata=_VERSION)


def in_pixels(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """As x, y, width and height."""
    pixels = (corners * np.tile(sizes, 2).astype(float)).round(1)
    return np.hstack([pixels[:, :2], pixels[:, 2:] - pixels[:, :2]]).round(1)


def write_boxes(path: Path, found: Mapping[Kind, Suspicions], annotated: Annotated, images: Images) -> None:
    with pq.ParquetWriter(path, BOXES_SCHEMA, compression="zstd") as writer:
        for kind, (proposed, existing, is_flagged) in found.items():
            arrays: Sequence[object] = [
                images.ids.take(proposed.rows),
                pa.repeat(kind, len(proposed)),
                _as_lists(in_pixels(proposed.corners, images.sizes[proposed.rows])),
                proposed.scores.astype(np.float32),
                is_flagged,
                _names(proposed, annotated),
                pa.nulls(len(proposed), pa.int64()) if existing is None else annotated.numbers[existing],
            ]
            writer.write_table(pa.table(arrays, schema=BOXES_SCHEMA))


def write_detections(path: Path, detected: Boxes, annotated: Annotated, images: Images) -> None:
    """All that the detector found, boxed already or not, so that other tools can be given the same."""
    bboxes = in_pixels(detected.corners, images.sizes[detected.rows])
    columns = {"id": images.ids.take(detected.rows), "score": detected.scores, "class": _names(detected, annotated)}
    pq.write_table(pa.table(columns | {"bbox": _as_lists(bboxes)}), path)


def write_masks(path: Path, ids: pa.ChunkedArray, scores: np.ndarray, is_flagged: np.ndarray) -> None:
    pq.write_table(
        pa.table([ids, scores.astype(np.float32), is_flagged], schema=MASKS_SCHEMA), path, compression="zstd"
    )


def _as_lists(bboxes: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(bboxes.ravel(), 4).cast(pa.list_(pa.float64()))


def _names(boxes: Boxes, annotated: Annotated) -> pa.Array:
    return pa.array(annotated.class_names, pa.string()).take(pa.array(boxes.classes, mask=boxes.classes == NO_CLASS))
