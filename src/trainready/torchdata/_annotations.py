"""Each image's annotations as torchvision takes them."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torchvision import tv_tensors

from trainready._annotations.columns import find_columns
from trainready._annotations.conventions import AnnotatedRows, settle
from trainready._annotations.masks import mask_values, open_mask
from trainready._annotations.moving import Photos, first_mask_sizes, move_annotations
from trainready._annotations.targets import read_targets
from trainready._errors import DataError
from trainready._pixels.decode import UnreadableImage
from trainready._settings.annotations import AnnotationSettings
from trainready._settings.source import SourceSettings
from trainready._sources.arrow_types import conform
from trainready._sources.opening import open_dataset
from trainready._sources.parts import stamp
from trainready._sources.reader import carried_bytes, carried_columns, carried_stamp, read_batches, whole_split
from trainready._sources.rows.cache import digest, ensure_file
from trainready._sources.rows.index import RowIndex
from trainready._system.files import CACHE_VARIABLE, cache_folder

_OWN = pa.schema({"/ id": pa.string(), "/ photo": pa.list_(pa.int64())})


class RowAnnotations:
    """The annotation columns of a split, copied once to a file in the cache that every worker maps."""

    def __init__(self, rows: RowIndex, source: SourceSettings, settings: AnnotationSettings) -> None:
        dataset = open_dataset(rows.source, source)
        carried = carried_columns(dataset)
        columns = find_columns(carried, settings.box_format, settings.column_roles)
        if not columns.kinds:
            raise DataError(f"{rows.source} has no boxes, masks, captions or tags. Leave out annotations=True.")
        schema = pa.schema([carried.schema.field(name) for name in columns.names])

        def cached(split: str) -> Path:
            part = whole_split(dataset, split)

            def write(file: BinaryIO) -> None:
                with pa.ipc.new_file(file, pa.schema([*_OWN, *schema])) as writer:
                    for samples, other in read_batches(part, other_columns=True):
                        photos = np.column_stack(Photos.of([sample.data for sample in samples]))
                        own = pa.table([[sample.id for sample in samples], list(photos)], schema=_OWN)
                        table = conform(other, schema, len(samples))
                        writer.write(pa.table([*own.columns, *table.columns], schema=pa.schema([*_OWN, *schema])))

            subject = digest("annotations", rows.source, split, dataset.subset, schema.names)
            path = cache_folder() / f"{subject}.{digest(stamp(part), carried_stamp(part))}.v1.arrow"
            way_out = f"Set {CACHE_VARIABLE} to another folder."
            ensure_file(path, carried_bytes(dataset, split), Path.exists, write, way_out)
            return path

        def runs(paths: list[Path]) -> Iterator[AnnotatedRows]:
            for batch in (batch for path in paths for batch in _mapped(path).to_batches()):
                table, facts = pa.table(batch), np.array(batch["/ photo"].to_pylist())
                photos, unknown = Photos(facts[:, :2], facts[:, 2]), np.full((len(table), 4), np.nan)
                yield AnnotatedRows(table, photos, first_mask_sizes(table, columns), unknown)

        self._path = cached(rows.split)
        # Classes that the data does not list are numbered over all splits, so that an id means one class in each.
        boxes = columns.boxes
        is_listed = (not boxes or not boxes.category or boxes.classes) and (not columns.tags or columns.tag_classes)
        settled = settle(columns, runs([self._path] if is_listed else list(map(cached, dataset.splits))))
        if settled.boxes and not settled.boxes.format:
            formats = " or ".join(settled.boxes.formats)
            raise DataError(f"The boxes of {rows.source} may be {formats}. Give box_format as the one that they are.")
        self._columns = settled.model_copy(update={"not_understood": (), "watched_texts": ()})
        self.object_classes = list(settled.boxes.classes) if settled.boxes else []
        ids = pa.array((rows.id(position) for position in range(len(rows))), pa.string())
        self._places = pc.index_in(ids, _mapped(self._path)["/ id"]).to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_table"}

    @cached_property
    def _table(self) -> pa.Table:
        return _mapped(self._path)

    def target(self, position: int, image: bytes) -> dict[str, Any]:
        """For the upright image. Boxes are cut to it, and those that a detector would refuse are left out."""
        row, photos = self._table.slice(self._places[position], 1), Photos.of([image])
        name, (width, height) = row["/ id"][0].as_py(), photos.sizes[0].tolist()
        upright = move_annotations(row, self._columns, photos, photos.sizes, [name])
        found = read_targets(upright, self._columns.as_converted(), photos.sizes)[0].usable(width, height)
        target: dict[str, Any] = {}
        if self._columns.boxes:
            corners = torch.tensor(found.boxes, dtype=torch.float32)
            target["boxes"] = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
            target["labels"] = torch.tensor(found.categories)
        if found.mask:
            try:
                values = mask_values(open_mask(found.mask))
            except UnreadableImage as error:
                raise DataError(f"The mask of {name} can't be read: {error}. Leave it out with skip.") from error
            target["mask"] = tv_tensors.Mask(values.astype(np.uint8 if values.dtype == np.uint8 else np.int32))
        if self._columns.tags:
            target["tags"] = torch.tensor(found.tags)
        if self._columns.captions:
            target["captions"] = found.captions
        return target


def _mapped(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
