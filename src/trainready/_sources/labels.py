"""Numbers the labels of all splits together, so that an id means the same class everywhere."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._sources.arrow_types import distinct_values
from trainready._sources.model import Dataset
from trainready._sources.reader import READERS
from trainready._sources.rules.label_columns import FEW_ROWS
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.resolver import Answer, Question, resolve
from trainready._sources.vocabulary import NO_VALUE
from trainready._text.phrases import counted, listed

UNLABELLED = -1
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Value = int | float | str | None
"""A label before numbering: an id, a class's name, a measurement or none."""


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    ids: NDArray[np.int64]
    """An id for each row of each file, in order. -1 is none, and any other id outside `classes` is out of range."""
    notes: list[Finding]
    dataset: Dataset
    starts: NDArray[np.int64]
    """Where each file's rows begin in `ids`."""

    @property
    def has_labels(self) -> bool:
        return bool((self.ids != UNLABELLED).any())

    def at(self, positions: Any, rows: Any) -> NDArray[np.int64]:
        """The ids of these rows of the files at these positions in `dataset.files`."""
        return np.asarray(self.ids[self.starts[positions] + np.asarray(rows, dtype=np.int64)])

    def lookup(self, files: pa.Array | pa.ChunkedArray | Sequence[str], rows: Any) -> NDArray[np.int64]:
        """The ids of these rows of the files with these names."""
        if not isinstance(files, pa.Array | pa.ChunkedArray):
            return self.at(self.dataset.files.positions(files), rows)
        names, codes = distinct_values(files)
        return self.at(self.dataset.files.positions(names)[codes], rows)

    def of_split(self, split: str) -> NDArray[np.int64]:
        """The ids of a split's rows, in source order."""
        dataset = self.dataset
        first, end = dataset.files.span(split)
        ids = self.ids[self.starts[first] : self.starts[end]]
        if dataset.files.are_images:
            return ids
        masks = [(f, READERS[dataset.kind].in_split(dataset.location, f)) for f in dataset.files.slice(first, end)]
        return ids[np.concatenate([np.ones(f.first_rows[-1], bool) if mask is None else mask for f, mask in masks])]


def read_labels(dataset: Dataset) -> Labels:
    """Read every file's labels. Raises DataError where the files can't be reconciled."""
    labels, found, has_missing = _read(dataset)
    if dataset.class_lists:
        return labels
    notes = _doubt_unique(labels)
    if has_missing and dataset.missing_label == "-1" and (answer := _minus_one(labels, found)):
        labels = _read(replace(dataset, missing_label=None))[0] if answer.value else labels
        notes += answer.notes
    if spellings := _spellings(labels):
        labels = _merged(labels, spellings.value)
        notes += spellings.notes
    return replace(labels, notes=labels.notes + notes, dataset=dataset)


def _read(dataset: Dataset) -> tuple[Labels, set[Value], bool]:
    """The labels, the values that they have, and whether `missing_label` was among those."""
    only_list = dataset.class_lists[0] if len(dataset.class_lists) == 1 else None
    are_folders = dataset.derivation and dataset.derivation.has_class_folders
    blanks = frozenset() if dataset.missing_label is None or are_folders else NO_VALUE
    found: dict[Value, str] = {}
    columns, column, has_missing = [], None, False
    for stored in READERS[dataset.kind].labels(dataset):
        names = only_list if stored.class_list is None else dataset.class_lists[stored.class_list]
        values = [_interpret(value, names, stored.text_is_number) for value in stored.values]
        is_missing = [value is not None and str(value) == dataset.missing_label for value in values]
        has_missing |= any(is_missing)
        values = [
            None if missing or (value in blanks and value not in (names or ())) else value
            for value, missing in zip(values, is_missing, strict=True)
        ]
        if names and only_list is None:
            values = [names[v] if isinstance(v, int) and 0 <= v < len(names) else v for v in values]
        if names is None and dataset.class_lists and any(isinstance(value, int) for value in values):
            raise DataError(
                f"{stored.file} numbers its labels without naming them, and the other files name them in different "
                "ways, so its ids are ambiguous. Export the files with one list of classes."
            )
        columns.append((values, stored.codes))
        column = column or stored.column
        for value in values:
            found.setdefault(value, stored.file)
    if not has_missing and dataset.missing_label not in (None, "-1", *NO_VALUE):
        some = listed(value for value in found if value is not None) or "none at all"
        raise DataError(f"missing_label: no image has the label {dataset.missing_label!r}. The labels are {some}.")
    spelling = _one_spelling(found, dataset.class_lists)
    classes, ids, notes = _number(dataset, {spelling.get(value, value): file for value, file in found.items()}, column)
    ids |= {value: ids[kept] for value, kept in spelling.items()}
    numbered = [np.array([ids[value] for value in values], np.int64)[codes] for values, codes in columns]
    starts = np.arange(len(dataset.files) + 1) if dataset.files.are_images else np.cumsum([0, *map(len, numbered)])
    return Labels(classes, np.concatenate(numbered), notes, dataset, starts), set(found), has_missing


