"""report.html."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from trainready._report.blocks import MOST_ROWS, Gallery, Section
from trainready._report.evidence import Evidence
from trainready._report.overview import overview
from trainready._report.schema import Summary
from trainready._report.sections import SECTIONS
from trainready._report.status import DATASET_FINDINGS
from trainready._report.wording import CODE_SPAN, clipped
from trainready._text.phrases import counted, printable

_TEMPLATES = Path(__file__).with_name("templates")


def render_page(evidence: Evidence, summary: Summary) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(prose=_prose, cell=_cell, clipped=clipped, counted=counted)
    environment.globals.update(most_rows=MOST_ROWS, dataset_findings=DATASET_FINDINGS)
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    sections = [section(evidence, summary) for section in SECTIONS]
    page = environment.get_template("page.html.j2").render(
        summary=summary,
        overview=overview(evidence, summary),
        sections=sections,
        links=_links(sections),
        style=Markup((_TEMPLATES / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        # The page's policy lets this script run and no other, whatever a dataset's names hold.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _links(sections: list[Section]) -> dict[str, str]:
    """For each finding that has pictures, the anchor of the first."""
    galleries = [block for section in sections for block in section.blocks if isinstance(block, Gallery)]
    strips = [strip for gallery in galleries for strip in gallery.strips]
    return {finding: strip.anchor for strip in reversed(strips) for finding in strip.illustrates}


def _prose(text: str) -> Markup:
    pieces = CODE_SPAN.split(clipped(text, 1500))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces)
    )


def _cell(value: str | int) -> str:
    return clipped(value) if isinstance(value, str) else f"{value:,}"
