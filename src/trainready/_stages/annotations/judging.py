"""The `annotations` stage: settles their conventions, has them counted and drawn, and says what was assumed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trainready._annotations.columns import AnnotationColumns, MaskForm, find_columns
from trainready._annotations.conventions import convention_in_doubt, settle
from trainready._annotations.photos import STORED, UNDECIDED
from trainready._engine.job import Job
from trainready._findings import Finding
from trainready._sources.reader import carried_columns
from trainready._stages.annotations.box_classes import class_findings
from trainready._stages.annotations.census import Census
from trainready._stages.annotations.mask_faults import MaskClasses, learn_mask_classes, settle_mask_forms
from trainready._stages.annotations.measuring import measured_rows, with_other_fields, without_false_masks
from trainready._stages.annotations.overlays import read_marks
from trainready._stages.annotations.result import AnnotationsResult, Overlay
from trainready._stages.review import thumbnails
from trainready._text.phrases import counted, listed

_MASK_FORMS = {"stored": "their stored values", "grey": "their greys", "colour": "their colours"}


def run(job: Job) -> AnnotationsResult:
    settings = job.settings
    columns = find_columns(carried_columns(job.dataset), settings.box_format, settings.column_roles)
    forms = settle_mask_forms(_masks(job, ()), len(columns.masks))
    learnt: dict[int, MaskClasses] = learn_mask_classes(_masks(job, forms)) if forms else {}
    learnt = {column: each for column, each in learnt.items() if not each.are_photos}
    columns = settle(columns.model_copy(update={"mask_forms": tuple(forms)}), (run.rows for run in measured_rows(job)))
    columns = with_other_fields(job, without_false_masks(columns, set(learnt)))
    with job.output(".boxes").open("wb") as boxes:
        census = Census(columns, learnt, sum(part.rows for part in job.plan.parts), boxes)
        for rows in measured_rows(job, forms):
            census.add(rows)
    np.savez(job.output(".npz"), with_mask=np.concatenate(census.with_mask), **census.flags.stored())  # type: ignore[arg-type]
    _draw(job, columns, census.overlays)

    classes = list(columns.boxes.classes) if columns.boxes else []
    counts = {name: split.boxes_by_class for name, split in census.splits.items()}
    return AnnotationsResult(
        findings=[
            *convention_in_doubt(columns, sum(split.boxes for split in census.splits.values())),
            *census.findings(),
            *class_findings(classes, counts, job.dataset.train_split, settings.thresholds.imbalance),
            *census.input_sizes.findings(),
            *_assumptions(columns, census),
        ],
        columns=columns.model_dump(),
        kinds=columns.kinds,
        described=list(_described(columns)),
        object_classes=classes,
        tag_classes=list(columns.tag_classes),
        splits=census.splits,
        input_size=census.input_sizes.advised,
        small_boxes=census.input_sizes.small_boxes(),
        imbalance=settings.thresholds.imbalance,
        mask_names=columns.mask_names,
        mask_shares=census.mask_shares.tolist(),
        overlays={name: shown for name, shown in census.overlays.items() if shown},
    )


def _masks(job: Job, forms: Sequence[MaskForm]) -> Iterator[dict[str, Any]]:
    return (mask for run in measured_rows(job, forms) for masks in run.masks for mask in masks)


def _draw(job: Job, columns: AnnotationColumns, galleries: dict[str, list[Overlay]]) -> None:
    pictures = thumbnails(job.dataset, {each.id for overlays in galleries.values() for each in overlays}, job.threads)

    def fill(overlays: list[Overlay], columns: AnnotationColumns) -> None:
        marks = dict(read_marks(job.dataset, columns, (each.id for each in overlays)))
        for overlay in overlays:
            overlay.jpeg_base64, overlay.marks = pictures.get(overlay.id), marks.get(overlay.id)

    fill([overlay for overlays in galleries.values() for overlay in overlays], columns)
    if (boxes := columns.boxes) and not boxes.format:
        for name in boxes.formats:
            shown = [each.model_copy(update={"note": f"as {name}"}) for each in galleries["sample"][:2]]
            fill(shown, columns.model_copy(update={"boxes": boxes.model_copy(update={"formats": (name,)})}))
            galleries["readings"] += shown


def _assumptions(columns: AnnotationColumns, census: Census) -> Iterator[Finding]:
    """What was assumed, and what was not read."""
    boxes = columns.boxes
    if rotated := census.frames.total():
        decided = rotated - census.frames[UNDECIDED]
        default = f"the {columns.frame} pixels, as "
        default += "theirs do" if decided else f"is usual for {(boxes and boxes.origin) or 'data in this form'}"
        stored = census.frames[STORED]
        message = f"{counted(rotated, 'annotated photo has', 'annotated photos have')} an EXIF rotation."
        if decided:
            message += f" By their stated sizes, {stored:,} refer to the stored pixels"
            message += f" and {decided - stored:,} to the upright ones."
        if decided < rotated:
            message += f" For {rotated - decided:,} it is unknown, and they are assumed to refer to {default}."
        remedy = "See in the report that the annotations lie on their objects. The conversion makes both upright."
        yield Finding(
            "turned_annotations", "info", rotated, message, remedy, tuple(o.id for o in census.overlays["turned"])
        )
    if names := [".".join(leaf) for leaf in columns.not_understood]:
        message = f"Not checked, and blocking any rotation or resize: {listed(names)}, which may be geometry."
        remedy = "Set `column_roles` to `plain` for a column that is not geometry, or to `omit` to leave it out."
        yield Finding("geometry_not_understood", "info", len(names), message, remedy, tuple(names[:5]))
    if not columns.kinds or columns.boxes or columns.masks:
        return
    message = f"This dataset has {listed(columns.kinds)}. The memory and speed figures are for its images alone."
    remedy = "Allow for more. `ParquetImageDataset(..., annotations=True)` and `tfdata.load` give the annotations too."
    yield Finding("images_timed_alone", "info", 1, message, remedy)


def _described(columns: AnnotationColumns) -> Iterator[tuple[str, str]]:
    if boxes := columns.boxes:
        yield (
            "Boxes",
            f"from {boxes.origin} files" if boxes.origin else f"{boxes.name}, as {' or '.join(boxes.formats)}",
        )
        parts = {"polygons": boxes.polygons, "run lengths": boxes.rle, "oriented boxes": boxes.obb}
        parts |= {"keypoints": boxes.keypoints, "crowds": boxes.crowd, "difficult": boxes.difficult}
        if fields := [name for name, leaf in parts.items() if leaf]:
            yield "With fields for", listed(fields, 6)
    if masks := [
        f"{leaf[0]}, by {_MASK_FORMS[columns.mask_form(number)]}" for number, leaf in enumerate(columns.masks)
    ]:
        yield "Masks", f"column {'; '.join(masks)}"
    for title, leaves in (("Captions", [columns.captions]), ("Tags", [columns.tags])):
        if names := [leaf[0] for leaf in leaves if leaf]:
            yield title, f"column {listed(names)}"
