"""Finds versions of one picture: rotated, sheared, cropped, mirrored or recoloured copies, and tiles that overlap.

Embeddings propose the pairs, and `overlay` compares their pixels. An image may have any number of versions, so once its
nearest neighbours are joined, each group is compared with the groups that are nearest to its mean.
"""

import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np

from trainready._stages.audit.closeups import Closeups, ImageReader
from trainready._stages.audit.descriptors import sample_of
from trainready._stages.grouping import joined
from trainready._stages.semantic.overlay import Fit, Picture, fit, prepare
from trainready._stages.semantic.scenes import ScenePairs
from trainready._stages.semantic.space import NONE, Nearest, Space, in_chunks, leaders_of

_PROPOSED, _MOST_PROPOSED = 5, 16
_MOST_PASSES = 6
_LEAST_TRIAL, _TRIAL_SHARE = 2048, 1 / 32
_FITS, _OTHER_THING = 0.15, 0.4
"""A pair's mismatch overall, and in its worst spot."""
_SAME, _NO_SPOT = 0.1, 0.2
_LEAST_DETAIL, _RICH_DETAIL = 0.04, 0.25
_TEXTURED = 0.4
"""The share of an overlap with detail. Two drawn shapes of one kind have less, and match by their outlines alone."""
_CONTROLS, _FEWEST_FITTING = 4, 2
_LEAST_CONTROLS, _CONTROL_SHARE = 8, 1 / 16
_CONTROL_FITS = 0.4
_HELD_AT_ONCE, _AT_ONCE = 20_000, 256


class Pictures:
    """`fetch` some rows, then index it by one of them, from any thread. Each is prepared once, and kept on disk."""

    def __init__(self, read: ImageReader, aspects: np.ndarray, folder: Path | None, pool: ThreadPoolExecutor) -> None:
        self._read, self._aspects, self._folder, self._pool = read, aspects, folder, pool
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._spans = np.zeros((len(aspects), 2), np.int64)

    def fetch(self, rows: np.ndarray) -> None:
        missing = np.unique(rows[self._spans[rows, 0] == 0])
        for many in in_chunks(len(missing), _HELD_AT_ONCE):
            with closing(Closeups(self._read, self._folder, self._pool)) as closeups:
                closeups.fetch(missing[many])
                for some in in_chunks(len(missing[many]), _AT_ONCE):
                    chosen = missing[many][some].tolist()
                    pictures = self._pool.map(prepare, [closeups[row] for row in chosen], self._aspects[chosen])
                    for row, stored in zip(chosen, map(pickle.dumps, pictures), strict=True):
                        self._spans[row] = len(stored), self._file.tell()
                        self._file.write(stored)
        self._file.flush()

    def __getitem__(self, row: int) -> Picture:
        return pickle.loads(os.pread(self._file.fileno(), *self._spans[row].tolist()))

    def close(self) -> None:
        self._file.close()


