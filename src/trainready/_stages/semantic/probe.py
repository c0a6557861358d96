"""Scores a linear probe on the frozen embeddings: as the source is split, and with no group on both sides."""

from collections.abc import Sequence

import numpy as np

from trainready._stages.audit.descriptors import sample_of
from trainready._stages.semantic.classifier import Discriminant, Moments, folds_by_class
from trainready._stages.semantic.result import Accuracy, ClassRecall, Mistake, ProbeScores, SplitScore
from trainready._stages.semantic.space import NONE, Space, in_chunks

_FOLDS = 20
_MOST_SCORED = 50_000
_MOST_LISTED, _MOST_PAIRS = 1000, 20
_Z = 1.96


def guesses_of(space: Space, labels: np.ndarray, train: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The class of each of `rows`, by a probe fitted to those of `train` that are not in its group.

    `groups` has the first row of each image's group. The groups that are on both sides are left out a twentieth at a
    time. Leaving them all out at once could leave nothing to learn from.
    """
    classes = labels.max() + 1
    whole = Moments.of(space, train, labels[train], classes)
    shared = train[np.isin(groups[train], groups[rows])]
    folds = folds_by_class(groups, shared, labels, _FOLDS)
    guesses = np.full(len(rows), NONE)
    for fold in np.unique(folds[rows]):
        unseen, places = shared[folds[shared] == fold], np.flatnonzero(folds[rows] == fold)
        model = Discriminant(whole.without(Moments.of(space, unseen, labels[unseen], classes)))
        # The fold's own counts would hint at the labels that it lacks.
        offsets = np.where(model.counts > 0, model.offsets + np.log(whole.counts.clip(1)), -np.inf).astype(np.float32)
        for some in in_chunks(len(places) * bool(model.counts.any()), 1024):
            guesses[places[some]] = (space[rows[places[some]]] @ model.weights.T + offsets).argmax(axis=1)
    return guesses


def scored_rows(is_labelled: np.ndarray, is_train: np.ndarray, is_evaluation: np.ndarray) -> np.ndarray:
    """The labelled evaluation images or, where there are none, train's."""
    is_scored = is_evaluation if (is_labelled & is_evaluation).any() else is_train
    return sample_of(np.flatnonzero(is_labelled & is_scored), _MOST_SCORED)


def accuracy_of(is_right: np.ndarray, groups: np.ndarray) -> Accuracy:
    """With Wilson's interval, for as many independent images as these are worth: a group's tend to fail together."""
    share, error = float(is_right.mean()), standard_error(is_right, groups)
    count = min(share * (1 - share) / error**2, len(is_right)) if error > 1e-9 else len(np.unique(groups))
    middle = share + _Z**2 / (2 * count)
    reach = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    low, high = np.clip(np.array([middle - reach, middle + reach]) / (1 + _Z**2 / count), 0, 1)
    return Accuracy(value=share, interval=(min(low, share), max(high, share)), images=len(is_right))


def change_in(before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> Accuracy:
    """The gain in accuracy, given which of the same images each of two probes gets right."""
    gains = after.astype(float) - before
    gain, reach = float(gains.mean()), _Z * standard_error(gains, groups)
    return Accuracy(value=gain, interval=(gain - reach, gain + reach), images=len(gains))


def standard_error(values: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, where only the groups are independent."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)) / len(values))


def score_source(
    space: Space,
    labels: np.ndarray,
    splits: np.ndarray,
    is_evaluation: np.ndarray,
    groups: np.ndarray,
    split_names: Sequence[str],
    classes: Sequence[str],
) -> ProbeScores | None:
    """None unless train has two classes, and at least one of them in two groups."""
    train = np.flatnonzero((labels != NONE) & (splits == 0))
    if not 1 < len(np.unique(labels[train])) < len(np.unique(groups[train])):
        return None
    rows = scored_rows(labels != NONE, splits == 0, is_evaluation)
    guesses = guesses_of(space, labels, train, rows, groups)
    truth, is_leaked, has_split = labels[rows], np.isin(groups[rows], groups[train]), is_evaluation[rows[0]]
    honest = given = guesses == truth
    if has_split and is_leaked.any():
        given = guesses_of(space, labels, train, rows, np.arange(len(labels))) == truth

    sizes, right = np.bincount(truth), np.bincount(truth, honest)
    present = np.flatnonzero(sizes)
    worst = present[np.argsort(right[present] / sizes[present], kind="stable")[:_MOST_LISTED]]
    pairs, counts = np.unique(np.c_[truth, guesses][~honest & (guesses != NONE)], axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_PAIRS]
    return ProbeScores(
        given=accuracy_of(given, groups[rows]) if has_split else None,
        honest=accuracy_of(honest, groups[rows]),
        splits=[
            SplitScore(
                split=name,
                images=its.sum(),
                leaked=is_leaked[its].sum(),
                given=given[its].mean(),
                honest=honest[its].mean(),
            )
            for number, name in enumerate(split_names)
            if number and (its := splits[rows] == number).any()
        ],
        recalls=[ClassRecall(name=classes[each], images=sizes[each], right=right[each]) for each in worst],
        mistakes=[
            Mistake(label=classes[label], guess=classes[guess], images=count, share=count / sizes[label])
            for (label, guess), count in zip(pairs[commonest], counts[commonest], strict=True)
        ],
    )
