"""The dataset's embeddings in 256 bytes an image, and the search for each image's nearest neighbours among them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from trainready._stages.audit.descriptors import sample_of
from trainready._stages.grouping import NO_GROUP, first_in_group

NONE = -1
"""For no row and no label."""

_MOST_DIMENSIONS = 256
_SCALE = 127
_CHUNK = 4096
_MOST_SEARCHED_WHOLE = 30_000
_CELL_SIZE = 1000
_PROBES = 8
_TRAINING_POINTS_PER_CELL = 32

Blocks = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Gives the embeddings a few thousand at a time, each block after its row numbers."""


class Nearest(NamedTuple):
    """A row for each query, closest first. Where there are too few, the rest are NONE, infinitely far."""

    rows: np.ndarray
    distances: np.ndarray
    """One minus the cosine."""


def in_chunks(count: int, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def leaders_of(groups: np.ndarray) -> np.ndarray:
    """The first row of each image's group; for an image that is alone, its own."""
    return np.where(groups == NO_GROUP, np.arange(len(groups)), first_in_group(groups)).astype(np.int32)


class Space:
    """Index it by row numbers for unit vectors: the embeddings, centred, on their main principal axes."""

    def __init__(self, count: int, fitted: Blocks, blocks: Blocks | None = None) -> None:
        """There are `count` rows. The axes are those of `fitted`, and `blocks` may give more rows to put on them."""
        seen, total, products = 0, np.zeros(1), np.zeros(1)
        for _, block in fitted():
            vectors = block.astype(np.float64)
            seen, total, products = seen + len(vectors), total + vectors.sum(axis=0), products + vectors.T @ vectors
        mean = total / seen
        axes = np.linalg.eigh(products / seen - np.outer(mean, mean))[1][:, ::-1][:, :_MOST_DIMENSIONS]
        self._codes = np.zeros((count, axes.shape[1]), np.int8)
        for rows, block in (blocks or fitted)():
            projected = (block - mean.astype(np.float32)) @ np.ascontiguousarray(axes, np.float32)
            self._codes[rows] = np.rint(_SCALE * _unit(projected))

    @classmethod
    def of_codes(cls, codes: np.ndarray) -> "Space":
        space = cls.__new__(cls)
        space._codes = codes
        return space

    @classmethod
    def load(cls, path: Path) -> "Space":
        return cls.of_codes(np.load(path))

    def save(self, path: Path, count: int) -> None:
        """The first `count` rows, as int8. One with no embedding is all zeros."""
        np.save(path, self._codes[:count])

    def has_vector(self) -> np.ndarray:
        return np.asarray(self._codes.any(axis=1))

    def means(self, groups: np.ndarray, rows: np.ndarray) -> "Space":
        """A space with a row for each number in `groups`: the mean direction of those of `rows` that have it."""
        order = np.argsort(groups, kind="stable")
        edges = np.searchsorted(groups[order], np.arange(groups.max() + 2))
        codes = np.empty((len(edges) - 1, self.dimensions), np.int8)
        for some in in_chunks(len(codes)):
            starts = edges[some.start : some.stop + 1]
            sums = np.add.reduceat(
                self._codes[rows[order[starts[0] : starts[-1]]]], starts[:-1] - starts[0], dtype="f4"
            )
            codes[some] = np.rint(_SCALE * _unit(sums))
        return Space.of_codes(codes)

    @property
    def dimensions(self) -> int:
        return self._codes.shape[1]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return _unit(self._codes[rows].astype(np.float32))

    def nearest(self, queries: np.ndarray, base: np.ndarray, count: int) -> Nearest:
        """For each row of `queries`, its `count` nearest in `base`, itself included. Approximate in a large base."""
        shape = (len(queries), count)
        found = Nearest(np.full(shape, NONE, np.int32), np.full(shape, np.inf, np.float16))
        for asking, members in self._cells(queries, base):
            for some in in_chunks(len(members), _MOST_SEARCHED_WHOLE):
                self._compare(queries, asking, members[some], found)
        return found

    def _cells(self, queries: np.ndarray, base: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in `queries`, with the rows to compare them with.

        This is an inverted file. faiss's own would hold a second copy of every vector, and compare one query at a time.
        """
        if len(base) <= _MOST_SEARCHED_WHOLE:
            yield np.arange(len(queries)), base
            return
        cells = len(base) // _CELL_SIZE
        means = faiss.Kmeans(self.dimensions, cells, niter=8, seed=1, spherical=True, min_points_per_centroid=1)
        means.train(self[sample_of(base, cells * _TRAINING_POINTS_PER_CELL)])

        centres = np.asarray(means.centroids)

        def by_cell(rows: np.ndarray, probes: int) -> list[np.ndarray]:
            closest = np.empty((len(rows), probes), np.int32)
            for some in in_chunks(len(rows)):
                closest[some] = faiss.knn(self[rows[some]], centres, probes, faiss.METRIC_INNER_PRODUCT)[1]
            ends = np.bincount(closest.ravel(), minlength=cells).cumsum()
            return np.split(np.argsort(closest.ravel(), kind="stable").astype(np.int32) // probes, ends[:-1])

        for asking, members in zip(by_cell(queries, _PROBES), by_cell(base, 1), strict=True):
            yield asking, base[members]

    def _compare(self, queries: np.ndarray, asking: np.ndarray, members: np.ndarray, found: Nearest) -> None:
        vectors, count = self[members], found.rows.shape[1]
        for some in in_chunks(len(asking)):
            at = asking[some]
            cosines, places = faiss.knn(
                self[queries[at]], vectors, min(count, len(members)), faiss.METRIC_INNER_PRODUCT
            )
            distances = np.hstack([found.distances[at], (1 - cosines).clip(0)])
            best = np.argsort(distances, axis=1, kind="stable")[:, :count]
            found.rows[at] = np.take_along_axis(np.hstack([found.rows[at], members[places]]), best, axis=1)
            found.distances[at] = np.take_along_axis(distances, best, axis=1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors /= np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-12)[..., None]
    return vectors
