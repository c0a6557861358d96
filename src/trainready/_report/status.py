"""A section's status, and what it says of a stage that has no result."""

from collections.abc import Iterable, Sequence

from trainready._report.blocks import Notice, Section, Status
from trainready._report.evidence import Evidence, Outcome
from trainready._report.schema import ReportedFinding, Summary
from trainready._text.phrases import listed

DATASET_FINDINGS = (
    "class_imbalance",
    "classes_absent",
    "classes_absent_from_train",
    "sorted_by_label",
    "split_formats_differ",
)
"""The audit's findings that the Dataset section bears out, and not Problems."""


def status_of_findings(findings: Iterable[ReportedFinding]) -> Status:
    """`findings` are in the summary's order, worst first."""
    faults = [finding for finding in findings if finding.severity != "info" and not finding.ignored]
    if not faults:
        return Status("pass", "ok")
    return Status(faults[0].severity, faults[0].severity, list(dict.fromkeys(fault.id for fault in faults)))


def status_of_stages(evidence: Evidence, summary: Summary, stages: Sequence[str]) -> Status:
    """For a section that has at least one result."""
    if any(map(evidence.failed_before, stages)):
        return Status("fail", "partly failed")
    status = status_of_findings(finding for finding in summary.findings if finding.stage in stages)
    unfinished = any(evidence.outcomes[stage].state == "not_run" for stage in stages)
    return Status("absent", "partly run") if unfinished and status.tone == "pass" else status


def absent_section(title: str, evidence: Evidence, *stages: str) -> Section:
    """For a section that has no result of these stages, which are of one target."""
    target = evidence.target_of(stages[0])
    failed = next(filter(None, map(evidence.failed_before, stages)), None)
    if failed is None and evidence.is_stopped(stages[0]):
        return Section(title, Status("absent", "stopped"), "The first finding stopped this, and gives the ways out.")
    if failed is None:
        return Section(title, Status("absent", "not run"), f"Run the `{target}` target, or `all`, to fill this in.")
    status = Status("fail", "failed") if failed.stage.target == target else Status("absent", "not run")
    return Section(title, status, f"There is nothing to show, because {_failure(failed)}")


def gaps(evidence: Evidence, stages: Sequence[str]) -> list[Notice]:
    """What a section that has some results says of the rest."""
    missing = [stage for stage in stages if evidence.outcomes[stage].state in ("failed", "not_run")]
    if failed := next(filter(None, map(evidence.failed_before, missing)), None):
        return [Notice(text=f"Part of this is missing, because {_failure(failed)}", tone="fail")]
    if not missing:
        return []
    names, target = listed(f"`{stage}`" for stage in missing), evidence.target_of(missing[0])
    return [Notice(text=f"Not run yet: {names}. Run the `{target}` target, or `all`.", tone="absent")]


def _failure(failed: Outcome) -> str:
    return f"`{failed.stage.name}` failed. The findings give the reason, and `{failed.failures[0].log}` the details."
