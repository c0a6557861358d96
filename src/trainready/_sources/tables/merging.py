"""Brings the rows of all joined tables into columns that have a value for each image."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored
from trainready._sources.arrow_types import conform, is_countable, is_text, wider_type
from trainready._sources.splits import STANDARD, canonical, split_in_name, without_split
from trainready._sources.tables.joining import Joined, as_text
from trainready._sources.tree import ImageTree
from trainready._sources.vocabulary import LABEL_COLUMNS, NO_VALUE, stem
from trainready._text.phrases import counted, listed

_FEW_VALUES = 20
_MOST_LISTS = 6
_BOX = re.compile(r"b?box|x[-_ ]?(min|1)?", re.IGNORECASE)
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
    head: str
    """Its name in those tables."""
    class_names: tuple[str, ...] = ()
    pieces: list[tuple[NDArray[np.int64], pa.Array]] = field(default_factory=list, repr=False)


def merge_columns(
    tree: ImageTree, tables: list[Joined], chosen: list[str], settings: SourceSettings
) -> tuple[dict[str, Column], list[Finding]]:
    """Columns of one name are one column, as far as their tables speak of different images or agree."""
    columns: dict[str, Column] = {}
    spelling: dict[str, str] = {}
    taken: dict[str, NDArray[np.bool_]] = {}
    unnamed: dict[bool, list[str]] = {True: [], False: []}
    folders = {name for folder in tree.folders for name in folder.split("/")} if tables else set()
    # Pascal VOC has a list for each class and split, which marks every image with 1 or -1.
    marked = [table.name for table in tables if table.split and _marks_images(table) and table.name not in chosen]
    marked = (
        marked
        if len(marked) > _MOST_LISTS or any("-1" in _first_values(t) for t in tables if t.name in marked[2:])
        else []
    )
    for table in sorted((t for t in tables if t.name not in marked), key=lambda table: table.name not in chosen):
        named = table.columns if table.has_header else _name_columns(table, folders, settings)
        if len(named) < len(table.columns) and not (table.split and len(table.columns) == 1):
            unnamed[bool(named)].append(table.name)
        for head, values in named.items():
            head = spelling.setdefault(head.casefold(), head)
            names = (head, f"{head} ({without_split(stem(table.name))})", f"{head} ({table.name})")
            name = next(
                n for n in names if n not in columns or not _disagrees(columns[n], taken[n], table.positions, values)
            )
            column = columns.setdefault(name, Column(values, [], head, table.class_names.get(head, ())))
            is_taken = taken.setdefault(name, np.zeros(len(tree), bool))
            is_new = ~is_taken[table.positions]
            column.pieces.append((table.positions[is_new], values.filter(is_new)))
            column.tables.append(table.name)
            is_taken[table.positions] = True
    remedy = "Give the file a header row to have them read."
    notes = ignored(unnamed[False], "their columns have no names", remedy, "info" if settings.label_table else "warn")
    notes += ignored(unnamed[True], "only in part: their further columns have no names", remedy, "info")
    notes += ignored(
        marked, "only in part: they mark one class each", "Set label_table to one to learn its class.", "info"
    )
    of_boxes = {table for name, column in columns.items() if _BOX.fullmatch(name) for table in column.tables}
    nulls = {""} if settings.missing_label == "none" else NO_VALUE
    for name, column in columns.items():
        is_label = column.head.lower() in LABEL_COLUMNS and of_boxes.isdisjoint(column.tables)
        column.values, differing = _by_image(len(tree), column, is_label, pa.array(sorted(nulls)))
        if images := [tree.names[position] for position in differing]:
            message = f"{listed(column.tables, 3)} gives {counted(len(images), 'image')} more than one {name}"
            message += f", so they count as unlabelled: {listed(images, 3)}."
            notes.append(
                Finding("odd_labels", "warn", len(images), message, "Keep one row for each.", tuple(images[:10]))
            )
    return columns, notes


def holds_splits(text: pa.Array) -> bool:
    values = text.drop_null().unique()
    named = [canonical(v.strip()) for v in values.to_pylist() if split_in_name(v)] if len(values) <= _FEW_VALUES else []
    return len(set(named)) == len(values) > 1 or (len(values) == 1 and not set(named).isdisjoint(STANDARD))


def _first_values(table: Joined) -> set[str]:
    return set(map(str, next(iter(table.columns.values())).unique().to_pylist()))


def _marks_images(table: Joined) -> bool:
    is_one_column = not table.has_header and len(table.columns) == 1
    return (
        is_one_column
        and is_countable(next(iter(table.columns.values())).type)
        and _first_values(table) <= {"-1", "0", "1"}
    )


def _name_columns(table: Joined, folders: set[str], settings: SourceSettings) -> dict[str, pa.Array]:
    """Of a table without a header, the columns whose values show what they are, or that could be its labels."""
    given = {n: values for n, values in table.columns.items() if n in (settings.label_column, settings.split_column)}
    texts = {n: text for n, values in table.columns.items() if n not in given and (text := as_text(values)) is not None}
    for name in [name for name, text in texts.items() if holds_splits(text)][:1]:
        given["split"] = texts.pop(name)
    if len(table.columns) == 1 and not given and not table.split:
        [values] = table.columns.values()
        is_known = any(folders.issuperset(text.unique().to_pylist()) for text in texts.values())
        return {"label" if is_known else stem(table.name): values}
    if settings.label_column in given:
        return given
    few = {n: text for n, text in texts.items() if len(text.unique()) <= max(len(text) / 2, _FEW_VALUES)}
    words = [name for name, text in few.items() if is_text(_typed(text).type)]
    # Four numbers are a box.
    numbers = [n for n, text in few.items() if pa.types.is_integer(_typed(text).type) and len(texts) < 4]
    known = [
        name for name in words or list(texts)[: len(texts) == 1] if folders.issuperset(texts[name].unique().to_pylist())
    ]
    likely = known[:1] or words or numbers
    return given | {"label" if len(likely) == 1 else name: texts[name] for name in likely}


def _disagrees(column: Column, is_taken: NDArray[np.bool_], positions: NDArray[np.int64], values: pa.Array) -> bool:
    if not (is_shared := is_taken[positions]).any():
        return False
    earlier = {
        (p, str(v)) for places, items in column.pieces for p, v in zip(places.tolist(), items.to_pylist(), strict=True)
    }
    later = zip(positions[is_shared].tolist(), map(str, values.filter(is_shared).to_pylist()), strict=True)
    return not earlier.issuperset(later)


def _by_image(images: int, column: Column, is_label: bool, nulls: pa.Array) -> tuple[pa.Array, list[int]]:
    """The column's values; and where it is the label, the few images whose rows differ, which get none."""
    kind = column.pieces[0][1].type
    for _, values in column.pieces:
        kind = wider_type(kind, values.type)
    schema = pa.schema({"": kind})
    rows = pa.concat_tables(conform(pa.table({"": values}), schema, len(values)) for _, values in column.pieces)
    values = rows.column(0).combine_chunks()
    values = (
        _typed(values, nulls)
        if is_text(kind) and not column.tables[0].endswith((".json", ".jsonl", ".parquet"))
        else values
    )
    positions = np.concatenate([places for places, _ in column.pieces])
    column.pieces = []
    counts, row_of = np.bincount(positions, minlength=images), np.full(images, -1)
    row_of[positions] = np.arange(len(positions))
    differing = np.empty(0, np.int64)
    if counts.max() > 1:
        differing = np.unique(positions)
        if is_countable(values.type):
            codes = np.asarray(values.dictionary_encode(null_encoding="encode").indices)
            differing = np.unique(positions[codes != codes[row_of[positions]]])
        is_rare = (counts > 1).sum() <= max(1, (counts > 0).sum() / 10)
        if len(differing) and not (is_label and is_rare and is_countable(values.type)):
            ends = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
            return pa.ListArray.from_arrays(
                ends, values.take(positions.argsort(kind="stable")), mask=pa.array(counts == 0)
            ), []
        row_of[differing] = -1
    return values.take(pa.array(row_of, mask=row_of < 0)), differing.tolist()


def _typed(text: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
    """Text as numbers or booleans, where all of it is such."""
    nulls = pa.array(sorted(NO_VALUE)) if nulls is None else nulls
    filled = pc.if_else(pc.is_in(text, nulls.cast(text.type)), pa.scalar(None, text.type), text)
    distinct = filled.unique()
    for pattern, kind in _TYPES:
        if pc.all(pc.match_substring_regex(distinct, pattern)).as_py():
            return filled.cast(kind)
    return filled
