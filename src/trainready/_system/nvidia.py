"""Asks the driver about its GPUs. PyTorch sees only those that it can use, and makes a CUDA context on each."""

import re
import shutil
import subprocess
from typing import NamedTuple

_TIMEOUT_SECONDS = 10


class GpuMemory(NamedTuple):
    number: int
    """The driver's, which CUDA_VISIBLE_DEVICES does not renumber."""
    uuid: str
    used_mb: int
    """By all processes."""
    total_mb: int


class Driver(NamedTuple):
    gpu: str
    """The name of the first GPU that it lists."""
    version: str | None


def query_gpus() -> list[GpuMemory]:
    """Empty where there is no driver, or it does not answer."""
    return [
        GpuMemory(int(row[0]), row[1], int(row[2]), int(row[3]))
        for row in _query("index,uuid,memory.used,memory.total")
        if len(row) == 4 and all(row[column].isdecimal() for column in (0, 2, 3))
    ]


def query_driver() -> Driver | None:
    """None unless the driver lists a GPU."""
    for name, *version in _query("name,driver_version"):
        if version and re.fullmatch(r"\d+(\.\d+)+", version[-1]):
            return Driver(name, version[-1])
    return Driver("a GPU", None) if query_gpus() else None


def _query(fields: str) -> list[list[str]]:
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [[cell.strip() for cell in line.split(",")] for line in lines.splitlines()]
