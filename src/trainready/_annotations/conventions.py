"""Tells from the data what its columns do not declare: the boxes' convention, and which way up they were drawn."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import (
    MOST_RELATIVE,
    categories_beside,
    overshoot,
    read_boxes,
    to_corners,
    values_beside,
)
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.leaves import values_at
from trainready._annotations.moving import STORED, UPRIGHT, Photos, declared_sizes, frames_told, swapped

_SLACK_PIXELS = 2


class AnnotatedRows(NamedTuple):
    """A run of rows, with what is known of their photos and of each one's first mask."""

    table: pa.Table
    photos: Photos
    mask_sizes: np.ndarray
    """Zeros where there is no mask."""
    mask_extents: np.ndarray
    """The corners of all that the mask marks; NaN where that is not known."""

    def frames(self, columns: AnnotationColumns) -> np.ndarray:
        return frames_told(self.photos, declared_sizes(self.table, columns), self.mask_sizes)


def settle(columns: AnnotationColumns, runs: Iterable[AnnotatedRows]) -> AnnotationColumns:
    """The columns with the box conventions that fit, the classes that are named in words, and the photos' frame.

    Where two conventions in common use fit, both stay. The frame changes only if all the photos that can tell agree.
    """
    frames: Counter[int] = Counter()
    misfits: Counter[str] = Counter()
    matches: Counter[str] = Counter()
    names: dict[int | str, str] = {}
    tags: set[str] = set()
    count = small = 0
    boxes = columns.boxes
    for run in runs:
        frames.update(run.frames(columns).tolist())
        if columns.tags and not pa.types.is_integer((found := values_at(run.table, columns.tags).values).type):
            tags.update(found.drop_null().unique().to_pylist())
        if boxes:
            names |= _class_names(run.table, boxes)
        if boxes and not boxes.format:
            numbers, rows, _ = read_boxes(run.table, boxes)
            is_known = np.isfinite(numbers).all(axis=1) & (run.photos.orientations[rows] > 0)
            count += int(is_known.sum())
            small += int((np.abs(numbers[is_known]).max(axis=1, initial=0) <= MOST_RELATIVE).sum())
            for each in boxes.formats:
                misfits[each] += int((_misfits(run, numbers, rows, each) & is_known).sum())
                matches[each] += _matches(run, boxes, each)
    changes: dict[str, object] = {"tag_classes": columns.tag_classes or tuple(sorted(tags))}
    if bool(frames[STORED]) != bool(frames[UPRIGHT]):
        changes["frame"] = "stored" if frames[STORED] else "upright"
    if boxes:
        formats = boxes.formats
        if not boxes.format and count:
            formats = tuple(each for each in formats if each.endswith("_relative") == (2 * small > count))
            formats = _best_fitting(formats, misfits, matches, count)
        settled: dict[str, object] = {"formats": formats, "classes": boxes.classes or _listed(names)}
        # Centres are given as shares of the image, as YOLO does. Any small dataset of COCO's boxes would be in doubt.
        if formats == ("xywh", "cxcywh"):
            settled |= {"formats": formats[:1], "unlikely_format": formats[1]}
        changes["boxes"] = boxes.model_copy(update=settled)
    return columns.model_copy(update=changes)


def _best_fitting(
    formats: tuple[str, ...], misfits: Counter[str], matches: Counter[str], count: int
) -> tuple[str, ...]:
    fewest = min(misfits[each] for each in formats)
    if 2 * fewest > count:
        return formats
    # Real data has a few bad boxes, so one misfit more or less decides nothing.
    margin = min(max(2, count / 50), count)
    fitting = tuple(each for each in formats if misfits[each] - fewest < margin)
    most = max(matches[each] for each in fitting)
    return tuple(each for each in fitting if 2 * matches[each] >= most) if 20 * most >= count else fitting


def _misfits(run: AnnotatedRows, numbers: np.ndarray, rows: np.ndarray, box_format: str) -> np.ndarray:
    """Which boxes are inside out, or outside their photo whichever way up it is."""
    is_outside = np.ones(len(rows), bool)
    for sizes in (run.photos.sizes[rows], swapped(run.photos.sizes, run.photos.orientations > 4)[rows]):
        corners = to_corners(numbers, box_format, sizes)
        is_outside &= overshoot(corners, sizes) > _SLACK_PIXELS
    return np.asarray(is_outside | (corners[:, 2:] <= corners[:, :2]).any(axis=1))


def _matches(run: AnnotatedRows, columns: BoxColumns, box_format: str) -> int:
    """How many boxes, read this way, have the area that is stated for them, or span their row's mask or polygons."""
    boxes = read_boxes(run.table, columns)
    sizes = np.where(run.mask_sizes.any(axis=1, keepdims=True), run.mask_sizes, run.photos.sizes)
    corners = to_corners(boxes.numbers, box_format, sizes[boxes.rows])
    extents = run.mask_extents
    if columns.polygons and not ((found := values_at(run.table, columns.polygons)).lengths % 2).any():
        points, rows = found.numbers().reshape(-1, 2), found.rows[::2]
        points *= sizes[rows] if box_format.endswith("_relative") else 1
        extents = _spans(np.hstack([points, points]), rows, len(run.table))
    gaps = np.abs(_spans(corners, boxes.rows, len(run.table)) - extents).max(axis=1)
    count = int((gaps[boxes.rows] <= _SLACK_PIXELS).sum())
    if columns.area:
        areas = values_beside(run.table, columns.area, boxes).cast(pa.float64(), safe=False)
        sides = corners[:, 2:] - corners[:, :2]
        count += int(np.isclose(sides.prod(axis=1), areas.to_numpy(zero_copy_only=False), rtol=0.01).sum())
    return count


def _spans(corners: np.ndarray, rows: np.ndarray, row_count: int) -> np.ndarray:
    """The one box around all of each row's; NaN for a row with none."""
    spans = np.full((row_count, 4), np.nan)
    np.fmin.at(spans[:, :2], rows, corners[:, :2])
    np.fmax.at(spans[:, 2:], rows, corners[:, 2:])
    return spans


def _class_names(table: pa.Table, columns: BoxColumns) -> dict[int | str, str]:
    """By id, or by itself where classes have no ids."""
    if columns.classes or not columns.category:
        return {}
    boxes = read_boxes(table, columns)
    keys = categories_beside(table, columns.category, boxes)
    texts = values_beside(table, columns.class_text, boxes) if columns.class_text else keys
    pairs = pa.table({"key": keys, "text": texts.cast(pa.string())}).drop_null().group_by(["key", "text"]).aggregate([])
    return dict(zip(pairs["key"].to_pylist(), pairs["text"].to_pylist(), strict=True))


def _listed(names: dict[int | str, str]) -> tuple[str, ...]:
    numbers = [key for key in names if isinstance(key, int)]
    if not numbers:
        return tuple(sorted(set(names.values()) - {""}))
    # Codes that are far apart would make a list of nothing but gaps.
    return tuple(names.get(number, str(number)) for number in range(max(numbers) + 1)) if max(numbers) < 100_000 else ()
