"""Rewrites config/config.yaml and the tables of docs/settings.md from the settings model."""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trainready._settings import GROUPS

PROJECT = Path(__file__).resolve().parents[1]
TABLES_BEGIN = "<!-- scripts/describe_settings.py writes all that follows. -->\n"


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


def config_lines(group: type[BaseModel], indent: str = "") -> list[str]:
    lines = []
    for name, field in group.model_fields.items():
        comment = descriptions(group)[name]
        lines += textwrap.wrap(comment, 118, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if isinstance(field.default, BaseModel):
            lines += [f"{name}:", *config_lines(type(field.default), "  ")]
        else:
            lines.append(f"{indent}{name}: {as_yaml(field.default)}")
    return lines


def table_rows(group: type[BaseModel], prefix: str = "") -> list[str]:
    rows = []
    for name, field in group.model_fields.items():
        if isinstance(field.default, BaseModel):
            rows += table_rows(type(field.default), f"{name}.")
        else:
            default = "" if field.default in (None, "") else f"`{as_yaml(field.default)}`"
            rows.append(f"| `{prefix}{name}` | {default} | {descriptions(group)[name]} |")
    return rows


def config_file() -> str:
    groups = ("\n".join([f"## {group.__doc__}", *config_lines(group)]) for group in GROUPS)
    return (
        "# Every setting, at its default. --configfile and --config override this file.\n\n"
        + "\n\n".join(groups)
        + "\n"
    )


def settings_page() -> str:
    introduction = (PROJECT / "docs/settings.md").read_text(encoding="utf-8").partition(TABLES_BEGIN)[0]
    heading = ["", "| Setting | Default | Meaning |", "|---|---|---|"]
    tables = ("\n".join([f"## {str(group.__doc__).rstrip('.')}", *heading, *table_rows(group)]) for group in GROUPS)
    return f"{introduction}{TABLES_BEGIN}\n" + "\n\n".join(tables) + "\n"


if __name__ == "__main__":
    (PROJECT / "config/config.yaml").write_text(config_file(), encoding="utf-8")
    (PROJECT / "docs/settings.md").write_text(settings_page(), encoding="utf-8")
