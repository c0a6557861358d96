"""Finds the faults of objects, and fixes those that have one sensible fix."""

from collections import defaultdict

import numpy as np

from trainready._annotations import faults
from trainready._annotations.boxes import overshoot
from trainready._annotations.columns import BoxColumns
from trainready._annotations.faults import Fault
from trainready._annotations.objects import Objects, is_given
from trainready._annotations.shapes import (
    box_areas,
    box_overlaps,
    clip_polygon,
    covers_image,
    instance_overlap,
    measure_polygons,
    runs_hull,
)

_ROUNDING = 0.01
"""In pixels. Shares of a side that are written with six digits stray this far, which is clipped and not listed."""
_SLACK_PIXELS = 1
_SAME_BOX = 0.9
_SAME_OUTLINE = 0.8
_SAME_POSE = 0.1
"""The mean distance between two objects' keypoints, as a share of their box's diagonal."""
_LEAST_FIT = 0.5
_LEAST_AREA = 4


class Revision:
    """Objects as the copy will hold them. One that is removed keeps its place, so that an index means one object."""

    def __init__(self, source: Objects, sizes: np.ndarray, columns: BoxColumns) -> None:
        self.source, self.objects = source, source.copy()
        self.sizes, self.columns = sizes, columns
        self.is_kept = np.ones(len(source), bool)
        self.faults: dict[Fault, np.ndarray] = defaultdict(lambda: np.zeros(len(source), bool))
        """Which objects have each."""

    @property
    def kept(self) -> Objects:
        return self.objects[self.is_kept]

    @property
    def has_loss(self) -> np.ndarray:
        """For each image."""
        return self.images_with(*(which for fault, which in self.faults.items() if fault.is_loss))

    def images_with(self, *chosen: np.ndarray) -> np.ndarray:
        found = np.zeros(len(self.sizes), bool)
        for which in chosen:
            found[self.source.rows[which]] = True
        return found

    def note(self, fault: Fault, which: np.ndarray | int) -> None:
        """`which` are marks or indices. An object that is gone already has no further fault."""
        if self.is_kept[which].any():
            self.faults[fault][which] = self.faults[fault][which] | self.is_kept[which]

    def remove(self, fault: Fault, which: np.ndarray | int) -> None:
        self.note(fault, which)
        self.is_kept[which] = False

    def set_box(self, which: np.ndarray | int, boxes: np.ndarray) -> None:
        """The stated area follows, unless it is an outline's."""
        objects, chosen = self.objects, np.atleast_1d(which)
        before = box_areas(objects.boxes[chosen])
        objects.boxes[chosen] = boxes
        after = box_areas(objects.boxes[chosen])
        has_outline = np.any([is_given(each[chosen]) for each in (objects.polygons, objects.rle, objects.obb)], axis=0)
        scaled = np.where(before > 0, objects.areas[chosen] * after / np.where(before > 0, before, 1), after)
        objects.areas[chosen] = np.where(has_outline, objects.areas[chosen], scaled)


def fix_objects(revision: Revision) -> None:
    objects, columns = revision.objects, revision.columns
    objects.boxes[~np.isfinite(objects.boxes)] = np.nan
    hulls, is_outline_lost = _fix_outlines(revision)
    is_empty = _fix_boxes(revision, hulls)
    revision.note(faults.LOST_OUTLINE if columns.has_outlines else faults.UNUSED_OUTLINE, is_outline_lost)
    revision.note(faults.OFF_ITS_BOX, box_overlaps(hulls, objects.boxes) < _LEAST_FIT)
    _fix_keypoints(revision)
    revision.remove(faults.REPEATED, _repeated(revision))
    revision.note(faults.TINY, box_areas(objects.boxes) < _LEAST_AREA)
    # Four zeros are how some tables say that there is no object. Any other mark, alone, may stand for one.
    is_mark = is_empty & revision.source.boxes.any(axis=1)
    is_alone = ~revision.images_with(revision.is_kept)[objects.rows]
    is_pose = is_given(objects.keypoints) & is_mark
    is_pose[is_pose] = [points[2::3].any() for points in objects.keypoints[is_pose]]
    if (is_lost := is_mark & (is_alone | is_pose)).any():
        revision.faults[faults.NO_AREA] &= ~is_lost
        revision.faults[faults.ONLY_MARK] = is_lost


