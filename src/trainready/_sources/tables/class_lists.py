"""Tables that name no images, but classes: they give names to ids, or repeat the names of the folders."""

import re
from collections.abc import Mapping

import numpy as np

from trainready._sources.card import class_names, read_card
from trainready._sources.folders.draft import Draft
from trainready._sources.tables.joining import as_text, is_class_list, table_stem
from trainready._sources.tables.parsing import ParsedTable
from trainready._sources.words import words_in

_MOST_ROWS = 100_000


def use_class_lists(draft: Draft, sheets: Mapping[str, list[ParsedTable]]) -> None:
    """`sheets` are the readings of each table that joined no images. Those that list the classes are accounted for."""
    labels = set(draft.labels) - {None}
    readings = (
        {name: [cells for sheet in found if (cells := _cells(sheet))] for name, found in sheets.items()}
        if labels
        else {}
    )
    if labels and not draft.class_names and all(isinstance(label, int) for label in labels):
        ids = labels - {-1}
        for name in (name for name in readings if is_class_list(name) or _speaks_of_labels(name)):
            if names := next(filter(None, (_names_by_id(cells, ids) for cells in readings[name])), None):
                _rename(draft, names, name)
                labels = set(names.values())
                break
    classes = {_plain(str(label)) for label in labels}
    for name, found in readings.items():
        rows = max((len(cells[0]) for cells in found), default=0)
        listed = {_plain(cell) for cells in found for column in cells for cell in column}
        # Labels in the order of the files would hold the classes too, but many times each.
        is_once_each = any(len(set(column)) == len(column) for cells in found for column in cells)
        is_short = rows <= 2 * len(classes) + 2 or not any(map(str.isdecimal, classes))
        if (
            2 * len(classes & listed) > len(classes)
            and is_once_each
            and is_short
            and (rows <= 2 * len(classes) + 2 or is_class_list(name) or table_stem(name) == "words")
        ):
            draft.accounted.add(name)


def use_card(draft: Draft, label_column: str | None) -> None:
    """Give ids the names that a Hub card lists for the label column."""
    labels = set(draft.labels) - {None, -1}
    if draft.class_names or not labels or not all(isinstance(label, int) for label in labels):
        return
    if (column := label_column or "label") not in str(draft.label_origin).split()[:2]:
        return
    if "README.md" in draft.listing.others.names:
        lists = {class_names(features.get(column)) for features in read_card(draft.listing.root).features.values()}
        if len(lists) == 1 and (names := lists.pop()) and labels <= set(range(len(names))):
            _rename(draft, dict(enumerate(names)), "README.md")


def _speaks_of_labels(name: str) -> bool:
    return not {"label", "labels", "class", "category", "cat"}.isdisjoint(words_in(table_stem(name)))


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
        elif ids and max(ids) - (first := min(min(ids), 1)) == len(columns[0]) - 1:
            columns = [[str(number) for number in range(first, first + len(columns[0]))], columns[0]]
    numbers = next(
        (c for c in columns if len(c) > 1 and all(map(str.isdecimal, c[1:])) and len(set(c)) == len(c)), None
    )
    texts = next((c for c in columns if all(c) and not any(map(str.isdecimal, c))), None)
    if numbers is None or texts is None:
        return {}
    names = {int(number): text for number, text in zip(numbers, texts, strict=True) if number.isdecimal()}
    return names if ids <= names.keys() else {}


def _rename(draft: Draft, names: dict[int, str], table: str) -> None:
    """Ids from 0 are kept. Others are numbered from 0 in their order."""
    position = {number: index for index, number in enumerate(sorted(names))}
    draft.class_names = tuple(names[number] for number in position)
    draft.labels = np.array([position.get(label, label) for label in draft.labels], object)
    draft.label_origin = f"{draft.label_origin}, named by {table}"
    draft.accounted.add(table)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
