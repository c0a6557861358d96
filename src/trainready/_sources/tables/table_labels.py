"""Chooses the labels of loose images among their tables' columns and their folders."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import uncertain
from trainready._sources.arrow_types import distinct_values, is_countable, is_text
from trainready._sources.folders.draft import Draft
from trainready._sources.label_column import (
    FEW_ROWS,
    is_likely_label,
    label_candidates,
    match_name,
    may_be_classes,
    offer,
)
from trainready._sources.tables.joining import split_of_table, table_stem
from trainready._sources.tables.merging import Column
from trainready._sources.tables.tags import binary_columns, carry_tags, holds_tags, marks
from trainready._sources.words import words_in
from trainready._text.phrases import counted, listed

_OUTPUT_WORDS = frozenset({"pred", "preds", "predicted", "prediction", "predictions", "pseudo"})
_LABEL_FILE_WORDS = frozenset({"label", "labels", "truth", "groundtruth", "gt", "solution", "targets"})


def choose_labels(
    draft: Draft, columns: dict[str, Column], chosen_tables: list[str], settings: SourceSettings
) -> Column | None:
    """Label the draft's images from a column, which is taken out of `columns` and returned; None if folders decide."""
    wanted = settings.label_column
    if "{label}" in (settings.layout or ""):
        return None
    offered = {n: c for n, c in columns.items() if not chosen_tables or not set(c.tables).isdisjoint(chosen_tables)}
    if wanted and (name := match_name(wanted, list(offered))):
        if not is_countable(columns[name].values.type):
            raise DataError(f"label_column: {name} is not one label for each image. Choose another column, or none.")
        return _use(draft, columns, name)
    if wanted and wanted.lower() == "none":
        draft.labels[:], draft.label_origin, draft.label_doubts = None, None, []
        return None
    if wanted:
        has = (
            f"Their tables have {listed(offered, 30)}."
            if offered
            else "No table labels them: see label_table and layout."
        )
        raise DataError(f"label_column: the images are files, and have no column {wanted!r}. {has}")
    label = _guess(
        draft, columns, {n: c for n, c in offered.items() if is_countable(c.values.type)}, bool(chosen_tables)
    )
    if label is None and chosen_tables and not offered:
        raise DataError(f"label_table: {listed(chosen_tables)} names images, but has no column of labels. Add one.")
    if label is None:
        _note_unused(draft, columns)
    elif not chosen_tables:
        draft.notes += _doubt_labels(draft, label, columns)
    return label


def _guess(draft: Draft, columns: dict[str, Column], single: dict[str, Column], is_chosen: bool) -> Column | None:
    single = {
        name: column
        for name, column in single.items()
        if column.values.null_count < len(draft) and not holds_tags(column.values)
    }
    features = {name: {"names": list(column.class_names)} for name, column in single.items()}
    usual = label_candidates({name: column.values.type for name, column in single.items()}, features)
    if usual := [name for name in usual if _are_whole(single[name].values) and not _counts_rows(draft, single[name])]:
        rivals = [name for name in usual[1:] if _both(single[name], single[usual[0]]).any()]
        rivals = [
            name
            for name in rivals
            if not _is_renaming(_objects(single[name].values), _objects(single[usual[0]].values))
        ]
        if rivals:
            message = f"Labels are read from {usual[0]}; {listed(rivals)} could be labels too."
            draft.notes.append(uncertain(message, f'Set label_column={usual[0]}, or label_column="{rivals[0]}".'))
        return _use(draft, columns, usual[0], [name for name in usual[1:] if name not in rivals])
    if names := _one_hot(single):
        is_marked = marks(single, names)
        values = pa.array(names).take(pa.array(is_marked.argmax(axis=1), mask=~is_marked.any(axis=1)))
        tables = list(dict.fromkeys(table for name in names for table in columns.pop(name).tables))
        columns[name := f"{names[0]} to {names[-1]}"] = Column(values, tables)
        return _use(draft, columns, name)
    classes = {label for label in set(draft.labels) if label}
    for name, column in single.items():
        if (
            is_text(column.values.type)
            and classes
            and classes.issuperset(column.values.unique().drop_null().to_pylist())
        ):
            return _use(draft, columns, name)
    few = [name for name, column in single.items() if may_be_classes(name, column.values)]
    likely = [name for name in few if is_likely_label(name)] or (few if len(single) == 1 else [])
    if not likely:
        return None
    likely.sort(key=lambda name: all(split_of_table(table) not in (None, "train") for table in single[name].tables))
    is_called_labels = any(not _LABEL_FILE_WORDS.isdisjoint(words_in(table_stem(t))) for t in single[likely[0]].tables)
    if len(classes) > 1 and not (is_chosen or is_called_labels or draft.label_doubts):
        return None
    is_of_a_split = any(map(split_of_table, single[likely[0]].tables))
    if not (is_likely_label(likely[0]) or is_chosen or is_called_labels or is_of_a_split):
        message = f"Labels are read from {likely[0]}, only because {single[likely[0]].tables[0]} has no other column."
        draft.notes.append(uncertain(message, f"Set label_column={likely[0]} if that is right, or label_column=none."))
    elif rivals := [name for name in few if name != likely[0] and _repeats(single[name].values)]:
        message = f"Labels are read from {likely[0]}, by its name; {listed(rivals)} could be labels too."
        draft.notes.append(uncertain(message, f"Set label_column={likely[0]} if that is right, or to another of them."))
    return _use(draft, columns, likely[0])


