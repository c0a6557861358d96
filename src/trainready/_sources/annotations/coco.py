"""Reads COCO's JSON: boxes, polygons, run-length masks and captions."""

import json
import posixpath
import re
from typing import Any

import numpy as np

from trainready._errors import DataError
from trainready._sources.annotations.sheet import MALFORMED_BOX, UNKNOWN_CLASS, Mention, Sheet, split_of_folder, stem
from trainready._sources.listing import Entry, Listing
from trainready._sources.splits import split_in_words
from trainready._text.phrases import GIB, byte_size

_MOST_BYTES = 2 * GIB
_HEAD_BYTES = 2**16
_START = re.compile(rb'^\W*"(info|licenses|images|annotations|categories|type)"|"(images|annotations)"\s*:\s*\[\s*\{')


def read_coco(listing: Listing, sheet: Sheet) -> None:
    """A file that gives objects to photos which already have some is left unread."""
    categories: dict[str, tuple[int, str]] = {}
    # Narrow files come before one that joins them, and instances before the keypoints of some of them.
    entries = sorted(listing.others.with_extension({".json"}), key=lambda e: ("instances" not in e.name, e.size))
    without_answers = []
    for entry in entries:
        if (document := _parse(listing, entry)) and document.get("annotations"):
            _enter_or_refuse(document, entry.name, sheet, categories)
        elif document:
            without_answers.append((document, entry.name))
        del document
    if sheet.objects:
        for document, name in without_answers:
            _enter_or_refuse(document, name, sheet, categories)
        _number_classes(sheet, categories)


def _enter_or_refuse(document: dict[str, Any], name: str, sheet: Sheet, categories: dict[str, tuple[int, str]]) -> None:
    try:
        _enter(document, name, sheet, categories)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"{name} is laid out as COCO, but an entry of it is not ({type(error).__name__}: {error}). "
            "Export it again, or move it out of the folder."
        ) from error


def _parse(listing: Listing, entry: Entry) -> dict[str, Any] | None:
    if not entry.readable:
        return None
    with listing.open(entry.name) as file:
        head = file.read(_HEAD_BYTES)
        if not _START.search(head.replace(b"\0", b"")):
            return None
        if entry.size > _MOST_BYTES:
            raise DataError(
                f"{entry.name} has {byte_size(entry.size)}, and at most {byte_size(_MOST_BYTES)} of COCO JSON is read "
                "from one file. Divide it into several."
            )
        try:
            document = json.loads(head + file.read(), object_hook=_with_compact_polygons)
        except (TypeError, ValueError, RecursionError):
            return None
    images = document.get("images") if isinstance(document, dict) else None
    if not images or not isinstance(images, list) or not isinstance(images[0], dict) or "id" not in images[0]:
        return None
    annotations = document.get("annotations") or []
    if not isinstance(annotations, list) or not all(isinstance(a, dict) and "image_id" in a for a in annotations[:1]):
        return None
    return document if "annotations" in document or "categories" in document else None


def _with_compact_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    """Python's floats would take four times the memory."""
    if (polygons := entry.get("segmentation")) and isinstance(polygons, list):
        nested = polygons if isinstance(polygons[0], list) else [polygons]
        entry["segmentation"] = [np.array(polygon, np.float64).ravel() for polygon in nested]
    return entry


