"""KITTI's object labels: a text file for each image, with a class and fourteen numbers on each line."""

import json
import re

from trainready._sources.annotations import shapes
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.sheet import Object, Page
from trainready._sources.vocabulary import stem

ORIGIN = "KITTI"
_LINE = re.compile(r"([^\W\d_][^:,;]*?)((?:[ \t]+[-+]?[\d.]+(?:[eE][-+]?\d+)?){14,15})")
_CAMERA = re.compile(r"(?:^|/)label_(\d)/[^/]*$")
_NOT_LABELLED = "DontCare"
"""A region whose objects have no boxes."""


def read(collector: Collector) -> None:
    folders = collector.folders(collector.files(".txt"), _recognises)
    # A detector's results add a score. So do some exporters, so it counts only beside labels that have none.
    scored = [folder for folder, files in folders.items() if all(map(_has_score, collector.sample(files)))]
    if len(scored) < len(folders) and not collector.settings.annotation_files:
        for folder in scored:
            collector.set_aside(folders.pop(folder), "a model's predictions")
    collector.read_folders(ORIGIN, folders, _recognises, _page)


def _recognises(head: str) -> re.Match[str] | None:
    return _LINE.fullmatch(head.strip().partition("\n")[0].strip()[:1000])


def _has_score(head: str) -> bool:
    return bool((line := _recognises(head)) and len(line[2].split()) == 15)


def _page(name: str, content: bytes) -> Page:
    lines = enumerate(map(str.strip, content.decode("utf-8-sig").splitlines()), 1)
    # Each camera has a folder of images with the same names, and label_2 is for image_2.
    camera = _CAMERA.search(name)
    return Page([_object(line, n) for n, line in lines if line], reference=camera and f"image_{camera[1]}/{stem(name)}")


def _object(line: str, number: int) -> Object:
    if not (match := _LINE.fullmatch(line[:1000])) or not (values := shapes.numbers(match[2].split())):
        raise ValueError(f"line {number} is not a class and 14 numbers")
    entry: Object = {"category": match[1], "bbox": shapes.box(values[3:7], "xyxy")}
    if match[1] == _NOT_LABELLED:
        return entry | {"iscrowd": 1}
    attributes: dict[str, object] = {"truncation": values[0], "occluded": int(values[1])}
    # Exports of plain boxes leave the rest at 0 or at -1.
    if max(values[7:10]) > 0:
        attributes |= {
            "alpha": values[2],
            "dimensions": values[7:10],
            "location": values[10:13],
            "rotation_y": values[13],
        }
    return entry | {"iscrowd": 0, "truncated": int(values[0] > 0), "attributes": json.dumps(attributes)}
