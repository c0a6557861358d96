"""Several labels to an image: from text such as `rust scab`, from lists, or from columns that each mark one class."""

import json
import re

import numpy as np
import pyarrow as pa

from trainready._findings import Finding
from trainready._sources.arrow_types import distinct_values, is_countable, is_list, is_text
from trainready._sources.folders.draft import Draft
from trainready._sources.label_column import is_usual_label
from trainready._sources.tables.merging import Column
from trainready._text.phrases import counted, listed

TAGS = "labels"

_NAMES = ("tags", "classes", "categories", "attribute_ids")
_MOST_VALUES = 100_000


def holds_tags(column: pa.Array) -> bool:
    """Whether many values are several of the others joined."""
    if not is_text(column.type) or len(values := column.unique().drop_null()) > _MOST_VALUES:
        return False
    known = set(values.to_pylist())
    joined = sum(
        "|" in value or (len(words := re.split("[ ;,]+", value)) > 1 and known.issuperset(words)) for value in known
    )
    return joined > 0 and 5 * joined >= len(known)


def binary_columns(columns: dict[str, Column], values: set[int]) -> list[str]:
    """The columns that hold only these numbers."""
    return [
        name
        for name, column in columns.items()
        if is_countable(column.values.type) and set(column.values.unique().to_pylist()) - {None} <= values
    ]


def marks(columns: dict[str, Column], names: list[str]) -> np.ndarray:
    """For each image and each of these columns, whether it holds 1."""
    return np.stack([np.asarray(columns[name].values.cast(pa.float64()).fill_null(0)) == 1 for name in names], axis=1)


def carry_tags(draft: Draft, columns: dict[str, Column]) -> bool:
    """Give the draft a column of lists of ids, whose field names the classes, if the tables hold such labels."""
    found = _from_one_column(columns) or _from_marks(columns)
    if found is None:
        return False
    where, classes, ids = found
    if TAGS in columns and where != TAGS:
        columns[f"source_{TAGS}"] = columns[TAGS]
    columns.pop(TAGS, None)
    draft.add_column(pa.field(TAGS, ids.type, metadata={"trainready": json.dumps({"classes": classes})}), ids)
    message = (
        f"{where} gives an image several of {counted(len(classes), 'class', 'classes')}. They are kept as "
        f"lists of ids in {TAGS}."
    )
    remedy = "To have one label for each image, set label_column to a column that holds it."
    draft.notes.append(Finding("labels_not_classes", "info", len(classes), message, remedy))
    return True


def _from_one_column(columns: dict[str, Column]) -> tuple[str, list[str], pa.Array] | None:
    # Beside other lists, such as those of boxes, a list of classes has one for each object.
    has_one_list = sum(is_list(column.values.type) for column in columns.values()) == 1
    for name, column in columns.items():
        if not (is_usual_label(name) or name.lower() in _NAMES or name.lower().endswith("labels")):
            continue
        if has_one_list and is_list(column.values.type) and is_countable(column.values.type.value_type):
            lists, codes = column.values.to_pylist(), np.arange(len(column.values))
        elif holds_tags(column.values) or (is_text(column.values.type) and name.lower() in _NAMES):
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
        return name, classes, pa.array(ids, pa.list_(pa.int64())).take(codes)
    return None


def _from_marks(columns: dict[str, Column]) -> tuple[str, list[str], pa.Array] | None:
    names = max(binary_columns(columns, {0, 1}), binary_columns(columns, {-1, 1}), key=len)
    # Two or three flags among other columns describe the image, and are no set of classes.
    if len(names) < 2 or (len(names) < 4 and len(names) < len(columns)):
        return None
    is_marked = marks(columns, names)
    ends = np.concatenate([[0], np.cumsum(is_marked.sum(axis=1))]).astype(np.int32)
    ids = pa.ListArray.from_arrays(ends, np.nonzero(is_marked)[1], mask=columns[names[0]].values.is_null())
    return listed(names, 3), names, ids
