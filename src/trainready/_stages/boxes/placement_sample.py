"""The `placement` stage: tests on a few images of each split whether its boxes lie on objects.

Its cost does not grow with the dataset, so every copy waits for it.
"""

from dataclasses import replace

import numpy as np

from trainready._annotations.columns import AnnotationColumns
from trainready._engine.job import Job
from trainready._stages.annotations.result import annotations_of, upright_boxes
from trainready._stages.boxes import wording
from trainready._stages.boxes.annotated import Boxes, read_images
from trainready._stages.boxes.patches import grid_model, measure
from trainready._stages.boxes.placement import Misplaced, find_misplaced
from trainready._stages.boxes.result import MISPLACED, PlacementResult
from trainready._stages.review import store_review
from trainready._stages.semantic.embed import SampledImages
from trainready._stages.semantic.weights import encoder_title


class _NoGrid(Exception):
    pass


def run(job: Job) -> PlacementResult:
    annotations = annotations_of(job)
    columns = AnnotationColumns(**annotations.columns).boxes if annotations else None
    if not (columns and columns.format):
        return PlacementResult()
    images, stored, sample = read_images(job, has_semantic=False), upright_boxes(job), _Sample(job)
    boxes = Boxes(np.array(stored["row"]), stored["corners"].clip(0, 1), stored["category"], np.ones(len(stored)))
    misplaced: dict[int, Misplaced] = {}
    try:
        for split in range(len(images.split_names)):
            rows = np.flatnonzero(images.is_valid & (images.splits == split))
            if found := find_misplaced(rows, boxes, images.sizes, sample.fit, sample.measure):
                misplaced[split] = found
    except _NoGrid:
        unjudged = wording.without_grid(encoder_title(job.settings.encoder)).finding
        return PlacementResult(findings=[replace(unjudged, severity="warn")])
    # `box_format` holds for every split, so it can't help where another is right as it is.
    are_all_misplaced = len(misplaced) == len(np.unique(images.splits[list(sample.grids)]))
    findings, picks = [], []
    for split, found in misplaced.items():
        finding, shown = wording.misplaced(split, found, images, has_predictions=False)
        if found.better_if and MISPLACED not in job.plan.settings["ignore"]:
            choices = wording.ways_out(found.order if are_all_misplaced else None, columns.format)
            finding = replace(finding, stops=True, choices=choices)
        findings.append(finding)
        picks += [[pick] for pick in shown]
    store_review(job, {MISPLACED: picks})
    return PlacementResult(findings=findings, misplaced=list(misplaced), images=len(sample.grids))


class _Sample:
    """The patch features of the images that have been asked for so far."""

    def __init__(self, job: Job) -> None:
        self._job, self._model = job, grid_model(job)
        self.grids: dict[int, np.ndarray] = {}

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self.grids[row] for row in rows.tolist()])

    def measure(self, rows: np.ndarray) -> None:
        import torch

        from trainready._stages.boxes.features import Features
        from trainready._system.device import choose_device

        new = np.setdiff1d(rows, list(self.grids))
        images = SampledImages(self._job, new)
        cache, _ = measure(self._job, images, self._model)
        if len(cache.absent):
            raise _NoGrid
        self.grids |= zip(new.tolist(), cache[images.inverse], strict=True)
        torch.set_num_threads(self._job.threads)
        self._features = Features(self, rows, choose_device(self._job.plan.settings["device"]))

    def fit(self, row: int, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._features.fit(row, corners)
