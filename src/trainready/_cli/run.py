"""Run the workflow, and write the report.

Examples:
  trainready run                                   the demo
  trainready run ~/data/birds --target audit       only what is wrong with it
  trainready run hf://datasets/OWNER/NAME --set image_size=384 drop=leak
  trainready run ~/data/birds --slurm --set slurm_account=lab
  trainready run ~/data/birds -- --configfile my.yaml --dry-run
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trainready
from trainready._cli.options import add_set_argument, positive
from trainready._engine.stage import TARGETS
from trainready._errors import SettingsError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="?", metavar="DATA", help="a folder, a file, a quoted glob or hf://datasets/OWNER/NAME"
    )
    parser.add_argument("--results", metavar="DIR", help="where to write (default: results)")
    parser.add_argument("--cores", type=positive, metavar="N", help="cores to use on this machine (default: all)")
    parser.add_argument("--target", choices=list(TARGETS), default="all", help="how far to go (default: all)")
    add_set_argument(parser)
    parser.add_argument("--slurm", action="store_true", help="submit the jobs to SLURM")
    parser.epilog = "Arguments after -- go to Snakemake."


def run(arguments: Namespace) -> int:
    from trainready._settings.loading import parse_assignments

    passed_on = list(arguments.passed_on)
    if {"--config", "-C"} & set(passed_on):
        raise SettingsError("Give settings with --set KEY=VALUE, before the --.")
    config = parse_assignments(arguments.set)
    config |= {key: value for key in ("data", "results") if (value := getattr(arguments, key)) is not None}
    command, environment = snakemake_call(arguments.target, config, arguments.cores, arguments.slurm)
    # Snakemake takes this process's place, so that a signal to it reaches the run.
    os.execve(sys.executable, command + passed_on, environment)


def snakemake_call(
    target: str, config: Mapping[str, Any], cores: int | None, slurm: bool = False
) -> tuple[list[str], dict[str, str]]:
    """The command that runs the workflow with these settings, and its environment."""
    from trainready._system.machine import usable_cores

    project = _project_folder()
    command = [sys.executable, "-P", "-m", "snakemake", target, "--snakefile", str(project / "Snakefile")]
    if slurm:
        command += ["--profile", str(project / "profiles" / "slurm")]
        command += ["--local-cores", str(cores)] if cores else []
    else:
        command += ["--cores", str(cores or usable_cores())]
    # Snakemake's --config would read a folder named 007 as a number, and one named [a] as a list.
    return command, {**os.environ, "TRAINREADY_OVERRIDES": json.dumps(config)}


def _project_folder() -> Path:
    """The folder with the Snakefile: inside the package in a wheel, and the checkout in an editable install."""
    package = Path(trainready.__file__).resolve().parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]
