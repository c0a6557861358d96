"""Label Studio's JSON, JSON-MIN and CSV exports. Positions are percentages of the image's sides."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from trainready._findings import Finding
from trainready._sources.annotations import drawing, shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.drawing import Drawing, Shape
from trainready._sources.annotations.sheet import MALFORMED_BOX, Object
from trainready._sources.annotations.text_tables import read_records
from trainready._sources.listing import IMAGE_EXTENSIONS, extension
from trainready._sources.vocabulary import stem
from trainready._text.phrases import counted

ORIGIN = "Label Studio"
_recognises = re.compile(
    r'"(rectangle|polygon|ellipse|brush|keypoint)labels"|"original_width".*"from_name"', re.S
).search
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_ONLY_CLASS = "object"

Region = dict[str, Any]
"""A result's `value`, with the image's size and the ids that tie regions together."""


def read(collector: Collector) -> None:
    for name in drawing.exports(collector, ".json", ".csv"):
        if _recognises(collector.head(name)):
            export = _Export(collector, name)
            if drawing.read_export(collector, ORIGIN, name, export.drawings) and export.disputed:
                message = f"{counted(len(export.disputed), 'image has', 'images have')} several annotations in {name}. "
                message += "The one that is marked as ground truth is read, or else the latest."
                remedy = "To choose another, mark it as ground truth in Label Studio, and export again."
                finding = Finding(
                    "annotated_twice", "warn", len(export.disputed), message, remedy, export.disputed[:10]
                )
                collector.findings.append(finding)


class _Export:
    def __init__(self, collector: Collector, name: str) -> None:
        self._collector, self._name = collector, name
        self.disputed: tuple[str, ...] = ()

    def drawings(self) -> Iterator[Drawing]:
        versions = defaultdict(list)
        for task in self._tasks():
            data = task["data"] if isinstance(task.get("data"), dict) else task
            # A task that is unfinished, or has only a model's predictions, says nothing of its image.
            for annotation in task.get("annotations", task.get("completions", ())) if data is not task else [task]:
                if not annotation.get("was_cancelled") and not annotation.get("skipped"):
                    versions[self._reference(data)].append(annotation)
        self.disputed = tuple(reference for reference, each in versions.items() if len(each) > 1)
        for reference, annotations in versions.items():
            chosen = max(annotations[::-1], key=lambda a: (bool(a.get("ground_truth")), str(a.get("updated_at", ""))))
            regions = _regions(chosen["result"]) if "result" in chosen else _listed_regions(chosen)
            yield Drawing(reference, list(map(_shape, regions)), _size(regions[0]) if regions else None)

    def _tasks(self) -> list[dict[str, Any]]:
        if extension(self._name) == ".csv":
            records = read_records(self._collector, self._name)
            return [{key: json.loads(v) if v.startswith("[{") else v for key, v in each.items()} for each in records]
        whole = json.loads(self._collector.content(self._name, drawing.MOST_EXPORT_BYTES))
        if isinstance(whole, list):
            return whole
        # Cloud storage gets a file for each annotation, with its task inside.
        return [whole["task"] | {"annotations": [whole]} if "result" in whole else whole]

    def _reference(self, data: Mapping[str, Any]) -> str:
        paths = [_path(value) for value in data.values() if isinstance(value, str)]
        if not (images := [path for path in paths if extension(path) in IMAGE_EXTENSIONS]):
            raise ValueError("a task names no image file")
        if len(set(images)) > 1 and isinstance(data.get("image"), str):
            images = [_path(data["image"])]
        if self._collector.photos.with_stem(images[0]):
            return images[0]
        # An upload gets a prefix, and loses its spaces and odd characters.
        leaf = _UPLOAD_PREFIX.sub("", images[0].rpartition("/")[2])
        return leaf if self._collector.photos.with_stem(leaf) else self._as_uploaded.get(stem(leaf)) or images[0]

    @cached_property
    def _as_uploaded(self) -> dict[str, str | None]:
        """The photo that each name stands for; None if there are several."""
        names: dict[str, str | None] = {}
        for name in self._collector.photos.names:
            key = re.sub(r"[^-\w.]", "", stem(name).strip().replace(" ", "_"))
            names[key] = None if key in names else name
        return names


def _path(address: str) -> str:
    """A local file is served as /data/local-files/?d=PATH."""
    if not re.match(r"/|[a-z\d]+://\w", address):
        return address
    parts = urlsplit(address)
    return parse_qs(parts.query.replace("+", "%2B")).get("d", [unquote(parts.path)])[0]


def _regions(results: Sequence[Mapping[str, Any]]) -> list[Region]:
    """A shape, its labels and its attributes may be several results with one id."""
    regions: dict[object, Region] = {}
    for number, result in enumerate(each for each in results if "original_width" in each):
        key = result.get("id", number)
        region = regions.setdefault(key, {"id": key, "attributes": {}})
        region |= {name: result[name] for name in ("original_width", "original_height", "parentID") if name in result}
        region |= result["value"]
        for kind in ("choices", "text", "rating", "number", "taxonomy"):
            if (value := result["value"].get(kind)) is not None:
                is_single = isinstance(value, list) and len(value) == 1
                region["attributes"][result.get("from_name", kind)] = value[0] if is_single else value
    return list(regions.values())


def _listed_regions(record: Mapping[str, Any]) -> list[Region]:
    """JSON-MIN has a list for each control, and repeats a shape in those of its labels."""
    regions: dict[str, Region] = {}
    for control, items in enumerate(value for value in record.values() if isinstance(value, list)):
        for number, item in enumerate(each for each in items if isinstance(each, dict) and "original_width" in each):
            place = [item.get(key) for key in ("x", "y", "width", "height", "points", "rle")]
            is_repeat = regions.get(str(place), {}).get("control") == control
            regions.setdefault(str([*place, number] if is_repeat else place), {}).update(item, control=control)
    return list(regions.values())


def _size(region: Region) -> list[float]:
    return [float(region["original_width"]), float(region["original_height"])]


def _shape(region: Region) -> Shape:
    lists = [value for key, value in region.items() if key.endswith("labels")]
    label, *others = [str(name) for names in lists for name in names] or ["" if lists else _ONLY_CLASS]
    attributes = {**region.get("attributes", {}), "other_labels": others}
    if "x" in region and region.keys().isdisjoint(("height", "radiusX")):
        x, y = _in_pixels(region, [region["x"], region["y"]]) or (np.nan, np.nan)
        return Shape("point", label, points={label: (x, y, drawing.VISIBLE)}, group=region.get("parentID"))
    return Shape("box" if "height" in region else "shape", label, _geometry(region), {}, region.get("id"), attributes)


def _in_pixels(region: Region, percentages: Sequence[Any]) -> list[float] | None:
    numbers, size = shapes.numbers(percentages), _size(region)
    return numbers and [round(number * size[at % 2] / 100, 6) for at, number in enumerate(numbers)]


def _geometry(region: Region) -> Object | None:
    degrees = float(region.get("rotation") or 0)
    if "rle" in region:
        size = _size(region)
        return drawing.painted(_brush(bytes(region["rle"]), int(size[0]), int(size[1])), 0, 0, size)
    if "points" in region:
        return shapes.polygon(_in_pixels(region, [number for point in region["points"] for number in point]))
    if "radiusX" in region:
        found = _in_pixels(region, [region[key] for key in ("x", "y", "radiusX", "radiusY")])
        return drawing.ellipse(found, degrees) if found else {"bbox": MALFORMED_BOX}
    if "height" in region:
        bbox = shapes.box(_in_pixels(region, [region[key] for key in ("x", "y", "width", "height")]), "xywh")
        # A box rotates about its first corner.
        return shapes.rotated(bbox, degrees, bbox[:2])
    return None


def _brush(packed: bytes, width: int, height: int) -> np.ndarray:
    """A stroke's alpha. Its RGBA values are packed bit by bit, as runs of one value and as stretches of several."""
    position = 0

    def take(bits: int) -> int:
        nonlocal position
        start, position = position // 8, position + bits
        if position > 8 * len(packed):
            raise ValueError("a brush stroke is cut short")
        return int.from_bytes(packed[start : -(-position // 8)]) >> -position % 8 & (1 << bits) - 1

    count, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if count != 4 * width * height or width * height > drawing.MOST_MASK_PIXELS or value_bits > 8:
        raise ValueError(f"a brush stroke does not fit its image of {width} × {height} pixels")
    values = bytearray()
    while len(values) < count:
        is_run, length = take(1), take(length_bits[take(2)]) + 1
        values += bytes([take(value_bits)]) * length if is_run else bytes(take(value_bits) for _ in range(length))
    return np.frombuffer(values, np.uint8, count)[3::4].reshape(height, width) > 127
