"""The `repair` stage: re-encodes those images of one part that can't be kept as they are."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._pixels.errors import UnreadableImage
from trainready._sources.model import Sample
from trainready._sources.reader import read_samples
from trainready._stages.audit.tables import read_scan
from trainready._stages.convert.in_threads import map_in_threads
from trainready._stages.convert.recode import Recoded, recode, stored_size
from trainready._stages.convert.result import RepairResult
from trainready._stages.convert.space import require_space
from trainready._stages.convert.tables import REPAIRS_SCHEMA, repaired_images_path, repairs_path
from trainready.progress import Progress


def run(job: Job) -> RepairResult:
    name, shorter_side, max_pixels = job.part.name, job.settings.resize, job.settings.max_image_pixels
    scan = read_scan(job, name, ["status", "needs_repair", "width", "height", "bytes"]).to_pydict()
    is_resized: dict[int, bool] = {}
    estimate = 0
    for position, (status, needs_repair, width, height, size) in enumerate(zip(*scan.values(), strict=True)):
        if status == "ok":
            new_width, new_height = stored_size(width, height, shorter_side)
            if needs_repair or (new_width, new_height) != (width, height):
                is_resized[position] = (new_width, new_height) != (width, height)
                estimate += size * new_width * new_height // (width * height)
    print(require_space(job, {"re-encoded images": estimate}))

    def mend(sample: Sample) -> Recoded:
        try:
            return recode(sample.data or b"", shorter_side, max_pixels)
        except UnreadableImage as error:
            raise DataError(
                f"{sample.id} decoded when it was scanned, and now does not: {error}. "
                "Run the workflow again once the source has stopped changing."
            ) from error

    rows = []
    progress = Progress(len(is_resized), f"repair {name}", "images", job.console)
    with open(repaired_images_path(job, name), "wb") as images, progress:
        recoded = map_in_threads(mend, _samples_at(job, is_resized), job.threads)
        for (position, resized), image in zip(is_resized.items(), recoded, strict=True):
            images.write(image.data)
            rows.append((position, image.format, len(image.data), image.width, image.height, resized))
            progress.advance()
    with pa.ipc.new_file(str(repairs_path(job, name)), REPAIRS_SCHEMA) as writer:
        if rows:
            writer.write(pa.record_batch([list(column) for column in zip(*rows, strict=True)], REPAIRS_SCHEMA))
    return RepairResult(
        repaired=sum(scan["needs_repair"][position] for position in is_resized),
        resized=sum(is_resized.values()),
        bytes=repaired_images_path(job, name).stat().st_size,
    )


def _samples_at(job: Job, positions: dict[int, bool]) -> Iterator[Sample]:
    """The source is read no further than the last of them: for most parts, not at all."""
    samples = islice(read_samples(job.part), max(positions, default=-1) + 1)
    return (sample for position, sample in enumerate(samples) if position in positions)
