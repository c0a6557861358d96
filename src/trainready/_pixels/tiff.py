"""TIFF. Pillow has no mode for most deep or many-band pages, and cuts the others to 8 bits, so libtiff reads those."""

import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from trainready._pixels import pillow
from trainready._pixels.header import ORIENTATION_TAG, XMP_LATITUDE, Header, UnreadableImage, read_exif
from trainready._pixels.tones import Samples

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_SUBFILE_TYPE, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _BANDS, _PLANAR = 254, 256, 257, 258, 262, 277, 284
_STRIPS, _STRIP_BYTES, _TILES, _TILE_BYTES, _EXTRA_SAMPLES, _SAMPLE_FORMAT, _XMP = 273, 279, 324, 325, 338, 339, 700
_REDUCED_OR_MASK = 0b101
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_PREMULTIPLIED, _ALPHA = 1, 2
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_THUMBNAIL_AREA = 1 / 16
_MOST_PAGES = 4096
_CUT_OFF = "the TIFF is cut off"


class _Page(NamedTuple):
    number: int
    size: tuple[int, int]
    """As stored."""
    colours: int
    """As decoded: CMYK and a palette become RGB."""
    has_alpha: bool
    bands: int
    bits: int
    kind: int
    photometric: int
    is_marked_as_reduced: bool
    tags: Any

    @property
    def needs_libtiff(self) -> bool:
        is_plain = self.bits <= 8 and self.kind == _UNSIGNED and self.bands == self.colours + self.has_alpha
        return self.photometric <= _RGB and self.bits >= 8 and not is_plain


