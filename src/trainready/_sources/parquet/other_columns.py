"""The source's columns besides images and labels, in one schema for all files."""

import json
import os

import pyarrow as pa

from trainready._sources.arrow_types import plain_type
from trainready._sources.model import Dataset, SourceFile
from trainready._sources.parquet.footers import open_parquet


def other_names(file: SourceFile, schema: pa.Schema) -> list[str]:
    taken = {file.label_column, file.image.name if file.image else None}
    return [name for name in dict.fromkeys(schema.names) if name not in taken]


def other_constants(file: SourceFile) -> dict[str, str | None]:
    return {name: value for name, value in file.constants if name != file.label_column}


def other_schema(dataset: Dataset) -> pa.Schema:
    """Every file's other columns. Types that differ are widened, or become text where none holds both."""
    types: dict[str, pa.DataType] = {}
    for file in dataset.files:
        found = dict.fromkeys(other_constants(file), pa.string())
        if file.image:
            with open_parquet(os.path.join(dataset.location.root, file.name)) as parquet:
                schema = parquet.schema_arrow
            stored = {name: schema.types[schema.names.index(name)] for name in other_names(file, schema)}
            found = {name: plain_type(kind) for name, kind in stored.items()} | found
        for name, kind in found.items():
            types[name] = _wider(types.get(name, kind), kind)
    return pa.schema(types)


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


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    try:
        return pa.unify_schemas([pa.schema({"": first}), pa.schema({"": second})], promote_options="permissive").types[
            0
        ]
    except pa.ArrowException:
        return pa.string()


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    try:
        return column.cast(kind)
    except pa.ArrowException:
        values = column.to_pylist()
        if pa.types.is_string(kind):
            values = [None if value is None else json.dumps(value, default=str) for value in values]
        return pa.array(values, kind)
