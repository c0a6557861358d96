"""Finds the column of labels, by its name and its values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding, Severity
from trainready._sources.arrow_types import is_text, plain_type
from trainready._sources.card import class_names
from trainready._sources.words import words_in
from trainready._text.phrases import listed

_USUAL_NAMES = (
    *("label", "labels", "class", "target", "cls", "class_id", "label_id", "class_name", "label_name"),
    *("category", "category_id"),
)
_LIKELY_WORDS = frozenset(
    {"species", "breed", "diagnosis", "dx", "disease", "genre", "style", "emotion", "expression", "grade", "level"}
    | {"variety", "kind", "taxon", "digit", "letter", "sign", "scene", "identity", "y", "labels", "classes", "targets"}
)
_OTHER_WORDS = frozenset(
    {
        "text",
        "caption",
        "captions",
        "prompt",
        "description",
        "sentence",
        "question",
        "answer",
        "comment",
        "title",
        "url",
    }
    | {"width", "height", "size", "channels", "x", "xmin", "xmax", "ymin", "ymax", "roi", "bbox", "box", "format"}
    | {"status", "error", "license", "source", "key", "hash", "sha", "path", "file", "filename", "exif", "index"}
    | {"split", "fold", "partition", "date", "time", "timestamp"}
)
FEW_ROWS = 20
"""Among so few rows, it says nothing that each has a value of its own."""


@dataclass
class ColumnSet:
    """The columns that some files share, besides their images."""

    example: str
    """One of the files."""
    columns: dict[str, pa.DataType]
    features: Mapping[str, Any]
    read: Callable[[str], pa.Array | pa.ChunkedArray | None]
    """Gives a column of the example, or None for one that is not small."""
    label: str | None = None


def choose_label_column(sets: Sequence[ColumnSet], wanted: str | None) -> list[Finding]:
    """Set each one's `label`, and return what the user should know of the choice."""
    candidates = [label_candidates(each.columns, each.features) for each in sets]
    notes = []
    if wanted is not None:
        reference = next((each for each in sets if match_name(wanted, list(each.columns))), None)
        if reference is None:
            if wanted.lower() == "none":
                return []
            columns = listed(sets[0].columns, 30) or "the images alone"
            raise DataError(f"label_column: {sets[0].example} has no column {wanted!r}. It has {columns}.")
    else:
        reference, ranked = next(((s, c) for s, c in zip(sets, candidates, strict=True) if c), (None, []))
        if reference is None:
            return _explain_no_labels(sets[0])
        if len(ranked) > 1:
            message = f"Labels are read from {ranked[0]}; {listed(ranked[1:])} could be labels too."
            remedy = f"Set label_column={ranked[1]} if that is what you train on."
            notes.append(Finding("other_label_columns", "info", len(ranked) - 1, message, remedy))
    chosen = wanted or ranked[0]
    for each, own in zip(sets, candidates, strict=True):
        # "labels" may stand in for "label", but coarse_label, which the reference also has, not for fine_label.
        renamed = [name for name in own[:1] if not wanted and is_usual_label(name) and name not in reference.columns]
        each.label = match_name(chosen, list(each.columns)) or next(iter(renamed), None)
        if each.label and not can_be_label(each.columns[each.label]):
            raise DataError(
                f"Column {each.label!r} of {each.example} is {each.columns[each.label]}, not one label for "
                "each row. Set label_column to a column of ids or names, or to none."
            )
    return notes


def can_be_label(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null, is_text)
    return any(check(kind) for check in checks)


def is_usual_label(name: str) -> bool:
    return name.lower() in _USUAL_NAMES


def label_candidates(columns: Mapping[str, pa.DataType], features: Mapping[str, Any]) -> list[str]:
    """The columns that look like labels, best first: `label`, then declared class labels, then likely names."""
    ranks = {}
    for name, kind in columns.items():
        if not can_be_label(kind):
            continue
        if name.lower() in _USUAL_NAMES[:2]:
            ranks[name] = 0
        elif class_names(features.get(name)):
            ranks[name] = 1
        elif is_usual_label(name):
            ranks[name] = 2 + _USUAL_NAMES.index(name.lower())
        elif {"label", "class"} & set(words_in(name)):
            ranks[name] = 2 + len(_USUAL_NAMES)
    return sorted(ranks, key=ranks.__getitem__)


def is_likely_label(name: str) -> bool:
    """Whether a column is named for what people classify by, though not as labels usually are."""
    return not _LIKELY_WORDS.isdisjoint(words_in(name)[-1:])


def may_be_classes(name: str, column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column of any name could be labels: it has a few names or ids, and is not named as something else."""
    kind = plain_type(column.type)
    if not (is_text(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return False
    if not _OTHER_WORDS.isdisjoint(words_in(name)) or not words_in(name):
        return False
    filled = column.cast(kind).drop_null()
    # An id that repeats names an individual, such as one whale, and not a row.
    few = 0 if words_in(name) == ["id"] else min(len(filled), FEW_ROWS)
    return 1 < len(filled.unique()) <= max(len(filled) / 2, few)


def offer(names: Sequence[str], where: str, severity: Severity) -> list[Finding]:
    """The finding for unlabelled images beside columns that could label them."""
    if not names:
        return []
    names = sorted(names, key=lambda name: not is_likely_label(name))
    message = f"The images count as unlabelled, though {listed(names)} in {where} could be their labels."
    remedy = f"Set label_column={names[0]} if that is what you train on, or label_column=none."
    return [
        Finding(
            "layout_uncertain" if severity != "info" else "other_label_columns", severity, len(names), message, remedy
        )
    ]


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """The column of that name, in another letter case if need be."""
    return wanted if wanted in names else next((name for name in names if name.lower() == wanted.lower()), None)


def _explain_no_labels(first: ColumnSet) -> list[Finding]:
    if names := [f"{name} ({kind})" for name, kind in first.columns.items() if is_usual_label(name)]:
        message = (
            f"{listed(names)} is not one label for each row, so the images count as unlabelled. The column is kept."
        )
        remedy = "Set label_column if another column holds a class for each image."
        return [Finding("labels_not_classes", "info", len(names), message, remedy)]
    names = [
        name for name in first.columns if (values := first.read(name)) is not None and may_be_classes(name, values)
    ]
    return offer(
        names, first.example, "warn" if any(map(is_likely_label, names)) or len(first.columns) == 1 else "info"
    )