def read_header(data: bytes) -> Header:
    pages = _pages(data)
    first = pages[0]
    if first.needs_libtiff:
        header = _header_from_tags(data, first)
    else:
        try:
            header = pillow.read_header(data, first.number)
        except UnreadableImage as error:
            _require_whole(data, first)
            reason = f"a TIFF of {first.bits} bits and photometric interpretation {first.photometric}"
            raise UnreadableImage(reason, "unsupported") from error
    orientation, xmp = first.tags.get(ORIENTATION_TAG), first.tags.get(_XMP)
    # A Header takes its size as stored.
    return replace(
        header,
        width=first.size[0],
        height=first.size[1],
        orientation=orientation if orientation in range(2, 9) else 1,
        animated=False,
        bands=sum(page.bands for page in takewhile(lambda page: page.size == first.size, pages)),
        dropped_bands=sum(page.bands for page in pages) - first.colours - first.has_alpha,
        pages=len(pages),
        bytes_a_pixel=max(page.bands * -(-page.bits // 8) for page in pages),
        gps=read_exif(data).gps or (isinstance(xmp, bytes) and bool(XMP_LATITUDE.search(xmp))),
    )


def decode(data: bytes) -> Samples:
    """Upright."""
    first, *others = _pages(data)
    samples = _decode_page(data, first)

    def further() -> Iterator[np.ndarray]:
        yield from samples.further
        for page in others:
            if page.size != first.size:
                yield np.empty((0, 0), np.uint8)
                return
            more = _decode_page(data, page)
            yield from (*more.colour_bands, *([] if more.alpha is None else [more.alpha]), *more.further)

    return samples._replace(further=further())


def _decode_page(data: bytes, page: _Page) -> Samples:
    if not page.needs_libtiff:
        return pillow.decode(data, page.number)
    import imagecodecs

    try:
        stored = imagecodecs.tiff_decode(data, page.number)
        width, height = page.size
        is_planar = page.tags.get(_PLANAR) == 2
        bands = stored.reshape(-1, height, width).transpose(1, 2, 0) if is_planar else stored.reshape(height, width, -1)
    except (RuntimeError, ValueError, IndexError) as error:
        raise UnreadableImage(f"the TIFF does not decode: {error}") from error
    bands = _upright(bands, page.tags.get(ORIENTATION_TAG))
    colour = bands[..., 0] if page.colours == 1 else bands[..., :3]
    alpha = bands[..., page.colours] if page.has_alpha else None
    if alpha is not None and _all(page.tags, _EXTRA_SAMPLES, 0)[0] == _PREMULTIPLIED:
        weights = (alpha / (1 if page.kind == _FLOAT else np.iinfo(alpha.dtype).max)).astype(np.float32)
        weights = weights.reshape(*alpha.shape, *[1] * (colour.ndim - 2))
        top = np.inf if page.kind == _FLOAT else np.iinfo(colour.dtype).max
        colour = np.minimum(colour / np.where(weights > 0, weights, 1), top).astype(colour.dtype)
    further = list(np.moveaxis(bands[..., page.colours + page.has_alpha :], 2, 0))
    return Samples(colour, alpha, further, is_inverted=page.photometric == _WHITE_IS_ZERO)


def _upright(bands: np.ndarray, orientation: object) -> np.ndarray:
    """A view, since OpenCV turns only some types."""
    bands = bands.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else bands
    return bands[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _header_from_tags(data: bytes, page: _Page) -> Header:
    _require_whole(data, page)
    if page.kind not in (_UNSIGNED, _SIGNED, _FLOAT):
        raise UnreadableImage("a TIFF of complex or untyped samples", "unsupported")
    is_deep = page.bits > 8 or page.kind != _UNSIGNED
    grey = "F" if page.kind == _FLOAT else "I;16" if (page.bits, page.kind) == (16, _UNSIGNED) else "I"
    mode = "RGB" + "A" * page.has_alpha if page.colours == 3 else grey if is_deep else "L" + "A" * page.has_alpha
    return Header(*page.size, "TIFF", mode, alpha=page.has_alpha, high_bit_depth=is_deep)


def _pages(data: bytes) -> list[_Page]:
    """Those that are pictures in their own right: no thumbnail, mask or level of a pyramid."""
    try:
        pages = list(_all_pages(data))
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # A damaged tag may have any type.
        raise UnreadableImage("the TIFF's header is damaged") from error
    if not pages:
        raise UnreadableImage(_CUT_OFF)
    pages = [page for page in pages if not page.is_marked_as_reduced] or pages
    full = max((page.size for page in pages), key=lambda size: size[0] * size[1])
    return [page for page in pages if not _is_reduced(page.size, full)]


def _is_reduced(size: tuple[int, int], full: tuple[int, int]) -> bool:
    """Not every writer marks its thumbnails and levels."""
    across, down = size[0] / full[0], size[1] / full[1]
    has_its_shape = abs(across - down) <= 1 / full[0] + 1 / full[1]
    return across * down <= _THUMBNAIL_AREA or (has_its_shape and across <= 0.75)


def _all_pages(data: bytes) -> Iterator[_Page]:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    stream, start = io.BytesIO(data), data[: 16 if b"+" in data[2:4] else 8]
    offset, seen = ImageFileDirectory_v2(start).next, set[int]()
    while offset and offset not in seen and len(seen) < _MOST_PAGES:
        if offset >= len(data):
            raise UnreadableImage(_CUT_OFF)
        tags = ImageFileDirectory_v2(start)
        stream.seek(offset)
        tags.load(stream)
        size = _all(tags, _WIDTH, 0)[0], _all(tags, _HEIGHT, 0)[0]
        if min(size) <= 0:
            return
        stored = _all(tags, _BANDS, 1)[0]
        photometric = _all(tags, _PHOTOMETRIC, _RGB if stored >= 3 else _BLACK_IS_ZERO)[0]
        colours = 1 if photometric < _RGB else 3
        extra = stored - {_PALETTE: 1, _CMYK: 4}.get(photometric, colours)
        if extra < 0 and photometric <= _RGB:
            raise UnreadableImage("the TIFF's header is damaged")
        # OpenCV writes RGBA without saying what the fourth band is.
        has_alpha = extra > 0 and _all(tags, _EXTRA_SAMPLES, _ALPHA * (extra == 1))[0] in (_PREMULTIPLIED, _ALPHA)
        bands = colours + (extra if photometric <= _RGB else has_alpha)
        bits, kind = max(_all(tags, _BITS, 1)), _all(tags, _SAMPLE_FORMAT, _UNSIGNED)[0]
        is_reduced = bool(_all(tags, _SUBFILE_TYPE, 0)[0] & _REDUCED_OR_MASK)
        yield _Page(len(seen), size, colours, has_alpha, bands, bits, kind, photometric, is_reduced, tags)
        seen.add(offset)
        offset = tags.next


def _all(tags: Any, tag: int, default: int) -> list[int]:
    value = tags.get(tag, default)
    return [int(each) for each in (value if isinstance(value, tuple | bytes) else [value])] or [default]


def _require_whole(data: bytes, page: _Page) -> None:
    starts, sizes = (_TILES, _TILE_BYTES) if _TILES in page.tags else (_STRIPS, _STRIP_BYTES)
    try:
        end = max(map(sum, zip(_all(page.tags, starts, len(data) + 1), _all(page.tags, sizes, 0), strict=False)))
    except (TypeError, ValueError, OverflowError) as error:
        raise UnreadableImage("the TIFF's header is damaged") from error
    if end > len(data):
        raise UnreadableImage(_CUT_OFF)
