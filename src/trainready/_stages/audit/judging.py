"""Sets the flags that `trainready._flags` declares, and gives the audit's findings: of flags, and of the whole."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from trainready._findings import Finding, Severity
from trainready._flags import FLAGS, UNLISTED, Wording, flagged_by_split, images_are
from trainready._stages.audit.figures import audit_splits
from trainready._stages.audit.images import Images
from trainready._stages.audit.result import SplitAudit
from trainready._text.phrases import counted, listed

_EXAMPLES = 5
_SORTED_SHARE = 0.34
"""Train counts as sorted when its label changes less than this share as often as it would if shuffled."""
_LEAST_CHANGES = 8
_ABSENT_SHARE = 0.05
_SIZE_SHIFT = 1.5
_FORMAT_SHIFT = 0.3
_FEWEST_TO_COMPARE = 5

_LEFT_OUT = "The converted data leaves out such images."
_UNREADABLE = {
    "corrupt": ("can't be decoded", "Fetch or export the source again."),
    "missing": ("can't be found", "Restore what is absent, or set `image_root` if paths lead elsewhere."),
    "unsupported": ("can't be read as RGB, though not damaged", "Choose other `bands`, or save them as RGB."),
    "too_large": ("can't be decoded within the limits", "Raise `max_image_pixels` or `max_image_mb`."),
}
_MORE_MEMORY = (
    "Run again with more memory, and they are tried again. On a cluster, add `--set-resources scan:mem_mb=N`. "
    "Until then, the converted data leaves them out."
)


@dataclass(frozen=True)
class Audit:
    """The images with their flags and figures, from which findings and examples are drawn."""

    images: Images
    limits: Mapping[str, float]
    """The thresholds by name."""
    image_size: int
    flags: dict[str, np.ndarray]
    """Which images have each flag. A flag is set wherever it applies; it is the findings that weigh it."""
    normal: list[str]
    """The flags that describe this dataset, and so are no fault in it."""
    splits: list[SplitAudit]
    """Train is the first."""

    def worst_first(self, name: str) -> np.ndarray:
        """The rows that have a flag. Copies that are equally bad stand together."""
        flag, rows = FLAGS[name], np.flatnonzero(self.flags[name])
        if flag.group:
            rows = rows[np.argsort(self.images[flag.group][rows], kind="stable")]
        if flag.worst and len(rows):
            rows = rows[np.argsort(-flag.worst(self.images)[rows].astype(np.float64), kind="stable")]
        return rows

    def examples(self, rows: np.ndarray) -> tuple[str, ...]:
        """The ids of the first few."""
        return tuple(self.images.record(row)["id"] for row in rows[:_EXAMPLES])


def set_flags(images: Images, limits: Mapping[str, float], image_size: int) -> Audit:
    """Apply every flag's rule to images whose copies have been found."""
    flags = {}
    for name, flag in FLAGS.items():
        applies = flag.rule(images, limits) if flag.rule else images[name]
        flags[name] = applies & images["valid"] if flag.needs_pixels else applies
    most = limits["normal_share"] * images["valid"].sum()
    normal = [name for name, flag in FLAGS.items() if flag.can_be_normal and flags[name].sum() > most]
    if len(images) and flags["unlabelled"].all():
        normal.append("unlabelled")
    return Audit(images, limits, image_size, flags, normal, audit_splits(images, flags, image_size))


def findings(audit: Audit) -> list[Finding]:
    """In order of harm."""
    checks = (
        *(_empty_splits, _unreadable, _flagged, _stock_decoders),
        *(_sorted_by_label, _absent_classes, _class_imbalance, _splits_differ, _enlarged),
    )
    return [finding for check in checks for finding in check(audit)]


def _flagged(audit: Audit) -> Iterator[Finding]:
    for name in reversed(FLAGS):
        rows = audit.worst_first(name) if FLAGS[name].predicate else np.empty(0, int)
        if len(rows) and (wording := _wording(audit, name, rows)):
            yield Finding(name, wording.severity, len(rows), wording.message, wording.remedy, audit.examples(rows))


