"""Labels and outliers: what the encoder's embeddings make suspect, with the worst of each as pictures."""

from collections.abc import Iterator, Sequence

from trainready._engine.launch import why_left_out
from trainready._report.blocks import Block, Card, Facts, Gallery, Notice, Section, Status, Strip, Table
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, status_of_findings
from trainready._report.strips import review_strips
from trainready._stages.recheck.result import RecheckResult
from trainready._stages.semantic.result import SAMPLE_LEAKS, Baseline, ProbeScores, SemanticResult, Shown
from trainready._text.phrases import counted, listed

_TITLE = "Labels and outliers"
_MOST_UNFOLDED = 20
_GALLERIES = {
    "likely_leak": ("Likely leaks", "An image, and its partner in another split"),
    "likely_in_reference": ("Likely in a reference dataset", "A train image, and its partner"),
    "suspect_label": ("The most suspect labels", "Each has its label, and the class that it looks like"),
    "encoder_too_weak": ("The most suspect labels", "None is flagged, since the labels can hardly be learnt"),
    "ranked_labels": ("The most suspect labels without a flag", "Each has its label, and the class that it looks like"),
    "shortcut": ("Shortcuts", "Four of a class that is given away, and four of the others"),
    "confusable_classes": ("Classes that can't be told apart", "Four of each"),
    "split_drift": ("Drift", "The split's images that are least like train's, and the reverse"),
    "outlier": ("Outliers", "The furthest from the rest"),
    "likely_copy": ("Likely copies within a split", "Two images of one scene"),
}
_SAMPLED_PAIRS = 8
_METHOD = (
    "Each image was embedded once, by {encoder}. Each label was judged by a classifier that saw neither the image nor "
    "its group. Likely copies are far closer than the image's other neighbours, or match it pixel for pixel. All of "
    "these are suspicions, for a person to judge. `semantic/images.parquet` has every image's flags and scores."
)


def semantic_section(evidence: Evidence, summary: Summary) -> Section:
    result = evidence.outcomes["semantic"].result(SemanticResult)
    if result is None:
        return _without_result(evidence)
    blocks: list[Block] = [_facts(result), *_tables(result)]
    for name, (title, detail) in _GALLERIES.items():
        if sets := result.examples.get(name):
            blocks.append(Gallery(title=title, strips=strips_of(sets, name), note=f"{detail}."))
    status = status_of_findings(finding for finding in summary.findings if finding.stage == "semantic")
    method = _METHOD.format(encoder=result.encoder)
    return Section(_TITLE, Status(status.tone, status.label), _sentence(result), blocks, method)


def baseline_of(evidence: Evidence) -> Baseline | None:
    """For summary.json. None unless `semantic` has run on labelled images."""
    result = evidence.outcomes["semantic"].result(SemanticResult)
    if result is None or result.probe is None:
        return None
    recheck = evidence.outcomes["recheck"].result(RecheckResult)
    copy = recheck.score if recheck and evidence.published else None
    scores = {"given": result.probe.given, "honest": result.probe.honest}
    scores |= {"repaired": copy.repaired if copy else None, "change": copy.change if copy else None}
    return Baseline.model_validate(
        {name: score.value if score else None for name, score in scores.items()}
        | {"intervals": {name: score.interval for name, score in scores.items() if score}}
        | {"images": {name: score.images for name, score in scores.items() if score}}
    )


