"""Turns an image's objects and mask into what a page draws over its picture."""

import base64
import colorsys
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image

from trainready._annotations.columns import AnnotationColumns, MaskForm
from trainready._annotations.faults import BOX
from trainready._annotations.masks import mask_values, open_mask
from trainready._annotations.moving import upright_row
from trainready._annotations.photos import Photos, annotation_frames, declared_sizes, first_mask_sizes
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.shapes import decode_runs
from trainready._annotations.targets import Targets, read_targets
from trainready._annotations.upright import place_objects
from trainready._formats.edits import distinct_names
from trainready._pixels.decode import UnreadableImage
from trainready._sources.annotations.whereabouts import file_of
from trainready._sources.arrow_types import conform
from trainready._sources.model import Dataset, Part, Sample, parse_image_id
from trainready._sources.reader import carried_columns, read_batches
from trainready._stages.annotations.result import DrawnObject, Marks
from trainready._text.phrases import listed

_MASK_SIDE = 512
_MOST_PIXELS = 100_000_000
_MOST_OBJECTS = 500
_MOST_POINTS = 2000
"""Of all the outlines of one image."""


def read_marks(dataset: Dataset, columns: AnnotationColumns, ids: Iterable[str]) -> Iterator[tuple[str, Marks]]:
    """Those of each of these images that has a size, by id."""
    wanted, rows = set(ids), defaultdict(set)
    for file, row, _ in map(parse_image_id, wanted):
        rows[file].add(row)
    carried = carried_columns(dataset).schema
    schema = pa.schema([carried.field(name) for name in columns.names])
    # Boxes that may be in either of two conventions are not drawn in one of them.
    boxes = columns.boxes if columns.boxes and columns.boxes.format else None
    columns, classes = columns.model_copy(update={"boxes": boxes}), distinct_names(boxes.classes if boxes else ())
    part = Part("", "", dataset.location, dataset.kind, dataset.files.named(rows))
    splits = {file.name: file.split for file in part.files}
    for samples, other in read_batches(part, other_columns=True, rows=rows):
        table, photos = conform(other, schema, len(samples)), Photos.of([sample.data for sample in samples])
        frames = annotation_frames(photos, declared_sizes(table, columns), first_mask_sizes(table, columns))
        revised = Revised(place_objects(table, columns, photos, frames), Requests(), []) if boxes else None
        for row, (sample, targets) in enumerate(zip(samples, read_targets(table, columns), strict=True)):
            if sample.id not in wanted or not photos.orientations[row]:
                continue
            size = photos.sizes[row].tolist()
            if targets.mask and size[0] * size[1] <= _MOST_PIXELS:
                one = Photos(photos.sizes[[row]], photos.orientations[[row]])
                targets = upright_row(table.slice(row, 1), columns, one, Requests())[1]
            own = range(*np.searchsorted(revised.source.rows, [row, row + 1])) if revised else range(0)
            objects = _objects(revised, own, classes) if revised else []
            has_fault = any(each.fault for each in objects)
            yield (
                sample.id,
                Marks(
                    size=size,
                    objects=_most_informative(objects),
                    mask=_painted(targets.mask, columns.mask_form(), revised, own, size),
                    words=_in_words(objects, targets, columns),
                    file=_file(dataset, columns, sample, splits[sample.file]) if has_fault else "",
                ),
            )


def _name(classes: Sequence[str], number: int) -> str:
    return classes[number] if 0 <= number < len(classes) else "unknown" if number < 0 else f"class {number}"


