"""Gathers a run's settings, and how it was launched, from Snakemake and from the command that started it."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainready._engine.commands import LAUNCH_VARIABLE, program
from trainready._engine.recipe import Request
from trainready._engine.records import Launcher
from trainready._engine.snakemake_internals import Invocation
from trainready._errors import SettingsError
from trainready._settings.assignments import as_assignment, parse_assignments
from trainready._settings.loading import merge, refuse_repeated_keys

_SCRIPT_VARIABLE = "TRAINREADY_SCRIPT"


def read_request(snakemake: Invocation, config: Mapping[str, Any], checkout: Path) -> Request:
    # What a module or a program was given can't be changed on a command line, but the folder's recipe can.
    launcher = Launcher(program=[program("trainready"), "run"], options=["--target", "convert"])
    if snakemake.is_module:
        return Request(checkout, config, {}, launcher)
    typed = snakemake.typed_config
    if (arguments := snakemake.arguments) is not None:
        # Snakemake keeps only the last --config, and reads `007` as a number and `{label}` as a mapping.
        words, arguments = _without_config(arguments)
        typed = parse_assignments(words) if words else typed
        launcher = _launcher(arguments)
    for path in snakemake.config_files:
        refuse_repeated_keys(path)
    files = {key: value for key, value in config.items() if key not in typed} | snakemake.values_in_files(typed)
    if launch := json.loads(os.environ.get(LAUNCH_VARIABLE, "{}")):
        typed = merge(typed, parse_assignments(launch["settings"]))
        launcher = Launcher.model_validate(launch["launcher"])
    request = Request(checkout, files, typed, launcher)
    results = request.results()
    if launcher.option == "--config" and any(
        word.startswith(f"{results}/") for word in launcher.options + launcher.tail
    ):
        # A file that is asked for must be spelt as the setting is.
        launcher.settings["results"] = results
    return request


def hand_to_cluster_jobs(snakemake: Invocation, request: Request) -> None:
    """They need only `results`, where the plan is. Snakemake would quote --config so that a `$(...)` in it can run."""
    if not snakemake.is_module:
        snakemake.withhold_typed_config()
        launch = {"launcher": request.launcher.model_dump(), "settings": [as_assignment("results", request.results())]}
        os.environ[LAUNCH_VARIABLE] = json.dumps(launch)


def _without_config(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The words after every --config, and the other arguments."""
    words: list[str] = []
    others: list[str] = []
    is_setting = False
    for argument in arguments:
        if argument.startswith("-"):
            is_setting = argument in ("--config", "-C")
        if argument.startswith(("--config=", "-C")) and not is_setting:
            words.append(argument.removeprefix("--config=").removeprefix("-C"))
        elif not is_setting:
            others.append(argument)
        elif not argument.startswith("-"):
            words.append(argument)
    if sum(argument.partition("=")[0] in ("--configfile", "--configfiles") for argument in others) > 1:
        raise SettingsError("--configfile is given twice, and Snakemake would read only the last. Put all after one.")
    return words, others


def _launcher(arguments: list[str]) -> Launcher:
    if script := os.environ.get(_SCRIPT_VARIABLE):
        # The script puts its own options first, and ends them with the Snakefile.
        words, arguments = [script], arguments[arguments.index("--snakefile") + 2 :]
    else:
        words = [sys.executable, "-m", "snakemake"] if sys.argv[0].endswith("__main__.py") else [program("snakemake")]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return Launcher(program=words, options=arguments[:end], option="--config", tail=arguments[end:])
