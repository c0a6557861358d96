"""Turns one image's samples into pixels as a `Rendering` says, and finds what they hold."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from trainready._pixels import transparency
from trainready._pixels.header import Header, UnreadableImage
from trainready._pixels.ranges import real_range, scale_for
from trainready._pixels.rendering import Range, Rendering
from trainready._pixels.tones import Pixels, Samples, to_8_bits
from trainready._text.phrases import counted


class Contents(NamedTuple):
    """What an image holds that the dataset's rendering must allow for."""

    is_grey: bool = False
    scale: Range | None = None
    """The samples that became 0 and 255."""
    ends: Range | None = None
    """The real range of the kept bands, if they have over 8 bits."""
    is_float: bool = False
    background: str | None = None
    """What it was laid over, if some of it is transparent."""
    hidden_by: tuple[str, ...] = ()
    picture_in_alpha: bool = False
    picture_in_bands: bool = False
    """Whether a further band or page is neither blank nor a copy."""


def render(samples: Samples, header: Header, rendering: Rendering, examines: bool) -> tuple[Pixels, Contents]:
    """The contents are whole only with `examines`, which may decode every page."""
    colour, alpha = samples.colour, samples.alpha
    found = Contents(is_grey=colour.ndim == 2)
    if rendering.bands != "first" and (header.dropped_bands or (alpha is not None and not rendering.backgrounds)):
        colour = _chosen_bands(samples, header, rendering.bands)
    elif examines:
        found = found._replace(picture_in_bands=_has_further_picture(samples, not rendering.backgrounds))
    if colour.dtype != np.uint8:
        is_float = colour.dtype.kind == "f"
        scale = rendering.float_range if is_float else rendering.integer_range
        ends = real_range(colour) if examines or not scale else None
        scale = scale or scale_for(ends or (0, 1), is_float)
        found = found._replace(scale=scale, ends=ends, is_float=is_float)
        colour = to_8_bits(colour, scale)
    if samples.is_inverted:
        colour = 255 - colour
    if alpha is None or not rendering.backgrounds or (weights := transparency.opacity(alpha)).min() == 255:
        return np.ascontiguousarray(colour), found
    background = transparency.background_for(colour, weights, rendering.backgrounds)
    if examines:
        is_picture = header.mode not in ("P", "PA") and transparency.is_picture(samples.colour, alpha)
        hidden_by = transparency.hiding(colour, weights)
        found = found._replace(background=background, hidden_by=hidden_by, picture_in_alpha=is_picture)
    return transparency.laid_over(colour, weights, background), found


def _chosen_bands(samples: Samples, header: Header, numbers: tuple[int, ...]) -> np.ndarray:
    """One band is grey. Two are red and green."""
    if max(numbers) > header.bands:
        reason = f"it has {counted(header.bands, 'band')} of one size, and the setting bands asks for {max(numbers)}"
        raise UnreadableImage(reason, "unsupported")
    bands = chain(samples.colour_bands, [] if samples.alpha is None else [samples.alpha], samples.further)
    kept = {number: band for number, band in zip(range(1, max(numbers) + 1), bands, strict=False) if number in numbers}
    chosen = [kept[number] for number in numbers]
    return chosen[0] if len(chosen) == 1 else np.dstack([*chosen, np.full_like(chosen[0], chosen[0].min())][:3])


def _has_further_picture(samples: Samples, alpha_is_band: bool) -> bool:
    kept = samples.colour_bands
    return any(
        not band.size or ((band != band.flat[0]).any() and not any(np.array_equal(band, each) for each in kept))
        for band in chain([samples.alpha] if alpha_is_band and samples.alpha is not None else [], samples.further)
    )
