"""What the formats for object detection share."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from trainready._annotations.columns import BoxColumns
from trainready._annotations.leaves import Leaf
from trainready._annotations.objects import Objects, has_known_objects, read_objects
from trainready._errors import SettingsError
from trainready._writers.tree import Held, Loss, TreeWriter


class ObjectTreeWriter(TreeWriter):
    losses = {
        **TreeWriter.losses,
        "unknown": Loss(
            "info", "image", "leaves out {} with unknown annotations, which would be learnt as background."
        ),
        "image_label": Loss("info", "image", "has no place for the class of {} as a whole."),
    }

    @cached_property
    def boxes(self) -> BoxColumns:
        if not self.annotations.boxes:
            raise SettingsError(f"formats: {self.name} needs boxes, and this dataset has none. Remove it.")
        return self.annotations.boxes

    @property
    def classes(self) -> list[str]:
        return list(self.boxes.classes) or ["object"]

    def require_fit(self, classes: list[str]) -> None:
        assert self.boxes

    @abstractmethod
    def hold_objects(self, objects: Objects, sizes: np.ndarray, spans: list[range]) -> Iterator[Held]:
        """One for each image, given its width and height and the places of its objects."""

    def hold(self, rows: pa.Table, sizes: np.ndarray) -> list[Held]:
        objects = read_objects(rows, self.boxes, sizes)
        edges = np.searchsorted(objects.rows, np.arange(len(rows) + 1)).tolist()
        found = self.hold_objects(objects, sizes, list(map(range, edges, edges[1:])))
        states = zip(found, has_known_objects(rows, self.boxes).tolist(), rows["label"].to_pylist(), strict=True)
        kept = []
        for held, is_known, label in states:
            if not is_known:
                held = Held(None, ["unknown"])
            elif label >= 0:
                held = held._replace(losses=[*held.losses, "image_label"])
            kept.append(held)
        return kept

    def leaves_held(self) -> set[Leaf]:
        return {*self.boxes.leaves, *(self.annotations.size or ())}
