"""Separates copies from pictures that only share a background, which fills their sketches and says nothing of the rest.

Three kinds of pair are decoded again and compared closely: those in a scene that many pictures share, as under a fixed
camera; those on a plain background; and those whose boxes don't land on each other. Boxes only say where to look, since
a copy may have been annotated twice. All other pairs are left alone: two shots of one shelf differ in any close look.
"""

from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np

from trainready._stages.audit.closeups import Closeups, ImageReader
from trainready._stages.audit.descriptors import AS_IT_IS, NORM, WHOLE, describe, sample_of
from trainready._stages.audit.fine_detail import are_unmoved, measure_mismatch
from trainready._stages.audit.sketches import Sketches

BOX = np.dtype([("row", np.int32), ("category", np.int32), ("corners", np.float32, 4)])
"""Corners are shares of the upright image."""
NO_BOXES = np.empty(0, BOX)

_SAMPLE = 512
_CROWD, _SMALLEST_CROWD = 8, 3
_SAME_SCENE = 0.85
"""The cosine between the descriptors of two frames."""
_PLAIN_SHARE, _SAME_TONE = 0.4, 4
_SAME_BOX = 0.5
_MOST_BOXES = 1000
# Altered copies of real photos reach about 0.08 in a spot, and 0.17 if highlights are clipped.
_OTHER_THING, _OTHER_THING_IN_A_BOX, _OTHER_TEXTURE = 0.25, 0.1, 0.5
_OTHERWISE_THE_SAME = 0.03
_CHUNK, _LOOKS_AT_ONCE = 4096, 16


class Backgrounds:
    """Judges pairs among some `rows` of `sketches`. `boxes` are BOX records, in the order of their rows."""

    def __init__(
        self, sketches: Sketches, rows: np.ndarray, read: ImageReader, boxes: np.ndarray, pool: ThreadPoolExecutor
    ) -> None:
        self._sketches, self._pool, self._closeups = sketches, pool, Closeups(read, sketches.folder, pool)
        self._boxes, self._box_starts = boxes, np.searchsorted(boxes["row"], np.arange(len(sketches) + 1))
        self._sample = _descriptors(sketches[sample_of(rows, _SAMPLE)])

    def close(self) -> None:
        self._closeups.close()

    def share_a_scene(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether either picture of each pair has a scene that many others have too."""
        return self._kinds(first, second)[0]

    def show_other_things(self, first: np.ndarray, second: np.ndarray, maps: np.ndarray) -> np.ndarray:
        """Which of these pairs, whose sketches agree through `maps`, are no copies. Not for the pool's own threads."""
        shares_scene, is_plain, has_detail = self._kinds(first, second)
        is_doubted = shares_scene | is_plain
        if len(self._boxes):
            for pair in np.flatnonzero(are_unmoved(maps) & has_detail & ~is_doubted):
                is_doubted[pair] = len(self._unmatched_boxes(first[pair], second[pair], maps[pair])) > 0
        doubted = np.flatnonzero(is_doubted & has_detail)
        self._closeups.fetch(np.concatenate([first[doubted], second[doubted]]))
        differ = np.zeros(len(first), bool)

        def look(start: int) -> None:
            for at in doubted[start : start + _LOOKS_AT_ONCE]:
                differ[at] = self._differ(first[at], second[at], maps[at], shares_scene[at], is_plain[at])

        list(self._pool.map(look, range(0, len(doubted), _LOOKS_AT_ONCE)))
        return differ

    def _differ(self, first: int, second: int, mapping: np.ndarray, shares_scene: bool, is_plain: bool) -> bool:
        mismatch = measure_mismatch(self._closeups[first], self._closeups[second], mapping)
        if shares_scene and mismatch.spots.max() > _OTHER_THING:
            return True
        if is_plain and mismatch.within_outline > _OTHER_TEXTURE:
            return True
        if mismatch.overall > _OTHERWISE_THE_SAME:
            return False
        side = len(mismatch.spots)
        return any(
            mismatch.spots[top : bottom + 1, left : right + 1].max(initial=0) > _OTHER_THING_IN_A_BOX
            for left, top, right, bottom in (self._unmatched_boxes(first, second, mapping) * side).astype(int)
        )

    def _kinds(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair: whether it is in a shared scene, is on a plain background, and has more than its sketches."""
        rows, places = np.unique(np.stack([first, second]), return_inverse=True)
        in_crowd, is_plain, is_small = np.empty((3, len(rows)), bool)
        crowd = min(_CROWD, max(len(self._sample) // 2, _SMALLEST_CROWD))

        def sort(start: int) -> None:
            some = slice(start, start + _CHUNK)
            sketches = self._sketches[rows[some]]
            products = faiss.pairwise_distances(_descriptors(sketches), self._sample, faiss.METRIC_INNER_PRODUCT)
            alike = products >= _SAME_SCENE * NORM**2
            in_crowd[some], is_plain[some] = alike.sum(axis=1) > crowd, _is_plain(sketches["grey"])
            is_small[some] = sketches["is_small"]

        list(self._pool.map(sort, range(0, len(rows), _CHUNK)))
        ours, theirs = places.reshape(2, -1)
        return (
            in_crowd[ours] | in_crowd[theirs],
            is_plain[ours] | is_plain[theirs],
            ~(is_small[ours] | is_small[theirs]),
        )

    def _unmatched_boxes(self, first: int, second: int, mapping: np.ndarray) -> np.ndarray:
        """The boxes of either picture on which the other has none of their class, as corners in the second."""
        ours, theirs = (self._boxes[slice(*self._box_starts[row : row + 2])][:_MOST_BOXES] for row in (first, second))
        if not len(ours) and not len(theirs):
            return NO_BOXES["corners"]
        back = np.linalg.inv(mapping)
        points = (2 * ours["corners"][:, [[0, 1], [2, 1], [2, 3], [0, 3]]] - 1) @ back[:2, :2].T + back[:2, 2]
        moved = np.hstack([points.min(axis=1), points.max(axis=1)]) / 2 + 0.5
        moved, still = (np.nan_to_num(each).clip(0, 1) for each in (moved, theirs["corners"]))
        shared = _areas(np.maximum(moved[:, None, :2], still[:, :2]), np.minimum(moved[:, None, 2:], still[:, 2:]))
        joint = _areas(moved[:, None, :2], moved[:, None, 2:]) + _areas(still[:, :2], still[:, 2:]) - shared
        lands = (shared >= _SAME_BOX * joint) & (ours["category"][:, None] == theirs["category"])
        return np.vstack([moved[~lands.any(axis=1)], still[~lands.any(axis=0)]])


def _descriptors(sketches: np.ndarray) -> np.ndarray:
    return describe(sketches["grey"], AS_IT_IS)[:, WHOLE].astype(np.float32)


def _is_plain(grey: np.ndarray) -> np.ndarray:
    """Whether the tone of each sketch's border covers much of it."""
    border = np.median(np.hstack([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]]), axis=1).astype(np.int16)
    return (np.abs(grey - border[:, None, None]) <= _SAME_TONE).mean(axis=(1, 2)) >= _PLAIN_SHARE


def _areas(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (high - low).clip(0).prod(axis=-1)
