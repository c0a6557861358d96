"""The one command that takes a run further: it writes the copy. It drops no image that the user has not chosen to."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from trainready._engine.commands import command_for
from trainready._engine.records import Launcher, LaunchRecord, read_record
from trainready._engine.run import Run
from trainready._engine.stage import TARGETS
from trainready._findings import Choice, Finding
from trainready._flags import FLAGS
from trainready._report.evidence import Evidence
from trainready._report.schema import ReportedFinding
from trainready._settings.assignments import as_assignment
from trainready._stages.semantic.result import SEMANTIC_FLAGS
from trainready._text.phrases import counted

_TAKE_A_RULE = ("--forcerun", "-R", "--until", "-U", "--omit-from", "-O", "--prioritize", "-P")


class Offer(NamedTuple):
    """A flag that the command can add to `drop`."""

    flag: str
    effect: str


class NextCommand(NamedTuple):
    purpose: str
    offers: list[Offer]
    command: str
    """With none of the offers. Empty if the copy is already written."""
    parts: dict[str, str | list[str]]
    """The text before and after the list in `drop`, and the flags that are in it already."""


def next_command(evidence: Evidence, findings: Sequence[ReportedFinding]) -> NextCommand | None:
    """None where a finding must be settled first, or there is nothing to add to the copy that there is."""
    run, has_copy = evidence.run, bool(evidence.published)
    has_failed = any(outcome.failures for outcome in evidence.outcomes.values())
    if has_failed or not (evidence.audit and run.settings.formats) or any(finding.stops for finding in findings):
        return None
    offers = list({offer.flag: offer for finding in findings if (offer := _offer(evidence, finding))}.values())
    if has_copy and not offers:
        return None
    dropped = list(run.settings.drop)
    parts: dict[str, str | list[str]] = {}
    if offers:
        words = shlex.split(converting_command(run, as_assignment("drop", [*dropped, offers[0].flag])))
        place = max(place for place, word in enumerate(words) if word.startswith("drop="))
        after = "".join(f" {shlex.quote(word)}" for word in words[place + 1 :])
        parts = {"before": f"{shlex.join(words[:place])} drop=", "after": after, "dropped": dropped}
    purpose = "Write the copy again" if has_copy else "Write the repaired copy"
    return NextCommand(purpose, offers, "" if has_copy else converting_command(run), parts)


def converting_command(run: Run, *settings: str) -> str:
    """The latest launch's command with these `KEY=VALUE` words, and with a target that writes the copy."""
    launch, choice = read_record(run.layout.launch, LaunchRecord), Choice("", settings)
    finding = Finding("", "info", 0, "", "", choices=(choice,))
    return command_for(_converting(launch.launcher), launch.recipe, finding, choice, run.layout.root)


def _converting(launcher: Launcher) -> Launcher:
    options = list(launcher.options)
    places = [
        at for at, word in enumerate(options) if word in TARGETS and (not at or options[at - 1] not in _TAKE_A_RULE)
    ]
    if places and {options[at] for at in places}.isdisjoint(("all", "convert")):
        options[places[0]] = "convert"
    return launcher.model_copy(update={"options": options})


def _offer(evidence: Evidence, finding: ReportedFinding) -> Offer | None:
    name, settings, audit = finding.id, evidence.run.settings, evidence.audit
    if finding.resolved or finding.ignored or name in (*settings.drop, *settings.keep) or audit is None:
        return None
    if name in SEMANTIC_FLAGS:
        return Offer(name, "suspected only")
    in_train = audit.splits[0].flags.get(name, 0)
    flag = FLAGS.get(name)
    if not (flag and flag.is_droppable and in_train) or name in audit.normal_flags:
        return None
    if flag.is_dropped_by_default:
        return Offer(name, "also those whose annotations differ") if evidence.published else None
    if flag.group:
        return Offer(name, "all but the first of each group")
    share = f"{in_train:,} of the {finding.count:,} are in {audit.train_split}"
    return Offer(name, share if in_train < finding.count else counted(in_train, "image"))
