"""Puts revised objects back into the columns that they came from, however those are nested.

Only what has changed is written, so every other value stays as the source has it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._annotations.boxes import (
    MOST_RELATIVE,
    Boxes,
    class_ids,
    from_corners,
    places_beside,
    read_boxes,
    write_boxes,
)
from trainready._annotations.class_map import REMOVED, map_classes
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.fixes import Revision
from trainready._annotations.leaves import (
    Leaf,
    leaves_of,
    list_lengths,
    values_at,
    with_column,
    with_items,
    with_values,
)
from trainready._sources.arrow_types import is_list


def loosened(kind: pa.DataType) -> pa.DataType:
    """Without lists of a fixed size, which can be neither shortened nor, in parquet, null."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(loosened(field.type)) for field in kind])
    if is_list(kind):
        return (pa.large_list if pa.types.is_large_list(kind) else pa.list_)(loosened(kind.value_type))
    return kind


def with_objects(table: pa.Table, revision: Revision, converted: BoxColumns, is_known: np.ndarray) -> pa.Table:
    """`revision` is of this table's objects, and `converted` has the copy's classes."""
    source, objects, columns = revision.source, revision.objects, revision.columns
    boxes, is_kept, sizes = read_boxes(table, columns), revision.is_kept, revision.sizes[source.rows]

    moved = np.flatnonzero(is_kept & (objects.boxes != source.boxes).any(axis=1))
    numbers = from_corners(objects.boxes[moved], columns.formats[0], sizes[moved])
    has_places = boxes.places[moved, 0] >= 0
    if has_places.any():
        table = write_boxes(table, columns, boxes.places[moved[has_places]], numbers[has_places])
    if not has_places.all() and is_list(values_at(table, columns.coordinates[0], columns.depth).values.type):
        table = _replaced(table, columns.coordinates[0], columns.depth, boxes, moved[~has_places], numbers[~has_places])

    is_renamed = converted.classes[: len(columns.classes)] != columns.classes
    relabelled = np.flatnonzero(is_kept & ((objects.categories != source.categories) | is_renamed))
    for leaf in filter(None, (columns.category, columns.class_text, columns.category_id)):
        values: np.ndarray = objects.categories[relabelled]
        if leaf == columns.category_id:
            values = np.array(converted.category_ids or range(1, len(converted.classes) + 1))[values]
        elif not _holds_numbers(table, leaf):
            values = np.array(converted.classes, object)[values]
        table = _replaced(table, leaf, np.inf, boxes, relabelled, values)

    if columns.area:
        changed = np.flatnonzero(is_kept & (objects.areas != source.areas) & np.isfinite(objects.areas))
        stated = values_at(table, columns.area).numbers()
        are_shares = columns.formats[0].endswith("_relative") and not (stated > 1).any()
        areas = objects.areas[changed] / (sizes[changed].prod(axis=1) if are_shares else 1)
        table = _replaced(table, columns.area, np.inf, boxes, changed, areas)

    for name in ("polygons", "rle", "obb", "keypoints"):
        if leaf := getattr(columns, name):
            pairs = zip(getattr(objects, name), getattr(source, name), strict=True)
            changed = np.flatnonzero(is_kept & np.fromiter((new is not old for new, old in pairs), bool, len(source)))
            shapes = list(getattr(objects, name)[changed])
            if name != "rle" and len(changed):
                found = values_at(table, leaf, columns.depth)
                stored = found.values.take(places_beside(boxes.rows, found.rows, len(table))[changed]).to_pylist()
                width = 3 if name == "keypoints" else 2
                shapes = [_nested_as(*each, width) for each in zip(shapes, stored, sizes[changed], strict=True)]
            table = _replaced(table, leaf, columns.depth, boxes, changed, shapes)
    if is_kept.all():
        return table
    return _with_unknown(_without(table, columns, boxes, is_kept), columns, is_known)


