"""Masks: pictures whose values are classes, and so are never blended, scaled or given other colours."""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from trainready._pixels.decode import UnreadableImage, read_header

MOST_PIXELS = 178_956_970
"""What Pillow opens."""

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MOST_VALUES = 512


class MaskFigures(NamedTuple):
    values: list[int]
    """The commonest. A colour is its red, green and blue as one number."""
    pixels: list[int]
    inner_pixels: list[int]
    """Those whose eight neighbours have the same value. A value that blending made has next to none."""
    extent: list[float]
    """The left, top, right and bottom of all that is not 0."""


def open_mask(data: bytes) -> Image.Image:
    """Its pixels as they are stored. Raises UnreadableImage."""
    header = read_header(data)
    if header.width * header.height > MOST_PIXELS:
        raise UnreadableImage(f"it has more than {MOST_PIXELS:,} pixels")
    try:
        mask = Image.open(io.BytesIO(data), formats=[header.format])
        mask.load()
    except (OSError, ValueError, SyntaxError, KeyError) as error:
        raise UnreadableImage(str(error)) from error
    return mask


def own_turn(mask: Image.Image) -> int:
    """The EXIF orientation that an opened mask has itself."""
    orientation = mask.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _TURNS else 1


def has_own_turn(data: bytes) -> bool:
    """Without decoding it."""
    try:
        return read_header(data).orientation > 1
    except UnreadableImage:
        return False


def mask_size(data: bytes | None) -> tuple[int, int]:
    """The width and height as stored; zeros for what is no image."""
    try:
        header = read_header(data or b"")
    except UnreadableImage:
        return 0, 0
    return (header.height, header.width) if header.orientation > 4 else (header.width, header.height)


def mask_values(mask: Image.Image) -> np.ndarray:
    """Height by width. A palette's indices stay indices, and a grey stored as RGB is that grey."""
    values = np.asarray(mask)
    if values.ndim == 2:
        return values.astype(np.uint8) if values.dtype == bool else values
    colours = values[..., :3] if values.shape[2] > 2 else values[..., :1]
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    return colours.astype(np.int32) @ np.array([2**16, 2**8, 1], np.int32)


def measure_mask(mask: Image.Image) -> MaskFigures:
    values = mask_values(mask)
    padded = np.pad(values, 1, mode="edge")
    across = (padded[:, 1:-1] == padded[:, :-2]) & (padded[:, 1:-1] == padded[:, 2:])
    is_inner = across[:-2] & across[1:-1] & across[2:] & (values == padded[:-2, 1:-1]) & (values == padded[2:, 1:-1])
    found, pixels = _count(values)
    inner = dict(zip(*(each.tolist() for each in _count(values[is_inner])), strict=True))
    commonest = np.argsort(-pixels, kind="stable")[:_MOST_VALUES]
    xs, ys = (np.flatnonzero(values.any(axis=axis)) for axis in (0, 1))
    return MaskFigures(
        found[commonest].tolist(),
        pixels[commonest].tolist(),
        [inner.get(value, 0) for value in found[commonest].tolist()],
        [xs[0], ys[0], xs[-1] + 1, ys[-1] + 1] if len(xs) else [np.nan] * 4,
    )


def move_mask(mask: Image.Image, orientation: int, scale: np.ndarray) -> Image.Image:
    """Turned as a photo of this EXIF orientation is, then scaled in width and height by the nearest neighbour."""
    turned = mask.transpose(_TURNS[orientation]) if orientation in _TURNS else mask
    width, height = np.maximum(np.round(turned.size * scale), 1).astype(int).tolist()
    return turned.resize((width, height), Image.Resampling.NEAREST)


def encode_mask(mask: Image.Image) -> bytes:
    """Without loss, and without the EXIF data that would turn it again."""
    buffer = io.BytesIO()
    mask.info = {key: value for key, value in mask.info.items() if key == "transparency"}
    mask.save(buffer, "TIFF" if mask.mode in ("I", "F", "CMYK") else "PNG")
    return buffer.getvalue()


def _count(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype != np.uint8:
        return np.unique(np.nan_to_num(values).astype(np.int64), return_counts=True)
    counts = np.bincount(values.ravel())
    return np.flatnonzero(counts), counts[counts > 0]
