"""The `spool` stages: read a share of the source once, and sort its rows by the job that will write them.

Without this, a shuffled or round-robin file would need a row from every page of the source, and so each write job would
read all of it. The spool is only a shortcut: a write job reads from the source whatever it does not find here.
"""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainready._engine.job import Job
from trainready._stages.convert.order import BUCKET_BYTES, gathered, rows_by_bucket
from trainready._stages.convert.result import SpoolResult
from trainready._stages.convert.shards import ShardPlan
from trainready._stages.convert.space import require_space
from trainready._stages.convert.tables import within
from trainready._system.files import atomic_path
from trainready.progress import Progress

_ROW = "row in the selection"


def run(job: Job) -> SpoolResult:
    plan = ShardPlan(job)
    span = plan.source_span(job.share.name)
    takers = np.full(len(plan.selection), -1, np.int16)
    for shard in plan.shards:
        if job.is_forced or not shard.written():
            takers[shard.rows] = shard.job
    rows = span.start + np.flatnonzero(takers[span.start : span.stop] >= 0)
    for stale in set(job.cache.glob("*")) - {job.cache / job.key}:
        shutil.rmtree(stale, ignore_errors=True)
    print(require_space(job, {"stages/": int(plan.row_bytes[rows].sum())}))
    start = 0
    with Progress(len(rows), f"{job.stage.name} {job.part_name}", "images", job.console) as progress:
        for table in gathered(plan.stored_rows(rows), BUCKET_BYTES):
            own = rows[start : start + len(table)]
            table = table.append_column(_ROW, pa.array(own))
            for taker, positions in rows_by_bucket(takers[own]):
                # Each write is a stream of its own, so that no more than one file is ever open.
                with (
                    open(job.scratch / plan.jobs[taker], "ab") as file,
                    pa.ipc.new_stream(file, table.schema) as stream,
                ):
                    stream.write_table(table.take(positions))
            start += len(table)
            progress.advance(len(table))
    for piece in job.scratch.iterdir():
        with atomic_path(job.cache / job.key / piece.name / job.share.name) as partial:
            piece.rename(partial)
    return SpoolResult(rows=len(rows))


def spooled_rows(job: Job, plan: ShardPlan, rows: np.ndarray) -> Iterator[pa.Table]:
    """What `plan.stored_rows` would give to this write job, from the spool as far as that has it."""
    if not _folder(job, plan).is_dir():
        yield from plan.stored_rows(rows)
        return
    for share in plan.jobs:
        wanted = within(rows, plan.source_span(share))
        for table in _tables(_folder(job, plan) / share):
            found = table[_ROW].to_numpy()
            is_wanted = np.isin(found, wanted)
            if not np.array_equal(found[is_wanted], wanted[: is_wanted.sum()]):
                break
            yield table.drop_columns(_ROW).filter(is_wanted)
            wanted = wanted[is_wanted.sum() :]
        yield from plan.stored_rows(wanted)


def discard_spool(job: Job, plan: ShardPlan) -> None:
    shutil.rmtree(_folder(job, plan), ignore_errors=True)


def _folder(job: Job, plan: ShardPlan) -> Path:
    stage = plan.format.step("spool")
    return job.layout.cache(stage) / job.plan.keys[stage] / job.share.name


def _tables(path: Path) -> Iterator[pa.Table]:
    with suppress(OSError, pa.ArrowException), pa.OSFile(str(path)) as file:
        while file.tell() < file.size():
            yield pa.ipc.open_stream(file).read_all()