def _use(draft: Draft, columns: dict[str, Column], name: str, synonyms: Iterable[str] = ()) -> Column:
    """`synonyms` are columns that hold the same labels for other images, or by other names."""
    column = columns.pop(name)
    labels, draft.class_names = _objects(column.values), column.class_names
    for other in synonyms:
        if not _both(columns[other], column).any():
            labels = np.where(_is_set(labels), labels, _objects(columns[other].values))
            column.tables += columns.pop(other).tables
        elif is_text(columns[other].values.type) and not draft.class_names:
            labels = _with_names(draft, labels, _objects(columns[other].values))
    origin = f"column {name} of {listed(column.tables, 3)}"
    folders, shared = draft.labels, _is_set(labels) & _is_set(draft.labels)
    classes = set(folders[shared])
    are_ids = all(isinstance(value, int) for value in set(labels) - {None})
    if are_ids and classes and all(re.fullmatch("[0-9]{1,18}", name) for name in set(folders) - {None}):
        folders = np.array([name and int(name) for name in folders], object)
    elif are_ids and len(classes) > 1 and not draft.class_names and _is_renaming(labels, folders):
        # The table only numbers the folders, whose names say more.
        names = dict(zip(labels[shared], folders[shared], strict=True))
        labels = np.array([value if value is None else names.get(value, str(value)) for value in labels], object)
    by_table, by_folder = set(labels) - {None}, set(folders) - {None}
    if 2 * len(by_table & by_folder) >= min(len(by_table), len(by_folder)) > 0:
        if names_of := draft.names(shared & (labels != folders)):
            message = (
                f"For {counted(len(names_of), 'image')}, the {origin} and the folder give different classes, "
                f"and the table's is used: {listed(names_of, 3)}."
            )
            remedy = "To go by the folders, set layout."
            draft.notes.append(Finding("labels_differ", "info", len(names_of), message, remedy, tuple(names_of[:10])))
        if (labels[shared] == folders[shared]).all() and (_is_set(folders) & ~_is_set(labels)).any():
            origin = f"its folder, or else {origin}"
        labels = np.where(_is_set(labels), labels, folders)
    if len({type(value) for value in set(labels) - {None}}) > 1:
        labels = np.array([value if value is None else str(value) for value in labels], object)
    draft.labels, draft.label_origin, draft.label_doubts = labels, origin, []
    return column


def _with_names(draft: Draft, ids: NDArray[np.object_], names: NDArray[np.object_]) -> NDArray[np.object_]:
    """Ids from 0 are kept, and get their names; others give way to the names."""
    pairs = {number: name for number, name in zip(ids, names, strict=True) if isinstance(number, int) and name}
    if pairs and set(pairs) == set(range(len(pairs))):
        draft.class_names = tuple(pairs[number] for number in range(len(pairs)))
        return ids
    return np.array([pairs.get(number, number) for number in ids], object)


