"""What each job asks of a cluster, sized from its input. A retry doubles memory and time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trainready._engine.records import PlannedPart
from trainready._settings import Settings
from trainready._stages.catalog import STAGES
from trainready._text.phrases import GIB, MIB

_BYTES_FOR_A_THREAD = 4 * MIB
_CLUSTER_BYTES_FOR_A_THREAD = 64 * MIB


@dataclass(frozen=True)
class _Cost:
    """Generous estimates: asking for too little costs a retry, and too much only a place in the queue."""

    base_mb: int = 1000
    mb_per_thread: int = 0
    mb_per_million_rows: int = 0
    base_minutes: int = 10
    minutes_per_gib: float = 0
    reads_source: bool = False
    is_parallel: bool = False


_COSTS = {
    "inspect": _Cost(mb_per_million_rows=500, reads_source=True),
    "scan": _Cost(600, mb_per_thread=400, minutes_per_gib=10, reads_source=True, is_parallel=True),
    "repair": _Cost(600, mb_per_thread=400, minutes_per_gib=20, reads_source=True, is_parallel=True),
    "audit": _Cost(mb_per_million_rows=5000, minutes_per_gib=0.5, reads_source=True, is_parallel=True),
    "assemble": _Cost(1500, mb_per_million_rows=1500, minutes_per_gib=2, reads_source=True),
    "pack": _Cost(mb_per_thread=100, mb_per_million_rows=300, minutes_per_gib=2, is_parallel=True),
    "verify": _Cost(
        2000, mb_per_thread=200, mb_per_million_rows=1000, minutes_per_gib=4, reads_source=True, is_parallel=True
    ),
}
_MEASURING = _Cost(4000, mb_per_thread=1000, mb_per_million_rows=500, base_minutes=30, minutes_per_gib=0.5)


def threads_for(stage: str, parts: Sequence[PlannedPart], total_bytes: int, cores: int, on_cluster: bool) -> int:
    """`parts` are those that the job reads, and `cores` the most that it may have."""
    if STAGES[stage].measures:
        return cores
    if not _COSTS.get(stage, _Cost()).is_parallel:
        return 1
    size = sum(part.bytes for part in parts)
    if on_cluster:
        return max(1, min(cores, math.ceil(size / _CLUSTER_BYTES_FOR_A_THREAD)))
    # Twice its share of the cores, so that the last of many parts does not run alone on one.
    return max(1, min(cores, math.ceil(size / _BYTES_FOR_A_THREAD), math.ceil(2 * cores * size / max(total_bytes, 1))))


def memory_mb(stage: str, parts: Sequence[PlannedPart], threads: int, attempt: int, settings: Settings) -> int:
    cost = _cost(stage)
    need = cost.base_mb + cost.mb_per_thread * threads + cost.mb_per_million_rows * sum(p.rows for p in parts) / 1e6
    if cost.reads_source:
        # A parquet page is held compressed, decompressed and decoded, and is never larger than its row group.
        need += 3 * min(max(part.largest_group_bytes for part in parts), 512 * MIB) / MIB
    if STAGES[stage].measures:
        need += 10 * settings.batch_size * settings.image_size**2 * 3 * 4 * threads / MIB
    return math.ceil(need) * 2 ** (attempt - 1)


def runtime_minutes(stage: str, parts: Sequence[PlannedPart], threads: int, attempt: int, settings: Settings) -> int:
    cost = _cost(stage)
    minutes = cost.base_minutes + cost.minutes_per_gib * sum(part.bytes for part in parts) / GIB / math.sqrt(threads)
    if "batching_seconds" in STAGES[stage].settings:
        minutes += 2 * (settings.batching_seconds or 0) / 60
    return math.ceil(minutes) * 2 ** (attempt - 1)


def gpus_for(stage: str, settings: Settings) -> int:
    return settings.gpus_asked if STAGES[stage].uses_device else 0


def placement(stage: str, settings: Settings) -> dict[str, int | str]:
    """The resources by which Snakemake's SLURM plugin picks an account, a partition and GPUs.

    There is no cpus_per_gpu: with --exclusive, SLURM multiplies that by all of a node's GPUs, and finds no node.
    """
    gpus = gpus_for(stage, settings)
    resources = {
        "slurm_account": settings.slurm_account,
        "slurm_partition": settings.partition_for(gpus),
        "slurm_extra": "--exclusive" if STAGES[stage].measures and settings.slurm_exclusive else None,
        "gpu": gpus,
        "gpu_model": gpus and settings.slurm_gpu_type,
    }
    return {name: value for name, value in resources.items() if value}


def _cost(stage: str) -> _Cost:
    return _COSTS.get(stage, _MEASURING if STAGES[stage].measures else _Cost())