def check_labels(dataset: Dataset) -> None:
    """Raise now what `read_labels` would raise later. Labels are read only if the files may disagree."""
    if dataset.missing_label not in (None, "-1"):
        read_labels(dataset)
    if dataset.files.are_images:
        return
    kinds = {(file.class_list, file.label_column) for file in dataset.files if file.label_column}
    if len(kinds) > 1 or any(note.id == "schemas_differ" for note in dataset.notes):
        read_labels(dataset)


def _interpret(value: Any, names: Sequence[str] | None, text_is_number: bool) -> Value:
    """Text is an id where it can only be a number written out: in `label=3`, or beside names that it is not among."""
    if (
        isinstance(value, str)
        and (text_is_number or names)
        and _WHOLE_NUMBER.fullmatch(value)
        and value not in (names or ())
    ):
        value = int(value)
    if isinstance(value, bool):
        return int(value) if names and len(names) == 2 else str(value)
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    return None if value == "" else value


def _one_spelling(found: Iterable[Value], class_lists: Sequence[Sequence[str]]) -> dict[Value, Value]:
    """For names that differ only in how Unicode composes them, as macOS and Linux do `café`: the one to keep."""
    listed_names = [name for names in class_lists for name in names if not name.isascii()]
    texts = [value for value in found if isinstance(value, str) and not value.isascii()]
    kept: dict[str, str] = {}
    for name in [*listed_names, *sorted(texts, key=len)]:
        kept.setdefault(unicodedata.normalize("NFC", name), name)
    return {name: kept[unicodedata.normalize("NFC", name)] for name in texts}


def _doubt_unique(labels: Labels) -> list[Finding]:
    valid, derivation = labels.ids[labels.ids >= 0], labels.dataset.derivation
    if len(labels.classes) < FEW_ROWS or (used := len(np.unique(valid))) < max(FEW_ROWS, 0.9 * len(valid)):
        return []
    if not derivation or not derivation.label_reading:
        return []
    why = (
        f"Nearly every label is unique: {counted(len(valid), 'image')} have {counted(used, 'class', 'classes')}, "
        f"such as {labels.classes[valid[0]][:80]!r}. They may be captions or ids."
    )
    classes = Proposal(True, Strength.GUESS, derivation.label_reading, derivation.label or "", evidence=why)
    none = Proposal(False, Strength.GUESS, "none", "", "the images have no labels")
    return resolve(Question[bool]("labels", "each image's label comes from"), [classes, none], {}).notes


def _minus_one(labels: Labels, values: set[Value]) -> Answer[bool] | None:
    """Whether -1 is a class. In train, it is the negative one beside 1 alone, and as often as not beside 0 and 1."""
    others, train = {str(value) for value in values - {None}}, labels.of_split(labels.dataset.train_split)
    if others not in ({"1"}, {"0", "1"}) or (train == UNLABELLED).mean() < 0.05:
        return None
    strengths = (Strength.CONVENTION, Strength.POSSIBLE) if others == {"1"} else (Strength.GUESS, Strength.GUESS)
    images = counted(int((train == UNLABELLED).sum()), "train image")
    why = f"{images} have -1, the usual missing_label, beside {listed(sorted(others))}."
    proposals = [
        Proposal(False, strengths[1], "unlabelled", "", "the label -1 means no label"),
        Proposal(True, strengths[0], "class", "", "the label -1 is a class", evidence=why),
    ]
    return resolve(Question[bool]("minus_one", ""), proposals, labels.dataset.read_as)


def _spellings(labels: Labels) -> Answer[list[list[int]]] | None:
    """The classes that are one: they differ only in case, width, or spaces and dots. `a` and `A` may be two letters."""
    by_plain = defaultdict(list)
    for number, name in enumerate(labels.classes):
        by_plain[unicodedata.normalize("NFKC", name).casefold().strip(" .")].append(number)
    if not (groups := [numbers for plain, numbers in by_plain.items() if len(numbers) > 1 and len(plain) > 1]):
        return None
    pairs = [" and ".join(repr(labels.classes[number]) for number in group) for group in groups]
    in_splits = [set(np.unique(labels.of_split(split)).tolist()) for split in labels.dataset.splits]
    # Within one split, two spellings may be meant.
    do_meet = any(
        len({labels.classes[number].strip() for number in present.intersection(group)}) > 1
        for group in groups
        for present in in_splits
    )
    message = f"Classes that are spelled alike are read as one: {'; '.join(pairs[:3])}."
    note = Finding("classes_spelled_alike", "info", len(pairs), message, "Nothing.", tuple(pairs[:10]))
    strengths = (Strength.GUESS, Strength.GUESS) if do_meet else (Strength.CONVENTION, Strength.POSSIBLE)
    proposals = [
        Proposal[list[list[int]]]([], strengths[1], "apart", "", "they are different classes"),
        Proposal(groups, strengths[0], "merged", "", f"{'; '.join(pairs[:3])} are one class", notes=(note,)),
    ]
    return resolve(Question("spellings", ""), proposals[::-1], labels.dataset.read_as)