def _has_no_area(boxes: np.ndarray, columns: BoxColumns) -> np.ndarray:
    """A line, or a dot of one pixel. VOC's corners include the last pixel, so there a line is one pixel wide."""
    sides = boxes[:, 2:] - boxes[:, :2]
    least = 1 if columns.source_format == "Pascal VOC" and columns.origin else 0
    return np.asarray((sides <= least + 1e-6).any(axis=1) | (sides <= 1 + 1e-6).all(axis=1))


def _fix_boxes(revision: Revision, hulls: np.ndarray) -> np.ndarray:
    """Returns which were removed for having no area."""
    objects, columns = revision.objects, revision.columns
    boxes, sizes = objects.boxes, revision.sizes[objects.rows]
    is_broken = np.isnan(boxes).any(axis=1) | _has_no_area(boxes, columns)
    is_saved = is_broken & ~np.isnan(hulls).any(axis=1) & ~_has_no_area(hulls, columns)
    revision.note(faults.BOX_FROM_OUTLINE, is_saved)
    boxes[is_saved] = hulls[is_saved]
    revision.remove(faults.MALFORMED, np.isnan(boxes).any(axis=1))
    sides = boxes[:, 2:] - boxes[:, :2]
    revision.remove(faults.INVERTED, (sides < 0).any(axis=1) & (sides != 0).all(axis=1))
    is_empty = _has_no_area(boxes, columns) & revision.is_kept
    revision.remove(faults.NO_AREA, is_empty)
    revision.remove(faults.UNKNOWN_CLASS, objects.categories < 0)
    is_oriented = is_given(objects.obb)
    oriented = np.flatnonzero(is_oriented)
    is_whole = np.array([len(corners) == 8 for corners in objects.obb[oriented]], bool)
    revision.remove(faults.BROKEN_OBB, oriented[~(is_whole & (measure_polygons(objects.obb[oriented]).areas > 0))])  # type: ignore[arg-type]
    reach, clipped = overshoot(boxes, sizes), boxes.clip(0, np.tile(sizes, 2))
    revision.remove(faults.OUTSIDE, (reach > 0) & _has_no_area(clipped, columns))
    is_fault = (reach > _SLACK_PIXELS) & ~is_oriented
    revision.note(faults.OVERHANGING, is_fault)
    revision.note(faults.AT_EDGE, (reach > _ROUNDING) & ~is_fault)
    chosen = np.flatnonzero((reach > 0) & revision.is_kept)
    revision.set_box(chosen, clipped[chosen])
    return np.asarray(is_empty)


def _fix_outlines(revision: Revision) -> tuple[np.ndarray, np.ndarray]:
    """Returns the box around what is left of each outline, or NaN, and which objects have lost some of theirs."""
    objects = revision.objects
    sizes = revision.sizes[objects.rows]
    hulls, is_lost = np.full((len(objects), 4), np.nan), np.zeros(len(objects), bool)
    outlined = np.flatnonzero(is_given(objects.polygons))
    owners = np.repeat(outlined, [len(parts) for parts in objects.polygons[outlined]])
    parts = [part for own in objects.polygons[outlined] for part in own]
    areas, part_hulls = measure_polygons(parts)
    reach, areas_before = overshoot(part_hulls, sizes[owners]), np.nan_to_num(areas)
    cut = np.flatnonzero((reach > 0) & (areas > 0))
    for place in cut:
        # Clipping would add points, for an invisible change.
        inside = parts[place].reshape(-1, 2).clip(0, sizes[owners[place]]).ravel()
        parts[place] = clip_polygon(parts[place], sizes[owners[place]]) if reach[place] > _ROUNDING else inside
    cut_areas, part_hulls[cut] = measure_polygons([parts[place] for place in cut])
    areas[cut] = np.nan_to_num(cut_areas)
    is_valid = areas > 0
    for owner in np.union1d(owners[cut], owners[~is_valid]):
        own = np.arange(*np.searchsorted(owners, [owner, owner + 1]))
        objects.polygons[owner] = [parts[place] for place in own[is_valid[own]]] or None
        is_lost[owner] = not is_valid[own].any() or np.isnan(areas[own]).any()
        if is_valid[own].any():
            objects.areas[owner] *= np.nansum(areas[own]) / areas_before[own].sum()
    revision.note(faults.OVERHANGING_POLYGON, owners[(reach > _ROUNDING) & (areas_before > 0) & ~is_lost[owners]])
    revision.note(faults.EMPTY_POLYGON, owners[(areas_before == 0) & ~is_lost[owners]])
    np.fmin.at(hulls[:, :2], owners[is_valid], part_hulls[is_valid, :2])
    np.fmax.at(hulls[:, 2:], owners[is_valid], part_hulls[is_valid, 2:])
    for index in np.flatnonzero(is_given(objects.rle)):
        if covers_image(objects.rle[index], sizes[index]):
            hulls[index] = runs_hull(objects.rle[index], sizes[index])
        else:
            objects.rle[index], is_lost[index] = None, True
    return hulls, is_lost


