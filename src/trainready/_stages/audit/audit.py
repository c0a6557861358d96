"""The `audit` stage: turn the scan's numbers into flags, groups of copies and findings."""

from trainready._engine.job import Job
from trainready._stages.audit import dataset_checks, image_checks
from trainready._stages.audit.duplicates import find_copies
from trainready._stages.audit.evidence import Evidence
from trainready._stages.audit.examples import add_thumbnails, summarize_copies, worst_cases
from trainready._stages.audit.figures import audit_splits
from trainready._stages.audit.flagging import normal_flags, set_flags
from trainready._stages.audit.heap import reuse_freed_memory
from trainready._stages.audit.images import load_images
from trainready._stages.audit.neighbours import worker_pool
from trainready._stages.audit.outputs import write_images, write_pairs
from trainready._stages.audit.result import AuditResult
from trainready.progress import Progress

CHECKS = (
    dataset_checks.empty_splits,
    image_checks.unreadable,
    image_checks.labels_out_of_range,
    image_checks.leaks,
    image_checks.stock_decoders,
    image_checks.duplicates,
    dataset_checks.sorted_by_label,
    dataset_checks.absent_classes,
    dataset_checks.class_imbalance,
    dataset_checks.splits_differ,
    image_checks.unlabelled,
    image_checks.flagged,
    dataset_checks.enlarged,
)
"""In order of harm. Each takes the evidence and yields findings."""


def run(job: Job) -> AuditResult:
    reuse_freed_memory()
    thresholds, image_size = job.settings.thresholds, job.settings.image_size
    with worker_pool(job.threads) as pool, Progress(4, "audit", "steps", job.console) as progress:
        images = load_images(job)
        progress.advance()
        copies = find_copies(images.pictures(), images["pixel_hash"], images.sound, thresholds.near_duplicate, pool)
        progress.advance()
        flags = set_flags(images, copies, thresholds)
        normal, splits = normal_flags(images, flags, thresholds), audit_splits(images, flags, image_size)
        evidence = Evidence(images, copies, flags, normal, splits, thresholds, image_size)
        folder = job.scratch / "audit"
        folder.mkdir()
        writing = [
            pool.submit(write_images, evidence, folder / job.layout.images_table.name),
            pool.submit(write_pairs, evidence, folder / "pairs.parquet"),
        ]
        findings = [finding for check in CHECKS for finding in check(evidence)]
        examples, duplicates = worst_cases(evidence), summarize_copies(evidence)
        progress.advance()
        galleries = [*examples.values(), *(group.members for group in duplicates.examples)]
        add_thumbnails(job.dataset, [example for gallery in galleries for example in gallery], pool)
        for written in writing:
            written.result()
        progress.advance()
    job.publish(folder, job.layout.images_table.parent)
    for finding in findings:
        print(f"{finding.severity}: {finding.message}")
    return AuditResult(
        findings=findings,
        images=len(images),
        classes=images.classes,
        has_labels=bool((images.labels != -1).any()),
        train_split=images.train,
        image_size=image_size,
        splits=splits,
        pixel_mean=splits[0].pixel_mean,
        pixel_std=splits[0].pixel_std,
        needs_repair=int(images["needs_repair"].sum()),
        stops_pillow=int(images["stops_pillow"].sum()),
        stops_tensorflow=int(images["stops_tensorflow"].sum()),
        normal_flags=normal,
        examples=examples,
        duplicates=duplicates,
    )