def with_blank_objects(table: pa.Table, columns: BoxColumns, added: np.ndarray) -> pa.Table:
    """With so many more objects at the end of each row. Each is a box of zeros, and has nothing else."""
    counts = np.bincount(read_boxes(table, columns).rows, minlength=len(table))
    holders = _holders(table.schema, columns)
    marks = (columns.crowd, columns.difficult, columns.truncated)

    def blank(kind: pa.DataType, path: Leaf) -> Any:
        if pa.types.is_struct(kind):
            return {field.name: blank(field.type, (*path, field.name)) for field in kind}
        if path in columns.coordinates or path in marks:
            return [0] * 4 if is_list(kind) else False if pa.types.is_boolean(kind) else 0
        return None

    def grown(cell: Any, kind: pa.DataType, path: Leaf, row: int) -> Any:
        if path not in holders:
            fields = {f.name: f.type for f in kind} if pa.types.is_struct(kind) else {}
            inner = {name: grown((cell or {}).get(name), fields[name], (*path, name), row) for name in fields}
            return inner if any(holder[: len(path)] == path for holder in holders) else cell
        if not columns.depth:
            return blank(kind, path)
        is_flat = columns.coordinates == (path,) and not is_list(kind.value_type)
        more = [0] * 4 if is_flat else [blank(kind.value_type, path)]
        return ((cell or [None] * counts[row]) if counts[row] else []) + more * added[row]

    rows = np.flatnonzero(added)
    for name in dict.fromkeys(holder[0] for holder in holders):
        column = table[name].combine_chunks()
        column = column.cast(loosened(column.type))
        cells = [grown(column[row].as_py(), column.type, (name,), row) for row in rows.tolist()]
        column = _put(column, rows, pa.array(cells, column.type))
        table = table.set_column(table.schema.get_field_index(name), table.field(name).with_type(column.type), column)
    return table


def with_mapped_tags(table: pa.Table, columns: AnnotationColumns, class_map: Mapping[str, str | None]) -> pa.Table:
    """An image has a merged tag once."""
    if not columns.tags or class_map.keys().isdisjoint(name.strip() for name in columns.tag_classes):
        return table
    mapped, found = map_classes(columns.tag_classes, class_map), values_at(table, columns.tags)
    ids = mapped.apply(class_ids(found.values, columns.tag_classes))
    values = ids if _holds_numbers(table, columns.tags) else np.array([*mapped.classes, None, None], object)[ids]
    table = with_values(table, columns.tags, pa.array(values.tolist(), mask=ids < 0))
    stays = np.zeros(len(ids), bool)
    stays[np.unique(np.column_stack([found.rows, ids]), axis=0, return_index=True)[1]] = True
    holder, _ = _path_to_list(table.schema, columns.tags, 1)
    return with_values(table, holder, _filtered(values_at(table, holder, 0).values, stays & (ids != REMOVED)), 0)


def _holds_numbers(table: pa.Table, leaf: Leaf) -> bool:
    kind = next(each.kind for each in leaves_of(table.schema) if each.leaf == leaf)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _put(array: pa.Array, places: np.ndarray, values: pa.Array) -> pa.Array:
    order = np.arange(len(array))
    order[places] = len(array) + np.arange(len(places))
    return pa.concat_arrays([array, values]).take(order)


def _replaced(
    table: pa.Table, leaf: Leaf, depth: float, boxes: Boxes, chosen: np.ndarray, values: np.ndarray | Sequence[Any]
) -> pa.Table:
    """With these values for the chosen boxes, in those rows where the leaf has one for each box."""
    if not len(chosen):
        return table
    found = values_at(table, leaf, depth)
    places = places_beside(boxes.rows, found.rows, len(table))[chosen]
    items = pa.array(values.tolist() if isinstance(values, np.ndarray) else values)
    items = items.cast(found.values.type, safe=False).filter(places >= 0)
    return with_values(table, leaf, _put(found.values, places[places >= 0], items), depth)


