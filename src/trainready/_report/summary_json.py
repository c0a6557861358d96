"""Fills in summary.json."""

import hashlib

from trainready._report.evidence import Evidence
from trainready._report.gathering import gather_findings
from trainready._report.next_command import next_command
from trainready._report.schema import InputFile, Inputs, Provenance, SplitCounts, StageRecord, Summary
from trainready._report.sections.semantic import baseline_of
from trainready._report.training import training_task
from trainready._report.verdict import judge_repaired, judge_source
from trainready._sources.model import Dataset
from trainready._stages.annotations.result import annotations_in_copy, annotations_of
from trainready._stages.batching.result import RecommendResult


def summarize(evidence: Evidence) -> Summary:
    splits, annotated = _splits(evidence), annotations_of(evidence.run)
    if annotated and "boxes" in annotated.kinds:
        for name in splits.keys() & annotated.splits.keys():
            splits[name].boxes = annotated.splits[name].boxes
    findings, left = gather_findings(evidence)
    judgement = judge_source(evidence, findings)
    repaired = None if left is None else judge_repaired(evidence, findings, left, splits)
    objects = (evidence.published and annotations_in_copy(evidence.run)) or annotated
    audit, plan = evidence.audit, evidence.run.plan
    advice = evidence.outcomes["recommend"].result(RecommendResult)
    following = next_command(evidence, findings)
    return Summary(
        verdict=judgement.verdict,
        headline=judgement.headline,
        explanation=judgement.explanation,
        repaired_verdict=repaired.verdict if repaired else None,
        repaired_headline=repaired.headline if repaired else "",
        repaired_explanation=repaired.explanation if repaired else "",
        repaired_findings=left or [],
        how_read=evidence.inspect.how_read if evidence.inspect else "",
        audited=audit is not None,
        synthetic=plan.synthetic,
        findings=findings,
        task=training_task(evidence),
        classes=evidence.classes,
        annotations=annotated.kinds if annotated else [],
        object_classes=objects.object_classes if objects else [],
        splits=splits,
        converted=list(evidence.published),
        next_command=following.command if following else "",
        baseline=baseline_of(evidence),
        pixel_mean=audit.pixel_mean if audit else None,
        pixel_std=audit.pixel_std if audit else None,
        recommended=advice.recommended.model_dump() if advice else None,
        stages={
            name: StageRecord(
                state=outcome.state,
                key=plan.keys.get(name),
                seconds=outcome.seconds,
                peak_memory_mb=outcome.peak_memory_mb,
            )
            for name, outcome in evidence.outcomes.items()
        },
        provenance=_provenance(evidence),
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


def _provenance(evidence: Evidence) -> Provenance:
    plan = evidence.run.plan
    return Provenance(
        version=plan.version,
        settings=plan.settings,
        seeds={name: value for name, value in plan.settings.items() if name.split("_")[-1] == "seed"},
        inputs=_inputs(evidence.dataset) if evidence.dataset else None,
        packages=dict(sorted(plan.packages.items())),
    )


def _inputs(dataset: Dataset) -> Inputs:
    # No path and no time goes in, so that a copy of the data has the same fingerprint.
    digest = hashlib.sha256()
    for file in dataset.files:
        digest.update(f"{file.name}\0{file.split}\0{file.size}\0{file.fingerprint}\0".encode(errors="replace"))
    # A file that a column divides is listed once for each of its splits.
    sizes = {} if dataset.files.are_images else {file.name: file.size for file in dataset.files}
    return Inputs(
        source=dataset.source,
        subset=dataset.subset,
        revision=dataset.revision,
        fingerprint=digest.hexdigest()[:32],
        file_count=len(sizes or dataset.files),
        bytes=sum(sizes.values()) or dataset.files.total_bytes,
        files=[
            InputFile(name=file.name, split=file.split, bytes=file.size, fingerprint=file.fingerprint)
            for file in dataset.files
            if file.fingerprint
        ],
    )
