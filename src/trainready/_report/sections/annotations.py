"""Annotations: boxes and masks drawn on their pictures, and counted by class and split."""

from collections.abc import Iterator, Mapping, Sequence

from trainready._report.blocks import Block, Card, Facts, Gallery, Section, Status, Strip, Table
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import status_of_findings
from trainready._stages.annotations.result import AnnotationsResult, annotations_of
from trainready._text.phrases import counted, listed

_GALLERIES = {
    "bad_box": ("Bad boxes", "A box with a fault is red, and a tiny one is circled.", "bad_box"),
    "bad_mask": ("Bad masks", "Each value other than 0 has a colour.", "bad_mask"),
    "empty_caption": ("Empty captions", "", "empty_caption"),
    "turned": ("Photos with an EXIF turn", "Upright, as the conversion gives them.", "turned_annotations"),
    "sample": ("From across the dataset", "Each class has a colour, and polygons are white.", ""),
}


def annotations_section(evidence: Evidence, summary: Summary) -> Section | None:
    """None for a dataset that has none."""
    result = annotations_of(evidence.run)
    if result is None:
        return None
    splits = result.splits.values()
    totals = {
        ("box", "boxes"): sum(split.boxes for split in splits),
        ("mask", "masks"): sum(split.masks for split in splits),
        ("caption", "captions"): sum(split.captions for split in splits),
        ("tag", "tags"): sum(sum(split.images_by_tag) for split in splits),
    }
    found = listed(counted(count, *nouns) for nouns, count in totals.items() if count) or "no annotation"
    status = status_of_findings(finding for finding in summary.findings if finding.stage == "annotations")
    strips = [
        Strip(title, detail, cards, f"annotations-{name}", [finding])
        for name, (title, detail, finding) in _GALLERIES.items()
        if (cards := [Card(o.jpeg_base64, o.caption, [o.split, o.note], o.id) for o in result.overlays.get(name, ())])
    ]
    return Section(
        "Annotations",
        Status(status.tone, status.label),
        f"The dataset has {found} on {counted(sum(split.annotated for split in splits), 'image')}.",
        [Gallery(title="Drawn on the pictures", strips=strips, large=True), *_counts(result), *_spreads(result)],
        "Every box, mask and caption was read. The pictures are drawn by the code that moves annotations in the "
        "conversion. A mask's value counts as a class if it covers areas, and not only the edges between them.",
    )


def _counts(result: AnnotationsResult) -> Iterator[Block]:
    splits = result.splits
    yield Facts(title="How they were read", items=result.described)
    kinds = [kind for kind in ("boxes", "masks", "captions") if kind in result.kinds]
    rows: list[list[str | int]] = [
        [name, s.images, s.annotated, *(getattr(s, kind) for kind in kinds)] for name, s in splits.items()
    ]
    yield Table(title="By split", columns=["Split", "Images", "Annotated", *map(str.capitalize, kinds)], rows=rows)
    yield from _by_class("Boxes by class", result.object_classes, {n: s.boxes_by_class for n, s in splits.items()})
    yield from _by_class("Images by tag", result.tag_classes, {n: s.images_by_tag for n, s in splits.items()})
    values = sorted({value for split in splits.values() for value in split.masks_by_value})
    names = [f"#{value:06x}" if value > 0xFFFF else str(value) for value in values]
    counts = {name: [split.masks_by_value.get(value, 0) for value in values] for name, split in splits.items()}
    yield from _by_class("Masks that hold each value", names, counts)


def _by_class(title: str, classes: Sequence[str], counts: Mapping[str, Sequence[int]]) -> Iterator[Block]:
    rows = [[name, *figures] for name, *figures in zip(classes, *counts.values(), strict=False) if any(figures)]
    if rows:
        rows.sort(key=lambda row: -sum(row[1:]))
        yield Table(title=title, columns=["Class", *counts], rows=rows, folded=len(rows) > 20)


def _spreads(result: AnnotationsResult) -> Iterator[Block]:
    if steps := [step for step, count in enumerate(result.box_sides) if count]:
        bars = [
            Bar(f"{2**step:,} to {2 ** (step + 1):,} px" if step else "under 2 px", [count], f"{count:,}")
            for step, count in list(enumerate(result.box_sides))[steps[0] : steps[-1] + 1]
        ]
        note = f"The side of a square of the same area, once the image's shorter side is {result.image_size} px."
        yield Bars(title="Boxes by size", bars=bars, note=note)
    if any(result.mask_shares):
        bars = [Bar(f"{10 * n} to {10 * n + 10}%", [count], f"{count:,}") for n, count in enumerate(result.mask_shares)]
        yield Bars(title="Masks by the share of the image that they mark", bars=bars, note="All that is not 0.")
