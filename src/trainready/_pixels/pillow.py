"""Every format but JPEG and PNG, through Pillow, and HEIC through pi-heif."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from trainready._pixels.header import ORIENTATION_TAG, XMP_LATITUDE, Header, UnreadableImage, read_exif
from trainready._pixels.tones import STRIP_PIXELS, Pixels, over_white, to_8_bits
from trainready._text.phrases import counted

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow hands these to Ghostscript, or only pretends to read them.
_NOT_IMAGES = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")
_NO_FRAMES = ("JPEG", "MPO", "PSD")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_BITS_PER_SAMPLE, _SAMPLES_PER_PIXEL, _EXTRA_SAMPLES = 258, 277, 338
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


def read_header(data: bytes) -> Header:
    with _opened(data) as image:
        width, height = image.size
        tags = getattr(image, "tag_v2", {})
        exif = read_exif(image.info.get("exif") or b"")
        orientation, xmp = exif.orientation, image.info.get("xmp")
        if tags.get(ORIENTATION_TAG) in range(2, 9):
            # Pillow gives a TIFF's size upright already.
            orientation = tags[ORIENTATION_TAG]
            width, height = (height, width) if orientation >= 5 else (width, height)
        bits = max(tags.get(_BITS_PER_SAMPLE, (image.info.get("bit_depth", 8),)))
        return Header(
            width,
            height,
            image.format or "",
            image.mode,
            orientation,
            exif.is_bad,
            alpha=image.has_transparency_data,
            high_bit_depth=image.mode[0] in "IF" or bits > 8,
            animated=image.format not in _NO_FRAMES and getattr(image, "is_animated", False),
            gps=exif.gps or read_exif(data).gps or (isinstance(xmp, bytes) and bool(XMP_LATITUDE.search(xmp))),
            dropped_bands=tags.get(_EXTRA_SAMPLES, ()).count(0),
        )


def decode(data: bytes) -> Pixels:
    """The first frame as stored, except that a TIFF and a HEIC come upright by themselves."""
    with _opened(data) as image:
        image.load()
        if image.mode[0] in "IF":
            samples = np.asarray(image)
            # Pillow widens a PGM of any depth over 8 bits to the range of 16.
            return to_8_bits(samples.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else samples)
        step = max(1, STRIP_PIXELS // image.width)
        if image.height <= step:
            return _to_pixels(image)
        # In strips, as converting makes several copies.
        is_grey = image.mode == "L" and not image.has_transparency_data
        pixels = np.empty((image.height, image.width, *([] if is_grey else [3])), np.uint8)
        for top in range(0, image.height, step):
            pixels[top : top + step] = _to_pixels(image.crop((0, top, image.width, min(top + step, image.height))))
        return pixels


def _to_pixels(image: "Image") -> Pixels:
    if image.has_transparency_data:
        rgba = np.asarray(image.convert("RGBA"))
        return over_white(rgba[..., :3], rgba[..., 3])
    return np.array(image if image.mode in ("L", "RGB") else image.convert("RGB"))


@contextmanager
def _opened(data: bytes) -> Iterator["Image"]:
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
                    with _opened(data) as large:
                        yield large
                finally:
                    Image.MAX_IMAGE_PIXELS = limit
            return
        with image:
            if image.format in _NOT_IMAGES:
                raise UnreadableImage(f"{image.format}, which is not a raster image")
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
    if bands := _tiff_bands(data):
        raise UnreadableImage(f"a TIFF with {bands}", "unsupported")
    start = data[:256].lower()
    raise UnreadableImage(
        next((reason for sign, reason in _OTHER_CONTENT if sign in start), "not an image in any known format")
    )


def _tiff_bands(data: bytes) -> str | None:
    """`13 bands of 16 bits`, for a TIFF whose layout Pillow has no mode for and whose pixel data is all there."""
    from PIL import TiffImagePlugin as tiff

    if not data.startswith(tuple(tiff.PREFIXES)):
        return None
    stream = io.BytesIO(data)
    tags = tiff.ImageFileDirectory_v2(stream.read(16 if b"+" in data[2:4] else 8))
    stream.seek(tags.next)
    tags.load(stream)
    starts = tags.get(tiff.STRIPOFFSETS) or tags.get(tiff.TILEOFFSETS)
    sizes = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS)
    if not (starts and sizes) or max(map(sum, zip(starts, sizes, strict=True))) > len(data):
        raise UnreadableImage("the TIFF is cut off")
    return f"{counted(tags.get(_SAMPLES_PER_PIXEL, 1), 'band')} of {max(tags.get(_BITS_PER_SAMPLE, (1,)))} bits"


def _refuse_empty_canvas(data: bytes, pixels: int) -> None:
    if data.startswith(b"GIF8") and pixels > max(_GIF_FREE_PIXELS, _GIF_PIXELS_A_BYTE * len(data)):
        raise UnreadableImage(f"the GIF claims far more pixels than its {counted(len(data), 'byte')} can hold")
