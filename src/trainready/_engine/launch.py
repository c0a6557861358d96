"""One run against a results folder: checked and planned first, then begun under the folder's lock."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from trainready._engine import guard, housekeeping
from trainready._engine.code_digest import remember_digests
from trainready._engine.keys import make_plan
from trainready._engine.layout import INTERNAL, RECIPE, REPORT_FILES, Layout
from trainready._engine.locks import run_lock
from trainready._engine.recipe import Recipe
from trainready._engine.records import Plan, PlannedPart, read_record
from trainready._engine.references import open_references, store_references
from trainready._engine.run import Run
from trainready._engine.source import NotDownloaded, Source, identity_of, must_replace, open_source
from trainready._engine.stage import Stage
from trainready._errors import SettingsError, TrainreadyError
from trainready._findings import Stop
from trainready._settings import Settings
from trainready._sources.model import Dataset
from trainready._system.files import write_if_changed
from trainready._text.phrases import counted, duration

_MODEST_SECONDS = 120

Completion = Callable[[Settings, Dataset | None], Settings]
"""Fills in the settings whose meaning depends on the dataset, which is None for the demo."""


class Means(NamedTuple):
    """What the jobs will run with."""

    cores: int
    environment: str
    """Stands for the jobs' libraries, if they are not ours."""
    may_download: bool
    """Without it, one placeholder part takes the place of a dataset that has not been fetched."""


class Asked(NamedTuple):
    """What the command asks for."""

    stages: Collection[str]
    """By their targets or their files."""
    is_all: bool
    forced: Collection[str]


class _Estimate(NamedTuple):
    seconds: float
    images: int

    def __str__(self) -> str:
        return f"an estimated {duration(self.seconds)} for {counted(self.images, 'image')}"


def layout_for(settings: Settings) -> Layout:
    return Layout(Path(settings.results).resolve())


def why_left_out(layout: Layout, plan: Plan, stage: str) -> str | None:
    """Why `all` left this stage out, if it did so for the plan's data and settings."""
    path = _note_on(layout, stage)
    key, _, reason = path.read_text(encoding="utf-8").partition("\n") if path.is_file() else ("", "", "")
    return reason if key == plan.keys.get(stage) else None


def _note_on(layout: Layout, stage: str) -> Path:
    return layout.stage_folder(stage) / "left-out.txt"


