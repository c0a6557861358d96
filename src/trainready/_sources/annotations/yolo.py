"""YOLO's text files, one for each image: boxes, polygons, oriented boxes and poses."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from trainready._findings import Choice, Finding, doubt
from trainready._sources.annotations import shapes
from trainready._sources.annotations.choices import leaving_out
from trainready._sources.annotations.collector import Collector, by_folder
from trainready._sources.annotations.sheet import MALFORMED_BOX, Category, Layer, Object, Page
from trainready._sources.annotations.yolo_classes import (
    ancestors,
    declared_folders,
    is_class_list,
    lists_by_folder,
    without_role,
)
from trainready._sources.annotations.yolo_config import MOST_CLASSES, YoloConfig
from trainready._sources.vocabulary import PREDICTION_WORDS, RUN_FOLDER, has_word, stem
from trainready._text.phrases import listed

ORIGIN = "YOLO"
_PREDICTIONS = re.compile(r"(^|/)predict\d*/labels$")
_OUTPUT_WORDS = frozenset({"runs", "exp", "predict", "detections", "results", "output", "outputs", "inference"})
_OBB = re.compile(r"(?<![a-z])(obb|dota)", re.IGNORECASE)
_IN_PIXELS = ("xyxy", "xywh", "cxcywh")
_SAMPLED_FILES = 200
_MOST_SHARE = 2
"""A sloppy box passes 1, and pixels pass this."""


class _Kind(NamedTuple):
    """How to take the lines of one dataset."""

    box_format: str | None
    """None for pixels whose convention is not known."""
    keypoints: tuple[int, int] | None = None
    """How many there are, and the numbers of each."""
    is_oriented: bool = False


def read(collector: Collector) -> None:
    folders = _label_folders(collector)
    if not folders:
        return
    lists = lists_by_folder(collector, list(folders))
    datasets = defaultdict(list)
    for folder in folders:
        # Two folders of labels for the same images may be of two kinds.
        datasets[tuple(each.file for each in lists[folder]), tuple(re.findall(r"[^/]*label[^/]*", folder))].append(
            folder
        )
    kinds: dict[str, _Kind] = {}
    for own in datasets.values():
        kinds |= dict.fromkeys(
            own, _kind(collector, [name for folder in own for name in folders[folder]], lists[own[0]])
        )

    def parse(name: str, content: bytes) -> Page:
        lines = (line.split() for line in content.decode("utf-8-sig").splitlines())
        return Page([_object(words, kinds[posixpath.dirname(name)]) for words in lines if words and words[0][0] != "#"])

    # Ultralytics rotates a photo upright before it applies the boxes.
    layers = collector.read_folders(ORIGIN, folders, _is_yolo, parse, frame="upright")
    for folder, layer in layers.items():
        layer.unit = shapes.unit_of(kinds[folder].box_format or "xyxy")
        layer.box_formats = () if kinds[folder].box_format else _IN_PIXELS
    if layers:
        for own in datasets.values():
            _declare_classes(collector, [layers[folder] for folder in own], lists[own[0]])
        _doubt_unlisted(collector, layers, lists)
        _add_background(collector, layers, lists)


def _label_folders(collector: Collector) -> dict[str, list[str]]:
    names = [name for name in collector.files(".txt") if not is_class_list(name) or collector.photos.with_stem(name)]
    folders = collector.folders(names, _is_yolo)
    folders = {folder: files for folder, files in folders.items() if not _end_in_classes(collector.sample(files))}
    if not collector.settings.annotation_files:
        for folder in [folder for folder, files in folders.items() if _are_predictions(collector, folder, files)]:
            collector.set_aside(folders.pop(folder), "a model's predictions")
    if any(map(collector.named_as_photos, folders.values())):
        # Blank files are those of images with no objects.
        others = by_folder(collector.files(".txt")).items()
        folders |= {
            folder: named
            for folder, files in others
            if folder not in folders and (named := collector.named_as_photos(files)) and not collector.sample(named)
        }
        return folders
    return {}


def _rows(heads: Sequence[str]) -> list[list[float]]:
    """The numbers after the class, of a few lines of each file."""
    lines = (shapes.numbers(line.split()) for head in heads for line in head.splitlines()[:10])
    return [line[1:] for line in lines if line and len(line) >= 5 and line[0].is_integer()]


def _is_yolo(head: str) -> bool:
    """A class and then shares of the image's sides, or a class and a box in pixels."""
    return any(max(row[:4]) <= _MOST_SHARE or len(row) == 4 for row in _rows([head])[:1])


