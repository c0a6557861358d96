"""What is known of an image before its pixels are decoded, and the error for one that has none."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from trainready._errors import DataError

Status = Literal["missing", "corrupt", "too_large", "unsupported"]

ORIENTATION_TAG = 0x0112
_GPS_TAG, _LATITUDE_TAG = 0x8825, 2
_PHOTO_TAG, _TAKEN_TAG = 0x8769, 0x9003
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
XMP_LATITUDE = re.compile(rb"exif:GPSLatitude(?:=[\"']|>)[-+0.,]{0,20}[1-9]")


class UnreadableImage(DataError):
    """Its message is the reason, as a phrase: `the JPEG is cut off`. An `unsupported` image is not damaged."""

    def __init__(self, reason: str, status: Status = "corrupt") -> None:
        super().__init__(reason)
        self.status = status


@dataclass(slots=True)
class Header:
    width: int
    """Upright, like `height`."""
    height: int
    format: str
    """Pillow's name for it, except that a camera's MPO is `JPEG`. HEIC is `HEIF`."""
    mode: str
    """Pillow's name for the stored pixels."""
    orientation: int = 1
    """From EXIF, 1 to 8."""
    bad_exif: bool = False
    alpha: bool = False
    high_bit_depth: bool = False
    animated: bool = False
    has_metadata: bool = False
    """Whether it holds more than pixels: such extras are what stock decoders trip on."""
    rare_coding: bool = False
    """An arithmetic-coded or lossless JPEG, which not every build of libjpeg reads."""
    progressive: bool = False
    gps: bool = False
    """Whether its EXIF or XMP data gives a latitude."""
    dropped_bands: int = 0
    """A TIFF's bands beyond its first page's colour and transparency: near-infrared, say, or those of other pages."""
    pages: int = 1
    """Without thumbnails and the levels of a pyramid."""
    bands: int = 0
    """How many the setting `bands` can choose from: those of the pages that are the size of the first."""
    bytes_a_pixel: int = 0
    """Of a TIFF's deepest page."""
    taken: int = 0
    """As `Exif.taken`."""

    def __post_init__(self) -> None:
        """The size is given as stored."""
        if self.orientation >= 5:
            self.width, self.height = self.height, self.width
        if self.alpha and not self.bands:
            self.bands = 2 if self.mode in ("1", "L", "LA", "I;16") else 4

    @property
    def is_plain(self) -> bool:
        """Whether it is 8-bit, opaque and one picture, so that every `Rendering` gives the same pixels."""
        return not (self.alpha or self.high_bit_depth or self.dropped_bands)


class Exif(NamedTuple):
    orientation: int = 1
    is_bad: bool = False
    gps: bool = False
    taken: int = 0
    """When the shutter was pressed, in seconds since 1970 by the camera's clock; 0 if unknown."""


def read_exif(exif: bytes) -> Exif:
    """What EXIF data, or a whole TIFF, says. The orientation is 1 where there is none to be read."""
    # Pillow reports bad EXIF only through `warnings`, which threads can't catch safely.
    while exif.startswith(b"Exif\0\0"):
        exif = exif[6:]
    order = _BYTE_ORDERS.get(exif[:4])
    if order is None:
        return Exif(is_bad=bool(exif))
    orientation, is_bad, gps, taken = 1, False, False, 0
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        for position, tag, kind, count, offset in _entries(exif, order, start):
            size = _TYPE_SIZES.get(kind, 0) * count
            is_bad |= size > 4 and offset + size > len(exif)
            if tag == ORIENTATION_TAG:
                readable = kind in _INTEGERS and 0 < size <= 4
                value = struct.unpack_from(order + _INTEGERS[kind], exif, position + 8)[0] if readable else -1
                # Many phones write 0 for "unknown".
                is_bad |= not 0 <= value <= 8
                orientation = value if 1 <= value <= 8 else 1
            elif tag == _GPS_TAG:
                gps = gps or _has_latitude(exif, order, offset)
            elif tag == _PHOTO_TAG:
                taken = _time_taken(exif, order, offset)
    except struct.error:
        is_bad = True
    return Exif(orientation, is_bad, gps, taken)


def _entries(exif: bytes, order: str, start: int) -> Iterator[tuple[int, ...]]:
    """The position, tag, type, count and value or offset of each entry of a directory."""
    (count,) = struct.unpack_from(order + "H", exif, start)
    for position in range(start + 2, start + 2 + 12 * count, 12):
        yield position, *struct.unpack_from(order + "HHII", exif, position)


def _time_taken(exif: bytes, order: str, start: int) -> int:
    try:
        offset = next(offset for _, tag, _, _, offset in _entries(exif, order, start) if tag == _TAKEN_TAG)
        moment = datetime.fromisoformat(f"{exif[offset : offset + 19].decode().replace(':', '-', 2)}Z")
    except (struct.error, StopIteration, ValueError):
        return 0
    return int(moment.timestamp())


def _has_latitude(exif: bytes, order: str, start: int) -> bool:
    """A camera that has no fix still writes the directory, empty or with zeros."""
    try:
        return any(
            any(struct.unpack_from(f"{order}{2 * min(count, 3)}I", exif, offset)[::2])
            for _, tag, _, count, offset in _entries(exif, order, start)
            if tag == _LATITUDE_TAG
        )
    except struct.error:
        return False
