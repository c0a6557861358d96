"""The real range of samples of over 8 bits, and the scale that holds it."""

import math

import numpy as np

from trainready._pixels.rendering import Range

OVERSHOOT = 0.05
"""The share of a scale by which samples may pass its ends, as resampling makes them, and be clipped."""

_SORTED_SAMPLES = 1 << 16
_FEWEST_VALUES = 8
_HOT_SHARE = 0.001
_NO_DATA = (-99999, -32768, -32767, -9999, -999, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
_HUGE = 1e30
_LEAST_FILL = 0.4
_WHOLE_BITS = [(0, 2**bits - 1) for bits in range(8, 17)]
_FLOAT_SCALES = [(0, 1), (-1, 1), *_WHOLE_BITS]


def real_range(samples: np.ndarray) -> Range | None:
    """The lowest and highest sample, without hot pixels and no-data values. None if there is nothing else."""
    samples = samples.reshape(-1)
    if samples.dtype.kind == "f":
        samples = samples[np.abs(samples) < np.float64(_HUGE)]
    if not len(samples):
        return None
    low, high = float(samples.min()), float(samples.max())
    if low == high:
        return None if low in _NO_DATA else (low, high)
    # A step that shares no factor with the width or the bands, in all likelihood.
    step = len(samples) // _SORTED_SAMPLES // 30 * 30 + 7 if len(samples) > 4 * _SORTED_SAMPLES else 1
    values = np.unique(samples[::step]).astype(np.float64)
    if len(values) < _FEWEST_VALUES:
        return low, high
    # Distinct values and not pixels are counted, so a small bright subject stays inside, and a wide fill does not.
    trim = 1 + len(values) // 100
    first, last = values[trim], values[-1 - trim]
    floor, ceiling = 2 * first - last, 2 * last - first
    if floor <= low and high <= ceiling:
        return low, high
    is_far = (samples < floor) | (samples > ceiling)
    far, near = samples[is_far], samples[~is_far]
    far = far[~np.isin(far, _NO_DATA)]
    kept = [near, far] if len(far) > _HOT_SHARE * len(samples) else [near]
    return min(float(each.min()) for each in kept), max(float(each.max()) for each in kept)


def scale_for(ends: Range, is_float: bool) -> Range:
    """The usual scale, such as that of 12 bits, if the range fills enough of it. Otherwise the range, rounded outward.

    Either way, a few more images seldom change it.
    """
    low, high = ends
    for start, end in _FLOAT_SCALES if is_float else _WHOLE_BITS:
        slack = OVERSHOOT * (end - start) * is_float
        if start - slack <= low and high <= end + slack:
            is_lossless = end == 255 and not is_float
            if is_lossless or low == high or high - low >= _LEAST_FILL * (end - start):
                return float(start), float(end)
            break
    step = 2.0 ** (math.floor(math.log2(high - low or abs(low))) - 3)
    step = step if is_float else max(step, 1.0)
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    return low, max(high, low + step)
