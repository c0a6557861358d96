"""The `annotations` stage: settles their conventions, has them counted and drawn, and says what was assumed."""

from collections.abc import Iterator

import numpy as np

from trainready._annotations.columns import AnnotationColumns, find_columns
from trainready._annotations.conventions import settle
from trainready._annotations.moving import STORED, UNDECIDED
from trainready._engine.job import Job
from trainready._findings import Finding
from trainready._sources.reader import carried_columns
from trainready._stages.annotations import faults
from trainready._stages.annotations.census import FLAGS, Census
from trainready._stages.annotations.measuring import measured_rows, without_false_masks
from trainready._stages.annotations.overlays import draw_overlays
from trainready._stages.annotations.result import AnnotationsResult
from trainready._text.phrases import counted, listed

_OVERLAY_SIDE = 320


def run(job: Job) -> AnnotationsResult:
    settings = job.settings
    columns = find_columns(carried_columns(job.dataset), settings.box_format, settings.column_roles)
    learnt = faults.learn_mask_classes(mask for run in measured_rows(job) for masks in run.masks for mask in masks)
    learnt = {column: each for column, each in learnt.items() if not each.are_photos}
    columns = without_false_masks(settle(columns, (run.rows for run in measured_rows(job))), set(learnt))
    census = Census(columns, learnt, settings.image_size, sum(part.rows for part in job.plan.parts))
    for rows in measured_rows(job):
        census.add(rows)
    np.savez(job.output(".npz"), **{flag: np.array(sorted(census.flagged[flag]), int) for flag in FLAGS})  # type: ignore[arg-type]

    shown = [overlay for overlays in census.overlays.values() for overlay in overlays]
    drawn = draw_overlays(job.dataset, columns, (each.id for each in shown), _OVERLAY_SIDE, settings.image_size)
    pictures = {image: rest for image, *rest in drawn}
    for overlay in (each for each in shown if each.id in pictures):
        overlay.jpeg_base64, overlay.caption = pictures[overlay.id]
    return AnnotationsResult(
        findings=[*census.findings(), *_doubts(columns, census)],
        columns=columns.model_dump(),
        kinds=columns.kinds,
        described=list(_described(columns)),
        object_classes=list(columns.boxes.classes) if columns.boxes else [],
        tag_classes=list(columns.tag_classes),
        splits=census.splits,
        box_sides=census.box_sides.tolist(),
        mask_shares=census.mask_shares.tolist(),
        image_size=settings.image_size,
        overlays=census.overlays,
    )


def _doubts(columns: AnnotationColumns, census: Census) -> Iterator[Finding]:
    """What was assumed, and what was not read."""
    if (boxes := columns.boxes) and not boxes.format and (count := sum(each.boxes for each in census.splits.values())):
        message = f"The boxes in {boxes.name} may be {' or '.join(boxes.formats)}: the data does not tell which."
        remedy = "Set `box_format`. Until then they are not drawn, and no photo that has them can be turned upright."
        yield Finding("box_format_unknown", "warn", count, message, remedy)
    if boxes and boxes.unlikely_format:
        message = f"The boxes in {boxes.name} are read as {boxes.format}, though {boxes.unlikely_format} fits them too."
        remedy = "See in the report that they lie on their objects, and set `box_format`."
        yield Finding("box_format_assumed", "warn", sum(each.boxes for each in census.splits.values()), message, remedy)
    if turned := census.frames.total():
        told = turned - census.frames[UNDECIDED]
        default = f"the {columns.frame} pixels, as "
        default += "theirs do" if told else f"is usual for {(boxes and boxes.origin) or 'data in this form'}"
        stored = census.frames[STORED]
        parts = [
            f"By their stated sizes, {stored:,} refer to the stored pixels and {told - stored:,} to the upright ones."
        ]
        parts = parts * bool(told) + [f"Nothing tells for {turned - told:,}: they are taken to refer to {default}."] * (
            told < turned
        )
        message = f"{counted(turned, 'annotated photo has', 'annotated photos have')} an EXIF turn. {' '.join(parts)}"
        remedy = "See in the report that the annotations lie on their objects. The conversion makes both upright."
        yield Finding(
            "turned_annotations", "info", turned, message, remedy, tuple(o.id for o in census.overlays["turned"])
        )
    if names := [".".join(leaf) for leaf in columns.not_understood]:
        message = f"Not checked, and in the way of any turn or resize: {listed(names)}, which may be geometry."
        remedy = "Set `column_roles` to `plain` for a column that is none, or to `omit` to leave it out."
        yield Finding("geometry_not_understood", "info", len(names), message, remedy, tuple(names[:5]))
    if not columns.kinds:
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
    for title, leaves in (("Masks", columns.masks), ("Captions", [columns.captions]), ("Tags", [columns.tags])):
        if names := [leaf[0] for leaf in leaves if leaf]:
            yield title, f"column {listed(names)}"
