"""A few numbers for each view of a sketch, which are close for its copies, and how crowded they are."""

from functools import cache

import faiss
import numpy as np

from trainready._stages.audit.sketches import Sketches
from trainready._stages.audit.tables import SKETCH_SIDE

VIEWS = np.array(
    [
        # Left, right, top and bottom, as shares of the side.
        (0.0, 1.0, 0.0, 1.0),
        (0.05, 0.95, 0.05, 0.95),
        (0.1, 0.9, 0.1, 0.9),
        (0.0, 0.9, 0.0, 0.9),
        (0.1, 1.0, 0.0, 0.9),
        (0.0, 0.9, 0.1, 1.0),
        (0.1, 1.0, 0.1, 1.0),
        *[(0.0, 1.0, 0.0, 1.0)] * 3,
    ],
    np.float32,
)
"""The parts of a picture that a cropped copy may show."""
ROTATIONS = np.array([0] * 7 + [1, 2, 3])
"""The quarter rotations of each view."""
WHOLE = 0
AS_IT_IS, ALTERED = slice(0, 1), slice(1, None)

_SOFTNESS = 0.7
_PIXEL_VARIANCE = 1 / 12 + 1 / 8
"""How far a sketch's pixel spreads: its own width, and the blur that it was made with."""
_CENTRES = np.arange(SKETCH_SIDE, dtype=np.float32) + 0.5


def _samplers(start: np.ndarray, end: np.ndarray, points: int) -> np.ndarray:
    """Matrices (…, points, SKETCH_SIDE) that read evenly spaced points between `start` and `end` along one side."""
    start, span = start[..., None, None], (end - start)[..., None, None]
    positions = (start + span * ((np.arange(points, dtype=np.float32)[:, None] + 0.5) / points)) * SKETCH_SIDE
    # A crop's own sketch has finer pixels than its source's, so soften the source less and the two will match.
    variance = span**2 * (_SOFTNESS**2 + _PIXEL_VARIANCE) - _PIXEL_VARIANCE
    weights = np.exp(-np.minimum((positions - _CENTRES) ** 2 / (2 * variance), 40))
    return weights / weights.sum(axis=-1, keepdims=True)


LENGTH = 40
NORM = 250
"""Every descriptor's length. They are whole numbers, so distances are exact on any processor and in any order."""

_POINTS = 24
_FREQUENCIES = 8
# A photo's energy falls with frequency. Weighting evens it out, so that every number separates pictures.
_EMPHASIS = 1.25

_waves = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * (np.arange(_POINTS) + 0.5) / _POINTS).astype(np.float32)
_waves[0] /= np.sqrt(2)
_down, _across = np.divmod(np.arange(_FREQUENCIES**2), _FREQUENCIES)
_KEPT = np.argsort(np.hypot(_down, _across), kind="stable")[1 : LENGTH + 1]
_WEIGHTS = (np.hypot(_down, _across)[_KEPT] ** _EMPHASIS).astype(np.float32)
_SIGNS_IN_A_MIRROR = np.where(_across[_KEPT] % 2, -1, 1).astype(np.float32)
# A quarter rotation swaps the two frequencies, and reversing a side changes the sign of the odd ones along it.
_ROTATED_KEPT = np.where(ROTATIONS[:, None] % 2, _across[_KEPT] * _FREQUENCIES + _down[_KEPT], _KEPT)
_ROTATED_WEIGHTS = np.where(np.isin(ROTATIONS, (1, 2))[:, None] & (_down[_KEPT] % 2 == 1), -_WEIGHTS, _WEIGHTS)


def describe(sketches: np.ndarray, views: slice = slice(None)) -> np.ndarray:
    """The weighted low frequencies of each view's cosine transform, as int8 (images, views, LENGTH)."""
    rows, columns, places = _transform(*views.indices(len(VIEWS)))
    spectra = rows @ (sketches.astype(np.float32) @ columns)
    values = spectra.reshape(len(spectra), len(rows) ** 2).take(places, axis=1)
    values *= _ROTATED_WEIGHTS[views]
    values = np.maximum(values, values * _SIGNS_IN_A_MIRROR)
    values *= NORM / np.sqrt(np.einsum("nvd,nvd->nv", values, values) + 1)[..., None]
    return np.rint(values).clip(-127, 127).astype(np.int8)


@cache
def _transform(*limits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two matrices that transform a range of views at once, and where each view's numbers lie in the product."""
    views = slice(*limits)
    spans, used = np.unique(VIEWS[views].reshape(-1, 2), axis=0, return_inverse=True)
    rows = (_waves @ _samplers(spans[:, 0], spans[:, 1], _POINTS)).reshape(-1, SKETCH_SIDE)
    left, top = used.reshape(-1, 2).T[..., None] * _FREQUENCIES
    down, across = np.divmod(_ROTATED_KEPT[views], _FREQUENCIES)
    return rows, np.ascontiguousarray(rows.T), (top + down) * len(rows) + left + across


def closest_views(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For pairs of descriptors: whether the second is the source, its view that fits best, and the squared distance."""
    ours, theirs = first.astype(np.int32), second.astype(np.int32)
    fits = (np.hstack([ours - theirs[:, WHOLE, None], theirs - ours[:, WHOLE, None]]) ** 2).sum(axis=2)
    swapped, views = np.divmod(fits.argmin(axis=1), len(VIEWS))
    return swapped == 1, views, fits.min(axis=1)


_SAMPLE = 512
_RANK = 8
_SAME_PICTURE = 0.97
_UNCROWDED = 0.35
"""One minus the cosine between a photo and the closest few in a hundred of unrelated ones is about 0.45."""
_MOST_STRICTNESS = 10


def sample_of(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the rows, in their order, and the same ones in every run."""
    return rows if len(rows) <= most else rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


class LookAlikes:
    """A sample of the dataset's pictures. Thousands of trousers on black differ as little as two prints of a photo."""

    def __init__(self, sketches: Sketches, rows: np.ndarray) -> None:
        views = describe(sketches[sample_of(rows, _SAMPLE)]["grey"]).astype(np.float32)
        # Copies of one picture count once, or a placeholder would be its own crowd.
        same = (views @ views[:, WHOLE].T).max(axis=1) >= _SAME_PICTURE * NORM**2
        self._sample = views[~np.tril(same | same.T, -1).any(axis=1), WHOLE]
        self.usual_strictness = float(np.median(self.strictness(self._sample)))

    def strictness(self, descriptors: np.ndarray) -> np.ndarray:
        """From 1 to 10: how many times closer than usual a copy must be, given how much else resembles each picture."""
        if len(self._sample) < 4 * _RANK:
            return np.ones(len(descriptors), np.float32)
        distances = faiss.pairwise_distances(descriptors.astype(np.float32), self._sample)
        gap = np.partition(distances, _RANK - 1, axis=1)[:, _RANK - 1] / (2 * NORM**2)
        return ((_UNCROWDED / np.maximum(gap, 0.01)) ** 3).clip(1, _MOST_STRICTNESS)
