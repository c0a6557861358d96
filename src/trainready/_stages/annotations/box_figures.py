"""How many boxes an image has, how large they are and where they lie, and the input size that they call for."""

from collections.abc import Iterator

import numpy as np

from trainready._annotations.objects import Objects
from trainready._annotations.shapes import box_areas
from trainready._findings import Finding
from trainready._stages.annotations.result import DETECTOR_SIZE, LEAST_SIDE, PLACES, AnnotatedSplit

_STEPS = 12
_STRIDE = 32
"""Detectors take sides that are multiples of this."""
_LEAST_INPUT, _MOST_INPUT = 320, 8192
_USUAL_INPUTS = (320, 416, 512, 640, 800, 1024, 1280)
_SHARE = 0.95


def summed(counts: list[int], bins: np.ndarray, length: int) -> list[int]:
    return list((np.bincount(bins, minlength=length) + (counts or 0)).tolist())


def count_boxes(split: AnnotatedSplit, valid: Objects, sizes: np.ndarray, is_known: np.ndarray) -> None:
    def steps(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.log2(values.clip(1, 2 ** (_STEPS - 1))), int)

    counts, own = np.bincount(valid.rows, minlength=len(sizes))[is_known], sizes[valid.rows]
    split.images_by_box_count = summed(split.images_by_box_count, steps(2 * counts), _STEPS)
    sides = np.sqrt(box_areas(valid.boxes)) * DETECTOR_SIZE / own.max(axis=1)
    split.box_sides = summed(split.box_sides, steps(sides), _STEPS)
    cells = ((valid.boxes[:, :2] + valid.boxes[:, 2:]) / 2 / own * PLACES).astype(int).clip(0, PLACES - 1)
    split.box_places = summed(split.box_places, cells @ [1, PLACES], PLACES**2)


class InputSizes:
    """A detector scales an image's longer side to its input size, and pads the other."""

    def __init__(self) -> None:
        # Each counts boxes by the least input size, in strides, at which they are large enough.
        self._needed = np.zeros(_MOST_INPUT // _STRIDE + 1, int)
        self._useful = self._needed.copy()
        """Enlarging an image adds no detail, so here no box needs more than its image's own size."""

    def add(self, valid: Objects, sizes: np.ndarray) -> None:
        boxes, longer = valid.boxes[~valid.is_crowd], sizes[valid.rows[~valid.is_crowd]].max(axis=1)
        needed = LEAST_SIDE * longer / (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
        for counts, values in ((self._needed, needed), (self._useful, np.minimum(needed, longer))):
            counts += np.bincount(np.ceil(values.clip(0, _MOST_INPUT) / _STRIDE).astype(int), minlength=len(counts))

    @property
    def advised(self) -> int | None:
        if not (total := self._useful.sum()):
            return None
        return max(int(np.searchsorted(self._useful.cumsum(), _SHARE * total)) * _STRIDE, _LEAST_INPUT)

    def small_boxes(self) -> dict[int, int]:
        sizes = sorted({*_USUAL_INPUTS, self.advised}) if self.advised else []
        return {size: int(self._needed[size // _STRIDE + 1 :].sum()) for size in sizes}

    def findings(self) -> Iterator[Finding]:
        if size := self.advised:
            small, total = self.small_boxes(), self._needed.sum()
            message = f"With the longer side scaled to {size:,} px, {1 - small[size] / total:.0%} of the boxes are at "
            message += f"least {LEAST_SIDE} px wide and high"
            message += (
                "." if size == DETECTOR_SIZE else f"; at {DETECTOR_SIZE} px, {1 - small[DETECTOR_SIZE] / total:.0%}."
            )
            remedy = f"Give a detector an input size of {size:,} px or more"
            remedy += ", or cut the images into tiles." if size > max(_USUAL_INPUTS) else "."
            yield Finding("detector_input_size", "info", small[size], message, remedy)
