"""Reference datasets: how much of train each one holds, with the copies side by side."""

from trainready._report.blocks import Block, Gallery, Section, Table
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.sections.semantic import strips_of
from trainready._report.status import absent_section, status_of_findings
from trainready._stages.reference.result import ReferenceResult
from trainready._text.phrases import counted

_TITLE = "Reference datasets"


def reference_section(evidence: Evidence, summary: Summary) -> Section | None:
    """None unless `reference` is set."""
    if not evidence.run.is_on("reference"):
        return None
    result = evidence.outcomes["reference"].result(ReferenceResult)
    if result is None:
        return absent_section(_TITLE, evidence, "reference")
    columns = ["Dataset", "Images", "Unreadable", "Train images with a copy there"]
    rows = [(each.source, each.images, each.unreadable, each.train_images) for each in result.references]
    blocks: list[Block] = [Table(title="Overlap", columns=columns, rows=rows, wide=True)]
    if result.examples:
        note = "Every pair is in `stages/reference/result.parquet`."
        blocks.append(
            Gallery(
                title="Train images, and their copies", strips=strips_of(result.examples, "in_reference"), note=note
            )
        )
    shared = sum(bool(each.train_images) for each in result.references)
    sentence = f"Train shares images with {shared:,} of" if shared else "No copy of a train image was found in"
    return Section(
        _TITLE,
        status_of_findings(f for f in summary.findings if f.id in ("in_reference", "reference_unread")),
        f"{sentence} the {counted(len(rows), 'reference dataset')}.",
        blocks,
        "Every image of each reference was decoded, and searched for in train as the audit searches for copies.",
    )
