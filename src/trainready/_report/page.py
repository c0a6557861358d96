"""report.html."""

from collections.abc import Collection

from trainready._report.blocks import MOST_ROWS, Gallery, Strip
from trainready._report.evidence import Evidence
from trainready._report.in_copy import Place, is_fixed, places_in_copy
from trainready._report.next_command import next_command
from trainready._report.overview import overview
from trainready._report.rendering import names_in, render_template, show_command
from trainready._report.schema import Summary
from trainready._report.sections import OF_THE_RUN, OF_THE_SOURCE
from trainready._report.status import DATASET_FINDINGS


def render_page(evidence: Evidence, summary: Summary, reviewable: Collection[str]) -> str:
    """`reviewable` are the findings that review.html shows."""
    of_source, of_run = (
        [made for section in sections if (made := section(evidence, summary))]
        for sections in (OF_THE_SOURCE, OF_THE_RUN)
    )
    galleries = [block for section in (*of_source, *of_run) for block in section.blocks if isinstance(block, Gallery)]
    strips = [strip for gallery in galleries for strip in gallery.strips]
    places = places_in_copy(evidence, {card.image_id for strip in strips for card in strip.cards})
    return render_template(
        "page.html.j2",
        names_in(evidence, summary),
        summary=summary,
        overview=overview(evidence, summary),
        sections=[*of_source, *of_run],
        of_source=[section.anchor for section in of_source] if summary.converted else [],
        left_out={image for image, place in places.items() if place is None},
        links=_links(strips, places),
        next=next_command(evidence, summary.findings),
        show=show_command(evidence.run),
        reviewable=reviewable,
        most_rows=MOST_ROWS,
        dataset_findings=DATASET_FINDINGS,
    )


def _links(strips: list[Strip], places: dict[str, Place | None]) -> dict[str, tuple[bool, str]]:
    """For each finding that has pictures, the first that the copy still has, or else the first; and which it is."""
    links: dict[str, tuple[bool, str]] = {}
    for strip in strips:
        for finding in strip.illustrates:
            fixed = is_fixed(finding, [card.image_id for card in strip.cards], places)
            if finding not in links or (links[finding][0] and not fixed):
                links[finding] = fixed, strip.anchor
    return links
