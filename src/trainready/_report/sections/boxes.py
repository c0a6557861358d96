"""Boxes and masks: those that a detector disputes, with the worst of each kind as pictures."""

from trainready._engine.launch import why_left_out
from trainready._report.blocks import Block, Facts, Gallery, Section, Status
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, status_of_findings
from trainready._report.strips import review_strips
from trainready._stages.boxes.result import (
    LEAST_IMAGES,
    MISPAIRED,
    MISPLACED,
    SUSPECT_MASK,
    SWAPPED,
    UNJUDGED,
    BoxesResult,
    PlacementResult,
)
from trainready._text.phrases import counted, listed

_TITLE = "Suspect annotations"
_SHOWN = 8
_GALLERIES = {
    MISPLACED: "Boxes that lie on no objects",
    MISPAIRED: "Masks that fit no pictures",
    SWAPPED: "Classes that mean something else in one split",
    "missing_box": "Objects with no box",
    "wrong_class": "Boxes that look like another class",
    "loose_box": "Boxes that lie off their objects",
    SUSPECT_MASK: "The masks that fit least",
}
_NOUNS = {
    "missing_box": ("missing box", "missing boxes"),
    "wrong_class": ("wrong class", "wrong classes"),
    "loose_box": ("loose box", "loose boxes"),
    SUSPECT_MASK: ("mask", "masks"),
}
_LEARNT = (
    "Small networks were fitted to the patch features of {judge}, in five folds. Each image was judged by one that saw "
    "neither the image nor its group."
)
_PREDICTED = "The boxes were compared with the predictions in {judge}."
_METHOD = " These are suspicions, and change nothing until they are accepted in review.html."


def boxes_section(evidence: Evidence, summary: Summary) -> Section | None:
    if not any(part.has_geometry for part in evidence.run.plan.parts):
        return None
    result = evidence.outcomes["boxes"].result(BoxesResult)
    findings = [finding for finding in summary.findings if finding.stage in ("placement", "boxes")]
    status = status_of_findings(findings)
    blocks: list[Block] = [_facts(result)] if result and result.images else []
    for name, title in _GALLERIES.items():
        if strips := review_strips(evidence, name, _SHOWN):
            blocks.append(Gallery(title=title, strips=strips, large=True))
    sentences = [each.message for each in findings if each.id in (MISPLACED, MISPAIRED, SWAPPED, UNJUDGED)]
    if result is None:
        placed = evidence.outcomes["placement"].result(PlacementResult)
        if placed and placed.images and not sentences:
            sentences.append(f"In a sample of {counted(placed.images, 'image')}, the boxes lie on objects.")
        absent = _without_result(evidence)
        status = absent.status if status.tone == "pass" else Status(status.tone, status.label)
        return Section(_TITLE, status, " ".join([*sentences, absent.sentence]), blocks)
    if found := [counted(count, *_NOUNS[name]) for name, count in result.flagged.items() if count]:
        sentences.append(f"Worth a look: {listed(found)}.")
    status = (
        Status(status.tone, status.label) if result.images or status.tone != "pass" else Status("absent", "not run")
    )
    method = (_PREDICTED if result.has_predictions else _LEARNT).format(judge=result.judge) + _METHOD
    return Section(_TITLE, status, " ".join(sentences) or "Nothing is flagged.", blocks, method)


def _without_result(evidence: Evidence) -> Section:
    run, sentence = evidence.run, "The annotations were not judged one by one"
    if not run.is_on("boxes"):
        why = f"that takes {LEAST_IMAGES} images" if run.is_on("semantic") else "`encoder` is `none`"
        return Section(_TITLE, Status("absent", "off"), f"{sentence}, since {why}.")
    if evidence.failed_before("boxes"):
        return absent_section(_TITLE, evidence, "boxes")
    reason = why_left_out(run.layout, run.plan, "boxes") or "Run the `semantic` target to fill this in."
    return Section(_TITLE, Status("absent", "not run"), f"{sentence}. {reason}")


def _facts(result: BoxesResult) -> Facts:
    counts = {"Images": result.images, "Boxes": result.boxes, "Masks": result.masks}
    items = [(name, f"{count:,}") for name, count in counts.items() if count]
    if result.found is not None:
        items.append(("Boxes that the detector finds", f"{result.found:.0%}"))
    items += [(f"Flagged as {name}", f"{count:,}") for name, count in result.flagged.items()]
    tables = [f"`semantic/{name}.parquet`" for name in ("boxes", "masks") if counts[name.title()]]
    note = f"The whole ranking is in {listed(tables)}. The fewer boxes the detector finds, the more faults it misses."
    return Facts(title="What was judged", items=items, note=note)
