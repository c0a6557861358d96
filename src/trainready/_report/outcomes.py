"""How each stage of the latest run ended."""

from dataclasses import dataclass
from typing import TypeVar

from trainready._engine.records import Artifact, StageResult
from trainready._engine.run import Run
from trainready._engine.stage import Stage
from trainready._report.schema import State

Result = TypeVar("Result", bound=StageResult)


@dataclass(frozen=True)
class Failure:
    reason: str
    log: str
    """Relative to the results folder."""


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    state: State
    artifacts: list[Artifact]
    """Of the jobs that finished: one, or one for each part."""
    failures: list[Failure]

    @property
    def seconds(self) -> float | None:
        return round(sum(artifact.seconds for artifact in self.artifacts), 2) if self.artifacts else None

    @property
    def peak_memory_mb(self) -> float | None:
        return max((artifact.peak_memory_mb for artifact in self.artifacts), default=None)

    def result(self, model: type[Result]) -> Result | None:
        return model.model_validate(self.artifacts[0].result) if self.state == "done" else None


def read_outcome(run: Run, stage: Stage) -> Outcome:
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
            failures.append(Failure(reason.strip() or "It gave no reason.", log.as_posix()))
    state: State = "failed" if failures else "done" if len(artifacts) == len(jobs) else "not_run"
    return Outcome(stage, state, artifacts, failures)