def _end_in_classes(heads: Sequence[str]) -> bool:
    """Whether lines of pixels have their class last, which is not YOLO's order."""
    lines = [line for head in heads if (line := shapes.numbers(head.partition("\n")[0].split()))]
    in_pixels = [line for line in lines if len(line) == 5 and max(line[1:]) > _MOST_SHARE]
    firsts, lasts = [line[0] for line in in_pixels], [line[-1] for line in in_pixels]
    return 2 * len(in_pixels) > len(lines) and (max(lasts) <= _MOST_SHARE or len(set(firsts)) > 2 * len(set(lasts)))


def _are_predictions(collector: Collector, folder: str, files: Sequence[str]) -> bool:
    if RUN_FOLDER.match(f"{folder}/") or _PREDICTIONS.search(folder):
        return True
    is_named_so = has_word(folder, PREDICTION_WORDS | _OUTPUT_WORDS)
    return is_named_so and all(len(row) % 2 and 0 <= row[-1] <= 1 for row in _rows(collector.sample(files)))


def _kind(collector: Collector, files: Sequence[str], lists: Sequence[YoloConfig]) -> _Kind:
    rows = _rows(collector.sample(files, _SAMPLED_FILES))
    are_pixels = 2 * sum(max(row[:4]) > _MOST_SHARE for row in rows) > len(rows)
    kind = _Kind(collector.settings.box_format or (None if are_pixels else "cxcywh_relative"))
    if shape := next((each.kpt_shape for each in lists if each.kpt_shape), None):
        return kind._replace(keypoints=shape)
    if not collector.settings.box_format and _have_no_confidence(rows, are_pixels):
        message = f"The lines of {files[0]} and similar files have five numbers after the class, and one is neither "
        message += "part of a box nor a confidence. It may be an angle, or a track's id."
        choices = [
            Choice(
                f"the first four are an upright box, as {name}, and the fifth is not needed", (f"box_format={name}",)
            )
            for name in ([kind.box_format] if kind.box_format else _IN_PIXELS)
        ]
        remedy = "Write an oriented box as its four corners, and put a track's id last."
        collector.findings.append(doubt(message, remedy, choices, files[:1]))
    if task := next((each.task for each in lists if each.task in ("segment", "obb")), None):
        return kind._replace(is_oriented=task == "obb")
    lengths = [len(row) for row in rows]
    usual = max(set(lengths), key=lengths.count, default=0)
    if usual < 7 or lengths.count(usual) < 0.9 * len(rows):
        return kind
    lines = np.array([row for row in rows if len(row) == usual])
    if usual == 8 and _are_oriented(lines, any(_OBB.search(name) for name in [files[0], *(e.file for e in lists)])):
        return kind._replace(is_oriented=True)
    if shape := _keypoints_shown(lines):
        message = (
            f"The lines of {files[0]} and similar files are read as a box and {shape[0]} keypoints: no file says so."
        )
        remedy = "If that is wrong, or to give their flip order, put kpt_shape and flip_idx in a data.yaml."
        collector.findings.append(Finding("layout", "info", len(files), message, remedy))
    return kind._replace(keypoints=shape)


