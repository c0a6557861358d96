"""Divides a dataset into parts: the units of work, and of caching."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import xxhash

from trainready._sources.listing import natural_key
from trainready._sources.model import Dataset, Location, Part, Piece, SourceFile
from trainready._sources.parquet.cells import stream_paths
from trainready._sources.parquet.footers import open_parquet
from trainready._sources.parquet.image_column import damaged, unpack
from trainready._sources.paths import NotFollowed, resolve
from trainready._text.phrases import MIB

# What a row costs besides its bytes, so that a million tiny images are not one job.
_ROW_COST = 2048
# A row that points to an image is priced as a typical photo: its real size may change, and must not move the edges.
_POINTED_IMAGE_COST = 100_000


def whole_split(dataset: Dataset, split: str) -> Part:
    return Part(split, split, dataset.location, tuple(Piece(file) for file in dataset.files if file.split == split))


def split_into_parts(dataset: Dataset, part_mb: float) -> list[Part]:
    """Parts in source order, each named by its split and its `stamp`."""
    parts = []
    for split in dataset.splits:
        files = [file for file in dataset.files if file.split == split]
        for group in _group_files(files, part_mb * MIB):
            runs = [[Piece(file) for file in group]] if len(group) > 1 else _cut_file(group[0], part_mb * MIB)
            for pieces in runs:
                unnamed = Part("", split, dataset.location, tuple(pieces))
                parts.append(Part(f"{split}-{stamp(unnamed)[:12]}", split, dataset.location, unnamed.pieces))
    return parts


def stamp(part: Part) -> str:
    """A digest that changes with any file of the part, or any image that its rows point to."""
    digest = xxhash.xxh3_64(str(part.location.max_image_bytes).encode())
    for piece in part.pieces:
        file = piece.file
        state = (file.name, file.size, file.mtime_ns, file.fingerprint, file.image, piece.first_group, piece.end_group)
        digest.update(repr(state).encode())
        if file.has_paths:
            for path in _paths(part.location, piece):
                digest.update(_file_state(part.location, file, path).encode())
    return digest.hexdigest()


def row_groups(piece: Piece) -> Sequence[tuple[int, int]]:
    """The rows and bytes of each of a piece's row groups. A loose image is one of one row."""
    return piece.file.row_groups[piece.first_group : piece.end_group] or [(1, max(piece.file.size, 0))]


def cost(file: SourceFile, rows: int, size: int) -> int:
    """The work in some rows of a file, in bytes of photos."""
    points_elsewhere = file.has_paths and size < rows * 300
    return size + rows * (_POINTED_IMAGE_COST if points_elsewhere else _ROW_COST)


def _group_files(files: list[SourceFile], limit: float) -> Iterator[list[SourceFile]]:
    """Halve the sorted files at the first bit in which their names differ, until each run is under the limit.

    The edges depend on names, not on positions, so adding or removing a file changes only its own run.
    """
    totals = list(accumulate((sum(cost(file, *g) for g in row_groups(Piece(file))) for file in files), initial=0))
    pending = [(0, len(files))]
    while pending:
        start, end = pending.pop()
        if end - start == 1 or totals[end] - totals[start] <= limit:
            yield files[start:end]
            continue
        edge = _edge(natural_key(files[start].name), natural_key(files[end - 1].name))
        middle = bisect_left(files, edge, start, end, key=lambda file: natural_key(file.name))
        pending += [(middle, end), (start, middle)]


def _edge(low: bytes, high: bytes) -> bytes:
    """The shortest run of bits that sorts after `low`, and not after `high`."""
    shared = len(os.path.commonprefix([low, high]))
    if shared == len(low):
        return high[: shared + 1]
    bit = (low[shared] ^ high[shared]).bit_length() - 1
    return high[:shared] + bytes([high[shared] >> bit << bit])


def _cut_file(file: SourceFile, limit: float) -> Iterator[list[Piece]]:
    first, total = 0, 0
    for group, (rows, size) in enumerate(file.row_groups):
        if rows and total and total + cost(file, rows, size) > limit:
            yield [Piece(file, first, group)]
            first, total = group, 0
        total += cost(file, rows, size) if rows else 0
    yield [Piece(file, first)]


def _paths(location: Location, piece: Piece) -> Iterator[str]:
    image = piece.file.image
    assert image is not None
    groups = list(range(len(piece.file.row_groups))[piece.first_group : piece.end_group])
    try:
        with open_parquet(os.path.join(location.root, piece.file.name)) as parquet:
            for cell in stream_paths(parquet, groups, image):
                items = (cell or []) if image.is_list else [cell]
                yield from (path for item in items if (path := unpack(item, image)[1]))
    except (OSError, pa.ArrowException) as error:
        raise damaged(piece.file.name, error) from error


def _file_state(location: Location, file: SourceFile, path: str) -> str:
    try:
        status = os.stat(resolve(location, file.name, path))
    except (NotFollowed, OSError) as reason:
        return str(reason)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