def _objects(revised: Revised, own: range, classes: list[str]) -> list[DrawnObject]:
    """Each box as the source has it, so that its fault shows, and of the shapes in it those that are valid."""
    source, fixed, drawn = revised.source, revised.objects, []
    faults = [(fault, which) for fault, which in revised.faults.items() if fault.is_flagged]
    step = 1 + sum(len(part) for index in own for part in fixed.polygons[index] or ()) // (2 * _MOST_POINTS)
    for number, index in enumerate(own):
        left, top, right, bottom = corners = source.boxes[index]
        is_kept, category = revised.is_kept[index], int(source.categories[index])
        parts = [part.reshape(-1, 2) for part in fixed.polygons[index] or () if not len(part) % 2]
        lines = "".join(f"{_path(part[:: min(step, 1 + len(part) // 8)])}Z" for part in parts)
        if is_kept and fixed.obb[index] is not None:
            lines += f"{_path(fixed.obb[index])}Z"
        dots = ""
        if is_kept and fixed.keypoints[index] is not None:
            points = fixed.keypoints[index].reshape(-1, 3)
            bones = [list(pair) for pair in revised.columns.skeleton if 0 <= min(pair) <= max(pair) < len(points)]
            lines += "".join(_path(points[pair, :2]) for pair in bones if points[pair, 2].all())
            dots = "".join(f"{_path(point[:2])}h0" for point in points[points[:, 2] > 0])
        bbox = [round(float(each), 1) for each in (left, top, right - left, bottom - top)]
        drawn.append(
            DrawnObject(
                number,
                bbox if np.isfinite(corners).all() else None,
                _name(classes, category) if revised.columns.category else "object",
                category,
                listed(fault.phrase if fault.nouns == BOX else fault.reason for fault, which in faults if which[index]),
                lines,
                dots,
                bool(source.is_crowd[index]),
            )
        )
    return drawn


def _most_informative(objects: list[DrawnObject]) -> list[DrawnObject]:
    return sorted(sorted(objects, key=lambda each: not each.fault)[:_MOST_OBJECTS], key=lambda each: each.number)


def _path(points: np.ndarray) -> str:
    return "M" + " ".join(f"{value:g}" for value in np.nan_to_num(points).round(1).ravel().tolist())


def _painted(mask: bytes | None, form: MaskForm, revised: Revised | None, own: range, size: list[int]) -> str | None:
    """The mask and the objects' run lengths. A mask of another shape is not stretched, so that its fault shows."""
    runs = [index for index in own if revised and revised.objects.rle[index] is not None]
    if not (mask or runs) or size[0] * size[1] > _MOST_PIXELS:
        return None
    step = max(max(size) / _MASK_SIDE, 1)
    small = max(round(size[0] / step), 1), max(round(size[1] / step), 1)
    colours = np.zeros(small[::-1], np.uint8)
    if mask:
        try:
            shown = open_mask(mask).transform(small, Image.Transform.AFFINE, (step, 0, 0, 0, step, 0))
        except UnreadableImage:
            return None
        values = np.nan_to_num(mask_values(shown, form)).astype(np.int64)
        colours[:] = np.where(values, (values - 1) % 255 + 1, 0)
    for index in runs:
        assert revised
        covered = Image.fromarray(decode_runs(revised.objects.rle[index], np.array(size)))
        colours[np.asarray(covered.resize(small, Image.Resampling.NEAREST)) > 0] = (
            revised.source.categories[index] % 255 + 1
        )
    painted, buffer = Image.fromarray(colours), io.BytesIO()
    painted.putpalette([channel for number in range(-1, int(colours.max())) for channel in class_colour(number)])
    painted.save(buffer, "PNG", transparency=0)
    return base64.b64encode(buffer.getvalue()).decode()


def class_colour(number: int) -> tuple[int, ...]:
    """Far apart for neighbouring ids, and never red, which marks a fault. pictures.js has the same hues."""
    hue = 0.1 + 0.75 * ((0.25 + number * 0.381966) % 1)
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, 0.62, 1))


def _file(dataset: Dataset, columns: AnnotationColumns, sample: Sample, split: str) -> str:
    assert columns.boxes
    if not dataset.files.are_images:
        return f"{sample.file}, row {sample.row}, column {columns.boxes.name}"
    patterns = dataset.derivation.object_files if dataset.derivation else ()
    return file_of(sample.file, split, patterns, dataset.location.root) or f"its {columns.boxes.origin or 'table'} file"


def _in_words(objects: list[DrawnObject], targets: Targets, columns: AnnotationColumns) -> str:
    words = [f"{count} {name}" for name, count in Counter(each.name for each in objects).most_common()]
    words += [_name(columns.tag_classes, number) for number in targets.tags.tolist()]
    return listed(words, 3) or next(iter(targets.captions), "")[:200]