def baseline_sentences(baseline: Baseline) -> list[str]:
    """For the first screen."""

    def share(name: str) -> str:
        low, high = baseline.intervals[name]
        return f"{getattr(baseline, name):.1%} ({low:.1%} to {high:.1%})"

    if baseline.given is None:
        scores = f"{share('honest')} in folds of train, with no group on both sides"
    elif share("given") == share("honest"):
        scores = f"{share('given')} on the source's split, and the same with no group on both sides"
    else:
        scores = f"{share('given')} on the source's split, and {share('honest')} with no group on both sides"
    sentences = [f"A linear probe scores {scores}."]
    if baseline.repaired is not None and share("repaired") != share("honest"):
        sentences.append(f"On the repaired copy it scores {share('repaired')}.")
    if baseline.change is not None:
        low, high = (100 * end for end in baseline.intervals["change"])
        amount = f"a change of {100 * baseline.change:+.1f} points ({low:+.1f} to {high:+.1f})"
        images = counted(baseline.images["change"], "image")
        sentences.append(f"On the same {images}, the repairs made {amount if low or high else 'no change'}.")
    return [*sentences, "The probe learns from frozen embeddings, and is not your model. The ranges are 95% intervals."]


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
    blocks: list[Block] = []
    if strips := review_strips(evidence, SAMPLE_LEAKS, _SAMPLED_PAIRS):
        note = "An evaluation image, and its version in train."
        blocks.append(Gallery(title="Leaks in a sample", strips=strips, note=note))
    if (run.layout.root / "semantic" / "images.parquet").exists():
        text = "`semantic/images.parquet` is from an earlier run, with other data or settings."
        blocks.append(Notice(text=text, tone="absent"))
    return Section(section.title, section.status, section.sentence, blocks)


def _sentence(result: SemanticResult) -> str:
    counts = {finding.id: finding.count for finding in result.findings}
    nouns = {"suspect_label": "label", "outlier": "outlier", "likely_leak": "further leak"}
    found = [counted(counts[name], noun) for name, noun in nouns.items() if name in counts]
    if result.labels is None:
        labels = "Labels were not checked, " + (
            "since fewer than two classes have five distinct images." if result.labelled else "as there are none."
        )
    elif not result.labels.is_reliable:
        labels = "The labels can hardly be learnt: many are wrong, or the encoder is too weak for this data."
    else:
        labels = "" if "suspect_label" in counts else "No label is flagged."
    if found:
        return f"{labels} Worth a look: {listed(found)}.".strip()
    return labels if counts.keys() - {"ranked_labels"} else f"{labels} Nothing else stands out."


def _facts(result: SemanticResult) -> Facts:
    items = [("Images embedded", f"{result.images:,}")]
    if labels := result.labels:
        items.append(("Labels ranked", f"{labels.judged:,} of {result.labelled:,}"))
        items.append(("Labels that a held-out classifier agrees with", f"{labels.agreement:.1%}"))
    items += [(f"Images with {name}", f"{count:,}") for name, count in result.flags.items()]
    items += [(f"Drift of {split} from train (AUC)", f"{area:.2f}") for split, area in result.drift.items()]
    note = (
        "A class needs five distinct images for its labels to be checked. The flags for copies and leaks include "
        "those that the audit found. An AUC of 0.5 is no drift."
    )
    return Facts(title="What was checked", items=items, note=note)


def _probe_tables(probe: ProbeScores) -> Iterator[Table]:
    if probe.splits:
        yield Table(
            title="What a linear probe scores",
            columns=["Split", "Images", "With their group in train", "As split", "With no group on both sides"],
            rows=[[s.split, s.images, s.leaked, f"{s.given:.1%}", f"{s.honest:.1%}"] for s in probe.splits],
            note="A model that is trained in full can memorise more than a probe, and so gain more from a leak.",
        )
    yield Table(
        title="The probe's recall by class",
        columns=["Class", "Images", "Recall"],
        rows=[[each.name, each.images, f"{each.right / each.images:.0%}"] for each in probe.recalls],
        note="Lowest first, with no group on both sides.",
        folded=len(probe.recalls) > _MOST_UNFOLDED,
    )
    if probe.mistakes:
        yield Table(
            title="The classes that the probe confuses",
            columns=["Class", "Taken for", "Images", "Of the class"],
            rows=[[each.label, each.guess, each.images, f"{each.share:.0%}"] for each in probe.mistakes],
            text_columns=2,
            note="Its commonest mistakes. A wrong label counts as one.",
        )


def _tables(result: SemanticResult) -> Iterator[Table]:
    if result.probe:
        yield from _probe_tables(result.probe)
    if result.shortcuts:
        yield Table(
            title="What predicts the label by itself",
            columns=["Feature", "Gives away", "Accuracy", "Chance"],
            rows=[[s.feature, listed(s.classes), f"{s.accuracy:.0%}", f"{s.chance:.0%}"] for s in result.shortcuts],
            text_columns=2,
            note="Accuracy is the mean over the classes, on images that the rule was not fitted to.",
        )
