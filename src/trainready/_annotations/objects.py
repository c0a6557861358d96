"""The one model of annotated objects. Checks, fixes, edits, writers, loaders and pictures see only this."""

import json
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._annotations.boxes import (
    Boxes,
    categories_beside,
    class_ids,
    places_beside,
    point_units,
    read_boxes,
    to_corners,
    values_beside,
)
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.leaves import Leaf, number_counts, values_at
from trainready._sources.arrow_types import is_list


@dataclass(frozen=True)
class Objects:
    """Arrays with an item for each object, in pixels of the upright image. A pixel's centre is at 0.5.

    The names of classes and keypoints, the skeleton and the flip order are those of the `BoxColumns`.
    """

    rows: np.ndarray
    """The image that each belongs to, in rising order."""
    boxes: np.ndarray
    """Left, top, right and bottom. NaN for a box that is not four numbers."""
    categories: np.ndarray
    """-1 for an unknown class, and 0 throughout where boxes have no classes."""
    polygons: np.ndarray
    """None, or a list with an array x, y, x, y and so on for each part of the object."""
    rle: np.ndarray
    """None, or the `counts` of COCO's compressed run lengths over the whole image."""
    obb: np.ndarray
    """None, or an array x, y, x, y and so on of an oriented box's four corners."""
    keypoints: np.ndarray
    """None, or an array x, y, visibility, x, y and so on. Visibility is 0 (not labelled), 1 (hidden) or 2."""
    areas: np.ndarray
    """As the source states them, or NaN."""
    is_crowd: np.ndarray
    is_difficult: np.ndarray
    is_truncated: np.ndarray
    attributes: np.ndarray
    """None, or a dict of the source's other attributes."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Objects":
        return Objects(*[values[which] for values in vars(self).values()])

    def by_image(self, count: int) -> list["Objects"]:
        return [self[start:end] for start, end in pairwise(np.searchsorted(self.rows, np.arange(count + 1)).tolist())]

    def copy(self) -> "Objects":
        """One whose items can be replaced."""
        return self[np.arange(len(self))]

    @classmethod
    def of_boxes(cls, rows: np.ndarray, boxes: np.ndarray, categories: np.ndarray) -> "Objects":
        shapes, marks = np.full((5, len(rows)), None), np.zeros((3, len(rows)), bool)
        return cls(rows, boxes, categories, *shapes[:4], np.full(len(rows), np.nan), *marks, shapes[4])  # type: ignore[call-arg]


def is_given(items: np.ndarray) -> np.ndarray:
    """Which objects have a polygon, or whichever of the optional parts `items` are."""
    return np.fromiter((item is not None for item in items), bool, len(items))


def keypoint_array(objects: Objects, columns: BoxColumns) -> np.ndarray:
    """Objects by keypoints by 3, with points that are not labelled where a valid object has fewer or none."""
    points = np.zeros((len(objects), 3 * max(columns.keypoint_counts, default=0)))
    for index in np.flatnonzero(is_given(objects.keypoints)):
        points[index, : len(objects.keypoints[index])] = objects.keypoints[index]
    return points.reshape(len(objects), points.shape[1] // 3, 3)


def has_known_objects(table: pa.Table, columns: BoxColumns) -> np.ndarray:
    """For each row. An empty list says that the image shows no object, and a null cell says nothing."""
    return values_at(table, columns.coordinates[0], 0).values.is_valid().to_numpy(zero_copy_only=False)


def is_annotated(table: pa.Table, columns: AnnotationColumns) -> np.ndarray:
    """For each row, whether its objects are known or it has a mask. All are, in data that has neither."""
    found = np.full(len(table), not (columns.boxes or columns.masks))
    if columns.boxes:
        found |= has_known_objects(table, columns.boxes)
    for leaf in columns.masks:
        masks = values_at(table, leaf)
        found[masks.rows[masks.values.is_valid().to_numpy(zero_copy_only=False)]] = True
    return found


def read_objects(table: pa.Table, columns: BoxColumns, sizes: np.ndarray) -> Objects:
    """Those of all the rows, whose annotations are upright. A convention that is in doubt is read as its first."""
    boxes = read_boxes(table, columns)
    categories = np.zeros(len(boxes.rows), np.int64)
    if columns.category:
        categories = class_ids(categories_beside(table, columns.category, boxes), columns.classes)
    corners = to_corners(boxes.numbers, columns.formats[0], sizes[boxes.rows])

    def numbers(leaf: Leaf) -> np.ndarray:
        return np.array(values_beside(table, leaf, boxes).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))

    def texts(leaf: Leaf) -> np.ndarray:
        values = values_beside(table, leaf, boxes)
        return np.array(pc.if_else(pc.equal(values, ""), None, values).to_numpy(zero_copy_only=False))

    found: dict[str, np.ndarray] = {}
    for name, leaf in (("polygons", columns.polygons), ("obb", columns.obb), ("keypoints", columns.keypoints)):
        if leaf:
            found[name] = _points(table, leaf, columns, boxes, sizes)
    for name, leaf in (("crowd", columns.crowd), ("difficult", columns.difficult), ("truncated", columns.truncated)):
        if leaf:
            found[f"is_{name}"] = numbers(leaf) > 0
    if columns.rle:
        found["rle"] = texts(columns.rle)
    if columns.area:
        areas = numbers(columns.area)
        is_share = columns.formats[0].endswith("_relative") & (areas <= 1)
        found["areas"] = np.where(is_share, areas * sizes[boxes.rows].prod(axis=1), areas)
    if columns.attributes:
        found["attributes"] = np.fromiter(map(_attributes, texts(columns.attributes)), object, len(corners))
    return replace(Objects.of_boxes(boxes.rows, corners, categories), **found)


def _points(table: pa.Table, leaf: Leaf, columns: BoxColumns, boxes: Boxes, sizes: np.ndarray) -> np.ndarray:
    """Each box's numbers in this leaf, as the model holds them."""
    found, items = values_at(table, leaf), values_at(table, leaf, columns.depth)
    if not is_list(items.values.type):
        return np.full(len(boxes.rows), None)
    values, counts = found.numbers(), number_counts(items.values)
    # A polygon's points may be lists of two, and an object's parts lists of those.
    parts = items.values
    while leaf == columns.polygons and is_list(parts.type.value_type):
        inner = number_counts(parts.flatten())
        if len(inner) and (inner == 2).all():
            break
        parts = parts.flatten()
    lengths, step = number_counts(parts), 3 if leaf == columns.keypoints else 2
    is_whole = np.repeat(lengths % step == 0, lengths)
    points = values[is_whole].reshape(-1, step)
    points[:, :2] *= point_units(points[:, :2], found.rows[is_whole][::step], columns, sizes)
    values[is_whole] = points.ravel()

    ends = np.cumsum(lengths[lengths > 0])
    arrays = [values[start:end] for start, end in pairwise([0, *ends.tolist()])]
    firsts = np.searchsorted(ends, np.concatenate([[0], np.cumsum(counts)]), "right").tolist()
    own = (arrays[start:end] for start, end in pairwise([*firsts, firsts[-1]]))
    each = ((parts if leaf == columns.polygons else parts[0]) if parts else None for parts in own)
    # The last is None, for a box whose row has too few or too many.
    return np.fromiter(each, object, len(firsts))[places_beside(boxes.rows, items.rows, len(table))]


def _attributes(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    return value if isinstance(value, dict) else {"attributes": value}
