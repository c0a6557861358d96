"""Turns what people draw in a labelling tool into objects: parts are joined, and points go to the thing they lie on."""

import json
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainready._findings import Finding
from trainready._sources.annotations import shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.sheet import MALFORMED_BOX, Layer, Object, Page
from trainready._text.phrases import MIB, listed

MOST_EXPORT_BYTES = 256 * MIB
"""Of a JSON file of many images, which is parsed whole."""
MOST_MASK_PIXELS = 1 << 28
HIDDEN, VISIBLE = 1.0, 2.0
_ELLIPSE_POINTS = 32
_FEW_FILES = 10

Point = tuple[float, float, float]
"""x, y and COCO's visibility."""


class Shape(NamedTuple):
    """One drawn thing. With neither geometry nor points, it is of a kind that objects can't hold, such as a line."""

    kind: str
    label: str | None
    geometry: Object | None = None
    points: Mapping[str, Point] = {}
    """Keypoints, by name."""
    group: Hashable | None = None
    """Shared by the shapes of one object."""
    attributes: Mapping[str, Any] = {}


def ellipse(numbers: Sequence[float], degrees: float = 0) -> Object:
    """As a polygon, from its centre and its radii, rotated clockwise."""
    x, y, across, down = numbers
    steps = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    points = (across * np.cos(steps) + 1j * down * np.sin(steps)) * np.exp(1j * math.radians(degrees)) + complex(x, y)
    return shapes.polygon(np.column_stack([points.real, points.imag]).ravel().round(3).tolist())


def painted(patch: NDArray[Any], left: int, top: int, size: Sequence[float]) -> Object:
    """A mask that covers a part of an image of this width and height."""
    # pycocotools is slow to import, and most files have no mask.
    from pycocotools import mask

    width, height = map(int, size)
    if not 0 < width * height <= MOST_MASK_PIXELS:
        raise ValueError(f"it has a mask on an image of {width} × {height} pixels")
    whole = np.zeros((height, width), np.uint8, order="F")
    covered = whole[max(top, 0) : max(top + len(patch), 0), max(left, 0) : max(left + patch.shape[1], 0)]
    covered[:] = patch[max(-top, 0) :, max(-left, 0) :][: len(covered), : covered.shape[1]] != 0
    encoded = mask.encode(whole)
    return {"bbox": mask.toBbox(encoded).tolist(), "rle": encoded["counts"].decode("ascii")}


def point_names(drawn: Iterable[Shape]) -> list[str]:
    """In the order in which they were first drawn."""
    return list(dict.fromkeys(name for shape in drawn for name in shape.points))


class Assembler:
    """Makes the objects of one export's images, and counts the shapes that are left over."""

    def __init__(self) -> None:
        self.left_over: Counter[str] = Counter()
        self.has_keypoints = False

    def objects(self, drawn: Sequence[Shape], keypoint_names: Sequence[str]) -> list[Object] | None:
        """None if all of an image's shapes are left over: it shows something, and is no background."""
        things: list[Shape] = []
        by_group: dict[Hashable, list[int]] = {}
        for shape in (each for each in drawn if each.geometry):
            mates = by_group.setdefault(shape.group, []) if shape.group is not None else []
            for at in mates:
                if joined := _joined(things[at], shape):
                    things[at] = joined
                    break
            else:
                mates.append(len(things))
                things.append(shape)
        for shape in (each for each in drawn if not each.geometry):
            if (owner := _owner(things, by_group.get(shape.group, ()), shape)) is not None:
                things[owner] = things[owner]._replace(points={**things[owner].points, **shape.points})
            elif min((hull := _hull(shape.points))[2:]) > 0:
                things.append(shape._replace(geometry={"bbox": hull}))
            else:
                self.left_over[shape.kind] += 1
        self.has_keypoints |= any(thing.points for thing in things)
        return [_object(thing, keypoint_names) for thing in things] if things or not drawn else None

    def findings(self, where: str) -> list[Finding]:
        if not self.left_over:
            return []
        kinds = listed(f"{kind} ({count:,})" for kind, count in self.left_over.most_common())
        message = f"Some shapes in {where} are no boxes, outlines or keypoints of an object, and are not read: {kinds}."
        remedy = "An image that has only such shapes counts as not annotated. To keep a point, group it with a box."
        return [Finding("shapes_not_read", "warn", self.left_over.total(), message, remedy)]


