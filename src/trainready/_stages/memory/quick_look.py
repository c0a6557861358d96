"""The memory stages on a sample of the source, without a run."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._annotations.columns import find_columns
from trainready._errors import DataError
from trainready._models.spec import TrainingSpec, has_targets
from trainready._pixels.decode import UnreadableImage, decode_rgb
from trainready._settings import Settings
from trainready._sources.labels import read_labels
from trainready._sources.model import Dataset
from trainready._sources.opening import open_dataset
from trainready._sources.reader import carried_columns, stream_sample
from trainready._stages.memory.loader_memory import calibration_trials, loader_result, measure_loaders
from trainready._stages.memory.memory_fit import judge
from trainready._stages.memory.model_memory import describe_gpu, trace_model
from trainready._stages.memory.prediction import room_for_process
from trainready._stages.memory.result import LoaderCosts, LoaderMemoryResult, MemoryFitResult, ModelMemoryResult
from trainready._stages.memory.task import spec_for
from trainready._stages.memory.watching import Workload
from trainready._system.device import find_device
from trainready._system.machine import usable_cores

_SAMPLED_ROWS = 64
_SAMPLED_BYTES = 256 << 20
_WORKERS = (4, 1)
_REPEATED_TO = 1024
_ASSUMED_CLASSES, _ASSUMED_OBJECTS = 20, 100


def quick_look(dataset: Dataset, settings: Settings) -> tuple[LoaderMemoryResult, ModelMemoryResult, MemoryFitResult]:
    """Loaders are measured on a temporary copy of the sample's images, and the model is not run on a GPU."""
    device, _, unusable = find_device(settings.device)
    rows = {split: dataset.files.of_split(split).rows for split in dataset.splits}
    images, room = rows[dataset.train_split], room_for_process()
    with tempfile.TemporaryDirectory(prefix="trainready-") as folder, ThreadPoolExecutor(1) as pool:
        path = Path(folder, "train.parquet")
        sides = _write_sample(dataset, settings, path)
        spec = _assumed_spec(dataset, settings, median(sides))
        rough = LoaderCosts(images=min(images, _REPEATED_TO), image_size=spec.image_size)
        indices, unannotated = np.arange(rough.images) % len(sides), replace(spec, task="none")
        workload = Workload(open_dataset(path), "train", indices, Path(folder), unannotated, settings.seed)
        trials = calibration_trials(rough, spec.batch_size, _WORKERS, room)
        measuring = pool.submit(measure_loaders, workload, rough, trials, room, usable_cores())
        model = trace_model(settings, spec)
        costs, measurements = measuring.result()
    if device.type != "cpu":
        describe_gpu(model, device)
    costs.images, costs.pixel_bytes = images, spec.pixel_bytes
    loaders = loader_result(dataset.train_split, rows, spec, costs, measurements)
    fit = judge(loaders, model, settings)
    fit.findings += unusable
    return loaders, model, fit


def _assumed_spec(dataset: Dataset, settings: Settings, longer_side: float) -> TrainingSpec:
    """Counting the objects and the masks' classes would take a pass over all of the annotations."""
    columns = find_columns(carried_columns(dataset), settings.box_format, settings.column_roles)
    spec = spec_for(settings, columns.kinds, len(read_labels(dataset).classes), longer_side)
    if columns.boxes and spec.task == "detection":
        return replace(spec, classes=len(columns.boxes.classes) or _ASSUMED_CLASSES, most_objects=_ASSUMED_OBJECTS)
    return replace(spec, classes=len(columns.mask_classes) or _ASSUMED_CLASSES) if has_targets(spec.task) else spec


def _write_sample(dataset: Dataset, settings: Settings, path: Path) -> list[int]:
    """Returns the longer side of each image."""
    valid: list[bytes] = []
    sides = []
    for sample in stream_sample(dataset, dataset.train_split, _SAMPLED_ROWS, settings.seed):
        if sample.data and sum(map(len, valid)) < _SAMPLED_BYTES:
            with suppress(UnreadableImage):
                sides.append(max(decode_rgb(sample.data, settings.max_image_pixels).shape[:2]))
                valid.append(sample.data)
    if not valid:
        raise DataError(f"No sampled image of {dataset.source} can be read. Run the workflow's audit to see why.")
    pq.write_table(pa.table({"image": valid}), path, compression="none", use_dictionary=False, write_statistics=False)
    return sides
