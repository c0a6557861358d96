"""Times whole commands, and prints results as Markdown tables."""

import os
import subprocess
import tempfile
import time
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """The largest resident set among the command's processes. Linux starts it at the caller's own peak."""


def time_command(argv, **options) -> Measured:
    """Run a command to its end. Its output is shown only if it fails."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in argv], stdout=output, stderr=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{argv} exited with {process.returncode}:\n{output.read().decode()[-4000:]}")
    return Measured(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def show(title, rows):
    """Print rows, given as dicts or as sequences of which the first is the heading."""
    rows = list(rows)
    if rows and isinstance(rows[0], dict):
        rows = [list(rows[0]), *(list(row.values()) for row in rows)]
    lines = [" | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row) for row in rows]
    lines.insert(1, " | ".join("---" for _ in rows[0]))
    print(f"\n{title}\n", *(f"| {line} |" for line in lines), sep="\n", flush=True)
