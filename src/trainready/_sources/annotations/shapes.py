"""Builds an object's geometry from the numbers in a file."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from trainready._sources.annotations.sheet import MALFORMED_BOX, Object


def numbers(words: Iterable[Any]) -> list[float] | None:
    """None unless all are numbers. Text may have decimal commas."""
    try:
        return [float(word.replace(",", ".") if isinstance(word, str) else word) for word in words]
    except (TypeError, ValueError, OverflowError):
        return None


def box(four: Sequence[float] | None, box_format: str) -> list[float]:
    """As x, y, width and height, in the unit that it has."""
    if four is None or len(four) != 4:
        return MALFORMED_BOX
    a, b, c, d = four
    match box_format.removesuffix("_relative"):
        case "xyxy":
            return [a, b, c - a, d - b]
        case "cxcywh":
            return [a - c / 2, b - d / 2, c, d]
        case "yxyx":
            return [b, a, d - b, c - a]
    return [a, b, c, d]


def unit_of(box_format: str) -> str:
    return "relative" if box_format.endswith("_relative") else "pixels"


def hull(points: Sequence[float] | None) -> list[float]:
    """The box around x, y, x, y and so on."""
    if not points or len(points) % 2:
        return MALFORMED_BOX
    xs, ys = points[::2], points[1::2]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def polygon(points: Sequence[float] | None) -> Object:
    return {"bbox": hull(points), "segmentation": [points]} if points else {"bbox": MALFORMED_BOX}


def oriented(corners: Sequence[float] | None) -> Object:
    return {"bbox": hull(corners), "obb": corners} if corners and len(corners) == 8 else {"bbox": MALFORMED_BOX}


def rotated(bbox: Sequence[float], degrees: float, pivot: Sequence[float] | None = None) -> Object:
    """A box in pixels, rotated clockwise about `pivot` or else its centre."""
    if not degrees % 360 or not math.isfinite(degrees):
        return {"bbox": bbox}
    left, top, width, height = bbox
    cx, cy = pivot or (left + width / 2, top + height / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = []
    for x, y in ((left, top), (left + width, top), (left + width, top + height), (left, top + height)):
        corners += [cx + (x - cx) * cos - (y - cy) * sin, cy + (x - cx) * sin + (y - cy) * cos]
    return oriented([round(number, 6) for number in corners])
