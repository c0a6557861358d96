"""The rule for several labels to an image: text such as `rust scab`, lists, or columns that each mark one class."""

import json
import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from trainready._findings import Finding
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.arrow_types import distinct_values, is_countable, is_list, is_text
from trainready._sources.rules.evidence import Evidence, Labels
from trainready._sources.rules.label_columns import is_usual_label
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.tables.merging import Column
from trainready._sources.vocabulary import TAG_COLUMNS
from trainready._text.phrases import counted, listed

TAGS = "labels"

_MOST_VALUES = 100_000
_FEWEST_JOINED = 3


def by_tags(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    columns = evidence.label_columns
    for where, strength, classes, ids in [*_from_one_column(columns), *_from_marks(columns)][:1]:
        message = f"{where} gives an image several of {counted(len(classes), 'class', 'classes')}."
        remedy = "To have one label for each image, set label_column to a column that holds it."
        note = Finding("labels_not_classes", "info", len(classes), f"{message} They are kept in {TAGS}.", remedy)
        field = pa.field(TAGS, ids.type, metadata={DECLARATION: json.dumps({"classes": classes})})
        labels = Labels(evidence.tree.filled(), is_complete=True, columns=(where,) * (where == TAGS), tags=(field, ids))
        # Beside class folders, tags are one more column.
        strength = Strength.POSSIBLE if any(not each.misgiving for each in evidence.class_levels) else strength
        why = f"Some values of {where} could be several labels."
        yield Proposal(labels, strength, "tags", where, "an image has several labels", evidence=why, notes=(note,))


def holds_tags(name: str, column: pa.Array) -> bool:
    """Whether many values are several of the others joined. `fire truck` beside `fire` and `truck` does not show it."""
    joined = _joined_values(column)
    is_marked = name.lower() in TAG_COLUMNS or any(re.search("[|;,]", value) for value in joined)
    return bool(joined) and (is_marked or len(joined) >= _FEWEST_JOINED)


def _joined_values(column: pa.Array) -> list[str]:
    if not is_text(column.type) or len(values := column.unique().drop_null()) > _MOST_VALUES:
        return []
    known = set(values.to_pylist())
    joined = [v for v in known if "|" in v or (len(words := re.split("[ ;,]+", v)) > 1 and known.issuperset(words))]
    return joined if 5 * len(joined) >= len(known) else []


def binary_columns(columns: Mapping[str, Column], values: set[int]) -> list[str]:
    """The columns that hold only these numbers, if they are of one table."""
    names = [
        name
        for name, column in columns.items()
        if is_countable(column.values.type) and set(column.values.unique().to_pylist()) - {None} <= values
    ]
    return [] if any(set(columns[name].tables).isdisjoint(columns[names[0]].tables) for name in names) else names


def marks(columns: Mapping[str, Column], names: list[str]) -> np.ndarray:
    """For each image and each of these columns, whether it holds 1."""
    return np.stack([np.asarray(columns[name].values.cast(pa.float64()).fill_null(0)) == 1 for name in names], axis=1)


def one_hot_columns(columns: Mapping[str, Column]) -> list[str]:
    """Columns of 0 and 1 in one table, if nearly every row has 1 in exactly one of them and none has it in two."""
    names = [name for name in binary_columns(columns, {0, 1}) if not is_usual_label(name)]
    if len(names) < 2:
        return []
    is_marked = marks(columns, names)
    rows = max(len(columns[name].values) - columns[name].values.null_count for name in names)
    return names if is_marked.sum(axis=1).max() == 1 and is_marked.sum() >= 0.8 * rows else []


def _from_one_column(columns: Mapping[str, Column]) -> Iterator[tuple[str, Strength, list[str], pa.Array]]:
    # Beside other lists, such as those of boxes, a list of classes has one for each object.
    has_one_list = sum(is_list(column.values.type) for column in columns.values()) == 1
    for name, column in columns.items():
        if not (is_usual_label(name) or name.lower() in TAG_COLUMNS or name.lower().endswith("labels")):
            continue
        if has_one_list and is_list(column.values.type) and is_countable(column.values.type.value_type):
            lists, codes, are_tags = column.values.to_pylist(), np.arange(len(column.values)), True
        elif _joined_values(column.values) or (is_text(column.values.type) and _is_plural(name)):
            are_tags = holds_tags(name, column.values) or _is_plural(name)
            texts, codes = distinct_values(column.values)
            separator = next((mark for mark in "|;," if any(mark in (text or "") for text in texts)), None)
            lists = [text and [word.strip() for word in text.split(separator)] for text in texts]
        else:
            continue
        tags = {tag for items in lists for tag in items or () if tag not in (None, "")}
        are_ids = all(re.fullmatch("0|[1-9][0-9]{0,4}", str(tag)) for tag in tags)
        classes = list(map(str, range(max(map(int, tags), default=-1) + 1))) if are_ids else sorted(map(str, tags))
        number = {tag: position for position, tag in enumerate(classes)}
        ids = [None if items is None else sorted({number[str(tag)] for tag in items if tag in tags}) for items in lists]
        strength = Strength.CONVENTION if are_tags else Strength.POSSIBLE
        yield name, strength, classes, pa.array(ids, pa.list_(pa.int64())).take(codes)


def _is_plural(name: str) -> bool:
    """`labels` is also the name that `transformers` gives to one label."""
    return name.lower() in TAG_COLUMNS - {TAGS}


def _from_marks(columns: Mapping[str, Column]) -> Iterator[tuple[str, Strength, list[str], pa.Array]]:
    names = max(binary_columns(columns, {0, 1}), binary_columns(columns, {-1, 1}), key=len)
    # Two or three flags among other columns describe the image, and are no set of classes.
    if len(names) < 2 or (len(names) < 4 and len(names) < len(columns)):
        return
    is_marked = marks(columns, names)
    ends = np.concatenate([[0], np.cumsum(is_marked.sum(axis=1))]).astype(np.int32)
    ids = pa.ListArray.from_arrays(ends, np.nonzero(is_marked)[1], mask=columns[names[0]].values.is_null())
    yield listed(names, 3), Strength.CONVENTION, names, ids
