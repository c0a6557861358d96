"""Gathers the findings of every stage and of the run itself, and says which of them the repaired copy still has."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from difflib import get_close_matches

from trainready._engine.ledger import Ledger
from trainready._engine.records import StageResult
from trainready._findings import HALF_READ, Finding
from trainready._report.evidence import Evidence, Outcome
from trainready._report.schema import ReportedChoice, ReportedFinding
from trainready._report.unchecked import unchecked
from trainready._report.wording import clipped
from trainready._stages.recheck.result import Left, RecheckResult
from trainready._text.phrases import counted

NOT_AUDITED = "not_audited"
STAGE_FAILED = "stage_failed"

_HARM = {"fail": 0, "warn": 1, "info": 2}


def gather_findings(evidence: Evidence) -> tuple[list[ReportedFinding], list[ReportedFinding] | None]:
    """The source's findings, and the repaired copy's or None if there is no verified copy.

    Those that stop the copy lead, and the rest are worst first. Within a severity, the run's own troubles lead, and
    each stage's findings keep their order.
    """
    outcomes = evidence.outcomes.values()
    found = [(outcome.stage.name, _failure(outcome)) for outcome in outcomes if outcome.failures]
    found += [("summary", finding) for finding in (*_unaudited(evidence), *_leftovers(evidence))]
    if evidence.inspect is None and evidence.dataset:
        # A file such as audit/images.parquet can be asked for without `inspect`, which reports the unread files.
        found += [("inspect", finding) for finding in evidence.dataset.notes]
    found += [(outcome.stage.name, finding) for outcome in outcomes for finding in _own_findings(outcome)]
    found += evidence.run.stops
    found += [("select", finding) for finding in (unchecked(evidence) if evidence.published else ())]
    found += [("summary", finding) for finding in _misspelt_ignores(evidence, {finding.id for _, finding in found})]
    if not any(outcome.stage.measures and outcome.state == "done" for outcome in outcomes):
        found = [(stage, finding) for stage, finding in found if finding.id != "images_timed_alone"]
    recheck = evidence.outcomes["recheck"].result(RecheckResult)
    if recheck is None or evidence.outcomes["verify"].state != "done":
        return _reported(evidence, found, is_converted=False), None
    stage_of = {finding.id: stage for stage, finding in found}
    flags_left, found_since = recheck.flags_left, []
    if evidence.outcomes["semantic"].state == "done":
        from trainready._stages.recheck.suspects import leaks_found_since, suspects_left

        flags_left |= suspects_left(evidence.run)
        found_since = [("semantic", finding) for finding in leaks_found_since(evidence.run)]
    if evidence.outcomes["boxes"].state == "done":
        from trainready._stages.boxes.remaining import boxes_left

        flags_left |= boxes_left(evidence.run)
    others = ((stage, _shrunk(f, flags_left.get(f.id))) for stage, f in found if f.id not in recheck.judged)
    left = [(stage, finding) for stage, finding in others if finding] + found_since
    left += [(stage_of.get(finding.id, "recheck"), finding) for finding in recheck.remaining]
    source, repaired = (_reported(evidence, findings, is_converted=True) for findings in (found, left))
    _mark_resolved(source, repaired)
    return source, repaired


def _shrunk(finding: Finding, left: Left | None) -> Finding | None:
    """What remains of a finding about a flag; None if nothing does."""
    if left is None or left.images >= finding.count:
        return finding
    if not left.images:
        return None
    verb = "is" if left.images == 1 else "are"
    message = f"{left.images:,} of the {finding.count:,} images with `{finding.id}` {verb} left."
    return Finding(finding.id, "info" if left.is_slight else finding.severity, left.images, message, finding.remedy)


def _reported(evidence: Evidence, found: Iterable[tuple[str, Finding]], is_converted: bool) -> list[ReportedFinding]:
    distinct: dict[tuple[str, str], ReportedFinding] = {}
    for stage, finding in found:
        if (finding.stops or finding.id in HALF_READ) and finding.severity == "info":
            finding = replace(finding, severity="warn")
        choices = [
            ReportedChoice(**asdict(choice), command=evidence.run.command_for(finding, choice))
            for choice in finding.choices
        ]
        is_ignored = finding.id in evidence.run.settings.ignore and not finding.stops
        reported = ReportedFinding.model_validate(
            asdict(finding) | {"choices": choices, "stage": stage, "ignored": is_ignored}
        )
        reported.remedy = _remedy(finding, evidence, is_converted)
        distinct.setdefault((finding.id, finding.message), reported)
    return sorted(distinct.values(), key=lambda finding: (not finding.stops, _HARM[finding.severity]))


def _mark_resolved(source: list[ReportedFinding], repaired: list[ReportedFinding]) -> None:
    """An id may stand several times, once for each split. Those that are word for word the same are paired first."""
    unpaired = {(finding.id, finding.message): finding for finding in repaired}
    same = [unpaired.pop((finding.id, finding.message), None) for finding in source]
    for finding, left in zip(source, same, strict=True):
        left = left or next((unpaired.pop(key) for key in list(unpaired) if key[0] == finding.id), None)
        if left is None:
            finding.resolved, finding.remedy = True, "The repaired copy no longer has this. Train on that copy."
            continue
        finding.repaired_severity = left.severity
        if (left.message, left.severity) != (finding.message, finding.severity):
            # What there is to do, and to how many images, now depends on the copy.
            finding.in_repaired, finding.remedy = left.message, left.remedy


def _remedy(finding: Finding, evidence: Evidence, is_converted: bool) -> str:
    """A stage words its remedies without the conversion's settings, or a change of those would run it again."""
    settings, flag = evidence.run.plan.settings, finding.id
    if flag in settings["keep"]:
        return f"`keep` names {flag}, so the conversion leaves such images in train."
    if flag not in settings["drop"]:
        return finding.remedy
    if is_converted:
        return f"`drop` names {flag}, and takes images from train alone. Decide on the rest in review.html."
    return f"`drop` names {flag}, which takes effect when the `convert` target writes the repaired copy."


def _misspelt_ignores(evidence: Evidence, ids: set[str]) -> Iterator[Finding]:
    ignore = evidence.run.settings.ignore
    for name in ignore:
        if name not in ids and (near := get_close_matches(name.lower(), sorted(ids.difference(ignore)), 1, 0.85)):
            message = f"`ignore` names {name}, and no finding has that id."
            yield Finding("ignore_unused", "info", 1, message, f"Write {near[0]}, if that is the one you mean.")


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
        yield replace(first, count=total, message=first.message + more)


def _failure(outcome: Outcome) -> Finding:
    first, count = outcome.failures[0], len(outcome.failures)
    where = f" on {counted(count, 'part')} of the data" if outcome.stage.has_many_jobs else ""
    return Finding(
        STAGE_FAILED,
        "fail",
        count,
        f"`{outcome.stage.name}` failed{where}: {clipped(first.reason, 900)}",
        f"See `{first.log}` in the results folder. Once the cause is fixed, the same command finishes the work.",
        tuple(failure.log for failure in outcome.failures[:5]),
    )


def _unaudited(evidence: Evidence) -> Iterator[Finding]:
    # A warning, so that no program that reads `verdict` takes unchecked images for valid ones.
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
