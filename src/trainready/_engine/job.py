"""What a running stage is given."""

import shutil
import sys
from functools import cached_property
from pathlib import Path
from typing import TextIO

from trainready._engine.housekeeping import remove_job_files
from trainready._engine.keys import digest, digest_of_modules
from trainready._engine.ledger import Ledger
from trainready._engine.records import PlannedPart
from trainready._engine.run import Run
from trainready._engine.stage import Stage
from trainready._errors import TrainreadyError
from trainready._settings import Settings
from trainready._sources.model import Part
from trainready._text.phrases import printable


class Job(Run):
    """One stage, or one part of a stage, of a run.

    Before the stage starts, whatever it published earlier has been removed. Its artifact is written
    after it returns, so its side files count as whole only from then on.
    """

    def __init__(
        self, results: str | Path, stage: Stage, part: str | None, threads: int, console: TextIO | None = None
    ) -> None:
        super().__init__(results)
        self.stage = stage
        self.part_name = part
        self.threads = threads
        """The cores that it may keep busy."""
        self.console = console or sys.stderr
        """The user's terminal. Standard output and error go to the job's log."""
        self.key = self.plan.keys[stage.name]
        self.lineage = self.plan.lineages[stage.name]
        """The key without the stage's own settings, for a stage that caches single measurements."""
        self.scratch = self.layout.scratch(stage.name, part)
        """An empty folder on the results' file system, removed when the job ends."""
        self.cache = self.layout.cache(stage.name)
        """A folder that all of the stage's jobs share, and that outlives its keys. The stage makes and prunes it."""
        self.is_forced = stage.name in self.plan.forced
        """Whether the user asked for the work to be done again, so that nothing in `cache` may be reused."""
        self.relied_on: list[Path] = []
        """The job adds those files in `cache` that later stages need. It runs again if one of them is lost."""

    @cached_property
    def settings(self) -> Settings:
        """Only the settings that the stage declares: reading one that is not in its key would go stale."""
        settings = Settings.model_validate(self.plan.settings)
        for name in Settings.model_fields.keys() - set(self.stage.settings):
            del settings.__dict__[name]
        return settings

    @cached_property
    def part(self) -> Part:
        assert self.part_name is not None, f"{self.stage.name} is not a per-part stage"
        return self.load_part(self.part_name)

    @cached_property
    def share(self) -> PlannedPart:
        """This job's own input, in a stage that has many jobs."""
        return next(share for share in self.plan.jobs[self.stage.name] if share.name == self.part_name)

    def output(self, suffix: str) -> Path:
        """Where to write a side file, which later stages find with `side_file`."""
        return self.side_file(self.stage.name, suffix, self.part_name)

    def kept_measurement(self, name: str) -> Path:
        """A JSON file that outlives a change of the stage's own settings. `name` must spell out those it used."""
        return self.cache / f"{self.lineage}.{name}.json"

    def require_state(self, value: object) -> None:
        """Raise unless this, worked out from what the job has read, is the `state` that its key has."""
        if digest(value) != self.plan.states[self.stage.name]:
            raise self._changed()

    def require_planned_inputs(self) -> None:
        """Raise if the stage's `state` or the user's code is no longer that of its key."""
        stage, settings = self.stage, Settings.model_validate(self.plan.settings)
        if stage.state:
            self.require_state(stage.state(settings))
        if stage.user_code and digest_of_modules(stage, settings) != self.plan.user_codes[stage.name]:
            raise self._changed()

    def _changed(self) -> TrainreadyError:
        return TrainreadyError(
            "A file that a setting names, such as edits or a model, changed during the run. "
            "Run the same command again once it is saved."
        )

    def publish(self, finished: Path, destination: Path) -> None:
        """Move a finished file or folder from `scratch` to its place among the results."""
        Ledger(self.layout, self.stage.name).publish(finished, destination)

    def withdraw(self, stage: str) -> None:
        """Delete all that a stage which is off has published and kept."""
        assert not self.is_on(stage)
        remove_job_files(self.layout, stage)
        Ledger(self.layout, stage).clear()
        shutil.rmtree(self.layout.cache(stage), ignore_errors=True)

    def say(self, message: str) -> None:
        """Tell both the user and the log."""
        for stream in {self.console, sys.stderr}:
            print(printable(message, keep=""), file=stream, flush=True)
