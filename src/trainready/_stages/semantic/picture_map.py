"""Lays out the review page's images on a plane, so that those with close embeddings lie close.

The layout follows UMAP: an image is drawn to its nearest neighbours, and pushed from others chosen at random.
"""

import numpy as np

from trainready._engine.job import Job
from trainready._stages.review import MAP_SUFFIX, StoredMap, stored_review
from trainready._stages.semantic.space import Space

_MOST_IMAGES = 3000
_NEIGHBOURS = 10
_JURY = 5
_STEPS = 250


def store_map(job: Job, space: Space) -> None:
    """Call it after `store_review`, since only images that have a picture go on the map."""
    audited, own = stored_review(job, "audit"), stored_review(job, job.stage.name)
    images = {row: image for review in (own, audited) for row, image in review.images.items() if image.thumbnail}
    rows = np.array([row for row in dict.fromkeys([*audited.browsed, *images]) if row in images][:_MOST_IMAGES], int)
    rows = rows[np.nan_to_num(space[rows]).any(axis=1)]
    if len(rows) <= _NEIGHBOURS:
        return
    vectors = space[rows]
    likeness = vectors @ vectors.T
    np.fill_diagonal(likeness, -np.inf)
    nearest = np.argpartition(-likeness, range(_NEIGHBOURS), axis=1)[:, :_NEIGHBOURS]
    labels = np.array([images[row].label for row in rows.tolist()])
    has_peers = (labels >= 0) & ((labels[:, None] == labels).sum(axis=1) > _JURY)
    is_stray = has_peers & (labels[nearest[:, :_JURY]] != labels[:, None]).all(axis=1)
    places = lay_out(vectors, nearest).round(4)
    stored = StoredMap(places=dict(zip(rows.tolist(), places.tolist(), strict=True)), strays=rows[is_stray].tolist())
    job.output(MAP_SUFFIX).write_text(stored.model_dump_json(), encoding="utf-8")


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
    return np.asarray((plane - plane.min(axis=0)) / np.ptp(plane, axis=0).clip(1e-6))
