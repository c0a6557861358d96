"""The `loader_memory` stage: measures a few real loaders, and fits the costs from which any other is predicted."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._findings import Finding
from trainready._models.spec import TrainingSpec, has_targets
from trainready._sources.rows.index import RowIndex
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.training_data import training_data
from trainready._stages.memory.prediction import (
    CUDA_HOST_MB,
    USUAL_WORKERS,
    LoaderNeed,
    Room,
    batches_held,
    pinned_mb,
    predict_loader,
    room_for_process,
)
from trainready._stages.memory.result import (
    DecodedSplit,
    LoaderCosts,
    LoaderMeasurement,
    LoaderMemoryResult,
    LoaderSetting,
)
from trainready._stages.memory.task import annotation_options, training_spec
from trainready._stages.memory.watching import Watched, Workload, thinned, total_mb, watch_loader
from trainready._system.machine import shared_memory, usable_memory
from trainready._system.memory_usage import METHOD
from trainready._text.phrases import MIB, counted
from trainready.progress import Progress

_CALIBRATION_WORKERS = (4, 1, 0)
_CALIBRATION_BATCH = 32
_LEAST_WORKER_MB = 6


class Trial(NamedTuple):
    setting: LoaderSetting
    calibrates: bool = True
    on_gpu: bool = False


def run(job: Job) -> LoaderMemoryResult:
    spec, data = training_spec(job), training_data(job)
    options = annotation_options(job, spec)
    workload = Workload(data.dataset, data.split, data.indices, job.scratch, spec, job.settings.seed, options)
    kept = {name: split.kept for name, split in job.result("select", SelectResult).splits.items()}
    # Any copy that random reads need is made here, once, so that no loader is charged for making it.
    images = len(RowIndex(data.dataset, data.split, data.indices, job.scratch))
    rough = LoaderCosts(images=images, image_size=spec.image_size, pixel_bytes=spec.pixel_bytes)
    room, usual = room_for_process(), LoaderSetting(batch_size=spec.batch_size, num_workers=USUAL_WORKERS)
    trials = [*calibration_trials(rough, spec.batch_size, _CALIBRATION_WORKERS, room), Trial(usual, calibrates=False)]
    if not has_targets(spec.task):
        trials.append(Trial(usual.model_copy(update={"loader": "image_loader"})))
    costs, measurements = measure_loaders(workload, rough, trials, room, job.threads)
    for each in measurements:
        print(f"{each.setting.title}: {each.reason or f'{each.peak_mb} MiB'} (predicted {each.predicted_mb} MiB)")
    return loader_result(data.split, kept, spec, costs, measurements)


def loader_result(
    split: str,
    images: Mapping[str, int],
    spec: TrainingSpec,
    costs: LoaderCosts,
    measurements: Sequence[LoaderMeasurement],
) -> LoaderMemoryResult:
    """`images` is the count in each split."""
    standard = [each for each in measurements if each.setting.loader == "dataloader" and each.calibrates]
    if not any(each.status == "measured" for each in standard):
        raise TrainreadyError(
            f"No loader could be measured. {standard[-1].setting.title}: {standard[-1].reason} "
            "If memory was short, give the job more, or lower image_size."
        )
    values = 3 * costs.image_size**2
    return LoaderMemoryResult(
        task=spec.task,
        split=split,
        image_size=costs.image_size,
        batch_size=spec.batch_size,
        sample_bytes=4 * values,
        batch_bytes=4 * values * spec.batch_size,
        decoded=[
            DecodedSplit(split=name, images=count, uint8_mb=count * values / MIB, float32_mb=4 * count * values / MIB)
            for name, count in images.items()
        ],
        measurements=sorted(measurements, key=lambda each: (each.setting.loader, each.setting.num_workers)),
        costs=costs,
        accounting=METHOD,
        machine_memory_mb=usable_memory() / MIB,
        machine_shm_mb=shm.total_mb if (shm := shared_memory()) else None,
        findings=_unmeasured(measurements),
    )


def _unmeasured(measurements: Sequence[LoaderMeasurement]) -> list[Finding]:
    missed = [each for each in measurements if each.status != "measured"]
    if not missed:
        return []
    first = missed[0]
    message = f"The memory of {counted(len(missed), 'loader setting')} is predicted, not measured. "
    remedy = "To measure it, run the memory stage on a machine like the one that will train."
    titles = tuple(each.setting.title for each in missed)
    return [
        Finding("loader_not_measured", "info", len(missed), f"{message}{titles[0]}: {first.reason}", remedy, titles)
    ]


def calibration_trials(rough: LoaderCosts, batch_size: int, workers: Sequence[int], room: Room) -> list[Trial]:
    """Standard DataLoaders at a batch that is small enough to fit, and so that pixels do not drown the other costs."""
    settings = [LoaderSetting(batch_size=min(batch_size, _CALIBRATION_BATCH), num_workers=count) for count in workers]
    for setting in settings:
        while setting.batch_size > 1 and room.why_not(predict_loader(rough, setting)):
            setting.batch_size //= 2
    return [Trial(setting) for setting in settings]


def measure_loaders(
    workload: Workload, rough: LoaderCosts, trials: Sequence[Trial], room: Room, threads: int
) -> tuple[LoaderCosts, list[LoaderMeasurement]]:
    """The fitted costs, and each trial beside their prediction of it. An ImageLoader is also tried on a GPU, if any."""
    needs = [predict_loader(rough, trial.setting) for trial in trials]
    # Each process tree is counted apart, so trials can share the machine where there is ample room.
    ample = min(room.memory_mb / max(need.total_mb for need in needs), room.shm_mb / max(1, *(n.shm_mb for n in needs)))
    together = max(1, min(threads, len(trials), int(ample / 4)))

    def watch(trial: Trial) -> Watched | str:
        reason = room.why_not(_need(rough, trial))
        device = "cuda" if trial.on_gpu else "cpu"
        outcome = reason or watch_loader(workload, trial.setting, room.memory_mb / together, device)
        progress.advance()
        return outcome

    with Progress(len(trials), "Measuring memory", "loaders") as progress, ThreadPoolExecutor(together) as pool:
        outcomes = list(zip(trials, pool.map(watch, trials), strict=True))
        if any(isinstance(outcome, Watched) and outcome.reported.get("has_cuda") for _, outcome in outcomes):
            on_gpu = [Trial(trial.setting, False, True) for trial in trials if trial.setting.loader == "image_loader"]
            outcomes += [(trial, watch(trial)) for trial in on_gpu]
    costs = fit_costs(rough, [_record(rough, *pair) for pair in outcomes])
    return costs, [_record(costs, *pair) for pair in outcomes]


def fit_costs(rough: LoaderCosts, measurements: Sequence[LoaderMeasurement]) -> LoaderCosts:
    """Whatever a run's peak has beyond its idle process and its pixels is the cost of its workers."""
    costs = rough.model_copy()
    idle, beyond = [], {}
    for run in measurements:
        if not run.calibrates or run.peak_mb is None or run.idle_mb is None:
            continue
        extra = max(run.peak_mb - run.idle_mb - batches_held(rough, run.setting).total_mb, 0)
        if run.setting.loader == "dataloader":
            idle.append(run.idle_mb)
            beyond[run.setting.num_workers] = extra
        else:
            costs.image_loader_process_mb = run.idle_mb
            costs.thread_mb = max(extra / max(run.setting.num_workers, 1), 1)
    costs.process_mb = median(idle) if idle else costs.process_mb
    costs.decoder_mb = beyond.pop(0, costs.decoder_mb)
    if beyond:
        fewest, most = min(beyond), max(beyond)
        if most > fewest:
            slope = (beyond[most] - beyond[fewest]) / (most - fewest)
        else:
            slope = (beyond[most] - rough.workers_mb) / most
        costs.worker_mb = max(slope, _LEAST_WORKER_MB)
        costs.workers_mb = max(beyond[fewest] - fewest * costs.worker_mb, 0)
    return costs