class Launch:
    """Making one writes no result, and raises TrainreadyError for all that can be known before a job.

    A `Stop` is kept in `stop` instead, with a plan of no stages, so that the run can still end with a report.
    """

    def __init__(
        self,
        recipe: Recipe,
        stages: Mapping[str, Stage],
        needs: Mapping[str, Collection[str]],
        demo_parts: list[PlannedPart],
        complete: Completion,
        means: Means,
        asked: Asked,
    ) -> None:
        self.settings = recipe.settings
        self.layout = layout_for(self.settings)
        self.stop: Stop | None = None
        self._recipe, self._stages, self._means, self._asked = recipe, stages, means, asked
        self.notices: list[str] = []
        """What the user should know before the jobs start."""
        self._source: Source | None = None
        self._references: list[Source] = []
        self._earlier_needs: Mapping[str, Collection[str]] = {}
        self._inventory: housekeeping.Inventory | None = None
        self._is_same_data = False
        self._downloads: dict[Callable[[Settings], None], TrainreadyError | None] = {}
        self._locks = ExitStack()
        self._published = [*REPORT_FILES, RECIPE, *(name for stage in stages.values() for name in stage.publishes)]
        guard.check_folder(self.layout, self._published)
        try:
            settings, parts = self._open(demo_parts, complete)
            fallbacks = {stage.fallback for stage in stages.values()}
            planned = {name: set(own) for name, own in needs.items() if name not in fallbacks}
            self.plan = self._plan(settings, planned, parts)
            wishes = [(name, wish) for name in self.plan.keys for wish in stages[name].wishes if wish in self.plan.keys]
            if granted := [(name, need) for name, wish in wishes if (need := self._granted(name, wish))]:
                for name, need in granted:
                    planned[name].add(need)
                    planned.setdefault(need, set(needs[need]))
                self.plan = self._plan(settings, planned, parts)
        except Stop as stop:
            self.stop, self.plan = stop, self._plan_of_nothing()

    def _open(self, demo_parts: list[PlannedPart], complete: Completion) -> tuple[Settings, list[PlannedPart]]:
        settings = self.settings
        ours = [self.layout.root / name for name in (*self._published, *INTERNAL)]
        try:
            self._source = open_source(settings, self._means.may_download)
        except NotDownloaded:
            parts = [PlannedPart(name="not-downloaded", split="train", rows=0, bytes=0)]
        else:
            if self._source:
                self._source.check_apart_from(self.layout, ours)
            parts = self._source.planned_parts() if self._source else demo_parts
            if (old := self.stored_plan()) and not must_replace(self.layout, old, self._source, settings):
                self._earlier_needs, self._is_same_data = old.needs, True
            settings = complete(settings, self._source.dataset if self._source else None)
        self._references = open_references(settings, self._means.may_download)
        for reference in self._references:
            reference.check_apart_from(self.layout, ours)
        return settings, parts

    def _plan(self, settings: Settings, needs: Mapping[str, Collection[str]], parts: list[PlannedPart]) -> Plan:
        plan = make_plan(settings, self._stages, needs, self._source, parts, self._means.environment, self._references)
        plan.forced = plan.with_dependents(self._asked.forced)
        self._inventory = None
        return plan

    def _plan_of_nothing(self) -> Plan:
        """It has the folder's earlier jobs, whose results may serve again once the stop is settled."""
        plan, old = self._plan(self.settings, {}, []), self.stored_plan()
        plan.source, plan.subset = identity_of(self._source, self.settings, old)
        if not self._source:
            guard.check_unshared(self.layout, self.settings.datasets)
        if old and not must_replace(self.layout, old, self._source, self.settings):
            plan.parts, plan.per_part, plan.shares = old.parts, old.per_part, old.shares
        return plan

    def stored_plan(self) -> Plan | None:
        return read_record(self.layout.plan, Plan) if self.layout.plan.is_file() else None

    def is_current(self, stage: str, part: str | None = None) -> bool:
        """Whether the folder held this job's result when the run began."""
        self._inventory = self._inventory or housekeeping.Inventory(self.layout, self.plan)
        return (stage, part) in self._inventory.current and stage not in self.plan.forced

    def download_for(self, stage: str) -> None:
        """Fetch what the stage's jobs need, unless this is a dry run."""
        if not (download := self._stages[stage].download) or not self._means.may_download:
            return
        if download not in self._downloads:
            self._downloads[download] = None
            try:
                download(self.settings)
            except TrainreadyError as error:
                self._downloads[download] = error
        if failure := self._downloads[download]:
            raise failure

    def leave_out(self) -> dict[str, str]:
        """The stages that `all` is to do without, each with the reason. That is kept for the report too."""
        plan = self.plan
        slow_targets = {self._stages[name].target for name in plan.keys if self._stages[name].estimate}
        optional = [name for name in plan.keys if self._stages[name].target in slow_targets]
        spared = set(optional).difference(plan.jobs, plan.with_needs(plan.keys.keys() - optional))
        reasons = {name: why for name in optional if name in spared and (why := self._reason_to_leave_out(name))}
        for name in optional if self._means.may_download else ():
            if name in reasons:
                write_if_changed(_note_on(self.layout, name), f"{plan.keys[name]}\n{reasons[name]}".encode())
            else:
                _note_on(self.layout, name).unlink(missing_ok=True)
        return reasons

    def _granted(self, stage: str, wish: str) -> str | None:
        """What `stage` is to need for one of its wishes: that stage, its fallback, or nothing."""
        asked, earlier = self.plan.with_needs(self._asked.stages), self._earlier_needs.get(stage, ())
        fallback = self._stages[wish].fallback
        if asked and not self._asked.is_all and stage not in asked:
            # Its result stays current through a run that can't make it again, and such a run downloads nothing.
            return next((name for name in (wish, fallback) if name in earlier), None)
        if wish in asked or wish in self.plan.needs[stage]:
            return wish
        due, insists = self._estimate(wish), self._stages[stage].insists(self.settings)
        is_known = wish in earlier or (self._is_same_data and self.layout.artifact(wish).is_file())
        is_slow = due.seconds > _MODEST_SECONDS
        need = fallback if is_slow and not (is_known or insists) else wish
        if not need or not self._stages[need].applies(self.settings, self.plan.parts):
            return None
        if lack := self._lacking_download(wish):
            self.notices.append(f"`{stage}` does without `{wish}`. {lack}")
            return None
        if is_slow and need == wish:
            why = ", which has run in this folder before" if is_known else " with these settings"
            self.notices.append(f"`{stage}` needs `{wish}`{why}. That will take {due}.")
        return need

    def _reason_to_leave_out(self, stage: str) -> str | None:
        """Its jobs would take long, or lack what they need. Only those with no result count, so a made stage stays."""
        due, target = self._estimate(stage), self._stages[stage].target
        if due.seconds > _MODEST_SECONDS:
            return f"`all` left out `{stage}`, which would take {due}. To run it, ask for the `{target}` target."
        if lack := self._lacking_download(stage):
            return f"`all` left out `{stage}`. {lack}"
        return None

    def _due(self, stage: str) -> dict[str, list[PlannedPart]]:
        """The input that has no result yet, of this stage and of those in its target that it needs."""
        plan, due = self.plan, {}
        for name in plan.with_needs([stage]):
            if self._stages[name].target != self._stages[stage].target:
                continue
            if name in plan.jobs:
                due[name] = [part for part in plan.jobs[name] if not self.is_current(name, part.name)]
            elif not self.is_current(name):
                due[name] = plan.parts
        return {name: parts for name, parts in due.items() if parts}

    def _estimate(self, stage: str) -> _Estimate:
        estimates = ((self._stages[name].estimate, parts) for name, parts in self._due(stage).items())
        due = [(estimate, parts) for estimate, parts in estimates if estimate]
        seconds = sum(estimate(self.settings, parts, self._means.cores) for estimate, parts in due)
        return _Estimate(seconds, sum({part.name: part.rows for _, parts in due for part in parts}.values()))

    def _lacking_download(self, stage: str) -> str | None:
        try:
            for name in self._due(stage):
                self.download_for(name)
        except SettingsError:
            raise
        except TrainreadyError as error:
            return str(error)
        return None

    def begin(self) -> None:
        """Take the lock, until `end` or the end of the process, and make the folder ready for the jobs."""
        layout = self.layout
        layout.key_file("any").parent.mkdir(parents=True, exist_ok=True)
        self._locks.enter_context(run_lock(layout.root, layout.lock))
        # Asked again: another run may have taken the folder while this one was planned.
        old = self.stored_plan()
        if old and must_replace(layout, old, self._source, self.settings):
            housekeeping.forget_dataset(layout, old, self._stages)
            layout.key_file("any").parent.mkdir()
        elif old and old.version != self.plan.version:
            for migrate in filter(None, (stage.migrate for stage in self._stages.values())):
                migrate(Run(layout.root))
        self._recipe.store()
        if self._source:
            self._source.store(layout)
        store_references(layout, self._references)
        # This process lasts as long as the run, and the lists of files are most of its memory.
        del self._source, self._references
        self._inventory = housekeeping.Inventory(layout, self.plan)
        measuring = [name for name, stage in self._stages.items() if stage.measures]
        remember_digests()
        housekeeping.prepare(layout, self.plan, None if self.stop else old, self._inventory, measuring)
        if self.stop:
            housekeeping.note_stop(layout, self.stop, "inspect")

    def withdraw_if_stopped(self) -> None:
        """After the jobs. No copy may stand beside a report which says that none could be written."""
        if stopped := {stage for stage, _ in Run(self.layout.root).stops}:
            housekeeping.withdraw_copies(self.layout, self.plan, self._stages, stopped)

    def end(self) -> None:
        self._locks.close()
