"""Boxes as numbers: taken from their columns, and converted between conventions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._annotations.columns import BoxColumns
from trainready._annotations.leaves import Leaf, leaves_of, values_at, with_values
from trainready._sources.annotations.sheet import UNKNOWN_CLASS

MOST_RELATIVE = 1.5
"""A relative shape may reach a little past the edge, and no shape in pixels lies wholly this near the corner."""


class Boxes(NamedTuple):
    numbers: np.ndarray
    """Four for each box, as they are stored. NaN for a box that is not four numbers."""
    rows: np.ndarray
    places: np.ndarray
    """Where each of `numbers` is among its leaf's values; -1 in a box that is not four numbers."""


def read_boxes(table: pa.Table, columns: BoxColumns) -> Boxes:
    leaves = [values_at(table, leaf) for leaf in columns.coordinates]
    if len(leaves) == 1:
        lengths, lists = leaves[0].lengths, _lists_above(table, columns)
        rows = values_at(table, columns.coordinates[0], lists - 1).rows
        # A list may hold one box or, end to end, several. Any other length is one box that can't be read.
        is_whole = (lengths == 4) | ((lengths % 4 == 0) & (lists == 1))
        # An empty list beside others is such a box too. Alone, it stands for no box at all.
        counts = np.where(is_whole, lengths // 4, np.bincount(rows, lengths, len(table))[rows] > 0)
        starts = np.repeat(np.cumsum(lengths) - lengths, counts) + 4 * _ranks(counts)
        places = np.where(np.repeat(is_whole, counts)[:, None], starts[:, None] + np.arange(4), -1)
        numbers = np.append(leaves[0].numbers(), np.nan)[places]
        return Boxes(numbers, np.repeat(rows, counts), places)
    rows = leaves[0].rows
    places = np.stack([places_beside(rows, leaf.rows, len(table)) for leaf in leaves], axis=1)
    numbers = np.stack([np.append(leaf.numbers(), np.nan)[at] for leaf, at in zip(leaves, places.T, strict=True)], 1)
    # A row of a flat table that has no box has four empty cells.
    is_box = ~np.isnan(numbers).all(axis=1)
    places[(places < 0).any(axis=1)] = -1
    return Boxes(numbers[is_box], rows[is_box], places[is_box])


def write_boxes(table: pa.Table, columns: BoxColumns, places: np.ndarray, numbers: np.ndarray) -> pa.Table:
    """The table with these numbers at these of `read_boxes`' places."""
    for side, leaf in enumerate(columns.coordinates):
        sides = slice(None) if len(columns.coordinates) == 1 else side
        values = values_at(table, leaf).numbers()
        values[places[:, sides]] = numbers[:, sides]
        table = with_values(table, leaf, values)
    return table


def places_beside(rows: np.ndarray, other_rows: np.ndarray, row_count: int) -> np.ndarray:
    """For each item, where its counterpart is in another leaf; -1 in a row where the two have different lengths."""
    counts, other_counts = (np.bincount(each, minlength=row_count) for each in (rows, other_rows))
    places = (np.cumsum(other_counts) - other_counts)[rows] + _ranks(counts)
    return np.where((counts == other_counts)[rows], places, -1)


def values_beside(table: pa.Table, leaf: Leaf, boxes: Boxes, depth: float = math.inf) -> pa.Array:
    """Each box's value in a leaf that has one for each; null where its row has too few or too many."""
    found = values_at(table, leaf, depth)
    places = places_beside(boxes.rows, found.rows, len(table))
    return found.values.take(pa.array(places, mask=places < 0))


def categories_beside(table: pa.Table, leaf: Leaf, boxes: Boxes) -> pa.Array:
    """Each box's class, as a whole number or as text. pandas stores whole numbers as floats if any is missing."""
    values = values_beside(table, leaf, boxes)
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), values, None).cast(pa.int64(), safe=False)
    return values if pa.types.is_integer(values.type) else values.cast(pa.string())


def class_ids(values: pa.Array, classes: Sequence[str]) -> np.ndarray:
    """Numbers as they are, and names by their place among `classes`. UNKNOWN_CLASS for any other."""
    if not pa.types.is_integer(values.type):
        values = pc.index_in(values.cast(pa.string()), pa.array(classes, pa.string()))
    ids = values.cast(pa.int64()).fill_null(UNKNOWN_CLASS).to_numpy()
    return np.where((ids < 0) | (ids >= (len(classes) or np.inf)), UNKNOWN_CLASS, ids)


def to_corners(numbers: np.ndarray, box_format: str, sizes: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom in pixels. `sizes` has the width and height of each box's image."""
    order, _, is_relative = box_format.partition("_")
    first, second = numbers[:, :2], numbers[:, 2:]
    corners = {
        "xyxy": lambda: (first, second),
        "yxyx": lambda: (first[:, ::-1], second[:, ::-1]),
        "xywh": lambda: (first, first + second),
        "cxcywh": lambda: (first - second / 2, first + second / 2),
    }[order]()
    return np.hstack(corners) * (np.tile(sizes, 2) if is_relative else 1)


def from_corners(corners: np.ndarray, box_format: str, sizes: np.ndarray) -> np.ndarray:
    order, _, is_relative = box_format.partition("_")
    low, high = np.hsplit(corners / (np.tile(sizes, 2) if is_relative else 1), 2)
    return np.hstack(
        {
            "xyxy": lambda: (low, high),
            "yxyx": lambda: (low[:, ::-1], high[:, ::-1]),
            "xywh": lambda: (low, high - low),
            "cxcywh": lambda: ((low + high) / 2, high - low),
        }[order]()
    )


def point_units(points: np.ndarray, rows: np.ndarray, columns: BoxColumns, sizes: np.ndarray) -> np.ndarray:
    """What takes each point to pixels. In a source's own columns, a point's unit need not be its box's."""
    if columns.source_format:
        are_shares = np.full(len(sizes), columns.formats[0].endswith("_relative"))
    else:
        are_shares = np.bincount(rows[(np.abs(points) > MOST_RELATIVE).any(axis=1)], minlength=len(sizes)) == 0
    return np.where(are_shares[rows, None], sizes[rows], 1)


def overshoot(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How many pixels each box reaches past its image's edge."""
    return np.maximum(-corners, corners - np.tile(sizes, 2)).max(axis=1, initial=0)


def _lists_above(table: pa.Table, columns: BoxColumns) -> int:
    return next(each.lists for each in leaves_of(table.schema) if each.leaf == columns.coordinates[0])


def _ranks(counts: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on within each of several runs."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
