"""Rewrites config/config.yaml and the tables of docs/settings.md from the settings model."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from trainready._settings import GROUPS, MAIN

PROJECT = Path(__file__).resolve().parents[1]
TABLES = re.compile(r"(<!-- Written by scripts/describe_settings.py -->).*?(<!-- End -->)", re.DOTALL)


def descriptions(group: type[BaseModel]) -> dict[str, str]:
    """Each field's description, or else the docstring after it."""
    found = {name: field.description for name, field in group.model_fields.items() if field.description}
    # A group that is made from a table has no source of its own, but its base has.
    written = group.__mro__[1] if found else group
    body = ast.parse(inspect.getsource(written)).body[0].body  # type: ignore[attr-defined]
    return found | {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def as_yaml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(as_yaml, value))}]"
    return value if isinstance(value, str) and value else json.dumps(value)


class Setting(NamedTuple):
    name: str
    default: Any
    meaning: str


def settings_of(group: type[BaseModel]) -> list[Setting]:
    meanings = descriptions(group)
    return [Setting(name, field.default, meanings[name]) for name, field in group.model_fields.items()]


def sections() -> Iterator[tuple[str, list[Setting]]]:
    """The main settings, and then the rest by subject."""
    by_name = {setting.name: setting for group in GROUPS for setting in settings_of(group)}
    yield "The main settings", [by_name[name] for name in MAIN]
    for group in GROUPS:
        yield str(group.__doc__).rstrip("."), [each for each in settings_of(group) if each.name not in MAIN]


def config_lines(settings: list[Setting], indent: str = "") -> Iterator[str]:
    for name, default, meaning in settings:
        yield from textwrap.wrap(meaning, 118, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if isinstance(default, BaseModel):
            yield from [f"{name}:", *config_lines(settings_of(type(default)), "  ")]
        else:
            yield f"{indent}{name}: {as_yaml(default)}"


def table_rows(settings: list[Setting], prefix: str = "") -> Iterator[str]:
    for name, default, meaning in settings:
        if isinstance(default, BaseModel):
            yield from table_rows(settings_of(type(default)), f"{name}.")
        else:
            shown = "" if default in (None, "") else f"`{as_yaml(default)}`"
            yield f"| `{prefix}{name}` | {shown} | {meaning} |"


def config_file() -> str:
    parts = ("\n".join([f"## {title}", *config_lines(settings)]) for title, settings in sections())
    return (
        "\n\n".join(["# Every setting, at its default. --configfile and --config override this file.", *parts]) + "\n"
    )


def settings_page() -> str:
    heading = ["", "| Setting | Default | Meaning |", "|---|---|---|"]
    main, *rest = ("\n".join([f"## {title}", *heading, *table_rows(settings)]) for title, settings in sections())
    tables = iter([main, "\n\n".join(rest)])
    page = (PROJECT / "docs/settings.md").read_text(encoding="utf-8")
    return TABLES.sub(lambda found: f"{found[1]}\n\n{next(tables)}\n\n{found[2]}", page)


if __name__ == "__main__":
    (PROJECT / "config/config.yaml").write_text(config_file(), encoding="utf-8")
    (PROJECT / "docs/settings.md").write_text(settings_page(), encoding="utf-8")
