"""Whether a loader can be run here without taking the job down."""

from typing import NamedTuple

import psutil

from trainready._stages.memory.prediction import LoaderNeed
from trainready._system.machine import SHARED_MEMORY, shared_memory, usable_memory
from trainready._text.phrases import MIB, mebibytes

_SPARE = 0.9


class Room(NamedTuple):
    """What the loaders may take, in MiB."""

    memory_mb: float
    shm_mb: float

    def why_not(self, need: LoaderNeed) -> str | None:
        for what, wanted, spare in (("RAM", need.total_mb, self.memory_mb), (SHARED_MEMORY, need.shm_mb, self.shm_mb)):
            if wanted > spare:
                return f"It would take about {mebibytes(wanted)} of {what}, and {mebibytes(spare)} can be spared."
        return None


def whole_room() -> Room:
    """For a loader in a forked child, whose need already counts the pages that it shares with this process."""
    return _with_free_shm(usable_memory() / MIB)


def available_room() -> Room:
    """For a loader in a fresh process beside this one."""
    memory = min(usable_memory() - psutil.Process().memory_info().rss, psutil.virtual_memory().available)
    return Room(*(_SPARE * size for size in _with_free_shm(memory / MIB)))


def _with_free_shm(memory_mb: float) -> Room:
    shm = shared_memory()
    return Room(memory_mb, shm.free_mb if shm else memory_mb)
