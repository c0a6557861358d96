"""What summary.json holds."""

from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from trainready._engine.records import Record
from trainready._findings import Severity

Verdict = Literal["pass", "warn", "fail"]
State = Literal["done", "failed", "not_run", "off"]


class ReportedFinding(Record):
    id: str
    severity: Severity
    count: int
    message: str
    remedy: str
    examples: list[str] = []
    stage: str


class SplitCounts(Record):
    images: int
    kept: int | None = None
    dropped: int | None = None

    @model_serializer(mode="wrap")
    def _only_what_is_known(self, serialize: SerializerFunctionWrapHandler) -> dict[str, int]:
        return {name: count for name, count in serialize(self).items() if count is not None}


class StageRecord(Record):
    state: State
    key: str | None = None
    seconds: float | None = None
    """Summed over its jobs."""
    peak_memory_mb: float | None = None
    """Of its largest job."""


class InputFile(Record):
    name: str
    split: str
    bytes: int
    fingerprint: str


class Inputs(Record):
    source: str
    subset: str | None
    revision: str | None
    fingerprint: str
    """Of every file's name, split, size and own fingerprint."""
    file_count: int
    bytes: int
    files: list[InputFile]
    """Parquet files only: loose images may be millions."""


class Provenance(Record):
    """What reproduces the run."""

    version: str
    settings: dict[str, Any]
    seeds: dict[str, int | None]
    inputs: Inputs | None
    """None if the demo's data could not be made."""
    packages: dict[str, str]


class Summary(Record):
    schema_version: Literal[1] = 1
    verdict: Verdict
    headline: str
    """The verdict in a few words."""
    explanation: str
    audited: bool
    synthetic: bool
    findings: list[ReportedFinding]
    classes: list[str]
    splits: dict[str, SplitCounts]
    converted: list[str] = []
    """The folders, beside the report, that hold this run's repaired copy."""
    pixel_mean: list[float] | None
    pixel_std: list[float] | None
    recommended: dict[str, Any] | None
    stages: dict[str, StageRecord]
    provenance: Provenance
