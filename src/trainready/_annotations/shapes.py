"""The geometry of boxes, polygons and run lengths. A polygon is an array x, y, x, y and so on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainready._annotations.objects import Objects

Size = Sequence[int] | np.ndarray
"""A width and a height."""


class PolygonFigures(NamedTuple):
    areas: np.ndarray
    """NaN for one that is not pairs of numbers."""
    hulls: np.ndarray


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1))


def box_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union of each pair."""
    shared = box_areas(np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]]))
    return np.asarray(shared / np.maximum(box_areas(first) + box_areas(second) - shared, 1e-12))


def measure_polygons(polygons: Sequence[np.ndarray]) -> PolygonFigures:
    """The area is that of the triangles from the first point, so that a figure of eight does not cancel out."""
    lengths = np.fromiter(map(len, polygons), int, len(polygons))
    areas, hulls = np.full(len(lengths), np.nan), np.full((len(lengths), 4), np.nan)
    if len(whole := np.flatnonzero((lengths % 2 == 0) & (lengths > 0))):
        points, counts = np.concatenate([polygons[each] for each in whole.tolist()]).reshape(-1, 2), lengths[whole] // 2
        points[~np.isfinite(points)] = np.nan
        starts = np.cumsum(counts) - counts
        x, y = (points - np.repeat(points[starts], counts, axis=0)).T
        triangles = np.append(x[:-1] * y[1:] - x[1:] * y[:-1], 0) / 2
        triangles[starts + counts - 1] = 0
        hulls[whole] = np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)])
        signed, unsigned = (np.add.reduceat(each, starts) for each in (triangles, np.abs(triangles)))
        areas[whole] = np.where(np.abs(signed) > 1e-9, np.abs(signed), unsigned) + 0 * hulls[whole].sum(axis=1)
    return PolygonFigures(areas, hulls)


def clip_polygon(polygon: np.ndarray, size: Size) -> np.ndarray:
    """Its part inside the image, by Sutherland and Hodgman's method. Moving its points to the edge would bend it."""
    points = polygon.reshape(-1, 2)
    for axis, edge, sign in ((0, 0, 1), (1, 0, 1), (0, size[0], -1), (1, size[1], -1)):
        depth = sign * (points[:, axis] - edge)
        if (depth < 0).any():
            following, next_depth = np.roll(points, -1, axis=0), np.roll(depth, -1)
            crosses = depth * next_depth < 0
            crossings = points + (following - points) * (depth / np.where(crosses, depth - next_depth, 1))[:, None]
            crossings[:, axis] = edge
            points = np.stack([points, crossings], axis=1)[np.stack([depth >= 0, crosses], axis=1)]
    return points.ravel()


def covers_image(counts: str, size: Size) -> bool:
    """Whether compressed run lengths add up to an image of this size. pycocotools decodes too few without an error."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    if not len(codes) or ((codes < 0) | (codes > 63)).any() or codes[-1] & 32:
        return False
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.append(0, ends[:-1] + 1)
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] & 16) << shifts[ends] + 1)
    # From the fourth on, each is stored as its difference from the last but one.
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return bool(runs.min() >= 0 and runs.sum() == size[0] * size[1])


def decode_runs(counts: str, size: Size) -> np.ndarray:
    """Ones and zeros, height by width. The runs must cover the image."""
    from pycocotools import mask as coco

    return np.asarray(coco.decode(_runs(counts, size)))


def encode_runs(pixels: np.ndarray) -> str:
    from pycocotools import mask as coco

    return str(coco.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode())


def runs_hull(counts: str, size: Size) -> np.ndarray:
    from pycocotools import mask as coco

    x, y, width, height = coco.toBbox(_runs(counts, size))
    return np.array([x, y, x + width, y + height])


def instance_mask(objects: Objects, index: int, size: Size) -> np.ndarray:
    """Ones and zeros, height by width: the object's run lengths, or else its polygons, its oriented box or its box."""
    return decode_runs(_instance_runs(objects, index, size)["counts"], size)


def instance_overlap(objects: Objects, first: int, second: int, size: Size) -> float:
    """The intersection over the union of two objects' pixels."""
    from pycocotools import mask as coco

    return float(coco.iou([_instance_runs(objects, first, size)], [_instance_runs(objects, second, size)], [0])[0, 0])


def _instance_runs(objects: Objects, index: int, size: Size) -> dict[str, Any]:
    from pycocotools import mask as coco

    if objects.rle[index] is not None:
        return _runs(objects.rle[index], size)
    outline = objects.boxes[index, [0, 1, 2, 1, 2, 3, 0, 3]] if objects.obb[index] is None else objects.obb[index]
    parts = [clip_polygon(part, size).tolist() for part in objects.polygons[index] or [outline]]
    whole = [part for part in parts if len(part) >= 6] or [[0.0] * 6]
    return dict(coco.merge(coco.frPyObjects(whole, int(size[1]), int(size[0]))))


def _runs(counts: str, size: Size) -> Any:
    return {"counts": counts, "size": [int(size[1]), int(size[0])]}
