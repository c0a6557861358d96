"""Judges the classes of boxes, in the source and in the copy alike."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trainready._findings import Finding, Severity
from trainready._text.phrases import counted, listed

CLASS_FINDINGS = (
    "box_classes_absent_from_train",
    "box_classes_rare",
    "box_classes_unused",
    "box_class_imbalance",
    "odd_class_names",
)

_FEW_BOXES = 10
_MOST_WORDS = 7
# A bullet or a heading, a rule, an address, or a date and time. One sign alone, such as `+`, may well be a class.
_NO_NAME = re.compile(r"^[-*#•>]+\s+\w+\W+\w|^[\W_]{4,}$|https?://|\b\d{4}-\d\d-\d\d\b.*\d[-:]\d\d|^\s*$")


def class_findings(
    classes: Sequence[str], boxes: Mapping[str, Sequence[int]], train: str, imbalance: float
) -> Iterator[Finding]:
    """`boxes` has each split's count of each class."""
    names = np.array(classes, object)
    in_train = np.array(boxes.get(train) or [0] * len(classes))
    in_all = np.sum([counts for counts in boxes.values() if counts] or [in_train.tolist()], axis=0)

    def finding(name: str, severity: Severity, chosen: np.ndarray, says: str, remedy: str) -> Iterator[Finding]:
        if found := names[chosen].tolist():
            verb = "has" if len(found) == 1 else "have"
            message = f"{len(found):,} of {counted(len(classes), 'class', 'classes')} {verb} {says}: "
            shown = (repr(each[:40]) if name == "odd_class_names" else each for each in found)
            yield Finding(name, severity, len(found), f"{message}{listed(shown, 3)}.", remedy, tuple(found[:10]))

    if not in_all.any():
        return
    is_odd = np.array([_is_no_name(name) for name in classes])
    remedy = "The list of classes may have been read from a README. Look at their boxes, and rename or remove them "
    yield from finding("odd_class_names", "warn", is_odd, "a line of text for a name", remedy + "with `class_map`.")
    remedy = "They only make the model's output larger. `class_map` removes a class."
    yield from finding("box_classes_unused", "info", (in_all == 0) & ~is_odd, "no box in any split", remedy)
    if not in_train.any():
        return
    remedy = f"A model can't learn them. Move some of their images to {train} with `edits`, or remove them with "
    is_absent, says = (in_train == 0) & (in_all > 0), f"no box in {train}, yet some elsewhere"
    yield from finding("box_classes_absent_from_train", "warn", is_absent, says, remedy + "`class_map`.")
    # In a handful of images, every class has few boxes.
    is_rare = (in_train > 0) & (in_train < _FEW_BOXES) & (4 * in_train <= in_train.max())
    remedy = "Such a class is often an annotation mistake. Merge or remove it with `class_map`, or label more."
    yield from finding("box_classes_rare", "warn", is_rare, f"fewer than {_FEW_BOXES} boxes in {train}", remedy)
    is_minor = (in_train > 0) & (in_train.max() > imbalance * in_train)
    if is_minor.any():
        largest, smallest = in_train.argmax(), np.flatnonzero(is_minor)[in_train[is_minor].argmin()]
        most, fewest = in_train[largest], in_train[smallest]
        message = f"In {train}, the largest class has {most / fewest:,.0f} times the boxes of the smallest: "
        message += f"{names[largest]} has {most:,} and {names[smallest]} has {fewest:,}."
        remedy = "Sample the images that hold rare classes more often, and report precision for each class."
        yield Finding("box_class_imbalance", "warn", int(is_minor.sum()), message, remedy, tuple(names[is_minor][:10]))


def _is_no_name(name: str) -> bool:
    """WordNet's names are long too, but they are lists of short ones."""
    return bool(_NO_NAME.search(name)) or any(len(part.split()) > _MOST_WORDS for part in re.split("[,/(]", name))
