"""Makes one polygon of an object that has several parts, or only a mask."""

import numpy as np

from trainready._annotations.shapes import decode_runs


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """One ring that fills as the parts do. Each is reached by a line there and back, which encloses nothing."""
    ring, *rest = parts
    for part in rest:
        # Any two points would do, so a long outline is searched in steps. Near ones keep the line inside the object.
        steps = [len(points) // 256 + 1 for points in (ring, part)]
        distances = np.square(ring[:: steps[0], None] - part[:: steps[1]]).sum(axis=2)
        here, there = np.multiply(divmod(distances.argmin(), distances.shape[1]), steps)
        ring = np.concatenate([ring[: here + 1], part[there:], part[: there + 1], ring[here:]])
    return ring


def traced(counts: str, size: np.ndarray) -> list[np.ndarray]:
    """The outlines of a run-length mask and of its holes."""
    # It is slow to import, and most datasets have no such mask.
    import cv2

    contours, _ = cv2.findContours(
        np.ascontiguousarray(decode_runs(counts, size)), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    # A speck or a straight line has fewer than three points, and a pixel's centre is at 0.5.
    return [np.resize(contour, (max(len(contour), 3), 2)) + 0.5 for contour in contours]
