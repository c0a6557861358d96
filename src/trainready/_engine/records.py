"""The versioned JSON records of a results folder."""

import json
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from trainready._errors import TrainreadyError
from trainready._findings import Finding

FORMAT_VERSION = 1


class Record(BaseModel):
    """A typed value that is stored as JSON."""

    model_config = ConfigDict(protected_namespaces=(), defer_build=True, ser_json_inf_nan="constants")


class StageResult(Record):
    """What a stage returns. Each stage has its own subclass."""

    findings: list[Finding] = []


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
    result: dict[str, Any]


class PlannedPart(Record):
    name: str
    split: str
    rows: int
    bytes: int
    largest_group_bytes: int = 0


class Plan(Record):
    """What the latest run was asked to do."""

    format_version: Literal[1] = 1
    version: str
    settings: dict[str, Any]
    source: str | None
    """The dataset that the folder belongs to; None for the built-in demo."""
    subset: str | None
    keys: dict[str, str]
    """The key of every stage that the settings leave on."""
    lineages: dict[str, str]
    """Each key, computed without the stage's own settings."""
    parts: list[PlannedPart]
    packages: dict[str, str]
    """The versions of the libraries that the stages import."""

    @property
    def synthetic(self) -> bool:
        return self.source is None


Versioned = TypeVar("Versioned", Artifact, Plan)


def read_record(path: Path, model: type[Versioned]) -> Versioned:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise TrainreadyError(f"{path} was written by a newer trainready. Upgrade trainready to read it.")
        return model.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise TrainreadyError(f"{path} is damaged. Delete it and run the workflow again.") from error
