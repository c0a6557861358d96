"""Requests that fit a cluster's limits, and a run that outlasts a full queue and a short memory of jobs."""

import shutil
import subprocess

import pytest
from builders import write_dataset
from cluster.slurm_cluster import SEARCH_PATH
from workflow_runner import PROJECT, command

from trainready import SettingsError
from trainready._engine import cluster as slurm
from trainready._engine.resources import placement
from trainready._settings import Settings
from trainready._stages.catalog import STAGES

PARTITIONS = [
    "PartitionName=main Default=YES MaxTime=1-02:30:00 MaxCPUsPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
    "PartitionName=gpu Default=NO MaxTime=UNLIMITED MaxCPUsPerNode=UNLIMITED MaxMemPerCPU=4000",
]
NODES = [
    "NodeName=wide CPUEfctv=126 CPUTot=128 Gres=(null) RealMemory=64000 MemSpecLimit=4000 State=IDLE Partitions=main",
    "NodeName=fat CPUTot=4 Gres=(null) RealMemory=900000 State=MIXED Partitions=main,gpu Comment=was RealMemory=1",
    "NodeName=old CPUTot=512 Gres=(null) RealMemory=999000 State=DOWN+DRAIN Partitions=main",
    "NodeName=a CPUTot=32 Gres=gpu:a100-80gb:4(S:0,1),gpu:1g.10gb:7 RealMemory=500000 State=IDLE Partitions=gpu",
    "NodeName=b CPUTot=64 Gres=shard:8,gpu:2 RealMemory=100000 State=IDLE Partitions=gpu",
]

# Accounting limits need a database, so this refuses as they do: while another job is queued, or always.
SBATCH = """#!/bin/sh
exec 9>{folder}/lock; flock 9
if [ -e {folder}/closed ] || [ -n "$({squeue} -h)" ]; then
  echo "sbatch: error: AssocMaxSubmitJobLimit" >&2; echo refused >> {folder}/refusals; exit 1
fi
exec {sbatch} "$@"
"""
# It fails once, and lists no job that has ended, as when MinJobAge is shorter than the pause between polls.
SQUEUE = """#!/bin/sh
case "$*" in *--name=*) mkdir {folder}/asked 2>/dev/null && exit 1;; esac
exec {squeue} "$@" --states=PENDING,RUNNING,COMPLETING
"""


@pytest.fixture
def described(monkeypatch):
    monkeypatch.setattr(slurm, "ask_slurm", lambda *words: {"partitions": PARTITIONS, "nodes": NODES}[words[-1]])
    slurm._partitions.cache_clear()
    yield
    slurm._partitions.cache_clear()


def test_memory_is_capped_by_the_nodes_that_have_the_jobs_cores(described):
    assert slurm.limits(Settings(), 0) == (126, 900_000, 1590, ())
    assert slurm.limits(Settings(), 0, cpus=8).memory_mb == 60_000


def test_a_gpu_job_is_capped_by_the_nodes_that_have_its_gpus(described):
    settings = Settings(slurm_gpu_partition="gpu")
    assert slurm.limits(settings, 1)[:2] == (64, 128_000)
    assert slurm.limits(settings.model_copy(update={"slurm_gpu_type": "a100-80gb"}), 4)[:2] == (32, 128_000)


def test_a_gpu_type_that_the_partition_lacks_is_refused(described):
    with pytest.raises(SettingsError, match=r"gpu has no GPU 'a100'\. It has 1g\.10gb and a100-80gb"):
        slurm.check_partitions(Settings(slurm_gpu_partition="gpu", slurm_gpu_type="a100"))


@pytest.mark.slurm
def test_a_gpu_type_with_a_hyphen_is_given(cluster, tmp_path):
    asked = placement(STAGES["time_model"], Settings(slurm_gpu_type="mock-80gb", slurm_gpu_partition="gpus"))
    (tmp_path / "Snakefile").write_text(
        f"rule given:\n    output: 'gpus'\n    resources: mem_mb=1000, runtime=5, **{asked!r}\n"
        "    shell: 'echo $CUDA_VISIBLE_DEVICES > {output}'\n"
    )
    status, shown = run_on(cluster, tmp_path, command("--profile", PROJECT / "profiles/slurm", project=tmp_path))
    assert status == 0 and (tmp_path / "gpus").read_text().strip() in ("2", "3"), shown


def run_on(cluster, folder, words, path=""):
    environment = {**cluster.environment, "PATH": path + cluster.environment["PATH"]}
    run = cluster.start(*words, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        shown = run.communicate(timeout=300)[0]
    finally:
        run.kill()
    return run.returncode, shown


def audit_under_limits(cluster, folder, *options):
    (folder / "bin").mkdir()
    real = {name: shutil.which(name, path=SEARCH_PATH) for name in ("sbatch", "squeue")}
    for name, script in {"sbatch": SBATCH, "squeue": SQUEUE}.items():
        (folder / "bin" / name).write_text(script.format(folder=folder, **real))
        (folder / "bin" / name).chmod(0o755)
    write_dataset(folder / "data")
    options = ("--profile", PROJECT / "profiles/slurm", "--retries", 0, *options)
    words = command("results/audit/images.parquet", *options, cores=None, data="data", slurm_account="lab")
    return run_on(cluster, folder, words, f"{folder}/bin:")


@pytest.mark.slurm
def test_a_submit_limit_and_purged_jobs_cost_no_retry(cluster, tmp_path):
    status, shown = audit_under_limits(cluster, tmp_path)
    assert status == 0 and (tmp_path / "results/audit/images.parquet").exists(), shown
    assert (tmp_path / "refusals").exists() and (tmp_path / "asked").exists() and "wait their turn" in shown


@pytest.mark.slurm
def test_a_submit_limit_of_zero_ends_the_run_with_slurms_reason(cluster, tmp_path):
    (tmp_path / "closed").touch()
    status, shown = audit_under_limits(cluster, tmp_path)
    assert status != 0 and "AssocMaxSubmitJobLimit" in shown, shown
