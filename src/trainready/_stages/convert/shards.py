"""Works out one format's files from the selection: their rows, the job that writes each, and where they are kept.

Every job of the format does this for itself, and gets the same answer. A file is kept in the write stage's cache under
a digest of all that goes into it, so a job knows without reading anything which of its files are right already.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from trainready._engine.job import Job
from trainready._formats.manifests import file_checksum
from trainready._stages.convert.order import weights
from trainready._stages.convert.result import SelectResult, WrittenFile
from trainready._stages.convert.rows import converted_rows
from trainready._stages.convert.stages import runs_of_parts
from trainready._stages.convert.tables import Selection
from trainready._system.files import write_if_changed
from trainready._writers.registry import format_of
from trainready._writers.tree import images_of


@dataclass(frozen=True)
class PlannedShard:
    split: str
    path: str
    """Its place in the published folder."""
    rows: np.ndarray
    """Rows of the selection, in the order in which it holds them."""
    bytes: int
    """An estimate."""
    job: int
    """Which of the jobs writes it, and which checks it."""
    cached: Path
    images: Path | None
    """In a format with a file for each image, the folder that holds those until they are published."""

    @property
    def name(self) -> str:
        return self.cached.name

    @property
    def has_images(self) -> bool:
        return self.images is None or self.images.is_dir()

    def written(self) -> WrittenFile | None:
        """What was recorded of its cached file, if that is still there at its size, with its images."""
        with suppress(OSError, ValueError):
            record = WrittenFile.model_validate_json(self.cached.with_suffix(".json").read_bytes())
            return record if self.cached.stat().st_size == record.bytes and self.has_images else None
        return None

    def record(self, checksum: str) -> WrittenFile:
        status = self.cached.stat()
        record = WrittenFile(bytes=status.st_size, checksum=checksum, mtime_ns=status.st_mtime_ns)
        write_if_changed(self.cached.with_suffix(".json"), record.model_dump_json().encode())
        return record

    def still_holds(self, record: WrittenFile) -> bool:
        """Whether the cached file is as recorded. It is read only if its time has changed."""
        with suppress(OSError):
            status = self.cached.stat()
            is_untouched = (status.st_size, status.st_mtime_ns) == (record.bytes, record.mtime_ns)
            return is_untouched or file_checksum(self.cached) == record.checksum
        return False


class ShardPlan:
    """The files of the format that `job` works for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.format = format_of(job.stage.name)
        self.selected = job.result("select", SelectResult)
        self.selection = Selection(job)
        settings = {name: getattr(job.settings, name) for name in self.format.settings}
        self.writer = self.format.writer_class()(
            settings, self.selection.schema, job.threads, self.selected.image_formats
        )
        self.writer.require_fit(self.selected.classes)
        self.jobs = [share.name for share in job.plan.jobs[self.format.step("write")]]
        self.cache = job.layout.cache(self.format.step("write"))
        self.folder = job.layout.root / self.format.folder
        self.row_bytes = np.zeros(len(self.selection), np.int64)
        """An estimate for each kept row of the selection."""
        self.shards = list(self._plan())

    def own_shards(self) -> list[PlannedShard]:
        own = self.jobs.index(self._job.share.name)
        return [shard for shard in self.shards if shard.job == own]

    def source_span(self, name: str) -> range:
        """The rows of the selection in one job's share of the source."""
        parts = runs_of_parts(self._job.plan.parts, len(self.jobs))[self.jobs.index(name)]
        return range(self.selection.parts[parts[0].name].start, self.selection.parts[parts[-1].name].stop)

    def stored_rows(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """What the format holds for these sorted rows of the selection, read from the source."""
        tables = converted_rows(self._job, self.selection, self.selected.renamed_columns, rows, self.writer.schema)
        # A batch of tiny images can grow a thousandfold as tensors.
        step = max(16 * 2**20 // max(int(self.row_bytes[rows].mean()), 1), 1) if len(rows) else 1
        sizes = np.stack([self.selection[side][rows] for side in ("width", "height")], axis=1)
        for some in (table.slice(start, step) for table in tables for start in range(0, len(table), step)):
            yield self.writer.stored(some, sizes[: len(some)])
            sizes = sizes[len(some) :]

    def _plan(self) -> Iterator[PlannedShard]:
        selection, writer = self.selection, self.writer
        common = repr((self._job.plan.codes[self.format.step("write")], writer.variant())).encode()
        common += writer.schema.serialize().to_pybytes()
        work = weights(selection["bytes"], selection["source_bytes"])
        total, done = max(int(work[selection["place"] >= 0].sum()), 1), 0
        for name, split in self.selected.written_splits.items():
            order = selection.stored_order(list(self.selected.splits).index(name), self.format.is_streamed)
            self.row_bytes[order] = writer.row_bytes(selection["bytes"][order], split.other_bytes)
            slices = writer.divide(self.row_bytes[order], selection["block"][order])
            for index, rows in enumerate(order[each] for each in slices):
                path, own = writer.path(name, index, len(slices)), int(work[rows].sum())
                # Files with no rows are alike, and each still needs a name of its own.
                content = selection["digest"][rows].tobytes() or path.encode()
                cached = self.cache / f"{xxhash.xxh3_128_hexdigest(common + content)}{writer.suffix}"
                job = min((done + own // 2) * len(self.jobs) // total, len(self.jobs) - 1)
                images = images_of(cached) if self.format.is_tree else None
                yield PlannedShard(name, path, rows, int(self.row_bytes[rows].sum()), job, cached, images)
                done += own


def rows_of(shards: Iterable[PlannedShard]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(shard.rows for shard in shards)])
