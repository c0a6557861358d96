"""Pascal VOC: an XML file for each image."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

from trainready._sources.annotations import shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.sheet import Object, Page

ORIGIN = "Pascal VOC"
_recognises = re.compile(r"<annotation[\s>/]").search
_EDGES = ("xmin", "ymin", "xmax", "ymax")


def read(collector: Collector) -> None:
    box_format = collector.settings.box_format or "xyxy"
    starts: Counter[str] = Counter()

    def parse(_: str, content: bytes) -> Page | None:
        if (root := ElementTree.fromstring(content)).tag != "annotation":
            return None
        objects = [_object(each, box_format) for each in root.iterfind("object")]
        starts.update(_kind_of_start(start) for each in objects for start in each["bbox"][:2])
        size = shapes.numbers([root.findtext("size/width"), root.findtext("size/height")])
        return Page(objects, size, (root.findtext("filename") or "").strip())

    folders = collector.folders(collector.files(".xml"), _recognises)
    for layer in collector.read_folders(ORIGIN, folders, _recognises, parse, unit=shapes.unit_of(box_format)).values():
        # Tools that count from 0 give themselves away by corners at 0, or between pixels.
        counts_from_zero = starts["zero"] > starts["one"] or starts["fraction"] > starts["whole"]
        layer.counts_from_one = box_format == "xyxy" and not counts_from_zero


def _kind_of_start(start: float) -> str:
    return {0.0: "zero", 1.0: "one"}.get(start, "fraction" if start % 1 else "whole")


def _object(element: ElementTree.Element, box_format: str) -> Object:
    entry: Object = {"category": (element.findtext("name") or "").strip() or None}
    entry |= shapes.polygon(shapes.numbers(point.text for point in element.iterfind("polygon/*")))
    if element.find("bndbox") is not None:
        entry["bbox"] = shapes.box(shapes.numbers(element.findtext(f"bndbox/{edge}") for edge in _EDGES), box_format)
    for mark in ("difficult", "truncated"):
        if (text := (element.findtext(mark) or "").strip()) in ("0", "1"):
            entry[mark] = int(text)
    attributes = {
        each.findtext("name", ""): each.findtext("value") for each in element.iterfind("attributes/attribute")
    }
    # CVAT keeps a box's angle among its attributes.
    if degrees := shapes.numbers([attributes.pop("rotation", None)]):
        entry |= shapes.rotated(entry["bbox"], degrees[0])
    attributes |= {
        key: value
        for key in ("pose", "occluded")
        if (value := element.findtext(key)) not in (None, "", "0", "Unspecified")
    }
    return entry | ({"attributes": json.dumps(attributes)} if attributes else {})
