"""What a stage tells the user about their data."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["info", "warn", "fail"]

HALF_READ = ("unread_files", "layout_uncertain")
"""The findings that put in doubt whether the dataset was read as it was meant. With one of them, no run passes."""


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with the data, or worth knowing about it."""

    id: str
    severity: Severity
    count: int
    """How many things (images, files, classes) the message speaks of."""
    message: str
    remedy: str
    examples: tuple[str, ...] = ()
    """A few image ids, file names or class names."""
