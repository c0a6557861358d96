"""Reads a detector's output in COCO's results form, and finds which images and classes its ids mean.

The form does not say: an `image_id` may be a file's name or an id of any one annotation file, and a `category_id` the
source's id or a position from 0 or from 1. Each reading is tried, and the one that fits the boxes is taken.
"""

import json
import math
import posixpath
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainready._annotations.columns import BoxColumns
from trainready._errors import TrainreadyError
from trainready._sources.annotations.json_stream import lists_in
from trainready._stages.boxes.annotated import NO_CLASS, Annotated, Boxes, overlaps
from trainready._text.phrases import counted

_FORM = 'Each is like {"image_id": "cat.jpg", "category_id": 1, "bbox": [x, y, width, height], "score": 0.9}.'
_LEAST_SCORE = 0.05
_SAMPLED_IMAGES = 500
_MOST_FILES = 100
_ABSENT = -1


class Predictions(NamedTuple):
    boxes: Boxes
    reading: str
    """How the ids were read, as a sentence."""
    unknown_images: list[str]


class _Parsed(NamedTuple):
    images: np.ndarray
    """Positions among `image_keys`."""
    image_keys: list[str]
    classes: np.ndarray
    class_keys: list[str]
    corners: np.ndarray
    scores: np.ndarray


def read_predictions(
    path: Path, root: Path, names: Sequence[str], sizes: np.ndarray, annotated: Annotated, columns: BoxColumns
) -> Predictions:
    """`names` are the images' paths, and `root` the folder in which the source's annotation files are looked for."""
    parsed, finder = _parse(path), _Finder(names)
    readings = {"name": parsed.image_keys}
    if all(key.isdigit() for key in parsed.image_keys):
        for file in _annotation_files(root) if columns.source_format == "COCO" else ():
            listed = _listed(file, "images", "file_name")
            name = file.relative_to(root).as_posix()
            readings[f"id in {name}"] = [
                posixpath.join(posixpath.dirname(name), listed[key]) if key in listed else ""
                for key in parsed.image_keys
            ]
    rows = {title: np.array([finder.row(key) for key in keys]) for title, keys in readings.items()}
    placed = {title: _placed(parsed, own, sizes) for title, own in rows.items() if (own != _ABSENT).any()}
    if not placed:
        raise TrainreadyError(
            f"predictions: no image_id in {path}, such as {parsed.image_keys[0][:100]!r}, names just one image of the "
            "dataset. Give each prediction its image's path as file_name, or add the list `images` of COCO's form."
        )
    pairs = {title: _matches(boxes, annotated.boxes) for title, boxes in placed.items()}
    best = max(pairs, key=lambda title: len(pairs[title]))
    for rival in (title for title in pairs if 2 * len(pairs[title]) >= len(pairs[best])):
        if ((rows[rival] != rows[best]) & (rows[rival] != _ABSENT)).any():
            raise TrainreadyError(
                f"predictions: an image_id in {path} may be the image's {best} or its {rival}, and the boxes fit "
                "both alike. Give each prediction its image's path as file_name."
            )
    meanings = _class_readings(parsed.class_keys, annotated, columns)
    meaning = max(meanings, key=lambda title: (meanings[title][pairs[best][:, 0]] == pairs[best][:, 1]).sum())
    boxes = placed[best]
    boxes.classes[:] = meanings[meaning][boxes.classes]
    unknown = [key for key, row in zip(parsed.image_keys, rows[best], strict=True) if row == _ABSENT]
    read = f"{counted(len(boxes), 'prediction')} with a score of {_LEAST_SCORE} or more"
    return Predictions(boxes, f"In {read}, image_id is the image's {best}, and category_id the {meaning}.", unknown)


def _parse(path: Path) -> _Parsed:
    """A list of predictions, or an object with such a list and the `images` and `categories` that it refers to."""
    images, classes, numbers, count = dict[str, int](), dict[str, int](), array("d"), 0
    try:
        with path.open("rb") as file:
            for key, items in lists_in(file, bare="annotations"):
                for count, item in enumerate(items if key in ("annotations", "predictions") else (), 1):
                    image, category, box, score = _fields(item, count)
                    if score >= _LEAST_SCORE:
                        places = images.setdefault(image, len(images)), classes.setdefault(category, len(classes))
                        numbers.extend((*places, *box, score))
        files, names = _listed(path, "images", "file_name"), _listed(path, "categories", "name")
    except (ValueError, RecursionError) as error:
        raise TrainreadyError(f"predictions: {path} is not a JSON list of predictions: {error}. {_FORM}") from error
    if not numbers:
        lack = f"none with a score of {_LEAST_SCORE} or more" if count else "no predictions"
        raise TrainreadyError(f"predictions: {path} holds {lack}. {_FORM}")
    table = np.array(numbers).reshape(-1, 7)
    if table[:, 2:6].max() <= 1:
        raise TrainreadyError(f"predictions: no bbox in {path} has a number over 1. Give them in pixels.")
    return _Parsed(
        table[:, 0].astype(int),
        [files.get(key, key) for key in images],
        table[:, 1].astype(int),
        [names.get(key, key) for key in classes],
        np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:6]]),
        table[:, 6].astype(np.float32),
    )


