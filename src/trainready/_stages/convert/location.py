"""Takes the GPS tags out of a JPEG or PNG, and leaves its compressed pixels and its other metadata as they are."""

import re
import struct
import zlib

from trainready._pixels.png import RAW_PROFILE_KEY, TEXT_CHUNKS

_EXIF_SEGMENT = re.compile(rb"\xff\xe1(..)Exif\0.(?=II\*\0|MM\0\*)", re.DOTALL)
_XMP_SEGMENT = re.compile(rb"\xff\xe1(..)(?=http://ns\.adobe\.com/)", re.DOTALL)
_XMP_GPS = re.compile(
    rb"""<([\w-]+:GPS\w*)[ >].*?</\1>|(?<=\s)[\w-]+:GPS\w*\s*=\s*(?:"[^"]*"|'[^']*')""", re.DOTALL | re.IGNORECASE
)
_PNG_METADATA_KEYS = (b"XML:com.adobe.xmp\0", RAW_PROFILE_KEY, b"exif:GPS")
_GPS_TAG = 0x8825
_ENTRY_BYTES = 12
_TYPE_SIZES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}


def without_location(data: bytes) -> bytes | None:
    """None for any other format, and where the metadata is too damaged to edit."""
    try:
        if data.startswith(b"\xff\xd8"):
            return _jpeg(data)
        return _png(data) if data.startswith(b"\x89PNG") else None
    except (struct.error, KeyError, ValueError):
        return None


def _jpeg(data: bytes) -> bytes:
    """Nothing moves, since offsets lead to the further pictures of an MPO. Those have tags too, and lose them."""
    edited = bytearray(data)
    for found in _EXIF_SEGMENT.finditer(data):
        _erase_gps(memoryview(edited)[found.end() : found.start(1) + int.from_bytes(found[1])])
    for found in _XMP_SEGMENT.finditer(data):
        packet = slice(found.end(), found.start(1) + int.from_bytes(found[1]))
        edited[packet] = _XMP_GPS.sub(lambda tag: b" " * len(tag[0]), edited[packet])
    return bytes(edited)


def _png(data: bytes) -> bytes:
    kept, start = [data[:8]], 8
    while start < len(data):
        size, name = struct.unpack_from(">I4s", data, start)
        chunk, start = data[start : start + size + 12], start + size + 12
        if name == b"eXIf":
            body = bytearray(chunk[4:-4])
            _erase_gps(memoryview(body)[10 if body.startswith(b"Exif", 4) else 4 :])
            chunk = chunk[:4] + body + zlib.crc32(body).to_bytes(4)
        # These may be compressed, so they go whole.
        if not (name in TEXT_CHUNKS and chunk.startswith(_PNG_METADATA_KEYS, 8)):
            kept.append(chunk)
        if name == b"IEND":
            break
    return b"".join(kept)


def _erase_gps(tiff: memoryview) -> None:
    """Overwrite the GPS directory and its values with zeros, and remove the entry that points to it."""
    order = {b"II": "<", b"MM": ">"}[bytes(tiff[:2])]

    def entries(start: int) -> list[tuple[int, ...]]:
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        return [struct.unpack_from(f"{order}HHII", tiff, start + 2 + _ENTRY_BYTES * index) for index in range(count)]

    def zero(start: int, size: int) -> None:
        tiff[start : start + size] = bytes(len(tiff[start : start + size]))

    (first,) = struct.unpack_from(f"{order}I", tiff, 4)
    while _GPS_TAG in (tags := [entry[0] for entry in entries(first)]):
        index = tags.index(_GPS_TAG)
        directory = entries(first)[index][3]
        for _, kind, count, offset in (gps := entries(directory)):
            if (size := _TYPE_SIZES.get(kind, 1) * count) > 4:
                zero(offset, size)
        zero(directory, 2 + _ENTRY_BYTES * len(gps))
        # The later entries move up, and so does the offset of the next directory, which follows them.
        start, end = first + 2 + _ENTRY_BYTES * index, first + 2 + _ENTRY_BYTES * len(tags) + 4
        tiff[start:end] = bytes(tiff[start + _ENTRY_BYTES : end]) + bytes(_ENTRY_BYTES)
        struct.pack_into(f"{order}H", tiff, first, len(tags) - 1)