def _fix_keypoints(revision: Revision) -> None:
    objects = revision.objects
    posed = np.flatnonzero(is_given(objects.keypoints) & revision.is_kept)
    lengths = np.array([len(points) for points in objects.keypoints[posed]], int)
    expected = 3 * np.array(revision.columns.keypoint_counts or np.unique(lengths // 3), int)
    broken = [posed[~np.isin(lengths, expected)]]
    for length in np.intersect1d(lengths, expected):
        alike = posed[lengths == length]
        points = np.stack(list(objects.keypoints[alike])).reshape(len(alike), -1, 3)
        places, visibility, sizes = points[..., :2], points[..., 2], revision.sizes[objects.rows[alike], None]
        is_point = (visibility == 0) | ((visibility > 0) & (visibility <= 2) & np.isfinite(places).all(axis=2))
        is_valid = is_point.all(axis=1)
        broken.append(alike[~is_valid])
        reach = np.maximum(-places, places - sizes).max(axis=2)
        furthest = np.where(visibility > 0, reach, 0).max(axis=1)
        revision.note(faults.KEYPOINT_OUTSIDE, alike[is_valid & (furthest > _SLACK_PIXELS)])
        revision.note(faults.KEYPOINT_AT_EDGE, alike[is_valid & (furthest > _ROUNDING) & (furthest <= _SLACK_PIXELS)])
        points[~(reach <= _SLACK_PIXELS)] = 0
        places[:] = places.clip(0, sizes)
        for place in np.flatnonzero(~(reach <= 0).all(axis=1)):
            objects.keypoints[alike[place]] = points[place].ravel()
    revision.note(faults.BROKEN_KEYPOINTS, np.concatenate(broken))
    objects.keypoints[np.concatenate(broken)] = None


def _repeated(revision: Revision) -> np.ndarray:
    """Of two that are one object, the later one; or the plain box, if the other has more."""
    objects = revision.objects
    order = np.flatnonzero(revision.is_kept)
    order = order[np.lexsort((objects.boxes[order, 0], objects.categories[order], objects.rows[order]))]
    boxes, groups = objects.boxes[order], np.column_stack([objects.rows, objects.categories])[order]
    # Boxes that overlap so much start near each other, so each is compared with its next few from the left.
    limits = boxes[:, 0] + (1 - _SAME_BOX) * (boxes[:, 2] - boxes[:, 0])
    firsts, step, is_extra = np.arange(len(order) - 1), 1, np.zeros(len(objects), bool)
    while len(firsts):
        firsts = firsts[(groups[firsts] == groups[firsts + step]).all(axis=1)]
        firsts = firsts[boxes[firsts + step, 0] <= limits[firsts]]
        twins = firsts[box_overlaps(boxes[firsts], boxes[firsts + step]) >= _SAME_BOX]
        for pair in np.sort([order[twins], order[twins + step]], axis=0).T[::-1]:
            if not is_extra[pair].any() and (extra := _extra_of(revision, *pair)) is not None:
                is_extra[extra] = True
        step += 1
        firsts = firsts[~is_extra[order[firsts]] & (firsts + step < len(order))]
    return is_extra


def _extra_of(revision: Revision, first: int, second: int) -> int | None:
    """None if they are two objects in one box, such as two crossed sticks, or a dancer and her partner."""
    pair = revision.objects[np.array([first, second])]
    has_outline = is_given(pair.polygons) | is_given(pair.rle) | is_given(pair.obb)
    has_pose = np.array([points is not None and points[2::3].any() for points in pair.keypoints])
    if pair.is_crowd[0] != pair.is_crowd[1]:
        return None
    if has_outline.all() and instance_overlap(pair, 0, 1, revision.sizes[pair.rows[0]]) < _SAME_OUTLINE:
        return None
    if has_pose.all():
        one, other = (points.reshape(-1, 3) for points in pair.keypoints)
        if one.shape != other.shape or not (is_shared := (one[:, 2] > 0) & (other[:, 2] > 0)).any():
            return None
        gap = np.linalg.norm((one - other)[is_shared, :2], axis=1).mean()
        if gap > _SAME_POSE * np.linalg.norm(pair.boxes[0, 2:] - pair.boxes[0, :2]):
            return None
    parts = has_outline.astype(int) + has_pose
    return first if parts[1] > parts[0] else second
