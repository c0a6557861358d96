"""The `reference` stage: the audit's search for copies, between the dataset and the `reference` datasets."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._engine.references import Reference, load_references
from trainready._findings import Finding
from trainready._stages.audit.closeups import ImageBatch, reader_of
from trainready._stages.audit.duplicates import find_copies
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.sketches import SKETCH_COLUMNS, Sketches, sketches_in
from trainready._stages.audit.tables import image_ids, to_numpy
from trainready._stages.grouping import NO_GROUP
from trainready._stages.reference.result import Overlap, ReferenceResult
from trainready._stages.review import thumbnails
from trainready._stages.semantic.result import Shown
from trainready._text.phrases import counted

_SHOWN_PAIRS = 8
_MATCHES_SCHEMA = pa.schema(
    [("position", pa.int64()), ("id", pa.string()), ("reference", pa.string()), ("reference_id", pa.string())],
    metadata={"trainready_format_version": "1"},
)
"""`position` is the train image's row in the audit's table."""


def run(job: Job) -> ReferenceResult:
    references, train = load_references(job), job.dataset.train_split
    ours = [job.side_file("scan", ".parquet", part.name) for part in job.plan.parts]
    in_train = _rows_in([path for path, part in zip(ours, job.plan.parts, strict=True) if part.split == train])
    scans = [ours, *(_scans_of(job, reference) for reference in references)]
    ends = np.cumsum([_rows_in(paths) for paths in scans])
    sketches, hashes, is_valid = Sketches(ends[-1], job.scratch), np.empty(ends[-1], "V16"), np.empty(ends[-1], bool)
    for rows, scanned in _stream(
        [path for paths in scans for path in paths], [*SKETCH_COLUMNS, "status", "pixel_hash"]
    ):
        hashes[rows], is_valid[rows] = to_numpy(scanned["pixel_hash"]), to_numpy(pc.equal(scanned["status"], "ok"))
        sketches.append(sketches_in(scanned))

    def read(rows: np.ndarray) -> Iterator[ImageBatch]:
        datasets = [job.dataset, *(reference.dataset for reference in references)]
        for dataset, paths, start, end in zip(datasets, scans, [0, *ends[:-1]], ends, strict=True):
            if len(own := rows[(rows >= start) & (rows < end)]):
                ids = _ids(paths, own - start).to_pylist()
                yield from reader_of(dataset, lambda _: ids)(own)  # noqa: B023

    threshold = dict(job.settings.thresholds)["near_duplicate"]
    with WorkerPool(job.threads, with_processes=True) as pool:
        group = find_copies(sketches, hashes, is_valid, threshold, pool, read).group

    np.save(job.output(".npy"), np.isin(group[: ends[0]], group[ends[0] :]) & (group[: ends[0]] != NO_GROUP))

    findings: list[Finding] = []
    tables, overlaps, examples = [], [], []
    for reference, paths, start, end in zip(references, scans[1:], ends, ends[1:], strict=False):
        groups, firsts = np.unique(group[start:end], return_index=True)
        matched = np.flatnonzero(np.isin(group[:in_train], groups[groups != NO_GROUP]))
        copies, source = firsts[np.searchsorted(groups, group[matched])], reference.dataset.source
        ids = _ids(ours, matched)
        tables.append(pa.table([matched, ids, pa.repeat(source, len(ids)), _ids(paths, copies)], _MATCHES_SCHEMA))
        unreadable = int((~is_valid[start:end]).sum())
        overlaps.append(Overlap(source=source, images=end - start, unreadable=unreadable, train_images=len(matched)))
        findings += _unread(reference, unreadable)
        shown = ids[:_SHOWN_PAIRS].to_pylist()
        pictures = thumbnails(job.dataset, shown, job.threads)
        partners = pictures_in_references(job, start - ends[0] + copies[:_SHOWN_PAIRS])
        examples += [
            [Shown(id=image, split=train, class_name=None, thumbnail=pictures.get(image)), partner]
            for image, partner in zip(shown, partners, strict=True)
        ]
    pq.write_table(pa.concat_tables(tables), job.output(".parquet"), compression="zstd")
    return ReferenceResult(findings=findings, references=overlaps, examples=examples)


def pictures_in_references(job: Job, rows: np.ndarray) -> list[Shown]:
    """The images at these rows, which count through the scan tables of all the references."""
    pictures, start = {}, 0
    for reference in load_references(job):
        scans, name = _scans_of(job, reference), Path(reference.dataset.source).name
        end = start + _rows_in(scans)
        its = rows[(rows >= start) & (rows < end)]
        ids = _ids(scans, its - start).to_pylist()
        made = thumbnails(reference.dataset, ids, job.threads)
        for row, image in zip(its.tolist(), ids, strict=True):
            pictures[row] = Shown(id=image, split="reference", class_name=None, note=name, thumbnail=made.get(image))
        start = end
    return [pictures[row] for row in rows.tolist()]


def _unread(reference: Reference, unreadable: int) -> Iterator[Finding]:
    """What of a reference was not compared, so that finding no overlap is not taken for more than it is."""
    notes = [note for note in reference.dataset.notes if note.id == "unread_files"]
    causes = [f"{counted(unreadable, 'image')} can't be read."] * bool(unreadable) + [note.message for note in notes]
    if causes:
        yield Finding(
            "reference_unread",
            "warn",
            unreadable + sum(note.count for note in notes),
            f"Train was not compared with all of the reference {reference.dataset.source}. {' '.join(causes)}",
            "Audit the reference itself, as `data`, to see what is wrong with it.",
        )


def _scans_of(job: Job, reference: Reference) -> list[Path]:
    return [job.side_file("scan_reference", ".parquet", part) for part in reference.parts]


def _rows_in(scans: Sequence[Path]) -> int:
    return sum(pq.read_metadata(path).num_rows for path in scans)


def _stream(scans: Sequence[Path], columns: list[str]) -> Iterator[tuple[slice, pa.Table]]:
    start = 0
    for path in scans:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                scanned = file.read_row_group(group, columns, use_threads=False)
                yield slice(start, start + len(scanned)), scanned
                start += len(scanned)


def _ids(scans: Sequence[Path], rows: np.ndarray) -> pa.ChunkedArray:
    """The ids at these rows of the tables, in the rows' order."""
    distinct, places = np.unique(rows, return_inverse=True)
    found = [
        image_ids(scanned.take(distinct[slice(*np.searchsorted(distinct, [some.start, some.stop]))] - some.start))
        for some, scanned in _stream(scans, ["file", "row", "item"])
    ]
    return pa.chunked_array([chunk for ids in found for chunk in ids.chunks], pa.string()).take(places)
