"""What can be wrong with a box, a mask or a caption. Each fault is a phrase that follows a count of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from trainready._annotations.boxes import overshoot

EMPTY_MASK = "empty"
OTHER_SIZE = "declared for an image of another size"

_SLACK_PIXELS = 1
_LEAST_SIDE = 2
"""In pixels at `image_size`, of a square with the box's area."""
_LEAST_INNER_SHARE = 0.02
_MOST_THIN_VALUES = 2
_WIDEST_GAP = 20


def box_faults(
    corners: np.ndarray, rows: np.ndarray, categories: np.ndarray, sizes: np.ndarray, image_size: int
) -> dict[str, np.ndarray]:
    """Which boxes have each fault. `sizes` are their images'. A box's shape counts under one fault only."""
    sides = corners[:, 2:] - corners[:, :2]
    shapes = {
        "not four numbers": ~np.isfinite(corners).all(axis=1),
        "inverted": (sides < 0).any(axis=1),
        "empty": (sides == 0).any(axis=1),
        "outside the image": overshoot(corners, sizes) > _SLACK_PIXELS,
        f"too small to see at image_size {image_size}": sides_at(corners, sizes, image_size) < _LEAST_SIDE,
    }
    faults, is_sound = {}, np.ones(len(rows), bool)
    for fault, applies in shapes.items():
        faults[fault], is_sound = applies & is_sound, is_sound & ~applies
    firsts = np.unique(np.column_stack([rows, categories, np.nan_to_num(corners).round(1)]), axis=0, return_index=True)[
        1
    ]
    return faults | {
        "repeated": is_sound & ~np.isin(np.arange(len(rows)), firsts),
        "of an unknown class": categories < 0,
    }


def sides_at(corners: np.ndarray, sizes: np.ndarray, image_size: int) -> np.ndarray:
    """The root of each box's area, once its image's shorter side is `image_size`."""
    return np.sqrt(np.abs((corners[:, 2:] - corners[:, :2]).prod(axis=1))) * image_size / sizes.min(axis=1)


class MaskClasses:
    """Learns from all the masks of one column which values are classes, since few datasets list them.

    A class covers areas. A value that JPEG or smooth resizing made lies only along their edges.
    """

    def __init__(self) -> None:
        self.masks = self.empty = self._photos = 0
        self._masks_with: Counter[int] = Counter()
        self._pixels: Counter[int] = Counter()
        self._inner: Counter[int] = Counter()
        self._in_plain_masks: Counter[int] = Counter()

    def add(self, mask: dict[str, Any]) -> None:
        self.masks += 1
        self.empty += mask["values"] == [0]
        self._photos += 2 * sum(mask["pixels"]) < mask["size"][0] * mask["size"][1]
        self._masks_with.update(mask["values"])
        self._pixels.update(dict(zip(mask["values"], mask["pixels"], strict=True)))
        self._inner.update(dict(zip(mask["values"], mask["inner_pixels"], strict=True)))
        if mask["inner_pixels"].count(0) <= _MOST_THIN_VALUES:
            self._in_plain_masks.update(mask["values"])

    def classes(self) -> set[int]:
        # Cracks, vessels and VOC's outlines are thin too, but one of very few such values, in mask after mask.
        found = {value for value, masks in self._in_plain_masks.items() if masks >= max(self.masks / 4, 2)}
        found |= {v for v, pixels in self._pixels.items() if self._inner[v] >= max(_LEAST_INNER_SHARE * pixels, 1)}
        found |= {0, 255} & self._masks_with.keys()
        common = [value for value in found - {255} if self._masks_with[value] > max(self.masks / 100, 1)]
        if common and max(common) < len(common) + _WIDEST_GAP:
            # Ids that run from 0: a rare one among them is a class however small it is, and one far past them is none.
            is_near = {value: value <= max(common) + _WIDEST_GAP or value == 255 for value in self._masks_with}
            found |= {value for value in self._in_plain_masks if value <= max(common)}
            far = {value for value in found if not is_near[value]}
            found -= far if len(far) <= _MOST_THIN_VALUES else set()
        return found

    @property
    def are_photos(self) -> bool:
        """As a restored image in a column `gt` is: its commonest colours cover less than half of it."""
        return 2 * self._photos > self.masks

    @property
    def are_often_empty(self) -> bool:
        """As where most images show no defect, or no tumour."""
        return self.empty >= max(10, self.masks / 10)


def learn_mask_classes(masks: Iterable[dict[str, Any]]) -> dict[int, MaskClasses]:
    """By the position of their column."""
    learnt: dict[int, MaskClasses] = defaultdict(MaskClasses)
    for mask in masks:
        if not mask["fault"]:
            learnt[mask["column"]].add(mask)
    return dict(learnt)


def mask_faults(mask: dict[str, Any], sizes: list[list[int]], classes: set[int]) -> Iterator[str]:
    """`sizes` are those that its photo has, stored and upright."""
    if mask["fault"]:
        yield "unreadable"
        return
    if mask["size"] not in sizes and not (mask["orientation"] > 4 and mask["size"][::-1] in sizes):
        yield "of another size than the image"
    if mask["values"] == [0]:
        yield EMPTY_MASK
    if not classes.issuperset(mask["values"]):
        yield "with values that are no class, as JPEG or smooth resizing leaves"
