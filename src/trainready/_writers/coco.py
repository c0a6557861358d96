"""COCO, as pycocotools reads it: boxes, polygons, run-length masks, crowds and keypoints."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from trainready._annotations.objects import Objects
from trainready._annotations.shapes import box_areas, decode_runs, measure_polygons
from trainready._findings import Finding
from trainready._sources.annotations.coco import category_entry, document_text, keypoint_fields
from trainready._writers.object_tree import ObjectTreeWriter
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
        "obb": Loss("info", "object", "has no oriented boxes: for {}, `bbox` is the hull, and the corners a polygon."),
    }

    @property
    def category_ids(self) -> list[int]:
        """From 1 unless the source has its own, since detectors keep 0 for the background."""
        own = self.boxes.category_ids
        return list(own if len(set(own)) == len(self.classes) else range(1, len(self.classes) + 1))

    def hold_objects(self, objects: Objects, sizes: np.ndarray, spans: list[range]) -> Iterator[Held]:
        corners, ids = objects.boxes, self.category_ids
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(_DECIMALS).tolist()
        categories, areas = objects.categories.tolist(), box_areas(corners).tolist()
        for size, span in zip(sizes.tolist(), spans, strict=True):
            lines = []
            posed: dict[int, int] = {}
            for place in span:
                category = categories[place]
                entry = {"category_id": ids[category], "bbox": boxes[place], "iscrowd": int(objects.is_crowd[place])}
                entry |= _outline(objects, place, size, areas[place]) | _attributes(objects, place)
                if (points := objects.keypoints[place]) is not None:
                    posed[category] = max(len(points) // 3, posed.get(category, 0))
                    entry["keypoints"] = points.round(_DECIMALS).tolist()
                lines.append(f"{_compact(entry)}\n")
            losses = ["obb" for place in span if objects.obb[place] is not None]
            yield Held("".join(lines), losses, size, list(posed.items()))

    def arrange(self, tree: Tree, survey: Survey, contents: Contents) -> tuple[dict[str, Any], list[Finding]]:
        ids, names = self.category_ids, self.boxes.keypoint_names
        posed = {ids[category]: points for category, points in survey.keypoints.items()}
        categories = []
        for id, name in zip(ids, self.classes, strict=True):
            keypoints = names if len(names) == posed.get(id) else tuple(map(str, range(posed.get(id, 0))))
            categories.append(_compact(category_entry(id, name, keypoints, self.boxes.skeleton)))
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
                    if posed and (points := posed.get((entry := json.loads(line))["category_id"])):
                        line = _compact(entry | keypoint_fields(entry.get("keypoints", ()), points))
                    yield f'{{"id":{next(annotation_ids)},"image_id":{id},{line[1:]}'

        tree.add_folder("annotations")
        for split in (split for split, rows in survey.rows.items() if rows):
            tree.add_folder(split)
            lists = {"categories": iter(categories), "images": images(split), "annotations": annotations(split)}
            tree.write(f"annotations/instances_{split}.json", document_text(lists))
            first_image += survey.rows[split]
        return {"classes": self.classes, "category_ids": ids}, []

    def note(self) -> str:
        return "Every split lists the same categories."


def _outline(objects: Objects, place: int, size: list[int], box_area: float) -> dict[str, Any]:
    """`segmentation` and `area`. The area is the mask's where there is one, as COCO's evaluation expects."""
    runs, obb, area = objects.rle[place], objects.obb[place], float(objects.areas[place])
    parts = objects.polygons[place] or ([] if obb is None else [obb])
    if not 0 < area < np.inf:
        area = decode_runs(runs, size).sum() if runs else measure_polygons(parts).areas.sum() if parts else box_area
    polygons = [part.round(_DECIMALS).tolist() for part in parts]
    outline = {"size": size[::-1], "counts": runs} if runs else polygons
    return {"area": round(float(area), _DECIMALS), "segmentation": outline}


def _attributes(objects: Objects, place: int) -> dict[str, Any]:
    marks = {"difficult": objects.is_difficult[place], "truncated": objects.is_truncated[place]}
    attributes = (objects.attributes[place] or {}) | {mark: True for mark, is_set in marks.items() if is_set}
    # MMDetection and Detectron2 look for this one beside `iscrowd`.
    own = {"ignore": attributes.pop("ignore")} if "ignore" in attributes else {}
    return own | ({"attributes": attributes} if attributes else {})
