"""The `boxes` stage: judges boxes and masks by the stored patch features, or boxes by a user's predictions."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._annotations.columns import AnnotationColumns
from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._findings import Finding
from trainready._stages.annotations.result import annotations_of
from trainready._stages.boxes import wording
from trainready._stages.boxes.annotated import Annotated, read_annotated, read_images
from trainready._stages.boxes.grids import StoredGrids
from trainready._stages.boxes.placement import Fit, find_misplaced, fit_to, is_mispaired
from trainready._stages.boxes.predictions import read_predictions
from trainready._stages.boxes.result import LEAST_IMAGES, SUSPECT_MASK, BoxesResult, PatchesResult, PlacementResult
from trainready._stages.boxes.suspicions import Opinion, find_suspicions, opinion_from
from trainready._stages.boxes.swaps import find_swaps
from trainready._stages.boxes.table import BOXES_SCHEMA, write_boxes, write_detections, write_masks
from trainready._stages.boxes.wording import Case
from trainready._stages.review import Pick, store_review
from trainready._stages.semantic.weights import encoder_title
from trainready._text.phrases import counted, listed
from trainready.progress import Progress

if TYPE_CHECKING:
    from trainready._stages.boxes.features import Features

_LEAST_GROUPS = 5


def run(job: Job) -> BoxesResult:
    judge, predictions = _Judge(job), job.settings.predictions
    if predictions:
        judge.by_predictions(Path(predictions))
    else:
        judge.by_features()
    queues: dict[str, list[list[Pick]]] = defaultdict(list)
    for finding, picks in judge.cases:
        print(f"{finding.severity}: {finding.message}")
        queues[finding.id] += [[pick] for pick in picks]
    store_review(job, queues)
    for table in sorted(job.scratch.glob("*.parquet")):
        job.publish(table, job.layout.root / "semantic" / table.name)
    return judge.result.model_copy(update={"findings": [case.finding for case in judge.cases]})


class _Judge:
    """Gathers the cases and the counts, and writes the tables in the job's scratch folder."""

    def __init__(self, job: Job) -> None:
        annotations, predictions = annotations_of(job), job.settings.predictions
        assert annotations
        self._job, self._columns = job, AnnotationColumns(**annotations.columns)
        self._images = read_images(job, has_semantic=not predictions)
        self.cases: list[Case] = []
        name = Path(predictions).name if predictions else encoder_title(job.settings.encoder)
        self.result = BoxesResult(judge=name, has_predictions=bool(predictions))
        pq.write_table(BOXES_SCHEMA.empty_table(), job.scratch / "boxes.parquet")

    def by_predictions(self, path: Path) -> None:
        if not (annotated := self._annotated()) or not self._columns.boxes:
            return
        table = pq.read_table(self._job.layout.images_table, columns=["path", "id"])
        names, root = pc.coalesce(table["path"], table["id"]).to_pylist(), Path(self._job.dataset.location.root)
        predicted, reading, unknown = read_predictions(
            path, root, names, self._images.sizes, annotated, self._columns.boxes
        )
        self.cases.append(Case(Finding("predictions_read", "info", len(predicted), reading, "Nothing.")))
        if unknown:
            message = (
                f"The predictions name {counted(len(unknown), 'image')} that can't be found: {listed(unknown, 3)}."
            )
            remedy = "Give each prediction its image's path as file_name, if those are in this dataset."
            self.cases.append(Case(Finding("predictions_unmatched", "warn", len(unknown), message, remedy)))
        if not len(rows := np.intersect1d(annotated.rows, predicted.rows)):
            remedy = "Give predictions for images that have boxes."
            self.cases.append(wording.unjudged("boxes", "no annotated image has a prediction", remedy))
        if len(rows := self._well_placed(annotated, rows, fit_to(predicted))):
            opinions = [opinion_from(predicted.of(row), annotated.boxes.of(row)) for row in rows.tolist()]
            self._compare(annotated, rows, Opinion.join(opinions))

    def by_features(self) -> None:
        annotated = self._annotated()
        if not (annotated or self._columns.masks) or not (features := self._features()):
            return
        if annotated:
            self._judge_boxes(annotated, features)
        if self._columns.masks:
            self._judge_masks(features)

    def _annotated(self) -> Annotated | None:
        if not (boxes := self._columns.boxes):
            return None
        if not boxes.format:
            self.cases.append(wording.unjudged("boxes", "their convention is in doubt", "Set `box_format`."))
            return None
        return read_annotated(self._job, self._columns, self._images)

    def _features(self) -> "Features | None":
        job, rows = self._job, np.flatnonzero(self._images.is_valid)
        parts = [job.result("patches", PatchesResult, part.name) for part in job.plan.parts]
        if len({part.identity for part in parts}) > 1:
            raise TrainreadyError(
                "The encoder's weights have changed since some parts were read. Run again with `--forcerun semantic`."
            )
        if not all(part.has_patches for part in parts):
            self.cases.append(wording.without_grid(self.result.judge))
            return None
        if not self._suffice("annotations", rows):
            return None
        import torch

        from trainready._stages.boxes.features import Features
        from trainready._system.device import choose_device

        torch.set_num_threads(job.threads)
        grids = StoredGrids(job)
        grids.prune()
        return Features(grids, rows, choose_device(job.settings.device))

    def _suffice(self, what: str, rows: np.ndarray) -> bool:
        """Whether these images can be judged by each other. If not, that is a finding."""
        groups = len(np.unique(self._images.groups[rows]))
        if len(rows) >= LEAST_IMAGES and groups >= _LEAST_GROUPS:
            return True
        why = f"that takes {LEAST_IMAGES} annotated images in {_LEAST_GROUPS} groups, and there are {len(rows):,} in "
        why += f"{groups:,}"
        self.cases.append(wording.unjudged(what, why, "Boxes can be judged by a detector's `predictions` instead."))
        return False

    def _folds(self, rows: np.ndarray) -> np.ndarray:
        from trainready._stages.boxes.heads import assign_folds

        folds = np.zeros(len(self._images.groups), int)
        folds[rows] = assign_folds(self._images.groups[rows])
        return folds

    def _judge_boxes(self, annotated: Annotated, features: "Features") -> None:
        from trainready._stages.boxes.learning import STEPS, learn_opinion

        misplaced = self._job.result("placement", PlacementResult).misplaced
        rows = annotated.rows[~np.isin(self._images.splits[annotated.rows], misplaced)]
        if (misplaced and not len(rows)) or not self._suffice("boxes", np.intersect1d(rows, annotated.boxes.rows)):
            return
        with Progress(STEPS, "boxes", "steps", self._job.console) as progress:
            is_train = self._images.splits == 0
            opinion = learn_opinion(features, annotated, rows, self._folds(rows), is_train, progress.advance)
        self._compare(annotated, rows, opinion)

    def _well_placed(self, annotated: Annotated, rows: np.ndarray, fit: Fit) -> np.ndarray:
        """Those of the splits whose boxes lie on objects. Any other split is a finding, and would mislead the rest."""
        splits = self._images.splits
        for split in np.unique(splits[rows]).tolist():
            if found := find_misplaced(rows[splits[rows] == split], annotated.boxes, self._images.sizes, fit):
                self.cases.append(wording.misplaced(split, found, self._images, has_predictions=True))
                rows = rows[splits[rows] != split]
        return rows

    def _compare(self, annotated: Annotated, rows: np.ndarray, opinion: Opinion) -> None:
        images, places = self._images, np.flatnonzero(np.isin(annotated.boxes.rows, rows))
        judged = annotated.boxes[places]
        self.cases += wording.swapped(
            find_swaps(judged, opinion.guesses, images.splits[judged.rows]), annotated, images
        )
        ranked, found = find_suspicions(opinion, annotated.boxes, places, annotated.crowds)
        write_boxes(self._job.scratch / "boxes.parquet", ranked, annotated, images)
        write_detections(self._job.output(".detections"), opinion.detected, annotated, images)
        are_named = bool(self._columns.boxes and self._columns.boxes.classes)
        for kind, each in ranked.items():
            self.result.flagged[kind] = int(each.is_flagged.sum())
            if each.is_flagged.any():
                self.cases.append(wording.suspected(kind, each, annotated, images, len(places), are_named))
        self.result.images, self.result.boxes, self.result.found = len(rows), len(places), found

    def _judge_masks(self, features: "Features") -> None:
        from trainready._stages.boxes.masks import count_flagged, read_masks, score_masks

        images = self._images
        rows, masks = read_masks(self._job, self._columns, images.is_valid, features.side)
        if not self._suffice("masks", rows):
            return
        rows, scores, strangers = score_masks(features, rows, masks, self._folds(rows))
        if not len(rows):
            self.cases.append(wording.unjudged("masks", "all of their pixels have one value", "Check the source."))
            return
        order = np.argsort(-scores, kind="stable")
        rows, scores, strangers, flagged = rows[order], scores[order], strangers[order], count_flagged(scores)
        for split in np.unique(images.splits[rows]).tolist():
            own = images.splits[rows] == split
            if is_mispaired((strangers - scores)[own & ~np.isnan(strangers)]):
                self.cases.append(wording.mispaired(split, rows[own], images))
        write_masks(self._job.scratch / "masks.parquet", images.ids.take(rows), scores, np.arange(len(rows)) < flagged)
        self.cases.append(wording.suspect_masks(rows, scores, flagged, images))
        self.result.images, self.result.masks = max(self.result.images, len(rows)), len(rows)
        self.result.flagged[SUSPECT_MASK] = flagged
