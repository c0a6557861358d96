"""Each image's annotations, read from any source and fixed as the conversion would fix them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torchvision import tv_tensors

from trainready._annotations.class_map import check_class_map
from trainready._annotations.columns import AnnotationColumns, find_columns
from trainready._annotations.conventions import AnnotatedRows, convention_in_doubt, settle
from trainready._annotations.leaves import values_at
from trainready._annotations.masks import MaskForms, mask_values, measure_mask, open_mask
from trainready._annotations.moving import upright_row
from trainready._annotations.objects import is_annotated
from trainready._annotations.photos import Photos, first_mask_sizes, have_same_aspect, swapped
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.upright import place_objects
from trainready._errors import DataError, SettingsError
from trainready._findings import raise_stops
from trainready._pixels.decode import UnreadableImage
from trainready._settings.annotations import AnnotationSettings
from trainready._settings.source import SourceSettings
from trainready._sources.arrow_types import conform
from trainready._sources.cache import digest, ensure_file
from trainready._sources.model import Dataset
from trainready._sources.opening import open_dataset
from trainready._sources.parts import stamp
from trainready._sources.reader import carried_bytes, carried_columns, carried_stamp, read_batches, whole_split
from trainready._sources.rows.index import RowIndex
from trainready._system.files import CACHE_VARIABLE, cache_folder
from trainready.torchdata._targets import object_tensors, transformed

BACKGROUND = "__background__"

_PLAIN_BOXES = {"has_any_outline": False, "keypoint_counts": (), "obb": None}
_NUMBERS = pa.list_(pa.int64())
_OWN = pa.schema({"/ id": pa.string(), "/ photo": _NUMBERS, "/ values": _NUMBERS, "/ colours": _NUMBERS})
"""The last two are the figures of the row's first mask, where the masks' form is not declared."""


class RowAnnotations:
    """The annotation columns of a split, copied once to a file in the cache that every worker maps."""

    def __init__(
        self, rows: RowIndex, source: SourceSettings, settings: AnnotationSettings, first_class: int = 1
    ) -> None:
        if first_class not in (0, 1):
            raise SettingsError(f"first_class is {first_class!r}. Give 1 to keep 0 for the background, or 0.")
        dataset = open_dataset(rows.paths, source)
        carried = carried_columns(dataset)
        columns = find_columns(carried, source.box_format, settings.column_roles)
        if not columns.kinds:
            raise DataError(f"{rows.source} has no boxes, masks, captions or tags. Leave out annotations=True.")
        schema = pa.schema([carried.schema.field(name) for name in columns.names])
        self._path, self._first_class = _cached(dataset, rows.split, schema, columns), first_class
        self._only: str | None = None
        self._are_masks_repaired = bool(columns.mask_forms)
        # What the data does not declare is settled over all splits, so that a number means one thing in each.
        splits = [rows.split] if _is_declared(columns) else dataset.splits
        self._columns = _settled(columns, [_cached(dataset, split, schema, columns) for split in splits])
        raise_stops(convention_in_doubt(self._columns, len(rows)))
        boxes = self._columns.boxes
        check_class_map(settings.class_map, rows.classes, boxes.classes if boxes else (), self._columns.tag_classes)
        self._requests = Requests.of(boxes, settings.class_map)
        classes = self._requests.classes(boxes).classes if boxes else ()
        self.object_classes = [*[BACKGROUND] * (first_class if classes else 0), *classes]
        # A dataset's only split may be trained on whatever its name, so it has no crowds either.
        self._is_train, self._has_crowds = rows.is_train, rows.split != dataset.train_split and not rows.is_train
        ids = pa.array((rows.id(position) for position in range(len(rows))), pa.string())
        self._places = pc.index_in(ids, _mapped(self._path)["/ id"]).to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_table"}

    @cached_property
    def _table(self) -> pa.Table:
        return _mapped(self._path)

    @property
    def untrainable(self) -> np.ndarray:
        """The positions of the images whose annotation is unknown or, in train, can't be fixed.

        A split that has no annotation at all is there to be predicted, and keeps its images.
        """
        judged = [self._judge(run) for run in _runs([self._path], self._columns)]
        is_known, is_broken = np.concatenate([np.empty((2, 0), bool), *judged], axis=1)[:, self._places]
        return np.flatnonzero((~is_known & is_known.any()) | (is_broken & self._is_train))

    def restrict_to(self, kind: Literal["boxes", "masks"], with_crowds: bool) -> None:
        """Give only plain boxes, or only the mask. The images that lack that kind become `untrainable`.

        A mask that can't be read, or has another shape than its image, is then all -1, which is no class's value.
        """
        if kind not in self._columns.kinds:
            raise DataError(f"The data has no {kind}, but {' and '.join(self._columns.kinds)}. Train another task.")
        self._only, self._has_crowds = kind, with_crowds

    def leave_out(self, positions: Sequence[int] | np.ndarray) -> None:
        self._places = np.delete(self._places, positions)

    def target(self, position: int, image: bytes) -> dict[str, Any]:
        """For the upright image."""
        row, photo = self._table.slice(self._places[position], 1), Photos.of([image])
        revised, found = upright_row(row, self._columns, photo, self._requests)
        target: dict[str, Any] = {}
        # An image that is here for its mask must not pass for one that shows no object.
        if revised and (revised.is_known[0] or not found.mask) and self._only != "masks":
            columns = revised.columns.model_copy(update=_PLAIN_BOXES) if self._only else revised.columns
            target |= object_tensors(revised.kept, columns, photo.sizes[0], self._first_class, self._has_crowds)
        if found.mask and self._only != "boxes":
            values, shape = np.empty(0), tuple(photo.sizes[0][::-1])
            try:
                values = mask_values(open_mask(found.mask), self._columns.mask_form())
            except UnreadableImage as error:
                if not self._only:
                    name = row["/ id"][0].as_py()
                    raise DataError(f"The mask of {name} can't be read: {error}. Leave it out with skip.") from error
            if self._only and values.shape != shape:
                values = np.full(shape, -1)
            target["mask"] = tv_tensors.Mask(values.astype(np.uint8 if values.dtype == np.uint8 else np.int32))
        if self._columns.tags:
            target["tags"] = torch.tensor(found.tags)
        if self._columns.captions:
            target["captions"] = found.captions
        return target

    def transformed(self, transform: Callable[..., Any], image: Any, target: dict[str, Any]) -> Any:
        return transformed(transform, image, target, self._columns.boxes.flip_order if self._columns.boxes else ())

    def _judge(self, run: AnnotatedRows) -> np.ndarray:
        """Whether each row's annotation is known, and whether it is broken."""
        columns, (table, photos, masks, _) = self._columns, run
        if self._only == "masks":
            columns = columns.model_copy(update={"boxes": None, "masks": columns.masks[:1]})
        elif self._only == "boxes":
            columns = columns.model_copy(update={"masks": ()})
        is_known, is_broken = is_annotated(table, columns), np.zeros(len(table), bool)
        # What a repaired copy holds in train, the user has chosen to keep.
        if columns.boxes and not columns.boxes.is_fixed:
            revised = Revised(place_objects(table, columns, photos, run.frames(columns)), self._requests, ())
            is_broken = revised.has_loss
            is_known &= revised.is_known | (masks.any(axis=1) & (self._only is None))
        if columns.masks and not self._are_masks_repaired:
            has_mask = is_annotated(table, columns.model_copy(update={"boxes": None, "masks": columns.masks[:1]}))
            stored = swapped(photos.sizes, photos.orientations > 4)
            is_broken |= has_mask & ~(have_same_aspect(masks, photos.sizes) | have_same_aspect(masks, stored))
        return np.array([is_known, is_broken])


