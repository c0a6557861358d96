"""Draws an image's objects and mask on a small upright copy of it."""

import base64
import colorsys
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from trainready._annotations.columns import AnnotationColumns, MaskForm
from trainready._annotations.masks import mask_values, open_mask
from trainready._annotations.moving import upright_row
from trainready._annotations.objects import is_given
from trainready._annotations.photos import Photos
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.shapes import decode_runs
from trainready._annotations.targets import Targets
from trainready._pixels.decode import UnreadableImage, decode_rgb
from trainready._sources.arrow_types import conform
from trainready._sources.model import Dataset, Part, parse_image_id
from trainready._sources.reader import carried_columns, read_batches
from trainready._text.phrases import listed

_MOST_PIXELS = 100_000_000
_FAULTY = (255, 0, 0)


def draw_overlays(
    dataset: Dataset, columns: AnnotationColumns, ids: Iterable[str], side: int
) -> Iterator[tuple[str, str, str]]:
    """The id, a JPEG in base64 of at most `side` pixels and a line of text, for each of these that can be drawn."""
    wanted, rows = set(ids), defaultdict(set)
    for file, row, _ in map(parse_image_id, wanted):
        rows[file].add(row)
    carried = carried_columns(dataset).schema
    schema = pa.schema([carried.field(name) for name in columns.names])
    # Boxes that may be in either of two conventions are not drawn in one of them.
    is_known = bool(columns.boxes and columns.boxes.format)
    columns = columns.model_copy(update={"boxes": columns.boxes if is_known else None})
    part = Part("", "", dataset.location, dataset.kind, dataset.files.named(rows))
    for samples, other in read_batches(part, other_columns=True, rows=rows):
        table = conform(other, schema, len(samples))
        for place, sample in enumerate(samples):
            if sample.id not in wanted or not sample.data:
                continue
            try:
                picture = Image.fromarray(decode_rgb(sample.data, _MOST_PIXELS, dataset.location.rendering))
            except UnreadableImage:
                continue
            revised, targets = upright_row(table.slice(place, 1), columns, Photos.of([sample.data]), Requests())
            scale = side / max(picture.size)
            drawn = picture.resize([max(round(each * scale), 1) for each in picture.size], reducing_gap=2)
            if targets.mask:
                drawn = _with_mask(drawn, targets.mask, columns.mask_form(), scale)
            if revised:
                _draw_objects(drawn, revised, scale)
            buffer = io.BytesIO()
            drawn.save(buffer, "JPEG", quality=80, subsampling=0)
            yield sample.id, base64.b64encode(buffer.getvalue()).decode(), _in_words(revised, targets, columns)


def _colour(number: int) -> tuple[int, ...]:
    """Far apart for neighbouring ids, and never red, which marks a fault."""
    hue = 0.1 + 0.75 * (0.25 + number * 0.381966) % 0.75
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.9, 1))


def _draw_objects(small: Image.Image, revised: Revised, scale: float) -> None:
    """A box as the source has it, so that its fault shows, and of the shapes in it those that are valid."""
    source, objects, pen = revised.source, revised.objects, ImageDraw.Draw(small)
    is_faulty = np.zeros(len(source), bool)
    for fault, which in revised.faults.items():
        is_faulty |= which & fault.is_flagged
    for index in np.flatnonzero(is_given(objects.rle)):
        covered = Image.fromarray(decode_runs(objects.rle[index], revised.sizes[0]) * 128)
        small.paste(_colour(int(source.categories[index])), mask=covered.resize(small.size, Image.Resampling.NEAREST))

    def scaled(points: np.ndarray) -> list[float]:
        return list((points * scale).clip(-4 * max(small.size), 4 * max(small.size)).ravel().tolist())

    for index in np.argsort(is_faulty, kind="stable"):
        colour = _FAULTY if is_faulty[index] else _colour(int(source.categories[index]))
        for part in objects.polygons[index] or ():
            pen.polygon(scaled(part), outline="white")
        corners = (source.boxes[index] * scale).reshape(2, 2).clip(0, np.array(small.size) - 1)
        if objects.obb[index] is not None and revised.is_kept[index]:
            pen.polygon(scaled(objects.obb[index]), outline=colour, width=2)
        elif np.isfinite(corners).all():
            low, high = corners.min(axis=0), corners.max(axis=0)
            pen.rectangle([*low, *high], outline=colour, width=1 if source.is_crowd[index] else 2)
            if is_faulty[index] and (high - low).max() < 12:
                pen.ellipse([*(low - 10), *(high + 10)], outline=colour, width=3)
        if objects.keypoints[index] is not None and revised.is_kept[index]:
            points = objects.keypoints[index].reshape(-1, 3)
            for pair in revised.columns.skeleton:
                if 0 <= min(pair) <= max(pair) < len(points) and points[pair, 2].all():
                    pen.line(scaled(points[pair, :2]), fill=colour, width=2)
            for point in points[points[:, 2] > 0]:
                pen.circle(scaled(point[:2]), 2, fill="white" if point[2] > 1 else None, outline="black")


def _with_mask(small: Image.Image, encoded: bytes, form: MaskForm, scale: float) -> Image.Image:
    """A mask of another shape is not stretched, so that its fault shows."""
    try:
        mask = open_mask(encoded)
    except UnreadableImage:
        return small
    shown = mask.transform(small.size, Image.Transform.AFFINE, (1 / scale, 0, 0, 0, 1 / scale, 0))
    values, places = np.unique(np.nan_to_num(mask_values(shown, form)), return_inverse=True)
    colours = np.array([_colour(int(value) - 1) for value in values])[places]
    pixels = np.asarray(small)
    return Image.fromarray(np.where((values != 0)[places][..., None], (pixels + colours) // 2, pixels).astype(np.uint8))


def _in_words(revised: Revised | None, targets: Targets, columns: AnnotationColumns) -> str:
    def name(classes: tuple[str, ...], number: int) -> str:
        return classes[number] if 0 <= number < len(classes) else "unknown" if number < 0 else f"class {number}"

    classes = columns.boxes.classes if columns.boxes else ()
    counts = Counter(revised.source.categories.tolist() if revised else ()).most_common()
    words = [f"{count} {name(classes, number)}" for number, count in counts]
    words += [name(columns.tag_classes, number) for number in targets.tags.tolist()]
    return listed(words, 3) or next(iter(targets.captions), "")[:200]
