"""Moves the objects in a table's columns: to the upright image, and to another size."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from trainready._annotations.boxes import from_corners, point_units, read_boxes, to_corners, write_boxes
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.leaves import Leaf, number_counts, values_at, with_values
from trainready._annotations.masks import move_mask
from trainready._annotations.photos import (
    Photos,
    declared_sizes,
    has_other_size,
    have_same_aspect,
    rotations_to_undo,
    swapped,
)
from trainready._annotations.shapes import covers_image, decode_runs, encode_runs


class Placed(NamedTuple):
    """Rows whose objects lie on the upright images, at the source's size. The arrays have an item for each row."""

    table: pa.Table
    columns: BoxColumns
    sizes: np.ndarray
    is_mirrored: np.ndarray
    is_rescaled: np.ndarray
    is_size_wrong: np.ndarray
    """The row declares another size than its image has, and the objects go by the image."""
    has_other_size: np.ndarray
    """The row declares another size than its image has, and nothing shows which one the objects use."""


class Moves(NamedTuple):
    """What takes each row's annotations to its new pixels."""

    rotations: np.ndarray
    """The orientation to undo: 1 for annotations that are upright already."""
    before: np.ndarray
    """The width and height that they refer to."""
    after: np.ndarray

    @property
    def scales(self) -> np.ndarray:
        return self.after / swapped(self.before, self.rotations > 4)

    @property
    def is_moved(self) -> np.ndarray:
        return (self.rotations > 1) | (self.before != self.after).any(axis=1)

    @property
    def is_mirrored(self) -> np.ndarray:
        return np.isin(self.rotations, (2, 4, 5, 7))

    def points(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`points` are x and y in pixels, and `rows` say whose they are."""
        rotations = self.rotations[rows]
        is_mirrored = np.stack([np.isin(rotations, (2, 3, 7, 8)), np.isin(rotations, (3, 4, 6, 7))], axis=1)
        return swapped(np.where(is_mirrored, self.before[rows] - points, points), rotations > 4) * self.scales[rows]

    def corners(self, corners: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A box that was inside out stays so, for the audit of the result to find."""
        first, second = self.points(corners[:, :2], rows), self.points(corners[:, 2:], rows)
        is_reversed = (first > second) != swapped(corners[:, :2] > corners[:, 2:], self.rotations[rows] > 4)
        return np.hstack([np.where(is_reversed, second, first), np.where(is_reversed, first, second)])


def place_objects(table: pa.Table, columns: AnnotationColumns, photos: Photos, frames: np.ndarray) -> Placed:
    """`frames` is from `annotation_frames`. Boxes from annotation files become pixel xywh; others keep their form."""
    boxes = columns.boxes
    assert boxes
    rotations, declared = rotations_to_undo(photos, frames, columns), declared_sizes(table, columns)
    frames = swapped(photos.sizes, rotations > 4)
    differs = has_other_size(photos, declared) & (not boxes.formats[0].endswith("_relative"))
    is_wrong = differs & (columns.boxes_go_by == "image")
    is_rescaled = differs & have_same_aspect(declared, frames) & (columns.boxes_go_by == "declared size")
    moves = Moves(rotations, np.where(is_rescaled[:, None], declared.astype(int), frames), photos.sizes)
    table, boxes = move_objects(table, boxes, moves), boxes.model_copy(update={"formats": (boxes.converted_format,)})
    return Placed(
        table, boxes, photos.sizes, moves.is_mirrored, is_rescaled, is_wrong, differs & ~is_rescaled & ~is_wrong
    )


def move_objects(table: pa.Table, columns: BoxColumns, moves: Moves) -> pa.Table:
    """What is not a whole box, polygon or pose stays as it is, for the checks to find."""
    if not moves.is_moved.any() and columns.formats[0] == columns.converted_format:
        return table
    table = _move_boxes(table, columns, moves)
    for leaf in filter(None, (columns.polygons, columns.obb)):
        table = _move_points(table, leaf, columns, moves)
    if columns.keypoints:
        table = _move_keypoints(table, columns.keypoints, columns, moves)
    if columns.area:
        found = values_at(table, columns.area)
        areas = found.numbers()
        is_share = columns.formats[0].endswith("_relative") & (areas <= 1)
        pixels = moves.after.prod(axis=1) if columns.origin else np.ones(len(table))
        factors = np.where(is_share, pixels[found.rows], moves.scales.prod(axis=1)[found.rows])
        table = with_values(table, columns.area, areas * factors)
    if columns.rle:
        found = values_at(table, columns.rle)
        runs = zip(found.values.to_pylist(), found.rows, moves.is_moved[found.rows], strict=True)
        moved = [_move_runs(counts, moves, row) if counts and is_moved else counts for counts, row, is_moved in runs]
        table = with_values(table, columns.rle, pa.array(moved, found.values.type))
    return table


def _move_boxes(table: pa.Table, columns: BoxColumns, moves: Moves) -> pa.Table:
    boxes, source, target = read_boxes(table, columns), columns.formats[0], columns.converted_format
    is_needed = (moves.rotations > 1 if source.endswith("_relative") else moves.is_moved)[boxes.rows]
    chosen = np.flatnonzero((is_needed | (source != target)) & (boxes.places[:, 0] >= 0))
    rows = boxes.rows[chosen]
    corners = moves.corners(to_corners(boxes.numbers[chosen], source, moves.before[rows]), rows)
    if pa.types.is_integer(values_at(table, columns.coordinates[0]).values.type) and not target.startswith("c"):
        # Edges are rounded, and not a width, so that neither strays more than half a pixel. No box shrinks to nothing.
        has_room = corners[:, 2:] > corners[:, :2]
        corners = corners.round()
        is_lost = has_room & (corners[:, 2:] == corners[:, :2])
        is_at_edge = corners[:, 2:] >= moves.after[rows]
        corners += np.hstack([-1 * (is_lost & is_at_edge), is_lost & ~is_at_edge])
    return write_boxes(table, columns, boxes.places[chosen], from_corners(corners, target, moves.after[rows]))


def _move_points(table: pa.Table, leaf: Leaf, columns: BoxColumns, moves: Moves) -> pa.Table:
    found = values_at(table, leaf)
    is_paired = np.repeat(found.lengths % 2 == 0, found.lengths)
    values = found.numbers()
    points = _moved_points(values[is_paired].reshape(-1, 2), found.rows[is_paired][::2], columns, moves)
    values[is_paired] = points.ravel()
    return with_values(table, leaf, values)


def _move_keypoints(table: pa.Table, leaf: Leaf, columns: BoxColumns, moves: Moves) -> pa.Table:
    """Whoever marked a left eye on the stored pixels judged by those, and a mirror makes a right eye of it."""
    found, objects = values_at(table, leaf), values_at(table, leaf, columns.depth)
    values, lengths = found.numbers(), number_counts(objects.values)
    is_whole = np.repeat(lengths % 3 == 0, lengths)
    points, rows, counts = values[is_whole].reshape(-1, 3), found.rows[is_whole][::3], lengths[lengths % 3 == 0] // 3
    # A point that is not labelled lies at 0, 0.
    is_placed = points.any(axis=1)
    points[is_placed, :2] = _moved_points(points[is_placed, :2], rows[is_placed], columns, moves)
    if order := columns.flip_order:
        is_swapped = moves.is_mirrored[rows] & np.repeat(counts == len(order), counts)
        points[is_swapped] = points[is_swapped].reshape(-1, len(order), 3)[:, order].reshape(-1, 3)
    values[is_whole] = points.ravel()
    return with_values(table, leaf, values)


def _moved_points(points: np.ndarray, rows: np.ndarray, columns: BoxColumns, moves: Moves) -> np.ndarray:
    """Those from annotation files end in pixels, and the rest in the unit that they have."""
    units = point_units(points, rows, columns, moves.before)
    moved = moves.points(points * units, rows)
    if columns.origin:
        return moved
    return np.where(moves.is_moved[rows, None], moved / point_units(points, rows, columns, moves.after), points)


def _move_runs(counts: str, moves: Moves, row: int) -> str:
    if not covers_image(counts, moves.before[row]):
        return counts
    pixels = Image.fromarray(decode_runs(counts, moves.before[row]))
    return encode_runs(np.asarray(move_mask(pixels, moves.rotations[row], moves.scales[row])))
