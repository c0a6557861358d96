"""COCO's JSON: boxes, polygons, run lengths, keypoints and captions."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from trainready._findings import Choice, Finding, doubt
from trainready._sources.annotations import shapes
from trainready._sources.annotations.choices import literal
from trainready._sources.annotations.collector import PARSE_ERRORS, Collector
from trainready._sources.annotations.json_stream import lists_in
from trainready._sources.annotations.matching import split_of
from trainready._sources.annotations.sheet import MALFORMED_BOX, Category, Object
from trainready._sources.vocabulary import is_group_column, is_place_column

ORIGIN = "COCO"
_START = re.compile(r'^\W*"(info|licenses|images|annotations|categories|type)"|"(images|annotations)"\s*:\s*\[\s*\{')
_PLAINLY_COCO = re.compile(
    r'(?=.*?"(images|categories)"\s*:\s*\[).*?"(file_name|image_id|supercategory)"\s*:', re.DOTALL
)
_NAMED_AS_COCO = re.compile(r"(^|/)((instances|person_keypoints)_[^/]*|[^/]*\.coco)\.json$")
_RESULTS = re.compile(r'\s*\[\s*\{(?=.*?"image_id")(?=.*?"score")(?=.*?"(bbox|segmentation|keypoints)")', re.DOTALL)
_SAMPLED_ANNOTATIONS = 2000
_OWN_KEYS = frozenset(
    {
        "id",
        "image_id",
        "category_id",
        "bbox",
        "segmentation",
        "area",
        "iscrowd",
        "keypoints",
        "num_keypoints",
        "caption",
    }
)
_names_a_group = lru_cache(256)(lambda key: is_group_column(key) or is_place_column(key))


class _OtherFormat(Exception):
    """Some keys are COCO's, but the file holds neither objects nor captions."""


def read(collector: Collector) -> None:
    names, predictions = [], []
    for name in collector.files(".json"):
        head = collector.head(name).lstrip()
        if _RESULTS.match(head):
            predictions.append(name)
        elif not head.startswith("[") and (_START.search(head) or _NAMED_AS_COCO.search(name)):
            names.append(name)
    collector.set_aside(predictions, "a model's predictions")
    # Instances come before the keypoints of some of them, which then only add to them.
    files = [
        file for name in sorted(names, key=lambda n: "instances" not in n) if (file := _read_file(collector, name))
    ]
    _declare_classes([file for file in files if file.photos])
    for file in files:
        collector.keep(file.layer)


def _read_file(collector: Collector, name: str) -> "_File | None":
    file = _File(collector, name)
    try:
        file.parse()
    except _OtherFormat:
        return None
    except PARSE_ERRORS as error:
        if file.images or _NAMED_AS_COCO.search(name) or _PLAINLY_COCO.match(collector.head(name)):
            collector.refuse_file(ORIGIN, name, error)
        return None
    return file