def _merged(labels: Labels, groups: list[list[int]]) -> Labels:
    """Each group keeps the spelling that most train images have."""
    train = labels.of_split(labels.dataset.train_split)
    counts, kept = np.bincount(train[train >= 0], minlength=len(labels.classes)), np.arange(len(labels.classes))
    for group in groups:
        kept[group] = max(group, key=counts.__getitem__)
    used, ids = np.unique(kept, return_inverse=True)
    classes = [labels.classes[number] for number in used]
    return replace(labels, classes=classes, ids=np.where(labels.ids >= 0, ids[labels.ids.clip(0)], labels.ids))


def _number(
    dataset: Dataset, found: dict[Value, str], column: str | None
) -> tuple[list[str], dict[Value, int], list[Finding]]:
    """The classes, each value's id, and what the user should know of that."""
    found.pop(None, None)
    texts = sorted(value for value in found if isinstance(value, str))
    numbers = sorted(value for value in found if isinstance(value, int))
    if fractions := [value for value in found if isinstance(value, float)]:
        message = (
            f"{column} holds measurements such as {fractions[0]:g}, not classes, so the images count as unlabelled."
        )
        note = Finding(
            "labels_not_classes", "info", len(fractions), message, "Set label_column to a column of classes."
        )
        return [], dict.fromkeys([None, *found], UNLABELLED), [note]
    notes: list[Finding] = []
    ids: dict[Value, int] = {None: UNLABELLED}
    if dataset.class_lists:
        classes, notes = _merge_class_lists(dataset, texts)
        own = dataset.class_lists[0] if len(dataset.class_lists) == 1 else ()
        # An id past its own file's list must stay out of range in the merged, longer one.
        ids |= {n: n if n < len(own) or n >= len(classes) else len(classes) + n for n in numbers}
        if UNLABELLED in numbers:
            raise DataError("missing_label: the classes are listed by name, and none has the id -1. Leave it at -1.")
    elif texts and numbers:
        if not all(_WHOLE_NUMBER.fullmatch(text) for text in texts):
            raise DataError(
                f"{found[texts[-1]]} has labels such as {texts[-1]!r}, but {found[numbers[0]]} has ids such as "
                f"{numbers[0]}, and nothing says which name an id has. Export both with the same kind of label."
            )
        classes, by_number, notes = _number_ids(sorted({*numbers, *map(int, texts)}))
        return classes, ids | by_number | {text: by_number[int(text)] for text in texts}, notes
    elif numbers:
        classes, by_number, notes = _number_ids(numbers)
        return classes, ids | by_number, notes
    else:
        classes = texts
    return classes, ids | {name: position for position, name in enumerate(classes)}, notes


def _number_ids(numbers: list[int]) -> tuple[list[str], dict[Value, int], list[Finding]]:
    """Ids without names keep their values, unless they are codes so far apart that most classes would be empty."""
    valid = numbers if UNLABELLED in numbers else [number for number in numbers if number >= 0]
    if not valid or (valid[0] >= 0 and valid[-1] < max(1000, 10 * len(valid))):
        return [str(number) for number in range(valid[-1] + 1 if valid else 0)], {n: n for n in numbers}, []
    message = (
        f"The {counted(len(valid), 'label')} run from {valid[0]:,} to {valid[-1]:,}, so they are numbered "
        "from 0 in sorted order."
    )
    note = Finding("labels_renumbered", "info", len(valid), message, "The original values are the class names.")
    renumbered: dict[Value, int] = {number: position for position, number in enumerate(valid)}
    return [str(number) for number in valid], {n: n for n in numbers} | renumbered, [note]


def _merge_class_lists(dataset: Dataset, texts: list[str]) -> tuple[list[str], list[Finding]]:
    """The first list, then the names that only later lists, or the rows themselves, have."""
    first = dataset.class_lists[0]
    known = set(first)
    example = {file.class_list: file for file in reversed(dataset.files)}
    for index, names in enumerate(dataset.class_lists[1:], 1):
        has_repeats = len(set(names)) < len(names) or len(known) < len(first)
        is_unrelated = known.isdisjoint(names) and not dataset.is_joined
        if has_repeats or (is_unrelated and (example[index].split == example[0].split or len(names) == len(first))):
            raise DataError(
                f"{example[0].name} names its classes {listed(first, 3)}, but {example[index].name} names them "
                f"{listed(names, 3)}, and they can't be matched by name. Export the files with one list of classes, "
                "or read one at a time."
            )
    added = [
        name
        for name in dict.fromkeys([*(n for names in dataset.class_lists for n in names), *texts])
        if name not in known
    ]
    if dataset.is_joined or (len(dataset.class_lists) == 1 and not added):
        return [*first, *added], []
    differing = listed((example[index].name for index in range(1, len(dataset.class_lists))), 3) or "some rows"
    message = (
        f"The classes of {differing} differ from those that {example[0].name} lists, so labels are matched by name."
    )
    message += f" Added: {listed(added)}." if added else ""
    remedy = "Train from the converted data, whose ids agree in every file."
    return [*first, *added], [
        Finding("class_lists_differ", "warn", max(len(added), 1), message, remedy, tuple(added[:10]))
    ]
