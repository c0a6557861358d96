"""What the training job reads: the repaired copy or, where there is none, the source's images that it would hold."""

import io
import json
from typing import NamedTuple

import numpy as np

from trainready._engine.job import Job
from trainready._formats.edits import BOX_ACTIONS, read_edits
from trainready._models.kept_rows import KeptSplit, write_kept_rows
from trainready._models.spec import Task, has_targets
from trainready._sources.parts import stamp
from trainready._sources.reader import whole_split
from trainready._sources.splits import canonical
from trainready._stages.annotations.result import annotations_of
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._stages.memory.task import source_settings
from trainready._system.files import write_if_changed

KEPT_ROWS = "kept_images.npz"


class JobData(NamedTuple):
    path: str
    train: str
    validation: str | None
    fold: int | None
    """Set where there are folds, and no validation split."""


class NeedsCopy(Exception):
    """The source can't be read as the conversion would write it. The message says why."""


def job_data(job: Job, task: Task) -> JobData:
    selected = job.result("select", SelectResult)
    train, validation = selected.train_split, _validation_split(job, selected, task)
    if job.is_on("assemble"):
        return JobData(str(job.layout.clean), train, validation, None if validation or not selected.folds else 0)
    _write_kept_rows(job, selected, task, [train, *filter(None, [validation])])
    return JobData(str(job.layout.root / "job" / KEPT_ROWS), train, validation, None)


def _validation_split(job: Job, selected: SelectResult, task: Task) -> str | None:
    """Never the test split: choosing the best checkpoint by it would spoil its score."""
    annotated = annotations_of(job)
    for name, split in selected.splits.items():
        if name == selected.train_split or canonical(name) != "validation":
            continue
        found = annotated.splits.get(name) if annotated else None
        count = (found.boxes if task == "detection" else found.masks) if found else 0
        if (split.moved_in or count) and split.kept if has_targets(task) else split.kept > split.unlabelled:
            return name
    return None


def _write_kept_rows(job: Job, selected: SelectResult, task: Task, names: list[str]) -> None:
    edits = read_edits(path) if (path := job.plan.settings["edits"]) else []
    if task == "detection" and any(edit.action in BOX_ACTIONS for edit in edits):
        raise NeedsCopy("the edits change boxes")
    if selected.folds:
        raise NeedsCopy("only a copy has folds")
    selection, order = Selection(job), list(selected.splits)
    # The selection has a row for each of the source's, split after split.
    starts = np.cumsum([0, *(split.images for split in selected.splits.values())])
    splits = {}
    for name in names:
        rows = np.sort(selection.stored_order(order.index(name)))
        [source, *others] = np.unique(np.searchsorted(starts, rows, "right") - 1).tolist()
        if others:
            raise NeedsCopy(f"{name} has images from several of the source's splits")
        state = stamp(whole_split(job.dataset, order[source]))
        splits[name] = KeptSplit(order[source], state, rows - starts[source], selection["label"][rows])
    data = json.loads(job.dataset.source) if job.dataset.is_joined else job.dataset.source
    write_kept_rows(content := io.BytesIO(), data, *source_settings(job), selected.classes, splits)
    (folder := job.layout.root / "job").mkdir(exist_ok=True)
    write_if_changed(folder / KEPT_ROWS, content.getvalue())
