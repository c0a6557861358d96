"""Rules for labels that come from the columns of tables."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._sources import vocabulary
from trainready._sources.arrow_types import distinct_values, is_countable, is_text
from trainready._sources.model import NoMatch
from trainready._sources.rules.class_lists import with_class_names
from trainready._sources.rules.evidence import Evidence, Labels, is_renaming, share_classes
from trainready._sources.rules.label_columns import (
    FEW_ROWS,
    ColumnSet,
    column_proposal,
    is_usual_label,
    label_strengths,
)
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.tags import binary_columns, holds_tags, marks, one_hot_columns
from trainready._sources.tables.joining import split_of_table
from trainready._sources.tables.merging import Column
from trainready._sources.tree import Mask, Values, is_set
from trainready._sources.vocabulary import has_word, match_name, stem
from trainready._text.phrases import counted, listed

_ID = re.compile(r"(0|-?[1-9]\d{0,17})(\.0+)?")


def by_columns(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    columns, wanted = evidence.label_columns, evidence.settings.label_column
    if wanted and (name := match_name(wanted, list(columns))):
        if not is_countable(columns[name].values.type):
            raise DataError(f"label_column: {name} is not one label for each image. Choose another column, or none.")
        yield _proposal(evidence, name, Strength.SET)
    elif wanted and wanted.lower() != "none":
        has = f"Their tables have {listed(columns, 30)}." if columns else "No table labels them: see label_table."
        raise NoMatch("label_column", f"the images are files, and have no column {wanted!r}. {has}")
    elif evidence.tables.chosen and not columns and not wanted:
        raise DataError(f"label_table: {listed(evidence.tables.chosen)} has no column of labels. Add one.")
    elif not wanted:
        for name, strength in _strengths(evidence, columns).items():
            proposal = _proposal(evidence, name, strength)
            if proposal.strength >= Strength.CONVENTION:
                yield from _without_placeholders(evidence, proposal)
            yield proposal


def by_one_hot(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    if names := one_hot_columns(columns := evidence.label_columns):
        is_marked = marks(columns, names)
        of_image = np.where(is_marked.any(axis=1), np.array(names, object)[is_marked.argmax(axis=1)], np.array(None))
        tables = list(dict.fromkeys(table for name in names for table in columns[name].tables))
        origin = f"columns {names[0]} to {names[-1]} of {listed(tables, 3)}"
        strength = Strength.POSSIBLE if any(map(is_usual_label, columns)) else Strength.DECLARED
        proposal = Proposal(Labels(of_image, columns=tuple(names)), strength, "one_hot", origin)
        yield _beside_folders(evidence, proposal, tables)


def _strengths(evidence: Evidence, columns: Mapping[str, Column]) -> dict[str, Strength]:
    flags = binary_columns(columns, {-1, 0, 1})
    single = {
        name: column
        for name, column in columns.items()
        if column.values.null_count < len(column.values) and _may_be_labels(evidence, name, column.values)
    }
    types = {name: column.values.type for name, column in single.items()}
    features = {name: {"names": list(column.class_names)} for name, column in single.items()}
    named = ColumnSet("", dict.fromkeys(columns, pa.binary()) | types, features, lambda name: single[name].values)
    strengths = label_strengths(named, {name: column.head for name, column in single.items()})
    folders = {name for level in evidence.class_levels for name in level.names}
    for name, column in single.items():
        is_alone = all(set(column.tables).isdisjoint(other.tables) for other in single.values() if other is not column)
        is_labels_file = any(has_word(stem(table), vocabulary.LABEL_FILE_WORDS) for table in column.tables)
        is_described = evidence.has_targets and not name.startswith("column_")
        strength = strengths.get(name)
        if strength is None or Strength.DECLARED in strengths.values():
            continue
        if is_text(column.values.type) and folders.issuperset(column.values.unique().drop_null().to_pylist()):
            strengths[name] = Strength.CONVENTION
        elif strength == Strength.GUESS and (is_described or (name in flags and len(flags) > 1)):
            strengths[name] = Strength.POSSIBLE
        elif is_alone and strength >= Strength.GUESS and (is_labels_file or evidence.tables.chosen):
            strengths[name] = Strength.DECLARED
        elif is_alone and strength == Strength.GUESS and any(map(split_of_table, column.tables)) and not folders:
            strengths[name] = Strength.CONVENTION
    # Of equals, the one that labels train is audited.
    is_train = pa.array(evidence.in_split("train"))
    return dict(sorted(strengths.items(), key=lambda pair: not single[pair[0]].values.filter(is_train).drop_null()))


def _may_be_labels(evidence: Evidence, name: str, column: pa.Array) -> bool:
    if not is_countable(column.type) or holds_tags(name, column) or not _are_whole(column):
        return False
    if not (pa.types.is_integer(column.type) and evidence.class_levels):
        return True
    # Beside class folders, the numbers in ImageNet's lists only count the rows.
    folders = evidence.folder_labels(evidence.class_levels[0]).of_image
    shared = is_set(folders) & np.asarray(column.is_valid())
    return not len(column.filter(shared).unique()) == shared.sum() > len(set(folders[shared])) > 1


def _proposal(evidence: Evidence, name: str, strength: Strength) -> Proposal[Labels]:
    columns = evidence.label_columns
    column, notes = columns[name], list[Finding]()
    labels, tables = Labels(_values(column.values), column.class_names, columns=(name,)), list(column.tables)
    for other in (other for other in columns if other != name and is_usual_label(other) and is_usual_label(name)):
        values = _values(columns[other].values) if is_countable(columns[other].values.type) else labels.of_image
        if not (is_set(values) & is_set(labels.of_image)).any():
            # One table says `label`, and another `class`.
            of_image = np.where(is_set(values), values, labels.of_image)
            labels, tables = (
                replace(labels, of_image=of_image, columns=(*labels.columns, other)),
                tables + columns[other].tables,
            )
        elif is_text(columns[other].values.type) and not labels.class_names and is_renaming(labels.of_image, values):
            labels = _named_by(labels, values)
    if evidence.settings.missing_label != "none" and not labels.class_names:
        labels, notes = _without_odd_cells(evidence, labels, name)
    labels, lists = with_class_names(evidence, labels, column, name)
    origin = f"column {name} of {listed(tables, 3)}" + (f", named by {listed(lists, 3)}" if lists else "")
    proposal = replace(column_proposal(labels, strength, name, origin), files=(*tables, *lists), notes=tuple(notes))
    return _beside_folders(evidence, proposal, tables)


def _beside_folders(evidence: Evidence, proposal: Proposal[Labels], tables: list[str]) -> Proposal[Labels]:
    """A table outranks folders that say something else. Where it restates them, either may be the stale one."""
    labels, is_rival = proposal.value, False
    for level in evidence.class_levels[:1]:
        folders = evidence.folder_labels(level)
        shared = is_set(labels.of_image) & is_set(folders.of_image)
        pairs = Counter(zip(labels.of_image[shared], folders.of_image[shared], strict=True))
        likeliest = dict(pair for pair, _ in reversed(pairs.most_common()))
        is_one_to_one = len(set(likeliest.values())) == len(likeliest) == len({folder for _, folder in pairs}) > 1
        mostly = is_one_to_one and sum(pairs[pair] for pair in likeliest.items()) >= 0.7 * shared.sum()
        are_ids = not labels.class_names and all(isinstance(value, int) for value in likeliest)
        if share_classes(labels, folders) or (shared.sum() == 0 and not level.misgiving):
            is_rival = True
        elif mostly and are_ids and len(pairs) == len(likeliest):
            # The table only numbers the folders, whose names say more.
            names = [value if value is None else likeliest.get(value, str(value)) for value in labels.of_image]
            labels, is_rival = replace(labels, of_image=np.array(names, object)), True
        else:
            is_rival = mostly and len(pairs) > len(likeliest)
    strength = proposal.strength
    if strength == Strength.DECLARED and is_rival and not evidence.tables.chosen:
        strength = Strength.CONVENTION
    return proposal.with_value(labels, strength=strength, notes=(*proposal.notes, *_gaps(evidence, tables)))


def _without_placeholders(evidence: Evidence, proposal: Proposal[Labels]) -> Iterator[Proposal[Labels]]:
    """A competition fills its test table's column with one value."""
    labels, is_test = proposal.value.of_image, evidence.in_split("test")
    test = labels[is_test & is_set(labels)]
    if len(test) >= FEW_ROWS and len(set(test)) == 1 < len(set(labels) - {None}) and not evidence.tables.chosen:
        yield proposal.with_value(
            replace(proposal.value, of_image=np.where(is_test, np.array(None), labels), is_complete=True),
            name=f"{proposal.name} without test",
            meaning="the test images have no labels",
            setting="",
            evidence=f"Every test image has the label {test[0]}, which may only be a placeholder.",
        )


