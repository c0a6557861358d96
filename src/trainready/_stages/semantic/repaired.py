"""Scores the linear probe on the repaired copy. `recheck` calls this, once `select` has fixed each image's fate."""

import numpy as np
import pyarrow.parquet as pq

from trainready._annotations.class_map import map_classes
from trainready._engine.run import Run
from trainready._flags import UNLISTED
from trainready._stages.audit.result import AuditResult
from trainready._stages.audit.tables import to_numpy
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._stages.grouping import NO_GROUP
from trainready._stages.semantic.probe import accuracy_of, change_in, guesses_of, scored_rows
from trainready._stages.semantic.result import CopyScore, SemanticResult
from trainready._stages.semantic.space import Space, leaders_of


def score_copy(run: Run) -> CopyScore | None:
    """None unless `select` had the semantic check's results, and both the source and the copy have classes to learn."""
    if "semantic" not in run.plan.needs["select"] or not run.result("semantic", SemanticResult).probe:
        return None
    selection, space = Selection(run), Space.load(run.side_file("semantic", ".npy"))
    labels, splits, is_kept = selection["label"], selection["split"], selection["place"] >= 0
    is_evaluation = np.array([name != UNLISTED for name in run.result("select", SelectResult).splits])[splits]
    is_labelled, is_train = is_kept & (labels >= 0), splits == 0
    train = np.flatnonzero(is_labelled & is_train)
    if len(np.unique(labels[train])) < 2:
        return None
    rows = scored_rows(is_labelled, is_train, is_evaluation & ~is_train)
    column = pq.ParquetFile(run.layout.root / "semantic/images.parquet").read(["group"])["group"]
    groups = leaders_of(to_numpy(column.fill_null(NO_GROUP)))
    after = guesses_of(space, labels, train, rows, groups) == labels[rows]

    # The same split with no repair: what was dropped from train is back, and has the source's label.
    audited = pq.ParquetFile(run.layout.images_table).read(["label"])
    mapped = map_classes(run.result("audit", AuditResult).classes, run.plan.settings["class_map"])
    given = mapped.apply(to_numpy(audited["label"]))
    unrepaired = np.flatnonzero(is_train & (given >= 0) & space.has_vector())
    before = guesses_of(space, given, unrepaired, rows, groups) == labels[rows] if len(unrepaired) else None
    return CopyScore(
        repaired=accuracy_of(after, groups[rows]),
        change=None if before is None else change_in(before, after, groups[rows]),
    )
