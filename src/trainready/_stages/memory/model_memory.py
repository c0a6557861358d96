"""The `model_memory` stage: the model's layers, and its training step traced and, with a GPU, measured."""

import gc
import os
import time
import traceback
from collections.abc import Sequence

import torch

from trainready._engine.job import Job
from trainready._errors import SettingsError
from trainready._findings import Finding
from trainready._models.building import build_model, class_count
from trainready._models.layers import summarize_model
from trainready._models.names import ConfigUnavailable
from trainready._models.step import random_batch, tuned_step, usual_tuning
from trainready._models.tracing import trace_shapes, trace_step
from trainready._settings import Settings
from trainready._sources.labels import read_labels
from trainready._stages.memory.prediction import predict_device
from trainready._stages.memory.result import MeasuredStep, ModelMemoryResult
from trainready._stages.memory.watching import sample_moment, total_mb
from trainready._system.device import FoundDevice, find_device, is_out_of_memory, synchronize
from trainready._system.nvidia import GpuMemory, query_gpus
from trainready._text.phrases import MIB

_LONGEST_REASON = 300
_STEPS = 3


def run(job: Job) -> ModelMemoryResult:
    # Before this process touches a GPU, so that what other processes hold there is not taken for its context.
    others = query_gpus()
    device, _, unusable = job_device(job)
    result = trace_model(job.settings, len(read_labels(job.dataset).classes))
    result.findings += unusable
    result.provisional |= bool(unusable)
    if device.type != "cpu":
        describe_gpu(result, device)
        if result.step:
            try:
                result.measured = measure_step(result, device, others)
            except Exception as error:
                message = f"{result.model} could not take a step on the GPU, so its figure is an unchecked estimate."
                remedy = "logs/model_memory.log has the traceback."
                result.findings.append(Finding("gpu_step_failed", "info", 1, f"{message} {_reason(error)}", remedy))
    return result


def job_device(job: Job) -> FoundDevice:
    return find_device(job.settings.device, Settings.model_validate(job.plan.settings).gpus_asked > 0)


def trace_model(settings: Settings, classes: int) -> ModelMemoryResult:
    """A model that can't be built or traced gives a result that says why."""
    result = ModelMemoryResult(
        model=settings.model,
        num_classes=class_count(settings.num_classes, classes),
        image_size=settings.image_size,
        batch_size=settings.batch_size,
        optimizer=settings.optimizer,
        precision=settings.precision,
    )
    try:
        # On the meta device a model of any size is built at once and takes no memory, but not every model can be.
        _trace(result, "meta")
    except Exception:
        try:
            _trace(result, "cpu")
        except Exception as error:
            verb = "traced" if result.summary else "built"
            result.reason = f"{result.model} could not be {verb} at {result.image_size} px. {_reason(error)}"
            remedy = (
                "The memory figures leave the model out. It must take a float batch of (N, 3, image_size, image_size) "
                "without branching on its values. Use MemoryLog in a real run to measure one that does not."
            )
            result.provisional = isinstance(error, ConfigUnavailable)
            result.findings.append(Finding("model_not_traced", "info", 1, result.reason, remedy))
    return result


def _trace(result: ModelMemoryResult, build_on: str) -> None:
    size = result.image_size
    with torch.device(build_on):
        model = build_model(result.model, result.num_classes, size)
        if any(map(torch.nn.parameter.is_lazy, model.parameters())):
            model(torch.zeros(2, 3, size, size))
    result.summary = summarize_model(model, result.model)
    result.summary = summarize_model(model, result.model, trace_shapes(model, (3, size, size)))
    result.step = trace_step(model, result.batch_size, size, result.optimizer, result.precision)


def _reason(error: Exception) -> str:
    traceback.print_exception(error, chain=False)
    if type(error).__name__ in ("DataDependentOutputException", "DynamicOutputShapeException"):
        return f"What it computes depends on the values in a tensor ({error})."
    text = (str(error).strip().splitlines() or [""])[0][:_LONGEST_REASON]
    return text if isinstance(error, SettingsError) else f"{type(error).__name__}: {text}"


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

    model = build_model(result.model, result.num_classes, result.image_size).to(device)
    tuning = usual_tuning(model, device.type)
    step = tuned_step(model, result.optimizer, result.precision, device, result.image_size, tuning)
    measured.tuning = step.tuning
    if step.tuning.cudnn_benchmark:
        # Its first step at a batch size tries algorithms in all the memory that is free, which training does not need.
        step(*random_batch(batch_size, result.image_size, device))
        torch.get_device_module(device).empty_cache()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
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
