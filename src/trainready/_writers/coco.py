"""COCO, as pycocotools reads it: boxes, polygons, run-length masks, crowds and keypoints."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from trainready._annotations.objects import Objects
from trainready._findings import Finding
from trainready._writers.object_tree import ObjectTreeWriter, whole_parts, whole_points
from trainready._writers.tree import Held, Loss, Survey
from trainready._writers.tree_manifest import Tree, TreeManifest
from trainready._writers.writer import Contents

_DECIMALS = 3
_compact = json.JSONEncoder(separators=(",", ":")).encode


class CocoManifest(TreeManifest):
    kind = "trainready.coco"

    category_ids: list[int]
    """The id of each of `classes` in the annotation files."""

    def data_folders(self) -> list[str]:
        # A trainer opens only the images that the annotation file names.
        return []


class CocoWriter(ObjectTreeWriter):
    title = "COCO"
    name = "coco"
    manifest = CocoManifest
    losses = {
        **ObjectTreeWriter.losses,
        "oriented": Loss("info", "oriented box", "has no rotation: for {}, `bbox` is the hull of the corners."),
    }

    def category_id(self, category: int) -> int:
        """From 1 unless the source has its own, since detectors keep 0 for the background."""
        own = self.boxes.category_ids
        return own[category] if own and len(set(own)) == len(own) else category + 1

    def hold_objects(self, objects: Objects, sizes: np.ndarray, spans: list[range]) -> Iterator[Held]:
        sides = objects.boxes[:, 2:] - objects.boxes[:, :2]
        boxes = np.hstack([objects.boxes[:, :2], sides]).round(_DECIMALS).tolist()
        ids = {category: self.category_id(category) for category in np.unique(objects.categories).tolist()}
        for size, span in zip(sizes.tolist(), spans, strict=True):
            lines, posed = [], {}
            losses: list[str] = []
            for place in span:
                category = int(objects.categories[place])
                entry = {"category_id": ids[category], "bbox": boxes[place], "iscrowd": int(objects.is_crowd[place])}
                entry |= _outline(objects, place, size, losses)
                if (points := whole_points(objects.keypoints[place], 3)) is not None:
                    posed[category] = max(len(points), posed.get(category, 0))
                    entry |= _keypoints(points)
                elif objects.keypoints[place] is not None:
                    losses.append("broken_shape")
                if attributes := _attributes(objects, place):
                    entry["attributes"] = attributes
                lines.append(f"{_compact(entry)}\n")
            yield Held("".join(lines), losses, keypoints=list(posed.items()))

    def arrange(self, tree: Tree, survey: Survey, contents: Contents) -> tuple[dict[str, Any], list[Finding]]:
        classes = self.classes
        categories = [self._category(number, name, survey.keypoints.get(number)) for number, name in enumerate(classes)]
        posed = {self.category_id(number): points for number, points in survey.keypoints.items()}
        tree.add_folder("annotations")
        # pycocotools takes an annotation with the id 0 for no match.
        first_image, annotation_ids = 1, count(1)

        def images(split: str) -> Iterator[str]:
            for id, image in enumerate(survey.images(split), first_image):
                image.move(tree, split, split)
                width, height = image.held.size
                yield _compact({"id": id, "file_name": image.name, "width": width, "height": height})

        def annotations(split: str) -> Iterator[str]:
            for id, image in enumerate(survey.images(split), first_image):
                for line in (image.held.text or "").splitlines():
                    line = _with_keypoints(line, posed) if posed else line
                    yield f'{{"id":{next(annotation_ids)},"image_id":{id},{line[1:]}'

        for split in (split for split, rows in survey.rows.items() if rows):
            tree.add_folder(split)
            lists = {
                "categories": map(_compact, categories),
                "images": images(split),
                "annotations": annotations(split),
            }
            tree.write(f"annotations/instances_{split}.json", _document(lists))
            first_image += survey.rows[split]
        return {"classes": classes, "category_ids": [category["id"] for category in categories]}, []

    def _category(self, number: int, name: str, points: int | None) -> dict[str, Any]:
        category: dict[str, Any] = {"id": self.category_id(number), "name": name}
        if points:
            is_named = len(self.boxes.keypoint_names) == points
            category["keypoints"] = self.boxes.keypoint_names if is_named else list(map(str, range(points)))
            category["skeleton"] = [[a + 1, b + 1] for a, b in self.boxes.skeleton if max(a, b) < points]
        return category

    def note(self) -> str:
        return "Every split lists the same categories."


def _document(lists: dict[str, Iterable[str]]) -> Iterator[str]:
    """pycocotools copies `info` to a model's results, and fails without it."""
    yield '{"info":{"description":"Written by trainready"},"licenses":[]'
    for key, entries in lists.items():
        yield f',\n"{key}":['
        for place, entry in enumerate(entries):
            yield f"{',' * bool(place)}\n{entry}"
        yield "]"
    yield "}\n"


def _outline(objects: Objects, place: int, size: list[int], losses: list[str]) -> dict[str, Any]:
    """`segmentation` and `area`. The area is the mask's where there is one, as COCO's evaluation expects."""
    parts, area = whole_parts(polygons := objects.polygons[place]), float(objects.areas[place])
    if len(parts) < len(polygons or ()):
        losses.append("broken_shape")
    if (corners := whole_points(objects.obb[place], 2, 4)) is not None:
        losses.append("oriented")
        parts = parts or [corners]
    outline: Any = [part.round(_DECIMALS).ravel().tolist() for part in parts]
    if objects.rle[place]:
        outline = {"size": size[::-1], "counts": objects.rle[place]}
    if not 0 < area < np.inf:
        left, top, right, bottom = objects.boxes[place].tolist()
        area = sum(map(_enclosed, parts)) or (right - left) * (bottom - top)
        if objects.rle[place]:
            from pycocotools import mask

            area = float(mask.area(outline))
    return {"area": round(area, _DECIMALS), "segmentation": outline}


def _enclosed(points: np.ndarray) -> float:
    x, y = points.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _keypoints(points: np.ndarray) -> dict[str, Any]:
    rows = [(x, y, int(seen)) if seen > 0 else (0, 0, 0) for x, y, seen in points.round(_DECIMALS).tolist()]
    return {"keypoints": [number for row in rows for number in row], "num_keypoints": sum(row[2] > 0 for row in rows)}


def _with_keypoints(line: str, posed: dict[int, int]) -> str:
    """COCO's evaluation needs all of a category's keypoints in each of its objects, labelled or not."""
    entry = json.loads(line)
    if not (missing := 3 * posed.get(entry["category_id"], 0) - len(own := entry.get("keypoints", []))):
        return line
    return _compact({"num_keypoints": 0, **entry, "keypoints": own + [0] * missing})


def _attributes(objects: Objects, place: int) -> dict[str, Any]:
    attributes = dict(objects.attributes[place] or {})
    if objects.obb[place] is not None:
        # CVAT would rotate the hull by it.
        attributes.pop("rotation", None)
    marks = {"difficult": objects.is_difficult[place], "truncated": objects.is_truncated[place]}
    return attributes | {mark: True for mark, is_set in marks.items() if is_set}
