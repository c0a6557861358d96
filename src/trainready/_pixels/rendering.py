"""How a dataset's stored samples become 8-bit RGB. The Snakefile imports this, so it imports no numpy."""

from dataclasses import dataclass
from typing import Literal

Range = tuple[float, float]

BACKGROUNDS = {"white": 255, "black": 0, "grey": 128}


@dataclass(frozen=True, slots=True)
class Rendering:
    """The same for every image of a dataset. It changes no image that is 8-bit, opaque, and one picture."""

    integer_range: Range | None = None
    """The samples that become 0 and 255, in images of over 8 bits. If None, each image's own range decides."""
    float_range: Range | None = None
    backgrounds: tuple[str, ...] = tuple(BACKGROUNDS)
    """An image is laid over the first that does not hide it. With none, alpha is a band like any other."""
    bands: tuple[int, ...] | Literal["first"] = "first"
    """Of an image with further bands or pages: those that are kept, counted from 1 through all of its pages."""


ALONE = Rendering()
"""For an image of no dataset: its own range is the scale, and it is laid over white unless that hides it."""
