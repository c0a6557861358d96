"""Detects whether a table has a row for each box, and which of its columns hold what."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainready._sources.annotations import shapes
from trainready._sources.listing import IMAGE_EXTENSIONS, extension

_LEFT, _TOP = "xmin|minx|left|xtl|topleftx", "ymin|miny|top|ytl|toplefty"
_WIDTH, _HEIGHT = "boxwidth|boxw|w|width", "boxheight|boxh|h|height"
_CONVENTIONS = (
    (("xyxy",), (_LEFT, _TOP, "xmax|maxx|right|xbr|bottomrightx", "ymax|maxy|bottom|ybr|bottomrighty")),
    (("xyxy",), ("x1", "y1", "x2", "y2")),
    (("xyxy",), ("x0", "y0", "x1", "y1")),
    (("cxcywh",), ("xcenter|centerx|xcentre|centrex|cx|xc", "ycenter|centery|ycentre|centrey|cy|yc", _WIDTH, _HEIGHT)),
    (("xywh",), (f"{_LEFT}|x1|boxx", f"{_TOP}|y1|boxy", _WIDTH, _HEIGHT)),
    (("xywh", "cxcywh"), ("x", "y", _WIDTH, _HEIGHT)),
)
"""The conventions that four names leave open, and each one's spellings, the best first."""
UNNAMED = ("xywh", "xyxy", "cxcywh")
_IMAGE = (
    "filename|imagename|imagepath|imagefile|filepath|imgname|imgpath|image|imageid|file|path|img|imgid|fname|frame|"
    "id|name"
)
_BOX_TEXT = "bbox|box|boxes|boundingbox|boxesstring|annotations"
_CLASS = (
    "classname|labelname|categoryname|class|label|category|celltype|species|object|name|type|classid|labelid|categoryid"
)
_ENDS_AS_CLASS = re.compile("(class(es)?|cls|labels?|category|species|(defect|damage|lesion|object)type)(name|id)?$")
_ROLES = {
    "image_width": "imagewidth|imgwidth|imgw|width",
    "image_height": "imageheight|imgheight|imgh|height",
    "split": "split|subset|set",
    "score": "confidence|score|conf",
    "iscrowd": "iscrowd|isgroupof",
    "truncated": "truncated|istruncated",
    "difficult": "difficult",
}
_BARE_LAYOUTS: dict[int, list[tuple[int, int | None]]] = {5: [(1, None)], 6: [(1, 5), (2, 1)], 8: [(1, 5)]}
"""By the number of columns: where the box may start, and where the class then is."""
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_KEYED_NUMBER = re.compile(rf"""["'](\w+)["']\s*:\s*({_NUMBER})""")
_MOST, _NEARLY_ALL = 0.6, 0.9

Row = Sequence[str]


class BoxColumns(NamedTuple):
    """Positions in a row."""

    image: int
    box: tuple[int, ...]
    """Four columns in the order of `formats`, or one of text."""
    formats: tuple[str, ...]
    category: int | None
    roles: dict[str, int] = {}
    header: Row | None = None


def find_columns(rows: Sequence[Row], is_photo: Callable[[str], object]) -> BoxColumns | None:
    """From a table's first rows."""
    return (_by_header(rows[0], rows[1:], is_photo) or _without_header(rows)) if rows else None


def names_a_box(words: Row) -> bool:
    return _named_box(_keys(words)) is not None


def boxes_in_text(cell: str) -> list[list[float] | None]:
    """From `[1, 2, 3, 4]`, `1 2 3 4;5 6 7 8`, or a list of lists or of mappings. None for a malformed one."""
    if records := _records(cell):
        named = [_named_box(_keys(list(record))) for record in records]
        values = [list(record.values()) for record in records]
        return [box and shapes.numbers(each[at] for at in box[1]) for box, each in zip(named, values, strict=True)]
    numbers = list(map(float, re.findall(_NUMBER, re.sub(r"[a-zA-Z_.]{3,}\d*", "", cell))))
    return [None] if len(numbers) % 4 else [numbers[start : start + 4] for start in range(0, len(numbers), 4)]


def _records(cell: str) -> list[dict[str, str]]:
    return [dict(_KEYED_NUMBER.findall(each)) for each in re.findall(r"\{[^{}]*\}", cell)]


