"""A JPEG of bounded size, for a person to look at."""

import threading
from contextlib import nullcontext

import cv2
import numpy as np

from trainready._pixels.decode import UnreadableImage, decode_bytes, decode_rgb, read_header
from trainready._pixels.header import Header
from trainready._pixels.jpeg import decode_reduced
from trainready._pixels.rendering import Rendering
from trainready._pixels.tones import as_rgb, upright
from trainready._text.phrases import MIB

PIXELS_PER_BYTE = 6

_LONGEST_SIDE = 4096
_LARGE_BYTES = 64 * MIB
_MOST_BYTES = 512 * MIB
"""An image that takes more memory than this to decode gets no preview."""
_one_at_a_time = threading.Lock()


def preview(data: bytes, rendering: Rendering, pixels: int) -> bytes | None:
    """The upright image in about so many pixels, and at most a byte for every `PIXELS_PER_BYTE` of them.

    It holds none of the source's metadata. None if the image can't be decoded, or is too large to.
    """
    most_bytes = pixels // PIXELS_PER_BYTE
    try:
        header = read_header(data)
        if decode_bytes(header) > _MOST_BYTES:
            return None
        if len(data) <= most_bytes and _is_plain_jpeg(data, header) and header.width * header.height <= 8 * pixels:
            return data
        with _one_at_a_time if decode_bytes(header) > _LARGE_BYTES else nullcontext():
            picture = _decoded(data, header, rendering, pixels)
            scale = min((pixels / picture[..., 0].size) ** 0.5, _LONGEST_SIDE / max(picture.shape))
            picture = cv2.cvtColor(_shrunk(picture, scale) if scale < 0.85 else picture, cv2.COLOR_RGB2BGR)
    except (UnreadableImage, MemoryError):
        return None
    # A small image is shown enlarged, and JPEG's artefacts with it.
    encoded = _encoded(picture, 92 if 4 * picture[..., 0].size < pixels else 70)
    while len(encoded) > most_bytes:
        picture = _shrunk(picture, min((1.3 * most_bytes / len(encoded)) ** 0.5, 0.95))
        encoded = _encoded(picture, 55)
    return encoded


def _is_plain_jpeg(data: bytes, header: Header) -> bool:
    """Whether a browser shows it as training sees it, and it says nothing of where or by whom it was taken."""
    is_usual = header.mode != "CMYK" and not (header.has_metadata or header.rare_coding or header.high_bit_depth)
    return header.format == "JPEG" and is_usual and data.endswith(b"\xff\xd9")


def _decoded(data: bytes, header: Header, rendering: Rendering, pixels: int) -> np.ndarray:
    """Decoding a JPEG at a fraction of its size spares most of the work, and is worth a few pixels."""
    for reduction in (8, 4, 2) if header.format == "JPEG" else ():
        if header.width * header.height >= 0.55 * pixels * reduction**2:
            if (reduced := decode_reduced(data, header, reduction)) is not None:
                return as_rgb(upright(reduced, header.orientation))
            break
    return decode_rgb(data, rendering=rendering)


def _shrunk(picture: np.ndarray, scale: float) -> np.ndarray:
    size = [max(1, int(length * scale)) for length in picture.shape[1::-1]]
    # The area filter is slow at uneven ratios, and little is aliased above a half.
    return cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR if scale > 0.5 else cv2.INTER_AREA)


def _encoded(picture: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
