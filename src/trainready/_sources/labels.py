"""Numbers the labels of all splits together, so that an id means the same class everywhere."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._sources.arrow_types import plain_type
from trainready._sources.model import Dataset, SourceFile
from trainready._sources.parquet.footers import open_parquet
from trainready._sources.parquet.image_column import damaged
from trainready._text.phrases import counted, listed

UNLABELLED = -1
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Value = int | float | str | None
"""A label before numbering: an id, a class's name, a measurement or none."""


class _ByFile(Mapping[str, NDArray[np.int64]]):
    """Slices of one array, since a million loose images would be a million arrays."""

    def __init__(self, files: Sequence[SourceFile], ids: NDArray[np.int64]) -> None:
        self.ids = ids
        self.edges = np.cumsum([0, *(file.rows for file in files)])
        self.positions = {file.name: position for position, file in enumerate(files)}

    def __getitem__(self, name: str) -> NDArray[np.int64]:
        position = self.positions[name]
        return self.ids[self.edges[position] : self.edges[position + 1]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    by_file: _ByFile
    """An id for each row. -1 is none, and any other id outside `classes` is out of range."""
    notes: list[Finding]

    @property
    def has_labels(self) -> bool:
        return bool((self.by_file.ids != UNLABELLED).any())

    def lookup(self, files: pa.Array | pa.ChunkedArray | Sequence[str], rows: Any) -> NDArray[np.int64]:
        """The ids of these rows of these files."""
        if isinstance(files, pa.Array | pa.ChunkedArray):
            names, codes = _encode(files)
        else:
            names, codes = list(files), np.arange(len(files))
        starts = self.by_file.edges[np.array([self.by_file.positions[name] for name in names], dtype=np.int64)]
        return self.by_file.ids[starts[codes] + np.asarray(rows, dtype=np.int64)]


def read_labels(dataset: Dataset) -> Labels:
    """Read every file's label column. Raises DataError where the files can't be reconciled."""
    only_list = dataset.class_lists[0] if len(dataset.class_lists) == 1 else None
    found: dict[Value, str] = {}
    columns = []
    for file in dataset.files:
        raw, codes = _read_column(dataset, file)
        names = only_list if file.class_list is None else dataset.class_lists[file.class_list]
        values = [_interpret(value, names, from_folder=codes is None and file.image is not None) for value in raw]
        if names and only_list is None:
            values = [names[v] if isinstance(v, int) and 0 <= v < len(names) else v for v in values]
        if names is None and dataset.class_lists and any(isinstance(value, int) for value in values):
            raise DataError(
                f"{file.name} numbers its labels without naming them, and the other files name them in different "
                "ways, so its ids are ambiguous. Export the files with one list of classes."
            )
        columns.append((values, codes))
        for value in values:
            found.setdefault(value, file.name)
    classes, ids, notes = _number(dataset, found)
    numbered = np.empty(sum(file.rows for file in dataset.files), np.int64)
    by_file = _ByFile(dataset.files, numbered)
    for start, end, (values, codes) in zip(by_file.edges, by_file.edges[1:], columns, strict=False):
        numbered[start:end] = ids[values[0]] if codes is None else np.array([ids[v] for v in values])[codes]
    return Labels(classes, by_file, notes)


def check_labels(dataset: Dataset) -> None:
    """Raise now what `read_labels` would raise later. Labels are read only if the files may disagree."""
    kinds = {(file.class_list, file.label_column) for file in dataset.files if file.label_column}
    if len(kinds) > 1 or any(note.id == "schemas_differ" for note in dataset.notes):
        read_labels(dataset)


def _encode(column: pa.Array | pa.ChunkedArray) -> tuple[list[Any], NDArray[Any]]:
    """A column's distinct values, and each row's position among them."""
    column = column.cast(pa.float64() if pa.types.is_floating(column.type) else plain_type(column.type))
    if pa.types.is_null(column.type) or not len(column):
        return [None] * min(len(column), 1), np.zeros(len(column), np.int32)
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    encoded = whole.dictionary_encode(null_encoding="encode")
    # Array.to_numpy imports pandas, which costs more than reading the labels.
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)


def _read_column(dataset: Dataset, file: SourceFile) -> tuple[list[Any], NDArray[Any] | None]:
    constants = dict(file.constants)
    if file.image is None or file.label_column is None or file.label_column in constants:
        return [constants.get(file.label_column or "")], None
    try:
        with open_parquet(os.path.join(dataset.location.root, file.name)) as parquet:
            return _encode(parquet.read([file.label_column], use_threads=False).column(file.label_column))
    except (OSError, pa.ArrowException) as error:
        raise damaged(file.name, error) from error


def _interpret(value: Any, names: Sequence[str] | None, from_folder: bool) -> Value:
    """Text is an id where it can only be a number written out: in `label=3`, or beside names that it is not among."""
    if (
        isinstance(value, str)
        and (from_folder or names)
        and _WHOLE_NUMBER.fullmatch(value)
        and value not in (names or ())
    ):
        value = int(value)
    if isinstance(value, bool):
        return int(value) if names and len(names) == 2 else str(value)
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    return None if value in (UNLABELLED, "", "-1") else value


def _number(dataset: Dataset, found: dict[Value, str]) -> tuple[list[str], dict[Value, int], list[Finding]]:
    """The classes, each value's id, and what the user should know of that."""
    found.pop(None, None)
    column = next((file.label_column for file in dataset.files if file.label_column), None)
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
    valid = [number for number in numbers if number >= 0]
    if not valid or valid[-1] < max(1000, 10 * len(valid)):
        return [str(number) for number in range(valid[-1] + 1 if valid else 0)], {n: n for n in numbers}, []
    message = (
        f"The {counted(len(valid), 'label')} run up to {valid[-1]:,}, so they are numbered from 0 in sorted order."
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
        if has_repeats or (
            known.isdisjoint(names) and (example[index].split == example[0].split or len(names) == len(first))
        ):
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
    if len(dataset.class_lists) == 1 and not added:
        return list(first), []
    differing = listed((example[index].name for index in range(1, len(dataset.class_lists))), 3) or "some rows"
    message = (
        f"The classes of {differing} differ from those that {example[0].name} lists, so labels are matched by name."
    )
    message += f" Added: {listed(added)}." if added else ""
    remedy = "Train from the converted data, whose ids agree in every file."
    return [*first, *added], [
        Finding("class_lists_differ", "warn", max(len(added), 1), message, remedy, tuple(added[:10]))
    ]
