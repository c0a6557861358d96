"""Lays one close-up over another, and measures where their fine detail differs.

Positions and maps are those of `alignment`. A mismatch is the energy of the difference in detail over the energy of the
detail: about 0 for the same thing, and about 1 for unrelated things.
"""

from typing import NamedTuple

import cv2
import numpy as np

_UNMOVED = 0.04
_FITS = 0.02
"""Up to this mismatch overall, a better alignment would gain nothing."""
_ALIGNING_SIDE = 112
_ALIGNING_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4)
_AROUND, _WINDOW = (9, 9), (7, 7)
_NOISE = 20
"""The energy, in squared grey levels, of detail that compression alone can add or remove."""
_TIMES_THE_USUAL = 8
_CAPTION_SHARE = 1 / 8
_SAME_TONE, _BRIGHTER = 12, 6
_OUTLINE_WEIGHT = 10
"""In pixels of detail. It decides for things that are too small or too thin to have an inside."""


class Mismatch(NamedTuple):
    overall: float
    spots: np.ndarray
    """Around each pixel of the second picture, allowing for what is usual in the pair."""
    within_outline: float
    """Of the things on a plain background, without their edges: any two round things share those."""


def are_unmoved(maps: np.ndarray) -> np.ndarray:
    """Whether each map does little more than mirror and rotate by quarters."""
    return np.abs(maps - maps.round()).max(axis=(-2, -1)) < _UNMOVED


def measure_mismatch(first: np.ndarray, second: np.ndarray, start: np.ndarray) -> Mismatch:
    """`start` is a rough map from the second picture to the first. Each is grey or BGR."""
    side, is_unmoved = min(*first.shape[:2], *second.shape[:2]), bool(are_unmoved(start))
    if is_unmoved and first.ndim == second.ndim == 3:
        first, second = _brightened(first, second), _brightened(second, first)
    first, second = (cv2.cvtColor(each, cv2.COLOR_BGR2GRAY) if each.ndim == 3 else each for each in (first, second))
    first, second = (cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in (first, second))
    tried = []
    if is_unmoved:
        tried.append(_mismatch(first, second, start.round(), is_unmoved))
    if not tried or tried[0].overall > _FITS:
        tried.append(_mismatch(first, second, _aligned(first, second, start), is_unmoved))
    return min(tried, key=lambda each: each.overall)


def _to_pixels(side: int) -> np.ndarray:
    return np.array([[side / 2, 0, (side - 1) / 2], [0, side / 2, (side - 1) / 2], [0, 0, 1]])


def _in_pixels(mapping: np.ndarray, side: int) -> np.ndarray:
    return (_to_pixels(side) @ mapping @ np.linalg.inv(_to_pixels(side)))[:2].astype(np.float32)


def _aligned(first: np.ndarray, second: np.ndarray, start: np.ndarray) -> np.ndarray:
    side = min(len(first), _ALIGNING_SIDE)
    ours, theirs = (cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in (first, second))
    try:
        found = cv2.findTransformECC(theirs, ours, _in_pixels(start, side), cv2.MOTION_AFFINE, _ALIGNING_STEPS)[1]
    except cv2.error:  # It does not converge.
        return start
    return np.linalg.inv(_to_pixels(side)) @ np.vstack([found, [0, 0, 1]]) @ _to_pixels(side)


def _mismatch(first: np.ndarray, second: np.ndarray, mapping: np.ndarray, is_unmoved: bool) -> Mismatch:
    side, warp = len(first), _in_pixels(mapping, len(first))
    method = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if (mapping == mapping.round()).all() else cv2.INTER_CUBIC)
    first = cv2.warpAffine(first, warp, (side, side), flags=method, borderMode=cv2.BORDER_REPLICATE)
    inside = cv2.warpAffine(np.ones_like(first), warp, (side, side), flags=cv2.WARP_INVERSE_MAP)
    # What was framed anew often has a border, a caption or a rotation's empty corners along its edge.
    margin = _AROUND[0] // 2 if is_unmoved else max(int(side * _CAPTION_SHARE), _AROUND[0] // 2)
    inside = cv2.erode(inside, np.ones((2 * margin + 1,) * 2, np.uint8), borderValue=(0,))
    if not inside.any():
        return Mismatch(1, np.ones(first.shape, np.float32), 1)

    pictures = [cv2.GaussianBlur(each, (5, 5), 1) for each in (first, second)]
    # Brightening flattens the highlights, so the darker one takes on the other's tones.
    darker, lighter = sorted(pictures, key=lambda each: cv2.mean(each, inside)[0])
    toned = with_tones_of(lighter, darker, inside), lighter.astype(np.float32)
    ours, theirs = ((each - cv2.blur(each, _AROUND)) * inside for each in toned)
    squared, energies = (ours - theirs) ** 2, ours**2 + theirs**2
    difference, energy = (cv2.blur(each, _WINDOW).clip(0) for each in (squared, energies))
    # Each place counts alike once it has any detail, so that one strong outline does not decide.
    weights = 1 / (energy + _NOISE)
    has_detail = energy * weights
    # The mean of roots is hardly moved by the one spot that differs.
    usual = (np.sqrt(difference * has_detail).sum() / (has_detail.sum() + 1)) ** 2
    overall = (difference * weights * has_detail).sum() / ((has_detail**2).sum() + 1)

    # The detail is taken from all around a pixel, so an edge reaches this far.
    is_object = cv2.erode(_foreground(darker) & _foreground(lighter) & inside, np.ones(_AROUND, np.uint8))
    weights *= is_object
    within = (squared * weights).sum() + _OUTLINE_WEIGHT * 2 * overall
    within /= (energies * weights).sum() + _OUTLINE_WEIGHT
    return Mismatch(float(overall), difference / (energy + 2 * _NOISE + _TIMES_THE_USUAL * usual), float(within))


def _brightened(picture: np.ndarray, other: np.ndarray) -> np.ndarray:
    """With the other's tones, if that is brighter. Each channel is clipped by itself, so grey can't stand for them."""
    if np.mean(np.subtract(cv2.mean(other), cv2.mean(picture))[:3]) < _BRIGHTER:
        return picture
    channels = zip(cv2.split(other), cv2.split(picture), strict=True)
    return cv2.convertScaleAbs(cv2.merge([with_tones_of(*both) for both in channels]))


def with_tones_of(model: np.ndarray, picture: np.ndarray, inside: np.ndarray | None = None) -> np.ndarray:
    """The picture, with the model's histogram."""
    ours, theirs = (cv2.calcHist([each], [0], inside, [256], [0, 256]).ravel() for each in (picture, model))
    ours *= theirs.sum() / ours.sum()
    tones = np.flatnonzero(theirs)
    table = np.interp(ours.cumsum() - ours / 2, (theirs.cumsum() - theirs / 2)[tones], tones)
    return cv2.LUT(picture, table.astype(np.float32))


def _foreground(picture: np.ndarray) -> np.ndarray:
    """1 wherever the picture is not of its commonest tone."""
    background = int(cv2.calcHist([picture], [0], None, [256], [0, 256]).argmax())
    return cv2.LUT(picture, (np.abs(np.arange(256) - background) > _SAME_TONE).astype(np.uint8))
