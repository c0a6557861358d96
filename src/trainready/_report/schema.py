"""What summary.json holds."""

from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from trainready._engine.records import Record
from trainready._findings import Severity
from trainready._stages.semantic.result import Baseline

Verdict = Literal["pass", "warn", "fail"]
State = Literal["done", "failed", "not_run", "off"]

EVALUATION_EDITED = "evaluation_edited"
_NOUNS = {"fail": "a serious problem", "warn": "a warning", "info": "a note"}


class ReportedChoice(Record):
    """One way out of a finding."""

    meaning: str
    settings: list[str]
    """`KEY=VALUE` words."""
    command: str
    """The run's own command with those settings, quoted for a shell."""


class ReportedFinding(Record):
    id: str
    severity: Severity
    count: int
    message: str
    remedy: str
    examples: list[str] = []
    choices: list[ReportedChoice] = []
    stops: bool = False
    """No copy is published while it stands."""
    stage: str
    ignored: bool = False
    """Named in the `ignore` setting, so that it counts toward no verdict."""
    resolved: bool = False
    """The repaired copy no longer has it."""
    in_repaired: str = ""
    """The message of what is left of it in the repaired copy, where that differs."""
    repaired_severity: Severity | None = None
    """Its severity in the repaired copy; None where it is resolved, or there is no such copy."""

    @property
    def remainder(self) -> str:
        """`in_repaired` as a line of its own."""
        weight = "" if self.repaired_severity == self.severity else f", as {_NOUNS[self.repaired_severity or 'info']}"
        return self.in_repaired and f"In the repaired copy{weight}: {self.in_repaired}"


class SplitCounts(Record):
    images: int
    kept: int | None = None
    dropped: int | None = None
    boxes: int | None = None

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
    repaired_verdict: Verdict | None = None
    """None until there is a repaired copy that was verified."""
    repaired_headline: str = ""
    repaired_explanation: str = ""
    how_read: str = ""
    """One image's path, with its split and label and where they came from."""
    audited: bool
    synthetic: bool
    findings: list[ReportedFinding]
    repaired_findings: list[ReportedFinding] = []
    """All that holds of the repaired copy."""
    task: Literal["classification", "detection", "segmentation", "none"] = "none"
    classes: list[str]
    annotations: list[str] = []
    """Any of `boxes`, `masks`, `captions` and `tags`."""
    object_classes: list[str] = []
    splits: dict[str, SplitCounts]
    converted: list[str] = []
    """The folders, beside the report, that hold this run's repaired copy."""
    to_review: int = 0
    """How many images review.html shows."""
    next_command: str = ""
    """Writes the copy, without the images that the warnings advise against. Empty if there is no such step."""
    baseline: Baseline | None = None
    """What a linear probe scores. None until the semantic check has run on labelled images."""
    pixel_mean: list[float] | None
    pixel_std: list[float] | None
    recommended: dict[str, Any] | None
    stages: dict[str, StageRecord]
    provenance: Provenance

    @property
    def new_in_repaired(self) -> list[ReportedFinding]:
        """What dropping, moving or relabelling images has brought about."""
        known = {(f.id, message) for f in self.findings for message in (f.message, f.in_repaired)}
        return [finding for finding in self.repaired_findings if (finding.id, finding.message) not in known]

    @property
    def caveats(self) -> list[str]:
        """What must be known before any score is compared with another's, however slight its severity."""
        return [finding.message for finding in self.findings if finding.id == EVALUATION_EDITED]
