"""Judges the source and the repaired copy, each by its worst finding that is not ignored."""

from typing import NamedTuple

from trainready._findings import HALF_READ
from trainready._report.evidence import Evidence
from trainready._report.gathering import NOT_AUDITED, STAGE_FAILED
from trainready._report.schema import ReportedFinding, SplitCounts, Verdict
from trainready._report.unchecked import UNCHECKED
from trainready._stages.semantic.result import SAMPLE_CLEAN
from trainready._text.phrases import counted, listed

_NOUNS = {"fail": "serious problem", "warn": "warning"}
_GAPS = {
    UNCHECKED: "No encoder has checked it for augmented versions or misplaced boxes.",
    SAMPLE_CLEAN: "Only a sample was searched for augmented versions.",
}


class Judgement(NamedTuple):
    verdict: Verdict
    headline: str
    explanation: str


def judge_source(evidence: Evidence, findings: list[ReportedFinding]) -> Judgement:
    sentences = [_images_sentence(evidence)]
    if tally := _tally(findings):
        sentences.append(f"The checks found {tally}.")
    elif evidence.audit:
        sentences.append(f"The checks found nothing {'else ' * bool(_ignored(findings))}to fix.")
    if evidence.audit and evidence.outcomes["inspect"].state == "not_run":
        sentences.append("The `inspect` target, which checks the list of classes, has not run.")
    if evidence.audit and evidence.audit.has_labels and evidence.outcomes["semantic"].state == "not_run":
        sentences.append("The `semantic` target, which looks for wrong labels, has not run.")
    elif evidence.audit and evidence.outcomes["boxes"].state == "not_run":
        sentences.append("The `semantic` target, which compares each annotation with its picture, has not done so.")
    return _judge(evidence, findings, sentences)


def judge_repaired(
    evidence: Evidence, source: list[ReportedFinding], left: list[ReportedFinding], splits: dict[str, SplitCounts]
) -> Judgement:
    """`left` are the copy's findings, and `source` those that it began with."""
    kept, images = sum(split.kept or 0 for split in splits.values()), sum(split.images for split in splits.values())
    keeps = f"It keeps {kept:,} of the {counted(images, 'image')}" if kept < images else "It keeps every image"
    resolved = sum(finding.resolved for finding in source)
    sentences = [f"{keeps}, and resolves {counted(resolved, 'finding')}." if resolved else f"{keeps}."]
    gaps = [_GAPS[finding.id] for finding in left if finding.id in _GAPS]
    if tally := _tally(left):
        sentences.append(f"It still has {tally}.")
    elif gaps or any(evidence.outcomes[stage].state == "not_run" for stage in ("semantic", "boxes")):
        sentences.append("The checks that have run leave nothing to fix.")
    else:
        sentences.append("Nothing is left to fix.")
    return _judge(evidence, left, [*sentences, *gaps])


def _judge(evidence: Evidence, findings: list[ReportedFinding], sentences: list[str]) -> Judgement:
    if ignored := _ignored(findings):
        sentences = [*sentences, f"Ignored: {listed(ignored)}."]
    explanation = " ".join(sentences)
    severities = {finding.severity for finding in findings if not finding.ignored}
    if failed := [f"`{finding.stage}`" for finding in findings if finding.id == STAGE_FAILED]:
        return Judgement("fail", "The run did not finish", f"{listed(failed)} failed. {explanation}")
    if evidence.run.stops:
        return Judgement("fail", "No copy was written", explanation)
    if "fail" in severities:
        return Judgement("fail", "Needs attention before training", explanation)
    if any(finding.id in HALF_READ for finding in findings):
        return Judgement("warn", "The data may not have been read as it was meant", explanation)
    if any(finding.stops for finding in findings):
        return Judgement("warn", "Needs a decision before it is converted", explanation)
    if not evidence.audit:
        return Judgement("warn", "The images have not been checked", explanation)
    if "warn" in severities:
        return Judgement("warn", "Usable, with warnings", explanation)
    return Judgement("pass", "Ready to train on", explanation)


def _tally(findings: list[ReportedFinding]) -> str:
    severities = [f.severity for f in findings if not f.ignored and f.id not in (STAGE_FAILED, NOT_AUDITED)]
    return listed(counted(count, noun) for key, noun in _NOUNS.items() if (count := sum(s == key for s in severities)))


def _ignored(findings: list[ReportedFinding]) -> list[str]:
    return list(dict.fromkeys(f"`{f.id}`" for f in findings if f.ignored and f.severity != "info"))


def _images_sentence(evidence: Evidence) -> str:
    audit = evidence.audit
    if audit is None:
        return "The audit has no result for these settings and inputs."
    unreadable = audit.images - sum(split.status["ok"] for split in audit.splits)
    if unreadable:
        return f"{unreadable:,} of {counted(audit.images, 'image')} can't be read."
    return f"All {audit.images:,} images decode." if audit.images > 1 else "The one image decodes."