def _without_odd_cells(evidence: Evidence, labels: Labels, column: str) -> tuple[Labels, list[Finding]]:
    """Text among ids must not turn them into names, which sort as text. Nor is a table of ids one of more names."""
    counts = Counter(labels.of_image[is_set(labels.of_image)])
    ids = {value: int(str(value).partition(".")[0]) for value in counts if _ID.fullmatch(str(value))}
    texts = sorted(counts.keys() - ids.keys(), key=str)
    if not ids or not any(isinstance(value, str) for value in counts):
        return labels, []
    is_id = np.fromiter((value in ids for value in labels.of_image), bool, len(labels.of_image))
    is_text_cell, is_train = is_set(labels.of_image) & ~is_id, evidence.in_split("train")
    are_placeholders = all(str(text).lower() in vocabulary.PLACEHOLDERS for text in texts)
    is_odd: Mask = np.zeros(len(is_id), bool)
    if are_placeholders or is_text_cell.sum() <= max(1, 0.02 * counts.total()) or not (is_text_cell & is_train).any():
        is_odd = is_text_cell
    elif not (is_id & is_train).any():
        is_odd, ids = is_id, {}
    elif len(texts) > len(ids) or not 0 <= min(ids.values()) <= max(ids.values()) <= 1 + len(ids):
        return labels, []
    else:
        names = (*map(str, range(max(ids.values()) + 1)), *map(str, texts))
        labels = replace(labels, class_names=names)
        ids |= {text: names.index(str(text)) for text in texts}
    values = np.array([ids.get(value, value) for value in labels.of_image], object)
    labels, odd = replace(labels, of_image=np.where(is_odd, np.array(None), values)), evidence.tree.named(is_odd)
    if not odd:
        return labels, []
    cells = listed(sorted(map(repr, set(values[is_odd]))), 3)
    message = (
        f"For {counted(len(odd), 'image')}, {column} holds {cells}, "
        f"unlike the other labels, so they count as unlabelled: {listed(odd, 3)}."
    )
    remedy = "Correct those cells. If they are classes, set missing_label to none."
    return labels, [Finding("odd_labels", "warn", len(odd), message, remedy, tuple(odd[:10]))]


