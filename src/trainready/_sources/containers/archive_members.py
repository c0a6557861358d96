"""Lists the members of a zip or a tar, and reads one by its place.

A compressed tar, and an archive that is compressed inside another, can only be read from the start. Such a one is
expanded once, to a single file in the cache. No member is ever written under its own name.
"""

import io
import os
import struct
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from posixpath import basename, dirname, join, normpath
from typing import IO, BinaryIO, NamedTuple

import pyarrow as pa

from trainready._sources.cache import ensure_file
from trainready._sources.containers.file_names import ZIP
from trainready._sources.containers.index_cache import Index, cache_path, kept_index
from trainready._sources.containers.streams import Damage, Stream, Unusable, Window, not_a, open_window
from trainready._sources.containers.tar_headers import tar_codec, walk_tar
from trainready._sources.model import Location, SourceFile
from trainready._sources.paths import is_transient, refuse_if_changed
from trainready._system.files import CACHE_VARIABLE

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 0x1
_LARGEST_HELD = 16 << 20
_LINK = 0o120000


class Packing(IntEnum):
    TAR = -1
    STORED = zipfile.ZIP_STORED
    DEFLATED = zipfile.ZIP_DEFLATED


class MemberPlace(NamedTuple):
    """Where a member lies: in a tar its content, and in a zip its header."""

    offset: int
    stored: int
    size: int
    packing: int
    crc: int


_SCHEMA = pa.schema([("name", pa.string()), *((name, pa.int64()) for name in MemberPlace._fields)])


@dataclass(frozen=True)
class Archive:
    """A file on disk or, with `inner`, an archive that is a member of it."""

    file: str
    size: int
    mtime_ns: int
    inner: str | None = None
    place: MemberPlace | None = None

    @property
    def name(self) -> str:
        return f"{self.file}/{self.inner}" if self.inner else self.file

    def path(self, location: Location) -> str:
        """Raises DataError if the file has changed since the launch."""
        return refuse_if_changed(location, SourceFile(self.file, "", self.size, self.mtime_ns))


class Opening(NamedTuple):
    """The run of a file, the user's or one in the cache, in which an archive's members lie at their offsets."""

    path: str
    start: int
    size: int


def list_members(location: Location, archive: Archive) -> Index:
    """Each file's `name` and `MemberPlace`, in the archive's order.

    The facts are its empty `folders`, why each of its `unread` members is so, and its `damage`.
    """
    with _packed(location, archive) as (path, window):
        lister = _list_zip if ZIP.search(archive.name) or window.at(0, 4) == b"PK\3\4" else _list_tar
        return kept_index(path, window, f"members of {archive.inner}", lambda: lister(window, archive.size))


def prepare(location: Location, archive: Archive) -> Opening:
    """Expands the archive if it has to be."""
    with _packed(location, archive) as (path, window):
        codec = None if ZIP.search(archive.name) or window.at(0, 4) == b"PK\3\4" else tar_codec(window)
        if codec is None:
            return Opening(path, window.start, window.size)
        return _expanded(path, window, codec, archive)


def read_member(window: Window, place: MemberPlace) -> bytes:
    """Raises Damage unless the bytes are those that the archive lists."""
    data = window.at(_content_offset(window, place), place.stored)
    if len(data) < place.stored:
        raise Damage("the archive ends inside it")
    if place.packing == Packing.TAR or not place.size:
        return data[: place.size]
    # libdeflate, which inflates a photo in well under half of zlib's time.
    from imagecodecs import DeflateError, deflate_crc32, deflate_decode

    try:
        data = bytes(deflate_decode(data, raw=True, out=place.size)) if place.packing == Packing.DEFLATED else data
    except DeflateError as error:
        raise Damage("it does not decompress") from error
    if len(data) != place.size or deflate_crc32(data) != place.crc:
        raise Damage("it fails the archive's checksum")
    return data


