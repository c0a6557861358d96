"""What each job asks of a cluster, sized from its input. A retry doubles memory and time."""

import math
import re
import shlex
from collections.abc import Sequence

from trainready._engine.records import PlannedPart
from trainready._engine.stage import Stage
from trainready._models.spec import DEFAULTS
from trainready._settings import Settings
from trainready._text.phrases import GIB, MIB

_CLUSTER_BYTES_FOR_A_THREAD = 64 * MIB


def threads_for(stage: Stage, parts: Sequence[PlannedPart], total_bytes: int, cores: int, on_cluster: bool) -> int:
    """`parts` are those that the job reads, and `cores` the most that it may have."""
    if stage.measures:
        return cores
    if not stage.cost.is_parallel:
        return 1
    size = sum(part.bytes for part in parts)
    if on_cluster:
        return max(1, min(cores, math.ceil(size / _CLUSTER_BYTES_FOR_A_THREAD)))
    # Four times its share of the cores, so that the last of many parts does not run alone on one.
    share = math.ceil(4 * cores * size / max(total_bytes, 1))
    return max(1, min(cores, math.ceil(size / (stage.cost.mib_for_a_thread * MIB)), share))


def memory_mb(stage: Stage, parts: Sequence[PlannedPart], threads: int, attempt: int, settings: Settings) -> int:
    cost = stage.cost
    need = cost.base_mb + cost.mb_per_thread * threads + cost.mb_per_million_rows * sum(p.rows for p in parts) / 1e6
    if cost.reads_source:
        # A parquet page is held compressed, decompressed and decoded, and is never larger than its row group.
        need += 3 * min(max(part.largest_group_bytes for part in parts), 512 * MIB) / MIB
    if stage.measures:
        # Unset, they follow the task, and every task's batch has about the bytes of a classifier's.
        usual = DEFAULTS["classification"]
        pixels = (settings.batch_size or usual.batch_size) * (settings.image_size or usual.image_size) ** 2
        need += 10 * pixels * 3 * 4 * threads / MIB
    return math.ceil(need) * 2 ** (attempt - 1)


def runtime_minutes(stage: Stage, parts: Sequence[PlannedPart], threads: int, attempt: int, settings: Settings) -> int:
    cost = stage.cost
    minutes = cost.base_minutes + cost.minutes_per_gib * sum(part.bytes for part in parts) / GIB / math.sqrt(threads)
    if "batching_seconds" in stage.settings:
        minutes += 2 * (settings.batching_seconds or 0) / 60
    return math.ceil(minutes) * 2 ** (attempt - 1)


def gpus_for(stage: Stage, settings: Settings) -> int:
    return settings.gpus_asked if stage.uses_device else 0


def placement(stage: Stage, settings: Settings) -> dict[str, int | str]:
    """The resources by which Snakemake's SLURM plugin picks an account, a partition and GPUs.

    A job asks for one GPU at most: the plugin gives no --nodes, so several could lie on several nodes.
    There is no cpus_per_gpu: with --exclusive, SLURM multiplies that by all of a node's GPUs, and finds no node.
    """
    gpus, gpu_type = gpus_for(stage, settings), settings.slurm_gpu_type
    extra = ["--exclusive"] * (stage.measures and settings.slurm_exclusive)
    # The plugin refuses a type such as a100-80gb, and --gpus and --gres among the extra options.
    is_asked_by_plugin = not (gpus and gpu_type) or re.fullmatch(r"[\w.]+", gpu_type or "", re.ASCII)
    if not is_asked_by_plugin:
        extra.append(f"--gpus-per-node={gpu_type}:{gpus}")
    resources = {
        "slurm_account": settings.slurm_account,
        "slurm_partition": settings.partition_for(gpus),
        "slurm_extra": shlex.join(extra),
        "gpu": gpus if is_asked_by_plugin else None,
        "gpu_model": gpu_type if gpus and is_asked_by_plugin else None,
    }
    return {name: value for name, value in resources.items() if value}
