"""The SLURM script that runs the pasted PyTorch job."""

import math
import shlex
import sys
from typing import NamedTuple

from trainready._settings import Settings
from trainready._stages.batching.result import Recommended
from trainready._stages.memory.result import Prediction, TrainingNode
from trainready._text.phrases import MIB, counted, duration, printable

_SPARE_TIME = 1.5
_MINUTES_TO_START = 15


class Duration(NamedTuple):
    """How long the job should take."""

    epoch_seconds: float
    """With all of the node's GPUs, validation included."""
    caching_seconds: float
    includes_model: bool
    """If not, it is the loader's time alone."""


def sbatch_text(
    recommended: Recommended,
    need: Prediction,
    node: TrainingNode,
    settings: Settings,
    lasts: Duration,
    page_cache_bytes: int,
) -> str:
    """`need` is the memory of a job with GPUs, and `page_cache_bytes` the data that the rate needs in RAM."""
    epochs, cores = settings.epochs, recommended.cpus_per_task
    wanted = math.ceil((epochs * lasts.epoch_seconds + lasts.caching_seconds) * _SPARE_TIME / 60) + _MINUTES_TO_START
    minutes = min(wanted, node.minutes or wanted)
    memory_mb = min(need.host_memory_mb, int(node.memory_mb or need.host_memory_mb))
    options = {
        "account": settings.slurm_account,
        "partition": settings.partition_for(node.gpus),
        "nodes": 1,
        "gpus-per-node": f"{settings.slurm_gpu_type}:{node.gpus}" if settings.slurm_gpu_type else node.gpus,
        "ntasks-per-node": node.gpus,
        "cpus-per-task": cores,
        "mem": f"{memory_mb}M",
        "time": f"{minutes // 60}:{minutes % 60:02}:00",
    }
    lines = ["#!/bin/bash"]
    lines += [
        f"#SBATCH --{name}={shlex.quote(printable(str(value), keep=''))}" for name, value in options.items() if value
    ]
    lines.append(
        f"# The time is for {counted(epochs, 'epoch')} of about {duration(lasts.epoch_seconds)}, with room to spare. "
        "The `epochs` setting changes it."
    )
    if not lasts.includes_model:
        lines.append("# That is loading alone, so training may take far longer: set target_images_per_second.")
    if minutes < wanted:
        lines.append(
            f"# It needs {duration(60 * wanted)}, more than the partition allows: save checkpoints and resume."
        )
    if recommended.extrapolated:
        lines.append("# The cores and the memory are extrapolated from a timing of another number of workers.")
    if memory_mb < need.host_memory_mb:
        lines.append(f"# The job needs {need.host_memory_mb}M, more than the node has: use fewer GPUs or workers.")
    elif memory_mb > recommended.host_memory_mb:
        lines.append(f"# The memory has an estimate for CUDA's runtime. With no GPU: {recommended.host_memory_mb}M")
    if need.uncapped_memory_mb:
        lines.append(f"# The memory is capped by a short epoch. For a larger dataset: {need.uncapped_memory_mb}M")
    with_data_mb = memory_mb + math.ceil(page_cache_bytes / MIB)
    # SLURM charges the page cache to the job, and the headroom has space for only a little of it.
    if 1.1 * memory_mb < with_data_mb <= (node.memory_mb or math.inf):
        lines.append(f"# To keep the data in RAM between epochs, ask for {with_data_mb}M.")
    if recommended.shm_mb:
        lines.append(f"# /dev/shm needs {recommended.shm_mb} MiB. In Docker: --shm-size={recommended.shm_mb}m")
    lines += [
        "",
        "# train.py is the PyTorch text. Since SLURM 22.05, srun does not inherit the job's cores for each task.",
        "export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)) OMP_NUM_THREADS=1",
        f'srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 {shlex.quote(sys.executable)} train.py',
    ]
    return "\n".join(lines) + "\n"
