"""The `inspect` stage: what the files hold, from footers, small columns and a few images."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._settings.source import SourceSettings
from trainready._sources.card import class_names
from trainready._sources.labels import UNLABELLED, Labels, read_labels
from trainready._sources.listing import extension
from trainready._sources.model import Dataset, SourceFile
from trainready._sources.opening import open_dataset, open_tables
from trainready._sources.parquet.cells import stream_cells
from trainready._sources.parquet.footers import features_in, open_parquet
from trainready._sources.parquet.image_column import UnclearImageColumn, damaged
from trainready._sources.parquet.other_columns import other_constants, other_names
from trainready._sources.parts import whole_split
from trainready._sources.reader import read_samples
from trainready._sources.signatures import image_format
from trainready._sources.tally import Tally, as_text, is_countable
from trainready._stages.inspect.result import FileSummary, InspectResult, SchemaColumn, SplitSummary

_IMAGES_SAMPLED = 16
_LARGEST_SMALL_CELL = 256


def run(job: Job) -> InspectResult:
    result = inspect_dataset(job.dataset)
    for split in result.splits:
        names = [file.name for file in job.dataset.files if file.split == split.name]
        files = names[0] if len(names) == 1 else f"{names[0]} … {names[-1]} ({len(names):,} files)"
        job.say(f"{split.name}: {split.rows:,} rows in {files}")
    return result


def inspect_any(data: str, settings: SourceSettings) -> InspectResult:
    """Describe a dataset, or parquet that is not one."""
    try:
        return inspect_dataset(open_dataset(data, settings))
    except UnclearImageColumn as reason:
        result = describe_files(open_tables(data, settings))
        result.image_storage = f"not found. {reason}"
        return result


def inspect_dataset(dataset: Dataset) -> InspectResult:
    labels = read_labels(dataset)
    result = describe_files(dataset)
    for split in result.splits:
        _count_labels(split, [file for file in dataset.files if file.split == split.name], labels)
    samples = list(islice(read_samples(whole_split(dataset, dataset.train_split)), _IMAGES_SAMPLED))
    first = dataset.files[0]
    result.findings += labels.notes
    result.classes = labels.classes
    result.image_storage = _storage(first, any(file.has_paths for file in dataset.files))
    result.sampled_formats = dict(Counter(image_format(s.data) or "unknown" for s in samples if s.data).most_common())
    if dataset.kind == "folder":
        result.first_row = {"image": first.name}
    label = int(labels.by_file[first.name][0])
    if first.label_column and 0 <= label < len(labels.classes):
        stored, name = result.first_row.get(first.label_column), labels.classes[label]
        result.first_row[first.label_column] = name if stored in (None, name) else f"{stored} ({name})"
    return result


def describe_files(dataset: Dataset) -> InspectResult:
    """All that can be said without images or labels, and so of any parquet."""
    result = InspectResult(
        findings=list(dataset.notes),
        source=dataset.source,
        kind=dataset.kind,
        subset=dataset.subset,
        revision=dataset.revision,
        files=[],
        splits=[],
        image_storage="",
    )
    for split in dataset.splits:
        files = [file for file in dataset.files if file.split == split]
        summary = SplitSummary(name=split, files=len(files), rows=len(files), row_groups=0, bytes=0)
        summary.bytes = sum(max(file.size, 0) for file in files)
        result.splits.append(summary)
        if dataset.kind == "parquet":
            _add_parquet_split(result, summary, dataset.location.root, files)
    if dataset.kind == "folder":
        result.extensions = dict(Counter(extension(file.name) for file in dataset.files).most_common())
    return result


def _add_parquet_split(result: InspectResult, split: SplitSummary, root: str, files: Sequence[SourceFile]) -> None:
    tallies: dict[str, Tally] = {}
    split.rows = 0
    for file in files:
        path = os.path.join(root, file.name)
        try:
            with open_parquet(path) as parquet:
                rows = parquet.metadata.num_rows
                _add_schema(result, path, file, parquet)
                _tally_columns(tallies, file, parquet)
        except (OSError, pa.ArrowException) as error:
            raise damaged(file.name, error) from error
        groups = len(file.row_groups)
        split.rows += rows
        split.row_groups += groups
        result.largest_row_group_bytes = max([result.largest_row_group_bytes, *(size for _, size in file.row_groups)])
        result.files.append(
            FileSummary(
                name=file.name,
                split=file.split,
                rows=rows,
                row_groups=groups,
                bytes=file.size,
                fingerprint=file.fingerprint,
            )
        )
    split.columns = [tally.summary(split.rows) for tally in tallies.values()]


def _add_schema(result: InspectResult, path: str, file: SourceFile, parquet: pq.ParquetFile) -> None:
    known = {column.name for column in result.columns}
    types = {field.name: str(field.type) for field in parquet.schema_arrow} | {
        k: "folder name" for k, _ in file.constants
    }
    for name in (name for name in types if name not in known):
        is_image = file.image is not None and name == file.image.name
        role = "image" if is_image else "label" if name == file.label_column else "other"
        result.columns.append(SchemaColumn.model_validate({"name": name, "type": types[name], "role": role}))
    if not parquet.metadata.num_rows:
        return
    group = parquet.metadata.row_group(0)
    result.codecs = sorted({*result.codecs, *(group.column(i).compression.lower() for i in range(group.num_columns))})
    if not result.first_row:
        result.first_row = {name: as_text(value) for name, value in _first_row(path, file, parquet).items()}


def _first_row(path: str, file: SourceFile, parquet: pq.ParquetFile) -> dict[str, object]:
    row: dict[str, object] = dict.fromkeys(parquet.schema_arrow.names)
    if file.image:
        group = next(group for group, (rows, _) in enumerate(file.row_groups) if rows)
        cells, batch = next(stream_cells(parquet, path, group, file.image, [n for n in row if n != file.image.name]))
    else:
        batch = next(parquet.iter_batches(1, use_threads=False))
    row |= {name: _first_cell(column) for name, column in zip(batch.schema.names, batch.columns, strict=True)}
    return row | ({file.image.name: cells[0]} if file.image else {}) | dict(file.constants)


def _first_cell(column: pa.Array) -> object:
    try:
        return column[0].as_py()
    except (ValueError, OverflowError):  # A time that Python's types can't hold.
        return f"<{column.type}>"


def _tally_columns(tallies: dict[str, Tally], file: SourceFile, parquet: pq.ParquetFile) -> None:
    schema, metadata = parquet.schema_arrow, parquet.metadata
    leaves = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}
    for name, value in other_constants(file).items():
        tallies.setdefault(name, Tally(name)).add_value(value, metadata.num_rows)
    for name in other_names(file, schema):
        tally = tallies.setdefault(name, Tally(name))
        tally.is_counting &= name in leaves and is_countable(schema.types[schema.names.index(name)])
        if not tally.is_counting or not metadata.num_rows:
            continue
        first = metadata.row_group(0)
        tally.is_counting = (
            first.column(leaves[name]).total_uncompressed_size <= _LARGEST_SMALL_CELL * first.num_rows + 4096
        )
        for batch in parquet.iter_batches(columns=[name], use_threads=False) if tally.is_counting else ():
            tally.add(batch.column(0), class_names(features_in(schema).get(name)))
            if not tally.is_counting:
                break


def _count_labels(split: SplitSummary, files: Sequence[SourceFile], labels: Labels) -> None:
    ids = np.concatenate([labels.by_file[file.name] for file in files])
    valid = ids[(ids >= 0) & (ids < len(labels.classes))]
    split.label_counts = np.bincount(valid, minlength=len(labels.classes)).tolist()
    split.unlabelled = int((ids == UNLABELLED).sum())
    split.out_of_range = len(ids) - len(valid) - split.unlabelled


def _storage(file: SourceFile, has_paths: bool) -> str:
    image = file.image
    if image is None:
        return "loose image files"
    what = {"bytes": "encoded bytes", "base64": "base64 text", "path": "paths to image files"}[image.storage]
    field = image.data_field or image.path_field
    where = f"{image.name}.{field}" if field else image.name
    fallback = (
        f", or paths in {image.name}.{image.path_field} where that is null" if has_paths and image.data_field else ""
    )
    return f"{'lists of ' if image.is_list else ''}{what} in {where}{fallback}"
