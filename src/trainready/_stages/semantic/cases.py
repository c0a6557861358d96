"""Puts each suspicion into words, and ranks the images that bear it out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from trainready._findings import Finding, Severity
from trainready._formats.edits import distinct_names
from trainready._stages.audit.descriptors import sample_of
from trainready._stages.grouping import first_in_group
from trainready._stages.review import MOST_IMAGES, Pick
from trainready._stages.semantic.label_noise import LabelScores
from trainready._stages.semantic.result import PRECISION, WARN_SHARES
from trainready._stages.semantic.space import NONE
from trainready._stages.semantic.suspicions import Suspicions
from trainready._text.phrases import counted, listed

_EXAMPLES = 5
_EACH_SIDE = 4
_MOST_SETS = 4
_FAR_DRIFTED = 0.95
_FAILING_SHARE, _FEWEST_FAILING = 0.1, 10
_FEW_RIGHT = 0.35
_RANKED = 100
"""However few labels are flagged, so many are offered for review."""


class ShownFinding(NamedTuple):
    finding: Finding
    pictures: Sequence[Sequence[Pick]] = ()
    """Worst first, in sets that belong side by side."""


def make_cases(found: Suspicions, encoder: str) -> list[ShownFinding]:
    """In order of harm."""
    flags = found.flags()
    cases = [
        *_leaks(found, flags["likely_leak"] | flags["group_leak"], flags["group_leak"]),
        *_in_reference(found, flags["in_reference"]),
        *_labels(found, flags["suspect_label"], flags["outlier"], encoder),
        *_shortcuts(found),
        *_confusions(found),
        *_drifts(found),
        *_outliers(found, flags["outlier"]),
        *_copies(found),
    ]
    examples = [list(islice((p.row for s in case.pictures for p in s if p.is_flagged), _EXAMPLES)) for case in cases]
    rows = np.unique(np.array([row for some in examples for row in some], np.int64))
    ids = dict(zip(rows.tolist(), found.images.ids(rows).to_pylist(), strict=True))
    return [
        case._replace(finding=replace(case.finding, examples=case.finding.examples or tuple(ids[row] for row in some)))
        for case, some in zip(cases, examples, strict=True)
    ]


def _severity(flag: str, share: float) -> Severity:
    return "warn" if share >= WARN_SHARES[flag] else "info"


def _worst(has: np.ndarray, scores: np.ndarray) -> list[int]:
    rows = np.flatnonzero(has)
    return rows[np.argsort(scores[rows], kind="stable")[:MOST_IMAGES]].tolist()


def _leaks(found: Suspicions, is_leak: np.ndarray, is_confirmed: np.ndarray) -> Iterator[ShownFinding]:
    images, scenes = found.images, found.scenes
    is_new = is_leak & ~images.flags["leak"] & ~images.flags["group_leak"]
    if count := int(is_new.sum()):
        counts = np.bincount(images.splits[is_new], minlength=len(images.split_names))
        where = listed(f"{n:,} in {name}" for name, n in zip(images.split_names, counts, strict=True) if n)
        known = ", beyond the audit's leaks" * bool((is_leak & ~is_new).any())
        sizes = np.bincount(images.splits, minlength=len(counts)).clip(1)
        confirmed = np.bincount(images.splits[is_new & is_confirmed], minlength=len(counts))
        has_failed = (confirmed >= np.maximum(_FAILING_SHARE * sizes, _FEWEST_FAILING)).any()
        finding = Finding(
            "likely_leak",
            "fail" if has_failed else _severity("likely_leak", (counts / sizes).max()),
            count,
            f"{counted(count, 'image')} may be a version or a retake of an image in another split{known} ({where}). "
            f"Pixels confirm a partner in train for {confirmed.sum():,}.",
            "The conversion takes confirmed partners out of train, unless `keep` names group_leak. With likely_leak "
            f"in `drop`, the others leave too. {PRECISION['likely_leak']}",
        )
        partners = np.where(scenes.is_leak, scenes.partner, first_in_group(found.groups, among=images.splits == 0))
        rows = _worst(is_new, np.where(scenes.is_leak, scenes.distance, np.inf))
        yield ShownFinding(finding, [[Pick(row), Pick(int(partners[row]), is_flagged=False)] for row in rows])


def _copies(found: Suspicions) -> Iterator[ShownFinding]:
    pairs, splits = found.pairs, found.images.splits
    within = np.flatnonzero(splits[pairs.first] == splits[pairs.second])
    if len(within):
        count = len(np.union1d(pairs.first[within], pairs.second[within]))
        finding = Finding(
            "likely_copy",
            "info",
            count,
            f"{count:,} images may be other shots or edits of a scene in their own split, beyond the audit's copies.",
            "With likely_copy in `drop`, train keeps the first of each. If you split the data yourself, keep each "
            f"`group` on one side. {PRECISION['likely_copy']}",
        )
        closest = within[np.argsort(pairs.distance[within], kind="stable")[:MOST_IMAGES]]
        yield ShownFinding(
            finding, [[Pick(int(pairs.second[at])), Pick(int(pairs.first[at]), is_flagged=False)] for at in closest]
        )


def _in_reference(found: Suspicions, has: np.ndarray) -> Iterator[ShownFinding]:
    if rows := np.flatnonzero(has & ~found.images.flags["in_reference"]).tolist():
        finding = Finding(
            "likely_in_reference",
            "warn",
            len(rows),
            f"{counted(len(rows), 'train image')} may show the same scene as an image of a `reference` dataset, "
            "beyond those that the audit found.",
            f"With in_reference in `drop`, these are dropped too, wherever the conversion reads the semantic check's "
            f"results. {PRECISION['likely_leak']}",
        )
        yield ShownFinding(finding, [[Pick(row)] for row in rows[:MOST_IMAGES]])


def _labels(found: Suspicions, is_suspect: np.ndarray, is_outlier: np.ndarray, encoder: str) -> Iterator[ShownFinding]:
    labels, classes = found.labels, distinct_names(found.images.classes)
    if labels is None:
        return

    def ranked(has: np.ndarray, most: int = MOST_IMAGES) -> list[list[Pick]]:
        rows = _worst(has, labels.score)[:most]
        return [[Pick(row, f"score {labels.score[row]:.2f}", classes[labels.suggestion[row]])] for row in rows]

    judged, count = int((labels.guess != NONE).sum()), int(is_suspect.sum())
    is_doubted = (labels.suggestion != NONE) & ~is_suspect & ~is_outlier
    if not labels.is_reliable:
        finding = Finding(
            "encoder_too_weak",
            "warn",
            judged,
            f"The labels can hardly be learnt: a classifier agrees with only {labels.agreement:.0%} of those that it "
            f"has not seen. Either many labels are wrong, or {encoder} can't tell these classes apart.",
            "`review.html` ranks the most suspect labels. If the first few dozen are wrong, correct the labels, and "
            "check that they have not been shuffled. If they are right, raise `encoder_size`, or set `encoder` to a "
            "model that knows this kind of image.",
        )
        yield ShownFinding(finding, ranked(is_doubted))
        return
    if count:
        finding = Finding(
            "suspect_label",
            _severity("suspect_label", count / judged),
            count,
            f"{count:,} of {judged:,} labels ({count / judged:.1%}) may be wrong: the image looks like another class.",
            "Judge them in `review.html`, which suggests a label for each. With suspect_label in `drop`, they leave "
            f"train. {_precision(labels)}",
        )
        yield ShownFinding(finding, ranked(is_suspect))
    if rest := ranked(is_doubted, _RANKED):
        finding = Finding(
            "ranked_labels",
            "info",
            len(rest),
            f"{counted(len(rest), 'label is', 'labels are')} next in the ranking, with too little evidence for a flag."
            if count
            else f"No label has enough evidence against it for a flag. The ranking starts with {len(rest):,} of them.",
            "Look through them in `review.html`, and stop when they are mostly right.",
        )
        yield ShownFinding(finding, rest)


def _precision(labels: LabelScores) -> str:
    if labels.precision < _FEW_RIGHT:
        return "Right labels draw about as many flags from the classifier's own mistakes, so expect most to be right."
    estimate = (
        f"By the noise that was fitted to this dataset, about {min(round(10 * labels.precision), 9)} in 10 are wrong."
    )
    if labels.is_widespread:
        return (
            f"Look-alike classes seem to be confused throughout, unless the encoder is what confuses them. {estimate}"
        )
    return estimate


def _outliers(found: Suspicions, is_outlier: np.ndarray) -> Iterator[ShownFinding]:
    if count := int(is_outlier.sum()):
        finding = Finding(
            "outlier",
            _severity("outlier", count / found.images.count),
            count,
            f"{counted(count, 'image')} may not belong, being unlike the rest of the dataset.",
            f"Look at them. With outlier in `drop`, they are dropped from train. {PRECISION['outlier']}",
        )
        scores = found.outlier_scores
        yield ShownFinding(finding, [[Pick(row, f"score {scores[row]:.1f}")] for row in _worst(is_outlier, -scores)])


def _confusions(found: Suspicions) -> Iterator[ShownFinding]:
    labels, classes = found.labels, found.images.classes
    # Where the encoder is weak all round, the pairs say nothing of the data.
    if labels and labels.is_reliable and (pairs := labels.confusions):
        names = [f"{classes[pair.first]} / {classes[pair.second]}" for pair in pairs]
        finding = Finding(
            "confusable_classes",
            "info",
            len(pairs),
            f"The encoder can hardly tell apart the classes of {counted(len(pairs), 'pair')}: {listed(names, 3)}.",
            "Merge a pair that means the same thing. Labels were not checked within a pair.",
            tuple(names[:_EXAMPLES]),
        )
        yield ShownFinding(
            finding, [_of_class(found, p.first) + _of_class(found, p.second) for p in pairs[:_MOST_SETS]]
        )


def _drifts(found: Suspicions) -> Iterator[ShownFinding]:
    if drifts := {name: drift for name, drift in found.drifts.items() if drift.is_clear}:
        areas = listed(f"{drift.area:.2f} for {name}" for name, drift in drifts.items())
        finding = Finding(
            "split_drift",
            "warn" if max(drift.area for drift in drifts.values()) >= _FAR_DRIFTED else "info",
            len(drifts),
            f"The images of {listed(drifts)} can be told from {found.images.split_names[0]}'s by their looks alone "
            f"(AUC {areas}, where 0.5 is no difference).",
            "That is right if the split stands for where the model will be used. Otherwise, split the data again.",
            tuple(drifts),
        )
        sets = [np.r_[drift.most_typical[:_EACH_SIDE], drift.of_train[:_EACH_SIDE]] for drift in drifts.values()]
        yield ShownFinding(finding, [[Pick(row) for row in rows.tolist()] for rows in sets])


def _shortcuts(found: Suspicions) -> Iterator[ShownFinding]:
    if found.shortcuts:
        classes = found.images.classes
        clauses = [
            f"{name} alone gives away {listed((classes[label] for label in each.classes), 3)} "
            f"({each.accuracy:.0%} right over all classes, where chance is {each.chance:.0%})"
            for name, each in found.shortcuts.items()
        ]
        finding = Finding(
            "shortcut",
            "warn",
            len(clauses),
            f"A model could learn a shortcut: an image's {'; its '.join(clauses)}.",
            "Unless that is what sets the classes apart, collect or store all classes in the same way.",
            tuple(found.shortcuts),
        )
        sets = []
        for name, each in found.shortcuts.items():
            others = np.flatnonzero(~np.isin(found.images.labels, [NONE, each.classes[0]]))
            rows = [pick.row for pick in _of_class(found, each.classes[0])] + sample_of(others, _EACH_SIDE).tolist()
            sets.append([Pick(row, found.images.describe(name, row)) for row in rows])
        yield ShownFinding(finding, sets)


def _of_class(found: Suspicions, label: int) -> list[Pick]:
    return [Pick(row) for row in sample_of(np.flatnonzero(found.images.labels == label), _EACH_SIDE).tolist()]
