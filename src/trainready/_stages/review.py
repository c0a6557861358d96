"""The images that a stage offers for review, with their pictures.

The job that sets a flag stores its pictures, since it already has the source and the decoders at hand. The report
then draws review.html from these files, and reads no source. It imports this module, so the decoders come late.
"""

import base64
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainready._engine.job import Job
from trainready._engine.records import Record
from trainready._engine.run import Run
from trainready._sources.model import Dataset, Sample
from trainready._stages.annotations.result import Marks, annotations_of
from trainready._system.threads import map_in_threads

MOST_IMAGES = 2000
MOST_IN_A_SET = 48
"""So many of a set have a picture. The others are only listed, so that a choice for the whole set reaches them."""
MAP_SUFFIX = ".map"

_SUFFIX = ".review"
_MOST_UNPICTURED = 20_000
_MOST_SETS = 5000
_FULL_PIXELS = 600_000
_FULL_PICTURES = 48
"""The worst cases have `_FULL_PIXELS`, however many others there are."""


class _Budget(NamedTuple):
    """Pixels that some pictures share. It bounds both the pages' size and the time to make them."""

    total: int
    least: int

    def each(self, images: Collection[str]) -> dict[str, int]:
        return dict.fromkeys(images, min(max(self.total // max(len(images), 1), self.least), _FULL_PIXELS))


_FOR_FLAGGED = _Budget(80_000_000, 110_000)
_FOR_BROWSING = _Budget(50_000_000, 50_000)
_FOR_THE_REPORT = _Budget(20_000_000, 110_000)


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
    """A JPEG in base64."""
    marks: Marks | None = None


class StoredReview(Record):
    format_version: Literal[1, 2] = 2
    """Under version 1, the annotations were drawn into the pictures."""
    queues: dict[str, list[list[Pick]]]
    images: dict[int, ReviewedImage]
    """By row."""
    browsed: list[int] = []
    """The rows of a sample of every class."""


class StoredMap(Record):
    format_version: Literal[1] = 1
    places: dict[int, tuple[float, float]]
    """By row, from 0 to 1. Images that look alike lie close."""
    strays: list[int]
    """The rows whose nearest images are of other classes."""


def store_review(job: Job, queues: Queues, also: Iterable[str] = (), browse: bool = False) -> dict[str, str]:
    """Store the worst images of each finding beside the job's result. Gives their pictures by id, and `also`'s.

    With `browse`, it stores a sample of every class too.
    """
    from trainready._stages.browsing import sample_of_classes

    chosen, browsed = fair_share(queues), sample_of_classes(job) if browse else []
    rows = _read_rows(job.layout.images_table, {pick.row for s in _in_turns(chosen) for pick in s}.union(browsed))
    flagged = [rows[row]["id"] for row in pictured_rows(chosen)]
    pixels: dict[str, int] = {}
    for share in (
        _FOR_BROWSING.each([rows[row]["id"] for row in browsed]),
        _FOR_THE_REPORT.each(set(also)),
        _FOR_FLAGGED.each(flagged),
        dict.fromkeys(flagged[:_FULL_PICTURES], _FULL_PIXELS),
    ):
        pixels |= {image: max(count, pixels.get(image, 0)) for image, count in share.items()}
    pictures, marks = _pictures(job.dataset, pixels, job.threads), _marks(job, pixels)
    images = {
        number: ReviewedImage(
            **row, class_name=row["class"], thumbnail=pictures.get(row["id"]), marks=marks.get(row["id"])
        )
        for number, row in rows.items()
    }
    stored = StoredReview(queues=chosen, images=images, browsed=browsed)
    job.output(_SUFFIX).write_text(stored.model_dump_json(), encoding="utf-8")
    return pictures


def stored_review(run: Run, stage: str) -> StoredReview:
    return StoredReview.model_validate_json(run.side_file(stage, _SUFFIX).read_bytes())


def stored_reviews(run: Run) -> list[StoredReview]:
    """Those of the stages whose results are current."""
    return [StoredReview.model_validate_json(path.read_bytes()) for path in _current_files(run, _SUFFIX)]


def stored_map(run: Run) -> StoredMap | None:
    return next((StoredMap.model_validate_json(path.read_bytes()) for path in _current_files(run, MAP_SUFFIX)), None)


def _current_files(run: Run, suffix: str) -> list[Path]:
    paths = {stage: run.side_file(stage, suffix) for stage in run.plan.keys if stage not in run.plan.jobs}
    return [path for stage, path in paths.items() if path.is_file() and run.artifact(stage)]


def fair_share(queues: Queues, most: int = MOST_IMAGES) -> dict[str, list[list[Pick]]]:
    """At most `most` different pictures. The findings take turns, so that a large one crowds out no other."""
    waiting = {name: iter(sets) for name, sets in queues.items()}
    chosen: dict[str, list[list[Pick]]] = {}
    rows, spare = set[int](), _MOST_UNPICTURED
    while waiting:
        for name in list(waiting):
            picks = [pick._replace(row=int(pick.row)) for pick in next(waiting[name], ())[: MOST_IN_A_SET + spare]]
            new = {pick.row for pick in picks[:MOST_IN_A_SET]} - rows
            if picks and len(rows) + len(new) <= most and len(chosen.get(name, ())) < _MOST_SETS:
                chosen.setdefault(name, []).append(picks)
                rows |= new
                spare -= len(picks[MOST_IN_A_SET:])
            else:
                del waiting[name]
    return chosen


def pictured_rows(queues: Mapping[str, Sequence[Sequence[Pick]]]) -> list[int]:
    """Each once, and the worst of each finding first."""
    return list(dict.fromkeys(pick.row for picks in _in_turns(queues) for pick in picks[:MOST_IN_A_SET]))


def _in_turns(queues: Mapping[str, Sequence[Sequence[Pick]]]) -> Iterable[Sequence[Pick]]:
    longest = max(map(len, queues.values()), default=0)
    return (sets[place] for place in range(longest) for sets in queues.values() if place < len(sets))


def thumbnails(dataset: Dataset, ids: Iterable[str], threads: int = 1) -> dict[str, str]:
    """For the report, a JPEG in base64 of each of these images that can be read, by id."""
    return _pictures(dataset, _FOR_THE_REPORT.each(set(ids)), threads)


def _pictures(dataset: Dataset, pixels: Mapping[str, int], threads: int) -> dict[str, str]:
    from trainready._pixels.preview import preview
    from trainready._sources.reader import stream_images

    def picture(sample: Sample) -> tuple[str, bytes | None]:
        return sample.id, preview(sample.data or b"", dataset.location.rendering, pixels[sample.id])

    made = map_in_threads(picture, stream_images(dataset, pixels), threads)
    return {image: base64.b64encode(jpeg).decode() for image, jpeg in made if jpeg}


def _marks(run: Run, ids: Collection[str]) -> dict[str, Marks]:
    """Nothing, for a dataset without annotations."""
    if not ids or (annotated := annotations_of(run)) is None:
        return {}
    from trainready._annotations.columns import AnnotationColumns
    from trainready._stages.annotations.overlays import read_marks

    return dict(read_marks(run.dataset, AnnotationColumns(**annotated.columns), ids))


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
