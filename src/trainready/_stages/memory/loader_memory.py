"""The `loader_memory` stage: real loaders in fresh processes, with their queues full."""

from collections.abc import Mapping, Sequence

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._findings import Finding
from trainready._sources.rows.index import RowIndex
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.training_data import training_data
from trainready._stages.loader_setting import LoaderSetting
from trainready._stages.memory.calibration import Trial, calibration_trials, measure_loaders
from trainready._stages.memory.prediction import USUAL_WORKERS
from trainready._stages.memory.result import DecodedSplit, LoaderCosts, LoaderMeasurement, LoaderMemoryResult
from trainready._stages.memory.room import available_room
from trainready._stages.memory.watching import Workload
from trainready._system.accounting import METHOD
from trainready._system.machine import shared_memory, usable_memory
from trainready._text.phrases import MIB, counted

_CALIBRATION_WORKERS = (4, 1, 0)


def run(job: Job) -> LoaderMemoryResult:
    settings, data = job.settings, training_data(job)
    workload = Workload(data.dataset, data.split, data.indices, job.scratch, settings.image_size, settings.seed)
    kept = {name: split.kept for name, split in job.result("select", SelectResult).splits.items()}
    # Any copy that random reads need is made here, once, so that no loader is charged for making it.
    images = len(RowIndex(data.dataset, data.split, data.indices, job.scratch))
    rough, room = LoaderCosts(images=images, image_size=settings.image_size), available_room()
    trials = [
        *calibration_trials(rough, settings.batch_size, _CALIBRATION_WORKERS, room),
        Trial(LoaderSetting(batch_size=settings.batch_size, num_workers=USUAL_WORKERS), calibrates=False),
        Trial(LoaderSetting(loader="image_loader", batch_size=settings.batch_size, num_workers=USUAL_WORKERS)),
    ]
    costs, measurements = measure_loaders(workload, rough, trials, room, job.threads)
    for each in measurements:
        print(f"{each.setting.title}: {each.reason or f'{each.peak_mb} MiB'} (predicted {each.predicted_mb} MiB)")
    return loader_result(data.split, kept, settings.batch_size, costs, measurements)


def loader_result(
    split: str,
    images: Mapping[str, int],
    batch_size: int,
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
        split=split,
        image_size=costs.image_size,
        batch_size=batch_size,
        sample_bytes=4 * values,
        batch_bytes=4 * values * batch_size,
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
