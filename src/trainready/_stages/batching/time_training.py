"""Runs the best loader and the model together, for the share of the model's throughput that loading costs."""

from functools import partial
from pathlib import Path

import torch

from trainready._engine.job import Job
from trainready._models.step import SMALLEST_BATCH
from trainready._stages.batching.choice import candidates, choose, nearest_in_batch_size, within_workers
from trainready._stages.batching.from_disk import PRELOAD_BYTES, Pair, Subject, evict, preload, read_batch
from trainready._stages.batching.isolation import Stopped, run_isolated
from trainready._stages.batching.result import LoadersResult, ModelResult, TrainingResult
from trainready._stages.batching.stopwatch import Queue, time_stream
from trainready._stages.batching.sweep import job_cores, planned_node, stage_budget
from trainready._stages.batching.time_model import StepRecipe, limit_queue, time_step
from trainready._stages.batching.torch_loaders import Loaders
from trainready._stages.memory.result import LoaderSetting
from trainready._system.device import choose_device, synchronize

_SHARE_FOR_THE_STEP_ALONE = 0.25


def run(job: Job) -> TrainingResult:
    model, timed = job.result("time_model", ModelResult), job.result("time_loaders", LoadersResult).lead
    options = candidates(timed, timed.memory_bytes)
    if not model.model or model.is_too_slow:
        why = "a CPU takes too long over this model" if model.model else "there is no model"
        return TrainingResult(device=model.device, status="out_of_time", reason=f"It was not run, as {why}.")
    if model.step is None or model.step.rate is None or not options:
        reason = f"It was not run, as {'the model' if options else 'a loader'} could not be timed."
        return TrainingResult(device=model.device, status="failed", reason=reason)
    batch_size, most_workers = model.step.batch_size, planned_node(job, timed.cores).most_workers
    best = choose(within_workers(nearest_in_batch_size(options, timed.spec.batch_size), most_workers), model.gpu_rate)
    setting = best.setting.model_copy(update={"batch_size": batch_size})
    seconds, loaders = stage_budget(job, timed.images), Loaders.of(job)
    images = int(min(model.step.rate.median, best.rate.median) * seconds * 1.5) + 8 * batch_size
    try:
        if setting.loader == "image_loader_cached":
            cache = partial(
                loaders.with_cache, Path(job.scratch, "cache"), min(images, timed.cache_images), job_cores(job)
            )
            loaders = run_isolated(cache, seconds)
        work = partial(train_briefly, StepRecipe.of(job), loaders, setting, best.basis == "cold", images, seconds)
        result = run_isolated(work, seconds)
    except Stopped as stopped:
        result = TrainingResult(device=model.device, status=stopped.status, reason=stopped.reason, setting=setting)
    result.provisional = model.provisional
    return result


def train_briefly(
    recipe: StepRecipe, loaders: Loaders, setting: LoaderSetting, is_cold: bool, images: int, seconds: float
) -> TrainingResult:
    """Time the step on ready batches, and then fed by the loader. `images` is about how many that will read.

    The waiting is what the second rate lacks of the first, so it needs no stop of the device between steps.
    """
    device = choose_device(recipe.device)
    step, batch_size = recipe.first_step(recipe.build_model(device)), setting.batch_size
    if device.type != "cpu" and (rest := len(loaders.rows) % batch_size):
        step(*recipe.batch(step, max(rest, SMALLEST_BATCH)))
    alone = seconds * _SHARE_FOR_THE_STEP_ALONE
    model_rate = time_step(step, recipe.batch(step, batch_size), alone, 1 if device.type == "cpu" else 3).median
    subject = loaders.subject(setting, device)
    most_batches = None if is_cold else _warm(loaders.subject(setting), images)

    def train(batch: Pair) -> int:
        pixels, targets = batch
        count = len(pixels)
        if count == 1:
            pixels, targets = (torch.cat([part] * 2) if torch.is_tensor(part) else part * 2 for part in batch)
        # The timed loader also gives the images that have no label, as -1.
        step(pixels, targets.clamp(min=0) if recipe.spec.task == "classification" else targets)
        limit_queue(device)
        return count

    stream = subject.stream(train, lambda: evict(subject.files if is_cold else ()), partial(synchronize, device))
    # A CPU's step is so slow that the queue is always full, and draining it would only take time.
    rate = time_stream(stream, seconds - alone, Queue() if device.type == "cpu" else subject.queue, most_batches)
    return TrainingResult(
        device=device.type,
        setting=setting,
        transform=loaders.transform,
        rate=rate,
        pace=model_rate,
        waiting_share=max(1 - rate.median / model_rate, 0.0),
    )


def _warm(subject: Subject, images: int) -> int | None:
    """Bring what the run will read into the page cache. Returns the number of batches that are there, if not all."""
    if subject.data_bytes <= PRELOAD_BYTES or images >= subject.images:
        preload(subject.files)
        return None
    stream = subject.stream(read_batch)
    while stream.images < images:
        stream.draw()
    return stream.batches
