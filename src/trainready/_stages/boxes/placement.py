"""Tells whether a split's boxes lie on objects at all and, if not, which other reading of their numbers would.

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

_SAMPLED_IMAGES = 120
_BOXES_OF_AN_IMAGE = 8
_LEAST_BOXES = 20
_LEAST_FIT = 0.67
_CLEARLY_BETTER = 0.12
_LARGEST_SIDE = 0.9


class Misplaced(NamedTuple):
    rows: np.ndarray
    """The images that were tried, worst first."""
    better_if: str | None
    """The reading under which the boxes fit, as a clause."""


def find_misplaced(rows: np.ndarray, boxes: Boxes, sizes: np.ndarray, fit: Fit) -> Misplaced | None:
    """`rows` are one split's. A fault is told only where it is beyond the chance of the sample."""
    # A box of the whole picture fits any picture.
    boxes = boxes[(boxes.corners[:, 2:] - boxes.corners[:, :2]).min(axis=1) < _LARGEST_SIDE]
    random = np.random.default_rng(0)
    rows = random.permutation(rows[np.isin(rows, boxes.rows)])[:_SAMPLED_IMAGES]
    chosen = [random.permutation(boxes.of(row).corners)[:_BOXES_OF_AN_IMAGE] for row in rows]
    if sum(map(len, chosen)) < _LEAST_BOXES:
        return None
    shares, leads = [], []
    for place, (row, own) in enumerate(zip(rows.tolist(), chosen, strict=True)):
        readings, strangers = dict(_readings(own, sizes[row])), chosen[place - 1]
        share, margin = fit(row, np.concatenate([own, *readings.values(), strangers]).clip(0, 1))
        shares.append(share[: -len(strangers)].reshape(-1, len(own)))
        # Where objects are always in the middle, another image's boxes lie on them too, only less well.
        if overlaps(strangers, boxes.of(row).corners).max(axis=1).mean() < 0.7:
            leads.append(margin[: len(own)].mean() - margin[-len(strangers) :].mean())
    as_read, *others = np.hstack(shares)
    best = int(np.argmax([each.mean() for each in others]))
    is_misread = _at_most(as_read - others[best]) < -_CLEARLY_BETTER and others[best].mean() > _LEAST_FIT
    if not (is_misread or is_mispaired(np.array(leads)) or _at_most(as_read) < _LEAST_FIT):
        return None
    order = np.argsort([each[0].mean() for each in shares], kind="stable")
    return Misplaced(rows[order], list(readings)[best].strip() if is_misread else None)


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


def _readings(corners: np.ndarray, size: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Where the boxes would lie if each common mistake were undone."""
    start, end, sides = corners[:, :2], corners[:, 2:], corners[:, 2:] - corners[:, :2]
    yield "x and y are swapped", corners[:, [1, 0, 3, 2]]
    # The same, of numbers that were in pixels.
    yield "x and y are swapped ", (corners * np.tile(size, 2))[:, [1, 0, 3, 2]] / np.tile(size, 2)
    yield "what was read as the top left corner is the centre", corners - np.tile(sides, 2) / 2
    yield "what was read as the centre is the top left corner", corners + np.tile(sides, 2) / 2
    yield "what was read as width and height is the far corner", np.hstack([start, np.maximum(sides, start)])
    yield "what was read as the far corner is width and height", np.hstack([start, start + end])
    yield "y counts from the bottom", corners[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
    yield "the images are mirrored", corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
