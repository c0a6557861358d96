"""The converted data's columns, each of which declares what a reader would otherwise have to guess."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from trainready._annotations.columns import DECLARED_FACTS, AnnotationColumns
from trainready._annotations.leaves import Leaf
from trainready._annotations.rewriting import loosened
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.interface import Carried


def converted_columns(carried: Carried, columns: AnnotationColumns) -> Carried:
    """The carried columns as `move_annotations` gives them. `columns` have the copy's classes."""
    declared: dict[str, dict[str, Any]] = defaultdict(dict)
    features, types = dict(carried.features), {field.name: field.type for field in carried.schema}
    if boxes := columns.boxes:
        facts = boxes.model_dump(include=set(DECLARED_FACTS))
        facts |= {"format": boxes.converted_format, "is_fixed": True}
        facts["opaque"] = [leaf for leaf in columns.not_understood if leaf[0] not in columns.roles]
        declared[boxes.coordinates[0][0]] |= {key: value for key, value in facts.items() if value}
    shortened = [*boxes.leaves, *boxes.other_fields] if boxes else []
    for name in {leaf[0] for leaf in [*shortened, columns.tag_classes and columns.tags] if leaf}:
        types[name] = loosened(types[name])
        if name in features:
            features[name] = _without_lengths(features[name])
    for leaf, classes in ((boxes and boxes.category, boxes and boxes.classes), (columns.tags, columns.tag_classes)):
        if leaf and classes:
            declared[leaf[0]]["classes"] = classes
            if leaf[0] in features:
                features[leaf[0]] = _with_names(features[leaf[0]], leaf[1:], classes)
            elif feature := _feature(types[leaf[0]], leaf[1:], classes):
                features[leaf[0]] = feature
    for mask in columns.masks:
        if mask[1:] == ("bytes",):
            features.setdefault(mask[0], {"_type": "Image"})
    for mask, form in zip(columns.masks, columns.mask_forms, strict=False):
        declared[mask[0]]["mask_form"] = form
    if columns.masks and columns.mask_classes:
        declared[columns.masks[0][0]]["mask_classes"] = columns.mask_classes
    if columns.has_unknown:
        declared[(boxes.coordinates if boxes else columns.masks)[0][0]]["has_unknown"] = True
    for name, role in columns.roles.items():
        declared[name]["role"] = role
    kept = [field.with_type(types[field.name]) for field in carried.schema if columns.roles.get(field.name) != "omit"]
    fields = [f.with_metadata({DECLARATION: json.dumps(declared[f.name])}) if declared[f.name] else f for f in kept]
    return Carried(pa.schema(fields), {field.name: features[field.name] for field in kept if field.name in features})


def _without_lengths(feature: Any) -> Any:
    if isinstance(feature, list):
        return list(map(_without_lengths, feature))
    if not isinstance(feature, dict):
        return feature
    return {key: _without_lengths(value) for key, value in feature.items() if key != "length" or "_type" not in feature}


def _with_names(feature: Any, fields: Leaf, classes: Sequence[str]) -> Any:
    """A `datasets` feature in which the ClassLabel at `fields`, if there is one, has these names."""
    if isinstance(feature, list):
        return [_with_names(each, fields, classes) for each in feature]
    if not isinstance(feature, dict):
        return feature
    if feature.get("_type") == "ClassLabel":
        return {"names": list(classes), "_type": "ClassLabel"}
    if "feature" in feature and "_type" in feature:
        return feature | {"feature": _with_names(feature["feature"], fields, classes)}
    if fields and fields[0] in feature:
        return feature | {fields[0]: _with_names(feature[fields[0]], fields[1:], classes)}
    return feature


def _feature(kind: pa.DataType, fields: Leaf, classes: Sequence[str]) -> dict[str, Any] | None:
    """The `datasets` feature of a column whose leaf at `fields` holds ids of these classes, if there is one."""

    def of(kind: pa.DataType, fields: Leaf | None) -> dict[str, Any]:
        if pa.types.is_list(kind):
            return {"feature": of(kind.value_type, fields), "_type": "List"}
        if pa.types.is_struct(kind):
            return {f.name: of(f.type, fields[1:] if fields and f.name == fields[0] else None) for f in kind}
        if fields == () and kind == pa.int64():
            return {"names": list(classes), "_type": "ClassLabel"}
        return {"dtype": {"double": "float64", "int64": "int64", "string": "string"}[str(kind)], "_type": "Value"}

    try:
        return of(kind, fields)
    except KeyError:
        return None
