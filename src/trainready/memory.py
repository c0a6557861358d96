"""Logs the memory of your own training loop, by the accounting that the memory stage uses."""

import csv
import os
import sys
import threading
import time
import warnings
from datetime import datetime
from pathlib import Path
from typing import Self

import psutil

from trainready._errors import SettingsError, TrainreadyError
from trainready._system.machine import usable_memory
from trainready._system.memory_usage import tree_usage
from trainready._system.nvidia import query_gpus
from trainready._text.phrases import MIB
from trainready._text.tables import inert_text

__all__ = ["MemoryLog"]

Row = dict[str, float | str | None]


class MemoryLog:
    """A CSV of time, system RAM, this process with its workers, and each GPU. Sizes are in MiB.

    As a context manager it samples in the background; `append` adds a row by hand, inside a `with` or without one.
    Each row is in the file before the next is taken, so the log of a job that is killed shows how it got there.

    Args:
        path: The file. An earlier log there is continued; any other file is refused.
        interval: Seconds between background samples.
    """

    def __init__(self, path: str | os.PathLike[str] = "memory.csv", interval: float = 1.0) -> None:
        if not interval > 0:
            raise SettingsError(f"interval is {interval}. Give the seconds between samples, above 0.")
        self.path = Path(path).expanduser().absolute()
        self.peak_mb = 0.0
        """The highest `process_mb` so far."""
        self.peak_shm_mb = 0.0
        """The highest `process_shm_mb` so far."""
        self._interval = interval
        self._pid = os.getpid()
        self._started = time.monotonic()
        self._limit = usable_memory()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._gpus = [gpu.number for gpu in query_gpus()]
        self._columns = self._open(list(self._sample("")))

    def __enter__(self) -> Self:
        if self._thread:
            raise RuntimeError("This MemoryLog is already sampling.")
        self.append("start")
        self._stop.clear()
        self._thread = threading.Thread(target=self._run, name="MemoryLog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._thread is not None
        self._stop.set()
        self._thread.join()
        self._thread = None
        self._append_or_warn(kind.__name__ if kind else "end")

    def append(self, note: object = "") -> Row:
        """Write one row now, and return it. `note` is any text for its last column, such as the epoch."""
        with self._lock:
            row = self._sample(str(note))
            with self.path.open("a", encoding="utf-8", errors="replace", newline="") as file:
                csv.DictWriter(file, self._columns, extrasaction="ignore").writerow(
                    row | {"note": inert_text(str(note))}
                )
        return row

    def _run(self) -> None:
        while not self._stop.wait(self._interval) and self._append_or_warn(""):
            pass

    def _append_or_warn(self, note: str) -> bool:
        """A full disk should cost the log, and not the training."""
        try:
            self.append(note)
        except OSError as error:
            warnings.warn(f"MemoryLog can't write {self.path}, and has stopped: {error.strerror}", stacklevel=3)
            return False
        return True

    def _open(self, columns: list[str]) -> list[str]:
        """Write the heading, or return that of the log that is there."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+", encoding="utf-8", errors="replace", newline="") as file:
                file.seek(0)
                if not (first := file.readline(2**16)):
                    csv.writer(file).writerow(columns)
                    return columns
        except OSError as error:
            raise TrainreadyError(f"{self.path} can't be written: {error.strerror}. Give another path.") from error
        earlier = first.strip().split(",")
        if earlier[:3] != columns[:3] or not set(columns) <= set(earlier):
            raise TrainreadyError(
                f"{self.path} is there already, and is not a log with these columns. Give another path."
            )
        return earlier

    def _sample(self, note: str) -> Row:
        system, usage = psutil.virtual_memory(), tree_usage(self._pid)
        sizes = {
            "system_total_mb": system.total,
            "system_used_mb": system.total - system.available,
            "limit_mb": self._limit,
            "process_mb": usage.private + usage.shared,
            "process_private_mb": usage.private,
            "process_shm_mb": usage.shared,
        }
        mib = {name: round(size / MIB, 1) for name, size in sizes.items()}
        self.peak_mb, self.peak_shm_mb = (
            max(self.peak_mb, mib["process_mb"]),
            max(self.peak_shm_mb, mib["process_shm_mb"]),
        )
        row: Row = {
            "time": datetime.now().astimezone().isoformat(timespec="milliseconds"),
            "seconds": round(time.monotonic() - self._started, 3),
            **mib,
            "processes": usage.processes,
        }
        gpus = {gpu.number: gpu for gpu in query_gpus()} if self._gpus else {}
        for index in self._gpus:
            gpu = gpus.get(index)
            row[f"gpu{index}_used_mb"], row[f"gpu{index}_total_mb"] = (
                (gpu.used_mb, gpu.total_mb) if gpu else (None, None)
            )
        row["torch_allocated_mb"], row["torch_reserved_mb"] = _torch_memory()
        return row | {"note": note}


def _torch_memory() -> tuple[float | None, float | None]:
    """What this process's PyTorch holds on all its GPUs. It neither imports PyTorch nor starts CUDA."""
    torch = sys.modules.get("torch")
    # The main thread may be in the middle of importing it.
    if torch is None or getattr(torch.__spec__, "_initializing", False):
        return None, None
    if torch.cuda.is_initialized():
        devices = range(torch.cuda.device_count())
        sizes = sum(map(torch.cuda.memory_allocated, devices)), sum(map(torch.cuda.memory_reserved, devices))
    elif torch.backends.mps.is_available():
        sizes = torch.mps.current_allocated_memory(), torch.mps.driver_allocated_memory()
    else:
        return None, None
    return round(sizes[0] / MIB, 1), round(sizes[1] / MIB, 1)
