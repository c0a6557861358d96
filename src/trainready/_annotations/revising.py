"""Takes a run of rows through `class_map`, the edits of boxes and the fixes, in that order.

The audit, the list of changes, the conversion, its check and the loaders all call this, so they can't disagree.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

from trainready._annotations import faults
from trainready._annotations.class_map import REMOVED, MappedClasses, map_classes
from trainready._annotations.columns import BoxColumns
from trainready._annotations.edits import BoxEdit, Misfit, class_of, find_box, move_object, new_box
from trainready._annotations.fixes import Revision, fix_objects
from trainready._annotations.objects import has_known_objects, is_given, read_objects
from trainready._annotations.rewriting import with_blank_objects, with_objects
from trainready._annotations.upright import Placed
from trainready._formats.manifests import Entry


class Requests(Entry):
    """What the user asks of the annotations."""

    class_map: dict[str, str | None] = {}
    new_classes: tuple[str, ...] = ()
    edits: dict[str, tuple[BoxEdit, ...]] = {}
    """By image id."""

    @classmethod
    def of(
        cls, columns: BoxColumns | None, class_map: Mapping[str, str | None] | None, edits: Iterable[BoxEdit] = ()
    ) -> "Requests":
        requests, by_image = cls(class_map=dict(class_map or {})), defaultdict(list)
        for edit in sorted(edits):
            by_image[edit.id].append(edit)
            if edit.is_new_class and columns and columns.classes:
                with suppress(Misfit):
                    class_of(edit, requests.classes(columns), columns)
                    continue
                requests = requests.model_copy(update={"new_classes": (*requests.new_classes, edit.value)})
        return requests.model_copy(update={"edits": {image: tuple(own) for image, own in by_image.items()}})

    def classes(self, columns: BoxColumns) -> MappedClasses:
        mapped = map_classes(columns.classes, self.class_map)
        return mapped._replace(classes=(*mapped.classes, *self.new_classes))

    def converted(self, columns: BoxColumns) -> BoxColumns:
        """With the copy's classes. The source's ids stay unless that would leave a gap among them."""
        mapped, ids = self.classes(columns), columns.category_ids
        if len(mapped.classes) - len(self.new_classes) < len(columns.classes):
            ids = tuple(range(1, len(mapped.classes) + 1))
        elif ids:
            ids += tuple(range(max(ids) + 1, max(ids) + 1 + len(self.new_classes)))
        return columns.model_copy(update={"classes": mapped.classes, "category_ids": ids})


class Revised(Revision):
    """The objects of upright rows, as the copy holds them."""

    def __init__(self, placed: Placed, requests: Requests, ids: Sequence[str]) -> None:
        self._requests, columns = requests, placed.columns
        self._mapped = requests.classes(columns)
        self.misfits: list[tuple[BoxEdit, str]] = []
        edits = [(row, edit) for row, image in enumerate(ids) for edit in requests.edits.get(image, ())]
        self._table = self._with_room(placed, [(row, edit) for row, edit in edits if edit.action == "add_box"])
        super().__init__(read_objects(self._table, columns, placed.sizes), placed.sizes, columns)
        self.numbers = np.arange(len(self.source)) - np.searchsorted(self.source.rows, self.source.rows)
        """Each object's place in its image."""
        if requests.class_map and columns.classes:
            self.objects.categories[:] = self._mapped.apply(self.source.categories)
        self._apply([(row, edit) for row, edit in edits if all(edit is not misfit for misfit, _ in self.misfits)])
        self.remove(faults.REMOVED_CLASS, self.objects.categories == REMOVED)
        fix_objects(self)
        rows = self.source.rows
        self.note(faults.RESCALED, placed.is_rescaled[rows])
        self.note(faults.WRONG_SIZE, placed.is_size_wrong[rows])
        self.note(faults.OTHER_SIZE, placed.has_other_size[rows])
        if not columns.flip_order:
            self.note(faults.UNKNOWN_SIDES, placed.is_mirrored[rows] & is_given(self.objects.keypoints))

    @cached_property
    def is_known(self) -> np.ndarray:
        """For each image. One that has lost all its objects is no background, and a row of one box can't be empty."""
        is_emptied = self.images_with(~self.is_kept) & ~self.images_with(self.is_kept)
        is_lost = is_emptied & (self.has_loss | (self.columns.depth == 0))
        return np.asarray(has_known_objects(self._table, self.columns) & ~is_lost)

    def table(self) -> pa.Table:
        """The rows, in their own columns and convention."""
        return with_objects(self._table, self, self._requests.converted(self.columns), self.is_known)

    def _with_room(self, placed: Placed, additions: list[tuple[int, BoxEdit]]) -> pa.Table:
        added = np.zeros(len(placed.sizes), int)
        has_box = has_known_objects(placed.table, placed.columns)
        for row, edit in additions:
            try:
                new_box(edit, placed.sizes[row])
                class_of(edit, self._mapped, placed.columns)
                if placed.columns.depth > 1 or (placed.columns.depth == 0 and (has_box[row] or added[row])):
                    raise Misfit(f"the column {placed.columns.name} has no room for another box")
                added[row] += 1
            except Misfit as error:
                self.misfits.append((edit, str(error)))
        self._added = added
        return with_blank_objects(placed.table, placed.columns, added) if added.any() else placed.table

    def _apply(self, edits: list[tuple[int, BoxEdit]]) -> None:
        taken: dict[tuple[int, str], set[int]] = defaultdict(set)
        for row, edit in edits:
            start, end = np.searchsorted(self.source.rows, [row, row + 1]).tolist()
            count, done = end - start - self._added[row], taken[row, edit.action]
            try:
                is_added = edit.action == "add_box"
                place = count + len(done) if is_added else find_box(edit, self.source.boxes[start:][:count], done)
                if place in done and edit.action != "remove_box":
                    raise Misfit(f"another {edit.action} is for the same box")
                self._apply_one(edit, start + place)
                done.add(place)
            except Misfit as error:
                self.misfits.append((edit, str(error)))

    def _apply_one(self, edit: BoxEdit, index: int) -> None:
        size = self.sizes[self.source.rows[index]]
        if edit.action == "remove_box":
            self.remove(faults.REMOVED, index)
        elif edit.action == "move_box":
            move_object(self, index, new_box(edit, size))
        else:
            self.objects.categories[index] = class_of(edit, self._mapped, self.columns)
            self.note(faults.ADDED if edit.action == "add_box" else faults.RELABELLED, index)
            if edit.action == "add_box":
                self.set_box(index, new_box(edit, size))
