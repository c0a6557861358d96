"""The `#SBATCH` lines for the recommended setting."""

import math

from trainready._stages.batching.result import Recommended
from trainready._text.phrases import MIB


def sbatch_text(recommended: Recommended, gpus: int, memory_mb: int, page_cache_bytes: int) -> str:
    """`memory_mb` is the RAM of a job with GPUs, and `page_cache_bytes` the data that the rate needs in RAM."""
    lines = [
        "#SBATCH --nodes=1",
        f"#SBATCH --gpus-per-node={gpus}",
        f"#SBATCH --ntasks-per-node={gpus}",
        # The training loop takes a core of its own.
        f"#SBATCH --cpus-per-task={max(recommended.num_workers, 1) + 1}",
        f"#SBATCH --mem={memory_mb}M",
    ]
    if memory_mb > recommended.host_memory_mb:
        lines.append(f"# That has an estimate for CUDA's runtime. With no GPU: --mem={recommended.host_memory_mb}M")
    page_cache_mb = math.ceil(page_cache_bytes / MIB)
    # SLURM charges the page cache to the job, and the headroom has space for only a little of it.
    if page_cache_mb > memory_mb / 10:
        lines.append(f"# To keep the data in RAM between epochs, ask for {memory_mb + page_cache_mb}M.")
    if recommended.shm_mb:
        lines.append(f"# /dev/shm needs {recommended.shm_mb} MiB. In Docker: --shm-size={recommended.shm_mb}m")
    return "\n".join(lines) + "\n"