class _File:
    def __init__(self, collector: Collector, name: str) -> None:
        self.collector, self.name = collector, name
        self.layer = collector.new_layer(ORIGIN, literal(name), files={name}, adds_up=True)
        self.images: dict[str, tuple[str, list[float] | None]] = {}
        """The reference and the size of each id."""
        self.photos: dict[str, int] = {}
        self.categories: dict[str, dict[str, Any]] = {}
        self._lists: set[str] = set()

    def parse(self) -> None:
        keys = self._read_lists({"images", "annotations", "categories"})
        if "images" not in keys or len(keys) == 1:
            raise _OtherFormat
        if "annotations" in keys[: keys.index("images")]:
            self._read_lists({"annotations"})
        for name, cells in self.layer.groups.items():
            # `video_id` then points into this file's own `videos`, which each file may number from 1.
            if f"{name.removesuffix('_id')}s" in self._lists:
                cells.update({photo: f"{self.name}#{cell}" for photo, cell in cells.items()})

    def _read_lists(self, wanted: set[str]) -> list[str]:
        keys = []
        with self.collector.listing.open(self.name) as file:
            for key, items in lists_in(file):
                self._lists.add(key)
                if key not in wanted:
                    continue
                if key in keys:
                    raise ValueError(f"it has two lists of {key}")
                keys.append(key)
                if key == "images":
                    self._read_images(items)
                elif key == "categories":
                    self._read_categories(items)
                elif "images" in keys or self.images:
                    self._read_annotations(items)
        return keys

    def _read_images(self, images: Iterator[Any]) -> None:
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for image in images:
            if not self.images and not (isinstance(image, dict) and "id" in image):
                raise _OtherFormat
            key = _key(image["id"])
            reference = str(image.get("file_name") or image.get("coco_url") or key)
            size = shapes.numbers((image.get("width"), image.get("height")))
            if (first := self.images.setdefault(key, (reference, size))[0]) != reference:
                raise ValueError(
                    f"the image id {key} names both {first} and {reference}, so its boxes could be either's"
                )
            for name in filter(_names_a_group, image):
                if isinstance(image[name], str | int | float) and image[name] != "":
                    groups[name][key] = _key(image[name]).encode(errors="replace").decode()
        found = self.collector.photos_in_file(self.layer, self.name, (each for each, _ in self.images.values()))
        for key, (reference, size) in self.images.items():
            if reference in found:
                self.photos[key] = found[reference]
                self.layer.set_size(found[reference], size)
        for name, cells in groups.items():
            self.layer.groups[name] = {self.photos[key]: cell for key, cell in cells.items() if key in self.photos}

    def _read_categories(self, categories: Iterator[Any]) -> None:
        for category in categories:
            if not isinstance(category, dict):
                raise _OtherFormat
            category["name"] = str(category.get("name", _key(category["id"])))
            first = self.categories.setdefault(_key(category["id"]), category)
            if first.get("name") != category.get("name"):
                raise ValueError(
                    f"the category id {category['id']} names both {first.get('name')} and {category.get('name')}"
                )

    def _read_annotations(self, annotations: Iterator[Any]) -> None:
        sample = list(islice(annotations, _SAMPLED_ANNOTATIONS))
        if sample and not (isinstance(sample[0], dict) and "image_id" in sample[0]):
            raise _OtherFormat
        has_captions = any("caption" in each for each in sample)
        has_objects = any(each.get("bbox") or each.get("segmentation") for each in sample)
        if sample and not has_captions and not has_objects:
            raise _OtherFormat
        if not self.photos:
            return
        # A test split's answers are often withheld.
        if has_objects or not (sample or split_of(self.name) == "test"):
            self.layer.photos.update(self.photos.values())
        box_format = self.collector.settings.box_format or self._box_format(sample)
        self.layer.unit = shapes.unit_of(box_format)
        unlisted = set()
        for each in chain(sample, annotations):
            if (photo := self.photos.get(key := _key(each["image_id"]))) is None:
                unlisted.add(key)
                continue
            if has_captions:
                caption = str(each.get("caption") or "").encode(errors="replace").decode()
                self.layer.captions.setdefault("captions", {}).setdefault(photo, []).append(caption)
            if has_objects:
                self.collector.spool.add(self.layer, photo, _object(each, box_format))
        self.layer.orphans += [f"image {key}" for key in sorted(unlisted - self.images.keys())]

    def _box_format(self, sample: Sequence[dict[str, Any]]) -> str:
        """COCO's own, unless the file shows that its writer put something else in `bbox`."""
        votes: Counter[str] = Counter()
        for each in sample:
            if len(four := shapes.numbers(each.get("bbox") or ()) or ()) == 4:
                _, size = self.images.get(_key(each["image_id"]), ("", None))
                votes.update(["boxes", *_evidence(four, each, size)])
        shown = max(("xywh", "xyxy", "cxcywh"), key=lambda name: votes[name])
        if shown != "xywh" and votes[shown] > 2 * votes["xywh"] and 2 * votes[shown] > votes["boxes"]:
            message = f"The boxes in {self.name} are read as {shown}, not COCO's xywh: their areas or polygons show it."
            self.collector.findings.append(Finding("layout", "info", votes[shown], message, "Nothing.", (self.name,)))
            return shown
        if votes["boxes"] == votes["shares"] > 0:
            self._doubt_boxes("no number in them is over 1", ["xywh_relative", "cxcywh_relative", "xyxy_relative"])
        elif votes["boxes"] == votes["fits as corners"] and votes["overhangs"] >= max(3, votes["boxes"] / 5):
            self._doubt_boxes("many then leave their images, and none does as corners", ["xyxy", "xywh"])
        return "xywh"

    def _doubt_boxes(self, why: str, formats: Sequence[str]) -> None:
        message = f"The boxes in {self.name} may not be COCO's x, y, width and height in pixels: {why}."
        choices = [Choice(f"they are {name}", (f"box_format={name}",)) for name in formats]
        self.collector.findings.append(doubt(message, "Say which convention they follow.", choices, [self.name]))