def _fields(item: Any, number: int) -> tuple[str, str, list[float], float]:
    try:
        box, score = [float(each) for each in item["bbox"]], float(item["score"])
        image = _key(item.get("file_name") or item["image_id"])
    except KeyError as error:
        raise ValueError(f"number {number} has no {error.args[0]}") from None
    except (TypeError, ValueError):
        raise ValueError(f"number {number} is {json.dumps(item)[:100]}") from None
    if isinstance(item["bbox"], str) or len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise ValueError(f"the bbox of number {number} is {json.dumps(item['bbox'])[:100]}")
    if not 0 <= score <= 1:
        raise ValueError(f"the score of number {number} is {score}, and must be from 0 to 1")
    return image, _key(item.get("category_id", "")), box, score


def _key(value: object) -> str:
    """Writers mix 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _listed(path: Path, name: str, field: str) -> dict[str, str]:
    """One field of each entry in a list of a COCO file, by id."""
    with suppress(OSError, ValueError, TypeError, KeyError), path.open("rb") as file:
        for key, items in lists_in(file):
            if key == name:
                return {_key(item["id"]): str(item[field]) for item in items}
    return {}


def _annotation_files(root: Path) -> Iterator[Path]:
    for pattern in ("*.json", "*/*.json", "*/*/*.json"):
        yield from sorted(root.glob(pattern))[:_MOST_FILES]


class _Finder:
    """Finds the one image that a name or a path means."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._by_stem: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            self._by_stem.setdefault(_plain(posixpath.splitext(posixpath.basename(name))[0]), []).append(row)
        self._by_stem.pop("", None)

    def row(self, key: str) -> int:
        *folders, name = key.replace("\\", "/").split("/")
        rows = self._by_stem.get(_plain(name)) or self._by_stem.get(_plain(posixpath.splitext(name)[0]), [])
        steps = Counter({row: len({*folders, name}.intersection(self._names[row].split("/"))) for row in rows})
        ranked = steps.most_common(2)
        return ranked[0][0] if len(ranked) == 1 or (ranked and ranked[0][1] > ranked[1][1]) else _ABSENT


def _plain(stem: str) -> str:
    """COCO's image 139 is 000000000139.jpg."""
    return stem.lstrip("0") or "0" if stem.isdigit() else stem


def _placed(parsed: _Parsed, rows: np.ndarray, sizes: np.ndarray) -> Boxes:
    own = rows[parsed.images]
    corners = (parsed.corners / np.tile(sizes[own].clip(1), 2)).clip(0, 1).astype(np.float32)
    order = np.lexsort((-parsed.scores, own))
    is_kept = (own != _ABSENT) & (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return Boxes(own, corners, parsed.classes, parsed.scores)[order[is_kept[order]]]


def _matches(predicted: Boxes, boxes: Boxes) -> np.ndarray:
    """For each box of some images that a prediction lies on: the class of the most confident such, and its own."""
    rows, pairs = np.unique(predicted.rows), [np.empty((0, 2), int)]
    for row in rows[:: len(rows) // _SAMPLED_IMAGES + 1]:
        found, own = predicted.of(row), boxes.of(row)
        lies_on = overlaps(found.corners, own.corners) >= 0.5
        pairs.append(np.column_stack([found.classes[lies_on.argmax(axis=0)], own.classes])[lies_on.any(axis=0)])
    return np.concatenate(pairs)


def _class_readings(keys: Sequence[str], annotated: Annotated, columns: BoxColumns) -> Mapping[str, np.ndarray]:
    """For each reading, the class that each key means. The likelier readings are first."""
    ids = annotated.class_ids.tolist()
    spellings: dict[str, Sequence[object]] = {
        "class's name": annotated.class_names,
        "source's id": [columns.category_ids[each] for each in ids if each < len(columns.category_ids)],
        "class's position from 0": ids,
        "class's position from 1": [each + 1 for each in ids],
    }
    readings = {}
    for title, spelt in spellings.items():
        places = {str(each).casefold(): place for place, each in enumerate(spelt)}
        readings[title] = np.array([places.get(key.casefold(), NO_CLASS) for key in keys])
    return readings
