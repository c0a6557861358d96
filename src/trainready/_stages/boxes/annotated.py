"""What is judged: each image's boxes, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.upright import place_objects
from trainready._engine.run import Run
from trainready._formats.edits import distinct_names
from trainready._stages.annotations.measuring import measured_rows
from trainready._stages.audit.tables import to_numpy
from trainready._stages.grouping import NO_GROUP, joined

NO_CLASS = -1


@dataclass(frozen=True)
class Boxes:
    """Annotated or detected boxes, by rising row."""

    rows: np.ndarray
    """Each one's image, in the audit's table."""
    corners: np.ndarray
    """Left, top, right and bottom, as shares of the upright image's sides."""
    classes: np.ndarray
    scores: np.ndarray
    """A detector's confidence, from 0 to 1."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Boxes":
        return Boxes(*[values[which] for values in vars(self).values()])

    def span(self, row: int) -> slice:
        return slice(*self.rows.searchsorted([row, row + 1]).tolist())

    def of(self, row: int) -> "Boxes":
        return self[self.span(row)]

    @classmethod
    def join(cls, runs: Sequence["Boxes"]) -> "Boxes":
        empty = cls(np.empty(0, int), np.empty((0, 4), np.float32), np.empty(0, int), np.empty(0, np.float32))
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in (empty, *runs)), strict=True)))


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of the first corners shares with each of the second."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(sides.clip(0).prod(axis=2))


def areas(corners: np.ndarray) -> np.ndarray:
    return np.asarray((corners[:, 2:] - corners[:, :2]).prod(axis=1).clip(1e-12))


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union, of each with each."""
    shared = intersections(first, second)
    return np.asarray(shared / (areas(first)[:, None] + areas(second) - shared))


def suppress(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The positions of the boxes that overlap no better one much, best first."""
    is_close, is_covered, kept = overlaps(corners, corners) > 0.4, np.zeros(len(corners), bool), []
    for place in np.argsort(-scores, kind="stable").tolist():
        if not is_covered[place]:
            kept.append(place)
            is_covered |= is_close[place]
    return np.array(kept, int)


@dataclass(frozen=True)
class Images:
    """Arrays with an entry for each row of the audit's table."""

    ids: pa.ChunkedArray
    split_names: list[str]
    splits: np.ndarray
    """Positions among `split_names`. Train is 0."""
    sizes: np.ndarray
    is_valid: np.ndarray
    groups: np.ndarray
    """An image that is alone has a number of its own."""


@dataclass(frozen=True)
class Annotated:
    boxes: Boxes
    """The valid ones, but for crowds. Their classes are positions among `class_ids`, or NO_CLASS."""
    numbers: np.ndarray
    """Each one's place among all of its image's boxes, by which an edit names it."""
    crowds: Boxes
    rows: np.ndarray
    """The images whose boxes are known, in the splits that have any."""
    class_ids: np.ndarray
    """The classes that have boxes."""
    class_names: list[str]


def read_images(run: Run, has_semantic: bool) -> Images:
    table = pq.read_table(run.layout.images_table, columns=["id", "split", "status", "width", "height", "group"])
    groupings = [table["group"]]
    if has_semantic:
        groupings.append(pq.read_table(run.layout.root / "semantic" / "images.parquet", columns=["group"])["group"])
    groups = joined(*(to_numpy(each.fill_null(NO_GROUP)) for each in groupings))
    return Images(
        table["id"],
        run.dataset.splits,
        to_numpy(pc.index_in(table["split"], pa.array(run.dataset.splits))),
        np.column_stack([to_numpy(table["width"]), to_numpy(table["height"])]),
        to_numpy(pc.equal(table["status"], "ok")),
        np.where(groups == NO_GROUP, len(groups) + np.arange(len(groups)), groups),
    )


def read_annotated(run: Run, columns: AnnotationColumns, images: Images) -> Annotated:
    """The source's boxes after the fixes that are certain, and before `class_map` and the edits."""
    assert columns.boxes
    runs, numbers, crowded, known = [], [], [], []
    for each in measured_rows(run):
        table, photos, *_ = each.rows
        revised = Revised(place_objects(table, columns, photos, each.rows.frames(columns)), Requests(), each.ids)
        is_known = revised.is_known & images.is_valid[each.first :][: len(table)]
        is_kept = revised.is_kept & is_known[revised.source.rows]
        kept = revised.objects[is_kept]
        corners = (kept.boxes / np.tile(photos.sizes[kept.rows], 2)).clip(0, 1).astype(np.float32)
        runs.append(Boxes(each.first + kept.rows, corners, kept.categories, np.ones(len(kept), np.float32)))
        numbers.append(revised.numbers[is_kept])
        crowded.append(kept.is_crowd)
        known.append(each.first + np.flatnonzero(is_known))
    boxes, is_crowd, rows = Boxes.join(runs), np.concatenate(crowded), np.concatenate(known)
    ids = np.unique(boxes.classes[boxes.classes >= 0])
    boxes.classes[:] = np.where(boxes.classes < 0, NO_CLASS, np.searchsorted(ids, boxes.classes))
    names = distinct_names(columns.boxes.classes)
    return Annotated(
        boxes[~is_crowd],
        np.concatenate(numbers)[~is_crowd],
        boxes[is_crowd],
        # A test split is often published without its answers.
        rows[np.isin(images.splits[rows], images.splits[boxes.rows])],
        ids,
        [names[each] if each < len(names) else str(each) for each in ids.tolist()],
    )