def _key(value: Any) -> str:
    """Writers mix 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _evidence(four: Sequence[float], annotation: dict[str, Any], size: Sequence[float] | None) -> Iterator[str]:
    """The conventions under which a box spans its polygons or has its stated area, and how it lies in its image."""
    with suppress(*PARSE_ERRORS):
        if polygons := _polygons(annotation.get("segmentation")):
            spanned = shapes.hull(np.concatenate(polygons).tolist())
            yield from (f for f in ("xywh", "xyxy", "cxcywh") if math.dist(shapes.box(four, f), spanned) <= 3)
        else:
            area = float(annotation["area"])
            yield from (
                f for f in ("xywh", "xyxy") if math.isclose(math.prod(shapes.box(four, f)[2:]), area, rel_tol=0.02)
            )
    a, b, c, d = four
    if 0 < max(four) <= 1:
        yield "shares"
    if size and a < c <= size[0] + 2 and b < d <= size[1] + 2:
        yield "fits as corners"
    if size and (a + c > size[0] + 2 or b + d > size[1] + 2):
        yield "overhangs"


def _polygons(outline: Any) -> list[Any]:
    if not outline or not isinstance(outline, list):
        return []
    return [np.array(each, np.float64).ravel() for each in (outline if isinstance(outline[0], list) else [outline])]


def _object(annotation: dict[str, Any], box_format: str) -> Object:
    category = annotation.get("category_id")
    entry: Object = {"category": None if category is None else _key(category), "bbox": MALFORMED_BOX}
    if (number := _whole(category)) is not None:
        entry["category_id"] = number
    with suppress(*PARSE_ERRORS):
        entry |= _geometry(annotation, box_format)
    return entry


def _geometry(annotation: dict[str, Any], box_format: str) -> Object:
    four, outline = annotation.get("bbox"), annotation.get("segmentation")
    entry: Object = {"bbox": shapes.box(list(map(float, four)), box_format) if four else MALFORMED_BOX}
    if "area" in annotation and (areas := shapes.numbers([annotation["area"]])):
        entry["area"] = areas[0]
    if (crowd := annotation.get("iscrowd")) is not None:
        entry["iscrowd"] = int(bool(int(crowd)))
    if outline and isinstance(outline, dict):
        # pycocotools is slow to import, and most files have no run-length mask.
        from pycocotools import mask

        outline = mask.frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline
        counts = outline["counts"]
        entry["rle"] = (counts if isinstance(counts, bytes) else counts.encode()).decode("ascii")
        entry["bbox"] = entry["bbox"] if four else mask.toBbox(outline).tolist()
    elif polygons := _polygons(outline):
        entry["segmentation"] = polygons
        entry["bbox"] = entry["bbox"] if four else shapes.hull(np.concatenate(polygons).tolist())
    if keypoints := annotation.get("keypoints"):
        entry["keypoints"] = np.array(keypoints, np.float64).ravel()
    if not _OWN_KEYS.issuperset(annotation):
        others = {key: value for key, value in annotation.items() if key not in _OWN_KEYS}
        others |= others.pop("attributes") if isinstance(others.get("attributes"), dict) else {}
        # CVAT keeps a box's angle among its attributes.
        if "attributes" in annotation and not outline and isinstance(others.get("rotation"), int | float):
            entry |= shapes.rotated(entry["bbox"], others.pop("rotation"))
        entry |= {mark: int(others.pop(mark)) for mark in ("difficult", "truncated") if others.get(mark) in (0, 1)}
        if others:
            entry["attributes"] = json.dumps(others)
    return entry


def _whole(value: Any) -> int | None:
    try:
        return int(value) if abs(int(value)) < 2**63 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _declare_classes(files: Sequence[_File]) -> None:
    """In the order of their ids. A file that lists no categories takes those of the others."""
    everyones = {key: category for file in reversed(files) for key, category in file.categories.items()}
    used = {file.categories[key].get("name") for file in files for key in file.layer.codes if key in file.categories}
    for file in files:
        listed = file.categories or {str(key): {"id": key} for key in file.layer.codes if key is not None} | everyones
        # Roboflow adds a category that only stands above the others.
        parents = {
            str(each.get("supercategory")) for each in listed.values() if each.get("supercategory") != each.get("name")
        }
        categories = {
            key: Category(str(each.get("name", key)), _whole(key))
            for key, each in listed.items()
            if key in file.layer.codes or not _is_only_a_parent(each, parents, used)
        }
        file.layer.categories = dict(sorted(categories.items(), key=lambda item: item[1].id or 0))
        file.layer.declared = _skeleton([each for each in listed.values() if each.get("keypoints")])


def _is_only_a_parent(category: dict[str, Any], parents: set[str], used: set[Any]) -> bool:
    name = category.get("name")
    return name in parents and (name not in used or category.get("supercategory") == "none")


def _skeleton(categories: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What the categories with keypoints say of them, if they agree."""
    if not categories or any(each["keypoints"] != categories[0]["keypoints"] for each in categories):
        return {}
    declared: dict[str, Any] = {}
    with suppress(*PARSE_ERRORS):
        declared["keypoint_names"] = [str(name) for name in categories[0]["keypoints"]]
        pairs = [(int(first), int(second)) for first, second in categories[0].get("skeleton") or ()]
        # COCO counts from 1, and some tools from 0.
        start = min(1, *chain.from_iterable(pairs))
        declared["skeleton"] = [[first - start, second - start] for first, second in pairs]
    return declared


