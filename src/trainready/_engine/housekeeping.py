"""Brings a results folder in line with a plan, deleting only what the workflow wrote."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._engine.records import Artifact, Plan, StageResult, read_record
from trainready._engine.stage import Stage
from trainready._errors import TrainreadyError
from trainready._findings import Stop
from trainready._system.files import PARTIAL_SUFFIX, write_if_changed

JobName = tuple[str, str | None]
"""A stage, and which of its jobs: None where it has only one."""

_PARTIAL = re.compile(rf"\..*\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}")
_OF_FORMAT_1 = re.compile(r"\.?[0-9a-f]{16}\..+")


class Inventory:
    """Which of a plan's jobs the folder already has the results of. Taking it writes nothing."""

    def __init__(self, layout: Layout, plan: Plan) -> None:
        self.current: set[JobName] = set()
        self.spoilt: set[JobName] = set()
        """Jobs whose artifacts have the right key, but have lost a file or rest on a transient error."""
        self.provisional: set[str] = set()
        """The stages whose results rest on a transient error."""
        broken = {stage for stage in plan.needs if not Ledger(layout, stage).is_intact()}
        broken.update(*(plan.redoes.get(stage, ()) for stage in tuple(broken)))
        for stage, needs in plan.needs.items():
            inherits = not self.provisional.isdisjoint(needs)
            if inherits:
                self.provisional.add(stage)
            for part in plan.job_names(stage):
                job = (stage, part)
                artifact = _read_artifact(layout.artifact(stage, part))
                if artifact is None or artifact.key != plan.keys[stage]:
                    continue
                if artifact.result.get("provisional") or (inherits and not self._stands_alone(plan, job)):
                    self.provisional.add(stage)
                    self.spoilt.add(job)
                elif stage not in broken and _has_files(layout.stage_folder(stage), artifact.side_files):
                    self.current.add(job)
                else:
                    self.spoilt.add(job)

    def _stands_alone(self, plan: Plan, job: JobName) -> bool:
        """A part's job is untouched by another part's fault."""
        stage, part = job
        needs = self.provisional.intersection(plan.needs[stage])
        return stage in plan.per_part and all((need, part) in self.current for need in needs)


def prepare(layout: Layout, plan: Plan, old: Plan | None, inventory: Inventory, measuring: Iterable[str]) -> None:
    """Store the plan for the jobs, and drop what it makes obsolete. The run lock must be held."""
    shutil.rmtree(layout.failure("").parent, ignore_errors=True)
    for folder in (layout.root, layout.state):
        _remove(folder, _PARTIAL.fullmatch)
    for stage in old.keys if old else ():
        assert old is not None
        # A stage that is off keeps its one result, for the day that it is turned on again.
        jobs = plan.job_names(stage) if stage in plan.keys else [None]
        _forget_jobs(layout, stage, set(old.job_names(stage)) - set(jobs))
        if old.format_version == 1:
            _remove(layout.stage_folder(stage), _OF_FORMAT_1.fullmatch)
    if old and old.format_version == 1:
        Ledger(layout, "assemble").hand_over("dropped.csv", Ledger(layout, "select"))
    for stage, part in inventory.spoilt:
        layout.artifact(stage, part).unlink()
    for stage in inventory.provisional.intersection(measuring):
        shutil.rmtree(layout.cache(stage), ignore_errors=True)
    write_if_changed(layout.plan, plan.model_dump_json(indent=1).encode())


def note_stop(layout: Layout, stop: Stop, stage: str, part: str | None = None) -> None:
    write_if_changed(layout.stop(stage, part), StageResult(findings=list(stop.findings)).model_dump_json().encode())


def withdraw_copies(layout: Layout, plan: Plan, stages: Mapping[str, Stage], stopped: Iterable[str]) -> None:
    """Delete every converted copy, of this run or an earlier one, but for what the stopped stages are built on."""
    kept = set(plan.with_needs(need for stage in stopped for need in plan.needs.get(stage, ())))
    publishers = {name for name, stage in stages.items() if stage.target == "convert" and stage.publishes} - kept
    makers = {maker for name in publishers for maker in plan.redoes.get(name, ())}
    for name in publishers.union(plan.with_dependents(publishers | makers)):
        for part in plan.job_names(name):
            layout.artifact(name, part).unlink(missing_ok=True)
    for name in publishers:
        Ledger(layout, name).clear()


def job_files(layout: Layout, stage: str, part: str | None = None) -> list[Path]:
    """A job's artifact, first, and its side files, finished or not."""
    artifact = layout.artifact(stage, part)
    prefixes = (f"{artifact.stem}.", f".{artifact.stem}.")
    names = os.listdir(artifact.parent) if artifact.parent.is_dir() else []
    return sorted((artifact.with_name(name) for name in names if name.startswith(prefixes)), key=artifact.__ne__)


def remove_job_files(layout: Layout, stage: str, part: str | None = None) -> None:
    for path in job_files(layout, stage, part):
        path.unlink(missing_ok=True)


def forget_dataset(layout: Layout, old: Plan, stages: Iterable[str]) -> None:
    """Remove all that was written for the folder's dataset. Its plan goes last, so that this can be resumed."""
    for stage in {*stages, *old.keys}:
        _forget_jobs(layout, stage, {None, *old.job_names(stage)})
        _remove(layout.stage_folder(stage), _OF_FORMAT_1.fullmatch)
        shutil.rmtree(layout.cache(stage), ignore_errors=True)
    for ledger in Ledger.all_in(layout):
        ledger.clear()
    for entry in sorted(layout.state.iterdir(), key=lambda entry: entry == layout.plan):
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.stem != layout.lock.stem:
            entry.unlink()


def _forget_jobs(layout: Layout, stage: str, parts: set[str | None]) -> None:
    stems = {layout.artifact(stage, part).stem for part in parts}
    if stems:
        _remove(layout.stage_folder(stage), lambda name: name.lstrip(".").partition(".")[0] in stems)
    for part in parts:
        for path in (layout.log(stage, part), layout.key_file(stage, part), layout.job_lock(stage, part)):
            path.unlink(missing_ok=True)


def _read_artifact(path: Path) -> Artifact | None:
    try:
        return read_record(path, Artifact)
    except (OSError, TrainreadyError):
        return None


def _has_files(folder: Path, sizes: dict[str, int]) -> bool:
    try:
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except OSError:
        return False


def _remove(folder: Path, is_obsolete: Callable[[str], object]) -> None:
    with suppress(FileNotFoundError):
        for path in list(folder.iterdir()):
            if is_obsolete(path.name) and not path.is_dir():
                path.unlink(missing_ok=True)
