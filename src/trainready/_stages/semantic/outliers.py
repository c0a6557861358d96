"""Scores how far each embedding lies outside the shape that the dataset's other embeddings make."""

import numpy as np

from trainready._stages.audit.descriptors import sample_of
from trainready._stages.semantic.space import NONE, Blocks

OUTLIER_ABOVE = 5.0
FEWEST_IMAGES = 50

_MOST_FITTED = 8000
_LEAST_SHRINKAGE = 0.1
_TRIMMED = 0.05
_SMALLEST_CLASS = 5


def score_outliers(blocks: Blocks, leaders: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row: 0 for a median image, and 1 for one at the 85th percentile. NaN where there is no embedding.

    `leaders` are the rows that stand for themselves and their copies. The distance is Mahalanobis's, in the encoder's
    full space, since what is foreign lies mostly along the axes that the dataset itself hardly uses.
    """
    scores = np.full(len(labels), np.nan, np.float32)
    if len(leaders) < FEWEST_IMAGES:
        return scores
    is_fitted = np.zeros(len(labels), bool)
    is_fitted[sample_of(leaders, _MOST_FITTED)] = True
    sample = np.concatenate([block[is_fitted[rows]] for rows, block in blocks()]).astype(np.float32)
    # Each half is measured against the other, since a shape stretches to hold whatever it was fitted to.
    half = np.zeros(len(labels), np.int8)
    half[is_fitted] = halves = np.random.default_rng(0).permutation(len(sample)) % 2
    distances = np.linalg.norm(sample - sample.mean(axis=0), axis=1)
    for _ in range(3):
        is_typical = distances <= np.quantile(distances, 1 - _TRIMMED)
        shapes = [_Shape(sample[is_typical & (halves != each)]) for each in (0, 1)]
        distances = np.where(halves, shapes[1].distances(sample), shapes[0].distances(sample))
    middle, high = np.quantile(distances, [0.5, 0.85])
    for rows, block in blocks():
        for each, shape in enumerate(shapes):
            is_its = half[rows] == each
            scores[rows[is_its]] = (shape.distances(block[is_its]) - middle) / max(high - middle, 0.01 * middle, 1e-6)
    return scores - _class_medians(scores, leaders[labels[leaders] != NONE], labels)[labels].clip(0)


class _Shape:
    """A Gaussian, with its covariance shrunk toward a sphere."""

    def __init__(self, vectors: np.ndarray) -> None:
        count, dimensions = vectors.shape
        self._mean = vectors.mean(axis=0)
        centred = vectors - self._mean
        variances, axes = np.linalg.eigh(centred.T @ centred / count)
        shrinkage = max(_LEAST_SHRINKAGE, dimensions / (dimensions + count))
        self._whiten = axes / np.sqrt((1 - shrinkage) * variances.clip(0) + shrinkage * variances.mean() + 1e-12)

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm((vectors - self._mean) @ self._whiten, axis=1)


def _class_medians(scores: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A class that is unlike all others is no heap of outliers. The spare last entry is what NONE looks up."""
    ranked = scores[rows[np.lexsort((scores[rows], labels[rows]))]]
    sizes = np.bincount(labels[rows], minlength=labels.max() + 2)
    medians, is_large = np.zeros(len(sizes), np.float32), sizes >= _SMALLEST_CLASS
    medians[is_large] = ranked[(sizes.cumsum() - sizes + (sizes - 1) // 2)[is_large]]
    return medians
