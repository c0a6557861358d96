"""Fills in summary.json."""

from trainready._report.evidence import Evidence
from trainready._report.provenance import read_provenance
from trainready._report.schema import SplitCounts, StageRecord, Summary
from trainready._report.verdict import gather_findings, judge


def summarize(evidence: Evidence) -> Summary:
    findings = gather_findings(evidence)
    judgement = judge(evidence, findings)
    audit, plan = evidence.audit, evidence.run.plan
    return Summary(
        verdict=judgement.verdict,
        headline=judgement.headline,
        explanation=judgement.explanation,
        audited=audit is not None,
        synthetic=plan.synthetic,
        findings=findings,
        classes=evidence.classes,
        splits=_splits(evidence),
        converted=list(evidence.published),
        pixel_mean=audit.pixel_mean if audit else None,
        pixel_std=audit.pixel_std if audit else None,
        recommended=evidence.recommend.recommended.model_dump() if evidence.recommend else None,
        stages={
            name: StageRecord(
                state=outcome.state,
                key=plan.keys.get(name),
                seconds=outcome.seconds,
                peak_memory_mb=outcome.peak_memory_mb,
            )
            for name, outcome in evidence.outcomes.items()
        },
        provenance=read_provenance(evidence),
    )


def _splits(evidence: Evidence) -> dict[str, SplitCounts]:
    if evidence.select:
        # With no format, `select` only counts what a conversion would keep.
        return {
            name: SplitCounts(images=split.kept + split.dropped, kept=split.kept, dropped=split.dropped)
            if evidence.run.settings.formats
            else SplitCounts(images=split.images)
            for name, split in evidence.select.splits.items()
        }
    if evidence.audit:
        return {split.name: SplitCounts(images=split.images) for split in evidence.audit.splits}
    return {split.name: SplitCounts(images=split.rows) for split in evidence.inspect.splits} if evidence.inspect else {}
