"""Finds classes whose ids mean something else in one split than in train."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainready._stages.boxes.annotated import NO_CLASS, Boxes

_LEAST_BOXES = 8
_LEAST_IMAGES = 3
_SURE = 0.7


class Swap(NamedTuple):
    split: int
    given: int
    looks_like: int
    rows: np.ndarray
    """The split's images that have such a box."""


def find_swaps(boxes: Boxes, guesses: np.ndarray, splits: np.ndarray) -> Iterator[Swap]:
    """`guesses` are what train would call each box, and `splits` are the boxes' own.

    A class that is only hard fails in train too, or gives way to one that keeps its own boxes.
    """
    is_judged = (guesses != NO_CLASS) & (boxes.classes != NO_CLASS)
    in_train = _guessed(boxes, guesses, is_judged & (splits == 0))
    for split in np.unique(splits[splits > 0]).tolist():
        in_split = _guessed(boxes, guesses, is_judged & (splits == split))
        for given, counts in in_split.items():
            other, own = int(counts.argmax()), np.unique(boxes.rows[(splits == split) & (boxes.classes == given)])
            is_clear = counts[other] >= max(_SURE * counts.sum(), _LEAST_BOXES) and other != given
            is_learnt = given in in_train and in_train[given][given] >= _SURE * in_train[given].sum()
            is_held = other in in_split and in_split[other].argmax() == other
            if is_clear and is_learnt and not is_held and len(own) >= _LEAST_IMAGES:
                yield Swap(split, given, other, own)


def _guessed(boxes: Boxes, guesses: np.ndarray, among: np.ndarray) -> dict[int, np.ndarray]:
    """For each class, how often its boxes are taken for each."""
    classes, guesses, count = boxes.classes[among], guesses[among], boxes.classes.max(initial=0) + 1
    return {each: np.bincount(guesses[classes == each], minlength=count) for each in np.unique(classes).tolist()}
