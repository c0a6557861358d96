"""DOTA's oriented boxes: a text file for each image, with four corners, a class and a difficulty on each line."""

import re

from trainready._sources.annotations import shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.sheet import Object, Page

ORIGIN = "DOTA"
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_DIFFICULTIES = ("0", "1", "2")
"""Tiling tools give 2 to an object that a tile cuts."""


def read(collector: Collector) -> None:
    collector.read_folders(ORIGIN, collector.folders(collector.files(".txt"), _recognises), _recognises, _page)


def _recognises(head: str) -> bool:
    words = head.strip().partition("\n")[0].split()
    if len(words) < 9 or not (corners := shapes.numbers(words[:8])):
        return bool(_HEADER.match(head.strip()))
    # A line of nothing but numbers may be a YOLO polygon, which is in shares of the image.
    is_numbered = len(words) == 10 and words[8].isdecimal() and words[9] in _DIFFICULTIES and max(corners[1:]) > 2
    return is_numbered or shapes.numbers(words[8:9]) is None


def _page(_: str, content: bytes) -> Page:
    lines = enumerate(map(str.strip, content.decode("utf-8-sig").splitlines()), 1)
    return Page([_object(line.split(), number) for number, line in lines if line and not _HEADER.match(line)])


def _object(words: list[str], number: int) -> Object:
    if len(words) < 9 or not (corners := shapes.numbers(words[:8])):
        raise ValueError(f"line {number} is not 8 numbers and a class")
    is_rated = len(words) > 9 and words[-1] in _DIFFICULTIES
    entry = shapes.oriented(corners) | {"category": " ".join(words[8 : -1 if is_rated else None])}
    return entry | ({"difficult": int(words[-1] != "0")} if is_rated else {})
