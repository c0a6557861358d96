"""Infers from the data what its columns do not declare: the boxes' convention, and which way up they were drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import (
    MOST_RELATIVE,
    Boxes,
    categories_beside,
    overshoot,
    read_boxes,
    to_corners,
    values_beside,
)
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.leaves import number_counts, values_at
from trainready._annotations.photos import (
    STORED,
    UPRIGHT,
    Photos,
    annotation_frames,
    declared_sizes,
    has_other_size,
    swapped,
)
from trainready._findings import Choice, Finding
from trainready._text.phrases import listed

_SLACK_PIXELS = 2
_MEANINGS = {
    "xywh": "left, top, width and height",
    "xyxy": "left, top, right and bottom",
    "cxcywh": "the centre's x and y, width and height",
    "yxyx": "top, left, bottom and right",
}


class AnnotatedRows(NamedTuple):
    """A run of rows, with what is known of their photos and of each one's first mask."""

    table: pa.Table
    photos: Photos
    mask_sizes: np.ndarray
    """Zeros where there is no mask."""
    mask_extents: np.ndarray
    """The corners of all that the mask marks; NaN where that is not known."""

    def frames(self, columns: AnnotationColumns) -> np.ndarray:
        return annotation_frames(self.photos, declared_sizes(self.table, columns), self.mask_sizes)


def settle(columns: AnnotationColumns, runs: Iterable[AnnotatedRows]) -> AnnotationColumns:
    """The columns with all that the rows show. Where two conventions of boxes fit, both stay.

    The frame changes only if all the photos that give evidence agree.
    """
    frames: Counter[int] = Counter()
    tags: set[str] = set()
    evidence = _BoxEvidence(columns, columns.boxes) if columns.boxes else None
    for run in runs:
        frames.update(run.frames(columns).tolist())
        if columns.tags and not pa.types.is_integer((found := values_at(run.table, columns.tags).values).type):
            tags.update(found.drop_null().unique().to_pylist())
        if evidence:
            evidence.add(run)
    changes: dict[str, Any] = {"tag_classes": columns.tag_classes or tuple(sorted(tags))}
    if bool(frames[STORED]) != bool(frames[UPRIGHT]):
        changes["frame"] = "stored" if frames[STORED] else "upright"
    return columns.model_copy(update=changes | (evidence.settled() if evidence else {}))


def choice_of(box_format: str) -> Choice:
    order, _, is_relative = box_format.partition("_")
    unit = "as shares of the image's sides" if is_relative else "in pixels"
    return Choice(f"they are {_MEANINGS[order]}, {unit}", (f"box_format={box_format}",))


def convention_in_doubt(columns: AnnotationColumns, count: int) -> list[Finding]:
    """A finding that stops the copy and the loaders, if these settled columns leave the boxes' convention open."""
    if not (boxes := columns.boxes) or boxes.format:
        return []
    choices = map(choice_of, boxes.formats)
    message = (
        f"The boxes in {boxes.name} fit {listed(boxes.formats, 8)} alike, and no other annotation, such as an "
        "outline or a mask, shows which is right."
    )
    remedy = "Say which with `box_format`. The report draws an image under each reading."
    return [Finding("box_format_unknown", "warn", count, message, remedy, choices=tuple(choices), stops=True)]