def _is_declared(columns: AnnotationColumns) -> bool:
    boxes = columns.boxes
    of_boxes = not boxes or boxes.is_fixed or (boxes.format and (boxes.classes or not boxes.category))
    return bool(of_boxes and (columns.tag_classes or not columns.tags) and (columns.mask_forms or not columns.masks))


def _settled(columns: AnnotationColumns, paths: list[Path]) -> AnnotationColumns:
    if columns.masks and not columns.mask_forms:
        forms = MaskForms()
        for batch in (batch for path in paths for batch in _mapped(path).to_batches()):
            for values, colours in zip(batch["/ values"].to_pylist(), batch["/ colours"].to_pylist(), strict=True):
                forms.add(values, colours)
        columns = columns.model_copy(update={"masks": columns.masks[:1], "mask_forms": (forms.form,)})
    is_repaired = columns.boxes and columns.boxes.is_fixed
    return columns if is_repaired else settle(columns, _runs(paths, columns))


def _cached(dataset: Dataset, split: str, schema: pa.Schema, columns: AnnotationColumns) -> Path:
    part, whole = whole_split(dataset, split), pa.schema([*_OWN, *schema])

    def write(file: BinaryIO) -> None:
        with pa.ipc.new_file(file, whole) as writer:
            for samples, other in read_batches(part, other_columns=True):
                photos = np.column_stack(Photos.of([sample.data for sample in samples]))
                table = conform(other, schema, len(samples))
                own = [[sample.id for sample in samples], list(photos), *_mask_figures(table, columns)]
                writer.write(pa.table([*pa.table(own, schema=_OWN).columns, *table.columns], schema=whole))

    subject = digest("annotations", dataset.source, split, dataset.subset, schema.names)
    state = digest(stamp(part), carried_stamp(part), schema.serialize().to_pybytes().hex())
    path = cache_folder() / f"{subject}.{state}.v2.arrow"
    ensure_file(path, carried_bytes(dataset, split), Path.exists, write, f"Set {CACHE_VARIABLE} to another folder.")
    return path


def _mask_figures(table: pa.Table, columns: AnnotationColumns) -> list[list[list[int]]]:
    values: list[list[int]] = [[] for _ in range(len(table))]
    colours = values.copy()
    if columns.masks and not columns.mask_forms:
        found = values_at(table, columns.masks[0])
        for row, data in zip(found.rows, found.values, strict=True):
            with suppress(UnreadableImage):
                values[row], colours[row], *_ = measure_mask(open_mask(data.as_py() or b""))
    return [values, colours]


def _runs(paths: list[Path], columns: AnnotationColumns) -> Iterator[AnnotatedRows]:
    for batch in (batch for path in paths for batch in _mapped(path).to_batches()):
        table, facts = pa.table(batch), np.array(batch["/ photo"].to_pylist())
        photos, unknown = Photos(facts[:, :2], facts[:, 2]), np.full((len(table), 4), np.nan)
        yield AnnotatedRows(table, photos, first_mask_sizes(table, columns), unknown)


def _mapped(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