def _keys(header: Row) -> list[str]:
    """`BBox_X-Min` and `xmin` are one name. `box` stays where the bare name would be another's."""
    keys = (re.sub(r"^(bounding|bnd|b)box(?=.)", "box", re.sub(r"[\W_]", "", name.lower())) for name in header)
    return [key if re.fullmatch("box(es.*|[xywh]|width|height)?", key) else key.removeprefix("box") for key in keys]


def _places(keys: Sequence[str], spellings: str, taken: Sequence[int | None] = ()) -> list[int]:
    return [keys.index(word) for word in spellings.split("|") if word in keys and keys.index(word) not in taken]


def _named_box(keys: Sequence[str]) -> tuple[tuple[str, ...], tuple[int, ...]] | None:
    for formats, sides in _CONVENTIONS:
        if all(places := [_places(keys, side) for side in sides]):
            return formats, tuple(each[0] for each in places)
    return None


def _by_header(header: Row, rows: Sequence[Row], is_photo: Callable[[str], object]) -> BoxColumns | None:
    keys = _keys(header)
    if not (named := _named_box(keys) or _text_box(keys, rows)):
        return None
    formats, box = named
    others = [at for at in range(len(keys)) if at not in box]
    # A column of row numbers can match images that are named by numbers, so a name counts first.
    candidates = _places(keys, _IMAGE, box) or [at for at in others if any(is_photo(row[at]) for row in rows)]
    candidates += [at for at in others if any(extension(row[at]) in IMAGE_EXTENSIONS for row in rows[:20])]
    if not candidates:
        return None
    image = max(candidates, key=lambda at: any(is_photo(row[at]) for row in rows))
    # Beside a cell of several boxes, `labels` may be a list.
    likely = [at for at in others if at != image and len(box) == 4 and _ENDS_AS_CLASS.search(keys[at])]
    category = next(iter(_places(keys, _CLASS, (*box, image)) or likely), None)
    roles = {role: found[0] for role, words in _ROLES.items() if (found := _places(keys, words, (*box, image)))}
    return BoxColumns(image, box, formats, category, roles, header)


def _text_box(keys: Sequence[str], rows: Sequence[Row]) -> tuple[tuple[str, ...], tuple[int, ...]] | None:
    for at in _places(keys, _BOX_TEXT):
        if cell := next((row[at] for row in rows if any(boxes_in_text(row[at]))), None):
            named = _named_box(_keys(list(_records(cell)[0]))) if _records(cell) else None
            return named[0] if named else UNNAMED, (at,)
    return None


def _without_header(rows: Sequence[Row]) -> BoxColumns | None:
    """An image and four numbers, with the class after them as RetinaNet has it, or before them, or absent."""
    # Separators at the end of each line make empty columns.
    width = max(at + 1 for row in rows for at, cell in enumerate(row) if cell)
    if width not in _BARE_LAYOUTS or not _mostly([extension(row[0]) in IMAGE_EXTENSIONS for row in rows]):
        return None
    fitting = []
    for start, category in _BARE_LAYOUTS[width]:
        filled = [row for row in rows if any(row[start : start + 4])]
        boxes = [shapes.numbers(row[start : start + 4]) for row in filled]
        classes = {row[category] for row in filled} if category else set()
        numbered = shapes.numbers(classes)
        if _mostly(boxes) and all(number.is_integer() for number in numbered or ()):
            are_corners = _mostly([box[0] < box[2] and box[1] < box[3] for box in boxes if box], _NEARLY_ALL)
            fitting.append((numbered is not None, not are_corners, len(classes), start, category))
    if not fitting:
        return None
    _, may_be_sides, _, start, category = min(fitting)
    # Four numbers for each image may be any measures, or tags.
    if may_be_sides and len({row[0] for row in rows}) == len(rows):
        return None
    # SKU-110K adds the image's size.
    roles = {"image_width": 6, "image_height": 7} if width == 8 else {}
    formats = ("xyxy",) if category == 5 and not may_be_sides else UNNAMED
    return BoxColumns(0, tuple(range(start, start + 4)), formats, category, roles)


def _mostly(values: Sequence[object], share: float = _MOST) -> bool:
    return sum(map(bool, values)) >= share * len(values) > 0
