"""The `write` stages: write those of one job's files of a format that are not there already."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._formats.manifests import file_checksum
from trainready._stages.convert.order import reorder
from trainready._stages.convert.result import WriteResult, WrittenFile
from trainready._stages.convert.shards import PlannedShard, ShardPlan, rows_of
from trainready._stages.convert.space import require_space
from trainready._stages.convert.spool import discard_spool, spooled_rows
from trainready._system.files import atomic_path
from trainready._writers.tree import images_of
from trainready._writers.writer import ListedFiles
from trainready.progress import Progress


def run(job: Job) -> WriteResult:
    plan = ShardPlan(job)
    _prune(plan)
    own, published = plan.own_shards(), {} if plan.format.is_tree else _published(plan)
    files = {shard.name: record for shard in own if not job.is_forced and (record := _reusable(shard))}
    pending = [shard for shard in own if shard.name not in files]
    if pending:
        # All that the format still needs: a disk that is too small should stop the first job, not the last.
        need = sum(shard.bytes for shard in plan.shards if not (shard.cached.exists() and shard.has_images))
        is_spooled = bool(job.plan.jobs[plan.format.step("spool")])
        print(require_space(job, {f"{plan.format.folder}/": sum(s.bytes for s in pending) if is_spooled else need}))
    files |= _write(job, plan, pending, partial(spooled_rows, job, plan))
    discard_spool(job, plan)
    for shard in own:
        if not job.is_forced and (twin := published.get(files[shard.name].checksum)):
            files[shard.name] = _adopt(twin, shard, files[shard.name])
        job.relied_on.append(shard.cached)
    return WriteResult(files=files, rewritten=len(pending))


def restore_images(job: Job, plan: ShardPlan, shards: Iterable[PlannedShard]) -> list[PlannedShard]:
    """Write again those shards whose images went into a folder that was published before, and return them."""
    if emptied := [shard for shard in shards if not shard.has_images]:
        print(require_space(job, {f"{plan.format.folder}/": sum(shard.bytes for shard in emptied)}))
        _write(job, plan, emptied, plan.stored_rows)
    return emptied


def _write(
    job: Job, plan: ShardPlan, shards: Sequence[PlannedShard], read: Callable[[np.ndarray], Iterator[pa.Table]]
) -> dict[str, WrittenFile]:
    """`read` gives what is stored for some sorted rows of the selection."""
    rows, files = rows_of(shards), {}
    ascending = np.sort(rows)
    tables = read(ascending)
    if not np.array_equal(ascending, rows):
        tables = reorder(tables, np.searchsorted(ascending, rows), plan.row_bytes[ascending], job.scratch)
    with Progress(len(rows), f"{job.stage.name} {job.part_name or ''}".strip(), "images", job.console) as progress:
        queue = _Queue(tables, progress)
        for shard in shards:
            path = job.scratch / shard.name
            plan.writer.write(path, queue.take(len(shard.rows)))
            checksum = file_checksum(path)
            if shard.images:
                # With no list, images that are half deleted can't pass for whole.
                shard.cached.unlink(missing_ok=True)
                shutil.rmtree(shard.images, ignore_errors=True)
                images_of(path).rename(shard.images)
            path.replace(shard.cached)
            files[shard.name] = shard.record(checksum)
    return files


def _prune(plan: ShardPlan) -> None:
    """Files of earlier conversions leave the cache. Those that are published stay so until the new folder is whole."""
    plan.cache.mkdir(parents=True, exist_ok=True)
    wanted = {shard.cached.stem for shard in plan.shards}
    stale = [path for path in plan.cache.iterdir() if path.name.lstrip(".").partition(".")[0] not in wanted]
    for path in sorted(stale, key=Path.is_dir):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _reusable(shard: PlannedShard) -> WrittenFile | None:
    record = shard.written()
    if record is None:
        return None
    # A file with one name may be one that the user deleted from the published folder because it was damaged.
    is_right = shard.still_holds(record) if shard.cached.stat().st_nlink > 1 else _has(shard.cached, record.checksum)
    return shard.record(record.checksum) if is_right else None


def _published(plan: ShardPlan) -> dict[str, Path]:
    """The files in the published folder, by the checksums that its manifest gives."""
    listing = ListedFiles(plan.folder)
    with suppress(DataError, OSError):
        plan.writer.list_files(listing)
    return {file.checksum: folder / file.path for folder, file in listing.files}


def _adopt(twin: Path, shard: PlannedShard, record: WrittenFile) -> WrittenFile:
    """Keep the published file that has the same bytes, so that rsync and backups see no change in it."""
    with suppress(OSError):
        if len(shard.rows) and not twin.samefile(shard.cached):
            with atomic_path(shard.cached) as link:
                os.link(twin, link)
                if not _has(link, record.checksum):
                    raise OSError("it is damaged")
            return shard.record(record.checksum)
    return record


def _has(path: Path, checksum: str) -> bool:
    return file_checksum(path) == checksum


class _Queue:
    """Hands out the rows of a stream of tables, so many at a time."""

    def __init__(self, tables: Iterable[pa.Table], progress: Progress) -> None:
        self._tables = iter(tables)
        self._progress = progress
        self._rest = pa.table({})

    def take(self, rows: int) -> Iterator[pa.Table]:
        while rows:
            while not len(self._rest):
                self._rest = next(self._tables)
            table, self._rest = self._rest.slice(0, rows), self._rest.slice(min(rows, len(self._rest)))
            rows -= len(table)
            yield table
            self._progress.advance(len(table))