class VersionSearch:
    """A search among `rows`, which rise. Images with the same number in `groups` are not compared."""

    def __init__(
        self, space: Space, rows: np.ndarray, groups: np.ndarray, pictures: Pictures, pool: ThreadPoolExecutor
    ) -> None:
        self._space, self._rows, self._pictures, self._pool = space, rows, pictures, pool
        self._groups = leaders_of(groups)
        self._links = np.empty((0, 2), np.int32)
        self._tried = np.empty(0, np.int64)
        self._is_fixed = np.zeros(len(groups), bool)
        """Whether another image has its very framing, and another thing in view, as under a fixed camera."""
        self._shares_scene: dict[int, bool] = {}

    def pairs(self) -> ScenePairs:
        """Enough pairs to join each picture's versions."""
        rows = self._rows
        if len(rows) > 1:
            near = self._space.nearest(rows, rows, _PROPOSED + 1)
            # A large dataset is left alone unless there is a version among its closest pairs, or in a sample.
            half = max(_LEAST_TRIAL, int(_TRIAL_SHARE * len(rows))) // 2
            order = np.argsort(self._nearest_outside(near), kind="stable")
            trial = np.r_[order[:half], sample_of(order[half:], half)]
            if self._compare(rows[trial], near.rows[trial]):
                self._compare(rows, near.rows)
                for _ in range(_MOST_PASSES):
                    if not self._compare(*self._nearest_groups()):
                        break
        first, second = self._links.T
        distance = np.empty(len(first), np.float32)
        for some in in_chunks(len(first)):
            distance[some] = 1 - np.einsum("ij,ij->i", self._space[first[some]], self._space[second[some]])
        return ScenePairs(first, second, distance, np.ones(len(first), bool))

    def links_between(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Pairs of versions, each of one of `rows` and one of `others`. The lower row comes first."""
        self._compare(rows, self._space.nearest(rows, others, _PROPOSED).rows)
        return self._links

    def _nearest_outside(self, near: Nearest) -> np.ndarray:
        return np.where(self._groups[near.rows] == self._groups[self._rows, None], np.inf, near.distances).min(axis=1)

    def _nearest_groups(self) -> tuple[np.ndarray, np.ndarray]:
        """The most typical image of each group, and those of the groups that are nearest to it."""
        rows, sets = self._rows, np.unique(self._groups[self._rows], return_inverse=True)[1]
        means, cosines = self._space.means(sets, rows), np.empty(len(rows))
        for some in in_chunks(len(rows)):
            cosines[some] = np.einsum("ij,ij->i", self._space[rows[some]], means[sets[some]])
        order = np.lexsort((-cosines, sets))
        typical = rows[order[np.flatnonzero(np.diff(sets[order], prepend=-1))]]
        every = np.arange(len(typical))
        # The larger the groups, the fewer there are, and the more tries each can have for the same work.
        proposed = min(max(2 * len(rows) // len(typical), _PROPOSED), _MOST_PROPOSED)
        near = means.nearest(every, every, proposed + 1).rows
        return typical, np.where(near == NONE, NONE, typical[near])

    def _compare(self, rows: np.ndarray, partners: np.ndarray) -> int:
        """Compare each row with its partners in turn, unless they are joined by then. Gives the number of new links."""
        before = len(self._links)
        self._pictures.fetch(self._open_pairs(np.repeat(rows, partners.shape[1]), partners.ravel()).ravel())
        for column in partners.T:
            pairs = self._open_pairs(rows, column)
            # One pair is enough to join two groups.
            pairs = pairs[np.unique(_keys(np.sort(self._groups[pairs], axis=1)), return_index=True)[1]]
            self._tried = np.union1d(self._tried, _keys(pairs))
            if len(links := pairs[self._are_versions(pairs)]):
                self._links = np.concatenate([self._links, links])
                self._groups = leaders_of(joined(self._groups, pairs=[(links[:, 0], links[:, 1])]))
        return len(self._links) - before

    def _open_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = np.sort(np.c_[first, second][(second != NONE) & (self._groups[first] != self._groups[second])], axis=1)
        return pairs[~np.isin(_keys(pairs), self._tried) & ~self._is_fixed[pairs].all(axis=1)]

    def _are_versions(self, pairs: np.ndarray) -> np.ndarray:
        """A pair that is all but the same counts too, unless its images are as alike with others."""
        fits = self._fits(pairs)
        is_version = _are_exact(fits) & (fits.detail >= _RICH_DETAIL)
        is_alike, has_spot = (fits.mismatch <= _FITS) & (fits.detail >= _LEAST_DETAIL), fits.worst_spot > _OTHER_THING
        self._is_fixed[pairs[is_alike & has_spot & ~fits.is_moved]] = True
        doubted = np.flatnonzero(is_alike & ~has_spot & ~is_version & ~self._is_fixed[pairs].any(axis=1))
        is_version[doubted] = ~self._share_a_scene(pairs[doubted].ravel()).reshape(-1, 2).any(axis=1)
        return is_version

    def _share_a_scene(self, rows: np.ndarray) -> np.ndarray:
        """Whether each all but matches some of its controls, as a fixed camera's frames and simple shapes do.

        The controls are its nearest in a thin sample, so few of them are its versions, and those match exactly.
        """
        new = np.array([row for row in np.unique(rows).tolist() if row not in self._shares_scene], np.int32)
        if len(new):
            sample = sample_of(self._rows, max(_LEAST_CONTROLS, int(_CONTROL_SHARE * len(self._rows))))
            self._pictures.fetch(sample)
            counts = np.zeros(len(new), int)
            for controls in self._space.nearest(new, sample, _CONTROLS).rows.T:
                at = np.flatnonzero((counts < _FEWEST_FITTING) & (controls != NONE) & (controls != new))
                fits = self._fits(np.c_[new[at], controls[at]])
                counts[at] += (fits.mismatch <= _CONTROL_FITS) & ~_are_exact(fits)
            self._shares_scene |= zip(new.tolist(), (counts >= _FEWEST_FITTING).tolist(), strict=True)
        return np.array([self._shares_scene[row] for row in rows.tolist()], bool)

    def _fits(self, pairs: np.ndarray) -> np.recarray:
        def fitted(first: int, second: int) -> Fit:
            return fit(self._pictures[first], self._pictures[second]) or Fit(np.inf, np.inf, 0, 0, False)

        fits = np.recarray(len(pairs), list(Fit.__annotations__.items()))
        for some in in_chunks(len(pairs), _AT_ONCE):
            fits[some] = list(self._pool.map(fitted, *pairs[some].T.tolist()))
        return fits


def _are_exact(fits: np.recarray) -> np.ndarray:
    """The same texture, with no spot that differs. Never an unmoved pair, since the audit has looked at it closely."""
    is_same = (fits.mismatch <= _SAME) & (fits.worst_spot <= _NO_SPOT)
    return is_same & (fits.detail >= _TEXTURED * fits.overlap) & fits.is_moved


def _keys(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]
