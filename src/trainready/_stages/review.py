"""The flagged images that a stage offers for review, with their thumbnails.

The job that sets a flag stores its pictures, since it already has the source and the decoders at hand. The report
then draws review.html from these files, and reads no source. It imports this module, so the decoders come late.
"""

import base64
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainready._engine.job import Job
from trainready._engine.records import Record
from trainready._engine.run import Run
from trainready._pixels.rendering import Rendering
from trainready._sources.model import Dataset
from trainready._stages.annotations.result import annotations_of
from trainready._text.phrases import MIB

MOST_IMAGES = 2000
MOST_IN_A_SET = 48

_SUFFIX = ".review"
_MOST_SIDE = 192
_LEAST_SIDE = 144
"""A JPEG is decoded at a fraction of its size, as small as this, which spares most of the decoding and the resizing."""
_OVERLAY_SIDE = 256
_LARGE_BYTES = 64 * MIB
_MOST_BYTES = 512 * MIB
"""An image that takes more memory than this to decode gets no thumbnail."""
_one_at_a_time = threading.Lock()


class BoxProposal(NamedTuple):
    """A change to one box. If a person accepts it, it becomes the edit `add_box`, `relabel_box` or `move_box`."""

    kind: Literal["missing_box", "wrong_class", "loose_box"]
    number: int | None = None
    """The existing box's place among all of its image's boxes in the source, valid or not, from 0."""
    bbox: tuple[float, float, float, float] | None = None
    """The proposed x, y, width and height, in pixels of the source's upright image."""
    class_name: str | None = None
    """The proposed class, as the source names it. None where the boxes have no classes."""
    existing: tuple[float, float, float, float] | None = None
    """Where the existing box lies, in the same form. It can stand in for `number`."""


class Pick(NamedTuple):
    """An image, or one proposal about a box in it, as one finding shows it."""

    row: int
    """In the audit's table."""
    note: str = ""
    """Why it is here, in a few words."""
    suggestion: str | None = None
    """The class that it more likely has."""
    is_flagged: bool = True
    """False for an image that is shown only for comparison, such as train's copy of a leaked image."""
    proposal: BoxProposal | None = None
    """An image with several proposals has a pick for each."""


Queues = Mapping[str, Iterable[Sequence[Pick]]]
"""For each finding's id, its images, worst first, in sets that belong side by side."""


class ReviewedImage(Record):
    id: str
    split: str
    label: int
    class_name: str | None
    path: str | None
    content_hash: str | None
    width: int | None
    height: int | None
    thumbnail: str | None
    """A JPEG in base64, with any boxes and masks drawn on it."""
    annotations: str = ""
    """Its objects, tags or caption, in a few words."""


class StoredReview(Record):
    format_version: Literal[1] = 1
    queues: dict[str, list[list[Pick]]]
    images: dict[int, ReviewedImage]
    """By row."""


def store_review(job: Job, queues: Queues, also: Iterable[str] = ()) -> dict[str, str]:
    """Store the worst images of each finding beside the job's result. Gives their thumbnails by id, and `also`'s."""
    chosen = fair_share(queues)
    rows = _read_rows(job.layout.images_table, {pick.row for sets in chosen.values() for s in sets for pick in s})
    ids = [*also, *(row["id"] for row in rows.values())]
    drawn = list(_overlays(job, ids))
    pictures, words = ({image: each[part] for image, *each in drawn} for part in (0, 1))
    pictures |= thumbnails(job.dataset, [image for image in ids if image not in pictures], job.threads)
    images = {
        number: ReviewedImage(
            **row, class_name=row["class"], thumbnail=pictures.get(row["id"]), annotations=words.get(row["id"], "")
        )
        for number, row in rows.items()
    }
    job.output(_SUFFIX).write_text(StoredReview(queues=chosen, images=images).model_dump_json(), encoding="utf-8")
    return pictures


def stored_reviews(run: Run) -> list[StoredReview]:
    """Those of the stages whose results are current."""
    paths = [run.side_file(stage, _SUFFIX) for stage in run.plan.keys if stage not in run.plan.jobs]
    return [
        StoredReview.model_validate_json(path.read_bytes())
        for path in paths
        if path.is_file() and run.artifact(path.parent.name)
    ]


