"""Streams a dataset's encoded images, in source order and in bounded memory."""

import os
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from trainready._errors import DataError
from trainready._sources.arrow_types import plain_type
from trainready._sources.model import Dataset, Location, Part, Piece, Sample, SourceFile, parse_image_id
from trainready._sources.parquet.cells import BATCH_BYTES, MOST_ROWS, stream_cells
from trainready._sources.parquet.footers import open_parquet
from trainready._sources.parquet.image_column import damaged, unpack
from trainready._sources.parquet.other_columns import other_constants, other_names
from trainready._sources.paths import read_image_file, read_loose, too_large
from trainready._sources.signatures import from_base64

_SAMPLED_GROUP_BYTES = 1 << 30


class Batch(NamedTuple):
    samples: list[Sample]
    other: pa.Table | None
    """The other columns, a row for each sample; None unless asked for, or if there are none."""


def read_samples(part: Part) -> Iterator[Sample]:
    for batch in read_batches(part):
        yield from batch.samples


def read_batches(part: Part, other_columns: bool = False) -> Iterator[Batch]:
    if part.pieces and part.pieces[0].file.image is None:
        images = (_read_file(part.location, piece.file) for piece in part.pieces)
        yield from (Batch(samples, None) for samples in in_batches(images))
        return
    for piece in part.pieces:
        for first_row, cells, other in _read_cells(part.location, piece, other_columns):
            samples = (
                s for row, cell in enumerate(cells, first_row) for s in _samples(part.location, piece.file, row, cell)
            )
            # Rows of paths are small until they are followed, so the samples are batched again.
            for batch in in_batches(samples):
                yield Batch(batch, other.take([s.row - first_row for s in batch]) if other is not None else None)


def fetch(dataset: Dataset, ids: Iterable[str]) -> dict[str, Sample]:
    """The images with these ids. An id that the dataset does not have is left out."""
    wanted = dict.fromkeys(ids)
    rows = defaultdict(set)
    for file, row, _ in map(parse_image_id, wanted):
        rows[file].add(row)
    samples = (
        s for file in dataset.files if file.name in rows for s in _read_rows(dataset.location, file, rows[file.name])
    )
    return {sample.id: sample for sample in samples if sample.id in wanted}


def stream_sample(dataset: Dataset, split: str, count: int, seed: int = 0) -> Iterator[Sample]:
    """The images of `count` rows from across a split, in source order."""
    rng = random.Random(seed)
    groups = [
        (index, first_row, rows, size)
        for index, file in enumerate(dataset.files)
        if file.split == split
        for first_row, (rows, size) in zip(_first_rows(file), file.row_groups or [(1, 0)], strict=False)
        if rows
    ]
    # One row costs its row group, so a large split is sampled from evenly spaced groups that still hold enough rows.
    step = min(sum(g[3] for g in groups) // _SAMPLED_GROUP_BYTES, sum(g[2] for g in groups) // max(2 * count, 1))
    groups = groups[:: max(1, min(step, len(groups) // 16))]
    ends = list(accumulate(rows for _, _, rows, _ in groups))
    chosen = defaultdict(set)
    group = 0
    for position in sorted(rng.sample(range(ends[-1]), min(count, ends[-1]))):
        while position >= ends[group]:
            group += 1
        index, first_row, rows, _ = groups[group]
        chosen[index].add(first_row + position - (ends[group] - rows))
    for index, rows_of_file in chosen.items():
        yield from _read_rows(dataset.location, dataset.files[index], rows_of_file)


def _first_rows(file: SourceFile) -> list[int]:
    return list(accumulate((rows for rows, _ in file.row_groups), initial=0))


def _read_rows(location: Location, file: SourceFile, rows: set[int]) -> Iterator[Sample]:
    if file.image is None:
        yield _read_file(location, file)
        return
    edges = _first_rows(file)
    for group in range(len(file.row_groups)):
        last = max((row for row in rows if edges[group] <= row < edges[group + 1]), default=None)
        if last is None:
            continue
        for first_row, cells, _ in _read_cells(location, Piece(file, group, group + 1), other_columns=False):
            for row, cell in enumerate(cells, first_row):
                if row in rows:
                    yield from _samples(location, file, row, cell)
            if first_row + len(cells) > last:
                break


def _read_file(location: Location, file: SourceFile) -> Sample:
    return read_image_file(location, os.path.join(location.root, file.name), Sample(file.name, 0, -1, None, file.name))


def _read_cells(
    location: Location, piece: Piece, other_columns: bool
) -> Iterator[tuple[int, list[Any], pa.Table | None]]:
    file = piece.file
    assert file.image is not None
    path = os.path.join(location.root, file.name)
    _refuse_if_changed(path, file)
    row = _first_rows(file)[piece.first_group]
    try:
        with open_parquet(path) as parquet:
            names = other_names(file, parquet.schema_arrow) if other_columns else []
            constants = other_constants(file) if other_columns else {}
            for group in range(len(file.row_groups))[piece.first_group : piece.end_group]:
                for cells, batch in stream_cells(parquet, path, group, file.image, names):
                    stored = {name: batch.column(batch.schema.names.index(name)) for name in names}
                    other = {name: column.cast(plain_type(column.type)) for name, column in stored.items()}
                    other |= {
                        name: pa.array([value] * batch.num_rows, pa.string()) for name, value in constants.items()
                    }
                    yield row, cells, pa.table(other) if other else None
                    row += batch.num_rows
    except (OSError, pa.ArrowException) as error:
        raise damaged(file.name, error) from error


def _refuse_if_changed(path: str, file: SourceFile) -> None:
    try:
        status = os.stat(path)
    except OSError as error:
        raise DataError(f"{path} can no longer be read: {error.strerror}. Put it back, or run again.") from error
    # Whole seconds: the nodes of a cluster may not see a file's time to the same precision.
    if status.st_size != file.size or (file.mtime_ns and status.st_mtime_ns // 10**9 != file.mtime_ns // 10**9):
        raise DataError(f"{path} has changed since the dataset was opened. Run again.")


def _samples(location: Location, file: SourceFile, row: int, cell: Any) -> Iterable[Sample]:
    assert file.image is not None
    if file.image.is_list and cell:
        return (sample_from_cell(location, file, row, item, image) for item, image in enumerate(cell))
    return (sample_from_cell(location, file, row, -1, cell or None),)


def sample_from_cell(location: Location, file: SourceFile, row: int, item: int, cell: Any) -> Sample:
    """One stored image, decoded from base64 or read from its path as need be."""
    assert file.image is not None
    data, path = unpack(cell, file.image)
    if not data:
        if path and (data is None or file.image.storage == "path"):
            return read_loose(location, file.name, row, item, path)
        return Sample(
            file.name, row, item, None, path, "missing", "the cell is " + ("null" if data is None else "empty")
        )
    if file.image.storage == "base64" and not (data := from_base64(data)):
        return Sample(file.name, row, item, None, path, "corrupt", "the text is not base64")
    sample = Sample(file.name, row, item, data, path)
    return too_large(sample, len(data)) if len(data) > location.max_image_bytes else sample


def in_batches(
    samples: Iterable[Sample], most_bytes: int = BATCH_BYTES, most_samples: int = MOST_ROWS
) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += len(sample.data or b"")
        if size >= most_bytes or len(batch) >= most_samples:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
