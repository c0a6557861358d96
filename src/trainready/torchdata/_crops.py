"""Cuts and resizes an image as torchvision does, on uint8 and without holding the GIL."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

_ATTEMPTS = 10
DRAWS = 2 * _ATTEMPTS + 3
"""The random numbers that one image takes: its box's attempts and corner, and last its flip."""

_RATIOS = (3 / 4, 4 / 3)
_LONGEST_RESIZED_WHOLE = 3


class Box(NamedTuple):
    top: float
    left: float
    height: float
    width: float


def center_crop(pixels: np.ndarray, size: int) -> np.ndarray:
    """`Resize(size)`, then `CenterCrop(size)`. HWC in and out."""
    height, width = pixels.shape[:2]
    new_height, new_width, top, left = _centred(size, height, width)
    if max(new_height, new_width) <= _LONGEST_RESIZED_WHOLE * size:
        return _resize(pixels, new_height, new_width)[top : top + size, left : left + size]
    # Resized whole, a thin strip can take gigabytes. Only Pillow can resize a box that lies between pixels.
    across, down = width / new_width, height / new_height
    box = (left * across, top * down, min((left + size) * across, width), min((top + size) * down, height))
    return np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR, box))


def center_box(size: int, height: int, width: int) -> Box:
    """The part of an image that `center_crop` shows."""
    new_height, new_width, top, left = _centred(size, height, width)
    across, down = width / new_width, height / new_height
    return Box(top * down, left * across, size * down, size * across)


def _centred(size: int, height: int, width: int) -> tuple[int, int, int, int]:
    """The height and width after resizing, and the top and left of the centre square in that."""
    new_height, new_width = (
        (int(size * height / width), size) if width <= height else (size, int(size * width / height))
    )
    return new_height, new_width, round((new_height - size) / 2), round((new_width - size) / 2)


def random_resized_crop(
    pixels: np.ndarray, size: int, scale: tuple[float, float], draws: Sequence[float]
) -> np.ndarray:
    """`RandomResizedCrop(size, scale)`, with its randomness given as uniform numbers. HWC in and out."""
    top, left, tall, wide = map(int, random_box(scale, draws, *pixels.shape[:2]))
    return _resize(pixels[top : top + tall, left : left + wide], size, size)


def random_box(scale: tuple[float, float], draws: Sequence[float], height: int, width: int) -> Box:
    """The part of an image that `random_resized_crop` shows."""
    for attempt in range(_ATTEMPTS):
        area = height * width * (scale[0] + draws[2 * attempt] * (scale[1] - scale[0]))
        ratio = _RATIOS[0] * (_RATIOS[1] / _RATIOS[0]) ** draws[2 * attempt + 1]
        tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < tall <= height and 0 < wide <= width:
            return Box(int(draws[-3] * (height - tall + 1)), int(draws[-2] * (width - wide + 1)), tall, wide)
    tall, wide = min(height, round(width / _RATIOS[0])), min(width, round(height * _RATIOS[1]))
    return Box((height - tall) // 2, (width - wide) // 2, tall, wide)


def load(planes: np.ndarray) -> np.ndarray:
    """A CHW image as HWC."""
    import cv2

    return cv2.merge(list(planes))


def store(pixels: np.ndarray, planes: np.ndarray, mirror: bool = False) -> None:
    """Write HWC pixels into a CHW slot of a batch."""
    import cv2  # Four times as fast as numpy here. A ParquetImageDataset should not pay for its import.

    cv2.split(cv2.flip(pixels, 1) if mirror else pixels, list(planes))


def _resize(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    # PyTorch's kernel for channels-last uint8 is Pillow's filter with SIMD. OpenCV's does not antialias.
    image = torch.from_numpy(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(image, (height, width), mode="bilinear", antialias=True)
    return resized.numpy()[0].transpose(1, 2, 0)