def open_member(opening: Opening, name: str, place: MemberPlace) -> IO[bytes]:
    """A member as a seekable file, of which little is held if it is large. Damage raises Unusable."""
    try:
        with opened(opening, name) as window:
            if max(place.size, place.stored) <= _LARGEST_HELD:
                return io.BytesIO(read_member(window, place))
            return _LargeMember(window, place)  # type: ignore[return-value]
    except Damage as damage:
        raise _damaged(name, damage) from damage


class _LargeMember(zipfile.ZipExtFile):
    def __init__(self, window: Window, place: MemberPlace) -> None:
        self._content = window.within(window.name, _content_offset(window, place), place.stored)
        self._content.descriptor = os.dup(window.descriptor)
        weakref.finalize(self, os.close, self._content.descriptor)
        member = zipfile.ZipInfo()
        member.compress_type, member.compress_size, member.file_size = max(place.packing, 0), place.stored, place.size
        member.CRC = None if place.packing == Packing.TAR else place.crc  # type: ignore[assignment]
        super().__init__(self._content, "r", member)

    def read(self, n: int | None = -1) -> bytes:
        try:
            return super().read(n)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise _damaged(self._content.name, "it fails the archive's checksum") from error

    read1 = read


def _damaged(name: str, cause: object) -> Unusable:
    return Unusable(f"{name} is damaged: {cause}. Download the archive again.")


def peek_member(location: Location, archive: Archive, place: MemberPlace) -> bytes:
    """A member, without expanding a compressed tar for it. Cheap only for the first ones."""
    with _packed(location, archive) as (_, window):
        if place.packing != Packing.TAR:
            return read_member(window, place)
        stream = Stream(window, tar_codec(window), archive.size)
        stream.skip_to(place.offset)
        return stream.exactly(place.size)


@contextmanager
def opened(opening: Opening, name: str) -> Iterator[Window]:
    with open_window(opening.path, name) as window:
        yield window.within(name, opening.start, opening.size)


@contextmanager
def _packed(location: Location, archive: Archive) -> Iterator[tuple[str, Window]]:
    """The archive as it would be as a file of its own, and the path of the file in which that lies."""
    if archive.place is None:
        opening = Opening(archive.path(location), 0, archive.size)
    else:
        outer = prepare(location, Archive(archive.file, archive.size, archive.mtime_ns))
        with opened(outer, archive.file) as window:
            try:
                inner = window.within(archive.name, _content_offset(window, archive.place), archive.place.stored)
            except Damage as damage:
                raise _damaged(archive.name, damage) from damage
            is_deflated = archive.place.packing == Packing.DEFLATED
            opening = Opening(outer.path, inner.start, inner.size)
            opening = _expanded(outer.path, inner, "deflate", archive) if is_deflated else opening
    with opened(opening, archive.name) as window:
        yield opening.path, window


def _expanded(path: str, window: Window, codec: str, archive: Archive) -> Opening:
    def write(file: BinaryIO) -> None:
        stream = Stream(window, codec, archive.size)
        # What lies before the damage is kept. Listing the members reports it.
        with suppress(Damage):
            for chunk in stream.chunks():
                file.write(chunk)

    kept = cache_path("expanded", path, window, (archive.inner, codec))
    way_out = f"{archive.name} is expanded there. Set {CACHE_VARIABLE} to a folder with room, or unpack the archive."
    ensure_file(kept, window.size, lambda _: True, write, way_out)
    return Opening(str(kept), 0, os.path.getsize(kept))


def _content_offset(window: Window, place: MemberPlace) -> int:
    if place.packing == Packing.TAR:
        return place.offset
    header = window.at(place.offset, _LOCAL_HEADER.size) if place.offset >= 0 else b""
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
        raise Damage("its header in the archive is damaged")
    return int(place.offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header)[1:]))


