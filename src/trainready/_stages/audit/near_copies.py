"""Finds pairs of near copies: descriptors propose, and alignment decides."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainready._stages.audit.alignment import CHUNK, compare
from trainready._stages.audit.backgrounds import Backgrounds
from trainready._stages.audit.descriptors import (
    ALTERED,
    AS_IT_IS,
    LENGTH,
    NORM,
    ROTATIONS,
    VIEWS,
    WHOLE,
    LookAlikes,
    closest_views,
    describe,
    sample_of,
)
from trainready._stages.audit.neighbours import SAMPLE_SIZE, Neighbours
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.sketches import Sketches

_NEIGHBOURS = 4
_CANDIDATES = 4
_FARTHEST = 2 * (1 - 0.8) * NORM**2
"""The squared distance at a cosine of 0.8."""
_SMALL_STRICTNESS = 2
_CHUNK = 256
_LARGEST_BATCH = 16_384
_QUERY = np.dtype([("vector", np.int8, LENGTH), ("row", np.int32), ("reach", np.uint16), ("view", np.uint8)])
_NO_ENTRY = np.iinfo(np.int64).max


class Pairs(NamedTuple):
    """Pairs of images, by position. Where one is a crop, it is the second."""

    first: np.ndarray
    second: np.ndarray
    similarity: np.ndarray
    mirrored: np.ndarray
    cropped: np.ndarray
    rotated: np.ndarray
    maps: np.ndarray
    """From the second to the first."""

    def take(self, which: np.ndarray) -> "Pairs":
        return Pairs(*(column[which] for column in self))

    def distinct(self) -> "Pairs":
        """Each pair once, at its highest similarity."""
        return self.take(_first_of_each_pair(self.first, self.second, -self.similarity))

    @staticmethod
    def joined(parts: "list[Pairs]") -> "Pairs":
        kinds = (np.int32, np.int32, np.float32, bool, bool, bool, np.dtype((np.float32, (3, 3))))
        empty = Pairs(*(np.empty(0, kind) for kind in kinds))
        return Pairs(*(np.concatenate(columns, dtype=columns[0].dtype) for columns in zip(empty, *parts, strict=True)))


class NearSearch:
    """A search among some rows of `sketches`. Pictures are named by their positions there throughout."""

    def __init__(
        self,
        sketches: Sketches,
        rows: np.ndarray,
        threshold: float,
        pool: WorkerPool,
        backgrounds: Backgrounds | None,
    ) -> None:
        self._backgrounds = backgrounds
        self._sketches, self._rows, self._threshold, self._pool = sketches, rows, threshold, pool
        self._look_alikes = pool.submit(LookAlikes, sketches, rows).result()
        self._strictness = np.ones(len(sketches), np.float32)
        self._is_free = np.ones(len(sketches), bool)
        """Whether a picture may have been cropped or rotated."""

    def pairs(self, among: np.ndarray | None = None) -> Pairs:
        """The closest few copies of each picture, so that a crowd of copies never costs its square."""
        rows = self._rows if among is None else among
        if len(rows) < 2:
            return Pairs.joined([])
        shortlists = self._shortlists(rows)
        return self._in_chunks(lambda copies: self._verify(*shortlists.pairs(copies)), shortlists.listed())

    def copies_of(self, leaders: np.ndarray, others: np.ndarray) -> Pairs:
        """Which of these pairs are copies, each tried in the view and the direction that suits it best."""
        return self._in_chunks(self._verify_best_view, leaders, others)

    def _describe(self, rows: np.ndarray) -> np.ndarray:
        """Each picture's descriptors, with zeros for a view that is not to be tried. This also sets its strictness."""
        sketches, descriptors = self._sketches[rows], np.zeros((len(rows), len(VIEWS), LENGTH), np.int8)
        descriptors[:, AS_IT_IS] = describe(sketches["grey"], AS_IT_IS)
        strictness, is_small = self._look_alikes.strictness(descriptors[:, WHOLE]), sketches["is_small"]
        # Between small look-alikes, a crop looks like any other picture.
        is_free = ~is_small | (np.maximum(strictness, self._look_alikes.usual_strictness) < _SMALL_STRICTNESS)
        self._strictness[rows] = np.where(is_free, strictness, np.maximum(strictness, _SMALL_STRICTNESS))
        self._is_free[rows] = is_free
        descriptors[is_free, ALTERED] = describe(sketches["grey"][is_free], ALTERED)
        # A blank picture has nothing to be recognised by.
        descriptors[np.abs(descriptors[:, WHOLE]).max(axis=1) <= NORM // 10] = 0
        return descriptors

    def _shortlists(self, rows: np.ndarray) -> "_Shortlists":
        def add(start: int) -> None:
            batch = rows[start : start + batch_size]
            descriptors = np.concatenate(
                [self._describe(some) for some in np.split(batch, range(_CHUNK, len(batch), _CHUNK))]
            )
            pictures, views = np.nonzero(descriptors.any(axis=2))
            queries = np.empty(len(views), _QUERY)
            queries["vector"], queries["row"], queries["view"] = descriptors[pictures, views], batch[pictures], views
            # Few copies are both rotated and cropped, so a rotated view must fit more closely.
            queries["reach"] = (
                np.where(ROTATIONS[views], _FARTHEST / 2, _FARTHEST) / self._strictness[queries["row"]] ** 1.3
            )
            neighbours.add(queries[views == WHOLE], queries, start)

        sample = describe(self._sketches[sample_of(rows, SAMPLE_SIZE)]["grey"], AS_IT_IS)[:, WHOLE]
        neighbours = self._pool.submit(Neighbours, sample, len(rows), _NEIGHBOURS, self._sketches.folder).result()
        # Each cell is read back with one system call for each batch, so batches are few.
        batch_size = min(max(len(rows) // 16, 2 * _CHUNK), _LARGEST_BATCH)
        list(self._pool.map(add, range(0, len(rows), batch_size)))
        shortlists = _Shortlists(len(self._sketches))
        neighbours.search(shortlists.offer, self._pool)
        return shortlists

    def _in_chunks(self, verify: Callable[..., Pairs], *columns: np.ndarray) -> Pairs:
        starts = range(0, len(columns[0]), CHUNK)
        chunks = ([column[start : start + CHUNK] for start in starts] for column in columns)
        pairs = Pairs.joined(list(self._pool.map(verify, *chunks)))
        if not self._backgrounds:
            return pairs
        return pairs.take(~self._backgrounds.show_other_things(pairs.first, pairs.second, pairs.maps))

    def _verify_best_view(self, leaders: np.ndarray, others: np.ndarray) -> Pairs:
        swapped, views, distances = closest_views(self._describe(leaders), self._describe(others))
        close = distances <= _FARTHEST
        sources, copies = np.where(swapped, others, leaders), np.where(swapped, leaders, others)
        return self._verify(sources[close], copies[close], views[close])

    def _verify(self, sources: np.ndarray, copies: np.ndarray, views: np.ndarray) -> Pairs:
        found = []
        for start in range(0, len(views), CHUNK):
            first, second, view = (column[start : start + CHUNK] for column in (sources, copies, views))
            strictness = np.maximum(self._strictness[first], self._strictness[second])
            least, is_free = 1 - (1 - self._threshold) / strictness, self._is_free[first] & self._is_free[second]
            ours, theirs = self._sketches[first], self._sketches[second]
            result = self._pool.outside_the_gil(compare, ours, theirs, view, least, is_free)
            similarity = (1 - (1 - result.similarity) * strictness).round(3)
            first, second = np.where(result.shows_more, (second, first), (first, second))
            swapped = result.shows_more & (result.similarity > 0)
            result.maps[swapped] = np.linalg.inv(result.maps[swapped])
            pairs = Pairs(first, second, similarity, result.mirrored, result.cropped, result.rotated, result.maps)
            found.append(pairs.take((similarity >= np.float32(self._threshold)) & ~result.differs))
        return Pairs.joined(found)


class _Shortlists:
    """For each picture, the few views of others that it most resembles. They are the same in any order of offers."""

    def __init__(self, count: int) -> None:
        # An entry packs a distance, a source and its view, so that the least is the closest.
        self._entries = np.full((count, _CANDIDATES + 1), _NO_ENTRY)
        self._lock = threading.Lock()

    def offer(self, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> None:
        """Each query's finds are together, closest first."""
        is_other = queries["row"] != found["row"]
        sources, views, copies = queries["row"][is_other], queries["view"][is_other], found["row"][is_other]
        closeness = distances[is_other].astype(np.int64) << 40
        entries = closeness | sources.astype(np.int64) << 8 | views
        order = np.lexsort((entries, copies))
        ranks = _ranks(copies[order])
        # In a crowd of copies, all point at the same few, and none may be pointed at in turn.
        whole = np.flatnonzero(views == WHOLE)
        own_best = whole[_ranks(sources[whole]) == 0]
        with self._lock:
            self._entries[sources[own_best], -1] = closeness[own_best] | copies[own_best].astype(np.int64) << 8 | WHOLE
            rows = copies[order[ranks == 0]]
            offered = np.full((len(rows), _CANDIDATES), _NO_ENTRY)
            is_kept = ranks < _CANDIDATES
            offered[((ranks == 0).cumsum() - 1)[is_kept], ranks[is_kept]] = entries[order[is_kept]]
            self._entries[rows, :-1] = np.sort(np.hstack([self._entries[rows, :-1], offered]))[:, :_CANDIDATES]

    def listed(self) -> np.ndarray:
        """The pictures that resemble any."""
        return np.flatnonzero(self._entries.min(axis=1) != _NO_ENTRY).astype(np.int32)

    def pairs(self, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sources, copies and views to compare. Over all calls, two pictures meet once, in their closest view."""
        rows, places = np.nonzero(self._entries[copies] != _NO_ENTRY)
        copies, entries = copies[rows], self._entries[copies[rows], places]
        sources = (entries >> 8).astype(np.int32)
        theirs = self._entries[sources]
        is_beaten = (((theirs >> 8).astype(np.int32) == copies[:, None]) & (theirs < entries[:, None])).any(axis=1)
        chosen = _first_of_each_pair(sources, copies, entries)
        chosen = chosen[~is_beaten[chosen]]
        return sources[chosen], copies[chosen], entries[chosen] & 0xFF


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Each sorted key's position among its equals."""
    positions = np.arange(len(keys))
    return positions - np.maximum.accumulate(np.where(np.diff(keys, prepend=-1) != 0, positions, 0))


def _first_of_each_pair(first: np.ndarray, second: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The position of the cheapest entry for each pair, whichever way round it is named."""
    keys = np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
    order = np.lexsort((cost, keys))
    return order[_ranks(keys[order]) == 0]
