"""All that the workflow takes from Snakemake beyond the Snakefile language and its documented functions.

tests/workflow/test_snakemake_internals.py has a test for each assumption, and pyproject.toml pins the minor release.
"""

import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from trainready._text.phrases import error_text

_BOOKKEEPING_EVENTS = {
    "job_info",
    "group_info",
    "job_started",
    "job_finished",
    "resources_info",
    "run_info",
    "progress",
}
_ON_ANY_FAILURE = (
    "Exiting because a job execution failed",
    "At least one job did not complete",
    "Job failed, going on",
)


class DeclaredRule(NamedTuple):
    inputs: list[Any]
    """Paths with their wildcards, and input functions."""
    outputs: list[str]
    is_forced: bool
    is_asked: bool
    """Whether the command names it or one of its outputs, or names nothing and it is the default."""


class Invocation:
    """How Snakemake was called. `workflow` is the Snakefile's global of that name."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_main_process = bool(workflow.is_main_process)
        """False in the Snakemake that a cluster job starts to run its one rule."""
        self.uses_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        self.is_module = not workflow.modifier.is_main_snakefile()
        self.typed_config: Mapping[str, Any] = dict(workflow.config_settings.config)
        """The last --config, as Snakemake parsed it."""
        self.config_files: list[Path] = list(workflow.config_settings.configfiles)
        is_command = "snakemake" in (Path(sys.argv[0]).name, Path(sys.argv[0]).parent.name)
        self.arguments = sys.argv[1:] if is_command else None
        """None where a program calls Snakemake's API."""

    def values_in_files(self, keys: Collection[str]) -> dict[str, Any]:
        """What the files after --configfile give these keys."""
        from snakemake.settings.types import ConfigSettings

        values = ConfigSettings(configfiles=self.config_files).overwrite_config if keys else {}
        return {key: values[key] for key in keys if key in values}

    def withhold_typed_config(self) -> None:
        """Leave --config out of the commands that start a cluster's jobs."""
        self._workflow.config_settings.config_args = []

    # Snakemake learns the rest after it has read the Snakefile, and before it calls the first input function.

    @property
    def runs_jobs(self) -> bool:
        """False for --dry-run, --summary, --rulegraph and the like."""
        return self._workflow.executor_plugin is not None and not self._workflow.dryrun

    @property
    def on_cluster(self) -> bool:
        return bool(self._workflow.non_local_exec or not self.is_main_process)

    @property
    def cores(self) -> int:
        return self._workflow.resource_settings.cores or 1

    def rules(self) -> Iterator[DeclaredRule]:
        """Every rule, also those of a workflow that has this one as a module."""
        asked = self._workflow.dag_settings
        forced = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
        targets = {os.path.normpath(target) for target in asked.targets} or {self._workflow.default_target}
        for rule in self._workflow.rules:
            outputs = [str(path) for path in rule.output]
            inputs = [item if callable(item) else str(item) for item in rule.input]
            names = [rule.name, *outputs]
            is_asked = not targets.isdisjoint(map(os.path.normpath, names))
            yield DeclaredRule(inputs, outputs, asked.forceall or not forced.isdisjoint(names), is_asked)

    def never_retry(self, is_final: Callable[[str], bool]) -> None:
        """A job is not tried again if `is_final` holds for one of its outputs, once it has failed."""
        from snakemake.jobs import Job

        retries = Job.restart_times.fget
        Job.restart_times = property(lambda job: 0 if any(map(is_final, map(str, job.output))) else retries(job))

    def quieten(self, has_stopped: Callable[[str], bool], has_only_stopped: Callable[[], bool]) -> None:
        """Keep Snakemake's bookkeeping off the terminal, where the jobs say what they do. Its log file stays whole.

        A job whose output `has_stopped` is not shown as a failure, nor is a run that `has_only_stopped`.
        --quiet would also hide why SLURM refused a job, and in a profile it would empty a dry run's list of jobs.
        """
        from snakemake.logging import logger

        on_cluster = self.on_cluster

        def is_shown(record: logging.LogRecord) -> bool:
            event = str(getattr(record, "event", None) or "")
            if event in _BOOKKEEPING_EVENTS:
                return on_cluster and event in ("progress", "job_finished")
            if record.levelno == logging.INFO:
                return f"{os.sep}snakemake{os.sep}" not in record.pathname
            # A job that ran here has explained its own failure. Why SLURM refused or ended one, only Snakemake knows.
            command = f"{record.msg} {getattr(record, 'shellcmd', '')}"
            if "scripts/job.py" in command:
                return on_cluster and not any(map(has_stopped, getattr(record, "output", ())))
            return not (any(words in command for words in _ON_ANY_FAILURE) and has_only_stopped())

        for handler in () if self._workflow.output_settings.verbose else logger.handlers:
            if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler):
                handler.addFilter(is_shown)

    def lift_default_job_rate(self) -> None:
        """Local jobs never start that fast, and the limit's timer keeps Snakemake alive a second after the last."""
        scheduling = self._workflow.scheduling_settings
        limit = scheduling.max_jobs_per_timespan
        if limit and limit.max_jobs >= 100 * limit.timespan:
            scheduling.max_jobs_per_timespan = None


def stop(message: str) -> NoReturn:
    """End with a plain error. Snakemake would wrap any exception, SystemExit too, in a traceback."""
    print(error_text(message), file=sys.stderr, flush=True)
    os._exit(1)
