"""Lists where each image of one file of many rows can be read.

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

from trainready._sources.cache import CacheError, digest, ensure_file
from trainready._sources.model import Location, Part, Sample, SourceFile
from trainready._sources.parts import stamp
from trainready._sources.paths import read_loose
from trainready._sources.reader import READERS, read_samples
from trainready._system.files import CACHE_VARIABLE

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


def list_entries(
    part: Part, cache: Path, keep: bool, advance: Callable[[int], object]
) -> tuple[np.ndarray, Path | None]:
    """The entries of a part of one file, and its `.rows` file if it needs one. `keep` also caches entries in place."""
    location, file = part.location, part.files[0]
    subject = digest(os.path.join(location.root, file.name), file.image, location.image_root, file.split_rows)
    path = cache / "rows" / f"{subject}.{digest(_MARKER, stamp(part))}.rows"
    if not (path.is_file() and _is_whole(path)):
        in_place = _in_place(part)
        if in_place is not None:
            if keep:
                with suppress(CacheError):
                    ensure_file(path, in_place.nbytes, _is_whole, lambda stream: _finish(stream, in_place), _WAY_OUT)
            advance(file.rows)
            return in_place, None
        ensure_file(path, file.size, _is_whole, lambda stream: _copy(stream, part), _WAY_OUT)
    advance(file.rows)
    with path.open("rb") as stream:
        count = _count(stream)
        stream.seek(-_FOOTER.size - count * ENTRY.itemsize, os.SEEK_END)
        entries = np.fromfile(stream, ENTRY, count)
    return entries, path if (entries["kind"] != Kind.IN_PLACE).any() else None


def _in_place(part: Part) -> np.ndarray | None:
    reader, file = READERS[part.kind], part.files[0]
    if (places := reader.locate(part.location, file)) is None:
        return None
    entries = np.zeros(len(places), ENTRY)
    entries["offset"], entries["size"] = places.T
    entries["row"], entries["item"] = np.arange(len(places)), -1
    in_split = reader.in_split(part.location, file)
    return entries if in_split is None else entries[in_split]


def _copy(stream: BinaryIO, part: Part) -> None:
    location, file = part.location, part.files[0]

    def written() -> Iterator[tuple[int, ...]]:
        offset = 0
        for sample in read_samples(part):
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
