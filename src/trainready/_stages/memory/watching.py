"""Starts a loader in a fresh process, and samples its memory from outside until it is done."""

import json
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trainready._models.spec import TrainingSpec
from trainready._sources.model import Dataset
from trainready._stages.memory.result import LoaderSetting, Moment
from trainready._system.memory_usage import tree_usage
from trainready._text.phrases import MIB, duration, mebibytes

_PROCESS = "trainready._stages.memory.loader_process"
_INTERVAL_SECONDS = 0.02
_IDLE_INTERVAL_SECONDS = 0.25
_TIME_LIMIT_SECONDS = 900
_TIMELINE_POINTS = 120


@dataclass(frozen=True)
class Workload:
    """What every loader reads."""

    dataset: Dataset
    split: str
    indices: np.ndarray | None
    cache: Path
    spec: TrainingSpec
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    """For reading the annotations."""


@dataclass
class Watched:
    timeline: list[Moment] = field(default_factory=list)
    idle_mb: float | None = None
    failure: str | None = None
    reported: dict[str, Any] = field(default_factory=dict)
    """What the process said of its batches and its machine."""


def watch_loader(workload: Workload, setting: LoaderSetting, limit_mb: float, device: str = "cpu") -> Watched:
    """A loader that fails, or passes `limit_mb`, is ended and its failure recorded."""
    request = {
        "rows": (workload.dataset, workload.split, workload.indices, workload.cache),
        "setting": setting.model_dump(),
        "spec": workload.spec,
        "options": workload.options,
        "seed": workload.seed,
        "device": device,
    }
    watched = Watched()
    command = [sys.executable, "-P", "-m", _PROCESS, str(os.getpid())]
    # Idle OpenMP threads would spin on cores that the loaders share, and workers that are ended leave sockets behind.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as sockets,
        subprocess.Popen(
            command,
            env={**os.environ, "OMP_WAIT_POLICY": "PASSIVE", "TMPDIR": sockets},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        ) as process,
    ):
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError):
                with open(process.stdin.fileno(), "wb", closefd=False) as stream:
                    pickle.dump(request, stream)
                watched.failure = _sample(process, watched, limit_mb)
        finally:
            process.kill()
    if "has_cuda" not in watched.reported and watched.failure is None:
        was_killed = process.returncode == -signal.SIGKILL
        how = "was killed, as happens when memory runs out" if was_killed else f"ended with status {process.returncode}"
        watched.failure = f"Its process {how}."
    return watched


def total_mb(moment: Moment) -> float:
    return moment.private_mb + moment.shm_mb


def thinned(timeline: list[Moment]) -> list[Moment]:
    """Few enough points for a chart, with every peak kept."""
    step = -(-len(timeline) // _TIMELINE_POINTS) or 1
    return [max(timeline[start : start + step], key=total_mb) for start in range(0, len(timeline), step)]


def sample_moment(pid: int, started: float, gpu_mb: float | None = None) -> Moment:
    usage = tree_usage(pid)
    return Moment(
        seconds=round(time.monotonic() - started, 3),
        private_mb=round(usage.private / MIB, 2),
        shm_mb=round(usage.shared / MIB, 2),
        gpu_mb=gpu_mb,
        processes=usage.processes,
    )


def _sample(process: "subprocess.Popen[bytes]", watched: Watched, limit_mb: float) -> str | None:
    """Returns why the loader was stopped, if it was."""
    assert process.stdin is not None and process.stdout is not None
    started, reported = time.monotonic(), watched.reported
    while "has_cuda" not in reported:
        interval = _INTERVAL_SECONDS if "idle" in reported else _IDLE_INTERVAL_SECONDS
        message = None
        if select.select([process.stdout], [], [], interval)[0]:
            if not (line := process.stdout.readline()):
                process.wait()
                return None
            reported |= (message := json.loads(line))
        elif process.poll() is not None:
            return None
        if "error" in reported:
            return f"It failed with: {reported['error']}"
        if "done" not in reported:
            watched.timeline.append(moment := sample_moment(process.pid, started, reported.get("gpu_mb")))
            if message and "idle" in message:
                watched.idle_mb = total_mb(moment)
            if total_mb(moment) > limit_mb:
                return f"It was stopped when it exceeded {mebibytes(limit_mb)}, which is all that the job can spare."
        if time.monotonic() - started > _TIME_LIMIT_SECONDS:
            return f"It was stopped after {duration(_TIME_LIMIT_SECONDS)}."
        if message is not None:
            process.stdin.write(b"\n")
    return None