def _wording(audit: Audit, name: str, rows: np.ndarray) -> Wording | None:
    flag, images = FLAGS[name], audit.images
    predicate, remedy = (text.format(name=name, limit=audit.limits.get(name)) for text in (flag.predicate, flag.remedy))
    if flag.can_be_normal and name in audit.normal:
        valid = int(images["valid"].sum())
        subject = "Every image is" if len(rows) == valid else f"{len(rows):,} of {valid:,} images are"
        return Wording("info", f"{subject} {predicate}.", "Nothing to do, if that is what you expect of this dataset.")
    if flag.group:
        predicate += f", in {counted(len(np.unique(images[flag.group][rows])), 'group')}"
    share = max(count / size for count, size in flagged_by_split(images, rows).values())
    severity: Severity = "warn" if flag.warn_share is not None and share >= flag.warn_share else "info"
    usual = Wording(severity, f"{images_are(len(rows))} {predicate}.", remedy)
    return flag.reword(images, audit.limits, rows, usual) if flag.reword else usual


def _unreadable(audit: Audit) -> Iterator[Finding]:
    images = audit.images
    kinds = [
        (status, images.having(status) & ~images["short_of_memory"], predicate, f"{remedy} {_LEFT_OUT}")
        for status, (predicate, remedy) in _UNREADABLE.items()
    ]
    kinds.append(("too_large", images["short_of_memory"], "could not be checked in this run", _MORE_MEMORY))
    for status, applies, predicate, remedy in kinds:
        if len(rows := np.flatnonzero(applies)):
            reasons = images.counts("reason", rows)
            causes = "; ".join(f"{reason} ({count:,})" for reason, count in list(reasons.items())[:3])
            causes = causes if len(reasons) > 1 else next(iter(reasons))
            message = f"{counted(len(rows), 'image')} {predicate}: {causes}{'; and others' * (len(reasons) > 3)}."
            yield Finding(status, "fail", len(rows), message, remedy, audit.examples(rows))


def _stock_decoders(audit: Audit) -> Iterator[Finding]:
    for column, decoder in (("stops_pillow", "stock Pillow"), ("stops_tensorflow", "`tf.io.decode_image`")):
        if len(rows := np.flatnonzero(audit.images[column])):
            formats = listed(f"{count:,} {name}" for name, count in audit.images.counts("format", rows).items())
            message = f"{counted(len(rows), 'valid image')} would stop {decoder} in the middle of an epoch ({formats})."
            remedy = "Train on the converted data, where such images are re-encoded."
            yield Finding(column, "warn", len(rows), message, remedy, audit.examples(rows))


def _used_splits(audit: Audit) -> list[SplitAudit]:
    return [audit.splits[0], *(split for split in audit.splits[1:] if split.name != UNLISTED)]


def _empty_splits(audit: Audit) -> Iterator[Finding]:
    if names := tuple(split.name for split in _used_splits(audit) if not split.status["ok"]):
        message = f"No image can be used in {listed(names)}."
        yield Finding("empty_split", "fail", len(names), message, "Check the download, and `image_column`.", names)


