"""Reads a dataset of any format: its images, in source order and in bounded memory, and its other columns."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import xxhash

from trainready._formats.manifests import Origin, new_checksum
from trainready._sources.arrow_types import is_countable
from trainready._sources.containers.archive_reader import ArchiveReader
from trainready._sources.containers.arrow_reader import ArrowReader
from trainready._sources.containers.tar_samples import WebDatasetReader
from trainready._sources.containers.tf_examples import TFRecordReader
from trainready._sources.file_table import CARRIED, FileTable
from trainready._sources.folders.folder_reader import FolderReader
from trainready._sources.interface import Batch, Carried, Reader, Rows
from trainready._sources.model import Dataset, Part, Sample, parse_image_id
from trainready._sources.parquet.parquet_reader import ParquetReader

READERS: dict[str, Reader] = {
    "delta": ParquetReader(),
    "webdataset": WebDatasetReader(),
    "tfrecord": TFRecordReader(),
    "arrow": ArrowReader(),
    "archive": ArchiveReader(),
    "parquet": ParquetReader(),
    "folder": FolderReader(),
}
"""By the name that results folders store."""

_SAMPLED_GROUP_BYTES = 1 << 30


def whole_split(dataset: Dataset, split: str) -> Part:
    return Part(split, split, dataset.location, dataset.kind, dataset.files.of_split(split))


def read_samples(part: Part) -> Iterator[Sample]:
    for batch in read_batches(part):
        yield from batch.samples


def read_batches(part: Part, other_columns: bool = False, rows: Rows | None = None) -> Iterator[Batch]:
    """The part's images, a few MiB at a time. With `rows`, only those, and nothing that holds none of them is read."""
    return READERS[part.kind].read(part, other_columns, rows)


def image_count(part: Part) -> int | None:
    """How many samples reading the part gives; None where a row may hold several."""
    if part.files.are_images:
        return len(part.files)
    if any(file.image and file.image.is_list for file in part.files):
        return None
    return sum(piece.file.group_rows[group] for piece in part.pieces for group in piece.groups)


def fetch(dataset: Dataset, ids: Iterable[str]) -> dict[str, Sample]:
    return {sample.id: sample for sample in stream_images(dataset, ids)}


def stream_images(dataset: Dataset, ids: Iterable[str]) -> Iterator[Sample]:
    """The images with these ids, in source order. An id that the dataset does not have is left out."""
    wanted = dict.fromkeys(ids)
    rows = defaultdict(set)
    for file, row, _ in map(parse_image_id, wanted):
        rows[file].add(row)
    part = Part("", "", dataset.location, dataset.kind, dataset.files.named(rows))
    return (s for batch in read_batches(part, rows=rows) for s in batch.samples if s.id in wanted)


def stream_sample(dataset: Dataset, split: str, count: int, seed: int = 0) -> Iterator[Sample]:
    """The images of `count` rows from across a split, in source order."""
    rng, part = random.Random(seed), whole_split(dataset, split)
    if part.files.are_images:
        chosen = part.files.take(sorted(rng.sample(range(len(part.files)), min(count, len(part.files)))))
        return read_samples(Part(split, split, dataset.location, dataset.kind, chosen))
    return (sample for batch in read_batches(part, rows=_sample_rows(part, count, rng)) for sample in batch.samples)


def carried_columns(dataset: Dataset) -> Carried:
    """One schema for every file's other columns, to which `arrow_types.conform` brings a batch's."""
    return READERS[dataset.kind].carried(dataset)


def carried_bytes(dataset: Dataset, split: str) -> int:
    """An estimate of what a split's other columns take in memory."""
    return READERS[dataset.kind].carried_bytes(whole_split(dataset, split))


def small_values(part: Part, names: Sequence[str]) -> dict[str, pa.Array]:
    """These carried columns as text, with a value for each row. It is null where a file lacks one, or it is large."""
    runs: dict[str, list[pa.Array]] = {name: [] for name in names}
    step = len(part.files) if part.files.are_images else 1
    for files in (part.files.slice(start, start + step) for start in range(0, len(part.files), max(step, 1))):
        found = {name: values for name, values, _ in READERS[part.kind].small_columns(replace(part, files=files))}
        for name, own in runs.items():
            values = found.get(name)
            is_read = values is not None and is_countable(values.type)
            text = values.cast(pa.string()) if values is not None and is_read else pa.nulls(files.rows, pa.string())
            own += text.chunks if isinstance(text, pa.ChunkedArray) else [text]
    return {name: pa.chunked_array(own, pa.string()).combine_chunks() for name, own in runs.items()}


def carried_stamp(part: Part) -> str:
    """A digest of the carried values that the part's name does not cover: those from tables beside loose images."""
    if CARRIED not in part.files.table.column_names:
        return ""
    return xxhash.xxh3_64_hexdigest(FileTable(part.files.table.select([CARRIED])).to_bytes())


def origins(dataset: Dataset, split: str) -> list[Origin]:
    """A split's files as manifests record them, which is the same for any copy. Loose images are one entry."""
    files = dataset.files.of_split(split)
    if not files.are_images:
        return [Origin(name=file.name, bytes=file.size, fingerprint=file.fingerprint) for file in files]
    listing = new_checksum(b"[")
    for position, pair in enumerate(files.values("name", "size")):
        listing.update(f"{', ' if position else ''}{json.dumps(pair)}".encode())
    listing.update(b"]")
    return [Origin(name="*", bytes=files.total_bytes, fingerprint=listing.hexdigest())]


def _sample_rows(part: Part, count: int, rng: random.Random) -> Rows:
    groups = [
        (file, group, rows, file.row_groups[group][1])
        for file in part.files
        for group, rows in enumerate(file.group_rows)
        if rows
    ]
    # One row costs its row group, so a large split is sampled from evenly spaced groups that still hold enough rows.
    step = min(sum(g[3] for g in groups) // _SAMPLED_GROUP_BYTES, sum(g[2] for g in groups) // max(2 * count, 1))
    groups = groups[:: max(1, min(step, len(groups) // 16))]
    ends = list(accumulate(rows for _, _, rows, _ in groups))
    positions = np.sort(rng.sample(range(ends[-1]), min(count, ends[-1])))
    chosen: dict[str, list[int]] = defaultdict(list)
    for (file, group, rows, _), end, taken in zip(
        groups, ends, np.split(positions, positions.searchsorted(ends)), strict=False
    ):
        if len(taken):
            numbers = np.arange(*file.first_rows[group : group + 2])
            in_split = READERS[part.kind].in_split(part.location, file)
            chosen[file.name] += (numbers if in_split is None else numbers[in_split[numbers]])[
                taken - (end - rows)
            ].tolist()
    return chosen
