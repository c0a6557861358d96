"""Times the PyTorch loaders from disk, over batch size, workers and prefetch, and draws a real batch."""

import base64
import hashlib
import io
import shutil
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.utils import draw_bounding_boxes

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._models.spec import has_targets
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._stages.batching.choice import candidates, finalists
from trainready._stages.batching.from_disk import (
    PRELOAD_BYTES,
    Pair,
    check_batch,
    check_pixels,
    flush,
    preload,
    read_batch,
    time_from_disk,
)
from trainready._stages.batching.isolation import Stopped, run_isolated
from trainready._stages.batching.result import BatchPicture, Finals, LoadersResult, LoaderTiming
from trainready._stages.batching.stopwatch import time_in_turns
from trainready._stages.batching.sweep import (
    Case,
    Sweep,
    job_cores,
    planned_node,
    sweep_grid,
    transform_budgets,
    transforms_to_time,
)
from trainready._stages.batching.torch_loaders import Loaders
from trainready._stages.convert.result import SelectResult
from trainready._stages.memory.prediction import predict_loader, room_for_fork
from trainready._stages.memory.result import LoaderCosts, LoaderName, LoaderSetting
from trainready._system.machine import usable_memory
from trainready._text.phrases import counted
from trainready.samples import Samples
from trainready.torchdata import ParquetImageDataset

_LOADERS: tuple[LoaderName, ...] = ("dataloader", "image_loader", "image_loader_cached")
# Cropping cached pixels at random is not the same as cropping the original.
_EQUIVALENT = {"center_crop": _LOADERS, "random_crop": _LOADERS[:2]}
_CHECKED_IMAGES = 5
_CACHE_SHARE_OF_BUDGET = 0.15
_FINALS_SHARE_OF_BUDGET = 0.25
_PICTURED_IMAGES = 16
_LARGEST_SIDE = 1024


def run(job: Job) -> LoadersResult:
    loaders = Loaders.of(job)
    picture, shorter_side = _try_transform(loaders)
    if loaders.subject(LoaderSetting(batch_size=1)).can_be_cold:
        flush(Path(file) for file in loaders.rows.files)
    budgets = transform_budgets(job, loaders.spec.task, len(loaders.rows))
    results = [_Timer(job, replace(loaders, transform=name), budget).run() for name, budget in budgets.items()]
    for result in results:
        result.shorter_side = shorter_side
    results[0].picture = picture
    results[-1].augmented = results[0] if len(results) > 1 else None
    return results[-1]


