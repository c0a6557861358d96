"""Run the workflow, and write the report.

Examples:
  trainready run                                   the demo
  trainready run ~/data/birds --target audit       only what is wrong with it
  trainready run ~/data/birds ~/data/more-birds    two datasets as one
  trainready run hf://datasets/OWNER/NAME --set image_size=384 drop=dark
  trainready run --results results                 again, with the settings that the folder remembers
  trainready run ~/data/birds --slurm --set slurm_account=lab
  trainready run ~/data/birds -- --configfile my.yaml --dry-run

The main settings, for --set, besides data and results (docs/settings.md has them all):
  holdout.validation=0.1    cut a validation split from train
  group=patient_id          the column or the path pattern of images that must stay in one split
  formats=yolo,coco         the copies to write
  drop=blurry,dark          flags to drop from train, besides leaks and copies
  edits=edits.csv           your decisions from review.html
  class_map.kitten=cat      rename, merge or remove classes
  fail_on=warn              exit with an error at this verdict, for CI
  model=resnet50            the model to size, time and train
  image_size=384            the side of its input
  batch_size=64             the batch size that you mean to train with
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import trainready
from trainready._cli.options import add_data_arguments, positive
from trainready._engine.stage import TARGETS
from trainready._errors import SettingsError


def configure(parser: ArgumentParser) -> None:
    add_data_arguments(parser, nargs="*")
    parser.add_argument(
        "--results", action="append", default=[], metavar="DIR", help="where to write (default: results)"
    )
    parser.add_argument("--cores", type=positive, metavar="N", help="cores to use on this machine (default: all)")
    parser.add_argument("--target", choices=list(TARGETS), default="all", help="how far to go (default: all)")
    parser.add_argument("--slurm", action="store_true", help="submit the jobs to SLURM")
    parser.epilog = "Arguments after -- go to Snakemake."


def run(arguments: Namespace) -> int:
    from trainready._settings.assignments import as_assignment, parse_assignments

    passed_on = list(arguments.passed_on)
    if {"--config", "-C"} & {word.partition("=")[0] for word in passed_on}:
        raise SettingsError("Give settings with --set KEY=VALUE, before the --.")
    words = [as_assignment("data", arguments.data)] if arguments.data is not None else []
    words += [*(as_assignment("results", folder) for folder in arguments.results), *arguments.set]
    parse_assignments(words)
    command, environment = snakemake_call(arguments.target, words, arguments.cores, arguments.slurm, passed_on)
    # Snakemake takes this process's place, so that a signal to it reaches the run.
    os.execve(sys.executable, command, environment)


def snakemake_call(
    target: str, settings: Sequence[str], cores: int | None, slurm: bool = False, passed_on: Sequence[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """The command that runs the workflow with these `KEY=VALUE` words, and its environment."""
    from trainready._engine.commands import LAUNCH_VARIABLE, program
    from trainready._engine.records import Launcher
    from trainready._system.machine import usable_cores

    project = _project_folder()
    command = [sys.executable, "-P", "-m", "snakemake", target, "--snakefile", str(project / "Snakefile")]
    if slurm:
        command += ["--profile", str(project / "profiles" / "slurm")]
        command += ["--local-cores", str(cores)] if cores else []
    else:
        command += ["--cores", str(cores or usable_cores())]
    launcher = Launcher(
        program=[program("trainready"), "run"],
        options=["--target", target] * (target != "all") + ["--cores", str(cores)] * bool(cores) + ["--slurm"] * slurm,
        tail=["--", *passed_on] if passed_on else [],
    )
    launch = json.dumps({"launcher": launcher.model_dump(), "settings": list(settings)})
    return [*command, *passed_on], {**os.environ, LAUNCH_VARIABLE: launch}


def _project_folder() -> Path:
    """The folder with the Snakefile: inside the package in a wheel, and the checkout in an editable install."""
    package = Path(trainready.__file__).resolve().parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]
