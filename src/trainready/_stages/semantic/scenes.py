"""Finds images of one scene: embeddings propose the pairs, and the audit's alignment confirms or refutes them.

Nothing is judged by a fixed cosine. A pair is compared with its controls, which are the same image's neighbours a few
places further down, and so show how alike merely similar pictures are in that part of the dataset.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from trainready._stages.audit.alignment import Alignment, compare_pairs
from trainready._stages.audit.backgrounds import Backgrounds
from trainready._stages.audit.descriptors import sample_of
from trainready._stages.audit.sketches import Sketches
from trainready._stages.grouping import joined
from trainready._stages.semantic.space import NONE, Nearest, Space, leaders_of

_PROPOSED = 4
_CONTROLS = slice(8, 13)
_FEWEST = 4 * _CONTROLS.stop
"""Among fewer images, the controls are of other kinds altogether, and only alignment counts."""
_STANDS_OUT, _IS_CLOSER = 0.25, 0.9
"""A pair's distance over that of its controls."""
_ALIGNED, _LOOKS_ALIGNED = 0.87, 0.7
_MOST_CROWDED = 0.1
_SAMPLE = 256
_BATCH = 1024


class ScenePairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    distance: np.ndarray
    """One minus the cosine."""
    is_confirmed: np.ndarray
    """Whether the pixels agree. Embeddings alone also pair two images of a small class that is like no other."""


class SceneSearch:
    """A search among `rows`, which rise, and of which no two are known to be copies."""

    def __init__(
        self,
        space: Space,
        sketches: Sketches,
        rows: np.ndarray,
        pool: ThreadPoolExecutor,
        backgrounds: Backgrounds | None = None,
    ) -> None:
        self._backgrounds = backgrounds
        self._space, self._sketches, self._rows, self._pool = space, sketches, rows, pool
        self._near = space.nearest(rows, rows, _CONTROLS.stop)
        self._usual = np.full(len(sketches), np.inf, np.float32)
        self._usual[rows] = self._near.distances[:, _CONTROLS].mean(axis=1, dtype=np.float32).clip(1e-3, 2)
        # Among shirts or digits, any two neighbours may align.
        self._alignment_is_reliable = self._is_crowded(sample_of(rows, _SAMPLE)).mean() <= _MOST_CROWDED

    def pairs(self) -> ScenePairs:
        """Each pair once."""
        return self._confirmed(self._rows, Nearest(*(each[:, :_PROPOSED] for each in self._near)), self._backgrounds)

    def pairs_with(self, rows: np.ndarray, others: np.ndarray) -> ScenePairs:
        """Pairs of one of the search's `rows`, which is the first, and one of `others`, which all come after them."""
        return self._confirmed(rows, self._space.nearest(rows, others, _PROPOSED), None)

    def _confirmed(self, rows: np.ndarray, near: Nearest, backgrounds: Backgrounds | None) -> ScenePairs:
        usual = np.minimum(self._usual[rows, None], self._usual[near.rows])
        at, place = np.nonzero((near.rows != rows[:, None]) & (near.distances < _IS_CLOSER * usual))
        first, second = np.sort([rows[at], near.rows[at, place]], axis=0)
        distinct = np.unique(first.astype(np.int64) << 32 | second, return_index=True)[1]
        first, second, at, place = (column[distinct] for column in (first, second, at, place))
        distance = near.distances[at, place].astype(np.float32)

        aligned = self._aligned(first, second)
        similarity, differs = aligned.similarity, aligned.differs
        stands_out = (distance < _STANDS_OUT * usual[at, place]) & (len(self._rows) >= _FEWEST)
        aligns = (similarity >= _ALIGNED) & self._alignment_is_reliable & (~differs | (len(self._rows) >= _FEWEST))
        kept = np.flatnonzero(stands_out | aligns)
        # A spot that differs is an edit between two pictures, but another thing in view where many share the scene.
        is_surely = stands_out[kept] & ~(differs[kept] & (similarity[kept] >= _LOOKS_ALIGNED))
        kept = np.concatenate([kept[is_surely], kept[~is_surely][~self._is_crowded(first[kept[~is_surely]])]])
        if backgrounds:
            # An encoder knows one object in another pose, but it too is misled by a scene that many share.
            is_doubted = ~stands_out[kept] | backgrounds.share_a_scene(first[kept], second[kept])
            doubted = kept[is_doubted & (similarity[kept] >= _LOOKS_ALIGNED)]
            refuted = doubted[backgrounds.show_other_things(first[doubted], second[doubted], aligned.maps[doubted])]
            kept = kept[~np.isin(kept, refuted)]
        return ScenePairs(first[kept], second[kept], distance[kept], similarity[kept] >= _LOOKS_ALIGNED)

    def _is_crowded(self, rows: np.ndarray) -> np.ndarray:
        """Whether each image aligns with any of its controls."""
        controls = self._near.rows[np.searchsorted(self._rows, rows), _CONTROLS]
        at, place = np.nonzero(controls != NONE)
        similarity = self._aligned(rows[at], controls[at, place]).similarity
        return np.bincount(at[similarity >= _LOOKS_ALIGNED], minlength=len(rows)) > 0

    def _aligned(self, first: np.ndarray, second: np.ndarray) -> Alignment:
        def compare(start: int) -> Alignment:
            some = slice(start, start + _BATCH)
            return compare_pairs(self._sketches[first[some]], self._sketches[second[some]])

        parts = self._pool.map(compare, range(0, max(len(first), 1), _BATCH))
        return Alignment(*map(np.concatenate, zip(*parts, strict=True)))


class Scenes(NamedTuple):
    """Arrays with an entry for each image."""

    group: np.ndarray
    """The first row among it and its likely copies."""
    partner: np.ndarray
    """Its closest likely copy, in another split if it has one there; or NONE."""
    distance: np.ndarray
    is_leak: np.ndarray


def gather_scenes(leaders: np.ndarray, pairs: ScenePairs, splits: np.ndarray, is_listed: np.ndarray) -> Scenes:
    """Join the audit's groups, given as each row's first copy, by the pairs. `splits` rise, and train is 0.

    An image that is not listed is neither trained nor evaluated on, so nothing leaks into it or out of it.
    """
    count = len(leaders)
    followers = np.flatnonzero(leaders != np.arange(count))
    first, second = np.concatenate([pairs.first, followers]), np.concatenate([pairs.second, leaders[followers]])
    distances = np.tile(np.concatenate([pairs.distance, np.zeros(len(followers), np.float32)]), 2)
    component = leaders_of(joined(leaders, pairs=[(pairs.first, pairs.second)]))
    listed, earliest, latest = np.flatnonzero(is_listed), np.full(count, count - 1), np.zeros(count, int)
    np.minimum.at(earliest, component[listed], listed)
    np.maximum.at(latest, component[listed], listed)
    earliest, latest = earliest[component], latest[component]

    ours, theirs = np.concatenate([first, second]), np.concatenate([second, first])
    order = np.lexsort((distances, (splits[ours] == splits[theirs]) | ~is_listed[theirs], ours))
    best = order[np.flatnonzero(np.diff(ours[order], prepend=-1))]
    partner, distance = np.full(count, NONE, np.int32), np.zeros(count, np.float32)
    partner[ours[best]], distance[ours[best]] = theirs[best], distances[best]
    is_leak = is_listed & (splits != 0) & (splits[earliest] != splits[latest])
    indirect = is_leak & ((splits[partner] == splits) | ~is_listed[partner])
    partner[indirect] = np.where(splits[earliest] != splits, earliest, latest)[indirect]
    return Scenes(component, partner, distance, is_leak)
