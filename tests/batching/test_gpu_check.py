"""The command with which anyone who has a GPU can check the predictions."""

import os
import subprocess
import sys

from workflow_runner import PROJECT

MODEL = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
"""


def test_the_gpu_check_runs_to_its_end_without_snakemake_or_tensorflow(tmp_path):
    (tmp_path / "tiny.py").write_text(MODEL)
    for absent in ("snakemake", "tensorflow"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, PROJECT / "benchmarks/gpu_check.py", "--quick", "--model", "tiny:build"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(words in done.stdout for words in ("tensors, MiB", "feeding the model", "equal the CPU's", "train.py"))
