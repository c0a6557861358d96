"""Every format but JPEG, PNG and the deep TIFFs, through Pillow, and HEIC through pi-heif."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from trainready._pixels.header import XMP_LATITUDE, Header, UnreadableImage, read_exif
from trainready._pixels.tones import STRIP_PIXELS, Samples
from trainready._text.phrases import counted

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow hands these to Ghostscript, or only pretends to read them.
_NOT_IMAGES = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")
_NO_FRAMES = ("JPEG", "MPO", "PSD")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_OTHER_CONTENT = (
    (b"version https://git-lfs", "a Git LFS pointer, not an image"),
    (b"<svg", "an SVG drawing, which has no pixels"),
    (b"<html", "a web page, not an image"),
    (b"<!doctype", "a web page, not an image"),
    (b"<?xml", "XML, not an image"),
    (b"%pdf", "a PDF, not an image"),
)
# A 12-bit code stands for at most 4,096 pixels. A small canvas may be mostly empty: an animation can begin so.
_GIF_PIXELS_A_BYTE, _GIF_FREE_PIXELS = 4096, 4096**2
_limit_lock = threading.RLock()
# With no handler, Python would print Pillow's complaint about each TIFF of many bands.
logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())


def read_header(data: bytes, page: int = 0) -> Header:
    with _opened(data, page) as image:
        exif, xmp = read_exif(image.info.get("exif") or b""), image.info.get("xmp")
        return Header(
            *image.size,
            image.format or "",
            image.mode,
            exif.orientation,
            exif.is_bad,
            alpha=image.has_transparency_data,
            high_bit_depth=image.mode[0] in "IF" or image.info.get("bit_depth", 8) > 8,
            animated=image.format not in _NO_FRAMES and getattr(image, "is_animated", False),
            gps=exif.gps or (isinstance(xmp, bytes) and bool(XMP_LATITUDE.search(xmp))),
            taken=exif.taken,
        )


def decode(data: bytes, page: int = 0) -> Samples:
    """As stored, except that a TIFF and a HEIC come upright by themselves."""
    with _opened(data, page) as image:
        image.load()
        if image.mode[0] in "IF":
            return Samples(np.asarray(image))
        is_grey, has_alpha = image.mode in ("1", "L", "LA"), image.has_transparency_data
        mode = ("L" if is_grey else "RGB") + "A" * has_alpha
        pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
        # In strips, as converting makes several copies.
        step = max(1, STRIP_PIXELS // image.width)
        for top in range(0, image.height, step):
            strip = image.crop((0, top, image.width, min(top + step, image.height))) if step < image.height else image
            pixels[top : top + step] = np.atleast_3d(np.asarray(strip if strip.mode == mode else strip.convert(mode)))
        return Samples(pixels[..., 0] if is_grey else pixels[..., :3], pixels[..., -1] if has_alpha else None)


@contextmanager
def _opened(data: bytes, page: int) -> Iterator["Image"]:
    from PIL import Image  # A dataset of JPEGs or PNGs never needs it.

    try:
        try:
            image = _open(data)
        except Image.DecompressionBombError:
            _refuse_empty_canvas(data, 2 * (Image.MAX_IMAGE_PIXELS or 0))
            # Our own limit decides. Pillow's is global, so lift it only while such an image is open.
            with _limit_lock:
                limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
                try:
                    with _opened(data, page) as large:
                        yield large
                finally:
                    Image.MAX_IMAGE_PIXELS = limit
            return
        with image:
            if image.format in _NOT_IMAGES:
                raise UnreadableImage(f"{image.format}, which is not a raster image")
            if page:
                image.seek(page)
            _refuse_empty_canvas(data, image.width * image.height)
            yield image
    except (UnreadableImage, MemoryError, ImportError):
        raise
    except Exception as error:  # Pillow's plugins raise almost any type on a damaged file.
        words = " ".join(str(error)[:200].split())
        raise UnreadableImage(f"the image does not decode: {words or type(error).__name__}") from error


def _open(data: bytes) -> "Image":
    from PIL import Image, UnidentifiedImageError

    with suppress(UnidentifiedImageError):
        return Image.open(io.BytesIO(data))
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
        import pi_heif

        # Registering the plugin would change what Pillow opens in the user's program.
        return pi_heif.HeifImageFile(io.BytesIO(data))
    start = data[:256].lower()
    raise UnreadableImage(
        next((reason for sign, reason in _OTHER_CONTENT if sign in start), "not an image in any known format")
    )


def _refuse_empty_canvas(data: bytes, pixels: int) -> None:
    if data.startswith(b"GIF8") and pixels > max(_GIF_FREE_PIXELS, _GIF_PIXELS_A_BYTE * len(data)):
        raise UnreadableImage(f"the GIF claims far more pixels than its {counted(len(data), 'byte')} can hold")
