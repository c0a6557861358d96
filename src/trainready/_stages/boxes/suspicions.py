"""Compares a detector's opinion with the boxes, and ranks where they disagree."""

from typing import NamedTuple

import numpy as np

from trainready._stages.boxes.annotated import NO_CLASS, Boxes, areas, intersections, overlaps, suppress
from trainready._stages.boxes.result import Kind

_FLAGGED_FROM = 0.5
_RANKED_FROM = 0.05
_SAME_OBJECT = 0.5
_OTHER_OBJECT = 0.3


class Opinion(NamedTuple):
    """On one image, or on many. All but the first have an item for each annotated box."""

    detected: Boxes
    relabelled: Boxes
    """With the likeliest other class. The score is how suspect its own is."""
    moved: Boxes
    """Where it would fit best. The score is how suspect its own place is."""
    guesses: np.ndarray
    """The class that it would have in train, or NO_CLASS."""

    @classmethod
    def join(cls, opinions: list["Opinion"]) -> "Opinion":
        detected, relabelled, moved, guesses = zip(*opinions, strict=True)
        return cls(Boxes.join(detected), Boxes.join(relabelled), Boxes.join(moved), np.concatenate(guesses))


class Suspicions(NamedTuple):
    """Of one kind, most suspect first."""

    proposed: Boxes
    existing: np.ndarray | None
    """The position of each one's annotated box."""
    is_flagged: np.ndarray


def opinion_from(predicted: Boxes, boxes: Boxes) -> Opinion:
    """Of a user's detector, on one image. A box is disputed by the predictions that fit no other box better."""
    overlap = overlaps(predicted.corners, boxes.corners)
    is_own = (overlap == overlap.max(axis=1, initial=0, keepdims=True)) & (overlap > _OTHER_OBJECT / 2)
    confidence, each = predicted.scores[:, None] * is_own, np.arange(len(boxes))
    is_same, lies_on = predicted.classes[:, None] == boxes.classes, overlap >= _SAME_OBJECT
    is_named = (predicted.classes != NO_CLASS)[:, None] & (boxes.classes != NO_CLASS)
    disputing = confidence * lies_on * is_named * ~is_same
    support = (predicted.scores[:, None] * lies_on * is_same).max(axis=0)
    others, nearest = disputing.argmax(axis=0), (confidence * overlap).argmax(axis=0)
    doubts = (disputing[others, each] - support).clip(0)
    looseness = confidence[nearest, each] * ((0.8 - overlap[nearest, each]) / 0.3).clip(0, 1)
    return Opinion(
        predicted[suppress(predicted.corners, predicted.scores)],
        Boxes(boxes.rows, boxes.corners, predicted.classes[others], doubts),
        Boxes(boxes.rows, predicted.corners[nearest], boxes.classes, looseness),
        np.where(
            (confidence * lies_on).any(axis=0), predicted.classes[(confidence * lies_on).argmax(axis=0)], NO_CLASS
        ),
    )


def find_suspicions(
    opinion: Opinion, boxes: Boxes, places: np.ndarray, crowds: Boxes
) -> tuple[dict[Kind, Suspicions], float]:
    """`places` are the positions among `boxes` that the opinion speaks of. Also gives the share that were detected."""
    missing, found = [], 0
    is_loose = opinion.moved.scores >= _FLAGGED_FROM
    for row in np.unique(opinion.detected.rows).tolist():
        detected, own, span = opinion.detected.of(row), boxes.of(row).corners, opinion.moved.span(row)
        found += int((overlaps(detected.corners, own).max(axis=0) >= _SAME_OBJECT).sum())
        # An object whose box is to be moved onto it needs no second one.
        taken = np.concatenate([own, opinion.moved.corners[span][is_loose[span]]])
        missing.append(_unboxed(detected, taken, crowds.of(row).corners))
    share = found / max(len(places), 1)
    ranked: dict[Kind, Suspicions] = {
        # A detector that finds nearly every box is believed at lower scores than one that finds half.
        "missing_box": _ranked(Boxes.join(missing), None, 0.8 - 0.4 * share),
        "wrong_class": _ranked(opinion.relabelled, places),
        "loose_box": _ranked(opinion.moved, places),
    }
    return ranked, share


def _unboxed(detected: Boxes, boxes: np.ndarray, crowds: np.ndarray) -> Boxes:
    """One that lies within a box, or around one, may be only a part of an object or several of them."""
    corners, own_areas = detected.corners, areas(detected.corners)[:, None]
    nested = (intersections(corners, boxes) / np.minimum(own_areas, areas(boxes))).max(axis=1, initial=0)
    is_free = overlaps(corners, boxes).max(axis=1, initial=0) < _OTHER_OBJECT
    is_free &= (intersections(corners, crowds) / own_areas).max(axis=1, initial=0) < 0.5
    return Boxes(detected.rows, corners, detected.classes, detected.scores * np.sqrt(1 - nested / 2))[is_free]


def _ranked(proposed: Boxes, places: np.ndarray | None, flagged_from: float = _FLAGGED_FROM) -> Suspicions:
    order = np.argsort(-proposed.scores, kind="stable")[: (proposed.scores >= _RANKED_FROM).sum()]
    ranked = proposed[order]
    return Suspicions(ranked, None if places is None else places[order], ranked.scores >= flagged_from)
