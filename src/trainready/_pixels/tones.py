"""The steps from decoded samples to pixels: to 8 bits, upright and RGB."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainready._pixels.rendering import Range

Pixels = NDArray[np.uint8]

STRIP_PIXELS = 1 << 20


class Samples(NamedTuple):
    """What a file stores, in its own type."""

    colour: np.ndarray
    """HW or HWC."""
    alpha: np.ndarray | None = None
    further: Iterable[np.ndarray] = ()
    """The bands after those, through all pages. Each is decoded as it is reached, and is empty if of another size."""
    is_inverted: bool = False
    """Whether the lowest value is white."""

    @property
    def colour_bands(self) -> list[np.ndarray]:
        return [self.colour] if self.colour.ndim == 2 else list(np.moveaxis(self.colour, 2, 0))


def strips(samples: np.ndarray) -> Iterator[slice]:
    """Runs of rows, so that the wider products of a huge image never exist all at once."""
    step = max(1, STRIP_PIXELS // samples.shape[1])
    return (slice(top, top + step) for top in range(0, len(samples), step))


def to_8_bits(samples: np.ndarray, ends: Range) -> Pixels:
    """The ends become 0 and 255, and what lies beyond them is clipped. NaN is black."""
    low, high = ends
    pixels = np.empty(samples.shape, np.uint8)
    for strip in strips(samples):
        values: np.ndarray = samples[strip].astype(np.float32 if samples.itemsize <= 2 else np.float64)
        np.fmin(np.fmax(values, low, out=values), high, out=values)
        values -= low
        values *= 255 / (high - low)
        pixels[strip] = np.rint(values, out=values)
    return pixels


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """The pixels rotated and mirrored as an EXIF orientation says."""
    if orientation == 1:
        return pixels
    import cv2

    rotated = cv2.transpose(pixels) if orientation >= 5 else pixels
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return np.asarray(rotated if flip is None else cv2.flip(rotated, flip))


def as_rgb(pixels: Pixels) -> Pixels:
    """Grey (HW) or RGB pixels as a writable HWC array."""
    if pixels.ndim == 3:
        return pixels if pixels.flags.writeable else pixels.copy()
    import cv2  # Ten times as fast as numpy here.

    # Allocated by NumPy, so that a lack of memory is a MemoryError.
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB, dst=np.empty((*pixels.shape, 3), np.uint8)))
