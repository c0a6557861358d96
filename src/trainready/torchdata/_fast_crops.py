"""Cuts and resizes a JPEG while decoding as little of it as serves."""

import math
from collections.abc import Callable

import numpy as np
import xxhash

from trainready._pixels import jpeg
from trainready._pixels.decode import Header, read_header
from trainready._pixels.tones import as_rgb, upright
from trainready.torchdata._crops import Box

# libjpeg has fast code for these scales only.
_REDUCTIONS = (8, 4, 2, 1)
_SMALLEST_SIDE = 8
# Shrinking by less than this aliases too little to be worth a blur.
_BLUR_FROM = 1.25


class FastCropper:
    """Takes a JPEG's bytes and a box, and gives that box as `size` × `size` RGB, close to what `_crops` gives.

    Damage shows only at the end of a JPEG's data. So an image is decoded to its end and checked when it is first
    read, and whenever its bytes have changed. Later reads stop below the box, and give the same pixels.
    """

    def __init__(self, images: int, size: int) -> None:
        self._size = size
        self._checked = np.zeros(images, np.uint64)
        """The hash of the bytes that were found valid at each position."""

    def crop(
        self, position: int, choose_box: Callable[[int, int], Box], data: bytes, max_pixels: int
    ) -> np.ndarray | None:
        """None for other formats and for a JPEG that is unusual in any way, which are the exact decoder's to judge."""
        if not data.startswith(jpeg.SIGNATURE):
            return None
        header = read_header(data)
        if min(header.width, header.height) < _SMALLEST_SIDE or header.width * header.height > max_pixels:
            return None
        box = _as_stored(choose_box(header.height, header.width), header)
        reduction = next((each for each in _REDUCTIONS if min(box.height, box.width) >= each * self._size), 1)
        top, left, height, width = (side / reduction for side in box)
        rows, columns = slice(int(top), math.ceil(top + height)), slice(int(left), math.ceil(left + width))
        digest = xxhash.xxh3_64_intdigest(data)
        is_checked = self._checked.item(position) == digest
        pixels = jpeg.decode_reduced(data, header, reduction, rows.stop if is_checked else None)
        if pixels is None:
            return None
        self._checked[position] = digest
        square = _resample(
            pixels[rows, columns], Box(top - rows.start, left - columns.start, height, width), self._size
        )
        return as_rgb(upright(square, header.orientation))


def _as_stored(box: Box, header: Header) -> Box:
    """Where a box of the upright image lies in the stored one."""
    top, left, height, width = box
    if header.orientation in (2, 3, 6, 7):
        left = header.width - left - width
    if header.orientation in (3, 4, 7, 8):
        top = header.height - top - height
    return Box(left, top, width, height) if header.orientation >= 5 else Box(top, left, height, width)


def _resample(pixels: np.ndarray, box: Box, size: int) -> np.ndarray:
    """The box, whose edges may lie between pixels. Rounding them would shift fine detail by up to half a pixel."""
    import cv2  # A ParquetImageDataset should not pay for its import.

    # OpenCV would start a thread for each core of the node, beside the loader's own.
    if cv2.getNumThreads() > 1:
        cv2.setNumThreads(1)
    across, down = box.width / size, box.height / size
    if max(across, down) > _BLUR_FROM:
        # Three times as fast as `GaussianBlur`.
        pixels = cv2.sepFilter2D(pixels, -1, _blur(across), _blur(down), borderType=cv2.BORDER_REPLICATE)
    to_source = np.array([[across, 0, box.left + (across - 1) / 2], [0, down, box.top + (down - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_source, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _blur(step: float) -> np.ndarray:
    """The kernel that, with linear interpolation at this step, comes close to an antialiased resize."""
    import cv2

    # That resize has the variance step² / 6, of which the interpolation brings about 0.13.
    sigma = math.sqrt(max(step**2 / 6 - 0.13, 0.01))
    return cv2.getGaussianKernel(2 * max(round(2 * sigma), 1) + 1, sigma, cv2.CV_32F)
