"""What the measuring stages train: the task that the data allows, with the settings' sizes or else the task's."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from trainready._engine.job import Job
from trainready._errors import SettingsError
from trainready._models.spec import DEFAULTS, TrainingSpec, class_values, default_image_size, has_targets, tasks_of
from trainready._settings import Settings
from trainready._settings.annotations import AnnotationSettings
from trainready._settings.source import SourceSettings
from trainready._stages.annotations.result import annotations_in_copy, annotations_of, upright_boxes
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._text.phrases import listed

NO_JOB = (
    "The data has no classes, boxes or masks to train on, so no model is sized and no job is written. "
    "The figures are the loader's alone."
)


def training_spec(job: Job) -> TrainingSpec:
    """Its stage needs `select`, and the settings `task`, `image_size` and `batch_size`."""
    selected, annotated = job.result("select", SelectResult), annotations_of(job)
    selection, classes = Selection(job), labelled_classes(selected)
    sides = np.maximum(selection["width"], selection["height"])[selection["place"] >= 0]
    spec = spec_for(
        job.settings, annotated.kinds if annotated else (), classes, float(np.median(sides)) if len(sides) else 0
    )
    if annotated and spec.task == "segmentation":
        found = {value for split in annotated.splits.values() for value in split.masks_by_value}
        values = class_values(found | {0} if len(found) < 2 else found, annotated.mask_names)
        return replace(spec, classes=len(values), mask_values=values)
    if annotated and spec.task == "detection":
        counts = np.bincount(upright_boxes(job)["row"], minlength=1)
        names = (annotations_in_copy(job) or annotated).object_classes
        most, mean = max(int(counts.max()), 1), max(round(counts.mean()), 1)
        return replace(spec, classes=max(len(names), 1), most_objects=most, mean_objects=mean)
    return spec


def labelled_classes(selected: SelectResult) -> int:
    """How many classes the images have; none, where they are declared and no train image has one."""
    train = selected.splits[selected.train_split]
    return len(selected.classes) if train.kept > train.unlabelled else 0


def spec_for(settings: Settings, kinds: Collection[str], classes: int, longer_side: float) -> TrainingSpec:
    """`kinds` are those of the data's annotations, and `classes` its images'."""
    tasks = tasks_of(kinds, classes)
    task = settings.task or tasks[0]
    if task not in tasks:
        raise SettingsError(f"task is {task}, which this data has no labels for. It allows {listed(tasks)}.")
    image_size = settings.image_size or default_image_size(task, longer_side)
    return TrainingSpec(task, classes, image_size, settings.batch_size or DEFAULTS[task].batch_size)


def model_and_spec(settings: Settings, spec: TrainingSpec) -> tuple[str, TrainingSpec]:
    """The model's name, and the spec with the classes of its head."""
    classes = max(spec.classes, settings.num_classes or 0)
    return settings.model or DEFAULTS[spec.task].model, replace(spec, classes=classes)


def source_settings(job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
    """As a loader's arguments: the settings that the source is read with, and those for its annotations."""
    reading, of_annotations = (
        group.model_validate({key: job.plan.settings[key] for key in group.model_fields if key != "part_mb"})
        for group in (SourceSettings, AnnotationSettings)
    )
    return (
        reading.model_dump(mode="json", exclude_defaults=True),
        of_annotations.model_dump(mode="json", exclude_defaults=True),
    )


def annotation_options(job: Job, spec: TrainingSpec) -> dict[str, Any]:
    """The settings that the task's loader needs. A repaired copy needs none."""
    reading, of_annotations = source_settings(job)
    return reading | of_annotations if has_targets(spec.task) and not job.is_on("assemble") else {}
