"""Predicts memory for any loader, batch size, workers and prefetch. It imports no PyTorch."""

import math
from typing import NamedTuple

from trainready._models.summary import StepMemory
from trainready._stages.loader_setting import LoaderSetting
from trainready._stages.memory.result import Basis, LoaderCosts, MeasuredStep, Prediction
from trainready._text.phrases import MIB

HEADROOM = 0.25
USUAL_WORKERS = 2

# Allowances that stand in for a GPU until one is measured.
CUDA_CONTEXT_MB = 600
CUDA_HOST_MB = 2048
ALLOCATOR_SLACK = 1.1
# Training on the CPU fragments the heap: processes grew by 1.4 to 1.8 times their tensors' peak.
CPU_HEAP_SLACK = 1.6

# A worker holds its batch as separate samples, with freed decoding buffers scattered between them.
_WORKER_HEAP_SLACK = 1.1
_LABEL_BYTES = 8
_LARGEST_BATCH = 2**24


class LoaderNeed(NamedTuple):
    total_mb: float
    """Shared memory included."""
    shm_mb: float


def batch_mb(images: int, image_size: int, bytes_per_value: int = 4) -> float:
    return images * (3 * image_size**2 * bytes_per_value + _LABEL_BYTES) / MIB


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

    def held(batches: int, bytes_per_value: int = 4) -> float:
        return batch_mb(min(batches * setting.batch_size, costs.images), costs.image_size, bytes_per_value)

    workers = setting.num_workers
    if setting.loader != "dataloader":
        return LoaderNeed(held(setting.batches_ahead + 2, 1), 0)
    if workers == 0:
        # The batch in use, and the next one both stacked and as samples.
        return LoaderNeed(max(2 * held(1), 2 * held(2) - held(1)), 0)
    shm = held(setting.batches_ahead + 1)
    return LoaderNeed(shm + _WORKER_HEAP_SLACK * held(workers), shm)


def predict_device(step: StepMemory, batch_size: int, measured: MeasuredStep | None = None) -> float:
    """MiB on each GPU: the traced tensors, the allocator's slack and the context, measured where possible."""

    def tensors(images: int) -> float:
        return max(step.peak_mb_at(images), step.gpu_update_mb)

    if measured and measured.reserved_mb and measured.context_mb is not None:
        return tensors(batch_size) * measured.reserved_mb / tensors(measured.batch_size) + measured.context_mb
    return tensors(batch_size) * ALLOCATOR_SLACK + CUDA_CONTEXT_MB


def predict(basis: Basis, setting: LoaderSetting) -> Prediction:
    """The memory of a training job with this loader, judged against the basis's machine."""
    ranks = basis.gpus_per_node
    need = predict_loader(basis.costs, setting)
    loader, shm = need.total_mb * ranks, need.shm_mb * ranks
    model = _model_host_mb(basis, basis.step, setting.batch_size) * ranks if basis.step else None
    host = math.ceil((loader + (model or 0)) * (1 + HEADROOM))
    # Workers forked for a new epoch inherit the last batch of the old one, and keep it alive.
    carried = batch_mb(min(setting.batch_size, basis.costs.images), basis.costs.image_size) * ranks if shm else 0
    device = predict_device(basis.step, setting.batch_size, basis.measured) if basis.step else None
    return Prediction(
        setting=setting,
        gpus_per_node=ranks,
        loader_memory_mb=round(loader, 1),
        shm_mb=round(shm, 2),
        shm_request_mb=math.ceil((shm + carried) * (1 + HEADROOM)),
        model_host_mb=None if model is None else round(model, 1),
        headroom_mb=round(host - loader - (model or 0), 1),
        host_memory_mb=host,
        device_memory_mb=None if device is None else round(device, 1),
        device_memory_is_checked=bool(basis.measured and basis.measured.reserved_mb),
        fits_host=host <= basis.host_limit_mb,
        fits_shm=basis.shm_limit_mb is None or shm + carried <= basis.shm_limit_mb,
        fits_device=None if device is None or basis.device_limit_mb is None else device <= basis.device_limit_mb,
    )


def largest_batch(basis: Basis) -> int | None:
    """The largest batch whose step fits the GPU or, with none, RAM. None if the model was not traced."""
    if basis.step is None:
        return None
    low, high = 0, _LARGEST_BATCH
    while low < high:
        middle = (low + high + 1) // 2
        prediction = predict(basis, LoaderSetting(batch_size=middle, num_workers=0))
        fits = prediction.fits_host if prediction.fits_device is None else prediction.fits_device
        low, high = (middle, high) if fits else (low, middle - 1)
    return low


def _model_host_mb(basis: Basis, step: StepMemory, batch_size: int) -> float:
    if basis.trains_on != "cuda":
        return step.peak_mb_at(batch_size) * (CPU_HEAP_SLACK if basis.trains_on == "cpu" else ALLOCATOR_SLACK)
    # Weights are made in RAM before they move, and pass through it again in every checkpoint.
    runtime = basis.measured.host_mb if basis.measured and basis.measured.host_mb else CUDA_HOST_MB
    return runtime + step.weights_mb
