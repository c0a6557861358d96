"""Gathers every stage's findings, and judges the run by the worst."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from trainready._engine.ledger import Ledger
from trainready._engine.records import StageResult
from trainready._findings import Finding
from trainready._report.evidence import Evidence
from trainready._report.outcomes import Outcome
from trainready._report.schema import ReportedFinding, Verdict
from trainready._report.wording import clipped
from trainready._text.phrases import counted, listed

NOT_AUDITED = "not_audited"
_STAGE_FAILED = "stage_failed"
_HARM = {"fail": 0, "warn": 1, "info": 2}


class Judgement(NamedTuple):
    verdict: Verdict
    headline: str
    explanation: str


def gather_findings(evidence: Evidence) -> list[ReportedFinding]:
    """Worst first. Within a severity, the run's own troubles come first, then each stage's findings in its order."""
    outcomes = evidence.outcomes.values()
    found = [(outcome.stage.name, _failure(outcome)) for outcome in outcomes if outcome.failures]
    found += [("summary", finding) for finding in (*_unaudited(evidence), *_leftovers(evidence))]
    found += [(outcome.stage.name, finding) for outcome in outcomes for finding in _own_findings(outcome)]
    distinct: dict[tuple[str, str], ReportedFinding] = {}
    for stage, finding in found:
        distinct.setdefault((finding.id, finding.message), ReportedFinding(**asdict(finding), stage=stage))
    return sorted(distinct.values(), key=lambda finding: _HARM[finding.severity])


def judge(evidence: Evidence, findings: list[ReportedFinding]) -> Judgement:
    failed = [finding.stage for finding in findings if finding.id == _STAGE_FAILED]
    others = [finding.severity for finding in findings if finding.id not in (_STAGE_FAILED, NOT_AUDITED)]
    nouns = {"fail": "serious problem", "warn": "warning"}
    tally = [counted(others.count(severity), noun) for severity, noun in nouns.items() if severity in others]
    sentences = [_images_sentence(evidence)]
    if tally:
        sentences.append(f"The checks found {listed(tally)}.")
    elif evidence.audit:
        sentences.append("The checks found nothing to fix.")
    explanation = " ".join(sentences)
    if failed:
        names = listed(f"`{name}`" for name in failed)
        return Judgement("fail", "The run did not finish", f"{names} failed. {explanation}")
    if "fail" in others:
        return Judgement("fail", "Needs attention before training", explanation)
    if not evidence.audit:
        return Judgement("warn", "The images have not been checked", explanation)
    if "warn" in others:
        return Judgement("warn", "Usable, with warnings", explanation)
    return Judgement("pass", "Ready to train on", explanation)


def _images_sentence(evidence: Evidence) -> str:
    audit = evidence.audit
    if audit is None:
        return "The audit has no result for these settings and inputs."
    unreadable = audit.images - sum(split.status["ok"] for split in audit.splits)
    if unreadable:
        return f"{unreadable:,} of {counted(audit.images, 'image')} can't be read."
    return f"All {audit.images:,} images decode." if audit.images > 1 else "The one image decodes."


def _own_findings(outcome: Outcome) -> Iterator[Finding]:
    """A finding that several parts raise is given once, with their counts summed."""
    by_id: dict[tuple[str, str], list[Finding]] = {}
    for artifact in outcome.artifacts:
        findings = StageResult.model_validate(artifact.result).findings
        if not outcome.stage.has_many_jobs:
            yield from findings
            return
        for finding in findings:
            by_id.setdefault((finding.id, finding.severity), []).append(finding)
    for first, *rest in by_id.values():
        total = first.count + sum(finding.count for finding in rest)
        more = f" With {counted(len(rest), 'other part')} of the data, there are {total:,}." if rest else ""
        yield Finding(first.id, first.severity, total, first.message + more, first.remedy, first.examples)


def _failure(outcome: Outcome) -> Finding:
    first, count = outcome.failures[0], len(outcome.failures)
    where = f" on {counted(count, 'part')} of the data" if outcome.stage.has_many_jobs else ""
    return Finding(
        _STAGE_FAILED,
        "fail",
        count,
        f"`{outcome.stage.name}` failed{where}: {clipped(first.reason, 900)}",
        f"See `{first.log}` in the results folder. Once the cause is mended, the same command finishes the work.",
        tuple(failure.log for failure in outcome.failures[:5]),
    )


def _unaudited(evidence: Evidence) -> Iterator[Finding]:
    # A warning, so that no program that reads `verdict` takes unchecked images for sound ones.
    if evidence.audit is None:
        message = "Without the audit, nothing is known of copies, leaks between splits or poor images."
        yield Finding(NOT_AUDITED, "warn", 1, message, "Run the `audit` target, or `all`.")


def _leftovers(evidence: Evidence) -> Iterator[Finding]:
    layout = evidence.run.layout
    for name, outcome in evidence.outcomes.items():
        state, target = outcome.state, outcome.stage.target
        files = [] if state == "done" or name == "demo" else Ledger(layout, name).files
        for folder in sorted({file.split("/")[0] for file in files if "/" in file and (layout.root / file).exists()}):
            origin = "a job that failed" if state == "failed" else "other settings, inputs or code"
            way_out = "Add it to `formats`" if state == "off" else f"Run the `{target}` target"
            yield Finding(
                f"stale_{folder}",
                "warn",
                1,
                f"`{folder}/` in the results folder is left from {origin}, and this report does not describe it.",
                f"{way_out} to bring it up to date, or delete the folder.",
            )
