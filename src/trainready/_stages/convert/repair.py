"""The `repair` stage: re-encodes those images of one part that can't be kept as they are.

Pillow does the resizing: its arithmetic is in integers, so every CPU gives the same bytes.
"""

import io
import math
from typing import NamedTuple

from PIL import Image
from xxhash import xxh3_128_digest

from trainready._engine.job import Job
from trainready._pixels.decode import Rendering, decode, read_header
from trainready._pixels.stock import MOST_PIXELS
from trainready._sources.model import Sample, image_id
from trainready._stages.audit.tables import as_scanned, read_scan
from trainready._stages.convert.location import without_location
from trainready._stages.convert.result import RepairResult
from trainready._stages.convert.rows import read_chosen
from trainready._stages.convert.space import require_space
from trainready._stages.convert.tables import write_repairs
from trainready._system.threads import map_in_threads
from trainready.progress import Progress

_LONGEST_JPEG_SIDE = 65_500
_JPEG_OPTIONS = {"quality": 95, "subsampling": "4:4:4"}
_PNG_OPTIONS = {"compress_level": 3}
_SCANNED = ["file", "row", "item", "status", "needs_repair", "width", "height", "bytes", "byte_hash"]


class _Task(NamedTuple):
    position: int
    id: str
    scanned_hash: bytes
    size: tuple[int, int]
    """As stored."""
    needs_repair: bool
    is_resized: bool
    estimated_bytes: int


def run(job: Job) -> RepairResult:
    tasks = _tasks(job)
    print(require_space(job, {"re-encoded images": sum(task.estimated_bytes for task in tasks)}))

    def fix(work: tuple[_Task, Sample]) -> tuple[bytes, bool]:
        """The bytes to store, and whether they were re-encoded."""
        task, sample = work
        data = as_scanned(sample, task.scanned_hash)
        stripped = None if task.needs_repair or task.is_resized else without_location(data)
        # The scan's own test decides, so a location in a form that was not removed goes by re-encoding.
        if stripped and not read_header(stripped).gps:
            return stripped, False
        return recode(data, task.size, job.settings.max_image_pixels, job.part.location.rendering), True

    rows = []
    samples = (sample for batch in read_chosen(job.part, [task.id for task in tasks]) for sample in batch.samples)
    fixed = map_in_threads(fix, zip(tasks, samples, strict=True), job.threads)
    with (
        open(job.output(".images"), "wb") as images,
        Progress(len(tasks), f"repair {job.part_name}", "images", job.console) as progress,
    ):
        for task, (data, is_recoded) in zip(tasks, fixed, strict=True):
            # Taking a location out is quick to do again, and keeping the result would be a third copy of the photos.
            offset = images.tell() if is_recoded else -1
            images.write(data if is_recoded else b"")
            rows.append((task.position, offset, len(data), *task.size, task.is_resized, xxh3_128_digest(data)))
            progress.advance()
        size = images.tell()
    write_repairs(job, rows)
    return RepairResult(
        repaired=sum(task.needs_repair for task in tasks), resized=sum(task.is_resized for task in tasks), bytes=size
    )


def stored_size(width: int, height: int, shorter_side: int | None) -> tuple[int, int]:
    """The size after conversion, which is never larger."""
    if shorter_side and (shorter := min(width, height)) > shorter_side:
        width, height = round(width * shorter_side / shorter), round(height * shorter_side / shorter)
    if width * height > MOST_PIXELS:
        scale = math.sqrt(MOST_PIXELS / (width * height))
        width, height = max(int(width * scale), 1), max(int(height * scale), 1)
    return width, height


def recode(data: bytes, size: tuple[int, int], max_pixels: int, rendering: Rendering) -> bytes:
    """The image at `size` under the pixel rule, with no metadata: JPEG and HEIC as JPEG, and anything else as PNG."""
    header = read_header(data)
    image = Image.fromarray(decode(data, header, max_pixels, rendering).pixels)
    image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    format = "JPEG" if header.format in ("JPEG", "HEIF") and max(size) <= _LONGEST_JPEG_SIDE else "PNG"
    encoded = io.BytesIO()
    image.save(encoded, format, **(_JPEG_OPTIONS if format == "JPEG" else _PNG_OPTIONS))
    return encoded.getvalue()


def _tasks(job: Job) -> list[_Task]:
    strips = job.settings.strip_location
    scan = read_scan(job, job.part.name, _SCANNED + ["gps"] * strips)
    tasks = []
    for position, row in enumerate(row for batch in scan.to_batches(4096) for row in batch.to_pylist()):
        if row["status"] != "ok":
            continue
        size = stored_size(row["width"], row["height"], job.settings.resize)
        needs_repair, is_resized = row["needs_repair"], size != (row["width"], row["height"])
        if needs_repair or is_resized or row.get("gps"):
            name = image_id(row["file"], row["row"], row["item"])
            estimate = (needs_repair or is_resized) * row["bytes"] * math.prod(size) // (row["width"] * row["height"])
            tasks.append(_Task(position, name, row["byte_hash"], size, needs_repair, is_resized, estimate))
    return tasks
