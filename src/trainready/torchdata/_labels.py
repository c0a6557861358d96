"""Which of a split's images a loader gives: a label that is no class must not reach a loss unasked."""

import warnings
from collections.abc import Mapping

import numpy as np

from trainready._annotations.class_map import REMOVED, check_class_map, map_classes
from trainready._sources.rows.index import RowIndex
from trainready._text.phrases import counted


def with_class_map(
    rows: RowIndex, class_map: Mapping[str, str | None] | None, also_of_objects: bool = False
) -> RowIndex:
    """The rows with their classes renamed and merged, and without the images of a class that is removed."""
    if not class_map:
        return rows
    if not also_of_objects:
        check_class_map(class_map, rows.classes)
    mapped = map_classes(rows.classes, class_map)
    labels = mapped.apply(rows.labels)
    rows = rows.subset(np.flatnonzero(labels != REMOVED))
    rows.classes, rows.labels = list(mapped.classes), labels[labels != REMOVED]
    return rows


def served_positions(rows: RowIndex, with_unlabelled: bool | None) -> np.ndarray:
    """Where no image has a label, there is no loss to guard, and all are given."""
    has_class = (rows.labels >= 0) & (rows.labels < len(rows.classes))
    if with_unlabelled or has_class.all() or not has_class.any():
        return np.arange(len(rows))
    if with_unlabelled is None:
        warnings.warn(
            f"{rows.split} has {counted(int((~has_class).sum()), 'image')} with no label, which the loader leaves out. "
            "with_unlabelled=True gives them, with the label -1, and with_unlabelled=False ends this warning.",
            stacklevel=3,
        )
    return np.flatnonzero(has_class)
