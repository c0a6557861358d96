"""Lists where each image of one parquet file can be read.

Images that are plain bytes in the file are read in place. Others (compressed, dictionary-encoded, base64, in lists)
are copied once to a `.rows` file in the cache: the copies, then the entries, then their count and a marker.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._sources.model import ImageColumn, Location, Part, Piece, Sample, SourceFile
from trainready._sources.parquet.footers import leaf_index, open_parquet
from trainready._sources.parquet.image_column import unpack
from trainready._sources.parquet.page_format import UnknownPage
from trainready._sources.parts import stamp
from trainready._sources.paths import read_loose
from trainready._sources.reader import read_samples
from trainready._sources.rows.cache import CACHE_VARIABLE, CacheError, digest, ensure_file
from trainready._sources.rows.pages import locate_values

ENTRY = np.dtype([("offset", "<i8"), ("size", "<i4"), ("row", "<i4"), ("item", "<i4"), ("kind", "u1")])

_FOOTER = struct.Struct("<q8s")
_MARKER = b"TRROWS01"
_WAY_OUT = f"Set {CACHE_VARIABLE} to a folder with room, or load results/clean, which is read in place."


class Kind(IntEnum):
    """What an entry's offset and size point to."""

    IN_PLACE = 0
    COPY = 1
    PATH = 2
    """The path that the row holds, in the `.rows` file."""
    REASON = 3
    """Why the row has no image, in the `.rows` file."""


def file_stamp(location: Location, file: SourceFile) -> str:
    return stamp(Part("", file.split, location, (Piece(file),)))


def list_entries(
    location: Location, file: SourceFile, cache: Path, keep: bool, advance: Callable[[int], object]
) -> tuple[np.ndarray, Path | None]:
    """The file's entries, and its `.rows` file if it needs one. `keep` also caches entries that are all in place."""
    subject = digest(os.path.join(location.root, file.name), file.image, location.image_root)
    path = cache / "rows" / f"{subject}.{digest(_MARKER, file_stamp(location, file))}.rows"
    if not (path.is_file() and _is_whole(path)):
        in_place = _in_place(location, file)
        if in_place is not None:
            if keep:
                with suppress(CacheError):
                    ensure_file(path, in_place.nbytes, _is_whole, lambda stream: _finish(stream, in_place), _WAY_OUT)
            advance(file.rows)
            return in_place, None
        ensure_file(path, file.size, _is_whole, lambda stream: _copy(stream, location, file), _WAY_OUT)
    advance(file.rows)
    with path.open("rb") as stream:
        count = _count(stream)
        stream.seek(-_FOOTER.size - count * ENTRY.itemsize, os.SEEK_END)
        entries = np.fromfile(stream, ENTRY, count)
    return entries, path if (entries["kind"] != Kind.IN_PLACE).any() else None


def _in_place(location: Location, file: SourceFile) -> np.ndarray | None:
    image = file.image
    assert image is not None
    if image.is_list or image.storage != "bytes":
        return None
    path = os.path.join(location.root, file.name)
    try:
        with open_parquet(path) as parquet, open(path, "rb", buffering=0) as stream:
            if hasattr(os, "posix_fadvise"):
                # Read-ahead would pull in the images between the sizes that are wanted.
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            leaf = leaf_index(parquet.metadata, image.name, image.data_field)
            places: np.ndarray = np.fromiter(
                locate_values(stream.fileno(), parquet.metadata, leaf), np.dtype((np.int64, 2))
            )
            if len(places) != file.rows or (file.has_paths and _points_elsewhere(parquet, image, places[:, 1] < 0)):
                return None
    except (UnknownPage, OSError, pa.ArrowException):
        # If the file is damaged, the reader says how when it is asked for a copy.
        return None
    entries = np.zeros(len(places), ENTRY)
    entries["offset"], entries["size"] = places.T
    entries["row"], entries["item"] = np.arange(len(places)), -1
    return entries


def _points_elsewhere(parquet: pq.ParquetFile, image: ImageColumn, is_null: np.ndarray) -> bool:
    """Whether a row that has no bytes has a path."""
    if not is_null.any():
        return False
    names = parquet.reader.read_all([leaf_index(parquet.metadata, image.name, image.path_field)], use_threads=False)
    return any(unpack(cell, image)[1] for cell in names.column(0).filter(is_null).to_pylist())


def _copy(stream: BinaryIO, location: Location, file: SourceFile) -> None:
    def written() -> Iterator[tuple[int, ...]]:
        offset = 0
        for sample in read_samples(Part("", file.split, location, (Piece(file),))):
            kind, content = _stored_form(location, file, sample)
            yield offset, len(content), sample.row, sample.item, kind
            offset += stream.write(content)

    _finish(stream, np.fromiter(written(), ENTRY))


def _stored_form(location: Location, file: SourceFile, sample: Sample) -> tuple[Kind, bytes]:
    if sample.data is None:
        return Kind.REASON, (sample.reason or "").encode(errors="replace")
    if file.has_paths and sample.path and read_loose(location, *sample[:3], sample.path).data == sample.data:
        return Kind.PATH, os.fsencode(sample.path)
    return Kind.COPY, sample.data


def _finish(stream: BinaryIO, entries: np.ndarray) -> None:
    stream.write(entries.tobytes())
    stream.write(_FOOTER.pack(len(entries), _MARKER))


def _count(stream: BinaryIO) -> int:
    """The entries in a `.rows` file, or -1 if it is cut short or of another version."""
    size = stream.seek(0, os.SEEK_END)
    if size < _FOOTER.size:
        return -1
    stream.seek(size - _FOOTER.size)
    count, marker = _FOOTER.unpack(stream.read())
    return count if marker == _MARKER and count * ENTRY.itemsize < size else -1


def _is_whole(path: Path) -> bool:
    with path.open("rb") as stream:
        return _count(stream) >= 0
