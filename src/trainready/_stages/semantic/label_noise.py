"""Scores each label by models that saw neither its image nor any copy of it, and says which labels are suspect.

A label is taken to be the true class, passed through noise. The classifier's weights and the rate of each kind of
mistake are fitted to the dataset, so a clean one needs far stronger evidence against a label than a noisy one does.

People confuse classes that look alike, and the fit can explain such mistakes away as a hesitant classifier. So a
hesitant one is checked against one with fixed weights, which judges instead if it finds widespread noise.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from trainready._stages.audit.descriptors import sample_of
from trainready._stages.semantic.classifier import (
    NEIGHBOURS,
    USUAL_WEIGHTS,
    Candidates,
    Discriminant,
    Moments,
    candidates,
    folds_by_class,
)
from trainready._stages.semantic.space import NONE, Space, in_chunks

SMALLEST_CLASS = 5
"""In images that are not copies of each other."""

_LEAST_RECALL, _LEAST_ACCURACY = 0.5, 0.7
"""Shares of the way from chance to 1. Recall is against the labels, and accuracy against the estimated true classes."""
_FOLDS = 10
_MOST_FITTED = 30_000
_SUSPECT_BELOW = 0.5
_DOUBT = 10
"""Multiplies the odds against a label. People err on hard images, and the fit blames those errors on the classifier."""
_STATED_DOUBT = 2
"""The same for the stated precision, where 10 would overstate it for mistakes that were made at random."""
_LEAST_NOISE = 0.005
_LEAST_TRUST = 0.1
_FIRMNESS, _HESITANT_BELOW = np.array([2.5, 1, 0]), 0.9
"""The weights, summed by how far each score ranges. Plenty of right labels give about 1 or more."""
_LARGE_CLASS = 40
"""With fewer images to a class, right labels make it hesitant too."""
_FIRM_WEIGHTS = np.array([0.35, 0.7, 0.35])
_WIDESPREAD = 0.06
"""Fixed weights find up to this share of noise in right labels."""
_STANDARD_ERRORS = 3
_FALSE_ALARMS = 0.005
"""The share of right labels that is flagged, as benchmarks/semantic_accuracy.py measures it."""
_LIKELY_MISTAKES = 20
"""Among many classes, a wrong label is still one of a few."""
_PRIOR_IMAGES = 50
_ROUNDS = 10
_SMALLEST_PAIR = 10
_MIXED_UP, _ONE_CLASS = 0.3, 0.45
"""How often two classes are taken for each other. 0.5 is a coin's toss."""


class Confusion(NamedTuple):
    first: int
    second: int
    images: int
    rate: float


class LabelScores(NamedTuple):
    """The arrays have an entry for each image."""

    score: np.ndarray
    """From 0, for a label that is surely wrong, to 1; NaN where it was not judged."""
    guess: np.ndarray
    """The classifier's best class, or NONE."""
    suggestion: np.ndarray
    """The class that it more likely has, where the classifier prefers another; NONE for all other images."""
    is_suspect: np.ndarray
    precision: float
    """The share of the suspects whose labels are estimated to be wrong."""
    is_widespread: bool
    """Whether look-alike classes seem to be confused throughout."""
    agreement: float
    is_reliable: bool
    confusions: list[Confusion]


