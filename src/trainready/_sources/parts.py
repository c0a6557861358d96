"""Divides a dataset into parts: the units of work, and of caching."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainready._pixels.rendering import Rendering
from trainready._sources.file_table import STATE_COLUMNS, FileTable
from trainready._sources.listing import natural_key
from trainready._sources.model import Dataset, Part, SourceFile
from trainready._sources.reader import READERS, whole_split
from trainready._text.phrases import MIB

# What a row costs besides its bytes, so that a million tiny images are not one job.
_ROW_COST = 2048
# A row that points to an image is priced as a typical photo: its real size may change, and must not move the edges.
_POINTED_IMAGE_COST = 100_000


class Work(NamedTuple):
    rows: int
    bytes: int
    """What reading the rows costs, in bytes of photos."""
    largest_group_bytes: int


def split_into_parts(dataset: Dataset, part_mb: float) -> list[Part]:
    """Parts in source order, each named by its split and its `stamp`."""
    parts = []
    for split in dataset.splits:
        whole = whole_split(dataset, split)
        for files in _group_files(whole.files, part_mb * MIB):
            for first, end in _cut_file(files[0], part_mb * MIB) if len(files) == 1 else [(0, None)]:
                part = replace(whole, files=files, first_group=first, end_group=end)
                parts.append(replace(part, name=f"{split.replace('.', '_')}-{stamp(part)[:12]}"))
    return parts


def stamp(part: Part) -> str:
    """A digest that changes with any file of the part, or any image that its rows point to, but not with its place."""
    location = part.location
    digest = xxhash.xxh3_64(
        repr((location.max_image_bytes, location.skip_damaged, part.first_group, part.end_group)).encode()
    )
    # Plain 8-bit data keeps the names that earlier releases gave its parts.
    if location.rendering != Rendering():
        digest.update(repr(location.rendering).encode())
    if part.files.are_images:
        states: Iterator[object] = part.files.values(*STATE_COLUMNS)
    else:
        states = ((f.name, f.size, f.mtime_ns, f.fingerprint, f.image, f.split_rows) for f in part.files)
    for state in states:
        digest.update(repr(state).encode())
    for text in READERS[part.kind].pointed_states(part):
        digest.update(text.encode())
    return digest.hexdigest()


def work_in(part: Part) -> Work:
    if part.files.are_images:
        sizes = part.files.numbers("size").clip(0)
        return Work(len(sizes), int(_image_costs(part.files).sum()), int(sizes.max()))
    groups = [
        (rows, cost, size)
        for file in part.files
        for rows, cost, (_, size) in list(zip(file.group_rows, _group_costs(file), file.row_groups, strict=True))[
            part.first_group : part.end_group
        ]
    ]
    counts, costs, group_sizes = zip(*groups, strict=True)
    return Work(sum(counts), sum(costs), max(group_sizes))


def _image_costs(files: FileTable) -> NDArray[np.int64]:
    """Objects take several times their stored size while a job works on them."""
    return np.asarray(files.numbers("size").clip(0) + 8 * files.stored_bytes() + _ROW_COST)


def _cost(file: SourceFile, rows: int, size: int) -> int:
    points_elsewhere = file.has_paths and size < rows * 300
    return size + rows * (_POINTED_IMAGE_COST if points_elsewhere else _ROW_COST)


def _group_costs(file: SourceFile) -> list[int]:
    """The cost of each row group; 0 for one that has no row of the file's split."""
    return [_cost(file, *group) if rows else 0 for group, rows in zip(file.row_groups, file.group_rows, strict=False)]


def _group_files(files: FileTable, limit: float) -> Iterator[FileTable]:
    """Halve the sorted files at the first bit in which their names differ, until each run is under the limit.

    The edges depend on names, not on positions, so adding or removing a file changes only its own run.
    """
    costs = _image_costs(files) if files.are_images else [sum(_group_costs(f)) for f in files]
    totals = np.concatenate([[0], np.cumsum(costs)])

    def key(position: int) -> bytes:
        return natural_key(files.name(position))

    pending = [(0, len(files))]
    while pending:
        start, end = pending.pop()
        if end - start == 1 or totals[end] - totals[start] <= limit:
            yield files.slice(start, end)
            continue
        middle = bisect_left(range(end), _edge(key(start), key(end - 1)), start, end, key=key)
        # A reader may keep an order that is not the names', such as an archive's.
        middle = middle if start < middle < end else (start + end) // 2
        pending += [(middle, end), (start, middle)]


def _edge(low: bytes, high: bytes) -> bytes:
    """The shortest run of bits that sorts after `low`, and not after `high`."""
    shared = len(os.path.commonprefix([low, high]))
    if shared in (len(low), len(high)):
        return high[: shared + 1]
    bit = (low[shared] ^ high[shared]).bit_length() - 1
    return high[:shared] + bytes([high[shared] >> bit << bit])


def _cut_file(file: SourceFile, limit: float) -> Iterator[tuple[int, int | None]]:
    """The first and the end of each run of row groups."""
    first, total = 0, 0
    for group, cost in enumerate(_group_costs(file)):
        if cost and total and total + cost > limit:
            yield first, group
            first, total = group, 0
        total += cost
    yield first, None
