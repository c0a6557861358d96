"""What Pillow's `convert("RGB")` and `tf.io.decode_image(channels=3)` make of a valid image."""

import io
import struct
import zlib
from typing import NamedTuple

from trainready._pixels import png
from trainready._pixels.header import Header

MOST_PIXELS = 178_956_970
"""Stock Pillow refuses an image with more, and so does TensorFlow, in whatever format."""
_TENSORFLOW_MAX_SAMPLES = 2**29
_CRITICAL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")


class StockBehaviour(NamedTuple):
    needs_repair: bool
    """Whether either of them fails, or gives other pixels than the pixel rule."""
    stops_pillow: bool
    stops_tensorflow: bool
    """It raises, or returns four dimensions, which can't be batched with other images."""


def stock_behaviour(data: bytes, header: Header, irregular: bool) -> StockBehaviour:
    pillow = _stops_pillow(data, header, irregular)
    tensorflow = irregular or _stops_tensorflow(data, header)
    other_pixels = (
        header.orientation != 1
        or header.alpha
        or header.high_bit_depth
        or header.mode == "CMYK"
        # TensorFlow shows a BMP's palette indices as grey levels.
        or (header.format == "BMP" and not _is_plain_bmp(data, depths=(24,)))
    )
    return StockBehaviour(pillow or tensorflow or other_pixels, pillow, tensorflow)


def _stops_pillow(data: bytes, header: Header, irregular: bool) -> bool:
    if header.width * header.height > MOST_PIXELS or header.format == "HEIF":
        return True
    if not (header.has_metadata or header.bad_exif or irregular):
        return False
    from PIL import Image, ImageOps

    try:
        image = Image.open(io.BytesIO(data))
        # Opening reads all that comes before the pixels, so a second decode is rarely needed.
        if irregular or header.bad_exif or (header.format == "PNG" and _has_risky_trailer(data)):
            image.load()
            ImageOps.exif_transpose(image)  # As Hugging Face `datasets` does.
    except MemoryError:
        raise
    except Exception:
        return True
    return False


def _has_risky_trailer(data: bytes) -> bool:
    """Whether a chunk after a PNG's pixels is one that Pillow may refuse."""
    after_pixels = False
    for name, start, end in png.chunks(data):
        after_pixels |= name == b"IDAT"
        if after_pixels and name not in _CRITICAL_CHUNKS:
            is_whole = zlib.crc32(data[start + 4 : end - 4]).to_bytes(4) == data[end - 4 : end]
            if name != b"tEXt" or not is_whole:
                return True
    return False


def _stops_tensorflow(data: bytes, header: Header) -> bool:
    if header.width * header.height * 3 >= _TENSORFLOW_MAX_SAMPLES:
        return True
    if header.format == "JPEG":
        return header.rare_coding
    if header.format == "PNG":
        # libpng refuses a chunk that it does not know if the name starts with a capital.
        return header.has_metadata and any(
            name[:1].isupper() and name not in _CRITICAL_CHUNKS for name, _, _ in png.chunks(data)
        )
    return header.format != "BMP" or not _is_plain_bmp(data, depths=(8, 24, 32))


def _is_plain_bmp(data: bytes, depths: tuple[int, ...]) -> bool:
    """TensorFlow reads only uncompressed rows that run to the end of the file."""
    if len(data) < 54:
        return False
    start, header_size, width, height, _, depth, compression = struct.unpack_from("<IIiiHHI", data, 10)
    spare = len(data) - start - (width * depth + 31) // 32 * 4 * abs(height)
    return header_size >= 40 and depth in depths and compression in (0, 3) and 0 <= spare < 4
