"""JPEG, through a libjpeg-turbo that stops at the first sign of damage. Pillow and OpenCV paint over it."""

import re
import struct
from collections.abc import Iterator

import numpy as np
import simplejpeg

from trainready._pixels import pillow
from trainready._pixels.header import XMP_LATITUDE, Exif, Header, UnreadableImage, read_exif
from trainready._pixels.tones import Pixels

SIGNATURE = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_JFIF, _EXIF, _ADOBE, _COMMENT, _SCAN = 0xE0, 0xE1, 0xEE, 0xFE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1)
_PROGRESSIVE = 0xC2
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_EXTRANEOUS = re.compile(r"(\d+) extraneous bytes before marker")
_DAMAGE = ("corrupt jpeg data", "premature end", "inconsistent progression")
_CUT_OFF = "the JPEG is cut off"
_SEAM_RATIO = 2.0
_ZEROS = bytes(64)
# The rows below a pixel that its colour is smoothed with.
_COLOUR_REACH = 2
_CODE_TABLES = 0xC4
_STANDARD_CODES = bytes.fromhex("10 0002010303020403050504040000017d 010203")


def read_header(data: bytes) -> Header:
    frame, coding, exif, has_metadata, gps = None, 0, None, False, False
    for marker, start, end in _segments(data):
        if marker in _FRAMES and end - start >= 10:
            frame, coding = struct.unpack_from(">BHHB", data, start + 4), marker
        elif marker > _JFIF:
            has_metadata = True
            if marker == _EXIF and exif is None and data.startswith(b"Exif\0", start + 4):
                exif = read_exif(data[start + 10 : end])
            elif marker == _EXIF:
                gps = gps or bool(XMP_LATITUDE.search(data, start, end))
    if frame is None or frame[3] not in _MODES:
        raise UnreadableImage("the JPEG's header is damaged")
    bits, height, width, channels = frame
    exif = exif or Exif()
    return Header(
        width,
        height,
        "JPEG",
        _MODES[channels],
        exif.orientation,
        exif.is_bad,
        high_bit_depth=bits > 8,
        has_metadata=has_metadata,
        rare_coding=coding > _PROGRESSIVE,
        progressive=coding == _PROGRESSIVE,
        gps=gps or exif.gps,
        taken=exif.taken,
    )


