"""What an alpha channel holds, and the background that shows it."""

from collections.abc import Sequence

import numpy as np

from trainready._pixels.ranges import OVERSHOOT
from trainready._pixels.rendering import BACKGROUNDS
from trainready._pixels.tones import Pixels, strips, to_8_bits

_JUDGED_SIDE = 256
_ALIKE = 16
"""The levels within which a colour looks like the background."""
_MOST_HIDDEN = 0.1
_MOST_OPAQUE = 0.2
_FEWEST_VALUES = 16
_LEAST_UNEVEN = 0.25


def opacity(alpha: np.ndarray) -> Pixels:
    return alpha if alpha.dtype == np.uint8 else to_8_bits(alpha, (0, _opaque(alpha)))


def hiding(colour: Pixels, alpha: Pixels) -> tuple[str, ...]:
    """The backgrounds that would hide some of the content."""
    return tuple(name for name in BACKGROUNDS if _hidden_share(colour, alpha, name) > _MOST_HIDDEN)


def background_for(colour: Pixels, alpha: Pixels, choices: Sequence[str]) -> str:
    """The first that does not hide the content, or else the one that hides least."""
    shares = {}
    for name in choices:
        if len(choices) == 1 or (share := _hidden_share(colour, alpha, name)) <= _MOST_HIDDEN:
            return name
        shares[name] = share
    return min(shares, key=shares.__getitem__)


def laid_over(colour: Pixels, alpha: Pixels, background: str) -> Pixels:
    """Grey (HW) or RGB (HWC) pixels over a flat background."""
    result = np.empty(colour.shape, np.uint8)
    for strip in strips(colour):
        weights = (alpha[strip] if colour.ndim == 2 else alpha[strip, :, None]).astype(np.uint16)
        result[strip] = (colour[strip] * weights + ((255 - weights) * BACKGROUNDS[background] + 127)) // 255
    return result


def is_picture(colour: np.ndarray, alpha: np.ndarray) -> bool:
    """Whether the channel looks like one more band, such as near-infrared.

    Transparency is mostly opaque where it is not clear, or is an even fade, or shapes one flat colour.
    """
    colour, alpha = _thinned(colour), _thinned(alpha)
    shown = alpha > 0
    if not shown.any() or (alpha[shown] >= 0.98 * _opaque(alpha)).mean() > _MOST_OPAQUE:
        return False
    if len(np.unique(alpha)) < _FEWEST_VALUES or (colour[shown] == colour[shown][0]).all():
        return False
    slopes = (np.sign(np.diff(line)) for line in alpha[:: len(alpha) // 32 + 1].astype(np.float64))
    # Along any line, a fade or a vignette changes direction once at most.
    return bool(np.mean([np.count_nonzero(np.diff(slope[slope != 0])) > 1 for slope in slopes]) > _LEAST_UNEVEN)


def _hidden_share(colour: Pixels, alpha: Pixels, background: str) -> float:
    """The share of the content that has the background's colour and borders on it, and so melts into it."""
    import cv2

    colour, alpha = np.ascontiguousarray(_thinned(colour)), np.ascontiguousarray(_thinned(alpha))
    level = np.full(colour.shape[2:] or 1, BACKGROUNDS[background], np.float64)
    is_alike = (cv2.inRange(colour, level - _ALIKE, level + _ALIKE) > 0) & (alpha > 0)
    content = int(alpha.sum())
    if alpha[is_alike].sum() <= _MOST_HIDDEN * content:
        return 0
    is_clear = 2 * alpha.astype(np.uint16) < alpha.max()
    _, regions = cv2.connectedComponents((is_alike | is_clear).view(np.uint8), connectivity=4)
    return float(alpha[is_alike & np.isin(regions, np.unique(regions[is_clear]))].sum() / content)


def _opaque(alpha: np.ndarray) -> float:
    """In a file of 12-bit data, or of floats up to 255, alpha has that range too."""
    if alpha.dtype == np.uint8:
        return 255
    highest = alpha.max() / (1 + OVERSHOOT)
    tops = (1, 255, 65535) if alpha.dtype.kind == "f" else (255, 1023, 4095, 16383, np.iinfo(alpha.dtype).max)
    return next((top for top in tops if highest <= top), tops[-1])


def _thinned(samples: np.ndarray) -> np.ndarray:
    return samples[:: -(-samples.shape[0] // _JUDGED_SIDE), :: -(-samples.shape[1] // _JUDGED_SIDE)]
