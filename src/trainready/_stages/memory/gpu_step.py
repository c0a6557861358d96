"""Measures real training steps on a GPU."""

import gc
import os
import time
from collections.abc import Sequence

import torch

from trainready._models.building import build_model
from trainready._models.step import TrainingStep, random_batch
from trainready._stages.memory.prediction import predict_device
from trainready._stages.memory.result import MeasuredStep, ModelMemoryResult
from trainready._stages.memory.watching import sample_moment, total_mb
from trainready._system.device import is_out_of_memory, synchronize
from trainready._system.nvidia import GpuMemory
from trainready._text.phrases import MIB

_STEPS = 3


def describe_gpu(result: ModelMemoryResult, device: torch.device) -> None:
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        result.device, result.device_name, size = "cuda", properties.name, properties.total_memory
    else:
        result.device, result.device_name, size = "mps", "Apple GPU", torch.mps.recommended_max_memory()
    result.device_memory_mb = size / MIB


def measure_step(result: ModelMemoryResult, device: torch.device, others: Sequence[GpuMemory]) -> MeasuredStep:
    """At `batch_size`, halved until it fits. `others` is what the GPUs held before this process used one."""
    assert result.step is not None and result.device_memory_mb is not None
    batch_size = result.batch_size
    while batch_size > 1 and predict_device(result.step, batch_size) > result.device_memory_mb:
        batch_size //= 2
    started = time.monotonic()
    idle_mb = total_mb(sample_moment(os.getpid(), started))
    while batch_size:
        try:
            measured = _steps(result, batch_size, device, started)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        else:
            assert measured.reserved_mb is not None
            measured.context_mb = _context_mb(device, others)
            measured.total_mb = measured.reserved_mb + measured.context_mb
            measured.host_mb = max(max(map(total_mb, measured.timeline)) - idle_mb, 0)
            return measured
        gc.collect()
        torch.get_device_module(device).empty_cache()
        batch_size //= 2
    return MeasuredStep(batch_size=1, out_of_memory=True)


def _steps(result: ModelMemoryResult, batch_size: int, device: torch.device, started: float) -> MeasuredStep:
    measured = MeasuredStep(batch_size=batch_size)

    def sample() -> None:
        synchronize(device)
        allocated, reserved = _held_mb(device)
        measured.allocated_mb = max(allocated, measured.allocated_mb or 0)
        measured.reserved_mb = max(reserved, measured.reserved_mb or 0)
        measured.timeline.append(sample_moment(os.getpid(), started, reserved))

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    model = build_model(result.model, result.num_classes, result.image_size).to(device)
    step = TrainingStep(model, result.optimizer, result.precision, device)
    sample()
    for _ in range(_STEPS):
        loss = step.forward(*random_batch(batch_size, result.image_size, device))
        sample()
        step.update(loss)
        sample()
    return measured


def _held_mb(device: torch.device) -> tuple[float, float]:
    """Allocated and reserved: the peaks so far on CUDA, and the present on MPS, which keeps no peaks."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / MIB, torch.cuda.max_memory_reserved(device) / MIB
    return torch.mps.current_allocated_memory() / MIB, torch.mps.driver_allocated_memory() / MIB


def _context_mb(device: torch.device, others: Sequence[GpuMemory]) -> float:
    if device.type != "cuda":
        return 0
    free, total = torch.cuda.mem_get_info(device)
    uuid = str(torch.cuda.get_device_properties(device).uuid)
    before = sum(gpu.used_mb for gpu in others if gpu.uuid.endswith(uuid))
    return max((total - free - torch.cuda.memory_reserved(device)) / MIB - before, 0)
