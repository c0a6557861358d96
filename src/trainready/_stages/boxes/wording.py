"""Puts what was found into findings, each with the images that the review page is to show."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from trainready._annotations.conventions import choice_of
from trainready._findings import Choice, Finding, Severity
from trainready._stages.boxes.annotated import NO_CLASS, Annotated, Images
from trainready._stages.boxes.placement import Misplaced
from trainready._stages.boxes.result import MISPAIRED, MISPLACED, SUSPECT_MASK, SWAPPED, UNJUDGED, WARN_SHARE, Kind
from trainready._stages.boxes.suspicions import Suspicions
from trainready._stages.boxes.swaps import Swap
from trainready._stages.boxes.table import in_pixels
from trainready._stages.review import BoxProposal, Pick
from trainready._text.phrases import counted, listed

_MOST_PROPOSALS = 5000
_SHOWN = 12
_SEEMS: dict[Kind, tuple[str, str, str]] = {
    "missing_box": ("object seems", "objects seem", "to have no box"),
    "wrong_class": ("box seems", "boxes seem", "to have the wrong class"),
    "loose_box": ("box seems", "boxes seem", "to lie off the object"),
}
_ACCEPT = "Accept or reject each proposal in review.html, and set `edits` to the file that it saves."


class Case(NamedTuple):
    finding: Finding
    picks: Sequence[Pick] = ()


def unjudged(what: str, why: str, remedy: str) -> Case:
    return Case(Finding(UNJUDGED, "info", 1, f"The {what} were not judged: {why}.", remedy))


def without_grid(encoder: str) -> Case:
    why = f"{encoder} gives no grid of features"
    return unjudged("annotations", why, "Set `encoder` to auto, or raise `encoder_size`.")


def suspected(
    kind: Kind, found: Suspicions, annotated: Annotated, images: Images, judged: int, are_named: bool
) -> Case:
    """`judged` is a number of boxes. `are_named` is false where edits can't name a class, for want of a list."""
    proposed, existing, is_flagged = found
    places, count = np.flatnonzero(is_flagged)[:_MOST_PROPOSALS], int(is_flagged.sum())
    picks = []
    for place, bbox in zip(
        places, in_pixels(proposed.corners[places], images.sizes[proposed.rows[places]]), strict=True
    ):
        name = None if proposed.classes[place] == NO_CLASS else annotated.class_names[proposed.classes[place]]
        proposal = BoxProposal(
            kind,
            None if existing is None else int(annotated.numbers[existing[place]]),
            None if kind == "wrong_class" else tuple(bbox.tolist()),
            name if are_named else None,
        )
        is_editable = are_named or kind == "loose_box" or len(annotated.class_names) == 1
        note = f"score {proposed.scores[place]:.2f}"
        picks.append(Pick(int(proposed.rows[place]), note, proposal=proposal if is_editable else None))
    rows, (one, many, fault) = np.unique(proposed.rows[is_flagged]), _SEEMS[kind]
    message = f"In {counted(len(rows), 'image')}, {counted(count, one, many)} {fault}. {judged:,} boxes were judged."
    return _case(kind, _severity(count, judged), len(rows), message, _ACCEPT, picks, images)


def misplaced(split: int, found: Misplaced, images: Images, has_predictions: bool) -> Case:
    name = images.split_names[split]
    message = f"The boxes of {name} do not lie on {'the predicted ' * has_predictions}objects, in a sample of "
    message += f"{counted(len(found.rows), 'image')}."
    if found.better_if:
        message += f" They would if {found.better_if}."
        remedy = "Look at them in the report. Set `box_format`, or correct the source."
    else:
        other = "the predictions are for other images" if has_predictions else "the encoder can't see these objects"
        message += f" They may belong to other images or follow another convention, or {other}."
        remedy = f"Look at them in the report. Correct the source or, if they are right, add {MISPLACED} to `ignore`."
    picks = [Pick(row) for row in found.rows[:_SHOWN].tolist()]
    severity: Severity = "fail" if found.better_if else "warn"
    return _case(MISPLACED, severity, int((images.splits == split).sum()), message, remedy, picks, images)


def ways_out(order: str | None, read_as: str) -> tuple[Choice, ...]:
    """`order` is the one that would fit. `read_as` is the format of the boxes as read, which has the source's unit."""
    unit = "".join(read_as.partition("_")[1:])
    others = [choice_of(f"{order}{unit}")] if order else []
    return (*others, Choice("they are right as they are", (f"ignore=[{MISPLACED}]",)))


def swapped(swaps: Iterable[Swap], annotated: Annotated, images: Images) -> Iterator[Case]:
    names = annotated.class_names
    for split, group in groupby(swaps, lambda swap: swap.split):
        own = list(group)
        pairs = listed(f"{names[swap.given]} looks like {names[swap.looks_like]}" for swap in own)
        message = f"In {images.split_names[split]}, {counted(len(own), 'class', 'classes')} of boxes "
        message += f"{'means' if len(own) == 1 else 'mean'} something else than in {images.split_names[0]}: {pairs}."
        remedy = "The splits were probably exported with different lists of classes. Export them again with one."
        picks = [
            Pick(row, f"{names[swap.given]} looks like {names[swap.looks_like]}")
            for swap in own
            for row in swap.rows[: max(_SHOWN // len(own), 2)].tolist()
        ]
        yield _case(SWAPPED, "fail" if len(own) > 1 else "warn", len(own), message, remedy, picks, images)


def suspect_masks(rows: np.ndarray, scores: np.ndarray, count: int, images: Images) -> Case:
    """`rows` are ranked, and the first `count` are flagged."""
    shown = min(max(count, _SHOWN), _MOST_PROPOSALS)
    picks = [Pick(row, f"score {score:.2f}") for row, score in zip(rows[:shown].tolist(), scores, strict=False)]
    message = f"No mask stands out, of {len(rows):,}. Those that fit their pictures least are ranked."
    if count:
        message = (
            f"{count:,} of {counted(len(rows), 'mask')} {'does' if count == 1 else 'do'} not seem to fit the picture."
        )
    remedy = "Look at them in review.html, and drop those that are wrong."
    return _case(SUSPECT_MASK, _severity(count, len(rows)), count, message, remedy, picks, images)


def mispaired(split: int, rows: np.ndarray, images: Images) -> Case:
    message = f"The masks of {images.split_names[split]} fit their pictures hardly better than other images' masks do. "
    message += "They may belong to other images, or the encoder can't see what they mark."
    remedy = f"Look at them in the report. Correct the source or, if they are right, add {MISPAIRED} to `ignore`."
    return _case(MISPAIRED, "warn", len(rows), message, remedy, [Pick(row) for row in rows[:_SHOWN].tolist()], images)


def _severity(flagged: int, judged: int) -> Severity:
    return "warn" if flagged >= max(WARN_SHARE * judged, 3) else "info"


def _case(
    name: str, severity: Severity, count: int, message: str, remedy: str, picks: Sequence[Pick], images: Images
) -> Case:
    examples = [images.ids[row].as_py() for row in list(dict.fromkeys(pick.row for pick in picks))[:5]]
    return Case(Finding(name, severity, count, message, remedy, tuple(examples)), picks)
