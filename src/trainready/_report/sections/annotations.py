"""Annotations: boxes and masks drawn on their pictures, and counted by class and split."""

from collections.abc import Iterator, Mapping, Sequence

from trainready._formats.edits import distinct_names
from trainready._report.blocks import Block, Card, Facts, Gallery, Section, Status, Strip, Table
from trainready._report.charts import Axis, Bar, Bars, Dot, Plot
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import status_of_findings
from trainready._stages.annotations.result import (
    DETECTOR_SIZE,
    LEAST_SIDE,
    PLACES,
    AnnotationsInCopy,
    AnnotationsResult,
    Overlay,
    annotations_in_copy,
    annotations_of,
)
from trainready._text.phrases import counted, listed

_GALLERIES = {
    "readings": (
        "Under each reading of the boxes",
        "Choose the one that puts them on the objects.",
        "box_format_unknown",
    ),
    "broken_annotation": (
        "Annotations that can't be fixed",
        "Such an image is dropped from train.",
        "broken_annotation",
    ),
    "unannotated": ("Images whose annotation is unknown", "They are no background.", "unannotated"),
    "bad_box": ("Bad boxes", "A box with a fault is red, and a tiny one is circled.", "bad_box"),
    "bad_mask": ("Bad masks", "Each value other than 0 has a colour.", "bad_mask"),
    "empty_caption": ("Empty captions", "", "empty_caption"),
    "turned": ("Photos with an EXIF rotation", "Upright, as the conversion gives them.", "turned_annotations"),
    "sample": (
        "From across the dataset",
        "Each class has a colour, and a crowd has a thin box. Enlarge a picture for the names.",
        "",
    ),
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
        if (cards := [_card(overlay) for overlay in result.overlays.get(name, ())])
    ]
    return Section(
        "Annotations",
        Status(status.tone, status.label),
        f"The dataset has {found} on {counted(sum(split.annotated for split in splits), 'image')}.",
        [
            Gallery(title="Drawn on the pictures", strips=strips, large=True),
            *_counts(result),
            *_in_copy(result, annotations_in_copy(evidence.run)),
            *_box_spreads(result),
            *_mask_spreads(result),
        ],
        "Every box, mask and caption was read. The pictures are drawn by the code that moves annotations in the "
        "conversion. A mask's value counts as a class if it covers areas, and not only the edges between them.",
    )


def _card(overlay: Overlay) -> Card:
    words, faults = (overlay.marks.words, overlay.marks.faults) if overlay.marks else ("", "")
    return Card(overlay.jpeg_base64, words, [overlay.split, overlay.note, faults], overlay.id, overlay.marks)


def _counts(result: AnnotationsResult) -> Iterator[Block]:
    splits = result.splits
    yield Facts(title="How they were read", items=result.described)
    kinds = [kind for kind in ("boxes", "masks", "captions") if kind in result.kinds]
    rows: list[list[str | int]] = [
        [name, s.images, s.annotated, *(getattr(s, kind) for kind in kinds)] for name, s in splits.items()
    ]
    yield Table(title="By split", columns=["Split", "Images", "Annotated", *map(str.capitalize, kinds)], rows=rows)
    yield from _by_class(
        "Boxes by class", distinct_names(result.object_classes), {n: s.boxes_by_class for n, s in splits.items()}
    )
    yield from _by_class("Images by tag", result.tag_classes, {n: s.images_by_tag for n, s in splits.items()})
    values = sorted({value for split in splits.values() for value in split.masks_by_value})
    are_colours = any(value > 0xFFFF for value in values)
    codes = {value: f"#{value:06x}" if are_colours else str(value) for value in values}
    names = [f"{result.mask_names[v]} ({code})" if v in result.mask_names else code for v, code in codes.items()]
    counts = {name: [split.masks_by_value.get(value, 0) for value in values] for name, split in splits.items()}
    yield from _by_class("Masks that hold each value", names, counts)


def _by_class(title: str, classes: Sequence[str], counts: Mapping[str, Sequence[int]]) -> Iterator[Block]:
    rows = [[name, *figures] for name, *figures in zip(classes, *counts.values(), strict=False) if any(figures)]
    if rows:
        rows.sort(key=lambda row: -sum(row[1:]))
        yield Table(title=title, columns=["Class", *counts], rows=rows, folded=len(rows) > 20)


