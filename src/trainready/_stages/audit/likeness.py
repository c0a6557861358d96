"""Says how alike pairs of images look, against unrelated pairs of one class. It reads only their sketches.

Most of the measures survive a rotation, a shift or a change of brightness, so they suit versions, frames and tiles.
They are too weak to find such pairs among all others, and good enough to judge those that a name proposes.
"""

from functools import cached_property

import numpy as np

from trainready._stages.audit.descriptors import AS_IT_IS, describe
from trainready._stages.audit.sketches import Sketches
from trainready._stages.audit.tables import SKETCH_SIDE

_CONTROLS = 400
_FEWEST_CONTROLS = 16
_PAIRS_AT_ONCE = 1 << 14
_CENTRED = np.arange(SKETCH_SIDE) - (SKETCH_SIDE - 1) / 2
_DISC = np.flatnonzero(np.hypot(_CENTRED[:, None], _CENTRED) < 0.38 * SKETCH_SIDE)[::2]
_MIDDLE_TINTS = [5, 6, 9, 10]
_DARK = 16


def fellows(groups: np.ndarray, rows: np.ndarray, count: int, by_group: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Seeded random pairs of `rows` that share a group. With `by_group`, a large group gives no more than a small."""
    rng, rows = np.random.default_rng(0), rows[np.argsort(groups[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(groups[rows], prepend=-2))
    sizes = np.diff(starts, append=len(rows))
    starts, sizes = starts[sizes > 1], sizes[sizes > 1]
    if not len(sizes):
        return rows[:0], rows[:0]
    chosen = (
        np.resize(rng.permutation(len(sizes)), count)
        if by_group
        else rng.choice(len(sizes), count, p=sizes / sizes.sum())
    )
    starts, sizes = starts[chosen], sizes[chosen]
    first = rng.integers(sizes)
    return rows[starts + first], rows[starts + (first + rng.integers(1, sizes)) % sizes]


class Likeness:
    """`rows` are the images that have a sketch. `classes` has a number from -1 up for each image."""

    def __init__(self, sketches: Sketches, classes: np.ndarray, rows: np.ndarray) -> None:
        self._sketches, self._classes, self._rows = sketches, classes, rows

    def can_judge(self, groups: np.ndarray) -> bool:
        """Whether enough pairs of one class lie in different groups."""
        return len(self._controls_for(groups)) >= _FEWEST_CONTROLS

    def ranks(self, groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair, the share of those pairs that look more alike than it does. It is about 0.5 by chance."""
        controls = self._controls_for(groups)

        def combined(distances: np.ndarray) -> np.ndarray:
            ranks = [_rank(own, among) for own, among in zip(distances.T, controls.T, strict=True)]
            product: np.ndarray = np.prod(np.array(ranks) + 1 / len(controls), axis=0)
            return product

        return _rank(combined(self._distances(first, second)), combined(controls))

    def _controls_for(self, groups: np.ndarray) -> np.ndarray:
        first, second, distances = self._controls
        unrelated: np.ndarray = distances[(groups[first] != groups[second]) | (groups[first] < 0)]
        return unrelated

    @cached_property
    def _controls(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = fellows(self._classes, self._rows, _CONTROLS)
        return first, second, self._distances(first, second)

    def _distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A row for each pair, and a column for each measure."""
        found = []
        for start in range(0, max(len(first), 1), _PAIRS_AT_ONCE):
            ends = np.stack([first[start : start + _PAIRS_AT_ONCE], second[start : start + _PAIRS_AT_ONCE]])
            rows, places = np.unique(ends, return_inverse=True)
            ours, theirs = places.reshape(2, -1)
            measures = _measures(self._sketches[rows])
            found.append(np.stack([np.abs(each[ours] - each[theirs]).sum(axis=1) for each in measures], axis=1))
        return np.concatenate(found)


def _measures(sketches: np.ndarray) -> list[np.ndarray]:
    """The tones in the middle, as they are and at one brightness; the colours there and all over; and the layout."""
    count = len(sketches)
    tones = np.sort(sketches["grey"].reshape(count, SKETCH_SIDE**2)[:, _DISC], kind="stable")[:, 9::19]
    tones = tones.astype(np.float32)
    brightness = tones.mean(axis=1, keepdims=True) + _DARK
    tints = sketches["tint"].reshape(count, 2, 16) / brightness[..., None]
    colours = (np.hstack(list(np.sort(each).transpose(1, 0, 2))) for each in (tints[..., _MIDDLE_TINTS], tints))
    return [tones, tones / brightness, *colours, describe(sketches["grey"], AS_IT_IS)[:, 0].astype(np.int16)]


def _rank(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Ties count half, so a measure that is the same for all, as colour is in grey images, says nothing."""
    ordered = np.sort(among)
    ranks: np.ndarray = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * len(ordered))
    return ranks
