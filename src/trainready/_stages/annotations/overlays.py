"""Draws an image's boxes, polygons and mask on a small copy of it, as the conversion would give them."""

import base64
import colorsys
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.leaves import values_at
from trainready._annotations.masks import mask_values, open_mask
from trainready._annotations.moving import Photos, move_annotations
from trainready._annotations.targets import Targets, read_targets
from trainready._errors import DataError
from trainready._pixels.decode import UnreadableImage, decode_rgb
from trainready._sources.arrow_types import conform
from trainready._sources.model import Dataset, Part, parse_image_id
from trainready._sources.reader import carried_columns, read_batches
from trainready._stages.annotations.faults import box_faults
from trainready._text.phrases import listed

_MOST_PIXELS = 100_000_000
_FAULTY = (255, 0, 0)


def draw_overlays(
    dataset: Dataset, columns: AnnotationColumns, ids: Iterable[str], side: int, image_size: int
) -> Iterator[tuple[str, str, str]]:
    """The id, a JPEG in base64 of at most `side` pixels and a line of text, for each of these that can be drawn."""
    wanted, rows = set(ids), defaultdict(set)
    for file, row, _ in map(parse_image_id, wanted):
        rows[file].add(row)
    carried = carried_columns(dataset).schema
    schema = pa.schema([carried.field(name) for name in columns.names])
    # Boxes that may be in either of two conventions are not drawn in one of them.
    is_known = bool(columns.boxes and columns.boxes.format)
    columns = columns.model_copy(
        update={"not_understood": (), "watched_texts": (), "boxes": columns.boxes if is_known else None}
    )
    part = Part("", "", dataset.location, dataset.kind, dataset.files.named(rows))
    for samples, other in read_batches(part, other_columns=True, rows=rows):
        table = conform(other, schema, len(samples))
        for place, sample in enumerate(samples):
            if sample.id not in wanted or not sample.data:
                continue
            photos = Photos.of([sample.data])
            try:
                picture = Image.fromarray(decode_rgb(sample.data, _MOST_PIXELS))
                upright = move_annotations(table.slice(place, 1), columns, photos, photos.sizes, [sample.id])
            except (UnreadableImage, DataError):
                continue
            [targets] = read_targets(upright, columns.as_converted(), photos.sizes)
            drawn = _draw(picture, targets, _polygons(upright, columns, photos.sizes[0]), side, image_size)
            buffer = io.BytesIO()
            drawn.save(buffer, "JPEG", quality=80, subsampling=0)
            yield sample.id, base64.b64encode(buffer.getvalue()).decode(), _in_words(targets, columns)


def _colour(number: int) -> tuple[int, ...]:
    """Far apart for neighbouring ids, and never red, which marks a fault."""
    hue = 0.1 + 0.75 * (0.25 + number * 0.381966) % 0.75
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.9, 1))


def _polygons(row: pa.Table, columns: AnnotationColumns, size: np.ndarray) -> list[np.ndarray]:
    boxes = columns.as_converted().boxes
    if not boxes or not boxes.polygons:
        return []
    found = values_at(row, boxes.polygons)
    unit = size if np.nanmax(found.numbers(), initial=0) <= 1.5 else 1
    outlines = np.split(np.nan_to_num(found.numbers()), np.cumsum(found.lengths)[:-1])
    return [each.reshape(-1, 2) * unit for each in outlines if len(each) >= 6 and len(each) % 2 == 0]


def _draw(
    picture: Image.Image, targets: Targets, polygons: list[np.ndarray], side: int, image_size: int
) -> Image.Image:
    size, scale = np.array(picture.size), side / max(picture.size)
    small = picture.resize(np.maximum(np.round(size * scale), 1).astype(int).tolist(), reducing_gap=2)
    small = _with_mask(small, targets.mask, scale) if targets.mask else small
    pen = ImageDraw.Draw(small)
    for polygon in polygons:
        pen.polygon((polygon * scale).clip(-side, 2 * side).ravel().tolist(), outline="white")
    count = len(targets.boxes)
    faults = box_faults(targets.boxes, np.zeros(count), targets.categories, np.tile(size, (count, 1)), image_size)
    is_faulty = np.any(list(faults.values()), axis=0)
    for box in np.argsort(is_faulty, kind="stable"):
        corners = (targets.boxes[box] * scale).reshape(2, 2).clip(0, np.array(small.size) - 1)
        if np.isfinite(corners).all():
            low, high = corners.min(axis=0), corners.max(axis=0)
            colour = _FAULTY if is_faulty[box] else _colour(int(targets.categories[box]))
            pen.rectangle([*low, *high], outline=colour, width=2)
            if is_faulty[box] and (high - low).max() < 12:
                pen.ellipse([*(low - 10), *(high + 10)], outline=colour, width=3)
    return small


def _with_mask(small: Image.Image, encoded: bytes, scale: float) -> Image.Image:
    """A mask of another size is not stretched, so that its fault shows."""
    try:
        mask = open_mask(encoded)
    except UnreadableImage:
        return small
    shown = mask.transform(small.size, Image.Transform.AFFINE, (1 / scale, 0, 0, 0, 1 / scale, 0))
    values, places = np.unique(np.nan_to_num(mask_values(shown)), return_inverse=True)
    colours = np.array([_colour(int(value) - 1) for value in values])[places]
    pixels = np.asarray(small)
    return Image.fromarray(np.where((values != 0)[places][..., None], (pixels + colours) // 2, pixels).astype(np.uint8))


def _in_words(targets: Targets, columns: AnnotationColumns) -> str:
    def name(classes: tuple[str, ...], number: int) -> str:
        return classes[number] if 0 <= number < len(classes) else "unknown" if number < 0 else f"class {number}"

    classes = columns.boxes.classes if columns.boxes else ()
    counts = Counter(targets.categories.tolist()).most_common()
    words = [f"{count} {name(classes, number)}" for number, count in counts]
    words += [name(columns.tag_classes, number) for number in targets.tags.tolist()]
    return listed(words, 3) or next(iter(targets.captions), "")[:200]
