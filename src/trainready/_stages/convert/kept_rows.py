"""Streams a split's kept images, with their repairs, in the order in which they are stored."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._sources.listing import IMAGE_EXTENSIONS
from trainready._sources.model import Sample
from trainready._sources.parquet.footers import open_parquet
from trainready._sources.parquet.other_columns import conform
from trainready._sources.reader import read_batches
from trainready._stages.convert.columns import IMAGE_TYPE, OWN_SCHEMA
from trainready._stages.convert.shuffle import reorder, shuffled_order
from trainready._stages.convert.tables import read_kept, repaired_images, selection_by_part

_EXTENSIONS = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}


def kept_rows(job: Job, split: str, shuffle_seed: int | None, other: pa.Schema | None = None) -> Iterator[pa.Table]:
    """Tables of `image`, `label` and `id`, and then the `other` columns under their source names."""
    parts = selection_by_part(job, split)
    tables = (table for part, selection in parts for table in _rows_of_part(job, part, selection, other))
    if shuffle_seed is None:
        return tables
    sizes = read_kept(job, split, ["bytes"])["bytes"].to_numpy()
    if other:
        sizes = sizes + other_bytes(job, split) // max(len(sizes), 1)
    return reorder(tables, shuffled_order(len(sizes), shuffle_seed), sizes, job.scratch)


def other_bytes(job: Job, split: str) -> int:
    """An estimate for the source's other columns: what its row groups hold besides images."""
    dataset = job.dataset
    total = 0
    for file in dataset.files:
        if file.split == split and file.image:
            with open_parquet(Path(dataset.location.root, file.name)) as parquet:
                footer = parquet.metadata
            paths = (footer.schema.column(index).path for index in range(footer.num_columns))
            others = [index for index, path in enumerate(paths) if not f"{path}.".startswith(f"{file.image.name}.")]
            groups = map(footer.row_group, range(footer.num_row_groups))
            total += sum(group.column(index).total_uncompressed_size for group in groups for index in others)
    return total


def _rows_of_part(job: Job, part: str, selection: pa.RecordBatch, other: pa.Schema | None) -> Iterator[pa.Table]:
    repairs = repaired_images(job, part)
    repair = next(repairs, None)
    start = 0
    for batch in read_batches(job.load_part(part), other_columns=bool(other)):
        images, paths = [sample.data for sample in batch.samples], [sample.path for sample in batch.samples]
        while repair and repair[0] < start + len(images):
            index = repair[0] - start
            images[index], paths[index] = repair[2], _with_extension(paths[index], repair[1])
            repair = next(repairs, None)
        rows = selection.slice(start, len(images))
        start += len(images)
        is_kept = rows["reason"].is_null()
        _check_unchanged(batch.samples, images, rows, is_kept)
        cells = pa.StructArray.from_arrays(
            [pa.array(images, pa.binary()), pa.array(paths, pa.string())], type=IMAGE_TYPE
        )
        columns = [cells, rows["label"], rows["id"].cast(pa.string())]
        if other:
            columns += conform(batch.other, other, len(images)).columns
        table = pa.Table.from_arrays(columns, [*OWN_SCHEMA.names, *(other.names if other else ())])
        yield table if is_kept.true_count == len(table) else table.filter(is_kept)
    if start != len(selection):
        raise _changed(job.load_part(part).pieces[0].file.name)


def _check_unchanged(
    samples: list[Sample], images: list[bytes | None], rows: pa.RecordBatch, is_kept: pa.Array
) -> None:
    if len(rows) != len(samples):
        raise _changed(samples[-1].file)
    differs = np.array([len(image or b"") for image in images]) != rows["bytes"].to_numpy()
    if len(changed := np.flatnonzero(differs & is_kept.to_numpy(zero_copy_only=False))):
        raise _changed(samples[changed[0]].id)


def _changed(name: str) -> DataError:
    return DataError(f"{name} changed after it was scanned. Run the workflow again once the source is at rest.")


def _with_extension(path: str | None, format: str) -> str | None:
    """A re-encoded image's name must not promise the format that it had."""
    if path is None:
        return None
    stem, extension = posixpath.splitext(path)
    return stem + _EXTENSIONS[format][0] if extension.lower() in IMAGE_EXTENSIONS - set(_EXTENSIONS[format]) else path
