"""Tables that name no images, but classes: they give names to ids, or repeat the names of the folders."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trainready._sources.card import class_names
from trainready._sources.rules.evidence import Evidence, Labels
from trainready._sources.tables.joining import as_text, split_of_table
from trainready._sources.tables.merging import Column
from trainready._sources.tables.parsing import ParsedTable
from trainready._sources.vocabulary import CLASS_LIST_WORDS, has_word, stem

_MOST_ROWS = 100_000
_LIST_WORDS = CLASS_LIST_WORDS | {"label", "labels", "class", "category", "cat"}


def with_class_names(evidence: Evidence, labels: Labels, column: Column, name: str) -> tuple[Labels, list[str]]:
    """The labels with names for their ids, and the files that give those. A list belongs to the tables beside it."""
    ids = set(labels.of_image) - {None, -1}
    if labels.class_names or not ids or not all(isinstance(label, int) for label in ids):
        return labels, []
    lists = {
        file: names
        for file, sheets in evidence.tables.unjoined.items()
        if has_word(stem(file), _LIST_WORDS)
        and (names := next(filter(None, (_names_by_id(_cells(sheet), ids) for sheet in sheets)), None))
    }
    in_card = {class_names(features.get(name)) for features in evidence.card.features.values()} - {None}
    if not lists and len(in_card) == 1 and ids <= set(range(len(listed := in_card.pop() or ()))):
        lists["README.md"] = dict(enumerate(listed))
    if not lists:
        return labels, []
    tables = [table for table in evidence.tables.joined if table.name in column.tables]
    nearest = {table.name: max(lists, key=lambda file: _nearness(table.name, file)) for table in tables}
    used = list(dict.fromkeys(nearest.values()))
    if all(lists[file] == lists[used[0]] for file in used):
        # Ids from 0 are kept. Others are numbered from 0 in their order.
        position = {number: index for index, number in enumerate(sorted(lists[used[0]]))}
        of_image = np.array([position.get(label, label) for label in labels.of_image], object)
        return replace(labels, of_image=of_image, class_names=tuple(lists[used[0]][n] for n in position)), used
    classes = {name: None for file in used for _, name in sorted(lists[file].items())}
    position_of, of_image = {name: index for index, name in enumerate(classes)}, labels.of_image.copy()
    for table in reversed(tables):
        own = {number: position_of[name] for number, name in lists[nearest[table.name]].items()}
        of_image[table.positions] = [own.get(label, label) for label in labels.of_image[table.positions]]
    return replace(labels, of_image=of_image, class_names=tuple(classes)), used


def lists_of_these_classes(sheets: Mapping[str, list[ParsedTable]], labels: Labels) -> set[str]:
    """Of the tables that name no images, those that only list the classes again."""
    classes = {_plain(str(label)) for label in labels.class_names or set(labels.of_image) - {None}} if sheets else set()
    found = set()
    for name, readings in sheets.items() if classes else ():
        columns = [column for sheet in readings for column in _cells(sheet)]
        is_short = max(map(len, columns), default=0) <= 2 * len(classes) + 2
        is_dictionary = has_word(stem(name), CLASS_LIST_WORDS | {"words"}) and not any(map(str.isdecimal, classes))
        # Labels in the order of the files would hold the classes too, but many times each.
        is_once_each = any(len(set(column)) == len(column) for column in columns)
        listed = {_plain(cell) for column in columns for cell in column}
        if 2 * len(classes & listed) > len(classes) and is_once_each and (is_short or is_dictionary):
            found.add(name)
    return found


def _nearness(table: str, file: str) -> tuple[int, bool]:
    shared = os.path.commonprefix([table.split("/")[:-1], file.split("/")[:-1]])
    return 2 * len(shared) - file.count("/"), split_of_table(table) == split_of_table(file)


def _cells(sheet: ParsedTable) -> list[list[str]]:
    if len(sheet.columns[0]) > _MOST_ROWS or len(sheet.columns) > 8:
        return []
    return [[cell or "" for cell in text.to_pylist()] for text in map(as_text, sheet.columns) if text is not None]


def _names_by_id(columns: list[list[str]], ids: set[int]) -> dict[int, str]:
    """From a column of ids and one of names; or from one name on each line, if that leaves no doubt of the first id."""
    if len(columns) == 1:
        lines = [re.fullmatch(r"(\d+)[\s:]+(.+)", line) for line in columns[0]]
        if all(lines):
            columns = [[line[group] for line in lines if line] for group in (1, 2)]
        elif max(ids) - (first := min(min(ids), 1)) == len(columns[0]) - 1 or first == 0:
            columns = [[str(number) for number in range(first, first + len(columns[0]))], columns[0]]
    numbers = next(
        (c for c in columns if len(c) > 1 and all(map(str.isdecimal, c[1:])) and len(set(c)) == len(c)), None
    )
    texts = next((c for c in columns if all(c) and not any(map(str.isdecimal, c))), None)
    if numbers is None or texts is None:
        return {}
    names = {int(number): text for number, text in zip(numbers, texts, strict=True) if number.isdecimal()}
    return names if ids <= names.keys() else {}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
