"""A container's bytes, from front to back and decompressed, under a limit on how far they may expand."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import xxhash

from trainready._errors import DataError
from trainready._sources.paths import is_transient, unreadable_now
from trainready._text.phrases import MIB, byte_size

MOST_EXPANSION = 200
"""How many times its size on disk a file may hold, besides `FREE_EXPANSION` bytes."""
FREE_EXPANSION = 256 * MIB

_CHUNK = 64 << 10
_CODECS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9]1AY)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)|(?P<zlib>\x78[\x01\x9c\xda])"
)
_NOT_DATA = (
    (rb"\Z", "is empty (0 bytes). Download it again."),
    (rb"version https://git-lfs", 'is a Git LFS pointer, not the data. Run "git lfs pull" in its repository.'),
    (rb"\s*<(?i:!doctype|html|\?xml)", "is a web page, not the data. Download it again, logged in if need be."),
)


class Damage(Exception):
    """What is wrong with a container's content, as a clause: `it is cut short`."""


class Unusable(DataError):
    """A file of which nothing can be read."""


class Window(io.RawIOBase):
    """A run of a file's bytes, as a file of its own. `name` is what messages call it."""

    def __init__(self, descriptor: int, name: str, start: int, size: int) -> None:
        self.descriptor, self.name, self.start, self.size = descriptor, name, start, size
        self._position = 0

    def at(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, max(0, min(size, self.size - offset)), self.start + offset)

    def within(self, name: str, offset: int, size: int) -> "Window":
        return Window(self.descriptor, name, self.start + offset, size)

    def read(self, size: int | None = -1) -> bytes:
        data = self.at(self._position, self.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("it is too short")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def open_window(path: str, name: str) -> Iterator[Window]:
    """A whole file. An error of the machine's, while it is open, becomes a DataError that names it."""
    try:
        with open(path, "rb", buffering=0) as file:
            yield Window(file.fileno(), name, 0, os.fstat(file.fileno()).st_size)
    except (OSError, MemoryError) as error:
        if is_transient(error):
            raise unreadable_now(path, error) from error
        raise


class Stream:
    """Reads a window forwards. Where it is not compressed, what is skipped is not read."""

    def __init__(self, window: Window, codec: str | None, size_on_disk: int | None = None) -> None:
        self.window, self.codec, self.position = window, codec, 0
        self._on_disk = size_on_disk or window.size
        self._source = _decompressing(window, codec) if codec else None
        self._chunk, self._chunk_start = b"", 0

    def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        if self._source is None:
            data = self.window.at(self.position, size)
        else:
            data = b"".join(self._pieces(self.position, self.position + size))
        self.position += len(data)
        return data

    def exactly(self, size: int) -> bytes:
        if len(data := self.read(size)) < size:
            raise Damage("it is cut short")
        return data

    def skip_to(self, position: int) -> None:
        if position > self.position:
            self.position = position - 1
            if self._source is not None:
                self.exactly(1)
            elif position > self.window.size:
                raise Damage("it is cut short")
            self.position = position

    def chunks(self) -> Iterator[bytes]:
        """All of a compressed stream, in place of reading it."""
        while self._advance():
            yield self._chunk

    def _pieces(self, start: int, end: int) -> Iterator[bytes]:
        # The chunks are always the same, so damage shows at the same byte whatever is read or skipped.
        while True:
            yield self._chunk[max(start - self._chunk_start, 0) : end - self._chunk_start]
            if end <= self._chunk_start + len(self._chunk) or not self._advance():
                return

    def _advance(self) -> bool:
        assert self._source is not None
        self._chunk_start, self._chunk = self._chunk_start + len(self._chunk), b""
        check_expansion(self.window.name, self._chunk_start, self._on_disk)
        try:
            self._chunk = getattr(self._source, "read1", self._source.read)(_CHUNK)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid) as error:
            if is_transient(error):
                raise
            is_cut = isinstance(error, EOFError) or "Truncated" in str(error)
            raise Damage("it is cut short" if is_cut else f"it does not decompress ({error})") from error
        return bool(self._chunk)


def codec_of(window: Window) -> str | None:
    """The compression that the first bytes suggest. A caller rules out its own format first."""
    match = _CODECS.match(window.at(0, 8))
    return match.lastgroup if match else None


def check_expansion(name: str, size: int, size_on_disk: int) -> None:
    if size > (most := MOST_EXPANSION * size_on_disk + FREE_EXPANSION):
        raise Unusable(
            f"{name} expands to more than {byte_size(most)}, which is over {MOST_EXPANSION} times its size. "
            "If you trust it, unpack it and point data at the result."
        )


def not_a(kind: str, window: Window) -> Unusable:
    """The error for a file that does not begin as its name promises."""
    start = window.at(0, 40)
    otherwise = f"is not {kind}: it begins with {start!r}. Download it again."
    return Unusable(f"{window.name} {next((why for mark, why in _NOT_DATA if re.match(mark, start)), otherwise)}")


def fingerprint(window: Window) -> str:
    """A digest of the size and five blocks, which is the same for any copy."""
    offsets = (max(window.size - 4096, 0) * step // 4 for step in range(5))
    return xxhash.xxh3_64_hexdigest(b"%d" % window.size + b"".join(window.at(offset, 4096) for offset in offsets))


def _decompressing(window: Window, codec: str) -> Any:
    source: Any = window.within(window.name, 0, window.size)
    if codec == "deflate":
        member = zipfile.ZipInfo()
        member.compress_type, member.compress_size, member.file_size = zipfile.ZIP_DEFLATED, window.size, 2**62
        return zipfile.ZipExtFile(source, "r", member)
    if opener := {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}.get(codec):
        return opener(source)  # type: ignore[operator]
    # Arrow's gzip takes zlib's header too. Its read1 is no more than read.
    return pa.CompressedInputStream(pa.PythonFile(source, "r"), "gzip" if codec == "zlib" else codec)
