"""The steps from decoded samples to pixels: to 8 bits, over white, upright and RGB."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

STRIP_PIXELS = 1 << 20


def to_8_bits(samples: np.ndarray) -> Pixels:
    """Scale 16-bit samples by their type's range. Wider types state no range, so take the first that holds them."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "u" and samples.dtype.itemsize == 2:
        return ((np.arange(65536) + 128) // 257).astype(np.uint8)[samples]
    values = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    tops = (1, 255, 65535) if samples.dtype.kind == "f" else (255, 65535)
    top = next((top for top in tops if low == 0 and high <= top), high)
    return np.rint((values - low) * (255 / (top - low or 1))).astype(np.uint8)


def over_white(colour: Pixels, alpha: Pixels) -> Pixels:
    """Lay grey (HW) or RGB (HWC) pixels over white."""
    if alpha.min() == 255:
        return np.ascontiguousarray(colour)
    result = np.empty(colour.shape, np.uint8)
    weights = alpha if colour.ndim == 2 else alpha[..., None]
    # In strips, so that the 16-bit products of a huge image never exist all at once.
    step = max(1, STRIP_PIXELS // colour.shape[1])
    for top in range(0, len(colour), step):
        strip = slice(top, top + step)
        result[strip] = 255 - ((255 - colour[strip]).astype(np.uint16) * weights[strip] + 127) // 255
    return result


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """The pixels turned and mirrored as an EXIF orientation says."""
    if orientation == 1:
        return pixels
    import cv2

    turned = cv2.transpose(pixels) if orientation >= 5 else pixels
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return np.asarray(turned if flip is None else cv2.flip(turned, flip))


def as_rgb(pixels: Pixels) -> Pixels:
    """Grey (HW) or RGB pixels as a writable HWC array."""
    if pixels.ndim == 3:
        return pixels if pixels.flags.writeable else pixels.copy()
    import cv2  # Ten times as fast as numpy here.

    # Allocated by NumPy, so that a lack of memory is a MemoryError.
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB, dst=np.empty((*pixels.shape, 3), np.uint8)))
