"""Estimates the disk space that the conversion needs, and checks for it before it is needed."""

import os
import shutil
from collections.abc import Mapping

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._text.phrases import byte_size, listed
from trainready._writers.registry import FORMATS

_JOBS_AT_ONCE = 16


def require_space(job: Job, needs: Mapping[str, int], in_use: int = 0) -> str:
    """Say what is needed and what is free, or raise TrainreadyError if that is too little.

    `in_use` is how much of the need is on the disk already.
    """
    total, free = sum(needs.values()), shutil.disk_usage(job.scratch).free
    shares = listed(f"{byte_size(size)} for {name}" for name, size in needs.items() if size)
    written = f", of which {byte_size(in_use)} is written already" if in_use else ""
    need = f"{byte_size(total)} of disk ({shares or 'no images'}){written}"
    message = f"Converting needs about {need}; {byte_size(free)} is free."
    if total > free + in_use:
        raise TrainreadyError(
            f"{message} Free some space in {job.layout.root}, for example by deleting an earlier converted copy, "
            "put results on a larger disk, or write less with formats or resize."
        )
    return message


def require_space_for_all(job: Job, result: SelectResult) -> str:
    """The same for the whole conversion, so that a disk too small for the second copy does not waste the first."""
    selection = Selection(job)
    needs, in_use, working, linked = {}, 0, 0, 0
    # The formats and their settings change nothing that `select` writes, so they stay out of its key.
    for format in (format for format in FORMATS if job.is_on(format.stage)):
        writer = format.writer_class()({name: job.plan.settings[name] for name in format.settings}, selection.schema)
        writer.require_fit(result.classes)
        size = needs[f"{format.folder}/"] = sum(
            int(writer.row_bytes(selection["bytes"][selection.stored_order(index)], split.other_bytes).sum())
            for index, split in enumerate(result.splits.values())
        )
        in_use += min(size, _size_of(job.layout.cache(format.step("write"))))
        linked += 0 if format.is_tree else size
        jobs = len(job.plan.jobs[format.step("write")])
        if format.is_streamed or result.shuffle_seed is not None or job.plan.jobs[format.step("spool")]:
            # Rows on their way to another order. Each job's are deleted when its files are written.
            working += size * min(jobs, _JOBS_AT_ONCE) // jobs
    cached = sum(_size_of(job.layout.stage_folder(stage)) for stage in ("scan", "repair", "select"))
    needs["stages/"] = cached + working + (0 if _has_hard_links(job) else linked)
    return require_space(job, needs, in_use + cached)


def withdraw_other_formats(job: Job) -> None:
    """Delete the copies that `formats` no longer names, which would otherwise go stale beside the rest."""
    for stage in (stage for format in FORMATS for stage in reversed(format.stages) if not job.is_on(stage)):
        job.withdraw(stage)


def _has_hard_links(job: Job) -> bool:
    probe = job.scratch / "probe"
    probe.touch()
    try:
        os.link(probe, probe.with_suffix(".link"))
    except OSError:
        return False
    probe.with_suffix(".link").unlink()
    return True


def _size_of(folder: os.PathLike[str]) -> int:
    return sum(entry.stat().st_size for entry in os.scandir(folder)) if os.path.isdir(folder) else 0