def fair_share(queues: Queues, most: int = MOST_IMAGES) -> dict[str, list[list[Pick]]]:
    """At most `most` different images. The findings take turns, so that a large one crowds out no other."""
    waiting = {name: iter(sets) for name, sets in queues.items()}
    chosen: dict[str, list[list[Pick]]] = {}
    rows: set[int] = set()
    while waiting:
        for name in list(waiting):
            picks = [pick._replace(row=int(pick.row)) for pick in next(waiting[name], ())[:MOST_IN_A_SET]]
            new = {pick.row for pick in picks} - rows
            if picks and len(rows) + len(new) <= most:
                chosen.setdefault(name, []).append(picks)
                rows |= new
            else:
                del waiting[name]
    return chosen


def thumbnails(dataset: Dataset, ids: Iterable[str], threads: int = 1) -> dict[str, str]:
    """A small JPEG in base64 for each of these images that can be read, by id."""
    from trainready._sources.interface import in_batches
    from trainready._sources.reader import stream_images

    made: dict[str, str | None] = {}
    with ThreadPoolExecutor(threads) as pool:
        for batch in in_batches(stream_images(dataset, ids)):
            pictures = pool.map(
                partial(thumbnail, rendering=dataset.location.rendering), [sample.data or b"" for sample in batch]
            )
            made |= zip([sample.id for sample in batch], pictures, strict=True)
    return {image: picture for image, picture in made.items() if picture}


def thumbnail(data: bytes, rendering: Rendering) -> str | None:
    """A small JPEG in base64 of an encoded image; None if it can't be decoded, or is too large to."""
    import cv2

    from trainready._pixels.decode import UnreadableImage, decode_bytes, decode_rgb, read_header
    from trainready._pixels.jpeg import decode_reduced
    from trainready._pixels.tones import as_rgb, upright

    try:
        header = read_header(data)
        if decode_bytes(header) > _MOST_BYTES:
            return None
        side = max(header.width, header.height)
        reduction = next((each for each in (8, 4, 2) if side >= each * _LEAST_SIDE and header.format == "JPEG"), None)
        with _one_at_a_time if decode_bytes(header) > _LARGE_BYTES else nullcontext():
            reduced = decode_reduced(data, header, reduction) if reduction else None
            pixels = (
                decode_rgb(data, rendering=rendering)
                if reduced is None
                else as_rgb(upright(reduced, header.orientation))
            )
            if (scale := _MOST_SIDE / max(pixels.shape[:2])) < 1:
                size = [max(1, round(length * scale)) for length in pixels.shape[1::-1]]
                pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).astype("uint8", copy=False)
    except (UnreadableImage, MemoryError):
        return None
    # A small image is shown enlarged, and JPEG's artefacts with it.
    quality = 75 if side > _MOST_SIDE else 92
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return base64.b64encode(encoded.tobytes()).decode()


def _overlays(run: Run, ids: list[str]) -> Iterable[tuple[str, str, str]]:
    """The id, the picture and the words of each that can be drawn. Nothing, for a dataset without annotations."""
    if not ids or (annotated := annotations_of(run)) is None:
        return ()
    from trainready._annotations.columns import AnnotationColumns
    from trainready._stages.annotations.overlays import draw_overlays

    return draw_overlays(run.dataset, AnnotationColumns(**annotated.columns), ids, _OVERLAY_SIDE)


def _read_rows(images_table: Path, numbers: set[int]) -> dict[int, dict[str, Any]]:
    import pyarrow.parquet as pq

    columns = ["id", "split", "label", "class", "path", "content_hash", "width", "height"]
    rows: dict[int, dict[str, Any]] = {}
    start = 0
    with pq.ParquetFile(images_table) as file:
        for group in range(file.num_row_groups):
            stop = start + file.metadata.row_group(group).num_rows
            if wanted := sorted(number for number in numbers if start <= number < stop):
                table = file.read_row_group(group, columns, use_threads=False)
                rows |= zip(wanted, table.take([number - start for number in wanted]).to_pylist(), strict=True)
            start = stop
    return rows
