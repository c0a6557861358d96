"""Labels and outliers: what the encoder's embeddings make suspect, with the worst of each as pictures."""

from collections.abc import Iterator, Sequence

from trainready._engine.launch import why_left_out
from trainready._report.blocks import Block, Card, Facts, Gallery, Notice, Section, Status, Strip, Table
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, status_of_findings
from trainready._stages.semantic.result import PRECISION, SemanticResult, Shown
from trainready._text.phrases import counted, listed

_TITLE = "Labels and outliers"
_GALLERIES = {
    "likely_leak": ("Likely leaks", "An image, and its partner in another split"),
    "likely_in_reference": ("Likely in a reference dataset", "A train image, and its partner"),
    "suspect_label": ("The most suspect labels", "Each has its label, and the class that it looks like"),
    "shortcut": ("Shortcuts", "Four of a class that is given away, and four of the others"),
    "confusable_classes": ("Classes that can't be told apart", "Four of each"),
    "split_drift": ("Drift", "The split's images that are least like train's, and the reverse"),
    "outlier": ("Outliers", "The furthest from the rest"),
    "likely_copy": ("Likely copies within a split", "Two images of one scene"),
}
_METHOD = (
    "Each image was embedded once, by {encoder}. Each label was judged by a classifier that saw neither the image nor "
    "its likely copies. Likely copies are far closer than the image's other neighbours, or align with it. All of "
    "these are suspicions, for a person to judge. `semantic/images.parquet` has every image's flags and scores."
)


def semantic_section(evidence: Evidence, summary: Summary) -> Section:
    result = evidence.outcomes["semantic"].result(SemanticResult)
    if result is None:
        return _without_result(evidence)
    blocks: list[Block] = [_facts(result), *_tables(result)]
    for name, (title, detail) in _GALLERIES.items():
        if sets := result.examples.get(name):
            note = f"{detail}. {PRECISION.get(name, '')}".strip()
            blocks.append(Gallery(title=title, strips=strips_of(sets, name), note=note))
    status = status_of_findings(finding for finding in summary.findings if finding.stage == "semantic")
    method = _METHOD.format(encoder=result.encoder)
    return Section(_TITLE, Status(status.tone, status.label), _sentence(result), blocks, method)


def strips_of(sets: Sequence[Sequence[Shown]], finding: str) -> list[Strip]:
    """A strip for each set, or one for all where each is a single image."""
    if all(len(shown) == 1 for shown in sets):
        sets = [[image for [image] in sets]]
    return [
        Strip(
            listed(dict.fromkeys(image.split for image in shown)),
            counted(len(shown), "image"),
            [
                Card(
                    image.thumbnail,
                    image.class_name or image.split,
                    [image.split * bool(image.class_name), image.note],
                    image.id,
                )
                for image in shown
            ],
            f"{finding}-{number}",
            [finding],
        )
        for number, shown in enumerate(sets)
    ]


def _without_result(evidence: Evidence) -> Section:
    run = evidence.run
    if not run.is_on("semantic"):
        section = Section(_TITLE, Status("absent", "off"), "Labels were not checked, since `encoder` is `none`.")
    elif evidence.failed_before("semantic"):
        section = absent_section(_TITLE, evidence, "semantic")
    else:
        reason = why_left_out(run.layout, run.plan, "semantic") or "Run the `semantic` target to fill this in."
        section = Section(_TITLE, Status("absent", "not run"), f"Labels were not checked. {reason}")
    if (run.layout.root / "semantic" / "images.parquet").exists():
        text = "`semantic/images.parquet` is from an earlier run, with other data or settings."
        return Section(section.title, section.status, section.sentence, [Notice(text=text, tone="absent")])
    return section


def _sentence(result: SemanticResult) -> str:
    counts = {finding.id: finding.count for finding in result.findings}
    nouns = {"suspect_label": "label", "outlier": "outlier", "likely_leak": "further leak"}
    found = [counted(counts[name], noun) for name, noun in nouns.items() if name in counts]
    if result.labels is None:
        labels = "Labels were not checked, " + (
            "since fewer than two classes have five distinct images." if result.labelled else "as there are none."
        )
    elif not result.labels.is_reliable:
        labels = "Labels were not checked, since the encoder is too weak for this data."
    else:
        labels = "" if "suspect_label" in counts else "No label looks wrong."
    if found:
        return f"{labels} Worth a look: {listed(found)}.".strip()
    return labels if counts.keys() - {"encoder_too_weak"} else f"{labels} Nothing else stands out."


def _facts(result: SemanticResult) -> Facts:
    items = [("Images embedded", f"{result.images:,}")]
    if labels := result.labels:
        judged = labels.judged if labels.is_reliable else 0
        items.append(("Labels checked", f"{judged:,} of {result.labelled:,}"))
        items.append(("Labels that a held-out classifier agrees with", f"{labels.agreement:.1%}"))
    items += [(f"Images with {name}", f"{count:,}") for name, count in result.flags.items()]
    items += [(f"Drift of {split} from train (AUC)", f"{area:.2f}") for split, area in result.drift.items()]
    note = (
        "A class needs five distinct images for its labels to be checked. The flags for copies and leaks include "
        "those that the audit found. An AUC of 0.5 is no drift."
    )
    return Facts(title="What was checked", items=items, note=note)


def _tables(result: SemanticResult) -> Iterator[Table]:
    def share(value: float | None) -> str:
        return "–" if value is None else f"{value:.1%}"

    if result.scores:
        yield Table(
            title="What a frozen encoder scores",
            columns=["Split", "Labelled", "Accuracy", "Leaked", "On the leaked", "Without them"],
            rows=[
                [
                    s.split,
                    s.images,
                    share(s.accuracy),
                    s.leaked,
                    share(s.accuracy_on_leaked),
                    share(s.accuracy_without_leaked),
                ]
                for s in result.scores
            ],
            note="A classifier on the embeddings, fitted to train. A leaked image has a likely copy there. "
            "A model that is trained in full can memorise more, and so gain more from a leak.",
        )
    if result.confusable:
        yield Table(
            title="Pairs of classes that are mixed up",
            columns=["Class", "Class", "Images", "Taken for the other"],
            rows=[[pair.first, pair.second, pair.images, f"{pair.mixed_up:.0%}"] for pair in result.confusable],
            text_columns=2,
            note="50% is a coin's toss.",
        )
    if result.shortcuts:
        yield Table(
            title="What predicts the label by itself",
            columns=["Feature", "Gives away", "Accuracy", "Chance"],
            rows=[[s.feature, listed(s.classes), f"{s.accuracy:.0%}", f"{s.chance:.0%}"] for s in result.shortcuts],
            text_columns=2,
            note="Accuracy is the mean over the classes, on images that the rule was not fitted to.",
        )
