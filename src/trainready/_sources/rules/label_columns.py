"""The rule that finds the column of labels by its name and its values, in a table or in files of rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.assignments import as_assignment
from trainready._sources import vocabulary
from trainready._sources.arrow_types import distinct_values, is_countable, is_text, plain_type
from trainready._sources.card import class_names
from trainready._sources.model import NoMatch
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.resolver import Answer, Question, resolve
from trainready._sources.vocabulary import LABEL_COLUMNS, has_word, match_name, words_in
from trainready._text.phrases import listed

FEW_ROWS = 20
"""Among so few rows, it says nothing that each has a value of its own."""

ReadColumn = Callable[[str], pa.Array | pa.ChunkedArray | None]


@dataclass
class ColumnSet:
    """The columns that some files share, besides their images."""

    example: str
    """One of the files."""
    columns: dict[str, pa.DataType]
    features: Mapping[str, Any]
    read: ReadColumn
    """Gives a column of the example, or None for one that is not small."""
    label: str | None = None


def label_strengths(columns: ColumnSet, heads: Mapping[str, str] | None = None) -> dict[str, Strength]:
    """How strongly each column that could be the label suggests itself, the best first.

    `heads` are the names to judge by, where they differ.
    """
    head = {name: (heads or {}).get(name, name) for name, kind in columns.columns.items() if can_be_label(kind)}
    ranks = {name: rank for name in head if (rank := _rank(head[name], columns.features.get(name))) is not None}
    if usual := sorted(ranks, key=ranks.__getitem__):
        tier, _ = ranks[usual[0]]
        # Beside `label`, or a column that declares its classes, another is a second choice and no rival.
        equals = [n for n in usual if n == usual[0] or head[n] == head[usual[0]] or (ranks[n][0] == tier > 1)]
        return {name: Strength.DECLARED if name in equals else Strength.POSSIBLE for name in usual}
    few = [name for name in head if (values := columns.read(name)) is not None and may_be_classes(head[name], values)]
    likely = [name for name in few if is_likely_label(head[name])]
    # With captions to learn from, a column of few values is no reason to stop.
    has_text = any(has_word(name, vocabulary.TEXT_WORDS) for name in columns.columns)
    return dict.fromkeys(likely, Strength.POSSIBLE if has_text else Strength.CONVENTION) | dict.fromkeys(
        [name for name in few if name not in likely], Strength.POSSIBLE if likely or has_text else Strength.GUESS
    )


def column_proposal(value: Any, strength: Strength, name: str, origin: str) -> Proposal[Any]:
    why = "" if strength >= Strength.CONVENTION else f"The column {name} could hold labels."
    return Proposal(value, strength, name, origin, setting=as_assignment("label_column", name), evidence=why)


def choose_label_column(
    sets: Sequence[ColumnSet],
    wanted: str | None,
    stated: Mapping[Any, str],
    extra: Mapping[str, Strength] | None = None,
) -> Answer[str | None]:
    """Set the `label` of each family of files. `extra` are columns that their format marks."""
    reference = next((each for each in sets if wanted and match_name(wanted, list(each.columns))), None)
    if wanted and reference is None and wanted.lower() != "none":
        columns = listed(sets[0].columns, 30) or "the images alone"
        raise NoMatch("label_column", f"{sets[0].example} has no column {wanted!r}. It has {columns}.")
    reference = reference or next((each for each in sets if _usual_columns(each)), sets[0])

    def differ(first: str | None, second: str | None) -> str | None:
        ours, theirs = (name and reference.read(name) for name in (first, second))
        if not (first and second) or ours is None or theirs is None:
            return ""
        (_, one), (_, other) = distinct_values(ours), distinct_values(theirs)
        return None if (one == other).all() else ""

    question = Question("labels", "each image's label comes from", differ)
    answer = resolve(question, _proposals(reference, wanted, extra or {}), stated)
    for each in sets if answer.value else ():
        # "labels" may substitute for "label", but coarse_label, which the reference also has, not for fine_label.
        renamed = [
            n for n in _usual_columns(each)[:1] if not wanted and is_usual_label(n) and n not in reference.columns
        ]
        each.label = match_name(answer.value or "", list(each.columns)) or next(iter(renamed), None)
        if each.label and not can_be_label(each.columns[each.label]):
            raise DataError(
                f"Column {each.label!r} of {each.example} is {each.columns[each.label]}, not one label for "
                "each row. Set label_column to a column of ids or names, or to none."
            )
    return answer


def _proposals(columns: ColumnSet, wanted: str | None, extra: Mapping[str, Strength]) -> Iterator[Proposal[str | None]]:
    none = Proposal[str | None](None, Strength.GUESS, "none", "", "the images have no labels", "label_column=none")
    if wanted:
        name = match_name(wanted, list(columns.columns))
        yield (
            column_proposal(name, Strength.SET, name, f"column {name}")
            if name
            else replace(none, strength=Strength.SET)
        )
        return
    if lists := [
        f"{n} ({kind})" for n, kind in columns.columns.items() if is_usual_label(n) and not can_be_label(kind)
    ]:
        message = f"{listed(lists)} is not one label for each row, so the images count as unlabelled. It is kept."
        remedy = "Set label_column if another column holds a class for each image."
        none = replace(none, notes=(Finding("labels_not_classes", "info", len(lists), message, remedy),))
    strengths = label_strengths(columns)
    # Files of rows carry much besides labels, so only a column that stands alone is a reason to stop.
    weak = {Strength.GUESS} if len(columns.columns) > 1 else set[Strength]()
    weak |= {Strength.CONVENTION} if not all(map(is_countable, columns.columns.values())) else set()
    weak |= {Strength.DECLARED} if Strength.DECLARED in extra.values() else set()
    strengths = {name: Strength.POSSIBLE if strength in weak else strength for name, strength in strengths.items()}
    yield replace(none, strength=Strength.POSSIBLE) if Strength.CONVENTION in strengths.values() else none
    for name, strength in (strengths | dict(extra)).items():
        yield column_proposal(name, strength, name, f"column {name}")


def _usual_columns(columns: ColumnSet) -> list[str]:
    return list(label_strengths(replace(columns, read=lambda name: None)))


def _rank(name: str, feature: Any) -> tuple[int, int] | None:
    """`label` first, then declared class labels, then usual names, then names that hold such a word."""
    if name.lower() in LABEL_COLUMNS[:2]:
        return 0, 0
    if class_names(feature):
        return 1, 0
    if is_usual_label(name):
        return 2, LABEL_COLUMNS.index(name.lower())
    return (3, 0) if {"label", "class"} & set(words_in(name)) else None


def can_be_label(kind: pa.DataType) -> bool:
    return is_countable(kind) or pa.types.is_null(kind)


def is_usual_label(name: str) -> bool:
    return name.lower() in LABEL_COLUMNS


def is_likely_label(name: str) -> bool:
    """Whether a column is named for what people classify by, though not as labels usually are."""
    return not vocabulary.LIKELY_LABEL_WORDS.isdisjoint(words_in(name)[-1:])


def may_be_classes(name: str, column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column of any name could be labels: it has a few names or ids, and is not named as something else."""
    kind = plain_type(column.type)
    if not (is_text(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return False
    if has_word(name, vocabulary.NO_LABEL_WORDS) or not words_in(name):
        return False
    if vocabulary.is_no_class_id(name):
        return False
    filled = column.cast(kind).drop_null()
    # An id that repeats names an individual, such as one whale, and not a row.
    few = 0 if words_in(name) == ["id"] else min(len(filled), FEW_ROWS)
    return 1 < len(filled.unique()) <= max(len(filled) / 2, few)
