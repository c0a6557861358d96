"""Detects whether a split's boxes lie on objects at all and, if not, which other reading of their numbers would.

Nothing is trained for this, since a network would learn a fault that every box has.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from trainready._stages.boxes.annotated import Boxes, overlaps

Fit = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""For an image's row and some corners: how well each lies on an object, as a share and as a margin.

The share is 0.5 by chance, and 1 at best. The margin only ranks.
"""

_SAMPLES = (15, 30, 60, 120)
"""The numbers of images at which the test is made."""
_BOXES_OF_AN_IMAGE = 8
_LEAST_BOXES = 20
_LEAST_FIT = 0.67
_CLEARLY_BETTER = 0.12
_LARGEST_SIDE = 0.9


class Reading(NamedTuple):
    """A common mistake in a box's four numbers."""

    clause: str
    order: str | None = None
    """The `box_format`, less its unit, of a source with that mistake."""


class Misplaced(NamedTuple):
    rows: np.ndarray
    """The images that were tried, worst first."""
    better_if: str | None
    """The reading under which the boxes fit, as a clause."""
    order: str | None


def find_misplaced(
    rows: np.ndarray,
    boxes: Boxes,
    sizes: np.ndarray,
    fit: Fit,
    measure: Callable[[np.ndarray], None] = lambda rows: None,
) -> Misplaced | None:
    """`rows` are one split's. A fault is reported only where it is beyond the chance of the whole sample.

    Boxes that clearly fit need only the first few images, so `measure` is told each time which ones `fit` must know.
    """
    # A box of the whole picture fits any picture.
    boxes = boxes[(boxes.corners[:, 2:] - boxes.corners[:, :2]).min(axis=1) < _LARGEST_SIDE]
    random = np.random.default_rng(0)
    rows = random.permutation(rows[np.isin(rows, boxes.rows)])[: _SAMPLES[-1]]
    chosen = [random.permutation(boxes.of(row).corners)[:_BOXES_OF_AN_IMAGE] for row in rows]
    counts = {min(count, len(rows)) for count in _SAMPLES if sum(map(len, chosen[:count])) >= _LEAST_BOXES}
    if not counts:
        return None
    for count in sorted(counts):
        measure(rows[:count])
        shares, leads = _fits(rows[:count], chosen[:count], boxes, sizes, fit)
        as_read, *others = np.hstack(shares)
        best = int(np.argmax([each.mean() for each in others]))
        is_paired = not len(leads) or _at_least(leads > 0) > _LEAST_FIT
        if is_paired and _at_least(as_read) > _LEAST_FIT and _at_least(as_read - others[best]) > -_CLEARLY_BETTER:
            return None
    is_misread = _at_most(as_read - others[best]) < -_CLEARLY_BETTER and others[best].mean() > _LEAST_FIT
    if not (is_misread or is_mispaired(leads) or _at_most(as_read) < _LEAST_FIT):
        return None
    worst_first = rows[np.argsort([each[0].mean() for each in shares], kind="stable")]
    reading, _ = list(_readings(chosen[0], sizes[rows[0]]))[best]
    return Misplaced(worst_first, *reading) if is_misread else Misplaced(worst_first, None, None)


def _fits(
    rows: np.ndarray, chosen: list[np.ndarray], boxes: Boxes, sizes: np.ndarray, fit: Fit
) -> tuple[list[np.ndarray], np.ndarray]:
    """The shares of each image's chosen boxes, as read and under each other reading; and `is_mispaired`'s leads."""
    shares, leads = [], []
    for place, (row, own) in enumerate(zip(rows.tolist(), chosen, strict=True)):
        readings, strangers = [corners for _, corners in _readings(own, sizes[row])], chosen[place - 1]
        share, margin = fit(row, np.concatenate([own, *readings, strangers]).clip(0, 1))
        shares.append(share[: -len(strangers)].reshape(-1, len(own)))
        # Where objects are always in the middle, another image's boxes lie on them too, only less well.
        if overlaps(strangers, boxes.of(row).corners).max(axis=1).mean() < 0.7:
            leads.append(margin[: len(own)].mean() - margin[-len(strangers) :].mean())
    return shares, np.array(leads)


def is_mispaired(leads: np.ndarray) -> bool:
    """`leads` say how much better each image's own annotation fits it than another image's does."""
    return len(leads) >= _LEAST_BOXES and _at_most((1 + np.sign(leads)) / 2) < _LEAST_FIT


def fit_to(predicted: Boxes) -> Fit:
    def fit(row: int, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best = overlaps(corners, predicted.of(row).corners).max(axis=1, initial=0)
        return (1 + (best >= 0.5)) / 2, best

    return fit


def _at_most(values: np.ndarray) -> float:
    """An upper bound of their mean."""
    return float(values.mean() + 1.5 * values.std() / np.sqrt(len(values)))


def _at_least(values: np.ndarray) -> float:
    return -_at_most(-values.astype(float))


def _readings(corners: np.ndarray, size: np.ndarray) -> Iterator[tuple[Reading, np.ndarray]]:
    """Where the boxes would lie if each common mistake were undone."""
    start, end, sides = corners[:, :2], corners[:, 2:], corners[:, 2:] - corners[:, :2]
    swapped, half = Reading("x and y are swapped", "yxyx"), np.tile(sides, 2) / 2
    yield swapped, corners[:, [1, 0, 3, 2]]
    # The same, of numbers that were in pixels.
    yield swapped, (corners * np.tile(size, 2))[:, [1, 0, 3, 2]] / np.tile(size, 2)
    yield Reading("what was read as the top left corner is the centre", "cxcywh"), corners - half
    yield Reading("what was read as the centre is the top left corner", "xywh"), corners + half
    far_corner = np.maximum(sides, start)
    yield Reading("what was read as width and height is the far corner", "xyxy"), np.hstack([start, far_corner])
    yield Reading("what was read as the far corner is width and height", "xywh"), np.hstack([start, start + end])
    yield Reading("y counts from the bottom"), corners[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
    yield Reading("the images are mirrored"), corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
