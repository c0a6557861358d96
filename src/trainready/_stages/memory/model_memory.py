"""The `model_memory` stage: the model's layers, and its training step traced and, with a GPU, measured."""

import gc
import os
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress

import torch

from trainready._engine.job import Job
from trainready._errors import SettingsError
from trainready._findings import Finding
from trainready._models.building import build_model
from trainready._models.layers import summarize_model
from trainready._models.names import ConfigUnavailable
from trainready._models.spec import TrainingSpec
from trainready._models.step import random_batch, tuned_step, usual_tuning
from trainready._models.summary import ModelSummary
from trainready._models.tasks import TaskModel
from trainready._models.tracing import run_step, trace_shapes, trace_step
from trainready._settings import Settings
from trainready._stages.memory.prediction import predict_device
from trainready._stages.memory.result import MeasuredStep, ModelMemoryResult
from trainready._stages.memory.task import NO_JOB, model_and_spec, training_spec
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
    result = trace_model(job.settings, training_spec(job))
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


def trace_model(settings: Settings, spec: TrainingSpec) -> ModelMemoryResult:
    """A model that can't be built or take a step gives a result that says why."""
    name, spec = model_and_spec(settings, spec)
    result = ModelMemoryResult(
        task=spec.task,
        most_objects=spec.most_objects,
        model="" if spec.task == "none" else name,
        num_classes=spec.classes,
        image_size=spec.image_size,
        batch_size=spec.batch_size,
        optimizer=settings.optimizer,
        precision=settings.precision,
    )
    if spec.task == "none":
        result.reason = NO_JOB
        return result
    # On the meta device a model of any size is built at once and takes no memory, but not every model can be. A
    # detector's proposals and matches depend on the data, so there is no use in trying to trace one.
    ways = [("meta", trace_step), ("cpu", trace_step)] * (spec.task != "detection") + [("cpu", run_step)]
    for place, follow in ways:
        try:
            with torch.device(place):
                model = build_model(name, spec.task, spec.classes, spec.image_size, "placeholder")
            result.summary = _summary(model, name, spec)
            result.step, result.reason = follow(model, spec, result.optimizer, result.precision), None
            return result
        except Exception as error:
            verb = "take a step" if result.summary else "be built"
            result.reason = f"{name} could not {verb} at {spec.image_size} px. {_reason(error)}"
            result.provisional = isinstance(error, ConfigUnavailable)
            if isinstance(error, SettingsError):
                break
    remedy = f"The memory figures leave the model out. docs/training.md says what a model for {spec.task} must do."
    result.findings.append(Finding("model_not_traced", "info", 1, result.reason or "", remedy))
    return result


def _summary(model: TaskModel, name: str, spec: TrainingSpec) -> ModelSummary:
    shapes = None
    if spec.task != "detection":
        with suppress(Exception):
            shapes = trace_shapes(model.network, (3, spec.image_size, spec.image_size), **model.options)
    return summarize_model(model.network, name, shapes)


def _reason(error: Exception) -> str:
    traceback.print_exception(error, chain=False)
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

    model = build_model(result.model, result.task, result.num_classes, result.image_size, "placeholder").to(device)
    tuning = usual_tuning(model, device.type)
    step = tuned_step(model, result.optimizer, result.precision, result.image_size, tuning)
    measured.tuning = step.tuning
    if step.tuning.cudnn_benchmark:
        # Its first step at a batch size tries algorithms in all the memory that is free, which training does not need.
        step(*random_batch(model, batch_size, result.image_size, result.most_objects))
        torch.get_device_module(device).empty_cache()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    sample()
    for _ in range(_STEPS):
        loss = step.forward(*random_batch(model, batch_size, result.image_size, result.most_objects))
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
