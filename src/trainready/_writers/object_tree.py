"""What the formats for object detection share."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from trainready._annotations.columns import BoxColumns
from trainready._annotations.objects import Objects, has_known_objects, read_objects
from trainready._errors import SettingsError
from trainready._writers.tree import Held, Loss, TreeWriter


class ObjectTreeWriter(TreeWriter):
    losses = {
        **TreeWriter.losses,
        "unknown": Loss(
            "info",
            "image",
            "leaves out {} whose annotations are unknown, and that a trainer would take for background.",
        ),
        "invalid_object": Loss(
            "warn",
            "image",
            "leaves out {} with an object that has no known class or no valid box.",
            "Correct or remove those objects in edits.",
        ),
        "broken_shape": Loss(
            "warn",
            "object",
            "has only the box of {} with a broken outline or keypoints.",
            "Correct them in the source.",
        ),
        "image_label": Loss("info", "image", "has no place for the class of {} as a whole."),
    }

    @cached_property
    def boxes(self) -> BoxColumns:
        if not self.annotations.boxes:
            raise SettingsError(f"formats: {self.name} needs boxes, and this dataset has none. Remove it.")
        return self.annotations.boxes

    def require_fit(self, classes: list[str]) -> None:
        if not self.boxes.format:
            raise SettingsError(
                f"formats: {self.name} needs the boxes' convention, which is not known. Set box_format."
            )

    @abstractmethod
    def hold_objects(self, objects: Objects, sizes: np.ndarray, spans: list[range]) -> Iterator[Held]:
        """One for each image, given its width and height and the places of its objects."""

    def hold(self, rows: pa.Table, sizes: np.ndarray) -> list[Held]:
        objects = read_objects(rows, self.boxes, sizes)
        is_valid = (objects.categories >= 0) & (objects.boxes[:, 2:] >= objects.boxes[:, :2]).all(axis=1)
        is_valid &= np.isfinite(objects.boxes).all(axis=1)
        invalid = set(objects.rows[~is_valid].tolist())
        objects = objects[is_valid]
        edges = np.searchsorted(objects.rows, np.arange(len(rows) + 1)).tolist()
        found = self.hold_objects(objects, sizes, list(map(range, edges, edges[1:])))
        states = zip(found, has_known_objects(rows, self.boxes).tolist(), rows["label"].to_pylist(), strict=True)
        kept = []
        for row, (held, is_known, label) in enumerate(states):
            if not is_known or row in invalid:
                held = Held(None, ["invalid_object" if is_known else "unknown"])
            elif label >= 0:
                held = held._replace(losses=[*held.losses, "image_label"])
            kept.append(held._replace(size=sizes[row].tolist()))
        return kept

    @property
    def classes(self) -> list[str]:
        return list(self.boxes.classes) or ["object"]

    def columns_held(self) -> set[str]:
        return {leaf[0] for leaf in (*self.boxes.leaves, *(self.annotations.size or ()))}


def whole_parts(polygons: list[np.ndarray] | None) -> list[np.ndarray]:
    """Those parts of an outline that have three points or more, each as rows of x and y."""
    return [
        part.reshape(-1, 2)
        for part in polygons or ()
        if len(part) >= 6 and len(part) % 2 == 0 and np.isfinite(part).all()
    ]


def whole_points(numbers: np.ndarray | None, width: int, count: int | None = None) -> np.ndarray | None:
    """Rows of `width` numbers; None unless the numbers make such rows, and `count` of them if that is given."""
    if numbers is None or len(numbers) % width or not np.isfinite(numbers).all():
        return None
    return numbers.reshape(-1, width) if count in (None, len(numbers) // width) else None
