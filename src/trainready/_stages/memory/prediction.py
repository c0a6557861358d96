"""Predicts memory for any loader, batch size, workers and prefetch, and says what there is room for here.

It imports no PyTorch.
"""

import math
from typing import NamedTuple

import psutil

from trainready._models.summary import StepMemory
from trainready._stages.memory.result import Basis, LoaderCosts, LoaderSetting, MeasuredStep, Prediction
from trainready._system.machine import SHARED_MEMORY, shared_memory, usable_memory
from trainready._text.phrases import MIB, counted, mebibytes

HEADROOM = 0.25
USUAL_WORKERS = 2

# Allowances for a GPU, until one is measured.
CUDA_CONTEXT_MB = 600
CUDA_HOST_MB = 2048
ALLOCATOR_SLACK = 1.1
# Training on the CPU fragments the heap: processes grew by 1.4 to 1.8 times their tensors' peak.
CPU_HEAP_SLACK = 1.6

# A worker holds its batch as separate samples, with freed decoding buffers scattered between them.
_WORKER_HEAP_SLACK = 1.1
_LABEL_BYTES = 8
_LARGEST_BATCH = 2**24
_ENDLESS = 2**60
_NOTICEABLY_MORE = 1.02
_SPARE = 0.9


class LoaderNeed(NamedTuple):
    total_mb: float
    """Shared memory included."""
    shm_mb: float


def batch_mb(images: int, image_size: int, pixel_bytes: int = 12) -> float:
    return images * (image_size**2 * pixel_bytes + _LABEL_BYTES) / MIB


def predict_loader(costs: LoaderCosts, setting: LoaderSetting) -> LoaderNeed:
    """The peak of one process with this loader and no model."""
    batches, workers = batches_held(costs, setting), setting.num_workers
    if setting.loader == "image_loader_cached":
        processes = costs.image_loader_process_mb
    elif setting.loader == "image_loader":
        processes = costs.image_loader_process_mb + max(workers, 1) * costs.thread_mb
    else:
        processes = costs.process_mb + (costs.workers_mb + workers * costs.worker_mb if workers else costs.decoder_mb)
    return LoaderNeed(processes + batches.total_mb, batches.shm_mb)


def batches_held(costs: LoaderCosts, setting: LoaderSetting) -> LoaderNeed:
    """The part of a loader's peak that is pixels, which follows from how the loader works."""

    def held(batches: int, pixel_bytes: int = costs.pixel_bytes) -> float:
        return batch_mb(min(batches * setting.batch_size, costs.images), costs.image_size, pixel_bytes)

    workers = setting.num_workers
    if setting.loader != "dataloader":
        return LoaderNeed(held(setting.batches_ahead + 2, 3), 0)
    if workers == 0:
        # The batch in use, and the next one both stacked and as samples.
        return LoaderNeed(max(2 * held(1), 2 * held(2) - held(1)), 0)
    shm = held(setting.batches_ahead + 1)
    return LoaderNeed(shm + _WORKER_HEAP_SLACK * held(workers), shm)


def predict_device(
    step: StepMemory, batch_size: int, measured: MeasuredStep | None = None, processes: int = 1
) -> float:
    """MiB on each GPU: the traced tensors, the allocator's slack and the context, measured where possible."""

    def tensors(images: int) -> float:
        return max(step.peak_mb_at(images), step.gpu_update_mb)

    held = tensors(batch_size) + _buckets_mb(step, processes)
    if measured and measured.reserved_mb and measured.context_mb is not None:
        return held * measured.reserved_mb / tensors(measured.batch_size) + measured.context_mb
    return held * ALLOCATOR_SLACK + CUDA_CONTEXT_MB


def _buckets_mb(step: StepMemory, processes: int) -> float:
    """DistributedDataParallel exchanges the gradients in a second copy of them, which it never frees."""
    return step.gradients_mb if processes > 1 else 0


