"""Brings objects into pixels of the stored photo, where layers that differ in unit or frame must meet."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainready._sources.annotations.sheet import Layer
from trainready._sources.listing import Listing

_ORIENTATION = 0x0112
_TO_STORED = {
    2: [[-1, 0, 1], [0, 1, 0]],
    3: [[-1, 0, 1], [0, -1, 1]],
    4: [[1, 0, 0], [0, -1, 1]],
    5: [[0, 1, 0], [1, 0, 0]],
    6: [[0, 1, 0], [-1, 0, 1]],
    7: [[0, -1, 1], [-1, 0, 1]],
    8: [[0, -1, 1], [1, 0, 0]],
}
"""By EXIF orientation: from shares of the upright photo to shares of the stored one."""


class PixelUnits:
    def __init__(self, listing: Listing, names: Sequence[str]) -> None:
        self._listing, self._names = listing, names
        self._headers: dict[int, tuple[float, float, int]] = {}

    def convert(self, objects: pa.Table, layers: Mapping[int, Layer]) -> pa.Table:
        pairs = np.stack([objects["layer"].to_numpy(), objects["photo"].to_numpy()], axis=1)
        distinct, positions = np.unique(pairs, axis=0, return_inverse=True)
        matrices = np.array([self._matrix(layers[layer], photo) for layer, photo in distinct.tolist()])[
            positions.ravel()
        ]
        for name, width in (("segmentation", 2), ("obb", 2), ("keypoints", 3)):
            moved = _moved(objects[name].combine_chunks(), matrices, width)
            objects = objects.set_column(objects.column_names.index(name), name, moved)
        x, y, w, h = boxes_of(objects).T
        corners = matrices @ np.array([[x, x + w], [y, y + h], np.ones((2, len(x)))]).transpose(2, 0, 1)
        sides = np.abs(matrices[:, :, :2]) @ np.stack([w, h], axis=1)[:, :, None]
        return with_boxes(objects, np.hstack([corners.mean(axis=2) - sides[:, :, 0] / 2, sides[:, :, 0]]))

    def _matrix(self, layer: Layer, photo: int) -> NDArray[np.float64]:
        if (layer.unit, layer.frame) == ("pixels", "stored"):
            return np.eye(2, 3)
        width, height, orientation = self._header(photo)
        orientation = orientation if layer.frame == "upright" else 1
        shown = (height, width) if orientation > 4 else (width, height)
        to_shares = [1 / shown[0], 1 / shown[1], 1] if layer.unit == "pixels" else 1
        return np.asarray(np.diag([width, height]) @ _TO_STORED.get(orientation, np.eye(2, 3)) * to_shares)

    def _header(self, photo: int) -> tuple[float, float, int]:
        # Most launches need no photo's size.
        from PIL import Image

        if photo not in self._headers:
            try:
                with self._listing.open(self._names[photo]) as file, Image.open(file) as image:
                    self._headers[photo] = *image.size, int(image.getexif().get(_ORIENTATION, 1))
            except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError):
                self._headers[photo] = np.nan, np.nan, 1
        return self._headers[photo]


def boxes_of(objects: pa.Table) -> NDArray[np.float64]:
    return np.array(pc.list_flatten(objects["bbox"]).to_numpy(), np.float64).reshape(-1, 4)


def with_boxes(objects: pa.Table, boxes: NDArray[np.float64]) -> pa.Table:
    column = pa.ListArray.from_arrays(np.arange(0, boxes.size + 1, 4, dtype=np.int32), boxes.ravel())
    return objects.set_column(objects.column_names.index("bbox"), "bbox", column)


def _moved(lists: pa.ListArray, matrices: NDArray[np.float64], width: int) -> pa.ListArray:
    """Lists of points, or lists of those, each under its matrix. A point has `width` numbers."""
    values, owners = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
    offsets = lists.offsets.to_numpy() - lists.offsets[0].as_py()
    if pa.types.is_list(values.type):
        values = _moved(values, matrices[owners], width)
    else:
        values = np.array(values.to_numpy(zero_copy_only=False))
        places = np.arange(len(values))
        xs = np.flatnonzero(((places - offsets[owners]) % width == 0) & (places + width <= offsets[owners + 1]))
        xs = xs[values[xs + 2] != 0] if width == 3 else xs
        points = np.stack([values[xs], values[xs + 1], np.ones(len(xs))], axis=1)
        values[xs], values[xs + 1] = np.einsum("nij,nj->in", matrices[owners[xs]], points)
    return pa.ListArray.from_arrays(offsets, values, mask=lists.is_null())
