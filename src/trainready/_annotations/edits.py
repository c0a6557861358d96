"""Edits of one box: what their cells mean, and what they do to an image's objects."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from trainready._annotations import faults
from trainready._annotations.class_map import REMOVED, MappedClasses
from trainready._annotations.columns import BoxColumns
from trainready._annotations.fixes import Revision
from trainready._annotations.shapes import box_areas, box_overlaps, covers_image, decode_runs, encode_runs
from trainready._formats.edits import class_by_distinct_name
from trainready._text.phrases import counted, listed

_SLACK_PIXELS = 1.5


class BoxEdit(NamedTuple):
    id: str
    action: str
    box: str
    """A box's number in its image, from 0, or `x y width height` in pixels of the source's upright image."""
    value: str
    """The class for `relabel_box` and `add_box`, and `x y width height` for `move_box`."""
    is_new_class: bool = False


class Misfit(ValueError):
    """Why an edit can't be applied."""


def class_of(edit: BoxEdit, mapped: MappedClasses, columns: BoxColumns) -> int:
    """By its name in the source, which review.html shows, or else in the copy; in another letter case if need be."""
    if not columns.classes:
        if edit.action == "relabel_box" or columns.category:
            raise Misfit("the boxes have no list of classes")
        return 0
    if (label := class_by_distinct_name(columns.classes, edit.value)) is not None and mapped.ids[label] != REMOVED:
        return int(mapped.ids[label])
    for spelled in (str.strip, lambda name: name.strip().casefold()):
        for names, ids in ((columns.classes, mapped.ids.tolist()), (mapped.classes, range(len(mapped.classes)))):
            found = {new for name, new in zip(names, ids, strict=True) if spelled(name) == spelled(edit.value)}
            if len(found) > 1:
                raise Misfit(f"several classes have the name {edit.value!r}")
            if found - {REMOVED}:
                return int(found.pop())
    raise Misfit(f"no class of boxes has the name {edit.value!r}. They are {listed(mapped.classes, 10)}")


def find_box(edit: BoxEdit, boxes: np.ndarray, taken: set[int]) -> int:
    """Its place among an image's boxes. Of two equal ones, an edit means one that no edit like it has `taken`."""
    if edit.box.isascii() and edit.box.isdigit():
        if int(edit.box) >= len(boxes):
            raise Misfit(f"the image has {counted(len(boxes), 'box', 'boxes')}, numbered from 0")
        return int(edit.box)
    gaps = np.nan_to_num(np.abs(boxes - _corners(edit.box, "box")).max(axis=1, initial=0), nan=np.inf)
    if not len(near := np.flatnonzero(gaps <= _SLACK_PIXELS)):
        raise Misfit(f"the image has no box at {edit.box}")
    nearest = near[gaps[near] == gaps[near].min()].tolist()
    if len(nearest) > 1 and edit.action != "remove_box":
        raise Misfit(f"the boxes {listed(nearest)} lie at {edit.box}. Give the number of one")
    return int(next((place for place in reversed(nearest) if place not in taken), nearest[-1]))


def new_box(edit: BoxEdit, size: np.ndarray) -> np.ndarray:
    """The corners that `add_box` or `move_box` asks for."""
    text, column = (edit.box, "box") if edit.action == "add_box" else (edit.value, "value")
    corners = _corners(text, column)
    if box_areas(corners[None].clip(0, np.tile(size, 2)))[0] <= 1:
        raise Misfit(f"{text} covers none of the image, which is {size[0]} by {size[1]} px")
    return corners


def move_object(revision: Revision, index: int, corners: np.ndarray) -> None:
    """An outline that spans the box moves with it, and so do the keypoints. Otherwise only the box was wrong."""
    objects = revision.objects
    old, size = objects.boxes[index].copy(), revision.sizes[objects.rows[index]]
    revision.set_box(index, corners)
    revision.note(faults.MOVED, index)
    parts = [part for part in objects.polygons[index] or [objects.obb[index]] if part is not None and not len(part) % 2]
    has_runs = objects.rle[index] is not None and covers_image(objects.rle[index], size)
    pixels = decode_runs(objects.rle[index], size) if has_runs else np.zeros((0, 0))
    points = np.concatenate([np.argwhere(pixels)[:, ::-1] + 0.5, *(part.reshape(-1, 2) for part in parts)])
    if not len(points) or not box_overlaps(np.r_[points.min(axis=0), points.max(axis=0)][None], old[None])[0] > 0.8:
        return
    scale = (corners[2:] - corners[:2]) / (old[2:] - old[:2])
    shift = corners[:2] - old[:2] * scale
    moved = [(part.reshape(-1, 2) * scale + shift).ravel() for part in parts]
    if moved:
        objects.polygons[index], objects.obb[index] = (moved, None) if objects.polygons[index] else (None, moved[0])
    if has_runs:
        back = (1 / scale[0], 0, -shift[0] / scale[0], 0, 1 / scale[1], -shift[1] / scale[1])
        warped = Image.fromarray(pixels).transform(size.tolist(), Image.Transform.AFFINE, back)
        objects.rle[index] = encode_runs(np.asarray(warped))
    if (pose := objects.keypoints[index]) is not None and not len(pose) % 3:
        pose = pose.reshape(-1, 3).copy()
        pose[pose[:, 2] > 0, :2] = pose[pose[:, 2] > 0, :2] * scale + shift
        objects.keypoints[index] = pose.ravel()
    objects.areas[index] *= scale.prod()


def _corners(text: str, column: str) -> np.ndarray:
    try:
        x, y, width, height = map(float, text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        x = y = width = height = np.nan
    if not np.isfinite(corners := np.array([x, y, x + width, y + height])).all():
        raise Misfit(f"{column} must be x, y, width and height in pixels, as in '24 24 48 16', and is {text!r}")
    return corners
