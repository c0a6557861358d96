"""Words files and globs as the settings of a `Choice`."""

import glob
from collections.abc import Iterable

from trainready._findings import Choice
from trainready._settings.assignments import as_assignment
from trainready._settings.source import SourceSettings


def literal(name: str) -> str:
    """The glob that matches this path alone. One without a slash would match at any depth."""
    return glob.escape(name if "/" in name else f"./{name}")


def leaving_out(meaning: str, names: Iterable[str], settings: SourceSettings) -> Choice:
    return Choice(meaning, (as_assignment("exclude", [*settings.exclude, *map(literal, names)]),))
