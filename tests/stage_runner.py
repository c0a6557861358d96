"""Runs stages as the workflow does, each in a job process, but without Snakemake's start-up.

As a command: stage_runner.py DATA|demo RESULTS STAGE... [KEY=VALUE ...]
"""

import os
import subprocess
import sys
from pathlib import Path

from trainready import TrainreadyError
from trainready._engine.launch import Launch
from trainready._engine.run import Run
from trainready._settings.loading import load_settings, parse_assignments
from trainready._stages.catalog import STAGES, with_upstream

JOB = Path(__file__).resolve().parents[1] / "scripts" / "job.py"


def run_stages(data, results, *stages, threads=2, **settings):
    """Run these stages and all that they need, unless cached. A failed job raises TrainreadyError."""
    launch = Launch(load_settings({"data": data and str(data), "results": str(results), **settings}))
    launch.begin()
    try:
        for stage in with_upstream(stages, launch.settings):
            for part in [part.name for part in launch.plan.parts] if STAGES[stage].per_part else [None]:
                artifact = launch.layout.artifact(stage, launch.plan.keys[stage], part)
                command = [sys.executable, JOB, artifact, str(threads), str(os.getpid())]
                if not artifact.exists() and subprocess.run(command).returncode:
                    log = launch.layout.log(stage, part)
                    print(log.read_text() if log.exists() else "", file=sys.stderr)
                    raise TrainreadyError(Run(results).failure(stage, part))
    finally:
        launch.end()
    return Run(results)


if __name__ == "__main__":
    data, results, *words = sys.argv[1:]
    given = parse_assignments(word for word in words if "=" in word)
    run_stages(None if data == "demo" else data, results, *(word for word in words if "=" not in word), **given)
