"""Reads the annotation files among loose images. Those with one file for each image are read here."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pyarrow as pa
import yaml

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._sources.annotations.coco import read_coco
from trainready._sources.annotations.sheet import MALFORMED_BOX, UNKNOWN_CLASS, Mention, Sheet, stem
from trainready._sources.listing import Entry, Listing, extension
from trainready._text.phrases import MIB
from trainready._text.yaml_text import load_yaml

_MOST_BYTES = 16 * MIB
"""A larger file is no annotation of one image, and is left unread."""
_SAMPLED_FILES = 200
_MOST_CLASSES = 100_000
_COORDINATES = re.compile(r"-?\d[\d.]*([\s,;]+-?\d[\d.]*){3}")
"""As in the labels of KITTI, DOTA and ICDAR."""
_LISTS_OF_CLASSES = ("classes.txt", "_darknet.labels", "labels.txt", "label_list.txt")


class AnnotationFiles(NamedTuple):
    columns: pa.Table
    """A row for each photo."""
    splits: list[str | None] | None
    """The split that each photo's annotation file is named for, if any is."""
    accounted: set[str]
    notes: list[Finding]


def read_annotations(listing: Listing, names: Sequence[str]) -> AnnotationFiles | None:
    """What COCO, VOC, YOLO and caption files say of the photos with these paths; None where there are none.

    Objects come from the first of those formats that has any. The files of a second are not `accounted` for.
    """
    if not listing.others.with_extension({".json", ".xml", ".txt"}):
        return None
    sheet = Sheet(names)
    read_coco(listing, sheet)
    if not sheet.objects:
        _read_voc(listing, sheet)
    _read_texts(listing, sheet)
    if not sheet.accounted or not (columns := sheet.columns()).num_columns:
        return None
    splits = [sheet.splits.get(row) for row in range(len(names))] if sheet.splits else None
    return AnnotationFiles(columns, splits, sheet.accounted, sheet.notes())


def _small_files(listing: Listing, *extensions: str) -> list[Entry]:
    return [
        entry for entry in listing.others.with_extension(extensions) if entry.readable and entry.size <= _MOST_BYTES
    ]


def _bytes_of(listing: Listing, name: str) -> bytes:
    with listing.open(name) as file:
        return file.read()


def _text_of(listing: Listing, name: str) -> str:
    try:
        return _bytes_of(listing, name).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{name} is not UTF-8 text. Save it as UTF-8, or move it out of the folder.") from error


def _numbers(words: Sequence[str | None]) -> list[float] | None:
    try:
        return [float((word or "").replace(",", ".")) for word in words]
    except ValueError:
        return None


def _photos_named_alike(sheet: Sheet, names: Sequence[str]) -> dict[str, int]:
    return {mention.file: photo for mention, photo in sheet.photos(Mention(name, name) for name in names).items()}


def _note_orphans(sheet: Sheet, names: Sequence[str]) -> None:
    """Of files that were not read, those that are named as no photo is. The rest are a second set of annotations."""
    orphans = [name for name in names if not sheet.has_photo_like(name)]
    sheet.accounted.update(orphans)
    sheet.orphans += map(stem, orphans)


def _read_voc(listing: Listing, sheet: Sheet) -> None:
    files = {}
    for entry in _small_files(listing, ".xml"):
        with suppress(ElementTree.ParseError, ValueError, LookupError):
            if (root := ElementTree.fromstring(_bytes_of(listing, entry.name))).tag == "annotation":
                size = _numbers([root.findtext("size/width"), root.findtext("size/height")])
                named = (root.findtext("filename") or stem(entry.name)).strip()
                files[entry.name] = named, size, [_voc_object(each) for each in root.iterfind("object")]
    # The name inside is often left from before the files were renamed, so a file's own name comes first.
    by_own_name = _photos_named_alike(sheet, list(files))
    inside = sheet.photos(Mention(named, name) for name, (named, *_) in files.items() if name not in by_own_name)
    for name, photo in [*by_own_name.items(), *((mention.file, photo) for mention, photo in inside.items())]:
        if photo not in sheet.objects:
            sheet.accounted.add(name)
            _, size, sheet.objects[photo] = files.pop(name)
            if size and all(0 < side < 2**31 for side in size):
                sheet.cells["width"][photo], sheet.cells["height"][photo] = map(round, size)
    if sheet.objects:
        _note_orphans(sheet, list(files))
        objects = [each for listed in sheet.objects.values() for each in listed]
        numbers = {name: number for number, name in enumerate(sorted({each["category"] for each in objects} - {""}))}
        for each in objects:
            each["category"] = numbers.get(each["category"], UNKNOWN_CLASS)
        sheet.declaration = {"format": "xywh", "frame": "stored", "origin": "Pascal VOC", "classes": list(numbers)}


def _voc_object(element: ElementTree.Element) -> dict[str, Any]:
    entry: dict[str, Any] = {"category": (element.findtext("name") or "").strip(), "bbox": MALFORMED_BOX}
    if corners := _numbers([element.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]):
        entry["bbox"] = [*corners[:2], corners[2] - corners[0], corners[3] - corners[1]]
    if polygon := _numbers([point.text for point in element.iterfind("polygon/*")]):
        entry["segmentation"] = [polygon]
    for mark in ("difficult", "truncated"):
        if (text := (element.findtext(mark) or "").strip()) in ("0", "1"):
            entry[mark] = int(text)
    return entry


