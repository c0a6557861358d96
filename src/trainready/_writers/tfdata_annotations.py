"""A row's annotations as the tensors of a tf.data element."""

import numpy as np
import pyarrow as pa
from PIL import Image

from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.masks import encode_mask, mask_values, open_mask
from trainready._annotations.moving import Photos
from trainready._annotations.targets import Targets, read_targets
from trainready._errors import DataError
from trainready._formats.snapshot import protos
from trainready._formats.snapshot.protos import Spec
from trainready._pixels.decode import UnreadableImage

_SPECS = {
    "captions": {"captions": Spec(protos.STRING, (-1,))},
    "tags": {"labels": Spec(protos.INT64, (-1,))},
    "masks": {"mask": Spec(protos.STRING)},
    "boxes": {"objects/bbox": Spec(protos.FLOAT32, (-1, 4)), "objects/category": Spec(protos.INT64, (-1,))},
}


def annotation_specs(columns: AnnotationColumns) -> dict[str, Spec]:
    return {name: spec for kind in columns.kinds for name, spec in _SPECS[kind].items()}


def annotation_tensors(rows: pa.Table, columns: AnnotationColumns, side: int | None) -> list[list[bytes]]:
    """For each of `annotation_specs`, every converted row's tensor. With `side`, they fit the image's centre square."""
    sizes = Photos.of(rows["image"].flatten()[0].to_pylist()).sizes
    is_known = not columns.boxes or bool(columns.boxes.format)
    if side and not is_known:
        raise DataError("tensor_size crops the images, and the boxes' convention is not known. Set box_format.")
    specs = annotation_specs(columns)
    values = [_values(*each, side, is_known) for each in zip(read_targets(rows, columns, sizes), sizes, strict=True)]
    return [[to_tensor(spec, row[name]) for row in values] for name, spec in specs.items()]


def to_tensor(spec: Spec, value: np.ndarray | bytes) -> bytes:
    if isinstance(value, bytes):
        return protos.string_tensor(value)
    if spec.dtype == protos.STRING:
        return protos.strings_tensor(value.tolist())
    content = value.astype("<f4" if spec.dtype == protos.FLOAT32 else "<i8").tobytes()
    return protos.tensor(Spec(spec.dtype, value.shape), content)


def _values(targets: Targets, size: np.ndarray, side: int | None, is_known: bool) -> dict[str, np.ndarray | bytes]:
    square = np.tile((size - size.min()) // 2, 2) + np.array([0, 0, 1, 1]) * size.min()
    if side:
        targets = targets._replace(boxes=(targets.boxes - np.tile(square[:2], 2)) * side / size.min()).usable(
            side, side
        )
    corners = targets.boxes
    return {
        "captions": np.array([text.encode() for text in targets.captions], object),
        "labels": targets.tags,
        "mask": _plain_mask(targets.mask, square / np.tile(size, 2), side),
        "objects/bbox": np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]) if is_known else corners,
        "objects/category": targets.categories,
    }


def _plain_mask(encoded: bytes | None, square: np.ndarray, side: int | None) -> bytes:
    """A PNG of the values themselves, since TensorFlow would give a palette's colours. Empty for no mask."""
    try:
        mask = open_mask(encoded or b"")
    except UnreadableImage:
        return b""
    if side:
        mask = mask.resize((side, side), Image.Resampling.NEAREST, tuple((square * np.tile(mask.size, 2)).tolist()))
    values = mask_values(mask).astype(np.int32)
    if values.max() > 255:
        values = values[..., None] >> np.array([16, 8, 0])
    return encode_mask(Image.fromarray(values.astype(np.uint8)))
