"""What a section of the page is made of. Every string here is plain text, which the templates escape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from trainready._stages.annotations.result import Marks
from trainready._stages.review import BoxProposal

Tone = Literal["pass", "info", "warn", "fail", "absent"]

MOST_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Block:
    kind: ClassVar[str]
    """The macro that draws it."""
    title: str = ""
    note: str = ""
    """Small print below it. Backticks mark code."""
    wide: bool = False
    """Takes the page's whole width, and not half."""
    folded: bool = False
    """Shows only its title until it is opened."""


@dataclass(frozen=True, kw_only=True)
class Notice(Block):
    kind: ClassVar[str] = "notice"
    text: str
    """Each line is a paragraph."""
    tone: Tone = "info"
    wide: bool = True


@dataclass(frozen=True, kw_only=True)
class Facts(Block):
    kind: ClassVar[str] = "facts"
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True, kw_only=True)
class Table(Block):
    kind: ClassVar[str] = "table"
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int]]
    """Only the first `MOST_ROWS` are shown, and the page says so."""
    text_columns: int = 1
    """How many columns, from the left, hold words. The rest hold figures."""


class Card(NamedTuple):
    jpeg_base64: str | None
    heading: str
    lines: Sequence[str]
    image_id: str
    marks: Marks | None = None
    proposal: BoxProposal | None = None
    """The picture is cut down to the place that it speaks of."""


class Strip(NamedTuple):
    """Thumbnails that belong side by side."""

    title: str
    detail: str
    cards: Sequence[Card]
    anchor: str
    illustrates: Sequence[str]
    """The ids of the findings that link to it."""


@dataclass(frozen=True, kw_only=True)
class Gallery(Block):
    kind: ClassVar[str] = "gallery"
    strips: Sequence[Strip]
    large: bool = False
    """Gives each strip the whole width, with four pictures to a row."""
    wide: bool = True

    @property
    def is_marked(self) -> bool:
        return any(card.marks for strip in self.strips for card in strip.cards)


@dataclass(frozen=True, kw_only=True)
class Picture(Block):
    kind: ClassVar[str] = "picture"
    jpeg_base64: str
    alt: str
    columns: int
    labels: Sequence[str]
    """One for each cell of the picture's grid, in rows."""


class Status(NamedTuple):
    tone: Tone
    label: str
    reasons: Sequence[str] = ()
    """The ids of the findings behind a status that is not ok."""


@dataclass(frozen=True)
class Section:
    title: str
    status: Status
    sentence: str
    blocks: Sequence[Block] = ()
    method: str = ""
    """How it was measured."""

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")
