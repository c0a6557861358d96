"""Runs the conversion's jobs in the test's own process, which is quick and lets a test shrink the sizes of files."""

import csv
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from stage_runner import run_workflow

from trainready._engine import runner
from trainready._engine.job import Job
from trainready._stages.catalog import STAGES
from trainready._stages.convert.drops import Audited
from trainready._stages.convert.fates import Fates


def convert(data, results, *stages, **options):
    """Like `run_stages`. It is not for `pack`, since TensorFlow must stay out of this process."""

    def run_job(stage, part, command):
        runner._run_stage(Job(results, replace(STAGES[stage], without_pandas=False), part, 1))

    options = {"formats": "parquet", "encoder": "none", **options}
    return run_workflow(data, results, stages or ["verify"], run_job, **options)


def stored(results, split="train"):
    return pq.read_table(results / "clean" / split).to_pylist()


def row_numbers(rows):
    return [int(row["id"].rpartition("#")[2]) for row in rows]


def dropped(results):
    """Each dropped image's reason, by id."""
    with open(results / "dropped.csv", encoding="utf-8-sig") as file:
        return {row["id"]: row["reason"] for row in csv.DictReader(file)}


def undecided(folder, ids, labels, splits, flags, groups, exact=None, likely=None, classes="abcdefg", names=None):
    """Fates and flags of images that need not exist. Their bytes are their ids. `likely` is the semantic table."""
    as_groups = lambda numbers: pa.array(numbers or [None] * len(ids), pa.int64())  # noqa: E731
    table = {"flags": pa.array(flags, pa.list_(pa.string())), "duplicate_group": as_groups(groups)}
    pq.write_table(
        pa.table(table | {"exact_group": as_groups(exact), "group": as_groups(groups)}),
        folder / "audit",
        row_group_size=3000,
    )
    if likely:
        pq.write_table(pa.table({"group": as_groups(groups)} | likely), folder / "semantic")
    images = {
        "id": pa.array(ids, pa.large_string()),
        "status": ["ok"] * len(ids),
        "source_hash": pa.array([name.encode().ljust(16)[:16] for name in ids], pa.binary(16)),
        "split": np.array(splits, np.int32),
        "label": np.array(labels, np.int64),
    }
    fates = Fates(pa.table(images), list(classes), names or ["train", "test", "unlisted"], None)
    return fates, Audited(folder / "audit", likely and folder / "semantic")


def identities(folder):
    """The inode and time of each shard."""
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".parquet", ".tar", ".snapshot"))
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in files]


def findings(run, stage="select"):
    return {finding["id"]: finding for finding in run.artifact(stage).result["findings"]}
