"""Decompresses a run of a file a piece at a time."""

from collections.abc import Iterator

import pyarrow as pa

from trainready._sources.parquet.page_format import Cursor, UnknownPage, read_varint

CODECS = ("UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI")

_PIECE = 1 << 20
# Snappy's compressors refer back no further than this.
_SNAPPY_HISTORY = 1 << 16


class Pieces:
    """Reads exact amounts from a stream of pieces of any size."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._piece = memoryview(b"")

    def take(self, count: int) -> bytes:
        taken = []
        while count > len(self._piece):
            taken.append(self._piece)
            count -= len(self._piece)
            if (piece := next(self._pieces, None)) is None:
                raise UnknownPage
            self._piece = memoryview(piece)
        taken.append(self._piece[:count])
        self._piece = self._piece[count:]
        return b"".join(taken)


def inflate(file: pa.NativeFile, start: int, size: int, codec: str) -> Pieces:
    if codec == "SNAPPY":
        return Pieces(_snappy(Cursor(file.fileno(), start), start + size))
    stream = file.get_stream(start, size)
    if codec != "UNCOMPRESSED":
        stream = pa.CompressedInputStream(stream, codec.lower())
    return Pieces(iter(lambda: stream.read(_PIECE), b""))


def _snappy(cursor: Cursor, end: int) -> Iterator[bytes]:
    """Snappy has no streaming decoder, so the stream is cut between elements into streams of their own."""
    read_varint(cursor)
    history, want = b"", _PIECE
    while (start := cursor.position) < end:
        stored = cursor.take(min(want, end - start))
        used, size = _whole_elements(stored)
        cursor.position = start + used
        if not used:
            if len(stored) == end - start:
                raise UnknownPage
            want *= 2
            continue
        # What the piece may refer back to goes before it, as one literal.
        literal = b"\xf4" + (len(history) - 1).to_bytes(2, "little") + history if history else b""
        total = len(history) + size
        plain = pa.decompress(_varint(total) + literal + stored[:used], total, "snappy", asbytes=True)
        yield plain[len(history) :]
        history = plain[-_SNAPPY_HISTORY:]


def _whole_elements(stored: bytes) -> tuple[int, int]:
    """How many of these bytes are whole literals and copies, and how many bytes they stand for."""
    at, size, end = 0, 0, len(stored)
    while at < end:
        tag = stored[at]
        kind, length = tag & 3, (tag >> 2) + 1
        if kind == 0:
            extra = max(length - 60, 0)
            if extra:
                length = int.from_bytes(stored[at + 1 : at + 1 + extra], "little") + 1
            step = 1 + extra + length
        elif kind == 1:
            step, length = 2, (tag >> 2 & 7) + 4
        else:
            step = 3 if kind == 2 else 5
        if at + step > end:
            break
        at, size = at + step, size + length
    return at, size


def _varint(number: int) -> bytes:
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7) if number > 0x7F else bytes([number])