def _read_texts(listing: Listing, sheet: Sheet) -> None:
    """Text files that are named as photos are: YOLO's lines of numbers, or captions. Any others are left unread."""
    names = [entry.name for entry in _small_files(listing, ".txt")]
    photos = _photos_named_alike(sheet, names)
    lines = list(islice(filter(None, (_first_line(listing, name) for name in photos)), _SAMPLED_FILES))
    if 2 * sum(map(_is_yolo, lines)) > len(lines):
        if not sheet.objects:
            sheet.accounted.update(_read_yolo(listing, sheet, photos), photos)
            # In a folder of labels, a text of another name has lost its photo, unless it is a list or a README.
            folders = set(map(posixpath.dirname, photos))
            others = (name for name in names if posixpath.dirname(name) in folders and name not in sheet.accounted)
            _note_orphans(sheet, [name for name in others if _is_yolo(_first_line(listing, name) or "0 0 0 0 0")])
    elif 2 * sum(bool(_COORDINATES.search(line)) for line in lines) < len(lines):
        _read_captions(listing, sheet, photos)


def _first_line(listing: Listing, name: str) -> str:
    """Only to tell the kind of file, in whatever encoding."""
    return _bytes_of(listing, name).replace(b"\0", b"").decode("utf-8-sig", "ignore").strip().partition("\n")[0]


def _is_yolo(line: str) -> bool:
    """A class, and then shares of the image's sides. Other tools write pixels there."""
    numbers = _numbers(line.split()) or []
    return len(numbers) >= 5 and max(numbers[1:5]) <= 2


def _read_captions(listing: Listing, sheet: Sheet, photos: dict[str, int]) -> None:
    """A few stray notes are no captions, and neither is text in another encoding than UTF-8."""
    homes = list(map(posixpath.dirname, sheet.names))
    beside = {name: photo for name, photo in photos.items() if posixpath.dirname(name) == homes[photo]}
    folders = set(map(posixpath.dirname, beside))
    if 2 * len(beside) >= sum(home in folders for home in homes):
        for name, photo in beside.items():
            with suppress(DataError):
                sheet.cells["text"][photo] = _text_of(listing, name).strip()
                sheet.accounted.add(name)


def _read_yolo(listing: Listing, sheet: Sheet, photos: dict[str, int]) -> list[str]:
    """Returns the files that name the classes."""
    classes, has_keypoints, sources = _yolo_classes(listing)
    for name, photo in photos.items():
        lines = (line.split() for line in _text_of(listing, name).splitlines())
        sheet.objects[photo] = [_yolo_object(_numbers(words), has_keypoints) for words in lines if words]
    objects = [each for listed in sheet.objects.values() for each in listed]
    classes = classes or [str(number) for number in range(max(each["category"] for each in objects) + 1)]
    for each in objects:
        if each["category"] >= len(classes):
            each["category"] = UNKNOWN_CLASS
    # Ultralytics turns a photo upright before it applies the boxes.
    sheet.declaration = {"format": "xywh_relative", "frame": "upright", "origin": "YOLO", "classes": classes}
    return sources


def _yolo_object(numbers: list[float] | None, has_keypoints: bool) -> dict[str, Any]:
    category, *rest = numbers or [float(UNKNOWN_CLASS)]
    is_class = category.is_integer() and 0 <= category < _MOST_CLASSES
    entry: dict[str, Any] = {"category": int(category) if is_class else UNKNOWN_CLASS, "bbox": MALFORMED_BOX}
    # A fifth number is a detector's confidence.
    if len(rest) in (4, 5) or (has_keypoints and len(rest) > 4):
        x, y, width, height = rest[:4]
        entry["bbox"] = [x - width / 2, y - height / 2, width, height]
        return entry | ({"keypoints": rest[4:]} if has_keypoints else {})
    if len(rest) >= 6 and len(rest) % 2 == 0:
        xs, ys = rest[::2], rest[1::2]
        entry |= {"bbox": [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)], "segmentation": [rest]}
    return entry


def _yolo_classes(listing: Listing) -> tuple[list[str], bool, list[str]]:
    """The names by id, whether the lines hold keypoints, and the files that say so. Paths in them are not followed."""
    found: dict[str, list[str]] = {}
    has_keypoints = False
    for entry in _small_files(listing, ".yaml", ".yml"):
        try:
            # Plain text throughout, so that a class called "no" or "007" keeps its name.
            config = load_yaml(_text_of(listing, entry.name), yaml.BaseLoader)
            names = config["names"]
            by_id = dict(enumerate(names)) if isinstance(names, list) else {int(k): v for k, v in names.items()}
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            continue
        if by_id and max(by_id) < _MOST_CLASSES:
            found[entry.name] = [str(by_id.get(number, number)) for number in range(max(by_id) + 1)]
            has_keypoints |= "kpt_shape" in config
    for entry in _small_files(listing, ".txt", ".names", ".labels"):
        if posixpath.basename(entry.name).lower() in _LISTS_OF_CLASSES or extension(entry.name) == ".names":
            found[entry.name] = [line.strip() for line in _text_of(listing, entry.name).splitlines() if line.strip()]
    first = next(iter(found.values()), [])
    return first, has_keypoints, [name for name, classes in found.items() if classes == first]
