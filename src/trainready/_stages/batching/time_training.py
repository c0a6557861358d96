"""Runs the best loader and the model together, for the share of the time that the device waits for data."""

import time
from functools import partial
from pathlib import Path

import torch

from trainready._engine.job import Job
from trainready._models.step import random_batch
from trainready._stages.batching import page_cache
from trainready._stages.batching.choice import candidates, cheapest_of_the_best, nearest_in_batch_size, without_stallers
from trainready._stages.batching.from_disk import PRELOAD_BYTES, Pair, Subject, read_batch
from trainready._stages.batching.isolation import Stopped, run_isolated
from trainready._stages.batching.result import LoadersResult, ModelResult, Rate, TrainingResult
from trainready._stages.batching.stepping import StepRecipe
from trainready._stages.batching.stopwatch import Queue, time_stream
from trainready._stages.batching.sweep import job_cores, stage_budget
from trainready._stages.batching.torch_loaders import Loaders
from trainready._stages.loader_setting import LoaderSetting
from trainready._system.device import choose_device, synchronize


def run(job: Job) -> TrainingResult:
    model, timed = job.result("time_model", ModelResult), job.result("time_loaders", LoadersResult)
    rivals = candidates(timed, timed.memory_bytes)
    if model.step is None or model.step.rate is None or not rivals:
        reason = f"It was not run, as {'the model' if rivals else 'a loader'} could not be timed."
        return TrainingResult(device=model.device, status="failed", reason=reason)
    batch_size = model.step.batch_size
    best = cheapest_of_the_best(
        without_stallers(nearest_in_batch_size(rivals, job.settings.batch_size), model.gpu_pace)
    )
    setting = best.setting.model_copy(update={"batch_size": batch_size})
    seconds, loaders = stage_budget(job, timed.images), Loaders.of(job)
    images = int(min(model.step.rate.median, best.rate.median) * seconds * 1.5) + 8 * batch_size
    try:
        if setting.loader == "image_loader_cached":
            cache = partial(
                loaders.with_cache, Path(job.scratch, "cache"), min(images, timed.cache_images), job_cores(job)
            )
            loaders = run_isolated(cache, seconds)
        work = partial(_train, StepRecipe.of(job), loaders, setting, best.basis == "cold", images, seconds)
        rate, waiting_share = run_isolated(work, seconds)
    except Stopped as stopped:
        return TrainingResult(device=model.device, status=stopped.status, reason=stopped.reason, setting=setting)
    return TrainingResult(device=model.device, setting=setting, rate=rate, waiting_share=waiting_share)


def _train(
    recipe: StepRecipe, loaders: Loaders, setting: LoaderSetting, is_cold: bool, images: int, seconds: float
) -> tuple[Rate, float]:
    device = choose_device(recipe.device)
    step = recipe.build(device)
    # The first step is slow. Taken later, it would let the loader fill its queue for free.
    step(*random_batch(setting.batch_size, recipe.image_size, device))
    subject = loaders.subject(setting, device)
    most_batches = None if is_cold else _warm(loaders.subject(setting), images)
    busy_seconds = 0.0

    def train(batch: Pair) -> int:
        nonlocal busy_seconds
        pixels, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        count = len(pixels)
        if count == 1 < setting.batch_size:
            # Batch normalisation can't train on the one image that may end an epoch.
            pixels, labels = torch.cat([pixels, pixels]), torch.cat([labels, labels])
        synchronize(device)
        started = time.perf_counter()
        step(pixels / 255 if pixels.dtype == torch.uint8 else pixels, labels)
        synchronize(device)
        busy_seconds += time.perf_counter() - started
        return count

    stream = subject.stream(train, lambda: page_cache.evict(subject.files if is_cold else ()))
    stream.draw()
    started, busy_seconds = stream.now(), 0.0
    rate = time_stream(stream, seconds, Queue(burst=subject.queue.burst if device.type != "cpu" else 1), most_batches)
    return rate, max(1 - busy_seconds / (stream.now() - started), 0.0)


def _warm(subject: Subject, images: int) -> int | None:
    """Bring what the run will read into the page cache. Returns the number of batches that are there, if not all."""
    if subject.data_bytes <= PRELOAD_BYTES or images >= subject.images:
        page_cache.preload(subject.files)
        return None
    stream = subject.stream(read_batch)
    while stream.images < images:
        stream.draw()
    return stream.batches
