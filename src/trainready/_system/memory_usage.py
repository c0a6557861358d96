"""Counts a process tree's memory as a cgroup would charge it.

Summed RSS counts the pages that workers share once for each of them, and misses the batches that wait in a queue.
So this adds each process's proportional share of anonymous memory to the tree's files in /dev/shm.
"""

import os
import re
from contextlib import suppress
from typing import NamedTuple

import psutil

from trainready._system.machine import SHARED_MEMORY

_FIELD = re.compile(rb"^(\w+): +(\d+) kB", re.MULTILINE)
_TORCH_FILE = re.compile(r"torch_(\d+)_")
_BLOCK = 512
_ATTEMPTS = 3

HAS_PROPORTIONAL_SIZES = os.path.exists("/proc/self/smaps_rollup")
METHOD = (
    "The proportional anonymous memory (Pss_Anon) of a process and its workers, plus their own files in /dev/shm. "
    "This is what a cgroup charges, apart from page cache, which the system takes back as needed."
    if HAS_PROPORTIONAL_SIZES
    else "The summed resident memory of a process and its workers. This system gives no proportional sizes, "
    "so pages that they share are counted more than once, and batches waiting in shared memory not at all."
)


class Usage(NamedTuple):
    """In bytes."""

    private: int
    shared: int
    processes: int


def tree_usage(pid: int) -> Usage:
    """A process and its descendants. Other users of /dev/shm on the machine are left out."""
    tree = _tree(pid)
    # When a worker ends in mid-count, its share of the common pages moves to the others, and is counted twice.
    for _ in range(_ATTEMPTS):
        usage = _count(tree)
        counted, tree = tree, _tree(pid)
        if counted == tree:
            break
    return usage


def _tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        family = [root, *root.children(recursive=True)]
    except psutil.Error:
        return []
    return [process for process in family if _holds_memory(process)]


def _holds_memory(process: psutil.Process) -> bool:
    try:
        return bool(process.memory_info().rss)
    except psutil.Error:
        return False


def _count(tree: list[psutil.Process]) -> Usage:
    private = mapped = 0
    for process in tree:
        with suppress(OSError, psutil.Error):
            if HAS_PROPORTIONAL_SIZES:
                anonymous, shared = _proportional(process.pid)
                private, mapped = private + anonymous, mapped + shared
            else:
                private += process.memory_info().rss
    return Usage(private, max(mapped, _shared_files({process.pid for process in tree})), len(tree))


def _proportional(pid: int) -> tuple[int, int]:
    with open(f"/proc/{pid}/smaps_rollup", "rb") as stream:
        sizes = {name: int(size) * 1024 for name, size in _FIELD.findall(stream.read())}
    # Before Linux 5.3 there is only the sum, which also holds the libraries' code.
    return sizes.get(b"Pss_Anon", min(sizes.get(b"Pss", 0), sizes.get(b"Anonymous", 0))), sizes.get(b"Pss_Shmem", 0)


def _shared_files(pids: set[int]) -> int:
    """PyTorch unlinks a batch's file and holds it open; under its `file_system` strategy it keeps the name instead."""
    paths = []
    for pid in pids:
        with suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if os.readlink(link := f"/proc/{pid}/fd/{name}").startswith(f"{SHARED_MEMORY}/"):
                        paths.append(link)
    with suppress(OSError):
        owners = ((name, _TORCH_FILE.match(name)) for name in os.listdir(SHARED_MEMORY))
        paths += [f"{SHARED_MEMORY}/{name}" for name, owner in owners if owner and int(owner[1]) in pids]
    sizes = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            sizes[status.st_ino] = status.st_blocks * _BLOCK
    return sum(sizes.values())
