"""Runs one job: sets up its log, calls its stage and writes its artifact."""

import importlib
import io
import os
import re
import resource
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from trainready._engine.full_disk import folder_that_filled, full_disk_message, is_full
from trainready._engine.housekeeping import job_files, note_stop, remove_job_files
from trainready._engine.job import Job
from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._engine.locks import job_lock
from trainready._engine.records import Artifact, StageResult
from trainready._engine.run import Run
from trainready._engine.stage import Stage
from trainready._errors import TrainreadyError
from trainready._findings import Stop
from trainready._system.files import write_if_changed
from trainready._system.machine import usable_cores
from trainready._system.processes import do_without_pandas
from trainready._text.phrases import MIB, duration, printable

_INTERRUPTED = 130

_INSTALLED_ON_DEMAND = ("torch", "torchvision", "timm", "transformers", "tensorflow", "scipy")


def run_job(stages: Mapping[str, Stage], artifact: Path, threads: int) -> int:
    """Make the artifact at this path, whose name says which stage and part it is for. Returns the exit status."""
    layout, name, part = Layout.of_artifact(artifact)
    title = f"{name} {part}" if part else name
    threads = max(1, min(threads, usable_cores()))
    os.environ["OMP_NUM_THREADS"] = str(threads)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = sys.stderr
    try:
        with job_lock(layout.job_lock(name, part)):
            console = _log_to(layout.log(name, part))
            run = Run(layout.root)
            if not _is_due(run, name, part):
                print(f"{title}: its inputs are not those that the latest run plans, so it is dropped.", file=console)
                return 1
            job = Job(layout.root, stages[name], part, threads, console)
            # Stands unless the job ends by itself: it is all that a job killed for memory leaves.
            _note_failure(layout, name, part, "The job was killed, most likely for lack of memory or time.")
            try:
                seconds = _run_stage(job)
            except Stop as stop:
                # The run's last words give it, once the audit has finished too.
                print(stop)
                note_stop(layout, stop, name, part)
                seconds = None
            layout.failure(name, part).unlink(missing_ok=True)
    except KeyboardInterrupt:
        _note_failure(layout, name, part, "The job was interrupted. Run the same command again to finish.")
        return _INTERRUPTED
    except Exception as error:
        traceback.print_exc()
        message = explain(error, layout, layout.log(name, part))
        _note_failure(layout, name, part, message)
        print(f"{title} failed: {printable(message, keep='')}", file=console, flush=True)
        return 1
    job.say(f"{title}: stopped" if seconds is None else f"{title}: done in {duration(seconds)}")
    return int(seconds is None)


def explain(error: Exception, layout: Layout, log: Path | None = None) -> str:
    if folder := folder_that_filled(error, layout.root):
        return full_disk_message(folder)
    if isinstance(error, TrainreadyError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _INSTALLED_ON_DEMAND:
        return f"It needs {error.name}, which is not installed. Run this target through `scripts/run` to install it."
    return f"{type(error).__name__}: {error}." + (f" The traceback is in {log}." if log else "")


def _is_due(run: Run, stage: str, part: str | None) -> bool:
    """A job that waited in a queue can start after a later run has changed the plan."""
    plan = run.plan
    if not run.is_on(stage) or part not in plan.job_names(stage):
        return False
    # Of a stage with many jobs, its first stands for all, or else each of many jobs would read each of many artifacts.
    same_part = stage in plan.per_part
    jobs = (
        (need, part if same_part and need in plan.per_part else name)
        for need in plan.needs[stage]
        for name in plan.job_names(need)[:1]
    )
    return all(run.artifact(*job) for job in jobs)


def _run_stage(job: Job) -> float:
    stage, layout = job.stage, job.layout
    started = time.perf_counter()
    remove_job_files(layout, stage.name, job.part_name)
    Ledger(layout, stage.name).clear()
    path = layout.artifact(stage.name, job.part_name)
    # A measurement is small and publishes nothing, so it is kept for a return to its settings.
    kept = job.kept_measurement(job.key)
    if stage.measures and job.is_forced:
        shutil.rmtree(job.cache, ignore_errors=True)
    if stage.measures and kept.is_file():
        write_if_changed(path, kept.read_bytes())
        return time.perf_counter() - started
    job.require_planned_inputs()
    result = _call(job)
    job.require_planned_inputs()
    environment = None
    if stage.measures:
        from trainready._system.environment import record_environment

        environment = record_environment(job.plan.settings["device"] if stage.uses_device else None)
    seconds = time.perf_counter() - started
    files = job_files(layout, stage.name, job.part_name) + job.relied_on
    artifact = Artifact(
        stage=stage.name,
        key=job.key,
        seconds=round(seconds, 3),
        peak_memory_mb=round(_peak_memory() / MIB, 1),
        environment=environment,
        side_files={str(file.relative_to(path.parent)): file.stat().st_size for file in files},
        result=result.model_dump(mode="json"),
    )
    for place in (path, kept) if stage.measures and not result.provisional else (path,):
        write_if_changed(place, artifact.model_dump_json(indent=1).encode())
    return seconds


def _call(job: Job) -> StageResult:
    shutil.rmtree(job.scratch, ignore_errors=True)
    for folder in (job.scratch, job.layout.stage_folder(job.stage.name)):
        folder.mkdir(parents=True, exist_ok=True)
    if job.stage.without_pandas:
        do_without_pandas()
    try:
        return importlib.import_module(job.stage.module).run(job)
    except Exception as error:
        # NumPy, for one, reports only that a write was short. Removing the scratch folder would hide why.
        if not isinstance(error, TrainreadyError) and is_full(job.scratch):
            raise TrainreadyError(full_disk_message(job.layout.root)) from error
        raise
    finally:
        shutil.rmtree(job.scratch, ignore_errors=True)
        for name in job.stage.publishes:
            with suppress(OSError):
                (job.layout.root / name).rmdir()  # Snakemake made it, and a failure left it empty.


class _Log(io.TextIOWrapper):
    """Names from the data can't drive the terminal that shows it, and a line that is lost does not fail the job."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(printable(text))
        return len(text)


def _log_to(log: Path) -> TextIO:
    """Send this process's output, and its children's, to the log. Returns what standard error was."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        console = os.fdopen(os.dup(2), "w", errors="backslashreplace")
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout, sys.stderr = (
        _Log(io.FileIO(number, "w", closefd=False), "utf-8", write_through=True) for number in (1, 2)
    )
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
