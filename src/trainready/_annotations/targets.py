"""An image's annotations of every kind, as loaders and pictures take them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import class_ids
from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.leaves import Leaf, values_at


class Targets(NamedTuple):
    """All but its objects."""

    mask: bytes | None
    """The first, encoded."""
    captions: list[str]
    tags: np.ndarray


def read_targets(table: pa.Table, columns: AnnotationColumns) -> list[Targets]:
    """One for each row."""
    count = len(table)

    def by_row(values: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.searchsorted(rows, np.arange(1, count)))

    def cells(leaf: Leaf | None) -> list[np.ndarray]:
        if leaf is None:
            return [np.empty(0, object)] * count
        found = values_at(table, leaf)
        is_there = found.values.is_valid().to_numpy(zero_copy_only=False)
        return by_row(found.values.to_numpy(zero_copy_only=False)[is_there], found.rows[is_there])

    tags = [np.empty(0, np.int64)] * count
    if columns.tags:
        listed = values_at(table, columns.tags)
        tags = by_row(class_ids(listed.values, columns.tag_classes), listed.rows)
    masks = [next(iter(each), None) for each in cells(columns.masks[0] if columns.masks else None)]
    return list(map(Targets, masks, [each.tolist() for each in cells(columns.captions)], tags))[:count]
