"""The cores and memory that this process may really use."""

import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from trainready._text.phrases import MIB

SHARED_MEMORY = "/dev/shm"
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


class SharedMemory(NamedTuple):
    total_mb: int
    free_mb: float


def usable_cores() -> int:
    """The CPU count after affinity and cgroup quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(cores, 1)


def usable_memory() -> int:
    """Bytes of RAM after cgroup limits."""
    limits: list[int] = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def shared_memory() -> SharedMemory | None:
    """None on a system that has no /dev/shm."""
    try:
        usage = shutil.disk_usage(SHARED_MEMORY)
    except OSError:
        return None
    return SharedMemory(usage.total // MIB, usage.free / MIB)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup, v1 or v2, and its ancestors: a limit on any of them applies."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            for ancestor in (relative, *relative.parents):
                yield _CGROUP_ROOT / controllers / ancestor


def _numbers(path: Path) -> list[int]:
    """The limits in a cgroup file; `max` and `-1` mean none."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
