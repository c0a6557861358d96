"""One reading of a dataset's objects: layers that belong together, as one column."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._sources.annotations.classes import Classes
from trainready._sources.annotations.pixel_units import PixelUnits, boxes_of, with_boxes
from trainready._sources.annotations.sets import splits_of
from trainready._sources.annotations.sheet import BLOCK_PHOTOS, DECLARATION, OBJECT_FIELDS, Layer, objects_type
from trainready._sources.annotations.spool import Spool

TOLERANCE = {"pixels": 1.5, "relative": 0.002}
"""How far the edges of one box lie apart in two exports: formats round, and count from 0 or from 1."""


class Material(NamedTuple):
    """What all readings of a dataset are made from."""

    spool: Spool
    photo_count: int
    pixel_units: PixelUnits


class Reading:
    def __init__(self, layers: Sequence[Layer], material: Material) -> None:
        self.layers, self._material = layers, material
        self.classes, self.splits = Classes(layers), splits_of(layers)
        systems = {(layer.unit, layer.frame) for layer in layers if layer.object_count} or {("pixels", "stored")}
        self._is_mixed = len(systems) > 1
        self.unit, self.frame = ("pixels", "stored") if self._is_mixed else systems.pop()
        self.fields = [name for name in OBJECT_FIELDS if any(name in layer.fields for layer in layers)]
        photo_counts: Counter[str] = Counter()
        for layer in layers:
            photo_counts[layer.origin] += len(layer.photos)
        self.origin = photo_counts.most_common(1)[0][0]

    @cached_property
    def covered(self) -> NDArray[np.bool_]:
        covered = np.zeros(self._material.photo_count, bool)
        for layer in self.layers:
            covered[[*layer.photos, *layer.background]] = True
        return covered

    @property
    def field(self) -> pa.Field:
        unsettled = next((layer.box_formats for layer in self.layers if layer.box_formats), None)
        declared = {key: value for layer in reversed(self.layers) for key, value in layer.declared.items()}
        declared |= (
            {"formats": unsettled} if unsettled else {"format": "xywh" if self.unit == "pixels" else "xywh_relative"}
        )
        declared |= {"frame": self.frame, "origin": self.origin, "classes": self.classes.names}
        declared |= (
            {"category_ids": self.classes.source_ids}
            if self.classes.source_ids and "category_id" in self.fields
            else {}
        )
        return pa.field("objects", objects_type(self.fields), metadata={DECLARATION: json.dumps(declared)})

    def cells(self) -> Iterator[pa.StructArray]:
        """The column, `BLOCK_PHOTOS` photos at a time."""
        for block, objects in enumerate(self.objects()):
            covered = self.covered[block * BLOCK_PHOTOS : (block + 1) * BLOCK_PHOTOS]
            offsets = objects["photo"].to_numpy().searchsorted(block * BLOCK_PHOTOS + np.arange(len(covered) + 1))
            unknown = pa.array(~covered)
            lists = [
                pa.ListArray.from_arrays(offsets.astype(np.int32), objects[name].combine_chunks(), mask=unknown)
                for name in self.fields
            ]
            yield pa.StructArray.from_arrays(lists, self.fields, mask=unknown)

    def objects(self, in_pixels: bool = False) -> Iterator[pa.Table]:
        """A row for each object, by photo, in blocks. An object that two layers have is there once."""
        layers = {layer.number: layer for layer in self.layers}
        counting_from_one = [layer.number for layer in self.layers if layer.counts_from_one]
        for block in self._material.spool.blocks(self._material.photo_count):
            numbers, photos = block["layer"].to_numpy(), block["photo"].to_numpy()
            own = np.flatnonzero(np.isin(numbers, list(layers)))
            objects = block.take(own[np.lexsort((numbers[own], photos[own]))])
            numbers = objects["layer"].to_numpy()
            ids = self.classes.ids(numbers, objects["category"].to_numpy())
            objects = objects.set_column(objects.column_names.index("category"), "category", pa.array(ids))
            if counting_from_one:
                shifts = np.outer(np.isin(numbers, counting_from_one), [-1, -1, 1, 1])
                objects = with_boxes(objects, boxes_of(objects) + shifts)
            if (self._is_mixed or in_pixels) and len(objects):
                objects = self._material.pixel_units.convert(objects, layers)
            yield _merged(objects, TOLERANCE["pixels" if in_pixels else self.unit])


def corners_of(objects: pa.Table) -> NDArray[np.float64]:
    boxes = boxes_of(objects)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def pair_off(first: NDArray[np.float64], second: NDArray[np.float64], tolerance: float) -> NDArray[np.int64]:
    """For each row of `second`, the nearest row of `first` within the tolerance that no other has taken, or -1."""
    first, second = np.nan_to_num(first, nan=-1e9), np.nan_to_num(second, nan=-1e9)
    if first.shape == second.shape and (np.abs(first - second) <= tolerance).all():
        return np.arange(len(first))
    pairs = np.full(len(second), -1)
    for row, values in enumerate(second if len(first) else ()):
        gaps = np.abs(first - values).max(axis=1)
        if gaps[nearest := gaps.argmin()] <= tolerance:
            pairs[row], first[nearest] = nearest, np.inf
    return pairs


def _merged(objects: pa.Table, tolerance: float) -> pa.Table:
    """Without the objects that an earlier layer has too. They give it the fields that it lacks, such as keypoints."""
    photos, layers = objects["photo"].to_numpy(), objects["layer"].to_numpy()
    later = np.flatnonzero((photos[1:] == photos[:-1]) & (layers[1:] != layers[:-1])) + 1
    if not len(later):
        return objects
    keys = np.column_stack([corners_of(objects), objects["category"].to_numpy() * 10.0])
    same_as = np.full(len(objects), -1)
    for start in later.tolist():
        first, last = photos.searchsorted(photos[start]), photos.searchsorted(photos[start], "right")
        end = start + layers[start:last].searchsorted(layers[start], "right")
        earlier = first + np.flatnonzero(same_as[first:start] < 0)
        pairs = pair_off(keys[earlier], keys[start:end], tolerance)
        same_as[start:end] = np.where(pairs < 0, -1, earlier[pairs])
    repeats, kept = np.flatnonzero(same_as >= 0), np.flatnonzero(same_as < 0)
    columns = []
    for column in objects.columns:
        sources, is_null = np.arange(len(objects)), column.is_null().to_numpy()
        donors = repeats[~is_null[repeats] & is_null[same_as[repeats]]]
        sources[same_as[donors]] = donors
        columns.append(column.take(sources[kept]))
    return pa.Table.from_arrays(columns, schema=objects.schema)
