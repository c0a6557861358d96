"""Keeps Snakemake's SLURM plugin from hanging a run, or spending a job's retries, on what a busy cluster does.

It wraps some of the plugin's methods. tests/cluster/test_limits.py tests each case, and pyproject.toml pins the minor
release.
"""

import asyncio
import re
import threading
import time
from collections.abc import AsyncIterator
from typing import Any

from trainready._engine.cluster import ask_slurm

_SUBMIT_LIMIT = re.compile(r"SubmitJob\w*Limit")
_NEVER_STARTS = re.compile(r"Partition(TimeLimit|NodeLimit|Config)|PerJob|Max\w+PerNode|BadConstraints|Invalid")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 60


def patch_plugin() -> None:
    """Call once, before Snakemake makes its executor."""
    import snakemake_executor_plugin_slurm as plugin

    _follow_purged_jobs(plugin)
    _wait_out_submit_limits(plugin.Executor)


def _follow_purged_jobs(plugin: Any) -> None:
    """The plugin waits for ever for a job that squeue no longer lists, and forgets all jobs when squeue fails."""
    check, query = plugin.Executor.check_active_jobs, plugin.query_job_status
    warned: set[str] = set()

    async def check_active_jobs(executor: Any, jobs: list[Any]) -> AsyncIterator[Any]:
        async def states(command: str, logger: Any) -> tuple[dict[str, str], float]:
            started = time.monotonic()
            options = ("--all", "--states=all", "--noheader", "--format=%i|%T|%r", f"--name={executor.run_uuid}")
            lines = await asyncio.to_thread(ask_slurm, "squeue", *options)
            # The plugin takes UNKNOWN for an end, and Snakemake then judges the job by its outputs.
            found = {job.external_jobid: "PENDING" if lines is None else "UNKNOWN" for job in jobs}
            for number, state, reason in (line.split("|", 2) for line in lines or () if line.count("|") >= 2):
                found[number] = state
                if state == "PENDING" and _NEVER_STARTS.search(reason) and number not in warned:
                    warned.add(number)
                    logger.warning(
                        f"SLURM will not start job {number} as it stands ({reason}). Stop this run, and ask for less "
                        "with slurm_cpus or Snakemake's --set-resources, or name another partition."
                    )
            return found, time.monotonic() - started

        # The jobs of an array or of another cluster are not listed under their own ids. The first poll, of no jobs,
        # comes before the executor has its attributes.
        is_listed = jobs and not executor._submitted_job_clusters and all(j.external_jobid.isdecimal() for j in jobs)
        plugin.query_job_status = states if is_listed and executor.get_status_command() == "squeue" else query
        async for job in check(executor, jobs):
            yield job

    plugin.Executor.check_active_jobs = check_active_jobs


def _wait_out_submit_limits(executor_class: Any) -> None:
    """The plugin counts a job that a full queue refused as failed, and tries it at once with twice the memory."""
    report, shut_down = executor_class._report_job_error_threadsafe, executor_class.shutdown
    cancel_jobs = executor_class.cancel
    refusals: dict[object, int] = {}
    empty_queues: set[object] = set()
    ending = threading.Event()

    def report_or_submit_again(executor: Any, submitted: Any, msg: str) -> None:
        number = submitted.job.jobid
        reason = msg.partition("sbatch call:")[0].strip()
        # With nothing of the user's in the queue at two refusals, the limit is zero, as it is for a wrong account.
        if not _SUBMIT_LIMIT.search(reason) or (number in empty_queues and not _has_queued_jobs()):
            if submitted.job.is_group():
                executor.logger.error(reason)  # Snakemake drops the message of a grouped job.
            report(executor, submitted, msg)
            return
        if not refusals:
            executor.logger.warning("SLURM's limit on submitted jobs is reached, so the rest wait their turn.")
        (empty_queues.discard if _has_queued_jobs() else empty_queues.add)(number)
        refusals[number] = refusals.get(number, 0) + 1
        if not ending.wait(min(_FIRST_PAUSE_SECONDS * refusals[number], _LONGEST_PAUSE_SECONDS)):
            executor._job_submission_executor.submit(executor.run_job, submitted.job)

    def shutdown(executor: Any) -> None:
        ending.set()
        shut_down(executor)

    def cancel(executor: Any) -> None:
        ending.set()
        cancel_jobs(executor)

    executor_class._report_job_error_threadsafe = report_or_submit_again
    executor_class.shutdown, executor_class.cancel = shutdown, cancel


def _has_queued_jobs() -> bool:
    return bool(ask_slurm("squeue", "--all", "--me", "--noheader", "--format=%i"))