class _Timer:
    """Times the grid, and then its finalists, for one transform."""

    def __init__(self, job: Job, loaders: Loaders, budget: float) -> None:
        self._job, self._loaders, self._budget = job, loaders, budget
        self._free_disk = shutil.disk_usage(job.scratch).free
        self._cached: Loaders | None = None
        self._decoding_rate = 0.0

    def run(self) -> LoadersResult:
        job, loaders, settings = self._job, self._loaders, self._job.settings
        transform, images = loaders.transform, len(loaders.rows)
        spec, equivalent = loaders.spec, _EQUIVALENT.get(transform, _LOADERS[:1])
        # With both crops to time, the cache is shown with the one that it serves.
        timed = _LOADERS if settings.transform else equivalent
        if has_targets(spec.task):
            timed = equivalent = _LOADERS[:1]
        # The source of a user's transform is in the job's lineage; its name may not suit a file.
        name = transform if transform in TRANSFORM_PRESETS else hashlib.sha256(transform.encode()).hexdigest()[:12]
        suffix, seconds = (
            f"{spec.task}-{spec.image_size}px-{name}-seed{settings.seed}",
            self._budget * _FINALS_SHARE_OF_BUDGET,
        )
        grid = {loader: loader in equivalent for loader in timed}
        is_brief = transform != transforms_to_time(settings, spec.task)[0]
        timings = sweep_grid(
            job, grid, spec.batch_size, images, suffix, self._budget - seconds, self._measure, is_brief
        )
        result = LoadersResult(
            timings=[each.model_copy(update={"equivalent": each.setting.loader in equivalent}) for each in timings],
            split=job.result("select", SelectResult).train_split,
            images=images,
            transform=transform,
            spec=spec,
            data_bytes=loaders.rows.data_bytes,
            cores=job_cores(job),
            memory_bytes=usable_memory(),
            budget_seconds=self._budget,
            cache_images=max((t.images for t in timings if t.setting.loader == "image_loader_cached"), default=0),
            cache_bytes=0 if has_targets(spec.task) else images * loaders.image_bytes,
            free_disk_bytes=self._free_disk,
        )
        most_workers = planned_node(job, result.cores).most_workers
        best = finalists(candidates(result, result.memory_bytes), spec.batch_size, most_workers)
        if len(best) > 1:
            names = sorted(each.setting.name for each in best)
            case = Case(f"{'+'.join(names)}-{suffix}", Finals(), is_essential=True)
            with Sweep(job, seconds, 1) as sweep:
                measure = partial(self._finals, [each.setting for each in best], best[0].rate.median)
                [result.finals] = sweep.take([case], measure)
        return result

    def _measure(self, blank: LoaderTiming, seconds: float) -> LoaderTiming:
        try:
            _refuse_if_too_large(blank.setting, self._loaders)
            timing = run_isolated(partial(_time, blank, self._for(blank.setting), seconds), seconds)
        except Stopped as stopped:
            return stopped.recorded_in(blank)
        if timing.warm and blank.setting.loader != "image_loader_cached":
            self._decoding_rate = max(self._decoding_rate, timing.warm.median)
        return timing

    def _finals(self, settings: Sequence[LoaderSetting], rate: float, blank: Finals, seconds: float) -> Finals:
        try:
            loaders = {setting.name: (setting, self._for(setting)) for setting in settings}
            return run_isolated(partial(_time_finalists, loaders, int(rate * seconds), seconds), seconds)
        except Stopped as stopped:
            return stopped.recorded_in(blank)

    def _for(self, setting: LoaderSetting) -> Loaders:
        """What a setting reads: the split, or a cache of as much of it as there is time and disk for."""
        job, loaders = self._job, self._loaders
        if setting.loader != "image_loader_cached":
            return loaders
        if self._cached is None:
            in_time = int(self._decoding_rate * self._budget * _CACHE_SHARE_OF_BUDGET) or len(loaders.rows)
            most = min(max(in_time, 8 * loaders.spec.batch_size), self._free_disk // 2 // loaders.image_bytes)
            fill = partial(loaders.with_cache, job.scratch / "cache", most, job_cores(job))
            self._cached = run_isolated(fill, self._budget)
        return self._cached


def _time_finalists(settings: Mapping[str, tuple[LoaderSetting, Loaders]], images: int, seconds: float) -> Finals:
    """`images` is about how many will be read."""
    images = max(images, *(4 * setting.batches_ahead * setting.batch_size for setting, _ in settings.values()))
    streams = []
    for setting, loaders in settings.values():
        subject = loaders.subject(setting)
        if subject.data_bytes <= PRELOAD_BYTES:
            preload(subject.files)
        else:
            # Whichever came to an image first would otherwise wait for the disk, and warm it for the rest.
            sample = loaders.sample(images)
            for position in range(len(sample.rows)):
                sample.rows.read(position)
            subject = sample.subject(setting)
        streams.append((subject.stream(read_batch), subject.queue))
    # A DataLoader forks its workers, which must come before any other loader has started a thread.
    for (stream, _), _ in sorted(zip(streams, settings, strict=True), key=lambda pair: pair[1]):
        stream.draw()
    rounds = dict(zip(settings, time_in_turns(streams, seconds), strict=True))
    return Finals(
        rates={name: [rate.median for rate in rates] for name, rates in rounds.items()},
        images={name: sum(rate.images for rate in rates) for name, rates in rounds.items()},
    )


def _time(blank: LoaderTiming, loaders: Loaders, seconds: float) -> LoaderTiming:
    setting, size = blank.setting, loaders.image_size
    shape: tuple[int, ...] = (min(setting.batch_size, len(loaders.rows)), 3, size, size)
    if setting.loader != "dataloader":
        _check_against_pillow(loaders, setting)
    elif loaders.transform not in TRANSFORM_PRESETS:
        shape = shape[:1]
    return time_from_disk(blank, loaders.subject(setting), seconds, partial(_check, loaders, shape))


def _check(loaders: Loaders, shape: tuple[int, ...], batch: Pair) -> None:
    images, labels = batch
    known = np.asarray(loaders.rows.labels)
    if loaders.spec.task == "detection":
        labels = [each["labels"].numpy().max(initial=-1) for each in labels]
    elif loaders.spec.task == "segmentation":
        labels = labels.amax((1, 2))
    check_batch(
        (images, labels), shape, np.arange(-1, loaders.spec.classes) if has_targets(loaders.spec.task) else known
    )


def _check_against_pillow(loaders: Loaders, setting: LoaderSetting) -> None:
    few = setting.model_copy(update={"batch_size": _CHECKED_IMAGES})
    images, labels = next(iter(loaders.make(few, training=False)))
    originals = ParquetImageDataset(loaders.rows, with_unlabelled=True)
    check_pixels(images.movedim(1, -1).numpy(), labels.numpy(), [originals[row] for row in range(len(images))])


def _refuse_if_too_large(setting: LoaderSetting, loaders: Loaders) -> None:
    costs = LoaderCosts(images=len(loaders.rows), image_size=loaders.image_size, pixel_bytes=loaders.spec.pixel_bytes)
    if reason := room_for_fork().why_not(predict_loader(costs, setting)):
        raise Stopped("out_of_memory", f"It was not run. {reason}")


def _try_transform(loaders: Loaders) -> tuple[BatchPicture | None, int]:
    try:
        return run_isolated(partial(_first_batch, loaders), 0)
    except Stopped as stopped:
        way_out = " It must take a PIL image, and return a tensor of one shape for all."
        if has_targets(loaders.spec.task):
            way_out = " It must take an image and its target, and return both, as torchvision's v2 transforms do."
        raise TrainreadyError(
            f"No batch could be made with the transform {loaders.transform!r}. {stopped.reason}"
            + way_out * (loaders.transform not in TRANSFORM_PRESETS)
        ) from None


def _first_batch(loaders: Loaders) -> tuple[BatchPicture | None, int]:
    """Its picture, and the usual shorter side of a stored image."""
    batch_size = min(loaders.spec.batch_size, len(loaders.rows))
    count = min(batch_size, _PICTURED_IMAGES)
    images, targets = next(iter(loaders.make(LoaderSetting(batch_size=count))))
    _check(loaders, (count,), (images, targets))
    try:
        picture = _draw_batch(*_with_targets_drawn(loaders, images, targets), batch_size)
    except ValueError as error:
        print(f"The batch is not drawn. {error}")
        picture = None
    few = loaders.sample(_CHECKED_IMAGES).rows
    return picture, statistics.median_low(min(few.pixels(position).shape[:2]) for position in range(len(few)))


def _with_targets_drawn(loaders: Loaders, images: torch.Tensor, targets: Any) -> tuple[torch.Tensor, list[str]]:
    """The images with their boxes or masks, and a caption for each."""
    if loaders.spec.task == "detection":
        width = max(loaders.image_size // 128, 1)
        drawn = [
            draw_bounding_boxes(image, each["boxes"], colors="yellow", width=width) if len(each["boxes"]) else image
            for image, each in zip(images, targets, strict=True)
        ]
        return torch.stack(drawn), [counted(len(each["boxes"]), "box", "boxes") for each in targets]
    if loaders.spec.task == "segmentation":
        colours = torch.from_numpy(
            np.random.default_rng(0).integers(256, size=(loaders.spec.classes, 3), dtype=np.uint8)
        )
        tinted = images // 2 + colours[targets.long()].movedim(-1, 1) // 2
        counts = [int((mask.unique() >= 0).sum()) for mask in targets]
        return torch.where(targets[:, None] > 0, tinted, images), [counted(n, "class", "classes") for n in counts]
    classes = loaders.rows.classes
    return images, [classes[label] if 0 <= label < len(classes) else "" for label in targets.tolist()]


def _draw_batch(images: torch.Tensor, captions: list[str], batch_size: int) -> BatchPicture:
    """`images` are the first of a batch of `batch_size`. Raises ValueError if they can't be drawn."""
    samples = Samples(images, "first" if images.dim() == 4 and images.shape[1] in (1, 3) else None)
    grid = Image.fromarray(samples.grid(0))
    grid.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    jpeg = io.BytesIO()
    grid.save(jpeg, "JPEG", quality=85)
    return BatchPicture(
        jpeg_base64=base64.b64encode(jpeg.getvalue()).decode(),
        labels=captions,
        shape=[batch_size, *images.shape[1:]],
        dtype=str(images.dtype).removeprefix("torch."),
        value_range=samples.value_range,
    )
