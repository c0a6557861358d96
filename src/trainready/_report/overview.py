"""The page's first screen, apart from the findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from trainready._flags import UNLISTED
from trainready._report.evidence import Evidence
from trainready._report.in_copy import extra_copies
from trainready._report.schema import Summary
from trainready._report.sections.semantic import baseline_sentences
from trainready._report.training import training_advice, training_figures, training_settings, training_snippets
from trainready._report.wording import DEMO_NOTICE, channels, converted_folders, dataset_name, percent
from trainready._stages.annotations.result import annotations_of
from trainready._text.phrases import byte_size, counted, listed

_IN_COPY = "in the copy"


class Figure(NamedTuple):
    label: str
    value: str
    detail: str
    subject: str = ""
    """Which data the value is of, where that is not plain."""


@dataclass(frozen=True)
class Overview:
    name: str
    source: str
    figures: list[Figure]
    score: str
    settings: list[tuple[str, str]]
    advice: list[str]
    snippets: list[tuple[str, str]]
    """Titles, and text to copy."""


def overview(evidence: Evidence, summary: Summary) -> Overview:
    inputs = summary.provenance.inputs
    source = DEMO_NOTICE
    if inputs and not summary.synthetic:
        source = f"{inputs.source} · {counted(inputs.file_count, 'file')}, {byte_size(inputs.bytes)}"
    return Overview(
        name=dataset_name(summary),
        source=source,
        figures=[*_data_figures(evidence, summary), *(Figure(*each) for each in training_figures(evidence))],
        score=" ".join(baseline_sentences(summary.baseline)) if summary.baseline else "",
        settings=training_settings(evidence),
        advice=[*training_advice(evidence), *_where(summary)],
        snippets=_snippets(evidence, summary),
    )


def _data_figures(evidence: Evidence, summary: Summary) -> list[Figure]:
    if not summary.splits:
        return []
    images = sum(split.images for split in summary.splits.values())
    splits = listed(summary.splits) if len(summary.splits) < 3 else counted(len(summary.splits), "split")
    figures = [Figure("Images", f"{images:,}", f"in {splits}")]
    if summary.repaired_verdict:
        kept = sum(split.kept or 0 for split in summary.splits.values())
        figures = [Figure("Images", f"{kept:,}", f"Source: {images:,}", _IN_COPY)]
    audit = evidence.audit
    detail = "" if summary.classes else "no labels"
    if audit and audit.classes:
        counts = audit.splits[0].class_counts
        detail = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
        detail += f" each in {audit.train_split}"
    classes = audit.classes if audit else summary.classes
    if summary.annotations and not classes:
        classes = annotated.object_classes if (annotated := annotations_of(evidence.run)) else []
        detail = "of boxes" if classes else f"only {listed(summary.annotations)}"
    if summary.repaired_verdict and classes:
        in_copy = summary.classes or summary.object_classes
        figures.append(Figure("Classes", f"{len(in_copy):,}", f"Source: {len(classes):,}", _IN_COPY))
    else:
        figures.append(Figure("Classes", f"{len(classes):,}", detail))
    if audit is None:
        return figures
    unreadable = images - sum(split.status["ok"] for split in audit.splits)
    held_out = sum(split.images for split in audit.splits[1:] if split.name != UNLISTED)
    found, left = ({each.id: each.count for each in some} for some in (summary.findings, summary.repaired_findings))

    def fault(label: str, count: int, whole: int, noun: str, in_copy: int) -> Figure:
        if summary.repaired_verdict:
            share = f" ({percent(count, whole)})" * bool(count)
            return Figure(label, f"{in_copy:,}", f"Source: {count:,}{share}", _IN_COPY)
        return Figure(label, f"{count:,}", f"{percent(count, whole) if count else 'none'} of {whole:,} {noun}")

    figures.append(fault("Unreadable", unreadable, images, "images", 0))
    extra = extra_copies(evidence) if summary.repaired_verdict else 0
    figures.append(fault("Extra copies", audit.duplicates.redundant, images, "images", extra))
    if held_out:
        figures.append(fault("Leaked", found.get("leak", 0), held_out, "held out", left.get("leak", 0)))
    if held_out and "group_leak" in found:
        figures.append(fault("Leaked by group", found["group_leak"], held_out, "held out", left.get("group_leak", 0)))
    return figures


def _where(summary: Summary) -> list[str]:
    return [f"The repaired data is in {converted_folders(summary)}, beside this report."] if summary.converted else []


def _opening_lines(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """For each copy that another library reads as it is, a title and the line that opens it."""
    root, train = evidence.run.layout.root, evidence.select.train_split if evidence.select else ""
    for folder in evidence.published:
        split = ascii(str(root / folder / train))
        if folder == "folders":
            yield "Class folders in torchvision", f"torchvision.datasets.ImageFolder({split}, allow_empty=True)\n"
        elif folder == "coco":
            annotations = ascii(str(root / folder / "annotations" / f"instances_{train}.json"))
            yield "COCO in torchvision", f"torchvision.datasets.CocoDetection({split}, {annotations})\n"
        elif folder == "webdataset":
            yield "WebDataset in Hugging Face datasets", f"datasets.load_dataset({str(root / folder)!a})\n"


def _snippets(evidence: Evidence, summary: Summary) -> list[tuple[str, str]]:
    texts = dict(_opening_lines(evidence)) | training_snippets(evidence)
    if summary.pixel_mean and summary.pixel_std:
        texts["Pixel mean and deviation"] = (
            f"mean = [{channels(summary.pixel_mean)}]\nstd = [{channels(summary.pixel_std)}]\n"
        )
    return [(title, text) for title, text in texts.items() if text]
