"""Runs stages as the workflow does, each in a job process, but without Snakemake's start-up and scheduler.

As a command: stage_runner.py DATA|demo RESULTS STAGE... [KEY=VALUE ...]
"""

import os
import subprocess
import sys
from pathlib import Path

from snakemake.api import SnakemakeApi
from snakemake.settings.types import ConfigSettings, DAGSettings, OutputSettings, ResourceSettings

from trainready import TrainreadyError
from trainready._engine import guard
from trainready._engine.launch import layout_for
from trainready._engine.run import Run
from trainready._findings import Stop
from trainready._settings import Settings
from trainready._settings.audit import Thresholds
from trainready._settings.loading import load_settings, parse_assignments
from trainready._stages.catalog import STAGES

PROJECT = Path(__file__).resolve().parents[1]
JOB = PROJECT / "scripts" / "job.py"


def plan_launch(data, results, remember=False, targets=("audit",), **settings):
    """The launch that the Snakefile makes for these settings, not yet begun. `targets` decide the wishes.

    Every other setting is at its default or, with `remember`, as the results folder remembers it.
    """
    given = {"data": data, "results": str(results), **settings}
    if not remember:
        given = dict.fromkeys(Settings.model_fields) | given
        given["thresholds"] = dict.fromkeys(Thresholds.model_fields) | (given["thresholds"] or {})
    # A fault that the Snakefile finds while it is read would end this process.
    guard.check_path(layout_for(load_settings(given)).root)
    with SnakemakeApi(OutputSettings(enable_file_logging=False)) as api:
        parsed = api.workflow(ResourceSettings(), ConfigSettings(config=given), snakefile=PROJECT / "Snakefile")
        parsed._workflow.dag_settings = DAGSettings(targets=frozenset(targets))
        return parsed._workflow.globals["plan"].launch()


def run_stages(data, results, *stages, threads=2, before_job=None, **settings):
    """Run these stages and all that they need, unless cached. A failed job raises TrainreadyError, or its Stop."""
    launch = plan_launch(data, results, targets={STAGES[stage].target for stage in stages}, **settings)
    plan, layout = launch.plan, launch.layout
    launch.begin()
    redone = set()
    try:
        if launch.stop:
            raise launch.stop
        for stage in plan.with_needs(stages):
            for part in plan.job_names(stage):
                inputs = [job for job in redone if job[0] in plan.needs[stage]]
                if launch.is_current(stage, part) and not any(
                    job[1] == part or not {job[0], stage} <= set(plan.per_part) for job in inputs
                ):
                    continue
                redone.add((stage, part))
                if before_job:
                    before_job(stage, part)
                command = [sys.executable, JOB, layout.artifact(stage, part), str(threads), str(os.getpid())]
                if subprocess.run(command).returncode:
                    if stops := Run(results).stops:
                        raise Stop(finding for _, finding in stops)
                    log = layout.log(stage, part)
                    print(log.read_text() if log.exists() else "", file=sys.stderr)
                    raise TrainreadyError(Run(results).failure(stage, part))
    finally:
        launch.withdraw_if_stopped()
        launch.end()
    return Run(results)


if __name__ == "__main__":
    data, results, *words = sys.argv[1:]
    given = parse_assignments(word for word in words if "=" in word)
    run_stages(None if data == "demo" else data, results, *(word for word in words if "=" not in word), **given)
