"""Which loader settings are timed, the most useful first, and how measurements share a time budget and are kept."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from trainready._engine.job import Job
from trainready._engine.records import Record
from trainready._models.spec import Task, has_targets
from trainready._settings import Settings
from trainready._stages.batching.result import LoaderTiming, Measurement
from trainready._stages.memory.result import USUAL_PREFETCH, LoaderName, LoaderSetting, TrainingNode
from trainready._stages.memory.training_node import training_node
from trainready._system.files import write_if_changed
from trainready._system.machine import usable_cores
from trainready.progress import Progress

Measured = TypeVar("Measured", bound=Measurement)

_SHARES = {"time_loaders": 0.6, "time_tfdata": 0.17, "time_device": 0.05, "time_model": 0.09, "time_training": 0.09}
_LEAD_SHARE = 0.6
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


def transforms_to_time(settings: Settings, task: Task) -> tuple[str, ...]:
    """The job uses the first, and `recommended` is for the last. Only a classifier's crops can be cached."""
    return (settings.transform or "random_crop", *["center_crop"] * (not settings.transform and not has_targets(task)))


def transform_budgets(job: Job, task: Task, images: int) -> dict[str, float]:
    """This stage's seconds for each transform, in the order in which they are timed."""
    transforms, budget = transforms_to_time(job.settings, task), stage_budget(job, images)
    shares = (1,) if len(transforms) == 1 else (_LEAD_SHARE, 1 - _LEAD_SHARE)
    return {transform: budget * share for transform, share in zip(transforms, shares, strict=True)}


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
            reason = "The time ran out. Raise `batching_seconds` to time it."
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


def sweep_grid(
    job: Job,
    loaders: Mapping[LoaderName, bool],
    batch_size: int,
    images: int,
    suffix: str,
    budget: float,
    measure: Callable[[LoaderTiming, float], LoaderTiming],
    is_brief: bool = False,
) -> list[LoaderTiming]:
    """Time the grid for each loader that maps to True, and one setting of the others to show what they would give.

    `suffix` names what else the timings depend on. With `is_brief`, only the fastest loader gets the default grid.
    """
    settings, cores = job.settings, job_cores(job)
    competing = [loader for loader, competes in loaders.items() if competes]
    grid_of = partial(
        main_grid, settings.worker_counts, batch_size, cores=cores, most_workers=planned_node(job, cores).most_workers
    )
    firsts = [grid_of(loaders=[loader])[0] for loader in loaders]
    is_brief &= not settings.worker_counts

    def rest_of_grid(names: Sequence[LoaderName]) -> list[LoaderSetting]:
        return [setting for setting in grid_of(loaders=names) if setting not in firsts]

    def cases(points: Sequence[LoaderSetting]) -> list[Case[LoaderTiming]]:
        return [Case(f"{point.name}-{suffix}", LoaderTiming(setting=point), point in firsts) for point in points]

    def leader() -> LoaderSetting:
        timed = [t for t in timings if t.setting.loader in competing]
        return max(timed, key=lambda timing: timing.warm.median if timing.warm else 0).setting

    count = len(rest_of_grid(competing[:1] if is_brief else competing)) + len(variations(firsts[0], images))
    with Sweep(job, budget, len(firsts) + count) as sweep:
        timings = sweep.take(cases(firsts), measure)
        best = leader().loader
        others = [] if is_brief else [name for name in competing if name != best]
        timings += sweep.take(cases(rest_of_grid([best, *others])), measure)
        return timings + sweep.take(cases(variations(leader(), images)), measure)


def planned_node(job: Job, cores: int) -> TrainingNode:
    """The training node, or else the machine that times if it has a few cores for each GPU.

    It only decides what is timed first, and no timing depends on it, so it is in no timing's key.
    """
    node = training_node(Settings.model_validate(job.plan.settings))
    if node.cpus_per_gpu is None and node.gpus > 1 and cores >= 2 * node.gpus:
        node.cpus_per_gpu = cores // node.gpus
    return node


def main_grid(
    worker_counts: Sequence[int],
    batch_size: int,
    loaders: Sequence[LoaderName],
    cores: int,
    most_workers: int | None = None,
) -> list[LoaderSetting]:
    """Each loader with each number of workers, from the most that have a core here and in training."""
    first = min(cores, most_workers or cores)
    counts = worker_counts or {0, *(2**power for power in range(cores.bit_length())), first, cores}
    grid = [
        # tf.data always works on threads of its own.
        LoaderSetting(loader=loader, batch_size=batch_size, num_workers=max(count, 1) if loader == "tfdata" else count)
        for count in sorted(counts, key=lambda count: (count > first, abs(first - count)))
        for loader in loaders
    ]
    return list({setting.name: setting for setting in grid}.values())


def variations(leader: LoaderSetting, images: int) -> list[LoaderSetting]:
    """Half and twice its batch size, and a deeper queue."""
    sizes = [size for size in (leader.batch_size // 2, leader.batch_size * 2) if 0 < size <= images]
    changes = [{"batch_size": size} for size in sizes] + [{"prefetch_factor": 2 * USUAL_PREFETCH}] * bool(
        leader.num_workers
    )
    return [leader.model_copy(update=change) for change in changes]
