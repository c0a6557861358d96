"""Reads chosen images from the source, and gives them as they are converted."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.moving import move_annotations
from trainready._annotations.photos import Photos
from trainready._annotations.revising import Requests
from trainready._engine.run import Run
from trainready._errors import DataError
from trainready._sources.arrow_types import conform
from trainready._sources.interface import Batch
from trainready._sources.listing import IMAGE_EXTENSIONS
from trainready._sources.model import Part, Sample, parse_image_id
from trainready._sources.reader import read_batches
from trainready._sources.signatures import image_format
from trainready._stages.annotations.fixing import stored_requests
from trainready._stages.audit.tables import as_scanned
from trainready._stages.convert.location import without_location
from trainready._stages.convert.tables import Selection, within
from trainready._writers.writer import IMAGE_TYPE, source_columns

_EXTENSIONS = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}
_RECORDED = ["source_hash", "hash", "offset", "bytes", "stripped"]


def converted_rows(
    run: Run, selection: Selection, renamed: dict[str, str], rows: np.ndarray, schema: pa.Schema
) -> Iterator[pa.Table]:
    """Tables of `schema` for these sorted rows of the selection. `renamed` has the new names of source columns."""
    source_names = {new: old for old, new in renamed.items()}
    other = pa.schema([field.with_name(source_names.get(field.name, field.name)) for field in source_columns(schema)])
    requests = stored_requests(run)
    for part, span in selection.parts.items():
        if not len(wanted := within(rows, span)):
            continue
        chosen, start = selection.table.take(wanted), 0
        with open(run.side_file("repair", ".images", part), "rb") as recoded:
            for samples, carried in read_chosen(run.load_part(part), chosen["id"].to_pylist(), bool(len(other))):
                fates = chosen.slice(start, len(samples))
                start += len(samples)
                columns = [_images(samples, fates, recoded), fates["label"], fates["id"].cast(pa.string())]
                if len(other):
                    table = conform(carried, other, len(samples))
                    columns += _moved(table, selection.annotations, requests, samples, fates)
                columns += [fates[name] for name in schema.names[len(columns) :]]
                yield pa.Table.from_arrays(columns, schema=schema)


def read_chosen(part: Part, ids: list[str], other_columns: bool = False) -> Iterator[Batch]:
    """The part's images with these ids, which are in source order. Raises DataError if one is no longer there."""
    rows = defaultdict(list)
    for file, row, _ in map(parse_image_id, ids):
        rows[file].append(row)
    found = 0
    for samples, other in read_batches(part, other_columns, rows) if ids else ():
        # A row may hold a list of images, of which only some are wanted.
        is_wanted = []
        for sample in samples:
            is_wanted.append(found < len(ids) and sample.id == ids[found])
            found += is_wanted[-1]
        if all(is_wanted):
            yield Batch(samples, other)
        elif any(is_wanted):
            yield Batch(list(compress(samples, is_wanted)), None if other is None else other.filter(is_wanted))
    if found < len(ids):
        raise DataError(f"{ids[found]} was there when it was scanned, and is not now. Run the workflow again.")


def _images(samples: list[Sample], fates: pa.RecordBatch, recoded: BinaryIO) -> pa.Array:
    images, paths = [], []
    recorded = zip(samples, *(fates[name].to_pylist() for name in _RECORDED), strict=True)
    for sample, source_hash, stored_hash, offset, size, is_stripped in recorded:
        data, path = as_scanned(sample, source_hash), sample.path
        if offset >= 0:
            recoded.seek(offset)
            data = recoded.read(size)
            path = _with_extension(path, image_format(data))
        elif is_stripped:
            data = without_location(data) or b""
        if (offset >= 0 or is_stripped) and xxh3_128_digest(data) != stored_hash:
            raise DataError(
                f"{recoded.name} is damaged where it holds {sample.id}. Delete it, and run the workflow again."
            )
        images.append(data)
        paths.append(path)
    return pa.StructArray.from_arrays([pa.array(images, pa.binary()), pa.array(paths, pa.string())], type=IMAGE_TYPE)


def _moved(
    other: pa.Table, annotations: AnnotationColumns, requests: Requests, samples: list[Sample], fates: pa.RecordBatch
) -> list[pa.ChunkedArray]:
    """The carried columns, with the annotations among them fixed, and fitted to the converted pixels."""
    if (annotations.has_geometry or annotations.tags) and set(annotations.names) <= set(other.column_names):
        sizes = np.stack([fates["width"].to_numpy(), fates["height"].to_numpy()], axis=1)
        # An image that was not re-encoded is upright and has its size, so its header need not be parsed.
        photos, recoded = (
            Photos(sizes.copy(), np.ones(len(sizes), int)),
            np.flatnonzero(fates["offset"].to_numpy() >= 0),
        )
        photos.sizes[recoded], photos.orientations[recoded] = Photos.of([samples[row].data for row in recoded])
        other = move_annotations(other, annotations, photos, sizes, [sample.id for sample in samples], requests)
    return list(other.columns)


def _with_extension(path: str | None, format: str | None) -> str | None:
    """A re-encoded image's name must not promise the format that it had."""
    if path is None or format not in _EXTENSIONS:
        return path
    stem, extension = posixpath.splitext(path)
    return stem + _EXTENSIONS[format][0] if extension.lower() in IMAGE_EXTENSIONS - set(_EXTENSIONS[format]) else path
