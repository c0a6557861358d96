"""What a SLURM cluster's partitions can give, so that no job asks for more than any node has."""

import math
import subprocess
from functools import cache
from typing import NamedTuple

from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._text.phrases import listed


class Node(NamedTuple):
    cpus: float = math.inf
    memory_mb: float = math.inf


def largest_node(partition: str | None) -> Node:
    """Of the named partitions, or the default one. Without limits if SLURM does not say."""
    names = partition.split(",") if partition else ["*"]
    return max((node for name in names for node in _partitions().get(name, [])), default=Node())


def check_partitions(settings: Settings) -> None:
    """Snakemake drops SLURM's reason for refusing a grouped job, so the likeliest one is looked for first."""
    known = [name for name in _partitions() if name != "*"]
    for key in ("slurm_partition", "slurm_gpu_partition"):
        for name in filter(None, (getattr(settings, key) or "").split(",")):
            if known and name not in known:
                raise SettingsError(f"{key}: the cluster has no partition {name!r}. It has {listed(known, 30)}.")


@cache
def _partitions() -> dict[str, list[Node]]:
    """The kinds of node in each partition, and under `*` those of the default one."""
    try:
        command = ["sinfo", "--all", "--exact", "--noheader", "--format", "%P %c %m"]
        lines = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
        rows = [(name, Node(int(cpus), int(memory))) for name, cpus, memory in map(str.split, lines)]
    except (OSError, subprocess.SubprocessError, ValueError):
        return {}
    partitions: dict[str, list[Node]] = {}
    for name, node in rows:
        # SLURM takes a node whose memory was never configured to have 1 MB.
        usable = node if node.memory_mb > 1 else Node(node.cpus)
        for key in {name.removesuffix("*"), "*" if name.endswith("*") else name}:
            partitions.setdefault(key, []).append(usable)
    return partitions
