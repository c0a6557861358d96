"""Parses YAML that users or strangers wrote, within limits."""

import json
from typing import Any

import yaml

MOST_VALUES = 1_000_000
MOST_LEVELS = 50


def load_yaml(text: str | bytes, loader: type[Any] = yaml.SafeLoader) -> Any:
    """The one document in `text`. Raises yaml.YAMLError, also where it nests or its aliases expand past the limits.

    Nine levels of aliases fit in 600 bytes and stand for a billion values, so they are counted before any is built.
    """
    anchored: dict[str, int] = {}
    open_levels: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(event, yaml.AliasEvent):
            # An alias inside what it names never ends.
            is_endless = any(anchor == event.anchor for anchor, _ in open_levels)
            values += MOST_VALUES if is_endless else anchored.get(event.anchor or "", 1)
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor or ""] = size = 1 + len(event.value) // 100
            values += size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_levels.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_levels.pop()
            anchored[anchor or ""] = values - before
        if values > MOST_VALUES:
            raise TooLarge(f"with its aliases written out, it holds more than {MOST_VALUES:,} values")
        if len(open_levels) > MOST_LEVELS:
            raise TooLarge(f"it is nested more than {MOST_LEVELS} levels deep")
    return yaml.load(text, loader)


def load_flow(text: str) -> Any:
    """A list, mapping or quoted text as typed on a command line: JSON, or else YAML whose values all stay text."""
    try:
        return json.loads(text)
    except ValueError:
        return load_yaml(text, yaml.BaseLoader)


class TooLarge(yaml.YAMLError):
    """The text may be valid YAML, but is past the limits."""
