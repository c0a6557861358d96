"""What a rule gives: one reading of one thing, with its strength, and the setting that states it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, TypeVar

from trainready._findings import Finding

T = TypeVar("T")
U = TypeVar("U")


class Strength(IntEnum):
    POSSIBLE = 0
    """Used only if the user asks for it."""
    GUESS = 1
    """No likelier than that there is nothing to read, which is a proposal of this strength too."""
    CONVENTION = 2
    DECLARED = 3
    """The dataset says so, in a file or a column that is there for the purpose."""
    SET = 4


@dataclass(frozen=True)
class Proposal(Generic[T]):
    value: T
    strength: Strength
    name: str
    """What `read_as` calls it."""
    origin: str
    """Where an image's value comes from: `its folder`, `column breed of labels.csv`."""
    meaning: str = ""
    """What the user says by choosing it, where `origin` does not make that plain."""
    setting: str = ""
    """A `KEY=VALUE` that states it, besides `read_as`. Under that, its rule gives it the strength SET."""
    evidence: str = ""
    """A sentence on why it is uncertain, or worth offering."""
    files: tuple[str, ...] = ()
    """The files that it was read from."""
    notes: tuple[Finding, ...] = ()
    """What the user should know if it is used."""

    def with_value(self, value: U, **changes: Any) -> "Proposal[U]":
        return Proposal(**{**vars(self), "value": value, **changes})
