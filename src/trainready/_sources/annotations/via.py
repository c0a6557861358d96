"""The VGG Image Annotator: the JSON and CSV exports of versions 1 and 2, and the projects of versions 2 and 3."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from trainready._sources.annotations import drawing, shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.drawing import Drawing, Shape
from trainready._sources.annotations.sheet import MALFORMED_BOX, Object
from trainready._sources.annotations.text_tables import read_records
from trainready._text.phrases import listed

ORIGIN = "VIA"
_recognises = re.compile(
    r'"_via_settings"|shape_attributes|"regions"\s*:.{0,9}"file_attributes"|"vid_list"', re.S
).search
_CLASS_KEYS = ("class", "label", "category", "name", "type", "object", "objects", "names", "classes", "labels")
"""The best first."""
_ONLY_CLASS = "object"
_MEASURES = {"rect": "x y width height", "circle": "cx cy r", "ellipse": "cx cy rx ry", "point": "cx cy"}
_NUMBERED_KINDS = {1: "point", 2: "rect", 3: "circle", 4: "ellipse", 5: "line", 6: "polyline", 7: "polygon"}
"""Version 3's."""

Region = tuple[Mapping[str, Any], Mapping[str, Any]]
"""Its shape and its attributes."""


def read(collector: Collector) -> None:
    for name in drawing.exports(collector, ".json", ".csv"):
        if _recognises(collector.head(name)):
            drawing.read_export(collector, ORIGIN, name, partial(_drawings, collector, name))


def _drawings(collector: Collector, name: str) -> Iterator[Drawing]:
    if name.lower().endswith(".csv"):
        images = _from_csv(read_records(collector, name))
    else:
        whole = json.loads(collector.content(name, drawing.MOST_EXPORT_BYTES))
        images = _from_version_3(whole) if "metadata" in whole and "view" in whole else _from_json(whole)
    key = _class_key([attributes for regions in images.values() for _, attributes in regions])
    return (Drawing(reference, [_shape(*region, key) for region in regions]) for reference, regions in images.items())


def _from_json(whole: Any) -> dict[str, list[Region]]:
    images: dict[str, list[Region]] = {}
    for image in _items(whole.get("_via_img_metadata", whole) if isinstance(whole, dict) else whole):
        # An image that was added twice has two entries, of which one is often empty.
        images.setdefault(image["filename"], []).extend(
            (each["shape_attributes"], each.get("region_attributes") or {}) for each in _items(image["regions"]) if each
        )
    return images


def _items(collection: Any) -> Any:
    return collection.values() if isinstance(collection, dict) else collection


def _from_csv(records: Sequence[Mapping[str, str]]) -> dict[str, list[Region]]:
    images: dict[str, list[Region]] = {}
    for record in records:
        regions = images.setdefault(record.get("#filename") or record["filename"], [])
        if shape := json.loads(record["region_shape_attributes"]):
            regions.append((shape, json.loads(record["region_attributes"] or "{}")))
    return images


def _from_version_3(project: Mapping[str, Any]) -> dict[str, list[Region]]:
    regions: dict[str, list[tuple[Mapping[str, Any], Mapping[str, Any]]]] = defaultdict(list)
    for entry in (each for each in project["metadata"].values() if each["xy"] and not each.get("z")):
        number, *values = entry["xy"]
        kind, attributes = _NUMBERED_KINDS.get(number, "extreme points"), {}
        shape = {"name": kind, "all_points_x": values[::2], "all_points_y": values[1::2]}
        shape |= dict(zip(_MEASURES.get(kind, "").split(), values, strict=False))
        for key, value in entry["av"].items():
            attribute = project["attribute"][key]
            attributes[attribute["aname"]] = (attribute.get("options") or {}).get(value, value)
        regions[str(entry["vid"])].append((shape, attributes))
    files = project["file"]
    return {files[str(view["fid_list"][0])]["fname"]: regions[key] for key, view in project["view"].items()}


def _class_key(regions: Sequence[Mapping[str, Any]]) -> str | None:
    """VIA has no classes, only attributes that its user names."""
    keys = list(dict.fromkeys(key for each in regions for key, value in each.items() if value not in ("", {}, None)))
    for word in _CLASS_KEYS:
        if named := [key for key in keys if key.strip().lower() == word]:
            return named[0]
    named = [key for key in keys if re.search("class|label|categor|name|type", key, re.IGNORECASE)]
    if len(keys := named or keys) > 1:
        raise ValueError(
            f'its regions have the attributes {listed(keys)}, and the one for the class is not named "class"'
        )
    return keys[0] if keys else None


def _shape(shape: Mapping[str, Any], attributes: Mapping[str, Any], class_key: str | None) -> Shape:
    label = _ONLY_CLASS if class_key is None else attributes.get(class_key, "")
    if isinstance(label, dict):
        ticked = [option for option, is_ticked in label.items() if is_ticked]
        label = ticked[0] if len(ticked) == 1 else ""
    label, others = str(label).strip(), {key: value for key, value in attributes.items() if key != class_key}
    kind = shape["name"]
    numbers = shapes.numbers(map(shape.get, _MEASURES.get(kind, "").split()))
    if kind == "point" and numbers:
        return Shape(kind, label, points={label: (numbers[0], numbers[1], drawing.VISIBLE)})
    return Shape(kind, label, _geometry(kind, numbers, shape), attributes=others)


def _geometry(kind: str, numbers: list[float] | None, shape: Mapping[str, Any]) -> Object | None:
    if numbers is None:
        return {"bbox": MALFORMED_BOX}
    match kind:
        case "rect":
            return {"bbox": numbers}
        case "circle":
            return drawing.ellipse([numbers[0], numbers[1], numbers[2], numbers[2]])
        case "ellipse":
            return drawing.ellipse(numbers, math.degrees(float(shape.get("theta") or 0)))
        case "polygon" | "polyline":
            xs, ys = shape["all_points_x"], shape["all_points_y"]
            points = (
                shapes.numbers(n for pair in zip(xs, ys, strict=True) for n in pair) if len(xs) == len(ys) else None
            )
            return shapes.polygon(points) if kind == "polygon" or _is_closed(points) else None
    return None


def _is_closed(points: list[float] | None) -> bool:
    """People often outline a thing with the polyline tool, and end near the start."""
    return bool(points and len(points) >= 8 and 4 * math.dist(points[:2], points[-2:]) < min(shapes.hull(points)[2:]))
