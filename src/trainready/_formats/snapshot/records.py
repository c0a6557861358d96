"""TFRecord framing: a length, its checksum, the data and its checksum."""

import os
import struct
from functools import lru_cache
from pathlib import Path

from google_crc32c import value as crc32c

HEADER_BYTES, _FOOTER_BYTES = 12, 4

_uint32 = struct.Struct("<I").pack


def record(data: bytes) -> bytes:
    return b"".join((_header(len(data)), data, masked_crc(data)))


def count_records(path: Path) -> int | None:
    """The records of an uncompressed file, from their headers alone; None if it ends inside one."""
    count = offset = 0
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        while offset < size:
            header = os.pread(file.fileno(), HEADER_BYTES, offset)
            if not is_header(header):
                return None
            offset += HEADER_BYTES + int.from_bytes(header[:8], "little") + _FOOTER_BYTES
            count += 1
    return count if offset == size else None


def compression_of(path: Path) -> str | None:
    """TensorFlow's name for a file's compression, which a snapshot does not record."""
    with open(path, "rb") as file:
        start = file.read(HEADER_BYTES)
    if len(start) < HEADER_BYTES or is_header(start):
        return None
    if start.startswith(b"\x1f\x8b"):
        return "GZIP"
    # Snappy blocks begin with a big-endian length, which is never as large as zlib's first byte would make it.
    return "ZLIB" if start.startswith(b"\x78") else "SNAPPY"


def is_header(data: bytes) -> bool:
    return data[8:] == masked_crc(data[:8])


@lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    encoded = length.to_bytes(8, "little")
    return encoded + masked_crc(encoded)


def masked_crc(data: bytes) -> bytes:
    crc = crc32c(data)
    return _uint32(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
