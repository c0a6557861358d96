"""Measures what would mislead a model or its score: a split that has drifted, and labels that a shortcut gives away."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from trainready._stages.semantic.classifier import Discriminant, Moments
from trainready._stages.semantic.space import NONE, Space

_FOLDS = 5
_MOST_COMPARED, _FEWEST_COMPARED = 2000, 30
_DRIFTED = 0.7
_STANDARD_ERRORS = 4

_BINS = 32
_SMALLEST_CLASS = 10
_SHORTCUT_SKILL = 0.5
"""The share of the way from chance to a perfect score."""
_GIVES_AWAY = 0.8


class Drift(NamedTuple):
    area: float
    """Under the ROC curve."""
    is_clear: bool
    most_typical: np.ndarray
    """The split's compared rows, those least like train first."""
    of_train: np.ndarray
    """Train's, those least like the split first."""


def measure_drift(space: Space, train: np.ndarray, split: np.ndarray, labels: np.ndarray) -> Drift | None:
    """How well a held-out discriminant tells two sets of rows apart. None if they have too few to compare.

    Both sides get the same mix of classes, since the audit already reports a different mix.
    """
    random = np.random.default_rng(0)
    train, split = random.permutation(train), random.permutation(split)
    if all((labels[rows] != NONE).mean() > 0.5 for rows in (train, split) if len(rows)):
        _, ours, theirs = np.intersect1d(_numbered(labels[train]), _numbered(labels[split]), return_indices=True)
        order = random.permutation(len(ours))
        train, split = train[ours[order]], split[theirs[order]]
    count = min(len(train), len(split), _MOST_COMPARED)
    if count < _FEWEST_COMPARED:
        return None
    rows, sides = np.concatenate([train[:count], split[:count]]), np.repeat([0, 1], count)
    folds, leaning = np.tile(np.arange(count) % _FOLDS, 2), np.empty(2 * count)
    for fold in range(_FOLDS):
        model = Discriminant(Moments.of(space, rows[folds != fold], sides[folds != fold], 2))
        leaning[folds == fold] = (space[rows[folds == fold]] @ model.weights.T + model.offsets) @ [-1, 1]
    below = np.sort(leaning[:count])
    area = float(sum(np.searchsorted(below, leaning[count:], side).sum() for side in ("left", "right")) / 2 / count**2)
    is_clear = area >= max(_DRIFTED, 0.5 + _STANDARD_ERRORS / np.sqrt(6 * count))
    return Drift(area, bool(is_clear), split[np.argsort(-leaning[count:])], train[np.argsort(leaning[:count])])


def _numbered(labels: np.ndarray) -> np.ndarray:
    """A key for each entry, from its label and from how many before it have the same."""
    order = np.argsort(labels, kind="stable")
    keys = np.empty(len(labels), np.int64)
    keys[order] = labels[order].astype(np.int64) << 32 | np.arange(len(order)) - np.searchsorted(
        labels[order], labels[order]
    )
    return keys


class Giveaway(NamedTuple):
    accuracy: float
    chance: float
    classes: np.ndarray
    """Those that the value gives away most clearly, best first."""


def find_shortcut(values: np.ndarray, labels: np.ndarray) -> Giveaway | None:
    """Whether one number alone predicts the labels of all classes, or of some. Each half tests the other's rule."""
    sizes = np.bincount(labels)
    is_large = sizes >= _SMALLEST_CLASS
    if is_large.sum() < 2:
        return None
    values, labels = values[is_large[labels]], labels[is_large[labels]]
    edges = np.unique(values)
    if len(edges) > _BINS:
        edges = np.unique(np.quantile(values, np.linspace(0, 1, min(_BINS, len(values) // 8 + 2)), method="lower"))
    # A value that many images share, such as one camera's size, has a bin to itself.
    is_common = np.diff([np.searchsorted(np.sort(values), edges, side) for side in ("left", "right")], axis=0)[0] >= 5
    bins = np.searchsorted(edges, values, "right") + np.searchsorted(edges[is_common], values, "left")
    halves = _numbered(labels[(order := np.random.default_rng(0).permutation(len(labels)))]) & 1
    bins, labels = bins[order], labels[order]
    tables = [
        csr_array((np.ones(len(labels[its])), (bins[its], labels[its])), (bins.max() + 1, len(sizes))).toarray()
        for its in (halves == 0, halves == 1)
    ]
    right, claimed = np.zeros((2, len(sizes)))
    for fitted, tried in (tables, tables[::-1]):
        # Every class weighs the same, so that naming the largest earns nothing.
        shares, seen = fitted / np.maximum(sizes, 1), tried / np.maximum(sizes, 1)
        known = np.flatnonzero(shares.any(axis=1))
        named = shares[known].argmax(axis=1)
        right += np.bincount(named, seen[known, named], len(sizes))
        claimed += np.bincount(named, seen[known].sum(axis=1), len(sizes))
    accuracy, chance = float(right[is_large].mean()), 1 / int(is_large.sum())
    f1 = 2 * right / (1 + claimed)
    error = np.sqrt(chance * (1 - chance) * (1 / sizes[is_large]).sum()) * chance
    is_general = accuracy - chance >= max(_SHORTCUT_SKILL * (1 - chance), _STANDARD_ERRORS * error)
    # Of two classes, neither can be given away without the other.
    if not (is_general or (is_large.sum() > 2 and f1.max() >= _GIVES_AWAY)):
        return None
    ranked = np.argsort(-f1, kind="stable")
    return Giveaway(accuracy, chance, ranked[f1[ranked] >= min(_GIVES_AWAY, f1.max())])
