"""Findings about the dataset as a whole: its classes, its order, and how its splits differ."""

from collections.abc import Iterator

import numpy as np

from trainready._findings import Finding, Severity
from trainready._stages.audit.evidence import EXAMPLES, Evidence
from trainready._stages.audit.result import SplitAudit
from trainready._text.phrases import counted, listed

_SORTED_SHARE = 0.34
"""Train counts as sorted when its label changes less than this share as often as it would if shuffled."""
_LEAST_CHANGES = 8
_SIZE_SHIFT = 1.5
_FORMAT_SHIFT = 0.3
_FEWEST_TO_COMPARE = 5


def empty_splits(evidence: Evidence) -> Iterator[Finding]:
    if names := tuple(split.name for split in evidence.splits if not split.status["ok"]):
        message = f"No image can be used in {listed(names)}."
        yield Finding("empty_split", "fail", len(names), message, "Check the download, and `image_column`.", names)


def absent_classes(evidence: Evidence) -> Iterator[Finding]:
    classes, (train, *others) = evidence.images.classes, evidence.splits
    counts = np.array([split.class_counts for split in evidence.splits]).reshape(len(evidence.splits), len(classes))

    def finding(name: str, severity: Severity, absent: np.ndarray, where: str, remedy: str) -> Iterator[Finding]:
        if names := [classes[index] for index in np.flatnonzero(absent)]:
            subject = f"{len(names):,} of {len(classes):,} classes {'has' if len(names) == 1 else 'have'}"
            message = f"{subject} no image in {where}: {listed(names, 3)}."
            yield Finding(name, severity, len(names), message, remedy, tuple(names[:EXAMPLES]))

    if not counts.any():
        return
    if counts[0].any():
        unlearned = (counts[0] == 0) & counts.any(axis=0)
        remedy = "A model can't learn them. Split the data again, class by class."
        yield from finding("classes_absent_from_train", "warn", unlearned, f"{train.name}, yet some elsewhere", remedy)
    for split, present in zip(others, counts[1:] > 0, strict=True):
        if present.any():
            remedy = f"Scores on {split.name} say nothing of them. Split class by class if they matter."
            yield from finding("classes_absent", "warn", ~present & (counts[0] > 0), split.name, remedy)
    remedy = "Size the model's output by the list of classes, and not by the labels that occur."
    yield from finding("classes_unused", "info", counts.sum(axis=0) == 0, "any split", remedy)


def class_imbalance(evidence: Evidence) -> Iterator[Finding]:
    train, classes = evidence.splits[0], evidence.images.classes
    present = sorted((count, index) for index, count in enumerate(train.class_counts) if count)
    if len(present) > 1 and present[-1][0] > evidence.thresholds.imbalance * present[0][0]:
        (fewest, smallest), (most, largest) = present[0], present[-1]
        rare = [classes[index] for count, index in present if most > evidence.thresholds.imbalance * count]
        yield Finding(
            "class_imbalance",
            "warn",
            len(rare),
            f"In {train.name}, the largest class has {most / fewest:,.0f} times the images of the smallest: "
            f"{classes[largest]} has {most:,} and {classes[smallest]} has {fewest:,}.",
            "Weight the loss or the sampler by class, and report accuracy for each class.",
            tuple(rare[:EXAMPLES]),
        )


def sorted_by_label(evidence: Evidence) -> Iterator[Finding]:
    images = evidence.images
    rows = images.splits[images.train]
    labels = images.labels[rows][(images.has_class & images.sound)[rows]]
    if not len(labels):
        return
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    if_shuffled = (len(labels) - 1) * (1 - ((np.bincount(labels) / len(labels)) ** 2).sum())
    if if_shuffled >= _LEAST_CHANGES and len(starts) - 1 < _SORTED_SHARE * if_shuffled:
        longest = int(np.diff(starts, append=len(labels)).max())
        yield Finding(
            "sorted_by_label",
            "warn",
            len(labels),
            f"{images.train} is sorted by label, in runs of up to {longest:,} images, "
            "so a small shuffle buffer gives batches of only a few classes.",
            "Shuffle over the whole split, as a map-style DataLoader does, or set `shuffle_seed` for the conversion.",
            evidence.examples(rows.start + np.flatnonzero((images.has_class & images.sound)[rows])[starts]),
        )


def splits_differ(evidence: Evidence) -> Iterator[Finding]:
    train, *others = evidence.splits
    remedy = "Check that both were collected and processed in the same way, or scores will not reflect training."
    for split in others:
        count = split.status["ok"]
        if min(count, train.status["ok"]) < _FEWEST_TO_COMPARE:
            continue
        ours, theirs = _typical_size(train), _typical_size(split)
        # Either may be mostly portrait and the other mostly landscape without differing in kind.
        if any(max(a / b, b / a) > _SIZE_SHIFT for a, b in zip(sorted(ours), sorted(theirs), strict=True)):
            message = (
                f"The typical image is {theirs[0]:,.0f}×{theirs[1]:,.0f} in {split.name}, "
                f"but {ours[0]:,.0f}×{ours[1]:,.0f} in {train.name}."
            )
            yield Finding("split_sizes_differ", "warn", count, message, remedy, (split.name,))
        shares = [{name: n / s.status["ok"] for name, n in s.formats.items()} for s in (split, train)]
        if sum(max(share - shares[1].get(name, 0), 0) for name, share in shares[0].items()) > _FORMAT_SHIFT:
            mixes = [listed((f"{share:.0%} {name}" for name, share in mix.items()), 3) for mix in shares]
            message = f"{split.name} is {mixes[0]}, but {train.name} is {mixes[1]}."
            yield Finding("split_formats_differ", "warn", count, message, remedy, (split.name,))


def enlarged(evidence: Evidence) -> Iterator[Finding]:
    images = evidence.images
    if len(rows := np.flatnonzero(images.sound & (images.shorter_side < evidence.image_size))):
        median = np.median(images.shorter_side[images.sound])
        yield Finding(
            "enlarged",
            "info",
            len(rows),
            f"`image_size` {evidence.image_size} would enlarge {len(rows):,} of "
            f"{counted(int(images.sound.sum()), 'image')}. The median shorter side is {median:,.0f} px.",
            "Enlarging costs time and memory, and adds no detail. Lower `image_size` if most images are smaller.",
            evidence.examples(rows[np.argsort(images.shorter_side[rows], kind="stable")]),
        )


def _typical_size(split: SplitAudit) -> tuple[float, float]:
    assert split.width and split.height
    return split.width.median, split.height.median
