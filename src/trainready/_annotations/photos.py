"""The sizes and EXIF orientations of some rows' images, and which way up their annotations were drawn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.leaves import values_at
from trainready._annotations.masks import mask_size
from trainready._pixels.decode import UnreadableImage, read_header

STORED, UNDECIDED, UPRIGHT = -1, 0, 1


class Photos(NamedTuple):
    """The images of some rows, as the source has them."""

    sizes: np.ndarray
    """The upright width and height; ones where there is no header."""
    orientations: np.ndarray
    """EXIF's, from 1 to 8; 0 where there is no header."""

    @classmethod
    def of(cls, images: Sequence[bytes | None]) -> "Photos":
        found = np.zeros((len(images), 3), np.int64)
        for row, data in enumerate(images):
            try:
                header = read_header(data or b"")
                found[row] = header.width, header.height, header.orientation
            except UnreadableImage:
                found[row] = 1, 1, 0
        return cls(found[:, :2], found[:, 2])


def swapped(pairs: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where[:, None], pairs[:, ::-1], pairs)


def declared_sizes(table: pa.Table, columns: AnnotationColumns) -> np.ndarray:
    """Each row's width and height; zeros where it declares none."""
    if not columns.size:
        return np.zeros((len(table), 2))
    return np.nan_to_num(np.stack([values_at(table, leaf).numbers() for leaf in columns.size], axis=1))


def first_mask_sizes(table: pa.Table, columns: AnnotationColumns) -> np.ndarray:
    sizes = np.zeros((len(table), 2))
    for leaf in columns.masks[:1]:
        masks = values_at(table, leaf)
        for row, data in zip(masks.rows, masks.values, strict=True):
            sizes[row] = mask_size(data.as_py())
    return sizes


def have_same_aspect(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each of these sizes is the other scaled, and rounded to whole pixels."""
    gaps = np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0])
    return np.asarray(
        (gaps < np.maximum(first, second).max(axis=1)) & (first > 0).all(axis=1) & (second > 0).all(axis=1)
    )


def annotation_frames(photos: Photos, *stated_sizes: np.ndarray) -> np.ndarray:
    """STORED or UPRIGHT for each photo by the first stated size that decides. Only a quarter rotation shows in one."""
    frames = np.full(len(photos.sizes), UNDECIDED)
    for fits in (have_same_aspect, lambda first, second: (first == second).all(axis=1)):
        for sizes in reversed(stated_sizes):
            is_upright, is_stored = fits(sizes, photos.sizes), fits(sizes, photos.sizes[:, ::-1])
            is_decided = (photos.orientations > 4) & (is_upright != is_stored)
            frames[is_decided] = np.where(is_upright, UPRIGHT, STORED)[is_decided]
    return frames


def rotations_to_undo(photos: Photos, frames: np.ndarray, columns: AnnotationColumns) -> np.ndarray:
    """The EXIF orientation of each row's annotations: 1 for those that are upright already."""
    is_stored = np.where(frames == UNDECIDED, columns.frame == "stored", frames == STORED)
    return np.where(is_stored, np.maximum(photos.orientations, 1), 1)


def has_other_size(photos: Photos, declared: np.ndarray) -> np.ndarray:
    """Whether each row declares a size that its image does not have either way up, to within two pixels."""
    fits_upright = (np.abs(declared - photos.sizes) <= 2).all(axis=1)
    fits_stored = (np.abs(declared - swapped(photos.sizes, photos.orientations > 4)) <= 2).all(axis=1)
    return np.asarray((declared > 0).all(axis=1) & (photos.orientations > 0) & ~fits_upright & ~fits_stored)
