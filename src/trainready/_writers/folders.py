"""Class folders, as torchvision's `ImageFolder` reads them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainready._errors import SettingsError
from trainready._findings import Finding
from trainready._writers.file_names import distinct, safe_name
from trainready._writers.tree import Held, Loss, StagedImage, Survey, TreeWriter
from trainready._writers.tree_manifest import Tree, TreeManifest
from trainready._writers.writer import Contents


class FoldersManifest(TreeManifest):
    kind = "trainready.folders"

    folders: list[str]
    """The folder of each of `classes`."""
    labels: list[int]
    """For each folder in the order of their names, which is how `ImageFolder` numbers them, its place in `classes`."""

    def data_folders(self) -> list[str]:
        return [f"{split}/{name}" for split, held in self.splits.items() if held.rows for name in self.folders]

    def folder_faults(self, folder: Path) -> list[str]:
        splits = [name for name, split in self.splits.items() if split.rows and (folder / name).is_dir()]
        found = {f"{split}/{entry.name}" for split in splits for entry in os.scandir(folder / split) if entry.is_dir()}
        wanted, effect = set(self.data_folders()), "which shifts the class ids of ImageFolder"
        return [
            *(
                f"{folder / path} is missing, {effect}: make it again, even if empty."
                for path in sorted(wanted - found)
            ),
            *(f"{folder / path} is no class, {effect}." for path in sorted(found - wanted)),
        ]


class FoldersWriter(TreeWriter):
    title = "Class folders"
    name = "folders"
    manifest = FoldersManifest
    losses = {
        **TreeWriter.losses,
        "unlabelled": Loss("info", "image", "leaves out {} with no label, since every folder is a class."),
        "class_renamed": Loss(
            "info",
            "class name",
            "changes {} that a folder can't have, or that differ from another only in letter case.",
            "Its manifest.json has the `classes`, and their `folders`.",
        ),
    }
    label_cache = "{}.cache"

    def require_fit(self, classes: list[str]) -> None:
        if not classes:
            raise SettingsError(
                "formats: folders needs a class for each image, and this dataset has none. Remove it, or say where the "
                "labels are with label_column or layout."
            )

    def hold(self, rows: pa.Table, sizes: np.ndarray) -> list[Held]:
        return [Held() if label >= 0 else Held(None, ["unlabelled"]) for label in rows["label"].to_pylist()]

    def name_scope(self, image: StagedImage) -> str:
        return f"{image.label} {super().name_scope(image)}"

    def arrange(self, tree: Tree, survey: Survey, contents: Contents) -> tuple[dict[str, Any], list[Finding]]:
        classes = contents.classes
        folders = distinct([safe_name(name) for name in classes], classes)
        for name, folder in zip(classes, folders, strict=True):
            if name != folder:
                survey.note("class_renamed", name)
        for split in (split for split, rows in survey.rows.items() if rows):
            for folder in folders:
                tree.add_folder(f"{split}/{folder}")
            for image in survey.images(split):
                image.move(tree, split, f"{split}/{folders[image.label]}")
        labels = sorted(range(len(folders)), key=folders.__getitem__)
        findings = []
        if moved := [classes[label] for place, label in enumerate(labels) if label != place]:
            findings.append(
                Finding(
                    "folders_class_order",
                    "info",
                    len(moved),
                    "ImageFolder numbers the classes of folders/ by name, alike in every split. The other copies keep "
                    "the dataset's own order.",
                    "For those ids, give ImageFolder `target_transform=labels.__getitem__`, with `labels` from "
                    "folders/manifest.json.",
                    tuple(moved[:5]),
                )
            )
        return {"classes": classes, "folders": folders, "labels": labels}, findings

    def note(self) -> str:
        return "Every split has a folder for every class, so open one with `allow_empty=True`."
