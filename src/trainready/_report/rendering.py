"""Fills in the HTML templates, in which users' text stays text."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from trainready._report.wording import CODE_SPAN, clipped
from trainready._text.phrases import counted, printable

_TEMPLATES = Path(__file__).with_name("templates")


def render_template(name: str, /, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(prose=_prose, cell=_cell, clipped=clipped, counted=counted, sha256=_sha256)
    environment.globals.update(inlined=_inlined)
    return printable(environment.get_template(name).render(values))


def _inlined(name: str) -> Markup:
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))


def _sha256(script: str) -> str:
    """A page's policy lets the script with this hash run and no other, whatever a dataset's names hold."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _prose(text: str) -> Markup:
    pieces = CODE_SPAN.split(clipped(text, 1500))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces)
    )


def _cell(value: str | int) -> str:
    return clipped(value) if isinstance(value, str) else f"{value:,}"
