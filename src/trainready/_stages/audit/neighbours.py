"""Nearest neighbours in time that grows in step with the data, on faiss's k-means and exact search.

Vectors are sorted into cells around k-means centres, and crowded cells are split again. One level, as
in faiss's own inverted file, needs ever more centres or ever larger cells as the data grows.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import faiss
import numpy as np

_LARGEST_LEAF = 1024
_MOST_COMPARED = 4096
_CELL_SIZE = 320
_MOST_CELLS = 512
_SPILL = 5
"""Each vector is kept in this many cells, so that a query near a border still meets it."""
_MOST_LEVELS = 4
_TRAINING_POINTS_PER_CELL = 16
_CHUNK = 4096
SAMPLE_SIZE = _MOST_CELLS * _TRAINING_POINTS_PER_CELL

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Neighbours:
    """Finds, for each query, the `count` closest members. Both are records with a field `vector`.

    A query also has a `reach`, the largest squared distance that counts.
    Records are filed on disk by their top-level cell, so memory holds one cell at a time for each thread.
    """

    def __init__(self, sample: np.ndarray, members: int, count: int, folder: Path | None) -> None:
        """`sample` has up to SAMPLE_SIZE vectors of the `members` that are to come."""
        self._count = count
        self._centres = _centres(sample, members) if members > _MOST_COMPARED else None
        cells = 1 if self._centres is None else len(self._centres)
        self._members, self._queries = _Spool(cells, folder), _Spool(cells, folder)

    def add(self, members: np.ndarray, queries: np.ndarray, batch: int) -> None:
        """Safe in threads. The results depend on each `batch` number, and not on the order of the calls."""
        for spool, records, spill in ((self._members, members, _SPILL), (self._queries, queries, 1)):
            if self._centres is None:
                cells = np.zeros((len(records), 1), np.int16)
            else:
                cells = _closest(records["vector"], np.arange(len(records)), self._centres, spill, map)[1]
            spool.add(batch, records, cells)

    def search(self, receive: Callable[[np.ndarray, np.ndarray, np.ndarray], None], pool: ThreadPoolExecutor) -> None:
        """Call `receive`, in the pool's threads, with queries, the members found for them, and squared distances."""

        def search_cell(cell: int, mapper: Mapper = map) -> None:
            members, queries = self._members.read(cell), self._queries.read(cell)
            if not len(members) or not len(queries):
                return
            search = _Search(queries["vector"].copy(), members["vector"].copy(), self._count)
            everything = np.arange(len(queries), dtype=np.int32), np.arange(len(members), dtype=np.int32)
            if self._centres is None:
                search.compare(*everything, mapper)
            else:
                search.descend(*everything, 1)
            asking, ranks = np.nonzero(search.distances <= queries["reach"][:, None])
            receive(queries[asking], members[search.positions[asking, ranks]], search.distances[asking, ranks])

        with self._members.file, self._queries.file:
            if self._centres is None:
                search_cell(0, pool.map)
            else:
                list(pool.map(search_cell, range(len(self._centres))))


class _Spool:
    """Records in a temporary file, each batch sorted by cell."""

    def __init__(self, cells: int, folder: Path | None) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._cells, self._lock = cells, threading.Lock()
        self._edges: dict[int, np.ndarray] = {}

    def add(self, batch: int, records: np.ndarray, cells: np.ndarray) -> None:
        ordered = records.take(np.argsort(cells.ravel(), kind="stable") // cells.shape[1])
        sizes = np.bincount(cells.ravel(), minlength=self._cells) * records.itemsize
        with self._lock:
            self._kind = records.dtype
            self._edges[batch] = np.cumsum(np.append(self.file.tell(), sizes))
            self.file.write(ordered.tobytes())
            self.file.flush()

    def read(self, cell: int) -> np.ndarray:
        spans = (self._edges[batch][cell : cell + 2].tolist() for batch in sorted(self._edges))
        pieces = [os.pread(self.file.fileno(), end - start, start) for start, end in spans if end > start]
        return np.frombuffer(b"".join(pieces), self._kind)


class _Search:
    def __init__(self, queries: np.ndarray, base: np.ndarray, count: int) -> None:
        self._queries, self._base, self._count = queries, base, count
        self.distances = np.full((len(queries), count), np.inf, np.float32)
        self.positions = np.full((len(queries), count), -1, np.int32)

    def descend(self, asking: np.ndarray, members: np.ndarray, level: int) -> None:
        if len(members) > _LARGEST_LEAF and level < _MOST_LEVELS:
            for cell in self.split(asking, members, _centres(self._base[members], len(members)), map):
                # A crowd of almost equal vectors can't be divided, and is thinned instead.
                self.descend(*cell, level + 1 if len(cell[1]) < 0.9 * len(members) else _MOST_LEVELS)
        else:
            self.compare(asking, members[:: -(-len(members) // _MOST_COMPARED)], map)

    def split(
        self, asking: np.ndarray, members: np.ndarray, centres: np.ndarray, mapper: Mapper
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The queries and the members of each cell that has both."""
        queries = _by_cell(asking, _closest(self._queries, asking, centres, 1, mapper)[1], len(centres))
        kept = _by_cell(members, _closest(self._base, members, centres, _SPILL, mapper)[1], len(centres))
        return [cell for cell in zip(queries, kept, strict=True) if len(cell[0]) and len(cell[1])]

    def compare(self, asking: np.ndarray, members: np.ndarray, mapper: Mapper) -> None:
        count = min(self._count, len(members))
        distances, found = _closest(self._queries, asking, self._base[members].astype(np.float32), count, mapper)
        self.distances[asking, :count], self.positions[asking, :count] = distances, members[found]


def _centres(vectors: np.ndarray, members: int) -> np.ndarray:
    cells = min(members * _SPILL // _CELL_SIZE, _MOST_CELLS)
    chosen = np.random.default_rng(0).permutation(len(vectors))[: cells * _TRAINING_POINTS_PER_CELL]
    means = faiss.Kmeans(vectors.shape[1], cells, niter=5, seed=1, min_points_per_centroid=1)
    means.train(vectors[chosen].astype(np.float32))
    return np.rint(np.asarray(means.centroids))


def _closest(
    vectors: np.ndarray, rows: np.ndarray, targets: np.ndarray, count: int, mapper: Mapper
) -> tuple[np.ndarray, np.ndarray]:
    distances = np.empty((len(rows), count), np.float32)
    found = np.empty((len(rows), count), np.int16)

    def search(start: int) -> None:
        chunk = slice(start, start + _CHUNK)
        distances[chunk], found[chunk] = faiss.knn(vectors[rows[chunk]].astype(np.float32), targets, count)

    list(mapper(search, range(0, len(rows), _CHUNK)))
    return distances, found


def _by_cell(rows: np.ndarray, cells: np.ndarray, count: int) -> list[np.ndarray]:
    order = np.argsort(cells.ravel(), kind="stable")
    return np.split(rows[order // cells.shape[1]], np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])
