"""results/job/train.sbatch, submitted as it stands."""

import json
import subprocess
import sys

import pytest
from builders import write_dataset
from cluster.slurm_cluster import wait_for
from workflow_runner import PROJECT

from trainready._engine.run import Run
from trainready._stages.batching.result import RecommendResult

# After its first epoch, the first attempt waits to be requeued.
MODEL = """
import os, pathlib, time
from torch import nn

def wait(module, inputs):
    if not os.environ.get("SLURM_RESTART_COUNT") and pathlib.Path("results/job/checkpoints/last.pt").exists():
        time.sleep(600)

def build(num_classes):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, num_classes))
    model.register_forward_pre_hook(wait)
    return model
"""
SETTINGS = (
    "epochs=3 model=tiny:build transform=random_crop formats=parquet image_size=16 batch_size=4 batching_seconds=1 "
    "worker_counts=1 slurm_gpu_partition=gpus slurm_gpu_type=mock-80gb gpus_per_node=2 target_images_per_second=6000"
)


@pytest.mark.slurm
def test_the_job_fits_the_gpu_partition_is_requeued_and_resumes(cluster, tmp_path):
    write_dataset(tmp_path / "data")
    (tmp_path / "tiny.py").write_text(MODEL)
    command = (sys.executable, PROJECT / "tests/stage_runner.py", "data", "results", "recommend", *SETTINGS.split())
    assert cluster.start(*command, cwd=tmp_path).wait() == 0
    advice = Run(tmp_path / "results").result("recommend", RecommendResult)
    assert json.loads(advice.node.model_dump_json()) == {
        "source": "partition",
        "gpus": 2,
        "cpus_per_gpu": 1,
        "memory_mb": 18_000,
        "minutes": 30,
    }
    options = {"cwd": tmp_path, "env": {**cluster.environment, "GLOO_SOCKET_IFNAME": "lo"}, "stdout": subprocess.PIPE}
    number = cluster.start("sbatch", "--parsable", "results/job/train.sbatch", **options).communicate()[0].strip()
    log = tmp_path / f"slurm-{number}.out"

    def is_in(*states):
        return cluster.jobs(tmp_path)[0]["JobState"] in states

    wait_for(lambda: is_in("FAILED") or (log.exists() and "Epoch 1 of 3" in log.read_text()), "the first epoch")
    assert is_in("RUNNING"), log.read_text()
    # The signal that SLURM sends as the time limit nears.
    cluster.ask("scancel", "--batch", "--signal=USR1", number)
    wait_for(lambda: is_in("PENDING"), "the job to be requeued")
    # SLURM would hold it for two minutes.
    cluster.ask("scontrol", "update", f"JobId={number}", "StartTime=now+3")
    wait_for(lambda: is_in("COMPLETED", "FAILED"), "the job to end")
    [job], shown = cluster.jobs(tmp_path), log.read_text()
    assert (job["JobState"], job["Restarts"], job["Partition"]) == ("COMPLETED", "1", "gpus"), shown
    assert "on 2 × cpu" in shown and "after 3 of 9 steps" in shown and "on 8 images" in shown, shown
    assert [shown.count(f"Epoch {epoch} of 3") for epoch in (1, 2, 3)] == [1, 1, 1]