def score_labels(space: Space, labels: np.ndarray, copies: np.ndarray, groups: np.ndarray) -> LabelScores | None:
    """`labels` is NONE where there is no label or no embedding. `copies` and `groups` have the first row of each.

    Gives None unless two classes are large enough to judge.
    """
    rows = np.flatnonzero(labels != NONE)
    # Copies teach each of their labels once, so that a crowd of them outvotes nobody.
    teachers = _once_each(rows, copies, labels)
    sizes = np.bincount(labels[teachers])
    is_large = sizes >= SMALLEST_CLASS
    if is_large.sum() < 2:
        return None
    rows, teachers = rows[is_large[labels[rows]]], teachers[is_large[labels[teachers]]]
    # Without its group, little or nothing would be left of a class that has only a few.
    has_groups = np.bincount(labels[_once_each(teachers, groups, labels)], minlength=len(sizes)) >= SMALLEST_CLASS
    is_split = np.isin(groups, groups[rows[~has_groups[labels[rows]]]])
    held_out = _HeldOut(space, labels, np.where(is_split, copies, groups), teachers)
    fitted, *found = zip(
        *((some, *each) for some, each in held_out.candidates(sample_of(teachers, _MOST_FITTED))), strict=True
    )
    sample = Candidates(*map(np.concatenate, found)), labels[np.concatenate(fitted)], is_large
    noise, is_widespread = _Noise(*sample), False
    least = _WIDESPREAD + _STANDARD_ERRORS * np.sqrt(_WIDESPREAD / len(teachers))
    is_hesitant = noise.weights @ _FIRMNESS < _HESITANT_BELOW and len(teachers) >= _LARGE_CLASS * is_large.sum()
    if is_hesitant and (firm := _Noise(*sample, _FIRM_WEIGHTS)).share >= least:
        noise, is_widespread = firm, True
    del found, sample

    chance = np.full(len(labels), np.nan, np.float32)
    guess, suggestion = np.full((2, len(labels)), NONE, np.int32)
    for some, each in held_out.candidates(rows):
        seen, own, at = each.probabilities(noise.weights), each.classes == labels[some, None], np.arange(len(some))
        belief = noise.posterior(seen, each.classes, labels[some])
        chance[some] = belief[own]
        guess[some] = each.classes[at, seen.argmax(axis=1)]
        suggestion[some] = each.classes[at, np.where(own, -1, belief).argmax(axis=1)]

    score = _doubted(chance, _DOUBT)
    confusions = _confusions(labels[teachers], guess[teachers], len(is_large))
    inseparable = [c for c in confusions if c.rate >= _ONE_CLASS or not is_widespread]
    pairs = [pair for c in inseparable for pair in (c.first << 32 | c.second, c.second << 32 | c.first)]
    # Between two classes that can't be told apart, a guess is no evidence against a label.
    is_excused = np.isin(labels.astype(np.int64) << 32 | guess, pairs)
    is_right = (guess == labels)[teachers]
    recall = np.bincount(labels[teachers], is_right, len(is_large))[is_large] / sizes[is_large]
    above_chance = (np.array([recall.mean(), noise.accuracy]) * len(recall) - 1) / (len(recall) - 1)
    is_reliable = bool((above_chance >= (_LEAST_RECALL, _LEAST_ACCURACY)).all())
    is_suspect = is_reliable & (score < _SUSPECT_BELOW) & (guess != labels) & ~is_excused
    suggestion[guess == labels] = NONE
    expected = min(
        (1 - _doubted(chance[is_suspect], _STATED_DOUBT)).sum(), is_suspect.sum() - _FALSE_ALARMS * len(rows)
    )
    precision, agreement = float(max(expected, 0) / max(is_suspect.sum(), 1)), float(is_right.mean())
    return LabelScores(
        score, guess, suggestion, is_suspect, precision, is_widespread, agreement, is_reliable, confusions
    )


def _doubted(chance: np.ndarray, times: float) -> np.ndarray:
    return chance / (chance + times * (1 - chance))


