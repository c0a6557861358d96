"""Counts, sizes, lists and users' text as they read in a message."""

import re
from collections.abc import Iterable

MIB = 2**20
GIB = 2**30

# Control characters can drive a terminal, and direction overrides can reorder the text around a name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "\t\n") -> str:
    """Spells out what can't be shown safely, but for the characters in `keep`."""
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def error_text(message: str) -> str:
    """An error for the terminal. Later lines stand behind a bar, so that a name with a line break can forge none."""
    return "Error: " + printable(message).replace("\n", "\n     | ")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 image`, `1,320 images`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def byte_size(size: float) -> str:
    """`512 B`, `18.4 MiB`."""
    for unit, scale in (("TiB", 2**40), ("GiB", GIB), ("MiB", MIB), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


def mebibytes(size_mb: float | None) -> str:
    """`byte_size` of a figure in MiB, or a dash for none."""
    return "–" if size_mb is None else byte_size(size_mb * MIB)


def duration(seconds: float) -> str:
    """`0.4 s`, `3 min 20 s`, `2 h 5 min`."""
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def listed(items: Iterable[object], limit: int = 5) -> str:
    """`a, b and c`, or `a, b and 7 more` past `limit`."""
    words = [str(item) for item in items]
    if len(words) > limit + 1:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)
