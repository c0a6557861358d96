"""What a SLURM cluster's partitions can give, so that no job asks for more than it could ever get."""

import math
import re
import subprocess
from collections import Counter
from functools import cache
from typing import NamedTuple

from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._text.phrases import listed

_DEFAULT = "*"
_FIELD = re.compile(r"(\w+)=(\S*)")
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=[(,]|$)")
_OUT_OF_SERVICE = re.compile("DOWN|DRAIN|FUTURE")


class Node(NamedTuple):
    """The most that one job can have of a node, in one partition."""

    cpus: float = math.inf
    memory_mb: float = math.inf
    minutes: float = math.inf
    gpus: tuple[tuple[str, int], ...] = ()
    """Each type with its count. A type that has no name is empty text."""

    def gpu_count(self, gpu_type: str | None = None) -> int:
        return sum(count for name, count in self.gpus if gpu_type in (None, name))


def nodes_for(settings: Settings, gpus: int) -> list[Node]:
    """The kinds of node in the partition of a job that asks for `gpus`: with GPUs, those that have enough of them."""
    nodes = [node for name in _names(settings.partition_for(gpus)) for node in _partitions().get(name, [])]
    return [node for node in nodes if node.gpu_count(settings.slurm_gpu_type) >= gpus]


def limits(settings: Settings, gpus: int, cpus: int = 1, memory_mb: int = 0) -> Node:
    """The most of each thing that a job can have beside these GPUs, CPUs and memory. No limit if SLURM does not say."""
    nodes = [node for node in nodes_for(settings, gpus) if node.cpus >= cpus and node.memory_mb >= memory_mb]
    if not nodes:
        return Node()
    return Node(max(n.cpus for n in nodes), max(n.memory_mb for n in nodes), max(n.minutes for n in nodes))


def check_partitions(settings: Settings) -> None:
    """Raise SettingsError for a partition or a GPU type that the cluster lacks, before any job is refused for it."""
    known = [name for name in _partitions() if name != _DEFAULT]
    for key in ("slurm_partition", "slurm_gpu_partition"):
        for name in filter(None, (getattr(settings, key) or "").split(",")):
            if known and name not in known:
                raise SettingsError(f"{key}: the cluster has no partition {name!r}. It has {listed(known, 30)}.")
    partition, wanted = settings.partition_for(settings.gpus_asked), settings.slurm_gpu_type
    types = {
        kind for name in _names(partition) for node in _partitions().get(name, []) for kind, _ in node.gpus if kind
    }
    # With no partition named, a site's submit plugin may send the job to one that has the type.
    if settings.gpus_asked and partition and wanted and types and wanted not in types:
        raise SettingsError(f"slurm_gpu_type: {partition} has no GPU {wanted!r}. It has {listed(sorted(types), 30)}.")


def ask_slurm(*command: str) -> list[str] | None:
    """The lines that one of SLURM's commands prints; None if it is absent or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.splitlines()


def _names(partition: str | None) -> list[str]:
    return partition.split(",") if partition else [_DEFAULT]


@cache
def _partitions() -> dict[str, list[Node]]:
    """The kinds of node in each partition, and under `*` those of the default one."""
    # sinfo would be lighter, but its memory includes MemSpecLimit, which no job can have.
    partitions = _show("partitions")
    nodes = _show("nodes") if partitions else []
    found: dict[str, list[Node]] = {}
    for partition in partitions:
        name = partition.get("PartitionName", "")
        members = [node for node in nodes if name in node.get("Partitions", "").split(",")]
        in_service = [node for node in members if not _OUT_OF_SERVICE.search(node.get("State", ""))]
        found[name] = sorted({_usable(node, partition) for node in in_service or members})
        if partition.get("Default") == "YES":
            found[_DEFAULT] = found[name]
    return found


def _show(what: str) -> list[dict[str, str]]:
    # A node's line ends in free text, which must not replace a field.
    lines = ask_slurm("scontrol", "--all", "--oneliner", "show", what) or []
    return [dict(reversed(fields)) for line in lines if (fields := _FIELD.findall(line))]


def _usable(node: dict[str, str], partition: dict[str, str]) -> Node:
    def number(fields: dict[str, str], name: str, absent: float = math.inf) -> float:
        return int(fields[name]) if fields.get(name, "").isdecimal() else absent

    cpus = min(number(node, "CPUEfctv"), number(node, "CPUTot"), number(partition, "MaxCPUsPerNode"))
    memory = number(node, "RealMemory") - number(node, "MemSpecLimit", 0)
    # SLURM takes a node whose memory was never configured to have 1 MB.
    memory = memory if memory > 1 else math.inf
    memory = min(memory, number(partition, "MaxMemPerNode"), cpus * number(partition, "MaxMemPerCPU"))
    gpus: Counter[str] = Counter()
    for kind, count in _GPUS.findall(node.get("Gres", "")):
        gpus[kind] += int(count)
    time = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", partition.get("MaxTime", ""))
    minutes = 1440 * int(time[1] or 0) + 60 * int(time[2]) + int(time[3]) if time else math.inf
    return Node(cpus, memory, minutes, tuple(sorted(gpus.items())))
