"""Masks: pictures whose values are classes, and so are never blended, scaled or given other colours."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from xxhash import xxh3_64_intdigest

from trainready._annotations.columns import MaskForm
from trainready._pixels.decode import UnreadableImage, read_header

MOST_PIXELS = 178_956_970
"""What Pillow opens."""

_ROTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MOST_VALUES = 512
_GREY = 0x010101


class MaskFigures(NamedTuple):
    values: list[int]
    """The commonest, as stored. A colour is its red, green and blue as one number."""
    colours: list[int]
    """What each of `values` looks like; empty for a mask of more than 8 bits."""
    pixels: list[int]
    inner_pixels: list[int]
    """Those whose eight neighbours have the same value. A value that blending made has next to none."""
    extent: list[float]
    """The left, top, right and bottom of all that is not 0."""
    digest: int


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


def own_rotation(mask: Image.Image) -> int:
    """The EXIF orientation that an opened mask has itself."""
    orientation = mask.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _ROTATIONS else 1


def has_own_rotation(data: bytes) -> bool:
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


class MaskForms:
    """Settles one form for all the masks of a column, so that a class has one value in each of them."""

    def __init__(self) -> None:
        self._values: dict[int, int] = {}
        self._has_colour = self._is_rgb = self._are_numbered_apart = self._is_palette_unused = False

    def add(self, values: Sequence[int], colours: Sequence[int]) -> None:
        """Of one mask, as `MaskFigures` has them."""
        self._is_palette_unused |= len(set(colours)) < len(colours)
        for value, colour in zip(values, colours, strict=False):
            self._has_colour |= colour % _GREY != 0
            self._is_rgb |= colour % _GREY != 0 and value == colour
            if not self._is_rgb:
                self._are_numbered_apart |= self._values.setdefault(colour, value) != value

    @property
    def form(self) -> MaskForm:
        """A tool that gives each file its own palette keeps the colours, and not the indices."""
        if self._is_rgb or (self._are_numbered_apart and not self._is_palette_unused):
            return "colour" if self._has_colour else "grey"
        return "stored"


def values_in_form(values: list[int], colours: list[int], form: MaskForm) -> list[int]:
    """A mask's figures as `mask_values` would give them."""
    if form == "stored" or not colours:
        return values
    return [colour // _GREY for colour in colours] if form == "grey" else colours


def in_form(mask: Image.Image, form: MaskForm) -> Image.Image:
    """The mask itself, if any reader would get the form's values from it."""
    mode = {"stored": mask.mode, "grey": "L", "colour": "RGB"}[form]
    if mask.mode == mode or mask.mode.startswith(("I", "F")):
        return mask
    mask.info.pop("transparency", None)
    return mask.convert(mode)


def mask_values(mask: Image.Image, form: MaskForm = "stored") -> np.ndarray:
    """Height by width. As stored, a palette's indices stay indices, and a grey in three channels is that grey."""
    values = np.asarray(in_form(mask, form))
    if values.ndim == 2:
        return values.astype(np.uint8) if values.dtype == bool else values
    colours = values[..., :3] if values.shape[2] > 2 else values[..., :1]
    if form != "colour" and (colours == colours[..., :1]).all():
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
        _colours(mask, values, found[commonest]),
        pixels[commonest].tolist(),
        [inner.get(value, 0) for value in found[commonest].tolist()],
        [xs[0], ys[0], xs[-1] + 1, ys[-1] + 1] if len(xs) else [np.nan] * 4,
        xxh3_64_intdigest(np.ascontiguousarray(values).data),
    )


def move_mask(mask: Image.Image, orientation: int, scale: np.ndarray) -> Image.Image:
    """Rotated as a photo of this EXIF orientation is, then scaled in width and height by the nearest neighbour."""
    rotated = mask.transpose(_ROTATIONS[orientation]) if orientation in _ROTATIONS else mask
    width, height = np.maximum(np.round(rotated.size * scale), 1).astype(int).tolist()
    return rotated.resize((width, height), Image.Resampling.NEAREST)


def encode_mask(mask: Image.Image) -> bytes:
    """Without loss, and without the EXIF data that would rotate it again."""
    buffer = io.BytesIO()
    mask.info = {key: value for key, value in mask.info.items() if key == "transparency"}
    mask.save(buffer, "TIFF" if mask.mode in ("I", "F", "CMYK") else "PNG")
    return buffer.getvalue()


def _colours(mask: Image.Image, values: np.ndarray, found: np.ndarray) -> list[int]:
    if mask.mode.startswith(("I", "F")):
        return []
    if mask.mode in ("P", "PA"):
        palette = np.reshape([*(mask.getpalette() or ()), *[0] * 768][:768], (256, 3))
        return list((palette[found] @ [2**16, 2**8, 1]).tolist())
    return list((found * (0xFFFFFF if mask.mode == "1" else _GREY if values.dtype == np.uint8 else 1)).tolist())


def _count(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype != np.uint8:
        return np.unique(np.nan_to_num(values).astype(np.int64), return_counts=True)
    counts = np.bincount(values.ravel())
    return np.flatnonzero(counts), counts[counts > 0]