def _absent_classes(audit: Audit) -> Iterator[Finding]:
    classes, (train, *others) = audit.images.classes, _used_splits(audit)
    counts = np.array([split.class_counts for split in (train, *others)]).reshape(1 + len(others), len(classes))

    def finding(name: str, severity: Severity, absent: np.ndarray, where: str, remedy: str) -> Iterator[Finding]:
        if names := [classes[index] for index in np.flatnonzero(absent)]:
            subject = f"{len(names):,} of {len(classes):,} classes {'has' if len(names) == 1 else 'have'}"
            message = f"{subject} no image in {where}: {listed(names, 3)}."
            yield Finding(name, severity, len(names), message, remedy, tuple(names[:_EXAMPLES]))

    if not counts.any():
        return
    if counts[0].any():
        unlearned = (counts[0] == 0) & counts.any(axis=0)
        remedy = "A model can't learn them. Split the data again, class by class."
        yield from finding("classes_absent_from_train", "warn", unlearned, f"{train.name}, yet some elsewhere", remedy)
    for split, present in zip(others, counts[1:] > 0, strict=True):
        if present.any():
            remedy = f"Scores on {split.name} say nothing of them. Split class by class if they matter."
            absent = ~present & (counts[0] > 0)
            severity: Severity = "warn" if counts[0][absent].sum() >= _ABSENT_SHARE * counts[0].sum() else "info"
            yield from finding("classes_absent", severity, absent, split.name, remedy)
    remedy = "Size the model's output by the list of classes, and not by the labels that occur."
    yield from finding("classes_unused", "info", counts.sum(axis=0) == 0, "any split", remedy)


def _class_imbalance(audit: Audit) -> Iterator[Finding]:
    train, classes = audit.splits[0], audit.images.classes
    present = sorted((count, index) for index, count in enumerate(train.class_counts) if count)
    if len(present) > 1 and present[-1][0] > audit.limits["imbalance"] * present[0][0]:
        (fewest, smallest), (most, largest) = present[0], present[-1]
        rare = [classes[index] for count, index in present if most > audit.limits["imbalance"] * count]
        yield Finding(
            "class_imbalance",
            "warn",
            len(rare),
            f"In {train.name}, the largest class has {most / fewest:,.0f} times the images of the smallest: "
            f"{classes[largest]} has {most:,} and {classes[smallest]} has {fewest:,}.",
            "Weight the loss or the sampler by class, and report accuracy for each class.",
            tuple(rare[:_EXAMPLES]),
        )


def _sorted_by_label(audit: Audit) -> Iterator[Finding]:
    images = audit.images
    rows = images.splits[images.train]
    labels = images["label"][rows][(images["has_class"] & images["valid"])[rows]]
    if not len(labels):
        return
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    if_shuffled = (len(labels) - 1) * (1 - ((np.bincount(labels) / len(labels)) ** 2).sum())
    if if_shuffled >= _LEAST_CHANGES and len(starts) - 1 < _SORTED_SHARE * if_shuffled:
        longest = int(np.diff(starts, append=len(labels)).max())
        yield Finding(
            "sorted_by_label",
            # Class folders are always in this order, and their loaders shuffle the list of files. A table is streamed.
            "warn" if images.has_shared_files else "info",
            len(labels),
            f"{images.train} is sorted by label, in runs of up to {longest:,} images, "
            "so a small shuffle buffer gives batches of only a few classes.",
            "Shuffle over the whole split, as `ImageLoader` does. tfdata/ and webdataset/ are stored shuffled.",
            audit.examples(rows.start + np.flatnonzero((images["has_class"] & images["valid"])[rows])[starts]),
        )


def _splits_differ(audit: Audit) -> Iterator[Finding]:
    train, *others = _used_splits(audit)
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


def _enlarged(audit: Audit) -> Iterator[Finding]:
    images = audit.images
    if len(rows := np.flatnonzero(images["valid"] & (images["shorter_side"] < audit.image_size))):
        median = np.median(images["shorter_side"][images["valid"]])
        yield Finding(
            "enlarged",
            "info",
            len(rows),
            f"`image_size` {audit.image_size} would enlarge {len(rows):,} of "
            f"{counted(int(images['valid'].sum()), 'image')}. The median shorter side is {median:,.0f} px.",
            "Enlarging costs time and memory, and adds no detail. Lower `image_size` if most images are smaller.",
            audit.examples(rows[np.argsort(images["shorter_side"][rows], kind="stable")]),
        )


def _typical_size(split: SplitAudit) -> tuple[float, float]:
    assert split.width and split.height
    return split.width.median, split.height.median
