"""An image's annotations in the one form that loaders and pictures use, whatever columns they came from."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import categories_beside, class_ids, read_boxes, to_corners
from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.leaves import Leaf, values_at


class Targets(NamedTuple):
    boxes: np.ndarray
    """Left, top, right and bottom in pixels. Where the convention is not known, the four numbers as they are stored."""
    categories: np.ndarray
    """A class id for each box: -1 for an unknown class, and 0 throughout where boxes have no classes."""
    mask: bytes | None
    """The first, encoded."""
    captions: list[str]
    tags: np.ndarray

    def usable(self, width: float, height: float) -> "Targets":
        """With the boxes cut to an image of this size, less those that then have no area or that have no class."""
        boxes = self.boxes.clip(0, [width, height, width, height])
        is_kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1) & (self.categories >= 0)
        return self._replace(boxes=boxes[is_kept], categories=self.categories[is_kept])


def read_targets(table: pa.Table, columns: AnnotationColumns, sizes: np.ndarray) -> list[Targets]:
    """One for each row. The rows' annotations are upright, and `sizes` are their images' widths and heights."""
    count = len(table)

    def by_row(values: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.searchsorted(rows, np.arange(1, count)))

    def objects(leaf: Leaf | None) -> list[np.ndarray]:
        if leaf is None:
            return [np.empty(0, object)] * count
        found = values_at(table, leaf)
        is_there = found.values.is_valid().to_numpy(zero_copy_only=False)
        return by_row(found.values.to_numpy(zero_copy_only=False)[is_there], found.rows[is_there])

    corners, categories, rows = np.empty((0, 4)), np.empty(0, np.int64), np.empty(0, np.int64)
    if boxes := columns.boxes:
        found = read_boxes(table, boxes)
        corners, rows = to_corners(found.numbers, boxes.format or "xyxy", sizes[found.rows]), found.rows
        categories = np.zeros(len(rows), np.int64)
        if boxes.category:
            categories = class_ids(categories_beside(table, boxes.category, found), boxes.classes)
    tags = [np.empty(0, np.int64)] * count
    if columns.tags:
        listed = values_at(table, columns.tags)
        tags = by_row(class_ids(listed.values, columns.tag_classes), listed.rows)
    masks = [next(iter(each), None) for each in objects(columns.masks[0] if columns.masks else None)]
    captions = [each.tolist() for each in objects(columns.captions)]
    return list(map(Targets, by_row(corners, rows), by_row(categories, rows), masks, captions, tags))[:count]