def _named_by(labels: Labels, names: Values) -> Labels:
    """Ids from 0 are kept, and get their names; others give way to the names."""
    pairs = {id: name for id, name in zip(labels.of_image, names, strict=True) if isinstance(id, int) and name}
    if pairs and set(pairs) == set(range(len(pairs))):
        return replace(labels, class_names=tuple(pairs[number] for number in range(len(pairs))))
    return replace(labels, of_image=np.array([pairs.get(number, number) for number in labels.of_image], object))


def _gaps(evidence: Evidence, tables: list[str]) -> Iterator[Finding]:
    assert evidence.splits is not None
    has_row, splits = np.zeros(len(evidence.tree), bool), evidence.splits.of_image
    for table in evidence.tables.joined:
        has_row[table.positions] |= table.name in tables
    # A split that no table speaks of, such as a competition's test set, has no gaps.
    covered = set(splits[has_row]) - {None}
    if names := evidence.tree.named(~has_row & np.fromiter((split in covered for split in splits), bool, len(splits))):
        message = f"{listed(tables, 3)} has no row for {counted(len(names), 'image')}: {listed(names, 3)}."
        remedy = "Add their rows, or remove the files."
        yield Finding("files_without_rows", "warn", len(names), message, remedy, tuple(names[:10]))


def _are_whole(column: pa.Array) -> bool:
    return not pa.types.is_floating(column.type) or all(
        v is None or v != v or v.is_integer() for v in column.unique().to_pylist()
    )


def _values(column: pa.Array) -> Values:
    values, codes = distinct_values(column)
    plain: list[Any] = [None if v != v or v == "" else v for v in values]
    if _are_whole(column):
        plain = [int(v) if isinstance(v, float) else str(v) if isinstance(v, bool) else v for v in plain]
    return np.asarray(np.array(plain, object)[codes])
