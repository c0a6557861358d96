"""Finds the annotations among a dataset's carried columns, by their names, their types and what they declare."""

import json
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from trainready._annotations.leaves import Leaf, LeafType, is_number, leaf_words, leaves_of
from trainready._annotations.other_geometry import geometric_leaves, texts_to_watch
from trainready._errors import SettingsError
from trainready._formats.manifests import Entry
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.arrow_types import is_binary, is_text
from trainready._sources.interface import Carried
from trainready._text.phrases import listed

Frame = Literal["stored", "upright"]
"""Which pixels of a photo with an EXIF rotation the annotations refer to."""
MaskForm = Literal["stored", "grey", "colour"]
"""What a class is in all of a dataset's masks: the number that is stored, or the grey or the colour that is shown."""

BOX_ORDERS = ("xywh", "xyxy", "cxcywh", "yxyx")
DECLARED_FACTS = (
    *("source_format", "category_ids", "keypoint_names", "skeleton", "flip_order"),
    *("keypoint_counts", "has_outlines", "has_any_outline", "depth", "is_fixed"),
)
"""The fields of `BoxColumns` that a column's metadata holds under the same names."""
OTHER_GEOMETRY = "geometry"
"""The role of a column that is named as a mask, and holds something else."""

_BOX = re.compile(
    r"(.*_)?(b_?box(es)?|box(es)?|bounding_?box(es)?|xywh|xyxy|cxcywh|yxyx)(_(xywh|xyxy|cxcywh|yxyx|2d))?"
)
_EDGES = {
    ("xmin|x_min|left|xtl", "ymin|y_min|top|ytl", "xmax|x_max|right|xbr", "ymax|y_max|bottom|ybr"): ("xyxy",),
    ("x0", "y0", "x1", "y1"): ("xyxy",),
    ("x1", "y1", "x2", "y2"): ("xyxy",),
    ("cx|xc|x_center|center_x", "cy|yc|y_center|center_y", "w|width", "h|height"): ("cxcywh",),
    ("xmin|x_min|x_?1|left", "ymin|y_min|y1|y_1|top", "w|width", "h|height"): ("xywh",),
    ("x", "y", "w|width", "h|height"): ("xywh", "cxcywh"),
}
_CATEGORIES = r"categor(y|ies)", r"(class_)?labels?", r"(category|class|label)_ids?", "class(es)?|cls", r"(\w+_)?names?"
_CLASS_TEXT = r"class_text|(category|class|label)_names?"
_MASK = re.compile(r"(.*_)?(masks?|annotations?|seg|segmentation(_?map)?|labels?(_?map)?|gt|ground_truth|trimap)(_.*)?")
_CAPTION = re.compile(r"(.*_)?captions?(_text|_\d+)?|text|txt|sentences?|prompt|alt_text")
_TAGS = re.compile(r"labels|tags|classes|categories|label_ids|label")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIZES = [(f"{prefix}width", f"{prefix}height") for prefix in ("", "image_", "img_", "size_", "image_size_")]


