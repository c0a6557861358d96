"""Brings the rows of all joined tables into columns that have a value for each image."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored, uncertain
from trainready._sources.arrow_types import conform, is_countable, is_text, wider_type
from trainready._sources.folders.draft import Draft
from trainready._sources.label_column import FEW_ROWS, label_candidates, may_be_classes
from trainready._sources.split_column import divide_by
from trainready._sources.tables.joining import Joined, as_text
from trainready._text.phrases import counted, listed

_BOX = re.compile(r"b?box|x[-_ ]?(min|1)?", re.IGNORECASE)
_NULLS = pa.array(["", "NA", "N/A", "#N/A", "n/a", "nan", "NaN", "null", "NULL"])
# A number with leading zeros, or too many digits for a float, is an id: it stays text.
_TYPES = (
    (r"^(0|-?[1-9]\d{0,17})$", pa.int64()),
    (r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?$", pa.float64()),
    (r"(?i)^(true|false)$", pa.bool_()),
)


@dataclass
class Column:
    values: pa.Array
    """For each image; a list where its rows in the table differ."""
    tables: list[str]
    class_names: tuple[str, ...] = ()
    pieces: list[tuple[NDArray[np.int64], pa.Array]] = field(default_factory=list, repr=False)


def merge_columns(draft: Draft, tables: list[Joined], chosen: list[str], settings: SourceSettings) -> dict[str, Column]:
    """Columns of one name are one column, as far as their tables speak of different images or agree."""
    columns: dict[str, Column] = {}
    spelling: dict[str, str] = {}
    taken: dict[str, NDArray[np.bool_]] = {}
    unnamed: dict[bool, list[str]] = {True: [], False: []}
    classes = {label for label in set(draft.labels) if label}
    for table in sorted(tables, key=lambda table: table.name not in chosen):
        named = table.columns if table.has_header else _name_columns(draft, table, classes, settings)
        if len(named) < len(table.columns) and not (table.split and len(table.columns) == 1):
            unnamed[bool(named)].append(table.name)
        for head, values in named.items():
            name = spelling.setdefault(head.casefold(), head)
            if name in columns and _disagrees(columns[name], taken[name], table.positions, values):
                name = f"{head} ({table.name})"
            column = columns.setdefault(name, Column(values, [], table.class_names.get(head, ())))
            is_taken = taken.setdefault(name, np.zeros(len(draft), bool))
            is_new = ~is_taken[table.positions]
            column.pieces.append((table.positions[is_new], values.filter(is_new)))
            column.tables.append(table.name)
            is_taken[table.positions] = True
    remedy = "Give the file a header row to have them read."
    draft.notes += ignored(
        unnamed[False], "their columns have no names", remedy, "info" if settings.label_table else "warn"
    )
    draft.notes += ignored(unnamed[True], "only in part: their further columns have no names", remedy, "info")
    of_boxes = {table for name, column in columns.items() if _BOX.fullmatch(name) for table in column.tables}
    for name, column in columns.items():
        column.values = _by_image(draft, name, column, has_boxes=not of_boxes.isdisjoint(column.tables))
    return columns


def _name_columns(draft: Draft, table: Joined, classes: set[str], settings: SourceSettings) -> dict[str, pa.Array]:
    """Of a table without a header, the columns whose values show what they are."""
    given = {
        name: values for name, values in table.columns.items() if name in (settings.label_column, settings.split_column)
    }
    texts = {
        name: text
        for name, values in table.columns.items()
        if name not in given and (text := as_text(values)) is not None
    }
    for name, text in list(texts.items()):
        if (
            len(values := text.unique()) <= FEW_ROWS
            and (division := divide_by("", values.to_pylist()))
            and division.splits
        ):
            given["split"] = texts.pop(name)
    if len(table.columns) == 1 and not given and not table.split:
        [values] = table.columns.values()
        is_known = any(classes.issuperset(text.unique().to_pylist()) for text in texts.values())
        return {"label" if is_known else table.stem: values}
    if settings.label_column in given:
        return given
    ranked = list(_label_columns(texts, classes, may_guess=len(texts) == 1 or not any(draft.labels[table.positions])))
    if len(ranked) > 1 and ranked[0][1] and not settings.label_column:
        message = f"The columns of {table.name} have no names. The labels are read from {ranked[0][0]}."
        remedy = f"Set label_column={ranked[0][0]} if that is right, or to another: {listed(n for n, _ in ranked[1:])}."
        if not any(note.remedy == remedy for note in draft.notes):
            draft.notes.append(uncertain(message, remedy))
    return given | ({"label": texts[ranked[0][0]]} if ranked else {})


def _label_columns(texts: dict[str, pa.Array], classes: set[str], may_guess: bool) -> Iterator[tuple[str, bool]]:
    """The columns that may be labels, best first, each with whether that is a guess."""
    few = {name: text for name, text in texts.items() if may_be_classes("label", text) or len(text.unique()) == 1}
    words = [name for name, text in few.items() if is_text(_typed(text).type)]
    yield from (
        (name, False)
        for name, text in texts.items()
        if classes.issuperset(text.unique().to_pylist()) and (name in words or len(texts) == 1 or not few)
    )
    yield from ((name, len(words) > 1) for name in words)
    # Four numbers are a box.
    if may_guess and len(texts) < 4:
        yield from ((name, True) for name, text in few.items() if pa.types.is_integer(_typed(text).type))


def _disagrees(column: Column, is_taken: NDArray[np.bool_], positions: NDArray[np.int64], values: pa.Array) -> bool:
    if not (is_shared := is_taken[positions]).any():
        return False
    earlier = {
        (p, str(v)) for places, items in column.pieces for p, v in zip(places.tolist(), items.to_pylist(), strict=True)
    }
    later = zip(positions[is_shared].tolist(), map(str, values.filter(is_shared).to_pylist()), strict=True)
    return not earlier.issuperset(later)


def _by_image(draft: Draft, name: str, column: Column, has_boxes: bool) -> pa.Array:
    kind = column.pieces[0][1].type
    for _, values in column.pieces:
        kind = wider_type(kind, values.type)
    schema = pa.schema({"": kind})
    rows = pa.concat_tables(conform(pa.table({"": values}), schema, len(values)) for _, values in column.pieces)
    values = rows.column(0).combine_chunks()
    values = (
        _typed(values) if is_text(kind) and not column.tables[0].endswith((".json", ".jsonl", ".parquet")) else values
    )
    positions = np.concatenate([places for places, _ in column.pieces])
    column.pieces = []
    counts, row_of = np.bincount(positions, minlength=len(draft)), np.full(len(draft), -1)
    row_of[positions] = np.arange(len(positions))
    if counts.max() > 1:
        differing = np.unique(positions)
        if is_countable(values.type):
            codes = np.asarray(values.dictionary_encode(null_encoding="encode").indices)
            differing = np.unique(positions[codes != codes[row_of[positions]]])
        is_rare = (counts > 1).sum() <= max(1, (counts > 0).sum() / 10)
        is_label = is_rare and not has_boxes and bool(label_candidates({name: values.type}, {}))
        if len(differing) and not is_label:
            ends = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
            return pa.ListArray.from_arrays(
                ends, values.take(positions.argsort(kind="stable")), mask=pa.array(counts == 0)
            )
        if names := [draft.images.names[position] for position in differing.tolist()]:
            row_of[differing] = -1
            message = (
                f"{listed(column.tables, 3)} gives {counted(len(names), 'image')} more than one "
                f"{name}: {listed(names, 3)}."
            )
            draft.notes.append(
                uncertain(f"{message} They get none.", "Keep one row for each, or set label_column.", names)
            )
    return values.take(pa.array(row_of, mask=row_of < 0))


def _typed(text: pa.Array) -> pa.Array:
    """Text as numbers or booleans, where all of it is such."""
    text = pc.if_else(pc.equal(text, ""), pa.scalar(None, text.type), text)
    filled = pc.if_else(pc.is_in(text, _NULLS.cast(text.type)), pa.scalar(None, text.type), text)
    distinct = filled.unique()
    for pattern, kind in _TYPES:
        if pc.all(pc.match_substring_regex(distinct, pattern)).as_py():
            return filled.cast(kind)
    return text
