"""Takes a series of measurements within a time budget, and keeps each for later runs."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from trainready._engine.job import Job
from trainready._engine.records import Record
from trainready._stages.batching.result import Outcome
from trainready._system.files import write_if_changed
from trainready._system.machine import usable_cores
from trainready.progress import Progress

Measured = TypeVar("Measured", bound=Outcome)

_SHARES = {"time_loaders": 0.6, "time_tfdata": 0.17, "time_device": 0.05, "time_model": 0.09, "time_training": 0.09}
_LONGER_TO_REPEAT = 2.99
_SECONDS_PER_IMAGE = 0.05
_DEFAULT_SECONDS = (24, 300)


class Case(NamedTuple, Generic[Measured]):
    name: str
    """Spells out every setting that the measurement depends on."""
    blank: Measured
    """The outcome without figures."""
    is_essential: bool = False
    """Measured even when the budget is spent."""


class _Kept(Record):
    format_version: Literal[1] = 1
    outcome: dict[str, Any]


def stage_budget(job: Job, images: int) -> float:
    """This stage's seconds, for a split of so many images."""
    least, most = _DEFAULT_SECONDS
    total = job.settings.batching_seconds or min(max(images * _SECONDS_PER_IMAGE, least), most)
    return total * _SHARES[job.stage.name]


def job_cores(job: Job) -> int:
    return max(min(job.threads, usable_cores()), 1)


class Sweep:
    """Shares `budget` seconds among about `count` cases."""

    def __init__(self, job: Job, budget: float, count: int) -> None:
        self._job = job
        self._allowed = budget / count
        self._deadline = time.monotonic() + budget
        self._waiting = count
        self._progress = Progress(count, job.stage.name, "settings", job.console)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.total = self._progress.count
        self._progress.close()

    def take(self, cases: Sequence[Case[Measured]], measure: Callable[[Measured, float], Measured]) -> list[Measured]:
        """Call `measure(blank, seconds)` in order for each case that has no kept outcome, while time is left."""
        kept = [self._recall(case) for case in cases]
        self._waiting -= sum(outcome is not None for outcome in kept)
        self._progress.total = self._progress.count + self._waiting
        return [outcome or self._measure(case, measure) for case, outcome in zip(cases, kept, strict=True)]

    def _measure(self, case: Case[Measured], measure: Callable[[Measured, float], Measured]) -> Measured:
        left = self._deadline - time.monotonic()
        if left > 0 or case.is_essential:
            # A case that overruns shortens the later ones before it crowds any out.
            seconds = max(min(self._allowed, left / max(self._waiting, 1)), self._allowed / 3)
            outcome = measure(case.blank, seconds).model_copy(update={"allowed_seconds": self._allowed})
        else:
            reason = "The time was spent. Raise `batching_seconds` to time it."
            outcome = case.blank.model_copy(update={"status": "out_of_time", "reason": reason})
        print(f"{case.name}: {outcome.reason or 'measured'}", flush=True)
        if outcome.status == "ok":
            write_if_changed(self._file(case), _Kept(outcome=outcome.model_dump()).model_dump_json().encode())
        self._waiting -= 1
        self._progress.advance()
        return outcome

    def _recall(self, case: Case[Measured]) -> Measured | None:
        try:
            outcome = case.blank.model_validate(_Kept.model_validate_json(self._file(case).read_bytes()).outcome)
        except (OSError, ValueError):
            return None
        # Whoever gives a timing several times the time is asking for a steadier figure.
        if self._allowed > _LONGER_TO_REPEAT * outcome.allowed_seconds:
            return None
        print(f"{case.name}: kept from an earlier run", flush=True)
        return outcome

    def _file(self, case: Case[Measured]) -> Path:
        # Timings on different numbers of cores can't be ranked against each other.
        return self._job.kept_measurement(f"{case.name}-c{job_cores(self._job)}")