def _once_each(rows: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The first of the rows with each label in each group."""
    return np.sort(rows[np.unique(groups[rows].astype(np.int64) << 32 | labels[rows], return_index=True)[1]])


class _HeldOut:
    """Scores images with a discriminant from the other folds, and with neighbours from other groups."""

    def __init__(self, space: Space, labels: np.ndarray, groups: np.ndarray, teachers: np.ndarray) -> None:
        self._space, self._labels, self._groups, self._teachers = space, labels, groups, teachers
        self._classes = labels.max() + 1
        self._moments = Moments.of(space, teachers, labels[teachers], self._classes)
        self._folds = folds_by_class(groups, teachers, labels, _FOLDS)

    def candidates(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Candidates]]:
        """Some of the rows at a time, each with its own label among its candidates."""
        space, labels, groups = self._space, self._labels, self._groups
        near = space.nearest(rows, self._teachers, NEIGHBOURS + 1)
        for fold in range(1, _FOLDS + 1):
            unseen = self._teachers[self._folds[self._teachers] == fold]
            model = Discriminant(self._moments.without(Moments.of(space, unseen, labels[unseen], self._classes)))
            # The fold's own counts would hint at the labels that it lacks.
            model.counts = self._moments.counts
            places = np.flatnonzero(self._folds[rows] == fold)
            for some in in_chunks(len(places), 1024):
                asking, others = rows[places[some]], near.rows[places[some]]
                votes = np.where((others == NONE) | (groups[others] == groups[asking, None]), NONE, labels[others])
                yield asking, candidates(space[asking], votes, near.distances[places[some]], model, labels[asking])


class _Noise:
    """The classifier's weights, and how often each class is given each other's label, fitted to held-out scores."""

    def __init__(
        self, found: Candidates, labels: np.ndarray, is_large: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        width = (found.classes != NONE).sum(axis=1).max()
        found = Candidates(found.classes[:, :width], np.ascontiguousarray(found.scores[:, :width]))
        self._alternatives = min(is_large.sum() - 1, _LIKELY_MISTAKES)
        own = found.classes == labels[:, None]

        def loss(values: np.ndarray, rates: np.ndarray | None = None) -> tuple[float, np.ndarray]:
            """Without `rates`, the last value is one rate for all mistakes."""
            seen, rate = found.probabilities(values[:-1]), values[-1]
            joint = seen * (np.where(own, 1 - rate, rate / self._alternatives) if rates is None else rates)
            likelihood = joint.sum(axis=1) + 1e-30
            belief, stray = joint / likelihood[:, None], values[:-1] - USUAL_WEIGHTS
            slopes = np.tensordot(seen - belief, found.scores, 2) + stray
            of_rate = (rate - 1 + belief[own]).sum() / (rate * (1 - rate)) if rates is None else 0
            return (stray @ stray / 2 - np.log(likelihood).sum()) / len(own), np.append(slopes, of_rate) / len(own)

        # Without a floor, a timid classifier would explain a few wrong labels in clear classes as well as noise does.
        free = [(_LEAST_TRUST, None), (0, None), (None, None)]
        bounds = [*(free if weights is None else zip(weights, weights, strict=True)), (0.001, 0.5)]
        values = minimize(loss, [*USUAL_WEIGHTS, 0.1], jac=True, bounds=bounds).x
        self.weights, self._rate = values[:-1], float(values[-1])
        self._pairs, inverse = np.unique(_paired(found.classes, labels), return_inverse=True)
        self._counts: np.ndarray = np.zeros(len(self._pairs))
        self._sizes: np.ndarray = np.zeros(len(is_large))
        for _ in range(_ROUNDS):
            belief = self.posterior(found.probabilities(self.weights), found.classes, labels).ravel()
            self._counts = np.bincount(inverse.ravel(), belief)
            self._sizes = np.bincount(found.classes.ravel().clip(0), belief, len(is_large))
            rates = self._rates(found.classes, labels)
            values = minimize(loss, values, (rates,), jac=True, bounds=bounds, options={"maxiter": 3}).x
            self.weights = values[:-1]
        self.share = float(1 - belief[own.ravel()].mean())
        """Of the labels, that are wrong."""
        self.accuracy = float(found.probabilities(self.weights).max(axis=1).mean())

    def posterior(self, seen: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The chance that each candidate is the true class, given both the image and its label."""
        joint = seen * self._rates(classes, labels)
        return joint / joint.sum(axis=1, keepdims=True)

    def _rates(self, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The chance of each image's label, were each candidate its true class."""
        pairs, own = _paired(classes, labels), classes == labels[:, None]
        places = np.searchsorted(self._pairs, pairs).clip(max=len(self._pairs) - 1)
        # One is taken off each count, or a lone mistake would be its own precedent.
        counts = np.where(self._pairs[places] == pairs, self._counts[places] - ~own, 0).clip(0)
        usual = np.where(own, 1 - self._rate, self._rate / self._alternatives)
        rates = (counts + _PRIOR_IMAGES * usual) / (self._sizes[classes] + _PRIOR_IMAGES)
        # No mistake is taken to be rarer than the average one, since most pairs have too few images to show that.
        return np.maximum(rates, max(self._rate, _LEAST_NOISE) / self._alternatives)


def _paired(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return classes.astype(np.int64) << 32 | labels[:, None]


def _confusions(labels: np.ndarray, guesses: np.ndarray, classes: int) -> list[Confusion]:
    """The pairs of classes whose images are taken for each other almost as often as for their own, worst first."""
    sizes, right = (np.bincount(labels, counted, classes) for counted in (None, labels == guesses))
    wrong = labels != guesses
    keys, counts = np.unique(labels[wrong].astype(np.int64) << 32 | guesses[wrong], return_counts=True)
    first, second = keys >> 32, keys & 0xFFFFFFFF
    places = np.searchsorted(keys, second << 32 | first).clip(max=len(keys) - 1)
    back = np.where(keys[places] == second << 32 | first, counts[places], 0)
    rates = (counts / (counts + right[first]) + back / np.maximum(back + right[second], 1)) / 2
    is_pair = (
        ((first < second) | (back == 0))
        & (np.minimum(counts + right[first], back + right[second]) >= _SMALLEST_PAIR)
        & (rates >= _MIXED_UP)
    )
    chosen = np.flatnonzero(is_pair)[np.argsort(-rates[is_pair], kind="stable")]
    return [
        Confusion(int(first[at]), int(second[at]), int(sizes[first[at]] + sizes[second[at]]), float(rates[at]))
        for at in chosen
    ]
