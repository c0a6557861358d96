"""The columns of the clean data, and the metadata from which `datasets` learns their meaning."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.arrow_types import is_list
from trainready._writers.writer import OWN_SCHEMA, added_field

_CARRIED_FEATURES = {"Value", "ClassLabel", "Image", "List", "LargeList", "Sequence"}


def renamed_columns(names: Sequence[str], added: Sequence[str]) -> dict[str, str]:
    """New names for those that clash with ours, in any letter case: SQL engines can't tell those apart."""
    ours = [*OWN_SCHEMA.names, *added]
    taken = {name.lower() for name in [*ours, *names]}
    renamed = {}
    for name in names:
        if name.lower() in ours:
            renamed[name] = _unused(name, taken, prefix="source_")
            taken.add(renamed[name].lower())
    return renamed


def clean_schema(
    other: pa.Schema, other_features: Mapping[str, Any], classes: Sequence[str], added: Sequence[str]
) -> pa.Schema:
    """The schema of the converted rows, given the source's other columns and their `datasets` features.

    `added` are the columns of the selection that follow them.
    """
    renamed = renamed_columns(other.names, added)
    label = {"names": _distinct(classes), "_type": "ClassLabel"} if classes else {"dtype": "int64", "_type": "Value"}
    features = {"image": {"_type": "Image"}, "label": label, "id": {"dtype": "string", "_type": "Value"}}
    features |= {renamed.get(name, name): feature for name, feature in other_features.items() if _is_carried(feature)}
    features |= {name: {"dtype": "int64", "_type": "Value"} for name in added}
    fields = [pa.field(renamed.get(f.name, f.name), _portable(f.type), metadata=_declaration(f)) for f in other]
    metadata = {"huggingface": json.dumps({"info": {"features": features}}), "trainready_format_version": "1"}
    return pa.schema([*OWN_SCHEMA, *fields, *map(added_field, added)], metadata)


def _declaration(field: pa.Field) -> dict[bytes, bytes]:
    return {key: value for key, value in (field.metadata or {}).items() if key == DECLARATION}


def _unused(name: str, taken: set[str], prefix: str) -> str:
    while name.lower() in taken:
        name = prefix + name
    return name


def _portable(kind: pa.DataType) -> pa.DataType:
    """The same values in a type that `datasets` opens: it refuses a whole dataset for one map or UUID column."""
    if isinstance(kind, pa.BaseExtensionType):
        return _portable(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _portable(kind.value_type)
    if pa.types.is_map(kind):
        return pa.list_(pa.struct([("key", _portable(kind.key_type)), ("value", _portable(kind.item_type))]))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _portable(field.type)) for field in kind])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_portable(kind.value_type), kind.list_size)
    if is_list(kind):
        return (pa.large_list if pa.types.is_large_list(kind) else pa.list_)(_portable(kind.value_type))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    return kind


def _distinct(classes: Sequence[str]) -> list[str]:
    """`datasets` refuses a name that two classes share, so those get their ids."""
    counts = Counter(classes)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(classes)]


def _is_carried(feature: Any) -> bool:
    """One feature that `datasets` can't parse would keep it from opening any of the data."""
    leaves = list(_typed_parts(feature))
    return bool(leaves) and all(
        part["_type"] in _CARRIED_FEATURES and (part["_type"] != "ClassLabel" or _are_names(part.get("names")))
        for part in leaves
    )


def _typed_parts(feature: Any) -> Iterator[dict[str, Any]]:
    if isinstance(feature, dict) and isinstance(feature.get("_type"), str):
        yield feature
    for child in feature.values() if isinstance(feature, dict) else feature if isinstance(feature, list) else ():
        yield from _typed_parts(child)


def _are_names(names: Any) -> bool:
    return isinstance(names, list) and len(set(map(str, names))) == len(names)
