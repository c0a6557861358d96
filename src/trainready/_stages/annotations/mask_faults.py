"""What can be wrong with a mask. Each fault is a phrase that follows a count of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from trainready._annotations.columns import MaskForm
from trainready._annotations.masks import MaskForms
from trainready._annotations.photos import have_same_aspect

UNREADABLE = "unreadable"
OTHER_SIZE = "of another size than the image"
OTHER_SHAPE = "of another shape than the image"
EMPTY = "empty"
BLENDED = "with values that are no class, as JPEG or smooth resizing leaves"
LOSSES = (UNREADABLE, OTHER_SHAPE)
UNFIXED = (*LOSSES, EMPTY, BLENDED)

_LEAST_INNER_SHARE = 0.02
_MOST_THIN_VALUES = 2
_WIDEST_GAP = 20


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


def settle_mask_forms(masks: Iterable[dict[str, Any]], columns: int) -> list[MaskForm]:
    """By the position of their column."""
    found = [MaskForms() for _ in range(columns)]
    for mask in masks if columns else ():
        if not mask["fault"]:
            found[mask["column"]].add(mask["values"], mask["colours"])
    return [each.form for each in found]


def mask_faults(mask: dict[str, Any], sizes: list[list[int]], classes: set[int]) -> Iterator[str]:
    """`sizes` are those that its photo has, stored and upright."""
    if mask["fault"]:
        yield UNREADABLE
        return
    sizes = sizes + [size[::-1] for size in sizes if mask["orientation"] > 4]
    if mask["size"] not in sizes:
        yield OTHER_SIZE if have_same_aspect(np.array([mask["size"]]), np.array(sizes)).any() else OTHER_SHAPE
    if mask["values"] == [0]:
        yield EMPTY
    if not classes.issuperset(mask["values"]):
        yield BLENDED
