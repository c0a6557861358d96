"""Which loader settings are timed, the most useful first."""

from collections.abc import Callable, Mapping, Sequence

from trainready._engine.job import Job
from trainready._settings import Settings
from trainready._stages.batching.result import LoaderTiming
from trainready._stages.batching.sweep import Case, Sweep, job_cores
from trainready._stages.loader_setting import USUAL_PREFETCH, LoaderName, LoaderSetting


def sweep_grid(
    job: Job,
    loaders: Mapping[LoaderName, bool],
    images: int,
    suffix: str,
    budget: float,
    measure: Callable[[LoaderTiming, float], LoaderTiming],
) -> list[LoaderTiming]:
    """Time the grid for each loader that maps to True, and one setting of the others to show what they would give.

    `suffix` names what else the timings depend on.
    """
    settings, cores = job.settings, job_cores(job)
    rivals = [loader for loader, competes in loaders.items() if competes]
    firsts = [main_grid(settings, [loader], cores)[0] for loader in loaders]
    grid = firsts + [setting for setting in main_grid(settings, rivals, cores) if setting not in firsts]

    def cases(points: Sequence[LoaderSetting]) -> list[Case[LoaderTiming]]:
        return [Case(f"{point.name}-{suffix}", LoaderTiming(setting=point), point in firsts) for point in points]

    count = len(grid) + len(variations(settings, [first for first in firsts if first.loader in rivals], images))
    with Sweep(job, budget, count) as sweep:
        timings = sweep.take(cases(grid), measure)
        leaders = [_leader(timings, first) for first in firsts if first.loader in rivals]
        return timings + sweep.take(cases(variations(settings, leaders, images)), measure)


def main_grid(settings: Settings, loaders: Sequence[LoaderName], cores: int) -> list[LoaderSetting]:
    """The product of the given values, starting at `batch_size` with the most workers that have a core each."""
    counts = settings.worker_counts or {0, *(2**power for power in range(cores.bit_length())), cores}
    grid = [
        # tf.data always works on threads of its own.
        LoaderSetting(
            loader=loader,
            batch_size=size,
            num_workers=max(count, 1) if loader == "tfdata" else count,
            prefetch_factor=prefetch,
        )
        for size in (settings.batch_size, *settings.batch_sizes)
        for prefetch in settings.prefetch_factors or (USUAL_PREFETCH,)
        for count in sorted(counts, key=lambda count: (count > cores, abs(cores - count)))
        for loader in loaders
    ]
    return list({setting.name: setting for setting in grid}.values())


def variations(settings: Settings, leaders: Sequence[LoaderSetting], images: int) -> list[LoaderSetting]:
    """Other batch sizes and a deeper queue for each loader's fastest setting, where the settings give none."""
    sizes = () if settings.batch_sizes else (settings.batch_size // 2, settings.batch_size * 2)
    grid = [each.model_copy(update={"batch_size": size}) for size in sizes if 0 < size <= images for each in leaders]
    if not settings.prefetch_factors:
        grid += [
            each.model_copy(update={"prefetch_factor": 2 * USUAL_PREFETCH}) for each in leaders if each.num_workers
        ]
    return grid


def _leader(timings: Sequence[LoaderTiming], first: LoaderSetting) -> LoaderSetting:
    rates = [
        (timing.warm.median, timing.setting)
        for timing in timings
        if timing.warm and (timing.setting.loader, timing.setting.batch_size) == (first.loader, first.batch_size)
    ]
    return max(rates, key=lambda pair: pair[0])[1] if rates else first
