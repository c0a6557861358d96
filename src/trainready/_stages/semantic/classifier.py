"""A classifier on frozen embeddings that stays cheap at any number of classes.

Among many classes, an image's candidates are those of its nearest labelled neighbours. Each candidate gets three
scores: the linear discriminant's, the neighbours' vote and the class's size. A weighted sum of them is its logit.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from trainready._stages.semantic.space import NONE, Space, in_chunks

NEIGHBOURS = 20
USUAL_WEIGHTS = np.array([0.25, 0.5, 0.0])
"""Of the three scores. They are where fitting starts, and what it keeps near when there are few images."""

_MOST_SCORED_WHOLE = 48
_SHRINKAGE = 0.3
_VOTE_SOFTNESS = 0.07
_NO_VOTES = 0.01


class Moments(NamedTuple):
    """All that a linear discriminant needs of its training images. Those of a subset can be taken away."""

    counts: np.ndarray
    sums: np.ndarray
    products: np.ndarray

    @staticmethod
    def of(space: Space, rows: np.ndarray, labels: np.ndarray, classes: int) -> "Moments":
        """`labels` has an entry for each of `rows`."""
        sums = np.zeros((classes, space.dimensions), np.float32)
        products = np.zeros((space.dimensions, space.dimensions))
        for some in in_chunks(len(rows)):
            vectors, (present, places) = space[rows[some]], np.unique(labels[some], return_inverse=True)
            sums[present] += csr_array((np.ones(len(places), np.float32), (places, np.arange(len(places))))) @ vectors
            products += vectors.T @ vectors
        return Moments(np.bincount(labels, minlength=classes), sums, products)

    def without(self, other: "Moments") -> "Moments":
        return Moments(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))


class Discriminant:
    """Linear discriminant analysis. It has a closed form, so a fold costs no pass over the other folds' images."""

    def __init__(self, moments: Moments) -> None:
        self.counts = moments.counts
        means = moments.sums / np.maximum(moments.counts, 1)[:, None].astype(np.float32)
        within = (moments.products - means.T @ moments.sums) / max(moments.counts.sum() - (moments.counts > 0).sum(), 1)
        dimensions, images = len(within), moments.counts.sum()
        shrinkage = max(_SHRINKAGE, dimensions / (dimensions + images))
        spread = max(np.trace(within), 1e-3) / dimensions
        inverse = np.linalg.inv((1 - shrinkage) * within + shrinkage * spread * np.eye(dimensions))
        self.weights = means @ inverse.astype(np.float32)
        self.offsets = -np.einsum("ij,ij->i", self.weights, means) / 2


class Candidates(NamedTuple):
    """A row for each image, and a column for each class that it may have."""

    classes: np.ndarray
    """NONE fills the rest of a row."""
    scores: np.ndarray

    def probabilities(self, weights: np.ndarray) -> np.ndarray:
        return softmax(np.where(self.classes == NONE, -1e9, self.scores @ weights.astype(np.float32)), axis=1)


def candidates(
    vectors: np.ndarray, votes: np.ndarray, distances: np.ndarray, model: Discriminant, also: np.ndarray | None = None
) -> Candidates:
    """`votes` are the labels of each image's neighbours, or NONE. The class in `also` is a candidate regardless."""
    if len(present := np.flatnonzero(model.counts)) <= _MOST_SCORED_WHOLE:
        classes = np.tile(present, (len(votes), 1))
    else:
        classes = np.sort(votes if also is None else np.column_stack([votes, also]), axis=1)
        classes[:, 1:][classes[:, 1:] == classes[:, :-1]] = NONE
        classes = -np.sort(-classes, axis=1)
    images, columns = np.nonzero(classes != NONE)
    named = classes[images, columns]

    distances = np.where(votes == NONE, 3, distances.astype(np.float32))
    say = softmax(-distances / _VOTE_SOFTNESS, axis=1)
    scores = np.zeros((*classes.shape, len(USUAL_WEIGHTS)), np.float32)
    scores[images, columns, 0] = np.einsum("ij,ij->i", vectors[images], model.weights[named]) + model.offsets[named]
    scores[images, columns, 1] = np.log((say[images] * (votes[images] == named[:, None])).sum(axis=1) + _NO_VOTES)
    scores[images, columns, 2] = np.log(model.counts[named] + 1)
    return Candidates(classes, scores)


def folds_by_class(groups: np.ndarray, rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """A fold for each image, from 1 to `count` if its group has any of `rows`, and otherwise 0.

    Groups go to the folds in turn, class by class, so that each fold lacks the same share of every class.
    """
    firsts = np.sort(rows[np.unique(groups[rows], return_index=True)[1]])
    folds = np.zeros(groups.max() + 1, np.int8)
    folds[groups[firsts[np.argsort(labels[firsts], kind="stable")]]] = 1 + np.arange(len(firsts)) % count
    return folds[groups]