def _have_no_confidence(rows: Sequence[Sequence[float]], are_pixels: bool) -> bool:
    """Whether most lines have a number more than a box, which is no share at their end, or an id at their start."""
    longer = [row for row in rows if len(row) == 5]
    starts_with_id = not are_pixels and all(row[0].is_integer() for row in longer)
    return 2 * len(longer) > len(rows) and (starts_with_id or not all(0 <= row[4] <= 1 for row in longer))


def _are_oriented(lines: np.ndarray, is_named_so: bool) -> bool:
    """In shares of an oblong image, a rotated rectangle is a parallelogram. Upright ones may as well be polygons."""
    a, b, c, d = lines.reshape(-1, 4, 2).transpose(1, 0, 2)
    is_parallelogram = np.abs(a + c - b - d).max(axis=1) <= 0.02 * np.abs(a - c).max(axis=1) + 0.002
    is_rotated = np.abs(a - b).min(axis=1) > 0.002
    return is_named_so or bool(is_parallelogram.mean() >= 0.8 and (is_parallelogram & is_rotated).any())


def _keypoints_shown(lines: np.ndarray) -> tuple[int, int] | None:
    """The shape of the keypoints, where lines of one length are poses and no polygons."""
    extra = lines.shape[1] - 4
    if (
        extra % 3 == 0
        and np.isin(marks := lines[:, 6::3], (0, 1, 2)).all()
        and (extra % 2 or marks.max() == 2 or extra > 6)
    ):
        return extra // 3, 3
    if extra % 2:
        return None
    points = lines.reshape(len(lines), -1, 2)
    centres, sizes = points[:, :1], points[:, 1:2]
    is_inside = (np.abs(points - centres) <= 0.6 * sizes).all(axis=2) | (points <= 0).all(axis=2)
    is_box_in_image = (np.abs(centres - 0.5) + sizes / 2 <= 0.52).all(axis=(1, 2))
    if is_inside[:, 2:].mean() < 0.9 or is_box_in_image.mean() < 0.9:
        return None
    # A small polygon passes those tests too. But its second point lies among the others, and its edges don't cross.
    return (extra // 2, 2) if (~is_inside[:, 1] | _cross_themselves(points[:, :24])).mean() > 0.5 else None


def _cross_themselves(polygons: np.ndarray) -> np.ndarray:
    def side(start: int, point: int) -> np.ndarray:
        edge, offset = polygons[:, start + 1] - polygons[:, start], polygons[:, point] - polygons[:, start]
        return np.asarray(edge[:, 0] * offset[:, 1] - edge[:, 1] * offset[:, 0])

    edges = combinations(range(polygons.shape[1] - 1), 2)
    return np.any([(side(a, b) * side(a, b + 1) < 0) & (side(b, a) * side(b, a + 1) < 0) for a, b in edges], axis=0)


def _object(words: Sequence[str], kind: _Kind) -> Object:
    category, *rest = shapes.numbers(words) or [-1.0]
    is_class = category.is_integer() and 0 <= category < MOST_CLASSES
    entry: Object = {"category": int(category) if is_class else None, "bbox": MALFORMED_BOX}
    # A fifth number is a detector's confidence.
    if len(rest) in (4, 5) or (kind.keypoints and len(rest) > 4):
        entry["bbox"] = shapes.box(rest[:4], kind.box_format or "xywh")
        return entry | ({"keypoints": _triples(rest[4:], *kind.keypoints)} if kind.keypoints and rest[4:] else {})
    if kind.is_oriented and len(rest) == 8:
        return entry | shapes.oriented(rest)
    return entry | shapes.polygon(rest) if len(rest) >= 6 and len(rest) % 2 == 0 else entry


def _triples(values: list[float], count: int, width: int) -> list[float]:
    """A row of the wrong length stays as it is, to be found by the checks."""
    if width == 3 or len(values) != 2 * count:
        return values
    pairs = zip(values[::2], values[1::2], strict=True)
    return [number for x, y in pairs for number in ((0.0, 0.0, 0.0) if min(x, y) < 0 or x == y == 0 else (x, y, 2.0))]


def _declare_classes(collector: Collector, layers: Sequence[Layer], lists: Sequence[YoloConfig]) -> None:
    used = sorted({key for layer in layers for key in layer.codes if isinstance(key, int)})
    named = [each for each in lists if any(name != str(number) for number, name in enumerate(each.names))]
    readings: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
    for each in named:
        readings[tuple(each.names[number] if number < len(each.names) else None for number in used)].append(each.file)
    # A list that is too short for the labels is not theirs, if another is long enough.
    readings = {names: files for names, files in readings.items() if None not in names} or readings
    if len(readings) > 1:
        rivals = [each.file for each in named]
        choices = [
            leaving_out(
                f"{files[0]} names the classes", [name for name in rivals if name not in files], collector.settings
            )
            for files in readings.values()
        ]
        differing = listed(files[0] for files in readings.values())
        message = f"{differing} give different names to the classes of {layers[0].glob}."
        collector.findings.append(doubt(message, "Say which list is theirs.", choices, rivals))
    chosen = next(iter(readings.values()), [None])[0]
    names = next((each.names for each in lists if each.names and chosen in (each.file, None)), ())
    names = names or tuple(map(str, range(used[-1] + 1 if used else 0)))
    categories: dict[Any, Category] = {number: Category(name, number) for number, name in enumerate(names)}
    for layer in layers:
        layer.categories = categories
        layer.files.update(each.file for each in lists)
        for each in reversed(lists):
            declared = {"flip_order": each.flip_idx, "keypoint_names": each.kpt_names}
            layer.declared |= {key: list(value) for key, value in declared.items() if value and each.kpt_shape}


def _doubt_unlisted(collector: Collector, layers: Mapping[str, Layer], lists: Mapping[str, list[YoloConfig]]) -> None:
    others = [own[0].file for own in lists.values() if own]
    if others and (unlisted := [layer.glob for folder, layer in layers.items() if layer.codes and not lists[folder]]):
        message = f"No list names the classes of {listed(unlisted, 3)}, and {others[0]} lies with other labels."
        collector.findings.append(doubt(message, "Put their own classes.txt, or a copy of that list, beside them."))


def _add_background(collector: Collector, layers: Mapping[str, Layer], lists: Mapping[str, list[YoloConfig]]) -> None:
    """An image with no label file has no objects, if others in its folder, or in its split's, have label files."""
    names = collector.photos.names
    folders = list(map(posixpath.dirname, names))
    declared = {
        path for each in {e.file: e for own in lists.values() for e in own}.values() for path in declared_folders(each)
    }
    homes = {
        folder: next((path for path in map(without_role, ancestors(folder)) if path in declared), folder)
        for folder in set(folders)
    }
    labelled = {photo: layer for layer in layers.values() for photo in layer.photos}
    by_home = {homes[folders[photo]]: layer for photo, layer in labelled.items()}
    # A label file that is damaged, or that fits two photos, leaves them unknown.
    unread = [name for finding in collector.findings if finding.stops for name in finding.examples]
    unread += [name for name in collector.files(".txt") if "label" in name.lower()]
    unknown = {photo for leaf in set(map(posixpath.basename, unread)) for photo in collector.photos.with_stem(leaf)}
    orphans = {layer: set(layer.orphans) for layer in layers.values()}
    for photo, folder in enumerate(folders):
        layer = None if photo in labelled or photo in unknown else by_home.get(homes[folder])
        if layer and stem(names[photo]) not in orphans[layer]:
            layer.background.add(photo)


def label_line(category: int, numbers: Sequence[float]) -> str:
    """`numbers` are shares of the image's sides: a box by its centre and then any keypoints, or a polygon's points."""
    return ("%d" + " %.6f" * len(numbers) + "\n") % (category, *numbers)
