"""The pixel rule: an image is its first frame, upright, in 8 bits and opaque as its `Rendering` says, as RGB.

UnreadableImage is a fact about the bytes. A lack of memory is always MemoryError.
"""

import re
from typing import NamedTuple

import numpy as np

from trainready._pixels import jpeg, pillow, png, tiff
from trainready._pixels.header import Header, UnreadableImage
from trainready._pixels.render import Contents, render
from trainready._pixels.rendering import ALONE, Rendering
from trainready._pixels.tones import Pixels, Samples, as_rgb, upright
from trainready._settings.source import SourceSettings

__all__ = [
    "ALONE",
    "MAX_PIXELS",
    "Decoded",
    "Header",
    "Pixels",
    "Rendering",
    "UnreadableImage",
    "as_rgb",
    "decode",
    "decode_bytes",
    "decode_rgb",
    "read_header",
]

MAX_PIXELS: int = SourceSettings.model_fields["max_image_pixels"].default

_NO_MEMORY = re.compile(r"insufficient memory|out of memory|memory allocation|failed to allocate|bad_alloc", re.I)
# Loading a decoder's library, its tables, and the strips in which a large image is converted.
_FIXED_BYTES = 32 * 2**20
_BYTES_A_PIXEL = {"WEBP": 20, "AVIF": 16, "HEIF": 16, "JPEG2000": 28}


class Decoded(NamedTuple):
    pixels: Pixels
    """HWC, or HW for an image that is stored as grey."""
    irregular: bool
    """Whether the pixels are whole inside a wrapping that is not, such as a file with no end marker."""
    contents: Contents | None = None
    """None for a plain image: 8-bit, opaque, and one picture."""


def read_header(data: bytes) -> Header:
    """Raises UnreadableImage for bytes that are no image. A header says nothing of the pixel data behind it."""
    if not data:
        raise UnreadableImage("there are no bytes", "missing")
    if data.startswith(jpeg.SIGNATURE):
        header = jpeg.read_header(data)
    elif data.startswith(png.SIGNATURE):
        header = png.read_header(data)
    else:
        try:
            header = (tiff if data.startswith(tiff.SIGNATURES) else pillow).read_header(data)
        except (UnreadableImage, ImportError) as error:
            _rule_out_lack_of_memory(_FIXED_BYTES, error)
            raise
    if header.width <= 0 or header.height <= 0:
        raise UnreadableImage(f"the {header.format}'s header gives it no size")
    return header


def decode_rgb(data: bytes, max_pixels: int = MAX_PIXELS, rendering: Rendering = ALONE) -> Pixels:
    """A new HWC array. Raises UnreadableImage unless every pixel decodes. Safe in threads, and releases the GIL."""
    return as_rgb(decode(data, read_header(data), max_pixels, rendering).pixels)


def decode(
    data: bytes, header: Header, max_pixels: int = MAX_PIXELS, rendering: Rendering = ALONE, examines: bool = False
) -> Decoded:
    """As `decode_rgb`, for a caller that has the header and can make use of a single channel.

    With `examines`, it also finds what the image holds.
    """
    if header.width * header.height > max_pixels:
        reason = f"{header.width:,}×{header.height:,} pixels is over max_image_pixels ({max_pixels:,})"
        raise UnreadableImage(reason, "too_large")
    if header.format == "HEIF":
        # libheif ends the process when an allocation fails.
        _rule_out_lack_of_memory(decode_bytes(header))
    try:
        samples, irregular = _samples(data, header)
        pixels, contents = samples.colour, None
        if not header.is_plain:
            pixels, contents = render(samples, header, rendering, examines)
        del samples
        if header.format != "TIFF":
            pixels = upright(pixels, header.orientation)
    except Exception as error:
        _rule_out_lack_of_memory(decode_bytes(header), error)
        raise
    if irregular:
        _rule_out_lack_of_memory(decode_bytes(header) - pixels.nbytes)
    return Decoded(pixels, irregular, contents if examines else None)


def _samples(data: bytes, header: Header) -> tuple[Samples, bool]:
    if header.format == "JPEG":
        pixels, irregular = jpeg.decode(data, header)
        return Samples(pixels), irregular
    if header.format == "PNG":
        return png.decode(data, header)
    return (tiff if data.startswith(tiff.SIGNATURES) else pillow).decode(data), False


def decode_bytes(header: Header) -> int:
    """The most memory that `decode_rgb` takes for a valid image, its result included and the encoded bytes not."""
    pixels = header.width * header.height
    if header.format == "JPEG":
        # A progressive file keeps two bytes for each sample until its last scan.
        each = 22 if header.mode == "CMYK" else 10 if header.progressive else 4
    elif header.format == "PNG":
        each = 32 if header.high_bit_depth else 18 if png.takes_short_cut(header) else 13 if header.alpha else 7
    else:
        each = _BYTES_A_PIXEL.get(header.format, 24 if header.high_bit_depth else 12)
        if header.high_bit_depth or header.dropped_bands:
            # Finding the range copies the samples, and three chosen bands may each keep a page of their own.
            each += header.bytes_a_pixel * (4 if header.pages == 1 else 8)
    return _FIXED_BYTES + pixels * max(each, 10 if header.orientation != 1 else 0)


def _rule_out_lack_of_memory(needed: int, error: Exception | None = None) -> None:
    """Raises MemoryError if that may be why a decoder failed. Several of them report it as they do damage."""
    if error and _NO_MEMORY.search(str(error)):
        raise MemoryError(str(error)) from error
    # The pages are never touched, so asking costs next to nothing.
    np.empty(needed, np.uint8)
