"""Makes Arrow columns of values whose types nothing declares, such as JSON's."""

import base64
import json
from functools import lru_cache
from typing import Any

import pyarrow as pa

from trainready._sources.arrow_types import wider_type

_MOST_FIELDS = 64
_UNFIT = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError, TypeError)


def type_of(values: list[Any]) -> tuple[pa.DataType, pa.Array]:
    """The values as a column, and its type. Beside lists, a lone value is a list of one; any other mix is JSON."""
    try:
        array = pa.array(_as_lists(values) if any(isinstance(value, list) for value in values) else values)
    except _UNFIT:
        array = None
    if array is None or not _is_storable(array.type):
        array = as_array(values, pa.string())
    return array.type, array


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(first) or pa.types.is_null(second):
        return second if pa.types.is_null(first) else first
    if pa.types.is_list(first) or pa.types.is_list(second):
        return pa.list_(common_type(*(k.value_type if pa.types.is_list(k) else k for k in (first, second))))
    kind = wider_type(first, second)
    return kind if _is_storable(kind) else pa.string()


def as_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """A column of a type that `type_of` and `common_type` gave for these values, and perhaps others."""
    try:
        return pa.array(_fitted(values, kind) if pa.types.is_nested(kind) else values, kind)
    except _UNFIT:
        return pa.array(_fitted(values, kind), kind)


def schema_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


@lru_cache(maxsize=16)
def read_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def _as_lists(values: list[Any]) -> list[Any]:
    return [value if value is None or isinstance(value, list) else [value] for value in values]


def _fitted(values: list[Any], kind: pa.DataType) -> list[Any]:
    if pa.types.is_list(kind):
        return [items and _fitted(items, kind.value_type) for items in _as_lists(values)]
    if pa.types.is_struct(kind):
        return [row and {f.name: _fitted([row.get(f.name)], f.type)[0] for f in kind} for row in values]
    if pa.types.is_floating(kind):
        return [None if value is None else float(value) for value in values]
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        return [value if value is None or isinstance(value, bytes) else _text(value) for value in values]
    return values


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=repr)
    return text.encode(errors="backslashreplace").decode()


def _is_storable(kind: pa.DataType, depth: int = 0) -> bool:
    """Parquet takes no struct without fields, and an object with ever new keys is no struct."""
    if depth > 16 or (pa.types.is_struct(kind) and not 0 < kind.num_fields <= _MOST_FIELDS):
        return False
    return all(_is_storable(kind.field(index).type, depth + 1) for index in range(kind.num_fields))
