"""The `check` stages: take digests of the rows in one job's files, and of those in its share of the source.

A shuffled file's rows come from every share, so the two are compared later, by the stage that publishes the files.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._formats.manifests import file_checksum
from trainready._stages.convert.digests import row_digests
from trainready._stages.convert.result import CheckedFile, CheckResult, WriteResult
from trainready._stages.convert.shards import PlannedShard, ShardPlan, rows_of
from trainready._stages.convert.tables import within
from trainready._stages.convert.write import restore_images
from trainready.progress import Progress

FIELDS = ("id", "label", "image", "other columns")
DIGESTS = np.dtype([("row", np.int64), ("digests", np.uint64, len(FIELDS))])


def run(job: Job) -> CheckResult:
    plan = ShardPlan(job)
    # A tree's images are new files each time.
    passed = {} if job.is_forced or plan.format.is_tree else _passed(job, plan)
    own = plan.own_shards()
    restore_images(job, plan, own)
    written = job.result(plan.format.step("write"), WriteResult, job.part_name).files
    files = {
        s.name: passed[s.name] for s in own if s.name in passed and passed[s.name].checksum == written[s.name].checksum
    }
    pending = [shard for shard in own if shard.name not in files]
    unproven = (s for s in plan.shards if s.name not in passed or not _was_written_as(s, passed[s.name]))
    rows = within(np.sort(rows_of(unproven)), plan.source_span(job.share.name))
    total = len(rows) + sum(len(shard.rows) for shard in pending)
    with (
        Progress(total, f"{job.stage.name} {job.part_name}", "rows", job.console) as progress,
        open(job.output(".stored"), "wb") as stored,
    ):
        _digests(plan.stored_rows(rows), rows, progress).tofile(job.output(".source"))
        # TensorFlow may come next, and needs the room.
        pa.default_memory_pool().release_unused()
        for shard in pending:
            try:
                if file_checksum(shard.cached) != written[shard.name].checksum:
                    raise ValueError("it has changed since it was written")
                found = _digests(plan.writer.read(shard.cached, len(shard.rows)), shard.rows, progress)
                undecoded = _undecoded(plan, shard)
            except (OSError, ValueError, pa.ArrowException) as error:
                raise reject(plan, shard, f"can't be read back: {error}") from error
            stored.write(found.data)
            checksum = written[shard.name].checksum
            files[shard.name] = CheckedFile(checksum=checksum, undecoded=undecoded, reader=plan.writer.reader())
    return CheckResult(files=files)


def passed_path(job: Job, plan: ShardPlan) -> Path:
    """Where the publishing stage notes the files that it found to be right."""
    stage = plan.format.step("check")
    return job.layout.cache(stage) / f"{job.plan.codes[stage]}.json"


def reject(plan: ShardPlan, shard: PlannedShard, fault: str) -> DataError:
    """Delete a wrong file, so that the next run writes it again, and give the error to raise."""
    shard.cached.unlink(missing_ok=True)
    name = f"A part of {plan.folder}" if plan.format.is_tree else plan.folder / shard.path
    return DataError(f"{name} {fault}. It was not published. Run the workflow again.")


def _passed(job: Job, plan: ShardPlan) -> dict[str, CheckedFile]:
    with suppress(OSError, ValueError):
        return CheckResult.model_validate_json(passed_path(job, plan).read_bytes()).files
    return {}


def _was_written_as(shard: PlannedShard, checked: CheckedFile) -> bool:
    written = shard.written()
    return written is not None and written.checksum == checked.checksum


def _digests(tables: Iterable[pa.Table], rows: np.ndarray, progress: Progress) -> np.ndarray:
    found, count = np.zeros(len(rows), DIGESTS), 0
    found["row"] = rows
    for table in tables:
        if count + len(table) <= len(rows):
            groups = [*([table[name]] for name in FIELDS[:-1]), table.drop_columns(list(FIELDS[:-1])).columns]
            found["digests"][count : count + len(table)] = np.stack(
                [row_digests(g, len(table)) for g in groups], axis=1
            )
        count += len(table)
        progress.advance(len(table))
    if count != len(rows):
        raise ValueError(f"it has {count:,} rows, not {len(rows):,}")
    return found


def _undecoded(plan: ShardPlan, shard: PlannedShard) -> list[str] | None:
    sizes = plan.writer.decoded_sizes(shard.cached, len(shard.rows))
    if sizes is None:
        return None
    expected = np.stack([plan.selection[name][shard.rows] for name in ("height", "width")], axis=1)
    return [plan.selection.id(row) for row in shard.rows[(sizes != expected).any(axis=1)]]
