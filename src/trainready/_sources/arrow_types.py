"""Classifies Arrow types by what they hold, whatever their layout, and brings columns to one type."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def is_binary(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def is_text(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_countable(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    return any(check(kind) for check in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, is_text))


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionary encoding or views, for which Arrow lacks many functions."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_binary_view(kind):
        return pa.binary()
    if pa.types.is_struct(kind):
        return pa.struct([child.with_type(plain_type(child.type)) for child in kind])
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(plain_type(kind.value_type)))
    return kind


def wider_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """A type that holds the values of both; text where there is none."""
    if first == second:
        return first
    try:
        schemas = [pa.schema({"": first}), pa.schema({"": second})]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def conform(table: pa.Table | None, schema: pa.Schema, rows: int) -> pa.Table:
    """A batch's other columns in the dataset's schema, with nulls for those that its file lacks."""
    present = table.column_names if table is not None else []
    columns = [
        _cast(table[field.name], field.type)
        if table is not None and field.name in present
        else pa.nulls(rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def distinct_values(column: pa.Array | pa.ChunkedArray) -> tuple[list[Any], NDArray[Any]]:
    """A column's distinct values, and each row's position among them."""
    column = column.cast(pa.float64() if pa.types.is_floating(column.type) else plain_type(column.type))
    if pa.types.is_null(column.type) or not len(column):
        return [None] * min(len(column), 1), np.zeros(len(column), np.int32)
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    encoded = whole.dictionary_encode(null_encoding="encode")
    # Array.to_numpy imports pandas, which costs more than reading the labels.
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)


def first_value(column: pa.Array) -> object:
    try:
        return column[0].as_py()
    except (ValueError, OverflowError):  # A time that Python's types can't hold.
        return f"<{column.type}>"


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    try:
        return column.cast(kind)
    except pa.ArrowException:
        values = column.to_pylist()
        if pa.types.is_string(kind):
            values = [None if value is None else json.dumps(value, default=str) for value in values]
        return pa.array(values, kind)
