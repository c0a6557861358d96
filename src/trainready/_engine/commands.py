"""Words a finding's choice as a whole command, in the form in which the user launched the run."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trainready._engine.records import Launcher
from trainready._findings import Choice, Finding
from trainready._settings.assignments import as_assignment, parse_assignments
from trainready._settings.loading import merge
from trainready._text.phrases import printable

LAUNCH_VARIABLE = "TRAINREADY_LAUNCH"
"""Hands Snakemake a `launcher` and `settings` as JSON. Its own --config would read a folder named 007 as a number."""
_ADDING_UP = {"exclude", "drop", "keep", "ignore", "reference"}


def program(name: str) -> str:
    """What starts this environment's command of that name: the name, if PATH leads there."""
    path = Path(sys.argv[0]) if Path(sys.argv[0]).name == name else Path(sys.executable).with_name(name)
    is_on_path = (found := shutil.which(name)) and os.path.realpath(found) == os.path.realpath(path)
    return name if is_on_path or not path.exists() else str(path.absolute())


def command_for(
    launcher: Launcher, settings: Mapping[str, Any], finding: Finding, choice: Choice, results: Path | None = None
) -> str:
    """`settings` are those that the user has set. A `results` folder remembers them, so its command names few."""
    offered = {key for each in finding.choices for key in parse_assignments(each.settings)}
    # What another of the choices sets is put back, so that they can be tried in turn.
    changes = {key: settings.get(key) for key in sorted(offered)} if results else {}
    changes = _joined(settings, parse_assignments(choice.settings), changes)
    given = {"data": settings.get("data")} | ({"results": str(results)} if results else dict(settings))
    if results and offered & {"data", "subset"}:
        given |= {**settings, "replace": True}
    given = {key: value for key, value in given.items() if value is not None} | launcher.settings | changes
    return shlex.join(_words(launcher, given))


def choice_lines(meaning: str, command: str) -> list[str]:
    return [f"  If {printable(meaning, keep='')}:", f"    {printable(command, keep='')}"]


def stop_text(findings: Iterable[Finding], launcher: Launcher, settings: Mapping[str, Any]) -> str:
    """Findings and their choices, for a command that has no results folder."""
    lines = []
    for finding in findings:
        lines.append(
            f"{'Stop' if finding.stops else 'Note'}: {printable(f'{finding.message} {finding.remedy}', keep='')}"
        )
        for choice in finding.choices:
            lines += choice_lines(choice.meaning, command_for(launcher, settings, finding, choice))
    return "\n".join(lines)


def _joined(settings: Mapping[str, Any], chosen: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings, and the lists that only add up, are merged with what is set. A list with nothing new replaces it."""
    joined = merge({key: settings.get(key) for key in chosen}, chosen)
    for key in _ADDING_UP & chosen.keys():
        old = settings.get(key) or []
        if isinstance(chosen[key], list) and not {*chosen[key]} <= {*old}:
            joined[key] = list(dict.fromkeys([*old, *chosen[key]]))
    return joined | {key: value for key, value in others.items() if key not in chosen}


def _words(launcher: Launcher, given: dict[str, Any]) -> list[str]:
    words = list(launcher.program)
    if launcher.option == "--set":
        data, results = given.get("data") or [], given.get("results")
        paths = [data] if isinstance(data, str) else data
        # What a terminal can't show goes as an escape, which only a setting's value can hold.
        if paths and all(printable(path, keep="") == path and not path.startswith("-") for path in paths):
            words += paths
            del given["data"]
        if results and printable(results, keep="") == results:
            words += ["--results", given.pop("results")]
    assignments = [as_assignment(key, value) for key, value in given.items()]
    return [*words, *launcher.options, *([launcher.option, *assignments] if assignments else []), *launcher.tail]