class _BoxEvidence:
    def __init__(self, columns: AnnotationColumns, boxes: BoxColumns) -> None:
        self._columns, self._boxes = columns, boxes
        self._count = self._small = self._outlined = self._poses = self._triples = 0
        self._has_several = False
        self._names: dict[int | str, str] = {}
        self._points: dict[object, Counter[int]] = defaultdict(Counter)
        """For each class, how many of its objects have each number of keypoints."""
        # Each counts boxes by convention.
        self._misfits: Counter[str] = Counter()
        self._spanning: Counter[str] = Counter()
        self._with_area: Counter[str] = Counter()
        self._only_in_image: Counter[str] = Counter()
        self._only_in_declared: Counter[str] = Counter()

    def add(self, run: AnnotatedRows) -> None:
        columns, table, photos = self._boxes, run.table, run.photos
        boxes, declared = read_boxes(table, columns), declared_sizes(table, self._columns)
        self._names |= _class_names(table, columns, boxes)
        is_known = np.isfinite(boxes.numbers).all(axis=1) & (photos.orientations[boxes.rows] > 0)
        self._count += int(is_known.sum())
        self._small += int((np.abs(boxes.numbers[is_known]).max(axis=1, initial=0) <= MOST_RELATIVE).sum())
        self._has_several |= bool((np.diff(boxes.rows) == 0).any())
        self._add_shapes(table, boxes)
        differs = has_other_size(photos, declared)[boxes.rows] & is_known
        if columns.format and not differs.any():
            return
        either_way = photos.sizes[boxes.rows], swapped(photos.sizes, photos.orientations > 4)[boxes.rows]
        for each in columns.formats:
            in_image = _fit(boxes, each, either_way[0]) | _fit(boxes, each, either_way[1])
            in_declared = _fit(boxes, each, declared[boxes.rows]) & differs
            self._misfits[each] += int((is_known & ~in_image & ~in_declared).sum())
            self._only_in_image[each] += int((differs & in_image & ~in_declared).sum())
            self._only_in_declared[each] += int((in_declared & ~in_image).sum())
            if not columns.format:
                self._add_matches(run, boxes, each)

    def settled(self) -> dict[str, Any]:
        """The changes to the `AnnotationColumns`."""
        boxes, formats = self._boxes, self._formats()
        changes: dict[str, Any] = {}
        settled: dict[str, Any] = {
            "formats": formats,
            "classes": boxes.classes or _listed(self._names),
            # A list of numbers may hold a row's one box, or all of its boxes end to end.
            "depth": max(boxes.depth, int(self._has_several)),
            "has_outlines": 2 * self._outlined > self._count,
            "has_any_outline": self._outlined > 0,
            "keypoint_counts": self._keypoint_counts(),
        }
        # A source's own column may hold pairs, or points in space.
        if boxes.keypoints and not boxes.source_format and 2 * self._triples < self._poses:
            settled |= {"keypoints": None, "keypoint_counts": ()}
            changes["not_understood"] = (*self._columns.not_understood, boxes.keypoints)
        for_image, for_declared = self._only_in_image[formats[0]], self._only_in_declared[formats[0]]
        if max(for_image, for_declared) > max(1, 4 * min(for_image, for_declared)):
            changes["boxes_go_by"] = "image" if for_image > for_declared else "declared size"
        return changes | {"boxes": boxes.model_copy(update=settled)}

    def _formats(self) -> tuple[str, ...]:
        boxes, count = self._boxes, self._count
        if boxes.format or not count:
            return boxes.formats[:1]
        formats = tuple(each for each in boxes.formats if each.endswith("_relative") == (2 * self._small > count))
        formats = formats or boxes.formats
        fewest = min(self._misfits[each] for each in formats)
        if 2 * fewest <= count:
            # Real data has a few bad boxes, so one misfit more or less decides nothing.
            formats = tuple(each for each in formats if self._misfits[each] - fewest < min(max(2, count / 50), count))
        for matches in (self._spanning, self._with_area):
            most = max(matches[each] for each in formats)
            formats = tuple(each for each in formats if 2 * matches[each] >= most or 20 * most < count)
        # `bbox` beside `iscrowd` is COCO's.
        is_coco = boxes.origin == "COCO" or (boxes.crowd and boxes.coordinates[0][-1] == "bbox")
        if is_coco and "xywh" in formats:
            return ("xywh",)
        # Corners in pixels have x first, unless the images' sides show otherwise. As shares, both orders are common.
        return tuple(each for each in formats if each != "yxyx" or "xyxy" not in formats)

    def _add_matches(self, run: AnnotatedRows, boxes: Boxes, box_format: str) -> None:
        """Counts the boxes that, read this way, span their row's mask or polygons, and that have their stated area."""
        columns = self._boxes
        sizes = np.where(run.mask_sizes.any(axis=1, keepdims=True), run.mask_sizes, run.photos.sizes)
        corners = to_corners(boxes.numbers, box_format, sizes[boxes.rows])
        extents = run.mask_extents
        if columns.polygons:
            found = values_at(run.table, columns.polygons)
            is_paired = np.repeat(found.lengths % 2 == 0, found.lengths)
            points, rows = found.numbers()[is_paired].reshape(-1, 2), found.rows[is_paired][::2]
            points *= sizes[rows] if np.abs(points).max(initial=0) <= MOST_RELATIVE else 1
            spans = _spans(np.hstack([points, points]), rows, len(run.table))
            extents = np.where(np.isnan(spans), extents, spans)
        gaps = np.abs(_spans(corners, boxes.rows, len(run.table)) - extents).max(axis=1)
        self._spanning[box_format] += int((gaps[boxes.rows] <= _SLACK_PIXELS).sum())
        if columns.area:
            areas = values_beside(run.table, columns.area, boxes).cast(pa.float64(), safe=False)
            sides = corners[:, 2:] - corners[:, :2]
            is_same = np.isclose(sides.prod(axis=1), areas.to_numpy(zero_copy_only=False), rtol=0.01)
            self._with_area[box_format] += int(is_same.sum())

    def _add_shapes(self, table: pa.Table, boxes: Boxes) -> None:
        columns = self._boxes
        if columns.polygons:
            found = values_at(table, columns.polygons, columns.depth).values
            self._outlined += int((number_counts(found) >= 6).sum())
        if columns.rle:
            self._outlined += len(values_at(table, columns.rle).values.drop_null())
        if columns.keypoints:
            lengths = number_counts(values_at(table, columns.keypoints, columns.depth).values)
            numbers, owners = values_at(table, columns.keypoints).numbers(), np.repeat(np.arange(len(lengths)), lengths)
            is_third = (np.arange(len(numbers)) - (np.cumsum(lengths) - lengths)[owners]) % 3 == 2
            is_odd = np.bincount(owners[is_third & ~np.isin(numbers, (0, 1, 2))], minlength=len(lengths)) > 0
            is_used = np.bincount(owners, numbers != 0, len(lengths)) > 0
            self._poses += int(is_used.sum())
            self._triples += int((is_used & (lengths % 3 == 0) & ~is_odd).sum())
            own = number_counts(values_beside(table, columns.keypoints, boxes, columns.depth)).tolist()
            classes = (
                categories_beside(table, columns.category, boxes).to_pylist() if columns.category else [0] * len(own)
            )
            for (category, length), count in Counter(zip(classes, own, strict=True)).items():
                if length and not length % 3:
                    self._points[category][length // 3] += count

    def _keypoint_counts(self) -> tuple[int, ...]:
        """Each class has the declared number if any of its objects has, or else its commonest."""
        named, overall = len(self._boxes.keypoint_names), sum(self._points.values(), Counter[int]())
        found = {
            named if named in own else max(own, key=lambda n: (own[n], overall[n])) for own in self._points.values()
        }
        return tuple(sorted((found | {named}) - {0})) if self._boxes.keypoints else ()


def _fit(boxes: Boxes, box_format: str, sizes: np.ndarray) -> np.ndarray:
    """Which, read this way, have an area and lie inside an image of their size."""
    corners = to_corners(boxes.numbers, box_format, sizes)
    return np.asarray((overshoot(corners, sizes) <= _SLACK_PIXELS) & (corners[:, 2:] > corners[:, :2]).all(axis=1))


def _spans(corners: np.ndarray, rows: np.ndarray, row_count: int) -> np.ndarray:
    """The one box around all of each row's; NaN for a row with none."""
    spans = np.full((row_count, 4), np.nan)
    np.fmin.at(spans[:, :2], rows, corners[:, :2])
    np.fmax.at(spans[:, 2:], rows, corners[:, 2:])
    return spans


def _class_names(table: pa.Table, columns: BoxColumns, boxes: Boxes) -> dict[int | str, str]:
    """By id, or by itself where classes have no ids."""
    if columns.classes or not columns.category:
        return {}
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
