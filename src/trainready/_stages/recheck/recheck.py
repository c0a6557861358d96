"""The `recheck` stage: applies the audit's rules to the images as the conversion stores them. It decodes nothing.

Copies are those that the audit found, so a group loses members here and never gains one.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._flags import FLAGS
from trainready._sources.labels import read_labels
from trainready._stages.annotations.result import annotations_in_copy
from trainready._stages.audit.figures import audit_splits
from trainready._stages.audit.images import Images
from trainready._stages.audit.judging import Audit, findings
from trainready._stages.audit.result import AuditResult
from trainready._stages.audit.tables import scan_path
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._stages.grouping import NO_GROUP
from trainready._stages.recheck.result import Left, RecheckResult
from trainready._stages.recheck.unfixed import unfixed
from trainready._stages.reference.result import copies_in_references
from trainready._stages.semantic.repaired import score_copy

_GROUPS = ("exact_group", "duplicate_group", "group")
_OF_LABELS_AND_COPIES = (
    "unlabelled",
    "label_out_of_range",
    "exact_duplicate",
    "near_duplicate",
    "label_conflict",
    "group_leak",
    "leak",
)
_ENDED_BY_ENCODING = (
    *("cmyk", "alpha", "palette", "high_bit_depth", "exif_rotated", "bad_exif", "animated", "wrong_extension"),
    *("extra_bands", "gps", "stops_pillow", "stops_tensorflow"),
)


class _KeptImages(Images):
    """Some of the source's images, in the splits and the order in which they are stored."""

    def __init__(self, source: Images, splits: dict[str, np.ndarray]) -> None:
        vars(self).update(vars(source))
        self._source, self.rows = source, np.concatenate(list(splits.values()))
        sizes = [len(rows) for rows in splits.values()]
        ends = np.cumsum(sizes).tolist()
        self.splits = {name: slice(end - size, end) for name, size, end in zip(splits, sizes, ends, strict=True)}
        self.columns = {name: column[self.rows] for name, column in source.columns.items()}
        self.columns["split"] = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self.pixel_sums = {name: np.zeros((2, 3)) for name in splits}

    def __len__(self) -> int:
        return len(self.rows)

    def record(self, row: int) -> dict[str, Any]:
        return self._source.record(self.rows[row])


def run(job: Job) -> RecheckResult:
    audited = job.result("audit", AuditResult)
    scans = [(part.split, scan_path(job, part.name)) for part in job.plan.parts]
    images = Images(scans, job.dataset.splits, read_labels(job.dataset), job.scratch)
    flags = _read_audit(job.layout.images_table, images)
    limits = dict(job.settings.thresholds)
    source = Audit(images, limits, audited.image_size, flags, audited.normal_flags, audited.splits)
    selection, selected = Selection(job), job.result("select", SelectResult)
    repaired = _as_converted(source, selection, selected, copies_in_references(job, len(images)))
    found, remaining = findings(source), findings(repaired)
    shown = {finding.id for finding in remaining}
    remaining += [each for each in unfixed(found, source, repaired, selection, selected) if each.id not in shown]
    # The reader keeps an image that two lists name out of train, so nothing is left of this.
    judged = {"listed_twice"}
    if any(split.kept and not split.images for split in selected.splits.values()):
        judged.add("validation_is_train")
    if annotations := annotations_in_copy(job):
        judged.update(annotations.judged)
        remaining += annotations.remaining
    return RecheckResult(
        judged=sorted({*judged, *(finding.id for finding in found)}),
        remaining=remaining,
        flags_left={name: Left(int(repaired.flags[name].sum())) for name, flag in FLAGS.items() if not flag.predicate},
        score=score_copy(job),
    )


def _read_audit(table: Path, images: Images) -> dict[str, np.ndarray]:
    """Gives which images have each flag, and adds the groups of copies to `images`."""
    with pq.ParquetFile(table) as file:
        audited = file.read(["flags", *_GROUPS], use_threads=False)
    images.columns |= {name: audited[name].fill_null(NO_GROUP).to_numpy() for name in _GROUPS}
    exact = images["exact_group"]
    images.columns["original"] = np.where(exact == NO_GROUP, np.arange(len(exact)), len(exact) + exact)
    lists = audited["flags"].combine_chunks()
    codes = pc.index_in(lists.flatten(), pa.array(FLAGS)).to_numpy(zero_copy_only=False)
    rows = pc.list_parent_indices(lists).to_numpy()
    return {name: np.bincount(rows[codes == code], minlength=len(images)) > 0 for code, name in enumerate(FLAGS)}


def _as_converted(source: Audit, selection: Selection, selected: SelectResult, is_in_reference: np.ndarray) -> Audit:
    stored = {name: selection.stored_order(number) for number, name in enumerate(selected.splits)}
    # The conversion has its own finding for a split that it emptied.
    splits = {selected.train_split: stored[selected.train_split]} | {n: rows for n, rows in stored.items() if len(rows)}
    images = _KeptImages(source.images, splits)
    images.classes, columns, rows = selected.classes, images.columns, images.rows
    columns |= {name: selection[name][rows] for name in ("label", "width", "height", "bytes")}
    for name in _GROUPS:
        sizes = np.bincount(columns[name] - NO_GROUP)
        columns[name] = np.where(sizes[columns[name] - NO_GROUP] > 1, columns[name], NO_GROUP)
    flags = {name: applies[rows] for name, applies in source.flags.items()}
    flags |= {name: rule(images, source.limits) for name in _OF_LABELS_AND_COPIES if (rule := FLAGS[name].rule)}
    keeps_its_form = ~(selection["repaired"] | selection["resized"])[rows]
    for name in _ENDED_BY_ENCODING:
        (flags if name in flags else columns)[name] &= keeps_its_form
    flags["in_reference"] = is_in_reference[rows] & (columns["split"] == 0)
    flags["gps"] &= ~selection["stripped"][rows]
    figures = audit_splits(images, flags, source.image_size)
    return Audit(images, source.limits, source.image_size, flags, source.normal, figures)