class BoxColumns(Entry):
    coordinates: tuple[Leaf, ...]
    """One leaf with four numbers for each box, or four leaves with one."""
    formats: tuple[str, ...]
    """The conventions that they may follow: one, once that is known."""
    category: Leaf | None = None
    class_text: Leaf | None = None
    """Each box's class in words, beside its number in `category`."""
    classes: tuple[str, ...] = ()
    polygons: Leaf | None = None
    rle: Leaf | None = None
    obb: Leaf | None = None
    keypoints: Leaf | None = None
    area: Leaf | None = None
    crowd: Leaf | None = None
    difficult: Leaf | None = None
    truncated: Leaf | None = None
    attributes: Leaf | None = None
    category_id: Leaf | None = None
    """The source's own id of each box's class, beside its number in `category`."""
    category_ids: tuple[int, ...] = ()
    """The source's own id of each of `classes`; empty where it has none."""
    keypoint_names: tuple[str, ...] = ()
    skeleton: tuple[tuple[int, int], ...] = ()
    """Pairs of keypoints, counted from 0."""
    flip_order: tuple[int, ...] = ()
    """For each keypoint, the one that it becomes in a mirror; empty where that is not known."""
    keypoint_counts: tuple[int, ...] = ()
    """How many keypoints an object may have: one number, unless the classes differ."""
    has_outlines: bool = False
    """Whether most objects have a polygon or run lengths, so that this is data for instance segmentation."""
    has_any_outline: bool = False
    other_fields: tuple[Leaf, ...] = ()
    """They too have an item for each object, and so lose one when an object is removed."""
    is_fixed: bool = False
    """Whether these are the columns of a repaired copy."""
    depth: int = 1
    """How many lists lie above an object: 0 where a row has one box."""
    source_format: str | None = None
    """As `origin`, but it stays with the converted rows."""
    origin: str | None = None
    """The format of the files that they were read from. Such boxes are converted to xywh in pixels."""

    @property
    def format(self) -> str | None:
        return self.formats[0] if len(self.formats) == 1 else None

    @property
    def converted_format(self) -> str:
        return "xywh" if self.origin else self.formats[0]

    @property
    def leaves(self) -> list[Leaf]:
        classes = self.category, self.class_text, self.category_id
        shapes = self.polygons, self.rle, self.obb, self.keypoints, self.area
        marks = self.crowd, self.difficult, self.truncated, self.attributes
        return [*self.coordinates, *filter(None, (*classes, *shapes, *marks))]

    @property
    def name(self) -> str:
        return ".".join(self.coordinates[0])


class AnnotationColumns(Entry):
    boxes: BoxColumns | None = None
    masks: tuple[Leaf, ...] = ()
    """Each holds encoded images."""
    mask_forms: tuple[MaskForm, ...] = ()
    """How each of `masks` is read; empty until that is settled."""
    mask_classes: tuple[dict[str, Any], ...] = ()
    """Each `name` that the first mask's labelmap declares, with its `value` and its `colour`, or None for either."""
    has_unknown: bool = False
    """Whether some image's boxes are unknown or, in data without boxes, its mask."""
    captions: Leaf | None = None
    tags: Leaf | None = None
    tag_classes: tuple[str, ...] = ()
    size: tuple[Leaf, Leaf] | None = None
    """The width and height that each row declares for its image."""
    boxes_go_by: Literal["image", "declared size"] | None = None
    """In the rows where the two differ; None where the boxes don't show it."""
    not_understood: tuple[Leaf, ...] = ()
    """They look like geometry, so they would be wrong after any change of the pixels."""
    watched_texts: tuple[Leaf, ...] = ()
    """Only their values show whether they are geometry."""
    roles: dict[str, str] = {}
    """The columns whose names alone would not show a reader of the converted data what they are."""
    frame: Frame = "upright"
    """For the rotated photos whose own row does not show it."""

    @property
    def kinds(self) -> list[str]:
        """Those of boxes, masks, captions and tags that there are."""
        return [kind for kind in ("boxes", "masks", "captions", "tags") if getattr(self, kind)]

    @property
    def has_geometry(self) -> bool:
        return bool(self.boxes or self.masks or self.size or self.not_understood or self.watched_texts)

    def mask_form(self, number: int = 0) -> MaskForm:
        return self.mask_forms[number] if self.mask_forms else "stored"

    @property
    def mask_names(self) -> dict[int, str]:
        """By the value that `mask_values` gives for each class of the first mask."""
        form, names = self.mask_form(), dict[int, str]()
        for each in self.mask_classes:
            value, colour = each.get("value"), each.get("colour")
            if colour and (form != "stored" or value is None):
                is_grey = form != "colour" and len(set(colour)) == 1
                value = colour[0] if is_grey else int.from_bytes(bytes(colour))
            if value is not None:
                names.setdefault(value, each["name"])
        return names

    def summary(self) -> dict[str, Any] | None:
        """For a manifest; None for plain classification data."""
        boxes = {"box_format": self.boxes.format, "object_classes": list(self.boxes.classes)} if self.boxes else {}
        tags = {"tag_classes": list(self.tag_classes)} if self.tags else {}
        return {"kinds": self.kinds, **boxes, **tags} if self.kinds else None

    @property
    def names(self) -> list[str]:
        """The columns that hold any of them."""
        parts = self.boxes.leaves if self.boxes else []
        leaves = (*parts, *self.masks, self.captions, self.tags, *(self.size or ()))
        return list(dict.fromkeys(leaf[0] for leaf in leaves if leaf))


