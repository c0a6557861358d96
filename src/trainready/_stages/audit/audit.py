"""The `audit` stage: turn the scan's numbers into flags, groups of copies and findings, and write their tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._models.spec import DEFAULTS
from trainready._pixels.judging import pixel_findings, pixel_summary
from trainready._pixels.tally import merged
from trainready._sources.labels import read_labels
from trainready._stages.annotations.result import annotation_flags, upright_boxes
from trainready._stages.audit.backgrounds import NO_BOXES
from trainready._stages.audit.closeups import ImageReader, reader_of
from trainready._stages.audit.duplicates import Copies, find_copies, first_equal
from trainready._stages.audit.examples import review_queues, summarize_copies, worst_cases
from trainready._stages.audit.groups import Found, find_groups
from trainready._stages.audit.images import Images
from trainready._stages.audit.judging import Audit, findings, set_flags
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.result import AuditResult, ScanResult
from trainready._stages.audit.tables import IMAGES_SCHEMA, PAIRS_SCHEMA, SCAN_SCHEMA, image_ids, scan_path, to_numpy
from trainready._stages.audit.workers import reuse_freed_memory
from trainready._stages.grouping import NO_GROUP, joined
from trainready._stages.review import Queues, store_review
from trainready.progress import Progress

_GROUP_ROWS = 1 << 16


def run(job: Job) -> AuditResult:
    reuse_freed_memory()
    folder = job.scratch / "audit"
    folder.mkdir()
    with WorkerPool(job.threads, with_processes=True) as pool, Progress(3, "audit", "steps", job.console) as progress:
        scans = [(part.split, scan_path(job, part.name)) for part in job.plan.parts]
        images = Images(scans, job.dataset.splits, read_labels(job.dataset), job.scratch)
        for name, rows in annotation_flags(job).items():
            images.mark(name, rows)
        if job.is_on("reference"):
            matches = pq.ParquetFile(job.side_file("reference", ".parquet")).read(["position"])
            images.mark("in_reference", to_numpy(matches["position"]))
        progress.advance()
        limits, read = dict(job.settings.thresholds), reader_of(job.dataset, images.ids)
        boxes, image_size = upright_boxes(job), job.settings.image_size or DEFAULTS["classification"].image_size
        found, of_groups = find_groups(job.dataset, images, boxes, job.settings.group)
        result, queues = audit_images(images, limits, image_size, folder, pool, read, boxes, found)
        result.findings += of_groups
        kinds = merged(kind for part in job.plan.parts for kind in job.result("scan", ScanResult, part.name).kinds)
        result.findings += pixel_findings(kinds, int(images["valid"].sum()), job.settings)
        result.pixels = pixel_summary(kinds, job.dataset.location.rendering)
        progress.advance()
        job.publish(folder, job.layout.images_table.parent)
        galleries = [*result.examples.values(), *(group.members for group in result.duplicates.examples)]
        examples = [example for gallery in galleries for example in gallery if example.width]
        thumbnails = store_review(job, queues, also=[example.id for example in examples], browse=True)
        for example in examples:
            example.thumbnail = thumbnails.get(example.id)
        progress.advance()
    for finding in result.findings:
        print(f"{finding.severity}: {finding.message}")
    return result


def audit_images(
    images: Images,
    limits: dict[str, float],
    image_size: int,
    folder: Path,
    pool: WorkerPool,
    read: ImageReader | None = None,
    boxes: np.ndarray = NO_BOXES,
    found: Sequence[Found] = (),
) -> tuple[AuditResult, Queues]:
    """Judge scanned images by these thresholds, and write images.parquet and pairs.parquet in `folder`."""
    hashes = images.columns.pop("pixel_hash")
    copies = find_copies(images.sketches, hashes, images["valid"], limits["near_duplicate"], pool, read, boxes)
    del hashes
    images.columns |= {"original": copies.original, "exact_group": copies.exact_group, "duplicate_group": copies.group}
    images.columns["group"] = joined(copies.group, *(each.groups for each in found))
    audit = set_flags(images, limits, image_size)
    writing = pool.submit(_write_images, audit, folder / "images.parquet")
    _write_pairs(images, copies, folder / "pairs.parquet")
    result = AuditResult(
        findings=findings(audit),
        images=len(images),
        classes=images.classes,
        has_labels=bool((images["label"] != -1).any()),
        train_split=images.train,
        image_size=image_size,
        splits=audit.splits,
        pixel_mean=audit.splits[0].pixel_mean,
        pixel_std=audit.splits[0].pixel_std,
        needs_repair=int(images["needs_repair"].sum()),
        stops_pillow=int(images["stops_pillow"].sum()),
        stops_tensorflow=int(images["stops_tensorflow"].sum()),
        normal_flags=audit.normal,
        examples=worst_cases(audit),
        duplicates=summarize_copies(audit, copies),
        groupings=[each.summary for each in found],
    )
    writing.result()
    return result, review_queues(audit, copies, found)


def _write_images(audit: Audit, path: Path) -> None:
    images, has_class = audit.images, audit.images["has_class"]
    splits, classes, names = (
        pa.array(list(texts), pa.string()) for texts in (images.splits, images.classes, audit.flags)
    )
    copied = [field.name for field in IMAGES_SCHEMA if field.name in SCAN_SCHEMA.names]
    measures = [name for name in copied if pa.types.is_floating(SCAN_SCHEMA.field(name).type)]
    waiting: list[pa.Table] = []
    with pq.ParquetWriter(path, IMAGES_SCHEMA, compression="zstd", use_dictionary=False) as writer:
        for rows, table in images.stream([*copied, "item", "byte_hash"]):
            applies = np.stack([flag[rows] for flag in audit.flags.values()], axis=1)
            offsets = np.concatenate([[0], applies.sum(axis=1).cumsum()]).astype(np.int32)
            digits = np.frombuffer(to_numpy(table["byte_hash"]).tobytes().hex().encode(), "S32")
            columns = {
                "id": image_ids(table),
                "split": splits.take(images["split"][rows]),
                "label": pa.array(images["label"][rows]),
                "class": classes.take(pa.array(images["label"][rows], mask=~has_class[rows])),
                "content_hash": pa.array(digits, mask=images["bytes"][rows] == 0).cast(pa.string()),
                "flags": pa.ListArray.from_arrays(offsets, names.take(np.nonzero(applies)[1])),
                **{name: pa.array(images[name][rows], mask=~images["valid"][rows]) for name in measures},
                **{
                    name: pa.array(images[name][rows], pa.int64(), mask=images[name][rows] == NO_GROUP)
                    for name in ("duplicate_group", "exact_group", "group")
                },
            }
            arrays = [columns[name] if name in columns else table[name] for name in IMAGES_SCHEMA.names]
            waiting.append(pa.Table.from_arrays(arrays, schema=IMAGES_SCHEMA))
            if sum(map(len, waiting)) >= _GROUP_ROWS or rows.stop == len(images):
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()


def _write_pairs(images: Images, copies: Copies, path: Path) -> None:
    """An exact copy is paired with the first image of its bytes, or else of its pixels, and not with all others."""
    near, members = copies.near_pairs, np.flatnonzero(copies.exact_group != NO_GROUP)
    same_bytes = members[first_equal(to_numpy(images.take(members, ["byte_hash"])["byte_hash"]))]
    is_later = copies.original[members] != members
    exact, same_bytes = members[is_later], same_bytes[is_later]
    by_bytes = same_bytes != exact
    first = np.concatenate([np.where(by_bytes, same_bytes, copies.original[exact]), near.first], dtype=np.int32)
    second = np.concatenate([exact, near.second], dtype=np.int32)
    kinds = np.concatenate([np.where(by_bytes, 0, 1), np.full(len(near.first), 2)], dtype=np.int8)
    similarity = np.concatenate([np.ones(len(exact), np.float32), near.similarity])
    changes = [
        np.concatenate([np.zeros(len(exact), each.dtype), each]) for each in (near.mirrored, near.cropped, near.rotated)
    ]
    grouped = np.flatnonzero(copies.group != NO_GROUP)
    ids = image_ids(images.take(grouped, ["file", "row", "item"]))
    order = np.lexsort((second, first, copies.group[first]))
    with pq.ParquetWriter(path, PAIRS_SCHEMA, compression="zstd") as writer:
        for pairs in np.split(order, range(_GROUP_ROWS, len(order), _GROUP_ROWS)):
            arrays = [
                *(ids.take(np.searchsorted(grouped, end[pairs])) for end in (first, second)),
                pa.array(["bytes", "pixels", "near"]).take(kinds[pairs]),
                similarity[pairs],
                *(change[pairs] for change in changes[:2]),
                copies.group[first[pairs]].astype(np.int64),
                changes[2][pairs],
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=PAIRS_SCHEMA))
