"""The `semantic` stage: judge the stored embeddings, write the table, and keep pictures of the worst cases."""

from collections.abc import Sequence

import numpy as np

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._stages.annotations.result import upright_boxes
from trainready._stages.audit.closeups import reader_of
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.result import AuditResult
from trainready._stages.reference.reference import pictures_in_references
from trainready._stages.review import Pick, store_review
from trainready._stages.semantic.cases import ShownFinding, make_cases
from trainready._stages.semantic.embedded import Embedded
from trainready._stages.semantic.picture_map import store_map
from trainready._stages.semantic.result import EmbedResult, LabelCheck, SemanticResult, Shortcut, Shown
from trainready._stages.semantic.space import NONE
from trainready._stages.semantic.stages import finds_groups
from trainready._stages.semantic.suspicions import Suspicions, find_suspicions, write_table
from trainready._stages.semantic.weights import encoder_title
from trainready.progress import Progress

_SHOWN_IMAGES = 16
_MOST_LISTED = 100
_FOR_REVIEW = (
    "likely_leak",
    "likely_in_reference",
    "suspect_label",
    "encoder_too_weak",
    "ranked_labels",
    "outlier",
    "likely_copy",
)
"""The findings whose images a person can judge one by one."""


def run(job: Job) -> SemanticResult:
    parts = [
        (scan, embed, part.name)
        for scan, embed in (("scan", "embed"), ("scan_reference", "embed_reference"))
        for part in job.plan.jobs.get(embed, ())
    ]
    if len({job.result(embed, EmbedResult, part).identity for _, embed, part in parts}) > 1:
        raise TrainreadyError(
            "The encoder's weights have changed since some parts were embedded. Run again with `--forcerun semantic`."
        )
    files = [(job.side_file(scan, ".parquet", part), job.side_file(embed, ".npy", part)) for scan, embed, part in parts]
    encoder, folder = encoder_title(job.settings.encoder), job.scratch / "semantic"
    folder.mkdir()
    with WorkerPool(job.threads) as pool, Progress(3, "semantic", "steps", job.console) as progress:
        classes = job.result("audit", AuditResult).classes
        images = Embedded(job.layout.images_table, job.dataset.splits, classes, files, job.scratch)
        progress.advance()
        read = reader_of(job.dataset, lambda rows: images.ids(rows).to_pylist())
        found = find_suspicions(images, pool, read, upright_boxes(job), finds_groups(job.settings))
        progress.advance()
        write_table(found, folder / "images.parquet")
        cases = make_cases(found, encoder)
        examples = _examples(job, found, cases)
        if found.space:
            found.space.save(job.output(".npy"), images.count)
            store_map(job, found.space)
        progress.advance()
    job.publish(folder, job.layout.root / "semantic")
    for case in cases:
        print(f"{case.finding.severity}: {case.finding.message}")
    labels = found.labels
    return SemanticResult(
        findings=[case.finding for case in cases],
        encoder=encoder,
        images=int(images.is_valid[: images.count].sum()),
        labelled=int((images.labels != NONE).sum()),
        flags={name: int(has.sum()) for name, has in found.flags().items() if has.any()},
        labels=LabelCheck(
            judged=(labels.guess != NONE).sum(),
            agreement=labels.agreement,
            is_reliable=labels.is_reliable,
            precision=labels.precision,
        )
        if labels
        else None,
        probe=found.probe,
        drift={name: drift.area for name, drift in found.drifts.items()},
        shortcuts=[
            Shortcut(
                feature=name,
                accuracy=each.accuracy,
                chance=each.chance,
                classes=[classes[label] for label in each.classes[:_MOST_LISTED]],
            )
            for name, each in found.shortcuts.items()
        ],
        examples=examples,
    )


def _examples(job: Job, found: Suspicions, cases: Sequence[ShownFinding]) -> dict[str, list[list[Shown]]]:
    """The first few pictures of each case. The rest of those that can be judged go to the review page."""
    images = found.images
    chosen = {
        case.finding.id: case.pictures[: max(_SHOWN_IMAGES // len(case.pictures[0]), 4)]
        for case in cases
        if case.pictures
    }
    rows = np.unique(np.array([pick.row for sets in chosen.values() for picks in sets for pick in picks], np.int64))
    ids = dict(zip(rows.tolist(), images.ids(rows).to_pylist(), strict=True))
    queues = {case.finding.id: case.pictures for case in cases if case.finding.id in _FOR_REVIEW}
    thumbnails = store_review(job, queues, ids.values())

    def shown(pick: Pick) -> Shown:
        label, image = images.labels[pick.row], ids[pick.row]
        return Shown(
            id=image,
            split=images.split_names[images.splits[pick.row]],
            class_name=None if label == NONE else images.classes[label],
            note=f"looks like {pick.suggestion}" if pick.suggestion else pick.note,
            thumbnail=thumbnails.get(image),
        )

    examples = {name: [[shown(pick) for pick in picks] for picks in sets] for name, sets in chosen.items()}
    if sets := chosen.get("likely_in_reference"):
        pairs = found.reference_pairs
        closest = [
            np.where(pairs.first == images.leaders[picks[0].row], pairs.distance, np.inf).argmin() for picks in sets
        ]
        partners = pictures_in_references(job, pairs.second[closest] - images.count)
        for pair, partner in zip(examples["likely_in_reference"], partners, strict=True):
            pair.append(partner)
    return examples
