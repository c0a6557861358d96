"""YOLO, as Ultralytics reads it: boxes, polygons, oriented boxes or poses."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import yaml

from trainready._annotations.objects import Objects
from trainready._errors import SettingsError
from trainready._findings import Choice, Finding
from trainready._writers.object_tree import ObjectTreeWriter, whole_parts, whole_points
from trainready._writers.outlines import joined, traced
from trainready._writers.tree import Held, Loss, StagedImage, Survey
from trainready._writers.tree_manifest import Tree, TreeManifest
from trainready._writers.writer import Contents

_NEEDS = {"pose": "keypoints", "obb": "oriented boxes", "segment": "polygons or run-length masks"}
_LEAST_SIDE = 10
_ONE_KIND = "YOLO's labels hold one kind of shape."


def _for_task(task: str, model: str) -> tuple[Choice, ...]:
    return (Choice(f"you train {model}", (f"yolo_task={task}",)),)


class YoloManifest(TreeManifest):
    kind = "trainready.yolo"

    task: str

    def data_folders(self) -> list[str]:
        return [f"{top}/{name}" for top in ("images", "labels") for name, split in self.splits.items() if split.rows]


class YoloWriter(ObjectTreeWriter):
    title = "YOLO"
    name = "yolo"
    manifest = YoloManifest
    losses = {
        **ObjectTreeWriter.losses,
        "crowd": Loss("info", "crowd region", "leaves out {}, since YOLO would take each for one object."),
        "only_crowds": Loss("info", "image", "leaves out {} with nothing but crowds, which would become background."),
        "too_small": Loss("info", "image", f"leaves out {{}} under {_LEAST_SIDE} px, which Ultralytics calls corrupt."),
        "run_lengths": Loss("info", "run-length mask", "has an outline, traced to within a pixel, in place of {}."),
        "parts": Loss("info", "object", "joins the parts of {} by lines of no width, since YOLO has one polygon each."),
        "box_as_polygon": Loss(
            "warn",
            "object",
            "has a rectangle for {} with no outline. A detector reads the same box; a segmenter learns the rectangle.",
            "Outline them in the source, or leave their images out in edits.",
            _for_task("detect", "a detector"),
        ),
        "cut_corners": Loss(
            "info", "oriented box", "cuts {} to the image, since Ultralytics refuses one that far out."
        ),
        "hidden_keypoint": Loss("info", "keypoint", "marks {} outside the image as not labelled."),
        "outlines": Loss("info", "object", "lacks the outline of {}.", _ONE_KIND, _for_task("segment", "a segmenter")),
        "oriented": Loss(
            "info", "object", "lacks the rotation of {}.", _ONE_KIND, _for_task("obb", "a model of oriented boxes")
        ),
        "keypoints": Loss("info", "object", "lacks the keypoints of {}.", _ONE_KIND, _for_task("pose", "a pose model")),
        "attributes": Loss("info", "object", "has no place for the attributes of {}, such as `difficult`."),
    }
    label_cache = "labels/{}.cache"

    @cached_property
    def task(self) -> str:
        boxes = self.boxes
        has = {"pose": boxes.keypoints, "obb": boxes.obb, "segment": boxes.polygons or boxes.rle, "detect": True}
        task: str = self.settings["yolo_task"] or next(task for task in has if has[task])
        if not has[task]:
            raise SettingsError(f"yolo_task: {task} needs {_NEEDS[task]}, and this dataset has none. Remove it.")
        return task

    def require_fit(self, classes: list[str]) -> None:
        super().require_fit(classes)
        assert self.task

    def resolved_settings(self) -> dict[str, Any]:
        return {"yolo_task": self.task}

    def name_scope(self, image: StagedImage) -> str:
        # a.jpg and a.png would share a label file.
        return ""

    def hold_objects(self, objects: Objects, sizes: np.ndarray, spans: list[range]) -> Iterator[Held]:
        corners = (objects.boxes / np.tile(sizes[objects.rows], 2)).clip(0, 1)
        centred = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]).tolist()
        categories, is_crowd = objects.categories.tolist(), objects.is_crowd.tolist()
        is_marked = (objects.is_difficult | objects.is_truncated | objects.attributes.astype(bool)).tolist()
        shapes = {
            "segment": ("outlines", (objects.polygons, objects.rle)),
            "obb": ("oriented", (objects.obb,)),
            "pose": ("keypoints", (objects.keypoints,)),
        }
        unheld = [(loss, kinds) for task, (loss, kinds) in shapes.items() if task != self.task]
        unheld = [(loss, kinds) for loss, kinds in unheld if any(item is not None for kind in kinds for item in kind)]
        for size, span in zip(sizes, spans, strict=True):
            lines, losses, posed = [], [], {}
            for place in span:
                if is_crowd[place]:
                    losses.append("crowd")
                    continue
                numbers = centred[place]
                if self.task == "segment":
                    numbers = _outline(objects, place, corners[place], size, losses)
                elif self.task == "obb":
                    numbers = _oriented(objects.obb[place], corners[place], size, losses)
                elif self.task == "pose" and (points := _keypoints(objects.keypoints[place], size, losses)):
                    numbers = numbers + points
                    posed[categories[place]] = max(len(points) // 3, posed.get(categories[place], 0))
                losses += [loss for loss, kinds in unheld if any(kind[place] is not None for kind in kinds)]
                losses += ["attributes"] * is_marked[place]
                lines.append(label_line(categories[place], numbers))
            if span and not lines:
                yield Held(None, ["only_crowds"])
            elif min(size) < _LEAST_SIDE:
                yield Held(None, ["too_small"])
            else:
                yield Held("".join(lines), losses, keypoints=list(posed.items()))

    def arrange(self, tree: Tree, survey: Survey, contents: Contents) -> tuple[dict[str, Any], list[Finding]]:
        points = max(survey.keypoints.values(), default=len(self.boxes.keypoint_names) or 1) * (self.task == "pose")
        splits = [split for split, rows in survey.rows.items() if rows]
        for split in splits:
            tree.add_folder(f"images/{split}")
            tree.add_folder(f"labels/{split}")
            for image in survey.images(split):
                image.move(tree, split, f"images/{split}")
                lines = (image.held.text or "").splitlines(keepends=True)
                if points:
                    lines = [f"{line[:-1]}{' 0' * (4 + 3 * points - line.count(' '))}\n" for line in lines]
                tree.write(f"labels/{split}/{posixpath.splitext(image.name)[0]}.txt", ["".join(lines)])
        classes, roles = self.classes, _roles(next(iter(survey.rows)), splits)
        folders = {role: f"images/{split}" for role, split in roles.items()}
        names, flips = (
            each if len(each) == points else () for each in (self.boxes.keypoint_names, self.boxes.flip_order)
        )
        tree.write("data.yaml", [data_yaml(folders, self.task, classes, points, list(names), list(flips))])
        return {"classes": classes, "task": self.task}, list(_validation_findings(roles))

    def note(self) -> str:
        return f"The labels are for Ultralytics' `{self.task}` task."


def label_line(category: int, numbers: list[float]) -> str:
    return ("%d" + " %.6f" * len(numbers) + "\n") % (category, *numbers)


def data_yaml(
    folders: dict[str, str], task: str, classes: list[str], points: int, names: list[str], flip_order: list[int]
) -> str:
    """It has no `path`, so Ultralytics looks for the folders beside the file, wherever that is."""
    config: dict[str, Any] = {**folders, "task": task, "nc": len(classes), "names": dict(enumerate(classes))}
    if points:
        config["kpt_shape"] = [points, 3]
        config |= {"flip_idx": flip_order} if flip_order else {}
        config |= {"kpt_names": {category: list(names) for category in config["names"]}} if names else {}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=2**20)


def _outline(objects: Objects, place: int, box: np.ndarray, size: np.ndarray, losses: list[str]) -> list[float]:
    parts = whole_parts(polygons := objects.polygons[place])
    if len(parts) < len(polygons or ()):
        losses.append("broken_shape")
    if len(parts) > 1:
        losses.append("parts")
    if not parts and objects.rle[place] and (parts := traced(objects.rle[place], size)):
        losses.append("run_lengths")
    if not parts:
        losses.append("box_as_polygon")
    numbers: list[float] = ((joined(parts) / size).clip(0, 1).ravel() if parts else _rectangle(box)).tolist()
    return numbers


def _oriented(obb: np.ndarray | None, box: np.ndarray, size: np.ndarray, losses: list[str]) -> list[float]:
    corners = whole_points(obb, 2, 4)
    if corners is None:
        losses += ["broken_shape"] * (obb is not None)
        return list(_rectangle(box))
    corners = corners / size
    # Ultralytics takes corners past the edge, as long as their hull has its centre in the image and is no larger.
    centre, sides = (corners.min(axis=0) + corners.max(axis=0)) / 2, np.ptp(corners, axis=0)
    if centre.min() < 0 or max(*centre, *sides) > 1:
        losses.append("cut_corners")
        corners = corners.clip(0, 1)
    return list(corners.ravel())


def _keypoints(keypoints: np.ndarray | None, size: np.ndarray, losses: list[str]) -> list[float]:
    points = whole_points(keypoints, 3)
    if points is None:
        losses += ["broken_shape"] * (keypoints is not None)
        return []
    points = points / [*size, 1]
    is_outside = ((points[:, :2] < 0) | (points[:, :2] > 1)).any(axis=1)
    losses += ["hidden_keypoint"] * int((is_outside & (points[:, 2] > 0)).sum())
    points[is_outside | (points[:, 2] <= 0)] = 0
    return list(points.ravel())


def _rectangle(box: np.ndarray) -> np.ndarray:
    return box[[0, 1, 2, 1, 2, 3, 0, 3]]


def _roles(train: str, splits: list[str]) -> dict[str, str]:
    """The split under each key of data.yaml. Train never stands in for `val`, as its score would flatter the model."""
    validation, test = ([s for s in splits if s != train and s.startswith(word)] for word in ("val", "test"))
    options = {"train": [train] * (train in splits), "val": validation + test, "test": test}
    return {role: found[0] for role, found in options.items() if found}


def _validation_findings(roles: dict[str, str]) -> Iterator[Finding]:
    choices = (Choice("a tenth of train may become the validation split", ("holdout={validation: 0.1}",)),)
    if "val" not in roles:
        message = "yolo/data.yaml has no `val`, which Ultralytics needs: no split besides train has annotated images."
        yield Finding("yolo_no_validation", "warn", 1, message, "Cut one from train.", choices=choices)
    elif roles["val"] == roles.get("test"):
        message = (
            f"yolo/data.yaml has {roles['val']} as its `val`, so Ultralytics picks the best epoch by the test score."
        )
        yield Finding("yolo_test_as_validation", "info", 1, message, "Cut validation from train.", choices=choices)
