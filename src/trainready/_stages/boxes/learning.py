"""Forms an opinion on each image from the dataset's other boxes, where the user has no detector."""

from collections.abc import Callable

import numpy as np

from trainready._stages.boxes.annotated import NO_CLASS, Annotated, Boxes, areas, intersections, overlaps, suppress
from trainready._stages.boxes.classes import Classifier
from trainready._stages.boxes.detector import Detector
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.refiner import Refiner
from trainready._stages.boxes.suspicions import Opinion

STEPS = 4


def learn_opinion(
    features: Features,
    annotated: Annotated,
    rows: np.ndarray,
    folds: np.ndarray,
    is_train: np.ndarray,
    advance: Callable[[], None] = lambda: None,
) -> Opinion:
    """On these rows, from these rows. `advance` is called after each of STEPS."""
    boxes, classes = annotated.boxes[np.isin(annotated.boxes.rows, rows)], len(annotated.class_ids)
    detector = Detector(features, rows, boxes, annotated.crowds, folds)
    advance()
    refiner = Refiner(features, boxes, folds)
    advance()
    has_classes = len(np.unique(boxes.classes[boxes.classes != NO_CLASS])) > 1
    classifier = Classifier(features, boxes, classes, folds, is_train) if has_classes else None
    advance()
    opinions = []
    for batch in features.batches(rows):
        proposals = detector.propose(batch.rows, batch.patches)
        for row, patches, pixels, (proposed, heat, errors) in zip(*batch, proposals, strict=True):
            own, count = boxes.of(row), len(proposed)
            fits, once = refiner.refine(row, patches, pixels, np.concatenate([proposed, own.corners]))
            fits_once, twice = refiner.refine(row, patches, pixels, once)
            scores = np.sqrt(heat * fits_once[:count]) * np.exp(-errors)
            kept = suppress(once[:count], scores)
            named = np.full(len(kept), boxes.classes.max())
            suggested, doubts, guesses = own.classes, np.zeros(len(own)), np.full(len(own), NO_CLASS)
            if classifier:
                chances, guesses = classifier.chances(row, patches, np.concatenate([once[kept], own.corners]))
                named, guesses = chances[: len(kept)].argmax(axis=1), guesses[len(kept) :]
                suggested, doubts = classifier.doubt(row, chances[len(kept) :], own.classes)
            detected = Boxes(np.full(len(kept), row), once[kept], named, scores[kept])
            looseness = _looseness(own.corners, twice[count:], fits[count:], fits_once[count:], detected)
            relabelled = Boxes(own.rows, own.corners, suggested, doubts)
            opinions.append(
                Opinion(detected, relabelled, Boxes(own.rows, twice[count:], own.classes, looseness), guesses)
            )
    advance()
    return Opinion.join(opinions)


def _looseness(old: np.ndarray, new: np.ndarray, old_fit: np.ndarray, new_fit: np.ndarray, found: Boxes) -> np.ndarray:
    """High for a box that fits badly, would fit well some way off, and would be closer to a detection there."""
    before, after = ((overlaps(each, found.corners) ** 2 * found.scores).max(axis=1, initial=0) for each in (old, new))
    gain = (new_fit - old_fit).clip(0) * (1 - old_fit) * (1 - overlaps(old, new).diagonal())
    # In a crowd, a box is easily drawn towards its neighbour's object.
    shared = intersections(new, old) * ~np.eye(len(old), dtype=bool) / areas(new)[:, None]
    gain *= 1 - shared.max(axis=1, initial=0) / 2
    return np.asarray(np.sqrt((0.7 * gain * (1 + 2 * (after - before))).clip(0, 1)))
