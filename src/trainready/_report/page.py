"""report.html."""

from collections.abc import Collection

from trainready._report.blocks import MOST_ROWS, Gallery, Section
from trainready._report.evidence import Evidence
from trainready._report.overview import overview
from trainready._report.rendering import render_template
from trainready._report.schema import Summary
from trainready._report.sections import SECTIONS
from trainready._report.status import DATASET_FINDINGS


def render_page(evidence: Evidence, summary: Summary, reviewable: Collection[str]) -> str:
    """`reviewable` are the findings that review.html shows."""
    sections = [made for section in SECTIONS if (made := section(evidence, summary))]
    return render_template(
        "page.html.j2",
        summary=summary,
        overview=overview(evidence, summary),
        sections=sections,
        links=_links(sections),
        reviewable=reviewable,
        most_rows=MOST_ROWS,
        dataset_findings=DATASET_FINDINGS,
    )


def _links(sections: list[Section]) -> dict[str, str]:
    """For each finding that has pictures, the anchor of the first."""
    galleries = [block for section in sections for block in section.blocks if isinstance(block, Gallery)]
    strips = [strip for gallery in galleries for strip in gallery.strips]
    return {finding: strip.anchor for strip in reversed(strips) for finding in strip.illustrates}