def columns_in(converted: pa.Schema) -> AnnotationColumns:
    """The annotations of converted rows, whose first three columns are the image, its label and its id."""
    features = json.loads((converted.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return find_columns(Carried(pa.schema(list(converted)[3:]), features))


def find_columns(
    carried: Carried, box_format: str | None = None, roles: Mapping[str, str] | None = None
) -> AnnotationColumns:
    """`box_format` and `roles` are the settings `box_format` and `column_roles`. One that fits nothing is refused."""
    roles = roles or {}
    if absent := [name for name in roles if name not in carried.schema.names]:
        has = f"It has {listed(carried.schema.names, 20)}" if carried.schema.names else "It has none"
        raise SettingsError(
            f"column_roles: the dataset has no column {absent[0]!r} besides its images and labels. {has}."
        )
    roles = {name: role for name in carried.schema.names if (role := _declared(carried, (name,)).get("role"))} | dict(
        roles
    )
    leaves = [each for each in leaves_of(carried.schema) if each.leaf[0] not in roles]
    boxes = _find_boxes(leaves, carried, box_format)
    if box_format and not boxes:
        raise SettingsError("box_format is set, but the dataset has no column of boxes. Remove the setting.")
    leaves = [each for each in leaves if not (boxes and each.leaf in boxes.leaves)]

    def having(role: str, fits: Callable[[LeafType], bool], is_named: Callable[[LeafType], object]) -> list[Leaf]:
        given = [each.leaf for each in leaves_of(carried.schema) if roles.get(each.leaf[0]) == role and fits(each)]
        if unfit := [name for name in roles if roles[name] == role and not any(leaf[0] == name for leaf in given)]:
            kind = carried.schema.field(unfit[0]).type
            raise SettingsError(f"column_roles: {unfit[0]} holds {kind}, which can't be read as {role}. Remove it.")
        return given or [each.leaf for each in leaves if fits(each) and is_named(each)]

    masks = having("mask", lambda e: is_binary(e.kind), lambda e: _MASK.fullmatch(leaf_words(e.leaf)))
    captions = having("caption", lambda e: is_text(e.kind), lambda e: _CAPTION.fullmatch(leaf_words(e.leaf)))
    tags = having(
        "tags",
        lambda each: each.lists == 1 and (is_text(each.kind) or pa.types.is_integer(each.kind)),
        lambda each: _TAGS.fullmatch(leaf_words(each.leaf)),
    )
    scalars = {leaf_words(each.leaf): each.leaf for each in leaves if not each.lists and is_number(each.kind)}
    pictures = {*masks, *((*mask[:-1], "path") for mask in masks if mask[-1] == "bytes")}
    others = [each for each in leaves if each.leaf not in pictures]
    geometric = geometric_leaves(others, boxes.coordinates[0] if boxes else None)
    geometric += [each.leaf for each in leaves_of(carried.schema) if roles.get(each.leaf[0]) == OTHER_GEOMETRY]
    first = boxes.coordinates[0] if boxes else next(iter(masks), None)
    # `datasets` rotates a photo upright as it decodes it. TensorFlow, whose names have slashes, does not.
    frame = first and _declared(carried, first).get("frame", "stored" if "/" in first[0] else None)
    of_masks = [_declared(carried, mask) for mask in masks]
    return AnnotationColumns(
        boxes=boxes,
        masks=tuple(masks),
        mask_forms=tuple(each["mask_form"] for each in of_masks if all("mask_form" in each for each in of_masks)),
        mask_classes=tuple(of_masks[0].get("mask_classes", ())) if masks else (),
        has_unknown=bool(first and _declared(carried, first).get("has_unknown")),
        captions=captions[0] if captions else None,
        tags=tags[0] if tags else None,
        tag_classes=_class_names(carried, tags[0]) if tags else (),
        size=next(((scalars[w], scalars[h]) for w, h in _SIZES if w in scalars and h in scalars), None),
        not_understood=tuple(geometric),
        watched_texts=tuple(leaf for leaf in texts_to_watch(others) if leaf not in geometric),
        roles=roles | {leaf[0]: "tags" for leaf in tags[:1] if leaf[0].lower() == "label"},
        frame=frame or "upright",
    )


def _find_boxes(leaves: Sequence[LeafType], carried: Carried, box_format: str | None) -> BoxColumns | None:
    numeric = [each for each in leaves if is_number(each.kind)]
    coordinates, orders = _packed_boxes(numeric) or _boxes_by_edge(numeric) or ((), ())
    if not coordinates:
        return None
    declared = _declared(carried, coordinates[0].leaf)
    formats = tuple(f"{order}{unit}" for order in orders for unit in ("", "_relative"))
    # The readers of annotation files have applied the setting, and declare what came of it.
    if "format" in declared and ("origin" in declared or not box_format):
        formats = (declared["format"],)
    elif box_format:
        formats = (box_format,)
    elif "formats" in declared:
        formats = tuple(declared["formats"])
    # The fields of the same objects: in the same struct or, where names are paths, under the same beginning.
    first = coordinates[0]
    is_one_box = first.lists < (2 if len(coordinates) == 1 else 1) and "/" not in first.leaf[0]
    home = leaf_words(first.leaf[:1]).split("_")[0] if len(first.leaf) > 1 or "/" in first.leaf[0] else ""
    beside = [e for e in leaves if leaf_words(e.leaf).startswith(home) and (e.lists > 0 or (is_one_box and home))]

    beside = [e for e in beside if e not in coordinates and list(e.leaf) not in declared.get("opaque", ())]
    depth = first.lists if len(coordinates) == 4 else max(first.lists - 1, int("/" in first.leaf[0]))

    def field(pattern: str, fits: Callable[[pa.DataType], bool], lists: Container[int] = (0, 1, depth)) -> Leaf | None:
        named = (each for each in beside if re.fullmatch(f"(.*_)?({pattern})", leaf_words(each.leaf)))
        return next((each.leaf for each in named if fits(each.kind) and each.lists in lists), None)

    def own_field(name: str, fits: Callable[[pa.DataType], bool], lists: int = 1) -> Leaf | None:
        """One that has no common form outside this package."""
        return field(name, fits, [lists]) if declared.keys() & {"format", "origin"} else None

    def is_mark(kind: pa.DataType) -> bool:
        return bool(pa.types.is_integer(kind) or pa.types.is_boolean(kind))

    def is_words(kind: pa.DataType) -> bool:
        return is_text(kind) or is_binary(kind)

    def is_coordinate(kind: pa.DataType) -> bool:
        """An array of bytes is a mask."""
        return is_number(kind) and kind.bit_width > 8

    options = [
        field(name, fits) for fits in (pa.types.is_integer, is_words, pa.types.is_floating) for name in _CATEGORIES
    ]
    text = field(_CLASS_TEXT, is_words)
    category = next(filter(None, [*options, text]), None)
    category_id = field("category_id", pa.types.is_integer)
    facts: dict[str, Any] = {"source_format": declared.get("origin"), "depth": depth}
    facts |= {"flip_order": _flip_order(declared.get("keypoint_names") or ())}
    facts |= {key: declared[key] for key in DECLARED_FACTS if declared.get(key)}
    return BoxColumns(
        coordinates=tuple(each.leaf for each in coordinates),
        formats=formats,
        category=category,
        class_text=text if text != category else None,
        classes=_class_names(carried, category) if category else (),
        polygons=field("segmentations?|polygons?", is_coordinate, range(5)),
        rle=own_field("rle", is_text),
        obb=own_field("obb", is_coordinate, 2),
        keypoints=field("key_?points", is_coordinate, [depth + 1, depth + 2]),
        area=field("areas?", is_number),
        crowd=field("is_?crowd|crowd", is_mark),
        difficult=field("(is_)?difficult", is_mark),
        truncated=field("(is_)?truncated", is_mark),
        attributes=own_field("attributes", is_text),
        category_id=category_id if category_id != category else None,
        origin=declared.get("origin"),
        **facts,
    )


def _flip_order(names: Sequence[str]) -> list[int]:
    """From names such as `left_eye` and `REye`. Empty unless there are such pairs, and no name lacks its partner."""
    words = [tuple(leaf_words((name,)).split("_")) for name in names]
    mirrored = [tuple(_OTHER_SIDE.get(word, word) for word in name) for name in words]
    is_paired = mirrored != words and set(mirrored) == set(words) and len(set(words)) == len(words)
    return [words.index(name) for name in mirrored] if is_paired else []


def _packed_boxes(numeric: Sequence[LeafType]) -> tuple[tuple[LeafType, ...], tuple[str, ...]] | None:
    for each in numeric:
        if each.lists and _BOX.fullmatch(name := leaf_words(each.leaf[-1:])):
            # TensorFlow Datasets names its features as paths, and puts y first.
            if "/" in each.leaf[0]:
                return (each,), ("yxyx",)
            return (each,), tuple(order for order in BOX_ORDERS if order in name.split("_")) or BOX_ORDERS
    return None


def _boxes_by_edge(numeric: Sequence[LeafType]) -> tuple[tuple[LeafType, ...], tuple[str, ...]] | None:
    by_name = {leaf_words(each.leaf): each for each in numeric}
    for edges, orders in _EDGES.items():
        for name, first in by_name.items():
            if not (match := re.fullmatch(f"(.*?_)??({edges[0]})", name)):
                continue
            prefix, found = match[1] or "", [first]
            for edge in edges[1:]:
                options = (by_name.get(prefix + word) for word in edge.split("|"))
                found += [each for each in options if each and each not in found and each.lists == first.lists][:1]
            # A bare `width` beside a bare `x` may as well be the image's, and a third corner makes a quadrilateral.
            is_bare = not prefix and not first.lists and name == "x" and found[-1].leaf[0].lower() == "height"
            corners = sum(f"{prefix}x{number}" in by_name for number in range(5))
            if len(found) == 4 and not is_bare and corners < 3:
                return tuple(found), orders
    return None


def _declared(carried: Carried, leaf: Leaf) -> dict[str, Any]:
    return dict(json.loads((carried.schema.field(leaf[0]).metadata or {}).get(DECLARATION, b"{}")))


def _class_names(carried: Carried, leaf: Leaf) -> tuple[str, ...]:
    """As the column declares them, or as `datasets` recorded them."""
    if classes := _declared(carried, leaf).get("classes"):
        return tuple(classes)
    feature, fields = carried.features, list(leaf)
    while isinstance(feature, dict | list) and feature:
        if isinstance(feature, list):
            feature = feature[0]
        elif feature.get("_type") == "ClassLabel":
            return tuple(map(str, feature.get("names") or ()))
        elif "feature" in feature and "_type" in feature:
            feature = feature["feature"]
        else:
            feature = feature.get(fields.pop(0), {}) if fields else {}
    return ()