class _MemberList:
    def __init__(self) -> None:
        self.files: dict[str, MemberPlace] = {}
        self.links: dict[str, str] = {}
        self.folders: set[str] = set()
        self.unread: dict[str, str] = {}
        self.damage: list[str] = []

    def add(self, name: str, place: MemberPlace) -> None:
        if (earlier := self.files.get(name)) and earlier != place:
            self.unread[name] = "an earlier member of the same name, which unpacking would overwrite"
        self.files[name] = place

    def index(self) -> Index:
        for name, target in self.links.items():
            # A link may lead to a hard link.
            if (target := self.links.get(target, target)) in self.files:
                self.files[name] = self.files[target]
            else:
                self.unread[name] = "a link that leads to no file in the archive"
        # A folder that holds only hidden files, such as .gitkeep, is empty.
        self.folders.update(map(dirname, self.files))
        filled = {dirname(name) for names in (self.files, self.folders) for name in names if basename(name)[:1] != "."}
        columns = [
            list(self.files),
            *([place[i] for place in self.files.values()] for i in range(len(MemberPlace._fields))),
        ]
        facts = {"folders": sorted(self.folders - filled - {""}), "unread": self.unread, "damage": self.damage[:3]}
        return Index(pa.table(columns, schema=_SCHEMA), facts)


def _list_tar(window: Window, size_on_disk: int) -> Index:
    contents, stream = _MemberList(), Stream(window, tar_codec(window), size_on_disk)
    try:
        for member in walk_tar(stream):
            name = _inside(member.name)
            if member.kind == "file":
                contents.add(name, MemberPlace(member.offset, member.size, member.size, Packing.TAR, 0))
            elif member.kind == "folder":
                contents.folders.add(name)
            elif member.kind == "damage":
                contents.damage.append(member.target)
            elif member.kind == "special":
                contents.unread[name] = "a pipe, a device or a sparse file"
            else:
                folder = dirname(name) if member.kind == "link" else ""
                contents.links[name] = normpath(join(folder, member.target))
    except Damage as damage:
        contents.damage.append(str(damage))
    return contents.index()


def _list_zip(window: Window, size_on_disk: int) -> Index:
    try:
        # macOS and Info-ZIP write UTF-8 without saying so.
        members = zipfile.ZipFile(window, metadata_encoding="utf-8").infolist()
    except UnicodeDecodeError as error:
        raise Unusable(
            f"{window.name} has a name that is not UTF-8: {error.object!r}. "
            "Unpack it with a tool that knows its encoding, and point data at the result."
        ) from error
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, struct.error, zlib.error) as error:
        if is_transient(error):
            raise
        if not window.at(0, 2) == b"PK":
            raise not_a("a zip archive", window) from error
        raise Unusable(
            f"{window.name} is cut short, damaged or one volume of several: its list of members can't be read. "
            "Download it again, or unpack it."
        ) from error
    contents = _MemberList()
    for member in members:
        name = _inside(member.filename.replace("\\", "/"))
        if member.filename.endswith(("/", "\\")):
            contents.folders.add(name)
        elif member.volume or member.flag_bits & _ENCRYPTED or member.compress_type not in tuple(Packing):
            method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
            state = "encrypted" if member.flag_bits & _ENCRYPTED else f"compressed with {method}"
            raise Unusable(
                f"{window.name} is {'one volume of several' if member.volume else state}, which is not read. "
                "Unpack it, and point data at the result."
            )
        elif max(member.header_offset, member.compress_size, member.file_size) >= 2**62:
            contents.damage.append(f"it lists {name} with an impossible size")
        else:
            place = MemberPlace(
                member.header_offset, member.compress_size, member.file_size, member.compress_type, member.CRC
            )
            if member.external_attr >> 16 & 0o170000 == _LINK and place.size < 4096:
                target = ""
                with suppress(Damage):
                    target = read_member(window, place).decode(errors="backslashreplace")
                contents.links[name] = normpath(join(dirname(name), target))
            else:
                contents.add(name, place)
    return contents.index()


def _inside(name: str) -> str:
    """A path that can't lead out of the dataset's folder."""
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))
