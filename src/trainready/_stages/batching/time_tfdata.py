"""Times the tf.data shards over batch size, threads and prefetch."""

import io
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from trainready._engine.job import Job
from trainready._models.spec import TrainingSpec, has_targets
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._stages.batching.from_disk import Pair, Subject, check_batch, check_pixels, flush, time_from_disk
from trainready._stages.batching.result import LoadersResult, LoaderTiming
from trainready._stages.batching.stopwatch import Queue
from trainready._stages.batching.sweep import job_cores, sweep_grid, transform_budgets
from trainready._stages.batching.templates.train_tensorflow import make_dataset
from trainready._stages.convert.result import PublishResult, SelectResult
from trainready._stages.memory.task import training_spec
from trainready._system.machine import usable_memory
from trainready._text.phrases import byte_size
from trainready.tfdata import load

_CHECKED_IMAGES = 5


def run(job: Job) -> LoadersResult:
    tf.config.set_visible_devices([], "GPU")
    selected = job.result("select", SelectResult)
    spec = training_spec(job)
    budgets = transform_budgets(job, spec.task, selected.splits[selected.train_split].kept)
    results = [_time_grid(job, spec, transform, budget) for transform, budget in budgets.items()]
    results[-1].augmented = results[0] if len(results) > 1 else None
    return results[-1]


def _time_grid(job: Job, spec: TrainingSpec, asked: str, budget: float) -> LoadersResult:
    settings, size = job.settings, spec.image_size
    selected, packed = job.result("select", SelectResult), job.result("pack", PublishResult)
    split, stores_tensors = selected.train_split, packed.settings["tensor_size"] is not None
    folder, stored = job.layout.tfdata / split, packed.splits[split]
    transform = asked if asked in TRANSFORM_PRESETS else "center_crop"
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    flush(files)

    def measure(blank: LoaderTiming, seconds: float) -> LoaderTiming:
        setting = blank.setting
        shape = (min(setting.batch_size, stored.rows), size, size, 3)
        queue = Queue(depth=setting.batches_ahead + 1)
        # TensorFlow does not survive a fork, so a setting that would kill the job is never started.
        if (needed := int(np.prod(shape)) * (queue.depth + 2)) > usable_memory():
            reason = f"Its batches would take {byte_size(needed)}, and the job has {byte_size(usable_memory())}."
            return blank.model_copy(update={"status": "out_of_memory", "reason": reason})

        def make() -> Iterable[Pair]:
            pipeline = transform == "random_crop", size, setting.batch_size, setting.num_workers, setting.batches_ahead
            return make_dataset(folder, True, *pipeline, seed=settings.seed, with_unlabelled=True)

        def check(batch: Pair) -> None:
            check_batch(batch, shape, np.arange(-1, len(selected.classes)))

        try:
            _check_decoding(str(folder), size)
            subject = Subject(make, stored.rows, setting.batch_size, queue, files, stored.bytes)
            return time_from_disk(blank, subject, seconds, check)
        except (tf.errors.OpError, MemoryError, ValueError) as error:
            is_memory = isinstance(error, tf.errors.ResourceExhaustedError | MemoryError)
            reason = f"It failed with {type(error).__name__}: {str(error).strip()[:300]}."
            return blank.model_copy(update={"status": "out_of_memory" if is_memory else "failed", "reason": reason})

    suffix = f"{size}px-{transform}-seed{settings.seed}"
    # There is no TensorFlow job for boxes or masks, and the images' rate alone would mislead.
    is_timed = stored.rows and not has_targets(spec.task)
    timings = (
        sweep_grid(job, {"tfdata": True}, spec.batch_size, stored.rows, suffix, budget, measure) if is_timed else []
    )
    equivalent = transform == asked and not (stores_tensors and transform == "random_crop")
    return LoadersResult(
        timings=[timing.model_copy(update={"equivalent": equivalent}) for timing in timings],
        split=split,
        images=stored.rows,
        transform=transform,
        spec=spec,
        data_bytes=stored.bytes,
        cores=job_cores(job),
        memory_bytes=usable_memory(),
        budget_seconds=budget,
    )


@cache
def _check_decoding(folder: str, size: int) -> None:
    def original(image: Any) -> Image.Image:
        return Image.open(io.BytesIO(image)) if isinstance(image, bytes) else Image.fromarray(image)

    rows = load(folder).take(_CHECKED_IMAGES).as_numpy_iterator()
    images, labels = next(load(folder, image_size=size).batch(_CHECKED_IMAGES).take(1).as_numpy_iterator())
    check_pixels(images, labels, [(original(row["image"]), row["label"]) for row in rows])
