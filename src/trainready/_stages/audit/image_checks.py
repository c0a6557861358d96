"""Findings about images: those that can't be read, those that are flagged, and copies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainready._findings import Finding, Severity
from trainready._stages.audit.evidence import Evidence
from trainready._stages.audit.flagging import differs_within_group
from trainready._text.phrases import counted, listed

_BLANK_BITS = 0.5
_LEFT_OUT = "The converted data leaves out such images."
_REPAIRED = "Train on the converted data, where"
_LOOK = (
    "Look at the worst cases. `drop: [{flag}]` takes such images out of train, "
    "and `thresholds.{flag}` sets which images count."
)

_UNREADABLE = {
    "corrupt": ("can't be decoded", f"Fetch or export the source again. {_LEFT_OUT}"),
    "missing": ("can't be found", f"Restore what is absent, or set `image_root` if paths lead elsewhere. {_LEFT_OUT}"),
    "too_large": ("can't be decoded within the limits", f"Raise `max_image_pixels` or `max_image_mb`. {_LEFT_OUT}"),
}


class _Wording(NamedTuple):
    severity: Severity
    predicate: str
    """Follows `3 images are`."""
    remedy: str = _LOOK


_FLAGGED = {
    "dark": _Wording("warn", "dark all over"),
    "bright": _Wording("warn", "almost white all over"),
    "blurry": _Wording("warn", "blurry"),
    "low_information": _Wording("warn", "blank or nearly all one tone"),
    "tiny": _Wording("warn", "under {thresholds.tiny} px on the shorter side"),
    "odd_aspect": _Wording(
        "warn", "over {thresholds.odd_aspect:g} times as long as wide, so a square crop shows little"
    ),
    "exif_rotated": _Wording(
        "warn",
        "stored sideways or flipped, with an EXIF orientation that plain Pillow and TensorFlow ignore",
        f"{_REPAIRED} such images are upright.",
    ),
    "high_bit_depth": _Wording(
        "warn",
        "stored with over 8 bits a channel, which Pillow clips to white in a grey image",
        f"{_REPAIRED} such images are scaled to 8 bits.",
    ),
    "odd_size": _Wording("info", "far larger or smaller than the rest"),
    "alpha": _Wording(
        "info",
        "stored with transparency, which stock decoders discard",
        f"{_REPAIRED} such images are laid over white.",
    ),
    "cmyk": _Wording("info", "stored as CMYK", f"{_REPAIRED} such images are RGB."),
    "animated": _Wording(
        "info", "animated", "Only the first frame is used. `drop: [animated]` takes such images out of train."
    ),
    "grayscale": _Wording("info", "grey", "Decode to RGB, so that every image has three channels."),
    "palette": _Wording("info", "stored with a palette", "Decode to RGB, or a loader will see palette indices."),
    "bad_exif": _Wording(
        "info", "stored with EXIF data that can't be read", "The pixels are whole. Check that such images are upright."
    ),
    "wrong_extension": _Wording(
        "info", "not in the format that the file name says", "Choose decoders by content, and not by file name."
    ),
}


def unreadable(evidence: Evidence) -> Iterator[Finding]:
    for status, (predicate, remedy) in _UNREADABLE.items():
        if len(rows := np.flatnonzero(evidence.images.statuses[status])):
            reasons = evidence.images.counts("reason", rows)
            causes = "; ".join(f"{reason} ({count:,})" for reason, count in list(reasons.items())[:3])
            causes = causes if len(reasons) > 1 else next(iter(reasons))
            message = f"{counted(len(rows), 'image')} {predicate}: {causes}{'; and others' * (len(reasons) > 3)}."
            yield Finding(status, "fail", len(rows), message, remedy, evidence.examples(rows))


def labels_out_of_range(evidence: Evidence) -> Iterator[Finding]:
    if len(rows := evidence.flags["label_out_of_range"].worst_first()):
        values = listed(np.unique(evidence.images.labels[rows]).tolist())
        yield Finding(
            "label_out_of_range",
            "fail",
            len(rows),
            f"{_images_are(len(rows))} labelled with no class's id ({values}), which stops a loss function. "
            f"The dataset has {counted(len(evidence.images.classes), 'class', 'classes')}.",
            "Correct the labels or the list of classes. `drop: [label_out_of_range]` takes such images out of train.",
            evidence.examples(rows),
        )


def leaks(evidence: Evidence) -> Iterator[Finding]:
    images = evidence.images
    if len(rows := evidence.flags["leak"].worst_first()):
        is_exact = differs_within_group(evidence.copies.exact_group, images.split_numbers)[rows]
        exact = int(is_exact.sum())
        shares = [f"{s.flags['leak']:,} of {s.images:,} in {s.name}" for s in evidence.splits if "leak" in s.flags]
        yield Finding(
            "leak",
            "fail" if exact else "warn",
            len(rows),
            f"{_images_are(len(rows))} also in another split ({listed(shares)}; {exact:,} exact, "
            f"{len(rows) - exact:,} near), which flatters the scores.",
            f"`drop: [leak]` removes the copies from {images.train}, and leaves the other splits as they are.",
            evidence.examples(rows[np.argsort(~is_exact, kind="stable")]),
        )


def stock_decoders(evidence: Evidence) -> Iterator[Finding]:
    for column, decoder in (("stops_pillow", "stock Pillow"), ("stops_tensorflow", "`tf.io.decode_image`")):
        if len(rows := np.flatnonzero(evidence.images[column])):
            formats = listed(f"{count:,} {name}" for name, count in evidence.images.counts("format", rows).items())
            message = f"{counted(len(rows), 'sound image')} would stop {decoder} in the middle of an epoch ({formats})."
            remedy = f"{_REPAIRED} such images are re-encoded."
            yield Finding(column, "warn", len(rows), message, remedy, evidence.examples(rows))


def duplicates(evidence: Evidence) -> Iterator[Finding]:
    keeps = "keeps the first of each group in train."
    for name, groups, predicate, remedy in (
        (
            "label_conflict",
            evidence.copies.group,
            "copies of each other with different labels",
            "Correct the labels. `drop: [label_conflict]` leaves them all out of train.",
        ),
        ("exact_duplicate", evidence.copies.exact_group, "exact copies", f"`drop: [exact_duplicate]` {keeps}"),
        (
            "near_duplicate",
            evidence.copies.group,
            "near copies (recompressed, resized, mirrored, cropped or all but the same shot)",
            f"`drop: [near_duplicate]` {keeps} Raise `thresholds.near_duplicate` if they are only look-alikes.",
        ),
    ):
        if len(rows := evidence.flags[name].worst_first()):
            count = counted(len(np.unique(groups[rows])), "group")
            together = rows[np.argsort(groups[rows], kind="stable")]
            message = f"{_images_are(len(rows))} {predicate}, in {count}."
            yield Finding(name, "warn", len(rows), message, remedy, evidence.examples(together))


def unlabelled(evidence: Evidence) -> Iterator[Finding]:
    rows = evidence.flags["unlabelled"].worst_first()
    if not len(rows):
        return
    splits = [split for split in evidence.splits if "unlabelled" in split.flags]
    # A test split is often published without its labels.
    withheld = all(s.flags["unlabelled"] == s.images and s.name != evidence.images.train for s in splits)
    where = listed(f"{split.flags['unlabelled']:,} of {split.images:,} in {split.name}" for split in splits)
    message = f"{_images_are(len(rows))} unlabelled ({where})."
    severity: Severity = "info"
    if "unlabelled" in evidence.normal:
        message, remedy = "The dataset has no labels.", "Set `label_column` if one of its columns holds them."
    elif withheld:
        remedy = "The label is -1 there, so measure no accuracy on it."
    else:
        severity = "warn"
        remedy = "The label is -1: have the loss ignore it. `drop: [unlabelled]` takes such images out of train."
    yield Finding("unlabelled", severity, len(rows), message, remedy, evidence.examples(rows))


def flagged(evidence: Evidence) -> Iterator[Finding]:
    sound = int(evidence.images.sound.sum())
    for name, wording in _FLAGGED.items():
        if len(rows := evidence.flags[name].worst_first()):
            predicate = wording.predicate.format(thresholds=evidence.thresholds)
            if name in evidence.normal:
                subject = "Every image is" if len(rows) == sound else f"{len(rows):,} of {sound:,} images are"
                message, remedy = (
                    f"{subject} {predicate}.",
                    "Nothing to do, if that is what you expect of this dataset.",
                )
                yield Finding(name, "info", len(rows), message, remedy, evidence.examples(rows))
            elif name == "low_information" and _are_small_subjects(evidence, rows):
                message = f"{_images_are(len(rows))} mostly one flat tone, around something sharp."
                remedy = "Nothing to do, if these are small subjects on a plain background."
                yield Finding(name, "info", len(rows), message, remedy, evidence.examples(rows))
            else:
                message, remedy = f"{_images_are(len(rows))} {predicate}.", wording.remedy.format(flag=name)
                yield Finding(name, wording.severity, len(rows), message, remedy, evidence.examples(rows))


def _are_small_subjects(evidence: Evidence, rows: np.ndarray) -> bool:
    sharp = evidence.images["sharpness"][rows] >= evidence.thresholds.blurry
    return bool((sharp & (evidence.images["entropy"][rows] >= _BLANK_BITS)).all())


def _images_are(count: int) -> str:
    return f"{counted(count, 'image')} {'is' if count == 1 else 'are'}"