def _in_copy(result: AnnotationsResult, copy: AnnotationsInCopy | None) -> Iterator[Block]:
    if copy and copy.changes:
        yield Table(
            title="Changes in the repaired copy",
            columns=["Change", "Reason", "Count"],
            rows=[[change.capitalize(), reason, count] for change, reason, count in copy.changes],
            text_columns=2,
            note="`fixed_annotations.csv` lists each.",
        )
    given = result.object_classes, {name: split.boxes_by_class for name, split in result.splits.items()}
    if copy and (copy.object_classes, copy.boxes_by_class) != given:
        yield from _by_class("Boxes by class, in the repaired copy", copy.object_classes, copy.boxes_by_class)


def _box_spreads(result: AnnotationsResult) -> Iterator[Block]:
    splits = {name: split for name, split in result.splits.items() if any(split.box_sides)}
    if not splits:
        return
    counts = {name: split.images_by_box_count for name, split in splits.items()}
    steps = range(len(next(iter(counts.values()))))
    labels = [str(step) if step < 2 else f"{2 ** (step - 1):,} to {2**step - 1:,}" for step in steps]
    labels[-1] = f"{2 ** (steps[-1] - 1):,} or more"
    yield _shares("Images by their number of boxes", "Boxes", labels, counts)
    labels = [f"{2**step:,} to {2 ** (step + 1):,} px" if step else "under 2 px" for step in steps]
    note = f"The side of a square of the same area, once the image's longer side is {DETECTOR_SIZE} px."
    yield _shares("Boxes by size", "Size", labels, {name: split.box_sides for name, split in splits.items()}, note)
    if result.input_size:
        total = sum(sum(split.box_sides) for split in splits.values())
        bars = [
            Bar(f"{size:,} px", [count], f"{count:,} ({count / total:.1%})", strong=size == result.input_size)
            for size, count in result.small_boxes.items()
            if count or size <= max(result.input_size, DETECTOR_SIZE)
        ]
        note = f"By the length to which a detector scales the longer side. Use {result.input_size:,} px or more."
        yield Bars(title=f"Boxes under {LEAST_SIDE} px wide or high, by input size", bars=bars, note=note)
    for name, split in splits.items():
        yield _places(name, split.box_places)


def _shares(
    title: str, heading: str, labels: Sequence[str], counts: Mapping[str, Sequence[int]], note: str = ""
) -> Table:
    """As shares too, so that splits of different sizes can be compared."""
    used = [step for step in range(len(labels)) if any(each[step] for each in counts.values())]
    rows = [
        [labels[step], *(f"{each[step]:,} ({each[step] / sum(each):.0%})" for each in counts.values())]
        for step in range(used[0], used[-1] + 1)
    ]
    return Table(title=title, columns=[heading, *counts], rows=rows, note=note)


def _places(split: str, counts: Sequence[int]) -> Plot:
    most, total = max(counts), sum(counts)
    dots = [
        Dot(cell % PLACES + 0.5, PLACES - cell // PLACES - 0.5, max(9 * (count / most) ** 0.5, 1), tip)
        for cell, count in enumerate(counts)
        if count and (tip := f"{counted(count, 'box', 'boxes')} ({count / total:.1%})")
    ]
    return Plot(
        title=f"Where the boxes lie in {split}",
        alt=f"The centres of the boxes in {split}, on a grid over the image",
        x=Axis("From the left", 0, PLACES, ((0, "0%"), (PLACES / 2, "50%"), (PLACES, "100%"))),
        y=Axis("From the top", 0, PLACES, ((0, "100%"), (PLACES / 2, "50%"), (PLACES, "0%"))),
        dots=dots,
        note="A dot's area is the number of boxes whose centre lies there.",
    )


def _mask_spreads(result: AnnotationsResult) -> Iterator[Block]:
    if any(result.mask_shares):
        bars = [Bar(f"{10 * n} to {10 * n + 10}%", [count], f"{count:,}") for n, count in enumerate(result.mask_shares)]
        yield Bars(title="Masks by the share of the image that they mark", bars=bars, note="All that is not 0.")