def _joined(thing: Shape, part: Shape) -> Shape | None:
    """Outlines of one class add up, and a box goes with them. Two boxes stay two objects."""
    ours, theirs = thing.geometry or {}, part.geometry or {}
    outlines = [*ours.get("segmentation", ()), *theirs.get("segmentation", ())]
    boxes = [each for each in (thing, part) if each.kind == "box"]
    others = {*ours, *theirs} - {"bbox", "segmentation"}
    if thing.label != part.label or len(boxes) == 2 or not outlines or others:
        return None
    bbox = (boxes[0].geometry or {})["bbox"] if boxes else shapes.hull([n for outline in outlines for n in outline])
    return (boxes[0] if boxes else thing)._replace(
        geometry={"bbox": bbox, "segmentation": outlines}, attributes={**part.attributes, **thing.attributes}
    )


def _owner(things: Sequence[Shape], mates: Sequence[int], shape: Shape) -> int | None:
    """The thing that some points are grouped with, or else the only one around them that may own them."""

    def is_around(thing: Shape) -> bool:
        left, top, width, height = (thing.geometry or {})["bbox"]
        is_inside = all(left <= x <= left + width and top <= y <= top + height for x, y, _ in shape.points.values())
        # Several points under one label are an object of that class.
        return is_inside and (len(shape.points) == 1 or thing.label == shape.label)

    owners = mates or [at for at, thing in enumerate(things) if is_around(thing)]
    owners = [at for at in owners if shape.points.keys().isdisjoint(things[at].points)]
    return owners[0] if shape.points and len(owners) == 1 else None


def _hull(points: Mapping[str, Point]) -> list[float]:
    return shapes.hull([number for x, y, _ in points.values() for number in (x, y)]) if points else MALFORMED_BOX


def _object(thing: Shape, keypoint_names: Sequence[str]) -> Object:
    entry: Object = {"category": thing.label or None, **(thing.geometry or {})}
    if thing.points:
        entry["keypoints"] = [number for name in keypoint_names for number in thing.points.get(name, (0.0, 0.0, 0.0))]
    attributes = {key: value for key, value in thing.attributes.items() if value not in (None, "", {}, [])}
    for mark in ("difficult", "truncated", "iscrowd"):
        if (text := str(attributes.get(mark)).lower()) in ("0", "1", "false", "true"):
            entry[mark] = int(text in ("1", "true"))
            del attributes[mark]
    return entry | ({"attributes": json.dumps(attributes)} if attributes else {})


class Drawing(NamedTuple):
    """What a file of many images says of one."""

    reference: str
    shapes: Sequence[Shape]
    size: Sequence[float] | None = None


def exports(collector: Collector, *extensions: str) -> list[str]:
    """The files that may speak of many images. A dataset may have a file of another kind beside each image."""
    names = collector.files(*extensions)
    sidecars = set(collector.named_as_photos(names))
    return names if len(sidecars) <= _FEW_FILES else [name for name in names if name not in sidecars]


def read_export(
    collector: Collector,
    origin: str,
    name: str,
    parse: Callable[[], Iterable[Drawing]],
    keypoint_names: Sequence[str] = (),
) -> Layer | None:
    """Read one file of many images. `keypoint_names` come first, and may be filled in by `parse`."""
    assembler, names = Assembler(), list[str]()

    def pages() -> Iterator[Page]:
        drawings = list(parse())
        names.extend(dict.fromkeys([*keypoint_names, *point_names(s for each in drawings for s in each.shapes)]))
        for drawing in drawings:
            if (objects := assembler.objects(drawing.shapes, names)) is not None:
                yield Page(objects, drawing.size, drawing.reference)

    # These tools show a photo as a browser does, with its EXIF rotation applied.
    layer = collector.read_file(origin, name, pages, frame="upright")
    collector.findings += assembler.findings(name)
    if layer and assembler.has_keypoints:
        layer.declared["keypoint_names"] = names
    return layer
