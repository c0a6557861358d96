"""Decides each image's fate from the edits, the flags, `resplit`, `holdout` and `folds`, or raises Stop."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import class_ids
from trainready._annotations.edits import BoxEdit
from trainready._annotations.leaves import values_at
from trainready._engine.job import Job
from trainready._findings import Finding, raise_stops
from trainready._formats.edits import NEW_CLASS, Edit, read_edits
from trainready._settings.assignments import as_assignment
from trainready._sources.arrow_types import conform
from trainready._sources.reader import carried_columns
from trainready._stages.annotations.fixing import PlannedFixes
from trainready._stages.annotations.measuring import measured_rows
from trainready._stages.convert.balance import Strata
from trainready._stages.convert.costs import Classes, costly_drops
from trainready._stages.convert.cut import Cut
from trainready._stages.convert.digests import row_digests
from trainready._stages.convert.drops import Audited, apply_drops
from trainready._stages.convert.editing import Editing
from trainready._stages.convert.fates import NONE, TRAIN, Fates
from trainready._stages.convert.holdout import apply_cut, draw_folds, empty_folds, extend_cut, fold_cut
from trainready._stages.convert.overlap import validation_in_test
from trainready._stages.convert.resplit import as_in_source, labelled_splits, require_new, source_shares
from trainready._stages.convert.rows import read_chosen
from trainready._stages.convert.stages import decisions_in_key
from trainready._stages.grouping import joined
from trainready._stages.reference.result import copies_in_references


class Decided(NamedTuple):
    fates: Fates
    fixes: PlannedFixes
    is_kept_without_edits: np.ndarray
    edits_applied: int
    strata: Strata
    holdout: dict[str, float]
    """The shares that were cut, by the names of the converted splits."""
    groups: np.ndarray
    folds: np.ndarray
    findings: list[Finding]


def decide(job: Job, images: pa.Table, edges: Sequence[int], classes: Sequence[str], splits: Sequence[str]) -> Decided:
    """`edges` are where the parts begin and end among `images`."""
    settings, seed, path = job.settings, job.plan.settings["seed"], job.plan.settings["edits"]
    edits, state = read_edits(path) if path else [], job.layout.state
    job.require_state(decisions_in_key(edits, settings, seed))
    unedited, edited = (Fates(images, classes, splits, settings.class_map) for _ in range(2))
    editing = Editing(edited, edits, job.dataset.location.root, state / "edits.json")
    of_boxes = {_box_edit(edit): edit for edit in editing.of_boxes}
    fixes = PlannedFixes(job, list(of_boxes), classes)
    editing.misfits += [(of_boxes[edit], fault) for edit, fault in fixes.misfits]
    raise_stops(editing.stops())
    for each in (unedited, edited):
        each.drop_removed_classes()
    is_blank = fixes.flags["unannotated"] | fixes.is_background if fixes.flags else None
    holdout, labelled = as_in_source(settings.holdout, splits), labelled_splits(edited, is_blank)
    pooled = labelled if settings.resplit else []
    require_new(holdout, job.dataset.splits, pooled, settings.resplit)

    semantic = job.layout.root / "semantic/images.parquet" if "semantic" in job.plan.needs["select"] else None
    audited = Audited(job.layout.images_table, semantic)
    audited.newer_flags = fixes.flags | {"in_reference": copies_in_references(job, len(images))}
    audited.is_background = fixes.is_background
    may_train = np.isin(unedited.split, [TRAIN, *pooled]) | (edited.split == TRAIN)
    is_copy = (audited.groups("exact_group") != NONE) & may_train
    if (contents := fixes.contents(is_copy)) is not None:
        audited.targets = contents
    elif not classes:
        audited.targets = _other_columns(job, images, edges, is_copy)
    groups = joined(audited.groups("group"), audited.groups("copy_group"))

    @cache
    def strata_of(fates: Fates) -> Strata:
        return Strata.of_labels(fates.classes, fates.label) if classes else _strata_of_annotations(job, fixes)

    def outcome(keep: Collection[str], pooled: Sequence[int], cut: Cut | None) -> tuple[Fates, np.ndarray, Cut | None]:
        before, fates, cut = deepcopy((unedited, edited, cut), {id(images): images})
        for each, original in ((before, unedited), (fates, edited)):
            each.pool(pooled)
            apply_drops(each, audited, settings.drop, keep)
            if cut:
                # The cut is drawn before the edits, so that they move nothing in a new results folder either.
                extend_cut(cut, each, groups, strata_of(original if classes else edited))
        if cut:
            apply_cut(cut, fates, audited, keep)
        return fates, before.is_kept, cut

    def cut_anew() -> tuple[tuple[str, ...], Fates] | None:
        shares = holdout if settings.resplit else dict(sorted((source_shares(edited, labelled) | holdout).items()))
        if not 0 < sum(shares.values()) < 1:
            return None
        changes = {"seed": seed + 1} if settings.resplit else {"resplit": True, "holdout": shares}
        fates = outcome(settings.keep, labelled, Cut(state, shares, seed + settings.resplit, images, is_resplit=True))
        return tuple(as_assignment(*change) for change in changes.items()), fates[0]

    remembered = None
    if shares := holdout or ({} if settings.folds else source_shares(edited, pooled)):
        remembered = Cut(state, shares, seed, images, is_resplit=settings.resplit, are_implied=not holdout)
        holdout = remembered.shares
    fates, is_kept_without_edits, cut = outcome(settings.keep, pooled, remembered)
    count = len(fates.classes)
    kinds = [Classes(fates.classes, classes, lambda rows: np.bincount(fates.label[rows] + 1, minlength=count + 1)[1:])]
    if boxes := fixes.columns.boxes:
        kinds.append(Classes(fixes.classes, boxes.classes, fixes.boxes_by_class))
    raise_stops(costly_drops(fates, kinds, settings, lambda keep: outcome(keep, pooled, remembered)[0], cut_anew))
    folds = np.full(len(images), NONE)
    if settings.folds:
        of_folds = fold_cut(state, settings.folds, seed, images)
        folds = draw_folds(of_folds, fates, groups, strata_of(edited))
        raise_stops(empty_folds(folds, settings.folds, splits[TRAIN]))
        of_folds.remember()
    if cut:
        cut.remember()
    strata = strata_of(edited) if cut else Strata.of_labels(fates.classes, fates.label)
    overlaps = validation_in_test(fates, audited, labelled, None if settings.resplit else cut_anew)
    return Decided(fates, fixes, is_kept_without_edits, editing.applied, strata, holdout, groups, folds, overlaps)


def _strata_of_annotations(job: Job, fixes: PlannedFixes) -> Strata:
    """The classes of the boxes, and then the tags."""
    names, entries = list(fixes.classes), [fixes.box_classes()]
    if (columns := fixes.columns).tags and columns.tag_classes:
        for run in measured_rows(job):
            tags = values_at(run.rows.table, columns.tags)
            ids = class_ids(tags.values, columns.tag_classes)
            is_known = (ids >= 0) & (ids < len(columns.tag_classes))
            entries.append(np.stack([run.first + tags.rows, len(names) + ids])[:, is_known])
        names += columns.tag_classes
    rows, classes = np.hstack(entries).astype(np.int64)
    return Strata.of(names, rows, classes, len(fixes.marks))


def _box_edit(edit: Edit) -> BoxEdit:
    is_new = edit.value.lower().startswith(NEW_CLASS)
    return BoxEdit(edit.id, edit.action, edit.box, edit.value[len(NEW_CLASS) * is_new :].strip(), is_new)


def _other_columns(job: Job, images: pa.Table, edges: Sequence[int], is_chosen: np.ndarray) -> np.ndarray:
    """Their digests, for the chosen images. Without labels they are all that a row teaches, as a question is."""
    digests, schema = np.zeros(len(images), np.uint64), carried_columns(job.dataset).schema
    for part, start, end in zip(job.plan.parts, edges, edges[1:], strict=False) if len(schema) else ():
        if len(rows := start + np.flatnonzero(is_chosen[start:end])):
            batches = read_chosen(job.load_part(part.name), images["id"].take(rows).to_pylist(), other_columns=True)
            tables = (conform(other, schema, len(samples)) for samples, other in batches)
            digests[rows] = np.concatenate([row_digests(table.columns, len(table)) for table in tables])
    return digests
