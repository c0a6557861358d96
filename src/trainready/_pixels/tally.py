"""What a dataset's images hold beyond plain pixels, counted by kind so that it does not grow with them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from trainready._pixels.rendering import Range

if TYPE_CHECKING:
    from trainready._pixels.header import Header
    from trainready._pixels.render import Contents

_EXAMPLES = 5


@dataclass(frozen=True)
class Kind:
    """Images that are alike in all but the last three fields. `Contents` explains most of them."""

    is_tiff: bool
    is_grey: bool
    has_pages: bool
    bands: int
    is_float: bool
    scale: Range | None
    span: float
    """The power of two above the width of each one's real range; 0 for a blank image."""
    background: str | None
    hidden_by: tuple[str, ...]
    picture_in_alpha: bool
    picture_in_bands: bool
    ends: Range | None = field(compare=False)
    count: int = field(compare=False)
    examples: tuple[str, ...] = field(compare=False)


def kind_of(header: "Header", contents: "Contents") -> Kind:
    """Of one image, which is not yet named."""
    width = contents.ends[1] - contents.ends[0] if contents.ends else 0
    return Kind(
        is_tiff=header.format == "TIFF",
        has_pages=header.pages > 1,
        bands=header.bands,
        span=2.0 ** math.frexp(width)[1] if width else 0,
        count=1,
        examples=(),
        **contents._asdict(),
    )


def merged(kinds: Iterable[Kind]) -> list[Kind]:
    totals: dict[Kind, Kind] = {}
    for kind in kinds:
        alike = [totals[kind], kind] if kind in totals else [kind]
        totals[kind] = replace(kind, ends=joint_range(alike), count=count(alike), examples=examples(alike))
    return list(totals.values())


def count(kinds: Iterable[Kind]) -> int:
    return sum(kind.count for kind in kinds)


def examples(kinds: Iterable[Kind]) -> tuple[str, ...]:
    return tuple(name for kind in kinds for name in kind.examples)[:_EXAMPLES]


def joint_range(kinds: Iterable[Kind]) -> Range | None:
    ends = [end for kind in kinds for end in kind.ends or ()]
    return (min(ends), max(ends)) if ends else None
