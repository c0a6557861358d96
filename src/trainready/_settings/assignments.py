"""Settings as the `KEY=VALUE` words of a command line."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, get_origin

import yaml
from pydantic import BaseModel

from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._settings.fields import as_list
from trainready._settings.removed import REMOVED
from trainready._text.phrases import printable
from trainready._text.yaml_text import load_flow

UNSET = ("", "null", "None", "~")
"""The values that mean the default."""

_LISTS = {name for name, field in Settings.model_fields.items() if get_origin(field.annotation) is tuple}
_MAPPINGS = {
    name
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, BaseModel) or re.match(r"(typing\.\w+\[)*dict\[", str(field.annotation))
}


class Entries(dict[str, Any]):
    """Given by dotted keys. They join the mapping that a results folder remembers, where a whole one replaces it."""


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """A dotted key reaches into a mapping. A list or mapping given twice is merged, and any other setting refused."""
    config: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"{assignment!r} is not a setting. Write KEY=VALUE.")
        outer, dot, inner = key.strip().partition(".")
        if outer in REMOVED:
            raise SettingsError(f"{outer} is no longer a setting. {REMOVED[outer]}")
        value = Entries({inner: _unquoted(text)}) if dot else _value(outer, text)
        config[outer] = _twice(outer, config[outer], value) if outer in config else value
    return config


def as_assignment(key: str, value: Any) -> str:
    """The word that `parse_assignments` reads as this JSON value, and that Snakemake's own parser lets through."""
    if value is None:
        return f"{key}="
    items = value if key in _LISTS and isinstance(value, list) else []
    if items and all(re.fullmatch(r"[\w./*-]+", str(item)) and item not in UNSET for item in items):
        return f"{key}={','.join(map(str, value))}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    is_shown = printable(text, keep="") == text
    if not isinstance(value, str):
        return f"{key}={text if is_shown else json.dumps(value)}"
    if is_shown and not (key == "data" and "," in text) and not text.startswith(("'", '"', "[", "#", "---", " ")):
        return f"{key}={text}"
    # Snakemake takes off the quotes, and fails on what YAML then reads as nothing, such as a comment.
    return f"{key}=" + re.sub(r'^"[# -]', lambda start: f'"\\u{ord(start[0][1]):04x}', json.dumps(value))


def quoted(key: str, value: Any) -> str:
    """For a message: the word that gives this value when it is pasted into a shell."""
    return shlex.quote(as_assignment(key, value))


def _value(key: str, text: str) -> Any:
    plain = _unquoted(text)
    if key in _MAPPINGS and plain.startswith("{"):
        try:
            return load_flow(plain)
        except yaml.YAMLError as error:
            raise SettingsError(f"{key}: {text!r} is not a mapping. Write {{name: value, name: value}}.") from error
    is_list = key in _LISTS or (key == "data" and plain == text and _names_several(text))
    return as_list(plain) if is_list and plain not in UNSET else plain


def _names_several(data: str) -> bool:
    """One path may hold commas and brackets too."""
    if os.path.lexists(os.path.expanduser(data)):
        return False
    are_there = (path.startswith("hf://") or os.path.lexists(os.path.expanduser(path)) for path in as_list(data))
    return bool(re.fullmatch(r"\[[^]]*\]|\[\".*\"\]", data)) or ("," in data and all(are_there))


def _unquoted(text: str) -> str:
    if re.fullmatch(r"""(["']).*\1""", text):
        with suppress(yaml.YAMLError):
            return plain if isinstance(plain := load_flow(text), str) else text
    return text


def _twice(key: str, first: Any, second: Any) -> Any:
    if first == second:
        return first
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        both = {name: _twice(f"{key}.{name}", first[name], second[name]) for name in first.keys() & second.keys()}
        return (Entries if type(first) is type(second) is Entries else dict)({**first, **second, **both})
    if key != "data" and all(isinstance(each, list) and each for each in (first, second)):
        return first + [item for item in second if item not in first]
    raise SettingsError(f"{key} is given twice, as {first!r} and as {second!r}. Give it once.")
