"""Reads and replaces the values deep inside a nested column.

A leaf is named by its column and struct fields, whatever lists lie between. So a list of structs, a struct of lists
and a flat list all come to one run of values, with the row that each belongs to.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._sources.arrow_types import is_list

Leaf = tuple[str, ...]


class LeafType(NamedTuple):
    leaf: Leaf
    kind: pa.DataType
    lists: int
    """How many lists lie above its values."""


class LeafValues(NamedTuple):
    values: pa.Array
    rows: np.ndarray
    lengths: np.ndarray
    """How many values each of the innermost lists has."""

    def numbers(self) -> np.ndarray:
        """A new array of floats, with NaN for null."""
        return np.array(self.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def leaves_of(schema: pa.Schema) -> Iterator[LeafType]:
    def below(leaf: Leaf, kind: pa.DataType, lists: int) -> Iterator[LeafType]:
        if is_list(kind):
            yield from below(leaf, kind.value_type, lists + 1)
        elif pa.types.is_struct(kind):
            for field in kind:
                yield from below((*leaf, field.name), field.type, lists)
        else:
            yield LeafType(leaf, kind, lists)

    for field in schema:
        yield from below((field.name,), field.type, 0)


def leaf_words(leaf: Leaf) -> str:
    """`image/object/bbox/XMin` as `image_object_bbox_x_min`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", "_".join(leaf))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def values_at(table: pa.Table, leaf: Leaf, depth: float = math.inf) -> LeafValues:
    """With `depth`, only so many lists are opened, and the values are those that lie below them: lists, perhaps."""
    array, fields = table[leaf[0]].combine_chunks(), list(leaf[1:])
    rows, lengths = np.arange(len(array)), np.ones(len(array), np.int64)
    while depth > 0 if is_list(array.type) else fields:
        if is_list(array.type):
            lengths, depth = list_lengths(array), depth - 1
            array, rows = array.flatten(), np.repeat(rows, lengths)
        else:
            array = pc.struct_field(array, [fields.pop(0)])
    return LeafValues(array, rows, lengths)


def with_values(table: pa.Table, leaf: Leaf, values: pa.Array | np.ndarray, depth: float = math.inf) -> pa.Table:
    """The table with new values in the place of those that `values_at` gives. Its types stay."""

    def rebuilt(array: pa.Array, fields: Leaf, depth: float) -> pa.Array:
        if is_list(array.type) and depth > 0:
            return with_items(array, rebuilt(array.flatten(), fields, depth - 1), list_lengths(array))
        if fields:
            return with_field(array, fields[0], rebuilt(pc.struct_field(array, [fields[0]]), fields[1:], depth))
        if isinstance(values, pa.Array):
            return values.cast(array.type)
        numbers, is_null = values, array.is_null().to_numpy(zero_copy_only=False) & np.isnan(values)
        if pa.types.is_integer(array.type):
            limits = np.iinfo(str(array.type))
            numbers = np.nan_to_num(values).round().clip(limits.min, limits.max)
        return pa.array(numbers, mask=is_null).cast(array.type, safe=False)

    return with_column(table, leaf[0], rebuilt(table[leaf[0]].combine_chunks(), leaf[1:], depth))


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    position = table.schema.get_field_index(name)
    return table.set_column(position, table.schema[position], values)


def with_field(structs: pa.Array, name: str, values: pa.Array) -> pa.Array:
    children = dict(zip(structs.type.names, structs.flatten(), strict=True)) | {name: values}
    is_null = structs.is_null() if structs.null_count else None
    return pa.StructArray.from_arrays(list(children.values()), fields=list(structs.type), mask=is_null)


def with_items(lists: pa.Array, items: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Lists of the same type, null where these are, that hold so many of `items` each."""
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int64())
    is_null = lists.is_null() if lists.null_count else None
    return pa.LargeListArray.from_arrays(offsets, items, mask=is_null).cast(lists.type)


def list_lengths(array: pa.Array) -> np.ndarray:
    return pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)


def number_counts(array: pa.Array) -> np.ndarray:
    """How many values lie in each item, at whatever depth."""
    owners = np.arange(len(array))
    count = len(owners)
    while is_list(array.type):
        array, owners = array.flatten(), np.repeat(owners, list_lengths(array))
    return np.bincount(owners, minlength=count)
