"""One run against a results folder: checked and planned first, then begun under the folder's lock."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

from trainready._engine import guard, housekeeping
from trainready._engine.code_digest import remember_digests
from trainready._engine.keys import make_plan
from trainready._engine.layout import INTERNAL, REPORT_FILES, Layout
from trainready._engine.locks import run_lock
from trainready._engine.records import Plan, PlannedPart, read_record
from trainready._engine.source import NotDownloaded, must_replace, open_source
from trainready._engine.stage import Stage
from trainready._settings import Settings


def layout_for(settings: Settings) -> Layout:
    return Layout(Path(settings.results).resolve())


class Launch:
    """Making one writes no result, and raises TrainreadyError for all that can be known before a job.

    Without `may_download`, one stand-in part takes the place of a dataset that has not been fetched.
    """

    def __init__(
        self,
        settings: Settings,
        stages: Mapping[str, Stage],
        needs: Mapping[str, Collection[str]],
        demo_parts: list[PlannedPart],
        forced: Collection[str] = (),
        environment: str = "",
        may_download: bool = True,
    ) -> None:
        self.settings = settings
        self.layout = layout_for(settings)
        self._stages = stages
        published = [*REPORT_FILES, *(name for stage in stages.values() for name in stage.publishes)]
        guard.check_folder(self.layout, published)
        try:
            self._source = open_source(settings, may_download)
        except NotDownloaded:
            self._source, parts = None, [PlannedPart(name="not-downloaded", split="train", rows=0, bytes=0)]
        else:
            if self._source:
                ours = [self.layout.root / name for name in (*published, *INTERNAL)]
                self._source.check_apart_from(self.layout, ours)
            parts = self._source.planned_parts() if self._source else demo_parts
            self._must_replace(self.stored_plan())
        self.plan = make_plan(settings, stages, needs, self._source, parts, environment)
        self.plan.forced = self.plan.with_dependents(forced)
        self._inventory: housekeeping.Inventory | None = None
        self._locks = ExitStack()

    def stored_plan(self) -> Plan | None:
        return read_record(self.layout.plan, Plan) if self.layout.plan.is_file() else None

    def is_current(self, stage: str, part: str | None = None) -> bool:
        """Whether the folder held this job's result when the run began."""
        self._inventory = self._inventory or housekeeping.Inventory(self.layout, self.plan)
        return (stage, part) in self._inventory.current and stage not in self.plan.forced

    def begin(self) -> None:
        """Take the lock, until `end` or the end of the process, and make the folder ready for the jobs."""
        layout = self.layout
        layout.key_file("any").parent.mkdir(parents=True, exist_ok=True)
        self._locks.enter_context(run_lock(layout.root, layout.lock))
        # Asked again: another run may have taken the folder while this one was planned.
        old = self.stored_plan()
        if old and self._must_replace(old):
            housekeeping.forget_dataset(layout, old, self._stages)
            layout.key_file("any").parent.mkdir()
        if self._source:
            self._source.store(layout)
        self._inventory = housekeeping.Inventory(layout, self.plan)
        measuring = [name for name, stage in self._stages.items() if stage.measures]
        remember_digests()
        housekeeping.prepare(layout, self.plan, old, self._inventory, measuring)

    def end(self) -> None:
        self._locks.close()

    def _must_replace(self, old: Plan | None) -> bool:
        return old is not None and must_replace(self.layout, old, self._source, self.settings)
