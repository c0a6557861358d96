"""Runs the conversion's jobs in the test's own process, which is quick and lets a test shrink the sizes of files."""

from dataclasses import replace

import pyarrow.parquet as pq
from stage_runner import plan_launch

from trainready._engine import runner
from trainready._engine.job import Job
from trainready._engine.run import Run
from trainready._stages.catalog import STAGES


def convert(data, results, *stages, before_job=None, **settings):
    """Like `run_stages`. It is not for `pack`, since TensorFlow must stay out of this process."""
    launch = plan_launch(data, results, **{"formats": "parquet", **settings})
    plan, redone = launch.plan, set()
    launch.begin()
    try:
        for stage in plan.with_needs(stages or ["verify"]):
            for part in plan.job_names(stage):
                if not launch.is_current(stage, part) or redone.intersection(plan.needs[stage]):
                    redone.add(stage)
                    if before_job:
                        before_job(stage, part)
                    runner._run_stage(Job(results, replace(STAGES[stage], without_pandas=False), part, 1))
    finally:
        launch.end()
    return Run(results)


def stored(results, split="train"):
    return pq.read_table(results / "clean" / split).to_pylist()


def row_numbers(rows):
    return [int(row["id"].rpartition("#")[2]) for row in rows]


def identities(folder):
    """The inode and time of each shard."""
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".parquet", ".tar", ".snapshot"))
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in files]


def findings(run, stage="select"):
    return {finding["id"]: finding for finding in run.artifact(stage).result["findings"]}
