"""LabelMe: a file for each image, as JSON from the desktop tool and its forks, or as XML from MIT's web tool."""

import base64
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from xml.etree import ElementTree

import numpy as np

from trainready._sources.annotations import drawing, shapes
from trainready._sources.annotations.collector import PARSE_ERRORS, Collector
from trainready._sources.annotations.drawing import Drawing, Shape
from trainready._sources.annotations.sheet import MALFORMED_BOX, Object, Page

ORIGIN = "LabelMe"
_is_json = re.compile(r'"(shapes"\s*:\s*\[|imagePath"\s*:|imageData"\s*:)').search
_is_xml = re.compile(r"(?!.*<bndbox>)(?=.*<annotation[\s>]).*<(imagesize|pt)>", re.DOTALL).match
_IGNORED = "__ignore__"


def read(collector: Collector) -> None:
    _read_json(collector)
    folders = collector.folders(collector.files(".xml"), _is_xml)
    collector.read_folders(ORIGIN, folders, _is_xml, lambda _, content: _from_xml(content))


def _read_json(collector: Collector) -> None:
    folders, assembler = collector.folders(collector.files(".json"), _is_json), drawing.Assembler()

    @cache
    def keypoint_names() -> list[str]:
        return drawing.point_names(_all_shapes(collector, [name for files in folders.values() for name in files]))

    def parse(_: str, content: bytes) -> Page | None:
        if not (image := _from_json(content)):
            return None
        objects = assembler.objects(image.shapes, keypoint_names() if drawing.point_names(image.shapes) else ())
        return None if objects is None else Page(objects, image.size, image.reference)

    # LabelMe rotates a photo upright as it opens it.
    for layer in collector.read_folders(ORIGIN, folders, _is_json, parse, frame="upright").values():
        layer.declared |= {"keypoint_names": keypoint_names()} if assembler.has_keypoints else {}
    collector.findings += assembler.findings("LabelMe's files")


def _all_shapes(collector: Collector, names: Sequence[str]) -> Iterator[Shape]:
    for name in names:
        # A damaged file is reported when its turn comes.
        with suppress(*PARSE_ERRORS):
            if b'"point"' in (content := collector.content(name)) and (image := _from_json(content)):
                yield from image.shapes


def _from_json(content: bytes) -> Drawing | None:
    if not isinstance(whole := json.loads(content), dict) or "shapes" not in whole:
        return None
    size = shapes.numbers([whole.get("imageWidth"), whole.get("imageHeight")])
    return Drawing(str(whole.get("imagePath") or ""), [_shape(each, size) for each in whole["shapes"]], size)


def _shape(shape: dict[str, Any], size: list[float] | None) -> Shape:
    kind, label = shape.get("shape_type") or "polygon", str(shape["label"]).strip()
    numbers = shapes.numbers(number for point in shape["points"] for number in point) or []
    attributes: dict[str, Any] = {name: True for name, is_set in (shape.get("flags") or {}).items() if is_set}
    attributes |= {"description": shape.get("description"), "iscrowd": True if label == _IGNORED else None}
    attributes |= {"difficult": shape["difficult"]} if "difficult" in shape else {}
    points = {label: (numbers[0], numbers[1], drawing.VISIBLE)} if kind == "point" and len(numbers) == 2 else {}
    geometry = _geometry(kind, numbers, shape.get("mask"), size)
    return Shape("box" if kind == "rectangle" else kind, label, geometry, points, shape.get("group_id"), attributes)


def _geometry(kind: str, numbers: list[float], mask: str | None, size: list[float] | None) -> Object | None:
    match kind:
        case "rectangle":
            # The corners are in the order in which they were clicked.
            return {"bbox": shapes.hull(numbers)}
        case "polygon":
            return shapes.polygon(numbers)
        case "rotation" | "oriented_rectangle":
            return shapes.oriented(numbers)
        case "circle" if len(numbers) == 4:
            radius = math.dist(numbers[:2], numbers[2:])
            return drawing.ellipse([numbers[0], numbers[1], radius, radius])
        case "mask" if numbers and mask and size:
            return drawing.painted(_decoded(mask), int(numbers[0]), int(numbers[1]), size)
        case "circle" | "mask":
            return {"bbox": MALFORMED_BOX}
    return None


def _decoded(mask: str) -> np.ndarray:
    # Most launches need no decoder.
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(mask)), formats=["PNG"]) as image:
            return np.asarray(image.convert("L"))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError("a shape's mask can't be decoded as a PNG") from error


def _from_xml(content: bytes) -> Page:
    root, objects = ElementTree.fromstring(content), []
    for each in root.iterfind("object"):
        if (each.findtext("deleted") or "").strip() == "1":
            continue
        outline = shapes.numbers(point.findtext(axis) for point in each.iterfind("polygon/pt") for axis in "xy")
        entry = shapes.polygon(outline)
        if (each.findtext("type") or "").strip() == "bounding_box":
            entry = {"bbox": entry["bbox"]}
        elif not outline:
            edges = (each.findtext(f"segm/box/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
            entry = {"bbox": shapes.box(shapes.numbers(edges), "xyxy")}
        objects.append(entry | {"category": (each.findtext("name") or "").strip() or None})
    size = shapes.numbers(root.findtext(f"imagesize/{side}") for side in ("ncols", "nrows"))
    return Page(objects, size, (root.findtext("filename") or "").strip())
