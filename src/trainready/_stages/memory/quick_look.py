"""The memory stages on a sample of the source, without a run."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._errors import DataError
from trainready._pixels.decode import UnreadableImage, decode_rgb
from trainready._settings import Settings
from trainready._sources.labels import read_labels
from trainready._sources.model import Dataset
from trainready._sources.opening import open_dataset
from trainready._sources.reader import stream_sample
from trainready._stages.memory.loader_memory import calibration_trials, loader_result, measure_loaders
from trainready._stages.memory.memory_fit import judge
from trainready._stages.memory.model_memory import describe_gpu, trace_model
from trainready._stages.memory.prediction import room_for_process
from trainready._stages.memory.result import LoaderCosts, LoaderMemoryResult, MemoryFitResult, ModelMemoryResult
from trainready._stages.memory.watching import Workload
from trainready._system.device import find_device
from trainready._system.machine import usable_cores

_SAMPLED_ROWS = 64
_SAMPLED_BYTES = 256 << 20
_WORKERS = (4, 1)
_REPEATED_TO = 1024


def quick_look(dataset: Dataset, settings: Settings) -> tuple[LoaderMemoryResult, ModelMemoryResult, MemoryFitResult]:
    """Loaders are measured on a temporary copy of the sample, and the model is traced but never run."""
    device, _, unusable = find_device(settings.device)
    rows = {split: dataset.files.of_split(split).rows for split in dataset.splits}
    images, room = rows[dataset.train_split], room_for_process()
    rough = LoaderCosts(images=min(images, _REPEATED_TO), image_size=settings.image_size)
    with tempfile.TemporaryDirectory(prefix="trainready-") as folder, ThreadPoolExecutor(1) as pool:
        path = Path(folder, "train.parquet")
        indices = np.arange(rough.images) % _write_sample(dataset, settings, path)
        workload = Workload(open_dataset(path), "train", indices, Path(folder), settings.image_size, settings.seed)
        trials = calibration_trials(rough, settings.batch_size, _WORKERS, room)
        measuring = pool.submit(measure_loaders, workload, rough, trials, room, usable_cores())
        model = trace_model(settings, len(read_labels(dataset).classes))
        costs, measurements = measuring.result()
    if device.type != "cpu":
        describe_gpu(model, device)
    costs.images = images
    loaders = loader_result(dataset.train_split, rows, settings.batch_size, costs, measurements)
    fit = judge(loaders, model, settings)
    fit.findings += unusable
    return loaders, model, fit


def _write_sample(dataset: Dataset, settings: Settings, path: Path) -> int:
    sound: list[bytes] = []
    for sample in stream_sample(dataset, dataset.train_split, _SAMPLED_ROWS, settings.seed):
        if sample.data and sum(map(len, sound)) < _SAMPLED_BYTES:
            with suppress(UnreadableImage):
                decode_rgb(sample.data, settings.max_image_pixels)
                sound.append(sample.data)
    if not sound:
        raise DataError(f"No sampled image of {dataset.source} can be read. Run the workflow's audit to see why.")
    pq.write_table(pa.table({"image": sound}), path, compression="none", use_dictionary=False, write_statistics=False)
    return len(sound)
