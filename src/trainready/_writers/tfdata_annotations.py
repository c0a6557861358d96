"""A row's annotations as the tensors of a tf.data element."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from PIL import Image

from trainready._annotations.columns import AnnotationColumns, MaskForm
from trainready._annotations.masks import encode_mask, mask_values, open_mask
from trainready._annotations.objects import Objects, has_known_objects, is_annotated, keypoint_array, read_objects
from trainready._annotations.photos import Photos
from trainready._annotations.targets import read_targets
from trainready._formats.snapshot import protos
from trainready._formats.snapshot.protos import Spec
from trainready._pixels.decode import UnreadableImage

_BOXES, _IDS = Spec(protos.FLOAT32, (-1, 4)), Spec(protos.INT64, (-1,))
_SPECS = {
    "captions": {"captions": Spec(protos.STRING, (-1,))},
    "tags": {"labels": _IDS},
    "masks": {"mask": Spec(protos.STRING)},
    "boxes": {"objects/bbox": _BOXES, "objects/category": _IDS},
}


def annotation_specs(columns: AnnotationColumns) -> dict[str, Spec]:
    """Crowds stand apart from `objects`, so that no program trains on them unasked."""
    specs = {name: spec for kind in columns.kinds for name, spec in _SPECS[kind].items()}
    if columns.has_unknown:
        specs["annotated"] = Spec(protos.INT64)
    if (boxes := columns.boxes) and boxes.crowd:
        specs |= {"crowds/bbox": _BOXES, "crowds/category": _IDS}
    if boxes and boxes.keypoint_counts:
        specs["objects/keypoints"] = Spec(protos.FLOAT32, (-1, max(boxes.keypoint_counts), 3))
    return specs


def annotation_tensors(rows: pa.Table, columns: AnnotationColumns, side: int | None) -> list[list[bytes]]:
    """For each of `annotation_specs`, every converted row's tensor. With `side`, they fit the image's centre square."""
    sizes = Photos.of(rows["image"].flatten()[0].to_pylist()).sizes
    shorter = sizes.min(axis=1, keepdims=True)
    corners = (sizes - shorter) // 2
    targets, squares = read_targets(rows, columns), np.hstack([corners, corners + shorter]) / np.tile(sizes, 2)
    is_known = has_known_objects(rows, columns.boxes) if columns.boxes else is_annotated(rows, columns)
    values: dict[str, Iterable[np.ndarray | bytes]] = {
        "captions": (np.array([text.encode() for text in each.captions], object) for each in targets),
        "labels": (each.tags for each in targets),
        "mask": (_plain_mask(t.mask, columns.mask_form(), at, side) for t, at in zip(targets, squares, strict=True)),
        "annotated": map(np.asarray, is_known),
    }
    if columns.boxes:
        objects = read_objects(rows, columns.boxes, sizes)
        keypoints = keypoint_array(objects, columns.boxes)
        if side:
            _crop(objects, keypoints, corners[objects.rows], side / shorter[objects.rows], side)
        boxes = np.hstack([objects.boxes[:, :2], objects.boxes[:, 2:] - objects.boxes[:, :2]])
        is_seen = (boxes[:, 2:] > 0).all(axis=1)
        for group, chosen in (("objects", is_seen & ~objects.is_crowd), ("crowds", is_seen & objects.is_crowd)):
            edges = np.searchsorted(objects.rows[chosen], np.arange(1, len(rows)))
            for name, array in (("bbox", boxes), ("category", objects.categories), ("keypoints", keypoints)):
                values[f"{group}/{name}"] = np.split(array[chosen], edges)[: len(rows)]
    return [[to_tensor(spec, each) for each in values[name]] for name, spec in annotation_specs(columns).items()]


def to_tensor(spec: Spec, value: np.ndarray | bytes) -> bytes:
    if isinstance(value, bytes):
        return protos.string_tensor(value)
    if spec.dtype == protos.STRING:
        return protos.strings_tensor(value.tolist())
    content = value.astype("<f4" if spec.dtype == protos.FLOAT32 else "<i8").tobytes()
    return protos.tensor(Spec(spec.dtype, value.shape), content)


def _crop(objects: Objects, keypoints: np.ndarray, corners: np.ndarray, scales: np.ndarray, side: int) -> None:
    objects.boxes[:] = ((objects.boxes - np.tile(corners, 2)) * scales).clip(0, side)
    keypoints[..., :2] = (keypoints[..., :2] - corners[:, None]) * scales[:, None]
    keypoints[(keypoints[..., 2] == 0) | ((keypoints[..., :2] < 0) | (keypoints[..., :2] > side)).any(axis=2)] = 0


def _plain_mask(encoded: bytes | None, form: MaskForm, square: np.ndarray, side: int | None) -> bytes:
    """A PNG of the values themselves, since TensorFlow would give a palette's colours. Empty for no mask."""
    try:
        mask = open_mask(encoded or b"")
    except UnreadableImage:
        return b""
    if side:
        mask = mask.resize((side, side), Image.Resampling.NEAREST, tuple((square * np.tile(mask.size, 2)).tolist()))
    values = mask_values(mask, form).astype(np.int32)
    if values.max() > 255:
        values = values[..., None] >> np.array([16, 8, 0])
    return encode_mask(Image.fromarray(values.astype(np.uint8)))