def _enter(document: dict[str, Any], name: str, sheet: Sheet, categories: dict[str, tuple[int, str]]) -> None:
    annotations = document.get("annotations") or []
    has_captions = any("caption" in each for each in annotations[:100])
    has_objects = not annotations or any(each.get("bbox") or each.get("segmentation") for each in annotations)
    if not has_captions and not has_objects:
        return
    images = {str(image["id"]): image for image in document["images"]}
    references = {key: str(image.get("file_name") or image.get("coco_url") or key) for key, image in images.items()}
    split = split_in_words(stem(name))
    found = _photos(references, name, split, sheet)
    if not found or (has_objects and not sheet.objects.keys().isdisjoint(found.values())):
        return
    sheet.accounted.add(name)
    sheet.orphans += [references[key] for key in references if key not in found]
    sheet.orphans += sorted(
        {f"image {each['image_id']}" for each in annotations if str(each["image_id"]) not in images}
    )
    for key, photo in found.items():
        for side in ("width", "height"):
            if images[key].get(side):
                sheet.cells[side][photo] = round(float(images[key][side]))
        if split:
            sheet.splits.setdefault(photo, split)
        if has_objects:
            sheet.objects[photo] = []
    names = {}
    unnamed = ({"id": each["category_id"]} for each in annotations if each.get("category_id") is not None)
    for category in document.get("categories") or unnamed:
        names[str(category["id"])] = text = str(category.get("name", category["id"]))
        categories.setdefault(text, (int(category["id"]), str(category.get("supercategory"))))
    for each in annotations:
        if (position := found.get(str(each["image_id"]))) is None:
            continue
        if has_captions:
            sheet.cells["captions"].setdefault(position, []).append(str(each.get("caption") or ""))
        if has_objects:
            sheet.objects[position].append(_object(each, names))


def _photos(references: dict[str, str], name: str, split: str | None, sheet: Sheet) -> dict[str, int]:
    """The photo of each of a file's image ids that has one."""
    photos = sheet.photos(Mention(reference, name) for reference in references.values())
    # Where a split's file has a folder of its own, a bare name that is only found in another split's is missing.
    homes = {mention: split_of_folder(posixpath.dirname(sheet.names[photo])) for mention, photo in photos.items()}
    if split and 2 * list(homes.values()).count(split) > len(homes):
        for mention, home in homes.items():
            if home not in (split, None, split_of_folder(posixpath.dirname(mention.reference))):
                del photos[mention]
    mentions = {key: Mention(reference, name) for key, reference in references.items()}
    return {key: photos[mention] for key, mention in mentions.items() if mention in photos}


def _object(annotation: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Its `category` is a name until all files are read."""
    box, outline = annotation.get("bbox"), annotation.get("segmentation")
    entry = {"category": names.get(str(annotation.get("category_id")))}
    numbers = {"category_id": int, "area": float, "iscrowd": int}
    known: dict[str, Any] = {
        key: cast(annotation[key]) for key, cast in numbers.items() if annotation.get(key) is not None
    }
    if isinstance(outline, dict):
        # pycocotools is slow to import, and most files have no run-length mask.
        from pycocotools import mask

        outline = mask.frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline
        counts = outline["counts"]
        known["rle"] = counts.decode() if isinstance(counts, bytes) else counts
        box = box or mask.toBbox(outline).tolist()
    elif outline:
        known["segmentation"] = outline
        if not box and not any(len(polygon) % 2 for polygon in outline):
            points = np.concatenate(outline).reshape(-1, 2)
            box = [*points.min(0), *np.ptp(points, axis=0)]
    if annotation.get("keypoints"):
        known["keypoints"] = np.array(annotation["keypoints"], np.float64).ravel()
    is_box = isinstance(box, list) and len(box) == 4 and None not in box
    return entry | known | {"bbox": [float(value) for value in box or ()] if is_box else MALFORMED_BOX}


def _number_classes(sheet: Sheet, categories: dict[str, tuple[int, str]]) -> None:
    """From 0 without gaps, in the order of the files' own ids, which stay in `category_id`."""
    objects = [each for listed in sheet.objects.values() for each in listed]
    used = {each["category"] for each in objects}
    # Roboflow adds a category that only stands above the others.
    parents = {parent for name, (_, parent) in categories.items() if parent != name} - used
    classes = sorted(categories.keys() - parents, key=lambda name: (categories[name][0], name))
    numbers = {name: number for number, name in enumerate(classes)}
    for each in objects:
        each["category"] = numbers.get(each["category"], UNKNOWN_CLASS)
    sheet.declaration = {"format": "xywh", "frame": "stored", "origin": "COCO", "classes": classes}
