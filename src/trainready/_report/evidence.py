"""Everything that the report may speak of: how each stage ended, and the results of those that finished."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from trainready._engine.records import Artifact, StageResult
from trainready._engine.run import Run
from trainready._engine.stage import Stage, Target
from trainready._report.schema import State
from trainready._stages.audit.result import AuditResult
from trainready._stages.catalog import STAGES
from trainready._stages.convert.result import PublishResult, SelectResult
from trainready._stages.inspect.result import InspectResult
from trainready._stages.review import StoredReview, stored_reviews
from trainready._writers.registry import FORMATS

Result = TypeVar("Result", bound=StageResult)


@dataclass(frozen=True)
class FailedJob:
    reason: str
    log: str
    """Relative to the results folder."""


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    state: State
    artifacts: list[Artifact]
    """Of the jobs that finished: one, or one for each part."""
    failures: list[FailedJob]

    @property
    def seconds(self) -> float | None:
        return round(sum(artifact.seconds for artifact in self.artifacts), 2) if self.artifacts else None

    @property
    def peak_memory_mb(self) -> float | None:
        return max((artifact.peak_memory_mb for artifact in self.artifacts), default=None)

    def result(self, model: type[Result]) -> Result | None:
        return model.model_validate(self.artifacts[0].result) if self.state == "done" else None


def _read_outcome(run: Run, stage: Stage) -> Outcome:
    if not run.is_on(stage.name):
        return Outcome(stage, "off", [], [])
    jobs = run.plan.job_names(stage.name)
    artifacts, failures = [], []
    for part in jobs:
        # A job that failed and then passed on a retry has both, and its artifact is what counts.
        if artifact := run.artifact(stage.name, part):
            artifacts.append(artifact)
        elif (reason := run.failure(stage.name, part)) is not None:
            log = run.layout.log(stage.name, part).relative_to(run.layout.root)
            failures.append(FailedJob(reason.strip() or "It gave no reason.", log.as_posix()))
    state: State = "failed" if failures else "done" if len(artifacts) == len(jobs) else "not_run"
    return Outcome(stage, state, artifacts, failures)


class Evidence:
    """Each result is None unless its stage finished for today's settings and inputs."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.outcomes = {name: _read_outcome(run, stage) for name, stage in STAGES.items()}
        self.inspect = self.outcomes["inspect"].result(InspectResult)
        self.audit = self.outcomes["audit"].result(AuditResult)
        self.select = self.outcomes["select"].result(SelectResult)
        published = {format.folder: self.outcomes[format.stage].result(PublishResult) for format in FORMATS}
        self.published = {folder: result for folder, result in published.items() if result}
        """The converted copies, by their folders."""
        self.dataset = run.dataset if run.has_dataset else None

    @property
    def classes(self) -> list[str]:
        """Those of the repaired copy where there is one, since `class_map` and edits may have changed them."""
        result = (self.published and self.select) or self.audit or self.select or self.inspect
        return result.classes if result else []

    @cached_property
    def reviews(self) -> list[StoredReview]:
        return stored_reviews(self.run)

    def stages_of(self, target: Target) -> list[str]:
        return [name for name, stage in STAGES.items() if stage.target == target]

    def target_of(self, stage: str) -> Target:
        return STAGES[stage].target

    def is_stopped(self, stage: str) -> bool:
        """Whether a finding stopped the launch, the stage's target, or a stage that it needs."""
        stopped = {name for name, _ in self.run.stops}
        own = self.stages_of(self.target_of(stage))
        return bool(stopped) and not (self.run.plan.keys and stopped.isdisjoint(self.run.plan.with_needs(own)))

    def failed_before(self, stage: str) -> Outcome | None:
        """The first failed stage among this one and all that it needs."""
        outcome = self.outcomes[stage]
        if outcome.state != "not_run":
            return outcome if outcome.state == "failed" else None
        return next(filter(None, map(self.failed_before, self.run.plan.needs.get(stage, ()))), None)
