"""One run against a results folder: checked and planned first, then begun under the folder's lock."""

from contextlib import ExitStack
from pathlib import Path

from trainready._engine import guard, housekeeping
from trainready._engine.layout import INTERNAL, PUBLISHED, Layout
from trainready._engine.locks import run_lock
from trainready._engine.planning import make_plan
from trainready._engine.records import Plan, read_record
from trainready._engine.source import must_replace, open_source
from trainready._settings import Settings


def layout_for(settings: Settings) -> Layout:
    return Layout(Path(settings.results).resolve())


class Launch:
    """Making one writes nothing, and raises TrainreadyError for all that can be known before a job."""

    def __init__(self, settings: Settings, environment: str = "") -> None:
        self.settings = settings
        self.layout = layout_for(settings)
        guard.check_folder(self.layout)
        self._source = open_source(settings)
        if self._source:
            self._source.check_apart_from(self.layout, [self.layout.root / name for name in (*PUBLISHED, *INTERNAL)])
        self.plan = make_plan(settings, self._source, environment)
        self._must_replace()
        self._locks = ExitStack()

    def begin(self) -> None:
        """Take the lock, until `end` or the end of the process, and make the folder ready for the jobs."""
        self.layout.state.mkdir(parents=True, exist_ok=True)
        self._locks.enter_context(run_lock(self.layout.root, self.layout.lock))
        # Asked again: another run may have taken the folder while this one was planned.
        if self._must_replace():
            housekeeping.forget_dataset(self.layout)
        housekeeping.prepare(self.layout, self.plan, self._source)

    def end(self) -> None:
        self._locks.close()

    def _must_replace(self) -> bool:
        layout = self.layout
        return layout.plan.is_file() and must_replace(
            layout, read_record(layout.plan, Plan), self._source, self.settings
        )
