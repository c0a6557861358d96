"""CVAT's own XML, for images and for video: one file for a job, a task or a project."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from trainready._sources.annotations import drawing, shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.drawing import Drawing, Point, Shape
from trainready._sources.annotations.matching import Mention, split_of
from trainready._sources.annotations.sheet import MALFORMED_BOX, Category, Layer, Object
from trainready._sources.vocabulary import stem

ORIGIN = "CVAT"
_recognises = re.compile(r"<annotations[\s>].*?<(version|meta|image|track)[\s>]", re.DOTALL).search
_FRAME = re.compile(r"frame_(\d{6,})")
_NO_OBJECTS = ("tag", "polyline", "points", "cuboid")
"""Types of label that are no class until an object has them."""


def read(collector: Collector) -> None:
    for name in drawing.exports(collector, ".xml"):
        if _recognises(collector.head(name)):
            export = _Export(collector, name)
            if layer := drawing.read_export(collector, ORIGIN, name, export.drawings, export.keypoint_names):
                export.declare(layer)


class _Export:
    def __init__(self, collector: Collector, name: str) -> None:
        self._collector, self._name = collector, name
        self._meta = Element("meta")
        self._subsets: dict[str, list[str]] = defaultdict(list)
        self._skeleton: list[list[int]] = []
        self.keypoint_names: list[str] = []

    def drawings(self) -> Iterator[Drawing]:
        frames: dict[int, list[Shape]] = defaultdict(list)
        references, videos = set(), set()
        with self._collector.listing.open(self._name) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == "meta":
                    self._read_meta(element)
                elif element.tag == "image":
                    image = self._image(element)
                    if image.reference in references:
                        raise ValueError(f"two of its images are named {image.reference}")
                    references.add(image.reference)
                    yield image
                    element.clear()
                elif element.tag == "track":
                    videos.add(element.get("task_id"))
                    for frame, shape in self._track(element):
                        frames[frame].append(shape)
                    element.clear()
        if len(videos) > 1:
            raise ValueError('it has the tracks of several videos; export it as "CVAT for images"')
        if videos:
            yield from (Drawing(f"frame_{n:06d}", frames[n], self._frame_size()) for n in {*frames, *self._frames()})

    def declare(self, layer: Layer) -> None:
        labels = [each for each in self._meta.iterfind("*/labels/label") if not each.findtext("parent")]
        names = [
            name
            for each in labels
            if (name := each.findtext("name")) in layer.codes or each.findtext("type") not in _NO_OBJECTS
        ]
        layer.categories = {name: Category(str(name)) for name in [*names, *layer.codes] if name}
        if self._skeleton and layer.declared:
            layer.declared["skeleton"] = self._skeleton
        for split, references in self._subsets.items():
            matches = self._collector.photos.match(Mention(each, self._name) for each in references)
            layer.splits[split] = [match.photo for match in matches.values()]

    def _read_meta(self, meta: Element) -> None:
        self._meta, labels = meta, meta.findall("*/labels/label")
        self.keypoint_names += dict.fromkeys(each.findtext("name", "") for each in labels if each.findtext("parent"))
        drawn = {svg for each in labels if (svg := each.findtext("svg"))}
        if len(drawn) == 1:
            parts = ElementTree.fromstring(f"<svg>{drawn.pop()}</svg>")
            places = {name: place for place, name in enumerate(self.keypoint_names)}
            nodes = {e.get("data-node-id"): places.get(e.get("data-label-name", "")) for e in parts.iter("circle")}
            edges = ((nodes.get(e.get("data-node-from")), nodes.get(e.get("data-node-to"))) for e in parts.iter("line"))
            self._skeleton = [[first, second] for first, second in edges if first is not None and second is not None]

    def _image(self, image: Element) -> Drawing:
        reference, size = image.attrib["name"], shapes.numbers([image.get("width"), image.get("height")])
        # A project's images lie in a folder for each subset.
        if subset := image.get("subset"):
            reference = f"{subset}/{reference}"
            if split := split_of(subset):
                self._subsets[split].append(reference)
        return Drawing(reference, [_shape(each, each, size) for each in image if each.tag != "tag"], size)

    def _track(self, track: Element) -> Iterator[tuple[int, Shape]]:
        """The export has every frame between the key frames. A shape that is `outside` marks where the object left."""
        for each in track:
            if "frame" in each.attrib and each.get("outside") != "1":
                shape = _shape(each, track, self._frame_size())
                if shape.points or each.tag != "skeleton":
                    attributes = {**shape.attributes, "track_id": track.get("id")}
                    yield int(each.attrib["frame"]), shape._replace(attributes=attributes)

    def _frame_size(self) -> list[float] | None:
        return shapes.numbers(self._meta.findtext(f".//original_size/{side}") for side in ("width", "height"))

    def _frames(self) -> list[int]:
        """Those that were shown for labelling, and are among the images."""
        first, last = shapes.numbers(self._meta.findtext(f".//{end}_frame") for end in ("start", "stop")) or (0, np.inf)
        step = re.search(r"step=([1-9]\d*)", self._meta.findtext(".//frame_filter") or "")
        folder = self._name.rpartition("/")[0]
        named = (_FRAME.fullmatch(stem(name)) for name in self._collector.photos.names if name.startswith(folder))
        numbers = (int(match[1]) for match in named if match)
        return [n for n in numbers if first <= n <= last and (n - first) % int(step[1] if step else 1) == 0]


def _shape(element: Element, owner: Element, size: list[float] | None) -> Shape:
    """`owner` has the label and the group: the shape itself, or its track."""
    attributes: dict[str, object] = {each.get("name", ""): each.text for each in element.iterfind("attribute")}
    attributes |= {"occluded": True} if element.get("occluded") == "1" else {}
    label, group = owner.get("label"), owner.get("group_id")
    geometry, points = _geometry(element, size), _points(element, label or "")
    return Shape(element.tag, label, geometry, points, None if group == "0" else group, attributes)


def _geometry(element: Element, size: list[float] | None) -> Object | None:
    def numbers(*keys: str) -> list[float] | None:
        return shapes.numbers(map(element.get, keys))

    degrees = (numbers("rotation") or [0])[0]
    match element.tag:
        case "box":
            return shapes.rotated(shapes.box(numbers("xtl", "ytl", "xbr", "ybr"), "xyxy"), degrees)
        case "polygon":
            return shapes.polygon(_coordinates(element))
        case "ellipse":
            found = numbers("cx", "cy", "rx", "ry")
            return drawing.ellipse(found, degrees) if found else {"bbox": MALFORMED_BOX}
        case "mask":
            return _mask(element, size)
    return None


def _mask(element: Element, size: list[float] | None) -> Object:
    """The runs go row by row through the mask's own box, and begin with one of background."""
    left, top, width, height = (int(float(element.attrib[key])) for key in ("left", "top", "width", "height"))
    runs = np.array(re.findall(r"\d+", element.attrib["rle"]), np.int64)
    if not size or runs.sum() != width * height or not 0 < width * height <= drawing.MOST_MASK_PIXELS:
        return {"bbox": MALFORMED_BOX}
    return drawing.painted((np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(height, width), left, top, size)


def _coordinates(element: Element) -> list[float] | None:
    return shapes.numbers(re.split("[,;]", element.get("points", "")))


def _points(element: Element, label: str) -> dict[str, Point]:
    if element.tag == "skeleton":
        shown = (each for each in element.iterfind("points") if each.get("outside") != "1")
        return {name: point for each in shown for name, point in _points(each, each.get("label", "")).items()}
    if element.tag != "points" or not (found := _coordinates(element)):
        return {}
    visibility = drawing.HIDDEN if element.get("occluded") == "1" else drawing.VISIBLE
    points = [(x, y, visibility) for x, y in zip(found[::2], found[1::2], strict=False)]
    return {label: points[0]} if len(points) == 1 else {str(n): point for n, point in enumerate(points, 1)}