def category_entry(id: int, name: str, keypoints: Sequence[str], skeleton: Sequence[Sequence[int]]) -> dict[str, Any]:
    """`skeleton` counts from 0."""
    pairs = [[first + 1, second + 1] for first, second in skeleton if max(first, second) < len(keypoints)]
    return {"id": id, "name": name} | ({"keypoints": list(keypoints), "skeleton": pairs} if keypoints else {})


def keypoint_fields(numbers: Sequence[float], count: int) -> dict[str, Any]:
    """Evaluation needs all `count` keypoints of a category in each of its objects, labelled or not."""
    triples = zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    points = [(x, y, math.ceil(visibility)) if visibility > 0 else (0, 0, 0) for x, y, visibility in triples]
    points += [(0, 0, 0)] * (count - len(points))
    return {"keypoints": list(chain.from_iterable(points)), "num_keypoints": sum(point[2] > 0 for point in points)}


def document_text(lists: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """A file in pieces, from the JSON of each category, image and annotation. `loadRes` fails without `info`."""
    yield '{"info":{"description":"Written by trainready"},"licenses":[]'
    for key, entries in lists.items():
        yield f',\n"{key}":['
        yield from (f"{',' * bool(place)}\n{entry}" for place, entry in enumerate(entries))
        yield "]"
    yield "}\n"
