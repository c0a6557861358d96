"""Times the PyTorch loaders from disk, over batch size, workers and prefetch."""

import hashlib
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._stages.batching import page_cache
from trainready._stages.batching.checks import check_batch, check_pixels
from trainready._stages.batching.from_disk import time_from_disk
from trainready._stages.batching.grid import sweep_grid
from trainready._stages.batching.isolation import Stopped, run_isolated
from trainready._stages.batching.picture import PICTURED_IMAGES, draw_batch
from trainready._stages.batching.result import BatchPicture, LoadersResult, LoaderTiming, OwnTransform
from trainready._stages.batching.sweep import job_cores, stage_budget
from trainready._stages.batching.torch_loaders import Loaders, makes_transform
from trainready._stages.convert.result import SelectResult
from trainready._stages.loader_setting import LoaderName, LoaderSetting
from trainready._stages.memory.prediction import predict_loader
from trainready._stages.memory.result import LoaderCosts
from trainready._stages.memory.room import whole_room
from trainready._system.machine import usable_memory
from trainready._system.user_code import load_function
from trainready.torchdata import ParquetImageDataset

_LOADERS: tuple[LoaderName, ...] = ("dataloader", "image_loader", "image_loader_cached")
# Cropping cached pixels at random is not the same as cropping the original.
_EQUIVALENT = {"center_crop": _LOADERS, "random_crop": _LOADERS[:2]}
_CHECKED_IMAGES = 5
_CACHE_SHARE_OF_BUDGET = 0.15


def run(job: Job) -> LoadersResult:
    settings, loaders, cores = job.settings, Loaders.of(job), job_cores(job)
    images, free_disk = len(loaders.rows), shutil.disk_usage(job.scratch).free
    budget = stage_budget(job, images)
    picture, own_transform = _try_transform(loaders, settings.batch_size)
    if loaders.subject(LoaderSetting(batch_size=1)).can_be_cold:
        page_cache.flush(Path(file) for file in loaders.rows.files)

    equivalent = _EQUIVALENT.get(settings.transform, _LOADERS[:1])
    # The source of a user's transform is in the job's lineage; its name may not suit a file.
    transform = hashlib.sha256(settings.transform.encode()).hexdigest()[:12] if own_transform else settings.transform
    suffix = f"{settings.image_size}px-{transform}-seed{settings.seed}"
    cached: Loaders | None = None
    decoding_rate = 0.0

    def measure(blank: LoaderTiming, seconds: float) -> LoaderTiming:
        nonlocal cached, decoding_rate
        try:
            _refuse_if_too_large(blank.setting, loaders)
            if blank.setting.loader != "image_loader_cached":
                timing = run_isolated(partial(_time, blank, loaders, seconds), seconds)
                decoding_rate = max(decoding_rate, timing.warm.median if timing.warm else 0)
                return timing
            if cached is None:
                in_time = int(decoding_rate * budget * _CACHE_SHARE_OF_BUDGET) or images
                most = min(max(in_time, 8 * settings.batch_size), free_disk // 2 // loaders.image_bytes)
                cached = run_isolated(partial(loaders.with_cache, job.scratch / "cache", most, cores), budget)
            return run_isolated(partial(_time, blank, cached, seconds), seconds)
        except Stopped as stopped:
            return stopped.recorded_in(blank)

    timings = sweep_grid(job, {loader: loader in equivalent for loader in _LOADERS}, images, suffix, budget, measure)
    return LoadersResult(
        timings=[each.model_copy(update={"equivalent": each.setting.loader in equivalent}) for each in timings],
        split=job.result("select", SelectResult).train_split,
        images=images,
        transform=settings.transform,
        own_transform=own_transform,
        data_bytes=loaders.rows.data_bytes,
        cores=cores,
        memory_bytes=usable_memory(),
        budget_seconds=budget,
        cache_images=max((each.images for each in timings if each.setting.loader == "image_loader_cached"), default=0),
        cache_bytes=images * loaders.image_bytes,
        free_disk_bytes=free_disk,
        picture=picture,
    )


def _time(blank: LoaderTiming, loaders: Loaders, seconds: float) -> LoaderTiming:
    setting, size = blank.setting, loaders.image_size
    shape: tuple[int, ...] = (min(setting.batch_size, len(loaders.rows)), 3, size, size)
    if setting.loader != "dataloader":
        _check_against_pillow(loaders, setting)
    elif loaders.transform not in TRANSFORM_PRESETS:
        shape = shape[:1]
    check = partial(check_batch, shape=shape, known_labels=np.asarray(loaders.rows.labels))
    return time_from_disk(blank, loaders.subject(setting), seconds, check)


def _check_against_pillow(loaders: Loaders, setting: LoaderSetting) -> None:
    few = setting.model_copy(update={"batch_size": _CHECKED_IMAGES})
    images, labels = next(iter(replace(loaders, transform="center_crop").make(few, shuffle=False)))
    originals = ParquetImageDataset(loaders.rows)
    check_pixels(images.movedim(1, -1).numpy(), labels.numpy(), [originals[row] for row in range(len(images))])


def _refuse_if_too_large(setting: LoaderSetting, loaders: Loaders) -> None:
    costs = LoaderCosts(images=len(loaders.rows), image_size=loaders.image_size)
    if reason := whole_room().why_not(predict_loader(costs, setting)):
        raise Stopped("out_of_memory", f"It was not run. {reason}")


def _try_transform(loaders: Loaders, batch_size: int) -> tuple[BatchPicture | None, OwnTransform | None]:
    try:
        return run_isolated(partial(_first_batch, loaders, batch_size), 0)
    except Stopped as stopped:
        own = loaders.transform not in TRANSFORM_PRESETS
        way_out = " It must take a PIL image, and return a tensor of one shape for all." if own else ""
        raise TrainreadyError(
            f"No batch could be made with the transform {loaders.transform!r}. {stopped.reason}{way_out}"
        ) from None


def _first_batch(loaders: Loaders, batch_size: int) -> tuple[BatchPicture | None, OwnTransform | None]:
    count = min(batch_size, PICTURED_IMAGES, len(loaders.rows))
    images, labels = next(iter(loaders.make(LoaderSetting(batch_size=count))))
    check_batch((images, labels), (count,), np.asarray(loaders.rows.labels))
    try:
        picture = draw_batch(images, labels, loaders.rows.classes, min(batch_size, len(loaders.rows)))
    except ValueError as error:
        print(f"The batch is not drawn. {error}")
        picture = None
    if loaders.transform in TRANSFORM_PRESETS:
        return picture, None
    module, _, function = loaders.transform.rpartition(":")
    file = Path(module).expanduser().absolute() if module.endswith(".py") else None
    return picture, OwnTransform(
        folder=str(file.parent) if file else os.getcwd(),
        module=file.stem if file else module,
        function=function,
        is_factory=makes_transform(load_function(loaders.transform, "transform")),
    )