def _need(costs: LoaderCosts, trial: Trial) -> LoaderNeed:
    need = predict_loader(costs, trial.setting)
    extra = CUDA_HOST_MB + pinned_mb(costs, trial.setting) if trial.on_gpu else 0
    return need._replace(total_mb=need.total_mb + extra)


def _record(costs: LoaderCosts, trial: Trial, outcome: Watched | str) -> LoaderMeasurement:
    need = _need(costs, trial)
    record = LoaderMeasurement(
        setting=trial.setting,
        status="skipped",
        predicted_mb=round(need.total_mb, 1),
        predicted_shm_mb=round(need.shm_mb, 2),
        calibrates=trial.calibrates,
        on_gpu=trial.on_gpu,
    )
    if isinstance(outcome, str):
        record.reason = outcome
        return record
    record.timeline, record.idle_mb = thinned(outcome.timeline), outcome.idle_mb
    if outcome.failure:
        record.status, record.reason = "failed", outcome.failure
        return record
    record.status, record.gpu_mb = "measured", outcome.reported["gpu_mb"]
    record.peak_mb = round(max(map(total_mb, outcome.timeline)), 1)
    record.shm_mb = max(moment.shm_mb for moment in outcome.timeline)
    record.batch_shape, record.batch_bytes = tuple(outcome.reported["shape"]), outcome.reported["bytes"]
    record.batch_dtype = outcome.reported["dtype"].removeprefix("torch.")
    return record
