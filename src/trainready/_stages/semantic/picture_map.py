"""Lays out the review page's images on a plane, so that those with close embeddings lie close.

The layout follows UMAP: an image is drawn to its nearest neighbours, and pushed from others chosen at random.
"""

import numpy as np
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._stages.audit.descriptors import sample_of
from trainready._stages.review import MAP_SUFFIX, StoredMap, stored_review
from trainready._stages.semantic.space import Space

_MOST_IMAGES = 3000
_NEIGHBOURS = 10
_MOST_COMPARED = 10_000
_LEAST_PEERS = 5
_STEPS = 250


def store_map(job: Job, space: Space) -> None:
    """Call it after `store_review`, since only images that have a picture go on the map."""
    audited, own = stored_review(job, "audit"), stored_review(job, job.stage.name)
    images = {row: image for review in (own, audited) for row, image in review.images.items() if image.thumbnail}
    rows = np.array([row for row in dict.fromkeys([*audited.browsed, *images]) if row in images][:_MOST_IMAGES], int)
    rows = rows[space[rows].any(axis=1)]
    if len(rows) <= _NEIGHBOURS:
        return
    vectors = space[rows]
    likeness = vectors @ vectors.T
    np.fill_diagonal(likeness, -np.inf)
    nearest = np.argpartition(-likeness, range(_NEIGHBOURS), axis=1)[:, :_NEIGHBOURS]
    places = lay_out(vectors, nearest).round(4)
    stored = StoredMap(places=dict(zip(rows.tolist(), places.tolist(), strict=True)), strays=_strays(job, space, rows))
    job.output(MAP_SUFFIX).write_text(stored.model_dump_json(), encoding="utf-8")


def _strays(job: Job, space: Space, rows: np.ndarray) -> list[int]:
    """Judged against the whole dataset, or a large sample of it, since the map may have few of each class."""
    labels = np.from_dlpack(pq.read_table(job.layout.images_table, columns=["label"])["label"].combine_chunks())
    others = sample_of(np.flatnonzero(labels >= 0), _MOST_COMPARED)
    if len(others) <= _NEIGHBOURS + 1:
        return []
    vectors, strays = space[others], []
    for some in np.array_split(rows, 1 + len(rows) // 256):
        likeness = np.where(some[:, None] == others, -np.inf, space[some] @ vectors.T)
        is_peer = (labels[some, None] == labels[others]) & (some[:, None] != others)
        closer = (likeness > np.where(is_peer, likeness, -np.inf).max(axis=1, keepdims=True)).sum(axis=1)
        strays += some[(closer >= _NEIGHBOURS) & (is_peer.sum(axis=1) >= _LEAST_PEERS)].tolist()
    return strays


def lay_out(vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """A place from 0 to 1 for each vector. `nearest` has each one's neighbours, closest first."""
    rng, centred = np.random.default_rng(0), vectors - vectors.mean(axis=0)
    start = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]
    start = 3 * start / start.std(axis=0).clip(1e-6) + rng.normal(0, 0.01, start.shape)
    places = (start[:, 0] + 1j * start[:, -1]).astype(np.complex64)
    weights = 1 / np.sqrt(np.arange(1, nearest.shape[1] + 1, dtype=np.float32))
    for rate in np.linspace(0.5, 0, _STEPS, dtype=np.float32):
        gaps = places[nearest] - places[:, None]
        pulls = weights * gaps / (1 + abs(gaps) ** 2)
        moves = pulls.sum(axis=1)
        np.subtract.at(moves, nearest.ravel(), pulls.ravel())
        gaps = places[:, None] - places[rng.integers(len(places), size=(len(places), 2 * nearest.shape[1]))]
        squares = abs(gaps) ** 2
        places += rate * (moves + (gaps / ((0.05 + squares) * (1 + squares))).sum(axis=1))
    plane = np.column_stack([places.real, places.imag]).astype(np.float64)
    # Halfway to evenly spread, so that one far cluster does not squeeze all the others into a corner.
    ranks = plane.argsort(axis=0).argsort(axis=0) / (len(plane) - 1)
    return np.asarray(((plane - plane.min(axis=0)) / np.ptp(plane, axis=0).clip(1e-6) + ranks) / 2)