def decode(data: bytes, header: Header) -> tuple[Pixels, bool]:
    """The pixels as stored, and whether the file is irregular in a way that a stock decoder may refuse."""
    try:
        pixels, irregular = _decode(data, header), False
    except ValueError:
        pixels, was_unended = _decode_tidied(data, header)
        irregular = was_unended or not _passes_leniently(data)
    if _is_zeroed(data):
        raise UnreadableImage("part of the JPEG's pixel data is overwritten with zeros")
    if header.mode == "CMYK" and pixels.shape[2] == 4:
        # Stored inverted, as Adobe writes it and as Pillow assumes.
        pixels = ((pixels[..., :3].astype(np.uint16) * pixels[..., 3:] + 127) // 255).astype(np.uint8)
    return pixels, irregular


def decode_reduced(data: bytes, header: Header, reduction: int, rows: int | None = None) -> Pixels | None:
    """The pixels as stored, at 1 / `reduction` of their size.

    None for CMYK, and unless the file is valid and regular. With `rows`, decoding stops soon after so many rows,
    and nothing is checked: give it only for bytes that have passed without it.
    """
    if header.mode == "CMYK" or header.high_bit_depth or header.rare_coding or (rows is None and _is_zeroed(data)):
        return None
    height, width = (header.width, header.height) if header.orientation >= 5 else (header.height, header.width)
    if rows is not None and (rows + _COLOUR_REACH) * reduction < height:
        # No wheel offers libjpeg-turbo's cropping. If the header ends the image sooner, it skips the rest.
        height = (rows + _COLOUR_REACH) * reduction
        frame = next(start for marker, start, _ in _segments(data) if marker in _FRAMES)
        data = b"".join([data[: frame + 5], height.to_bytes(2), memoryview(data)[frame + 7 :]])
    size = {"min_height": -(-height // reduction), "min_width": -(-width // reduction)}
    try:
        pixels = simplejpeg.decode_jpeg(data, _SPACES[header.mode], strict=rows is None, **size)
    except ValueError:
        return None
    return pixels[..., 0] if header.mode == "L" else pixels


def _decode(data: bytes, header: Header, strict: bool = True) -> Pixels:
    pixels = simplejpeg.decode_jpeg(data, _SPACES[header.mode], strict=strict)
    return pixels[..., 0] if header.mode == "L" else pixels


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, up to and including the first scan's header."""
    position = 2
    while found := _MARKER.search(data, position):
        start = found.start()
        marker = data[start + 1]
        position = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if position > len(data):
            break
        yield marker, start, position
        if marker == _SCAN:
            return
    raise UnreadableImage(_CUT_OFF)


def _decode_tidied(data: bytes, header: Header) -> tuple[Pixels, bool]:
    """libjpeg reports only its first complaint, so remove the harmless causes and see whether another is left."""
    tidy, was_unended = _tidied(data)
    try:
        return _decode(tidy, header), was_unended
    except ValueError as error:
        complaint = str(error)
    if extraneous := _EXTRANEOUS.search(complaint):
        if was_unended:
            raise UnreadableImage(_CUT_OFF)
        try:
            pixels = _decode(tidy, header, strict=False)
        except ValueError as error:
            raise UnreadableImage(f"the JPEG does not decode: {error}") from error
        # Damage also leaves bytes over, when it makes the decoder finish early. Padding leaves no mark on the picture.
        leftover = tidy[: tidy.rfind(_END)][-int(extraneous[1]) :]
        if len(set(leftover)) > 1 and _has_seam(pixels):
            raise UnreadableImage("the JPEG's pixel data is damaged")
        return pixels, False
    if any(sign in complaint.lower() for sign in _DAMAGE):
        raise UnreadableImage(_CUT_OFF if was_unended else "the JPEG's pixel data is damaged or incomplete")
    # What is left is a layout that TurboJPEG's interface has no name for, or an error that Pillow will meet too.
    return pillow.decode(tidy).colour, was_unended


def _is_zeroed(data: bytes) -> bool:
    """Zeros are valid codes, so libjpeg may not notice. In the standard table they code blocks no image has."""
    if _ZEROS not in data:
        return False
    segments = list(_segments(data))
    if not any(marker == _CODE_TABLES and _STANDARD_CODES in data[start:end] for marker, start, end in segments):
        return False
    start = segments[-1][2]
    # Zeros that run up to a marker are only padding.
    return any(_ZEROS in piece.rstrip(b"\0") for piece in data[start : data.find(_END, start)].split(b"\xff"))


def _passes_leniently(data: bytes) -> bool:
    try:
        pillow.decode(data)
    except UnreadableImage:
        return False
    return True


def _tidied(data: bytes) -> tuple[bytes, bool]:
    """The file without metadata or stray bytes in its header, and whether it had no end marker."""
    kept, sequential, end = [data[:2]], False, 2
    for marker, start, end in _segments(data):
        segment = data[start:end]
        sequential |= marker in _SEQUENTIAL
        if marker == _JFIF and segment[4:9] == b"JFIF\0" and len(segment) > 10:
            segment = segment[:9] + b"\x01\x01" + segment[11:]
        elif marker == _ADOBE and len(segment) > 15 and segment[15] > 2:
            continue
        elif marker == _SCAN and sequential:
            segment = segment[:-3] + b"\x00\x3f\x00"
        elif _JFIF <= marker <= _COMMENT and marker != _ADOBE:
            continue
        kept.append(segment)
    was_unended = data.find(_END, end) < 0
    # Only a sequential file shows by itself that nothing else is missing: a progressive one may have lost whole scans.
    kept += [data[end:], _END if was_unended and sequential else b""]
    return b"".join(kept), was_unended


def _has_seam(pixels: Pixels) -> bool:
    """Whether the picture breaks between two rows of blocks, as it does where the decoder lost its place."""
    columns = pixels[:, :: max(1, pixels.shape[1] // 512)].astype(np.int16)
    steps = np.abs(np.diff(columns, axis=0)).reshape(len(columns) - 1, columns[0].size).mean(axis=1)
    borders = np.arange(7, len(steps) - 1, 8)
    if not len(borders):
        return False
    jumps = (steps[borders] + 1) / (np.maximum(steps[borders - 1], steps[borders + 1]) + 1)
    return bool(jumps.max() > _SEAM_RATIO * np.median(jumps))
