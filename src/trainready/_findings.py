"""What a stage reports to the user about their data."""

import json
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from trainready._errors import DataError

Severity = Literal["info", "warn", "fail"]

HALF_READ = ("unread_files", "layout_uncertain")
"""The findings that put in doubt whether the dataset was read as it was meant. With one of them, no run passes."""


@dataclass(frozen=True)
class Choice:
    """One way out of a finding, as the settings that take it."""

    meaning: str
    """What the user says by it, as a phrase: `the outer folders are the classes`."""
    settings: tuple[str, ...]
    """Unquoted `KEY=VALUE` words, as `--set` takes them."""


def read_as(question: str, name: str) -> str:
    """A word of a `Choice`."""
    return f"read_as={json.dumps({question: name}, ensure_ascii=False)}"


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
    choices: tuple[Choice, ...] = ()
    stops: bool = False
    """Whether no copy may be published while it stands."""


def _as_options(settings: Sequence[str]) -> str:
    return shlex.join(["--set", *settings])


class Stop(DataError):
    """Findings under which the data may be audited, but neither converted nor loaded."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return self.worded(_as_options)

    def worded(self, command: Callable[[Sequence[str]], str]) -> str:
        """The message, in which `command` turns a choice's settings into a line that can be pasted."""
        lines = []
        for finding in self.findings:
            lines.append(f"{finding.message} {finding.remedy}".strip())
            for choice in finding.choices:
                lines += [f"  If {choice.meaning}:", f"    {command(choice.settings)}"]
        return "\n".join(lines)


def raise_stops(findings: Iterable[Finding]) -> None:
    if stops := [finding for finding in findings if finding.stops]:
        raise Stop(stops)


def doubt(message: str, remedy: str, choices: Iterable[Choice] = (), examples: Sequence[str] = ()) -> Finding:
    """Two readings of the source fit, or a file that decides between them can't be parsed."""
    count = max(len(examples), 1)
    return Finding("layout_uncertain", "warn", count, message, remedy, tuple(examples[:10]), tuple(choices), stops=True)
