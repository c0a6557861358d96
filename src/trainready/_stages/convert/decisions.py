"""Decides each image's fate from the edits, the flags and `holdout`, or raises Stop."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.edits import BoxEdit
from trainready._engine.job import Job
from trainready._findings import raise_stops
from trainready._formats.edits import NEW_CLASS, Edit, read_edits
from trainready._sources.arrow_types import conform
from trainready._sources.reader import carried_columns
from trainready._stages.annotations.fixing import PlannedFixes, plan_fixes
from trainready._stages.convert.costs import Classes, costly_drops
from trainready._stages.convert.cut import Cut
from trainready._stages.convert.digests import row_digests
from trainready._stages.convert.drops import Audited, apply_drops
from trainready._stages.convert.editing import Editing
from trainready._stages.convert.fates import NONE, TRAIN, Fates
from trainready._stages.convert.holdout import Strata, apply_cut, extend_cut
from trainready._stages.convert.named_groups import joined, named_groups
from trainready._stages.convert.rows import read_chosen
from trainready._stages.convert.stages import decisions_in_key
from trainready._stages.reference.result import copies_in_references


class Decided(NamedTuple):
    fates: Fates
    fixes: PlannedFixes
    is_kept_without_edits: np.ndarray
    edits_applied: int
    strata: Strata
    grouped_by: list[str]
    """What the images that a holdout keeps together share, besides being copies."""


def decide(job: Job, images: pa.Table, edges: Sequence[int], classes: Sequence[str], splits: Sequence[str]) -> Decided:
    """`edges` are where the parts begin and end among `images`."""
    settings, seed, path = job.settings, job.plan.settings["seed"], job.plan.settings["edits"]
    edits = read_edits(path) if path else []
    job.require_state(decisions_in_key(edits, settings.holdout, seed))
    unedited, edited = (Fates(images, classes, splits, settings.class_map) for _ in range(2))
    editing = Editing(edited, edits, job.dataset.location.root, job.layout.state / "edits.json")
    of_boxes = {_box_edit(edit): edit for edit in editing.of_boxes}
    fixes = plan_fixes(job, list(of_boxes), classes)
    editing.misfits += [(of_boxes[edit], fault) for edit, fault in fixes.misfits]
    raise_stops(editing.stops())
    for each in (unedited, edited):
        each.drop_removed_classes()

    semantic = job.layout.root / "semantic/images.parquet" if "semantic" in job.plan.needs["select"] else None
    audited = Audited(job.layout.images_table, semantic)
    audited.newer_flags = fixes.flags | {"in_reference": copies_in_references(job, len(images))}
    audited.is_background = fixes.is_background
    is_copy = (audited.groups("exact_group") != NONE) & ((edited.split == TRAIN) | (unedited.split == TRAIN))
    if (contents := fixes.contents(is_copy)) is not None:
        audited.targets = contents
    elif not classes:
        audited.targets = _other_columns(job, images, edges, is_copy)
    unedited_strata, strata = (Strata(each.classes, each.label) for each in (unedited, edited))
    if settings.holdout and fixes.classes and not classes:
        strata = unedited_strata = Strata(fixes.classes, fixes.rarest_classes())
    remembered = Cut(job.layout.state, settings.holdout, seed, images) if settings.holdout else None
    named = named_groups(job.dataset, images) if settings.holdout else {}
    together = joined(audited.groups("copy_group"), *named.values()) if named else audited.groups("copy_group")

    def outcome(keep: Collection[str]) -> tuple[Fates, np.ndarray, Cut | None]:
        before, fates, cut = deepcopy((unedited, edited, remembered), {id(images): images})
        for each, its_strata in ((before, unedited_strata), (fates, strata)):
            apply_drops(each, audited, settings.drop, keep)
            if cut:
                # The cut is drawn before the edits, so that they move nothing in a new results folder either.
                extend_cut(cut, each, together, its_strata)
        if cut:
            apply_cut(cut, fates, audited, keep)
        return fates, before.is_kept, cut

    fates, is_kept_without_edits, cut = outcome(settings.keep)
    count = len(fates.classes)
    kinds = [Classes(fates.classes, classes, lambda rows: np.bincount(fates.label[rows] + 1, minlength=count + 1)[1:])]
    if boxes := fixes.columns.boxes:
        kinds.append(Classes(fixes.classes, boxes.classes, fixes.boxes_by_class))
    raise_stops(costly_drops(fates, kinds, settings, lambda keep: outcome(keep)[0]))
    if cut:
        cut.remember()
    return Decided(fates, fixes, is_kept_without_edits, editing.applied, strata, list(named))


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
