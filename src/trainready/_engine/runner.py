"""Runs one job: sets up its log, calls its stage and writes its artifact."""

import errno
import importlib
import os
import re
import resource
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from trainready._engine.housekeeping import remove_artifacts
from trainready._engine.job import Job
from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._engine.locks import job_lock
from trainready._engine.records import Artifact
from trainready._errors import TrainreadyError
from trainready._settings import Settings
from trainready._stages.catalog import STAGES
from trainready._system.files import atomic_path, write_if_changed
from trainready._system.machine import usable_cores
from trainready._system.processes import do_without_pandas
from trainready._text.phrases import MIB, duration

_INTERRUPTED = 130
_WITHOUT_PANDAS = ("demo", "inspect", "scan", "audit", "repair", "assemble", "pack")


def run_job(artifact: Path, threads: int) -> int:
    """Make the artifact at this path, whose name says which stage and part it is for. Returns the exit status."""
    layout, name, key, part = Layout.of_artifact(artifact)
    title = f"{name} {part}" if part else name
    threads = min(threads, usable_cores())
    os.environ["OMP_NUM_THREADS"] = str(threads)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = sys.stderr
    try:
        with job_lock(layout.job_lock(name, part)):
            console = _log_to(layout.log(name, part))
            job = Job(layout.root, STAGES[name], part, threads, console)
            if job.key != key:
                print(f"{title}: a later run has changed the plan, so this job is dropped.", file=console)
                return 1
            # Stands unless the job ends by itself: it is all that a job killed for memory leaves.
            _note_failure(layout, name, part, "The job was killed, most likely for lack of memory or time.")
            seconds = _run_stage(job, artifact)
            layout.failure(name, part).unlink(missing_ok=True)
    except KeyboardInterrupt:
        _note_failure(layout, name, part, "The job was interrupted. Run the same command again to finish.")
        return _INTERRUPTED
    except Exception as error:
        with suppress(OSError):
            traceback.print_exc()
        message = explain(error, layout, layout.log(name, part))
        _note_failure(layout, name, part, message)
        print(f"{title} failed: {message}", file=console, flush=True)
        return 1
    job.say(f"{title}: done in {duration(seconds)}")
    return 0


def explain(error: Exception, layout: Layout, log: Path | None = None) -> str:
    if isinstance(error, TrainreadyError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left on device" in str(error):
        return f"The disk or quota that holds {layout.root} is full. Free some space, and run the same command again."
    return f"{type(error).__name__}: {error}." + (f" The traceback is in {log}." if log else "")


def _run_stage(job: Job, artifact: Path) -> float:
    stage = job.stage
    started = time.perf_counter()
    # Measurements are small and publish nothing, so those of other settings are kept for a return to them.
    if not stage.measures:
        remove_artifacts(job.layout, stage.name, job.part_name)
    for name in _off_below(job):
        remove_artifacts(job.layout, name)
        Ledger(job.layout, name).clear()
    Ledger(job.layout, stage.name).clear()
    shutil.rmtree(job.scratch, ignore_errors=True)
    job.scratch.mkdir(parents=True)
    artifact.parent.mkdir(parents=True, exist_ok=True)
    if stage.name in _WITHOUT_PANDAS:
        do_without_pandas()
    try:
        result = importlib.import_module(stage.module).run(job)
    finally:
        shutil.rmtree(job.scratch, ignore_errors=True)
    environment = None
    if stage.measures:
        from trainready._system.environment import record_environment

        environment = record_environment(job.plan.settings["device"] if stage.uses_device else None)
    seconds = time.perf_counter() - started
    record = Artifact(
        stage=stage.name,
        key=job.key,
        seconds=round(seconds, 3),
        peak_memory_mb=round(_peak_memory() / MIB, 1),
        environment=environment,
        result=result.model_dump(mode="json"),
    )
    with atomic_path(artifact) as partial:
        partial.write_text(record.model_dump_json(indent=1), encoding="utf-8")
    return seconds


def _off_below(job: Job) -> list[str]:
    """The stages that are off, and whose files would be stale beside this stage's new ones."""
    settings = Settings.model_validate(job.plan.settings)
    names = [
        name for name, stage in STAGES.items() if not job.is_on(name) and job.stage.name in stage.upstream(settings)
    ]
    return [name for name in names if job.layout.ledger(name).exists()]


def _log_to(log: Path) -> TextIO:
    """Send this process's output, and its children's, to the log. Returns what standard error was."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        console = os.fdopen(os.dup(2), "w", errors="backslashreplace")
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    return console


def _note_failure(layout: Layout, stage: str, part: str | None, message: str) -> None:
    try:
        write_if_changed(layout.failure(stage, part), message.encode(errors="backslashreplace"))
    except OSError:
        layout.failure(stage, part).unlink(missing_ok=True)


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    own, children = (
        resource.getrusage(who).ru_maxrss * unit for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    # Linux carries ru_maxrss across exec, where it would be Snakemake's.
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            own = int(peak[1]) * 1024
    return max(own, children)