def _doubt_labels(draft: Draft, label: Column, others: dict[str, Column]) -> list[Finding]:
    """Signs that guessed labels come from tables that do not belong together, or that hold no true labels."""
    doubts, is_labelled = [], _is_set(draft.labels)
    if outputs := [name for name in label.tables if not _OUTPUT_WORDS.isdisjoint(words_in(table_stem(name)))]:
        doubts.append(f"Labels are read from {listed(outputs, 3)}, which is named as a model's output.")
    by_split = {split: draft.labels[is_labelled & (draft.splits == split)] for split in set(draft.splits)}
    test = by_split.get("test", ())
    if len(label.tables) > 1 and len(test) >= FEW_ROWS and len(set(test)) == 1 < len(set(draft.labels[is_labelled])):
        doubts.append(f"Every test image has the label {test[0]}, which may only be a placeholder.")
    kinds = [{str(value).isdecimal() for value in set(values)} for values in by_split.values()]
    if {True} in kinds and {False} in kinds:
        doubts.append(f"{listed(label.tables, 3)} label one split with names and another with numbers.")
    for name, column in others.items():
        is_elsewhere = set(column.tables).isdisjoint(label.tables) and not _both(column, label).any()
        if is_elsewhere and is_likely_label(name) and np.asarray(column.values.is_valid())[~is_labelled].any():
            doubts.append(f"Some images have no label, and {name} of {column.tables[0]} is not read as theirs.")
    remedy = "Set label_table to the tables that hold the true labels, in columns of one name, or to none."
    return [uncertain(doubt, remedy) for doubt in doubts]


def _note_unused(draft: Draft, columns: dict[str, Column]) -> None:
    few = [
        name
        for name, column in columns.items()
        if may_be_classes(name, column.values) and not holds_tags(column.values)
    ]
    where = listed(dict.fromkeys(table for name in few for table in columns[name].tables), 3)
    if not _is_set(draft.labels).any():
        if not carry_tags(draft, columns):
            draft.notes += offer(few, where, "warn")
        return
    if likely := [n for n in few if is_likely_label(n) and not _is_renaming(_objects(columns[n].values), draft.labels)]:
        message = f"Labels are read from the folders, but {listed(likely)} in {where} could be the labels."
        draft.notes.append(uncertain(message, f"Set label_column={likely[0]}, or set layout to keep the folders'."))
    is_gap = ~_is_set(draft.labels) & (draft.splits != "test")
    if gaps := [name for name, column in columns.items() if np.asarray(column.values.is_valid())[is_gap].any()]:
        message = (
            f"Some images have no class folder, and {listed(gaps)} of {columns[gaps[0]].tables[-1]} is "
            "not read as their labels."
        )
        draft.notes.append(uncertain(message, "Set label_column to a column of class names, or set layout."))


def _counts_rows(draft: Draft, column: Column) -> bool:
    """Whether numbers beside images in class folders only count the rows of each list, as ImageNet's do."""
    if not pa.types.is_integer(column.values.type):
        return False
    shared = _is_set(draft.labels) & np.asarray(column.values.is_valid())
    numbers = column.values.filter(shared)
    return len(numbers.unique()) == len(numbers) > len(set(draft.labels[shared])) > 1


def _one_hot(columns: dict[str, Column]) -> list[str]:
    """The columns of 0 and 1, if nearly every row has 1 in exactly one of them and none has it in two."""
    if len(names := binary_columns(columns, {0, 1})) < 2:
        return []
    if any(
        set(columns[name].tables).isdisjoint(columns[names[0]].tables)
        and not _both(columns[names[0]], columns[name]).any()
        for name in names
    ):
        return []  # They are of different tables, about different images.
    ones = marks(columns, names).sum(axis=1)
    rows = max(len(columns[name].values) - columns[name].values.null_count for name in names)
    return names if ones.max() == 1 and ones.sum() >= 0.8 * rows else []


def _repeats(column: pa.Array) -> bool:
    return len(column.drop_null().unique()) < len(column) - column.null_count


def _are_whole(column: pa.Array) -> bool:
    return not pa.types.is_floating(column.type) or all(
        v is None or v != v or v.is_integer() for v in column.unique().to_pylist()
    )


def _is_renaming(first: NDArray[np.object_], second: NDArray[np.object_]) -> bool:
    """Whether two sets of labels put the images that have both into the same classes."""
    shared = _is_set(first) & _is_set(second)
    pairs = set(zip(first[shared], second[shared], strict=True))
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def _both(first: Column, second: Column) -> NDArray[np.bool_]:
    return np.asarray(first.values.is_valid()) & np.asarray(second.values.is_valid())


def _is_set(values: NDArray[np.object_]) -> NDArray[np.bool_]:
    return np.asarray(np.not_equal(values, np.array(None)))


def _objects(column: pa.Array) -> NDArray[np.object_]:
    values, codes = distinct_values(column)
    plain: list[Any] = [None if v != v or v == "" else v for v in values]
    if _are_whole(column):
        plain = [int(v) if isinstance(v, float) else str(v) if isinstance(v, bool) else v for v in plain]
    return np.asarray(np.array(plain, object)[codes])
