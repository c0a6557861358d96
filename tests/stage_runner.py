"""Runs the real workflow through Snakemake's API, which spares a test Snakemake's start-up and the report.

Snakemake decides from the rules which jobs run, and when. Only the starting of a job is replaced.

As a command: stage_runner.py DATA|demo RESULTS STAGE... [KEY=VALUE ...]
"""

import asyncio
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from snakemake.api import SnakemakeApi
from snakemake.executors.local import Executor
from snakemake.jobs import Job
from snakemake.persistence.file import FilePersistence
from snakemake.scheduling.greedy import SchedulerSettings as GreedySettings
from snakemake.settings.enums import Quietness, RerunTrigger
from snakemake.settings.types import (
    ConfigSettings,
    DAGSettings,
    ExecutionSettings,
    OutputSettings,
    ResourceSettings,
    SchedulingSettings,
)

from trainready import TrainreadyError
from trainready._engine import rules
from trainready._engine.layout import Layout
from trainready._engine.run import Run
from trainready._findings import Stop
from trainready._settings import Settings
from trainready._settings.audit import Thresholds
from trainready._settings.loading import parse_assignments
from trainready._stages.catalog import STAGES

PROJECT = Path(__file__).resolve().parents[1]


def plan_launch(data, results, targets=("audit",), **settings):
    """The launch that the Snakefile makes for these settings, not yet begun. `targets` decide the wishes."""
    with _workflow(data, results, [], **settings) as parsed:
        parsed._workflow.dag_settings = DAGSettings(targets=frozenset(targets))
        return parsed._workflow.globals["plan"].launch()


def run_stages(data, results, *stages, threads=2, **options):
    """Each job has a process of its own, as in a user's run. A failed job raises TrainreadyError, or its Stop.

    With no stages, the folder gets its plan and nothing else.
    """
    if not stages:
        launch = plan_launch(data, results, **options)
        launch.begin()
        launch.end()
        return Run(results)

    def run_job(stage, part, command):
        if subprocess.run([*command[:-1], str(threads), str(os.getpid())]).returncode:
            run = Run(results)
            if run.stops:
                raise Stop(finding for _, finding in run.stops)
            log = run.layout.log(stage, part)
            print(log.read_text() if log.exists() else "", file=sys.stderr)
            raise TrainreadyError(run.failure(stage, part))

    return run_workflow(data, results, stages, run_job, **options)


def run_workflow(data, results, stages, run_job, before_job=None, **settings):
    """Snakemake is asked for these stages' results, and hands each job in turn to `run_job`.

    Its options are those of profiles/default, so a failure leaves the other jobs to finish. The first one is raised.
    Loading the encoder takes seconds, so it is off unless a semantic stage is among `stages` or `encoder` is given.
    """
    if all(STAGES[stage].target != "semantic" for stage in stages):
        settings.setdefault("encoder", "none")
    jobs = [(stage, None) for stage in stages]
    if any(STAGES[stage].has_many_jobs for stage in stages):
        plan = plan_launch(data, results, **settings).plan
        jobs = [(stage, part) for stage in stages for part in plan.job_names(stage)]
    wanted = DAGSettings(
        targets=frozenset(str(Layout(Path(results)).artifact(*job)) for job in jobs),
        rerun_triggers=frozenset([RerunTrigger.MTIME]),
        max_inventory_wait_time=0,
    )
    errors = []

    def execute(executor, job):
        _, stage, part = Layout.of_artifact(Path(job.output.result))
        executor.workflow.async_run(job.prepare())
        try:
            if before_job:
                before_job(stage, part)
            run_job(stage, part, job.params.command)
        except Exception as error:
            errors.append(error)
            executor.workflow.scheduler.error_callback(job)
        else:
            executor.workflow.scheduler.finish_callback(job)

    def end(plan, launch):
        launch.withdraw_if_stopped()
        launch.end()
        if launch.stop:
            errors.append(launch.stop)
            raise launch.stop

    assert jobs, f"{stages} have no jobs, and Snakemake would make its default target"
    with (
        _as_a_process_of_its_own(),
        _workflow(data, results, errors, **settings) as parsed,
        patch.object(Executor, "run_job", execute),
        patch.object(rules.Rules, "_end", end),
    ):
        parsed.dag(wanted).execute_workflow(
            execution_settings=ExecutionSettings(keep_going=True, lock=False, keep_metadata=False),
            scheduling_settings=SchedulingSettings(scheduler="greedy"),
            scheduler_settings=GreedySettings(),
        )
    return Run(results)


@contextmanager
def _workflow(data, results, errors, **settings):
    """Every other setting is at its default, whatever the results folder remembers.

    The first of `errors` is raised in place of Snakemake's own. What would end a user's run is added to them.
    """
    given = dict.fromkeys(Settings.model_fields) | {"data": data, "results": str(results), **settings}
    given["thresholds"] = dict.fromkeys(Thresholds.model_fields) | (given["thresholds"] or {})

    def stop(message):
        error = sys.exception()
        errors.append(error if isinstance(error, TrainreadyError) else TrainreadyError(message))
        raise errors[-1]

    output = OutputSettings(quiet={Quietness.ALL}, enable_file_logging=False)
    try:
        with patch.object(rules, "stop", stop), SnakemakeApi(output) as api:
            yield api.workflow(ResourceSettings(cores=1), ConfigSettings(config=given), snakefile=PROJECT / "Snakefile")
    except Exception:
        if not errors:
            raise
    if errors:
        raise errors[0]


@contextmanager
def _as_a_process_of_its_own():
    """Keeps a run's exit handlers, signal handler, event loop and `.snakemake` folder apart from the test's."""
    with ExitStack() as stack:
        enter = stack.enter_context
        folder = Path(enter(TemporaryDirectory()))
        enter(patch("snakemake.workflow.FilePersistence", lambda **given: FilePersistence(**given | {"path": folder})))
        enter(patch("snakemake.scheduling.job_scheduler.signal"))
        # Each run wraps this property once more.
        enter(patch.object(Job, "restart_times", Job.restart_times))
        enter(patch.object(rules, "atexit")).register = stack.callback
        # Playwright leaves its loop marked as running, and Snakemake's would then refuse to start.
        stack.callback(asyncio._set_running_loop, asyncio._get_running_loop())
        asyncio._set_running_loop(None)
        yield


if __name__ == "__main__":
    data, results, *words = sys.argv[1:]
    given = parse_assignments(word for word in words if "=" in word)
    run_stages(None if data == "demo" else data, results, *(word for word in words if "=" not in word), **given)
