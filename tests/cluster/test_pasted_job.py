"""The SLURM script of the report, submitted as it stands."""

import json
import subprocess
import sys

import pytest
from builders import write_dataset
from workflow_runner import PROJECT

from trainready._engine.run import Run
from trainready._stages.batching.result import RecommendResult

MODEL = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, num_classes))
"""
SETTINGS = (
    "model=tiny:build transform=random_crop formats=parquet image_size=16 batch_size=4 batching_seconds=1 "
    "worker_counts=1 slurm_gpu_partition=gpus slurm_gpu_type=mock-80gb gpus_per_node=2 target_images_per_second=6000"
)


@pytest.mark.slurm
def test_the_pasted_script_fits_the_gpu_partition_and_trains_there(cluster, tmp_path):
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
    (tmp_path / "train.py").write_text(advice.pytorch_text)
    (tmp_path / "train.sh").write_text(advice.sbatch_text)
    options = {
        "cwd": tmp_path,
        "env": {**cluster.environment, "GLOO_SOCKET_IFNAME": "lo"},
        "stdout": subprocess.DEVNULL,
    }
    status = cluster.start("sbatch", "--wait", "--output=log", "train.sh", **options).wait(timeout=600)
    log = (tmp_path / "log").read_text()
    assert status == 0 and "Process 2 of 2" in log and "of 8 validation images right" in log, log
