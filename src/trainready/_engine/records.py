"""The versioned JSON records of a results folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from trainready._errors import TrainreadyError
from trainready._findings import Finding

FORMAT_VERSION = 2


class Record(BaseModel):
    """A typed value that is stored as JSON."""

    model_config = ConfigDict(protected_namespaces=(), defer_build=True, ser_json_inf_nan="constants")


class StageResult(Record):
    """What a stage returns. Each stage has its own subclass."""

    findings: list[Finding] = []
    provisional: bool = False
    """Shaped by a transient error, such as a lack of memory. It serves this run, and the next one makes it again."""


class Artifact(Record):
    """A stage's result, with how it came about."""

    format_version: Literal[1] = 1
    stage: str
    key: str
    seconds: float
    peak_memory_mb: float
    """The largest resident set among the job's process and its children, in MiB."""
    environment: dict[str, Any] | None = None
    """`describe_environment()` of a measuring job, on the machine where it ran."""
    side_files: dict[str, int] = {}
    """The path from this one's folder, and the size, of each file that the job's result rests on."""
    result: dict[str, Any]


class PlannedPart(Record):
    """The size of one job's input: a part of the source, or a share of a stage's work."""

    name: str
    split: str
    rows: int
    bytes: int
    largest_group_bytes: int = 0
    annotated: bool = False
    has_geometry: bool = False
    """Whether the source has boxes or masks."""


class Plan(Record):
    """What the latest run was asked to do."""

    format_version: Literal[1, 2] = 2
    """Under version 1, the key was in each artifact's name."""
    version: str
    settings: dict[str, Any]
    source: str | None
    """The dataset that the folder belongs to; None for the built-in demo."""
    subset: str | None
    keys: dict[str, str]
    """The key of every stage that the settings leave on."""
    lineages: dict[str, str]
    """Each key, computed without the stage's own settings."""
    codes: dict[str, str] = {}
    """A digest of each stage's code and libraries alone."""
    states: dict[str, str] = {}
    """A digest of the `state` that is in each key, for the stages that have one."""
    user_codes: dict[str, str] = {}
    """Likewise, of the user's modules."""
    redoes: dict[str, list[str]] = {}
    """The stages that run again when a file that this one published is lost."""
    needs: dict[str, list[str]] = {}
    """The stages whose files are each stage's inputs, in an order in which they can run."""
    parts: list[PlannedPart]
    per_part: list[str] = ["scan", "repair"]
    """The stages that have a job for each part."""
    shares: dict[str, list[PlannedPart]] = {}
    """The jobs of each stage that divides its work in a way of its own."""
    forced: list[str] = []
    """The stages that must do all of their work again, whatever they have kept."""
    packages: dict[str, str]
    """The versions of the libraries that the stages import."""

    @property
    def synthetic(self) -> bool:
        return self.source is None

    @property
    def jobs(self) -> dict[str, list[PlannedPart]]:
        """The jobs of each stage that has many."""
        return dict.fromkeys(self.per_part, self.parts) | self.shares

    def job_names(self, stage: str) -> list[str | None]:
        """None stands for a stage's only job."""
        return [part.name for part in self.jobs[stage]] if stage in self.jobs else [None]

    def with_needs(self, stages: Iterable[str]) -> list[str]:
        """Those of these stages that are on, and all that they need, in running order."""
        wanted = set(stages)
        for name in reversed(self.needs):
            if name in wanted:
                wanted.update(self.needs[name])
        return [name for name in self.needs if name in wanted]

    def with_dependents(self, stages: Iterable[str]) -> list[str]:
        """Those of these stages that are on, and all that need them, in running order."""
        found = set(stages)
        for name, needs in self.needs.items():
            if found.intersection(needs):
                found.add(name)
        return [name for name in self.needs if name in found]


class Launcher(Record):
    """How a run was started, as far as that is needed to word the next command."""

    program: list[str]
    options: list[str] = []
    option: Literal["--set", "--config"] = "--set"
    """The option that takes settings."""
    settings: dict[str, Any] = {}
    """Those that the command must repeat, since the folder does not remember them."""
    tail: list[str] = []
    """A `--` and the words after it."""


class LaunchRecord(Record):
    """How the latest run was launched. It is apart from the plan, since none of it changes a result."""

    format_version: Literal[1] = 1
    folder: str
    """Where the results were."""
    recipe: dict[str, Any]
    listed: dict[str, dict[str, Any]]
    """For each config file that lists every setting, those that were not at their defaults."""
    launcher: Launcher


Versioned = TypeVar("Versioned", Artifact, Plan, LaunchRecord)


def read_record(path: Path, model: type[Versioned]) -> Versioned:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise TrainreadyError(f"{path} was written by a newer trainready. Upgrade trainready to read it.")
        return model.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise TrainreadyError(f"{path} is damaged. Delete it and run the workflow again.") from error