def _nested_as(shape: np.ndarray | list[np.ndarray] | None, stored: list[Any], size: np.ndarray, width: int) -> Any:
    """In the lists and the unit of the value that it replaces. A point has `width` numbers."""
    if shape is None:
        return []
    innermost, depth = [stored], 1
    while any(isinstance(item, list) for each in innermost for item in each):
        innermost, depth = [item for each in innermost for item in each if item], depth + 1
    are_points = depth > 1 and all(len(each) == width for each in innermost)
    places = [abs(value or 0) for each in innermost for place, value in enumerate(each) if place % width < 2]
    unit = np.append(size, 1)[:width] if max(places, default=0) <= MOST_RELATIVE else 1
    parts = [part.reshape(-1, width) / unit for part in (shape if isinstance(shape, list) else [shape])]
    nested = [(part if are_points else part.ravel()).tolist() for part in parts]
    return nested if depth - are_points > 1 else nested[0]


def _holders(schema: pa.Schema, columns: BoxColumns) -> list[Leaf]:
    """The paths of the lists that have an item for each object. Where a row has one box, those of its fields."""
    leaves = (leaf for leaf in (*columns.leaves, *columns.other_fields) if leaf[0] in schema.names)
    found = (_path_to_list(schema, leaf, max(columns.depth, 1)) for leaf in leaves)
    return list(dict.fromkeys(path for path, lists in found if lists >= columns.depth))


def _path_to_list(schema: pa.Schema, leaf: Leaf, depth: int) -> tuple[Leaf, int]:
    """To the list at this depth above a leaf, or to the leaf if it has fewer; and how many lists that passes."""
    kind, length, lists = schema.field(leaf[0]).type, 1, 0
    while lists < depth and (is_list(kind) or length < len(leaf)):
        if is_list(kind):
            kind, lists = kind.value_type, lists + 1
        else:
            kind, length = kind.field(leaf[length]).type, length + 1
    return leaf[:length], lists


def _filtered(lists: pa.Array, stays: np.ndarray) -> pa.Array:
    """`stays` has a mark for each item of all the lists."""
    owners = np.repeat(np.arange(len(lists)), list_lengths(lists))
    return with_items(lists, lists.flatten().filter(stays), np.bincount(owners[stays], minlength=len(lists)))


def _without(table: pa.Table, columns: BoxColumns, boxes: Boxes, is_kept: np.ndarray) -> pa.Table:
    above = max(columns.depth - 1, 0)
    # A row of one box is made null instead, and its lists are no lists of objects.
    is_gone = ~is_kept & (np.isin(boxes.rows, boxes.rows[is_kept]) | bool(columns.depth))
    for holder in _holders(table.schema, columns):
        if not is_list((found := values_at(table, holder, above)).values.type):
            continue
        lengths, items = list_lengths(found.values), found.values.flatten()
        gone = places_beside(boxes.rows, np.repeat(found.rows, lengths), len(table))[is_gone]
        if columns.coordinates == (holder,) and not is_list(items.type) and not pa.types.is_struct(items.type):
            gone = boxes.places[is_gone].ravel()
        stays = np.ones(len(items), bool)
        stays[gone[gone >= 0]] = False
        table = with_values(table, holder, _filtered(found.values, stays), above)
    return table


def _with_unknown(table: pa.Table, columns: BoxColumns, is_known: np.ndarray) -> pa.Table:
    """A column that holds more than the objects keeps the rest."""
    holders = _holders(table.schema, columns)

    def nulled(array: pa.Array) -> pa.Array:
        return array.take(pc.if_else(is_known, np.arange(len(is_known)), None))

    for name in dict.fromkeys(holder[0] for holder in holders if not is_known.all()):
        own = [holder for holder in holders if holder[0] == name]
        leaves = [each.leaf for each in leaves_of(pa.schema([table.field(name)]))]
        if is_list(table[name].type) or all(any(leaf[: len(each)] == each for each in own) for leaf in leaves):
            table = with_column(table, name, nulled(table[name].combine_chunks()))
        else:
            for holder in own:
                table = with_values(table, holder, nulled(values_at(table, holder, 0).values), 0)
    return table
