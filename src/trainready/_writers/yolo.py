"""YOLO, as Ultralytics reads it: boxes, polygons, oriented boxes or poses."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from trainready._annotations.objects import Objects, is_given, keypoint_array
from trainready._errors import SettingsError
from trainready._findings import Choice, Finding
from trainready._sources.annotations.yolo import label_line
from trainready._sources.annotations.yolo_config import YoloConfig, config_text
from trainready._text.phrases import listed
from trainready._writers.object_tree import ObjectTreeWriter
from trainready._writers.outlines import joined, traced
from trainready._writers.tree import Held, Loss, StagedImage, Survey
from trainready._writers.tree_manifest import Tree, TreeManifest
from trainready._writers.writer import Contents

_NEEDS = {"pose": "keypoints", "obb": "oriented boxes", "segment": "polygons or run-length masks"}
_LEAST_SIDE = 10
_RECTANGLE = [0, 1, 2, 1, 2, 3, 0, 3]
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
        "only_crowds": Loss(
            "info", "image", "leaves out {} with nothing but crowds, which would be learnt as background."
        ),
        "too_small": Loss("info", "image", f"leaves out {{}} under {_LEAST_SIDE} px, which Ultralytics calls corrupt."),
        "run_lengths": Loss("info", "run-length mask", "has an outline, traced to within a pixel, in place of {}."),
        "parts": Loss("info", "object", "joins the parts of {} by lines of no width, since YOLO has one polygon each."),
        "box_as_polygon": Loss(
            "warn",
            "object",
            "has a rectangle for {} with no outline. A detector reads the same box; a segmenter learns the rectangle.",
            "Outline them in the source, or drop their images in edits.",
            _for_task("detect", "a detector"),
        ),
        "mostly_boxes": Loss(
            "info",
            "image",
            "is for a detector, as most objects have no outline. It keeps the polygons of {}, with rectangles for the "
            "boxes there, since Ultralytics refuses a file with both.",
            "Nothing: Ultralytics takes the box around each polygon.",
            _for_task("detect", "with a tool that reads only boxes"),
        ),
        "cut_corners": Loss(
            "info", "object", "cuts the oriented box of {} to the image, or Ultralytics would refuse it."
        ),
        "segment": Loss("info", "object", "lacks the outline of {}.", _ONE_KIND, _for_task("segment", "a segmenter")),
        "obb": Loss("info", "object", "lacks the rotation of {}.", _ONE_KIND, _for_task("obb", "on oriented boxes")),
        "pose": Loss("info", "object", "lacks the keypoints of {}.", _ONE_KIND, _for_task("pose", "a pose model")),
        "attributes": Loss("info", "object", "has no place for the attributes of {}, such as `difficult`."),
    }
    label_cache = "labels/{}.cache"

    @cached_property
    def task(self) -> str:
        boxes = self.boxes
        has = {
            "pose": boxes.keypoints and boxes.keypoint_counts,
            "obb": boxes.obb,
            "segment": boxes.polygons or boxes.rle,
            "detect": True,
        }
        usual = has | {"segment": boxes.has_outlines}
        task: str = self.settings["yolo_task"] or next(task for task, fits in usual.items() if fits)
        if not has[task]:
            raise SettingsError(f"yolo_task: {task} needs {_NEEDS[task]}, and this dataset has none. Remove it.")
        return task

    def require_fit(self, classes: list[str]) -> None:
        assert self.task

    def resolved_settings(self) -> dict[str, Any]:
        return {"yolo_task": self.task}

    def name_scope(self, image: StagedImage) -> str:
        # a.jpg and a.png would share a label file.
        return ""

    def hold_objects(self, objects: Objects, sizes: np.ndarray, spans: list[range]) -> Iterator[Held]:
        sides = sizes[objects.rows]
        corners = (objects.boxes / np.tile(sides, 2)).clip(0, 1)
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        if self.task == "pose":
            points = keypoint_array(objects, self.boxes)
            points[..., :2] = (points[..., :2] / sides[:, None]).clip(0, 1) * (points[..., 2:] > 0)
            boxes = np.hstack([boxes, points.reshape(len(points), 3 * points.shape[1])])
        categories, is_crowd, numbers = objects.categories.tolist(), objects.is_crowd.tolist(), boxes.tolist()
        unheld = {
            "segment": (is_outlined := is_given(objects.polygons) | is_given(objects.rle)),
            "obb": is_given(objects.obb),
            "pose": is_given(objects.keypoints),
            "attributes": objects.is_difficult | objects.is_truncated | objects.attributes.astype(bool),
        }
        keeps_polygons = self.task == "detect" and not self.settings["yolo_task"] and is_outlined.any()
        held = "segment" if keeps_polygons else self.task
        unheld = {loss: which for loss, which in unheld.items() if loss != held and which.any()}
        for size, span in zip(sizes, spans, strict=True):
            places = [place for place in span if not is_crowd[place]]
            losses = ["crowd"] * (len(span) - len(places))
            losses += [loss for loss, which in unheld.items() for place in places if which[place]]
            if self.task == "obb":
                shapes = [_oriented(objects.obb[place], corners[place], size, losses) for place in places]
            elif self.task == "segment" or (keeps_polygons and is_outlined[places].any()):
                shapes = [_outline(objects, place, corners[place], size, losses) for place in places]
                losses += ["mostly_boxes"] if keeps_polygons else ["box_as_polygon"] * sum(~is_outlined[places])
            else:
                shapes = [numbers[place] for place in places]
            if span and not places:
                yield Held(None, ["only_crowds"])
            elif min(size) < _LEAST_SIDE:
                yield Held(None, ["too_small"])
            else:
                yield Held("".join(map(label_line, [categories[place] for place in places], shapes)), losses)

    def arrange(self, tree: Tree, survey: Survey, contents: Contents) -> tuple[dict[str, Any], list[Finding]]:
        splits = [split for split, rows in survey.rows.items() if rows]
        for split in splits:
            tree.add_folder(f"images/{split}")
            tree.add_folder(f"labels/{split}")
            for image in survey.images(split):
                image.move(tree, split, f"images/{split}")
                tree.write(f"labels/{split}/{posixpath.splitext(image.name)[0]}.txt", [image.held.text or ""])
        points = max(self.boxes.keypoint_counts) if self.task == "pose" else 0
        roles = _roles(next(iter(survey.rows)), splits)
        config = YoloConfig(
            "data.yaml",
            tuple(self.classes),
            splits={role: [f"images/{split}"] for role, split in roles.items()},
            kpt_shape=(points, 3) if points else None,
            flip_idx=self.boxes.flip_order if len(self.boxes.flip_order) == points else None,
            kpt_names=self.boxes.keypoint_names if len(self.boxes.keypoint_names) == points else None,
        )
        tree.write(config.file, [config_text(config, self.task)])
        return {"classes": self.classes, "task": self.task}, list(_split_findings(roles, splits))

    def note(self) -> str:
        return f"The labels are for Ultralytics' `{self.task}` task."


def _outline(objects: Objects, place: int, box: np.ndarray, size: np.ndarray, losses: list[str]) -> list[float]:
    parts = [part.reshape(-1, 2) for part in objects.polygons[place] or ()]
    if len(parts) > 1:
        losses.append("parts")
    if not parts and objects.rle[place] and (parts := traced(objects.rle[place], size)):
        losses.append("run_lengths")
    numbers: list[float] = ((joined(parts) / size).clip(0, 1).ravel() if parts else box[_RECTANGLE]).tolist()
    return numbers


def _oriented(obb: np.ndarray | None, box: np.ndarray, size: np.ndarray, losses: list[str]) -> list[float]:
    if obb is None:
        return list(box[_RECTANGLE])
    corners = obb.reshape(4, 2) / size
    # Ultralytics takes corners past the edge, as long as their hull has its centre in the image and is no larger.
    centre, sides = (corners.min(axis=0) + corners.max(axis=0)) / 2, np.ptp(corners, axis=0)
    if centre.min() < 0 or max(*centre, *sides) > 1:
        losses.append("cut_corners")
        corners = corners.clip(0, 1)
    return list(corners.ravel())


def _roles(train: str, splits: list[str]) -> dict[str, str]:
    """The split under each key of data.yaml. Train is never used as `val`, as that would inflate the score."""
    validation, test = ([s for s in splits if s != train and s.startswith(word)] for word in ("val", "test"))
    options = {"train": [train] * (train in splits), "val": validation + test, "test": test}
    return {role: found[0] for role, found in options.items() if found}


def _split_findings(roles: dict[str, str], splits: list[str]) -> Iterator[Finding]:
    choices = (Choice("a tenth of train may become the validation split", ('holdout={"validation": 0.1}',)),)
    if "val" not in roles:
        message = "yolo/data.yaml has no `val`, which Ultralytics needs: no validation or test image has annotations."
        yield Finding("yolo_no_validation", "warn", 1, message, "Cut a validation split from train.", choices=choices)
    elif roles["val"] == roles.get("test"):
        message = f"yolo/data.yaml has {roles['val']} as `val`, so Ultralytics picks the best epoch by the test score."
        remedy = "Cut a validation split from train, or report the last epoch's score."
        yield Finding("yolo_test_as_validation", "info", 1, message, remedy, choices=choices)
    if others := [split for split in splits if split not in roles.values()]:
        message = f"yolo/data.yaml names one split each for `train`, `val` and `test`, and so not {listed(others)}."
        yield Finding("yolo_other_splits", "info", len(others), message, "Add their folders to a copy of it.")