def pinned_mb(costs: LoaderCosts, setting: LoaderSetting) -> float:
    """What one process adds by pinning its batches. PyTorch rounds each block up to a power of two, and keeps it."""
    is_standard = setting.loader == "dataloader"
    images = min(setting.batch_size, costs.images)
    block = (
        2 ** math.ceil(math.log2(max(images, 1) * costs.image_size**2 * (costs.pixel_bytes if is_standard else 3)))
        / MIB
    )
    # Besides those made ahead: the one in use, the one that is being copied and, in ImageLoader, the one being filled.
    blocks = min(setting.batches_ahead + (2 if is_standard else 3), -(-costs.images // setting.batch_size) + 1)
    # A DataLoader copies its batches into pinned memory, and ImageLoader makes them there.
    return blocks * block if is_standard else max(blocks * block - batches_held(costs, setting).total_mb, 0)


def predict(basis: Basis, setting: LoaderSetting) -> Prediction:
    """The memory of a training job with this loader, judged against the basis's machine."""
    job = _predict(basis, setting)
    endless = basis.model_copy(update={"costs": basis.costs.model_copy(update={"images": _ENDLESS})})
    if (uncapped := _predict(endless, setting)).host_memory_mb > job.host_memory_mb * _NOTICEABLY_MORE:
        job.uncapped_memory_mb, job.uncapped_shm_mb = uncapped.host_memory_mb, uncapped.shm_request_mb
    return job


def capped_sentence(job: Prediction, images: int) -> str | None:
    """What a user who measures on a sample of their data should know."""
    if job.uncapped_memory_mb is None:
        return None
    shm = f", with {job.uncapped_shm_mb:,} MiB of /dev/shm" if job.uncapped_shm_mb else ""
    return (
        f"The RAM is capped by this dataset's short epoch of {counted(images, 'image')}, which can't fill the loader's "
        f"queues. If it is a sample of a larger one, ask for {job.uncapped_memory_mb:,} MiB{shm}."
    )


def _predict(basis: Basis, setting: LoaderSetting) -> Prediction:
    ranks = basis.gpus_per_node
    need = predict_loader(basis.costs, setting)
    loader, shm = need.total_mb * ranks, need.shm_mb * ranks
    pinned = pinned_mb(basis.costs, setting) * ranks if basis.trains_on == "cuda" else 0
    model = _model_host_mb(basis, basis.step, setting.batch_size) * ranks if basis.step else None
    host = math.ceil((loader + pinned + (model or 0)) * (1 + HEADROOM))
    # Workers forked for a new epoch inherit the last batch of the old one, and keep it alive.
    costs = basis.costs
    carried = batch_mb(min(setting.batch_size, costs.images), costs.image_size, costs.pixel_bytes) * ranks if shm else 0
    device = predict_device(basis.step, setting.batch_size, basis.measured, ranks) if basis.step else None
    return Prediction(
        setting=setting,
        gpus_per_node=ranks,
        loader_memory_mb=round(loader, 1),
        shm_mb=round(shm, 2),
        shm_request_mb=math.ceil((shm + carried) * (1 + HEADROOM)),
        model_host_mb=None if model is None else round(model, 1),
        pinned_mb=round(pinned, 1),
        headroom_mb=round(host - loader - pinned - (model or 0), 1),
        host_memory_mb=host,
        device_memory_mb=None if device is None else round(device, 1),
        device_memory_is_checked=bool(basis.measured and basis.measured.reserved_mb),
        fits_host=basis.host_limit_mb is None or host <= basis.host_limit_mb,
        fits_shm=basis.shm_limit_mb is None or shm + carried <= basis.shm_limit_mb,
        fits_device=None if device is None or basis.device_limit_mb is None else device <= basis.device_limit_mb,
    )


def largest_batch(basis: Basis) -> int | None:
    """The largest batch whose step fits the GPU or, with none, RAM. None if the step or that limit is unknown."""
    if basis.step is None or (
        basis.device_limit_mb is None and (basis.host_limit_mb is None or basis.trains_on == "cuda")
    ):
        return None
    low, high = 0, _LARGEST_BATCH
    while low < high:
        middle = (low + high + 1) // 2
        prediction = _predict(basis, LoaderSetting(batch_size=middle, num_workers=0))
        fits = prediction.fits_host if prediction.fits_device is None else prediction.fits_device
        low, high = (middle, high) if fits else (low, middle - 1)
    return low


def _model_host_mb(basis: Basis, step: StepMemory, batch_size: int) -> float:
    if basis.trains_on != "cuda":
        tensors = step.peak_mb_at(batch_size) + _buckets_mb(step, basis.gpus_per_node)
        return tensors * (CPU_HEAP_SLACK if basis.trains_on == "cpu" else ALLOCATOR_SLACK)
    # Weights are made in RAM before they move, and pass through it again in every checkpoint.
    runtime = basis.measured.host_mb if basis.measured and basis.measured.host_mb else CUDA_HOST_MB
    return runtime + step.weights_mb


class Room(NamedTuple):
    """What the loaders may take, in MiB."""

    memory_mb: float
    shm_mb: float

    def why_not(self, need: LoaderNeed) -> str | None:
        for what, wanted, spare in (("RAM", need.total_mb, self.memory_mb), (SHARED_MEMORY, need.shm_mb, self.shm_mb)):
            if wanted > spare:
                return f"It would take about {mebibytes(wanted)} of {what}, and {mebibytes(spare)} can be spared."
        return None


def room_for_fork() -> Room:
    """For a loader in a forked child, whose need already counts the pages that it shares with this process."""
    return _with_free_shm(usable_memory() / MIB)


def room_for_process() -> Room:
    """For a loader in a fresh process beside this one."""
    memory = min(usable_memory() - psutil.Process().memory_info().rss, psutil.virtual_memory().available)
    return Room(*(_SPARE * size for size in _with_free_shm(memory / MIB)))


def _with_free_shm(memory_mb: float) -> Room:
    shm = shared_memory()
    return Room(memory_mb, shm.free_mb if shm else memory_mb)
