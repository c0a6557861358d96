"""Asks the driver about each GPU's memory. Asking PyTorch would make a CUDA context on every one of them."""

import shutil
import subprocess
from typing import NamedTuple

_QUERY = ("--query-gpu=index,uuid,memory.used,memory.total", "--format=csv,noheader,nounits")
_TIMEOUT_SECONDS = 10


class GpuMemory(NamedTuple):
    number: int
    """The driver's, which CUDA_VISIBLE_DEVICES does not renumber."""
    uuid: str
    used_mb: int
    """By all processes."""
    total_mb: int


def query_gpus() -> list[GpuMemory]:
    """Empty where there is no driver, or it does not answer."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    try:
        lines = subprocess.run([program, *_QUERY], capture_output=True, text=True, timeout=_TIMEOUT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = ([cell.strip() for cell in line.split(",")] for line in lines.splitlines())
    return [
        GpuMemory(int(row[0]), row[1], int(row[2]), int(row[3]))
        for row in rows
        if len(row) == 4 and all(row[column].isdecimal() for column in (0, 2, 3))
    ]
