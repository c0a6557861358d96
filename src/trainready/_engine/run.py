"""Read access to the latest run in a results folder."""

from functools import cached_property
from pathlib import Path
from typing import TypeVar

from trainready._engine import source
from trainready._engine.commands import command_for
from trainready._engine.layout import Layout
from trainready._engine.records import Artifact, LaunchRecord, Plan, StageResult, read_record
from trainready._errors import TrainreadyError
from trainready._findings import Choice, Finding
from trainready._settings import Settings
from trainready._sources.model import Dataset, Part

Result = TypeVar("Result", bound=StageResult)


class Run:
    """The settings, dataset and artifacts of the latest run. Artifacts with other keys are invisible."""

    def __init__(self, results: str | Path) -> None:
        self.layout = Layout(Path(results).expanduser().absolute())
        if not self.layout.plan.is_file():
            raise TrainreadyError(
                f"{results} is not a results folder. Give the folder that holds report.html, or run the workflow first."
            )
        self.plan = read_record(self.layout.plan, Plan)

    @cached_property
    def settings(self) -> Settings:
        return Settings.model_validate(self.plan.settings)

    @property
    def has_dataset(self) -> bool:
        """False where the launch stopped before it had one, or the demo's has not been made."""
        return bool(self.artifact("demo") if self.plan.synthetic else self.plan.keys)

    @cached_property
    def dataset(self) -> Dataset:
        """The source, as it was when the run began."""
        if self.plan.synthetic:
            return source.load_demo(self.layout, self.side_file("demo", ".dataset"))
        return source.load_dataset(self.layout)

    @cached_property
    def parts(self) -> list[Part]:
        """Every part, in source order."""
        return [self.load_part(part.name) for part in self.plan.parts]

    def load_part(self, name: str) -> Part:
        if self.plan.synthetic:
            return source.demo_part(self.dataset, next(part for part in self.plan.parts if part.name == name))
        return source.load_part(self.layout, name)

    def is_on(self, stage: str) -> bool:
        """Whether the settings leave this stage on."""
        return stage in self.plan.keys

    def side_file(self, stage: str, suffix: str, part: str | None = None) -> Path:
        """A file that lives and dies with a stage's artifact, such as its `.parquet` table."""
        stem = part
        if self.plan.format_version == 1:
            stem = ".".join(filter(None, (self.plan.keys[stage], part)))
        return self.layout.artifact(stage, stem).with_suffix(suffix)

    def artifact(self, stage: str, part: str | None = None) -> Artifact | None:
        """None if the stage is off, has failed or has not run for today's settings and inputs."""
        if not self.is_on(stage):
            return None
        path = self.side_file(stage, ".json", part)
        artifact = read_record(path, Artifact) if path.is_file() else None
        return artifact if artifact and artifact.key == self.plan.keys[stage] else None

    def optional_result(self, stage: str, model: type[Result], part: str | None = None) -> Result | None:
        artifact = self.artifact(stage, part)
        return model.model_validate(artifact.result) if artifact else None

    def result(self, stage: str, model: type[Result], part: str | None = None) -> Result:
        result = self.optional_result(stage, model, part)
        if result is None:
            raise TrainreadyError(
                f"{self.layout.root} has no {stage} result for its current settings. Run the workflow to make one."
            )
        return result

    @cached_property
    def stops(self) -> tuple[tuple[str, Finding], ...]:
        """The findings for which the latest run wrote no copy, each with the stage that raised it."""
        found = (
            (path.name.partition(".")[0], finding)
            for path in self.layout.stops()
            for finding in StageResult.model_validate_json(path.read_bytes()).findings
        )
        return tuple(dict.fromkeys(found))

    def command_for(self, finding: Finding, choice: Choice) -> str:
        """The line that runs the workflow again with this choice, when it is pasted into a shell."""
        launch = read_record(self.layout.launch, LaunchRecord)
        return command_for(launch.launcher, launch.recipe, finding, choice, self.layout.root)

    def failure(self, stage: str, part: str | None = None) -> str | None:
        """Why the job failed in the latest run, if it did."""
        path = self.layout.failure(stage, part)
        return path.read_text(encoding="utf-8") if path.is_file() else None
