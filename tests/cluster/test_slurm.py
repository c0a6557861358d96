"""The workflow on a real SLURM cluster."""

import json
import re
import subprocess

import pytest
from builders import jpegs, write_shard
from cluster.slurm_cluster import wait_for
from workflow_runner import PROJECT, QUICK, command, contents, snakemake

from trainready._engine.run import Run
from trainready._stages.convert.result import WriteResult

pytestmark = pytest.mark.slurm

# The first attempt of model_memory outgrows what it asked for, and SLURM kills it. time_model may start before it.
GREEDY_MODEL = """
import pathlib, psutil, time, torch

def build():
    tried = pathlib.Path("tried")
    words = [word for each in (psutil.Process(), psutil.Process().parent()) for word in each.cmdline()]
    if any("stages/model_memory/" in word for word in words) and not tried.exists():
        tried.touch()
        hoard = b"x" * (7000 << 20)
        time.sleep(120)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 6))
"""


def submit(cluster, folder, *arguments, **settings):
    words = command(*arguments, "--profile", PROJECT / "profiles/slurm", cores=None, **settings)
    with (folder / "terminal.txt").open("w") as terminal:
        return cluster.start(*words, cwd=folder, stdout=terminal, stderr=subprocess.STDOUT)


def finish(run, folder):
    try:
        run.wait(timeout=1200)
    finally:
        run.kill()
    return (folder / "terminal.txt").read_text()


def test_the_demo_survives_a_cancelled_job_and_one_killed_for_memory(cluster, tmp_path):
    (tmp_path / "greedy.py").write_text(GREEDY_MODEL)
    gpu = {"slurm_gpu_partition": "gpus", "slurm_gpu_type": "mock", "slurm_exclusive": True}
    run = submit(cluster, tmp_path, model="greedy:build", slurm_account="lab", **gpu, **QUICK)

    def attempts(rule):
        return [job for job in cluster.jobs(tmp_path) if job["Comment"] == f"rule_{rule}"]

    try:
        cancelled = wait_for(lambda: [j for j in attempts("assemble") if j["JobState"] == "RUNNING"], "assemble", 600)
        cluster.ask("scancel", cancelled[0]["JobId"])
    finally:
        shown = finish(run, tmp_path)
    assert run.returncode == 0, shown

    assert [job["JobState"] for job in attempts("assemble")] == ["CANCELLED", "COMPLETED"]
    killed, retried = attempts("model_memory")
    assert killed["JobState"] != "COMPLETED"
    assert any(
        "Exceeded job memory limit" in log.read_text() for log in tmp_path.glob(".snakemake/slurm_logs/**/*.log")
    )
    assert int(retried["MinMemoryNode"].rstrip("M")) == 2 * int(killed["MinMemoryNode"].rstrip("M"))

    def asked(job):
        return job["Partition"], job["NumCPUs"], job.get("TresPerJob"), job["OverSubscribe"]

    assert asked(retried) == ("gpus", "2", "gres:gpu:mock:1", "NO")
    assert asked(attempts("time_loaders")[0]) == ("main", "2", None, "NO")
    assert asked(attempts("pack")[0]) == ("main", "1", None, "OK")
    assert not any(attempts(rule) for rule in ("demo", "inspect_files", "recommend", "everything", "scan", "repair")), (
        "local or grouped"
    )
    assert {job["Account"] for job in cluster.jobs(tmp_path)} == {"lab"}
    assert {job["NodeList"] for job in cluster.jobs(tmp_path)} == {"plain", "graphic"}

    results = tmp_path / "results"
    [timed] = (results / "stages/model_memory").glob("*.json")
    assert f'"{retried["JobId"]}"' in json.dumps(json.loads(timed.read_text())["environment"])
    snakemake(tmp_path, "convert", results="local")
    assert contents(results / "clean", results / "tfdata") == contents(
        tmp_path / "local/clean", tmp_path / "local/tfdata"
    )


def test_both_nodes_write_shards_and_the_bytes_are_those_of_a_local_run(cluster, tmp_path):
    # Each split is a job's share and a clean file, and a node has room for two of those jobs.
    for number, split in enumerate(("train", "validation", "test")):
        write_shard(tmp_path / f"data/{split}.parquet", jpegs(20, 20 * number))
    settings = {"data": "data", "shuffle_seed": 1, "num_shards": 2, "encoder": "none"}
    run = submit(cluster, tmp_path, "verify", part_mb=0.001, **settings)
    shown = finish(run, tmp_path)
    assert run.returncode == 0, shown

    results, nodes = Run(tmp_path / "results"), set()
    for job in cluster.jobs(tmp_path):
        named = re.fullmatch(r"rule_(write_\w+)_wildcards_(.+)", job["Comment"])
        if named and results.result(named[1], WriteResult, named[2]).rewritten:
            nodes.add(job["NodeList"])
    assert nodes == {"plain", "graphic"}
    snakemake(tmp_path, "verify", results="local", **settings)
    for name in ("clean", "tfdata"):
        assert contents(tmp_path / "results" / name) == contents(tmp_path / "local" / name) != {}


def test_a_partition_that_the_cluster_lacks_is_refused_before_any_job(cluster, tmp_path):
    run = submit(cluster, tmp_path, "audit", slurm_partition="absent")
    shown = finish(run, tmp_path)
    assert run.returncode != 0 and "no partition 'absent'. It has main and gpus" in shown, shown
    assert not (tmp_path / "results").exists()
